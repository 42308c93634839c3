// A checked-out connection.

#ifndef ASYNCPOOL_CONNECTION_HPP
#define ASYNCPOOL_CONNECTION_HPP

#include "result.hpp"

namespace apool {

/// A connection from Pool::checkout(), on which session state and transactions persist between
/// calls. The destructor returns it to the pool, which rolls back and resets the session.
class Connection {
public:
    /// Takes ownership of a C handle.
    explicit Connection(asyncpool_connection *connection) noexcept : handle_(connection) {}

    /// Runs one statement, and throws if it fails.
    template <class... Params> Result query(Sql sql, const Params &...params) {
        single_job_.clear();
        Result result = run(single_job_.add(sql, params...));
        result.check();
        return result;
    }

    /// query() that returns the affected row count.
    template <class... Params> std::uint64_t execute(Sql sql, const Params &...params) {
        return query(sql, params...).affected_rows();
    }

    /// Runs a job. The result contains the status of each statement.
    [[nodiscard]] Result run(detail::JobRef job) {
        asyncpool_result *result = nullptr;
        job.check_submit_status(pool_connection_run(raw(), job.raw(), &result));
        return Result(result);
    }

    /// Returns the connection to the pool before the destructor does.
    void give_back() noexcept { handle_.reset(); }

    asyncpool_connection *raw() const noexcept { return handle_.get(); }

private:
    detail::Handle<asyncpool_connection, pool_connection_return> handle_;
    Job single_job_;
};

} // namespace apool

#endif
