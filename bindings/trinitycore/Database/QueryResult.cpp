#include "QueryResult.h"

#include "AsyncPoolCursor.h"
#include "AsyncPoolStop.h"

namespace AsyncPool {

Rows::Rows(std::unique_ptr<Cursor> cursor)
    : _cursor(std::move(cursor)), _rowCount(_cursor->GetRowCount()),
      _fieldCount(_cursor->GetColumnCount()), _row(_cursor->FetchNextRow()) {}

Rows::~Rows() = default;

bool Rows::NextRow() {
    _row = _cursor->FetchNextRow();
    return _row != nullptr;
}

Field const& Rows::operator[](std::size_t index) const {
    if (!_row)
        DrainAndAbort("A field was read after the last row of its result.");
    _cursor->CheckColumnIndex(index);
    return _row[index];
}

Field const& Rows::operator[](std::string_view alias) const {
    return (*this)[_cursor->FindColumn(alias)];
}

QueryResultFieldMetadata const& Rows::GetFieldMetadata(std::size_t index) const {
    return _cursor->GetMetadata(index);
}

QueryResultFieldMetadata const& Rows::GetFieldMetadata(std::string_view alias) const {
    return _cursor->GetMetadata(_cursor->FindColumn(alias));
}

std::string Rows::GetFieldName(uint32 index) const { return _cursor->GetMetadata(index).Alias; }

} // namespace AsyncPool
