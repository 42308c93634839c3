-- SQL values without a native Lua type, and parameter validation.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local header = require("asyncpool.header")
local shared = require("asyncpool.shared")

local TYPE = header.get_constants("TYPE")

---A parameter with an explicit SQL type.
---@class asyncpool.Typed
---@field type "integer"|"double"|"decimal"|"blob" The function that created it from `value`.
---@field value string|number
---@field package kind integer Its ASYNCPOOL_TYPE, for the back end.

---@class asyncpool.Null
---@alias asyncpool.Value number|string|asyncpool.Null
---@alias asyncpool.Param asyncpool.Value|boolean|asyncpool.Typed|ffi.cdata*

local Typed = shared("typed", function()
    return { __name = "asyncpool.typed" }
end)

local values = {}

---SQL NULL, as a parameter and in a row. It is a userdata because serializers would write a table
---as an empty array or object, and a deep copy would duplicate it.
---@type asyncpool.Null
values.null = shared("null", function()
    local null = backend.new_userdata()
    debug.setmetatable(null, {
        __name = "asyncpool.null",
        __tostring = function()
            return "NULL"
        end,
        __tojson = function() -- dkjson's hook
            return "null"
        end,
        __newindex = function()
            error("asyncpool: null cannot be changed", 2)
        end,
    })
    return null
end)
local null = values.null

local function create_typed(name, kind, value)
    return setmetatable({ type = name, kind = kind, value = value }, Typed)
end

---Formats an integer in decimal; returns nil for any other value.
---@param value any
---@return string?
function values.format_integer(value)
    if type(value) == "number" and value % 1 == 0 then
        ---@diagnostic disable-next-line: deprecated
        local is_integer = math.type and math.type(value) == "integer"
        return (is_integer and "%d" or "%.0f"):format(value == 0 and 0 or value)
    elseif type(value) == "cdata" and backend.is_integer(value) then
        return tostring(value):match("^%-?%d+")
    elseif getmetatable(value) == Typed and value.type == "integer" then
        return value.value
    end
end

local LIMITS = { ["-"] = "9223372036854775808", [""] = "18446744073709551615" }
local MAX_SIGNED = "9223372036854775807"

local function is_at_most(digits, limit)
    return #digits < #limit or (#digits == #limit and digits <= limit)
end

---A signed or unsigned 64-bit integer. Accepts the digit string that a row contains for an integer
---that Lua cannot represent.
---@param value string|number
---@return asyncpool.Typed
function values.integer(value)
    local text = type(value) == "string" and value or values.format_integer(value) or ""
    local sign, digits = text:match("^(%-?)(%d+)$")
    digits = digits and (digits:match("[1-9]%d*") or "0")
    if not (digits and is_at_most(digits, LIMITS[sign])) then
        errors.raise("integer() takes an integer from -2^63 to 2^64-1, or its digits")
    end
    local is_signed = sign == "-" or is_at_most(digits, MAX_SIGNED)
    return create_typed("integer", is_signed and TYPE.int or TYPE.uint, sign .. digits)
end

---A DOUBLE. Without this wrapper, a number with an integral value is sent as an integer.
---@param number number
---@return asyncpool.Typed
function values.double(number)
    errors.expect(number, "number", "the argument of double()")
    return create_typed("double", TYPE.double, number)
end

---A DECIMAL, from its digits.
---@param digits string
---@return asyncpool.Typed
function values.decimal(digits)
    errors.expect(digits, "string", "the argument of decimal()")
    return create_typed("decimal", TYPE.decimal, digits)
end

---Bytes that have no character set.
---@param bytes string
---@return asyncpool.Typed
function values.blob(bytes)
    errors.expect(bytes, "string", "the argument of blob()")
    return create_typed("blob", TYPE.blob, bytes)
end

---Converts a parameter of a failed job back to a value that is sent with the same SQL type.
---@param kind integer
---@param value any
---@return asyncpool.Param
function values.restore(kind, value)
    if kind == TYPE.blob then
        return values.blob(value)
    elseif kind == TYPE.decimal then
        return values.decimal(value)
    elseif kind == TYPE.double and value % 1 == 0 then
        return values.double(value)
    elseif (kind == TYPE.int or kind == TYPE.uint) and type(value) == "string" then
        return values.integer(value)
    end
    return value
end

---Whether a value can fill a placeholder.
---@param value any
---@return boolean
function values.is_param(value)
    local kind = type(value)
    return kind == "number"
        or kind == "string"
        or kind == "boolean"
        or rawequal(value, null)
        or getmetatable(value) == Typed
        or (kind == "cdata" and backend.is_integer(value))
end

return values
