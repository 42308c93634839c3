#include "AsyncPoolOpen.h"

#include "AsyncPoolHost.h"
#include "AsyncPoolOutcome.h"
#include "AsyncPoolStop.h"
#include "MySQLConnection.h"

#include <algorithm>
#include <charconv>

namespace AsyncPool {
namespace {

constexpr char const* OptionsFileKey = "AsyncPool.OptionsFile";
constexpr char const* CloseTimeoutKey = "AsyncPool.CloseTimeout";
constexpr uint32 UnknownClientError = 2000;

thread_local bool isForwardingLog = false;

apool::Options MakeOptions(MySQLConnectionInfo const& info, uint8 workerCount,
                           uint8 blockingConnectionCount) {
    int const connectionCount = std::max<int>(blockingConnectionCount, 1);
    apool::Options options;
    options.set("host", info.host).set("user", info.user).set("password", info.password);
    options.set("database", info.database).set("workers", std::max<int>(workerCount, 1));
    options.set("initial_connections", connectionCount).set("max_connections", connectionCount);

    if (info.port_or_socket.find_first_not_of("0123456789 ") != std::string::npos) {
        // A Unix socket is local, and the library does not use TLS on it.
        options.set("socket", info.port_or_socket);
    } else {
        if (!info.port_or_socket.empty())
            options.set("port", info.port_or_socket);
        if (!info.ssl.empty())
            options.set("ssl_mode", info.ssl == "ssl" ? "REQUIRED" : "DISABLED");
    }

    if (std::string const file = Host::GetOptionalSetting(OptionsFileKey); !file.empty())
        options.read_file(file);

    // Game code cannot handle a rejected job, treats a timeout as "no rows", and never retries.
    for (char const* limit : {"max_undelivered_bytes", "max_result_bytes", "max_statement_bytes",
                              "job_timeout", "ddl_timeout", "outage_timeout", "checkout_timeout"})
        options.set(limit, 0);
    return options;
}

void ForwardLogEntry(asyncpool_log_entry const* entry, void*) {
    char const* logger = Host::DriverLogger;
    Host::Level level = entry->level == ASYNCPOOL_LOG_INFO      ? Host::Level::Info
                        : entry->level == ASYNCPOOL_LOG_WARNING ? Host::Level::Warning
                                                                : Host::Level::Error;
    switch (entry->event) {
    case ASYNCPOOL_EVENT_JOB_FAILED:
        logger = Host::QueryLogger;
        break;
    case ASYNCPOOL_EVENT_SLOW_QUERY:
        logger = Host::PerformanceLogger;
        break;
    case ASYNCPOOL_EVENT_DOWN:
    case ASYNCPOOL_EVENT_READ_ONLY:
    case ASYNCPOOL_EVENT_QUEUE_HIGH:
    case ASYNCPOOL_EVENT_CLOSE_PROGRESS:
        // Saves are delayed, and worldserver's stock configuration hides levels below error.
        level = Host::Level::Error;
        break;
    }
    isForwardingLog = true;
    Host::WriteLog(logger, level, entry->message);
    isForwardingLog = false;

    if (entry->event == ASYNCPOOL_EVENT_JOB_FAILED && entry->prepared &&
        IsSchemaError(entry->mysql_errno))
        DrainAndAbortAsync(FormatSchemaMismatch(entry->mysql_errno));
}

} // namespace

bool IsForwardingLog() { return isForwardingLog; }

uint32 OpenPool(MySQLConnectionInfo const& info, uint8 workerCount, uint8 blockingConnectionCount,
                OpenedPool& opened) {
    auto const reportFailure = [&info](std::string const& cause, uint32 errorNumber = 0) {
        Host::WriteLog(Host::DriverLogger, Host::Level::Error,
                       "Could not open the database '" + info.database + "': " + cause);
        return errorNumber != 0 ? errorNumber : UnknownClientError;
    };
    if (info.host.empty())
        return reportFailure("the connection string must have the format "
                             "host;port_or_socket;user;password;database[;ssl]");

    std::string const timeout = Host::GetOptionalSetting(CloseTimeoutKey);
    uint16 seconds = 0;
    auto const parsed = std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
    if (!timeout.empty() && (parsed.ec != std::errc() || *parsed.ptr != '\0'))
        return reportFailure(std::string(CloseTimeoutKey) +
                             " must be a number of seconds from 0 to 65535, got \"" + timeout +
                             "\"");

    asyncpool* pool = nullptr;
    try {
        if (pool_open(MakeOptions(info, workerCount, blockingConnectionCount).raw(), &pool) !=
            ASYNCPOOL_OK)
            return reportFailure(pool_last_error(), pool_last_errno());
    } catch (apool::Error const& optionError) {
        return reportFailure(optionError.what());
    }

    // Game code never calls pool_poll() and never inspects errors, so log every failure at once.
    pool_set_log(pool, ForwardLogEntry, nullptr,
                 ASYNCPOOL_LOG_ANY_THREAD | ASYNCPOOL_LOG_ALL_FAILURES);
    opened = {pool, seconds * 1000u};
    return 0;
}

} // namespace AsyncPool
