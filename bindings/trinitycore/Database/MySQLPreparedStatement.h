// The host's statement lists include this header and need nothing more from it.
#pragma once

#include "MySQLConnection.h"
