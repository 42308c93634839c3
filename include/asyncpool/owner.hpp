// Callbacks bound to the lifetime of an object.

#ifndef ASYNCPOOL_OWNER_HPP
#define ASYNCPOOL_OWNER_HPP

#include "pool.hpp"

namespace apool {

/// Queues jobs on behalf of a player, a script or the like. Their callbacks run in Pool::poll().
/// Destroying the owner drops those that have not started, withdraws its reads and rolls back its
/// interactive transactions; its other jobs still run. It does not wait for a running callback, so
/// destroy it on the thread that polls. It may outlive the pool.
class Owner {
public:
    explicit Owner(Pool &pool) : core_(pool.core_), id_(pool.core().next_owner_id++) {}
    Owner(Owner &&) noexcept = default;

    Owner &operator=(Owner &&other) noexcept {
        if (this != &other) {
            cancel_all();
            core_ = std::move(other.core_);
            id_ = other.id_;
        }
        return *this;
    }

    ~Owner() { cancel_all(); }

    /// `async_query(sql, params..., callback)`
    template <class... Args> JobId async_query(Sql sql, Args &&...args) {
        static_assert((detail::is_callback<Args> || ...), "the last argument must be a callback");
        return detail::split_callback(
            [&](auto callback, const auto &...params) {
                return detail::submit_owned(core(), detail::SingleJob(core(), sql, params...), id_,
                                            std::move(callback));
            },
            std::forward<Args>(args)...);
    }

    template <class F> JobId submit(detail::JobRef job, F callback) {
        return detail::submit_owned(core(), job, id_, std::move(callback));
    }

    [[nodiscard]] InteractiveTransaction begin_transaction() { return {core_, id_}; }

    /// Drops the callbacks, destroys their captures on this thread, and returns their count. The
    /// owner stays usable.
    std::size_t cancel_all() noexcept { return core_ ? pool_drop_owner(core_->pool, id_) : 0; }

    /// The owner id passed to pool_submit_owned().
    std::uint64_t raw() const noexcept { return id_; }

private:
    detail::Core &core() const { return detail::get_core(core_); }

    std::shared_ptr<detail::Core> core_;
    std::uint64_t id_;
};

} // namespace apool

#endif
