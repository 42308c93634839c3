// Replaces the host's precompiled header, which includes the MySQL client library's.
#include "DatabaseWorkerPool.h"
#include "Errors.h"
#include "Log.h"
