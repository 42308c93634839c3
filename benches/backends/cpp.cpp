// asyncpool through its C++ API, with default options: lambdas for callbacks, and a typed getter
// for each cell.

#include <optional>
#include <unordered_map>

#include "asyncpool.hpp"
#include "backend.h"

struct backend {
    explicit backend(const apool::Options &options) : pool(options) {}

    // A real program knows its columns' types. This one looks them up once for each statement.
    const std::vector<asyncpool_type> &get_column_types(const apool::Result &result) {
        auto &types = column_types[result.columns_id()];
        while (types.size() < result.column_count()) {
            types.push_back(result.column(types.size()).kind);
        }
        return types;
    }

    bench_digest read(apool::Result &result, bench_digest digest = {}) {
        result.check();
        for (size_t statement = 0, count = result.statement_count(); statement < count;
             statement++) {
            if (result.seek(statement).empty()) {
                continue;
            }
            const auto &types = get_column_types(result);
            for (const apool::Row row : result) {
                for (size_t i = 0; i < types.size(); i++) {
                    if (types[i] == ASYNCPOOL_TYPE_INT || types[i] == ASYNCPOOL_TYPE_UINT) {
                        digest_integer(&digest, row.get<std::optional<int64_t>>(i).value_or(0));
                    } else if (types[i] == ASYNCPOOL_TYPE_FLOAT) {
                        digest_real(&digest, row.get<float>(i));
                    } else {
                        const auto text = row.get<std::string_view>(i);
                        digest_text(&digest, text.data(), text.size());
                    }
                }
                digest.rows++;
            }
        }
        return digest;
    }

    apool::Sql get_sql(const bench_call &call) {
        if (call.statement == BENCH_TEXT_SQL) {
            return call.sql;
        }
        apool::Statement &statement = statements[call.statement];
        if (!statement.raw()) {
            statement = pool.prepare(call.sql);
        }
        return statement;
    }

    const std::vector<apool::Value> &get_params(const bench_call &call) {
        params.assign(call.params, call.params + call.param_count);
        return params;
    }

    template <typename... Callback> void submit(const bench_job &job, Callback... callback) {
        if (job.call_count == 1 && !job.transaction) {
            pool.async_query(get_sql(*job.calls), get_params(*job.calls), callback...);
            return;
        }
        apool::Job &list = job.transaction ? transaction : batch;
        for (size_t i = 0; i < job.call_count; i++) {
            list.add(get_sql(job.calls[i]), get_params(job.calls[i]));
        }
        pool.submit(list, callback...);
    }

    apool::Pool pool;
    apool::Job batch;
    apool::Transaction transaction;
    std::array<apool::Statement, BENCH_TEXT_SQL> statements;
    std::vector<apool::Value> params;
    std::unordered_map<uint64_t, std::vector<asyncpool_type>> column_types;
};

backend *backend_open(const bench_server *server, unsigned workers) {
    apool::Options options;
    options.parse(server->url).set("workers", std::to_string(workers));
    if (server->tls) {
        options.set("ssl_mode", "REQUIRED");
    }
    auto *self = new backend(options);
    self->pool.on_failure(
        [](apool::Result &result) { bench_fail("a job failed", result.error()); });
    return self;
}

void backend_close(backend *self) {
    self->pool.close();
    delete self;
}

void backend_submit(backend *self, const bench_job *job, void *ticket) {
    if (ticket) {
        self->submit(*job,
                     [=](apool::Result &result) { bench_complete(ticket, self->read(result)); });
    } else {
        self->submit(*job);
    }
}

void backend_poll(backend *self) {
    self->pool.poll();
}

void backend_wait(backend *self) {
    self->pool.wait();
}

bench_digest backend_query(backend *self, const bench_call *call) {
    apool::Result result = self->pool.query(self->get_sql(*call), self->get_params(*call));
    return self->read(result);
}

bench_digest backend_stream(backend *self, const bench_call *call) {
    bench_digest digest{};
    self->pool.stream(self->get_sql(*call), self->get_params(*call),
                      [&](apool::Result &rows) { digest = self->read(rows, digest); });
    return digest;
}

void backend_execute_on_connection(backend *self, const char *sql) {
    self->pool.checkout().execute(sql);
}
