/* Loads, uses and unloads the library on short-lived threads, as a script engine's reload does.
 * Usage: reload LIBRARY URL */
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "asyncpool.h"
#include "support/check.h"

/* Declares a local pointer that hides the header's function of the same name. */
#define LOAD(function)                                                                             \
    void *function##_address = dlsym(library, #function);                                          \
    CHECK(function##_address);                                                                     \
    __typeof__(function) *function = __extension__(__typeof__(function)) function##_address

static void count_call(asyncpool_result *result, void *call_count) {
    CHECK(result);
    ++*(int *)call_count;
}

static void *load_query_unload(void *arguments) {
    char **argv = arguments;
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!library) FAIL("%s", dlerror());
    LOAD(pool_last_error);
    LOAD(pool_init);
    LOAD(pool_execute);
    LOAD(pool_async_query);
    LOAD(pool_close);

    asyncpool *pool;
    int call_count = 0;
    CHECK_OK(pool_init(argv[2], &pool));
    CHECK_OK(pool_async_query(pool, "SELECT 1", NULL, 0, count_call, &call_count));
    /* The failure leaves thread-local data, whose destructor runs after dlclose. */
    CHECK_STATUS(pool_execute(pool, "SELEC", NULL, 0, NULL), ASYNCPOOL_ERR_SQL);
    CHECK_OK(pool_close(pool, 0));
    CHECK_INT(call_count, 1);
    CHECK(dlclose(library) == 0);
    return NULL;
}

static int count_entries(const char *path) {
    int count = 0;
    DIR *directory = opendir(path);
    CHECK(directory);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int threads = count_entries("/proc/self/task"), descriptors = count_entries("/proc/self/fd");
    for (int round = 0; round < 200; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, load_query_unload, argv) == 0);
        pthread_join(thread, NULL);
    }
    /* A joined thread stays in /proc/self/task for a short time. */
    for (int i = 0; i < 3000 && count_entries("/proc/self/task") > threads; i++) usleep(10000);
    CHECK_INT(count_entries("/proc/self/task"), threads);
    CHECK_INT(count_entries("/proc/self/fd"), descriptors);
    return 0;
}
