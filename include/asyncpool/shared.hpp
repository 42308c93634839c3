// One pool per database for the whole process, looked up by name and opened on first use.

#ifndef ASYNCPOOL_SHARED_HPP
#define ASYNCPOOL_SHARED_HPP

#include "pool.hpp"

#include <cstdlib>
#include <map>

namespace apool {
namespace detail {

class SharedPool {
public:
    explicit SharedPool(Options options) : options_(std::move(options)) {}

    /// Holds only its own lock while it connects, so a slow server delays no other pool.
    Pool &open() {
        if (Pool *pool = get_if_open())
            return *pool;
        const std::lock_guard<std::mutex> lock(open_mutex_);
        if (!pool_)
            open_pool_ = &pool_.emplace(options_);
        return *pool_;
    }

    Pool *get_if_open() const noexcept { return open_pool_; }

private:
    Options options_;
    std::mutex open_mutex_;
    std::optional<Pool> pool_;
    std::atomic<Pool *> open_pool_{nullptr};
};

/// Entries are never removed, so a reference to one stays valid without the lock.
struct Registry {
    std::mutex mutex;
    std::map<std::string, SharedPool, std::less<>> pools;

    std::vector<Pool *> get_open_pools() {
        const std::lock_guard<std::mutex> lock(mutex);
        std::vector<Pool *> open_pools;
        for (const auto &entry : pools)
            if (Pool *pool = entry.second.get_if_open())
                open_pools.push_back(pool);
        return open_pools;
    }
};

/// Never destroyed, since a static object's destructor may still use a pool.
ASYNCPOOL_PROCESS_WIDE inline Registry &get_registry() {
    static Registry *const instance = [] {
        std::atexit([] {
            // Drain the queues without running callbacks, whose captures may be dangling by now.
            const ExceptionCollector drop_callbacks(false);
            for (Pool *pool : get_registry().get_open_pools())
                pool_shutdown(pool->raw(), implicit_close_timeout.raw());
        });
        return new Registry;
    }();
    return *instance;
}

} // namespace detail

/// Registers `options` under `name`, without connecting. Throws if `name` is already defined.
inline void define_shared(const std::string &name, Options options) {
    detail::Registry &registry = detail::get_registry();
    const std::lock_guard<std::mutex> lock(registry.mutex);
    if (!registry.pools.try_emplace(name, std::move(options)).second)
        throw Error(ASYNCPOOL_ERR_MISUSE, "the shared pool \"" + name + "\" is already defined");
}

inline void define_shared(const std::string &name, detail::CString options) {
    define_shared(name, Options(options));
}

/// Returns the pool called `name`, valid until the process exits. The first call connects; if that
/// fails it throws, and the next call tries again.
inline Pool &shared(std::string_view name) {
    detail::Registry &registry = detail::get_registry();
    std::unique_lock<std::mutex> lock(registry.mutex);
    const auto entry = registry.pools.find(name);
    if (entry == registry.pools.end())
        throw Error(ASYNCPOOL_ERR_ARGUMENT, "the shared pool \"" + std::string(name) +
                                                "\" is not defined; call define_shared() first");
    lock.unlock();
    return entry->second.open();
}
} // namespace apool

#endif
