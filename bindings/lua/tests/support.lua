local asyncpool = require("asyncpool")
local lu = require("luaunit")
local socket = require("socket")

local TEST_TIMEOUT = 60
local lock_count = 0

local support = {
    url = assert(os.getenv("ASYNCPOOL_TEST_URL"), "run this through scripts/with-server.sh"),
    directory = debug.getinfo(1, "S").source:match("^@(.*)/"),
}

---A suite whose tests each get `self.pool`, its log in `self.log`, and an empty table `t`.
function support.suite()
    local suite = {}

    function suite:open(options)
        options = options or {}
        options.url = options.url or support.url
        -- A slow-query warning caused by machine load would add a log entry and wake the pool's
        -- waiters.
        options.slow_query_time = options.slow_query_time or 0
        local pool = assert(asyncpool.open(options))
        pool:on_log(function(entry)
            self.log[#self.log + 1] = entry
        end)
        self.pools[#self.pools + 1] = pool
        return pool
    end

    function suite:run_sql(sql, params, options)
        return (assert(self.admin.blocking:query(sql, params, options)))
    end

    function suite:count_rows()
        return self:run_sql("SELECT COUNT(*) AS n FROM t")[1].n
    end

    ---Removes the entries of one event from the log, and returns them.
    function suite:take_log(event)
        local taken, rest = {}, {}
        for _, entry in ipairs(self.log) do
            table.insert(entry.event == event and taken or rest, entry)
        end
        self.log = rest
        return taken
    end

    ---Blocks a pool's worker until the returned function is called.
    function suite:block_worker(pool)
        -- Each lock has a unique name, because the server may still list the waiter of an earlier
        -- one.
        lock_count = lock_count + 1
        local holder, lock_name = assert(self.admin:checkout()), "worker_lock" .. lock_count
        local blocking_sql = ("SELECT GET_LOCK('%s', 60), RELEASE_LOCK('%s')"):format(lock_name, lock_name)
        lu.assertEquals(assert(holder:query("SELECT GET_LOCK(?, 60) AS held", { lock_name }))[1].held, 1)
        pool:query(blocking_sql)
        support.wait_until(function()
            return #self:run_sql(
                "SELECT 1 FROM information_schema.processlist WHERE info = ?",
                { blocking_sql }
            ) > 0
        end)
        return function()
            assert(holder:query("DO RELEASE_LOCK(?)", { lock_name }))
            holder:close()
        end
    end

    function suite:setUp()
        self.log, self.pools = {}, {}
        -- Nothing polls this pool, so its blocking calls log no warning.
        support.admin = support.admin or assert(asyncpool.open(support.url))
        self.admin, self.pool = support.admin, self:open()
        self:run_sql("CREATE TABLE IF NOT EXISTS t (id BIGINT PRIMARY KEY, v BIGINT)")
        self:run_sql("DELETE FROM t")
    end

    function suite:tearDown()
        for _, pool in ipairs(self.pools) do
            assert(pool:close(TEST_TIMEOUT))
        end
        -- A failed assertion inside a callback is only logged.
        lu.assertEquals(self:take_log("callback_error"), {})
    end

    return suite
end

function support.wait_until(is_done)
    local deadline = asyncpool.clock() + TEST_TIMEOUT
    while not is_done() do
        assert(asyncpool.clock() < deadline, "timed out")
        socket.sleep(0.001)
    end
end

function support.poll_until(pool, is_done)
    support.wait_until(function()
        pool:poll()
        return is_done()
    end)
end

---A job leaves the queue a moment before its worker delivers the result.
function support.is_idle(pool)
    return pool:queue_depth() == 0 and pool:stats().workers_busy == 0
end

---Waits until every job has finished, without polling.
function support.wait_until_idle(pool)
    support.wait_until(function()
        return support.is_idle(pool)
    end)
end

---Submits a job with pool[method], and returns the arguments of its callback.
function support.run_queued(pool, method, first, second, third)
    local received
    local function callback(...)
        received = { ... }
    end
    if method == "batch" or method == "transaction" then
        pool[method](pool, first, second, callback)
    else
        pool[method](pool, first, second, third, callback)
    end
    support.poll_until(pool, function()
        return received
    end)
    return received[1], received[2], received[3]
end

---Runs `body` in a coroutine, and polls until it has ended. An error in it is logged, and fails tearDown().
function support.run_coroutine(pool, body)
    local thread = coroutine.create(body)
    assert(coroutine.resume(thread))
    support.poll_until(pool, function()
        return coroutine.status(thread) == "dead"
    end)
end

function support.assert_raises(text, action, ...)
    lu.assertErrorMsgContains(text, action, ...)
end

function support.collect_garbage()
    for _ = 1, 3 do
        collectgarbage()
    end
end

function support.read_file(path)
    local file = assert(io.open(path, "rb"))
    local content = file:read("*a")
    file:close()
    return content
end

return support
