// Errors, and utilities shared by the other headers.

#ifndef ASYNCPOOL_ERROR_HPP
#define ASYNCPOOL_ERROR_HPP

#include "../asyncpool.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace apool {

/// A rejected call, a failed statement, or a cell that cannot be converted to the requested type.
class Error : public std::runtime_error {
public:
    Error(asyncpool_status status, const std::string &message, std::uint32_t mysql_errno = 0)
        : std::runtime_error(message), status_(status), mysql_errno_(mysql_errno) {}

    /// One of ASYNCPOOL_ERR_*.
    asyncpool_status status() const noexcept { return status_; }
    /// The MySQL error number, or 0.
    std::uint32_t mysql_errno() const noexcept { return mysql_errno_; }

private:
    asyncpool_status status_;
    std::uint32_t mysql_errno_;
};

/// A time limit: any std::chrono duration, or `{}` for none.
template <class Unit> class Limit {
public:
    constexpr Limit() = default;

    /// In the C API 0 means no limit, so a zero or negative duration is clamped to one unit.
    template <class Rep, class Period>
    constexpr Limit(std::chrono::duration<Rep, Period> duration) {
        const double units = std::chrono::duration<double, Unit>(duration).count();
        count_ = units <= 1           ? 1
                 : units < UINT32_MAX ? static_cast<std::uint32_t>(units)
                                      : UINT32_MAX;
    }

    constexpr std::uint32_t raw() const noexcept { return count_; }

private:
    std::uint32_t count_ = 0;
};

using Timeout = Limit<std::milli>;
using Budget = Limit<std::micro>;

inline const char *version() noexcept { return pool_version(); }
inline const char *status_name(asyncpool_status status) noexcept {
    return pool_status_name(status);
}

namespace detail {

[[noreturn]] inline void throw_last_error(asyncpool_status status) {
    throw Error(status, pool_last_error(), pool_last_errno());
}

inline void check(asyncpool_status status) {
    if (status != ASYNCPOOL_OK)
        throw_last_error(status);
}

/// Like check(), for a call that waits. Returns false if it timed out.
inline bool check_wait_status(asyncpool_status status) {
    if (status == ASYNCPOOL_ERR_TIMEOUT)
        return false;
    check(status);
    return true;
}

/// A NUL-terminated argument. Rejects an embedded NUL, at which the C function would truncate it.
class CString {
public:
    CString(const char *text) noexcept : text_(text) {}
    CString(const std::string &text) : text_(text.c_str()) {
        if (text.find('\0') != std::string::npos)
            throw Error(ASYNCPOOL_ERR_ARGUMENT, "the string contains a NUL character");
    }

    operator const char *() const noexcept { return text_; }

private:
    const char *text_;
};

template <class T, void (*Free)(T *)> struct Deleter {
    void operator()(T *handle) const noexcept { Free(handle); }
};

template <class T, void (*Free)(T *)> using Handle = std::unique_ptr<T, Deleter<T, Free>>;

} // namespace detail
} // namespace apool

#endif
