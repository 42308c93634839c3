-- Creates the rows of a result set, in the format that the options select.

local backend = require("asyncpool.backend")
local null = require("asyncpool.values").null

---@class asyncpool.RowFormat
---@field null_as_nil boolean? Return NULL as nil instead of asyncpool.null.
---@field booleans boolean? Return TINYINT(1) and BIT(1) as booleans instead of numbers.

local rows = {}

local function get_null_value(format)
    return not format.null_as_nil and null or nil
end

local function convert_booleans(row, keys)
    for index = 1, #keys do
        local value = row[keys[index]]
        if type(value) == "number" then
            row[keys[index]] = value ~= 0
        end
    end
end

---Reads the next row, which must exist.
---@param handle any
---@param layout asyncpool.Layout
---@param format asyncpool.RowFormat
---@param row asyncpool.Row? A table to fill instead of creating one.
---@return asyncpool.Row
function rows.read_next(handle, layout, format, row)
    row = backend.result_row(handle, layout.keys, row, get_null_value(format))
    if format.booleans then
        convert_booleans(row, layout.boolean_keys)
    end
    return row
end

---@param handle any
---@param layout asyncpool.Layout
---@param format asyncpool.RowFormat
---@param row_count integer
---@return asyncpool.Row[]
function rows.read_all(handle, layout, format, row_count)
    local list = backend.result_rows(handle, layout.keys, row_count, get_null_value(format))
    if format.booleans and layout.boolean_keys[1] then
        for index = 1, row_count do
            convert_booleans(list[index], layout.boolean_keys)
        end
    end
    return list
end

return rows
