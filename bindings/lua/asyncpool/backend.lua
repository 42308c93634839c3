-- The library's C API with Lua values: through the FFI if available, otherwise through a C module.
--
-- Both back ends have the same functions, named after the C functions that they call. They do not
-- validate their arguments. A handle is a raw pointer, which its owner must free. A function whose
-- call the library can reject returns the status first.

local has_ffi = jit ~= nil and pcall(require, "ffi")
return (require(has_ffi and "asyncpool.ffi" or "asyncpool.native"))
