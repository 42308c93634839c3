#include "harness.h"

#include <signal.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/resource.h>
#include <sys/wait.h>
#endif

enum { TEST_TIMEOUT_S = 120 };
#ifdef _WIN32
enum { PATH_SEPARATOR = '\\' };
#else
enum { PATH_SEPARATOR = '/' };
#endif

static const struct {
    const char *name, *options;
} MODES[] = {
    [PIPELINED] = {"pipelined", "pipeline=on"},
    [NON_PIPELINED] = {"non-pipelined", "pipeline=off"},
    [TLS] = {"tls", "ssl-mode=REQUIRED"},
    [NON_PIPELINED_TLS] = {"non-pipelined-tls", "ssl-mode=REQUIRED&pipeline=off"},
};

connection_mode current_mode;
bool leaks_expected;
static char database[64];

/* LeakSanitizer calls this at exit. */
int __lsan_is_turned_off(void) { return leaks_expected; }

const char *format(const char *pattern, ...) {
    static _Thread_local char buffers[16][2048];
    static _Thread_local size_t next;
    char *buffer = buffers[next++ % COUNT(buffers)];
    va_list arguments;
    va_start(arguments, pattern);
    int length = vsnprintf(buffer, sizeof *buffers, pattern, arguments);
    va_end(arguments);
    CHECK(length < (int)sizeof *buffers);
    return buffer;
}

const char *get_test_setting(const char *name) {
    const char *value = getenv(format("ASYNCPOOL_TEST_%s", name));
    if (!value) FAIL("ASYNCPOOL_TEST_%s is not set; run this under scripts/with-server.sh", name);
    return value;
}

bool is_mariadb(void) { return strcmp(get_test_setting("FLAVOR"), "mariadb") == 0; }

void sleep_ms(long milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

const char *format_test_url_at(const char *port, const char *options) {
    return format("mysql://%s:%s@127.0.0.1:%s/%s?%s%s%s", get_test_setting("USER"),
                  get_test_setting("PASSWORD"), port, database, MODES[current_mode].options,
                  *options ? "&" : "", options);
}

const char *format_test_url(const char *options) {
    return format_test_url_at(get_test_setting("PORT"), options);
}

asyncpool *open_url(const char *url) {
    asyncpool *pool;
    if (pool_init(url, &pool) != ASYNCPOOL_OK) FAIL("cannot open %s: %s", url, pool_last_error());
    return pool;
}

asyncpool *open_pool(const char *options) { return open_url(format_test_url(options)); }

void close_pool(asyncpool *pool) { CHECK_OK(pool_close(pool, 0)); }

asyncpool_stats get_stats(const asyncpool *pool) {
    asyncpool_stats stats;
    CHECK_OK(pool_stats(pool, &stats, sizeof stats));
    return stats;
}

void keep_result(asyncpool_result *result, void *user_data) {
    *(asyncpool_result **)user_data = result_keep(result);
}

void count_success(asyncpool_result *result, void *user_data) {
    CHECK_RESULT(result, ASYNCPOOL_OK);
    ++*(size_t *)user_data;
}

static void wait_and_poll(asyncpool *pool) {
    CHECK_OK(pool_wait(pool, 0));
    pool_poll(pool, 0);
}

void poll_until(asyncpool *pool, const size_t *counter, size_t expected_count) {
    while (*counter < expected_count) wait_and_poll(pool);
}

asyncpool_job *create_job(const char *sql, const asyncpool_value *params, size_t count) {
    asyncpool_job *job = pool_job_new();
    CHECK_OK(pool_job_add(job, sql, ASYNCPOOL_NUL_TERMINATED, params, count));
    return job;
}

asyncpool_result *await_job(asyncpool *pool, asyncpool_job *job) {
    asyncpool_result *result = NULL;
    CHECK_OK(pool_submit(pool, job, keep_result, &result, NULL));
    pool_job_free(job);
    while (!result) wait_and_poll(pool);
    return result;
}

asyncpool_result *await_query(asyncpool *pool, const char *sql, const asyncpool_value *params,
                              size_t count) {
    return await_job(pool, create_job(sql, params, count));
}

asyncpool_result *select_rows(asyncpool *pool, uint32_t flags, const char *sql) {
    asyncpool_job *job = create_job(sql, NULL, 0);
    CHECK_OK(pool_job_set_flags(job, flags));
    asyncpool_result *result = await_job(pool, job);
    if (result_status(result) != ASYNCPOOL_OK) FAIL("%s: %s", sql, result_error(result));
    return result;
}

void execute(asyncpool *pool, const char *sql) { result_free(select_rows(pool, 0, sql)); }

const char *select_text(asyncpool *pool, const char *sql) {
    asyncpool_result *result = select_rows(pool, 0, sql);
    CHECK(result_next_row(result));
    const char *cell = result_text(result, result_column_count(result) - 1, NULL);
    CHECK(cell);
    const char *text = format("%s", cell);
    result_free(result);
    return text;
}

int64_t select_int(asyncpool *pool, const char *sql) { return atoll(select_text(pool, sql)); }

const char *take_log(asyncpool *pool, int event) {
    static char text[1 << 16];
    size_t length = 0;
    text[0] = '\0';
    for (asyncpool_log_entry entry; pool_next_log(pool, &entry);) {
        if (event != ANY_EVENT && entry.event != event) continue;
        length += (size_t)snprintf(text + length, sizeof text - length, "%s\n", entry.message);
        CHECK(length < sizeof text);
    }
    return text;
}

static void create_database(void) {
    static int count;
    snprintf(database, sizeof database, "c_%d_%d_%d", (int)getpid(), (int)time(NULL), ++count);
    asyncpool *pool = open_url(get_test_setting("URL"));
    execute(pool, format("CREATE DATABASE %s CHARACTER SET utf8mb4", database));
    close_pool(pool);
}

#ifdef _WIN32
void *start_this_program(const char *arguments, FILE *output) {
    char path[MAX_PATH];
    HANDLE handle = (HANDLE)_get_osfhandle(fileno(output ? output : stderr));
    STARTUPINFOA startup = {.cb = sizeof startup,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdOutput = handle,
                            .hStdError = handle};
    PROCESS_INFORMATION child;
    CHECK(GetModuleFileNameA(NULL, path, sizeof path));
    CHECK(CreateProcessA(path, (char *)format("test %s", arguments), NULL, NULL, TRUE, 0, NULL,
                         NULL, &startup, &child));
    CloseHandle(child.hThread);
    return child.hProcess;
}

static bool run_test(const test *test) {
    create_database();
    FILE *output = fopen(format("%s/%s.log", get_test_setting("DIR"), database), "w+b");
    CHECK(output);
    HANDLE child =
        start_this_program(format("--run %s %d %s", test->name, current_mode, database), output);
    if (WaitForSingleObject(child, TEST_TIMEOUT_S * 1000) == WAIT_TIMEOUT)
        TerminateProcess(child, WAIT_TIMEOUT);
    DWORD status;
    WaitForSingleObject(child, INFINITE);
    CHECK(GetExitCodeProcess(child, &status) && CloseHandle(child));

    bool passed = status == 0 && filelength(fileno(output)) == 0;
    if (!passed) {
        printf("FAILED %s (%s), exit status %lu\n", test->name, MODES[current_mode].name, status);
        rewind(output);
        for (int c; (c = fgetc(output)) != EOF;) putchar(c);
        fflush(stdout);
    }
    fclose(output);
    return passed;
}
#else
static volatile pid_t running_test;

void limit_data_growth(size_t byte_count) {
    FILE *file = fopen("/proc/self/statm", "r");
    unsigned long page_count = 0;
    CHECK(file && fscanf(file, "%*u %*u %*u %*u %*u %lu", &page_count) == 1);
    fclose(file);
    rlim_t limit = page_count * (rlim_t)getpagesize() + byte_count;
    CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){limit, limit}) == 0);
}

static void kill_running_test(int signal_number) {
    (void)signal_number;
    kill(running_test, SIGKILL);
}

static bool run_test(const test *test) {
    create_database();
    FILE *output = tmpfile();
    CHECK(output);
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        dup2(fileno(output), STDERR_FILENO);
        fclose(output);
        test->run();
        exit(0);
    }

    running_test = child;
    signal(SIGALRM, kill_running_test);
    alarm(TEST_TIMEOUT_S);
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    bool timed_out = alarm(0) == 0;

    bool passed = status == 0 && ftell(output) == 0;
    if (!passed) {
        printf("FAILED %s (%s)\n", test->name, MODES[current_mode].name);
        rewind(output);
        for (int c; (c = fgetc(output)) != EOF;) putchar(c);
        if (WIFSIGNALED(status)) puts(timed_out ? "timed out" : strsignal(WTERMSIG(status)));
    }
    fclose(output);
    return passed;
}
#endif

int run_tests(const test *tests, size_t count, int argc, char **argv) {
    /* Without fork(), the child process is this program with --run TEST MODE DATABASE. */
    if (argc == 5 && strcmp(argv[1], "--run") == 0) {
        current_mode = (connection_mode)atoi(argv[3]);
        snprintf(database, sizeof database, "%s", argv[4]);
        while (strcmp(tests->name, argv[2])) tests++;
        tests->run();
        return 0;
    }
    int passed = 0, failed = 0;
    for (const test *test = tests; test < tests + count; test++) {
        connection_mode last = test->runs_in_each_mode ? NON_PIPELINED_TLS : PIPELINED;
        for (current_mode = PIPELINED; current_mode <= last; current_mode++) {
            if (argc > 1 && strcmp(argv[1], test->name) &&
                strcmp(argv[1], MODES[current_mode].name))
                continue;
            ++*(run_test(test) ? &passed : &failed);
        }
    }
    printf("%s: %d passed, %d failed\n", strrchr(argv[0], PATH_SEPARATOR) + 1, passed, failed);
    return failed > 0 || passed == 0;
}
