-- single(), scalar() and insert(), nil parameters, and the null_as_nil and booleans options.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local null = asyncpool.null
local T = support.suite()

-- Calls `check` with a function(method, ...) for each of the four ways to run a job.
local function for_each_runner(pool, check)
    local connection = assert(pool:checkout())
    for _, runner in ipairs({ pool.blocking, connection }) do
        check(function(method, ...)
            return runner[method](runner, ...)
        end)
    end
    connection:close()
    check(function(method, ...)
        return support.run_queued(pool, method, ...)
    end)
    check(function(method, first, second, third)
        local outcome
        coroutine.wrap(function()
            outcome = { pool.await[method](pool.await, first, second, third) }
        end)()
        support.poll_until(pool, function()
            return outcome
        end)
        return outcome[1], outcome[2], outcome[3]
    end)
end

local SELECT_FLAGS = "SELECT * FROM flags ORDER BY small"

local function create_flags(self)
    self:run_sql("DROP TABLE IF EXISTS flags")
    self:run_sql("CREATE TABLE flags (tiny TINYINT(1), bit BIT(1), small TINYINT, bits BIT(2))")
    self:run_sql("INSERT INTO flags VALUES (0, 0, 0, 0), (2, 1, 1, 1), (NULL, NULL, 2, NULL)")
end

local CONVERTED_FLAGS = {
    { tiny = false, bit = false, small = 0, bits = 0 },
    { tiny = true, bit = true, small = 1, bits = 1 },
    { small = 2 },
}

function T:test_single_scalar_and_insert()
    self:run_sql("DROP TABLE IF EXISTS serials")
    self:run_sql("CREATE TABLE serials (id SERIAL, v INT)")
    local last_id = 0
    for_each_runner(self.pool, function(run)
        last_id = last_id + 1
        lu.assertEquals({ run("insert", "INSERT INTO serials (v) VALUES (?)", { 7 }) }, { last_id })
        lu.assertEquals(run("single", "SELECT * FROM serials ORDER BY id"), { id = 1, v = 7 })
        lu.assertEquals(run("scalar", "SELECT v, id FROM serials", nil, { key = 1 }), 7)
        lu.assertIs(run("scalar", "SELECT NULL"), null)
        for _, method in ipairs({ "single", "scalar" }) do
            lu.assertEquals({ run(method, "SELECT * FROM serials WHERE id = 0") }, {})
            lu.assertEquals({ run(method, "DO 1") }, {})
        end
        for _, method in ipairs({ "single", "scalar", "insert" }) do
            local value, message, failure = run(method, "SELECT * FROM missing_table")
            lu.assertEquals({ value, message, failure.errno }, { nil, failure.message, 1146 })
        end
    end)
end

function T:test_open_ignores_the_second_result_of_assert()
    assert(assert(asyncpool.open(assert(support.url, "the URL is not set"))):close())
end

function T:test_a_nil_parameter_is_null()
    local sql = "SELECT ? AS a, ? AS b, ? AS c"
    for_each_runner(self.pool, function(run)
        local expected = { a = null, b = 2, c = null }
        lu.assertEquals(run("single", sql, { nil, 2, nil }), expected)
        lu.assertEquals(run("single", assert(self.pool:prepare(sql)), { nil, 2 }), expected)
        lu.assertEquals(run("single", "/*!50000 " .. sql .. " */", { nil, 2, n = 3 }), expected)
        lu.assertEquals(run("transaction", { { sql, nil, 2, nil } })[1][1], expected)
        lu.assertIs(run("scalar", "SELECT ?", { nil }), null)
    end)
end

function T:test_the_row_format_of_the_pool_applies_to_every_result()
    create_flags(self)
    for_each_runner(self:open({ null_as_nil = true, booleans = true }), function(run)
        lu.assertEquals(run("query", SELECT_FLAGS), CONVERTED_FLAGS)
        lu.assertEquals(run("query", SELECT_FLAGS, nil, { binary = true }), CONVERTED_FLAGS)
        lu.assertEquals(run("batch", { SELECT_FLAGS })[1], CONVERTED_FLAGS)
        lu.assertIs(run("scalar", SELECT_FLAGS), false)
        lu.assertEquals({ run("scalar", "SELECT NULL") }, {})
        local _, _, failure = run("batch", { SELECT_FLAGS, "SELECT * FROM missing_table" })
        lu.assertEquals(failure.results[1], CONVERTED_FLAGS)
        local cursor, row = run("query", SELECT_FLAGS, nil, { cursor = true }), {}
        for _, expected in ipairs(CONVERTED_FLAGS) do
            lu.assertEquals(cursor:fetch(row), expected)
        end
        cursor:close()
    end)
end

function T:test_job_options_override_the_row_format_of_the_pool()
    create_flags(self)
    for_each_runner(self:open({ booleans = true }), function(run)
        lu.assertIs(run("query", SELECT_FLAGS)[3].tiny, null)
        lu.assertEquals(run("query", SELECT_FLAGS, nil, { null_as_nil = true }), CONVERTED_FLAGS)
        lu.assertEquals(run("scalar", SELECT_FLAGS, nil, { booleans = false }), 0)
    end)
end

function T:test_the_options_argument_overrides_the_fields_of_a_statement_list()
    for_each_runner(self.pool, function(run)
        local statements = { "SELECT * FROM missing_table", key = 1, second_key = 2 }
        local _, _, failure = run("transaction", statements, { key = 3 })
        lu.assertEquals({ failure.job.key, failure.job.second_key, statements.key }, { 3, 2, 1 })
    end)
end

return T
