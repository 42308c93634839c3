/* Named parameters, lists and rows. */
#include "support/harness.h"

static asyncpool *open_pool_with_rows(void) {
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20) COLLATE utf8mb4_bin)");
    asyncpool_value first[] = {ASYNCPOOL_INT(1), ASYNCPOOL_TEXT("'); :id ?")};
    asyncpool_value second[] = {ASYNCPOOL_INT(2), ASYNCPOOL_TEXT("b")};
    asyncpool_value third[] = {ASYNCPOOL_INT(3), ASYNCPOOL_NULL};
    asyncpool_value rows[] = {ASYNCPOOL_LIST(first, 2), ASYNCPOOL_LIST(second, 2),
                              ASYNCPOOL_LIST(third, 2)};
    asyncpool_value params[] = {ASYNCPOOL_LIST(rows, 3)};
    uint64_t affected_rows;
    CHECK_OK(pool_execute(pool, "INSERT INTO t VALUES ?", params, 1, &affected_rows));
    CHECK_INT(affected_rows, 3);
    return pool;
}

/* Frees the result. */
static const char *take_first_cell(asyncpool_result *result) {
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK(result_next_row(result));
    const char *text = format("%s", result_text(result, 0, NULL));
    result_free(result);
    return text;
}

static const char *select_ids(asyncpool *pool, const char *condition, asyncpool_value list) {
    const char *sql =
        format("SELECT IFNULL(GROUP_CONCAT(id ORDER BY id), '') FROM t WHERE %s", condition);
    return take_first_cell(await_query(pool, sql, &list, 1));
}

static void names_work_in_every_call(void) {
    asyncpool *pool = open_pool_with_rows();
    const char *sql = "SELECT CONCAT(name, :suffix, :id) FROM t WHERE id = :id";
    const char *expected = "'); :id ?!1";
    asyncpool_value params[] = {ASYNCPOOL_NAME("id"), ASYNCPOOL_INT(1), ASYNCPOOL_NAME("suffix"),
                                ASYNCPOOL_TEXT("!")};
    CHECK_TEXT(take_first_cell(await_query(pool, sql, params, 4)), expected);
    CHECK_TEXT(take_first_cell(await_query(pool, "SELECT @id + 1", params, 4)), "2");

    asyncpool_result *result;
    CHECK_OK(pool_query(pool, sql, params, 4, &result));
    CHECK_TEXT(take_first_cell(result), expected);

    asyncpool_connection *connection;
    CHECK_OK(pool_checkout(pool, &connection));
    CHECK_OK(pool_connection_query(connection, sql, params, 4, &result));
    CHECK_TEXT(take_first_cell(result), expected);
    pool_connection_return(connection);

    asyncpool_statement *statement;
    CHECK_OK(pool_prepare(pool, sql, ASYNCPOOL_NUL_TERMINATED, &statement));
    asyncpool_job *job = pool_job_new();
    CHECK_OK(pool_job_add_statement(job, statement, params, 4));
    CHECK_OK(pool_job_set_flags(job, ASYNCPOOL_JOB_TRANSACTION));
    CHECK_TEXT(take_first_cell(await_job(pool, job)), expected);
    pool_statement_free(statement);

    CHECK_STATUS(pool_async_query(pool, sql, params, 2, NULL, NULL), ASYNCPOOL_ERR_ARGUMENT);
    CHECK_TEXT(pool_last_error(), "parameter :suffix is missing");
    close_pool(pool);
}

static void lists_select_their_elements(void) {
    asyncpool *pool = open_pool_with_rows();
    asyncpool_value ids[] = {ASYNCPOOL_INT(3), ASYNCPOOL_INT(9), ASYNCPOOL_INT(1)};
    asyncpool_value row[] = {ASYNCPOOL_INT(2), ASYNCPOOL_TEXT("b")};
    asyncpool_value rows[] = {ASYNCPOOL_LIST(row, 2)};
    CHECK_TEXT(select_ids(pool, "id IN (?)", (asyncpool_value)ASYNCPOOL_LIST(ids, 3)), "1,3");
    CHECK_TEXT(select_ids(pool, "id NOT IN ?", (asyncpool_value)ASYNCPOOL_LIST(ids, 3)), "2");
    CHECK_TEXT(select_ids(pool, "(id, name) IN (?)", (asyncpool_value)ASYNCPOOL_LIST(rows, 1)),
               "2");
    close_pool(pool);
}

static void empty_list_contains_nothing(void) {
    asyncpool *pool = open_pool_with_rows();
    asyncpool_value empty = ASYNCPOOL_LIST(NULL, 0);
    const char *operands[] = {"name", "t.id", "id + 1", "(id, name)", "CONCAT(id, name)", "NULL"};
    for (size_t i = 0; i < COUNT(operands); i++) {
        CHECK_TEXT(select_ids(pool, format("%s IN (?)", operands[i]), empty), "");
        CHECK_TEXT(select_ids(pool, format("%s IN (?) OR id = 2", operands[i]), empty), "2");
        CHECK_TEXT(select_ids(pool, format("%s NOT IN (?)", operands[i]), empty), "1,2,3");
        CHECK_TEXT(select_ids(pool, format("NOT %s IN (?)", operands[i]), empty), "1,2,3");
        CHECK_TEXT(select_ids(pool, format("%s IN (?) = 0", operands[i]), empty), "1,2,3");
    }
    close_pool(pool);
}

static void empty_list_locks_no_row(void) {
    asyncpool *pool = open_pool_with_rows();
    asyncpool_value empty = ASYNCPOOL_LIST(NULL, 0);
    const char *statements[] = {"START TRANSACTION", "DELETE FROM t WHERE id IN (?)",
                                "UPDATE t SET name = '' WHERE name <> 'x' AND id IN (?)"};
    asyncpool_connection *connection;
    CHECK_OK(pool_checkout(pool, &connection));
    for (size_t i = 0; i < COUNT(statements); i++) {
        asyncpool_result *result;
        CHECK_OK(pool_connection_query(connection, statements[i], &empty, i > 0, &result));
        CHECK_RESULT(result, ASYNCPOOL_OK);
        result_free(result);
    }
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t FOR UPDATE NOWAIT"), 3);
    pool_connection_return(connection);
    close_pool(pool);
}

static int64_t get_prepare_count(asyncpool *pool) {
    asyncpool_result *result = select_rows(pool, 0, "SHOW SESSION STATUS LIKE 'Com_stmt_prepare'");
    int64_t count;
    CHECK(result_next_row(result));
    CHECK_OK(result_int(result, 1, &count));
    result_free(result);
    return count;
}

static void list_lengths_share_prepared_statements(void) {
    asyncpool *pool = open_pool_with_rows();
    asyncpool_value ids[128];
    int64_t initial_count = get_prepare_count(pool);
    for (size_t i = 0; i < COUNT(ids); i++) {
        ids[i] = (asyncpool_value)ASYNCPOOL_INT(i + 3);
        CHECK_TEXT(select_ids(pool, "id IN (?)", (asyncpool_value)ASYNCPOOL_LIST(ids, i + 1)), "3");
    }
    CHECK(get_prepare_count(pool) - initial_count < 20);
    close_pool(pool);
}

static void malformed_lists_are_rejected(void) {
    asyncpool *pool = open_pool("");
    asyncpool_value cycle = ASYNCPOOL_LIST(&cycle, 1);
    asyncpool_value lists[] = {cycle, ASYNCPOOL_LIST(NULL, 1), ASYNCPOOL_LIST(&cycle, -1),
                               ASYNCPOOL_LIST((const char *)&cycle + 1, 1), ASYNCPOOL_NAME(NULL)};
    for (size_t i = 0; i < COUNT(lists); i++)
        CHECK_STATUS(pool_async_query(pool, "SELECT 1 IN (?)", &lists[i], 1, NULL, NULL),
                     ASYNCPOOL_ERR_ARGUMENT);
    close_pool(pool);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        ONCE(names_work_in_every_call),
        ONCE(lists_select_their_elements),
        ONCE(empty_list_contains_nothing),
        ONCE(empty_list_locks_no_row),
        ONCE(list_lengths_share_prepared_statements),
        ONCE(malformed_lists_are_rejected),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
