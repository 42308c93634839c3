-- Jobs awaited in coroutines.

local lu = require("luaunit")
local support = require("tests.support")

local T = support.suite()

local function start_coroutine(body)
    local thread = coroutine.create(body)
    assert(coroutine.resume(thread))
    return thread
end

function T:test_coroutines_await_concurrently()
    local await, sums = self.pool.await, {}
    for id = 1, 50 do
        start_coroutine(function()
            assert(await:transaction({
                { "INSERT INTO t VALUES (?, 1)", id },
                { "UPDATE t SET v = id WHERE id = ?", id },
            }))
            local results = assert(await:batch({ { "SELECT v FROM t WHERE id = ?", id }, "SELECT 100 AS v" }))
            sums[id] = assert(await:query("SELECT ? AS sum", { results[1][1].v + results[2][1].v }))[1].sum
        end)
    end
    lu.assertEquals(sums, {})
    assert(self.pool:close())
    for id = 1, 50 do
        lu.assertEquals(sums[id], id + 100)
    end
end

function T:test_a_failure_is_returned()
    local returned
    start_coroutine(function()
        returned = { self.pool.await:query("SELECT * FROM missing_table") }
    end)
    assert(self.pool:close())
    lu.assertNil(returned[1])
    lu.assertStrContains(returned[2], "missing_table")
    lu.assertEquals(returned[3].errno, 1146)
end

function T:test_an_error_after_the_wait_is_reported_with_the_traceback_of_the_coroutine()
    local function failing_function()
        error("test error")
    end
    start_coroutine(function()
        self.pool.await:query("SELECT 1")
        failing_function()
    end)
    assert(support.run_queued(self.pool, "query", "SELECT 2"))
    local reports = self:take_log("callback_error")
    lu.assertEquals(#reports, 1)
    lu.assertStrMatches(reports[1].message, ".*test error.*stack traceback:.*failing_function.*")
end

function T:test_outside_a_coroutine_nothing_is_sent()
    support.assert_raises(
        "await needs a coroutine",
        self.pool.await.query,
        self.pool.await,
        "INSERT INTO t VALUES (1, 1)"
    )
    assert(self.pool:close())
    lu.assertEquals(self:count_rows(), 0)
end

function T:test_a_callback_cannot_suspend_the_coroutine_that_polls_but_can_start_another()
    local rows
    self.pool:query("SELECT 1", function()
        start_coroutine(function()
            rows = self.pool.await:query("SELECT 2 AS n")
        end)
        self.pool.await:query("SELECT 3")
    end)
    local poller = start_coroutine(function()
        self.pool:close()
    end)
    lu.assertEquals({ coroutine.status(poller), rows }, { "dead", { { n = 2 } } })
    lu.assertStrContains(self:take_log("callback_error")[1].message, "await would suspend poll()")
end

function T:test_a_resume_by_another_scheduler_does_not_end_the_wait()
    local rows
    local thread = start_coroutine(function()
        rows = self.pool.await:query("SELECT 1 AS n")
    end)
    assert(coroutine.resume(thread, "tick", "tock"))
    lu.assertNil(rows)
    assert(self.pool:close())
    lu.assertEquals(rows, { { n = 1 } })
end

function T:test_a_failed_yield_causes_no_spurious_resume()
    local function await_across_c(sql)
        return pcall(string.gsub, "x", ".", function()
            self.pool.await:query(sql)
        end)
    end
    local rows, was_resumed
    start_coroutine(function()
        assert(not await_across_c("SELECT 1 AS n"))
        rows = self.pool.await:query("SELECT 2 AS n")
        assert(not await_across_c("SELECT 3 AS n"))
        coroutine.yield()
        was_resumed = true
    end)
    assert(self.pool:close())
    lu.assertEquals(rows, { { n = 2 } })
    lu.assertNil(was_resumed)
end

function T:test_a_callback_cannot_suspend_the_poll()
    local logged, next_ran = {}, false
    self.pool:on_log(function(entry)
        logged[entry.event] = entry.message
    end)
    self.pool:query("SELECT 1", function()
        coroutine.yield()
    end)
    self.pool:query("SELECT 2", function()
        next_ran = true
    end)
    local thread = start_coroutine(function()
        assert(self.pool:close())
    end)
    lu.assertEquals({ coroutine.status(thread), next_ran }, { "dead", true })
    lu.assertStrContains(logged.callback_error, "yield")
end

function T:test_the_failure_of_a_dropped_or_closed_coroutine_is_not_lost()
    local failed = {}
    self.pool:on_failure(function(failure)
        failed[#failed + 1] = failure.errno
    end)
    local thread = start_coroutine(function()
        self.pool.await:query("DELETE FROM missing_table", nil, { owner = "script" })
        error("resumed")
    end)
    lu.assertTrue(coroutine.close and coroutine.close(thread) or self.pool:drop_owner("script") == 1)
    assert(self.pool:close())
    lu.assertEquals(failed, { 1146 })
end

return T
