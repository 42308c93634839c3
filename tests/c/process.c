/* The pool inside a C process: signals, fork and exit. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/harness.h"
#include "support/fault_proxy.h"

typedef struct signal_settings {
    bool blocked[32], pending[32];
    void (*handlers[32])(int);
} signal_settings;

static signal_settings read_signal_settings(void) {
    signal_settings settings = {0};
    sigset_t blocked, pending;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        settings.handlers[number] = action.sa_handler;
        settings.blocked[number] = sigismember(&blocked, number);
        settings.pending[number] = sigismember(&pending, number);
    }
    return settings;
}

static void check_signal_settings(const signal_settings *before) {
    signal_settings now = read_signal_settings();
    CHECK(memcmp(&now, before, sizeof now) == 0);
}

static sigset_t block_signal(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    return set;
}

static void connection_reset_raises_no_sigpipe(void) {
    static char large[4 << 20];
    asyncpool_value params[] = {ASYNCPOOL_BLOB(large, sizeof large)};
    const char *sql = "SELECT LENGTH(?)";
    signal(SIGPIPE, SIG_DFL);
    signal_settings before = read_signal_settings();
    fault_proxy proxy = proxy_start();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, ""));
    asyncpool_connection *connection;
    asyncpool_result *result;

    size_t success_count = 0;
    proxy_reset(&proxy);
    CHECK_OK(pool_async_query(pool, sql, params, 1, count_success, &success_count));
    poll_until(pool, &success_count, 1);

    /* These calls write to, and close, their reset connections on the calling thread. */
    CHECK_OK(pool_execute(pool, sql, params, 1, NULL));
    proxy_reset(&proxy);
    CHECK_OK(pool_execute(pool, sql, params, 1, NULL));
    CHECK_OK(pool_checkout(pool, &connection));
    proxy_reset(&proxy);
    CHECK_OK(pool_connection_query(connection, sql, params, 1, &result));
    CHECK(result_status(result) != ASYNCPOOL_OK);
    result_free(result);
    pool_connection_return(connection);

    CHECK_OK(pool_execute(pool, sql, params, 1, NULL));
    CHECK_INT(select_int(pool, "SELECT 42"), 42);
    proxy_reset(&proxy);
    close_pool(pool);
    proxy_stop(&proxy);
    check_signal_settings(&before);
}

static void pending_sigpipe_of_the_application_is_preserved(void) {
    block_signal(SIGPIPE);
    raise(SIGPIPE);
    signal_settings before = read_signal_settings();
    asyncpool *pool = open_pool("");
    CHECK_OK(pool_execute(pool, "DO 1", NULL, 0, NULL));
    close_pool(pool);
    check_signal_settings(&before);
}

static void pool_threads_receive_no_signal(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGQUIT};
    asyncpool *pool = open_pool("workers=3");
    for (size_t i = 0; i < COUNT(numbers); i++) {
        /* If a pool thread had this signal unblocked, it would receive it and terminate the
         * process. */
        signal(numbers[i], SIG_DFL);
        sigset_t set = block_signal(numbers[i]);
        kill(getpid(), numbers[i]);
        CHECK_INT(select_int(pool, "SELECT 42"), 42);
        CHECK_INT(sigtimedwait(&set, NULL, &(struct timespec){0, 0}), numbers[i]);
    }
    close_pool(pool);
}

static volatile sig_atomic_t tick_count;

static void count_tick(int number) {
    (void)number;
    tick_count++;
}

/* A profiler's signals interrupt system calls in the same way. */
static void calls_survive_interruption_by_signals(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_tick}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    asyncpool *pool = open_pool("initial_connections=0");
    CHECK_OK(pool_execute(pool, "DO SLEEP(0.05)", NULL, 0, NULL));
    execute(pool, "DO SLEEP(0.05)");
    CHECK_INT(get_stats(pool).reconnects + get_stats(pool).connect_errors, 0);
    close_pool(pool);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    CHECK(tick_count > 0);
}

static void check_exits_cleanly(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_INT(status, 0);
}

static int64_t query_connection_id(asyncpool_connection *connection) {
    asyncpool_result *result;
    int64_t id;
    CHECK_OK(pool_connection_query(connection, "SELECT CONNECTION_ID()", NULL, 0, &result));
    CHECK(result_next_row(result));
    CHECK_OK(result_int(result, 0, &id));
    result_free(result);
    return id;
}

static void execute_on(asyncpool_connection *connection, const char *sql) {
    asyncpool_result *result;
    CHECK_OK(pool_connection_query(connection, sql, NULL, 0, &result));
    CHECK_RESULT(result, ASYNCPOOL_OK);
    result_free(result);
}

static void wait_until_blocked_on_table_lock(int64_t session) {
    asyncpool *observer = open_pool("");
    while (!select_int(observer,
                       format("SELECT COUNT(*) FROM information_schema.processlist WHERE id = "
                              "%" PRId64 " AND state LIKE 'Waiting for table%%'",
                              session)))
        sleep_ms(5);
    close_pool(observer);
}

static void forked_child_does_not_affect_the_parents_sessions(void) {
    const char *insert = "INSERT INTO t VALUES (1)";
    asyncpool *pool = open_pool("");
    asyncpool_connection *connection;
    asyncpool_future *future;
    asyncpool_job *job = create_job("SELECT COUNT(*) FROM t", NULL, 0);
    execute(pool, "CREATE TABLE t (n INT)");
    CHECK_OK(pool_checkout(pool, &connection));
    int64_t worker = select_int(pool, "SELECT CONNECTION_ID()"),
            checked_out = query_connection_id(connection);
    size_t success_count = 0;
    /* The worker must be blocked: a child would inherit any lock that it held in the sanitizer's
     * malloc. */
    execute_on(connection, "LOCK TABLES t WRITE");
    CHECK_OK(pool_submit_future(pool, job, &future, NULL));
    wait_until_blocked_on_table_lock(worker);
    for (int i = 0; i < 100; i++)
        CHECK_OK(pool_async_query(pool, insert, NULL, 0, count_success, &success_count));

    pid_t child = fork();
    if (child == 0) {
        asyncpool_result *result;
        leaks_expected = true;
        CHECK_STATUS(pool_async_query(pool, insert, NULL, 0, NULL, NULL), ASYNCPOOL_ERR_FORKED);
        CHECK_CONTAINS(pool_last_error(), "fork");
        CHECK_STATUS(pool_execute(pool, insert, NULL, 0, NULL), ASYNCPOOL_ERR_FORKED);
        CHECK_STATUS(pool_connection_query(connection, insert, NULL, 0, &result),
                     ASYNCPOOL_ERR_FORKED);
        CHECK_STATUS(pool_wait(pool, 0), ASYNCPOOL_ERR_FORKED);
        CHECK_STATUS(pool_future_wait(future, 0), ASYNCPOOL_ERR_FORKED);
        CHECK_INT(pool_poll(pool, 0), 0);
        pool_future_free(future);
        pool_connection_return(connection);
        CHECK_STATUS(pool_close(pool, 0), ASYNCPOOL_ERR_FORKED);
        exit(0);
    }
    check_exits_cleanly(child);

    execute_on(connection, "UNLOCK TABLES");
    poll_until(pool, &success_count, 100);
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t"), 100);
    CHECK_INT(select_int(pool, "SELECT CONNECTION_ID()"), worker);
    CHECK_INT(query_connection_id(connection), checked_out);
    pool_future_free(future);
    pool_job_free(job);
    pool_connection_return(connection);
    close_pool(pool);
}

/* Otherwise a child program would keep the pool's sessions open, with their locks. */
static void no_descriptor_is_inherited_across_exec(void) {
    const char *count = "exit $(ls /proc/self/fd | wc -l)";
    int before = system(count);
    asyncpool *pool = open_pool("workers=2");
    CHECK(pool_fd(pool) >= 0);
    CHECK_INT(select_int(pool, "SELECT 42"), 42);
    CHECK_INT(system(count), before);
    close_pool(pool);
}

static void exit_without_close_succeeds_without_output(void) {
    for (int round = 0; round < 5; round++) {
        pid_t child = fork();
        if (child == 0) {
            leaks_expected = true;
            asyncpool *pool = open_pool("workers=4");
            for (int i = 0; i < 2000; i++)
                CHECK_OK(pool_async_query(pool, "SELECT REPEAT('x', 1000)", NULL, 0, NULL, NULL));
            sleep_ms(round);
            exit(0);
        }
        check_exits_cleanly(child);
    }
}

static asyncpool *global_pool;

static void close_global_pool(void) { close_pool(global_pool); }

/* When exit handlers run, the main thread's thread-local data is already destroyed. */
static void close_works_from_an_exit_handler(void) {
    static size_t success_count;
    pid_t child = fork();
    if (child == 0) {
        global_pool = open_pool("");
        atexit(close_global_pool);
        execute(global_pool, "CREATE TABLE t (n INT)");
        CHECK_OK(pool_async_query(global_pool, "INSERT INTO t SELECT SLEEP(0.05)", NULL, 0,
                                  count_success, &success_count));
        exit(0);
    }
    check_exits_cleanly(child);
    asyncpool *pool = open_pool("");
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t"), 1);
    close_pool(pool);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(connection_reset_raises_no_sigpipe),
        FOR_EACH_MODE(pending_sigpipe_of_the_application_is_preserved),
        ONCE(pool_threads_receive_no_signal),
        FOR_EACH_MODE(calls_survive_interruption_by_signals),
        FOR_EACH_MODE(forked_child_does_not_affect_the_parents_sessions),
        FOR_EACH_MODE(no_descriptor_is_inherited_across_exec),
        FOR_EACH_MODE(exit_without_close_succeeds_without_output),
        FOR_EACH_MODE(close_works_from_an_exit_handler),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
