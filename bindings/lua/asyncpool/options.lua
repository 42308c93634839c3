-- Opens the library's pool from a string or a table of options.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local values = require("asyncpool.values")

---Any option of docs/options.md by name. A list sets an option once for each of its items.
---@class asyncpool.Options: asyncpool.RowFormat
---@field url string? A URL, or any other string that open() accepts. Other options override it.
---@field password (string|fun(): string)? A function is called again after a denied login.
---@field [string] string|number|boolean|string[]

local function to_text(value, name)
    local kind = type(value)
    if kind == "boolean" then
        return value and "on" or "off"
    elseif kind == "number" then
        return values.format_integer(value) or tostring(value)
    elseif kind ~= "string" then
        errors.raise("%s must be a string, a number or a boolean, not %s", name, kind)
    elseif value:find("\0", 1, true) then
        errors.raise("%s contains a NUL character", name)
    end
    return value
end

-- A table is unordered, so the sources of several options are applied before the single options.
local PRECEDENCE = { defaults_file = 1, url = 2 }

local function compare_option_names(a, b)
    local rank_a, rank_b = PRECEDENCE[a] or math.huge, PRECEDENCE[b] or math.huge
    return rank_a < rank_b or (rank_a == rank_b and a < b)
end

local function to_list(value, name)
    if type(value) ~= "table" or (value[1] == nil and getmetatable(value)) then
        return { value }
    end
    local length = 0
    for _ in pairs(value) do
        length = length + 1
        if value[length] == nil then
            errors.raise("%s must be a list without nil items or named fields", name)
        end
    end
    return value
end

local IS_ROW_FORMAT_OPTION = { null_as_nil = true, booleans = true }

-- Returns the library's settings, and the row format, which only the binding uses.
local function to_settings(options)
    local names, settings, row_format = {}, {}, {}
    for name, value in pairs(options) do
        errors.expect(name, "string", "the name of an option")
        if IS_ROW_FORMAT_OPTION[name] then
            errors.expect(value, "boolean", name)
            row_format[name] = value
        else
            names[#names + 1] = to_text(name, "the name of an option")
        end
    end
    table.sort(names, compare_option_names)
    for _, name in ipairs(names) do
        local value = options[name]
        if name == "password" and type(value) == "function" then
            value = value()
            errors.expect(value, "string", "the password")
        end
        for _, item in ipairs(to_list(value, name)) do
            settings[#settings + 1] = { name = name, text = to_text(item, name) }
        end
    end
    return settings, row_format
end

local function apply_settings_and_open(handle, settings)
    for _, setting in ipairs(settings) do
        local status
        if setting.name == "url" then
            status = backend.options_parse(handle, setting.text)
        else
            status = backend.options_set(handle, setting.name, setting.text)
        end
        if status ~= errors.OK then
            return status
        end
    end
    return backend.open(handle)
end

---@param options string|asyncpool.Options
---@return integer status, any pool, asyncpool.RowFormat row_format
return function(options)
    if type(options) == "string" then
        options = { url = options }
    elseif type(options) ~= "table" then
        errors.raise("the options must be a string or a table, not %s", type(options))
    end
    local settings, row_format = to_settings(options)
    local handle = backend.options_new()
    local status, pool = apply_settings_and_open(handle, settings)
    backend.options_free(handle)
    return status, pool, row_format
end
