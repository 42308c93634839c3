// Fixtures for the C++ tests, which run under scripts/with-server.sh once per pipeline mode.

#ifndef ASYNCPOOL_TESTS_SUPPORT_HPP
#define ASYNCPOOL_TESTS_SUPPORT_HPP

#include "asyncpool.hpp"

#include <doctest/doctest.h>

#include <functional>
#include <set>
#include <thread>

using namespace apool;
using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using SessionIds = std::set<std::uint64_t>;

/// Long, since only a failing test reaches it.
inline constexpr auto TEST_TIMEOUT = 30s;

/// Returns the environment variable ASYNCPOOL_TEST_<name>.
std::string get_test_setting(const std::string &name);

/// Returns true once `condition` is true, or false after TEST_TIMEOUT.
bool wait_until(const std::function<bool()> &condition);

/// Calls pool.poll() until `condition` is true.
void poll_until(Pool &pool, const std::function<bool()> &condition);

/// Waits, without polling, until every job has finished and its result is ready.
void wait_until_idle(Pool &pool);

/// Returns the Error that `call` throws; its status is ASYNCPOOL_OK if it throws nothing.
Error capture_error(const std::function<void()> &call);
#define CAPTURE_ERROR(...) capture_error([&] { static_cast<void>(__VA_ARGS__); })
#define CHECK_REJECTED(expected, ...) CHECK(CAPTURE_ERROR(__VA_ARGS__).status() == expected)

bool contains(std::string_view text, std::string_view substring);

/// Runs body(0) to body(count - 1), each on its own thread, and waits for them.
void run_on_threads(int count, const std::function<void(int)> &body);

template <class PoolOrConnection> std::uint64_t get_session_id(PoolOrConnection &client) {
    return client.query("SELECT CONNECTION_ID()").template one<std::uint64_t>();
}

std::uint64_t get_worker_session_id(Pool &pool);

/// A new schema with the table `item (id, n)`, and the account `tested` for the pool under test.
struct Database {
    Database();

    /// The URL of that account, with the pipeline mode of this run.
    static std::string make_url(const std::string &options = "");

    /// Runs a scalar query on `admin`, not on the pool under test.
    std::int64_t query_integer(const std::string &sql);
    std::int64_t count_items() { return query_integer("SELECT COUNT(*) FROM item"); }

    /// The server's sessions of the pool under test.
    SessionIds get_sessions();
    void kill_sessions();

    /// Waits until the pool under test is executing a statement that contains `text`.
    void wait_until_running(const std::string &text);

    Pool admin;
};

/// Holds a row lock that blocks `blocked_sql` until release_lock(). Declare it after the pool, so
/// that a failing test releases the lock before the pool closes.
class WorkerBlocker {
public:
    static constexpr const char *blocked_sql = "UPDATE blocker SET update_count = update_count + 1";

    explicit WorkerBlocker(Database &database);

    /// Queues `blocked_sql`, and waits until a worker is blocked on it.
    Future block_worker(Pool &pool, std::uint64_t key = 0);
    void release_lock() { lock_holder_.execute("COMMIT"); }

private:
    Database &database_;
    Connection lock_holder_;
};

#endif
