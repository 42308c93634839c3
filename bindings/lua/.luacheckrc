-- The globals of every supported Lua version, and those that the code checks for before use.
std = "min"
read_globals = {
    "jit",
    "newproxy",
    "setfenv",
    "loadstring",
    "unpack",
    table = { fields = { "unpack" } },
    coroutine = { fields = { "close", "isyieldable" } },
    math = { fields = { "type" } },
}
self = false
max_line_length = 120
