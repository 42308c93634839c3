-- A result whose rows stay in the library until they are fetched.

local backend = require("asyncpool.backend")
local describe_current_set = require("asyncpool.columns")
local errors = require("asyncpool.errors")
local lifetime = require("asyncpool.lifetime")
local rows = require("asyncpool.rows")

---@class asyncpool.Cursor: asyncpool.Owner, asyncpool.Counts
---@field columns asyncpool.Column[]
---@field row_count integer
---@field package layout asyncpool.Layout
---@field package format asyncpool.RowFormat
---@field package rows_left integer
---@field package sets_left integer
local Cursor = lifetime.create_class("cursor", backend.result_free)

local function load_current_set(cursor)
    local layout, row_count = describe_current_set(cursor.handle)
    cursor.columns, cursor.layout = layout.columns, layout
    cursor.row_count, cursor.remaining_row_count = row_count, row_count
    cursor.remaining_set_count = cursor.remaining_set_count - 1
end

---The next row, or nil at the end of the set. The end of the last set closes the cursor.
---@param row asyncpool.Row? A table to fill instead of creating one.
---@return asyncpool.Row?
function Cursor:fetch(row)
    local handle = lifetime.get_handle(self, Cursor)
    if row ~= nil then
        errors.expect(row, "table", "the row to fill")
    end
    if self.remaining_row_count > 0 then
        row = rows.read_next(handle, self.layout, self.format, row)
        -- Accessing `self` after the call keeps the cursor from being collected during it.
        self.remaining_row_count = self.remaining_row_count - 1
        return row
    elseif self.remaining_set_count <= 0 then
        self:close()
    end
    return nil
end

---Iterates over the remaining rows of the set.
---@param row asyncpool.Row? A table to reuse for every row.
---@return fun(): asyncpool.Row?
function Cursor:rows(row)
    lifetime.get_handle(self, Cursor)
    return function()
        return self:fetch(row)
    end
end

---Moves to the next result set of a CALL, or returns false.
---@return boolean
function Cursor:next_set()
    errors.expect_self(self, Cursor)
    if self.remaining_set_count <= 0 then
        return false
    end
    backend.result_next_set(lifetime.get_handle(self, Cursor))
    load_current_set(self)
    return true
end

---Creates an independent cursor over `result`, which the caller still owns.
---@param result any
---@param format asyncpool.RowFormat
---@return asyncpool.Cursor
return function(result, format)
    local cursor = lifetime.create_owner(Cursor, backend.result_clone(result))
    cursor.affected_rows, cursor.insert_id, cursor.warning_count, cursor.remaining_set_count =
        backend.result_summary(result)
    cursor.format = format
    load_current_set(cursor)
    return cursor
end
