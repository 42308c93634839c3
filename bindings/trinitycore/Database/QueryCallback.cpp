#include "QueryCallback.h"

#include "AsyncPoolCursor.h"
#include "AsyncPoolOutcome.h"

#include <variant>

namespace {

template <typename ResultSetType>
void InvokeCallback(std::function<void(std::shared_ptr<ResultSetType>)> const& callback,
                    QueryCallback&, apool::Result result) {
    callback(AsyncPool::MakeResultSet<ResultSetType>(std::move(result)));
}

template <typename ResultSetType>
void InvokeCallback(
    std::function<void(QueryCallback&, std::shared_ptr<ResultSetType>)> const& callback,
    QueryCallback& chain, apool::Result result) {
    callback(chain, AsyncPool::MakeResultSet<ResultSetType>(std::move(result)));
}

} // namespace

struct QueryCallback::Step {
    std::variant<std::function<void(QueryResult)>, std::function<void(PreparedQueryResult)>,
                 std::function<void(QueryCallback&, QueryResult)>,
                 std::function<void(QueryCallback&, PreparedQueryResult)>>
        Callback;
};

QueryCallback::QueryCallback(std::unique_ptr<AsyncPool::PendingJob> job) : _job(std::move(job)) {}
QueryCallback::QueryCallback(QueryCallback&&) noexcept = default;
QueryCallback& QueryCallback::operator=(QueryCallback&&) noexcept = default;
QueryCallback::~QueryCallback() = default;

QueryCallback&& QueryCallback::WithCallback(std::function<void(QueryResult)>&& callback) {
    _steps.push_back({std::move(callback)});
    return std::move(*this);
}

QueryCallback&&
QueryCallback::WithPreparedCallback(std::function<void(PreparedQueryResult)>&& callback) {
    _steps.push_back({std::move(callback)});
    return std::move(*this);
}

QueryCallback&&
QueryCallback::WithChainingCallback(std::function<void(QueryCallback&, QueryResult)>&& callback) {
    _steps.push_back({std::move(callback)});
    return std::move(*this);
}

QueryCallback&& QueryCallback::WithChainingPreparedCallback(
    std::function<void(QueryCallback&, PreparedQueryResult)>&& callback) {
    _steps.push_back({std::move(callback)});
    return std::move(*this);
}

void QueryCallback::SetNextQuery(QueryCallback&& next) { _job = std::move(next._job); }

bool QueryCallback::InvokeIfReady() {
    if (!_job)
        return true;
    if (!_job->IsReady())
        return false;

    std::unique_ptr<AsyncPool::PendingJob> const job = std::move(_job);
    apool::Result result = job->TakeResult();
    AsyncPool::AbortOnFatalError(result, job->IsPrepared());
    if (_steps.empty())
        return true;

    Step const step = std::move(_steps.front());
    _steps.pop_front();
    std::visit([&](auto const& callback) { InvokeCallback(callback, *this, std::move(result)); },
               step.Callback);
    return !_job || _steps.empty();
}
