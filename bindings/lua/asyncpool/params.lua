-- Validates a statement's parameters, and converts names and lists to the values of the C API.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local header = require("asyncpool.header")
local values = require("asyncpool.values")

local TYPE = header.get_constants("TYPE")
local is_param = values.is_param

local MAX_PARAM_COUNT = 65535

---A list for `IN (?)`, or a list of rows for `VALUES ?`.
---@alias asyncpool.List (asyncpool.Param|asyncpool.Param[])[]

---By position, where a nil or missing item is NULL, or by name.
---@alias asyncpool.Params table<integer|string, (asyncpool.Param|asyncpool.List)?>

local params = { NONE = {} }

---@param statement_index integer? Its index in a list of statements.
---@return string
function params.format_prefix(statement_index)
    return statement_index and ("statement %d: "):format(statement_index) or ""
end

local function raise_for_statement(statement_index, format, ...)
    errors.raise("%s" .. format, params.format_prefix(statement_index), ...)
end

local function is_index(key)
    return type(key) == "number" and key >= 1 and key % 1 == 0
end

---The highest index of a table, where `#` may stop at a nil, and one of its other keys. With
---`is_packed`, a field `n` is the length, as table.pack() stores it.
---@param items table
---@param is_packed boolean
---@return integer length, any other_key
function params.measure_list(items, is_packed)
    local length, other_key = 0, nil
    for key, value in next, items do
        if is_index(key) then
            length = key > length and key or length
        elseif key == "n" and is_packed and (value == 0 or is_index(value)) then
            length = value > length and value or length
        else
            other_key = key
        end
    end
    return length, other_key
end
local measure_list = params.measure_list

-- An approximate LRU cache of placeholder counts by SQL. When the current generation is full it
-- replaces the previous one, so only entries that were unused for a whole generation are evicted.
local GENERATION_SIZE, MAX_CACHED_SQL_BYTES = 1024, 4096
local cached_counts, previous_counts, cached_count_size = {}, {}, 0

---The number of `?` placeholders, or -1 if only the server can determine it.
---@param sql string
---@return integer
function params.count_placeholders(sql)
    local count = cached_counts[sql]
    if count then
        return count
    elseif not sql:find("?", 1, true) then
        return 0
    end
    count = previous_counts[sql] or backend.count_placeholders(sql)
    if #sql <= MAX_CACHED_SQL_BYTES then
        if cached_count_size == GENERATION_SIZE then
            cached_counts, previous_counts, cached_count_size = {}, cached_counts, 0
        end
        cached_counts[sql], cached_count_size = count, cached_count_size + 1
    end
    return count
end

-- Returns the length, or nil and the reason why `list` is not a list.
local function get_list_length(list)
    if type(list) ~= "table" then
        return nil, ("a %s value"):format(type(list))
    end
    local length, other_key = measure_list(list, true)
    local metatable = getmetatable(list)
    if other_key ~= nil then
        return nil, ("a table with the field %s, not a list"):format(tostring(other_key))
    elseif length == 0 and metatable and (type(metatable) ~= "table" or metatable.__index) then
        -- As an empty list, it would make NOT IN match every row.
        return nil, "a proxy table, not a list"
    elseif length > MAX_PARAM_COUNT then
        return nil, ("a list of more than %d values"):format(MAX_PARAM_COUNT)
    end
    return length
end

-- `items` keeps alive the strings and the rows that the array points to.
local function create_list_value(items, length)
    local array = backend.create_values(items, length, values.null)
    return { kind = TYPE.list, value = array, length = length, items = items }
end

local function convert_row(row, length)
    for index = 1, length do
        local value = rawget(row, index)
        if type(value) ~= "nil" and not is_param(value) then
            return nil, ("a list that contains a %s value"):format(type(value))
        end
    end
    return create_list_value(row, length)
end

-- Returns the back end's form of a list of values or of rows, or nil and what else it is.
local function convert_list(list)
    local length, problem = get_list_length(list)
    if not length then
        return nil, problem
    elseif type(list[1]) ~= "table" or is_param(list[1]) then
        return convert_row(list, length)
    end
    -- A table does not store trailing nils, so the longest row determines the length.
    local rows, row_length = {}, 0
    for index = 1, length do
        local row = rawget(list, index)
        local own_length = not is_param(row) and get_list_length(row)
        if not own_length then
            return nil, ("a list whose row %d is not a list"):format(index)
        end
        row_length = math.max(row_length, own_length)
    end
    for index = 1, length do
        rows[index], problem = convert_row(list[index], row_length)
        if problem then
            return nil, problem
        end
    end
    return create_list_value(rows, length)
end

local function convert_param(param, name, statement_index)
    if type(param) == "nil" or is_param(param) then
        return param
    end
    local list, problem = convert_list(param)
    return list or raise_for_statement(statement_index, "parameter %s is %s", name, problem)
end

local name_values = setmetatable({}, { __mode = "v" })

local function convert_named(sql, named, statement_index)
    local items, count = {}, 0
    for name, param in next, named do
        if type(name) ~= "string" then
            raise_for_statement(
                statement_index,
                "the parameters have the field %s, which is not a name",
                tostring(name)
            )
        end
        -- The table may be an object with other fields, whose values need not be parameters.
        if is_param(param) or sql:find("[:@]" .. name:gsub("^[:@]", ""):gsub("%W", "%%%0") .. "%f[^%w_]") then
            local name_value = name_values[name] or { kind = TYPE.name, value = name }
            name_values[name] = name_value
            items[count + 1], items[count + 2] = name_value, convert_param(param, name, statement_index)
            count = count + 2
        end
    end
    return items, 1, count
end

---Returns a table and the range of it that backend.job_add() takes.
---@param sql string
---@param expected_count integer That of the `?` placeholders, or -1.
---@param given asyncpool.Params
---@param first integer 1, or 2 for an item of a list of statements, whose fields are ignored.
---@param statement_index integer? For error messages.
---@return table items, integer first, integer last
function params.convert(sql, expected_count, given, first, statement_index)
    local last, other_key = measure_list(given, expected_count ~= 0 or first > 1)
    if other_key ~= nil and first == 1 then
        if last == 0 and expected_count <= 0 and sql:find("[:@]") then
            return convert_named(sql, given, statement_index)
        elseif other_key ~= "n" or given.n ~= last then
            raise_for_statement(
                statement_index,
                "the parameters have the field %s, but %s; options are a separate argument",
                tostring(other_key),
                last > 0 and "also positional values" or "the SQL does not take parameters by name"
            )
        end
    end
    last = math.max(last, first - 1)
    -- A table does not store trailing nils. A proxy table is not padded, because __index is ignored.
    if given ~= params.NONE and not getmetatable(given) then
        last = math.max(last, first + expected_count - 1)
    end
    local param_count = last - first + 1
    if param_count > MAX_PARAM_COUNT then
        raise_for_statement(statement_index, "there are more than %d parameters", MAX_PARAM_COUNT)
    elseif param_count ~= expected_count and expected_count >= 0 then
        raise_for_statement(
            statement_index,
            "the SQL takes %d parameter(s), not %d",
            expected_count,
            param_count
        )
    end
    for index = first, last do
        local param = rawget(given, index)
        if type(param) ~= "nil" and not is_param(param) then
            local items = {}
            for position = 1, param_count do
                items[position] =
                    convert_param(rawget(given, first + position - 1), position, statement_index)
            end
            return items, 1, param_count
        end
    end
    return given, first, last
end

return params
