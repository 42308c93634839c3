-- Generates the methods that build and run a job, which the pool and several other objects share.

local errors = require("asyncpool.errors")
local job = require("asyncpool.job")

local runner = {}

-- luacheck: push no max comment line length

---Each call returns its result, or nil, a message and the failure.
---@class asyncpool.Runner
---@field query fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: asyncpool.QueryOptions?): asyncpool.Result?, string?, asyncpool.Failure?
---@field single fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: asyncpool.StatementOptions?): asyncpool.Row?, string?, asyncpool.Failure?
---@field scalar fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: asyncpool.StatementOptions?): any, string?, asyncpool.Failure?
---@field insert fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: asyncpool.StatementOptions?): (integer|string)?, string?, asyncpool.Failure?
---@field update fun(self, sql: asyncpool.Sql, params: asyncpool.Params?, options: asyncpool.StatementOptions?): integer?, string?, asyncpool.Failure?
---@field batch fun(self, statements: asyncpool.Statements, options: asyncpool.JobOptions?): asyncpool.Result[]?, string?, asyncpool.Failure?
---@field transaction fun(self, statements: asyncpool.Statements|asyncpool.TransactionBody, options: asyncpool.JobOptions?): any, string?, asyncpool.Failure?
---@field run_script fun(self, script: string, options: asyncpool.JobOptions?): asyncpool.Counts?, string?, asyncpool.Failure?

---@alias asyncpool.SubmitStatement fun(self, sql: asyncpool.Sql, params: (asyncpool.Params|asyncpool.Callback)?, options: (asyncpool.QueryOptions|asyncpool.Callback)?, callback: asyncpool.Callback?): integer

---Each call queues a job, and returns its id for cancel(). The callback receives what the method of
---asyncpool.Runner returns. Without one, a failure is logged and passed to on_failure().
---@class asyncpool.Submitter
---@field query asyncpool.SubmitStatement
---@field single asyncpool.SubmitStatement
---@field scalar asyncpool.SubmitStatement
---@field insert asyncpool.SubmitStatement
---@field update asyncpool.SubmitStatement
---@field batch fun(self, statements: asyncpool.Statements, options: (asyncpool.JobOptions|asyncpool.Callback)?, callback: asyncpool.Callback?): integer
---@field transaction fun(self, statements: asyncpool.Statements|asyncpool.TransactionBody, options: (asyncpool.JobOptions|asyncpool.Callback)?, callback: asyncpool.Callback?): integer?
---@field run_script fun(self, script: string, options: (asyncpool.JobOptions|asyncpool.Callback)?, callback: asyncpool.Callback?): integer

-- luacheck: pop

-- These take SQL, parameters and options.
local STATEMENT_METHODS = { "query", "single", "scalar", "insert", "update" }
-- These take one argument and options.
local BUILDERS_BY_METHOD =
    { batch = job.build_list, transaction = job.build_list, run_script = job.build_script }

---Moves a callback that takes the place of the omitted options to its own position.
---@return table? options, function? callback
function runner.shift_callback(options, callback)
    if callback == nil and type(options) == "function" then
        return nil, options
    elseif callback ~= nil then
        errors.expect(callback, "function", "the callback")
    end
    return options, callback
end
local shift_callback = runner.shift_callback

---The same for omitted parameters.
---@return table? params, table? options, function? callback
function runner.shift_statement_callback(params, options, callback)
    if callback == nil and options == nil and type(params) == "function" then
        return nil, nil, params
    end
    return params, shift_callback(options, callback)
end
local shift_statement_callback = runner.shift_statement_callback

---Adds the methods of a Submitter to `class`.
---@param class table
---@param check fun(self): asyncpool.Dispatcher, asyncpool.Settings? Also returns the default settings.
function runner.add_submitting_methods(class, check)
    -- A rejection is raised, because a caller that relies on its callback checks no return value.
    local function submit(dispatcher, callback, handle, settings)
        local status, id = dispatcher:submit(callback, handle, settings)
        if status ~= errors.OK then
            errors.check(status)
        end
        return id
    end
    for _, method in ipairs(STATEMENT_METHODS) do
        class[method] = function(self, sql, params, options, callback)
            local dispatcher, defaults = check(self)
            params, options, callback = shift_statement_callback(params, options, callback)
            return submit(dispatcher, callback, job.build_query(method, defaults, sql, params, options))
        end
    end
    for method, build in pairs(BUILDERS_BY_METHOD) do
        class[method] = function(self, argument, options, callback)
            local dispatcher, defaults = check(self)
            options, callback = shift_callback(options, callback)
            return submit(dispatcher, callback, build(method, defaults, argument, options))
        end
    end
end

---Raises an error if a call that returns its result was given a callback.
function runner.reject_callback(options, extra)
    if extra ~= nil or type(options) == "function" then
        errors.raise("too many arguments: this call returns its result, and takes no callback")
    end
end

---Adds the methods of a Runner to `class`.
---@param class table
---@param check fun(self): asyncpool.Settings? Raises an error if the object cannot be used now.
---@param run fun(self, handle: any, settings: asyncpool.Settings?): any
function runner.add_returning_methods(class, check, run)
    local function check_call(self, options, extra)
        errors.expect_self(self, class)
        local defaults = check(self)
        runner.reject_callback(options, extra)
        return defaults
    end
    for _, method in ipairs(STATEMENT_METHODS) do
        class[method] = function(self, sql, params, options, extra)
            return run(self, job.build_query(method, check_call(self, options, extra), sql, params, options))
        end
    end
    for method, build in pairs(BUILDERS_BY_METHOD) do
        class[method] = function(self, argument, options, extra)
            return run(self, build(method, check_call(self, options, extra), argument, options))
        end
    end
end

---@param name string
---@return table
function runner.create_class(name)
    local class = { __name = name }
    class.__index = class
    return class
end

return runner
