#include "AsyncPoolOutcome.h"

#include "AsyncPoolStop.h"

namespace AsyncPool {
namespace {

thread_local Outcome lastOutcome;

} // namespace

bool IsSchemaError(uint32 errorNumber) {
    constexpr uint32 unknownColumn = 1054, syntaxError = 1064, unknownTable = 1146;
    return errorNumber == unknownColumn || errorNumber == syntaxError ||
           errorNumber == unknownTable;
}

std::string FormatSchemaMismatch(uint32 errorNumber) {
    return "The database schema does not match this build (MySQL error " +
           std::to_string(errorNumber) + "): apply the missing updates.";
}

Outcome const& LastOutcome() { return lastOutcome; }

void RecordOutcome(apool::Result const& result) {
    if (!result.ok())
        return RecordOutcome(Outcome{false, result.mysql_errno(), result.error(), 0, 0});
    lastOutcome.Succeeded = true;
    lastOutcome.ErrorNumber = 0;
    lastOutcome.Error.clear();
    lastOutcome.AffectedRows = result_affected_rows(result.raw());
    lastOutcome.InsertId = result_insert_id(result.raw());
}

void RecordOutcome(Outcome outcome) { lastOutcome = std::move(outcome); }

void AbortOnFatalError(apool::Result const& result, bool isCoreQuery) {
    if (!result.raw())
        return;
    switch (result.status()) {
    case ASYNCPOOL_OK:
        return;
    case ASYNCPOOL_ERR_CONNECTION:
    case ASYNCPOOL_ERR_TIMEOUT:
    case ASYNCPOOL_ERR_INTERNAL:
        DrainAndAbort(std::string("A query failed without a server reply, which game code would "
                                  "treat as an empty result: ") +
                      result.error() + ".");
    case ASYNCPOOL_ERR_CLOSED:
        return BlockIfAborting();
    default:
        if (isCoreQuery && IsSchemaError(result.mysql_errno()))
            DrainAndAbort(FormatSchemaMismatch(result.mysql_errno()));
    }
}

PendingJob::PendingJob(Outcome outcome) {
    std::promise<Outcome> promise;
    promise.set_value(std::move(outcome));
    _outcome = promise.get_future();
}

bool PendingJob::IsReady() const {
    if (_outcome.valid())
        return _outcome.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return _result.raw() || _future.ready();
}

apool::Result PendingJob::TakeResult() {
    if (_outcome.valid()) {
        RecordOutcome(_outcome.get());
        return apool::Result();
    }
    apool::Result result = _result.raw() ? std::move(_result) : _future.take();
    RecordOutcome(result);
    return result;
}

} // namespace AsyncPool
