-- The calls that return a job's outcome: awaited in a coroutine, blocking, or on one connection.

local await = require("asyncpool.await")
local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local job = require("asyncpool.job")
local lifetime = require("asyncpool.lifetime")
local result = require("asyncpool.result")
local runner = require("asyncpool.runner")
local stream = require("asyncpool.stream")
local transaction = require("asyncpool.transaction")

local waiting = {}

---@class asyncpool.View: asyncpool.Runner
---@field stream fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: table?): asyncpool.Stream

local function unwrap_result(value, _, failure)
    if failure then
        return errors.return_failure(failure)
    end
    return value
end

local function run_blocking(call, target, handle, settings, row_format)
    local status, outcome = call(target.handle, handle)
    job.release(handle)
    if status ~= errors.OK then
        return errors.return_rejection(status)
    end
    return unwrap_result(result.read_and_free(outcome, settings, row_format))
end

local function create_view_class(name, check, run, open_stream)
    local class = runner.create_class(name)
    runner.add_returning_methods(class, function(self)
        check(self.dispatcher)
    end, run)
    function class:stream(sql, params, options, extra)
        errors.expect_self(self, class)
        runner.reject_callback(options, extra)
        check(self.dispatcher)
        return open_stream(self.dispatcher, sql, params, options)
    end
    return class
end

local Blocking = create_view_class("pool.blocking", function(dispatcher)
    dispatcher:check_open()
end, function(self, handle, settings)
    return run_blocking(backend.run, self.dispatcher, handle, settings, self.dispatcher.row_format)
end, stream.open_blocking)

local Await = create_view_class("pool.await", await.check, function(self, handle, settings)
    return unwrap_result(await.call(self.dispatcher, self.dispatcher.submit, handle, settings))
end, stream.open_awaited)

local await_statements = Await.transaction
function Await:transaction(statements, options, extra)
    if type(statements) ~= "function" then
        return await_statements(self, statements, options, extra)
    end
    errors.expect_self(self, Await)
    runner.reject_callback(options, extra)
    await.check(self.dispatcher)
    return transaction.await_function(self.dispatcher, statements, options)
end

---A connection for the caller's exclusive use until it is closed.
---@class asyncpool.Connection: asyncpool.Runner, asyncpool.Owner
---@field package dispatcher asyncpool.Dispatcher Keeps the pool from being collected.
local Connection = lifetime.create_class("connection", backend.connection_return)
runner.add_returning_methods(Connection, function(self)
    lifetime.get_handle(self, Connection)
end, function(self, handle, settings)
    return run_blocking(backend.connection_run, self, handle, settings, self.dispatcher.row_format)
end)

---@param dispatcher asyncpool.Dispatcher
---@return asyncpool.View await, asyncpool.View blocking
function waiting.create_views(dispatcher)
    return setmetatable({ dispatcher = dispatcher }, Await),
        setmetatable({ dispatcher = dispatcher }, Blocking)
end

---@param handle any
---@param dispatcher asyncpool.Dispatcher
---@return asyncpool.Connection
function waiting.create_connection(handle, dispatcher)
    local connection = lifetime.create_owner(Connection, handle)
    connection.dispatcher = dispatcher
    return connection
end

return waiting
