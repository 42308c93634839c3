// Transactions, batches and ordering keys.

#include "support.hpp"

#include <random>

namespace {

constexpr const char *insert = "INSERT INTO item VALUES (?, ?)";
constexpr const char *add = "UPDATE item SET n = n + ? WHERE id = ?";

/// Calls `check` with a function that runs a job: queued, blocking, and on a checkout.
void for_each_execution_mode(Database &database,
                             const std::function<void(std::function<Result(Job &)>)> &check) {
    Pool pool(database.make_url());
    const std::function<Result(Job &)> modes[] = {
        [&](Job &job) { return pool.future(job).take(); },
        [&](Job &job) { return pool.run(job); },
        [&](Job &job) { return pool.checkout().run(job); },
    };
    for (const auto &mode : modes) {
        INFO("mode ", &mode - modes);
        database.admin.execute("TRUNCATE item");
        check(mode);
    }
}

/// Adds writes of items 1 and 2 to a transaction, queues it, and makes it a deadlock's victim.
Future provoke_deadlock(
    Database &database, Pool &pool, Job &&transaction,
    const std::function<void()> &while_blocked = [] {}) {
    database.admin.execute("INSERT INTO item VALUES (1, 0), (2, 0)");
    Connection lock_holder = database.admin.checkout();
    lock_holder.execute("CREATE TABLE victim_weight (n INT) ENGINE = MyISAM");
    lock_holder.execute("BEGIN");
    // InnoDB keeps the transaction that wrote a MyISAM table, or else the one with more changes.
    lock_holder.execute("INSERT INTO victim_weight VALUES (1)");
    for (int id = 100; id < 150; ++id)
        lock_holder.execute(insert, id, 0);
    lock_holder.execute(add, 1, 2);
    const char *second = "UPDATE item SET n = n + 1 WHERE id = 2";
    Future victim = pool.future(transaction.add(add, 1, 1).add(second).key(1));
    database.wait_until_running(second);
    while_blocked();
    lock_holder.execute(add, 1, 1);
    lock_holder.execute("ROLLBACK");
    return victim;
}

} // namespace

TEST_CASE_FIXTURE(Database, "a transaction returns each statement's result") {
    for_each_execution_mode(*this, [&](auto run) {
        Transaction transaction;
        transaction.add("INSERT INTO item (n) VALUES (?), (?)", 1, 2);
        transaction.add("INSERT INTO item (n) VALUES (LAST_INSERT_ID() + 10)");
        transaction.add("SELECT SUM(n) FROM item");
        Result result = run(transaction);
        CHECK(result.ok());
        CHECK(result.statement_count() == 3);
        CHECK_FALSE(result.failed_statement());
        CHECK_FALSE(result.failed_job());
        CHECK(result.seek(2).one<int>() == 14);
        CHECK(result.seek(0).affected_rows() == 2);
        CHECK(result.seek(1).insert_id() == 3);
        CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, result.seek(3));
        CHECK(count_items() == 3);
    });
}

TEST_CASE_FIXTURE(Database, "a failed transaction rolls back and identifies the statement") {
    for_each_execution_mode(*this, [&](auto run) {
        Result result = run(Transaction().add(insert, 1, 0).add(insert, 1, 0).add(insert, 2, 0));
        CHECK(result.status() == ASYNCPOOL_ERR_SQL);
        CHECK(result.mysql_errno() == 1062);
        CHECK(std::string(result.sqlstate()) == "23000");
        CHECK(result.failed_statement() == std::size_t{1});
        CHECK(result.seek(0).status() == ASYNCPOOL_ERR_ROLLED_BACK);
        CHECK(result.seek(2).status() == ASYNCPOOL_ERR_ROLLED_BACK);
        CHECK(count_items() == 0);
    });
}

TEST_CASE_FIXTURE(Database, "an incomplete rollback is reported as partial") {
    admin.execute("CREATE TABLE myisam_table (n INT) ENGINE = MyISAM");
    for_each_execution_mode(*this, [&](auto run) {
        Transaction transaction;
        transaction.add("INSERT INTO myisam_table VALUES (1)").add(insert, 1, 0).add(insert, 1, 0);
        const Result result = run(transaction.add("INSERT INTO myisam_table VALUES (2)"));
        CHECK(result.status() == ASYNCPOOL_ERR_PARTIAL);
        CHECK(count_items() == 0);
        CHECK(admin.execute("DELETE FROM myisam_table") == 1);
    });
}

TEST_CASE_FIXTURE(Database, "a reused job keeps its settings") {
    for_each_execution_mode(*this, [&](auto run) {
        Transaction transaction;
        transaction.key(3, 4);
        CHECK(run(transaction.add(insert, 1, 0)).ok());
        CHECK(transaction.empty());
        Result second_result = run(transaction.add(insert, 2, 0).add(insert, 1, 0));
        CHECK(count_items() == 1);
        CHECK(second_result.failed_job()->keys() == transaction.keys());
        transaction.add(insert, 3, 0).clear();
        CHECK_FALSE(run(transaction.add(insert, 2, 0).add(insert, 1, 0)).ok());
        CHECK(count_items() == 1);
    });
}

TEST_CASE_FIXTURE(Database, "a transaction never commits with a statement missing") {
    Pool pool(make_url());
    Transaction transaction;
    transaction.add(insert, 1, 0);
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, transaction.add(pool.prepare(insert), 2));
    CHECK_THROWS_AS(pool.submit(transaction), Error);
    transaction.clear();
    CHECK(pool.run(transaction.add(insert, 3, 0)).ok());
    CHECK(query_integer("SELECT SUM(id) FROM item") == 3);
}

TEST_CASE_FIXTURE(Database, "a deadlocked transaction is retried whole, in key order") {
    Pool pool(make_url("workers=2"));
    Future successor;
    Future victim = provoke_deadlock(*this, pool, Transaction(), [&] {
        successor = pool.future(Job("SELECT SUM(n) FROM item").key(1));
    });
    CHECK(successor.get().one<int>() == 2);
    CHECK(victim.ready());
    CHECK(victim.take().ok());
    CHECK(pool.stats().retries >= 1);
}

TEST_CASE_FIXTURE(Database, "a deadlock is reported when retry_timeout is 0") {
    Pool pool(make_url("retry_timeout=0"));
    CHECK(provoke_deadlock(*this, pool, Transaction()).take().mysql_errno() == 1213);
    CHECK(query_integer("SELECT SUM(n) FROM item") == 0);
}

TEST_CASE_FIXTURE(Database, "a deadlocked transaction that cannot roll back is not retried") {
    admin.execute("CREATE TABLE myisam_table (n INT) ENGINE = MyISAM");
    Pool pool(make_url());
    Transaction transaction;
    transaction.add("INSERT INTO myisam_table VALUES (1)");
    const Result result = provoke_deadlock(*this, pool, std::move(transaction)).take();
    CHECK(result.status() == ASYNCPOOL_ERR_PARTIAL);
    CHECK(result.mysql_errno() == 1213);
    CHECK(query_integer("SELECT COUNT(*) FROM myisam_table") == 1);
    CHECK(query_integer("SELECT SUM(n) FROM item") == 0);
}

TEST_CASE_FIXTURE(Database, "blocking transactions that deadlock each commit once") {
    admin.execute("INSERT INTO item VALUES (1, 0), (2, 0)");
    Pool pool(make_url("initial_connections=2"));
    WorkerBlocker blocker(*this);
    run_on_threads(3, [&](int thread) {
        if (thread == 0) {
            wait_until_running("first is 1");
            wait_until_running("first is 2");
            blocker.release_lock();
            return;
        }
        Transaction transaction;
        transaction.add(add, 1, thread);
        transaction.add("SELECT 'first is " + std::to_string(thread) +
                        "' FROM blocker LOCK IN SHARE MODE");
        pool.run(transaction.add(add, 1, 3 - thread)).check();
    });
    CHECK(query_integer("SELECT COUNT(*) FROM item WHERE n = 2") == 2);
    CHECK(pool.stats().retries >= 1);
}

TEST_CASE_FIXTURE(Database, "each statement of a batch has its own outcome") {
    for_each_execution_mode(*this, [&](auto run) {
        Job batch;
        batch.add(insert, 1, 10).add("SELECT missing FROM item").add(insert, 1, 0);
        batch.add("SELECT n FROM item WHERE id = ?", 1).add("SELECT n FROM item WHERE id = ?", 2);
        Result result = run(batch);
        CHECK(result.mysql_errno() == 1054);
        CHECK(result.failed_statement() == std::size_t{1});
        CHECK(result.seek(0).affected_rows() == 1);
        CHECK(CAPTURE_ERROR(result.seek(1).row_count()).mysql_errno() == 1054);
        CHECK(result.seek(2).mysql_errno() == 1062);
        CHECK(result.seek(3).one<int>() == 10);
        CHECK(result.seek(4).empty());
        CHECK(count_items() == 1);
    });
}

TEST_CASE_FIXTURE(Database, "a large batch completes once") {
    int completions = 0;
    Pool pool(make_url());
    Job batch;
    for (int n = 0; n < 2000; ++n)
        batch.add("SELECT ?, REPEAT('x', 1000)", n);
    pool.submit(batch, [&](Result &result) {
        ++completions;
        for (std::size_t n = 0; n < 2000; ++n)
            CHECK(result.seek(n).one<std::size_t>() == n);
    });
    pool.close();
    CHECK(completions == 1);
}

TEST_CASE_FIXTURE(Database, "one worker runs and completes everything in order") {
    std::vector<int> values;
    Pool pool(make_url());
    pool.async_query(insert, 1, 0);
    for (int n = 0; n < 200; ++n) {
        pool.submit(Job(add, 1, 1).key(static_cast<std::uint64_t>(n % 3)));
        pool.async_query("SELECT n FROM item",
                         [&](Result &result) { values.push_back(result.one<int>()); });
    }
    pool.close();
    REQUIRE(values.size() == 200);
    for (std::size_t index = 0; index < values.size(); ++index)
        CHECK(values[index] == index + 1);
}

TEST_CASE_FIXTURE(Database, "eight workers keep key order despite delays and lost connections") {
    constexpr int keys = 100, step_count = 200;
    std::vector<int> last_step(keys + 1, 0);
    SessionIds workers;
    Pool pool(make_url("workers=8"));
    std::mt19937 random(1);

    for (int key = 1; key <= keys; ++key)
        pool.submit(Job(insert, key, 0).key(key));
    for (int step = 1; step <= step_count; ++step) {
        if (step == step_count / 2) {
            wait_until_idle(pool);
            kill_sessions();
        }
        for (int key = 1; key <= keys; ++key) {
            if (random() % 200 == 0)
                pool.submit(Job("SELECT SLEEP(0.003)").key(key));
            Job update("UPDATE item SET n = ? WHERE id = ? AND n = ?", step, key, step - 1);
            pool.submit(update.key(key), [&last_step, key, step](Result &result) {
                if (result.affected_rows() == 1 && last_step[key] == step - 1)
                    last_step[key] = step;
            });
        }
    }
    for (int key = 1; key <= keys; ++key) {
        Job select("SELECT n, CONNECTION_ID(), SLEEP(0.003) FROM item WHERE id = ?", key);
        pool.submit(select.key(key), [&, key](Result &result) {
            const auto [n, worker] = result.one<int, std::uint64_t>();
            CHECK(n == step_count);
            CHECK(last_step[key] == step_count);
            workers.insert(worker);
        });
    }
    pool.close();
    CHECK(workers.size() > 1);
}

TEST_CASE_FIXTURE(Database, "a blocked key does not delay other keys") {
    Pool pool(make_url("workers=4"));
    WorkerBlocker blocker(*this);
    const Future blocked = blocker.block_worker(pool, 1);
    Future successor = pool.future(Job(insert, 1, 0).key(1));
    for (int key = 2; key <= 100; ++key)
        pool.submit(Job(insert, key, 0).key(key));
    CHECK(wait_until([&] { return count_items() == 99; }));
    CHECK_FALSE(blocked.ready());
    CHECK_FALSE(successor.ready());
    blocker.release_lock();
    CHECK(successor.get().affected_rows() == 1);
}

TEST_CASE_FIXTURE(Database, "a slow job does not delay jobs submitted together with it") {
    Pool pool(make_url("workers=4"));
    Future slow = pool.future(Job("DO SLEEP(60)").key(1));
    for (int key = 2; key <= 100; ++key)
        pool.submit(Job(insert, key, 0).key(key));
    CHECK(wait_until([&] { return count_items() == 99; }));
    CHECK_FALSE(slow.ready());
    pool.close(1ms);
}

TEST_CASE_FIXTURE(Database, "a job with two keys is ordered against both keys") {
    Pool pool(make_url("workers=4"));
    WorkerBlocker blocker(*this);
    const Future blocked = blocker.block_worker(pool, 1);
    Future trade = pool.future(Transaction().add(insert, 1, 5).key(2, 1));
    Future after = pool.future(Job("SELECT SUM(n) FROM item").key(2));
    pool.future(Job("SELECT 1").key(3, 3)).get();
    CHECK_FALSE(after.wait(100ms));
    CHECK_FALSE(trade.ready());
    blocker.release_lock();
    CHECK(after.get().one<int>() == 5);
}

TEST_CASE_FIXTURE(Database, "transactions with overlapping keys match a serial run") {
    constexpr int player_count = 10;
    std::vector<int> expected(player_count + 1, 1);
    Pool pool(make_url("workers=6"));
    for (int id = 1; id <= player_count; ++id)
        pool.submit(Job(insert, id, 1).key(id));
    std::mt19937 random(2);
    for (int n = 0; n < 500; ++n) {
        Transaction trade;
        const auto seller = 1 + random() % player_count, buyer = 1 + random() % player_count;
        for (const auto id : {seller, buyer}) {
            trade.add("UPDATE item SET n = (n * 3 + ?) % 10007 WHERE id = ?", n, id);
            expected[id] = (expected[id] * 3 + n) % 10007;
        }
        pool.submit(trade.key(seller, buyer));
    }
    pool.close();
    CHECK(count_items() == player_count);
    for (const auto [id, n] : admin.query("SELECT id, n FROM item").rows<std::size_t, int>())
        CHECK(n == expected[id]);
}
