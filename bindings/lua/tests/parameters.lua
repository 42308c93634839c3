-- Named parameters, lists, rows and scripts.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local assert_raises, null = support.assert_raises, asyncpool.null
local T = support.suite()

function T:test_a_name_may_be_that_of_an_option()
    local connection = assert(self.pool:checkout())
    for _, name in ipairs({ "owner", "key", "timeout", "n" }) do
        for _, runner in ipairs({ self.pool.blocking, connection }) do
            lu.assertEquals(runner:scalar("SELECT :" .. name, { [name] = 30 }), 30)
            lu.assertEquals(runner:scalar("SELECT @" .. name, { ["@" .. name] = 30 }), 30)
        end
    end
    connection:close()
end

function T:test_a_missing_name_raises_and_other_fields_are_ignored()
    local player = { id = 1, is_online = false, name = null, save = print, idle_position = { x = 1 } }
    local statement = assert(self.pool:prepare("SELECT :id AS id, :is_online AS online, :name AS name"))
    lu.assertEquals(self.pool.blocking:single(statement, player), { id = 1, online = 0, name = null })
    assert_raises("parameter :gold is missing", self.pool.query, self.pool, "SELECT :id, :gold", player)
    assert_raises("parameter save is a function", self.pool.query, self.pool, "SELECT :save", player)
    assert_raises(
        "options are a separate argument",
        self.pool.query,
        self.pool,
        "SELECT 1",
        { cursor = true }
    )
end

function T:test_lists_and_rows()
    local rows, ids = { { 1 }, { 2, 20 } }, {}
    for id = 3, 1000 do
        rows[id], ids[id - 2] = { id, asyncpool.integer(id) }, tostring(id)
    end
    local results = assert(support.run_queued(self.pool, "transaction", {
        { "INSERT INTO t VALUES ?", rows, expect_rows = 1000 },
        { "DELETE FROM t WHERE id IN (:ids)", params = { ids = ids }, expect_rows = 998 },
        { "SELECT v FROM t WHERE id NOT IN (?) ORDER BY id", {} },
        { "SELECT v FROM t WHERE id IN (?) AND v > ?", {}, 0 },
    }))
    lu.assertEquals({ results[3], results[4] }, { { { v = null }, { v = 20 } }, {} })
end

function T:test_a_table_that_is_not_a_list_raises()
    for text, list in pairs({
        ["a proxy table"] = setmetatable({}, { __index = { 1 } }),
        ["a list that contains a function"] = { 1, print },
        ["a list that contains a table"] = { { {} } },
        ["row 2 is not a list"] = { { 1 }, 2 },
        ["more than 65535"] = { [2 ^ 40] = 1 },
    }) do
        assert_raises(text, self.pool.query, self.pool, "DELETE FROM t WHERE id NOT IN (?)", { list })
    end
end

function T:test_a_script_reports_the_line_of_its_error()
    local script =
        "\239\187\191INSERT INTO t VALUES (1, 1);\r\nDELIMITER //\r\nINSERT INTO t VALUES (2, 2)//\r\n"
    lu.assertEquals(assert(self.pool.blocking:run_script(script)).affected_rows, 2)
    assert_raises("the script is empty", self.pool.blocking.run_script, self.pool.blocking, "\r\n")
    support.run_coroutine(self.pool, function()
        local _, message, failure = self.pool.await:run_script("DELETE FROM t WHERE id = 1;\n" .. script)
        lu.assertStrContains(message, "line 4: Duplicate")
        lu.assertEquals({ failure.status, failure.errno }, { "partial", 1062 })
    end)
end

return T
