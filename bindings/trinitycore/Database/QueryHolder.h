// Indexed queries that run in order on one connection and complete together.
#pragma once

#include "PreparedStatement.h"

#include <functional>
#include <utility>

class ASYNCPOOL_HOST_API SQLQueryHolderBase {
public:
    SQLQueryHolderBase();
    SQLQueryHolderBase(SQLQueryHolderBase const&) = delete;
    SQLQueryHolderBase& operator=(SQLQueryHolderBase const&) = delete;
    virtual ~SQLQueryHolderBase();

    void SetSize(std::size_t size);

    /// Returns null if the query found no rows, failed or was never set.
    PreparedQueryResult GetPreparedResult(std::size_t index) const;

protected:
    bool SetPreparedQueryImpl(std::size_t index, PreparedStatementBase* statement);

private:
    friend class AsyncPool::Database;
    friend class SQLQueryHolderCallback;

    struct Slot {
        std::unique_ptr<PreparedStatementBase> Statement;
        PreparedQueryResult Result;
    };
    std::vector<Slot> _slots;
};

template <typename T>
class SQLQueryHolder : public SQLQueryHolderBase {
public:
    /// Takes ownership of `statement`. Returns false if `index` is out of range.
    bool SetPreparedQuery(std::size_t index, PreparedStatement<T>* statement) {
        return SetPreparedQueryImpl(index, statement);
    }
};

/// A pending query holder. Destroying it drops the callback; the queries still run.
class ASYNCPOOL_HOST_API SQLQueryHolderCallback {
public:
    SQLQueryHolderCallback(std::shared_ptr<SQLQueryHolderBase> holder,
                           std::unique_ptr<AsyncPool::PendingJob> job);
    SQLQueryHolderCallback(SQLQueryHolderCallback&&) noexcept;
    SQLQueryHolderCallback& operator=(SQLQueryHolderCallback&&) noexcept;
    ~SQLQueryHolderCallback();

    void AfterComplete(std::function<void(SQLQueryHolderBase const&)> callback) & {
        _callback = std::move(callback);
    }

    /// Never blocks. Returns true once the holder has its results and the callback has run.
    bool InvokeIfReady();

private:
    std::shared_ptr<SQLQueryHolderBase> _holder;
    std::unique_ptr<AsyncPool::PendingJob> _job;
    std::function<void(SQLQueryHolderBase const&)> _callback;
};

inline bool InvokeAsyncCallbackIfReady(SQLQueryHolderCallback& callback) {
    return callback.InvokeIfReady();
}
