// C++ values as parameters, and cells as C++ values.

#ifndef ASYNCPOOL_VALUE_HPP
#define ASYNCPOOL_VALUE_HPP

#include "aggregate.hpp"
#include "error.hpp"

#include <cstddef>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

namespace apool {

using Value = asyncpool_value;

/// A non-owning view of binary data.
struct Blob {
    const void *data;
    std::size_t size;
};

/// A non-owning view of decimal digits, which are never converted to a double.
struct Decimal {
    std::string_view digits;
};

/// Specialize it for a type of your own, with either or both of these functions. S is any type that
/// is already supported.
///
///     static S to_sql(const T &value);
///     static T from_sql(S value);
template <class T, class Enable = void> struct Converter {};

namespace detail {

template <class T> inline constexpr bool unsupported = false;

template <class T, class = void> inline constexpr bool has_to_sql = false;
template <class T>
inline constexpr bool has_to_sql<T, std::void_t<decltype(&Converter<T>::to_sql)>> = true;

template <class T, class = void> inline constexpr bool has_from_sql = false;
template <class T>
inline constexpr bool has_from_sql<T, std::void_t<decltype(&Converter<T>::from_sql)>> = true;

template <class T, class S> std::decay_t<S> get_argument_type(T (*)(S));
/// The type that Converter<T>::from_sql takes.
template <class T> using CellType = decltype(get_argument_type(&Converter<T>::from_sql));

/// Whether T is a struct that stands for a whole row.
template <class T>
inline constexpr bool is_record =
    std::is_class_v<T> &&std::is_aggregate_v<T> && !has_to_sql<T> && !has_from_sql<T> &&
    !std::is_same_v<T, Blob> && !std::is_same_v<T, Decimal> && !std::is_same_v<T, Value>;

template <class T> inline constexpr bool is_optional = false;
template <class T> inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
inline constexpr bool is_byte_vector =
    std::is_same_v<T, std::vector<unsigned char>> || std::is_same_v<T, std::vector<std::byte>>;

/// A plain `char` is excluded as ambiguous: 'a' could mean a character or the number 97.
template <class T>
inline constexpr bool is_integer =
    std::is_integral_v<T> && !std::is_same_v<T, char> && sizeof(T) <= sizeof(std::int64_t);

/// An empty view may have a null pointer, which the C API would treat as SQL NULL.
inline Value make_bytes_value(asyncpool_type kind, const void *data, std::size_t size) noexcept {
    return {kind, 0, 0, 0.0, size == 0 ? "" : static_cast<const char *>(data), size};
}

} // namespace detail

/// Converts `value` to a parameter. Text and bytes are borrowed until the query call copies them.
template <class T> Value to_value(const T &value) noexcept {
    static_assert(!detail::has_to_sql<T>, "pass apool::Converter<T>::to_sql(value) to to_value()");
    if constexpr (std::is_same_v<T, Value>) {
        return value;
    } else if constexpr (std::is_null_pointer_v<T> || std::is_same_v<T, std::nullopt_t>) {
        return {ASYNCPOOL_TYPE_NULL, 0, 0, 0.0, nullptr, 0};
    } else if constexpr (detail::is_optional<T>) {
        return value ? to_value(*value) : to_value(nullptr);
    } else if constexpr (std::is_enum_v<T>) {
        return to_value(+static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (detail::is_integer<T>) {
        const asyncpool_type kind = std::is_signed_v<T> ? ASYNCPOOL_TYPE_INT : ASYNCPOOL_TYPE_UINT;
        return {kind, 0, static_cast<std::int64_t>(value), 0.0, nullptr, 0};
    } else if constexpr (std::is_same_v<T, float>) {
        return {ASYNCPOOL_TYPE_FLOAT, 0, 0, static_cast<double>(value), nullptr, 0};
    } else if constexpr (std::is_same_v<T, double>) {
        return {ASYNCPOOL_TYPE_DOUBLE, 0, 0, value, nullptr, 0};
    } else if constexpr (std::is_array_v<T> && std::is_convertible_v<const T &, const char *>) {
        // A full buffer has no NUL.
        const char *nul = std::char_traits<char>::find(value, sizeof(T), '\0');
        const std::size_t size = nul ? static_cast<std::size_t>(nul - value) : sizeof(T);
        return detail::make_bytes_value(ASYNCPOOL_TYPE_TEXT, value, size);
    } else if constexpr (std::is_convertible_v<const T &, const char *> && std::is_pointer_v<T>) {
        return value ? to_value(std::string_view(value)) : to_value(nullptr);
    } else if constexpr (std::is_convertible_v<const T &, std::string_view>) {
        const std::string_view text = value;
        return detail::make_bytes_value(ASYNCPOOL_TYPE_TEXT, text.data(), text.size());
    } else if constexpr (std::is_same_v<T, Decimal>) {
        return detail::make_bytes_value(ASYNCPOOL_TYPE_DECIMAL, value.digits.data(),
                                        value.digits.size());
    } else if constexpr (std::is_same_v<T, Blob>) {
        return detail::make_bytes_value(ASYNCPOOL_TYPE_BLOB, value.data, value.size);
    } else if constexpr (detail::is_byte_vector<T>) {
        return detail::make_bytes_value(ASYNCPOOL_TYPE_BLOB, value.data(), value.size());
    } else {
        static_assert(detail::unsupported<T>, "this type cannot be a parameter; see docs/cpp.md");
    }
}

namespace detail {

template <class T>
asyncpool_status read_integer(asyncpool_result *result, std::size_t column, T &value) noexcept {
    std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t> wide_value = 0;
    asyncpool_status status = ASYNCPOOL_OK;
    if constexpr (std::is_signed_v<T>)
        status = result_int(result, column, &wide_value);
    else
        status = result_uint(result, column, &wide_value);
    value = static_cast<T>(wide_value);
    return static_cast<decltype(wide_value)>(value) == wide_value ? status : ASYNCPOOL_ERR_RANGE;
}

/// Reads a cell, rounded to the nearest float.
inline asyncpool_status read_float(asyncpool_result *result, std::size_t column, float &value) {
    // Halfway from the largest float to 2^128: from here on, the nearest float is infinity.
    constexpr double overflow = 0x1.ffffffp127;
    double wide_value = 0;
    const asyncpool_status status = result_double(result, column, &wide_value);
    if (wide_value >= overflow || wide_value <= -overflow)
        return ASYNCPOOL_ERR_RANGE;
    value = static_cast<float>(wide_value);
    return status;
}

template <class T>
asyncpool_status read_bytes(asyncpool_result *result, std::size_t column, T &value) {
    std::size_t size = 0;
    const char *data = result_text(result, column, &size);
    if (!data)
        return result_is_null(result, column) ? ASYNCPOOL_ERR_NULL : ASYNCPOOL_ERR_ARGUMENT;
    if constexpr (std::is_same_v<T, Decimal>) {
        value = Decimal{{data, size}};
    } else if constexpr (is_byte_vector<T>) {
        const auto *bytes = reinterpret_cast<const typename T::value_type *>(data);
        value.assign(bytes, bytes + size);
    } else {
        value = T{data, size};
    }
    return ASYNCPOOL_OK;
}

/// Reads a cell of the current row. `value` is unspecified unless the status is OK.
template <class T>
asyncpool_status read_cell(asyncpool_result *result, std::size_t column, T &value) {
    if constexpr (is_optional<T>) {
        const asyncpool_status status = read_cell(result, column, value.emplace());
        if (status != ASYNCPOOL_ERR_NULL)
            return status;
        value.reset();
        return ASYNCPOOL_OK;
    } else if constexpr (std::is_enum_v<T>) {
        std::underlying_type_t<T> number{};
        const asyncpool_status status = read_integer(result, column, number);
        value = static_cast<T>(number);
        return status;
    } else if constexpr (is_integer<T>) {
        return read_integer(result, column, value);
    } else if constexpr (std::is_same_v<T, float>) {
        return read_float(result, column, value);
    } else if constexpr (std::is_same_v<T, double>) {
        return result_double(result, column, &value);
    } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view> ||
                         std::is_same_v<T, Blob> || std::is_same_v<T, Decimal> ||
                         is_byte_vector<T>) {
        return read_bytes(result, column, value);
    } else {
        static_assert(unsupported<T>, "a cell cannot be read as this type; see docs/cpp.md");
    }
}

/// Whether a T points into the result that it was read from.
template <class T, class = void>
inline constexpr bool is_view =
    std::is_same_v<T, std::string_view> || std::is_same_v<T, Blob> || std::is_same_v<T, Decimal>;
template <class T> inline constexpr bool is_view<std::optional<T>> = is_view<T>;
template <class... Ts> inline constexpr bool is_view<std::tuple<Ts...>> = (is_view<Ts> || ...);
template <class T>
inline constexpr bool is_view<T, std::enable_if_t<is_record<T>>> = is_view<FieldTypes<T>>;

inline std::string describe_column(asyncpool_result *result, std::size_t column) {
    asyncpool_column description{};
    check(result_column(result, column, &description));
    return "column " + std::to_string(column) + " (" + description.name + ")";
}

/// The message names the column and not the value, which may be a secret.
[[noreturn]] inline void throw_cell_error(asyncpool_result *result, std::size_t column,
                                          asyncpool_status status) {
    if (status != ASYNCPOOL_ERR_NULL && status != ASYNCPOOL_ERR_RANGE)
        throw_last_error(status);
    throw Error(status, describe_column(result, column) +
                            (status == ASYNCPOOL_ERR_NULL
                                 ? " is NULL; read it as a std::optional"
                                 : " contains a value that does not fit the requested type"));
}

template <class T> inline constexpr bool is_converted_optional = false;
template <class T> inline constexpr bool is_converted_optional<std::optional<T>> = has_from_sql<T>;

/// Returns a cell of the current row, or throws.
template <class T> T get_cell(asyncpool_result *result, std::size_t column) {
    if constexpr (has_from_sql<T>) {
        CellType<T> cell = get_cell<CellType<T>>(result, column);
        try {
            return Converter<T>::from_sql(std::move(cell));
        } catch (const Error &error) {
            throw Error(error.status(), describe_column(result, column) + ": " + error.what());
        }
    } else if constexpr (is_converted_optional<T>) {
        if (column < result_column_count(result) && result_is_null(result, column))
            return std::nullopt;
        return get_cell<typename T::value_type>(result, column);
    } else {
        T value{};
        const asyncpool_status status = read_cell(result, column, value);
        if (status != ASYNCPOOL_OK)
            throw_cell_error(result, column, status);
        return value;
    }
}

} // namespace detail
} // namespace apool

#endif
