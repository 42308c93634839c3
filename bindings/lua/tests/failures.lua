-- Failed jobs, and the details that the caller receives.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local run_queued = support.run_queued
local INSERT = "INSERT INTO t VALUES (?, ?)"
local T = support.suite()

function T:test_a_failed_query_returns_a_message_and_details()
    self:run_sql(INSERT, { 1, 1 })
    local result, message, failure = run_queued(self.pool, "query", INSERT, { 1, 2 })
    lu.assertNil(result)
    lu.assertStrContains(message, "Duplicate entry")
    lu.assertEquals({ failure.status, failure.errno, failure.sqlstate }, { "sql", 1062, "23000" })
    lu.assertEquals({ failure.message, failure.job }, { message, { { INSERT, 1, 2 } } })
end

function T:test_a_failed_transaction_stores_nothing_and_can_be_resubmitted()
    self:run_sql(INSERT, { 2, 0 })
    local statements = { { INSERT, 1, 1 }, { INSERT, 2, 2 }, key = 9, second_key = 4, binary = true }
    local _, _, failure = run_queued(self.pool, "transaction", statements)
    lu.assertEquals(
        { failure.statement, failure.errno, failure.results, self:count_rows() },
        { 2, 1062, nil, 1 }
    )
    statements.transaction = true
    lu.assertEquals(failure.job, statements)

    lu.assertNil((run_queued(self.pool, "batch", failure.job)))
    lu.assertEquals(self:count_rows(), 1)
    self:run_sql("DELETE FROM t")
    assert(run_queued(self.pool, "batch", failure.job))
    lu.assertEquals(self:count_rows(), 2)
end

function T:test_a_failed_batch_returns_the_outcome_of_each_statement()
    local results, _, failure =
        run_queued(self.pool, "batch", { { INSERT, 1, 1 }, { INSERT, 1, 2 }, "SELECT v FROM t" })
    lu.assertNil(results)
    lu.assertEquals({ failure.statement, failure.results[1].affected_rows }, { 2, 1 })
    lu.assertEquals({ failure.results[2], failure.results[3] }, { nil, { { v = 1 } } })
    lu.assertEquals({ failure.failures[1], failure.failures[2].errno }, { nil, 1062 })
end

function T:test_a_failed_job_is_returned_with_its_exact_parameters()
    local statement = {
        "INSERT INTO missing_table VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        -7,
        0.1,
        "a\0b",
        asyncpool.blob("\0\255"),
        asyncpool.decimal("1.10"),
        asyncpool.double(3),
        asyncpool.integer("18446744073709551615"),
        asyncpool.null,
    }
    local _, _, failure = run_queued(self.pool, "batch", { statement, key = "Ada" })
    lu.assertEquals(failure.job[1], statement)
    lu.assertIs(failure.job[1][9], asyncpool.null)
    local _, _, again = run_queued(self.pool, "batch", failure.job)
    lu.assertEquals(again.job, failure.job)
    lu.assertEquals(again.job.key, 4619822508347499) -- pool_hash_key("Ada")
end

function T:test_an_unhandled_failure_is_logged_and_passed_to_on_failure_once()
    local failed = {}
    self.pool:on_failure(function(failure)
        failed[#failed + 1] = failure.job[1][3]
    end)
    self:run_sql(INSERT, { 31337, 0 })
    self.pool:query(INSERT, { 31337, 1 })
    self.pool:query(INSERT, { 31337, 2 }, function() end)
    self.pool:query(INSERT, { 31337, 3 }, { owner = self }, error)
    self.pool:drop_owner(self)
    assert(self.pool:close())
    lu.assertEquals(failed, { 1, 3 })
    local entries = self:take_log("job_failed")
    lu.assertEquals(#entries, 2)
    for _, entry in ipairs(entries) do
        lu.assertEquals({ entry.level, entry.status, entry.errno }, { "error", "sql", 1062 })
        lu.assertNotStrContains(entry.message, "31337")
    end
end

function T:test_a_timeout_and_a_cancel_each_end_their_job()
    local release, statuses = self:block_worker(self.pool), {}
    local function record_status(_, _, failure)
        statuses[#statuses + 1] = failure.status
    end
    local id = self.pool:query(INSERT, { 1, 1 }, record_status)
    lu.assertEquals({ self.pool:cancel(id), self.pool:cancel(id) }, { true, false })
    self.pool:query(INSERT, { 2, 2 }, { timeout = 0.02 }, record_status)
    support.poll_until(self.pool, function()
        return #statuses == 2
    end)
    release()
    assert(self.pool:close())
    lu.assertEquals({ statuses, self:count_rows() }, { { "cancelled", "timeout" }, 0 })
end

function T:test_a_full_queue_rejects_jobs_and_every_accepted_job_commits()
    local pool = self:open({ max_queue_bytes = "64KiB", journal = "off" })
    local release, accepted, done = self:block_worker(pool), 0, 0
    support.assert_raises("asyncpool: full: ", function()
        for id = 1, 100000 do
            pool:query(INSERT, { id, id }, function()
                done = done + 1
            end)
            accepted = id
        end
    end)
    local failure = select(3, coroutine.wrap(pool.await.query)(pool.await, INSERT, { 0, 0 }))
    lu.assertEquals(failure.status, "full")
    release()
    support.wait_until_idle(pool)
    lu.assertEquals(run_queued(pool, "query", "SELECT COUNT(*) AS n FROM t"), { { n = accepted } })
    lu.assertEquals(done, accepted)
end

function T:test_open_and_prepare_return_the_error_of_the_server()
    local pool, message, failure = asyncpool.open({ url = support.url, password = "wrong" })
    lu.assertEquals({ pool, failure.errno }, { nil, 1045 })
    lu.assertStrContains(message, "Access denied")
    local statement, _, rejection = self.pool:prepare("SELEC 1")
    lu.assertEquals({ statement, rejection.status, rejection.errno }, { nil, "sql", 1064 })
end

return T
