// A pool's prepared statements, and the conversion of the game's objects to library jobs.
#pragma once

#include "Transaction.h"

#include <asyncpool.hpp>

namespace AsyncPool {

/// The statements of a query holder.
using Batch = std::vector<PreparedStatementBase const*>;

class Statements {
public:
    /// The hosts index a statement's parameters with a uint8.
    static constexpr std::size_t MaxParameters = 255;

    void Register(uint32 index, apool::Statement statement);
    bool Contains(uint32 index) const {
        return index < _entries.size() && _entries[index].Statement.raw();
    }
    uint8 GetParameterCount(uint32 index) const { return GetEntry(index).ParameterCount; }

    // Each returns false if the library rejects a statement; pool_last_error() has the reason.
    bool AddToJob(apool::Job& job, std::string_view sql) const;
    bool AddToJob(apool::Job& job, PreparedStatementBase const& statement) const;
    bool AddToJob(apool::Job& job, TransactionBase const& transaction) const;
    bool AddToJob(apool::Job& job, Batch const& batch) const;

private:
    struct Entry {
        apool::Statement Statement;
        uint8 ParameterCount = 0;
    };

    /// Aborts the server if the statement has not been prepared.
    Entry const& GetEntry(uint32 index) const;

    std::vector<Entry> _entries;
};

} // namespace AsyncPool
