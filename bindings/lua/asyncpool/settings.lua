-- Validates the options of a job.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local values = require("asyncpool.values")

local raise = errors.raise

---@alias asyncpool.Key string|number|asyncpool.Typed|ffi.cdata*

---@class asyncpool.TransactionOptions: asyncpool.RowFormat
---@field timeout number? Seconds from submission within which a job must finish.
---@field label string? Shown in the slow query and failure entries of the log.
---@field owner any For Pool:drop_owner().

---@class asyncpool.JobOptions: asyncpool.TransactionOptions
---@field key asyncpool.Key? Jobs that share a key keep their order on any number of workers.
---@field second_key asyncpool.Key?
---@field binary boolean? Prepare even without parameters: large results arrive faster.

---@class asyncpool.StatementOptions: asyncpool.JobOptions
---@field expect_rows integer? With any other row count, the statement fails and is rolled back.

---@class asyncpool.QueryOptions: asyncpool.StatementOptions
---@field cursor boolean? Deliver a cursor, which creates rows on demand.

---A job's validated options, and the method that determines its result.
---@class asyncpool.Settings: asyncpool.QueryOptions
---@field method string?
---@field transaction boolean?
---@field open_transaction asyncpool.Transaction? The interactive transaction that it is part of.
---@field is_discardable boolean? If its owner is dropped, its failure is not reported.
---@field id integer? Set when a job with an owner is accepted.

local MAX_KEY = 2 ^ 53
local MAX_ROW_COUNT = 2 ^ 32 - 2

-- The library's keys are positive integers. Any other key is hashed from its text.
local function to_key(key, name)
    if type(key) == "number" and key >= 1 and key < MAX_KEY and key % 1 == 0 then
        return key
    end
    local text = type(key) == "string" and key
        or values.format_integer(key)
        or raise("%s must be an integer or a string", name)
    return backend.hash_key(text)
end

local function create_type_check(expected)
    return function(value, name)
        errors.expect(value, expected, name)
        return value
    end
end

local function to_row_count(count, name)
    if type(count) ~= "number" or count < 0 or count > MAX_ROW_COUNT or count % 1 ~= 0 then
        raise("%s must be an integer from 0 to %.0f", name, MAX_ROW_COUNT)
    end
    return count
end

local function extend(base, converters)
    return setmetatable(converters, { __index = base })
end

local to_flag = create_type_check("boolean")
local settings = { to_row_count = to_row_count }

-- The options that each kind of call accepts, with their converters.
settings.TRANSACTION = {
    timeout = errors.to_milliseconds,
    label = create_type_check("string"),
    null_as_nil = to_flag,
    booleans = to_flag,
    owner = function(owner)
        return owner
    end,
}
settings.STREAM = extend(settings.TRANSACTION, { binary = to_flag })
settings.JOB = extend(settings.STREAM, { key = to_key, second_key = to_key })
settings.LIST = extend(settings.JOB, { transaction = to_flag })
settings.STATEMENT = extend(settings.JOB, { expect_rows = to_row_count })
settings.QUERY = extend(settings.STATEMENT, { cursor = to_flag })

---@param target asyncpool.Settings
---@param converters table
---@param name any
---@param value any
function settings.set_option(target, converters, name, value)
    local convert = converters[name] or raise("%s is not an option of this call", tostring(name))
    target[name] = convert(value, name)
end

---@param target asyncpool.Settings
---@param converters table
---@param options table?
---@return asyncpool.Settings target
function settings.set_options(target, converters, options)
    if type(options) ~= "nil" then
        errors.expect(options, "table", "the options")
        for name, value in next, options do
            settings.set_option(target, converters, name, value)
        end
    end
    return target
end

return settings
