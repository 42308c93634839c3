-- The suite, against the server in ASYNCPOOL_TEST_URL. `make test-lua` runs it on every Lua.
-- Arguments are LuaUnit's, such as `-p values` or `-v`.

local luaunit = require("luaunit")

local suites = {}
for _, name in ipairs({
    "queries",
    "values",
    "row_format",
    "await",
    "blocking",
    "parameters",
    "transactions",
    "streams",
    "oxmysql",
    "bad_input",
    "failures",
    "observe",
    "password",
    "lifetime",
    "manual",
}) do
    suites[#suites + 1] = { name, require("tests." .. name) }
end

local runner = luaunit.LuaUnit.new()
if runner:runSuiteByInstances(suites) > 0 or runner.result.passedCount == 0 then
    error("the Lua suite failed", 0)
end
