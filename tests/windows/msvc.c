/* Compiled and linked for the MSVC target. It uses no C runtime, since that comes with MSVC only. */
#include <asyncpool.h>

__declspec(dllimport) void ExitProcess(unsigned status);
__declspec(dllimport) unsigned long GetEnvironmentVariableA(const char *name, char *value,
                                                            unsigned long size);
/* The compiler refers to this symbol of the C runtime when it sees a double. */
int _fltused;

void run_program(void) {
    static char url[1024];
    static asyncpool_value params[] = {ASYNCPOOL_INT(INT64_MAX - 1), ASYNCPOOL_DOUBLE(1)};
    asyncpool *pool;
    asyncpool_result *result;
    int64_t sum = 0;
    GetEnvironmentVariableA("ASYNCPOOL_TEST_URL", url, sizeof url);
    bool has_passed = pool_init(url, &pool) == ASYNCPOOL_OK &&
                      pool_query(pool, "SELECT ? + CAST(? AS SIGNED)", params, 2, &result) == ASYNCPOOL_OK &&
                      result_next_row(result) && result_int(result, 0, &sum) == ASYNCPOOL_OK &&
                      sum == INT64_MAX && pool_close(pool, 0) == ASYNCPOOL_OK;
    ExitProcess(!has_passed);
}
