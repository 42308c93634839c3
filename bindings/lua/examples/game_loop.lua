-- A game loop that never waits for its database.
--
--   lua game_loop.lua mysql://user:password@127.0.0.1/game
--
-- Players log in through coroutines, earn gold on every tick, and are saved as they play.

local asyncpool = require("asyncpool")

local PLAYERS, TICKS, SAVE_INTERVAL_TICKS = 200, 60, 10
local TICK, POLL_BUDGET = 1 / 100, 0.002

local pool = assert(asyncpool.open(assert(arg[1], "usage: game_loop.lua URL")))
assert(pool.blocking:query([[
    CREATE TABLE IF NOT EXISTS asyncpool_example_player (
        id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, gold BIGINT NOT NULL DEFAULT 0)]]))

local online = {}

local function log_in(id)
    local results = assert(pool.await:batch({
        {
            "INSERT INTO asyncpool_example_player (id, name) VALUES (?, ?) ON DUPLICATE KEY UPDATE id = id",
            id,
            "p" .. id,
        },
        { "SELECT id, name, gold FROM asyncpool_example_player WHERE id = ?", id },
    }, { key = id }))
    online[id] = results[2][1]
end

local function save(player)
    pool:query(
        "UPDATE asyncpool_example_player SET gold = ? WHERE id = ?",
        { player.gold, player.id },
        { key = player.id }
    )
end

for id = 1, PLAYERS do
    coroutine.wrap(log_in)(id)
end

local max_tick_seconds = 0
for tick = 1, TICKS do
    local start = asyncpool.clock()
    pool:poll(POLL_BUDGET)
    for id, player in pairs(online) do
        player.gold = player.gold + 1
        if (tick + id) % SAVE_INTERVAL_TICKS == 0 then
            save(player)
        end
    end
    max_tick_seconds = math.max(max_tick_seconds, asyncpool.clock() - start)

    -- A game would sleep here. This one spends the rest of its tick waiting on the pool.
    while pool:wait(math.max(0, start + TICK - asyncpool.clock())) and asyncpool.clock() < start + TICK do
        pool:poll(POLL_BUDGET)
    end
end

coroutine.wrap(function()
    -- With one worker jobs finish in order, so everyone has logged in once this has run.
    assert(pool.await:query("DO 0"))
    local gold = 0
    for _, player in pairs(online) do
        save(player)
        gold = gold + player.gold
    end
    local rows =
        assert(pool.await:query("SELECT CAST(SUM(gold) AS SIGNED) AS gold FROM asyncpool_example_player"))
    print(
        ("longest tick %.2f ms; gold in play %d, stored %d"):format(
            max_tick_seconds * 1000,
            gold,
            rows[1].gold
        )
    )
end)()

assert(pool:close(10))
