-- Raises errors for invalid input, and reports calls that the library rejected.

local backend = require("asyncpool.backend")
local header = require("asyncpool.header")

local STATUS, STATUS_NAMES = header.get_constants("ERR")
local BINDING_SOURCE_PREFIX = debug.getinfo(1, "S").source:gsub("errors%.lua$", "")

local errors = { OK = 0, STATUS = STATUS, STATUS_NAMES = STATUS_NAMES }

local function is_binding_frame(frame)
    return frame.what == "tail" or frame.source:sub(1, #BINDING_SOURCE_PREFIX) == BINDING_SOURCE_PREFIX
end

---Raises an error at the line that called into the binding.
---@param format string
---@param ... any
function errors.raise(format, ...)
    local level = 1
    repeat
        level = level + 1
        local frame = debug.getinfo(level, "S")
    until not (frame and is_binding_frame(frame))
    error("asyncpool: " .. format:format(...), level)
end

---@param value any
---@param expected type
---@param name string
function errors.expect(value, expected, name)
    if type(value) ~= expected then
        errors.raise("%s must be a %s, not %s", name, expected, type(value))
    end
end

---Detects `object.method()` written instead of `object:method()`.
---@param self any
---@param class table
function errors.expect_self(self, class)
    if getmetatable(self) ~= class then
        errors.raise("self is not a %s: call the method with a colon", class.__name)
    end
end

---Raises the library's last error unless `status` is OK.
---@param status integer
function errors.check(status)
    if status ~= errors.OK then
        errors.raise("%s: %s", STATUS_NAMES[status], (backend.last_error()))
    end
end

local USAGE_ERRORS = { argument = true, option = true, misuse = true, forked = true }

---Returns `nil, message, failure`, or raises an error if the failure is a usage error.
---@param failure asyncpool.Failure
---@return nil, string, asyncpool.Failure
function errors.return_failure(failure)
    if USAGE_ERRORS[failure.status] then
        errors.raise("%s: %s", failure.status, failure.message)
    end
    return nil, failure.message, failure
end

---Like errors.return_failure(), for a call that the library has just rejected.
---@param status integer
---@return nil, string, asyncpool.Failure
function errors.return_rejection(status)
    local message, errno = backend.last_error()
    return errors.return_failure({
        status = STATUS_NAMES[status],
        errno = errno,
        sqlstate = "HY000",
        message = message,
    })
end

local MAX_MILLISECONDS = 2 ^ 32 - 1

---@param seconds any
---@param name string
function errors.expect_seconds(seconds, name)
    errors.expect(seconds, "number", name)
    if seconds < 0 or seconds ~= seconds then
        errors.raise("%s must be 0 or more seconds", name)
    end
end

---Converts a timeout to the library's format, where 0 means no limit.
---@param seconds number?
---@return integer
function errors.to_milliseconds(seconds)
    if seconds == nil then
        return 0
    end
    errors.expect_seconds(seconds, "timeout")
    return math.max(1, math.ceil(math.min(seconds * 1000, MAX_MILLISECONDS)))
end

return errors
