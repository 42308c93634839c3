/* Tests each limit in a process whose memory limit is not far above it. */
#include "support/harness.h"
#include "support/fault_proxy.h"

enum { MIB = 1 << 20, MEMORY_LIMIT = 128 * MIB };

/* On Windows the tests check only the statuses and the statistics. */
static void limit_memory(void) {
#ifndef _WIN32
    limit_data_growth(MEMORY_LIMIT);
    void *volatile allocation = malloc(MEMORY_LIMIT + MEMORY_LIMIT / 2);
    CHECK(allocation == NULL);
#endif
}

static void full_queue_rejects_jobs_and_loses_none(void) {
    static char padding[1024];
    fault_proxy proxy = proxy_start();
    limit_memory();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, "max_queue_bytes=2MiB&journal=off"));
    execute(pool, "CREATE TABLE t (n INT)");
    proxy_stall(&proxy);

    size_t accepted_count = 0, success_count = 0;
    asyncpool_value params[] = {ASYNCPOOL_BLOB(padding, sizeof padding)};
    for (int i = 0; i < 250000; i++) {
        asyncpool_status status = pool_async_query(pool, "INSERT INTO t VALUES (LENGTH(?))", params,
                                                   1, count_success, &success_count);
        if (status == ASYNCPOOL_OK)
            accepted_count++;
        else
            CHECK_INT(status, ASYNCPOOL_ERR_FULL);
    }
    CHECK_CONTAINS(pool_last_error(), "max_queue_bytes");
    CHECK(accepted_count > 1000 && accepted_count <= 2048);
    asyncpool_stats stats = get_stats(pool);
    CHECK_INT(stats.queue_depth, accepted_count);
    CHECK_INT(stats.jobs_refused, 250000 - accepted_count);
    CHECK(stats.queue_bytes <= 2 * MIB && stats.queue_oldest_us > 0);

    proxy_resume(&proxy);
    poll_until(pool, &success_count, accepted_count);
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t WHERE n = 1024"), accepted_count);
    close_pool(pool);
    proxy_stop(&proxy);
}

/* The smallest jobs consist mostly of overhead, which must be counted too. */
static void per_job_overhead_counts_towards_max_queue_bytes(void) {
    fault_proxy proxy = proxy_start();
    limit_memory();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, "max_queue_bytes=48MiB"));
    proxy_stall(&proxy);
    asyncpool_status status;
    do status = pool_async_query(pool, "DO 1", NULL, 0, NULL, NULL);
    while (status == ASYNCPOOL_OK);
    CHECK_INT(status, ASYNCPOOL_ERR_FULL);
    CHECK_STATUS(pool_close(pool, 1), ASYNCPOOL_ERR_TIMEOUT);
    proxy_stop(&proxy);
}

typedef struct read_counts {
    size_t delivered, rejected;
} read_counts;

static void count_read(asyncpool_result *result, void *user_data) {
    read_counts *reads = user_data;
    if (result_status(result) == ASYNCPOOL_OK) {
        CHECK_INT(result_row_count(result), 1);
        reads->delivered++;
    } else {
        CHECK_RESULT(result, ASYNCPOOL_ERR_FULL);
        CHECK_CONTAINS(result_error(result), "max_undelivered_bytes");
        reads->rejected++;
    }
}

static void undelivered_rows_are_bounded_while_writes_continue(void) {
    enum { READS = 150 };
    limit_memory();
    asyncpool *pool = open_pool("max_undelivered_bytes=8MiB");
    execute(pool, "CREATE TABLE t (n INT)");
    read_counts reads = {0};
    size_t writes = 0;
    for (int i = 0; i < READS; i++)
        CHECK_OK(pool_async_query(pool, "SELECT REPEAT('0123456789', 100000)", NULL, 0, count_read,
                                  &reads));
    CHECK_OK(pool_async_query(pool, "INSERT INTO t VALUES (1)", NULL, 0, count_success, &writes));
    while (pool_queue_depth(pool) > 0) sleep_ms(5);
    CHECK(get_stats(pool).undelivered_bytes <= 9 * MIB);

    poll_until(pool, &writes, 1);
    CHECK(reads.delivered >= 4 && reads.delivered <= 9);
    CHECK_INT(reads.delivered + reads.rejected, READS);
    CHECK_INT(get_stats(pool).undelivered_bytes, 0);
    execute(pool, "SELECT REPEAT('0123456789', 100000)");
    close_pool(pool);
}

static void oversized_result_is_aborted(void) {
    limit_memory();
    asyncpool *pool = open_pool("max_result_bytes=4MiB");
    execute(pool, "CREATE TABLE t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n "
                  "WHERE i < 1000) SELECT i FROM n");
    /* The result is 1 TB, so the pool must not read it to the end. */
    const char *sql = "SELECT REPEAT('0123456789', 100) FROM t a, t b, t c";
    asyncpool_result *results[2] = {await_query(pool, sql, NULL, 0)};
    CHECK_OK(pool_query(pool, sql, NULL, 0, &results[1]));
    for (size_t i = 0; i < COUNT(results); i++) {
        CHECK_RESULT(results[i], ASYNCPOOL_ERR_TOO_LARGE);
        CHECK_CONTAINS(result_error(results[i]), "max_result_bytes");
        CHECK_INT(result_row_count(results[i]), 0);
        result_free(results[i]);
    }
    CHECK_INT(select_int(pool, "SELECT 42"), 42);
    CHECK_OK(pool_execute(pool, "SELECT 42", NULL, 0, NULL));
    close_pool(pool);
}

/* The input uses more than half of MEMORY_LIMIT, so it must be rejected before it is copied. */
static void oversized_statement_is_rejected_at_submission(void) {
    enum { SIZE = MEMORY_LIMIT / 2 + MIB };
    limit_memory();
    asyncpool *pool = open_pool("max_statement_bytes=1MiB");
    char *oversized = malloc(SIZE);
    CHECK(oversized);
    memset(oversized, ' ', SIZE - 1);
    memcpy(oversized, "DO 1", 4);
    oversized[SIZE - 1] = '\0';
    asyncpool_value params[] = {ASYNCPOOL_BLOB(oversized, SIZE)};
    CHECK_STATUS(pool_async_query(pool, "DO ?", params, 1, NULL, NULL), ASYNCPOOL_ERR_TOO_LARGE);
    CHECK_CONTAINS(pool_last_error(), "max_statement_bytes");
    CHECK_STATUS(pool_async_query(pool, oversized, NULL, 0, NULL, NULL), ASYNCPOOL_ERR_TOO_LARGE);
    CHECK_STATUS(pool_execute(pool, "DO ?", params, 1, NULL), ASYNCPOOL_ERR_TOO_LARGE);
    params[0].length = MIB / 2;
    CHECK_OK(pool_execute(pool, "DO ?", params, 1, NULL));
    free(oversized);
    close_pool(pool);
}

static void unread_log_is_bounded(void) {
    asyncpool *pool = open_pool("");
    for (int i = 0; i < 10500; i++)
        CHECK_OK(pool_async_query(pool, "SELECT missing_column", NULL, 0, NULL, NULL));
    execute(pool, "DO 1"); /* waits until the last failure has been logged */
    size_t entry_count = 0;
    for (asyncpool_log_entry entry; pool_next_log(pool, &entry);) entry_count++;
    CHECK(entry_count >= 10000 && entry_count <= 10001);
    close_pool(pool);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(full_queue_rejects_jobs_and_loses_none),
        ONCE(per_job_overhead_counts_towards_max_queue_bytes),
        FOR_EACH_MODE(undelivered_rows_are_bounded_while_writes_continue),
        FOR_EACH_MODE(oversized_result_is_aborted),
        ONCE(oversized_statement_is_rejected_at_submission),
        ONCE(unread_log_is_bounded),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
