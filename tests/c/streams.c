/* Streams that run on a thread of their own, and scripts. */
#include "support/harness.h"

enum { ROW_COUNT = 100000 };

static asyncpool_stream *open_stream(asyncpool *pool, const char *sql) {
    asyncpool_job *job = create_job(sql, NULL, 0);
    asyncpool_stream *stream;
    CHECK_OK(pool_open_stream(pool, job, &stream));
    pool_job_free(job);
    return stream;
}

static asyncpool_stream *open_large_stream(asyncpool *pool) {
    asyncpool_job *job = pool_job_new();
    CHECK_OK(pool_job_add_script(job,
                                 "CREATE TABLE IF NOT EXISTS d (n INT); DELETE FROM d;\n"
                                 "INSERT INTO d VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9);",
                                 ASYNCPOOL_NUL_TERMINATED));
    asyncpool_result *result = await_job(pool, job);
    CHECK_RESULT(result, ASYNCPOOL_OK);
    result_free(result);
    return open_stream(pool, "SELECT REPEAT('x', 100) FROM d, d b, d c, d e, d f");
}

static asyncpool_result *poll_for_result(asyncpool *pool, asyncpool_result **result) {
    while (!*result) {
        CHECK_OK(pool_wait(pool, 30000));
        pool_poll(pool, 0);
    }
    return *result;
}

static void delivers_one_chunk_for_each_request(void) {
    asyncpool *pool = open_pool("");
    asyncpool_stream *stream = open_large_stream(pool);
    size_t row_count = 0, result_count = 0;
    asyncpool_result *result;
    for (bool has_ended = false; !has_ended; result_count++) {
        result = NULL;
        if (result_count % 2) {
            CHECK_OK(pool_stream_fetch(stream, &result));
        } else {
            CHECK_OK(pool_stream_request(stream, keep_result, &result));
            poll_for_result(pool, &result);
        }
        CHECK_RESULT(result, ASYNCPOOL_OK);
        has_ended = result_set_count(result) == 0;
        row_count += result_row_count(result);
        result_free(result);
    }
    CHECK_INT(row_count, ROW_COUNT);
    CHECK(result_count > 3);
    CHECK_STATUS(pool_stream_fetch(stream, &result), ASYNCPOOL_ERR_MISUSE);
    pool_stream_free(stream);
    close_pool(pool);
}

static void reports_an_error_as_the_last_result(void) {
    asyncpool *pool = open_pool("");
    asyncpool_stream *stream = open_stream(pool, "SELECT * FROM missing");
    asyncpool_result *result;
    CHECK_OK(pool_stream_fetch(stream, &result));
    CHECK_INT(result_errno(result), 1146);
    result_free(result);
    pool_stream_free(stream);
    close_pool(pool);
}

static void freeing_stops_the_statement(void) {
    asyncpool *pool = open_pool("");
    asyncpool_stream *stream = open_stream(pool, "SELECT SLEEP(100)");
    asyncpool_result *result = NULL;
    CHECK_OK(pool_stream_request(stream, keep_result, &result));
    CHECK_STATUS(pool_stream_request_pull(stream, 1), ASYNCPOOL_ERR_MISUSE);
    pool_stream_free(stream);
    CHECK_RESULT(poll_for_result(pool, &result), ASYNCPOOL_ERR_CANCELLED);
    result_free(result);
    close_pool(pool);
}

static void closing_ends_an_unread_stream(void) {
    asyncpool *pool = open_pool("");
    asyncpool_stream *stream = open_large_stream(pool);
    close_pool(pool);
    asyncpool_result *result;
    CHECK_STATUS(pool_stream_fetch(stream, &result), ASYNCPOOL_ERR_CLOSED);
    pool_stream_free(stream);
}

static void null_arguments_are_rejected(void) {
    asyncpool_stream *stream;
    asyncpool_result *result;
    CHECK_STATUS(pool_open_stream(NULL, NULL, &stream), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_STATUS(pool_stream_request(NULL, NULL, NULL), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_STATUS(pool_stream_request_pull(NULL, 1), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_STATUS(pool_stream_fetch(NULL, &result), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_STATUS(pool_job_add_script(NULL, NULL, 1), ASYNCPOOL_ERR_ARGUMENT);
    pool_stream_free(NULL);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        ONCE(delivers_one_chunk_for_each_request), ONCE(reports_an_error_as_the_last_result),
        ONCE(freeing_stops_the_statement),         ONCE(closing_ends_an_unread_stream),
        ONCE(null_arguments_are_rejected),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
