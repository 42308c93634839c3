/* Shared by the longer examples: a clock, and error handling that exits on any error. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "asyncpool.h"

static inline void exit_with_error(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

/* Exits if a call was rejected. */
static inline void check_status(asyncpool_status status) {
    if (status != ASYNCPOOL_OK) exit_with_error(pool_last_error());
}

/* Exits if a job failed. */
static inline void check_result(const asyncpool_result *result) {
    if (result_status(result) != ASYNCPOOL_OK) exit_with_error(result_error(result));
}

static inline int64_t get_int(const asyncpool_result *result, size_t column) {
    int64_t value;
    check_status(result_int(result, column, &value));
    return value;
}

/* Parses the URL on the command line. */
static inline asyncpool_options *parse_options(int argc, char **argv) {
    if (argc != 2)
        exit_with_error("expected one argument: mysql://user:password@host:port/database");
    asyncpool_options *options = pool_options_new();
    check_status(pool_options_parse(options, argv[1]));
    return options;
}

static inline asyncpool *open_pool(int argc, char **argv, const char *workers) {
    asyncpool *pool;
    asyncpool_options *options = parse_options(argc, argv);
    check_status(pool_options_set(options, "workers", workers));
    check_status(pool_open(options, &pool));
    pool_options_free(options);
    return pool;
}

static inline int64_t get_time_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline void sleep_until(int64_t time_us) {
    struct timespec time = {(time_t)(time_us / 1000000), (long)(time_us % 1000000) * 1000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

#endif
