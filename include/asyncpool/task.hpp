// A coroutine type, and transactions as coroutines. Empty before C++20.

#ifndef ASYNCPOOL_TASK_HPP
#define ASYNCPOOL_TASK_HPP

#include "transaction.hpp"

#if defined(__cpp_impl_coroutine) && __has_include(<coroutine>)
#include <coroutine>

namespace apool {

template <class T = void> class Task;

namespace detail {

enum class TaskPhase { running, awaited, spawned, detached, finished };

struct PromiseBase {
    struct FinalAwaiter {
        bool await_ready() const noexcept { return false; }
        void await_resume() const noexcept {}

        template <class Promise>
        std::coroutine_handle<>
        await_suspend(std::coroutine_handle<Promise> handle) const noexcept {
            PromiseBase &promise = handle.promise();
            // The thread that owns the Task may destroy it as soon as it is finished.
            const std::exception_ptr exception = promise.exception;
            const TaskPhase previous = promise.phase.exchange(TaskPhase::finished);
            if (previous == TaskPhase::awaited)
                return promise.continuation;
            if (previous == TaskPhase::detached)
                handle.destroy();
            if (exception && previous != TaskPhase::running)
                ExceptionCollector::run([&] { std::rethrow_exception(exception); });
            return std::noop_coroutine();
        }
    };

    PromiseBase() = default;
    ~PromiseBase() {
        if (awaiter_link)
            *awaiter_link = nullptr;
    }

    std::suspend_never initial_suspend() const noexcept { return {}; }
    FinalAwaiter final_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { exception = std::current_exception(); }

    /// Returns false if the coroutine has finished.
    bool try_set_phase(TaskPhase next) noexcept {
        TaskPhase expected = TaskPhase::running;
        return phase.compare_exchange_strong(expected, next);
    }

    std::atomic<TaskPhase> phase{TaskPhase::running};
    std::coroutine_handle<> continuation;
    /// The awaiter's pointer to this promise.
    PromiseBase **awaiter_link = nullptr;
    std::exception_ptr exception;
};

template <class T> struct Promise : PromiseBase {
    Task<T> get_return_object() noexcept { return Task<T>(*this); }
    template <class U = T> void return_value(U &&result) { value.emplace(std::forward<U>(result)); }

    std::optional<T> value;
};

template <> struct Promise<void> : PromiseBase {
    Task<> get_return_object() noexcept;
    void return_void() const noexcept {}
};

} // namespace detail

/// A coroutine that starts at once. Await it, detach it, or add it to a TaskGroup. Destroying it
/// destroys the suspended coroutine; do that on the thread that polls, and not from its own body.
template <class T> class [[nodiscard]] Task {
public:
    using promise_type = detail::Promise<T>;

    explicit Task(promise_type &promise) noexcept : promise_(&promise) {}

    bool is_finished() const noexcept {
        return promise_ && promise_->phase == detail::TaskPhase::finished;
    }

    /// Returns the value of a finished coroutine, or throws its exception. Never blocks.
    T get_result() {
        if (!is_finished())
            throw Error(ASYNCPOOL_ERR_NOT_READY, "the Task has not finished, or was moved from");
        if (promise_->exception)
            std::rethrow_exception(promise_->exception);
        if constexpr (!std::is_void_v<T>)
            return std::move(*promise_->value);
    }

    /// Lets the coroutine run to its end. Its exception is thrown here if it has already finished,
    /// and otherwise by Pool::poll(), in a CallbackError.
    void detach() && {
        if (promise_ && promise_->try_set_phase(detail::TaskPhase::detached))
            static_cast<void>(promise_.release());
        else
            get_result();
    }

    auto operator co_await() noexcept { return Awaiter(*this); }

private:
    friend class TaskGroup;

    class Awaiter {
    public:
        explicit Awaiter(Task &task) noexcept : task_(task) {}
        Awaiter(const Awaiter &) = delete;

        /// The Task and the coroutine that waits for it may be destroyed in either order.
        ~Awaiter() {
            if (awaited_promise_) {
                awaited_promise_->awaiter_link = nullptr;
                awaited_promise_->phase = detail::TaskPhase::running;
            }
        }

        bool await_ready() const noexcept {
            return !task_.promise_ || task_.promise_->phase != detail::TaskPhase::running;
        }

        bool await_suspend(std::coroutine_handle<> continuation) noexcept {
            awaited_promise_ = task_.promise_.get();
            awaited_promise_->awaiter_link = &awaited_promise_;
            task_.promise_->continuation = continuation;
            return task_.promise_->try_set_phase(detail::TaskPhase::awaited);
        }

        T await_resume() {
            if (awaited_promise_)
                std::exchange(awaited_promise_, nullptr)->awaiter_link = nullptr;
            return task_.get_result();
        }

    private:
        Task &task_;
        detail::PromiseBase *awaited_promise_ = nullptr;
    };

    struct Deleter {
        void operator()(promise_type *promise) const noexcept {
            std::coroutine_handle<promise_type>::from_promise(*promise).destroy();
        }
    };

    std::unique_ptr<promise_type, Deleter> promise_;
};

inline Task<> detail::Promise<void>::get_return_object() noexcept { return Task<>(*this); }

/// The coroutines of one object, such as a player. Destroying it destroys those that are suspended,
/// which rolls back their transactions. Their exceptions are thrown as after Task::detach().
class TaskGroup {
public:
    void add(Task<> task) {
        if (!task.promise_ || !task.promise_->try_set_phase(detail::TaskPhase::spawned))
            return task.get_result();
        if (tasks_.size() == tasks_.capacity()) {
            std::erase_if(tasks_, [](const Task<> &other) { return other.is_finished(); });
            tasks_.reserve(2 * tasks_.size());
        }
        tasks_.push_back(std::move(task));
    }

    bool is_finished() const noexcept {
        return std::all_of(tasks_.begin(), tasks_.end(),
                           [](const Task<> &task) { return task.is_finished(); });
    }

    void cancel_all() noexcept { std::vector<Task<>>().swap(tasks_); }

private:
    std::vector<Task<>> tasks_;
};

// GCC warns about a lambda in the frame of a coroutine that is defined in a header.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

/// Implements Pool::co_run_transaction().
template <class F, class BodyTask = std::invoke_result_t<F &, InteractiveTransaction &>,
          class T = decltype(std::declval<BodyTask &>().get_result())>
Task<T> run_transaction_body(InteractiveTransaction transaction, F body) {
    for (;;) {
        try {
            BodyTask task = body(transaction);
            if constexpr (std::is_void_v<T>) {
                co_await task;
                if (!transaction.has_ended())
                    co_await transaction.co_commit();
                co_return;
            } else {
                T value = co_await task;
                if (!transaction.has_ended())
                    co_await transaction.co_commit();
                co_return value;
            }
        } catch (...) {
            if (transaction.restart())
                continue;
            // The frame, and with it the transaction, lives as long as the Task.
            if (!transaction.has_ended())
                pool_transaction_rollback(transaction.raw(), nullptr, nullptr);
            throw;
        }
    }
}

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

} // namespace apool

#endif
#endif
