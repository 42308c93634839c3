// What needs C++20: coroutines, range adaptors and calendar types.

#include "support.hpp"

#include <ranges>
#include <span>

namespace {

template <class T> T poll_for_result(Pool &pool, Task<T> task) {
    poll_until(pool, [&] { return task.is_finished(); });
    return task.get_result();
}

Task<int> select_integer(Pool &pool, const char *sql) {
    co_return (co_await pool.co_query(sql)).one<int>();
}

Task<int> add_results(Pool &pool) {
    AwaitableResult first = pool.co_query("SELECT ?", 1);
    Task<int> second = select_integer(pool, "SELECT 2");
    const Result failed = co_await pool.co_run(Job("SELECT missing"));
    CHECK(failed.mysql_errno() == 1054);
    const int first_value = (co_await first).one<int>();
    co_return first_value + co_await second;
}

Task<> insert_and_sleep(Pool &pool) {
    co_await pool.co_run_transaction([](InteractiveTransaction &transaction) -> Task<> {
        co_await transaction.co_query("INSERT INTO item (n) VALUES (1)");
        co_await transaction.co_query("SELECT SLEEP(100)");
        FAIL("the coroutine was destroyed");
    });
}

Task<> run_statement(Pool &pool, const char *sql) { co_await pool.co_query(sql); }

} // namespace

TEST_CASE_FIXTURE(Database, "a coroutine resumes only in poll") {
    Task<int> task = add_results(admin);
    wait_until_idle(admin);
    CHECK_REJECTED(ASYNCPOOL_ERR_NOT_READY, task.get_result());
    admin.poll();
    CHECK(task.get_result() == 3);
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL,
                   poll_for_result(admin, select_integer(admin, "SELECT missing")));
}

TEST_CASE_FIXTURE(Database, "poll throws the exception of a detached or grouped coroutine") {
    Pool pool(make_url());
    TaskGroup group;
    run_statement(pool, "SELECT missing").detach();
    group.add(run_statement(pool, "SELECT missing"));
    CHECK_FALSE(group.is_finished());
    wait_until_idle(pool);
    CHECK_THROWS_WITH_AS(pool.poll(), doctest::Contains("2 callbacks threw"), CallbackError);
    CHECK(group.is_finished());
    pool.close();
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, run_statement(pool, "SELECT 1").detach());
}

TEST_CASE_FIXTURE(Database, "a Task and its awaiter may be destroyed in either order") {
    const auto await_task = [](Task<int> &task) -> Task<int> { co_return co_await task; };
    Task<int> inner = select_integer(admin, "SELECT 1");
    static_cast<void>(await_task(inner));
    CHECK(poll_for_result(admin, await_task(inner)) == 1);

    auto destroyed = std::make_unique<Task<int>>(select_integer(admin, "SELECT 1"));
    const Task<int> outer = await_task(*destroyed);
    destroyed.reset();
}

TEST_CASE_FIXTURE(Database, "destroying a coroutine rolls back its transaction") {
    Pool pool(make_url("transaction_idle_timeout=0"));
    TaskGroup group;
    group.add(insert_and_sleep(pool));
    poll_until(pool, [&] {
        return query_integer("SELECT COUNT(*) FROM information_schema.processlist "
                             "WHERE info = 'SELECT SLEEP(100)'") == 1;
    });
    group.cancel_all();
    CHECK(query_integer("SELECT COUNT(*) FROM item FOR UPDATE") == 0);
    CHECK(pool.close(TEST_TIMEOUT));
}

TEST_CASE_FIXTURE(Database, "a transaction's body runs again only after a transient failure") {
    Pool pool(make_url("transaction_idle_timeout=0"));
    int run_count = 0;
    enum class End { disconnect_once, throw_exception, roll_back };
    const auto run_transaction = [&](End end) {
        run_count = 0;
        return pool.co_run_transaction([&, end](InteractiveTransaction &transaction) -> Task<int> {
            co_await transaction.co_query("INSERT INTO item (n) VALUES (?)", ++run_count);
            if (end == End::throw_exception)
                throw Error(ASYNCPOOL_ERR_RANGE, "from the body");
            if (end == End::roll_back)
                co_await transaction.co_rollback();
            else if (run_count == 1)
                kill_sessions();
            co_return run_count;
        });
    };
    CHECK(poll_for_result(pool, run_transaction(End::disconnect_once)) == 2);
    CHECK(poll_for_result(pool, run_transaction(End::roll_back)) == 1);
    Task<int> failed = run_transaction(End::throw_exception);
    poll_until(pool, [&] { return failed.is_finished(); });
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, failed.get_result());
    CHECK(query_integer("SELECT SUM(n) FROM item FOR UPDATE") == 2);
}

TEST_CASE_FIXTURE(Database, "a coroutine streams rows") {
    const auto count_rows = [](Stream stream) -> Task<std::size_t> {
        for (std::size_t row_count = 0;;) {
            const Result chunk = co_await stream.co_fetch_chunk();
            if (chunk.set_count() == 0)
                co_return row_count;
            row_count += chunk.row_count();
        }
    };
    admin.execute("INSERT INTO item (n) VALUES ?", std::vector<std::tuple<int>>(300));
    const char *sql = "SELECT REPEAT('a', ?) FROM item a, item b";
    CHECK(poll_for_result(admin, count_rows(admin.open_stream(sql, 100))) == 90000);
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL,
                   poll_for_result(admin, count_rows(admin.open_stream("SELECT missing"))));
    static_cast<void>(count_rows(admin.open_stream("SELECT SLEEP(100)")));
    CHECK(admin.close(TEST_TIMEOUT));
}

TEST_CASE_FIXTURE(Database, "calendar types are dates") {
    using namespace std::chrono;
    CHECK(admin.query("SELECT ?", 2024y / February / 29).one<std::string>() == "2024-02-29");
    CHECK(admin.query("SELECT DATE'1999-12-31'").one<year_month_day>() == 1999y / 12 / 31);
    CHECK(admin.query("SELECT TIMESTAMP'2000-01-01 10:00:00'").one<local_seconds>() ==
          local_days(2000y / 1 / 1) + 10h);
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, admin.query("SELECT ?", 2023y / February / 29));
}

// Older versions cannot compile the range adaptors of libstdc++.
#if !defined(__clang__) || __clang_major__ >= 16

TEST_CASE_FIXTURE(Database, "results and parameters work with range adaptors") {
    using namespace std::views;
    const auto to_row = [](int id) {
        return std::pair(id, std::string(30, '0') + std::to_string(id));
    };
    const auto is_odd = [](int id) { return id % 2 == 1; };
    admin.execute("INSERT INTO item VALUES ?", iota(1, 10) | transform(to_row));
    const char *sql = "SELECT n FROM item WHERE id IN (?) ORDER BY id";
    Result result = admin.query(sql, iota(0, 100) | filter(is_odd));

    std::vector<int> values;
    const auto get_cell = [](Row row) { return row.get<int>(0); };
    std::ranges::copy(result.rows<int>() | drop(1) | take(2), std::back_inserter(values));
    std::ranges::copy(result | transform(get_cell) | drop(4), std::back_inserter(values));
    const int ids[] = {1, 2};
    std::ranges::copy(admin.query(sql, std::span(ids)).rows<int>() | filter(is_odd),
                      std::back_inserter(values));
    CHECK(values == std::vector{3, 5, 9, 1});
    CHECK(admin.query(sql, result.rows<int>()).row_count() == 5);
}

#endif
