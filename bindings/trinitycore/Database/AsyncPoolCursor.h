// Converts the library's cells to Fields row by row, and builds column metadata on first use.
#pragma once

#include "QueryResult.h"

#include <asyncpool.hpp>

#include <forward_list>
#include <unordered_map>

namespace AsyncPool {

class Cursor {
public:
    /// With `keepRows`, each row has its own Fields; otherwise all rows reuse one array.
    Cursor(apool::Result result, bool keepRows);

    uint64 GetRowCount() const { return _rowCount; }
    uint32 GetColumnCount() const { return static_cast<uint32>(_cells.size()); }

    /// Returns the next row, or null after the last row.
    Field* FetchNextRow();

    // These three functions abort the server if the column does not exist.
    void CheckColumnIndex(std::size_t column) const;
    std::size_t FindColumn(std::string_view alias);
    QueryResultFieldMetadata const& GetMetadata(std::size_t column);

    /// Returns the column's index, alias and type, for a log message.
    std::string DescribeColumn(std::size_t column);

    /// Logs, once per column, that a value could not be converted to `requestedType`.
    void LogConversionError(std::size_t column, std::string const& requestedType);

    /// Returns a view of `text` that is valid for the lifetime of the result.
    std::string_view StoreText(std::string text);

private:
    /// Allocated on first use, since most results never need it.
    struct LazyState {
        std::vector<QueryResultFieldMetadata> Columns;
        std::unordered_map<std::string_view, std::size_t> IndexByAlias;
        std::vector<bool> ConversionErrorLogged;
        std::forward_list<std::string> StoredTexts;
    };
    LazyState& GetLazyState();

    apool::Result _result;
    uint64 _rowCount;
    bool _keepRows;
    std::vector<asyncpool_value> _cells;
    std::vector<Field> _fields;
    std::unique_ptr<LazyState> _lazyState;
};

/// Wraps the rows of the current statement of `result`. Returns null if it failed or has no rows.
template <typename ResultSetType>
std::shared_ptr<ResultSetType> MakeResultSet(apool::Result result) {
    if (!result.raw() || !result.ok() || result.empty())
        return nullptr;
    return std::make_shared<ResultSetType>(std::make_unique<Cursor>(
        std::move(result), std::is_same_v<ResultSetType, PreparedResultSet>));
}

} // namespace AsyncPool
