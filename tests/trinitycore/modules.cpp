// AzerothCore's ModuleDatabasePool.
#include "support.h"

#include "ModuleDatabasePool.h"

namespace {

struct ModulePool : ModuleDatabasePool {
    enum : uint32 { InsertBot, CountBots };

    void OpenAndPrepare() {
        RunAdminQuery("CREATE TABLE bot (id INT PRIMARY KEY)");
        CharacterDatabaseConnection::Sql = {"INSERT INTO bot VALUES (?)",
                                            "SELECT COUNT(*) FROM bot"};
        CHECK(Open() == 0 && GetPreparedStatementParamCount(InsertBot) == 0);
        CHECK(PrepareStatements() && GetPreparedStatementParamCount(InsertBot) == 1);
    }

    template <typename... Args>
    Statement* MakeStatement(uint32 index, Args... args) {
        auto* const statement = new Statement(index, GetPreparedStatementParamCount(index));
        statement->SetArguments(args...);
        return statement;
    }

    auto MakeTransaction(int id) {
        auto const transaction = std::make_shared<Transaction<CharacterDatabaseConnection>>();
        transaction->Append(MakeStatement(InsertBot, id));
        return transaction;
    }

    MySQLConnection* CreateConnection(MySQLConnectionInfo& info) override {
        return new CharacterDatabaseConnection(info);
    }
};

} // namespace

TEST(module_pool_runs_all_job_kinds) {
    ModulePool pool;
    CHECK(pool.GetConnectionInfo()->database.empty());
    pool.SetConnectionInfo(MakeConnectionString(), 1, 1);
    pool.OpenAndPrepare();

    DatabaseUpdatePool& updater = pool;
    updater.DirectExecute("INSERT INTO bot VALUES (1)");
    pool.DirectExecute("INSERT INTO bot VALUES ({})", 2);
    pool.DirectExecute(pool.MakeStatement(pool.InsertBot, 3));
    pool.DirectCommitTransaction(pool.MakeTransaction(4));
    CHECK(GetValue<int32>((*pool.Query(pool.MakeStatement(pool.CountBots)))[0]) == 4);
    CHECK(GetValue<int32>((*pool.Query("SELECT {}(id) FROM bot", "MAX"))[0]) == 4);
    CHECK(!pool.Query("SELECT missing FROM bot") && !LogContains("will abort"));

    pool.Execute("INSERT INTO bot VALUES ({})", 5);
    pool.Execute(pool.MakeStatement(pool.InsertBot, 6));
    pool.CommitTransaction(pool.MakeTransaction(7));
    auto const holder = std::make_shared<Holder>();
    holder->SetSize(1);
    holder->SetPreparedQuery(0, pool.MakeStatement(pool.CountBots));
    WaitForCallback(pool.DelayQueryHolder(holder));
    CHECK(GetValue<int32>((*holder->GetPreparedResult(0))[0]) == 7);

    pool.Execute("DO SLEEP(0.1)");
    pool.AsyncQuery(pool.MakeStatement(pool.InsertBot, 8));
    pool.Close();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM bot") == "8");
}

TEST(module_pool_without_async_threads_completes_each_job_before_returning) {
    ModulePool pool;
    pool.SetConnectionInfo(MakeConnectionString(), 1);
    pool.OpenAndPrepare();

    pool.Execute("INSERT INTO bot SELECT SLEEP(0.1)");
    CHECK(pool.Query("SELECT id FROM bot"));
    CHECK(pool.AsyncQuery("DO SLEEP(0.1)").InvokeIfReady());

    bool committed = false;
    auto const transaction = pool.MakeTransaction(1);
    transaction->AddAfterCommit([&] { committed = true; });
    CHECK(pool.AsyncCommitTransaction(transaction).InvokeIfReady() && committed);
}
