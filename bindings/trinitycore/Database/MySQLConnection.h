// The base of the host's connection classes. They open no connection and only list statements.
#pragma once

#include "AsyncPoolFwd.h"

#include <map> // Game code relies on <map> and <mutex> being included here.
#include <mutex>
#include <string_view>
#include <vector>

template <typename T>
class ProducerConsumerQueue;
class SQLOperation;

/// Accepted and ignored: every statement may be used in blocking and in queued calls.
enum ConnectionFlags { CONNECTION_ASYNC = 1, CONNECTION_SYNCH = 2, CONNECTION_BOTH = 3 };

/// The fields of `host;port_or_socket;user;password;database[;ssl]`; all empty if it is malformed.
struct ASYNCPOOL_HOST_API MySQLConnectionInfo {
    explicit MySQLConnectionInfo(std::string_view info);

    std::string host;
    std::string port_or_socket;
    std::string user;
    std::string password;
    std::string database;
    std::string ssl;
};

class ASYNCPOOL_HOST_API MySQLConnection {
public:
    MySQLConnection(MySQLConnectionInfo&, ConnectionFlags = CONNECTION_BOTH) {}
    MySQLConnection(ProducerConsumerQueue<SQLOperation*>*, MySQLConnectionInfo&) {}
    virtual ~MySQLConnection();

protected:
    virtual void DoPrepareStatements() = 0;
    void PrepareStatement(uint32 index, std::string_view sql, ConnectionFlags flags);

    /// The SQL of each statement; empty where the host skips an index.
    std::vector<std::string> m_stmts;
    bool m_reconnecting = false;

private:
    friend class AsyncPool::Database;
};
