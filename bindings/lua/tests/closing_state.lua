-- For host.c: ends with everything open and writes in flight, which the next round counts.

local asyncpool = require("asyncpool")
local lifetime = require("asyncpool.lifetime")

local round = ...
local WRITES = 20
local INSERT = "INSERT INTO rounds VALUES (?)"

-- Created before the pool, so it is finalized after it, when the pool is either usable or closed.
local pool
rawset(
    _G,
    "early",
    lifetime.on_collect(function()
        pcall(pool.query, pool, "DO 0")
    end)
)

pool = assert(asyncpool.open(assert(os.getenv("ASYNCPOOL_TEST_URL"))))
if round == 1 then
    assert(pool.blocking:batch({ "DROP TABLE IF EXISTS rounds", "CREATE TABLE rounds (round INT)" }))
end
local stored = assert(pool.blocking:query("SELECT COUNT(*) AS n FROM rounds"))[1].n
assert(stored == (round - 1) * (WRITES + 2), "writes were lost when the state closed")

local function must_not_run()
    io.stderr:write("a callback ran while its state was closing\n")
    os.exit(1)
end

pool:query("DO SLEEP(0.005)")
for _ = 1, WRITES do
    pool:query(INSERT, { round }, must_not_run)
end
coroutine.wrap(function()
    pool.await:query(INSERT, { round })
    must_not_run()
end)()

rawset(_G, "left_open", {
    assert(pool:checkout()),
    assert(pool:prepare(INSERT)),
    assert(pool.blocking:query("SELECT 1", nil, { cursor = true })),
    lifetime.on_collect(function()
        pool:query(INSERT, { round })
    end),
})
