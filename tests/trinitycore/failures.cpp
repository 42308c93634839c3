// Outages, and which errors abort the server.
#include "support.h"

#include <asyncpool.hpp>

#include <fstream>
#include <future>
#include <thread>

#ifdef HOST_azerothcore
#define FORMATTED_QUERY Query
#define FORMATTED_WRITE DirectExecute
#else
#define FORMATTED_QUERY PQuery
#define FORMATTED_WRITE DirectPExecute
#endif

/// Text queries with call sites in a core loader, the updater and the Lua engine; see #line below.
QueryResult QueryFromCore(char const* sql);
QueryResult FormattedQueryFromCore(char const* column);
void FormattedWriteFromUpdater(char const* column);
QueryResult QueryFromUpdaterAdapter(char const* sql);
QueryResult QueryFromLua(char const* sql);

namespace {

enum : uint32 { Save, Load, SetLevel };

void OpenCharacters() {
    RunAdminQuery("DROP TABLE IF EXISTS saved, characters");
    RunAdminQuery("CREATE TABLE saved (id INT PRIMARY KEY)");
    RunAdminQuery("CREATE TABLE characters SELECT 80 AS level");
    OpenPool({"INSERT INTO saved VALUES (?)", "SELECT level FROM characters",
              "UPDATE characters SET level = level + ?"});
}

std::shared_ptr<Holder> MakeLoginHolder() {
    auto const holder = std::make_shared<Holder>();
    holder->SetSize(1);
    holder->SetPreparedQuery(0, BindStatement(Load));
    return holder;
}

/// Runs `gameCode` after renaming a column, with saves queued. Expects an abort and no lost save.
void ExpectDrainAndAbort(std::function<void()> const& gameCode) {
    std::string const reason = CaptureAbortReason([&] {
        OpenCharacters();
        RunAdminQuery("ALTER TABLE characters CHANGE level renamed INT");
        CharacterDatabase.Execute("DO SLEEP(0.2)");
        for (int id = 0; id < 100; ++id)
            CharacterDatabase.Execute(BindStatement(Save, id));
        gameCode();
    });
    CHECK(Contains(reason, "does not match this build") && Contains(reason, "1054"));
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM saved") == "100");
}

} // namespace

TEST(outage_delays_reads_and_writes_without_failing_them) {
    std::string const file = GetTestSetting("DIR") + "/short_timeout.cnf";
    std::ofstream(file) << "checkout_timeout = 100ms\n";
    sConfigMgr->Values = {{"AsyncPool.OptionsFile", file}};
    OpenCharacters();
    auto const save = [](int id) {
        auto const transaction = CharacterDatabase.BeginTransaction();
        transaction->Append(BindStatement(Save, id));
        transaction->Append(BindStatement(SetLevel, 1));
        CharacterDatabase.CommitTransaction(transaction);
    };

    // The server is killed during the saves, most likely during the COMMIT of a blocking one.
    auto blockingSaves = std::async(std::launch::async, [] {
        int count = 0;
        do
            CharacterDatabase.DirectExecute(BindStatement(Save, -++count));
        while (!LogContains("ERROR sql.driver"));
        return count;
    });
    std::thread crash([] { RunServerCommand("kill"); });
    int saveCount = 0;
    for (; !LogContains("ERROR sql.driver") && saveCount < 5000; ++saveCount) {
        save(saveCount);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    crash.join();
    save(saveCount++);
    auto const holder = MakeLoginHolder();
    SQLQueryHolderCallback login = CharacterDatabase.DelayQueryHolder(holder);
    auto read =
        std::async(std::launch::async, [] { return CharacterDatabase.Query(BindStatement(Load)); });
    CHECK(read.wait_for(std::chrono::seconds(2)) == std::future_status::timeout);
    CHECK(!login.InvokeIfReady());

    RunServerCommand("restart");
    CHECK(read.get());
    int const blockingCount = blockingSaves.get();
    WaitForCallback(login);
    CHECK(GetValue<int32>((*holder->GetPreparedResult(0))[0]) == 80 + saveCount);
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM saved") == std::to_string(saveCount + blockingCount));
    CHECK(!LogContains("ERROR sql.sql"));
}

TEST(full_journal_blocks_the_submitter_and_rejects_nothing) {
    std::string const file = GetTestSetting("DIR") + "/small_queue.cnf";
    std::ofstream(file) << "max_queue_bytes = 64KiB\nmax_journal_bytes = 512KiB\n";
    sConfigMgr->Values = {{"AsyncPool.OptionsFile", file}};
    OpenCharacters();
    apool::Pool admin(MakeConnectionString());
    apool::Connection lockHolder = admin.checkout();
    lockHolder.query("LOCK TABLES saved WRITE");
    auto saves = std::async(std::launch::async, [] {
        for (int id = 0; id < 10000; ++id)
            CharacterDatabase.Execute(BindStatement(Save, id));
    });
    WaitUntil([] { return LogContains("waiting for the database, because the queue is full"); });
    CHECK(CharacterDatabase.QueueSize() < 10000);
    lockHolder.query("UNLOCK TABLES");
    saves.get();

    // These jobs exceed max_queue_bytes.
    std::string const padding(100000, ' ');
    CharacterDatabase.Execute(("DELETE FROM saved WHERE id = 9999" + padding).c_str());
    uint64 rowCount = 0;
    WaitForCallback(
        CharacterDatabase.AsyncQuery(("SELECT COUNT(*) FROM saved" + padding).c_str())
            .WithCallback([&](QueryResult result) { rowCount = GetValue<uint64>((*result)[0]); }));
    CHECK(rowCount == 9999 && !LogContains("rejected"));
}

TEST(read_on_a_killed_connection_is_retried) {
    OpenCharacters();
    apool::Pool admin(MakeConnectionString());
    apool::Connection lockHolder = admin.checkout();
    auto const killAndUnlock = [&](std::string const& read) {
        std::string id;
        WaitUntil([&] {
            id = RunAdminQuery("SELECT id FROM information_schema.processlist WHERE info = '" +
                               read + "'");
            return !id.empty();
        });
        RunAdminQuery("KILL " + id);
        lockHolder.execute("UNLOCK TABLES");
    };
    // The texts differ, since the process list may briefly show the first after it has ended.
    char const* const blockingRead = "SELECT level AS blocking FROM characters";
    char const* const queuedRead = "SELECT level AS queued FROM characters";

    lockHolder.execute("LOCK TABLES characters WRITE");
    auto blocking =
        std::async(std::launch::async, [&] { return CharacterDatabase.Query(blockingRead); });
    killAndUnlock(blockingRead);
    CHECK(blocking.get());

    lockHolder.execute("LOCK TABLES characters WRITE");
    QueryCallback queued = CharacterDatabase.AsyncQuery(queuedRead);
    killAndUnlock(queuedRead);
    WaitForCallback(queued.WithCallback([](QueryResult result) { CHECK(result); }));
}

TEST(close_logs_an_error_when_close_timeout_expires) {
    sConfigMgr->Values = {{"AsyncPool.CloseTimeout", "1"}};
    OpenPool();
    CharacterDatabase.Execute("DO SLEEP(30)");
    CharacterDatabase.Close();
    CHECK(LogContains("AsyncPool.CloseTimeout (1 s) expired"));
    std::_Exit(0); // Skips the leak check: the detached worker still owns memory.
}

TEST(schema_mismatch_aborts_after_draining_the_queue) {
    ExpectDrainAndAbort([] {
        CharacterDatabase.Execute(BindStatement(SetLevel, 1));
        WaitUntil([] { return false; });
    });
    // Game code must never receive these results: it would treat them as an empty character.
    ExpectDrainAndAbort([] {
        CharacterDatabase.Query(BindStatement(Load));
        CHECK(false);
    });
    ExpectDrainAndAbort([] {
        WaitForCallback(CharacterDatabase.AsyncQuery(BindStatement(Load))
                            .WithPreparedCallback([](PreparedQueryResult) { CHECK(false); }));
    });
    ExpectDrainAndAbort([] {
        SQLQueryHolderCallback login = CharacterDatabase.DelayQueryHolder(MakeLoginHolder());
        login.AfterComplete([](SQLQueryHolderBase const&) { CHECK(false); });
        WaitForCallback(login);
    });
    ExpectDrainAndAbort([] {
        QueryFromCore("SELECT level FROM characters");
        CHECK(false);
    });
    ExpectDrainAndAbort([] {
        FormattedQueryFromCore("level");
        CHECK(false);
    });
    ExpectDrainAndAbort([] {
        QueryFromUpdaterAdapter("SELECT level FROM characters");
        CHECK(false);
    });
    ExpectDrainAndAbort([] {
        FormattedWriteFromUpdater("level");
        CHECK(false);
    });
}

TEST(schema_error_in_a_script_query_is_only_logged) {
    OpenCharacters();
    CHECK(!CharacterDatabase.Query("SELECT levle FROM characters"));
    CHECK(AsyncPool::LastOutcome().ErrorNumber == 1054 && !AsyncPool::LastOutcome().Succeeded);
    CHECK(!CharacterDatabase.FORMATTED_QUERY("SELECT {} FROM characters", "levle"));
    CHECK(!QueryFromLua("SELECT level FROM charcters"));
    CharacterDatabase.Execute("UPDAET characters SET level = 1");
    WaitForCallback(CharacterDatabase.AsyncQuery("SELECT levle FROM characters")
                        .WithCallback([](QueryResult result) { CHECK(!result); }));
    WaitUntil([] { return LogContains("1054") && LogContains("1146") && LogContains("1064"); });
    CHECK(CharacterDatabase.Query(BindStatement(Load)) && !LogContains("will abort"));
}

TEST(api_misuse_aborts_with_a_specific_message) {
    auto const getReason = [](std::function<void()> const& gameCode) {
        return CaptureAbortReason([&] {
            OpenPool({"SELECT ?", ""});
            gameCode();
        });
    };
    auto const queryRow = [] { return CharacterDatabase.Query("SELECT 'abc' AS salt"); };
    CHECK(Contains(getReason([] { BindStatement(0, 1, 2); }),
                   "index 1 is out of range for statement 0"));
    CHECK(Contains(getReason([] { BindStatement(1); }), "has not been prepared"));
    CHECK(Contains(getReason([&] { (*queryRow())[1]; }), "the field count is 1"));
    CHECK(Contains(getReason([&] { (*queryRow())["pepper"]; }), "`pepper`"));
    CHECK(Contains(getReason([&] { (*queryRow())[0].GetBinary<32>(); }), "3 bytes, expected 32"));
    CHECK(Contains(getReason([] { Holder().GetPreparedResult(0); }), "index 0 is out of range"));
    CHECK(Contains(CaptureAbortReason([] {
                       std::string name = "O'Neil";
                       CharacterDatabase.EscapeString(name);
                   }),
                   "EscapeString"));
}

#line 1 "/tree/src/server/game/Globals/Loader.cpp"
QueryResult QueryFromCore(char const* sql) { return CharacterDatabase.Query(sql); }
QueryResult FormattedQueryFromCore(char const* column) {
    return CharacterDatabase.FORMATTED_QUERY("SELECT {} FROM characters", column);
}
#line 1 "/build/asyncpool-database/Updater/UpdateFetcher.cpp"
void FormattedWriteFromUpdater(char const* column) {
    CharacterDatabase.FORMATTED_WRITE("UPDATE characters SET {} = 1", column);
}
#line 1 "/build/asyncpool-database/Database/DatabaseWorkerPoolAdapter.h"
QueryResult QueryFromUpdaterAdapter(char const* sql) { return CharacterDatabase.Query(sql); }
#line 1 "/tree/src/server/game/LuaEngine/Methods.cpp"
QueryResult QueryFromLua(char const* sql) { return CharacterDatabase.Query(sql); }
