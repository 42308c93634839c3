#include "QueryHolder.h"

#include "AsyncPoolCursor.h"
#include "AsyncPoolHost.h"
#include "AsyncPoolOutcome.h"
#include "AsyncPoolStop.h"

using namespace AsyncPool;

namespace {

std::string FormatSlotIndexError(std::size_t index, std::size_t size) {
    return "Query holder index " + std::to_string(index) + " is out of range: the size is " +
           std::to_string(size) + ".";
}

} // namespace

SQLQueryHolderBase::SQLQueryHolderBase() = default;
SQLQueryHolderBase::~SQLQueryHolderBase() = default;

void SQLQueryHolderBase::SetSize(std::size_t size) { _slots.resize(size); }

bool SQLQueryHolderBase::SetPreparedQueryImpl(std::size_t index, PreparedStatementBase* statement) {
    std::unique_ptr<PreparedStatementBase> owned(statement);
    if (index >= _slots.size()) {
        Host::WriteLog(Host::QueryLogger, Host::Level::Error,
                       FormatSlotIndexError(index, _slots.size()));
        return false;
    }
    _slots[index].Statement = std::move(owned);
    return true;
}

PreparedQueryResult SQLQueryHolderBase::GetPreparedResult(std::size_t index) const {
    if (index >= _slots.size())
        DrainAndAbort(FormatSlotIndexError(index, _slots.size()));
    return _slots[index].Result;
}

SQLQueryHolderCallback::SQLQueryHolderCallback(std::shared_ptr<SQLQueryHolderBase> holder,
                                               std::unique_ptr<PendingJob> job)
    : _holder(std::move(holder)), _job(std::move(job)) {}

SQLQueryHolderCallback::SQLQueryHolderCallback(SQLQueryHolderCallback&&) noexcept = default;
SQLQueryHolderCallback&
SQLQueryHolderCallback::operator=(SQLQueryHolderCallback&&) noexcept = default;
SQLQueryHolderCallback::~SQLQueryHolderCallback() = default;

bool SQLQueryHolderCallback::InvokeIfReady() {
    if (!_job)
        return true;
    if (!_job->IsReady())
        return false;

    if (apool::Result batch = std::exchange(_job, nullptr)->TakeResult(); batch.raw()) {
        // The batch has one statement for each slot that is set.
        std::size_t statementIndex = 0;
        for (SQLQueryHolderBase::Slot& slot : _holder->_slots) {
            if (!slot.Statement)
                continue;
            AbortOnFatalError(batch.seek(statementIndex), /*isCoreQuery=*/true);
            slot.Result = batch.ok() && !batch.empty()
                              ? MakeResultSet<PreparedResultSet>(batch.clone().seek(statementIndex))
                              : nullptr;
            ++statementIndex;
        }
    }
    if (_callback)
        _callback(*_holder);
    return true;
}
