#include "AsyncPoolCursor.h"

#include "AsyncPoolHost.h"
#include "AsyncPoolStop.h"

namespace AsyncPool {
namespace {

struct ColumnType {
    DatabaseFieldTypes Type;
    char const* Name;
};

/// Maps the column's MYSQL_TYPE_* code to the host's type and type name.
ColumnType GetColumnType(apool::Column const& column) {
    using Types = DatabaseFieldTypes;
#ifdef ASYNCPOOL_AZEROTHCORE
#define INTEGER(bits, name)                                                                        \
    { Types::Int##bits, name }
    constexpr Types timeType = Types::Date;
#else
#define INTEGER(bits, name)                                                                        \
    isUnsigned ? ColumnType{Types::UInt##bits, "UNSIGNED " name} : ColumnType {                    \
        Types::Int##bits, name                                                                     \
    }
    bool const isUnsigned = column.kind == ASYNCPOOL_TYPE_UINT;
    constexpr Types timeType = Types::Time;
#endif
    // clang-format off
    switch (column.mysql_type) {
    case 0:   return {Types::Decimal, "DECIMAL"};
    case 1:   return INTEGER(8, "TINY");
    case 2:   return INTEGER(16, "SHORT");
    case 3:   return INTEGER(32, "LONG");
    case 4:   return {Types::Float, "FLOAT"};
    case 5:   return {Types::Double, "DOUBLE"};
    case 6:   return {Types::Null, "NULL"};
    case 7:   return {Types::Date, "TIMESTAMP"};
    case 8:   return INTEGER(64, "LONGLONG");
    case 9:   return INTEGER(32, "INT24");
    case 10:  return {Types::Date, "DATE"};
    case 11:  return {timeType, "TIME"};
    case 12:  return {Types::Date, "DATETIME"};
    case 13:  return {ColumnType(INTEGER(16, "")).Type, "YEAR"};
    case 16:  return {ColumnType(INTEGER(64, "")).Type, "BIT"};
    case 245: return {Types::Binary, "JSON"};
    case 246: return {Types::Decimal, "NEWDECIMAL"};
    case 249: return {Types::Binary, "TINY_BLOB"};
    case 250: return {Types::Binary, "MEDIUM_BLOB"};
    case 251: return {Types::Binary, "LONG_BLOB"};
    case 253: return {Types::Binary, "VAR_STRING"};
    case 254: return {Types::Binary, "STRING"};
    case 255: return {Types::Binary, "GEOMETRY"};
    default:  return {Types::Binary, "BLOB"};
    }
    // clang-format on
#undef INTEGER
}

} // namespace

Cursor::Cursor(apool::Result result, bool keepRows)
    : _result(std::move(result)), _rowCount(_result.row_count()), _keepRows(keepRows),
      _cells(_result.column_count()) {
    // `_fields` must never reallocate: game code holds pointers into it.
    _fields.reserve(_cells.size() * (keepRows ? _rowCount : 1));
}

Field* Cursor::FetchNextRow() {
    std::size_t const columnCount = _cells.size();
    if (result_fetch(_result.raw(), _cells.data(), columnCount) == 0)
        return nullptr;
    if (_keepRows || _fields.empty())
        _fields.resize(_fields.size() + columnCount);

    Field* const row = _fields.data() + _fields.size() - columnCount;
    for (std::size_t column = 0; column < columnCount; ++column) {
        asyncpool_value const& cell = _cells[column];
        Field& field = row[column];
        field._integer = cell.integer;
        field._text = cell.data;
        field._length = static_cast<uint32>(cell.length);
        field._cursor = this;
        field._column = static_cast<uint16>(column);
        switch (cell.kind) {
        case ASYNCPOOL_TYPE_INT:
            field._kind = Field::Kind::Integer;
            break;
        case ASYNCPOOL_TYPE_UINT:
            field._kind = Field::Kind::Integer;
            if (cell.integer < 0) {
                field._kind = Field::Kind::LargeUnsigned;
                field._largeUnsigned = static_cast<uint64>(cell.integer);
            }
            break;
        case ASYNCPOOL_TYPE_FLOAT:
        case ASYNCPOOL_TYPE_DOUBLE:
            field._kind = Field::Kind::Real;
            field._real = cell.real;
            break;
        case ASYNCPOOL_TYPE_NULL:
            field._kind = Field::Kind::Null;
            break;
        default:
            field._kind = Field::Kind::Text;
        }
    }
    return row;
}

Cursor::LazyState& Cursor::GetLazyState() {
    if (_lazyState)
        return *_lazyState;
    _lazyState = std::make_unique<LazyState>();
    _lazyState->ConversionErrorLogged.resize(GetColumnCount());
    for (uint32 index = 0; index < GetColumnCount(); ++index) {
        apool::Column const column = _result.column(index);
        ColumnType const type = GetColumnType(column);
        _lazyState->Columns.push_back({column.original_table, column.table, column.original_name,
                                       column.name, type.Name, index, type.Type});
        _lazyState->IndexByAlias.emplace(column.name, index);
    }
    return *_lazyState;
}

void Cursor::CheckColumnIndex(std::size_t column) const {
    if (column >= GetColumnCount())
        DrainAndAbort("Field index " + std::to_string(column) +
                      " is out of range: the field count is " + std::to_string(GetColumnCount()) +
                      ".");
}

std::size_t Cursor::FindColumn(std::string_view alias) {
    auto const& indexByAlias = GetLazyState().IndexByAlias;
    auto const found = indexByAlias.find(alias);
    if (found == indexByAlias.end())
        DrainAndAbort("The result has no field with the alias `" + std::string(alias) + "`.");
    return found->second;
}

QueryResultFieldMetadata const& Cursor::GetMetadata(std::size_t column) {
    CheckColumnIndex(column);
    return GetLazyState().Columns[column];
}

std::string Cursor::DescribeColumn(std::size_t column) {
    QueryResultFieldMetadata const& metadata = GetMetadata(column);
    std::string const table = metadata.TableAlias;
    return "Field " + std::to_string(column) + " (" + (table.empty() ? "" : table + ".") +
           metadata.Alias + ", " + metadata.TypeName + ")";
}

void Cursor::LogConversionError(std::size_t column, std::string const& requestedType) {
    if (GetLazyState().ConversionErrorLogged[column])
        return;
    _lazyState->ConversionErrorLogged[column] = true;
    Host::WriteLog(Host::QueryLogger, Host::Level::Error,
                   DescribeColumn(column) + " cannot be converted to " + requestedType + ".");
}

std::string_view Cursor::StoreText(std::string text) {
    return GetLazyState().StoredTexts.emplace_front(std::move(text));
}

} // namespace AsyncPool
