// Opening a pool, shared pools, the log, statistics, and concurrent use.

#include "support.hpp"

#include <fstream>

namespace {

std::string write_file(const std::string &name, const std::string &text) {
    const std::string path = get_test_setting("DIR") + "/" + name;
    std::ofstream(path, std::ios::binary) << text;
    return path;
}

std::string query_current_schema(const Options &options) {
    return Pool(options).query("SELECT DATABASE()").one<std::string>();
}

} // namespace

TEST_CASE_FIXTURE(Database, "the pool uses the pipeline mode under test") {
    CHECK(Pool(make_url()).stats().connections_pipelined ==
          (get_test_setting("PIPELINE") == "on" ? 2 : 0));
}

TEST_CASE_FIXTURE(Database, "every form of options connects") {
    const std::string port = get_test_setting("PORT"), password = get_test_setting("PASSWORD");
    CHECK(query_current_schema(Options(make_url())) == "cpp");
    CHECK(query_current_schema(Options("127.0.0.1;" + port + ";tested;" + password + ";cpp")) ==
          "cpp");
    CHECK(query_current_schema(Options(".;" + get_test_setting("SOCKET") + ";tested;" + password +
                                       ";cpp")) == "cpp");
    CHECK(query_current_schema(
              Options("tcp://127.0.0.1:" + port + ";tested;" + password).set("database", "cpp")) ==
          "cpp");

    Pool encrypted("127.0.0.1;" + port + ";tested;" + password + ";cpp;ssl");
    Result cipher = encrypted.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'");
    CHECK(cipher.one().get<std::string>("Value") != "");

    const std::string flat =
        "# pool\r\nip=127.0.0.1\r\nport=" + port + "\r\nusername=tested\r\npassword=" + password +
        "\r\ndbname=cpp\r\ninitSize=3\r\nmaxSize=3\r\nmaxIdleTime=60\r\nconnectionTimeOut=100\r\n";
    CHECK(Pool(write_file("mysql.cnf", flat)).stats().connections_idle == 3);
}

TEST_CASE_FIXTURE(Database, "a password with special characters works in a file, URL and set()") {
    const std::string port = get_test_setting("PORT");
    admin.execute("DROP USER IF EXISTS special");
    admin.execute(R"(CREATE USER special IDENTIFIED BY '@#;=%\\x')");
    const auto query_current_user = [](const Options &options) {
        return Pool(options).query("SELECT CURRENT_USER()").one<std::string>();
    };
    const std::string file = "\xEF\xBB\xBF[client]\r\nHost = 127.0.0.1\r\nport = " + port +
                             "\r\nuser = special # comment\r\npassword = \"@#;=%\\\\x\"\r\n";
    CHECK(query_current_user(Options().read_file(write_file("my.cnf", file))) == "special@%");
    CHECK(query_current_user(Options("mysql://special:%40%23;=%25%5Cx@127.0.0.1:" + port)) ==
          "special@%");

    Options options;
    options.set("host", "127.0.0.1").set("port", std::stoi(port)).set("user", "special");
    options.set("password", R"(@#;=%\x)").set("pipeline", false).set("checkout_timeout", 1.5s);
    CHECK(query_current_user(options) == "special@%");
    CHECK(CAPTURE_ERROR(Pool(options.set("password", "wrong"))).mysql_errno() == 1045);
    CHECK_REJECTED(ASYNCPOOL_ERR_OPTION, options.set("wokers", 2));
    CHECK_REJECTED(ASYNCPOOL_ERR_OPTION, options.set("job_timeout", -1s));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, options.set("password", std::string("a\0b", 3)));
}

TEST_CASE_FIXTURE(Database, "a shared pool opens once, on first use") {
    CHECK(contains(CAPTURE_ERROR(shared("game")).what(), "define_shared"));
    define_shared("game", make_url("database=cpp&init_sql=DELETE%20FROM%20created_later"));
    define_shared("other", Options(get_test_setting("URL")));
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, define_shared("game", make_url()));
    CHECK(get_sessions().empty());

    CHECK(CAPTURE_ERROR(shared("game")).mysql_errno() == 1146);
    admin.execute("CREATE TABLE created_later (n INT)");
    std::vector<Pool *> pools(8);
    run_on_threads(8, [&](int thread) { pools[thread] = &shared("game"); });
    CHECK(std::count(pools.begin(), pools.end(), &shared("game")) == 8);
    CHECK(wait_until([&] { return get_sessions().size() == 2; }));
    CHECK(shared("other").query("SELECT DATABASE()").one<std::string>() ==
          get_test_setting("DATABASE"));
    CHECK(shared("game").close());
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, shared("game").query("SELECT 1"));
}

TEST_CASE_FIXTURE(Database, "log entries go to a hook or next_log, and contain no values") {
    std::vector<std::string> messages;
    std::atomic<int> any_thread_count{0};
    Pool pool(make_url("name=realm"));
    const auto submit_failing_job = [&] {
        pool.async_query("INSERT INTO item (n) VALUES (?)", "secret");
        wait_until_idle(pool);
    };
    submit_failing_job();
    pool.on_log([&, mark = std::make_unique<char>('!')](const LogEntry &entry) {
        if (entry.event != ASYNCPOOL_EVENT_JOB_FAILED)
            return;
        messages.push_back(entry.message + std::string(1, *mark));
        throw std::runtime_error("from the hook");
    });
    CHECK_THROWS_AS(pool.poll(), CallbackError);
    REQUIRE(messages.size() == 1);
    CHECK(contains(messages[0], "realm"));
    CHECK_FALSE(contains(messages[0], "secret"));

    pool.on_log(nullptr);
    submit_failing_job();
    std::optional<LogEntry> entry;
    do
        entry = pool.next_log();
    while (entry.value().event != ASYNCPOOL_EVENT_JOB_FAILED);
    CHECK(entry->mysql_errno == 1366);

    const auto on_any_thread = [&](const LogEntry &logged) {
        any_thread_count += logged.event == ASYNCPOOL_EVENT_JOB_FAILED;
        throw std::runtime_error("lost");
    };
    pool.on_log(on_any_thread, ASYNCPOOL_LOG_ANY_THREAD);
    submit_failing_job();
    CHECK(wait_until([&] { return any_thread_count == 1; }));
}

TEST_CASE_FIXTURE(Database, "statistics track the queue, the connections and the errors") {
    Pool pool(make_url("initial_connections=2"));
    WorkerBlocker blocker(*this);
    Future blocked = blocker.block_worker(pool);
    for (int job = 0; job < 50; ++job)
        pool.async_query("INSERT INTO item (n) VALUES (LENGTH(?))", std::string(1000, 'x'));
    const Connection held = pool.checkout();
    std::this_thread::sleep_for(50ms);

    Stats stats = pool.stats();
    CHECK(pool.queue_depth() == 51);
    CHECK(stats.queue_depth == 51);
    CHECK(stats.queue_bytes >= 50000);
    CHECK(stats.queue_oldest_us >= 50000);
    CHECK(stats.workers_busy == 1);
    CHECK(stats.connections_busy == 1);
    CHECK(stats.connections_idle == 1);
    CHECK(stats.connects == 3);

    blocker.release_lock();
    blocked.get();
    wait_until_idle(pool);
    kill_sessions();
    CHECK_FALSE(pool.future("SELECT missing").take().ok());
    CHECK(wait_until([&] { return pool.stats().workers_idle == 1; }));
    stats = pool.stats();
    CHECK(stats.queue_depth + stats.queue_bytes + stats.queue_oldest_us == 0);
    CHECK(stats.jobs_completed == 52);
    CHECK(stats.jobs_failed == 1);
    CHECK(stats.reconnects >= 1);
    CHECK(stats.commits < 50);
    CHECK(stats.batch_max > 1);
    // Percentiles are kept in buckets, so they may be slightly low.
    CHECK(stats.wait_p50_us >= 40000);
    CHECK(stats.wait_p50_us <= stats.wait_p99_us);
    CHECK(stats.wait_p99_us <= stats.wait_max_us);
    CHECK(stats.run_max_us >= 40000);
    CHECK(stats.run_p50_us <= stats.run_p99_us);
}

TEST_CASE_FIXTURE(Database, "top_statements and metrics report the executed statements") {
    Pool pool(make_url());
    for (int id = 0; id < 5; ++id)
        pool.query("SELECT n FROM item WHERE id = " + std::to_string(id));
    pool.future("SELECT SLEEP(0.3)").get();
    const std::vector<StatementCost> by_count = pool.top_statements(10, ASYNCPOOL_BY_COUNT);
    REQUIRE(by_count.size() == 2);
    CHECK(std::string(by_count[0].sql) == "SELECT n FROM item WHERE id = ?");
    CHECK(by_count[0].count == 5);
    const std::vector<StatementCost> by_time = pool.top_statements();
    CHECK(by_time.at(0).total_us >= by_time.at(1).total_us);
    CHECK(by_count[1].max_us >= 300000);
    CHECK(pool.top_statements(1).size() == 1);

    Transaction job;
    for (int n = 0; n < 16; ++n)
        job.add("INSERT INTO item (n) VALUES (?)", n);
    for (int n = 0; n < 8; ++n)
        job.add("DELETE FROM item WHERE id < 0");
    pool.future(job).get();
    const std::vector<StatementCost> writes = pool.top_statements(2, ASYNCPOOL_BY_COUNT);
    CHECK((writes.at(0).merged == 16 && writes[0].unmerged_reason.empty()));
    CHECK((writes.at(1).merged == 0 && contains(writes[1].unmerged_reason, "WHERE clause")));

    const std::string metrics = pool.metrics();
    CHECK(metrics.size() == pool_metrics(pool.raw(), nullptr, 0));
    CHECK(contains(metrics, "asyncpool_jobs_completed"));
    CHECK(std::string(status_name(ASYNCPOOL_ERR_TIMEOUT)) == "timeout");
    CHECK(std::stoi(version()) == ASYNCPOOL_VERSION_MAJOR);
}

TEST_CASE_FIXTURE(Database, "eight threads use every submission function concurrently") {
    constexpr int thread_count = 8, round_count = 200;
    std::atomic<int> callback_count{0}, cancelled_count{0}, submitter_count{thread_count};
    for (int id = 1; id <= thread_count; ++id)
        admin.execute("INSERT INTO item VALUES (?, 0)", id);
    admin.execute(
        "CREATE TABLE event (thread INT, round INT, mode INT, PRIMARY KEY (thread, round, mode))");
    Pool pool(make_url("workers=4&max_connections=3&max_lifetime=500ms"));
    const Statement record = pool.prepare("INSERT INTO event VALUES (?, ?, ?)");

    const auto submit = [&](int id) {
        CallbackProcessor processor;
        const auto count = [&](Result &result) { callback_count += result.affected_rows() == 1; };
        for (int round = 0; round < round_count; ++round) {
            pool.async_query(record, id, round, 0, count);
            Transaction step;
            step.add("UPDATE item SET n = n + 1 WHERE id = ? AND n = ?", id, round);
            pool.submit(step.add(record, id, round, 1).key(id), count);
            processor.add(pool.future(Job("SELECT n FROM item WHERE id = ?", id).key(id)),
                          [round](Result &result) { CHECK(result.one<int>() == round + 1); });
            Owner(pool).async_query(record, id, round, 2,
                                    [token = std::make_unique<int>()](Result &) {});
            cancelled_count += pool.cancel(pool.async_query(record, id, round, 3));
            if (round % 2 == 0)
                pool.execute(record, id, round, 4);
            else
                pool.checkout().execute(record, id, round, 4);
            processor.poll();
        }
        while (!processor.empty())
            if (!wait_until([&] { return processor.poll() > 0; }))
                throw std::runtime_error("the pool makes no progress");
    };
    run_on_threads(thread_count + 1, [&](int id) {
        if (id > 0) {
            CHECK_NOTHROW(submit(id));
            --submitter_count;
        }
        while (id == 0 && submitter_count > 0) {
            pool.wait(5ms);
            pool.poll(500us);
            CHECK(pool.stats().connections_busy <= 3);
        }
    });
    CHECK(pool.close());

    CHECK(callback_count.load() == thread_count * round_count * 2);
    CHECK(query_integer("SELECT SUM(n) FROM item") == thread_count * round_count);
    CHECK(query_integer("SELECT COUNT(*) FROM event") ==
          thread_count * round_count * 5 - cancelled_count);
    CHECK(pool.stats().jobs_failed == static_cast<std::uint64_t>(cancelled_count));
    CHECK(pool.stats().undelivered_bytes == 0);
}

TEST_CASE_FIXTURE(Database, "a new password applies to later logins") {
    Pool pool(make_url("password=wrong&start_offline"));
    pool.set_password(get_test_setting("PASSWORD"));
    CHECK(pool.query("SELECT 7").one<int>() == 7);
}

TEST_CASE_FIXTURE(Database, "a password provider is called for logins, and destroyed on close") {
    const auto password = std::make_shared<std::string>(get_test_setting("PASSWORD"));
    Pool pool(Options(make_url("password=wrong")).set_password_provider([password] {
        return *password;
    }));
    kill_sessions();
    CHECK(pool.query("SELECT 7").one<int>() == 7);
    pool.close();
    CHECK(password.use_count() == 1);

    const auto fail = []() -> std::string { throw std::runtime_error("no token"); };
    const Error error = CAPTURE_ERROR(Pool(Options(make_url()).set_password_provider(fail)));
    CHECK(contains(error.what(), "the password provider failed"));
}
