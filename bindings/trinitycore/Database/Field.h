// One value of a row. It is valid for the lifetime of its result.
#pragma once

#include "AsyncPoolFwd.h"
#include "Duration.h"

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#ifdef ASYNCPOOL_AZEROTHCORE
using Binary = std::vector<uint8>;

enum class DatabaseFieldTypes : uint8 {
    Null,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    Decimal,
    Date,
    Binary
};
#else
enum class DatabaseFieldTypes : uint8 {
    Null,
    UInt8,
    Int8,
    UInt16,
    Int16,
    UInt32,
    Int32,
    UInt64,
    Int64,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    Binary
};
#endif

struct QueryResultFieldMetadata {
#ifdef ASYNCPOOL_AZEROTHCORE
    using Text = std::string;
#else
    using Text = char const*;
#endif

    Text TableName{};
    Text TableAlias{};
    Text Name{};
    Text Alias{};
    Text TypeName{};
    uint32 Index = 0;
    DatabaseFieldTypes Type = DatabaseFieldTypes::Null;
};

class ASYNCPOOL_HOST_API Field {
public:
    bool IsNull() const { return _kind == Kind::Null; }
    DatabaseFieldTypes GetType() const;

#ifdef ASYNCPOOL_AZEROTHCORE
    /// T is a number, a string, a string_view, Binary or a duration.
    template <typename T>
    T Get([[maybe_unused]] bool durationAsUInt32 = true) const {
        if constexpr (std::is_same_v<T, bool>)
            return ToBool();
        else if constexpr (std::is_arithmetic_v<T>)
            return GetNumber<T>();
        else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>)
            return T(GetText());
        else if constexpr (std::is_same_v<T, Binary>)
            return Binary(GetBytes().begin(), GetBytes().end());
        else
            return T(static_cast<typename T::rep>(durationAsUInt32 ? GetNumber<uint32>()
                                                                   : GetNumber<uint64>()));
    }

    template <typename T, std::size_t Size>
    std::array<uint8, Size> Get() const {
        static_assert(std::is_same_v<T, Binary>);
        return GetArray<Size>();
    }
#else
    bool GetBool() const { return ToBool(); }
    uint8 GetUInt8() const { return GetNumber<uint8>(); }
    uint16 GetUInt16() const { return GetNumber<uint16>(); }
    uint32 GetUInt32() const { return GetNumber<uint32>(); }
    uint64 GetUInt64() const { return GetNumber<uint64>(); }
    int8 GetInt8() const { return GetNumber<int8>(); }
    int16 GetInt16() const { return GetNumber<int16>(); }
    int32 GetInt32() const { return GetNumber<int32>(); }
    int64 GetInt64() const { return GetNumber<int64>(); }
    float GetFloat() const { return GetNumber<float>(); }
    double GetDouble() const { return GetNumber<double>(); }
    /// Reads the value as a time in UTC.
    SystemTimePoint GetDate() const;
    /// Null for SQL NULL.
    char const* GetCString() const { return GetText().data(); }
    std::string GetString() const { return std::string(GetText()); }
    std::string_view GetStringView() const { return GetText(); }
    std::vector<uint8> GetBinary() const { return {GetBytes().begin(), GetBytes().end()}; }
    std::span<uint8 const> GetBinaryView() const { return GetBytes(); }

    template <std::size_t Size>
    std::array<uint8, Size> GetBinary() const {
        return GetArray<Size>();
    }

    // Templates, so that a translation unit instantiates only those that it uses.
#define ASYNCPOOL_OR_NULL(name, ...)                                                               \
    template <typename Value = __VA_ARGS__>                                                        \
    std::optional<Value> Get##name##OrNull() const {                                               \
        return IsNull() ? std::optional<Value>() : std::optional<Value>(Get##name());              \
    }
    ASYNCPOOL_OR_NULL(Bool, bool)
    ASYNCPOOL_OR_NULL(UInt8, uint8)
    ASYNCPOOL_OR_NULL(UInt16, uint16)
    ASYNCPOOL_OR_NULL(UInt32, uint32)
    ASYNCPOOL_OR_NULL(UInt64, uint64)
    ASYNCPOOL_OR_NULL(Int8, int8)
    ASYNCPOOL_OR_NULL(Int16, int16)
    ASYNCPOOL_OR_NULL(Int32, int32)
    ASYNCPOOL_OR_NULL(Int64, int64)
    ASYNCPOOL_OR_NULL(Float, float)
    ASYNCPOOL_OR_NULL(Double, double)
    ASYNCPOOL_OR_NULL(Date, SystemTimePoint)
    ASYNCPOOL_OR_NULL(String, std::string)
    ASYNCPOOL_OR_NULL(StringView, std::string_view)
    ASYNCPOOL_OR_NULL(Binary, std::vector<uint8>)
    ASYNCPOOL_OR_NULL(BinaryView, std::span<uint8 const>)
#undef ASYNCPOOL_OR_NULL

    template <std::size_t Size>
    std::optional<std::array<uint8, Size>> GetBinaryOrNull() const {
        return IsNull() ? std::nullopt : std::optional(GetArray<Size>());
    }
#endif

private:
    friend class AsyncPool::Cursor;

    /// The stored representation. `LargeUnsigned` is an integer above the range of int64.
    enum class Kind : uint8 { Null, Text, Integer, LargeUnsigned, Real };

    template <typename T>
    T GetNumber() const {
        if constexpr (std::is_floating_point_v<T>) {
            if (_kind == Kind::Real)
                return static_cast<T>(_real);
            return static_cast<T>(ToReal(std::is_same_v<T, float>));
        } else {
            T const value = static_cast<T>(_integer);
            if (_kind == Kind::Integer && static_cast<int64>(value) == _integer &&
                (std::is_signed_v<T> || _integer >= 0))
                return value;
            return static_cast<T>(
                ToInteger((std::numeric_limits<T>::min)(), (std::numeric_limits<T>::max)()));
        }
    }

    std::string_view GetText() const { return _text ? std::string_view(_text, _length) : ToText(); }

    std::span<uint8 const> GetBytes() const {
        std::string_view const text = GetText();
        return {reinterpret_cast<uint8 const*>(text.data()), text.size()};
    }

    template <std::size_t Size>
    std::array<uint8, Size> GetArray() const {
        std::array<uint8, Size> bytes;
        CopyFixedSize(bytes.data(), Size);
        return bytes;
    }

    // The conversions that need more than a cast.
    bool ToBool() const;
    uint64 ToInteger(int64 minimum, uint64 maximum) const;
    double ToReal(bool singlePrecision) const;
    std::string_view ToText() const;
    void CopyFixedSize(uint8* destination, std::size_t size) const;

    union {
        int64 _integer = 0;
        uint64 _largeUnsigned;
        double _real;
    };
    /// NUL-terminated. Null for SQL NULL, and for a number that the server sent in binary.
    char const* _text = nullptr;
    AsyncPool::Cursor* _cursor = nullptr;
    uint32 _length = 0;
    uint16 _column = 0;
    Kind _kind = Kind::Null;
};
