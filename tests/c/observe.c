/* Statistics, Prometheus text, and the warnings in the log. */
#ifndef _WIN32
#include <regex.h>
#endif

#include "support/harness.h"
#include "support/fault_proxy.h"

static size_t count_lines(const char *text) {
    size_t lines = 0;
    for (; *text; text++) lines += *text == '\n';
    return lines;
}

static void statistics_count_jobs(void) {
    asyncpool *pool = open_pool("workers=2");
    execute(pool, "DO SLEEP(0.02)");
    CHECK_OK(pool_execute(pool, "DO 1", NULL, 0, NULL));
    result_free(await_query(pool, "SELECT missing", NULL, 0));
    asyncpool_stats stats = get_stats(pool);
    CHECK_INT(stats.jobs_completed, 3);
    CHECK_INT(stats.jobs_failed, 1);
    CHECK_INT(stats.queue_depth + stats.queue_bytes, 0);
    CHECK_INT(stats.workers_busy + stats.workers_idle + stats.workers_disconnected, 2);
    CHECK(stats.run_max_us >= 19000 && stats.run_p50_us <= stats.run_max_us);

    /* A caller built against an older header has a shorter struct. */
    memset(&stats, 0xFF, sizeof stats);
    CHECK_OK(pool_stats(pool, &stats, offsetof(asyncpool_stats, jobs_failed)));
    CHECK(stats.jobs_completed == 3 && stats.jobs_failed == UINT64_MAX);
    close_pool(pool);
}

static void top_statements_are_grouped_by_normalized_sql(void) {
    asyncpool *pool = open_pool("");
    for (int i = 0; i < 5; i++) execute(pool, format("SELECT %d AS a, 'secret%d' AS b", i, i));
    execute(pool, "DO SLEEP(0.3)");
    for (int i = 0; i < 2; i++) result_free(await_query(pool, "SELECT missing", NULL, 0));

    asyncpool_statement_cost costs[8];
    CHECK_INT(pool_top_statements(pool, ASYNCPOOL_BY_COUNT, costs, COUNT(costs)), 3);
    CHECK_TEXT(costs[0].sql, "SELECT ? AS a, ? AS b");
    CHECK(costs[0].count == 5 && costs[0].errors == 0);
    CHECK(costs[1].count == 2 && costs[1].errors == 2);
    CHECK_TEXT(costs[2].sql, "DO SLEEP(?)");
    CHECK(costs[2].max_us >= 290000 && costs[2].total_us == costs[2].max_us);
    CHECK_INT(pool_top_statements(pool, ASYNCPOOL_BY_TIME, costs, 2), 2);
    CHECK(costs[0].total_us >= costs[1].total_us && costs[0].total_us >= 290000);
    close_pool(pool);
}

static void statement_details_say_why_a_statement_is_not_merged(void) {
    asyncpool *pool = open_pool("workers=1");
    execute(pool, "CREATE TABLE details (id INT PRIMARY KEY)");
    CHECK_OK(pool_async_query(pool, "DO SLEEP(0.2)", NULL, 0, NULL, NULL));
    for (int i = 0; i < 100; i++) {
        const char *sql = format("INSERT INTO details VALUES (%d)", i);
        CHECK_OK(pool_async_query(pool, sql, NULL, 0, NULL, NULL));
    }
    for (int i = 0; i < 3; i++) {
        result_free(await_query(pool, "DELETE FROM details WHERE id < 0", NULL, 0));
    }

    asyncpool_statement_details details[2];
    CHECK_INT(pool_top_statement_details(pool, ASYNCPOOL_BY_COUNT, details, 2), 2);
    CHECK(details[0].cost.count == 100 && details[0].merged > 50);
    CHECK_TEXT(details[0].unmerged_reason, "");
    CHECK_INT(details[1].merged, 0);
    CHECK_TEXT(details[1].unmerged_reason,
               "its WHERE clause compares no integer or string column with a value");
    const asyncpool_stats stats = get_stats(pool);
    CHECK(stats.statements == 105 && stats.statements_sent < 55);
    close_pool(pool);
}

static void check_prometheus_syntax(char *text) {
#ifdef _WIN32
    CHECK_CONTAINS(text, "# TYPE asyncpool_");
#else
#define NAME "[a-zA-Z_][a-zA-Z0-9_]*"
#define LABEL NAME "=\"([^\"\\]|\\\\[\\\"n])*\""
    regex_t line_syntax;
    CHECK(regcomp(&line_syntax,
                  "^(# (HELP|TYPE) " NAME " .+|asyncpool_" NAME "(\\{" LABEL "(," LABEL ")*\\})? "
                  "[-+.0-9e]+)$",
                  REG_EXTENDED | REG_NOSUB) == 0);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
        if (regexec(&line_syntax, line, 0, NULL, 0) != 0) FAIL("not Prometheus text: %s", line);
    regfree(&line_syntax);
#endif
}

static void sql_in_a_metric_label_is_escaped(void) {
    asyncpool *pool = open_pool("name=a%22b%5C");
    execute(pool, "SELECT 'secret' AS `x\"} 1\nforged_metric{a=\"\\`");

    size_t length = pool_metrics(pool, NULL, 0);
    char *text = malloc(length + 1024), truncated[8];
    CHECK_INT(pool_metrics(pool, text, length + 1024), strlen(text));
    CHECK(pool_metrics(pool, truncated, sizeof truncated) > sizeof truncated);
    CHECK(strlen(truncated) == sizeof truncated - 1 &&
          memcmp(truncated, text, sizeof truncated - 1) == 0);
    CHECK_CONTAINS(text, "asyncpool_jobs_completed_total{pool=\"a\\\"b\\\\\"} 1\n");
    CHECK_CONTAINS(text, "forged_metric");
    CHECK_NOT_CONTAINS(text, "secret");
    CHECK_NOT_CONTAINS(text, get_test_setting("PASSWORD"));
    check_prometheus_syntax(text);
    free(text);
    close_pool(pool);
}

static void slow_query_is_logged_without_its_values(void) {
    asyncpool *pool = open_pool("name=world&slow_query_time=50ms");
    asyncpool_value params[] = {ASYNCPOOL_TEXT("bound-secret")};
    result_free(await_query(pool, "SELECT SLEEP(0.06), 'literal-secret',\n?", params, 1));
    const char *log = take_log(pool, ASYNCPOOL_EVENT_SLOW_QUERY);
    CHECK_INT(count_lines(log), 1);
    CHECK_CONTAINS(log, "world");
    CHECK_CONTAINS(log, "SELECT SLEEP(");
    CHECK_NOT_CONTAINS(log, "secret");
    close_pool(pool);

    pool = open_pool("slow_query_time=1h");
    execute(pool, "DO SLEEP(0.06)");
    CHECK_TEXT(take_log(pool, ASYNCPOOL_EVENT_SLOW_QUERY), "");
    close_pool(pool);
}

/* The server quotes the offending value in its own message. */
static void failed_write_is_logged_with_values_only_on_request(void) {
    for (int log_values = 0; log_values <= 1; log_values++) {
        asyncpool *pool = open_pool(format("log_values=%d", log_values));
        asyncpool_value params[] = {ASYNCPOOL_TEXT("secret\nforged line")};
        execute(pool, "CREATE TABLE IF NOT EXISTS t (name VARCHAR(30) PRIMARY KEY)");
        execute(pool, "DELETE FROM t");
        for (int i = 0; i < 2; i++)
            CHECK_OK(pool_async_query(pool, "INSERT INTO t VALUES (?)", params, 1, NULL, NULL));
        execute(pool, "DO 1");
        const char *log = take_log(pool, ASYNCPOOL_EVENT_JOB_FAILED);
        CHECK_INT(count_lines(log), 1);
        CHECK_CONTAINS(log, "1062");
        CHECK_CONTAINS(log, "INSERT INTO t");
        CHECK_INT(strstr(log, "secret") != NULL, log_values);
        close_pool(pool);
    }
}

static void queue_warns_once_before_it_rejects_jobs(void) {
    fault_proxy proxy = proxy_start();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, "max_queue_bytes=256KiB"));
    size_t warnings = 0;
    proxy_stall(&proxy);
    while (pool_async_query(pool, "DO 1", NULL, 0, NULL, NULL) == ASYNCPOOL_OK) {
        warnings += count_lines(take_log(pool, ASYNCPOOL_EVENT_QUEUE_HIGH));
        CHECK(warnings == 0 || get_stats(pool).queue_bytes > 100 * 1024);
    }
    CHECK_INT(warnings, 1);
    proxy_resume(&proxy);
    close_pool(pool);
    proxy_stop(&proxy);
}

static void blocking_call_on_the_polling_thread_warns(void) {
    asyncpool *pool = open_pool("");
    CHECK_OK(pool_execute(pool, "DO 1", NULL, 0, NULL));
    CHECK_TEXT(take_log(pool, ASYNCPOOL_EVENT_BLOCKING_ON_POLL_THREAD), "");
    pool_poll(pool, 0);
    for (int i = 0; i < 20; i++) CHECK_OK(pool_execute(pool, "DO 1", NULL, 0, NULL));
    CHECK_INT(count_lines(take_log(pool, ASYNCPOOL_EVENT_BLOCKING_ON_POLL_THREAD)), 1);
    close_pool(pool);
}

static void resume_proxy_on_progress(const asyncpool_log_entry *entry, void *proxy) {
    if (entry->event == ASYNCPOOL_EVENT_CLOSE_PROGRESS) proxy_resume(proxy);
}

/* The progress event resumes the proxy, so without that event pool_close() times out. */
static void slow_close_reports_progress(void) {
    fault_proxy proxy = proxy_start();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, ""));
    CHECK_OK(pool_set_log(pool, resume_proxy_on_progress, &proxy, 0));
    proxy_stall(&proxy);
    CHECK_OK(pool_async_query(pool, "DO 1", NULL, 0, NULL, NULL));
    CHECK_OK(pool_close(pool, 30000));
    proxy_stop(&proxy);
}

static void version_and_status_names_match_the_header(void) {
    CHECK_TEXT(pool_version(), format("%d.%d.%d", ASYNCPOOL_VERSION_MAJOR, ASYNCPOOL_VERSION_MINOR,
                                      ASYNCPOOL_VERSION_PATCH));
    CHECK_TEXT(pool_status_name(ASYNCPOOL_ERR_TIMEOUT), "timeout");
    for (asyncpool_status a = ASYNCPOOL_OK; a <= ASYNCPOOL_ERR_ROW_COUNT; a++)
        for (asyncpool_status b = -1; b < a; b++)
            CHECK(strcmp(pool_status_name(a), pool_status_name(b)));
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(statistics_count_jobs),
        ONCE(top_statements_are_grouped_by_normalized_sql),
        ONCE(statement_details_say_why_a_statement_is_not_merged),
        ONCE(sql_in_a_metric_label_is_escaped),
        FOR_EACH_MODE(slow_query_is_logged_without_its_values),
        FOR_EACH_MODE(failed_write_is_logged_with_values_only_on_request),
        ONCE(queue_warns_once_before_it_rejects_jobs),
        ONCE(blocking_call_on_the_polling_thread_warns),
        ONCE(slow_close_reports_progress),
        ONCE(version_and_status_names_match_the_header),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
