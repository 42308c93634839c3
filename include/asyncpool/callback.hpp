// Adapts callables to C callbacks, and keeps their exceptions from unwinding through the library.

#ifndef ASYNCPOOL_CALLBACK_HPP
#define ASYNCPOOL_CALLBACK_HPP

#include "result.hpp"

#include <cstring>
#include <exception>
#include <new>

// One instance for the process, also where shared libraries hide their symbols.
#if defined(__GNUC__) && !defined(_WIN32)
#define ASYNCPOOL_PROCESS_WIDE __attribute__((visibility("default")))
#else
#define ASYNCPOOL_PROCESS_WIDE
#endif

namespace apool {

/// Thrown by poll() or close() if callbacks threw, after all ready callbacks have run.
class CallbackError : public std::runtime_error {
public:
    explicit CallbackError(std::vector<std::exception_ptr> exceptions)
        : std::runtime_error(format_message(exceptions)), exceptions_(std::move(exceptions)) {}

    /// The exceptions in the order thrown, for std::rethrow_exception().
    const std::vector<std::exception_ptr> &exceptions() const noexcept { return exceptions_; }

private:
    static std::string format_message(const std::vector<std::exception_ptr> &exceptions) {
        const std::string prefix = exceptions.size() == 1 ? "a callback threw: "
                                                          : std::to_string(exceptions.size()) +
                                                                " callbacks threw, first: ";
        try {
            std::rethrow_exception(exceptions.at(0));
        } catch (const std::exception &error) {
            return prefix + error.what();
        } catch (...) {
            return prefix + "an exception not derived from std::exception";
        }
    }

    std::vector<std::exception_ptr> exceptions_;
};

namespace detail {

class ExceptionCollector;

ASYNCPOOL_PROCESS_WIDE inline ExceptionCollector *&get_current_collector() noexcept {
    static thread_local ExceptionCollector *collector = nullptr;
    return collector;
}

/// Collects the exceptions that callbacks throw on this thread during its lifetime.
class ExceptionCollector {
public:
    /// If `run_callbacks` is false, callbacks are dropped without being run.
    explicit ExceptionCollector(bool run_callbacks = true) noexcept
        : outer_(std::exchange(get_current_collector(), this)), run_callbacks_(run_callbacks) {}
    ExceptionCollector(const ExceptionCollector &) = delete;
    ExceptionCollector &operator=(const ExceptionCollector &) = delete;
    ~ExceptionCollector() { get_current_collector() = outer_; }

    /// Runs `call`. On a pool's own thread there is no collector, and an exception is discarded.
    template <class Call> static void run(Call &&call) noexcept {
        ExceptionCollector *collector = get_current_collector();
        try {
            if (!collector || collector->run_callbacks_)
                call();
        } catch (...) {
            if (collector)
                collector->exceptions_.push_back(std::current_exception());
        }
    }

    void rethrow() {
        if (!exceptions_.empty())
            throw CallbackError(std::move(exceptions_));
    }

private:
    ExceptionCollector *outer_;
    bool run_callbacks_;
    std::vector<std::exception_ptr> exceptions_;
};

/// A callback takes a `Result &`, or a `Result` by value to take ownership.
template <class F>
inline constexpr bool is_callback =
    std::disjunction_v<std::is_invocable<std::decay_t<F> &, Result &>,
                       std::is_invocable<std::decay_t<F> &, Result>>;

template <class F> decltype(auto) invoke(F &callback, Result &result) {
    static_assert(is_callback<F>, "a callback takes an apool::Result &");
    if constexpr (std::is_invocable_v<F &, Result &>)
        return callback(result);
    else
        return callback(std::move(result));
}

template <class F> void deliver_result(F &callback, asyncpool_result *borrowed) noexcept {
    Result result(borrowed, BorrowedTag{});
    ExceptionCollector::run([&] { detail::invoke(callback, result); });
}

/// A callback as the `user_data` of one job. One that captures at most a pointer is stored in
/// `user_data` itself; any other is moved to the heap.
template <class F> class Closure {
public:
    explicit Closure(F &&callback) {
        if constexpr (!is_inline)
            data_ = new F(std::move(callback));
        else if constexpr (!std::is_empty_v<F>)
            std::memcpy(&data_, std::addressof(callback), sizeof(F));
    }
    Closure(const Closure &) = delete;
    Closure &operator=(const Closure &) = delete;
    ~Closure() { release(data_); }

    void *user_data() const noexcept { return data_; }
    /// Call this once the pool has accepted the job: the pool then releases the callback.
    void transfer_ownership() noexcept { data_ = nullptr; }

    static void call(asyncpool_result *result, void *data) noexcept {
        if constexpr (is_inline) {
            alignas(F) unsigned char bytes[sizeof(F)];
            std::memcpy(bytes, &data, sizeof(F));
            deliver_result(*std::launder(reinterpret_cast<F *>(bytes)), result);
        } else {
            deliver_result(*static_cast<F *>(data), result);
        }
    }

    static void release([[maybe_unused]] void *data) noexcept {
        if constexpr (!is_inline)
            delete static_cast<F *>(data);
    }

    static void call_and_release(asyncpool_result *result, void *data) noexcept {
        call(result, data);
        release(data);
    }

private:
    static constexpr bool is_inline =
        std::is_trivially_copyable_v<F> && sizeof(F) <= sizeof(void *);

    void *data_ = nullptr;
};

/// The callback of a stream. The stream ends when the callback throws or returns false.
template <class F> struct StreamCallback {
    static bool call(asyncpool_result *borrowed, void *data) noexcept {
        StreamCallback &self = *static_cast<StreamCallback *>(data);
        Result rows(borrowed, BorrowedTag{});
        try {
            if constexpr (std::is_void_v<decltype(detail::invoke(self.callback, rows))>)
                detail::invoke(self.callback, rows);
            else
                self.has_stopped = !detail::invoke(self.callback, rows);
        } catch (...) {
            self.exception = std::current_exception();
        }
        return !self.exception && !self.has_stopped;
    }

    void throw_if_failed(const Result &result) const {
        if (exception)
            std::rethrow_exception(exception);
        if (!has_stopped || result.status() != ASYNCPOOL_ERR_CANCELLED)
            result.check();
    }

    F &callback;
    bool has_stopped = false;
    std::exception_ptr exception = nullptr;
};

template <class Function, class Arguments, std::size_t... Leading>
auto invoke_with_last_argument_first(Function &&function, Arguments &&arguments,
                                     std::index_sequence<Leading...>) {
    return function(std::get<sizeof...(Leading)>(std::move(arguments)),
                    std::get<Leading>(arguments)...);
}

/// Given `(params..., callback)`, calls `function(callback, params...)`.
template <class Function, class... Args> auto split_callback(Function &&function, Args &&...args) {
    return invoke_with_last_argument_first(function,
                                           std::forward_as_tuple(std::forward<Args>(args)...),
                                           std::make_index_sequence<sizeof...(Args) - 1>{});
}

} // namespace detail
} // namespace apool

#endif
