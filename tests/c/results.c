/* Column metadata, multiple result sets, bulk reads, and the lifetime of results. */
#include <pthread.h>

#include "support/harness.h"

static const uint32_t PROTOCOLS[] = {0, ASYNCPOOL_JOB_BINARY};

static asyncpool *open_with_items(void) {
    asyncpool *pool = open_pool("");
    execute(pool,
            "CREATE TABLE item (id INT UNSIGNED PRIMARY KEY, name VARCHAR(10), weight DOUBLE, "
            "price DECIMAL(8,2))");
    execute(pool,
            "INSERT INTO item VALUES (1, 'axe', 2.5, 10), (2, NULL, NULL, 0), (3, '', 0.5, 1)");
    return pool;
}

static void columns_are_described_even_without_rows(void) {
    enum { MYSQL_TYPE_LONG = 3, NOT_NULL = 1, UNSIGNED = 32 };
    asyncpool *pool = open_with_items();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_result *result =
            select_rows(pool, PROTOCOLS[p],
                        "SELECT id AS ItemId, price, id + 1 AS price FROM item i WHERE id = 0");
        CHECK_INT(result_row_count(result), 0);
        CHECK_INT(result_set_count(result), 1);
        CHECK_INT(result_column_count(result), 3);

        asyncpool_column column;
        CHECK_OK(result_column(result, 0, &column));
        CHECK_TEXT(column.name, "ItemId");
        CHECK_TEXT(column.original_name, "id");
        CHECK_TEXT(column.table, "i");
        CHECK_TEXT(column.original_table, "item");
        CHECK_TEXT(column.database, select_text(pool, "SELECT DATABASE()"));
        CHECK_INT(column.mysql_type, MYSQL_TYPE_LONG);
        CHECK_INT(column.flags & (NOT_NULL | UNSIGNED), NOT_NULL | UNSIGNED);
        CHECK_OK(result_column(result, 1, &column));
        CHECK_INT(column.decimals, 2);
        CHECK_INT(column.length, 10);
        CHECK_STATUS(result_column(result, 3, &column), ASYNCPOOL_ERR_ARGUMENT);

        size_t index;
        CHECK_OK(result_column_index(result, "itemid", &index));
        CHECK_INT(index, 0);
        CHECK_OK(result_column_index(result, "PRICE", &index));
        CHECK_INT(index, 1);
        CHECK_STATUS(result_column_index(result, "colour", &index), ASYNCPOOL_ERR_ARGUMENT);
        CHECK_CONTAINS(pool_last_error(), "colour");
        result_free(result);
    }
    close_pool(pool);
}

static void columns_id_changes_with_the_columns(void) {
    asyncpool *pool = open_with_items();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_result *before = select_rows(pool, PROTOCOLS[p], "SELECT * FROM item");
        asyncpool_result *alter = select_rows(pool, 0, format("ALTER TABLE item ADD c%zu INT", p));
        asyncpool_result *after = select_rows(pool, PROTOCOLS[p], "SELECT * FROM item");
        CHECK_INT(result_columns_id(alter), 0);
        CHECK_INT(result_column_count(after), result_column_count(before) + 1);
        CHECK(result_columns_id(before) != result_columns_id(after));
        result_free(before);
        result_free(alter);
        result_free(after);
    }
    close_pool(pool);
}

static void cells_need_a_current_row(void) {
    asyncpool *pool = open_pool("");
    asyncpool_result *result = select_rows(pool, 0, "SELECT 7");
    int64_t value;
    CHECK(result_text(result, 0, NULL) == NULL);
    CHECK_CONTAINS(pool_last_error(), "row");
    CHECK(result_int(result, 0, &value) != ASYNCPOOL_OK);
    CHECK(result_next_row(result));
    CHECK_STATUS(result_int(result, SIZE_MAX, &value), ASYNCPOOL_ERR_ARGUMENT);
    CHECK(!result_next_row(result) && !result_next_row(result));
    CHECK(result_int(result, 0, &value) != ASYNCPOOL_OK);
    CHECK_OK(result_seek_statement(result, 0));
    CHECK(result_next_row(result));
    CHECK_TEXT(result_text(result, 0, NULL), "7");
    result_free(result);
    close_pool(pool);
}

static void rows_can_be_fetched_in_bulk(void) {
    asyncpool *pool = open_with_items();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_result *result =
            select_rows(pool, PROTOCOLS[p], "SELECT id, name, weight FROM item ORDER BY id");
        asyncpool_value cells[8];
        CHECK_INT(result_fetch(result, cells, COUNT(cells)), 2);
        CHECK(cells[0].kind == ASYNCPOOL_TYPE_UINT && cells[0].integer == 1);
        CHECK_TEXT(cells[1].data, "axe");
        CHECK(cells[2].kind == ASYNCPOOL_TYPE_DOUBLE && cells[2].real == 2.5);
        CHECK_INT(cells[4].kind, ASYNCPOOL_TYPE_NULL);
        CHECK_TEXT(result_text(result, 0, NULL), "2");
        CHECK_INT(result_fetch(result, cells, COUNT(cells)), 1);
        CHECK(cells[1].kind == ASYNCPOOL_TYPE_TEXT && cells[1].length == 0);
        CHECK_INT(result_fetch(result, cells, COUNT(cells)), 0);
        result_free(result);
    }
    close_pool(pool);
}

/* Binary-protocol numbers are formatted on demand, which must not invalidate earlier strings. */
static void text_is_valid_until_its_result_is_freed(void) {
    enum { ROWS = 900 };
    asyncpool *pool = open_pool("");
    asyncpool_result *result = select_rows(
        pool, ASYNCPOOL_JOB_BINARY,
        "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 899) "
        "SELECT i * 1000003 FROM n");
    const char *texts[ROWS];
    CHECK_INT(result_row_count(result), ROWS);
    for (size_t i = 0; result_next_row(result); i++) texts[i] = result_text(result, 0, NULL);
    for (size_t i = 0; i < ROWS; i++) CHECK_TEXT(texts[i], format("%zu", i * 1000003));
    result_free(result);
    close_pool(pool);
}

static void *read_and_free(void *result) {
    CHECK(result_next_row(result));
    CHECK_TEXT(result_text(result, 1, NULL), "axe");
    result_free(result);
    return NULL;
}

static void free_and_clone(asyncpool_result *result, void *clone) {
    result_free(result); /* no effect on a borrowed result */
    CHECK(result_next_row(result));
    *(asyncpool_result **)clone = result_clone(result);
}

static void kept_results_outlive_the_pool(void) {
    const char *sql = "SELECT * FROM item ORDER BY id";
    asyncpool *pool = open_with_items();
    asyncpool_result *kept = NULL, *clone = NULL;
    CHECK_OK(pool_async_query(pool, sql, NULL, 0, keep_result, &kept));
    CHECK_OK(pool_async_query(pool, sql, NULL, 0, free_and_clone, &clone));
    close_pool(pool);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, read_and_free, result_clone(kept)) == 0);
    read_and_free(kept);
    read_and_free(clone);
    pthread_join(thread, NULL);
}

static void check_both_sets(asyncpool_result *result) {
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK_INT(result_set_count(result), 2);
    CHECK(result_next_row(result));
    CHECK_TEXT(result_text(result, 0, NULL), "1");
    CHECK(result_next_set(result));
    CHECK_INT(result_column_count(result), 2);
    CHECK(result_next_row(result));
    CHECK_TEXT(result_text(result, 0, NULL), "2");
    CHECK_TEXT(result_text(result, 1, NULL), "3");
    CHECK(!result_next_set(result));
}

static void check_late_error(asyncpool_result *result) {
    CHECK(result_status(result) != ASYNCPOOL_OK);
    CHECK_INT(result_errno(result), 1644);
    CHECK_TEXT(result_sqlstate(result), "45000");
    CHECK_CONTAINS(result_error(result), "too late");
}

static void procedure_results_do_not_desynchronize_the_connection(void) {
    static const uint32_t job_flags[] = {0, ASYNCPOOL_JOB_BINARY, ASYNCPOOL_JOB_TRANSACTION,
                                         ASYNCPOOL_JOB_TRANSACTION | ASYNCPOOL_JOB_BINARY};
    static const struct {
        const char *sql;
        void (*check)(asyncpool_result *);
    } calls[] = {{"CALL two_sets()", check_both_sets}, {"CALL fails_late()", check_late_error}};

    asyncpool *pool = open_pool("");
    execute(pool, "CREATE PROCEDURE two_sets() BEGIN SELECT 1; SELECT 2, 3; END");
    execute(pool, "CREATE PROCEDURE fails_late() BEGIN SELECT 1; "
                  "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'too late'; END");
    for (size_t c = 0; c < COUNT(calls); c++) {
        for (size_t w = 0; w < COUNT(job_flags); w++) {
            asyncpool_result *result = NULL;
            asyncpool_job *job = create_job(calls[c].sql, NULL, 0);
            CHECK_OK(pool_job_set_flags(job, job_flags[w]));
            CHECK_OK(pool_submit(pool, job, keep_result, &result, NULL));
            CHECK_INT(select_int(pool, "SELECT 42"), 42);
            calls[c].check(result);
            result_free(result);
            pool_job_free(job);
        }
        CHECK_OK(pool_async_query(pool, calls[c].sql, NULL, 0, NULL, NULL));
        CHECK_INT(select_int(pool, "SELECT 42"), 42);
    }
    CHECK_CONTAINS(take_log(pool, ASYNCPOOL_EVENT_JOB_FAILED), "1644");
    CHECK_INT(get_stats(pool).reconnects, 0);
    close_pool(pool);
}

static void error_after_some_rows_fails_the_query(void) {
    asyncpool *pool = open_with_items();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_job *job = create_job(
            "SELECT (SELECT id FROM item b WHERE b.id < a.id) FROM item a ORDER BY a.id", NULL, 0);
        CHECK_OK(pool_job_set_flags(job, PROTOCOLS[p]));
        asyncpool_result *result = await_job(pool, job);
        CHECK_RESULT(result, ASYNCPOOL_ERR_SQL);
        CHECK_INT(result_errno(result), 1242);
        CHECK_INT(select_int(pool, "SELECT 42"), 42);
        result_free(result);
    }
    close_pool(pool);
}

static void warnings_are_counted(void) {
    asyncpool *pool = open_pool("");
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_result *result = select_rows(pool, PROTOCOLS[p], "SELECT CAST('1x' AS SIGNED)");
        CHECK_INT(result_warning_count(result), 1);
        CHECK_TEXT(result_sqlstate(result), "00000");
        result_free(result);
    }
    close_pool(pool);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(columns_are_described_even_without_rows),
        FOR_EACH_MODE(columns_id_changes_with_the_columns),
        ONCE(cells_need_a_current_row),
        FOR_EACH_MODE(rows_can_be_fetched_in_bulk),
        FOR_EACH_MODE(text_is_valid_until_its_result_is_freed),
        FOR_EACH_MODE(kept_results_outlive_the_pool),
        FOR_EACH_MODE(procedure_results_do_not_desynchronize_the_connection),
        FOR_EACH_MODE(error_after_some_rows_fails_the_query),
        FOR_EACH_MODE(warnings_are_counted),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
