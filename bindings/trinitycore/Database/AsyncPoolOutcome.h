// Handles completed jobs for game code, which cannot distinguish a failure from an empty result.
#pragma once

#include "AsyncPoolFwd.h"

#include <asyncpool.hpp>

#include <future>

namespace AsyncPool {

/// Whether `errorNumber` indicates that the schema differs from the one the SQL expects.
bool IsSchemaError(uint32 errorNumber);

/// Returns the abort message for a schema error.
std::string FormatSchemaMismatch(uint32 errorNumber);

/// Sets LastOutcome().
void RecordOutcome(apool::Result const& result);
void RecordOutcome(Outcome outcome);

/// Aborts the server where a null result would be misread as "no rows": after a connection error,
/// a timeout or an internal error, and after a schema error if `isCoreQuery` is true.
void AbortOnFatalError(apool::Result const& result, bool isCoreQuery);

/// A queued job that a callback object waits for.
class PendingJob {
public:
    PendingJob(apool::Future future, bool prepared)
        : _future(std::move(future)), _prepared(prepared) {}

    /// A job that ran as a blocking call. It is ready at once.
    PendingJob(apool::Result result, bool prepared)
        : _result(std::move(result)), _prepared(prepared) {}

    /// A job that was never queued. It is ready at once.
    explicit PendingJob(Outcome outcome);

    /// A transaction whose result another thread takes.
    explicit PendingJob(std::future<Outcome> outcome) : _outcome(std::move(outcome)) {}

    bool IsReady() const;
    bool IsPrepared() const { return _prepared; }

    /// Waits for the job, sets LastOutcome() and returns the result. That has no handle unless this
    /// object was constructed from an apool::Future or an apool::Result.
    apool::Result TakeResult();

private:
    apool::Future _future;
    apool::Result _result;
    bool _prepared = false;
    std::future<Outcome> _outcome;
};

} // namespace AsyncPool
