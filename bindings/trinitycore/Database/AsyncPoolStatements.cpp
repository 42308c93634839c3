#include "AsyncPoolStatements.h"

#include "AsyncPoolStop.h"

#include <algorithm>

namespace AsyncPool {
namespace {

struct ToValue {
    asyncpool_value operator()(int64 value) const { return ASYNCPOOL_INT(value); }
    asyncpool_value operator()(uint64 value) const { return ASYNCPOOL_UINT(value); }
    asyncpool_value operator()(float value) const { return ASYNCPOOL_FLOAT(value); }
    asyncpool_value operator()(double value) const { return ASYNCPOOL_DOUBLE(value); }
    asyncpool_value operator()(std::nullptr_t) const { return ASYNCPOOL_NULL; }
    asyncpool_value operator()(std::string const& text) const {
        return ASYNCPOOL_TEXT_N(text.data(), text.size());
    }
    asyncpool_value operator()(std::vector<uint8> const& bytes) const {
        return ASYNCPOOL_BLOB(bytes.data(), bytes.size());
    }
};

} // namespace

void Statements::Register(uint32 index, apool::Statement statement) {
    if (index >= _entries.size())
        _entries.resize(index + 1);
    _entries[index].ParameterCount = static_cast<uint8>(statement.param_count());
    _entries[index].Statement = std::move(statement);
}

Statements::Entry const& Statements::GetEntry(uint32 index) const {
    if (!Contains(index))
        DrainAndAbort("Statement " + std::to_string(index) +
                      " was used, but has not been prepared.");
    return _entries[index];
}

bool Statements::AddToJob(apool::Job& job, std::string_view sql) const {
    return pool_job_add(job.raw(), sql.data(), sql.size(), nullptr, 0) == ASYNCPOOL_OK;
}

bool Statements::AddToJob(apool::Job& job, PreparedStatementBase const& statement) const {
    Entry const& entry = GetEntry(statement.GetIndex());
    asyncpool_value values[MaxParameters];
    std::size_t parameterCount = 0;
    for (PreparedStatementData const& parameter : statement.GetParameters())
        values[parameterCount++] = std::visit(ToValue{}, parameter.data);
    return pool_job_add_statement(job.raw(), entry.Statement.raw(),
                                  parameterCount > 0 ? values : nullptr,
                                  parameterCount) == ASYNCPOOL_OK;
}

bool Statements::AddToJob(apool::Job& job, TransactionBase const& transaction) const {
    pool_job_set_flags(job.raw(), ASYNCPOOL_JOB_TRANSACTION);
    auto const& statements = transaction.GetStatements();
    return std::all_of(statements.begin(), statements.end(), [&](auto const& statement) {
        auto const* sql = std::get_if<std::string>(&statement);
        return sql ? AddToJob(job, *sql) : AddToJob(job, *std::get<1>(statement));
    });
}

bool Statements::AddToJob(apool::Job& job, Batch const& batch) const {
    return std::all_of(batch.begin(), batch.end(),
                       [&](auto const* statement) { return AddToJob(job, *statement); });
}

} // namespace AsyncPool
