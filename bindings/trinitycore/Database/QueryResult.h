// The rows of a query. A result has at least one row, and starts on the first.
#pragma once

#include "Field.h"

#include <tuple>
#include <utility>

namespace AsyncPool {

class ASYNCPOOL_HOST_API Rows {
public:
    explicit Rows(std::unique_ptr<Cursor> cursor);
    Rows(Rows const&) = delete;
    Rows& operator=(Rows const&) = delete;
    ~Rows();

    uint64 GetRowCount() const { return _rowCount; }
    uint32 GetFieldCount() const { return _fieldCount; }

    /// The current row's fields, or null after the last row.
    Field* Fetch() const { return _row; }
    bool NextRow();

    Field const& operator[](std::size_t index) const;
    Field const& operator[](std::string_view alias) const;
    QueryResultFieldMetadata const& GetFieldMetadata(std::size_t index) const;
    QueryResultFieldMetadata const& GetFieldMetadata(std::string_view alias) const;
    std::string GetFieldName(uint32 index) const;

#ifdef ASYNCPOOL_AZEROTHCORE
    template <typename... Ts>
    std::tuple<Ts...> FetchTuple() const {
        std::tuple<Ts...> values;
        std::size_t index = 0;
        std::apply([&](Ts&... value) { ((value = (*this)[index++].template Get<Ts>()), ...); },
                   values);
        return values;
    }
#endif

private:
    std::unique_ptr<Cursor> _cursor;
    uint64 _rowCount;
    uint32 _fieldCount;
    Field* _row;
};

/// The iterator for a range-based for loop. It yields the result itself, advanced to each row.
template <typename Result>
struct RowIterator {
    Result& operator*() const { return *Current; }
    Result* operator->() const { return Current; }
    bool operator==(RowIterator const&) const = default;

    RowIterator& operator++() {
        if (!Current->NextRow())
            Current = nullptr;
        return *this;
    }

    Result* Current;
};

} // namespace AsyncPool

/// Fetch() returns the same array for every row.
class ASYNCPOOL_HOST_API ResultSet : public AsyncPool::Rows {
public:
    using Rows::Rows;

    AsyncPool::RowIterator<ResultSet> begin() { return {Fetch() ? this : nullptr}; }
    static AsyncPool::RowIterator<ResultSet> end() { return {nullptr}; }
};

/// Each row has its own fields, which stay valid after NextRow().
class ASYNCPOOL_HOST_API PreparedResultSet : public AsyncPool::Rows {
public:
    using Rows::Rows;

    AsyncPool::RowIterator<PreparedResultSet> begin() { return {Fetch() ? this : nullptr}; }
    static AsyncPool::RowIterator<PreparedResultSet> end() { return {nullptr}; }
};
