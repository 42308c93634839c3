#include "Transaction.h"

#include "AsyncPoolOutcome.h"

TransactionBase::TransactionBase() = default;
TransactionBase::~TransactionBase() = default;

void TransactionBase::Append(std::string_view sql) { _statements.emplace_back(std::string(sql)); }

void TransactionBase::AddAfterCommit(std::function<void()> callback) {
    if (callback)
        _afterCommitCallbacks.push_back(std::move(callback));
}

void TransactionBase::AppendPreparedStatement(PreparedStatementBase* statement) {
    _statements.emplace_back(std::unique_ptr<PreparedStatementBase>(statement));
}

TransactionCallback::TransactionCallback(std::unique_ptr<AsyncPool::PendingJob> job)
    : _job(std::move(job)) {}

TransactionCallback::TransactionCallback(TransactionCallback&&) noexcept = default;
TransactionCallback& TransactionCallback::operator=(TransactionCallback&&) noexcept = default;
TransactionCallback::~TransactionCallback() = default;

bool TransactionCallback::InvokeIfReady() {
    if (!_job)
        return true;
    if (!_job->IsReady())
        return false;

    std::exchange(_job, nullptr)->TakeResult();
    if (_callback)
        _callback(AsyncPool::LastOutcome().Succeeded);
    return true;
}
