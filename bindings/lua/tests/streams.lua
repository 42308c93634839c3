-- Streams: blocking, awaited and by callback.

local lu = require("luaunit")
local support = require("tests.support")

local DIGITS = "(SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 "
    .. "UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
local ROW_COUNT = 10000
local SELECT = ("SELECT a.n, REPEAT('x', ?) AS text FROM # a, # b, # c, # d"):gsub("#", DIGITS)
local SUM, PARAMS = ROW_COUNT * 4.5, { 400 }
local T = support.suite()

function T:test_a_blocking_stream_yields_every_row()
    local sum = 0
    for row in self.pool.blocking:stream(SELECT, PARAMS):rows({}) do
        sum = sum + row.n
    end
    lu.assertEquals(sum, SUM)
    local stream = self.pool.blocking:stream("SELECT * FROM t")
    lu.assertEquals({ stream:fetch() }, {})
    lu.assertEquals(stream.columns[2].name, "v")
end

function T:test_an_awaited_stream_is_spread_over_polls()
    local sum, poll_count = 0, 0
    local thread = coroutine.create(function()
        local stream = self.pool.await:stream(SELECT, PARAMS)
        repeat
            local row = stream:fetch()
            sum = sum + (row and row.n or 0)
        until not row
    end)
    assert(coroutine.resume(thread))
    support.wait_until(function()
        poll_count = poll_count + self.pool:poll()
        return coroutine.status(thread) == "dead"
    end)
    lu.assertEquals({ sum, poll_count > 2 }, { SUM, true })
end

function T:test_a_callback_receives_chunks_and_then_nil()
    local row_count, last = 0, nil
    self.pool:stream(SELECT, PARAMS, function(rows, message)
        row_count, last = row_count + #(rows or {}), not rows and { message }
    end)
    support.poll_until(self.pool, function()
        return last
    end)
    lu.assertEquals({ row_count, last }, { ROW_COUNT, {} })
end

function T:test_a_failure_cannot_pass_for_the_end()
    local sql = "SELECT * FROM missing_table"
    local _, _, failure = self.pool.blocking:stream(sql):fetch()
    lu.assertEquals(failure.errno, 1146)
    support.assert_raises("missing_table", (self.pool.blocking:stream(sql):rows()))

    local last_failure
    self.pool:stream(SELECT, PARAMS, function(_, _, cause)
        last_failure = cause
    end)
    assert(self.pool:close())
    lu.assertEquals(last_failure.status, "closed")
end

function T:test_stopping_releases_the_connection()
    local pool, chunk_count = self:open({ max_connections = 1 }), 0
    pool:stream(SELECT, PARAMS, function()
        chunk_count = chunk_count + 1
        return false
    end)
    support.poll_until(pool, function()
        return chunk_count > 0
    end)
    pool:stream("SELECT SLEEP(30)", nil, { owner = self }, error)
    lu.assertEquals(pool:drop_owner(self), 1)
    local stream = pool.blocking:stream(SELECT, PARAMS)
    assert(stream:fetch())
    stream:close()
    lu.assertEquals(pool.blocking:scalar("SELECT 1"), 1)
    assert(pool:close())
    lu.assertEquals({ chunk_count, self:take_log("job_failed") }, { 1, {} })
end

return T
