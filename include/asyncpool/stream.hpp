// A streamed read that never blocks the main loop.

#ifndef ASYNCPOOL_STREAM_HPP
#define ASYNCPOOL_STREAM_HPP

#include "awaitable.hpp"

namespace apool {

/// From Pool::open_stream(). Each request yields one Result: a chunk of rows, or finally the
/// statement's status, whose set_count() is 0. Destroying it stops the statement.
class Stream {
public:
    /// Takes ownership of a C handle.
    explicit Stream(asyncpool_stream *stream) noexcept : handle_(stream) {}

    /// Requests the next result, which Pool::poll() passes to `callback`.
    template <class F> void request_chunk(F callback) {
        detail::Closure<F> closure(std::move(callback));
        detail::check(pool_stream_request(raw(), closure.call_and_release, closure.user_data()));
        closure.transfer_ownership();
    }

    /// Awaiting it throws if the statement has failed.
    AwaitableResult co_fetch_chunk() {
        return AwaitableResult([this](auto callback) { request_chunk(std::move(callback)); });
    }

    asyncpool_stream *raw() const noexcept { return handle_.get(); }

private:
    detail::Handle<asyncpool_stream, pool_stream_free> handle_;
};

} // namespace apool

#endif
