-- Column descriptions, cached for all result sets with the same columns.

local backend = require("asyncpool.backend")
local header = require("asyncpool.header")

local _, TYPE_NAMES = header.get_constants("TYPE")
local MYSQL_TYPE_TINY, MYSQL_TYPE_BIT = 1, 16

---@class asyncpool.Column
---@field key string The key of its cells in a row: its name, with a suffix if that is a duplicate.
---@field name string
---@field table string
---@field type "int"|"uint"|"double"|"float"|"decimal"|"text"|"blob"|"date"|"datetime"|"time"|"null"

---Also serves as the metatable of a result whose counts are all 0.
---@class asyncpool.Layout
---@field keys string[]
---@field boolean_keys string[] The keys of the TINYINT(1) and BIT(1) columns.
---@field columns asyncpool.Column[]
---@field __index table

local function read_layout(result)
    local columns, keys, column_names, used_keys = {}, {}, {}, {}
    local is_boolean, boolean_keys = {}, {}
    for index = 1, backend.result_column_count(result) do
        local name, table_name, kind, mysql_type, length = backend.result_column(result, index - 1)
        columns[index] = { name = name, table = table_name, type = TYPE_NAMES[kind] }
        column_names[name] = true
        is_boolean[index] = length == 1 and (mysql_type == MYSQL_TYPE_TINY or mysql_type == MYSQL_TYPE_BIT)
    end
    for index, column in ipairs(columns) do
        local key = column.name
        while used_keys[key] or (key ~= column.name and column_names[key]) do
            key = key .. "_" .. index
        end
        column.key, keys[index], used_keys[key] = key, key, true
        if is_boolean[index] then
            boolean_keys[#boolean_keys + 1] = key
        end
    end
    return {
        keys = keys,
        boolean_keys = boolean_keys,
        columns = columns,
        __index = { columns = columns, affected_rows = 0, insert_id = 0, warning_count = 0 },
    }
end

local layout_cache = setmetatable({}, { __mode = "v" })

---Returns the layout and the row count of the result's current set.
---@param result any
---@return asyncpool.Layout, integer
return function(result)
    local id, row_count = backend.result_set(result)
    local layout = layout_cache[id]
    if not layout then
        layout = read_layout(result)
        layout_cache[id] = layout
    end
    return layout, row_count
end
