// How results reach the host: callbacks, futures, pulling, owners and failure hooks.

#include "support.hpp"

#include <poll.h>

namespace {

constexpr const char *insert = "INSERT INTO item (id) VALUES (?)";

bool is_readable(int descriptor, int timeout_ms) {
    pollfd poll_entry{descriptor, POLLIN, 0};
    return poll(&poll_entry, 1, timeout_ms) == 1;
}

int plain_function_calls = 0;
void plain_function(Result &result) { plain_function_calls += result.one<int>(); }

} // namespace

TEST_CASE_FIXTURE(Database, "any callable is a callback, run only by poll") {
    int sum = 0;
    plain_function_calls = 0;
    const auto token = std::make_shared<int>(4);
    Pool pool(make_url());
    const auto named = [&sum](Result &result) { sum += result.one<int>(); };
    pool.async_query("SELECT 1", named);
    pool.async_query("SELECT ?", 1, [&sum, two = std::make_unique<int>(2)](Result &) mutable {
        sum += *two;
        two.reset();
    });
    pool.async_query("SELECT ?, ?", 1, "x", [&sum, token](const Result &) { sum += *token; });
    pool.async_query("SELECT 8", [&sum](auto &result) { sum += result.template one<int>(); });
    pool.submit(Job("SELECT 16"), std::function<void(Result &)>(named));
    pool.async_query("SELECT 1", plain_function);
    pool.async_query("SELECT 2", [](Result &result) { plain_function(result); });
    wait_until_idle(pool);
    CHECK(sum == 0);
    CHECK(pool.poll() == 7);
    CHECK(sum == 31);
    CHECK(plain_function_calls == 3);
    CHECK(token.use_count() == 1);
}

TEST_CASE_FIXTURE(Database, "a rejected job's callback is destroyed and never run") {
    const auto token = std::make_shared<int>();
    Pool pool(make_url("max_queue_bytes=4KiB&journal=off"));
    WorkerBlocker blocker(*this);
    const Future blocked = blocker.block_worker(pool);
    Job large_job("SELECT LENGTH(?)", std::string(3000, 'x'));
    pool.async_query("SELECT LENGTH(?)", std::string(3000, 'x'));
    CHECK_REJECTED(ASYNCPOOL_ERR_FULL,
                   pool.submit(large_job, [token](Result &) { FAIL("callback must not run"); }));
    CHECK_REJECTED(ASYNCPOOL_ERR_FULL, pool.async_query(insert, std::string(3000, '1')));
    CHECK(token.use_count() == 1);
    blocker.release_lock();
    wait_until_idle(pool);
    CHECK(pool.future("SELECT 1").get().statement_count() == 1);
    CHECK(pool.future(large_job).get().one<int>() == 3000);
}

TEST_CASE_FIXTURE(Database, "a result moved out of a callback outlives the pool") {
    std::vector<Result> retained;
    {
        Pool pool(make_url());
        pool.async_query("SELECT 1",
                         [&](Result &result) { retained.push_back(std::move(result)); });
        pool.async_query("SELECT 2", [&](Result result) { retained.push_back(std::move(result)); });
        pool.async_query("SELECT 3", [&](Result &result) { retained.push_back(result.clone()); });
        pool.async_query("SELECT 4", [](Result dropped) { CHECK(dropped.one<int>() == 4); });
    }
    REQUIRE(retained.size() == 3);
    for (std::size_t index = 0; index < retained.size(); ++index)
        CHECK(retained[index].one<std::size_t>() == index + 1);
}

TEST_CASE_FIXTURE(Database, "poll and close run all callbacks and then throw their exceptions") {
    int run_count = 0;
    Pool pool(make_url());
    pool.async_query("SELECT missing", [](Result &result) { result.check(); });
    pool.async_query("SELECT 1", [](Result &) { throw 7; });
    pool.async_query("SELECT 1", [&](Result &) { ++run_count; });
    wait_until_idle(pool);
    try {
        pool.poll();
        FAIL("nothing was thrown");
    } catch (const CallbackError &error) {
        CHECK(contains(error.what(), "Unknown column"));
        REQUIRE(error.exceptions().size() == 2);
        CHECK(CAPTURE_ERROR(std::rethrow_exception(error.exceptions()[0])).mysql_errno() == 1054);
        CHECK_THROWS_AS(std::rethrow_exception(error.exceptions()[1]), int);
    }
    CHECK(run_count == 1);
    CHECK(pool.poll() == 0);

    pool.async_query("SELECT 1", [](Result &) { throw 7; });
    pool.async_query("SELECT 1", [&](Result &) { ++run_count; });
    CHECK_THROWS_AS(pool.close(), CallbackError);
    CHECK(run_count == 2);

    Pool destroyed(make_url());
    destroyed.async_query("SELECT 1", [](Result &) { throw 7; });
}

TEST_CASE_FIXTURE(Database, "a callback may submit and block, but not poll or close") {
    Pool pool(make_url());
    pool.async_query(insert, 1, [&](Result &) {
        pool.execute(insert, 2);
        pool.async_query(insert, 3);
        CHECK(pool.poll() == 0);
        CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, pool.close());
    });
    CHECK(pool.close());
    CHECK(count_items() == 3);
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, pool.async_query(insert, 4));
    CHECK(pool.state() == ASYNCPOOL_STATE_CLOSED);
    CHECK(pool.close());
}

TEST_CASE_FIXTURE(Database, "a callback may destroy its pool") {
    auto pool = std::make_unique<Pool>(make_url());
    pool->async_query("SELECT 1", [&](Result &) {
        pool->async_query(insert, 1);
        pool.reset();
    });
    wait_until_idle(*pool);
    CHECK(pool->poll() == 1);
    CHECK(count_items() == 1);
}

TEST_CASE_FIXTURE(Database, "poll stops when its time budget expires") {
    Pool pool(make_url());
    for (int job = 0; job < 3; ++job)
        pool.async_query("SELECT 1", [](Result &) { std::this_thread::sleep_for(3ms); });
    wait_until_idle(pool);
    CHECK(pool.poll(1ms) == 1);
    CHECK(pool.poll(-1ms) == 1);
    CHECK(pool.poll() == 1);
}

TEST_CASE_FIXTURE(Database, "a close that times out completes every job with an error") {
    std::vector<asyncpool_status> statuses;
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    Future blocked = blocker.block_worker(pool);
    pool.async_query(insert, 1, [&](Result &result) { statuses.push_back(result.status()); });
    CHECK_FALSE(pool.close(100ms));
    CHECK(statuses == std::vector{ASYNCPOOL_ERR_CLOSED});
    CHECK_FALSE(blocked.take().ok());
    blocker.release_lock();
    kill_sessions();
    CHECK(count_items() == 0);
}

TEST_CASE_FIXTURE(Database, "a future needs no poll, and returns its result once") {
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    Future future = blocker.block_worker(pool);
    CHECK_FALSE(future.ready());
    CHECK_FALSE(future.wait(0ms));
    asyncpool_result *pending_result = nullptr;
    CHECK(pool_future_take(future.raw(), &pending_result) == ASYNCPOOL_ERR_NOT_READY);
    static_cast<void>(pool.future(insert, 1));
    Future failing = pool.future(insert, 1);
    blocker.release_lock();
    run_on_threads(4, [&](int) { CHECK(future.wait()); });
    CHECK(future.ready());
    CHECK(future.get().affected_rows() == 1);
    CHECK_FALSE(future.valid());
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, future.get());
    CHECK(CAPTURE_ERROR(failing.get()).mysql_errno() == 1062);
}

TEST_CASE_FIXTURE(Database, "handles outlive their pool, and a pool is movable") {
    Pool pool(make_url());
    const Statement statement = pool.prepare("SELECT ?");
    Future future = pool.future(statement, 5);
    const Connection connection = pool.checkout();
    Owner owner(pool);
    pool.async_query(insert, 1);

    Pool moved = std::move(pool);
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, pool.query("SELECT 1"));
    moved = Pool(make_url());
    CHECK(count_items() == 1);
    CHECK(future.get().one<int>() == 5);
    CHECK(moved.query(statement, 6).one<int>() == 6);
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, owner.async_query("SELECT 1", [](Result &) {}));
}

TEST_CASE_FIXTURE(Database, "the descriptor is readable while a completion is ready") {
    Pool pool(make_url());
    CHECK_FALSE(is_readable(pool.fd(), 0));
    CHECK_FALSE(pool.wait(5ms));
    CHECK_FALSE(pool.pull());
    for (std::uint64_t tag = 1; tag <= 3; ++tag)
        pool.submit_pull(Job("SELECT ?", tag * 10), tag);
    wait_until_idle(pool);
    for (std::uint64_t tag = 1; tag <= 3; ++tag) {
        CHECK(is_readable(pool.fd(), 0));
        CHECK(pool.wait());
        std::optional<Completion> completion = pool.pull();
        REQUIRE(completion);
        CHECK(completion->tag == tag);
        CHECK(completion->result.one<std::uint64_t>() == tag * 10);
    }
    CHECK_FALSE(pool.pull());
    CHECK_FALSE(is_readable(pool.fd(), 0));

    for (int round = 0; round < 200; ++round) {
        pool.async_query("SELECT 1", [](Result &) {});
        do
            REQUIRE(is_readable(pool.fd(), 30000));
        while (pool.poll() == 0);
    }
    pool.close();
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, pool.wait());
}

TEST_CASE_FIXTURE(Database, "only a job that has not started can be cancelled") {
    std::vector<asyncpool_status> statuses;
    Pool pool(make_url("workers=2"));
    WorkerBlocker blocker(*this);
    Future running = blocker.block_worker(pool, 1);
    const JobId id = pool.submit(Job(insert, 1).key(1, 2),
                                 [&](Result &result) { statuses.push_back(result.status()); });
    Future cancelled = pool.future(Job(insert, 2).key(1));
    Future unblocked = pool.future(Job(insert, 4).key(2));

    CHECK_FALSE(pool.cancel(running.id()));
    CHECK(pool.cancel(cancelled.id()));
    CHECK(cancelled.take().status() == ASYNCPOOL_ERR_CANCELLED);
    CHECK(pool.cancel(id));
    CHECK_FALSE(pool.cancel(id));
    CHECK(unblocked.wait(TEST_TIMEOUT));
    CHECK_FALSE(pool.cancel(unblocked.id()));
    blocker.release_lock();
    pool.close();
    CHECK(statuses == std::vector{ASYNCPOOL_ERR_CANCELLED});
    CHECK(query_integer("SELECT SUM(id) FROM item") == 4);
}

TEST_CASE_FIXTURE(Database, "destroying an owner drops its callbacks but not its writes") {
    const auto token = std::make_shared<int>();
    int surviving_call_count = 0;
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    Owner surviving_owner(pool);
    {
        Owner destroyed_owner(pool);
        const auto fail_if_called = [token](Result &) { FAIL("callback must not run"); };
        destroyed_owner.async_query(insert, 1, fail_if_called);
        wait_until_idle(pool);
        destroyed_owner.async_query(WorkerBlocker::blocked_sql, fail_if_called);
        wait_until_running(WorkerBlocker::blocked_sql);
        destroyed_owner.submit(Transaction().add(insert, 2), fail_if_called);
        surviving_owner.async_query(
            insert, 3, [&surviving_call_count, token](Result &) { ++surviving_call_count; });
        const Owner moved = std::move(destroyed_owner);
        CHECK(token.use_count() == 6);
    }
    CHECK(token.use_count() == 2);
    blocker.release_lock();
    pool.close();
    CHECK(surviving_call_count == 1);
    CHECK(token.use_count() == 1);
    CHECK(count_items() == 3);
    CHECK(query_integer("SELECT update_count FROM blocker") == 1);
}

TEST_CASE_FIXTURE(Database, "a callback may drop its own owner") {
    int run_count = 0;
    Pool pool(make_url());
    Owner owner(pool);
    for (int job = 0; job < 3; ++job)
        owner.async_query("SELECT 1", [&, step = std::make_unique<int>(1)](Result &) {
            CHECK(owner.cancel_all() == 2);
            run_count += *step;
        });
    wait_until_idle(pool);
    CHECK(pool.poll() == 1);
    owner.async_query("SELECT 1", [&](Result &) { run_count += 10; });
    pool.close();
    CHECK(run_count == 11);
}

TEST_CASE_FIXTURE(Database, "user data is released once when pool_drop_owner races with poll") {
    struct Counts {
        std::atomic<int> run_count{0}, released{0};
    };
    std::vector<Counts> counts(2000);
    std::atomic<bool> submitting{true};
    Pool pool(make_url("workers=2"));
    const auto run = [](asyncpool_result *, void *data) {
        CHECK(static_cast<Counts *>(data)->released.load() == 0);
        ++static_cast<Counts *>(data)->run_count;
    };
    const auto release = [](void *data) { ++static_cast<Counts *>(data)->released; };
    std::size_t dropped = 0, run_count = 0;
    run_on_threads(2, [&](int thread) {
        while (thread == 0 && submitting) {
            pool.wait(5ms);
            pool.poll();
        }
        for (std::size_t index = 0; thread == 1 && index < counts.size(); ++index) {
            CHECK(pool_submit_owned(pool.raw(), Job("SELECT 1").raw(), 1 + index % 5, run,
                                    &counts[index], release, nullptr) == ASYNCPOOL_OK);
            if (index % 20 == 0) {
                std::this_thread::sleep_for(200us);
                dropped += pool_drop_owner(pool.raw(), 1 + index / 20 % 5);
            }
        }
        submitting = false;
    });
    pool.close();
    for (const Counts &count : counts) {
        CHECK(count.released.load() == 1);
        run_count += static_cast<std::size_t>(count.run_count);
    }
    CHECK(run_count + dropped == counts.size());
}

TEST_CASE_FIXTURE(Database, "on_failure receives unconsumed failed jobs for resubmission") {
    std::vector<Job> failed;
    Pool pool(make_url());
    pool.on_failure([&](Result &result) { failed.push_back(*result.failed_job()); });
    const char *sql = "INSERT INTO created_later VALUES (?)";
    pool.submit(Transaction().add(sql, 1).add(sql, 2).key(9));
    static_cast<void>(pool.future(sql, 4));
    Owner(pool).async_query(sql, 8, [](Result &) { FAIL("callback must not run"); });
    pool.async_query(sql, 16, [](Result &) {});
    poll_until(pool, [&] { return failed.size() == 3; });
    CHECK(failed[0].is_transaction());
    CHECK(failed[0].keys()[0] == 9);
    CHECK((failed[0].sql(1) == sql));
    CHECK(failed[0].params(1).at(0).integer == 2);
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, failed[0].params(2));

    admin.execute("CREATE TABLE created_later (n INT)");
    for (Job &job : failed)
        pool.future(job).get();
    CHECK(query_integer("SELECT SUM(n) FROM created_later WHERE n < 16") == 15);

    pool.on_failure(nullptr);
    pool.async_query("SELECT missing");
    wait_until_idle(pool);
    pool.poll();
    CHECK(failed.size() == 3);

    pool.pull_failures(77);
    pool.async_query("SELECT missing");
    wait_until_idle(pool);
    CHECK(pool.pull().value().tag == 77);
}

TEST_CASE_FIXTURE(Database, "a chain runs step by step, across pools, until a step ends it") {
    Pool pool(make_url());
    CallbackProcessor processor;
    std::vector<int> values;
    const auto chain = [&](int start) {
        return pool.future("SELECT ?", start)
            .then([&, one = std::make_unique<int>(1)](Result &result) -> Future {
                const int n = result.one<int>();
                if (n == 0)
                    return {};
                return admin.future("SELECT ?", n + *one);
            })
            .then(
                [&](Result &result) { return pool.future(Job("SELECT ?", result.one<int>() * 2)); })
            .then([&](Result result) { values.push_back(result.one<int>()); });
    };
    processor.add(chain(20));
    processor.add(chain(0));
    CHECK(processor.size() == 2);
    std::size_t steps = 0;
    REQUIRE(wait_until([&] {
        steps += processor.poll();
        return processor.empty();
    }));
    CHECK(steps == 4);
    CHECK(values == std::vector{42});
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, processor.add(Future(), [](Result &) {}));
}

TEST_CASE_FIXTURE(Database, "a processor keeps the order of jobs that complete while it polls") {
    Pool pool(make_url());
    CallbackProcessor processor;
    std::vector<int> order;
    for (int job = 0; job < 3000; ++job)
        processor.add(pool.future("SELECT 1"), [&order, job](Result &) { order.push_back(job); });
    while (!processor.empty())
        processor.poll();
    CHECK(order.size() == 3000);
    CHECK(std::is_sorted(order.begin(), order.end()));
}

TEST_CASE_FIXTURE(Database, "destroying a processor drops its callbacks without waiting") {
    const auto token = std::make_shared<int>();
    Pool pool(make_url());
    WorkerBlocker blocker(*this);
    {
        CallbackProcessor processor;
        processor.add(blocker.block_worker(pool),
                      [token](Result &) { FAIL("callback must not run"); });
        processor.add(pool.future(insert, 1), [token](Result &) { FAIL("callback must not run"); });
        CHECK(processor.poll() == 0);
    }
    CHECK(token.use_count() == 1);
    blocker.release_lock();
    pool.close();
    CHECK(count_items() == 1);
}

TEST_CASE_FIXTURE(Database, "a processor's callback may throw, add, cancel and destroy") {
    Pool pool(make_url());
    auto processor = std::make_unique<CallbackProcessor>();
    std::string trace;
    const auto queue = [&](std::function<void()> action) {
        processor->add(pool.future("SELECT 1"), [action](Result &) { action(); });
        wait_until_idle(pool);
    };
    queue([] { throw std::runtime_error("thrown"); });
    queue([&] {
        for (int index = 0; index < 20; ++index)
            queue([&] { trace += "."; });
        CHECK(processor->poll() == 0);
        CHECK(processor->size() == 20);
    });
    CHECK_THROWS_WITH_AS(processor->poll(), "a callback threw: thrown", CallbackError);
    CHECK(trace.empty());
    run_on_threads(1, [&](int) { CHECK(processor->poll() == 20); });

    trace.clear();
    queue([&] {
        processor->cancel_all();
        queue([&] { trace += "after"; });
    });
    queue([&] { trace += "cancelled"; });
    CHECK(processor->poll() == 1);
    queue([&] { processor.reset(); });
    queue([&] { trace += "destroyed"; });
    CHECK(processor->poll() == 2);
    CHECK(trace == "after");
}
