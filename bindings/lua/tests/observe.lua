-- State, log events and statistics.

local lu = require("luaunit")
local socket = require("socket")
local support = require("tests.support")

local run_queued = support.run_queued
local T = support.suite()

local function wait_for_event(self, pool, event)
    local entry
    support.poll_until(pool, function()
        entry = self:take_log(event)[1]
        return entry
    end)
    return entry
end

function T:test_statistics_metrics_and_top_statements()
    for n = 1, 5 do
        self.pool:query("SELECT " .. n)
    end
    -- The time of replies that are read together is attributed to the first.
    support.wait_until_idle(self.pool)
    self.pool:query("DO SLEEP(0.2)")
    run_queued(self.pool, "query", "SELECT * FROM missing_table")
    support.wait_until_idle(self.pool)

    local stats = self.pool:stats()
    lu.assertEquals({ stats.jobs_completed, stats.jobs_failed, stats.queue_depth }, { 7, 1, 0 })
    lu.assertTrue(stats.batch_max >= 1 and stats.run_max_us >= 100000)
    local by_count = self.pool:top_statements("count", 1)
    lu.assertEquals(
        { #by_count, by_count[1].sql, by_count[1].count, by_count[1].errors },
        { 1, "SELECT ?", 5, 0 }
    )
    local by_time = self.pool:top_statements()
    lu.assertEquals(#by_time, 3)
    lu.assertTrue(by_time[1].total_us >= by_time[2].total_us)
    local max_us_by_sql = {}
    for _, cost in ipairs(by_time) do
        max_us_by_sql[cost.sql] = cost.max_us
    end
    lu.assertTrue(max_us_by_sql["DO SLEEP(?)"] >= 100000)
    lu.assertStrMatches(self.pool:metrics(), "#.*\nasyncpool_jobs_completed[^\n]* 7\n.*")

    run_queued(self.pool, "query", "DELETE FROM t WHERE id < 0")
    local inserts = {}
    for id = 1, 16 do
        inserts[id] = { "INSERT INTO t (id, v) VALUES (?, ?)", id, 0 }
    end
    run_queued(self.pool, "transaction", inserts)
    local costs_by_keyword = {}
    for _, cost in ipairs(self.pool:top_statements()) do
        costs_by_keyword[cost.sql:match("%u+")] = cost
    end
    local insert, delete = costs_by_keyword.INSERT, costs_by_keyword.DELETE
    lu.assertEquals({ insert.merged, delete.merged, insert.unmerged_reason }, { 16, 0 })
    lu.assertStrContains(delete.unmerged_reason, "WHERE clause")
end

function T:test_slow_queries_and_blocking_on_the_polling_thread_are_logged()
    local pool = self:open({ slow_query_time = "10ms" })
    pool:query("DO SLEEP(0.03)")
    local entry = wait_for_event(self, pool, "slow_query")
    lu.assertEquals({ entry.level, entry.status, entry.errno }, { "warning" })
    lu.assertStrContains(entry.message, "SLEEP")
    assert(pool.blocking:query("SELECT 1"))
    wait_for_event(self, pool, "blocking_on_poll_thread")
end

function T:test_jobs_wait_for_a_server_that_is_down()
    local path = os.getenv("ASYNCPOOL_TEST_DIR") .. "/late.sock"
    os.remove(path)
    local pool = self:open({ host = "localhost", socket = path, start_offline = true })
    pool:query("INSERT INTO t VALUES (1, 1)")
    wait_for_event(self, pool, "down")
    lu.assertEquals({ pool:state(), pool:queue_depth() }, { "down", 1 })
    os.execute(('ln -s "$ASYNCPOOL_TEST_SOCKET" %q'):format(path))
    wait_for_event(self, pool, "up")
    support.wait_until_idle(pool)
    lu.assertEquals(self:count_rows(), 1)
    -- Another connection may report its last failed attempt after the first has connected.
    support.wait_until(function()
        return pool:state() == "up"
    end)
end

function T:test_close_reports_its_progress_while_it_waits()
    local release, message = self:block_worker(self.pool), nil
    self.pool:query("INSERT INTO t VALUES (1, 1)")
    self.pool:on_log(function(entry)
        if entry.event == "close_progress" and not message then
            message = entry.message
            release()
        end
    end)
    assert(self.pool:close(30))
    lu.assertStrContains(message, "2 job(s) unfinished")
end

function T:test_an_event_loop_can_wait_on_the_pool()
    local function is_readable(timeout)
        return socket.select({ self.pool }, nil, timeout)[1] == self.pool
    end
    self.pool:poll()
    lu.assertFalse(is_readable(0))
    self.pool:query("SELECT 1", function() end)
    lu.assertTrue(is_readable(30))
    lu.assertEquals(self.pool:poll(), 1)
    lu.assertFalse(is_readable(0))
end

function T:test_the_log_goes_to_stderr_if_the_handler_is_missing_or_fails()
    local written, stderr = {}, io.stderr
    local capture = {
        write = function(_, ...)
            written[#written + 1] = table.concat({ ... })
        end,
    }
    rawset(io, "stderr", capture)
    for _, handler in ipairs({ false, error }) do
        self.pool:on_log(handler or nil)
        self.pool:query("SELECT * FROM missing_table")
        run_queued(self.pool, "query", "SELECT 1")
    end
    rawset(io, "stderr", stderr)
    lu.assertEquals(#written, 3)
    lu.assertStrMatches(written[1], "asyncpool: error: .*missing_table.*\n")
    lu.assertEquals(written[2], written[1])
    lu.assertStrContains(written[3], "the log handler failed")
end

return T
