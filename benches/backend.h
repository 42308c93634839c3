/*
 * The interface between the workloads and a pool. Each file in backends/ implements it, and is
 * linked with the same workloads into a separate program. Any failure terminates the program.
 */

#ifndef BENCH_BACKEND_H
#define BENCH_BACKEND_H

#include <string.h>

#include "asyncpool.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bench_server {
    const char *url;
    const char *host;
    unsigned port;
    const char *user;
    const char *password;
    const char *database;
    bool tls;
} bench_server;

/* The indexes of prepared statements are below this value, which itself denotes text SQL. */
#define BENCH_TEXT_SQL 96

/* One statement. Its parameters are of the types INT, DOUBLE and TEXT, the last with a length. */
typedef struct bench_call {
    size_t statement;
    const char *sql;
    const asyncpool_value *params;
    size_t param_count;
} bench_call;

typedef struct bench_job {
    const bench_call *calls;
    size_t call_count;
    bool transaction;
    /* An ordering key, or 0. Only the C backend receives keys. */
    uint64_t key;
} bench_job;

/* A hash of every cell that a job returned, in order, and its row count. */
typedef struct bench_digest {
    uint64_t hash;
    uint64_t rows;
} bench_digest;

typedef struct backend backend;

backend *backend_open(const bench_server *server, unsigned workers);
void backend_close(backend *pool);

/* Copies and queues a job. If `ticket` is NULL, the job has no callback. */
void backend_submit(backend *pool, const bench_job *job, void *ticket);

/* Reads the results that are ready and passes each to bench_complete(). Never blocks. */
void backend_poll(backend *pool);

/* Blocks until backend_poll() may have a result. A job with a ticket must be pending. */
void backend_wait(backend *pool);

/* Runs a statement on the calling thread and reads its rows. */
bench_digest backend_query(backend *pool, const bench_call *call);

/* Like backend_query(), but may read the first rows before the last have arrived. */
bench_digest backend_stream(backend *pool, const bench_call *call);

/* Acquires a connection, runs text SQL on it and releases it. Called from several threads at
 * once. */
void backend_execute_on_connection(backend *pool, const char *sql);

/* The workloads define these two functions. */
void bench_complete(void *ticket, bench_digest digest);
__attribute__((noreturn)) void bench_fail(const char *context, const char *message);

/* The hash is simple, so that it costs little compared with the decoding that is measured. */
static inline void digest_integer(bench_digest *digest, int64_t value) {
    digest->hash = digest->hash * 33 + (uint64_t)value;
}

/* Only integer columns can be NULL. The drop-in's getters return 0 for them. */
static inline void digest_null(bench_digest *digest) {
    digest_integer(digest, 0);
}

/* The tables' floating-point columns are FLOATs of six digits, which both protocols carry
 * exactly. */
static inline void digest_real(bench_digest *digest, float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    digest_integer(digest, bits);
}

static inline void digest_text(bench_digest *digest, const char *text, size_t length) {
    int64_t word;
    for (; length >= sizeof word; text += sizeof word, length -= sizeof word) {
        memcpy(&word, text, sizeof word);
        digest_integer(digest, word);
    }
    for (; length > 0; text++, length--) {
        digest_integer(digest, *text);
    }
}

#ifdef __cplusplus
}
#endif

#endif
