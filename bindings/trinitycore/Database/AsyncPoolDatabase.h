// The part of DatabaseWorkerPool<T> that does not depend on T.
#pragma once

#include "AsyncPoolCaller.h"
#include "AsyncPoolFwd.h"

#include <string_view>

class MySQLConnection;
struct MySQLConnectionInfo;

namespace AsyncPool {

class ASYNCPOOL_HOST_API Database {
public:
    Database();
    ~Database();

    void SetConnectionInfo(std::string_view info, uint8 workerCount, uint8 blockingConnectionCount);
    MySQLConnectionInfo* GetConnectionInfo() const;
    uint32 Open();
    bool Prepare(MySQLConnection& statements);
    void Close();

    bool IsPrepared(uint32 statement) const;
    uint8 GetParameterCount(uint32 statement) const;
    void EscapeString(std::string& text) const;
    std::size_t GetQueueSize() const;
    asyncpool* GetHandle() const;

    void Execute(std::string_view sql, Key key);
    void Execute(PreparedStatementBase const& statement, Key key);
    void Execute(TransactionBase& transaction, Key key);

    QueryCallback Submit(std::string_view sql, Key key);
    QueryCallback Submit(PreparedStatementBase const& statement, Key key);
    TransactionCallback Submit(TransactionBase& transaction, Key key);
    SQLQueryHolderCallback Submit(std::shared_ptr<SQLQueryHolderBase> holder, Key key);

    QueryResult Run(std::string_view sql, Caller caller, bool warnIfBlocking);
    PreparedQueryResult Run(PreparedStatementBase const& statement, bool warnIfBlocking);
    void Run(TransactionBase& transaction, bool warnIfBlocking);

private:
    struct State;
    std::unique_ptr<State> _state;
};

} // namespace AsyncPool
