// asyncpool for C++17 and later: header-only, over the C API of asyncpool.h. The manual is
// docs/cpp.md.
//
// - The namespace is `apool`, since the C type `asyncpool` already has the longer name.
// - A rejected call throws apool::Error, and so does reading data from a failed result.
// - Each class owns its C handle, and exposes it through raw(). Only InteractiveTransaction can be
//   copied.
// - The thread-safety rules are those of asyncpool.h.

#ifndef ASYNCPOOL_HPP
#define ASYNCPOOL_HPP

#include "asyncpool/future.hpp"
#include "asyncpool/owner.hpp"
#include "asyncpool/pool.hpp"
#include "asyncpool/shared.hpp"
#include "asyncpool/task.hpp"

#endif
