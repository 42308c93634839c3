// The only client error number that the hosts use from the MySQL client library's header.
#pragma once

#define CR_CONNECTION_ERROR 2002
