/* The smallest program: one query, one callback.
 *
 *   cc hello.c $(pkg-config --cflags --libs asyncpool) -o hello
 *   ./hello mysql://user:password@127.0.0.1:3306/game
 */
#include <stdio.h>

#include "asyncpool.h"

static void on_greeting(asyncpool_result *result, void *exit_code) {
    if (result_status(result) != ASYNCPOOL_OK) {
        fprintf(stderr, "query failed: %s\n", result_error(result));
        return;
    }
    while (result_next_row(result)) puts(result_text(result, 0, NULL));
    *(int *)exit_code = 0;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s URL\n", argv[0]);
        return 2;
    }

    asyncpool *pool;
    if (pool_init(argv[1], &pool) != ASYNCPOOL_OK) {
        fprintf(stderr, "%s\n", pool_last_error());
        return 1;
    }

    const char *sql = "SELECT CONCAT('hello, ', ?)";
    asyncpool_value params[] = {ASYNCPOOL_TEXT("world")};
    int exit_code = 1;
    if (pool_async_query(pool, sql, params, 1, on_greeting, &exit_code) != ASYNCPOOL_OK)
        fprintf(stderr, "%s\n", pool_last_error());

    /* A real program calls pool_poll() in its main loop. Closing runs the callbacks still pending.
     */
    pool_close(pool, 0);
    return exit_code;
}
