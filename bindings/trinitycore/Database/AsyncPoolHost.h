// Adapters for the logging, configuration and abort functions of the host's common library.
#pragma once

#include <string>
#include <string_view>

namespace AsyncPool::Host {

#ifdef ASYNCPOOL_AZEROTHCORE
inline constexpr bool IsAzerothCore = true;
#else
inline constexpr bool IsAzerothCore = false;
#endif

#if defined(TRINITY_DEBUG) || defined(ACORE_DEBUG)
inline constexpr bool IsDebugBuild = true;
#else
inline constexpr bool IsDebugBuild = false;
#endif

enum class Level { Info, Warning, Error };

// The host's database appender ignores loggers with "sql" in their names, so logging to these
// cannot recursively submit a query.
inline constexpr char const* QueryLogger = "sql.sql";
inline constexpr char const* DriverLogger = "sql.driver";
inline constexpr char const* PerformanceLogger = "sql.performances";

// Not named Log: that would hide the host's class Log, which its logging macros refer to.
void WriteLog(char const* logger, Level level, std::string_view message);

/// Returns the value of `key` in the configuration file, or an empty string if it is absent.
std::string GetOptionalSetting(char const* key);

[[noreturn]] void Abort(std::string const& reason);

} // namespace AsyncPool::Host
