// Aborts the server without losing its queued writes.
#pragma once

#include <cstdint>
#include <string>

struct asyncpool;

namespace AsyncPool {

/// Adds `pool` to, or removes it from, the pools that DrainAndAbort() drains.
void RegisterPool(asyncpool* pool, std::uint32_t closeTimeoutMs);
void UnregisterPool(asyncpool* pool);

/// Logs `reason`, drains every pool and aborts. A later caller blocks until the process exits.
[[noreturn]] void DrainAndAbort(std::string const& reason);

/// Runs DrainAndAbort() on a new thread. For pool threads, which cannot wait for their own queue.
void DrainAndAbortAsync(std::string reason);

/// Never returns once DrainAndAbort() has started. The pools then reject jobs, and game code must
/// not treat a rejection as an empty result.
void BlockIfAborting();

} // namespace AsyncPool
