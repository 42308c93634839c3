// The host's client library initialization functions. asyncpool needs no initialization.
#pragma once

#include "AsyncPoolFwd.h"

namespace MySQL {

inline void Library_Init() {}
inline void Library_End() {}

/// asyncpool's version, as major * 10000 + minor * 100 + patch.
ASYNCPOOL_HOST_API uint32 GetLibraryVersion();

} // namespace MySQL
