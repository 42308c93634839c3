// Opening, preparing and closing, in the order of the hosts' DatabaseLoader.
#include "support.h"

#include "MySQLThreading.h"

#include <asyncpool.h>

#include <fstream>

namespace {

uint32 OpenDatabase(std::string const& connectionString) {
    CharacterDatabase.SetConnectionInfo(connectionString, 1, 1);
    return CharacterDatabase.Open();
}

bool IsEncrypted() {
    QueryResult const cipher = CharacterDatabase.Query("SHOW SESSION STATUS LIKE 'Ssl_cipher'");
    return !GetValue<std::string>((*cipher)[1]).empty();
}

} // namespace

TEST(open_succeeds_after_the_database_is_created_and_leaves_it_empty) {
    CHECK(OpenDatabase(MakeConnectionString("created_later")) == 1049);
    CHECK(CharacterDatabase.GetConnectionInfo()->database == "created_later");
    RunAdminQuery("CREATE DATABASE created_later");
    CHECK(CharacterDatabase.Open() == 0);
    CHECK(!CharacterDatabase.Query("SHOW TABLES"));

    CharacterDatabase.DirectExecute("CREATE TABLE t (id INT)");
    CharacterDatabase.Execute("INSERT INTO t VALUES (1)");
    CharacterDatabase.Close();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM created_later.t") == "1");
    RunAdminQuery("DROP DATABASE created_later");
}

TEST(open_failure_logs_the_cause_without_the_password) {
    std::string const server =
        GetTestSetting("HOST") + ";" + GetTestSetting("PORT") + ";" + GetTestSetting("USER");
    CHECK(OpenDatabase(server + ";hunter2;" + GetTestSetting("DATABASE")) == 1045 &&
          LogContains("Access denied"));
    CHECK(OpenDatabase(server + ";hunter2") != 0 &&
          LogContains("host;port_or_socket;user;password;database"));
    CHECK(!LogContains("hunter2"));

    sConfigMgr->Values = {{"AsyncPool.CloseTimeout", "5m"}};
    CHECK(OpenDatabase(MakeConnectionString()) != 0 &&
          LogContains("AsyncPool.CloseTimeout must be a number"));
    sConfigMgr->Values = {{"AsyncPool.OptionsFile", GetTestSetting("DIR") + "/absent.cnf"}};
    CHECK(OpenDatabase(MakeConnectionString()) != 0 && LogContains("absent.cnf"));

    CharacterDatabase.Execute("SELECT 1");
    CHECK(LogContains("the pool is not open") && CharacterDatabase.QueueSize() == 0);
    CharacterDatabase.Close();
}

TEST(host_dot_selects_a_unix_socket) {
    CHECK(OpenDatabase(".;" + GetTestSetting("SOCKET") + ";" + GetTestSetting("USER") + ";" +
                       GetTestSetting("PASSWORD") + ";" + GetTestSetting("DATABASE")) == 0);
    MySQLConnectionInfo const& info = *CharacterDatabase.GetConnectionInfo();
    CHECK(info.host == "localhost" && info.port_or_socket == GetTestSetting("SOCKET"));
    // Over TCP the server would show a port too.
    QueryResult const peer = CharacterDatabase.Query(
        "SELECT host FROM information_schema.processlist WHERE id = CONNECTION_ID()");
    CHECK(GetValue<std::string>((*peer)[0]) == "localhost");
}

TEST(sixth_field_selects_tls) {
    CHECK(OpenDatabase(MakeConnectionString() + ";ssl") == 0 && IsEncrypted());
    CHECK(CharacterDatabase.GetConnectionInfo()->ssl == "ssl");
    CHECK(OpenDatabase(MakeConnectionString() + ";anything else") == 0 && !IsEncrypted());
    CHECK(OpenDatabase(MakeConnectionString() + ";") == 0 && !IsEncrypted());
}

TEST(options_file_applies_but_cannot_enable_limits) {
    std::string const file = GetTestSetting("DIR") + "/asyncpool.cnf";
    std::ofstream(file) << "ssl-mode = VERIFY_IDENTITY\nssl-ca = " << GetTestSetting("CA")
                        << "\nmax_result_bytes = 1KiB\n";
    sConfigMgr->Values = {{"AsyncPool.OptionsFile", file}};
    CHECK(OpenDatabase(MakeConnectionString()) == 0 && IsEncrypted());
    CHECK(CharacterDatabase.Query("SELECT REPEAT('x', 100000)"));
}

TEST(prepare_logs_every_invalid_statement_and_allows_unused_indexes) {
    CharacterDatabaseConnection::Sql = {"SELECT * FROM gone", "", "SELECT ?", "SELECT nothing"};
    CHECK(OpenDatabase(MakeConnectionString()) == 0 && !CharacterDatabase.PrepareStatements());
    CHECK(LogContains("statement 0, \"SELECT * FROM gone\"") && LogContains("statement 3"));
    CHECK(!LogContains("statement 1") && !LogContains("statement 2"));
    CharacterDatabase.Close();
    CharacterDatabase.Close();
}

TEST(close_drains_the_queue) {
    RunAdminQuery("CREATE TABLE t (id INT PRIMARY KEY)");
    OpenPool({"INSERT INTO t VALUES (?)"});
    CharacterDatabase.Execute("DO SLEEP(0.2)");
    for (int id = 0; id < 5000; ++id)
        CharacterDatabase.Execute(BindStatement(0, id));
    CharacterDatabase.KeepAlive();
    CharacterDatabase.Close();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM t") == "5000" && !LogContains("ERROR sql.sql"));

    CharacterDatabase.Execute(BindStatement(0, -1));
    CHECK(LogContains("query rejected") && !CharacterDatabase.Query("SELECT 1"));
}

TEST(destructor_drains_the_queue) {
    RunAdminQuery("CREATE TABLE t (id INT)");
    {
        DatabaseWorkerPool<CharacterDatabaseConnection> pool;
        pool.SetConnectionInfo(MakeConnectionString(), 1, 1);
        CHECK(pool.Open() == 0);
        pool.Execute("DO SLEEP(0.1)");
        pool.Execute("INSERT INTO t VALUES (1)");
    }
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM t") == "1");
}

TEST(escaped_string_round_trips) {
    OpenPool();
    std::string bytes = "'; DROP TABLE t; -- \\";
    for (int byte = 0; byte < 256; ++byte)
        bytes += static_cast<char>(byte);
    std::string escaped = bytes;
    CharacterDatabase.EscapeString(escaped);
    QueryResult const result = CharacterDatabase.Query(("SELECT _binary'" + escaped + "'").c_str());
    CHECK(result && GetValue<std::string>((*result)[0]) == bytes);
}

TEST(warn_about_sync_queries_logs_blocking_queries) {
    OpenPool();
    CharacterDatabase.Query("SELECT 1");
    CHECK(!LogContains("blocking query"));
    CharacterDatabase.WarnAboutSyncQueries(true);
    CharacterDatabase.Query("SELECT 2, 'private'");
    CHECK(LogContains("WARN sql.performances") && LogContains("SELECT 2") &&
          !LogContains("private"));
}

TEST(library_version_equals_pool_version) {
    MySQL::Library_Init();
    uint32 const id = MySQL::GetLibraryVersion();
    CHECK(std::to_string(id / 10000) + "." + std::to_string(id / 100 % 100) + "." +
              std::to_string(id % 100) ==
          pool_version());
    MySQL::Library_End();
}
