#include "MySQLThreading.h"

#include <asyncpool.h>

uint32 MySQL::GetLibraryVersion() {
    return ASYNCPOOL_VERSION_MAJOR * 10000 + ASYNCPOOL_VERSION_MINOR * 100 +
           ASYNCPOOL_VERSION_PATCH;
}
