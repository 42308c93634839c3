// The interface through which AzerothCore's updater uses a pool.
#pragma once

#include "MySQLConnection.h"
#include "QueryResult.h"

struct DatabaseUpdatePool {
    virtual ~DatabaseUpdatePool() = default;
    virtual MySQLConnectionInfo const* GetConnectionInfo() const = 0;
    virtual QueryResult Query(std::string_view sql) = 0;
    virtual void DirectExecute(std::string_view sql) = 0;
};
