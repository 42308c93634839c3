/* Invalid input produces an error that names the cause and never the password. The pool stays
 * usable. */
#include <math.h>
#include <pthread.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/fault_proxy.h"

static void check_init_fails(const char *url, asyncpool_status status, uint32_t mysql_errno,
                             const char *expected_text) {
    asyncpool *pool = (asyncpool *)&status;
    CHECK_STATUS(pool_init(url, &pool), status);
    CHECK(pool == NULL);
    CHECK_INT(pool_last_errno(), mysql_errno);
    CHECK_CONTAINS(pool_last_error(), expected_text);
    CHECK_NOT_CONTAINS(pool_last_error(), get_test_setting("PASSWORD"));
}

static void error_names_the_invalid_option(void) {
    check_init_fails(format_test_url("wrokers=4"), ASYNCPOOL_ERR_OPTION, 0, "workers");
    check_init_fails(format_test_url("workers=0"), ASYNCPOOL_ERR_OPTION, 0, "workers");
    check_init_fails(format_test_url("workers=many"), ASYNCPOOL_ERR_OPTION, 0, "workers");
    check_init_fails(format_test_url("max_queue_bytes=-1"), ASYNCPOOL_ERR_OPTION, 0,
                     "max_queue_bytes");
}

static void malformed_options_are_rejected(void) {
    static const char *const strings[] = {
        "postgres://user:s3cret@127.0.0.1/game",
        "mysql://user:s3cret@127.0.0.1:99999/game",
        "mysql://user:s3cret@[::1/game",
        "mysql://user:s3cret@127.0.0.1/game?\xFF",
        "127.0.0.1;3306;user;s3cret",
    };
    asyncpool_options *options = pool_options_new();
    for (size_t i = 0; i < COUNT(strings); i++) {
        if (pool_options_parse(options, strings[i]) == ASYNCPOOL_OK)
            FAIL("accepted %s", strings[i]);
        CHECK_NOT_CONTAINS(pool_last_error(), "s3cret");
    }
    CHECK_STATUS(pool_options_set(options, "colour", "red"), ASYNCPOOL_ERR_OPTION);
    CHECK_CONTAINS(pool_last_error(), "colour");
    CHECK_STATUS(pool_options_read_file(options, format("%s/missing.cnf", get_test_setting("DIR"))),
                 ASYNCPOOL_ERR_OPTION);
    CHECK_CONTAINS(pool_last_error(), "missing.cnf");
    pool_options_free(options);
}

static void failed_login_returns_its_error_number(void) {
    check_init_fails(format_test_url(format("password=%sx", get_test_setting("PASSWORD"))),
                     ASYNCPOOL_ERR_CONNECTION, 1045, "Access denied");
    check_init_fails(format_test_url("database=no_such_db"), ASYNCPOOL_ERR_CONNECTION, 1049,
                     "no_such_db");
    check_init_fails(format_test_url("init_sql=SELEC"), ASYNCPOOL_ERR_CONNECTION, 1064, "SELEC");
}

static void refused_connection_error_names_the_endpoint(void) {
    char port[8] = "0";
    int not_listening = bind_loopback("127.0.0.1", port);
    check_init_fails(format_test_url_at(port, ""), ASYNCPOOL_ERR_CONNECTION, 2003, "refused");
    CHECK_CONTAINS(pool_last_error(), port);
    close(not_listening);
}

/* The error may be detected at submission or by the worker. Adjacent jobs must succeed. */
static void check_job_fails(asyncpool *pool, const char *sql, const asyncpool_value *params,
                            size_t count, const char *expected_text) {
    size_t success_count = 0;
    asyncpool_result *result = NULL;
    CHECK_OK(
        pool_async_query(pool, "INSERT INTO t VALUES (1)", NULL, 0, count_success, &success_count));
    bool accepted =
        pool_async_query(pool, sql, params, count, keep_result, &result) == ASYNCPOOL_OK;
    if (!accepted) CHECK_CONTAINS(pool_last_error(), expected_text);
    CHECK_OK(
        pool_async_query(pool, "INSERT INTO t VALUES (1)", NULL, 0, count_success, &success_count));
    poll_until(pool, &success_count, 2);
    CHECK(accepted == (result != NULL));
    if (accepted) {
        if (result_status(result) == ASYNCPOOL_OK) FAIL("unexpected success: %s", sql);
        CHECK_CONTAINS(result_error(result), expected_text);
        result_free(result);
    }
    CHECK_INT(select_int(pool, "SELECT SUM(n) FROM t"), 2);
    execute(pool, "DELETE FROM t");
}

static asyncpool *open_with_table(void) {
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (n INT)");
    return pool;
}

static void invalid_sql_fails_only_its_job(void) {
    asyncpool *pool = open_with_table();
    asyncpool_value one[] = {ASYNCPOOL_INT(1)};
    check_job_fails(pool, "SELEC 1", NULL, 0, "syntax");
    check_job_fails(pool, "SELEC ?", one, 1, "syntax");
    check_job_fails(pool, "SELECT 'unterminated", NULL, 0, "unterminated");
    check_job_fails(pool, "INSERT INTO missing VALUES (?)", one, 1, "missing");
    check_job_fails(pool, "INSERT INTO t VALUES ('many')", NULL, 0, "many");
    check_job_fails(pool, "", NULL, 0, "empty");
    close_pool(pool);
}

static void wrong_parameter_count_fails_only_its_job(void) {
    asyncpool *pool = open_with_table();
    asyncpool_value two[] = {ASYNCPOOL_INT(5), ASYNCPOOL_INT(6)};
    check_job_fails(pool, "INSERT INTO t VALUES (?)", two, 2, "parameter");
    check_job_fails(pool, "INSERT INTO t VALUES (?), (?)", two, 1, "parameter");
    check_job_fails(pool, "INSERT INTO t VALUES (?)", NULL, 0, "parameter");
    check_job_fails(pool, "SELECT '?'", two, 1, "parameter");
    close_pool(pool);
}

static void malformed_values_are_rejected(void) {
    static const struct {
        asyncpool_value value;
        const char *expected_text;
    } cases[] = {
        {{.kind = 99}, "99"},
        {{.kind = -1}, "-1"},
        {{.kind = ASYNCPOOL_TYPE_INT, .reserved = 1}, "reserved"},
        {ASYNCPOOL_DOUBLE(NAN), "NaN"},
        {ASYNCPOOL_DOUBLE(-INFINITY), "infinit"},
        {ASYNCPOOL_FLOAT(1e300), "FLOAT"},
        {ASYNCPOOL_DECIMAL("1; DROP TABLE t"), "DECIMAL"},
        {ASYNCPOOL_BLOB("x", SIZE_MAX - 1), "length"},
    };
    asyncpool *pool = open_with_table();
    for (size_t i = 0; i < COUNT(cases); i++)
        check_job_fails(pool, "INSERT INTO t VALUES (?)", &cases[i].value, 1,
                        cases[i].expected_text);
    close_pool(pool);
}

static void stacked_statements_never_run(void) {
    static const char *const stacked[] = {
        "INSERT INTO t VALUES (5); INSERT INTO t VALUES (6)",
        "SELECT 1; DROP TABLE t",
        "SELECT 1 /* ' */; DROP TABLE t -- '",
        "SELECT 'a\\\\'; DROP TABLE t -- '",
        "SELECT 1 --1; DROP TABLE t",
        "CREATE TABLE a (n INT); DROP TABLE t",
    };
    asyncpool *pool = open_with_table();
    for (size_t i = 0; i < COUNT(stacked); i++)
        check_job_fails(pool, stacked[i], NULL, 0, "statement");
    /* Only the server can find the end of a procedure body, and its error names the position. */
    check_job_fails(pool, "CREATE PROCEDURE p() BEGIN SELECT 1; END; DROP TABLE t", NULL, 0,
                    "near 'DROP TABLE t'");
    CHECK_TEXT(select_text(pool, "SELECT 'a;b' /* ; */ ; "), "a;b");
    close_pool(pool);
}

static void load_data_local_is_rejected(void) {
    char path[256];
    snprintf(path, sizeof path, "%s/rows.txt", get_test_setting("DIR"));
    FILE *file = fopen(path, "w");
    CHECK(file && fputs("5\n", file) >= 0 && fclose(file) == 0);

    asyncpool *pool = open_with_table();
    execute(pool, "SET GLOBAL local_infile = ON");
    check_job_fails(pool, format("LOAD DATA LOCAL INFILE '%s' INTO TABLE t", path), NULL, 0,
                    "LOCAL");
    check_job_fails(pool, format("load /**/ data /*! local */ infile '%s' into table t", path),
                    NULL, 0, "LOCAL");
    close_pool(pool);
}

static void job_with_a_rejected_statement_is_rejected(void) {
    asyncpool *pool = open_with_table();
    asyncpool_job *job = create_job("INSERT INTO t VALUES (1)", NULL, 0);
    CHECK_STATUS(pool_job_set_flags(job, 1u << 30), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_STATUS(pool_job_add(job, NULL, 1, NULL, 0), ASYNCPOOL_ERR_ARGUMENT);
    CHECK(pool_submit(pool, job, NULL, NULL, NULL) != ASYNCPOOL_OK);
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t"), 0);
    pool_job_free(job);
    close_pool(pool);
}

static void *fail_on_this_thread(void *unused) {
    CHECK_TEXT(pool_last_error(), "");
    CHECK_STATUS(pool_async_query(NULL, "DO 1", NULL, 0, NULL, NULL), ASYNCPOOL_ERR_ARGUMENT);
    return unused;
}

static void each_thread_has_its_own_last_error(void) {
    check_init_fails(format_test_url("workers=0"), ASYNCPOOL_ERR_OPTION, 0, "workers");
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fail_on_this_thread, NULL) == 0);
    pthread_join(thread, NULL);
    CHECK_CONTAINS(pool_last_error(), "workers");
}

int main(int argc, char **argv) {
    static const test tests[] = {
        ONCE(error_names_the_invalid_option),
        ONCE(malformed_options_are_rejected),
        FOR_EACH_MODE(failed_login_returns_its_error_number),
        FOR_EACH_MODE(refused_connection_error_names_the_endpoint),
        FOR_EACH_MODE(invalid_sql_fails_only_its_job),
        FOR_EACH_MODE(wrong_parameter_count_fails_only_its_job),
        ONCE(malformed_values_are_rejected),
        FOR_EACH_MODE(stacked_statements_never_run),
        FOR_EACH_MODE(load_data_local_is_rejected),
        ONCE(job_with_a_rejected_statement_is_rejected),
        ONCE(each_thread_has_its_own_last_error),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
