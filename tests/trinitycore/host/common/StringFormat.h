#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>

#ifdef HOST_azerothcore
namespace Acore {
#else
namespace Trinity {
#endif

/// Like fmt::format_string, it can be constructed only at compile time.
struct ConstantFormat : std::string_view {
    template <std::size_t Size>
    consteval ConstantFormat(char const (&text)[Size]) : std::string_view(text) {}
};

template <typename... Args>
using FormatString = ConstantFormat;

/// Replaces each {} with the next argument.
template <typename... Args>
std::string StringFormat(std::string_view format, Args const&... args) {
    std::ostringstream text;
    [[maybe_unused]] auto const appendArgument = [&](auto const& argument) {
        std::size_t const placeholderIndex = format.find("{}");
        text << format.substr(0, placeholderIndex) << argument;
        format.remove_prefix(placeholderIndex + 2);
    };
    (appendArgument(args), ...);
    text << format;
    return text.str();
}
}
