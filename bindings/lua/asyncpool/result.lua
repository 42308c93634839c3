-- Converts the library's results to Lua tables.

local backend = require("asyncpool.backend")
local describe_current_set = require("asyncpool.columns")
local errors = require("asyncpool.errors")
local job = require("asyncpool.job")
local new_cursor = require("asyncpool.cursor")
local rows = require("asyncpool.rows")

---@alias asyncpool.Row table<string, any> Each cell is an asyncpool.Value.

---@class asyncpool.Counts
---@field affected_rows integer
---@field insert_id integer|string
---@field warning_count integer

---The rows of a statement, as a list.
---@class asyncpool.Result: asyncpool.Counts
---@field [integer] asyncpool.Row
---@field columns asyncpool.Column[]? Shared between results; do not modify.
---@field next_set asyncpool.Result? The following result set of a CALL.

---@class asyncpool.Failure
---@field status string "sql", "timeout", "unknown" and so on; see docs/lua.md.
---@field errno integer The MySQL error number, or 0.
---@field sqlstate string
---@field message string
---@field statement integer? The first statement that failed.
---@field label string? The job's.
---@field job asyncpool.Statements? The complete job, to store or to pass to batch().
---@field results table<integer, asyncpool.Result>? For a batch: the statements that succeeded.
---@field failures table<integer, asyncpool.Failure>? For a batch: the statements that failed.

local result = {}

-- Fields other than rows are provided by the metatable, so that pairs() yields only rows.
local function read_statement(handle, format)
    local affected_rows, insert_id, warning_count, set_count = backend.result_summary(handle)
    if set_count == 0 then
        return { affected_rows = affected_rows, insert_id = insert_id, warning_count = warning_count }
    elseif set_count == 1 and affected_rows == 0 and insert_id == 0 and warning_count == 0 then
        local layout, row_count = describe_current_set(handle)
        return setmetatable(rows.read_all(handle, layout, format, row_count), layout)
    end
    local list_head = {}
    local previous = list_head
    repeat
        local layout, row_count = describe_current_set(handle)
        local fields = {
            columns = layout.columns,
            affected_rows = affected_rows,
            insert_id = insert_id,
            warning_count = warning_count,
        }
        previous.next_set =
            setmetatable(rows.read_all(handle, layout, format, row_count), { __index = fields })
        previous = fields
    until not backend.result_next_set(handle)
    return list_head.next_set
end

local function read_error(handle)
    local errno, sqlstate, message, statement = backend.result_error(handle)
    return {
        status = errors.STATUS_NAMES[backend.result_status(handle)],
        errno = errno,
        sqlstate = sqlstate,
        message = message,
    },
        statement
end

local function read_list(handle, format)
    local results, failures = {}, {}
    for index = 1, backend.result_statement_count(handle) do
        backend.result_seek_statement(handle, index - 1)
        if backend.result_status(handle) == errors.OK then
            results[index] = read_statement(handle, format)
        else
            failures[index] = read_error(handle)
        end
    end
    return results, failures
end

local function read_first_row(handle, format)
    local _, _, _, set_count = backend.result_summary(handle)
    if set_count > 0 then
        local layout, row_count = describe_current_set(handle)
        if row_count > 0 then
            return rows.read_next(handle, layout, format), layout
        end
    end
    return nil
end

-- The last result of a stream has no result set.
local function create_chunk_reader(read_rows)
    return function(handle, format)
        local _, _, _, set_count = backend.result_summary(handle)
        return set_count > 0 and read_rows(handle, format) or nil
    end
end

local READERS_BY_METHOD = {
    query = read_statement,
    batch = read_list,
    single = read_first_row,
    scalar = function(handle, format)
        local row, layout = read_first_row(handle, format)
        return row and row[layout.keys[1]]
    end,
    insert = function(handle)
        local _, insert_id = backend.result_summary(handle)
        return insert_id
    end,
    update = backend.result_summary,
    finish = function()
        return true
    end,
    stream = create_chunk_reader(read_statement),
    stream_cursor = create_chunk_reader(new_cursor),
}

local function resolve_format(settings, default_format)
    if not settings or (settings.null_as_nil == nil and settings.booleans == nil) then
        return default_format
    end
    return setmetatable(
        { null_as_nil = settings.null_as_nil, booleans = settings.booleans },
        { __index = default_format }
    )
end

---The job's failure, or nil if it succeeded.
---@param handle any
---@param format asyncpool.RowFormat
---@return asyncpool.Failure?
function result.read_failure(handle, format)
    if backend.result_status(handle) == errors.OK then
        return nil
    end
    local failure, statement = read_error(handle)
    failure.statement = statement >= 0 and statement + 1 or nil
    failure.job = job.from_result(handle)
    failure.label = failure.job and failure.job.label
    if not (failure.job and failure.job.transaction) then
        failure.results, failure.failures = read_list(handle, format)
    end
    return failure
end

---A job's outcome, as the arguments of its callback. The caller still owns `handle`.
---@param handle any
---@param settings asyncpool.Settings?
---@param default_format asyncpool.RowFormat
---@return any result
---@return string? message
---@return asyncpool.Failure? failure
function result.read(handle, settings, default_format)
    local format = resolve_format(settings, default_format)
    local failure = result.read_failure(handle, format)
    if failure then
        if settings and settings.open_transaction then
            -- The library returns no job, and has rolled back the statements that succeeded.
            failure.label, failure.results, failure.failures = settings.label, nil, nil
        end
        return nil, failure.message, failure
    elseif settings and settings.cursor then
        return new_cursor(handle, format)
    end
    return (READERS_BY_METHOD[settings and settings.method or "query"](handle, format))
end

---Like result.read(), but frees `handle`.
---@return any, string?, asyncpool.Failure?
function result.read_and_free(handle, settings, default_format)
    local ok, value, message, failure = pcall(result.read, handle, settings, default_format)
    backend.result_free(handle)
    if not ok then
        error(value, 0)
    end
    return value, message, failure
end

return result
