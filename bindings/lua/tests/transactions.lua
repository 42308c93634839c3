-- Interactive transactions, expected row counts, cancelling and labels.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local ADD = "UPDATE t SET v = v + ? WHERE id = ?"
local T = support.suite()

local function create_accounts(self)
    self:run_sql("INSERT INTO t VALUES ?", { { { 1, 100 }, { 2, 100 } } })
end

-- The lock makes this wait for a rollback that is in progress.
local function get_balances(self)
    local rows = self:run_sql("SELECT v FROM t ORDER BY id FOR UPDATE")
    return { rows[1].v, rows[2].v }
end

function T:test_concurrent_transfers_conserve_the_total_through_deadlocks()
    create_accounts(self)
    local finished_count, run_count = 0, 0
    for index = 1, 20 do
        local source = index % 2 + 1
        self.pool:transaction(function(transaction)
            run_count = run_count + 1
            local gold = transaction:scalar("SELECT v FROM t WHERE id = ? FOR UPDATE", { source })
            transaction:update("UPDATE t SET v = :v WHERE id = :id", { v = gold - source, id = source })
            transaction:update(ADD, { source, 3 - source }, { expect_rows = 1 })
            return index, "second"
        end, function(...)
            lu.assertEquals({ ... }, { index, "second" })
            finished_count = finished_count + 1
        end)
    end
    support.poll_until(self.pool, function()
        return finished_count == 20
    end)
    lu.assertEquals(get_balances(self), { 110, 90 })
    lu.assertEquals(run_count, 20 + self.pool:stats().retries)
end

function T:test_the_function_runs_again_after_a_lost_connection()
    create_accounts(self)
    local run_count = 0
    support.run_coroutine(self.pool, function()
        lu.assertTrue(self.pool.await:transaction(function(transaction)
            run_count = run_count + 1
            transaction:update(ADD, { 1, 1 })
            if run_count == 1 then
                self:run_sql("KILL " .. transaction:scalar("SELECT CONNECTION_ID()"))
            end
            transaction:update(ADD, { 1, 2 })
        end))
    end)
    lu.assertEquals({ run_count, get_balances(self) }, { 2, { 101, 101 } })
end

function T:test_false_a_failure_or_an_error_rolls_back()
    create_accounts(self)
    local function run_after_debit(body)
        return self.pool.await:transaction(function(transaction)
            transaction:update(ADD, { -1, 1 })
            return body(transaction)
        end)
    end
    support.run_coroutine(self.pool, function()
        local escaped
        local is_committed, reason = run_after_debit(function(transaction)
            escaped = transaction
            return false, "reason"
        end)
        lu.assertEquals({ is_committed, reason }, { false, "reason" })
        support.assert_raises("function has returned", escaped.query, escaped, "DO 1")
        is_committed, reason = run_after_debit(function()
            return nil, "reason"
        end)
        lu.assertEquals({ is_committed, reason }, { false, "reason" })

        local _, _, failure = run_after_debit(function(transaction)
            transaction:update(ADD, { 1, 3 }, { expect_rows = 1 })
            error("not reached")
        end)
        lu.assertEquals({ failure.status, failure.job }, { "row_count" })
        run_after_debit(function()
            error("from the body")
        end)
        error("not reached")
    end)
    lu.assertStrContains(self:take_log("callback_error")[1].message, "from the body")
    lu.assertEquals(get_balances(self), { 100, 100 })
end

function T:test_the_function_may_yield_to_another_scheduler()
    create_accounts(self)
    local outcome
    local thread = coroutine.create(function()
        outcome = self.pool.await:transaction(function(transaction)
            transaction:update(ADD, { coroutine.yield("amount?"), 1 })
        end)
    end)
    lu.assertEquals({ coroutine.resume(thread) }, { true, "amount?" })
    assert(coroutine.resume(thread, 5))
    support.poll_until(self.pool, function()
        return outcome
    end)
    lu.assertEquals(get_balances(self), { 105, 100 })
end

function T:test_a_failed_function_without_a_callback_is_reported_with_its_label()
    local failures = {}
    self.pool:on_failure(function(failure)
        failures[#failures + 1] = { failure.errno, failure.label }
    end)
    self.pool:transaction(function(transaction)
        transaction:query("DELETE FROM missing_table")
    end, { label = "bank.lua" })
    support.poll_until(self.pool, function()
        return failures[1]
    end)
    lu.assertEquals(failures, { { 1146, "bank.lua" } })
    lu.assertStrContains(self:take_log("job_failed")[1].message, '"bank.lua"')
end

function T:test_commit_by_callback_reports_the_outcome()
    create_accounts(self)
    for _, case in ipairs({ { 2, "commit", true }, { 2, "rollback", true }, { 3, "commit", "row_count" } }) do
        local transaction, outcome = self.pool:begin_transaction(), nil
        transaction:update(ADD, { -1, 1 })
        transaction:update(ADD, { 1, case[1] }, { expect_rows = 1 }, function() end)
        transaction[case[2]](transaction, function(is_done, _, failure)
            outcome = is_done or failure.status
        end)
        support.assert_raises("the transaction is closed", transaction.query, transaction, "DO 1")
        support.poll_until(self.pool, function()
            return outcome
        end)
        lu.assertEquals({ outcome, get_balances(self) }, { case[3], { 99, 101 } })
    end
end

function T:test_an_invalid_statement_prevents_the_commit()
    create_accounts(self)
    local debit = "UPDATE t SET v = v - :amount WHERE id = 1"
    local statuses = {}
    local function record_status(is_committed, _, failure)
        statuses[#statuses + 1] = is_committed or failure.status
    end
    local transaction = self.pool:begin_transaction()
    transaction:update(ADD, { 5, 2 }, function() end)
    support.assert_raises(":amount is missing", transaction.update, transaction, debit, { other = 5 })
    transaction:commit(record_status)
    self.pool:transaction(function(scope)
        scope:update(ADD, { 5, 2 })
        pcall(scope.update, scope, debit, "not a table")
    end, record_status)
    support.poll_until(self.pool, function()
        return #statuses == 2
    end)
    lu.assertEquals({ statuses, get_balances(self) }, { { "argument", "argument" }, { 100, 100 } })
end

function T:test_a_dropped_or_collected_transaction_rolls_back()
    create_accounts(self)
    local function begin_debit(options)
        local transaction, is_done = self.pool:begin_transaction(options), false
        transaction:update(ADD, { -1, 1 }, function()
            is_done = true
        end)
        support.poll_until(self.pool, function()
            return is_done
        end)
        return transaction
    end
    local transaction = begin_debit({ owner = "script" })
    transaction:query("DO SLEEP(30)", error)
    lu.assertEquals(self.pool:drop_owner("script"), 1)
    lu.assertNil(transaction.handle)
    begin_debit({ owner = "other" })
    support.collect_garbage()
    local start_time = asyncpool.clock()
    lu.assertEquals(get_balances(self), { 100, 100 })
    lu.assertTrue(asyncpool.clock() - start_time < 5)
    assert(self.pool:close())
    lu.assertEquals(self:take_log("job_failed"), {})
end

function T:test_a_failed_job_keeps_its_expected_row_count_and_label()
    create_accounts(self)
    local statements = { { ADD, 80, 2 }, { ADD, -80, 3, expect_rows = 1 } }
    local _, _, failure = support.run_queued(self.pool, "transaction", statements, { label = "shop" })
    lu.assertEquals({ failure.status, failure.statement }, { "row_count", 2 })
    statements.transaction, statements.label = true, "shop"
    lu.assertEquals(failure.job, statements)
    _, _, failure = support.run_queued(self.pool, "update", "UPDATE t SET v = 0", nil, { expect_rows = 1 })
    lu.assertEquals({ failure.status, get_balances(self) }, { "row_count", { 100, 100 } })
end

function T:test_a_running_read_is_stopped_by_cancel_or_with_its_owner()
    local start_time, status = asyncpool.clock(), nil
    local function start_read(sql, callback)
        local id = self.pool:query(sql, nil, { owner = self }, callback)
        support.wait_until(function()
            return #self:run_sql("SELECT 1 FROM information_schema.processlist WHERE info = ?", { sql }) > 0
        end)
        return id
    end
    lu.assertTrue(self.pool:cancel(start_read("SELECT SLEEP(30)", function(_, _, failure)
        status = failure.status
    end)))
    lu.assertEquals(support.run_queued(self.pool, "scalar", "SELECT 1"), 1)
    start_read("SELECT SLEEP(31)", error)
    lu.assertEquals(self.pool:drop_owner(self), 1)
    lu.assertEquals(support.run_queued(self.pool, "scalar", "SELECT 1"), 1)
    lu.assertEquals({ status, self.pool.dispatcher.pending_count }, { "cancelled", 0 })
    lu.assertTrue(asyncpool.clock() - start_time < 20)
end

return T
