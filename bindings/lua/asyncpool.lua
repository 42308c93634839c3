-- A MySQL and MariaDB pool for programs with a main loop. See docs/lua.md.

local backend = require("asyncpool.backend")
local pool = require("asyncpool.pool")
local values = require("asyncpool.values")

return {
    open = pool.open,
    null = values.null,
    integer = values.integer,
    double = values.double,
    decimal = values.decimal,
    blob = values.blob,
    ---The library's version, as "major.minor.patch".
    ---@type string
    version = backend.version(),
    ---@type "ffi"|"native"
    backend = backend.name,
    ---Seconds on a monotonic clock with an arbitrary origin.
    ---@type fun(): number
    clock = backend.clock,
}
