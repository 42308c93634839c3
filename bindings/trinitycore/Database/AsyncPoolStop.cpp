#include "AsyncPoolStop.h"

#include "AsyncPoolHost.h"

#include <asyncpool.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

namespace AsyncPool {
namespace {

struct PoolRegistry {
    /// DrainAndAbort() locks this and never unlocks it.
    std::mutex Mutex;
    std::map<asyncpool*, std::uint32_t> CloseTimeouts;
};

/// Never destroyed, since the host's pools are globals whose destructors use the registry.
PoolRegistry& GetPoolRegistry() {
    static PoolRegistry& registry = *new PoolRegistry;
    return registry;
}

/// At exit the host's logger is destroyed before its pools, which may still be draining.
void RemoveLogCallbacks() {
    std::lock_guard const lock(GetPoolRegistry().Mutex);
    for (auto const& entry : GetPoolRegistry().CloseTimeouts)
        pool_set_log(entry.first, nullptr, nullptr, 0);
}

} // namespace

void RegisterPool(asyncpool* pool, std::uint32_t closeTimeoutMs) {
    // The logger is already constructed, so the exit handler runs before its destructor.
    [[maybe_unused]] static int const registered = std::atexit(RemoveLogCallbacks);
    std::lock_guard const lock(GetPoolRegistry().Mutex);
    GetPoolRegistry().CloseTimeouts[pool] = closeTimeoutMs;
}

void UnregisterPool(asyncpool* pool) {
    std::lock_guard const lock(GetPoolRegistry().Mutex);
    GetPoolRegistry().CloseTimeouts.erase(pool);
}

void DrainAndAbort(std::string const& reason) {
    std::lock_guard const lock(GetPoolRegistry().Mutex);
    Host::WriteLog(Host::QueryLogger, Host::Level::Error,
                   reason + " The server will abort after draining its queued writes.");
    for (auto const& [pool, timeoutMs] : GetPoolRegistry().CloseTimeouts)
        pool_shutdown(pool, timeoutMs);
    Host::Abort(reason);
}

void DrainAndAbortAsync(std::string reason) {
    static std::atomic<bool> started = false;
    if (!started.exchange(true))
        std::thread([reason = std::move(reason)] { DrainAndAbort(reason); }).detach();
}

void BlockIfAborting() { std::lock_guard const lock(GetPoolRegistry().Mutex); }

} // namespace AsyncPool
