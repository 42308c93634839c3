/* A C99 program that uses only the thirteen core functions. Usage: core URL */
#include "asyncpool.h"
#include "support/check.h"

static asyncpool *pool;
static int call_count;
static uint64_t player_id;

/* Each callback's user data is its 1-based position in submission order. */
static void check_order(void *position) { CHECK_INT(++call_count, (intptr_t)position); }

static void on_insert(asyncpool_result *result, void *position) {
    check_order(position);
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK_INT(result_errno(result), 0);
    CHECK_TEXT(result_error(result), "");
    CHECK_INT(result_affected_rows(result), 1);
    player_id = result_insert_id(result);
    CHECK(!result_next_row(result));
}

static void on_duplicate(asyncpool_result *result, void *position) {
    check_order(position);
    CHECK(result_status(result) != ASYNCPOOL_OK);
    CHECK_INT(result_errno(result), 1062);
    CHECK_CONTAINS(result_error(result), "Duplicate entry");
    CHECK_INT(result_affected_rows(result), 0);
}

static void on_player(asyncpool_result *result, void *position) {
    int64_t number;
    size_t length;
    const char *name, *avatar;

    check_order(position);
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK(result_next_row(result));
    CHECK_OK(result_int(result, 0, &number));
    CHECK_INT(number, player_id);
    name = result_text(result, 1, NULL);
    CHECK_OK(result_int(result, 2, &number));
    CHECK_INT(number, -7);
    CHECK_TEXT(result_text(result, 2, NULL), "-7");
    CHECK_TEXT(result_text(result, 3, NULL), "18446744073709551615");
    CHECK(result_int(result, 3, &number) != ASYNCPOOL_OK);
    CHECK_TEXT(result_text(result, 4, NULL), "0.25");
    avatar = result_text(result, 5, &length);
    CHECK_INT(length, 3);
    CHECK(memcmp(avatar, "a\0b", 4) == 0);
    CHECK(result_text(result, 6, NULL) == NULL);
    CHECK(result_int(result, 6, &number) != result_int(result, 3, &number));
    CHECK(result_text(result, 7, NULL) == NULL);
    CHECK_CONTAINS(pool_last_error(), "column");
    CHECK(!result_next_row(result));
    CHECK_TEXT(name, "O'Neil'); --");
}

static void submit_from_callback(asyncpool_result *result, void *position) {
    check_order(position);
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK_OK(pool_async_query(pool, "SELECT * FROM core", NULL, 0, on_player, (void *)5));
}

int main(int argc, char **argv) {
    char name[] = "O'Neil'); --";
    asyncpool_value player[] = {ASYNCPOOL_TEXT(name),       ASYNCPOOL_INT(-7),
                                ASYNCPOOL_UINT(UINT64_MAX), ASYNCPOOL_DOUBLE(0.25),
                                ASYNCPOOL_BLOB("a\0b", 3),  ASYNCPOOL_NULL};
    asyncpool_value gold[] = {ASYNCPOOL_INT(-7)};
    const char *create =
        "CREATE TABLE core (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) "
        "UNIQUE, gold INT, seed BIGINT UNSIGNED, x DOUBLE, avatar BLOB, guild INT)";
    const char *insert = "INSERT INTO core VALUES (NULL, ?, ?, ?, ?, ?, ?)";

    CHECK(argc == 2);
    CHECK_OK(pool_init(argv[1], &pool));
    CHECK_INT(pool_poll(pool, 0), 0);
    CHECK_OK(pool_async_query(pool, "DROP TABLE IF EXISTS core", NULL, 0, NULL, NULL));
    CHECK_OK(pool_async_query(pool, create, NULL, 0, NULL, NULL));
    CHECK_OK(pool_async_query(pool, insert, player, 6, on_insert, (void *)1));
    CHECK_OK(pool_async_query(pool, insert, player, 6, on_duplicate, (void *)2));
    memset(name, 'x', sizeof name - 1); /* input is copied at the call */
    CHECK_OK(
        pool_async_query(pool, "SELECT * FROM core WHERE gold = ?", gold, 1, on_player, (void *)3));
    CHECK_INT(call_count, 0);
    for (size_t callback_count = 0; callback_count < 3;) callback_count += pool_poll(pool, 1000);
    CHECK_INT(call_count, 3);

    CHECK_OK(pool_async_query(pool, "DO SLEEP(0.05)", NULL, 0, submit_from_callback, (void *)4));
    CHECK_OK(pool_close(pool, 0));
    CHECK_INT(call_count, 5);
    return 0;
}
