// The benchmarks' workloads as game code would run them: TrinityCore's API, and a getter per field.
#include "AsyncCallbackProcessor.h"
#include "DatabaseEnv.h"
#include "QueryHolder.h"

#include "backend.h"

#include <thread>
#include <unordered_map>

using Connection = CharacterDatabaseConnection;

struct backend {
    /// Game code knows its columns' types. This looks them up once for each statement.
    template <typename Result>
    void ReadRows(Result const& result, std::vector<DatabaseFieldTypes>& types,
                  bench_digest& digest) {
        if (!result)
            return;
        while (types.size() < result->GetFieldCount())
            types.push_back(result->GetFieldMetadata(types.size()).Type);
        do {
            Field const* field = result->Fetch();
            for (DatabaseFieldTypes const type : types) {
                if (type == DatabaseFieldTypes::Float) {
                    digest_real(&digest, field->GetFloat());
                } else if (type == DatabaseFieldTypes::Binary) {
                    std::string_view const text = field->GetStringView();
                    digest_text(&digest, text.data(), text.size());
                } else {
                    digest_integer(&digest, field->GetInt64());
                }
                ++field;
            }
            ++digest.rows;
        } while (result->NextRow());
    }

    std::vector<DatabaseFieldTypes>& GetColumnTypes(bench_call const& call) {
        if (call.statement != BENCH_TEXT_SQL)
            return PreparedTypes[call.statement];
        // A workload's text queries differ only in their numbers, which come last.
        std::string_view const sql = call.sql;
        return TextTypes[std::hash<std::string_view>()(sql.substr(0, sql.find(" WHERE ")))];
    }

    template <typename Result>
    auto MakeCallback(bench_call const& call, void* ticket) {
        return [this, ticket, types = &GetColumnTypes(call)](Result result) {
            bench_digest digest{};
            ReadRows(result, *types, digest);
            bench_complete(ticket, digest);
        };
    }

    std::vector<DatabaseFieldTypes> PreparedTypes[BENCH_TEXT_SQL];
    std::unordered_map<std::size_t, std::vector<DatabaseFieldTypes>> TextTypes;
    AsyncCallbackProcessor<QueryCallback> Queries;
    AsyncCallbackProcessor<TransactionCallback> Transactions;
    AsyncCallbackProcessor<SQLQueryHolderCallback> Holders;
};

namespace {

PreparedStatement<Connection>* BindStatement(bench_call const& call) {
    // Each statement is prepared on first use, during the workload's warm-up.
    if (Connection::Sql[call.statement].empty()) {
        Connection::Sql[call.statement] = call.sql;
        if (!CharacterDatabase.PrepareStatements())
            bench_fail(call.sql, "could not be prepared");
    }
    auto* const statement =
        CharacterDatabase.GetPreparedStatement(Connection::Statements(call.statement));
    for (uint8 index = 0; index < call.param_count; ++index) {
        asyncpool_value const& value = call.params[index];
        if (value.kind == ASYNCPOOL_TYPE_INT)
            statement->setInt64(index, value.integer);
        else if (value.kind == ASYNCPOOL_TYPE_DOUBLE)
            statement->setDouble(index, value.real);
        else
            statement->setStringView(index, {value.data, value.length});
    }
    return statement;
}

void SubmitTransaction(backend& self, bench_job const& job, void* ticket) {
    SQLTransaction<Connection> const transaction = CharacterDatabase.BeginTransaction();
    for (std::size_t index = 0; index < job.call_count; ++index)
        transaction->Append(BindStatement(job.calls[index]));
    if (!ticket)
        return CharacterDatabase.CommitTransaction(transaction);
    self.Transactions.AddCallback(CharacterDatabase.AsyncCommitTransaction(transaction))
        .AfterComplete([ticket](bool committed) {
            if (!committed)
                bench_fail("a transaction", "was not committed");
            bench_complete(ticket, {});
        });
}

void SubmitHolder(backend& self, bench_job const& job, void* ticket) {
    auto const holder = std::make_shared<SQLQueryHolder<Connection>>();
    holder->SetSize(job.call_count);
    std::vector<std::size_t> statements(job.call_count);
    for (std::size_t index = 0; index < job.call_count; ++index) {
        holder->SetPreparedQuery(index, BindStatement(job.calls[index]));
        statements[index] = job.calls[index].statement;
    }
    self.Holders.AddCallback(CharacterDatabase.DelayQueryHolder(holder))
        .AfterComplete([&self, ticket, statements](SQLQueryHolderBase const& completed) {
            bench_digest digest{};
            for (std::size_t index = 0; index < statements.size(); ++index)
                self.ReadRows(completed.GetPreparedResult(index),
                              self.PreparedTypes[statements[index]], digest);
            bench_complete(ticket, digest);
        });
}

} // namespace

backend* backend_open(bench_server const* server, unsigned workers) {
    Connection::Sql.resize(BENCH_TEXT_SQL);
    CharacterDatabase.SetConnectionInfo(
        std::string(server->host) + ";" + std::to_string(server->port) + ";" + server->user + ";" +
            server->password + ";" + server->database + (server->tls ? ";ssl" : ";nossl"),
        static_cast<uint8>(workers), 1);
    if (CharacterDatabase.Open() != 0)
        bench_fail("the pool", "did not open");
    return new backend;
}

void backend_close(backend* self) {
    CharacterDatabase.Close();
    delete self;
}

void backend_submit(backend* self, bench_job const* job, void* ticket) {
    bench_call const& call = *job->calls;
    bool const text = call.statement == BENCH_TEXT_SQL;
    if (job->transaction)
        SubmitTransaction(*self, *job, ticket);
    else if (job->call_count > 1)
        SubmitHolder(*self, *job, ticket);
    else if (!ticket)
        text ? CharacterDatabase.Execute(call.sql) : CharacterDatabase.Execute(BindStatement(call));
    else if (text)
        self->Queries.AddCallback(CharacterDatabase.AsyncQuery(call.sql).WithCallback(
            self->MakeCallback<QueryResult>(call, ticket)));
    else
        self->Queries.AddCallback(
            CharacterDatabase.AsyncQuery(BindStatement(call))
                .WithPreparedCallback(self->MakeCallback<PreparedQueryResult>(call, ticket)));
}

void backend_poll(backend* self) {
    self->Queries.ProcessReadyCallbacks();
    self->Transactions.ProcessReadyCallbacks();
    self->Holders.ProcessReadyCallbacks();
}

// The stock API cannot wait for a callback: game code polls again on its next tick.
void backend_wait(backend*) { std::this_thread::yield(); }

bench_digest backend_query(backend* self, bench_call const* call) {
    bench_digest digest{};
    if (call->statement == BENCH_TEXT_SQL)
        self->ReadRows(CharacterDatabase.Query(call->sql), self->GetColumnTypes(*call), digest);
    else
        self->ReadRows(CharacterDatabase.Query(BindStatement(*call)), self->GetColumnTypes(*call),
                       digest);
    return digest;
}

bench_digest backend_stream(backend* self, bench_call const* call) {
    return backend_query(self, call);
}

void backend_execute_on_connection(backend*, char const* sql) {
    CharacterDatabase.DirectExecute(sql);
}
