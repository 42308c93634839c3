#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include "support.hpp"

std::string get_test_setting(const std::string &name) {
    const char *value = std::getenv(("ASYNCPOOL_TEST_" + name).c_str());
    if (!value)
        throw std::runtime_error("ASYNCPOOL_TEST_" + name + " is not set; run make test-cpp");
    return value;
}

bool wait_until(const std::function<bool()> &condition) {
    const auto deadline = Clock::now() + TEST_TIMEOUT;
    while (!condition()) {
        if (Clock::now() > deadline)
            return false;
        std::this_thread::sleep_for(2ms);
    }
    return true;
}

void poll_until(Pool &pool, const std::function<bool()> &condition) {
    REQUIRE(wait_until([&] {
        pool.poll();
        return condition();
    }));
}

void wait_until_idle(Pool &pool) {
    // A job leaves the queue shortly before its worker publishes the result.
    REQUIRE(wait_until([&] { return pool.queue_depth() == 0 && pool.stats().workers_busy == 0; }));
}

Error capture_error(const std::function<void()> &call) {
    try {
        call();
    } catch (const Error &error) {
        return error;
    }
    return Error(ASYNCPOOL_OK, "nothing was thrown");
}

bool contains(std::string_view text, std::string_view substring) {
    return text.find(substring) != std::string_view::npos;
}

void run_on_threads(int count, const std::function<void(int)> &body) {
    std::vector<std::thread> threads;
    for (int index = 0; index < count; ++index)
        threads.emplace_back([&body, index] { CHECK_NOTHROW(body(index)); });
    for (std::thread &thread : threads)
        thread.join();
}

std::uint64_t get_worker_session_id(Pool &pool) {
    return pool.future("SELECT CONNECTION_ID()").get().one<std::uint64_t>();
}

namespace {

Options recreate_schema() {
    static Pool root(get_test_setting("URL"));
    static std::once_flag setup_flag;
    std::call_once(setup_flag, [] {
        // No test here crashes the server, so commits need not be flushed to disk.
        root.checkout().execute(
            "SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL sync_binlog = 0");
        root.execute("DROP USER IF EXISTS tested");
        root.execute("CREATE USER tested IDENTIFIED BY '" + get_test_setting("PASSWORD") + "'");
        root.execute("GRANT ALL ON cpp.* TO tested");
    });
    root.execute("DROP DATABASE IF EXISTS cpp");
    root.execute("CREATE DATABASE cpp CHARACTER SET utf8mb4");
    return std::move(Options(get_test_setting("URL")).set("database", "cpp"));
}

} // namespace

Database::Database() : admin(recreate_schema()) {
    kill_sessions();
    admin.execute("CREATE TABLE item (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT DEFAULT 0)");
}

std::string Database::make_url(const std::string &options) {
    return "mysql://tested:" + get_test_setting("PASSWORD") +
           "@127.0.0.1:" + get_test_setting("PORT") +
           "/cpp?pipeline=" + get_test_setting("PIPELINE") + (options.empty() ? "" : "&" + options);
}

std::int64_t Database::query_integer(const std::string &sql) {
    return admin.query(sql).one<std::int64_t>();
}

SessionIds Database::get_sessions() {
    SessionIds ids;
    const char *sql = "SELECT id FROM information_schema.processlist WHERE user = 'tested'";
    for (const std::uint64_t id : admin.query(sql).rows<std::uint64_t>())
        ids.insert(id);
    return ids;
}

void Database::kill_sessions() {
    constexpr std::uint32_t unknown_thread_id = 1094;
    for (const std::uint64_t id : get_sessions()) {
        const Result killed = admin.run(Job("KILL " + std::to_string(id)));
        REQUIRE((killed.ok() || killed.mysql_errno() == unknown_thread_id));
        REQUIRE(wait_until([&] { return get_sessions().count(id) == 0; }));
    }
}

void Database::wait_until_running(const std::string &text) {
    const std::string sql = "SELECT COUNT(*) FROM information_schema.processlist "
                            "WHERE user = 'tested' AND info LIKE '%" +
                            admin.escape(text) + "%'";
    REQUIRE(wait_until([&] { return query_integer(sql) > 0; }));
}

WorkerBlocker::WorkerBlocker(Database &database)
    : database_(database), lock_holder_(database.admin.checkout()) {
    lock_holder_.execute("CREATE TABLE blocker (update_count INT) SELECT 0 AS update_count");
    lock_holder_.execute("BEGIN");
    lock_holder_.execute("SELECT * FROM blocker FOR UPDATE");
}

Future WorkerBlocker::block_worker(Pool &pool, std::uint64_t key) {
    Future future = pool.future(Job(blocked_sql).key(key));
    database_.wait_until_running(blocked_sql);
    return future;
}
