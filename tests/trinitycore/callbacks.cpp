// Queued jobs: ordering, callbacks, query holders and transactions.
#include "support.h"

#include <atomic>
#include <thread>

namespace {

enum : uint32 { Insert, Delete, SelectById, AppendDigit };

void OpenItems(uint8 workers = 1) {
    RunAdminQuery("CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(4000) NOT NULL DEFAULT '')");
    OpenPool({"INSERT INTO item (id) VALUES (?)", "DELETE FROM item WHERE id = ?",
              "SELECT id FROM item WHERE id = ?",
              "UPDATE item SET name = CONCAT(name, ?) WHERE id = ?"},
             workers);
}

void WaitUntilQueueEmpty() {
    WaitUntil([] { return CharacterDatabase.QueueSize() == 0; });
}

} // namespace

TEST(one_worker_runs_all_job_kinds_in_submission_order) {
    OpenItems();
    CharacterDatabase.Execute(BindStatement(Insert, 1));
    AsyncCallbackProcessor<QueryCallback> processor;
    std::string expected;
    for (int round = 0; round < 100; ++round) {
        CharacterDatabase.Execute(BindStatement(AppendDigit, round % 10, 1));
        CharacterDatabase.Execute("UPDATE item SET name = CONCAT(name, 't')");
        auto const transaction = CharacterDatabase.BeginTransaction();
        transaction->Append("UPDATE item SET name = CONCAT(name, 'x')");
        CharacterDatabase.CommitTransaction(transaction);
        expected += std::to_string(round % 10) + "tx";
        processor.AddCallback(CharacterDatabase.AsyncQuery("SELECT name FROM item")
                                  .WithCallback([expected](QueryResult result) {
                                      CHECK(GetValue<std::string>((*result)[0]) == expected);
                                  }));
    }
    WaitUntil([&] { return processor.ProcessReadyCallbacks(), processor.Empty(); });
}

TEST(keys_preserve_order_with_multiple_workers) {
    OpenItems(4);
    RunAdminQuery("INSERT INTO item (id) VALUES (1), (2), (3)");
    std::string expected;
    for (int round = 0; round < 300; ++round) {
        for (int id = 1; id <= 3; ++id)
            CharacterDatabase.Execute(BindStatement(AppendDigit, round % 10, id),
                                      AsyncPool::Key(id));
        expected += std::to_string(round % 10);
    }
    // A slow job delays the jobs that share either of its keys.
    CharacterDatabase.Execute("DO SLEEP(0.2)", AsyncPool::Key(4, 1));
    QueryCallback slow = CharacterDatabase.AsyncQuery("DO SLEEP(0.1)", AsyncPool::Key(4));
    WaitForCallback(CharacterDatabase.AsyncQuery("SELECT 1", AsyncPool::Key(5, 4)));
    CHECK(slow.InvokeIfReady());
    CharacterDatabase.Close();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM item WHERE name = '" + expected + "'") == "3");
}

TEST(callback_runs_only_on_the_thread_that_calls_invoke_if_ready) {
    OpenItems();
    std::thread::id callbackThreadId;
    QueryCallback pending = CharacterDatabase.AsyncQuery(BindStatement(Insert, 1));
    WaitUntilQueueEmpty();
    pending.WithPreparedCallback([&](PreparedQueryResult result) {
        CHECK(!result && RunAdminQuery("SELECT COUNT(*) FROM item") == "1");
        callbackThreadId = std::this_thread::get_id();
    });
    WaitForCallback(CharacterDatabase.AsyncQuery("SELECT 1"));
    CHECK(callbackThreadId == std::thread::id());

    std::thread map([&] { WaitForCallback(pending); });
    std::thread::id const mapThreadId = map.get_id();
    map.join();
    CHECK(callbackThreadId == mapThreadId);
}

TEST(destructor_drops_the_callback_and_the_sql_still_runs) {
    OpenItems();
    auto const player = std::make_shared<int>();
    CharacterDatabase.Execute("DO SLEEP(0.1)");
    {
        auto const transaction = CharacterDatabase.BeginTransaction();
        transaction->Append(BindStatement(Insert, 1));
        TransactionCallback commit = CharacterDatabase.AsyncCommitTransaction(transaction);
        commit.AfterComplete([player](bool) { CHECK(false); });
        QueryCallback const query =
            CharacterDatabase.AsyncQuery(BindStatement(Insert, 2))
                .WithPreparedCallback([player](PreparedQueryResult) { CHECK(false); });
        CHECK(player.use_count() == 3);
    }
    CHECK(player.use_count() == 1);
    CharacterDatabase.Close();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM item") == "2");
}

TEST(chain_continues_while_each_step_sets_the_next_query) {
    OpenItems();
    RunAdminQuery("INSERT INTO item (id) VALUES (7)");
    std::string steps;
    WaitForCallback(
        CharacterDatabase.AsyncQuery("SELECT MAX(id) FROM item")
            .WithChainingCallback([&](QueryCallback& chain, QueryResult result) {
                steps += "text ";
                chain.SetNextQuery(CharacterDatabase.AsyncQuery(
                    BindStatement(SelectById, GetValue<int32>((*result)[0]))));
            })
            .WithChainingPreparedCallback([&](QueryCallback& chain, PreparedQueryResult result) {
                steps += GetValue<std::string>((*result)[0]);
                chain.SetNextQuery(CharacterDatabase.AsyncQuery(BindStatement(SelectById, 8)));
            })
            .WithChainingPreparedCallback([&](QueryCallback&, PreparedQueryResult result) {
                steps += result ? " found" : " none";
            })
            .WithCallback([](QueryResult) { CHECK(false); }));
    CHECK(steps == "text 7 none");
}

TEST(query_holder_stores_one_result_per_index) {
    OpenItems();
    RunAdminQuery("INSERT INTO item (id) VALUES (1), (2)");
    struct LoginHolder : Holder {
        int Guid = 5;
    };
    auto const holder = std::make_shared<LoginHolder>();
    holder->SetSize(5);
    CHECK(holder->SetPreparedQuery(4, BindStatement(SelectById, 2)));
    CHECK(holder->SetPreparedQuery(0, BindStatement(SelectById, 1)));
    CHECK(holder->SetPreparedQuery(2, BindStatement(Insert, 1))); // Fails; the others still run.
    CHECK(holder->SetPreparedQuery(3, BindStatement(SelectById, 9)));
    CHECK(!holder->SetPreparedQuery(5, BindStatement(SelectById, 1)) &&
          LogContains("index 5 is out of range"));

    int callCount = 0;
    AsyncCallbackProcessor<SQLQueryHolderCallback> processor;
    processor.AddCallback(CharacterDatabase.DelayQueryHolder(holder))
        .AfterComplete([&](SQLQueryHolderBase const& completed) {
            ++callCount;
            CHECK(static_cast<LoginHolder const&>(completed).Guid == 5);
            CHECK(!completed.GetPreparedResult(1) && !completed.GetPreparedResult(2));
            CHECK(!completed.GetPreparedResult(3) && AsyncPool::LastOutcome().ErrorNumber == 1062);
            CHECK(GetValue<int32>((*completed.GetPreparedResult(4))[0]) == 2);
            CHECK(GetValue<int32>((*completed.GetPreparedResult(0))[0]) == 1);
        });
    processor.AddCallback(CharacterDatabase.DelayQueryHolder(std::make_shared<Holder>()))
        .AfterComplete([&](SQLQueryHolderBase const&) { ++callCount; });
    WaitUntil([&] { return processor.ProcessReadyCallbacks(), processor.Empty(); });
    CHECK(callCount == 2);
}

TEST(transaction_is_atomic_and_reports_its_outcome) {
    OpenItems();
    auto const commit = [](std::vector<int> const& ids) {
        auto const transaction = CharacterDatabase.BeginTransaction();
        for (int const id : ids)
            transaction->Append(BindStatement(Insert, id));
        CHECK(transaction->GetSize() == ids.size());
        std::string reported;
        TransactionCallback callback = CharacterDatabase.AsyncCommitTransaction(transaction);
        callback.AfterComplete([&](bool committed) { reported += committed ? "yes" : "no"; });
        WaitForCallback(callback);
        return reported;
    };
    CHECK(commit({31337, 2}) == "yes" && commit({}) == "no" && commit({3, 31337, 4}) == "no");
    CHECK(AsyncPool::LastOutcome().ErrorNumber == 1062);
    WaitUntil([] { return LogContains("1062"); });
    CHECK(LogContains("ERROR sql.sql") && !LogContains("31337"));

    SQLTransaction<CharacterDatabaseConnection> nullTransaction,
        directTransaction = CharacterDatabase.BeginTransaction();
    CharacterDatabase.ExecuteOrAppend(directTransaction, BindStatement(Insert, 5));
    CharacterDatabase.ExecuteOrAppend(directTransaction, "INSERT INTO item (id) VALUES (6)");
    CharacterDatabase.ExecuteOrAppend(nullTransaction, BindStatement(Insert, 7));
    CharacterDatabase.ExecuteOrAppend(nullTransaction, "DELETE FROM item WHERE id = 31337");
    WaitUntilQueueEmpty();
    CHECK(RunAdminQuery("SELECT GROUP_CONCAT(id ORDER BY id) FROM item") == "2,7");
    CharacterDatabase.DirectCommitTransaction(directTransaction);
    CHECK(RunAdminQuery("SELECT GROUP_CONCAT(id ORDER BY id) FROM item") == "2,5,6,7");
}

TEST(after_commit_callback_runs_once_and_only_after_a_successful_commit) {
    OpenItems();
    std::atomic<int> callCount = 0;
    auto const makeTransaction = [&](int id) {
        auto transaction = CharacterDatabase.BeginTransaction();
        transaction->Append("DO SLEEP(0.05)");
        transaction->Append(BindStatement(Insert, id));
        transaction->AddAfterCommit(nullptr);
        transaction->AddAfterCommit([&callCount, id] {
            CHECK(CharacterDatabase.Query(BindStatement(SelectById, id)));
            ++callCount;
        });
        return transaction;
    };

    // Each kind of commit runs twice, and the second transaction fails with a duplicate key.
    for (bool const expected : {true, false}) {
        auto transaction = makeTransaction(1);
        CharacterDatabase.DirectCommitTransaction(transaction);
        CHECK(callCount == 1 && AsyncPool::LastOutcome().Succeeded == expected);
    }
    for (bool const expected : {true, false}) {
        WaitForCallback(CharacterDatabase.AsyncCommitTransaction(makeTransaction(2)));
        CHECK(callCount == 2 && AsyncPool::LastOutcome().Succeeded == expected);
    }
    CharacterDatabase.CommitTransaction(makeTransaction(3));
    CharacterDatabase.CommitTransaction(makeTransaction(3));
    WaitUntil([&] { return callCount == 3; });

    // Close() waits for a running callback, and a rejected transaction runs none.
    auto const rejected = makeTransaction(4);
    auto const slow = CharacterDatabase.BeginTransaction();
    slow->Append(BindStatement(Insert, 5));
    slow->AddAfterCommit([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        ++callCount;
    });
    CharacterDatabase.CommitTransaction(slow);
    CharacterDatabase.Close();
    CHECK(callCount == 4);
    WaitForCallback(CharacterDatabase.AsyncCommitTransaction(rejected));
    CHECK(callCount == 4 && !AsyncPool::LastOutcome().Succeeded);
}

TEST(transaction_with_a_rejected_statement_is_not_sent) {
    OpenItems();
    auto const transaction = CharacterDatabase.BeginTransaction();
    transaction->Append(BindStatement(Insert, 1));
    transaction->Append(BindStatement(Insert, std::numeric_limits<float>::quiet_NaN()));
    bool committed = true;
    TransactionCallback callback = CharacterDatabase.AsyncCommitTransaction(transaction);
    callback.AfterComplete([&](bool success) { committed = success; });
    WaitForCallback(callback);
    CHECK(!committed && LogContains("query rejected") &&
          RunAdminQuery("SELECT COUNT(*) FROM item") == "0");
}

TEST(blocking_query_bypasses_the_queue) {
    OpenItems();
    CHECK(CharacterDatabase.Query("SELECT 1"));
    RunAdminQuery("INSERT INTO item (id) VALUES (1)");
    CharacterDatabase.Execute("DO SLEEP(60)");
    CharacterDatabase.Execute(BindStatement(Delete, 1));
    CHECK(CharacterDatabase.Query(BindStatement(SelectById, 1)) &&
          CharacterDatabase.QueueSize() == 2);

    std::string sleepingSessionId;
    WaitUntil([&] {
        sleepingSessionId = RunAdminQuery(
            "SELECT id FROM information_schema.processlist WHERE info = 'DO SLEEP(60)'");
        return !sleepingSessionId.empty();
    });
    RunAdminQuery("KILL QUERY " + sleepingSessionId);
}

TEST(multiple_threads_share_one_pool) {
    OpenItems();
    std::vector<std::thread> mapThreads;
    for (int map = 0; map < 4; ++map)
        mapThreads.emplace_back([map] {
            for (int id = map * 25; id < map * 25 + 25; ++id) {
                WaitForCallback(CharacterDatabase.AsyncQuery(BindStatement(Insert, id)));
                CHECK(GetValue<int32>(
                          (*CharacterDatabase.Query(BindStatement(SelectById, id)))[0]) == id);
            }
        });
    for (std::thread& map : mapThreads)
        map.join();
    CHECK(RunAdminQuery("SELECT COUNT(*) FROM item") == "100");
}
