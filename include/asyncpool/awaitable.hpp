// The result of a job, for co_await in any coroutine type.

#ifndef ASYNCPOOL_AWAITABLE_HPP
#define ASYNCPOOL_AWAITABLE_HPP

#include "core.hpp"

namespace apool {

/// A submitted job. Awaiting it, once, resumes the coroutine in Pool::poll() and yields its Result.
/// Destroying it earlier, on the thread that polls, is like destroying the job's Owner.
class [[nodiscard]] AwaitableResult {
public:
    /// `submit` passes its argument, a callback, to the pool.
    template <class Submit> explicit AwaitableResult(Submit submit) {
        submit([state = state_](Result &result) {
            state->result = std::move(result);
            if (state->phase.exchange(Phase::completed) == Phase::awaited)
                state->resume(state->coroutine);
        });
    }

    template <class AnyJob>
    AwaitableResult(const std::shared_ptr<detail::Core> &core, AnyJob &&job, bool throws_on_failure)
        : AwaitableResult(submit_job(*core, job)) {
        core_ = core;
        throws_on_failure_ = throws_on_failure;
    }

    AwaitableResult(AwaitableResult &&) noexcept = default;
    AwaitableResult &operator=(AwaitableResult &&) = delete;

    ~AwaitableResult() {
        if (!state_ || state_->phase.exchange(Phase::completed) == Phase::completed)
            return;
        if (const std::shared_ptr<detail::Core> core = core_.lock())
            pool_drop_owner(core->pool, owner_);
    }

    /// For Pool::cancel().
    JobId id() const noexcept { return id_; }

    bool await_ready() const noexcept { return state_->phase == Phase::completed; }

    template <class CoroutineHandle> bool await_suspend(CoroutineHandle handle) noexcept {
        state_->coroutine = handle.address();
        state_->resume = [](void *address) { CoroutineHandle::from_address(address).resume(); };
        // From here on, another thread may resume the coroutine and destroy this object.
        Phase expected = Phase::pending;
        return state_->phase.compare_exchange_strong(expected, Phase::awaited);
    }

    Result await_resume() {
        if (throws_on_failure_)
            state_->result.check();
        return std::move(state_->result);
    }

private:
    enum class Phase { pending, awaited, completed };

    struct State {
        std::atomic<Phase> phase{Phase::pending};
        Result result;
        void *coroutine = nullptr;
        void (*resume)(void *) = nullptr;
    };

    template <class AnyJob> static AwaitableResult submit_job(detail::Core &core, AnyJob &job) {
        const std::uint64_t owner = core.next_owner_id++;
        JobId id = 0;
        AwaitableResult result([&](auto callback) {
            id = detail::submit_owned(core, job, owner, std::move(callback));
        });
        result.owner_ = owner;
        result.id_ = id;
        return result;
    }

    std::shared_ptr<State> state_ = std::make_shared<State>();
    /// Weak, since the pool's pending callbacks keep a detached coroutine alive.
    std::weak_ptr<detail::Core> core_;
    std::uint64_t owner_ = 0;
    JobId id_ = 0;
    bool throws_on_failure_ = true;
};

} // namespace apool

#endif
