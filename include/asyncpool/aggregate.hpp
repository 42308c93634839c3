// Access to the fields of a plain struct. Internal to these headers.

#ifndef ASYNCPOOL_AGGREGATE_HPP
#define ASYNCPOOL_AGGREGATE_HPP

#include <cstddef>
#include <cstdlib>
#include <tuple>
#include <type_traits>
#include <utility>

namespace apool::detail {

inline constexpr std::size_t max_field_count = 32;

template <std::size_t> struct AnyField {
    /// Never called, but Clang requires a definition for a type with internal linkage.
    template <class T> operator T() const { std::abort(); }
};

// GCC warns that a std::optional field prefers its own constructor, even though nothing is called.
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#endif
template <class T, class Indexes, class = void> inline constexpr bool accepts_fields = false;
template <class T, std::size_t... Index>
inline constexpr bool accepts_fields<T, std::index_sequence<Index...>,
                                     std::void_t<decltype(T{AnyField<Index>{}...})>> = true;
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

/// The largest number of initializers that T accepts, up to one more than max_field_count.
template <class T, std::size_t Count = max_field_count + 1> constexpr std::size_t count_fields() {
    if constexpr (Count == 0 || accepts_fields<T, std::make_index_sequence<Count>>)
        return Count;
    else
        return count_fields<T, Count - 1>();
}

/// Returns a tuple of references to the fields.
template <class T> auto tie_fields(const T &aggregate) {
    constexpr std::size_t field_count = count_fields<T>();
    if constexpr (field_count == 0 || field_count > max_field_count) {
        static_assert(sizeof(T) == 0, "a struct for a row must have 1 to 32 fields");
    }
#define ASYNCPOOL_TIE(count, ...)                                                                  \
    else if constexpr (field_count == count) {                                                     \
        const auto &[__VA_ARGS__] = aggregate;                                                     \
        return std::tie(__VA_ARGS__);                                                              \
    }
#define ASYNCPOOL_FIELDS(p) p##0, p##1, p##2, p##3, p##4, p##5, p##6, p##7
#define ASYNCPOOL_TIE_8(base, ...)                                                                 \
    ASYNCPOOL_TIE(base + 1, __VA_ARGS__)                                                           \
    ASYNCPOOL_TIE(base + 2, __VA_ARGS__, z1)                                                       \
    ASYNCPOOL_TIE(base + 3, __VA_ARGS__, z1, z2)                                                   \
    ASYNCPOOL_TIE(base + 4, __VA_ARGS__, z1, z2, z3)                                               \
    ASYNCPOOL_TIE(base + 5, __VA_ARGS__, z1, z2, z3, z4)                                           \
    ASYNCPOOL_TIE(base + 6, __VA_ARGS__, z1, z2, z3, z4, z5)                                       \
    ASYNCPOOL_TIE(base + 7, __VA_ARGS__, z1, z2, z3, z4, z5, z6)                                   \
    ASYNCPOOL_TIE(base + 8, __VA_ARGS__, z1, z2, z3, z4, z5, z6, z7)
    ASYNCPOOL_TIE_8(0, z0)
    ASYNCPOOL_TIE_8(8, ASYNCPOOL_FIELDS(a), z0)
    ASYNCPOOL_TIE_8(16, ASYNCPOOL_FIELDS(a), ASYNCPOOL_FIELDS(b), z0)
    ASYNCPOOL_TIE_8(24, ASYNCPOOL_FIELDS(a), ASYNCPOOL_FIELDS(b), ASYNCPOOL_FIELDS(c), z0)
#undef ASYNCPOOL_TIE_8
#undef ASYNCPOOL_FIELDS
#undef ASYNCPOOL_TIE
}

template <class... Fields> std::tuple<Fields...> to_field_types(std::tuple<const Fields &...>);

/// A tuple of the types of T's fields.
template <class T> using FieldTypes = decltype(to_field_types(tie_fields(std::declval<T>())));

} // namespace apool::detail

#endif
