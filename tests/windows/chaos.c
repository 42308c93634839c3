/* Terminates hosts at random points, also during recovery, while their connections are reset. Every
 * accepted transaction must be stored whole, once and in order. */
#include <windows.h>

#include "support/fault_proxy.h"
#include "support/harness.h"

enum { HOST_COUNT = 6, MAX_JOBS_PER_HOST = 100000, MAX_QUEUE_DEPTH = 40 };

static const char *format_url(const fault_proxy *proxy) {
    return format_test_url_at(
        proxy->port, format("start_offline=on&checkout_timeout=60s&max_queue_bytes=8KiB&journal=C:/chaos-%s",
                            proxy->port));
}

/* Shared by the test and its host. */
typedef struct progress {
    volatile LONG has_started, has_committed, next_id;
} progress;

/* Named by the URL, since the host of a failed test may still be running. */
static progress *map_progress(const char *url) {
    HANDLE mapping = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0,
                                        sizeof(progress), url);
    progress *shared = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, 0);
    CHECK(shared);
    return shared;
}

static int run_host(const char *url) {
    progress *shared = map_progress(url);
    asyncpool *pool = open_url(url);
    asyncpool_job *job = pool_job_new();
    shared->has_started = 1;
    for (int count = 0; count < MAX_JOBS_PER_HOST; count++, shared->next_id++) {
        CHECK_OK(pool_job_set_flags(job, ASYNCPOOL_JOB_TRANSACTION));
        for (int part = 0; part < 2; part++) {
            asyncpool_value params[] = {ASYNCPOOL_INT(shared->next_id), ASYNCPOOL_INT(part)};
            CHECK_OK(pool_job_add(job, "INSERT INTO entry (job, part) VALUES (?, ?)",
                                  ASYNCPOOL_NUL_TERMINATED, params, 2));
        }
        CHECK_OK(pool_submit(pool, job, NULL, NULL, NULL));
        if (pool_queue_depth(pool) <= (size_t)count) shared->has_committed = 1;
        while (pool_queue_depth(pool) >= MAX_QUEUE_DEPTH) sleep_ms(1);
    }
    return 1;
}

/* A host that does not wait for a commit is usually terminated during its recovery. */
static void run_and_terminate_host(fault_proxy *proxy, progress *shared, bool waits_for_commit) {
    shared->has_started = shared->has_committed = 0;
    HANDLE host = start_this_program(
        format("--host \"%s\"", format_url(proxy)), NULL);
    while (!(waits_for_commit ? shared->has_committed : shared->has_started))
        CHECK_INT(WaitForSingleObject(host, 1), WAIT_TIMEOUT);
    for (int reset_count = 1 + rand() % 3; reset_count > 0; reset_count--) {
        sleep_ms(rand() % 200);
        proxy_reset(proxy);
    }
    CHECK_INT(WaitForSingleObject(host, (DWORD)(rand() % 200)), WAIT_TIMEOUT);
    CHECK(TerminateProcess(host, 1));
    WaitForSingleObject(host, INFINITE);
    CloseHandle(host);
}

static int64_t get_integer(asyncpool_result *result, size_t column) {
    int64_t value;
    CHECK_OK(result_int(result, column, &value));
    return value;
}

static void accepted_writes_survive_resets_and_host_kills(void) {
    fault_proxy proxy = proxy_start();
    progress *shared = map_progress(format_url(&proxy));
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE entry (id SERIAL, job INT, part INT)");
    close_pool(pool);

    /* The job that each host may have been submitting. */
    static bool is_optional[HOST_COUNT * (MAX_JOBS_PER_HOST + 1)];
    for (int i = 0; i < HOST_COUNT; i++) {
        run_and_terminate_host(&proxy, shared, i % 2 == 0);
        is_optional[shared->next_id++] = true;
    }

    pool = open_url(format_url(&proxy));
    asyncpool_result *rows = select_rows(pool, 0, "SELECT job, part FROM entry ORDER BY id");
    bool has_row = result_next_row(rows);
    for (LONG id = 0; id < shared->next_id; id++) {
        if (is_optional[id] && (!has_row || get_integer(rows, 0) != id)) continue;
        for (int part = 0; part < 2; part++, has_row = result_next_row(rows)) {
            if (!has_row) FAIL("job %ld is lost: %s", id, take_log(pool, ANY_EVENT));
            CHECK_INT(get_integer(rows, 0), id);
            CHECK_INT(get_integer(rows, 1), part);
        }
    }
    CHECK(!has_row && shared->next_id > 10 * HOST_COUNT);
    result_free(rows);
    close_pool(pool);
    /* It fails if a journal remains. */
    CHECK(RemoveDirectoryA(format("C:/chaos-%s", proxy.port)));
    proxy_stop(&proxy);
}

int main(int argc, char **argv) {
    static const test tests[] = {FOR_EACH_MODE(accepted_writes_survive_resets_and_host_kills)};
    if (argc == 3 && strcmp(argv[1], "--host") == 0) return run_host(argv[2]);
    return run_tests(tests, COUNT(tests), argc, argv);
}
