// Modules get this header through the `mysql` target.
#include <mysqld_error.h>

static_assert(ER_BAD_DB_ERROR == 1049);
