-- Queued writes, callbacks, blocking calls and an error, with TLS.
local asyncpool = require("asyncpool")
local pool = assert(asyncpool.open(... .. "?ssl-mode=REQUIRED"))
assert(pool.blocking:query("DROP TABLE IF EXISTS lua_item"))
assert(pool.blocking:query("CREATE TABLE lua_item (id BIGINT PRIMARY KEY, name VARBINARY(16))"))

local FIRST_ID, NAME = 2 ^ 40, "a\0b\r\n\26"
for index = 1, 1000 do
    pool:query("INSERT INTO lua_item VALUES (?, ?)", { FIRST_ID + index, NAME })
end
local duplicate_error, row
pool:query("INSERT INTO lua_item VALUES (?, '')", { FIRST_ID + 1 }, function(_, _, failure)
    duplicate_error = failure
end)
pool:query("SELECT COUNT(*) AS count, MAX(id) AS id, MAX(name) AS name FROM lua_item", function(rows, err)
    row = assert(rows, err)[1]
end)
assert(pool:close())

assert(duplicate_error.errno == 1062, duplicate_error.message)
assert(row.count == 1000 and row.id == FIRST_ID + 1000 and row.name == NAME)
print(require("asyncpool.backend").name .. " back end: passed")
