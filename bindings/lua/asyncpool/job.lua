-- Conversions between Lua tables and the library's jobs.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local header = require("asyncpool.header")
local job_settings = require("asyncpool.settings")
local lifetime = require("asyncpool.lifetime")
local params = require("asyncpool.params")
local shared = require("asyncpool.shared")
local values = require("asyncpool.values")

local FLAG = header.get_constants("JOB")
local null, is_param, raise = values.null, values.is_param, errors.raise
local unpack = table.unpack or unpack

---`{ sql, param, ... }`, or `{ sql, params = { ... } }`.
---@class asyncpool.ListItem
---@field [integer] (asyncpool.Sql|asyncpool.Param|asyncpool.List)?
---@field params asyncpool.Params?
---@field expect_rows integer?

---A list of statements, with default options as named fields.
---@class asyncpool.Statements: asyncpool.JobOptions
---@field [integer] asyncpool.Sql|asyncpool.ListItem
---@field transaction boolean?

---@alias asyncpool.Sql string|asyncpool.Statement

---SQL that the server has validated. It is accepted wherever SQL is.
---@class asyncpool.Statement: asyncpool.Owner
---@field sql string
---@field param_count integer
local Statement = shared("statement", function()
    return lifetime.create_class("statement", backend.statement_free)
end)

local job = { Statement = Statement }

local OPTIONS_BY_METHOD = { query = job_settings.QUERY, stream = job_settings.STREAM }
local IS_ITEM_FIELD = { params = true, expect_rows = true, n = true }

-- Caches one job between calls. It is removed from the cache while in use, because a finalizer may
-- submit another job meanwhile.
local job_cache = shared("job_cache", function()
    local slot = {}
    lifetime.at_close[function()
        backend.job_free(slot.handle)
        slot.handle = nil
    end] =
        true
    return slot
end)

local function acquire_job()
    local handle = job_cache.handle or backend.job_new()
    job_cache.handle = nil
    return handle
end

---Releases a job from job.build_query() or job.build_list().
---@param handle any
function job.release(handle)
    if job_cache.handle then
        backend.job_free(handle)
    else
        backend.job_clear(handle) -- a rejected job still contains its statements
        job_cache.handle = handle
    end
end

-- Returns the results of params.convert().
local function convert_params(sql, given, first, index)
    if type(given) ~= "table" or is_param(given) then
        raise("%sthe parameters must be in a table, as in { value }", params.format_prefix(index))
    elseif type(sql) == "string" then
        return params.convert(sql, params.count_placeholders(sql), given, first, index)
    elseif getmetatable(sql) ~= Statement then
        raise("%sthe SQL must be a string or a statement, not %s", params.format_prefix(index), type(sql))
    end
    lifetime.get_handle(sql, Statement)
    local count = params.count_placeholders(sql.sql)
    return params.convert(sql.sql, count < 0 and sql.param_count or count, given, first, index)
end

local function add_statement(handle, index, sql, expected_row_count, items, first, last)
    local status =
        backend.job_add(handle, type(sql) == "string" and sql or sql.handle, items, first, last, null)
    if status ~= errors.OK then
        backend.job_free(handle)
        raise("%s: %s%s", errors.STATUS_NAMES[status], params.format_prefix(index), (backend.last_error()))
    elseif expected_row_count then
        backend.job_expect_rows(handle, expected_row_count)
    end
end

local function configure_job(handle, settings)
    local transaction = settings.open_transaction
    local is_transaction = not transaction and (settings.transaction or settings.expect_rows)
    local flags = (is_transaction and FLAG.transaction or 0) + (settings.binary and FLAG.binary or 0)
    backend.job_configure(handle, flags, settings.key or 0, settings.second_key or 0, settings.timeout or 0)
    if settings.label then
        backend.job_set_label(handle, settings.label)
    end
    if transaction then
        backend.job_set_transaction(handle, transaction.handle)
        transaction.has_unbuilt_job = false
    end
end

local function create_settings(method, defaults)
    local settings = { method = method }
    return defaults and setmetatable(settings, { __index = defaults }) or settings
end

---Builds the job of one statement.
---@param method string
---@param defaults asyncpool.Settings?
---@param sql asyncpool.Sql
---@param given asyncpool.Params?
---@param options asyncpool.QueryOptions?
---@return any handle
---@return asyncpool.Settings? settings Nil if there are none, which is the common case.
function job.build_query(method, defaults, sql, given, options)
    local items, first, last = convert_params(sql, type(given) == "nil" and params.NONE or given, 1)
    local settings
    if method ~= "query" or defaults or type(options) ~= "nil" then
        local converters = OPTIONS_BY_METHOD[method] or job_settings.STATEMENT
        settings = job_settings.set_options(create_settings(method, defaults), converters, options)
    end
    local handle = acquire_job()
    add_statement(handle, nil, sql, settings and settings.expect_rows, items, first, last)
    if settings then
        configure_job(handle, settings)
    end
    return handle, settings
end

---Builds the job of a SQL script.
---@param defaults asyncpool.Settings?
---@param script string
---@param options asyncpool.JobOptions?
---@return any handle
---@return asyncpool.Settings? settings
function job.build_script(_, defaults, script, options)
    errors.expect(script, "string", "the script")
    return job.build_query("query", defaults, "SOURCE ?", { values.blob(script) }, options)
end

local function check_item_fields(item, index)
    for key in next, item do
        if type(key) ~= "number" and not IS_ITEM_FIELD[key] then
            raise(
                "%sthe statement has the field %s; named parameters belong in its field params",
                params.format_prefix(index),
                tostring(key)
            )
        end
    end
    if item.params ~= nil and params.measure_list(item, true) > 1 then
        raise("%sthe statement has both params and positional values", params.format_prefix(index))
    end
    return item.expect_rows ~= nil and job_settings.to_row_count(item.expect_rows, "expect_rows")
end

-- Returns the SQL of a list item, its expected row count, and the results of params.convert().
local function convert_item(item, index)
    if type(item) ~= "table" or getmetatable(item) == Statement then
        return item, false, convert_params(item, params.NONE, 1, index)
    end
    local sql, expected_row_count = rawget(item, 1), check_item_fields(item, index)
    if item.params ~= nil then
        return sql, expected_row_count, convert_params(sql, item.params, 1, index)
    end
    return sql, expected_row_count, convert_params(sql, item, 2, index)
end

---Builds the job of a batch or a transaction.
---@param method "batch"|"transaction"
---@param defaults asyncpool.Settings?
---@param statements asyncpool.Statements
---@param options asyncpool.JobOptions? These override the named fields of `statements`.
---@return any handle
---@return asyncpool.Settings settings
function job.build_list(method, defaults, statements, options)
    errors.expect(statements, "table", "the list of statements")
    local settings = create_settings("batch", defaults)
    local count, other_key = params.measure_list(statements, true)
    if other_key ~= nil then
        for key, value in next, statements do
            if key ~= "n" and not (type(key) == "number" and key >= 1 and key % 1 == 0) then
                job_settings.set_option(settings, job_settings.LIST, key, value)
            end
        end
    end
    job_settings.set_options(settings, job_settings.JOB, options)
    settings.transaction = method == "transaction" or settings.transaction

    -- Validate everything first, so that no error is raised while the job handle is in use.
    local converted = {}
    for index = 1, count do
        local base = 5 * (index - 1)
        converted[base + 1], converted[base + 2], converted[base + 3], converted[base + 4], converted[base + 5] =
            convert_item(rawget(statements, index), index)
    end
    local handle = acquire_job()
    for index = 1, count do
        add_statement(handle, index, unpack(converted, 5 * index - 4, 5 * index))
    end
    configure_job(handle, settings)
    return handle, settings
end

---The job of a failed result, in the format that batch() accepts.
---@param result any
---@return asyncpool.Statements?
function job.from_result(result)
    local handle = backend.result_job(result)
    if not handle then
        return nil
    end
    local size, flags, key, second_key, label = backend.job_describe(handle)
    local function has_flag(flag)
        return flags % (2 * flag) >= flag or nil
    end
    local statements = {
        transaction = has_flag(FLAG.transaction),
        binary = has_flag(FLAG.binary),
        key = key ~= 0 and key or nil,
        second_key = second_key ~= 0 and second_key or nil,
        label = label ~= "" and label or nil,
    }
    for index = 1, size do
        local sql, items, kinds, expected_row_count = backend.job_statement(handle, index - 1, null)
        statements[index] = { sql, expect_rows = expected_row_count >= 0 and expected_row_count or nil }
        for param_index, kind in ipairs(kinds) do
            statements[index][param_index + 1] = values.restore(kind, items[param_index])
        end
    end
    backend.job_free(handle)
    return statements
end

return job
