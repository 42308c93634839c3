/* The harness for the samples of one page. Samples omit most error handling, so it checks that no
 * call was rejected and no job failed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "asyncpool.h"

/* A sample may show how to get a value without using it. */
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"

static asyncpool *pool;

static void run_samples(void);

static void check_sample(const char *location) {
    asyncpool_stats stats;
    for (bool is_busy = true; is_busy;) {
        /* A job leaves the queue shortly before its worker delivers the result. */
        pool_stats(pool, &stats, sizeof stats);
        is_busy = stats.queue_depth + stats.workers_busy > 0;
        is_busy |= pool_poll(pool, 0) > 0;
    }
    pool_stats(pool, &stats, sizeof stats);
    const char *error = pool_last_error();
    if (stats.jobs_failed == 0 && !*error) return;
    fprintf(stderr, "%s: %" PRIu64 " jobs failed; last error: %s\n", location, stats.jobs_failed,
            error);
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 2 || pool_init(argv[1], &pool) != ASYNCPOOL_OK) return 1;
    run_samples();
    return pool_close(pool, 0);
}
