// The macros that the hosts' loader and updater use from the MySQL client library's headers.
#include <errmsg.h>
#include <mysqld_error.h>

static_assert(ER_BAD_DB_ERROR == 1049 && CR_CONNECTION_ERROR == 2002);
static_assert(MYSQL_VERSION_ID >= 50000);
