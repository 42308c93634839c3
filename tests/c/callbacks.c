/* When and where callbacks and the log hook run, and what they may call. */
#ifdef _WIN32
#include <winsock2.h>
#define poll WSAPoll
#else
#include <poll.h>
#endif
#include <pthread.h>
#include <semaphore.h>

#include "support/harness.h"

static asyncpool *pool;
static pthread_t main_thread;
static size_t call_count, follow_up_count;

static void open_with_table(void) {
    pool = open_pool("");
    execute(pool, "CREATE TABLE t (n INT)");
}

static void submit(const char *sql, asyncpool_callback callback, void *user_data) {
    CHECK_OK(pool_async_query(pool, sql, NULL, 0, callback, user_data));
}

/* On return, the callback of every earlier job is pending, and none has run. */
static void wait_without_polling(void) {
    asyncpool_job *job = create_job("DO 1", NULL, 0);
    asyncpool_future *future;
    CHECK_OK(pool_submit_future(pool, job, &future, NULL));
    CHECK_OK(pool_future_wait(future, 0));
    pool_future_free(future);
    pool_job_free(job);
}

static void count_on_main_thread(asyncpool_result *result, void *counter) {
    CHECK(pthread_equal(pthread_self(), main_thread));
    count_success(result, counter);
}

static void first_job_of_a_new_pool_completes_once(void) {
    const char *rounds = getenv("ASYNCPOOL_TEST_ROUNDS");
    main_thread = pthread_self();
    for (int round = rounds ? atoi(rounds) : 100; round > 0; round--) {
        call_count = 0;
        pool = open_pool("initial_connections=0");
        submit("SELECT 1", count_on_main_thread, &call_count);
        poll_until(pool, &call_count, 1);
        close_pool(pool);
        CHECK_INT(call_count, 1);
    }
}

static void writes_commit_without_polling(void) {
    open_with_table();
    for (int i = 0; i < 500; i++) submit("INSERT INTO t VALUES (1)", count_success, &call_count);
    asyncpool *observer = open_pool("");
    while (select_int(observer, "SELECT COUNT(*) FROM t") < 500) sleep_ms(5);
    CHECK_INT(call_count, 0);
    close_pool(observer);
    close_pool(pool);
    CHECK_INT(call_count, 500);
}

static void sleep_and_count(asyncpool_result *result, void *counter) {
    sleep_ms(2);
    count_success(result, counter);
}

static void poll_stops_at_its_time_budget(void) {
    pool = open_pool("");
    for (int i = 0; i < 5; i++) submit("DO 1", sleep_and_count, &call_count);
    wait_without_polling();
    CHECK_INT(pool_poll(pool, 1000), 1);
    CHECK_INT(pool_poll(pool, 0), 4);
    close_pool(pool);
}

static void submit_and_wait(asyncpool_result *result, void *counter) {
    count_success(result, counter);
    submit("DO 1", count_success, &follow_up_count);
    wait_without_polling();
}

static void poll_runs_only_what_was_ready_on_entry(void) {
    pool = open_pool("");
    submit("DO 1", submit_and_wait, &call_count);
    wait_without_polling();
    CHECK_INT(pool_poll(pool, 0), 1);
    CHECK_INT(follow_up_count, 0);
    CHECK_INT(pool_poll(pool, 0), 1);
    close_pool(pool);
}

static bool is_readable(int descriptor, int timeout_ms) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void descriptor_is_readable_while_a_callback_is_pending(void) {
    pool = open_pool("");
    int descriptor = pool_fd(pool);
    CHECK(!is_readable(descriptor, 0));
    CHECK_STATUS(pool_wait(pool, 1), ASYNCPOOL_ERR_TIMEOUT);
    submit("DO 1", sleep_and_count, &call_count);
    submit("DO 1", sleep_and_count, &call_count);
    CHECK(is_readable(descriptor, -1));
    wait_without_polling();
    CHECK_INT(pool_poll(pool, 1), 1);
    CHECK(is_readable(descriptor, 0));
    CHECK_INT(pool_poll(pool, 0), 1);
    CHECK(!is_readable(descriptor, 0));
    close_pool(pool);
}

static void check_reentrant_calls(void) {
    CHECK_INT(pool_poll(pool, 0), 0);
    CHECK_CONTAINS(pool_last_error(), "callback");
    CHECK_STATUS(pool_close(pool, 0), ASYNCPOOL_ERR_MISUSE);
    CHECK_STATUS(pool_shutdown(pool, 0), ASYNCPOOL_ERR_MISUSE);
    CHECK(get_stats(pool).connects > 0);
    submit("INSERT INTO t VALUES (1)", count_success, &follow_up_count);
}

static void reenter_from_callback(asyncpool_result *result, void *unused) {
    (void)unused;
    CHECK_RESULT(result, ASYNCPOOL_OK);
    check_reentrant_calls();
}

static void callback_may_submit_but_not_poll_or_close(void) {
    open_with_table();
    submit("DO 1", reenter_from_callback, NULL);
    submit("DO 1", count_success, &call_count);
    wait_without_polling();
    poll_until(pool, &follow_up_count, 1);
    submit("DO 1", reenter_from_callback, NULL);
    close_pool(pool);
    CHECK_INT(follow_up_count, 2);
}

static void reenter_from_log(const asyncpool_log_entry *entry, void *on_main_thread) {
    if (entry->event != ASYNCPOOL_EVENT_JOB_FAILED) return;
    CHECK_INT(pthread_equal(pthread_self(), main_thread) != 0, on_main_thread != NULL);
    check_reentrant_calls();
}

static void check_log_hook(uint32_t flags) {
    main_thread = pthread_self();
    open_with_table();
    CHECK_OK(pool_set_log(pool, reenter_from_log, flags ? NULL : &main_thread, flags));
    submit("SELECT * FROM missing", NULL, NULL);
    poll_until(pool, &follow_up_count, 1);
    CHECK_INT(select_int(pool, "SELECT COUNT(*) FROM t"), 1);
    close_pool(pool);
}

static void log_hook_may_submit_but_not_poll_or_close(void) { check_log_hook(0); }

static void log_hook_on_a_worker_may_submit_but_not_poll_or_close(void) {
    check_log_hook(ASYNCPOOL_LOG_ANY_THREAD);
}

static sem_t entered, may_return;

static void block_in_callback(asyncpool_result *result, void *counter) {
    sem_post(&entered);
    sem_wait(&may_return);
    count_success(result, counter);
}

static void *poll_one_call(void *unused) {
    poll_until(pool, &call_count, 1);
    return unused;
}

static void concurrent_poll_is_rejected(void) {
    pthread_t poller;
    sem_init(&entered, 0, 0);
    sem_init(&may_return, 0, 0);
    pool = open_pool("");
    submit("DO 1", block_in_callback, &call_count);
    CHECK(pthread_create(&poller, NULL, poll_one_call, NULL) == 0);
    sem_wait(&entered);
    submit("DO 1", count_success, &follow_up_count);
    wait_without_polling();
    CHECK_INT(pool_poll(pool, 0), 0);
    CHECK_CONTAINS(pool_last_error(), "poll");
    sem_post(&may_return);
    pthread_join(poller, NULL);
    close_pool(pool);
    CHECK_INT(follow_up_count, 1);
}

typedef struct script {
    size_t call_count, release_count;
} script;

static void run_script(asyncpool_result *result, void *state) {
    count_success(result, &((script *)state)->call_count);
}

static void release_script(void *state) { ((script *)state)->release_count++; }

static void submit_owned(const char *sql, uint64_t owner, script *state) {
    asyncpool_job *job = create_job(sql, NULL, 0);
    CHECK_OK(pool_submit_owned(pool, job, owner, run_script, state, release_script, NULL));
    pool_job_free(job);
}

static void writes_of_a_dropped_owner_commit_without_callbacks(void) {
    script unloaded = {0}, running = {0};
    open_with_table();
    submit_owned("INSERT INTO t VALUES (1)", 1, &unloaded);
    wait_without_polling();
    submit_owned("INSERT INTO t SELECT 1 + SLEEP(0.05)", 1, &unloaded);
    submit_owned("INSERT INTO t VALUES (1)", 1, &unloaded);
    submit_owned("INSERT INTO t VALUES (1)", 2, &running);
    CHECK_INT(pool_drop_owner(pool, 1), 3);
    CHECK_INT(unloaded.release_count, 3);
    CHECK_INT(pool_drop_owner(pool, 1), 0);
    CHECK_INT(select_int(pool, "SELECT SUM(n) FROM t"), 4);
    close_pool(pool);
    CHECK(unloaded.call_count == 0 && unloaded.release_count == 3);
    CHECK(running.call_count == 1 && running.release_count == 1);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(first_job_of_a_new_pool_completes_once),
        FOR_EACH_MODE(writes_commit_without_polling),
        ONCE(poll_stops_at_its_time_budget),
        ONCE(poll_runs_only_what_was_ready_on_entry),
        ONCE(descriptor_is_readable_while_a_callback_is_pending),
        FOR_EACH_MODE(callback_may_submit_but_not_poll_or_close),
        FOR_EACH_MODE(log_hook_may_submit_but_not_poll_or_close),
        FOR_EACH_MODE(log_hook_on_a_worker_may_submit_but_not_poll_or_close),
        ONCE(concurrent_poll_is_rejected),
        FOR_EACH_MODE(writes_of_a_dropped_owner_commit_without_callbacks),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
