// The test runner, and wrappers for the accessors whose names differ between hosts.
#pragma once

#include "AsyncCallbackProcessor.h"
#include "Config.h"
#include "DatabaseEnv.h"
#include "Log.h"

#include <functional>
#include <string>

/// Each test runs in its own process, on an empty database.
#define TEST(name)                                                                                 \
    static void name();                                                                            \
    static bool const name##_registered = RegisterTest(#name, name);                               \
    static void name()
#define CHECK(...) ((__VA_ARGS__) ? void() : FailTest(#__VA_ARGS__, __FILE__, __LINE__))

bool RegisterTest(char const* name, void (*test)());
[[noreturn]] void FailTest(char const* condition, char const* file, int line);

using Statement = PreparedStatement<CharacterDatabaseConnection>;
using Holder = SQLQueryHolder<CharacterDatabaseConnection>;

/// The value of ASYNCPOOL_TEST_`name`.
std::string GetTestSetting(std::string const& name);
std::string MakeConnectionString(std::string const& database = GetTestSetting("DATABASE"));

/// Runs `scripts/server.sh action` on the test's server.
void RunServerCommand(std::string const& action);

/// Runs `sql` without the drop-in, and returns the first cell, or "" if there are no rows.
std::string RunAdminQuery(std::string const& sql);

/// Opens CharacterDatabase and prepares `statements`, which are indexed from 0.
void OpenPool(std::vector<std::string> statements = {}, uint8 workers = 1);

/// Polls `condition` until it is true. Fails the test after one minute.
void WaitUntil(std::function<bool()> const& condition);

bool Contains(std::string const& text, std::string const& substring);
inline bool LogContains(std::string const& substring) { return Contains(GetLogText(), substring); }

/// Runs `gameCode` in a child process, which must abort, and returns the abort message.
std::string CaptureAbortReason(std::function<void()> const& gameCode);

template <typename Callback>
void WaitForCallback(Callback&& callback) {
    WaitUntil([&] { return callback.InvokeIfReady(); });
}

#ifdef HOST_azerothcore
template <typename T>
T GetValue(Field const& field) {
    return field.Get<T>();
}

template <typename T>
void SetParameter(Statement* statement, uint8 index, T const& value) {
    statement->SetData(index, value);
}
#else
template <typename T>
T GetValue(Field const& field);
template <typename T>
void SetParameter(Statement* statement, uint8 index, T const& value);

#define ACCESSORS(name, ...)                                                                       \
    template <>                                                                                    \
    inline __VA_ARGS__ GetValue(Field const& field) {                                              \
        return field.Get##name();                                                                  \
    }                                                                                              \
    template <>                                                                                    \
    inline void SetParameter(Statement* statement, uint8 index, __VA_ARGS__ const& value) {        \
        statement->set##name(index, value);                                                        \
    }
ACCESSORS(Bool, bool)
ACCESSORS(Int8, int8)
ACCESSORS(Int16, int16)
ACCESSORS(Int32, int32)
ACCESSORS(Int64, int64)
ACCESSORS(UInt8, uint8)
ACCESSORS(UInt16, uint16)
ACCESSORS(UInt32, uint32)
ACCESSORS(UInt64, uint64)
ACCESSORS(Float, float)
ACCESSORS(Double, double)
ACCESSORS(String, std::string)
ACCESSORS(StringView, std::string_view)
ACCESSORS(Binary, std::vector<uint8>)
#undef ACCESSORS
#endif

/// Returns the statement at `index`, with `values` as its parameters.
template <typename... Values>
Statement* BindStatement(uint32 index, Values const&... values) {
    Statement* const statement = CharacterDatabase.GetPreparedStatement(index);
    [[maybe_unused]] uint8 parameterIndex = 0;
    (SetParameter(statement, parameterIndex++, values), ...);
    return statement;
}
