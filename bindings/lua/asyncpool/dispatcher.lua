-- Pulls a pool's completions and log entries from the library, and passes them to Lua code. The
-- library never calls Lua, so no Lua error can unwind through it.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local header = require("asyncpool.header")
local job = require("asyncpool.job")
local password = require("asyncpool.password")
local result = require("asyncpool.result")
local shared = require("asyncpool.shared")

local _, LEVEL_NAMES = header.get_constants("LOG")
local _, EVENT_NAMES = header.get_constants("EVENT")
local OK, STATUS = errors.OK, errors.STATUS

local PULL_CAPACITY = 256
local NO_CALLBACK = 0 -- the ticket of a job without a callback
local CLOSE_STEP_MS = 1

---@class asyncpool.LogEntry
---@field level "info"|"warning"|"error"
---@field event string "job_failed", "slow_query", "callback_error" and so on; see docs/lua.md.
---@field message string
---@field status string? The status of the error that caused the entry.
---@field errno integer?

---@alias asyncpool.Callback fun(result: any, message: string?, failure: asyncpool.Failure?)

---@class asyncpool.Dispatcher
---@field handle any Nil once the pool is closed.
---@field row_format asyncpool.RowFormat The default for its jobs.
---@field callbacks table<integer, asyncpool.Callback> By ticket.
---@field settings table<integer, asyncpool.Settings> By ticket.
---@field resources table<asyncpool.Owner, true> The transactions and streams that have an owner.
---@field last_ticket integer
---@field pending_count integer The number of tickets whose jobs have not been delivered.
---@field pulled any[] Each completion's ticket and result, interleaved.
---@field pulled_count integer
---@field delivered_count integer
---@field is_polling boolean
---@field finalizer any
---@field log_handler fun(entry: asyncpool.LogEntry)?
---@field password_provider (fun(): string)?
---@field failure_handler fun(failure: asyncpool.Failure)?
local Dispatcher = {}
Dispatcher.__index = Dispatcher

---The coroutines that are inside a poll, of any pool.
---@type table<thread, true>
Dispatcher.polling_threads = shared("polling_threads", function()
    return setmetatable({}, { __mode = "k" })
end)

---@param handle any
---@param row_format asyncpool.RowFormat
---@return asyncpool.Dispatcher
function Dispatcher.new(handle, row_format)
    return setmetatable({
        handle = handle,
        row_format = row_format,
        callbacks = {},
        settings = {},
        resources = setmetatable({}, { __mode = "k" }),
        last_ticket = NO_CALLBACK,
        pending_count = 0,
        pulled = {},
        pulled_count = 0,
        delivered_count = 0,
        is_polling = false,
    }, Dispatcher)
end

function Dispatcher:check_open()
    if not self.handle then
        errors.raise("the pool is closed")
    end
end

local function format_traceback(error_value)
    return debug.traceback(tostring(error_value), 2)
end

local call_protected = function(action, a, b, c)
    return xpcall(action, format_traceback, a, b, c)
end
if _VERSION == "Lua 5.1" and not jit then
    call_protected = function(action, a, b, c)
        return xpcall(function()
            return action(a, b, c)
        end, format_traceback)
    end
end

local function write_to_stderr(entry)
    if entry.level ~= "info" or entry.event == "close_progress" then
        io.stderr:write("asyncpool: ", entry.level, ": ", entry.message, "\n")
    end
end

---@param entry asyncpool.LogEntry
function Dispatcher:write_log(entry)
    local ok, error_value = call_protected(self.log_handler or write_to_stderr, entry)
    if not ok then
        write_to_stderr(entry)
        write_to_stderr({ level = "error", message = "the log handler failed: " .. tostring(error_value) })
    end
end

---@param error_value any An error with its traceback.
function Dispatcher:report_callback_error(error_value)
    self:write_log({ level = "error", event = "callback_error", message = tostring(error_value) })
end

---Reports the failure of a job that has no callback or coroutine, or no longer has one.
---@param failure asyncpool.Failure
---@param is_logged boolean? Whether the library has logged it.
function Dispatcher:report_unhandled_failure(failure, is_logged)
    if not is_logged then
        -- The server's message is omitted, because it may contain a parameter value.
        self:write_log({
            level = "error",
            event = "job_failed",
            message = ("a job%s failed without a callback for its failure: %s, error %d"):format(
                failure.label and (" with the label %q"):format(failure.label) or "",
                failure.status,
                failure.errno
            ),
            status = failure.status,
            errno = failure.errno,
        })
    end
    if self.failure_handler then
        self.failure_handler(failure)
    end
end

local function allocate_ticket(self)
    self.last_ticket = self.last_ticket + 1
    return self.last_ticket
end

local function register_callback(self, ticket, callback, settings)
    self.callbacks[ticket] = callback
    self.pending_count = self.pending_count + 1
    if settings then
        self.settings[ticket] = settings
    end
end

---Queues a job and releases its handle. Returns the library's status and the job's id.
---@param callback asyncpool.Callback?
---@param handle any
---@param settings asyncpool.Settings?
---@return integer, integer
function Dispatcher:submit(callback, handle, settings)
    if not callback and settings and settings.open_transaction then
        -- The library would report it without its label.
        callback = function(_, _, failure)
            return failure and self:report_unhandled_failure(failure)
        end
    end
    local ticket = callback and allocate_ticket(self) or NO_CALLBACK
    local status, id = backend.submit(self.handle, handle, ticket)
    job.release(handle)
    if callback and status == OK then
        register_callback(self, ticket, callback, settings)
        if settings and settings.owner ~= nil then
            settings.id = id
        end
    end
    return status, id
end

---Requests the next result of a stream. Returns the library's status.
---@param callback asyncpool.Callback
---@param stream any
---@param settings asyncpool.Settings
---@return integer
function Dispatcher:request_chunk(callback, stream, settings)
    local ticket = allocate_ticket(self)
    local status = backend.stream_request(stream, ticket)
    if status == OK then
        register_callback(self, ticket, callback, settings)
    end
    return status
end

local function deliver(self, ticket, handle)
    local callback, settings = self.callbacks[ticket], self.settings[ticket]
    if settings then
        self.settings[ticket] = nil
    end
    if callback then
        self.callbacks[ticket] = nil
        callback(result.read(handle, settings, self.row_format))
    else
        local failure = result.read_failure(handle, self.row_format)
        if failure then
            self:report_unhandled_failure(failure, ticket == NO_CALLBACK)
        end
    end
end

-- The position is stored in `self`, so that an error raised by a debug hook loses no later job.
local function deliver_pulled(self)
    local pulled, first = self.pulled, self.delivered_count + 1
    for index = first, self.pulled_count do
        local ticket, handle = pulled[2 * index - 1], pulled[2 * index]
        self.delivered_count = index
        if ticket ~= NO_CALLBACK then
            self.pending_count = self.pending_count - 1
        end
        local ok, error_value = call_protected(deliver, self, ticket, handle)
        backend.result_free(handle)
        if not ok then
            self:report_callback_error(error_value)
        end
    end
    return self.pulled_count - first + 1
end

local function deliver_all(self, deadline)
    -- With a deadline, pull one at a time: the library's descriptor must stay readable while
    -- undelivered results remain.
    local capacity = deadline and 1 or PULL_CAPACITY
    -- Bounds the call when callbacks keep submitting jobs.
    local max_count = self.pending_count + PULL_CAPACITY
    local count = deliver_pulled(self)
    repeat
        self.pulled_count, self.delivered_count = backend.pull(self.handle, self.pulled, capacity), 0
        count = count + deliver_pulled(self)
    until self.pulled_count < capacity or count >= max_count or (deadline and backend.clock() >= deadline)

    repeat
        local level, event, status, errno, message = backend.next_log(self.handle)
        if level then
            self:write_log({
                level = LEVEL_NAMES[level],
                event = EVENT_NAMES[event],
                message = message,
                status = errors.STATUS_NAMES[status],
                errno = status ~= OK and errno or nil,
            })
            if self.password_provider and password.is_denial_entry(EVENT_NAMES[event], errno) then
                local ok, error_value = call_protected(password.refresh, self)
                if not ok then
                    self:report_callback_error(error_value)
                end
            end
        end
    until not level or (deadline and backend.clock() >= deadline)
    return count
end

-- A yield in a callback would suspend the poll, possibly forever. No Lua can yield across gsub.
local function pcall_without_yield(action, self, deadline)
    local ok, outcome
    local _ = string.gsub("x", "x", function()
        ok, outcome = pcall(action, self, deadline)
    end)
    return ok, outcome
end

-- Runs `action` with the pool marked as polling, so that callbacks cannot call poll() or close().
local function run_with_poll_guard(self, action, deadline)
    if self.is_polling then
        errors.raise("poll() and close() cannot be called from a callback or handler of the same pool")
    end
    local threads, thread = Dispatcher.polling_threads, coroutine.running() or self
    local was_polling = threads[thread]
    self.is_polling, threads[thread] = true, true
    local ok, outcome = pcall_without_yield(action, self, deadline)
    self.is_polling, threads[thread] = false, was_polling
    if not ok then
        error(outcome, 0)
    end
    return outcome
end

---@param budget number?
---@return integer
function Dispatcher:poll(budget)
    return run_with_poll_guard(self, deliver_all, budget and backend.clock() + budget)
end

local function drain_and_close(self, deadline)
    deliver_all(self)
    while backend.advance_close(self.handle) == STATUS.not_ready do
        if deadline and backend.clock() >= deadline then
            break
        end
        backend.wait(self.handle, CLOSE_STEP_MS)
        deliver_all(self)
    end
    local remaining_seconds = deadline and math.max(0, deadline - backend.clock())
    local status = backend.shutdown(self.handle, errors.to_milliseconds(remaining_seconds))
    local message, errno = backend.last_error()
    repeat
    until deliver_all(self) == 0
    local handle = self.handle
    self.handle = nil
    backend.close(handle)
    if status ~= OK then
        return { status = errors.STATUS_NAMES[status], errno = errno, sqlstate = "HY000", message = message }
    end
end

---Drains the queue and frees the pool.
---@param timeout number?
---@return asyncpool.Failure? failure Set if some jobs did not finish.
function Dispatcher:close(timeout)
    return run_with_poll_guard(self, drain_and_close, timeout and backend.clock() + timeout)
end

---Closes a pool that was garbage-collected, without running its callbacks or handlers.
function Dispatcher:close_without_callbacks()
    if self.handle then
        self.callbacks, self.log_handler, self.failure_handler, self.password_provider = {}, nil, nil, nil
        self.is_polling = false
        self:close()
    end
end

---Makes drop_owner() close a transaction or a stream.
---@param resource asyncpool.Owner
---@param owner any
function Dispatcher:register_resource(resource, owner)
    if owner ~= nil then
        resource.owner, self.resources[resource] = owner, true
    end
end

local function discard_result() end

---@param owner any
---@return integer
function Dispatcher:drop_owner(owner)
    local count = 0
    for ticket, settings in pairs(self.settings) do
        if rawequal(settings.owner, owner) then
            self.callbacks[ticket], self.settings[ticket] =
                settings.is_discardable and discard_result or nil, nil
            count = count + 1
            -- A withdrawn job never completes.
            if
                settings.id
                and not settings.open_transaction
                and backend.withdraw_read(self.handle, settings.id)
            then
                self.pending_count = self.pending_count - 1
            end
        end
    end
    for resource in pairs(self.resources) do
        if rawequal(resource.owner, owner) then
            self.resources[resource] = nil
            resource:close()
        end
    end
    return count
end

return Dispatcher
