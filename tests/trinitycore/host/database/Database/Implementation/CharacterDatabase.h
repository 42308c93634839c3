#pragma once

#include "MySQLPreparedStatement.h"

/// A connection class with each host's constructors. Its statements are whatever a test lists.
class CharacterDatabaseConnection : public MySQLConnection {
public:
    using Statements = uint32;
    static inline std::vector<std::string> Sql;

#ifdef HOST_master
    CharacterDatabaseConnection(MySQLConnectionInfo& info, ConnectionFlags flags)
        : MySQLConnection(info, flags) {}
#else
    CharacterDatabaseConnection(MySQLConnectionInfo& info) : MySQLConnection(info) {}
    CharacterDatabaseConnection(ProducerConsumerQueue<SQLOperation*>* queue,
                                MySQLConnectionInfo& info)
        : MySQLConnection(queue, info) {}
#endif

    void DoPrepareStatements() override {
        if (!m_reconnecting)
            m_stmts.resize(Sql.size());
        for (uint32 index = 0; index < Sql.size(); ++index)
            if (!Sql[index].empty())
                PrepareStatement(index, Sql[index], CONNECTION_ASYNC);
    }
};
