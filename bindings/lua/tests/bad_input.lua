-- Bad input raises an error that names its cause, and sends nothing.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local assert_raises = support.assert_raises
local INSERT = "INSERT INTO t VALUES (?, ?)"
local T = support.suite()

local function assert_nothing_was_sent(self)
    lu.assertEquals(support.run_queued(self.pool, "query", "SELECT COUNT(*) AS n FROM t"), { { n = 0 } })
    lu.assertEquals(self.pool:stats().jobs_failed, 0)
end

function T:test_bad_queries()
    local closed = assert(self.pool:prepare("SELECT 1"))
    closed:close()
    for _, case in ipairs({
        { "the SQL must be a string", nil },
        { "the SQL must be a string", 7 },
        { "the SQL must be a string", { INSERT } },
        { "the statement is closed", closed },
        { "must be in a table", INSERT, 1 },
        { "must be in a table", INSERT, false },
        { "must be in a table", INSERT, asyncpool.null },
        { "must be in a table", INSERT, asyncpool.blob("x") },
        { "more than 65535 parameters", "DO /*!50000 ? */", { [2 ^ 40] = 2 } },
        { "parameter 2 of 2: a list is allowed only in", INSERT, { 1, {} } },
        { "parameter 2 is a table with the field x", INSERT, { 1, { x = 1 } } },
        { "parameter 2 is a function value", INSERT, { 1, print } },
        { "parameter 2 is a userdata value", INSERT, { 1, io.stdout } },
        { "parameter 2 of 2", INSERT, { 1, 0 / 0 } },
        { "argument", INSERT, { 1, math.huge } },
        { "argument", INSERT, { 1, asyncpool.decimal("1; DROP TABLE t") } },
        { "parameter", self.pool:prepare(INSERT), { 1, 2, 3 } },
        { "options are a separate argument", INSERT, { 1, 2, key = 1 } },
        { "have the field 0", INSERT, { [0] = 1, 2 } },
        { "the options must be a table", INSERT, { 1, 2 }, "key" },
        { "keys is not an option", INSERT, { 1, 2 }, { keys = 1 } },
        { "1 is not an option", INSERT, { 1, 2 }, { 3 } },
        { "transaction is not an option", INSERT, { 1, 2 }, { transaction = true } },
        { "key must be an integer or a string", INSERT, { 1, 2 }, { key = 1.5 } },
        { "second_key must be", INSERT, { 1, 2 }, { second_key = {} } },
        { "timeout must be a number", INSERT, { 1, 2 }, { timeout = "1s" } },
        { "timeout must be 0 or more", INSERT, { 1, 2 }, { timeout = -1 } },
        { "binary must be a boolean", INSERT, { 1, 2 }, { binary = 0 } },
    }) do
        assert_raises(case[1], self.pool.query, self.pool, case[2], case[3], case[4])
        assert_raises(case[1], self.pool.blocking.query, self.pool.blocking, case[2], case[3], case[4])
    end
    assert_raises(
        "the callback must be a function",
        self.pool.query,
        self.pool,
        INSERT,
        { 1, 2 },
        {},
        "print"
    )
    assert_raises("cursor is not an option", self.pool.scalar, self.pool, "DO 1", nil, { cursor = true })
    assert_raises("booleans must be a boolean", asyncpool.open, { url = support.url, booleans = "off" })
    assert_raises("takes no callback", self.pool.blocking.query, self.pool.blocking, INSERT, { 1, 2 }, print)
    assert_nothing_was_sent(self)
end

function T:test_one_invalid_statement_rejects_the_job()
    local good = { INSERT, 1, 1 }
    for _, case in ipairs({
        { "the list of statements must be a table", INSERT },
        { "the job has no statement", {} },
        { "statement 2: the SQL must be", { good, nil, good } },
        { "statement 2: the SQL must be", { good, {} } },
        { "statement 2: parameter 1 of 2: a list is allowed only in", { good, { INSERT, { 2, 2 } } } },
        { "statement 2: ", { good, { INSERT, 2, 0 / 0 } } },
        { "has the field key", { good, { INSERT, 2, 2, key = 1 } } },
        { "cursor is not an option", { good, cursor = true } },
    }) do
        assert_raises(case[1], self.pool.transaction, self.pool, case[2])
        assert_raises(case[1], self.pool.batch, self.pool, case[2])
    end
    assert_nothing_was_sent(self)
end

function T:test_a_wrong_number_of_parameters_raises()
    assert_raises("takes 2 parameter(s), not 3", self.pool.query, self.pool, INSERT, { 1, 2, 3 })
    local proxy = setmetatable({}, { __index = { 1, 2 } })
    assert_raises("takes 2 parameter(s), not 0", self.pool.query, self.pool, INSERT, proxy)
    assert_raises("takes 2 parameter(s), not 0", self.pool.blocking.query, self.pool.blocking, INSERT)
    assert_raises("statement 1: the SQL takes 2 parameter(s), not 0", self.pool.batch, self.pool, { INSERT })
    assert_nothing_was_sent(self)
end

function T:test_a_question_mark_in_a_string_or_a_comment_is_no_placeholder()
    for n = 1, 1100 do
        lu.assertEquals(
            self:run_sql("SELECT '?' AS `?`, /* ? */ ? AS n -- ?" .. n, { n }),
            { { ["?"] = "?", n = n } }
        )
    end
    lu.assertEquals(self:run_sql("SELECT 'a\\'?' AS a, ? AS n", { 1 }), { { a = "a'?", n = 1 } })
end

function T:test_an_error_names_the_line_of_the_caller()
    local line
    local _, message = pcall(function()
        line = debug.getinfo(1, "l").currentline + 1
        self.pool:transaction({ { INSERT, 1, print } })
    end)
    lu.assertStrContains(message, "bad_input.lua:" .. line .. ": asyncpool: ")
end

function T:test_bad_typed_values()
    for _, value in ipairs({
        "18446744073709551616",
        "-9223372036854775809",
        "1.5",
        "",
        "0x10",
        " 1",
        1.5,
        2 ^ 64,
        {},
    }) do
        assert_raises("integer() takes", asyncpool.integer, value)
    end
    lu.assertEquals(asyncpool.integer("000000000000000000000007").value, "7")
    assert_raises("must be a string", asyncpool.decimal, 0.1)
    assert_raises("must be a string", asyncpool.blob, nil)
    assert_raises("must be a number", asyncpool.double, "1")
end

function T:test_bad_options()
    assert_raises("must be a string or a table", asyncpool.open, nil)
    for _, list in ipairs({ { "DO 1", nil, "DO 3" }, { "DO 1", second = "DO 2" } }) do
        assert_raises("init_sql must be a list", asyncpool.open, { url = support.url, init_sql = list })
    end
    assert_raises("did you mean workers", asyncpool.open, { url = support.url, wrokers = 2 })
    assert_raises("workers", asyncpool.open, { url = support.url, workers = 0 })
    assert_raises("job_timeout", asyncpool.open, { url = support.url, job_timeout = 5 })
    assert_raises("the name of an option must be a string", asyncpool.open, { support.url })
    assert_raises("password contains a NUL", asyncpool.open, { url = support.url, password = "a\0b" })
    assert_raises(
        "password must be a string",
        asyncpool.open,
        { url = support.url, password = asyncpool.null }
    )
    assert_raises("url contains a NUL", asyncpool.open, support.url .. "\0?ssl_mode=required")
end

function T:test_bad_arguments_of_other_methods()
    local pool = self.pool
    assert_raises("the budget must be a number", pool.poll, pool, "1")
    assert_raises("timeout must be 0 or more", pool.wait, pool, 0 / 0)
    assert_raises("timeout must be a number", pool.close, pool, "now")
    assert_raises("the id must be a number", pool.cancel, pool)
    assert_raises("the owner is nil", pool.drop_owner, pool)
    assert_raises("the SQL must be a string", pool.prepare, pool, {})
    assert_raises("the text must be a string", pool.escape, pool, 1)
    assert_raises("the handler must be a function", pool.on_log, pool, 1)
    assert_raises("the handler must be a function", pool.on_failure, pool, 1)
    assert_raises('must be "time" or "count"', pool.top_statements, pool, "size")
    assert_raises("the limit must be", pool.top_statements, pool, "time", -1)
    lu.assertFalse(pool:cancel(-1))
    local cursor = self:run_sql("SELECT 1", nil, { cursor = true })
    assert_raises("the row to fill must be a table", cursor.fetch, cursor, 1)
    lu.assertEquals(pool:state(), "up")
end

local function for_each_method(object, action)
    for name, method in pairs(getmetatable(object)) do
        if type(method) == "function" and not name:find("^__") then
            action(name, method)
        end
    end
end

function T:test_every_method_rejects_a_wrong_self()
    local pool = self.pool
    local objects = { pool, pool.await, pool.blocking, pool:checkout(), pool:prepare("SELECT 1") }
    objects[6] = self:run_sql("SELECT 1", nil, { cursor = true })
    for index, object in ipairs(objects) do
        for_each_method(object, function(_, method)
            assert_raises("call the method with a colon", method, "SELECT 1")
            assert_raises("call the method with a colon", method, objects[index % #objects + 1])
        end)
    end
    objects[4]:close()
end

function T:test_every_method_rejects_a_closed_pool()
    local pool = self.pool
    lu.assertTrue(pool:close())
    for _, object in ipairs({ pool, pool.await, pool.blocking }) do
        for_each_method(object, function(name, method)
            if name ~= "close" and name ~= "state" then
                assert_raises("the pool is closed", method, object)
            end
        end)
    end
    lu.assertEquals({ pool:close(), pool:state() }, { true, "closed" })
end

function T:test_poll_and_close_are_rejected_inside_a_callback()
    local checked
    self.pool:query("SELECT 1", function()
        assert_raises("cannot be called from a callback or handler", self.pool.poll, self.pool)
        assert_raises("cannot be called from a callback or handler", self.pool.close, self.pool)
        checked = true
    end)
    assert(support.run_queued(self.pool, "query", "SELECT 2"))
    lu.assertTrue(checked)
end

return T
