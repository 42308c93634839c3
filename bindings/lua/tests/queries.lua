-- Queued jobs with callbacks.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local run_queued = support.run_queued
local T = support.suite()

function T:test_the_expected_back_end_is_in_use()
    lu.assertEquals(asyncpool.backend, jit and pcall(require, "ffi") and "ffi" or "native")
    lu.assertStrMatches(asyncpool.version, "%d+%.%d+%.%d+")
end

function T:test_rows_are_tables_by_column_name_and_nothing_else_is_listed()
    self:run_sql("INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)")
    local rows =
        assert(run_queued(self.pool, "query", "SELECT id, v AS gold FROM t WHERE id < ? ORDER BY id", { 3 }))
    lu.assertEquals(rows, { { id = 1, gold = 10 }, { id = 2, gold = 20 } })
    lu.assertEquals(rows.columns[2], { key = "gold", name = "gold", table = "t", type = "int" })
    lu.assertEquals({ rows.affected_rows, rows.insert_id, rows.warning_count }, { 0, 0, 0 })
    lu.assertNil(rows.next_set)
end

function T:test_an_empty_result_has_its_columns()
    local rows = assert(run_queued(self.pool, "query", "SELECT v FROM t"))
    lu.assertEquals({ #rows, rows.columns[1].name }, { 0, "v" })
end

function T:test_duplicate_column_names_get_unique_keys()
    local rows = self:run_sql("SELECT 1 AS id, 2 AS id, 3 AS id_2, 4 AS id")
    lu.assertEquals(rows[1], { id = 1, id_2_2 = 2, id_2 = 3, id_4 = 4 })
    lu.assertEquals(rows.columns[4].key, "id_4")
end

function T:test_an_altered_table_returns_its_new_columns()
    self:run_sql("DROP TABLE IF EXISTS changing")
    self:run_sql("CREATE TABLE changing SELECT 1 AS a")
    local sql = "SELECT * FROM changing WHERE 1 = ?"
    local before = run_queued(self.pool, "query", sql, { 1 })
    self:run_sql("ALTER TABLE changing CHANGE a b INT")
    lu.assertEquals(
        { before, (run_queued(self.pool, "query", sql, { 1 })) },
        { { { a = 1 } }, { { b = 1 } } }
    )
end

function T:test_more_columns_and_parameters_than_one_fetch_holds()
    local placeholders, params, expected = {}, {}, {}
    for index = 1, 700 do
        placeholders[index], params[index], expected["c" .. index] = "? AS c" .. index, index, index
    end
    self:run_sql("INSERT INTO t VALUES (1, 1), (2, 2)")
    local sql = "SELECT " .. table.concat(placeholders, ", ") .. " FROM t"
    lu.assertEquals(self:run_sql(sql, params), { expected, expected })
    lu.assertEquals(self:run_sql(sql, params, { cursor = true }):fetch(), expected)
end

function T:test_a_write_returns_its_counts()
    local result =
        assert(run_queued(self.pool, "query", "INSERT IGNORE INTO t VALUES (1, 1), (2, 2), (?, 3)", { 2 }))
    lu.assertEquals(result, { affected_rows = 2, insert_id = 0, warning_count = 1 })
end

function T:test_a_call_returns_all_result_sets()
    self:run_sql("DROP PROCEDURE IF EXISTS two_sets")
    self:run_sql("CREATE PROCEDURE two_sets() BEGIN SELECT 1 AS a; SELECT 2 AS b, 3 AS c; END")
    for _, binary in ipairs({ false, true }) do
        local first = assert(run_queued(self.pool, "query", "CALL two_sets()", nil, { binary = binary }))
        lu.assertEquals({ first, first.next_set }, { { { a = 1 } }, { { b = 2, c = 3 } } })
        lu.assertEquals(first.next_set.columns[2].name, "c")
        lu.assertNil(first.next_set.next_set)
    end
    local cursor = self:run_sql("CALL two_sets()", nil, { cursor = true })
    lu.assertEquals(cursor:fetch(), { a = 1 })
    lu.assertNil(cursor:fetch())
    lu.assertTrue(cursor:next_set())
    lu.assertEquals(cursor:fetch(), { b = 2, c = 3 })
    lu.assertFalse(cursor:next_set())
end

function T:test_a_cursor_outlives_its_callback_and_its_pool()
    self:run_sql("INSERT INTO t VALUES (1, 10), (2, NULL), (3, 30)")
    local sql = "SELECT * FROM t ORDER BY id"
    local cursor = assert(run_queued(self.pool, "query", sql, nil, { cursor = true }))
    self.pool:close()
    lu.assertEquals({ cursor.row_count, cursor.columns[1].name }, { 3, "id" })
    lu.assertEquals(cursor:fetch(), { id = 1, v = 10 })
    local reused, seen = {}, {}
    for row in cursor:rows(reused) do
        lu.assertIs(row, reused)
        seen[#seen + 1] = tostring(row.v)
    end
    lu.assertEquals(seen, { "NULL", "30" })
    support.assert_raises("the cursor is closed", cursor.fetch, cursor)
end

function T:test_the_cursor_of_a_write_has_counts_and_no_rows()
    local cursor = self:run_sql("INSERT INTO t VALUES (1, 1)", nil, { cursor = true })
    lu.assertEquals({ cursor.affected_rows, cursor.row_count }, { 1, 0 })
    lu.assertNil(cursor:fetch())
end

function T:test_a_transaction_returns_one_result_per_statement()
    local insert = assert(self.pool:prepare("INSERT INTO t VALUES (?, ?)"))
    lu.assertEquals(insert.param_count, 2)
    local results = assert(run_queued(self.pool, "transaction", {
        { insert, 1, 5 },
        { "UPDATE t SET v = v + ?", 2 },
        "SELECT v FROM t",
        (self.pool:prepare("SELECT 8 AS n")),
    }))
    lu.assertEquals({ #results, results[1].affected_rows }, { 4, 1 })
    lu.assertEquals({ results[3], results[4] }, { { { v = 7 } }, { { n = 8 } } })
end

function T:test_callbacks_run_only_in_poll_and_in_order()
    local order = {}
    for index = 1, 3 do
        self.pool:query("SELECT ? AS n", { index }, function(rows)
            order[#order + 1] = rows[1].n
        end)
    end
    support.wait_until_idle(self.pool)
    lu.assertTrue(self.pool:wait(1))
    lu.assertEquals(order, {})
    lu.assertEquals(self.pool:poll(0), 1)
    lu.assertTrue(self.pool:wait(1))
    lu.assertEquals(order, { 1 })
    support.poll_until(self.pool, function()
        return #order == 3
    end)
    lu.assertEquals(order, { 1, 2, 3 })
    lu.assertEquals(self.pool:poll(), 0)
    lu.assertFalse(self.pool:wait(0))
end

function T:test_poll_returns_while_callbacks_keep_submitting()
    local is_running = true
    local function resubmit()
        if is_running then
            self.pool:query("SELECT 1", resubmit)
            support.wait_until_idle(self.pool)
        end
    end
    resubmit()
    lu.assertTrue(self.pool:poll(math.huge) > 0)
    is_running = false
end

function T:test_an_error_in_a_callback_is_reported_and_stops_no_other()
    local function failing_function()
        error("test error")
    end
    self.pool:query("SELECT 1", function()
        failing_function()
    end)
    self.pool:query("SELECT 2", function()
        error({})
    end)
    lu.assertEquals(run_queued(self.pool, "query", "SELECT 3 AS n"), { { n = 3 } })
    local reports = self:take_log("callback_error")
    lu.assertEquals({ #reports, reports[1].level }, { 2, "error" })
    lu.assertStrMatches(reports[1].message, ".*test error.*stack traceback:.*failing_function.*")
end

function T:test_100000_queries_in_flight()
    lu.assertTrue(not jit or jit.status())
    local total, done = 100000, 0
    for index = 1, total do
        self.pool:query("SELECT ? AS n", { index }, function(rows)
            done = done + 1
            assert(rows[1].n == index and done == index)
        end)
    end
    lu.assertEquals(done, 0)
    assert(self.pool:close())
    lu.assertEquals(done, total)
end

function T:test_jobs_of_one_key_keep_their_order_on_many_workers()
    local pool = self:open({ workers = 4 })
    -- Consecutive jobs use different representations of the same key.
    local keys = {
        { 0, "0", -0.0 },
        { 7, "7", 7.0, asyncpool.integer(7) },
        { -3, "-3" },
        { "Ada" },
        { 2 ^ 60, "1152921504606846976", asyncpool.integer("1152921504606846976") },
    }
    local steps, changed = 40, 0
    for id, representations in ipairs(keys) do
        self:run_sql("INSERT INTO t VALUES (?, 0)", { id })
        pool:query("DO SLEEP(0.05)", nil, { key = representations[1] })
        pool:query("UPDATE t SET v = 1 WHERE id = ?", { id }, { key = representations[1] })
        for step = 1, steps do
            local options = {
                [step % 2 == 0 and "key" or "second_key"] = representations[step % #representations + 1],
            }
            local sql = "UPDATE t SET v = v + 1 WHERE id = ? AND v = ?"
            pool:query(sql, { id, step }, options, function(result)
                changed = changed + result.affected_rows
            end)
        end
    end
    assert(pool:close())
    lu.assertEquals(changed, #keys * steps)
end

function T:test_a_blocked_worker_does_not_delay_other_keys()
    local pool = self:open({ workers = 2 })
    local release = self:block_worker(pool)
    lu.assertEquals(run_queued(pool, "query", "SELECT 1 AS n", nil, { key = "other" }), { { n = 1 } })
    release()
end

function T:test_options_come_from_a_file_a_url_and_the_table_in_that_order()
    local path = os.getenv("ASYNCPOOL_TEST_DIR") .. "/lua.cnf"
    local file = assert(io.open(path, "w"))
    file:write("[client]\ndatabase=none\nname=from_file\nworkers=5\n")
    file:close()
    local pool = self:open({
        defaults_file = path,
        url = support.url .. "?workers=4",
        workers = 3.0,
        pipeline = false,
        init_sql = { "SET @a = 1", "SET @b = @a + 1" },
    })
    lu.assertEquals(run_queued(pool, "query", "SELECT CAST(@b AS SIGNED) AS b"), { { b = 2 } })
    local stats = pool:stats()
    lu.assertEquals(stats.workers_busy + stats.workers_idle + stats.workers_disconnected, 3)
    lu.assertEquals(stats.connections_pipelined, 0)
    lu.assertStrContains(pool:metrics(), "from_file")
end

return T
