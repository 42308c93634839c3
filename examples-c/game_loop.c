/* A 60 Hz loop that keeps its tick rate while queries of 330 ms are running. */
#include "example.h"

enum {
    TICK_US = 1000000 / 60,
    POLL_BUDGET_US = 2000,
    REPORT_COUNT = 6,
    TICKS_BETWEEN_REPORTS = 10
};

static int tick, reports_done;

/* Runs inside pool_poll(), on the loop's own thread, so it needs no lock. */
static void on_report(asyncpool_result *result, void *user_data) {
    (void)user_data;
    check_result(result);
    result_next_row(result);
    printf("tick %3d: received the report requested at tick %" PRId64 "\n", tick,
           get_int(result, 0));
    reports_done++;
}

int main(int argc, char **argv) {
    asyncpool *pool = open_pool(argc, argv, "2");
    int64_t start = get_time_us(), max_tick_us = 0;

    for (tick = 0; reports_done < REPORT_COUNT; tick++) {
        int64_t tick_start = get_time_us();
        if (tick % TICKS_BETWEEN_REPORTS == 0 && tick < REPORT_COUNT * TICKS_BETWEEN_REPORTS) {
            asyncpool_value params[] = {ASYNCPOOL_INT(tick)};
            check_status(
                pool_async_query(pool, "SELECT ?, SLEEP(0.33)", params, 1, on_report, NULL));
        }
        pool_poll(pool, POLL_BUDGET_US);

        int64_t elapsed_us = get_time_us() - tick_start;
        if (elapsed_us > max_tick_us) max_tick_us = elapsed_us;
        sleep_until(start + (int64_t)(tick + 1) * TICK_US);
    }

    printf("%d reports in %d ticks; the longest tick used %" PRId64 " of its %d microseconds\n",
           reports_done, tick, max_tick_us, TICK_US);
    check_status(pool_close(pool, 5000));
    return 0;
}
