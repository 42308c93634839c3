#include "PreparedStatement.h"

#include "AsyncPoolStop.h"

#include <cstdio>

PreparedStatementBase::PreparedStatementBase(uint32 index, uint8 parameterCount)
    : _index(index), _parameters(parameterCount) {}

PreparedStatementBase::~PreparedStatementBase() = default;

PreparedStatementData& PreparedStatementBase::GetParameter(uint8 index) {
    if (index >= _parameters.size())
        AsyncPool::DrainAndAbort("Parameter index " + std::to_string(index) +
                                 " is out of range for statement " + std::to_string(_index) +
                                 ": the parameter count is " + std::to_string(_parameters.size()) +
                                 ".");
    return _parameters[index];
}

void PreparedStatementBase::BindNull(uint8 index) { GetParameter(index).data = nullptr; }

void PreparedStatementBase::BindSigned(uint8 index, int64 value) {
    GetParameter(index).data = value;
}

void PreparedStatementBase::BindUnsigned(uint8 index, uint64 value) {
    GetParameter(index).data = value;
}

void PreparedStatementBase::BindReal(uint8 index, float value) { GetParameter(index).data = value; }

void PreparedStatementBase::BindReal(uint8 index, double value) {
    GetParameter(index).data = value;
}

void PreparedStatementBase::BindText(uint8 index, std::string_view value) {
    GetParameter(index).data = std::string(value);
}

void PreparedStatementBase::BindBytes(uint8 index, std::span<uint8 const> value) {
    GetParameter(index).data = std::vector<uint8>(value.begin(), value.end());
}

#ifndef ASYNCPOOL_AZEROTHCORE
void PreparedStatementBase::setDate(uint8 index, SystemTimePoint value) {
    namespace chrono = std::chrono;
    auto const midnight = chrono::floor<chrono::days>(value);
    chrono::year_month_day const date(midnight);
    chrono::hh_mm_ss const time(chrono::floor<chrono::microseconds>(value - midnight));

    char text[80];
    std::snprintf(text, sizeof(text), "%04d-%02u-%02u %02d:%02d:%02d.%06d", int(date.year()),
                  unsigned(date.month()), unsigned(date.day()), int(time.hours().count()),
                  int(time.minutes().count()), int(time.seconds().count()),
                  int(time.subseconds().count()));
    BindText(index, text);
}
#endif
