/* Assertions that print the actual value and terminate the process on failure. */
#ifndef CHECK_H
#define CHECK_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...)                                                                                  \
    do {                                                                                           \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__);                                            \
        fprintf(stderr, __VA_ARGS__);                                                              \
        fputc('\n', stderr);                                                                       \
        _Exit(1);                                                                                  \
    } while (0)

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) FAIL("assertion failed: %s", #condition);                                \
    } while (0)

#define CHECK_INT(actual, expected)                                                                \
    do {                                                                                           \
        int64_t actual_ = (int64_t)(actual), expected_ = (int64_t)(expected);                      \
        if (actual_ != expected_)                                                                  \
            FAIL("%s is %" PRId64 ", expected %" PRId64, #actual, actual_, expected_);             \
    } while (0)

#define CHECK_TEXT(actual, expected)                                                               \
    do {                                                                                           \
        const char *actual_ = (actual), *expected_ = (expected);                                   \
        if (!actual_) FAIL("%s is NULL, expected \"%s\"", #actual, expected_);                     \
        if (strcmp(actual_, expected_))                                                            \
            FAIL("%s is \"%s\", expected \"%s\"", #actual, actual_, expected_);                    \
    } while (0)

#define CHECK_CONTAINS(text, part)                                                                 \
    do {                                                                                           \
        const char *actual_ = (text), *expected_ = (part);                                         \
        if (!strstr(actual_, expected_)) FAIL("missing \"%s\" in \"%s\"", expected_, actual_);     \
    } while (0)

#define CHECK_NOT_CONTAINS(text, part)                                                             \
    do {                                                                                           \
        const char *actual_ = (text), *unexpected_ = (part);                                       \
        if (strstr(actual_, unexpected_))                                                          \
            FAIL("unexpected \"%s\" in \"%s\"", unexpected_, actual_);                             \
    } while (0)

#define CHECK_STATUS(call, expected)                                                               \
    do {                                                                                           \
        int actual_ = (call);                                                                      \
        if (actual_ != (expected))                                                                 \
            FAIL("%s returned %d, expected %s: %s", #call, actual_, #expected, pool_last_error()); \
    } while (0)

#define CHECK_OK(call) CHECK_STATUS(call, ASYNCPOOL_OK)

#define CHECK_RESULT(result, expected)                                                             \
    do {                                                                                           \
        if (result_status(result) != (expected))                                                   \
            FAIL("the result has status %d, expected %s: %s", result_status(result), #expected,    \
                 result_error(result));                                                            \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

#endif
