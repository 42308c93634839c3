/* Compiled as pedantic C99 and C++11: the header needs no other, and every macro expands cleanly. */
#include "asyncpool.h"
#include "asyncpool.h"

asyncpool_status submit_every_kind(asyncpool *pool, int i, unsigned u, float f, const char *text,
                                   const unsigned char *bytes, int length) {
    asyncpool_value params[] = {
        ASYNCPOOL_NULL,          ASYNCPOOL_INT(i),        ASYNCPOOL_INT(u),
        ASYNCPOOL_UINT(u),       ASYNCPOOL_UINT(i),       ASYNCPOOL_UINT(UINT64_MAX),
        ASYNCPOOL_DOUBLE(f),     ASYNCPOOL_DOUBLE(i),     ASYNCPOOL_FLOAT(f),
        ASYNCPOOL_TEXT(text),    ASYNCPOOL_TEXT("a"),     ASYNCPOOL_TEXT_N(text, length),
        ASYNCPOOL_DECIMAL(text), ASYNCPOOL_BLOB(NULL, 0), ASYNCPOOL_BLOB(bytes, length),
    };
    return pool_async_query(pool, text, params, sizeof params / sizeof *params, NULL, NULL);
}
