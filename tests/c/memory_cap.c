/* Under a memory cap, submits are rejected and reads fail; the process does not abort. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "support/fault_proxy.h"
#include "support/harness.h"

enum { KIB = 1 << 10, MIB = 1 << 20, MAX_POOL_COUNT = 6 };

typedef struct job_counts {
    size_t completed, succeeded;
} job_counts;

static void set_memory_cap(int resource, rlim_t kibibytes) {
    CHECK(setrlimit(resource, &(struct rlimit){kibibytes * KIB, kibibytes * KIB}) == 0);
}

static void count_read(asyncpool_result *result, void *user_data) {
    job_counts *counts = user_data;
    counts->completed++;
    if (result_status(result) == ASYNCPOOL_OK) {
        CHECK_INT(result_row_count(result), 1);
        counts->succeeded++;
    } else if (result_status(result) != ASYNCPOOL_ERR_TOO_LARGE) {
        CHECK_RESULT(result, ASYNCPOOL_ERR_FULL);
    }
}

/* Submits `read_count` reads to each pool, and polls only after all have finished. */
static void leave_results_unpolled(size_t pool_count, const char *options, size_t read_count,
                                   int result_bytes) {
    asyncpool *pools[MAX_POOL_COUNT];
    job_counts counts[MAX_POOL_COUNT] = {0};
    size_t accepted[MAX_POOL_COUNT] = {0}, succeeded = 0;
    for (size_t p = 0; p < pool_count; p++) pools[p] = open_pool(options);
    const char *sql = format("SELECT SPACE(%d)", result_bytes);
    for (size_t i = 0; i < read_count * pool_count; i++) {
        size_t p = i % pool_count;
        asyncpool_status status = pool_async_query(pools[p], sql, NULL, 0, count_read, &counts[p]);
        if (status == ASYNCPOOL_OK) accepted[p]++;
        else CHECK_INT(status, ASYNCPOOL_ERR_FULL);
    }
    for (size_t p = 0; p < pool_count; p++)
        while (pool_queue_depth(pools[p]) > 0) sleep_ms(5);

    void *volatile host_memory = malloc(4 * MIB);
    CHECK(host_memory);
    free(host_memory);
    for (size_t p = 0; p < pool_count; p++) {
        poll_until(pools[p], &counts[p].completed, accepted[p]);
        succeeded += counts[p].succeeded;
    }
    CHECK(succeeded > 0 && succeeded < read_count * pool_count);
    for (size_t p = 0; p < pool_count; p++) {
        CHECK_INT(select_int(pools[p], "SELECT 42"), 42);
        close_pool(pools[p]);
    }
}

static void count_completion(asyncpool_result *result, void *user_data) {
    (void)result;
    ++*(size_t *)user_data;
}

/* Fills each queue while the server is unreachable, then fails all its jobs by closing. */
static void fill_queues(size_t pool_count, const char *options, size_t param_bytes) {
    static char padding[MIB];
    asyncpool *pools[MAX_POOL_COUNT];
    size_t accepted = 0, completed = 0;
    fault_proxy proxy = proxy_start();
    for (size_t p = 0; p < pool_count; p++) pools[p] = open_url(format_test_url_at(proxy.port, options));
    proxy_stall(&proxy);
    asyncpool_value params[] = {ASYNCPOOL_BLOB(padding, param_bytes)};
    for (size_t p = 0; p < pool_count; p++) {
        asyncpool_status status;
        while ((status = pool_async_query(pools[p], "DO ?", params, 1, count_completion,
                                          &completed)) == ASYNCPOOL_OK)
            accepted++;
        CHECK_INT(status, ASYNCPOOL_ERR_FULL);
    }
    CHECK(accepted > 0);
    for (size_t p = 0; p < pool_count; p++) pool_close(pools[p], 1);
    CHECK_INT(completed, accepted);
    proxy_stop(&proxy);
}

static void unpolled_results_under_an_address_space_limit(void) {
    set_memory_cap(RLIMIT_AS, 800000);
    leave_results_unpolled(1, "", 16000, 50000);
}

static void unpolled_results_of_several_pools(void) {
    set_memory_cap(RLIMIT_DATA, 250000);
    leave_results_unpolled(MAX_POOL_COUNT, "", 5000, 10000);
}

static void long_rows_on_several_workers(void) {
    set_memory_cap(RLIMIT_DATA, 300000);
    leave_results_unpolled(1, "workers=8", 40, 12 * MIB);
}

/* The threads' malloc arenas take most of the address space. */
static void unpolled_results_with_many_threads(void) {
    set_memory_cap(RLIMIT_AS, 400000);
    leave_results_unpolled(1, "workers=8", 50000, 10000);
}

static void unpolled_results_after_the_host_has_grown(void) {
    limit_data_growth(390 * MIB);
    CHECK(mmap(NULL, 340 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    leave_results_unpolled(1, "", 10000, 10000);
}

static void a_full_queue_under_an_address_space_limit(void) {
    set_memory_cap(RLIMIT_AS, 400000);
    fill_queues(1, "", 1000);
}

static void full_queues_of_tiny_jobs_in_several_pools(void) {
    set_memory_cap(RLIMIT_DATA, 250000);
    fill_queues(MAX_POOL_COUNT, "", 1);
}

static void a_full_queue_of_large_jobs(void) {
    set_memory_cap(RLIMIT_DATA, 250000);
    fill_queues(1, "workers=8", MIB);
}

static void unpolled_results_without_size_limits(void) {
    set_memory_cap(RLIMIT_DATA, 250000);
    leave_results_unpolled(1, "max_undelivered_bytes=0&max_result_bytes=0", 8000, 50000);
}

static void a_queue_without_a_size_limit(void) {
    set_memory_cap(RLIMIT_DATA, 250000);
    fill_queues(1, "max_queue_bytes=0", 1000);
}

static void a_login_without_memory_fails(void) {
    asyncpool *pool;
    set_memory_cap(RLIMIT_DATA, 12000);
    CHECK_STATUS(pool_init(format_test_url(""), &pool), ASYNCPOOL_ERR_CONNECTION);
    CHECK_CONTAINS(pool_last_error(), "not enough memory");
}

int main(int argc, char **argv) {
    static const test tests[] = {
        ONCE(unpolled_results_under_an_address_space_limit),
        ONCE(unpolled_results_of_several_pools),
        ONCE(long_rows_on_several_workers),
        ONCE(unpolled_results_with_many_threads),
        ONCE(unpolled_results_after_the_host_has_grown),
        ONCE(a_full_queue_under_an_address_space_limit),
        ONCE(full_queues_of_tiny_jobs_in_several_pools),
        ONCE(a_full_queue_of_large_jobs),
        ONCE(unpolled_results_without_size_limits),
        ONCE(a_queue_without_a_size_limit),
        ONCE(a_login_without_memory_fails),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
