// The connection pool for blocking calls. Each pool here also has one worker.

#include "support.hpp"

#include <ctime>

namespace {

/// Connecting may take longer than a short checkout_timeout, so a timeout is retried.
std::vector<Connection> check_out_connections(Pool &pool, std::size_t count) {
    std::vector<Connection> connections;
    REQUIRE(wait_until([&] {
        const asyncpool_status status =
            CAPTURE_ERROR(connections.push_back(pool.checkout())).status();
        REQUIRE((status == ASYNCPOOL_OK || status == ASYNCPOOL_ERR_TIMEOUT));
        return connections.size() == count;
    }));
    return connections;
}

std::chrono::nanoseconds get_thread_cpu_time() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Lowers the server's max_connections until release(). It opens that many connections itself, so
/// that the limit stays reached when another session ends.
class ConnectionLimit {
public:
    explicit ConnectionLimit(Database &database)
        : admin_(database.admin.checkout()),
          filler_pool_(Database::make_url("workers=10&initial_connections=0")) {
        admin_.execute("SET GLOBAL max_connections = 10");
    }
    ~ConnectionLimit() { release(); }

    void release() { admin_.execute("SET GLOBAL max_connections = DEFAULT"); }

private:
    Connection admin_;
    Pool filler_pool_;
};

} // namespace

TEST_CASE_FIXTURE(Database, "the pool grows on demand and shrinks to its initial size") {
    Pool pool(make_url("initial_connections=2&max_connections=5&max_idle_time=300ms"));
    // With such a short max_idle_time, the maintenance thread may open the second connection.
    REQUIRE(wait_until([&] { return pool.stats().connections_idle == 2; }));
    CHECK(pool.stats().connects == 1 + 2);
    CHECK(get_sessions().size() == 1 + 2);
    for (int call = 0; call < 20; ++call)
        pool.query("SELECT 1");
    CHECK(get_sessions().size() == 1 + 2);

    std::vector<Connection> held = check_out_connections(pool, 5);
    CHECK(pool.stats().connections_busy == 5);
    CHECK(get_sessions().size() == 1 + 5);
    held.clear();

    // Infrequent calls must not keep all five connections open.
    CHECK(wait_until([&] {
        pool.query("SELECT 1");
        return get_sessions().size() == 1 + 2;
    }));
    const SessionIds remaining = get_sessions();
    std::this_thread::sleep_for(700ms);
    CHECK(get_sessions() == remaining);
    CHECK(pool.stats().connections_idle == 2);
}

TEST_CASE_FIXTURE(Database, "concurrent callers never exceed max_connections") {
    Pool pool(make_url("initial_connections=0&max_connections=3&checkout_timeout=60s"));
    WorkerBlocker blocker(*this);
    CHECK(get_sessions().size() == 1);
    run_on_threads(1 + 16, [&](int thread) {
        if (thread == 0) {
            CHECK(wait_until([&] { return pool.stats().connections_waiting == 16 - 3; }));
            blocker.release_lock();
        } else {
            pool.execute(WorkerBlocker::blocked_sql);
        }
    });
    CHECK(get_sessions().size() == 1 + 3);
    CHECK(pool.stats().connects == 1 + 3);
}

TEST_CASE_FIXTURE(Database, "waiting callers acquire connections in FIFO order") {
    Pool pool(make_url("max_connections=1&checkout_timeout=60s"));
    Connection held = pool.checkout();
    std::vector<std::thread> callers;
    for (std::uint64_t index = 1; index <= 6; ++index) {
        callers.emplace_back(
            [&pool, index] { pool.execute("INSERT INTO item (n) VALUES (?)", index); });
        CHECK(wait_until([&] { return pool.stats().connections_waiting == index; }));
    }
    // A caller that releases a connection and requests another joins the end of the queue.
    held.give_back();
    pool.execute("INSERT INTO item (n) VALUES (7)");
    for (std::thread &caller : callers)
        caller.join();
    CHECK(query_integer("SELECT COUNT(*) FROM item WHERE n = id") == 7);
}

TEST_CASE_FIXTURE(Database, "a checkout timeout uses no CPU and reports the pool's state") {
    Pool pool(make_url("max_connections=3&checkout_timeout=400ms"));
    std::vector<Connection> held = check_out_connections(pool, 3);
    const auto start = Clock::now();
    const auto cpu_before = get_thread_cpu_time();
    const Error error = CAPTURE_ERROR(pool.execute("INSERT INTO item () VALUES ()"));
    CHECK((get_thread_cpu_time() - cpu_before < 100ms));
    CHECK((Clock::now() - start >= 400ms));
    INFO(std::string(error.what()));
    CHECK(error.status() == ASYNCPOOL_ERR_TIMEOUT);
    CHECK(contains(error.what(), "3 in use, 0 idle, max_connections 3"));

    held.pop_back();
    CHECK(pool.stats().connections_waiting == 0);
    CHECK(pool.query("SELECT COUNT(*) FROM item").one<int>() == 0);
}

TEST_CASE_FIXTURE(Database, "closing the pool wakes the waiting callers") {
    Pool pool(make_url("max_connections=1&checkout_timeout=60s"));
    const Connection held = pool.checkout();
    run_on_threads(2, [&](int thread) {
        if (thread == 0) {
            CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, pool.checkout());
        } else {
            CHECK(wait_until([&] { return pool.stats().connections_waiting == 1; }));
            CHECK(pool.close());
        }
    });
}

TEST_CASE_FIXTURE(Database, "error 1040 is retried, and reported at checkout_timeout") {
    Pool long_timeout_pool(make_url("initial_connections=0&checkout_timeout=60s"));
    Pool connected_pool(make_url("checkout_timeout=60s"));
    Pool short_timeout_pool(make_url("initial_connections=0&checkout_timeout=300ms"));
    ConnectionLimit connection_limit(*this);

    // A call can name the cause only once the server has answered within the timeout.
    CHECK(wait_until([&] {
        const Error error = CAPTURE_ERROR(short_timeout_pool.query("SELECT 1"));
        INFO(std::string(error.what()));
        REQUIRE(error.status() == ASYNCPOOL_ERR_TIMEOUT);
        return contains(error.what(), "Too many connections");
    }));

    // A pool that cannot grow shares its existing connection.
    run_on_threads(4, [&](int) { connected_pool.query("SELECT SLEEP(0.05)"); });
    CHECK(connected_pool.stats().connects == 2);
    CHECK(connected_pool.state() == ASYNCPOOL_STATE_UP);

    run_on_threads(2, [&](int thread) {
        if (thread == 0) {
            CHECK(long_timeout_pool.query("SELECT 1").one<int>() == 1);
        } else {
            CHECK(wait_until([&] { return long_timeout_pool.stats().connect_errors >= 2; }));
            connection_limit.release();
        }
    });
}

TEST_CASE_FIXTURE(Database, "keepalive prevents wait_timeout, for workers too") {
    const std::string option_prefix = "init_sql=SET%20wait_timeout=5&keepalive=";
    Pool with_keepalive(make_url(option_prefix + "200ms"));
    Pool without_keepalive(make_url(option_prefix + "0"));
    const std::uint64_t worker = get_worker_session_id(with_keepalive),
                        blocking = get_session_id(with_keepalive);
    const std::uint64_t lost_worker = get_worker_session_id(without_keepalive),
                        lost_blocking = get_session_id(without_keepalive);
    REQUIRE(wait_until([&] {
        const SessionIds open = get_sessions();
        return open.count(lost_worker) + open.count(lost_blocking) == 0;
    }));
    CHECK(get_worker_session_id(with_keepalive) == worker);
    CHECK(get_session_id(with_keepalive) == blocking);

    without_keepalive.future("INSERT INTO item () VALUES ()").get();
    without_keepalive.execute("INSERT INTO item () VALUES ()");
    CHECK(count_items() == 2);
}

TEST_CASE_FIXTURE(Database, "a connection killed while idle is detected before use") {
    admin.execute("CREATE TABLE myisam_table (n INT) ENGINE = MyISAM");
    Pool pool(make_url("initial_connections=3"));
    // These writes are never retried, so they succeed only on a connection that is open.
    const char *insert = "INSERT INTO myisam_table VALUES (1)";
    kill_sessions();
    pool.execute(insert);
    kill_sessions();
    pool.checkout().execute(insert);
    pool.future(insert).get();
    CHECK(query_integer("SELECT COUNT(*) FROM myisam_table") == 3);
}

TEST_CASE_FIXTURE(Database, "max_lifetime replaces connections, but never while in use") {
    Pool pool(make_url("initial_connections=2&max_lifetime=300ms"));
    Connection held = pool.checkout();
    const std::uint64_t held_id = get_session_id(held);
    const std::uint64_t worker = get_worker_session_id(pool), idle = get_session_id(pool);
    CHECK(wait_until([&] {
        const SessionIds open = get_sessions();
        return open.count(worker) + open.count(idle) == 0 && open.size() == 1 + 2;
    }));
    CHECK(pool.future("SELECT SLEEP(0.4)").get().one<int>() == 0);
    CHECK(get_session_id(held) == held_id);
    held.give_back();
    CHECK(wait_until([&] { return get_sessions().count(held_id) == 0; }));
    CHECK(pool.stats().jobs_failed == 0);
}
