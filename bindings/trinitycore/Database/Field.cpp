// The conversions behind Field's getters, which preserve the numeric value. Each host keeps its own
// rule for NULL, for bool, and for a negative number read as unsigned.
#include "Field.h"

#include "AsyncPoolCursor.h"
#include "AsyncPoolHost.h"
#include "AsyncPoolStop.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>

using AsyncPool::Host::IsAzerothCore;

namespace {

template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
    T value{};
    auto const [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
        return std::nullopt;
    return value;
}

template <typename T>
std::string FormatNumber(T value) {
    char text[32];
    return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

/// Any value of int64 or uint64.
struct IntegerValue {
    static IntegerValue FromSigned(int64 value) { return {static_cast<uint64>(value), value < 0}; }

    bool IsInRange(int64 minimum, uint64 maximum) const {
        return Negative ? static_cast<int64>(Bits) >= minimum : Bits <= maximum;
    }

    /// Whether it fits the type that has the same width and the other signedness.
    bool FitsOppositeSignedness(int64 minimum, uint64 maximum) const {
        return minimum < 0 ? IsInRange(0, maximum * 2 + 1)
                           : IsInRange(~int64(maximum / 2), maximum / 2);
    }

    uint64 Bits = 0;
    bool Negative = false;
};

/// Returns the integer part of `value`, and whether the conversion is exact.
std::pair<IntegerValue, bool> TruncateToInteger(double value) {
    if (!(std::abs(value) < 0x1p63))
        return {IntegerValue{}, false};
    return {IntegerValue::FromSigned(static_cast<int64>(value)), std::trunc(value) == value};
}

std::pair<IntegerValue, bool> TruncateToInteger(std::string_view text) {
    // Parse as an integer where possible: a DECIMAL may have more digits than a double.
    std::size_t const pointIndex = text.find('.');
    if (pointIndex != text.npos && text.find_first_not_of('0', pointIndex + 1) == text.npos)
        text = text.substr(0, pointIndex);
    if (auto const value = ParseNumber<int64>(text))
        return {IntegerValue::FromSigned(*value), true};
    if (auto const value = ParseNumber<uint64>(text))
        return {IntegerValue{*value, false}, true};
    return TruncateToInteger(ParseNumber<double>(text).value_or(NAN));
}

bool MatchesAnyIgnoringCase(std::string_view text,
                            std::initializer_list<std::string_view> lowerCaseWords) {
    return std::any_of(lowerCaseWords.begin(), lowerCaseWords.end(), [text](std::string_view word) {
        return std::equal(text.begin(), text.end(), word.begin(), word.end(),
                          [](unsigned char a, char b) { return std::tolower(a) == b; });
    });
}

} // namespace

DatabaseFieldTypes Field::GetType() const {
    return _cursor ? _cursor->GetMetadata(_column).Type : DatabaseFieldTypes::Null;
}

uint64 Field::ToInteger(int64 minimum, uint64 maximum) const {
    if (IsNull())
        return 0;
    auto const [value, exact] =
        _kind == Kind::Integer         ? std::pair(IntegerValue::FromSigned(_integer), true)
        : _kind == Kind::LargeUnsigned ? std::pair(IntegerValue{_largeUnsigned, false}, true)
        : _kind == Kind::Real          ? TruncateToInteger(_real)
                                       : TruncateToInteger(GetText());
    if (exact && value.IsInRange(minimum, maximum))
        return value.Bits;

    // Game code reads -1 as an unsigned value with all bits set. In a text query, AzerothCore
    // allows that only for the *_dbc tables, and returns 0 for any other value that is out of
    // range.
    bool const strict = IsAzerothCore && _text;
    if (exact && value.FitsOppositeSignedness(minimum, maximum)) {
        if (!strict ||
            (maximum == std::numeric_limits<uint32>::max() &&
             std::string_view(_cursor->GetMetadata(_column).TableName).ends_with("_dbc")))
            return value.Bits;
    }
    _cursor->LogConversionError(_column, "an integer from " + FormatNumber(minimum) + " to " +
                                             FormatNumber(maximum));
    return strict && !value.IsInRange(minimum, maximum) ? 0 : value.Bits;
}

double Field::ToReal(bool singlePrecision) const {
    // AzerothCore reads NULL as 1 here, and its data may depend on that.
    double const fallback = IsAzerothCore ? 1 : 0;
    switch (_kind) {
    case Kind::Null:
        return fallback;
    case Kind::Integer:
        return static_cast<double>(_integer);
    case Kind::LargeUnsigned:
        return static_cast<double>(_largeUnsigned);
    case Kind::Real:
        return _real;
    case Kind::Text:
        break;
    }
    if (auto const value = singlePrecision ? ParseNumber<float>(GetText()) : std::nullopt)
        return *value;
    if (auto const value = ParseNumber<double>(GetText()))
        return *value;
    _cursor->LogConversionError(_column, "a number");
    return fallback;
}

bool Field::ToBool() const {
#if defined(ASYNCPOOL_TRINITYCORE)
    constexpr bool onlyOneIsTrue = true;
#else
    constexpr bool onlyOneIsTrue = false;
#endif
    if (!IsAzerothCore || !_text)
        return onlyOneIsTrue ? GetNumber<uint8>() == 1 : GetNumber<uint8>() != 0;

    if (_kind == Kind::Text && MatchesAnyIgnoringCase(GetText(), {"y", "yes", "on", "true"}))
        return true;
    if (_kind == Kind::Text && MatchesAnyIgnoringCase(GetText(), {"n", "no", "off", "false"}))
        return false;
    return ToInteger(0, 1) == 1;
}

std::string_view Field::ToText() const {
    switch (_kind) {
    case Kind::Integer:
        return _cursor->StoreText(FormatNumber(_integer));
    case Kind::LargeUnsigned:
        return _cursor->StoreText(FormatNumber(_largeUnsigned));
    case Kind::Real:
        return _cursor->StoreText(GetType() == DatabaseFieldTypes::Float
                                      ? FormatNumber(static_cast<float>(_real))
                                      : FormatNumber(_real));
    default:
        return {};
    }
}

void Field::CopyFixedSize(uint8* destination, std::size_t size) const {
    // These are salts, verifiers and session keys: no fallback value would be safe.
    std::string_view const bytes = GetText();
    if (IsNull() || bytes.size() != size)
        AsyncPool::DrainAndAbort((_cursor ? _cursor->DescribeColumn(_column) : "A field") +
                                 " contains " +
                                 (IsNull() ? "NULL" : FormatNumber(bytes.size()) + " bytes") +
                                 ", expected " + FormatNumber(size) + " bytes.");
    std::memcpy(destination, bytes.data(), size);
}

#ifndef ASYNCPOOL_AZEROTHCORE
SystemTimePoint Field::GetDate() const {
    namespace chrono = std::chrono;
    if (IsNull())
        return SystemTimePoint::min();

    int year = 0;
    unsigned month = 0, day = 0, hour = 0, minute = 0, second = 0;
    char fraction[7] = "";
    std::sscanf(GetCString(), "%4d-%2u-%2u %2u:%2u:%2u.%6[0-9]", &year, &month, &day, &hour,
                &minute, &second, fraction);
    std::replace(fraction, fraction + 6, '\0', '0');

    auto const date = chrono::year(year) / chrono::month(month) / chrono::day(day);
    if (!date.ok()) {
        if (GetType() != DatabaseFieldTypes::Date) // Otherwise it is MySQL's zero date.
            _cursor->LogConversionError(_column, "a date");
        return SystemTimePoint::min();
    }
    // With nanosecond resolution, the clock's range is limited to the years 1677 to 2262.
    chrono::sys_days const midnight(date);
    if (midnight < chrono::ceil<chrono::days>(SystemTimePoint::min()))
        return SystemTimePoint::min();
    if (midnight >= chrono::floor<chrono::days>(SystemTimePoint::max()))
        return SystemTimePoint::max();
    return midnight + chrono::hours(hour) + chrono::minutes(minute) + chrono::seconds(second) +
           chrono::microseconds(ParseNumber<int>(fraction).value_or(0));
}
#endif
