// A pending query and its chain of callbacks.
#pragma once

#include "AsyncPoolFwd.h"

#include <functional>
#include <future> // Game code relies on <future> and <queue> being included here.
#include <list>
#include <queue>
#include <utility>

/// Destroying it drops the callbacks; the query still runs.
class ASYNCPOOL_HOST_API QueryCallback {
public:
    explicit QueryCallback(std::unique_ptr<AsyncPool::PendingJob> job);
    QueryCallback(QueryCallback&&) noexcept;
    QueryCallback& operator=(QueryCallback&&) noexcept;
    ~QueryCallback();

    QueryCallback&& WithCallback(std::function<void(QueryResult)>&& callback);
    QueryCallback&& WithPreparedCallback(std::function<void(PreparedQueryResult)>&& callback);
    QueryCallback&&
    WithChainingCallback(std::function<void(QueryCallback&, QueryResult)>&& callback);
    QueryCallback&& WithChainingPreparedCallback(
        std::function<void(QueryCallback&, PreparedQueryResult)>&& callback);

    /// For a chaining callback: the next callback waits for `next`. Without it the chain ends.
    void SetNextQuery(QueryCallback&& next);

    /// Never blocks. Runs at most one callback, and returns true once the chain has ended.
    bool InvokeIfReady();

private:
    struct Step;

    std::unique_ptr<AsyncPool::PendingJob> _job;
    std::list<Step> _steps;
};

inline bool InvokeAsyncCallbackIfReady(QueryCallback& callback) { return callback.InvokeIfReady(); }
