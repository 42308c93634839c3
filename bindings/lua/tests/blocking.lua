-- Blocking calls and checked-out connections.

local lu = require("luaunit")
local support = require("tests.support")

local T = support.suite()

function T:test_blocking_calls_do_not_wait_behind_the_queue()
    local release = self:block_worker(self.pool)
    local blocking = self.pool.blocking
    assert(blocking:transaction({ { "INSERT INTO t VALUES (?, ?)", 1, 5 }, "UPDATE t SET v = v * 2" }))
    lu.assertEquals(blocking:batch({ "SELECT v FROM t", "SELECT 2 AS n" }), { { { v = 10 } }, { { n = 2 } } })
    release()
end

function T:test_a_connection_keeps_its_session_and_rolls_back_when_closed()
    local connection = assert(self.pool:checkout())
    assert(connection:query("START TRANSACTION"))
    assert(connection:query("INSERT INTO t VALUES (?, ?)", { 1, 1 }))
    lu.assertEquals({ #connection:query("SELECT * FROM t"), self:count_rows() }, { 1, 0 })
    connection:close()
    connection:close()
    support.assert_raises("the connection is closed", connection.query, connection, "SELECT 1")
    lu.assertEquals(#self.pool.blocking:query("SELECT * FROM t"), 0)
end

function T:test_checkout_times_out_and_a_collected_connection_is_released()
    local pool = self:open({ max_connections = 1, checkout_timeout = "20ms" })
    local held = {}
    -- A timeout this short may also expire for the checkout that should succeed.
    support.wait_until(function()
        held[1] = pool:checkout()
        return held[1]
    end)
    for _, call in ipairs({ { pool:checkout() }, { pool.blocking:query("INSERT INTO t VALUES (1, 1)") } }) do
        lu.assertEquals({ call[1], type(call[2]), call[3].status }, { nil, "string", "timeout" })
    end
    table.remove(held)
    support.collect_garbage()
    lu.assertEquals(pool.blocking:query("SELECT COUNT(*) AS n FROM t"), { { n = 0 } })
end

function T:test_after_its_pool_is_closed_a_statement_works_and_a_connection_fails()
    local connection, statement = assert(self.pool:checkout()), assert(self.pool:prepare("SELECT ? AS n"))
    assert(self.pool:close())
    lu.assertEquals(self:run_sql(statement, { 4 }), { { n = 4 } })
    lu.assertEquals(select(3, connection:query("SELECT 1")).status, "closed")
    connection:close()
end

if _VERSION == "Lua 5.4" then
    function T:test_to_be_closed_variables()
        local pool, connection, cursor = assert(load([[
            local pool <close> = ...
            local connection <close> = pool:checkout()
            local cursor <close> = connection:query("SELECT 1", nil, { cursor = true })
            pool:query("INSERT INTO t VALUES (1, 1)")
            return pool, connection, cursor
        ]]))(self.pool)
        lu.assertEquals({ pool:state(), self:count_rows() }, { "closed", 1 })
        support.assert_raises("the connection is closed", connection.query, connection, "SELECT 1")
        support.assert_raises("the cursor is closed", cursor.fetch, cursor)
    end
end

return T
