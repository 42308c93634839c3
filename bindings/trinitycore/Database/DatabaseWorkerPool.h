// The pool's interface for game code. T is the host's connection class, which lists the statements.
#pragma once

#include "AsyncPoolDatabase.h"
#include "MySQLConnection.h"
#include "PreparedStatement.h"
#include "QueryCallback.h"
#include "QueryHolder.h"
#include "QueryResult.h"
#include "StringFormat.h"
#include "Transaction.h"

#include <type_traits>
#include <utility>

template <class T>
class DatabaseWorkerPool {
    using Key = AsyncPool::Key;
    using Caller = AsyncPool::Caller;
    using OwnedStatement = std::unique_ptr<PreparedStatementBase>;

public:
    using PreparedStatementIndex = typename T::Statements;

    void SetConnectionInfo(std::string_view info, uint8 asyncThreads, uint8 synchThreads) {
        _database.SetConnectionInfo(info, asyncThreads, synchThreads);
    }
    MySQLConnectionInfo const* GetConnectionInfo() const { return _database.GetConnectionInfo(); }

    /// Returns 0 or a MySQL error number. May be called again after a failure.
    uint32 Open() { return _database.Open(); }

    /// Blocks until the queue is drained.
    void Close() { _database.Close(); }

    /// Prepares every statement of T on the server, and logs each one that fails.
    bool PrepareStatements() {
        MySQLConnectionInfo& info = *_database.GetConnectionInfo();
        // TrinityCore master's connection classes take flags; the others' do not.
        if constexpr (std::is_constructible_v<T, MySQLConnectionInfo&>) {
            T statements(info);
            return _database.Prepare(statements);
        } else {
            T statements(info, CONNECTION_BOTH);
            return _database.Prepare(statements);
        }
    }

    // Prepared statements. Each function takes ownership of `statement`.

    PreparedStatement<T>* GetPreparedStatement(PreparedStatementIndex index) {
        return new PreparedStatement<T>(index, _database.GetParameterCount(index));
    }
    void Execute(PreparedStatement<T>* statement, Key key = {}) {
        _database.Execute(*OwnedStatement(statement), key);
    }
    void DirectExecute(PreparedStatement<T>* statement) { Query(statement); }
    PreparedQueryResult Query(PreparedStatement<T>* statement) {
        return _database.Run(*OwnedStatement(statement), _warnIfBlocking);
    }
    QueryCallback AsyncQuery(PreparedStatement<T>* statement, Key key = {}) {
        return _database.Submit(*OwnedStatement(statement), key);
    }
    SQLQueryHolderCallback DelayQueryHolder(std::shared_ptr<SQLQueryHolder<T>> holder,
                                            Key key = {}) {
        return _database.Submit(std::move(holder), key);
    }

    // Text queries.

#ifdef ASYNCPOOL_AZEROTHCORE
    using Sql = std::string_view;
    using Format = AsyncPool::LocatedFormat<Sql>;

    QueryResult Query(Sql sql, Caller caller = Caller::Current()) {
        return _database.Run(sql, caller, _warnIfBlocking);
    }
    template <typename... Args>
    QueryResult Query(Format format, Args&&... args) {
        return Query(Sql(Acore::StringFormat(format.Text, std::forward<Args>(args)...)),
                     format.Origin);
    }
    template <typename... Args>
    void Execute(Sql format, Args&&... args) {
        Execute(Acore::StringFormat(format, std::forward<Args>(args)...));
    }
    template <typename... Args>
    void DirectExecute(Format format, Args&&... args) {
        Query(format, std::forward<Args>(args)...);
    }
#else
    using Sql = char const*;
    template <typename... Args>
    using Format = AsyncPool::LocatedFormat<Trinity::FormatString<std::type_identity_t<Args>...>>;

    QueryResult Query(Sql sql, T* /*connection*/ = nullptr, Caller caller = Caller::Current()) {
        return _database.Run(ToStringView(sql), caller, _warnIfBlocking);
    }
    template <typename... Args>
    QueryResult PQuery(Format<Args...> format, Args&&... args) {
        std::string const sql = Trinity::StringFormat(format.Text, std::forward<Args>(args)...);
        return Query(sql.c_str(), nullptr, format.Origin);
    }
    template <typename... Args>
    QueryResult PQuery(Format<Args...> format, T* /*connection*/, Args&&... args) {
        return PQuery(format, std::forward<Args>(args)...);
    }
    template <typename... Args>
    void PExecute(Trinity::FormatString<Args...> format, Args&&... args) {
        Execute(Trinity::StringFormat(format, std::forward<Args>(args)...).c_str());
    }
    template <typename... Args>
    void DirectPExecute(Format<Args...> format, Args&&... args) {
        PQuery(format, std::forward<Args>(args)...);
    }
#endif

    void Execute(Sql sql, Key key = {}) { _database.Execute(ToStringView(sql), key); }
    void DirectExecute(Sql sql, Caller caller = Caller::Current()) {
        _database.Run(ToStringView(sql), caller, _warnIfBlocking);
    }
    QueryCallback AsyncQuery(Sql sql, Key key = {}) {
        return _database.Submit(ToStringView(sql), key);
    }
    void EscapeString(std::string& text) { _database.EscapeString(text); }

    // Transactions.

    SQLTransaction<T> BeginTransaction() { return std::make_shared<Transaction<T>>(); }
    void CommitTransaction(SQLTransaction<T> transaction, Key key = {}) {
        _database.Execute(*transaction, key);
    }
    TransactionCallback AsyncCommitTransaction(SQLTransaction<T> transaction, Key key = {}) {
        return _database.Submit(*transaction, key);
    }
    void DirectCommitTransaction(SQLTransaction<T>& transaction) {
        _database.Run(*transaction, _warnIfBlocking);
    }
    void ExecuteOrAppend(SQLTransaction<T>& transaction, Sql sql) {
        transaction ? transaction->Append(sql) : Execute(sql);
    }
    void ExecuteOrAppend(SQLTransaction<T>& transaction, PreparedStatement<T>* statement) {
        transaction ? transaction->Append(statement) : Execute(statement);
    }

    // Maintenance.

    /// A no-op: the library pings its idle connections.
    void KeepAlive() {}

    /// In a debug build, logs each subsequent blocking call on this thread.
    static void WarnAboutSyncQueries(bool enabled) { _warnIfBlocking = enabled; }

    std::size_t QueueSize() const { return _database.GetQueueSize(); }

    /// Returns the handle for the C API of asyncpool.h. It is valid from Open() until Close().
    asyncpool* GetAsyncPool() const { return _database.GetHandle(); }

private:
    static std::string_view ToStringView(std::string_view sql) { return sql; }
    static std::string_view ToStringView(char const* sql) { return sql ? sql : ""; }

    static inline thread_local bool _warnIfBlocking = false;
    AsyncPool::Database _database;
};
