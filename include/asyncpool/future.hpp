// Results without Pool::poll(): futures, chains of queries, and a processor that an owner polls.

#ifndef ASYNCPOOL_FUTURE_HPP
#define ASYNCPOOL_FUTURE_HPP

#include "callback.hpp"

#include <algorithm>

namespace apool {

class Chain;

/// A handle on one queued job. Destroying it never blocks, and the job still runs.
class Future {
public:
    Future() = default;
    /// Takes ownership of a C handle.
    explicit Future(asyncpool_future *future, JobId id = 0) noexcept : handle_(future), id_(id) {}

    /// False for an empty future, and once the result is taken.
    bool valid() const noexcept { return handle_ != nullptr; }
    /// Costs one atomic load.
    bool ready() const noexcept { return valid() && pool_future_ready(raw()); }
    /// For Pool::cancel().
    JobId id() const noexcept { return id_; }

    /// Blocks until the job has completed. Returns false if `timeout` expires first.
    bool wait(Timeout timeout = {}) const {
        if (!valid())
            throw Error(ASYNCPOOL_ERR_MISUSE, "the Future is empty, or its result was taken");
        return detail::check_wait_status(pool_future_wait(raw(), timeout.raw()));
    }

    /// Waits for the result and takes it, whether the job succeeded or failed.
    [[nodiscard]] Result take() {
        if (!ready())
            wait();
        asyncpool_result *result = nullptr;
        detail::check(pool_future_take(raw(), &result));
        handle_.reset();
        return Result(result);
    }

    /// take() that throws if the job failed.
    Result get() {
        Result result = take();
        result.check();
        return result;
    }

    /// Starts a chain, to be added to a CallbackProcessor.
    template <class F> Chain then(F step) &&;

    asyncpool_future *raw() const noexcept { return handle_.get(); }

private:
    detail::Handle<asyncpool_future, pool_future_free> handle_;
    JobId id_ = 0;
};

/// A future and the steps that follow it. Each step gets a result, failed or not. If it returns a
/// Future, the next step waits for that; if it returns nothing or an empty one, the chain ends.
class [[nodiscard]] Chain {
public:
    explicit Chain(Future future) noexcept : future_(std::move(future)) {}

    template <class F> Chain then(F step) && {
        std::unique_ptr<Step> *last = &steps_;
        while (*last)
            last = &(*last)->next;
        *last = std::make_unique<CallbackStep<F>>(std::move(step));
        return std::move(*this);
    }

private:
    friend class CallbackProcessor;

    struct Step {
        virtual ~Step() = default;
        virtual Future run(Result &result) = 0;
        std::unique_ptr<Step> next;
    };

    template <class F> struct CallbackStep final : Step {
        explicit CallbackStep(F &&step) : callback(std::move(step)) {}

        Future run(Result &result) override {
            if constexpr (std::is_void_v<decltype(detail::invoke(callback, result))>) {
                detail::invoke(callback, result);
                return {};
            } else {
                return detail::invoke(callback, result);
            }
        }

        F callback;
    };

    bool is_finished() const noexcept { return !steps_ || !future_.valid(); }

    /// Runs the next step. If it throws, the chain is finished.
    void advance() {
        Result result = future_.take();
        const std::unique_ptr<Step> step = std::move(steps_);
        future_ = step->run(result);
        steps_ = std::move(step->next);
    }

    Future future_;
    std::unique_ptr<Step> steps_;
};

template <class F> Chain Future::then(F step) && {
    return Chain(std::move(*this)).then(std::move(step));
}

/// The callbacks of one owner, such as a session, run by whichever thread owns it at the time.
/// Its jobs may belong to any pool. Destroying it drops the callbacks; their jobs still run.
class CallbackProcessor {
public:
    CallbackProcessor() = default;
    /// Not movable, since its callbacks usually capture a pointer to the enclosing object.
    CallbackProcessor(const CallbackProcessor &) = delete;
    CallbackProcessor &operator=(const CallbackProcessor &) = delete;
    ~CallbackProcessor() { cancel_all(); }

    void add(Chain chain) {
        if (chain.is_finished())
            throw Error(ASYNCPOOL_ERR_MISUSE, "the chain has no job to wait for, or no step");
        pending_.push_back({std::move(chain), false});
    }

    template <class F> void add(Future future, F callback) {
        add(std::move(future).then(std::move(callback)));
    }

    /// Runs the callbacks that were ready on entry, in the order added, and returns their count.
    /// Never blocks. They may add more, cancel all, or destroy the processor. A call from one of
    /// them returns 0. Throws CallbackError if any threw.
    std::size_t poll() {
        if (cancelled_ || !mark_ready())
            return 0;
        detail::ExceptionCollector collector;
        bool cancelled = false;
        cancelled_ = &cancelled;
        std::size_t callback_count = 0;
        // Once `cancelled` is set, `this` may have been destroyed.
        for (std::size_t index = 0; !cancelled && index < pending_.size(); ++index) {
            if (!pending_[index].ready)
                continue;
            Chain chain = std::move(pending_[index].chain);
            detail::ExceptionCollector::run([&] {
                chain.advance();
                if (!cancelled && !chain.is_finished())
                    add(std::move(chain));
            });
            ++callback_count;
        }
        if (!cancelled) {
            cancelled_ = nullptr;
            const auto has_run = [](const Pending &entry) { return entry.ready; };
            pending_.erase(std::remove_if(pending_.begin(), pending_.end(), has_run),
                           pending_.end());
        }
        collector.rethrow();
        return callback_count;
    }

    /// Drops every callback, and destroys what they captured on this thread.
    void cancel_all() noexcept {
        if (cancelled_)
            *std::exchange(cancelled_, nullptr) = true;
        // Moved out first, since a capture's destructor may call this processor.
        std::vector<Pending>().swap(pending_);
    }

    /// The number of pending chains.
    std::size_t size() const noexcept {
        const auto is_pending = [](const Pending &entry) { return !entry.chain.is_finished(); };
        return static_cast<std::size_t>(
            std::count_if(pending_.begin(), pending_.end(), is_pending));
    }

    bool empty() const noexcept { return cancelled_ ? size() == 0 : pending_.empty(); }

private:
    struct Pending {
        Chain chain;
        bool ready;
    };

    /// Scans in reverse. In a forward scan, if two jobs complete in order during the scan, the
    /// second one's callback could run one poll() earlier than the first one's.
    bool mark_ready() noexcept {
        bool any_ready = false;
        for (auto entry = pending_.rbegin(); entry != pending_.rend(); ++entry) {
            entry->ready = entry->chain.future_.ready();
            any_ready |= entry->ready;
        }
        return any_ready;
    }

    std::vector<Pending> pending_;
    /// Non-null during poll(): points to a flag in its stack frame.
    bool *cancelled_ = nullptr;
};

} // namespace apool

#endif
