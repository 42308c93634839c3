// Interactive transactions.

#ifndef ASYNCPOOL_TRANSACTION_HPP
#define ASYNCPOOL_TRANSACTION_HPP

#include "awaitable.hpp"
#include "future.hpp"

namespace apool {

/// A transaction whose statements depend on earlier results; see asyncpool_transaction. No call
/// waits for the server. Copies refer to the same transaction, so callbacks capture it by value.
/// Destroying the last copy before commit() rolls back.
class InteractiveTransaction {
public:
    InteractiveTransaction(const std::shared_ptr<detail::Core> &core, std::uint64_t owner)
        : state_(std::make_shared<State>()) {
        asyncpool_transaction *handle = nullptr;
        detail::check(pool_begin_transaction(detail::get_core(core).pool, owner, &handle));
        state_->handle.reset(handle);
        state_->core = core;
        state_->owner = owner;
    }

    /// Also used for moves, so that a callback's capture cannot empty the object that is called.
    InteractiveTransaction(const InteractiveTransaction &) = default;
    InteractiveTransaction &operator=(const InteractiveTransaction &) = default;

    /// `async_query(sql, params..., callback)`. The callback is optional, since commit() also
    /// reports a failure.
    template <class... Args> JobId async_query(Sql sql, Args &&...args) const {
        if constexpr ((detail::is_callback<Args> || ...)) {
            return detail::split_callback(
                [&](auto callback, const auto &...params) {
                    return submit(create_job(sql, params...), std::move(callback));
                },
                std::forward<Args>(args)...);
        } else {
            return submit(create_job(sql, args...));
        }
    }

    JobId submit(detail::JobRef job) const {
        return detail::submit_job(*attach_job(job), job, nullptr, nullptr);
    }

    template <class F> JobId submit(detail::JobRef job, F callback) const {
        if (state_->owner != 0)
            return detail::submit_owned(*attach_job(job), job, state_->owner, std::move(callback));
        return detail::submit_job(*attach_job(job), job, std::move(callback));
    }

    template <class... Params> [[nodiscard]] Future future(Sql sql, const Params &...params) const {
        return future(create_job(sql, params...));
    }

    [[nodiscard]] Future future(detail::JobRef job) const {
        return detail::submit_for_future(*attach_job(job), job);
    }

    /// `commit(callback)`. Without a callback, a failure goes to the log and to on_failure().
    template <class... F> JobId commit(F... callback) const {
        return submit(create_end_job("COMMIT"), std::move(callback)...);
    }

    template <class... F> JobId rollback(F... callback) const {
        return submit(create_end_job("ROLLBACK"), std::move(callback)...);
    }

    /// Awaiting it throws if the statement fails.
    template <class... Params> AwaitableResult co_query(Sql sql, const Params &...params) const {
        return co_run(create_job(sql, params...));
    }

    /// Awaiting it throws if a statement fails, since that ends the transaction.
    AwaitableResult co_run(detail::JobRef job) const { return {attach_job(job), job, true}; }
    AwaitableResult co_commit() const { return co_run(create_end_job("COMMIT")); }
    AwaitableResult co_rollback() const { return co_run(create_end_job("ROLLBACK")); }

    /// Call after a failure. If it returns true, run the statements again from the first; see
    /// pool_transaction_restart().
    [[nodiscard]] bool restart() const noexcept {
        if (!pool_transaction_restart(raw()))
            return false;
        state_->has_ended = false;
        return true;
    }

    /// Whether a commit or a rollback has been requested.
    bool has_ended() const noexcept { return state_->has_ended; }

    asyncpool_transaction *raw() const noexcept { return state_->handle.get(); }

private:
    struct State {
        detail::Handle<asyncpool_transaction, pool_transaction_free> handle;
        /// Weak, since the pool's pending callbacks own copies of the transaction.
        std::weak_ptr<detail::Core> core;
        std::uint64_t owner = 0;
        bool has_ended = false;
    };

    template <class... Params> Job create_job(Sql sql, const Params &...params) const {
        try {
            return Job(sql, params...);
        } catch (...) {
            // This call is rejected too, so the transaction cannot commit without the statement.
            pool_transaction_query(raw(), "", nullptr, 0, nullptr, nullptr);
            throw;
        }
    }

    Job create_end_job(const char *sql) const {
        state_->has_ended = true;
        return Job(sql);
    }

    std::shared_ptr<detail::Core> attach_job(detail::JobRef job) const {
        std::shared_ptr<detail::Core> core = state_->core.lock();
        if (!core)
            throw Error(ASYNCPOOL_ERR_CLOSED, "the pool is closed");
        detail::check(pool_job_set_transaction(job.raw(), raw()));
        return core;
    }

    std::shared_ptr<State> state_;
};

} // namespace apool

#endif
