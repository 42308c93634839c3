// The call site of a text query, which determines whether a schema error aborts the server.
#pragma once

#include <string_view>
#include <type_traits>

namespace AsyncPool {

/// As a default argument, Current() captures the source file of the call site.
struct Caller {
    static constexpr Caller Current(char const* file = __builtin_FILE()) { return {file}; }

    char const* File = "";
};

/// A format string that TrinityCore validates against its arguments at compile time.
template <typename Source, typename Format>
concept CheckedFormat = !std::is_same_v<Format, std::string_view> &&
                        std::is_convertible_v<Source const&, std::string_view>;

template <typename Source, typename Format>
concept RuntimeFormat =
    !CheckedFormat<Source, Format> && std::is_convertible_v<Source const&, Format>;

/// A format string and its call site. No default argument can follow a parameter pack, so the
/// implicit conversion to this type captures the call site.
template <typename Format>
struct LocatedFormat {
    template <CheckedFormat<Format> Source>
    consteval LocatedFormat(Source const& text, Caller origin = Caller::Current())
        : Text(text), Origin(origin) {}

    template <RuntimeFormat<Format> Source>
    LocatedFormat(Source const& text, Caller origin = Caller::Current())
        : Text(text), Origin(origin) {}

    Format Text;
    Caller Origin;
};

} // namespace AsyncPool
