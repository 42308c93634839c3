-- The pool object.

local Dispatcher = require("asyncpool.dispatcher")
local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local header = require("asyncpool.header")
local job = require("asyncpool.job")
local lifetime = require("asyncpool.lifetime")
local open_handle = require("asyncpool.options")
local password = require("asyncpool.password")
local runner = require("asyncpool.runner")
local stream = require("asyncpool.stream")
local transaction = require("asyncpool.transaction")
local waiting = require("asyncpool.waiting")

local _, STATE_NAMES = header.get_constants("STATE")
local RANKINGS = header.get_constants("BY")
local MAX_TOP_STATEMENTS = 10000
local OK = errors.OK

---@class asyncpool.Pool: asyncpool.Submitter
---@field await asyncpool.View Queues the job, and suspends the coroutine until poll() has its outcome.
---@field blocking asyncpool.View Runs the job now, on a separate connection, bypassing the queue.
---@field dispatcher asyncpool.Dispatcher
local Pool = { __name = "pool" }
Pool.__index = Pool

local function get_dispatcher(pool)
    if getmetatable(pool) ~= Pool or not pool.dispatcher.handle then
        errors.expect_self(pool, Pool)
        errors.raise("the pool is closed")
    end
    return pool.dispatcher
end

local function check_function(value, name)
    if value ~= nil then
        errors.expect(value, "function", name)
    end
end

local function check_accepted(status, value)
    errors.check(status)
    return value
end

runner.add_submitting_methods(Pool, get_dispatcher)

local submit_statements = Pool.transaction
function Pool:transaction(statements, options, callback)
    if type(statements) ~= "function" then
        return submit_statements(self, statements, options, callback)
    end
    transaction.start_function(get_dispatcher(self), statements, runner.shift_callback(options, callback))
end

---Starts an interactive transaction whose calls take callbacks. End it with commit() or rollback().
---@param options asyncpool.TransactionOptions?
---@return asyncpool.Transaction
function Pool:begin_transaction(options)
    return transaction.begin(get_dispatcher(self), options)
end

---Passes a large result to the callback in chunks of rows, and then nil and any failure. The
---callback returns false to stop. It runs on a separate connection, bypassing the queue.
---@param sql asyncpool.Sql
---@param params (asyncpool.Params|asyncpool.Callback)?
---@param options (table|asyncpool.Callback)?
---@param callback asyncpool.Callback?
---@return asyncpool.Stream
function Pool:stream(sql, params, options, callback)
    local dispatcher = get_dispatcher(self)
    return stream.open_with_callback(
        dispatcher,
        sql,
        runner.shift_statement_callback(params, options, callback)
    )
end

---Runs the callbacks and resumes the coroutines of finished jobs. Never blocks.
---@param budget number? Seconds after which to stop early; at least one job is delivered.
---@return integer count
function Pool:poll(budget)
    local dispatcher = get_dispatcher(self)
    if budget ~= nil then
        errors.expect_seconds(budget, "the budget")
    end
    return dispatcher:poll(budget)
end

---Blocks until poll() has something to deliver; returns false on timeout.
---@param timeout number?
---@return boolean
function Pool:wait(timeout)
    local status = backend.wait(get_dispatcher(self).handle, errors.to_milliseconds(timeout))
    if status ~= errors.STATUS.timeout then
        errors.check(status)
    end
    return status == OK
end

---A descriptor that is readable while poll() has something to deliver; -1 on Windows.
---@return integer
function Pool:getfd()
    return backend.fd(get_dispatcher(self).handle)
end

---Cancels a read, or another job that no worker has taken yet; the job then fails as "cancelled".
---@param id integer
---@return boolean cancelled
function Pool:cancel(id)
    local dispatcher = get_dispatcher(self)
    errors.expect(id, "number", "the id")
    return id >= 1 and id < 2 ^ 53 and id % 1 == 0 and backend.cancel(dispatcher.handle, id)
end

---Removes the callbacks and coroutines of the jobs with this `owner`, stops its reads and streams,
---and rolls back its interactive transactions. Its writes still run.
---@param owner any
---@return integer count
function Pool:drop_owner(owner)
    local dispatcher = get_dispatcher(self)
    if owner == nil then
        errors.raise("the owner is nil")
    end
    return dispatcher:drop_owner(owner)
end

---Drains the queue, delivers the remaining results, and frees the pool. Idempotent.
---@param timeout number? Seconds after which the unfinished jobs fail.
---@return true?, string?, asyncpool.Failure?
function Pool:close(timeout)
    errors.expect_self(self, Pool)
    if timeout ~= nil then
        errors.expect_seconds(timeout, "timeout")
    end
    local failure = self.dispatcher.handle and self.dispatcher:close(timeout)
    if failure then
        return nil, failure.message, failure
    end
    return true
end

function Pool:__close()
    self:close()
end

---Validates a statement on the server. Blocks.
---@param sql string
---@return asyncpool.Statement?, string?, asyncpool.Failure?
function Pool:prepare(sql)
    local dispatcher = get_dispatcher(self)
    errors.expect(sql, "string", "the SQL")
    local status, handle, param_count = backend.prepare(dispatcher.handle, sql)
    if status ~= OK then
        return errors.return_rejection(status)
    end
    local statement = lifetime.create_owner(job.Statement, handle)
    statement.sql, statement.param_count = sql, param_count
    return statement
end

---Checks out a connection for blocking calls that share session state. Release it with close().
---@return asyncpool.Connection?, string?, asyncpool.Failure?
function Pool:checkout()
    local status, handle = backend.checkout(get_dispatcher(self).handle)
    if status ~= OK then
        return errors.return_rejection(status)
    end
    return waiting.create_connection(handle, self.dispatcher)
end

---Escapes text for use between single quotes in SQL. Prefer parameters.
---@param text string
---@return string
function Pool:escape(text)
    local dispatcher = get_dispatcher(self)
    errors.expect(text, "string", "the text")
    return check_accepted(backend.escape(dispatcher.handle, text))
end

---Sets the password of later logins. Open connections stay open.
---@param text string
function Pool:set_password(text)
    password.set(get_dispatcher(self).handle, text)
end

---Sets the handler for log entries. Without one, warnings and errors go to stderr.
---@param handler fun(entry: asyncpool.LogEntry)?
function Pool:on_log(handler)
    check_function(handler, "the handler")
    get_dispatcher(self).log_handler = handler
end

---Sets the handler for failed jobs that have no callback, or no longer have one.
---@param handler fun(failure: asyncpool.Failure)?
function Pool:on_failure(handler)
    check_function(handler, "the handler")
    local dispatcher = get_dispatcher(self)
    errors.check(backend.pull_failures(dispatcher.handle))
    dispatcher.failure_handler = handler
end

---@return "up"|"down"|"read_only"|"closed"
function Pool:state()
    errors.expect_self(self, Pool)
    local handle = self.dispatcher.handle
    return handle and STATE_NAMES[backend.state(handle)] or "closed"
end

---The number of jobs accepted and not finished.
---@return integer
function Pool:queue_depth()
    return backend.queue_depth(get_dispatcher(self).handle)
end

---The members of asyncpool_stats, by name.
---@return table<string, integer>
function Pool:stats()
    local numbers, stats = check_accepted(backend.stats(get_dispatcher(self).handle)), {}
    for index, name in ipairs(header.stats) do
        stats[name] = numbers[index]
    end
    return stats
end

---@class asyncpool.StatementCost
---@field sql string With `?` for each literal.
---@field count integer
---@field errors integer
---@field total_us integer
---@field max_us integer
---@field merged integer The executions that were merged with others.
---@field unmerged_reason string? Why it cannot be merged.

---The most expensive statements.
---@param order ("time"|"count")? By default "time".
---@param limit integer? By default 10.
---@return asyncpool.StatementCost[]
function Pool:top_statements(order, limit)
    local dispatcher = get_dispatcher(self)
    local ranking = RANKINGS[order or "time"] or errors.raise('the order must be "time" or "count"')
    limit = limit or 10
    if type(limit) ~= "number" or limit < 1 or limit > MAX_TOP_STATEMENTS or limit % 1 ~= 0 then
        errors.raise("the limit must be an integer from 1 to %d", MAX_TOP_STATEMENTS)
    end
    return backend.top_statements(dispatcher.handle, ranking, limit)
end

---All statistics in the Prometheus text format.
---@return string
function Pool:metrics()
    return backend.metrics(get_dispatcher(self).handle)
end

-- Ensures that a pool that is never closed still completes its writes.
local function close_when_collected(dispatcher)
    local at_close = lifetime.at_close
    local function close()
        at_close[close] = nil
        dispatcher:close_without_callbacks()
    end
    local function close_if_idle()
        if not (at_close[close] and dispatcher.handle) then
            at_close[close] = nil
        elseif backend.queue_depth(dispatcher.handle) == 0 then
            close()
        else
            -- Waiting would stall the frame in which the collector runs, so check again next cycle.
            lifetime.on_collect(close_if_idle)
        end
    end
    dispatcher.finalizer = lifetime.on_collect(function()
        at_close[close] = dispatcher.handle and true
        close_if_idle()
    end)
end

local pool = {}

---Creates a pool and connects.
---@param options string|asyncpool.Options A URL, or a table of options.
---@return asyncpool.Pool?, string?, asyncpool.Failure?
function pool.open(options)
    local status, handle, row_format = open_handle(options)
    if status ~= OK then
        return errors.return_rejection(status)
    end
    local dispatcher = Dispatcher.new(handle, row_format)
    if type(options) == "table" and type(options.password) == "function" then
        dispatcher.password_provider = options.password
    end
    close_when_collected(dispatcher)
    local await, blocking = waiting.create_views(dispatcher)
    return (setmetatable({ dispatcher = dispatcher, await = await, blocking = blocking }, Pool))
end

return pool
