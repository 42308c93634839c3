// The hosts' forward declarations, which the drop-in's definitions must match.
#pragma once

#include <memory>

class Field;
class PreparedResultSet;
class PreparedStatementBase;
class QueryCallback;
class ResultSet;
class SQLQueryHolderBase;
class SQLQueryHolderCallback;
class TransactionBase;
class TransactionCallback;
struct QueryResultFieldMetadata;

template <typename T>
class PreparedStatement;
template <typename T>
class SQLQueryHolder;
template <typename T>
class Transaction;

using QueryResult = std::shared_ptr<ResultSet>;
using PreparedQueryResult = std::shared_ptr<PreparedResultSet>;
template <typename T>
using SQLTransaction = std::shared_ptr<Transaction<T>>;

bool InvokeAsyncCallbackIfReady(QueryCallback&);
bool InvokeAsyncCallbackIfReady(SQLQueryHolderCallback&);
bool InvokeAsyncCallbackIfReady(TransactionCallback&);
