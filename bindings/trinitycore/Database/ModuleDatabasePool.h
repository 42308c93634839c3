// AzerothCore's base class for a pool that a module owns. Only trees that have the stock header of
// this name get this one.
#pragma once

#include "DatabaseUpdatePool.h"
#include "DatabaseWorkerPool.h"

class ModuleDatabasePool : public DatabaseUpdatePool {
    using OwnedStatement = std::unique_ptr<PreparedStatementBase>;

public:
    ModuleDatabasePool() { SetConnectionInfo("", 0); }

    /// With 0 `asyncThreads`, every call returns only after its job has completed.
    void SetConnectionInfo(std::string_view info, uint8 asyncThreads, uint8 synchThreads) {
        _database.SetConnectionInfo(info, asyncThreads, synchThreads);
    }
    void SetConnectionInfo(std::string_view info, uint8 synchThreads) {
        SetConnectionInfo(info, 0, synchThreads);
    }
    MySQLConnectionInfo const* GetConnectionInfo() const override {
        return _database.GetConnectionInfo();
    }

    // The remaining functions behave like those of DatabaseWorkerPool.

    uint32 Open() { return _database.Open(); }
    void Close() { _database.Close(); }

    bool PrepareStatements() {
        std::unique_ptr<MySQLConnection> const statements(
            CreateConnection(*_database.GetConnectionInfo()));
        return statements && _database.Prepare(*statements);
    }

    /// Returns 0 if the statement has not been prepared.
    uint8 GetPreparedStatementParamCount(uint32 index) const {
        return _database.IsPrepared(index) ? _database.GetParameterCount(index) : 0;
    }

    void Execute(PreparedStatementBase* statement) {
        _database.Execute(*OwnedStatement(statement), {});
    }
    void DirectExecute(PreparedStatementBase* statement) { Query(statement); }
    PreparedQueryResult Query(PreparedStatementBase* statement) {
        return _database.Run(*OwnedStatement(statement), _warnIfBlocking);
    }
    QueryCallback AsyncQuery(PreparedStatementBase* statement) {
        return _database.Submit(*OwnedStatement(statement), {});
    }
    SQLQueryHolderCallback DelayQueryHolder(std::shared_ptr<SQLQueryHolderBase> holder) {
        return _database.Submit(std::move(holder), {});
    }

    void Execute(std::string_view sql) { _database.Execute(sql, {}); }
    void DirectExecute(std::string_view sql) override { Query(sql); }
    QueryResult Query(std::string_view sql) override {
        return _database.Run(sql, AsyncPool::Caller{}, _warnIfBlocking);
    }
    QueryCallback AsyncQuery(std::string_view sql) { return _database.Submit(sql, {}); }

    template <typename... Args>
    void Execute(std::string_view format, Args&&... args) {
        Execute(std::string_view(Acore::StringFormat(format, std::forward<Args>(args)...)));
    }
    template <typename... Args>
    void DirectExecute(std::string_view format, Args&&... args) {
        Query(format, std::forward<Args>(args)...);
    }
    template <typename... Args>
    QueryResult Query(std::string_view format, Args&&... args) {
        return Query(std::string_view(Acore::StringFormat(format, std::forward<Args>(args)...)));
    }

    void CommitTransaction(std::shared_ptr<TransactionBase> transaction) {
        _database.Execute(*transaction, {});
    }
    TransactionCallback AsyncCommitTransaction(std::shared_ptr<TransactionBase> transaction) {
        return _database.Submit(*transaction, {});
    }
    void DirectCommitTransaction(std::shared_ptr<TransactionBase> transaction) {
        _database.Run(*transaction, _warnIfBlocking);
    }

    void KeepAlive() {}
    void WarnAboutSyncQueries(bool enabled) { _warnIfBlocking = enabled; }
    std::size_t QueueSize() const { return _database.GetQueueSize(); }

protected:
    /// Returns a new object that lists the module's statements.
    virtual MySQLConnection* CreateConnection(MySQLConnectionInfo& info) = 0;

    /// Never called: CreateConnection() lists the statements for all connections.
    virtual MySQLConnection* CreateAsyncConnection(ProducerConsumerQueue<SQLOperation*>*,
                                                   MySQLConnectionInfo&) {
        return nullptr;
    }

private:
    static inline thread_local bool _warnIfBlocking = false;
    AsyncPool::Database _database;
};
