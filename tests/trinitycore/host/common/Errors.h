#pragma once

#include <string>

/// Writes `reason` to `AbortReasonDescriptor` and exits with `AbortExitCode`.
[[noreturn]] void AbortProcess(std::string const& reason);
inline constexpr int AbortExitCode = 42;
inline int AbortReasonDescriptor = 2;

#ifdef HOST_azerothcore
#define ABORT(format, reason) AbortProcess(reason)
#else
#define ABORT_MSG(format, reason) AbortProcess(reason)
#endif
