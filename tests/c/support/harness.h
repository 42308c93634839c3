/* Runs each test in a separate process, with an empty database, on the server started by
 * scripts/with-server.sh. Any output fails the test, because the library must not print.
 *
 *   PROGRAM [TEST_OR_MODE_NAME]
 */
#ifndef HARNESS_H
#define HARNESS_H

#include "asyncpool.h"
#include "check.h"

typedef struct test {
    const char *name;
    void (*run)(void);
    bool runs_in_each_mode;
} test;

#define FOR_EACH_MODE(function)                                                                    \
    { #function, function, true }
#define ONCE(function)                                                                             \
    { #function, function, false }

int run_tests(const test *tests, size_t count, int argc, char **argv);

typedef enum connection_mode { PIPELINED, NON_PIPELINED, TLS, NON_PIPELINED_TLS } connection_mode;
extern connection_mode current_mode;

/* Disables leak detection in a process that intentionally exits with an open pool. */
extern bool leaks_expected;

/* Returns the environment variable ASYNCPOOL_TEST_<name>, which must be set. */
const char *get_test_setting(const char *name);
bool is_mariadb(void);

/* The returned string is valid for the next 15 calls. */
#ifdef _WIN32
__attribute__((format(gnu_printf, 1, 2)))
#else
__attribute__((format(printf, 1, 2)))
#endif
const char *format(const char *pattern, ...);
void sleep_ms(long milliseconds);
#ifdef _WIN32
/* Returns the process handle. An `output` of NULL means stderr. */
void *start_this_program(const char *arguments, FILE *output);
#endif

/* Returns the URL of the test's database in `current_mode`. `options` is "a=1&b=2" or "". */
const char *format_test_url(const char *options);
const char *format_test_url_at(const char *port, const char *options);
asyncpool *open_url(const char *url);
asyncpool *open_pool(const char *options);
void close_pool(asyncpool *pool);
asyncpool_stats get_stats(const asyncpool *pool);

asyncpool_job *create_job(const char *sql, const asyncpool_value *params, size_t count);

/* These submit a job and poll until it completes. The caller must free the result. */
asyncpool_result *await_job(asyncpool *pool, asyncpool_job *job); /* frees the job */
asyncpool_result *await_query(asyncpool *pool, const char *sql, const asyncpool_value *params,
                              size_t count);

/* These also require success. `flags` is 0 for the text protocol, or ASYNCPOOL_JOB_BINARY. */
asyncpool_result *select_rows(asyncpool *pool, uint32_t flags, const char *sql);
void execute(asyncpool *pool, const char *sql);
int64_t select_int(asyncpool *pool, const char *sql);
const char *select_text(asyncpool *pool, const char *sql); /* as short-lived as format()'s */

/* Callbacks. `user_data` points to an asyncpool_result *, and to a size_t. */
void keep_result(asyncpool_result *result, void *user_data);
void count_success(asyncpool_result *result, void *user_data);
void poll_until(asyncpool *pool, const size_t *counter, size_t expected_count);

/* Removes the pending log entries, and returns the messages of `event`, one per line. */
enum { ANY_EVENT = -1 };
const char *take_log(asyncpool *pool, int event);

/* Not on Windows. Relative, since the harness's own pools leave malloc arenas of varying size. */
void limit_data_growth(size_t byte_count);

#endif
