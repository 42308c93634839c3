// Declarations shared by the drop-in's headers, and the extensions available to game code.
//
// Most of the game's source files include these headers. They do not include asyncpool.h, so that
// upgrading the library recompiles only the database target.
#pragma once

#include "DatabaseEnvFwd.h"
#include "Define.h"

#include <memory>
#include <string>

#ifdef ASYNCPOOL_AZEROTHCORE
#define ASYNCPOOL_HOST_API AC_DATABASE_API
#else
#define ASYNCPOOL_HOST_API TC_DATABASE_API
#endif

struct asyncpool;

namespace AsyncPool {

class Cursor;
class Database;
class PendingJob;

/// With several worker threads, jobs that share a key run in submission order. 0 means no key.
struct Key {
    Key() = default;
    /// A job that involves two entities, such as a trade, takes both keys.
    explicit Key(uint64 first, uint64 second = 0) : First(first), Second(second) {}

    uint64 First = 0;
    uint64 Second = 0;
};

/// The status of a query or transaction, which the stock API does not expose.
struct Outcome {
    bool Succeeded = false;
    /// The MySQL error number, or 0.
    uint32 ErrorNumber = 0;
    std::string Error;
    uint64 AffectedRows = 0;
    uint64 InsertId = 0;
};

/// The outcome of this thread's latest blocking call, or of the job whose callback it is running.
ASYNCPOOL_HOST_API Outcome const& LastOutcome();

} // namespace AsyncPool
