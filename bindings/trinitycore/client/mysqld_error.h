// The only server error number that the hosts use from the MySQL client library's header.
#pragma once

#define ER_BAD_DB_ERROR 1049
