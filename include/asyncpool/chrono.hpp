// std::chrono values as DATE, DATETIME and TIME.

#ifndef ASYNCPOOL_CHRONO_HPP
#define ASYNCPOOL_CHRONO_HPP

#include "value.hpp"

#include <cstdio>

namespace apool {
namespace detail {

using Microseconds = std::chrono::duration<std::int64_t, std::micro>;
using Days = std::chrono::duration<std::int64_t, std::ratio<86400>>;

/// Days since 1970-01-01 in the proleptic Gregorian calendar. `year` is at least 1.
constexpr std::int64_t count_days(std::int64_t year, std::int64_t month, std::int64_t day) {
    // In a year that starts in March, the leap day is last.
    const std::int64_t years = year - (month <= 2), months = (month + 9) % 12;
    return 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day -
           719469;
}

[[noreturn]] inline void throw_time_error(const char *message) {
    throw Error(ASYNCPOOL_ERR_RANGE, message);
}

/// Rounds down, since the server stores no finer unit.
template <class Duration> Microseconds to_microseconds(Duration duration) {
    const double seconds = std::chrono::duration<double>(duration).count();
    if (!(seconds > -1e12 && seconds < 1e12))
        throw_time_error("the time is out of range");
    return std::chrono::floor<Microseconds>(duration);
}

template <class Duration> Duration from_microseconds(Microseconds microseconds) {
    if constexpr (!std::chrono::treat_as_floating_point_v<typename Duration::rep>) {
        using Seconds = std::chrono::duration<double>;
        if (Seconds(microseconds) > Seconds((Duration::max)()) ||
            Seconds(microseconds) < Seconds((Duration::min)()) ||
            std::chrono::duration_cast<Duration>(microseconds) != microseconds)
            throw_time_error("the requested type cannot represent the time exactly");
    }
    return std::chrono::duration_cast<Duration>(microseconds);
}

inline std::string format_time(Microseconds time) {
    const long long count = time.count() < 0 ? -time.count() : time.count();
    const long long seconds = count / 1000000, fraction = count % 1000000;
    char text[64];
    const int length = std::snprintf(text, sizeof text, "%s%02lld:%02lld:%02lld.%06lld",
                                     time.count() < 0 ? "-" : "", seconds / 3600, seconds / 60 % 60,
                                     seconds % 60, fraction);
    return {text, static_cast<std::size_t>(fraction == 0 ? length - 7 : length)};
}

inline std::string format_date(Days date) {
    const std::int64_t days = date.count();
    if (days < count_days(1, 1, 1) || days > count_days(9999, 12, 31))
        throw_time_error("the year is not between 1 and 9999");
    int year = static_cast<int>(1 + (days - count_days(1, 1, 1)) / 366), month = 12;
    while (count_days(year + 1, 1, 1) <= days)
        ++year;
    while (count_days(year, month, 1) > days)
        --month;
    char text[48];
    std::snprintf(text, sizeof text, "%04d-%02d-%02d", year, month,
                  static_cast<int>(days - count_days(year, month, 1) + 1));
    return text;
}

/// Removes `separator`, unless that is 0, and the 1 to 6 digits after it from the start of `text`.
inline std::int64_t take_number(std::string_view &text, char separator) {
    const std::size_t start = separator != 0;
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789", start));
    if (digits.size() <= start || digits.size() > start + 6 || (separator && text[0] != separator))
        throw_time_error("the value is not a date or time of the requested kind");
    std::int64_t number = 0;
    for (const char digit : digits.substr(start))
        number = 10 * number + (digit - '0');
    text.remove_prefix(digits.size());
    return number;
}

/// Parses `separator` hh:mm:ss, with an optional fraction.
inline Microseconds parse_time(std::string_view text, char separator) {
    std::int64_t seconds = take_number(text, separator) * 3600;
    seconds += take_number(text, ':') * 60;
    seconds += take_number(text, ':');
    std::int64_t fraction = 0;
    if (std::size_t length = text.size(); length > 0)
        for (fraction = take_number(text, '.'); length < 7; ++length)
            fraction *= 10;
    if (!text.empty())
        throw_time_error("the time is followed by other text");
    return Microseconds(seconds * 1000000 + fraction);
}

inline Microseconds parse_date_time(std::string_view text) {
    const std::int64_t year = take_number(text, 0);
    const std::int64_t month = take_number(text, '-');
    const std::int64_t day = take_number(text, '-');
    if (year < 1 || year > 9999 || month < 1 || month > 12 || day < 1 ||
        count_days(year, month, day) >= count_days(year + month / 12, month % 12 + 1, 1))
        throw_time_error("the value is a zero date or an invalid date");
    return Days(count_days(year, month, day)) +
           (text.empty() ? Microseconds(0) : parse_time(text, ' '));
}

template <class TimePoint> struct TimePointConverter {
    static std::string to_sql(TimePoint time_point) {
        const Microseconds time = to_microseconds(time_point.time_since_epoch());
        const Days date = std::chrono::floor<Days>(time);
        if constexpr (std::ratio_greater_equal_v<typename TimePoint::period, Days::period>)
            return format_date(date);
        else
            return format_date(date) + ' ' + format_time(time - date);
    }

    static TimePoint from_sql(std::string_view text) {
        return TimePoint(from_microseconds<typename TimePoint::duration>(parse_date_time(text)));
    }
};

} // namespace detail

template <class Rep, class Period> struct Converter<std::chrono::duration<Rep, Period>> {
    using Duration = std::chrono::duration<Rep, Period>;

    static std::string to_sql(Duration duration) {
        return detail::format_time(detail::to_microseconds(duration));
    }

    static Duration from_sql(std::string_view text) {
        const bool is_negative = !text.empty() && text[0] == '-';
        const detail::Microseconds time = detail::parse_time(text, is_negative ? '-' : 0);
        return detail::from_microseconds<Duration>(is_negative ? -time : time);
    }
};

template <class Duration>
struct Converter<std::chrono::time_point<std::chrono::system_clock, Duration>>
    : detail::TimePointConverter<std::chrono::time_point<std::chrono::system_clock, Duration>> {};

#if __cplusplus >= 202002L || (defined(_MSVC_LANG) && _MSVC_LANG >= 202002L)

template <class Duration>
struct Converter<std::chrono::local_time<Duration>>
    : detail::TimePointConverter<std::chrono::local_time<Duration>> {};

template <> struct Converter<std::chrono::year_month_day> {
    static std::chrono::sys_days to_sql(std::chrono::year_month_day date) {
        if (!date.ok())
            detail::throw_time_error("the date is invalid");
        return date;
    }

    static std::chrono::year_month_day from_sql(std::chrono::sys_days date) { return date; }
};

#endif

} // namespace apool

#endif
