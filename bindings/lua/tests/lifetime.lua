-- Closing, collecting and reloading with jobs in flight. host.c closes whole Lua states.

local asyncpool = require("asyncpool")
local lifetime = require("asyncpool.lifetime")
local lu = require("luaunit")
local support = require("tests.support")

local INSERT = "INSERT INTO t VALUES (?, ?)"
local T = support.suite()

function T:test_close_drains_the_queue_including_jobs_submitted_by_callbacks()
    self.pool:query("DO SLEEP(0.05)")
    for id = 1, 5000 do
        self.pool:query(INSERT, { id, id })
    end
    self.pool:query("SELECT 1", function()
        self.pool:query(INSERT, { 0, 0 })
    end)
    lu.assertTrue(self.pool:close())
    lu.assertEquals(self:count_rows(), 5001)
end

function T:test_close_at_its_timeout_reports_every_unfinished_job()
    local release, statuses = self:block_worker(self.pool), {}
    self.pool:on_failure(function(failure)
        statuses[failure.job[1][2] or "blocked"] = failure.status
    end)
    self.pool:query(INSERT, { 1, 1 })
    self.pool:query(INSERT, { 2, 2 }, function(_, _, failure)
        statuses[2] = failure.status
    end)
    local closed, message, failure = self.pool:close(0.05)
    release()
    lu.assertEquals({ closed, failure.status, type(message) }, { nil, "timeout", "string" })
    lu.assertEquals(
        { statuses[1], statuses[2], self.pool:state(), self:count_rows() },
        { "closed", "closed", "closed", 0 }
    )
    lu.assertNotNil(statuses.blocked)
end

function T:test_the_callbacks_of_a_dropped_owner_never_run_and_its_writes_commit()
    local old, new, ran, kept = {}, {}, {}, setmetatable({}, { __mode = "k" })
    for id, owner in ipairs({ old, new, old }) do
        local function callback()
            ran[#ran + 1] = id
        end
        kept[callback] = true
        self.pool:query(INSERT, { id, id }, { owner = owner }, callback)
    end
    lu.assertEquals({ self.pool:drop_owner(old), self.pool:drop_owner(old) }, { 2, 0 })
    assert(self.pool:close())
    lu.assertEquals({ ran, self:count_rows() }, { { 2 }, 3 })
    support.collect_garbage()
    lu.assertNil(next(kept))
end

local function count_sessions(self, database)
    return #self:run_sql("SELECT 1 FROM information_schema.processlist WHERE db = ?", { database })
end

function T:test_an_unreferenced_pool_commits_its_writes_and_closes_without_blocking_the_collector()
    self:run_sql("CREATE DATABASE IF NOT EXISTS unreferenced")
    local ran = false
    local release = (function()
        local pool =
            assert(asyncpool.open({ url = support.url, database = "unreferenced", slow_query_time = 0 }))
        local release = self:block_worker(pool)
        pool:query("INSERT INTO " .. os.getenv("ASYNCPOOL_TEST_DATABASE") .. ".t VALUES (1, 1)", function()
            ran = pool
        end)
        return release
    end)()
    support.collect_garbage()
    lu.assertEquals({ self:count_rows(), count_sessions(self, "unreferenced") > 0 }, { 0, true })
    release()
    support.wait_until(function()
        support.collect_garbage()
        return count_sessions(self, "unreferenced") == 0
    end)
    lu.assertEquals({ self:count_rows(), ran }, { 1, false })
end

function T:test_a_view_or_a_connection_keeps_its_pool_open()
    local blocking, connection = asyncpool.open(support.url).blocking, asyncpool.open(support.url):checkout()
    support.collect_garbage()
    lu.assertEquals(blocking:query("SELECT 1 AS n"), { { n = 1 } })
    lu.assertEquals(connection:query("SELECT 2 AS n"), { { n = 2 } })
    connection:close()
end

function T:test_a_reloaded_module_works_with_the_pools_and_values_of_the_old()
    local old = {}
    for name, module in pairs(package.loaded) do
        if name:find("^asyncpool") then
            old[name], package.loaded[name] = module, nil
        end
    end
    self.pool:query(INSERT, { 1, asyncpool.null })
    local reloaded = require("asyncpool")
    for name, module in pairs(old) do
        package.loaded[name] = module
    end
    support.collect_garbage()

    lu.assertNotIs(reloaded, asyncpool)
    local rows =
        support.run_queued(self.pool, "query", "SELECT v FROM t WHERE id = ?", { reloaded.integer("1") })
    lu.assertIs(rows[1].v, reloaded.null)
    local pool = assert(reloaded.open(support.url))
    lu.assertEquals(
        pool.blocking:query(self.pool:prepare("SELECT ? AS b"), { asyncpool.blob("x") }),
        { { b = "x" } }
    )
    pool:close()
end

function T:test_finalizers_may_use_the_pool_in_the_middle_of_any_call()
    local ids, finalized = 0, 0
    local function insert()
        ids = ids + 1
        local id = ids
        self.pool:transaction({ { INSERT, id, 0 }, { "UPDATE t SET v = ? WHERE id = ?", "-" .. id, id } })
    end
    for round = 1, 100 do
        lifetime.on_collect(function()
            insert()
            finalized = finalized + #self:run_sql("SELECT 'finalizer' AS a, 'row' AS b")
        end)
        insert()
        local text = ("x"):rep(20000) .. round
        local rows = self:run_sql("SELECT ? AS a, 1 AS b UNION ALL SELECT ?, 2", { text, text })
        lu.assertTrue(rows[1].a == text and rows[2].a == text and rows[2].b == 2)
    end
    support.collect_garbage()
    assert(self.pool:close())
    lu.assertEquals({ finalized, #self:run_sql("SELECT id FROM t WHERE v = -id") }, { 100, 200 })
end

-- LuaJIT runs no hook when a C function returns.
if not jit then
    function T:test_an_error_thrown_into_poll_by_a_hook_leaves_the_pool_working()
        local done = 0
        for _ = 1, 10 do
            self.pool:query("SELECT 1", function()
                done = done + 1
                if done == 3 then
                    debug.sethook(function()
                        if debug.getinfo(2, "n").name == "result_free" then
                            debug.sethook()
                            error("interrupted")
                        end
                    end, "r")
                end
            end)
        end
        support.wait_until_idle(self.pool)
        support.assert_raises("interrupted", support.poll_until, self.pool, function()
            return done == 10
        end)
        assert(self.pool:close())
        lu.assertEquals(done, 10)
    end
end

if asyncpool.backend == "ffi" then
    function T:test_a_forked_child_gets_errors_and_does_not_affect_the_parent()
        local ffi = require("ffi")
        ffi.cdef("int fork(void); int waitpid(int, int *, int); void _exit(int);")
        local release = self:block_worker(self.pool)
        self.pool:query(INSERT, { 1, 1 }, function() end)
        local child, status = ffi.C.fork(), ffi.new("int[1]", -1)
        if child == 0 then
            local ok = pcall(function()
                support.assert_raises("forked", self.pool.query, self.pool, INSERT, { 2, 2 })
                lu.assertEquals(select(3, self.pool:close()).status, "forked")
            end)
            ffi.C._exit(ok and 0 or 1)
        end
        ffi.C.waitpid(child, status, 0)
        release()
        assert(self.pool:close())
        lu.assertEquals({ status[0], self:count_rows() }, { 0, 1 })
    end
end

function T:test_an_unreferenced_cursor_is_not_collected_during_fetch()
    local columns = {}
    for i = 1, 40 do
        columns[i] = ("REPEAT(CHAR(65 + ? %% 26), 20000 + %d) c%d"):format(i, i)
    end
    local sql = "SELECT " .. table.concat(columns, ", ")
    for round = 1, 100 do
        local params = {}
        for i = 1, 40 do
            params[i] = round
        end
        local row = self.pool.blocking:query(sql, params, { cursor = true }):fetch()
        lu.assertTrue(row.c40 == string.char(65 + round % 26):rep(20040))
    end
end

return T
