// A pool's options. docs/options.md lists them.

#ifndef ASYNCPOOL_OPTIONS_HPP
#define ASYNCPOOL_OPTIONS_HPP

#include "value.hpp"

namespace apool {

/// Collects options from strings, files and single settings. Later values override earlier ones.
class Options {
public:
    Options() : handle_(pool_options_new()) {}
    explicit Options(detail::CString string) : Options() { parse(string); }

    /// Reads a URL, or any other form that pool_init() takes.
    Options &parse(detail::CString string) {
        detail::check(pool_options_parse(raw(), string));
        return *this;
    }

    /// Reads a my.cnf with a [client] section, or a flat mysql.cnf.
    Options &read_file(detail::CString path) {
        detail::check(pool_options_read_file(raw(), path));
        return *this;
    }

    /// `value` is used verbatim, with no quoting or escaping.
    Options &set(detail::CString name, detail::CString value) {
        detail::check(pool_options_set(raw(), name, value));
        return *this;
    }

    /// An integer, or a bool for an on/off option.
    template <class T, std::enable_if_t<detail::is_integer<T>, int> = 0>
    Options &set(detail::CString name, T number) {
        return set(name, std::to_string(number));
    }

    /// A duration, rounded up to milliseconds.
    template <class Rep, class Period>
    Options &set(detail::CString name, std::chrono::duration<Rep, Period> duration) {
        return set(name,
                   std::to_string(std::chrono::ceil<std::chrono::milliseconds>(duration).count()) +
                       "ms");
    }

    /// `provider()` returns the password of each login as a std::string, and runs on a pool thread.
    /// If it throws, that login fails. See pool_options_set_password_provider().
    template <class F> Options &set_password_provider(F provider) {
        auto owned = std::make_unique<F>(std::move(provider));
        const auto call = [](char *buffer, std::size_t capacity, void *user_data) noexcept {
            try {
                const std::string password = (*static_cast<F *>(user_data))();
                if (password.size() >= capacity) return false;
                buffer[password.copy(buffer, capacity)] = '\0';
                return true;
            } catch (...) {
                return false;
            }
        };
        const auto release = [](void *user_data) noexcept { delete static_cast<F *>(user_data); };
        detail::check(pool_options_set_password_provider(raw(), call, owned.get(), release));
        static_cast<void>(owned.release());
        return *this;
    }

    asyncpool_options *raw() const noexcept { return handle_.get(); }

private:
    detail::Handle<asyncpool_options, pool_options_free> handle_;
};

} // namespace apool

#endif
