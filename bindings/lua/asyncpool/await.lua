-- Suspends a coroutine until poll() delivers a result.

local Dispatcher = require("asyncpool.dispatcher")
local errors = require("asyncpool.errors")
local shared = require("asyncpool.shared")

local await = {}

-- The token of the job that each coroutine last started to await.
local awaited_tokens = shared("awaited", function()
    return setmetatable({}, { __mode = "k" })
end)

-- On Lua 5.1, the coroutine on whose behalf each coroutine of await.pcall() runs.
local root_threads = shared("root_threads", function()
    return setmetatable({}, { __mode = "kv" })
end)

-- Another scheduler may resume the coroutine too; only the job's own token ends the wait.
local function suspend(token)
    while true do
        local resume_token, value, message, failure = coroutine.yield()
        if rawequal(resume_token, token) then
            return value, message, failure
        end
    end
end

-- False if the coroutine was closed or its yield failed, which Lua 5.1 and 5.2 cannot predict.
local function is_waiting(thread, token)
    local frame = awaited_tokens[thread] == token and debug.getinfo(thread, 1, "f")
    return frame and frame.func == suspend and coroutine.status(thread) == "suspended"
end

---Raises an error unless the pool is open and the running coroutine can be suspended.
---@param dispatcher asyncpool.Dispatcher
function await.check(dispatcher)
    dispatcher:check_open()
    local thread, is_main = coroutine.running()
    if not is_main and Dispatcher.polling_threads[thread] then
        errors.raise("await would suspend poll(): start a coroutine in the callback")
    ---@diagnostic disable-next-line: deprecated
    elseif not thread or is_main or (coroutine.isyieldable and not coroutine.isyieldable()) then
        errors.raise("await needs a coroutine that can yield")
    end
end

---Resumes a coroutine, and logs the error that ends it.
---@param dispatcher asyncpool.Dispatcher
---@param thread thread
function await.resume(dispatcher, thread, ...)
    local ok, error_value = coroutine.resume(thread, ...)
    if not ok then
        dispatcher:report_callback_error(debug.traceback(thread, tostring(error_value)))
    end
end

---Calls `start`, which is a method of the dispatcher, and returns the arguments of its callback.
---@param dispatcher asyncpool.Dispatcher
---@param start fun(dispatcher, callback, handle, settings): integer
---@param handle any
---@param settings asyncpool.Settings?
---@return any, string?, asyncpool.Failure?
function await.call(dispatcher, start, handle, settings)
    local thread, token = coroutine.running(), {}
    local root_thread = root_threads[thread] or thread
    local status = start(dispatcher, function(value, message, failure)
        if is_waiting(thread, token) then
            await.resume(dispatcher, root_thread, token, value, message, failure)
        elseif failure then
            dispatcher:report_unhandled_failure(failure)
        end
    end, handle, settings)
    if status ~= errors.OK then
        return errors.return_rejection(status)
    end
    awaited_tokens[thread] = token
    return suspend(token)
end

---A pcall() across which the coroutine can yield.
---@type fun(action: function, ...): boolean, ...
await.pcall = pcall
if _VERSION == "Lua 5.1" and not jit then
    local function forward_yields(thread, ok, ...)
        if not ok or coroutine.status(thread) == "dead" then
            return ok, ...
        end
        return forward_yields(thread, coroutine.resume(thread, coroutine.yield(...)))
    end
    function await.pcall(action, ...)
        local thread, parent = coroutine.create(action), coroutine.running()
        root_threads[thread] = root_threads[parent] or parent
        return forward_yields(thread, coroutine.resume(thread, ...))
    end
end

return await
