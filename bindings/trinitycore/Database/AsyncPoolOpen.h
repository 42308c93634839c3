// Opens a pool from the host's configuration, and forwards its log entries to the host's log.
#pragma once

#include "AsyncPoolFwd.h"

struct MySQLConnectionInfo;

namespace AsyncPool {

struct OpenedPool {
    asyncpool* Pool = nullptr;
    /// The timeout for draining the queue at close; 0 means no timeout.
    uint32 CloseTimeoutMs = 0;
};

/// Returns 0 and fills `opened`, or logs the cause and returns a MySQL error number.
uint32 OpenPool(MySQLConnectionInfo const& info, uint8 workerCount, uint8 blockingConnectionCount,
                OpenedPool& opened);

/// Whether this thread is passing a pool's log entry to the host. It may be that pool's worker.
bool IsForwardingLog();

} // namespace AsyncPool
