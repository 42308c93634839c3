// The pool.

#ifndef ASYNCPOOL_POOL_HPP
#define ASYNCPOOL_POOL_HPP

#include "connection.hpp"
#include "options.hpp"
#include "stream.hpp"
#include "transaction.hpp"

namespace apool {

using LogEntry = asyncpool_log_entry;
using Stats = asyncpool_stats;

/// A statement's cost, and what the optimizer did with it.
struct StatementCost : asyncpool_statement_cost {
    /// The executions that were merged with others.
    std::uint64_t merged = 0;
    /// Why it cannot be merged; empty if it can be.
    std::string unmerged_reason;
};

/// A completed job, from Pool::pull().
struct Completion {
    std::uint64_t tag;
    Result result;
};

/// A job queue with worker threads, plus separate connections for blocking calls. Thread-safe.
class Pool {
public:
    /// Connects, and throws if that fails. `options` is a URL or another form of docs/options.md.
    explicit Pool(detail::CString options) : core_(std::make_shared<detail::Core>()) {
        detail::check(pool_init(options, &core_->pool));
    }

    explicit Pool(const Options &options) : core_(std::make_shared<detail::Core>()) {
        detail::check(pool_open(options.raw(), &core_->pool));
    }

    Pool(Pool &&) noexcept = default;

    Pool &operator=(Pool &&other) noexcept {
        if (this != &other) {
            close_implicitly();
            core_ = std::move(other.core_);
        }
        return *this;
    }

    /// close() with a timeout of 30 seconds. Exceptions from callbacks are discarded.
    ~Pool() { close_implicitly(); }

    /// Drains the queue and runs the remaining callbacks on this thread. Returns false if `timeout`
    /// expired; the unfinished jobs have then completed with an error. Afterwards the pool rejects
    /// jobs, and its statistics remain readable. Throws CallbackError as poll() does.
    bool close(Timeout timeout = {}) {
        const std::shared_ptr<detail::Core> core = core_; // A callback may destroy this Pool.
        detail::ExceptionCollector collector;
        const bool finished = detail::check_wait_status(pool_shutdown(raw(), timeout.raw()));
        collector.rethrow();
        return finished;
    }

    // Queued jobs. These calls never wait for the server, and throw if the job is rejected.

    /// `async_query(sql, params..., callback)`. The callback runs in poll(). Without one, a
    /// failure goes to the log and to on_failure().
    template <class... Args> JobId async_query(Sql sql, Args &&...args) {
        if constexpr ((detail::is_callback<Args> || ...)) {
            return detail::split_callback(
                [&](auto callback, const auto &...params) {
                    return detail::submit_job(core(), detail::SingleJob(core(), sql, params...),
                                              std::move(callback));
                },
                std::forward<Args>(args)...);
        } else {
            return detail::submit_job(core(), detail::SingleJob(core(), sql, args...), nullptr,
                                      nullptr);
        }
    }

    JobId submit(detail::JobRef job) { return detail::submit_job(core(), job, nullptr, nullptr); }

    template <class F> JobId submit(detail::JobRef job, F callback) {
        return detail::submit_job(core(), job, std::move(callback));
    }

    /// Queues a statement or a job whose result goes to a Future, with no need for poll().
    template <class... Params> [[nodiscard]] Future future(Sql sql, const Params &...params) {
        return detail::submit_for_future(core(), detail::SingleJob(core(), sql, params...));
    }

    [[nodiscard]] Future future(detail::JobRef job) {
        return detail::submit_for_future(core(), job);
    }

    /// Queues a job whose result is returned by pull(), with `tag`.
    JobId submit_pull(detail::JobRef job, std::uint64_t tag) {
        JobId id = 0;
        job.check_submit_status(pool_submit_pull(raw(), job.raw(), tag, &id));
        return id;
    }

    /// Cancels a read, or another job that has not started; see pool_cancel().
    bool cancel(JobId id) noexcept { return pool_cancel(raw(), id); }

    [[nodiscard]] InteractiveTransaction begin_transaction() { return {core_, 0}; }

    /// Like stream(), but no call blocks; see pool_open_stream().
    template <class... Params> [[nodiscard]] Stream open_stream(Sql sql, const Params &...params) {
        return open_stream(Job(sql, params...));
    }

    [[nodiscard]] Stream open_stream(detail::JobRef job) {
        asyncpool_stream *handle = nullptr;
        job.check_submit_status(pool_open_stream(raw(), job.raw(), &handle));
        return Stream(handle);
    }

    // Queued jobs for C++20 coroutines, which resume in poll().

    /// Awaiting it throws if the statement fails.
    template <class... Params> AwaitableResult co_query(Sql sql, const Params &...params) {
        return {core_, detail::SingleJob(core(), sql, params...), true};
    }

    /// The result contains the status of each statement.
    AwaitableResult co_run(detail::JobRef job) {
        core(); // Throws if this Pool was moved from.
        return {core_, job, false};
    }

    /// Returns a Task that runs `body`, a coroutine that takes an `InteractiveTransaction &` and
    /// returns a Task. It commits when the body returns, unless that has rolled back, and rolls
    /// back if it throws. After a deadlock or a lost connection it runs the body again.
    template <class F> [[nodiscard]] auto co_run_transaction(F &&body) {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
        static_assert(std::is_reference_v<F> || std::is_trivially_destructible_v<F>,
                      "GCC 12 destroys a temporary lambda in a co_await expression twice; store "
                      "the lambda in a variable, or capture by reference");
#endif
        return run_transaction_body(begin_transaction(), std::forward<F>(body));
    }

    // Result delivery.

    /// Runs the callbacks that were ready on entry, or as many as the budget allows, and returns
    /// their count. Never blocks. If any threw, the others still run, and it throws CallbackError.
    std::size_t poll(Budget budget = {}) {
        const std::shared_ptr<detail::Core> core = core_; // A callback may destroy this Pool.
        detail::ExceptionCollector collector;
        const std::size_t callback_count = pool_poll(raw(), budget.raw());
        collector.rethrow();
        return callback_count;
    }

    /// The next completed job of submit_pull(), if there is one. Never blocks.
    std::optional<Completion> pull() noexcept {
        asyncpool_completion completion{};
        if (pool_pull(raw(), &completion, 1) == 0)
            return std::nullopt;
        return Completion{completion.user_data, Result(completion.result)};
    }

    /// Blocks until a result is ready for poll() or pull(). Returns false if `timeout` expires, and
    /// throws ASYNCPOOL_ERR_CLOSED if the pool is closed and no result remains.
    bool wait(Timeout timeout = {}) {
        return detail::check_wait_status(pool_wait(raw(), timeout.raw()));
    }

    /// A file descriptor for an event loop: readable while wait() would return at once.
    int fd() const noexcept { return pool_fd(raw()); }

    /// Sets a callback, run by poll(), for failed jobs that have no other result consumer.
    /// Result::failed_job() returns the job. nullptr removes the callback.
    template <class F> void on_failure(F callback) {
        const asyncpool_callback call = [](asyncpool_result *result, void *hook) noexcept {
            detail::deliver_result(*static_cast<F *>(hook), result);
        };
        detail::check(pool_on_failure(raw(), call, core().retain_hook(std::move(callback))));
    }

    void on_failure(std::nullptr_t) { detail::check(pool_on_failure(raw(), nullptr, nullptr)); }

    /// on_failure() for hosts that pull: pull() returns such jobs with `tag`.
    void pull_failures(std::uint64_t tag) { detail::check(pool_pull_failures(raw(), tag)); }

    // Blocking calls. They use separate connections, and are not ordered with the queue.

    /// Runs one statement, and throws if it fails.
    template <class... Params> Result query(Sql sql, const Params &...params) {
        Result result = run_job(detail::SingleJob(core(), sql, params...));
        result.check();
        return result;
    }

    /// query() that returns the affected row count.
    template <class... Params> std::uint64_t execute(Sql sql, const Params &...params) {
        return query(sql, params...).affected_rows();
    }

    /// Runs a schema file or a dump. If it fails, the Error's message starts with the line number.
    void run_script(std::string_view script) { run(Job().add_script(script)).check(); }

    /// Runs a job. The result contains the status of each statement.
    [[nodiscard]] Result run(detail::JobRef job) { return run_job(job); }

    /// `stream(sql, params..., callback)`: like query(), but passes the rows to the callback in
    /// chunks while the server sends more; see pool_stream(). The callback may return false to
    /// stop. Throws if the statement fails, even after some chunks, or if the callback throws.
    template <class... Args> void stream(Sql sql, Args &&...args) {
        detail::split_callback(
            [&](auto callback, const auto &...params) {
                stream(Job().add(sql, params...), std::move(callback));
            },
            std::forward<Args>(args)...);
    }

    template <class F> void stream(detail::JobRef job, F callback) {
        const std::shared_ptr<detail::Core> core = core_; // The callback may destroy this Pool.
        detail::StreamCallback<F> stream_callback{callback};
        asyncpool_result *handle = nullptr;
        job.check_submit_status(
            pool_stream(raw(), job.raw(), stream_callback.call, &stream_callback, &handle));
        stream_callback.throw_if_failed(Result(handle));
    }

    /// Interrupts another thread's run() or stream() of `job`. Returns false if there is none.
    bool interrupt(const Job &job) noexcept { return pool_interrupt(raw(), job.raw()); }

    /// Acquires a connection, waiting in FIFO order for up to checkout_timeout.
    [[nodiscard]] Connection checkout() {
        asyncpool_connection *connection = nullptr;
        detail::check(pool_checkout(raw(), &connection));
        return Connection(connection);
    }

    /// Registers a statement. Blocks while the server validates it, and throws if it is invalid.
    [[nodiscard]] Statement prepare(std::string_view sql) {
        asyncpool_statement *statement = nullptr;
        detail::check(pool_prepare(raw(), sql.empty() ? "" : sql.data(), sql.size(), &statement));
        return Statement(statement);
    }

    /// Escapes `text` for a single-quoted SQL literal. Never blocks. Prefer parameters.
    std::string escape(std::string_view text) const {
        std::string escaped(2 * text.size() + 1, '\0');
        std::size_t length = 0;
        detail::check(pool_escape(raw(), text.empty() ? "" : text.data(), text.size(),
                                  escaped.data(), escaped.size(), &length));
        escaped.resize(length);
        return escaped;
    }

    /// Sets the password of later logins. Open connections stay open.
    void set_password(detail::CString password) {
        detail::check(pool_set_password(raw(), password));
    }

    // Logging and statistics.

    /// Sets a callback, run by poll(), that takes a `const LogEntry &`; nullptr removes it. `flags`
    /// are those of pool_set_log(). With ASYNCPOOL_LOG_ANY_THREAD its exceptions may be discarded.
    template <class F> void on_log(F callback, std::uint32_t flags = 0) {
        const asyncpool_log_callback call = [](const LogEntry *entry, void *hook) noexcept {
            detail::ExceptionCollector::run([&] { (*static_cast<F *>(hook))(*entry); });
        };
        detail::check(pool_set_log(raw(), call, core().retain_hook(std::move(callback)), flags));
    }

    void on_log(std::nullptr_t) { detail::check(pool_set_log(raw(), nullptr, nullptr, 0)); }

    /// Dequeues the oldest entry. Its message is valid until this thread's next call of next_log().
    std::optional<LogEntry> next_log() noexcept {
        LogEntry entry{};
        if (!pool_next_log(raw(), &entry))
            return std::nullopt;
        return entry;
    }

    /// One of ASYNCPOOL_STATE_*.
    asyncpool_state state() const noexcept { return pool_state(raw()); }
    std::size_t queue_depth() const noexcept { return pool_queue_depth(raw()); }

    Stats stats() const {
        Stats stats{};
        detail::check(pool_stats(raw(), &stats, sizeof stats));
        return stats;
    }

    /// The most expensive statements. `order` is ASYNCPOOL_BY_TIME or ASYNCPOOL_BY_COUNT.
    std::vector<StatementCost> top_statements(std::size_t max_count = 10,
                                              std::int32_t order = ASYNCPOOL_BY_TIME) const {
        std::vector<asyncpool_statement_details> details(max_count);
        if (max_count != 0)
            details.resize(pool_top_statement_details(raw(), order, details.data(), max_count));
        std::vector<StatementCost> costs;
        for (const asyncpool_statement_details &entry : details)
            costs.push_back({entry.cost, entry.merged, entry.unmerged_reason});
        return costs;
    }

    /// All statistics as Prometheus text.
    std::string metrics() const {
        std::string text;
        std::size_t length = 0;
        do { // The text may grow between two calls.
            text.resize(length + 8192);
            length = pool_metrics(raw(), text.data(), text.size());
        } while (length >= text.size());
        text.resize(length);
        return text;
    }

    /// The Pool retains ownership. pool_poll() and pool_close() discard exceptions from callbacks.
    asyncpool *raw() const noexcept { return core_ ? core_->pool : nullptr; }

private:
    friend class Owner;

    detail::Core &core() const { return detail::get_core(core_); }

    void close_implicitly() noexcept {
        const detail::ExceptionCollector discarded_exceptions;
        if (core_)
            pool_shutdown(raw(), detail::implicit_close_timeout.raw());
    }

    template <class AnyJob> Result run_job(AnyJob &&job) {
        asyncpool_result *result = nullptr;
        job.check_submit_status(pool_run(raw(), job.raw(), &result));
        return Result(result);
    }

    std::shared_ptr<detail::Core> core_;
};

} // namespace apool

#endif
