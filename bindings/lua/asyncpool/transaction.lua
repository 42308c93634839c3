-- Interactive transactions: an object with callbacks, and a function that runs in a coroutine.

local await = require("asyncpool.await")
local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local job = require("asyncpool.job")
local job_settings = require("asyncpool.settings")
local lifetime = require("asyncpool.lifetime")
local runner = require("asyncpool.runner")

local unpack = table.unpack or unpack
local transaction = {}

---Its jobs run in order, on a connection of its own. If one fails, it is rolled back and its later
---jobs fail too. close() rolls it back.
---@class asyncpool.Transaction: asyncpool.Submitter, asyncpool.Owner
---@field package dispatcher asyncpool.Dispatcher
---@field package defaults asyncpool.Settings
---@field has_unbuilt_job boolean? Set by each call, and cleared once its job has been built.
local Transaction = lifetime.create_class("transaction", backend.transaction_free)

local function check_transaction(self)
    lifetime.get_handle(self, Transaction)
    self.dispatcher:check_open()
    if self.has_unbuilt_job then
        -- The previous call raised an error. The library rejects an empty job and rolls back, so
        -- the transaction cannot commit without that call's statement.
        local handle = backend.job_new()
        backend.job_set_transaction(handle, self.handle)
        self.dispatcher:submit(nil, handle)
    end
    self.has_unbuilt_job = true
    return self.dispatcher, self.defaults
end

runner.add_submitting_methods(Transaction, check_transaction)
Transaction.transaction, Transaction.run_script = nil, nil

-- A COMMIT that has been submitted still runs after its owner is dropped, so its failure is reported.
local function build_end(self, sql)
    local handle, settings = job.build_query("finish", self.defaults, sql)
    settings.is_discardable = sql ~= "COMMIT"
    return handle, settings
end

local function submit_end(self, sql, callback)
    local dispatcher = check_transaction(self)
    if callback ~= nil then
        errors.expect(callback, "function", "the callback")
    end
    local status = dispatcher:submit(callback, build_end(self, sql))
    self:close()
    errors.check(status)
end

---Commits after the jobs submitted so far. The callback receives true, or the first failure.
---@param callback asyncpool.Callback?
function Transaction:commit(callback)
    submit_end(self, "COMMIT", callback)
end

---@param callback asyncpool.Callback? Called once the locks are released.
function Transaction:rollback(callback)
    submit_end(self, "ROLLBACK", callback)
end

---@param dispatcher asyncpool.Dispatcher
---@param options asyncpool.TransactionOptions?
---@return asyncpool.Transaction
function transaction.begin(dispatcher, options)
    local defaults = job_settings.set_options({ is_discardable = true }, job_settings.TRANSACTION, options)
    local status, handle = backend.begin_transaction(dispatcher.handle)
    errors.check(status)
    local self = lifetime.create_owner(Transaction, handle)
    self.dispatcher, self.defaults, defaults.open_transaction = dispatcher, defaults, self
    dispatcher:register_resource(self, defaults.owner)
    return self
end

---Its calls suspend the coroutine, and raise an error if they fail.
---@class asyncpool.TransactionScope: asyncpool.Runner
---@field package open_transaction asyncpool.Transaction? Nil once its function has returned.
---@field package failure asyncpool.Failure? The first.
local Scope = runner.create_class("transaction")

---Returns false, or nil and a reason, to roll back. It runs again after a deadlock or a lost
---connection.
---@alias asyncpool.TransactionBody fun(transaction: asyncpool.TransactionScope): ...

runner.add_returning_methods(Scope, function(self)
    local dispatcher, defaults =
        check_transaction(self.open_transaction or errors.raise("the transaction's function has returned"))
    await.check(dispatcher)
    return defaults
end, function(self, handle, settings)
    local dispatcher = self.open_transaction.dispatcher
    local value, message, failure = await.call(dispatcher, dispatcher.submit, handle, settings)
    if failure then
        self.failure = self.failure or failure
        errors.raise("%s: %s", failure.status, message)
    end
    return value
end)
Scope.transaction, Scope.run_script = nil, nil

local function pack(...)
    return { n = select("#", ...), ... }
end

-- Returns the body's results after pcall()'s status, and the failure of the transaction.
local function run_attempt(self, body)
    local scope = setmetatable({ open_transaction = self }, Scope)
    local results = pack(await.pcall(body, scope))
    scope.open_transaction = nil
    if scope.failure or not results[1] then
        self.has_unbuilt_job = false
        return results, scope.failure
    elseif results[2] == nil and results[3] ~= nil then
        -- Lua's convention for a failure. An outcome of nil is reserved for a failed statement.
        results[2] = false
    end
    local dispatcher, sql = check_transaction(self), results[2] == false and "ROLLBACK" or "COMMIT"
    local _, _, failure = await.call(dispatcher, dispatcher.submit, build_end(self, sql))
    return results, failure
end

-- Returns pcall()'s status for the body, and then its error or the outcome of the transaction.
local function run_attempts(self, body)
    local results, failure
    repeat
        results, failure = run_attempt(self, body)
    until not (failure and self.handle and backend.transaction_restart(self.handle))
    self:close()
    if failure then
        return true, nil, failure.message, failure
    elseif results[1] and results[2] == nil then
        results[2], results.n = true, math.max(results.n, 2)
    end
    return unpack(results, 1, results.n)
end

local function unwrap_outcome(ok, ...)
    if not ok then
        error((...), 0)
    end
    local value, _, failure = ...
    if value == nil then
        return errors.return_failure(failure)
    end
    return ...
end

---Runs `body` in the calling coroutine, and returns the outcome.
---@param dispatcher asyncpool.Dispatcher
---@param body asyncpool.TransactionBody
---@param options asyncpool.TransactionOptions?
function transaction.await_function(dispatcher, body, options)
    return unwrap_outcome(run_attempts(transaction.begin(dispatcher, options), body))
end

---Runs `body` in a new coroutine, and passes the outcome to `callback`.
---@param dispatcher asyncpool.Dispatcher
---@param body asyncpool.TransactionBody
---@param options asyncpool.TransactionOptions?
---@param callback function?
function transaction.start_function(dispatcher, body, options, callback)
    local self = transaction.begin(dispatcher, options)
    local function report_outcome(ok, ...)
        local value, _, failure = ...
        if not ok then
            dispatcher:report_callback_error(value)
            failure = { status = "rolled_back", errno = 0, sqlstate = "HY000", message = tostring(value) }
            return callback and callback(nil, failure.message, failure)
        elseif callback then
            callback(...)
        elseif value == nil then
            dispatcher:report_unhandled_failure(failure)
        end
    end
    await.resume(
        dispatcher,
        coroutine.create(function()
            report_outcome(run_attempts(self, body))
        end)
    )
end

return transaction
