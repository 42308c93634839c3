/* asyncpool through its C API, with default options. */

#include <stdio.h>
#include <stdlib.h>

#include "backend.h"

struct backend {
    asyncpool *pool;
    asyncpool_job *job;
    asyncpool_statement *statements[BENCH_TEXT_SQL];
};

static void check_status(asyncpool_status status, const char *context) {
    if (status != ASYNCPOOL_OK) {
        bench_fail(context, pool_last_error());
    }
}

static void check_result(asyncpool_result *result) {
    if (result_status(result) != ASYNCPOOL_OK) {
        bench_fail("a job failed", result_error(result));
    }
}

static void digest_cell(bench_digest *digest, const asyncpool_value *cell) {
    switch (cell->kind) {
    case ASYNCPOOL_TYPE_NULL: digest_null(digest); break;
    case ASYNCPOOL_TYPE_INT:
    case ASYNCPOOL_TYPE_UINT: digest_integer(digest, cell->integer); break;
    case ASYNCPOOL_TYPE_FLOAT:
    case ASYNCPOOL_TYPE_DOUBLE: digest_real(digest, (float)cell->real); break;
    default: digest_text(digest, cell->data, cell->length);
    }
}

static void digest_rows(bench_digest *digest, asyncpool_result *result) {
    enum { CAPACITY = 512 };
    asyncpool_value cells[CAPACITY];
    size_t column_count = result_column_count(result);
    size_t rows;
    while (column_count > 0 && (rows = result_fetch(result, cells, CAPACITY)) > 0) {
        for (size_t i = 0; i < rows * column_count; i++) {
            digest_cell(digest, &cells[i]);
        }
        digest->rows += rows;
    }
}

static bench_digest read_result(asyncpool_result *result) {
    check_result(result);
    bench_digest digest = {0, 0};
    size_t statement_count = result_statement_count(result);
    for (size_t i = 0; i < statement_count; i++) {
        check_status(result_seek_statement(result, i), "result_seek_statement");
        digest_rows(&digest, result);
    }
    return digest;
}

static void on_result(asyncpool_result *result, void *ticket) {
    bench_complete(ticket, read_result(result));
}

static void on_failure(asyncpool_result *result, void *unused) {
    (void)unused;
    check_result(result);
}

backend *backend_open(const bench_server *server, unsigned workers) {
    backend *self = calloc(1, sizeof *self);
    asyncpool_options *options = pool_options_new();
    char count[16];
    snprintf(count, sizeof count, "%u", workers);
    check_status(pool_options_parse(options, server->url), "the URL");
    check_status(pool_options_set(options, "workers", count), "workers");
    if (server->tls) {
        check_status(pool_options_set(options, "ssl_mode", "REQUIRED"), "ssl_mode");
    }
    check_status(pool_open(options, &self->pool), "pool_open");
    pool_options_free(options);
    check_status(pool_on_failure(self->pool, on_failure, NULL), "pool_on_failure");
    self->job = pool_job_new();
    return self;
}

void backend_close(backend *self) {
    check_status(pool_close(self->pool, 0), "pool_close");
    for (size_t i = 0; i < BENCH_TEXT_SQL; i++) {
        pool_statement_free(self->statements[i]);
    }
    pool_job_free(self->job);
    free(self);
}

static void add_to_job(backend *self, const bench_call *call) {
    if (call->statement == BENCH_TEXT_SQL) {
        check_status(pool_job_add(self->job, call->sql, ASYNCPOOL_NUL_TERMINATED, NULL, 0),
                     call->sql);
        return;
    }
    asyncpool_statement **statement = &self->statements[call->statement];
    if (!*statement) {
        check_status(pool_prepare(self->pool, call->sql, ASYNCPOOL_NUL_TERMINATED, statement),
                     call->sql);
    }
    check_status(pool_job_add_statement(self->job, *statement, call->params, call->param_count),
                 call->sql);
}

void backend_submit(backend *self, const bench_job *job, void *ticket) {
    asyncpool_callback callback = ticket ? on_result : NULL;
    const bench_call *call = job->calls;
    if (job->call_count == 1 && !job->transaction && job->key == 0) {
        check_status(pool_async_query(self->pool, call->sql, call->params, call->param_count,
                                      callback, ticket),
                     "pool_async_query");
        return;
    }
    for (; call < job->calls + job->call_count; call++) {
        add_to_job(self, call);
    }
    check_status(pool_job_set_flags(self->job, job->transaction ? ASYNCPOOL_JOB_TRANSACTION : 0),
                 "pool_job_set_flags");
    check_status(pool_job_set_keys(self->job, job->key, 0), "pool_job_set_keys");
    check_status(pool_submit(self->pool, self->job, callback, ticket, NULL), "pool_submit");
}

void backend_poll(backend *self) {
    pool_poll(self->pool, 0);
}

void backend_wait(backend *self) {
    check_status(pool_wait(self->pool, 0), "pool_wait");
}

bench_digest backend_query(backend *self, const bench_call *call) {
    asyncpool_result *result;
    check_status(pool_query(self->pool, call->sql, call->params, call->param_count, &result),
                 "pool_query");
    bench_digest digest = read_result(result);
    result_free(result);
    return digest;
}

static bool on_rows(asyncpool_result *rows, void *digest) {
    digest_rows(digest, rows);
    return true;
}

bench_digest backend_stream(backend *self, const bench_call *call) {
    bench_digest digest = {0, 0};
    asyncpool_result *result;
    add_to_job(self, call);
    check_status(pool_stream(self->pool, self->job, on_rows, &digest, &result), "pool_stream");
    check_result(result);
    result_free(result);
    return digest;
}

void backend_execute_on_connection(backend *self, const char *sql) {
    asyncpool_connection *connection;
    asyncpool_result *result;
    check_status(pool_checkout(self->pool, &connection), "pool_checkout");
    check_status(pool_connection_query(connection, sql, NULL, 0, &result), "pool_connection_query");
    check_result(result);
    result_free(result);
    pool_connection_return(connection);
}
