-- Runs every Lua sample of docs/lua.md, with `asyncpool` and an open `pool` in scope.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local ROOT = support.directory .. "/../../.."
local T = support.suite()

local function run_sample(self, source)
    assert(self.admin.blocking:run_script(support.read_file(ROOT .. "/tests/docs/schema.sql")))
    local pool = self:open()
    local scope = setmetatable(
        { asyncpool = asyncpool, pool = pool, print = function() end },
        { __index = _G }
    )
    source = source:gsub('"mysql://[^"]*"', ("%q"):format(support.url))
    local sample = setfenv and setfenv(assert(loadstring(source)), scope)
        or assert(load(source, source, "t", scope))
    sample()
    if pool:state() ~= "closed" then
        support.poll_until(pool, function()
            return support.is_idle(pool) and next(pool.dispatcher.callbacks) == nil
        end)
        lu.assertEquals(pool:stats().jobs_failed, 0)
    end
    assert(pool:close())
end

local count = 0
for source in support.read_file(ROOT .. "/docs/lua.md"):gmatch("\n```lua\n(.-)\n```") do
    count = count + 1
    T["test_sample_" .. count] = function(self)
        run_sample(self, source)
    end
end
assert(count > 0, "docs/lua.md has no samples")

return T
