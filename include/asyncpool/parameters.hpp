// Parameters that are more than one value: names, lists, rows and converted types.

#ifndef ASYNCPOOL_PARAMETERS_HPP
#define ASYNCPOOL_PARAMETERS_HPP

#include "chrono.hpp"

#include <array>
#include <iterator>

namespace apool {

/// From named(). It refers to its arguments.
template <class T> struct Named {
    std::string_view name;
    const T &value;
};

/// The parameter for `:name` or `@name`.
template <class T> Named<T> named(std::string_view name, const T &value) noexcept {
    return {name, value};
}

namespace detail {

template <class T> inline constexpr bool is_named = false;
template <class T> inline constexpr bool is_named<Named<T>> = true;

template <class T, class = void> inline constexpr bool is_range = false;
template <class T>
inline constexpr bool is_range<T, std::void_t<decltype(std::begin(std::declval<T &>()))>> = true;

template <class T, class = void> inline constexpr bool is_forward_range = false;
template <class T>
inline constexpr bool is_forward_range<
    T, std::enable_if_t<std::is_base_of_v<std::forward_iterator_tag,
                                          typename std::iterator_traits<decltype(std::begin(
                                              std::declval<T &>()))>::iterator_category>>> = true;

template <class T, class = void> inline constexpr bool is_tuple = false;
template <class T>
inline constexpr bool is_tuple<T, std::void_t<decltype(std::tuple_size<T>::value)>> = true;

template <class T, class = void> inline constexpr bool is_byte_range = false;
template <class T>
inline constexpr bool is_byte_range<T,
                                    std::void_t<decltype(std::data(std::declval<const T &>()))>> =
    std::is_convertible_v<decltype(std::data(std::declval<const T &>())), const unsigned char *> ||
    std::is_convertible_v<decltype(std::data(std::declval<const T &>())), const std::byte *>;

template <class T>
inline constexpr bool is_text = std::is_convertible_v<const T &, std::string_view>;

/// Converts parameters to Values, and owns what those refer to. A plain value needs no allocation.
class ParameterBinder {
public:
    /// Writes the name, if there is one, and the value at `output`, and advances it.
    template <class T> void write_parameter(const T &param, Value *&output) {
        if constexpr (is_named<T>) {
            *output++ = make_bytes_value(ASYNCPOOL_TYPE_NAME, param.name.data(), param.name.size());
            *output++ = bind_value(param.value);
        } else {
            *output++ = bind_value(param);
        }
    }

private:
    template <class T> Value bind_value(const T &value) {
        if constexpr (has_to_sql<T>) {
            return bind_temporary(Converter<T>::to_sql(value));
        } else if constexpr (is_optional<T>) {
            return value ? bind_value(*value) : to_value(nullptr);
        } else if constexpr (is_text<T>) {
            return to_value(value);
        } else if constexpr (is_byte_range<T>) {
            return to_value(Blob{std::data(value), std::size(value)});
        } else if constexpr (is_range<const T>) {
            return bind_range(value);
        } else if constexpr (is_range<T>) {
            // A view such as std::views::filter cannot be iterated while it is const.
            return bind_range(retain(T(value)));
        } else if constexpr (is_tuple<T>) {
            const auto bind_row = [this](const auto &...fields) {
                return bind_list({this->bind_value(fields)...});
            };
            return std::apply(bind_row, value);
        } else if constexpr (is_record<T>) {
            return bind_value(tie_fields(value));
        } else {
            return to_value(value);
        }
    }

    template <class T> Value bind_temporary(T value) {
        if constexpr (std::is_arithmetic_v<T>)
            return to_value(value);
        else
            return bind_value(retain(std::move(value)));
    }

    template <class Range> Value bind_range(Range &range) {
        std::vector<Value> values;
        for (auto &&element : range) {
            // An input iterator may return a reference to a value that it then overwrites.
            using Element = decltype(element);
            if constexpr (std::is_lvalue_reference_v<Element> && is_forward_range<Range>)
                values.push_back(bind_value(element));
            else
                values.push_back(bind_temporary(std::forward<Element>(element)));
        }
        return bind_list(std::move(values));
    }

    Value bind_list(std::vector<Value> values) {
        const std::vector<Value> &list = retain(std::move(values));
        return {ASYNCPOOL_TYPE_LIST, 0, 0, 0.0, reinterpret_cast<const char *>(list.data()),
                list.size()};
    }

    template <class T> T &retain(T value) {
        const auto retained = std::make_shared<T>(std::move(value));
        temporaries_.push_back(retained);
        return *retained;
    }

    std::vector<std::shared_ptr<void>> temporaries_;
};

} // namespace detail
} // namespace apool

#endif
