// A statement's index and the values for its placeholders.
#pragma once

#include "AsyncPoolFwd.h"
#include "Duration.h"

#include <array>
#include <chrono>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

struct PreparedStatementData {
    /// A parameter that is never set is sent as 0.
    std::variant<int64, uint64, float, double, std::string, std::vector<uint8>, std::nullptr_t>
        data;
};

class ASYNCPOOL_HOST_API PreparedStatementBase {
public:
    PreparedStatementBase(uint32 index, uint8 parameterCount);
    PreparedStatementBase(PreparedStatementBase const&) = delete;
    PreparedStatementBase& operator=(PreparedStatementBase const&) = delete;
    virtual ~PreparedStatementBase();

    uint32 GetIndex() const { return _index; }
    std::vector<PreparedStatementData> const& GetParameters() const { return _parameters; }

#ifdef ASYNCPOOL_AZEROTHCORE
    template <typename T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>, int> = 0>
    void SetData(uint8 index, T value) {
        if constexpr (std::is_enum_v<T>)
            SetData(index, static_cast<std::underlying_type_t<T>>(value));
        else if constexpr (std::is_floating_point_v<T>)
            BindReal(index, value);
        else if constexpr (std::is_signed_v<T>)
            BindSigned(index, value);
        else
            BindUnsigned(index, value);
    }
    void SetData(uint8 index, std::nullptr_t = nullptr) { BindNull(index); }
    void SetData(uint8 index, std::string_view value) { BindText(index, value); }
    void SetData(uint8 index, std::span<uint8 const> value) { BindBytes(index, value); }

    template <typename Rep, typename Period>
    void SetData(uint8 index, std::chrono::duration<Rep, Period> value, bool asUInt32 = true) {
        if (asUInt32)
            SetData(index, static_cast<uint32>(value.count()));
        else
            SetData(index, value.count());
    }

    template <typename... Args>
    void SetArguments(Args&&... args) {
        [[maybe_unused]] uint8 index = 0;
        (SetData(index++, args), ...);
    }
#else
    void setNull(uint8 index) { BindNull(index); }
    void setBool(uint8 index, bool value) { BindUnsigned(index, value); }
    void setUInt8(uint8 index, uint8 value) { BindUnsigned(index, value); }
    void setUInt16(uint8 index, uint16 value) { BindUnsigned(index, value); }
    void setUInt32(uint8 index, uint32 value) { BindUnsigned(index, value); }
    void setUInt64(uint8 index, uint64 value) { BindUnsigned(index, value); }
    void setInt8(uint8 index, int8 value) { BindSigned(index, value); }
    void setInt16(uint8 index, int16 value) { BindSigned(index, value); }
    void setInt32(uint8 index, int32 value) { BindSigned(index, value); }
    void setInt64(uint8 index, int64 value) { BindSigned(index, value); }
    void setFloat(uint8 index, float value) { BindReal(index, value); }
    void setDouble(uint8 index, double value) { BindReal(index, value); }
    void setString(uint8 index, std::string_view value) { BindText(index, value); }
    void setStringView(uint8 index, std::string_view value) { BindText(index, value); }
    void setBinary(uint8 index, std::span<uint8 const> value) { BindBytes(index, value); }
    /// Sent as the time in UTC.
    void setDate(uint8 index, SystemTimePoint value);
#endif

private:
    void BindNull(uint8 index);
    void BindSigned(uint8 index, int64 value);
    void BindUnsigned(uint8 index, uint64 value);
    void BindReal(uint8 index, float value);
    void BindReal(uint8 index, double value);
    void BindText(uint8 index, std::string_view value);
    void BindBytes(uint8 index, std::span<uint8 const> value);
    PreparedStatementData& GetParameter(uint8 index);

    uint32 _index;
    std::vector<PreparedStatementData> _parameters;
};

/// T prevents passing a statement to another database's pool.
template <typename T>
class PreparedStatement : public PreparedStatementBase {
public:
    using PreparedStatementBase::PreparedStatementBase;
};
