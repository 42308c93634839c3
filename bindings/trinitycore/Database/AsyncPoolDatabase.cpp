#include "AsyncPoolDatabase.h"

#include "AsyncPoolCursor.h"
#include "AsyncPoolHost.h"
#include "AsyncPoolOpen.h"
#include "AsyncPoolOutcome.h"
#include "AsyncPoolStatements.h"
#include "AsyncPoolStop.h"
#include "AsyncPoolTaskThread.h"
#include "MySQLConnection.h"
#include "QueryCallback.h"
#include "QueryHolder.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

namespace AsyncPool {
namespace {

/// The close timeout at process exit for a pool on which Close() was never called.
constexpr uint32 ExitTimeoutMs = 30'000;
constexpr std::chrono::milliseconds FullQueueRetryDelay(1);
constexpr std::chrono::seconds FullQueueLogInterval(60);

constexpr char const* CorePaths[] = {
    "src/server/game/", "src/server/shared/", "src/server/apps/", "src/server/worldserver/",
    "src/server/authserver/", "src/server/bnetserver/", "asyncpool-database/Updater/",
    // AzerothCore's updater sends its queries through this adapter.
    "asyncpool-database/Database/DatabaseWorkerPoolAdapter.h"};

/// Whether the call site is in the core, as opposed to a script or a module.
bool IsCoreCaller(Caller caller) {
    std::string file = caller.File;
    std::replace(file.begin(), file.end(), '\\', '/');
    auto const contains = [&file](char const* path) { return file.find(path) != file.npos; };
    return std::any_of(std::begin(CorePaths), std::end(CorePaths), contains) &&
           !contains("/LuaEngine/");
}

/// The stock pool ignores empty SQL and empty transactions.
bool IsEmpty(std::string_view sql) { return sql.empty(); }
bool IsEmpty(PreparedStatementBase const&) { return false; }
bool IsEmpty(TransactionBase const& transaction) { return transaction.GetSize() == 0; }
bool IsEmpty(Batch const& batch) { return batch.empty(); }

Outcome MakeEmptyJobOutcome() { return {false, 0, "the job has no statements", 0, 0}; }

/// Runs `callbacks` if LastOutcome() is a success, and returns that outcome.
Outcome RunIfCommitted(std::vector<std::function<void()>> const& callbacks) noexcept {
    Outcome outcome = LastOutcome();
    if (outcome.Succeeded)
        for (auto const& callback : callbacks)
            callback();
    return outcome;
}

} // namespace

struct Database::State {
    std::optional<MySQLConnectionInfo> Info;
    /// 0 makes queued calls wait for their job. The pool then has one worker.
    uint8 WorkerCount = 1;
    uint8 BlockingConnectionCount = 1;
    /// Stays valid after Close(), since other threads may still log to the database.
    OpenedPool Opened;
    Statements PreparedStatements;
    TaskThread AfterCommitThread;
    mutable std::atomic<std::chrono::steady_clock::time_point> LastFullQueueLogTime{
        std::chrono::steady_clock::now() - FullQueueLogInterval};

    void WriteLog(char const* logger, Host::Level level, std::string const& message) const {
        Host::WriteLog(logger, level, (Info ? Info->database : "asyncpool") + ": " + message);
    }

    template <typename Work>
    bool BuildJob(apool::Job& job, Work const& work, Key key) const {
        if (key.First != 0 || key.Second != 0)
            job.key(key.First, key.Second);
        return PreparedStatements.AddToJob(job, work);
    }

    /// Logs why the library rejected this thread's last call, and returns that as an Outcome.
    Outcome ReportRejection() const {
        BlockIfAborting();
        Outcome outcome{false, pool_last_errno(),
                        Opened.Pool ? pool_last_error() : "the pool is not open", 0, 0};
        WriteLog(Host::QueryLogger, Host::Level::Error, "query rejected: " + outcome.Error);
        return outcome;
    }

    /// Repeats `submit` while the queue and the journal are full, since game code cannot handle a
    /// rejected job.
    template <typename Function>
    asyncpool_status SubmitWhenPossible(Function const& submit) const {
        asyncpool_status status = submit();
        if (status != ASYNCPOOL_ERR_FULL || IsForwardingLog())
            return status;
        auto const now = std::chrono::steady_clock::now();
        if (now - LastFullQueueLogTime.load() >= FullQueueLogInterval) {
            LastFullQueueLogTime = now;
            WriteLog(Host::DriverLogger, Host::Level::Error,
                     std::string("waiting for the database, because ") + pool_last_error());
        }
        // With an empty queue, only the host can free memory.
        for (bool hasJobs = true; status == ASYNCPOOL_ERR_FULL && hasJobs; status = submit()) {
            std::this_thread::sleep_for(FullQueueRetryDelay);
            hasJobs = pool_queue_depth(Opened.Pool) > 0;
        }
        return status;
    }

    /// Runs a job that exceeds max_queue_bytes as a blocking call, after the jobs of its key.
    apool::Result RunOversized(apool::Job& job, Key key) const {
        apool::Job barrier;
        asyncpool_future* future = nullptr;
        BuildJob(barrier, std::string_view("DO 0"), key);
        SubmitWhenPossible(
            [&] { return pool_submit_future(Opened.Pool, barrier.raw(), &future, nullptr); });
        asyncpool_result* handle = nullptr;
        if (future && pool_future_wait(future, 0) == ASYNCPOOL_OK)
            pool_run(Opened.Pool, job.raw(), &handle);
        pool_future_free(future);
        return apool::Result(handle);
    }

    template <typename Work>
    void Execute(Work const& work, Key key) const {
        if (IsEmpty(work))
            return;
        if (WorkerCount == 0) {
            Submit(work, key);
            return;
        }
        apool::Job job;
        if (!BuildJob(job, work, key)) {
            ReportRejection();
            return;
        }
        asyncpool_status const status = SubmitWhenPossible(
            [&] { return pool_submit(Opened.Pool, job.raw(), nullptr, nullptr, nullptr); });
        if (status == ASYNCPOOL_ERR_TOO_LARGE)
            Submit(work, key);
        else if (status != ASYNCPOOL_OK)
            ReportRejection();
    }

    template <typename Work>
    std::unique_ptr<PendingJob> Submit(Work const& work, Key key) const {
        if (IsEmpty(work))
            return std::make_unique<PendingJob>(MakeEmptyJobOutcome());
        constexpr bool prepared = std::is_same_v<Work, PreparedStatementBase>;
        apool::Job job;
        if (!BuildJob(job, work, key))
            return std::make_unique<PendingJob>(ReportRejection());
        asyncpool_future* future = nullptr;
        asyncpool_status const status = SubmitWhenPossible(
            [&] { return pool_submit_future(Opened.Pool, job.raw(), &future, nullptr); });
        if (status == ASYNCPOOL_ERR_TOO_LARGE && !IsForwardingLog())
            if (apool::Result result = RunOversized(job, key); result.raw())
                return std::make_unique<PendingJob>(std::move(result), prepared);
        if (status != ASYNCPOOL_OK)
            return std::make_unique<PendingJob>(ReportRejection());
        if (WorkerCount == 0)
            pool_future_wait(future, 0);
        return std::make_unique<PendingJob>(apool::Future(future), prepared);
    }

    /// Blocks, also for the whole of an outage, and sets LastOutcome(). The result has no handle if
    /// the job was empty or rejected.
    template <typename Work>
    apool::Result Run(Work const& work, bool warnIfBlocking) const {
        if (IsEmpty(work)) {
            RecordOutcome(MakeEmptyJobOutcome());
            return apool::Result();
        }
        apool::Job job;
        asyncpool_result* handle = nullptr;
        if (BuildJob(job, work, {})) {
            if (Host::IsDebugBuild && warnIfBlocking)
                LogBlockingQuery(job.sql(0));
            pool_run(Opened.Pool, job.raw(), &handle);
        }
        apool::Result result(handle);
        if (handle)
            RecordOutcome(result);
        else
            RecordOutcome(ReportRejection());
        return result;
    }

    void LogBlockingQuery(std::string_view sql) const {
        // Truncate at the first string literal, which may contain private data.
        WriteLog(Host::PerformanceLogger, Host::Level::Warning,
                 "blocking query in the update loop: " +
                     std::string(sql.substr(0, sql.find_first_of("'\"\n"))));
    }

    /// Registers one statement, or logs why it was rejected and returns false.
    bool Prepare(uint32 index, std::string const& sql) {
        asyncpool_statement* handle = nullptr;
        pool_prepare(Opened.Pool, sql.data(), sql.size(), &handle);
        apool::Statement statement(handle);
        if (!handle || statement.param_count() > Statements::MaxParameters) {
            WriteLog(Host::QueryLogger, Host::Level::Error,
                     "could not prepare statement " + std::to_string(index) + ", \"" + sql +
                         "\": " +
                         (handle ? "parameter count " + std::to_string(statement.param_count()) +
                                       " exceeds the maximum of 255"
                                 : pool_last_error()));
            return false;
        }
        PreparedStatements.Register(index, std::move(statement));
        return true;
    }

    void ClosePool(uint32 timeoutMs) {
        if (!Opened.Pool)
            return;
        UnregisterPool(Opened.Pool);
        pool_close(std::exchange(Opened.Pool, nullptr), timeoutMs);
    }
};

Database::Database() : _state(std::make_unique<State>()) {}

Database::~Database() {
    _state->ClosePool(_state->Opened.CloseTimeoutMs != 0 ? _state->Opened.CloseTimeoutMs
                                                         : ExitTimeoutMs);
}

void Database::SetConnectionInfo(std::string_view info, uint8 workerCount,
                                 uint8 blockingConnectionCount) {
    _state->Info.emplace(info);
    _state->WorkerCount = workerCount;
    _state->BlockingConnectionCount = blockingConnectionCount;
    // The host "." selects a Unix socket. The updater passes `host` to the mysql client program.
    if (_state->Info->host == ".")
        _state->Info->host = "localhost";
}

MySQLConnectionInfo* Database::GetConnectionInfo() const {
    return _state->Info ? &*_state->Info : nullptr;
}

uint32 Database::Open() {
    if (!_state->Info)
        DrainAndAbort("Open() was called before SetConnectionInfo().");
    _state->ClosePool(_state->Opened.CloseTimeoutMs);
    if (uint32 const error = OpenPool(*_state->Info, _state->WorkerCount,
                                      _state->BlockingConnectionCount, _state->Opened))
        return error;
    _state->WriteLog(Host::DriverLogger, Host::Level::Info,
                     std::string("opened with asyncpool ") + pool_version());
    RegisterPool(_state->Opened.Pool, _state->Opened.CloseTimeoutMs);
    return 0;
}

bool Database::Prepare(MySQLConnection& statements) {
    statements.DoPrepareStatements();
    bool allPrepared = true;
    for (uint32 index = 0; index < statements.m_stmts.size(); ++index)
        if (!statements.m_stmts[index].empty())
            allPrepared &= _state->Prepare(index, statements.m_stmts[index]);
    return allPrepared;
}

void Database::Close() {
    if (_state->Opened.Pool &&
        pool_shutdown(_state->Opened.Pool, _state->Opened.CloseTimeoutMs) == ASYNCPOOL_ERR_TIMEOUT)
        _state->WriteLog(Host::DriverLogger, Host::Level::Error,
                         "AsyncPool.CloseTimeout (" +
                             std::to_string(_state->Opened.CloseTimeoutMs / 1000) +
                             " s) expired; some queued jobs did not run");
    _state->AfterCommitThread.WaitUntilIdle();
}

bool Database::IsPrepared(uint32 statement) const {
    return _state->PreparedStatements.Contains(statement);
}

uint8 Database::GetParameterCount(uint32 statement) const {
    return _state->PreparedStatements.GetParameterCount(statement);
}

void Database::EscapeString(std::string& text) const {
    std::string escaped(2 * text.size() + 1, '\0');
    std::size_t length = 0;
    if (pool_escape(_state->Opened.Pool, text.data(), text.size(), escaped.data(), escaped.size(),
                    &length) != ASYNCPOOL_OK)
        DrainAndAbort("EscapeString() was called before Open().");
    text.assign(escaped.data(), length);
}

std::size_t Database::GetQueueSize() const {
    return _state->Opened.Pool ? pool_queue_depth(_state->Opened.Pool) : 0;
}

asyncpool* Database::GetHandle() const { return _state->Opened.Pool; }

void Database::Execute(std::string_view sql, Key key) { _state->Execute(sql, key); }

void Database::Execute(PreparedStatementBase const& statement, Key key) {
    _state->Execute(statement, key);
}

void Database::Execute(TransactionBase& transaction, Key key) {
    if (transaction._afterCommitCallbacks.empty())
        _state->Execute(transaction, key);
    else
        Submit(transaction, key);
}

QueryCallback Database::Submit(std::string_view sql, Key key) {
    return QueryCallback(_state->Submit(sql, key));
}

QueryCallback Database::Submit(PreparedStatementBase const& statement, Key key) {
    return QueryCallback(_state->Submit(statement, key));
}

TransactionCallback Database::Submit(TransactionBase& transaction, Key key) {
    std::unique_ptr<PendingJob> job = _state->Submit(transaction, key);
    if (transaction._afterCommitCallbacks.empty())
        return TransactionCallback(std::move(job));

    TaskThread::Task task(
        [job = std::move(job),
         callbacks = std::exchange(transaction._afterCommitCallbacks, {})]() mutable {
            std::exchange(job, nullptr)->TakeResult();
            return RunIfCommitted(std::exchange(callbacks, {}));
        });
    TransactionCallback callback(std::make_unique<PendingJob>(task.get_future()));
    if (_state->WorkerCount == 0)
        task();
    else
        _state->AfterCommitThread.Post(std::move(task));
    return callback;
}

SQLQueryHolderCallback Database::Submit(std::shared_ptr<SQLQueryHolderBase> holder, Key key) {
    Batch batch;
    batch.reserve(holder->_slots.size());
    for (SQLQueryHolderBase::Slot const& slot : holder->_slots)
        if (slot.Statement)
            batch.push_back(slot.Statement.get());
    return {std::move(holder), _state->Submit(batch, key)};
}

QueryResult Database::Run(std::string_view sql, Caller caller, bool warnIfBlocking) {
    apool::Result result = _state->Run(sql, warnIfBlocking);
    if (result.raw() && !result.ok())
        AbortOnFatalError(result, IsCoreCaller(caller));
    return MakeResultSet<ResultSet>(std::move(result));
}

PreparedQueryResult Database::Run(PreparedStatementBase const& statement, bool warnIfBlocking) {
    apool::Result result = _state->Run(statement, warnIfBlocking);
    AbortOnFatalError(result, /*isCoreQuery=*/true);
    return MakeResultSet<PreparedResultSet>(std::move(result));
}

void Database::Run(TransactionBase& transaction, bool warnIfBlocking) {
    _state->Run(transaction, warnIfBlocking);
    RecordOutcome(RunIfCommitted(std::exchange(transaction._afterCommitCallbacks, {})));
}

} // namespace AsyncPool
