/* Each function rejects NULL for a required pointer, with an error message. */
#include "../../bindings/python/asyncpool_python.h"
#include "support/harness.h"

/* Sets an unrelated error message, so that no check passes on the previous one's message. */
static void reset_last_error(void) {
    asyncpool_options *options = pool_options_new();
    pool_options_set(options, "workers", "0");
    pool_options_free(options);
    CHECK_NOT_CONTAINS(pool_last_error(), "NULL");
}

#define CHECK_RETURNS(call, expected)                                                              \
    do {                                                                                           \
        reset_last_error();                                                                        \
        CHECK((call) == (expected));                                                               \
        if (!strstr(pool_last_error(), "NULL")) FAIL("%s reported: %s", #call, pool_last_error()); \
    } while (0)
#define CHECK_REJECTED(call) CHECK_RETURNS(call, ASYNCPOOL_ERR_ARGUMENT)

static const char SQL[] = "SELECT 1";
static const size_t LENGTH = sizeof SQL - 1;

static void options_and_pools(void) {
    asyncpool *pool = open_pool(""), *other = pool;
    asyncpool_options *options = pool_options_new();
    char text[16];
    CHECK_OK(pool_options_parse(options, format_test_url("")));

    CHECK_REJECTED(pool_init(NULL, &other));
    CHECK(other == NULL);
    CHECK_REJECTED(pool_init(format_test_url(""), NULL));
    CHECK_REJECTED(pool_open(NULL, &other));
    CHECK_REJECTED(pool_open(options, NULL));
    CHECK_REJECTED(pool_shutdown(NULL, 0));
    CHECK_REJECTED(pool_close(NULL, 0));
    CHECK_REJECTED(pool_set_password(NULL, "a"));
    CHECK_REJECTED(pool_set_password(pool, NULL));
    CHECK_REJECTED(pool_options_set_password_provider(NULL, NULL, NULL, NULL));
    CHECK_REJECTED(pool_escape(NULL, "a", 1, text, sizeof text, NULL));
    CHECK_REJECTED(pool_escape(pool, NULL, 1, text, sizeof text, NULL));
    CHECK_REJECTED(pool_escape(pool, "a", 1, NULL, sizeof text, NULL));
    CHECK_REJECTED(pool_options_set(NULL, "workers", "1"));
    CHECK_REJECTED(pool_options_set(options, NULL, "1"));
    CHECK_REJECTED(pool_options_set(options, "workers", NULL));
    CHECK_REJECTED(pool_options_parse(NULL, format_test_url("")));
    CHECK_REJECTED(pool_options_parse(options, NULL));
    CHECK_REJECTED(pool_options_read_file(NULL, format("%s/env", get_test_setting("DIR"))));
    CHECK_REJECTED(pool_options_read_file(options, NULL));
    pool_options_free(options);
    close_pool(pool);
}

static void jobs_and_statements(void) {
    asyncpool *pool = open_pool("");
    asyncpool_statement *statement;
    asyncpool_value value = ASYNCPOOL_INT(1);
    asyncpool_job *job = create_job("SELECT ?", &value, 1);
    size_t length;

    CHECK_REJECTED(pool_prepare(NULL, SQL, LENGTH, &statement));
    CHECK_REJECTED(pool_prepare(pool, NULL, LENGTH, &statement));
    CHECK_REJECTED(pool_prepare(pool, SQL, LENGTH, NULL));
    CHECK_OK(pool_prepare(pool, "SELECT ?", ASYNCPOOL_NUL_TERMINATED, &statement));
    CHECK_RETURNS(pool_statement_param_count(NULL), 0);
    CHECK_RETURNS(pool_count_placeholders(NULL, LENGTH), -1);
    CHECK_RETURNS(pool_hash_key(NULL, 1), 0);
    CHECK_RETURNS(pool_job_size(NULL), 0);
    CHECK_RETURNS(pool_job_flags(NULL), 0);
    CHECK_RETURNS(pool_job_key(NULL, 0), 0);
    CHECK_RETURNS(pool_job_sql(NULL, 0, &length), NULL);
    CHECK_RETURNS(pool_job_sql(job, 0, NULL), NULL);
    CHECK_RETURNS(pool_job_params(NULL, 0, &value, 1), 0);
    CHECK_RETURNS(pool_job_params(job, 0, NULL, 1), 0);
    CHECK_REJECTED(pool_job_set_flags(NULL, 0));
    CHECK_REJECTED(pool_job_set_keys(NULL, 1, 2));
    CHECK_REJECTED(pool_job_set_timeout(NULL, 1));
    CHECK_REJECTED(pool_job_expect_rows(NULL, 1));
    CHECK_RETURNS(pool_job_get_expected_rows(NULL, 0), -1);
    CHECK_REJECTED(pool_job_set_label(NULL, "a", 1));
    CHECK_REJECTED(pool_job_set_label(job, NULL, 1));
    CHECK_RETURNS(pool_job_get_label(NULL, &length), NULL);
    CHECK_RETURNS(pool_job_get_label(job, NULL), NULL);
    CHECK_REJECTED(pool_job_add(NULL, SQL, LENGTH, NULL, 0));
    CHECK_REJECTED(pool_job_add(job, NULL, LENGTH, NULL, 0));
    pool_job_clear(job);
    CHECK_REJECTED(pool_job_add(job, "SELECT ?", ASYNCPOOL_NUL_TERMINATED, NULL, 1));
    pool_job_clear(job);
    CHECK_REJECTED(pool_job_add_statement(NULL, statement, &value, 1));
    CHECK_REJECTED(pool_job_add_statement(job, NULL, &value, 1));
    pool_job_clear(job);
    CHECK_REJECTED(pool_job_add_statement(job, statement, NULL, 1));
    pool_statement_free(statement);
    pool_job_free(job);
    close_pool(pool);
}

static void transactions(void) {
    asyncpool *pool = open_pool("");
    asyncpool_job *job = create_job(SQL, NULL, 0);
    asyncpool_transaction *transaction;

    CHECK_REJECTED(pool_begin_transaction(NULL, 0, &transaction));
    CHECK_REJECTED(pool_begin_transaction(pool, 0, NULL));
    CHECK_OK(pool_begin_transaction(pool, 0, &transaction));
    CHECK_REJECTED(pool_transaction_query(NULL, SQL, NULL, 0, NULL, NULL));
    CHECK_REJECTED(pool_transaction_query(transaction, NULL, NULL, 0, NULL, NULL));
    CHECK_REJECTED(pool_transaction_commit(NULL, NULL, NULL));
    CHECK_REJECTED(pool_transaction_rollback(NULL, NULL, NULL));
    CHECK_RETURNS(pool_transaction_restart(NULL), false);
    CHECK_REJECTED(pool_job_set_transaction(NULL, transaction));
    CHECK_REJECTED(pool_job_set_transaction(job, NULL));
    pool_job_free(job);
    close_pool(pool);
    CHECK_INT(pool_transaction_commit(transaction, NULL, NULL), ASYNCPOOL_ERR_CLOSED);
    pool_transaction_free(transaction);
    pool_transaction_free(NULL);
}

static void queued_calls(void) {
    asyncpool *pool = open_pool("");
    asyncpool_job *job = create_job(SQL, NULL, 0);
    asyncpool_completion completion;
    asyncpool_future *future;
    asyncpool_result *result;

    CHECK_REJECTED(pool_async_query(NULL, SQL, NULL, 0, NULL, NULL));
    CHECK_REJECTED(pool_async_query(pool, NULL, NULL, 0, NULL, NULL));
    CHECK_REJECTED(pool_async_query(pool, "SELECT ?", NULL, 1, NULL, NULL));
    CHECK_REJECTED(pool_submit(NULL, job, NULL, NULL, NULL));
    CHECK_REJECTED(pool_submit(pool, NULL, NULL, NULL, NULL));
    CHECK_REJECTED(pool_submit_owned(NULL, job, 1, keep_result, &result, NULL, NULL));
    CHECK_REJECTED(pool_submit_owned(pool, NULL, 1, keep_result, &result, NULL, NULL));
    CHECK_REJECTED(pool_submit_pull(NULL, job, 1, NULL));
    CHECK_REJECTED(pool_submit_pull(pool, NULL, 1, NULL));
    CHECK_REJECTED(pool_submit_future(NULL, job, &future, NULL));
    CHECK_REJECTED(pool_submit_future(pool, NULL, &future, NULL));
    CHECK_REJECTED(pool_submit_future(pool, job, NULL, NULL));
    CHECK_RETURNS(pool_drop_owner(NULL, 1), 0);
    CHECK_RETURNS(pool_cancel(NULL, 1), false);
    CHECK_RETURNS(pool_withdraw_read(NULL, 1), false);
    CHECK_REJECTED(pool_on_failure(NULL, NULL, NULL));
    CHECK_REJECTED(pool_pull_failures(NULL, 1));
    CHECK_RETURNS(pool_poll(NULL, 0), 0);
    CHECK_RETURNS(pool_pull(NULL, &completion, 1), 0);
    CHECK_RETURNS(pool_pull(pool, NULL, 1), 0);
    CHECK_REJECTED(pool_pull_pickled(NULL, 1, &(asyncpool_pickle){0}));
    CHECK_REJECTED(pool_pull_pickled(pool, 1, NULL));
    CHECK_REJECTED(pool_preview_pickled(NULL, NULL, &(asyncpool_pickle){0}));
    CHECK_REJECTED(pool_preview_pickled(pool, NULL, NULL));
    CHECK_REJECTED(pool_advance_close(NULL));
    CHECK_REJECTED(pool_wait(NULL, 1));
    CHECK_RETURNS(pool_fd(NULL), -1);

    /* The rejected calls have not consumed the job, and the following ones do not consume the
     * result. */
    CHECK_OK(pool_submit_future(pool, job, &future, NULL));
    CHECK_OK(pool_future_wait(future, 0));
    CHECK_RETURNS(pool_future_ready(NULL), false);
    CHECK_REJECTED(pool_future_wait(NULL, 1));
    CHECK_REJECTED(pool_future_take(NULL, &result));
    CHECK_REJECTED(pool_future_take(future, NULL));
    CHECK_OK(pool_future_take(future, &result));
    CHECK_INT(result_row_count(result), 1);
    result_free(result);
    pool_future_free(future);
    pool_job_free(job);
    close_pool(pool);
}

static bool ignore_rows(asyncpool_result *rows, void *user_data) {
    (void)rows, (void)user_data;
    return true;
}

static void blocking_calls(void) {
    asyncpool *pool = open_pool("");
    const char *insert = "INSERT INTO t VALUES (1)";
    asyncpool_job *job = create_job(insert, NULL, 0);
    asyncpool_connection *connection;
    asyncpool_result *result;
    execute(pool, "CREATE TABLE t (n INT)");

    CHECK_REJECTED(pool_query(NULL, insert, NULL, 0, &result));
    CHECK_REJECTED(pool_query(pool, NULL, NULL, 0, &result));
    CHECK_REJECTED(pool_query(pool, insert, NULL, 0, NULL));
    CHECK_REJECTED(pool_execute(NULL, insert, NULL, 0, NULL));
    CHECK_REJECTED(pool_execute(pool, NULL, NULL, 0, NULL));
    CHECK_REJECTED(pool_run(NULL, job, &result));
    CHECK_REJECTED(pool_run(pool, NULL, &result));
    CHECK_REJECTED(pool_run(pool, job, NULL));
    CHECK_REJECTED(pool_stream(NULL, job, ignore_rows, NULL, &result));
    CHECK_REJECTED(pool_stream(pool, NULL, ignore_rows, NULL, &result));
    CHECK_REJECTED(pool_stream(pool, job, NULL, NULL, &result));
    CHECK_REJECTED(pool_stream(pool, job, ignore_rows, NULL, NULL));
    CHECK_RETURNS(pool_interrupt(NULL, job), false);
    CHECK_RETURNS(pool_interrupt(pool, NULL), false);
    CHECK_REJECTED(pool_checkout(NULL, &connection));
    CHECK_REJECTED(pool_checkout(pool, NULL));
    CHECK_OK(pool_checkout(pool, &connection));
    CHECK_REJECTED(pool_connection_query(NULL, insert, NULL, 0, &result));
    CHECK_REJECTED(pool_connection_query(connection, NULL, NULL, 0, &result));
    CHECK_REJECTED(pool_connection_query(connection, insert, NULL, 0, NULL));
    CHECK_REJECTED(pool_connection_run(NULL, job, &result));
    CHECK_REJECTED(pool_connection_run(connection, NULL, &result));
    CHECK_REJECTED(pool_connection_run(connection, job, NULL));
    pool_connection_return(connection);
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t"), 0);
    pool_job_free(job);
    close_pool(pool);
}

static void results(void) {
    asyncpool *pool = open_pool("");
    asyncpool_result *result = select_rows(pool, 0, SQL);
    CHECK(result_next_row(result));

    CHECK_REJECTED(result_status(NULL));
    CHECK_RETURNS(result_errno(NULL), 0);
    CHECK_RETURNS(result_error(NULL) != NULL, true);
    CHECK_RETURNS(result_sqlstate(NULL) != NULL, true);
    CHECK_RETURNS(result_affected_rows(NULL), 0);
    CHECK_RETURNS(result_insert_id(NULL), 0);
    CHECK_RETURNS(result_warning_count(NULL), 0);
    CHECK_RETURNS(result_statement_count(NULL), 0);
    CHECK_RETURNS(result_failed_statement(NULL), -1);
    CHECK_REJECTED(result_seek_statement(NULL, 0));
    CHECK_RETURNS(result_set_count(NULL), 0);
    CHECK_RETURNS(result_next_set(NULL), false);
    CHECK_RETURNS(result_keep(NULL), NULL);
    CHECK_RETURNS(result_clone(NULL), NULL);
    CHECK_RETURNS(result_job(NULL), NULL);
    CHECK_RETURNS(result_row_count(NULL), 0);
    CHECK_RETURNS(result_column_count(NULL), 0);
    CHECK_RETURNS(result_columns_id(NULL), 0);
    CHECK_REJECTED(result_column(NULL, 0, &(asyncpool_column){0}));
    CHECK_REJECTED(result_column(result, 0, NULL));
    CHECK_REJECTED(result_column_index(NULL, "1", &(size_t){0}));
    CHECK_REJECTED(result_column_index(result, NULL, &(size_t){0}));
    CHECK_REJECTED(result_column_index(result, "1", NULL));
    CHECK_RETURNS(result_next_row(NULL), false);
    CHECK_RETURNS(result_is_null(NULL, 0), false);
    CHECK_RETURNS(result_text(NULL, 0, NULL), NULL);
    CHECK_REJECTED(result_int(NULL, 0, &(int64_t){0}));
    CHECK_REJECTED(result_int(result, 0, NULL));
    CHECK_REJECTED(result_uint(NULL, 0, &(uint64_t){0}));
    CHECK_REJECTED(result_uint(result, 0, NULL));
    CHECK_REJECTED(result_double(NULL, 0, &(double){0}));
    CHECK_REJECTED(result_double(result, 0, NULL));
    CHECK_RETURNS(result_fetch(NULL, &(asyncpool_value){0}, 1), 0);
    CHECK_RETURNS(result_fetch(result, NULL, 1), 0);
    CHECK_REJECTED(result_pickle(NULL, &(asyncpool_pickle){0}));
    CHECK_REJECTED(result_pickle(result, NULL));
    result_free(result);
    close_pool(pool);
}

static void logs_and_statistics(void) {
    asyncpool *pool = open_pool("");
    char text[16];
    CHECK_RETURNS(pool_state(NULL), ASYNCPOOL_STATE_CLOSED);
    CHECK_REJECTED(pool_set_log(NULL, NULL, NULL, 0));
    CHECK_RETURNS(pool_next_log(NULL, &(asyncpool_log_entry){0}), false);
    CHECK_RETURNS(pool_next_log(pool, NULL), false);
    CHECK_RETURNS(pool_queue_depth(NULL), 0);
    CHECK_REJECTED(pool_stats(NULL, &(asyncpool_stats){0}, sizeof(asyncpool_stats)));
    CHECK_REJECTED(pool_stats(pool, NULL, sizeof(asyncpool_stats)));
    CHECK_RETURNS(pool_top_statements(NULL, ASYNCPOOL_BY_TIME, &(asyncpool_statement_cost){0}, 1),
                  0);
    CHECK_RETURNS(pool_top_statements(pool, ASYNCPOOL_BY_TIME, NULL, 1), 0);
    CHECK_RETURNS(pool_top_statement_details(pool, ASYNCPOOL_BY_TIME, NULL, 1), 0);
    CHECK_RETURNS(pool_metrics(NULL, text, sizeof text), 0);
    CHECK_RETURNS(pool_metrics(pool, NULL, sizeof text), 0);
    close_pool(pool);
}

static void freeing_null_does_nothing(void) {
    pool_options_free(NULL);
    pool_job_free(NULL);
    pool_statement_free(NULL);
    pool_future_free(NULL);
    pool_connection_return(NULL);
    result_free(NULL);
    result_pickle_free(NULL);
    CHECK_TEXT(pool_last_error(), "");
    pool_job_clear(NULL);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        ONCE(options_and_pools),
        ONCE(jobs_and_statements),
        ONCE(queued_calls),
        ONCE(transactions),
        ONCE(blocking_calls),
        ONCE(results),
        ONCE(logs_and_statistics),
        ONCE(freeing_null_does_nothing),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
