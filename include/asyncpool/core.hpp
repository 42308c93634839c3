// The shared state of a Pool. Internal to these headers.

#ifndef ASYNCPOOL_CORE_HPP
#define ASYNCPOOL_CORE_HPP

#include "future.hpp"

#include <atomic>
#include <mutex>

namespace apool::detail {

/// How long a destructor, or process exit, waits for queued jobs.
inline constexpr Timeout implicit_close_timeout = std::chrono::seconds(30);

/// Shared by a Pool and its Owners, so that they may be destroyed in any order.
class Core {
public:
    Core() = default;
    Core(const Core &) = delete;
    Core &operator=(const Core &) = delete;

    ~Core() {
        const ExceptionCollector discarded_exceptions;
        // pool_close() is rejected inside a log hook. The pool then stays open, so leak its hooks.
        if (pool && pool_close(pool, implicit_close_timeout.raw()) == ASYNCPOOL_ERR_MISUSE)
            new auto(std::move(hooks_));
        pool_job_free(cached_job.load());
    }

    /// Retains a log or failure hook for the pool's lifetime: a replaced one may still be running.
    template <class F> F *retain_hook(F &&hook) {
        const auto retained = std::make_shared<F>(std::move(hook));
        const std::lock_guard<std::mutex> lock(hooks_mutex_);
        hooks_.push_back(retained);
        return retained.get();
    }

    asyncpool *pool = nullptr;
    std::atomic<asyncpool_job *> cached_job{nullptr};
    /// Starts far above the ids that a host would pass to pool_submit_owned() itself.
    std::atomic<std::uint64_t> next_owner_id{std::uint64_t{1} << 63};

private:
    std::mutex hooks_mutex_;
    std::vector<std::shared_ptr<void>> hooks_;
};

inline Core &get_core(const std::shared_ptr<Core> &core) {
    if (!core)
        throw Error(ASYNCPOOL_ERR_MISUSE, "the Pool or Owner was moved from");
    return *core;
}

/// A job of one statement, with the interface of JobRef. It borrows the pool's cached C job, so
/// that a call need not allocate one.
class SingleJob {
public:
    template <class... Params>
    SingleJob(Core &core, Sql sql, const Params &...params) : SingleJob(core) {
        sql.add_to(job_, params...);
    }
    SingleJob(const SingleJob &) = delete;
    SingleJob &operator=(const SingleJob &) = delete;

    ~SingleJob() {
        if (!accepted_)
            pool_job_clear(job_);
        if (asyncpool_job *other = core_.cached_job.exchange(job_))
            pool_job_free(other);
    }

    asyncpool_job *raw() const noexcept { return job_; }

    void check_submit_status(asyncpool_status status) {
        check(status);
        accepted_ = true;
    }

private:
    explicit SingleJob(Core &core) noexcept : core_(core), job_(core.cached_job.exchange(nullptr)) {
        if (!job_)
            job_ = pool_job_new();
    }

    Core &core_;
    asyncpool_job *job_;
    bool accepted_ = false;
};

template <class AnyJob>
JobId submit_job(Core &core, AnyJob &&job, asyncpool_callback callback, void *user_data) {
    JobId id = 0;
    job.check_submit_status(pool_submit(core.pool, job.raw(), callback, user_data, &id));
    return id;
}

template <class AnyJob, class F> JobId submit_job(Core &core, AnyJob &&job, F callback) {
    Closure<F> closure(std::move(callback));
    const JobId id = submit_job(core, job, closure.call_and_release, closure.user_data());
    closure.transfer_ownership();
    return id;
}

template <class AnyJob, class F>
JobId submit_owned(Core &core, AnyJob &&job, std::uint64_t owner, F callback) {
    Closure<F> closure(std::move(callback));
    JobId id = 0;
    job.check_submit_status(pool_submit_owned(core.pool, job.raw(), owner, closure.call,
                                              closure.user_data(), closure.release, &id));
    closure.transfer_ownership();
    return id;
}

template <class AnyJob> Future submit_for_future(Core &core, AnyJob &&job) {
    asyncpool_future *future = nullptr;
    JobId id = 0;
    job.check_submit_status(pool_submit_future(core.pool, job.raw(), &future, &id));
    return Future(future, id);
}

} // namespace apool::detail

#endif
