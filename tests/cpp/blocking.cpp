// Blocking calls, checkouts, session state and registered statements.

#include "support.hpp"

TEST_CASE_FIXTURE(Database, "blocking calls work as text and prepared") {
    Pool pool(make_url());
    CHECK(pool.execute("INSERT INTO item (n) VALUES (1), (2)") == 2);
    CHECK(pool.query("INSERT INTO item (n) VALUES (?)", 39).insert_id() == 3);
    CHECK(pool.query("SELECT SUM(n) FROM item").one<int>() == 42);
    CHECK(pool.query("SELECT n FROM item WHERE id = ?", 3).one<int>() == 39);
    CHECK(count_items() == 3);

    const Error error = CAPTURE_ERROR(pool.execute("INSERT INTO item (id) VALUES (?)", 1));
    CHECK(error.status() == ASYNCPOOL_ERR_SQL);
    CHECK(error.mysql_errno() == 1062);
    CHECK(contains(error.what(), "Duplicate entry"));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.query("SELECT ?, ?", 1));
    CHECK(pool.query("SELECT 1 / 0").warning_count() == 1);
}

TEST_CASE_FIXTURE(Database, "the C functions run one blocking statement") {
    Pool pool(make_url());
    const Value params[] = {ASYNCPOOL_INT(7)};
    const char *insert = "INSERT INTO item (id) VALUES (?)";
    std::uint64_t affected = 0;
    CHECK(pool_execute(pool.raw(), insert, params, 1, &affected) == ASYNCPOOL_OK);
    CHECK(affected == 1);
    CHECK(pool_execute(pool.raw(), insert, params, 1, nullptr) == ASYNCPOOL_ERR_SQL);
    CHECK(pool_last_errno() == 1062);

    asyncpool_result *result = nullptr;
    REQUIRE(pool_query(pool.raw(), "SELECT id FROM item", nullptr, 0, &result) == ASYNCPOOL_OK);
    CHECK(Result(result).one<int>() == 7);
    Connection connection = pool.checkout();
    REQUIRE(pool_connection_query(connection.raw(), "SELECT ?", params, 1, &result) == 0);
    CHECK(Result(result).one<int>() == 7);
}

TEST_CASE_FIXTURE(Database, "blocking calls from many threads never wait behind the queue") {
    Pool pool(make_url("max_connections=3"));
    WorkerBlocker blocker(*this);
    const Future blocked = blocker.block_worker(pool);
    run_on_threads(12, [&](int thread) {
        for (int id = thread * 20 + 1; id <= thread * 20 + 20; ++id) {
            pool.execute("INSERT INTO item VALUES (?, ?)", id, -id);
            CHECK(pool.query("SELECT n FROM item WHERE id = ?", id).one<int>() == -id);
        }
    });
    CHECK(count_items() == 240);
    CHECK_FALSE(blocked.ready());
}

TEST_CASE_FIXTURE(Database, "another thread interrupts a blocking job") {
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    Job job(WorkerBlocker::blocked_sql);
    CHECK_FALSE(pool.interrupt(job));
    run_on_threads(2, [&](int thread) {
        if (thread == 0) {
            CHECK(pool.run(job).status() == ASYNCPOOL_ERR_CANCELLED);
        } else {
            wait_until_running(WorkerBlocker::blocked_sql);
            CHECK(pool.interrupt(job));
        }
    });
    blocker.release_lock();
    CHECK(pool.query("SELECT update_count FROM blocker FOR UPDATE").one<int>() == 0);
}

TEST_CASE_FIXTURE(Database, "an interrupt during a reconnect is not logged as an outage") {
    int outage_count = 0;
    Pool pool(make_url("max_connections=1&init_sql=UPDATE%20item%20SET%20n%3D0"));
    Connection lock_holder = admin.checkout();
    lock_holder.execute("BEGIN");
    lock_holder.execute("INSERT INTO item () VALUES ()");
    pool.on_log(
        [&](const LogEntry &entry) { outage_count += entry.event == ASYNCPOOL_EVENT_DOWN; });
    const std::uint64_t session = get_session_id(pool);
    admin.execute("KILL " + std::to_string(session));
    REQUIRE(wait_until([&] { return get_sessions().count(session) == 0; }));
    Job job("SELECT 1");
    run_on_threads(2, [&](int thread) {
        if (thread == 0) {
            CHECK(pool.run(job).status() == ASYNCPOOL_ERR_CANCELLED);
        } else {
            wait_until_running("SET n=0");
            CHECK(pool.interrupt(job));
        }
    });
    pool.poll();
    CHECK(outage_count == 0);
}

TEST_CASE_FIXTURE(Database, "a checkout reports why its session ended") {
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    Connection connection = pool.checkout();
    CHECK_FALSE(connection.run(Job(WorkerBlocker::blocked_sql).timeout(1s)).ok());
    CHECK(contains(CAPTURE_ERROR(connection.execute("COMMIT")).what(), "timed out"));
}

TEST_CASE_FIXTURE(Database, "a checkout runs an interactive transaction") {
    Pool pool(make_url());
    Connection connection = pool.checkout();
    connection.execute("SET @amount = 5");
    connection.execute("BEGIN");
    CHECK(connection.execute("INSERT INTO item VALUES (?, @amount)", 1) == 1);
    CHECK(CAPTURE_ERROR(connection.execute("INSERT INTO item VALUES (?, 0)", 1)).mysql_errno() ==
          1062);
    CHECK(count_items() == 0);
    CHECK_FALSE(connection.run(Transaction().add("INSERT INTO item (id) VALUES (2)")).ok());
    CHECK(count_items() == 0);
    connection.execute("COMMIT");
    CHECK(query_integer("SELECT SUM(n) FROM item") == 5);
    CHECK(connection.run(Transaction().add("INSERT INTO item (id) VALUES (2)")).ok());
    CHECK(count_items() == 2);
}

TEST_CASE_FIXTURE(Database, "destroying a checkout rolls back and resets its session") {
    Pool pool(make_url("max_connections=1&init_sql=SET%20@origin='init'"));
    CHECK(pool.query("SELECT ?", 1).one<int>() == 1);
    const Error error = capture_error([&] {
        Connection connection = pool.checkout();
        connection.execute("SET @left = 1, @origin = 'changed', time_zone = '+05:00'");
        connection.execute("CREATE TEMPORARY TABLE scratch (n INT)");
        connection.execute("DO GET_LOCK('left', 0)");
        connection.execute("SET autocommit = 0");
        connection.execute("INSERT INTO item (id) VALUES (1)");
        connection.execute("USE information_schema");
        connection.execute("SET NAMES latin1");
        connection.execute("not SQL");
    });
    CHECK(error.mysql_errno() == 1064);

    CHECK(pool.checkout().query("SELECT @left").one<std::optional<int>>() == std::nullopt);
    CHECK(pool.query("SELECT @origin").one<std::string>() == "init");
    CHECK(pool.query("SELECT @@time_zone").one<std::string>() == "SYSTEM");
    CHECK(pool.query("SELECT DATABASE()").one<std::string>() == "cpp");
    CHECK(pool.query("SELECT @@character_set_client").one<std::string>() == "utf8mb4");
    CHECK(pool.query("SELECT ?", 2).one<int>() == 2);
    CHECK(CAPTURE_ERROR(pool.query("SELECT * FROM scratch")).mysql_errno() == 1146);
    CHECK(query_integer("SELECT IS_FREE_LOCK('left')") == 1);
    pool.checkout().execute("INSERT INTO item (id) VALUES (2)");
    CHECK(query_integer("SELECT SUM(id) FROM item") == 2);
}

TEST_CASE_FIXTURE(Database, "a checkout does not reconnect after a lost connection") {
    Pool pool(make_url("max_connections=1"));
    Connection connection = pool.checkout();
    connection.execute("BEGIN");
    connection.execute("INSERT INTO item (id) VALUES (1)");
    kill_sessions();
    CHECK_THROWS_AS(connection.execute("INSERT INTO item (id) VALUES (2)"), Error);
    CHECK_THROWS_AS(connection.execute("COMMIT"), Error);
    connection.give_back();
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, connection.execute("SELECT 1"));
    CHECK(pool.query("SELECT COUNT(*) FROM item").one<int>() == 0);
}

TEST_CASE_FIXTURE(Database, "a checkout held too long is logged") {
    int held_event_count = 0;
    Pool pool(make_url("checkout_warning=100ms"));
    pool.on_log([&](const LogEntry &entry) {
        held_event_count += entry.event == ASYNCPOOL_EVENT_CHECKOUT_HELD;
    });
    Connection connection = pool.checkout();
    poll_until(pool, [&] { return held_event_count > 0; });
    CHECK(connection.query("SELECT 1").one<int>() == 1);
    CHECK(held_event_count == 1);
}

TEST_CASE_FIXTURE(Database, "a job that only changes session state is rejected") {
    Pool pool(make_url("max_connections=1"));
    for (const char *sql : {"BEGIN", "START TRANSACTION", "/* why */ start transaction read only",
                            "SET autocommit = 0", "USE information_schema", "SET NAMES latin1",
                            "LOCK TABLES item READ"}) {
        INFO(std::string(sql));
        const std::int64_t before = count_items();
        CHECK(pool.future(sql).take().status() == ASYNCPOOL_ERR_ARGUMENT);
        pool.future("INSERT INTO item () VALUES ()").get();
        CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.execute(sql));
        pool.execute("INSERT INTO item () VALUES ()");
        CHECK(count_items() == before + 2);
    }
}

TEST_CASE_FIXTURE(Database, "session state is scoped to its job") {
    admin.execute("CREATE PROCEDURE leave_open() BEGIN START TRANSACTION; "
                  "INSERT INTO item (n) VALUES (-1); END");
    Pool pool(make_url("max_connections=1&init_sql=SET%20@origin='init'"));
    for (const bool queued : {true, false}) {
        INFO("queued: ", queued);
        const auto run = [&](detail::JobRef job) {
            return queued ? pool.future(job).take() : pool.run(job);
        };
        Job stateful("SET @origin = 'job'");
        stateful.add("LOCK TABLES item WRITE").add("USE information_schema");
        Result result = run(stateful.add("SELECT @origin, DATABASE()"));
        CHECK(result.ok());
        CHECK((result.seek(3).one<std::string, std::string>() ==
               std::tuple("job", "information_schema")));
        CHECK((run(Job("SELECT @origin, DATABASE()")).one<std::string, std::string>() ==
               std::tuple("init", "cpp")));

        CHECK_FALSE(run(Job("BEGIN").add("INSERT INTO item (n) VALUES (-1)")).ok());
        CHECK_FALSE(run(Job("SET autocommit = 0").add("INSERT INTO item (n) VALUES (-1)")).ok());
        CHECK_FALSE(run(Job("CALL leave_open()")).ok());
        CHECK(run(Job("BEGIN").add("INSERT INTO item (n) VALUES (1)").add("COMMIT")).ok());
        CHECK(run(Job("INSERT INTO item (n) VALUES (1)")).ok());
        CHECK(query_integer("SELECT SUM(n) FROM item") == 2);
        CHECK(admin.execute("DELETE FROM item") == 2);
    }
}

TEST_CASE_FIXTURE(Database, "the reply to a timed-out job is not delivered to the next job") {
    Pool pool(make_url("max_connections=1"));
    Job slow;
    slow.timeout(100ms);
    Future timed_out = pool.future(slow.add("SELECT SLEEP(20), 'a'"));
    Future next = pool.future("SELECT 'b'");
    CHECK(timed_out.take().status() == ASYNCPOOL_ERR_TIMEOUT);
    CHECK(next.get().one<std::string>() == "b");
    CHECK(pool.run(slow.add("SELECT SLEEP(20), 'a'")).status() == ASYNCPOOL_ERR_TIMEOUT);
    CHECK(pool.query("SELECT 'b'").one<std::string>() == "b");
    CHECK(pool.stats().timeouts == 2);
}

TEST_CASE_FIXTURE(Database, "init SQL is repeated after a reconnect") {
    Pool pool(make_url("init_sql=SET%20@a=40&init_sql=SET%20@b=@a+2"));
    for (int round = 0; round < 2; ++round) {
        CHECK(pool.query("SELECT @b").one<int>() == 42);
        CHECK(pool.future("SELECT @b").get().one<int>() == 42);
        kill_sessions();
    }
    CHECK(CAPTURE_ERROR(Pool(make_url("init_sql=nonsense"))).mysql_errno() == 1064);
}

TEST_CASE_FIXTURE(Database, "prepare validates the statement immediately") {
    Pool pool(make_url());
    CHECK(CAPTURE_ERROR(pool.prepare("SELEC 1")).mysql_errno() == 1064);
    CHECK(CAPTURE_ERROR(pool.prepare("SELECT missing FROM item")).mysql_errno() == 1054);
    const Statement statement = pool.prepare("SELECT ?, '?', ? /* ? */");
    CHECK(statement.param_count() == 2);
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.async_query(statement, 1));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.query(Statement()));
    CHECK(pool.query(statement, 1, 2).column_count() == 3);
}

TEST_CASE_FIXTURE(Database, "a registered statement works on every connection, old and new") {
    Pool pool(make_url("workers=3"));
    const Statement insert = pool.prepare("INSERT INTO item (n) VALUES (?)");
    for (int round = 0; round < 2; ++round) {
        for (int n = 0; n < 30; ++n)
            pool.async_query(insert, 1);
        pool.execute(insert, 1);
        pool.checkout().execute(insert, 1);
        pool.future(Transaction().add(insert, 1).add(insert, 1)).get();
        wait_until_idle(pool);
        kill_sessions();
    }
    CHECK(query_integer("SELECT SUM(n) FROM item") == 68);

    Job job(pool.prepare("SELECT COUNT(*) FROM item"));
    CHECK(pool.run(job).one<int>() == 68);
}

TEST_CASE_FIXTURE(Database, "SQL has an explicit length") {
    Pool pool(make_url());
    const std::string_view truncated = std::string_view("SELECT 123 and more").substr(0, 9);
    CHECK(pool.query(truncated).one<int>() == 12);
    CHECK(pool.future(truncated).get().one<int>() == 12);
    CHECK(pool.query(pool.prepare(truncated)).one<int>() == 12);
    CHECK(pool.query(std::string("SELECT HEX('a\0b')", 17)).one<std::string>() == "610062");
}

TEST_CASE_FIXTURE(Database, "escape honours NO_BACKSLASH_ESCAPES and needs no idle connection") {
    const std::string text("it's \\ \"\0\n\r\x1a \xF0\x9F\x98\x80\\", 18);
    for (const char *mode : {"''", "NO_BACKSLASH_ESCAPES"}) {
        Pool pool(make_url(std::string("max_connections=1&init_sql=SET%20sql_mode=") + mode));
        Connection only_connection = pool.checkout();
        CHECK(only_connection.query("SELECT '" + pool.escape(text) + "'").one<std::string>() ==
              text);
        CHECK(pool.escape({}).empty());
    }
}
