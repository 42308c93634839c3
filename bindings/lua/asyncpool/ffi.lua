-- The back end for LuaJIT; native/ is the equivalent in C. See backend.lua.
---@diagnostic disable: undefined-field

local ffi = require("ffi")
local header = require("asyncpool.header")
local new_table = require("table.new")
local shared = require("asyncpool.shared")

local LIBRARY_NAMES = { Windows = "asyncpool", OSX = "libasyncpool.dylib" }

-- Types can be declared only once, and a collected library is unloaded.
local C = shared("library", function()
    -- LuaRocks links the C module against the library at ASYNCPOOL_DIR. Loading the module loads
    -- that library, wherever it is installed.
    pcall(require, "asyncpool.native")
    local library = ffi.load(LIBRARY_NAMES[ffi.os] or "libasyncpool.so.0")
    ffi.cdef(require("asyncpool.declarations"))
    return library
end)

local OK = C.ASYNCPOOL_OK
local NULL, INT, UINT = C.ASYNCPOOL_TYPE_NULL, C.ASYNCPOOL_TYPE_INT, C.ASYNCPOOL_TYPE_UINT
local DOUBLE, FLOAT, TEXT = C.ASYNCPOOL_TYPE_DOUBLE, C.ASYNCPOOL_TYPE_FLOAT, C.ASYNCPOOL_TYPE_TEXT
local LIST = C.ASYNCPOOL_TYPE_LIST
local EXACT_LIMIT = 2 ^ 53
local CELLS_PER_FETCH = 512

local int64, uint64 = ffi.typeof("int64_t"), ffi.typeof("uint64_t")
local Values = ffi.typeof("asyncpool_value[?]")
local to_string = ffi.string

-- Caches one array between calls. It is removed from the cache while in use, because a finalizer
-- may re-enter the binding.
local function create_array_cache(array_type)
    local cached_array, capacity = nil, 0
    local function acquire(count)
        local array, size = cached_array, capacity
        cached_array = nil
        if array and size >= count then
            return array, size
        end
        return array_type(count), count
    end
    local function release(array, size)
        cached_array, capacity = array, size
    end
    return acquire, release
end

local acquire_values, release_values = create_array_cache(Values)
local acquire_completions, release_completions = create_array_cache(ffi.typeof("asyncpool_completion[?]"))

local function from_integer(integer)
    local number = tonumber(integer)
    if number < EXACT_LIMIT and number > -EXACT_LIMIT then
        return number
    end
    return tostring(integer):match("^%-?%d+")
end

local function from_value(value, null)
    local kind = value.kind
    if kind == INT then
        return from_integer(value.integer)
    elseif kind == UINT then
        return from_integer(ffi.cast(uint64, value.integer))
    elseif kind == DOUBLE or kind == FLOAT then
        return value.real
    elseif kind == NULL then
        return null
    end
    return to_string(value.data, value.length)
end

local function parse_integer(digits)
    local integer = uint64(0)
    for digit in digits:gmatch("%d") do
        integer = integer * 10 + tonumber(digit)
    end
    return digits:find("^%-") and -integer or integer
end

local function is_int64(number)
    return number % 1 == 0 and number >= -2 ^ 63 and number < 2 ^ 63 and (number ~= 0 or 1 / number > 0)
end

local function to_value(value, param, null)
    local kind = type(param)
    if kind == "number" then
        if is_int64(param) then
            value.kind, value.integer = INT, param
        else
            value.kind, value.real = DOUBLE, param
        end
    elseif kind == "string" then
        value.kind, value.data, value.length = TEXT, param, #param
    elseif kind == "boolean" then
        value.kind, value.integer = INT, param and 1 or 0
    elseif kind == "cdata" then
        value.kind, value.integer = ffi.istype(uint64, param) and UINT or INT, param
    elseif kind == "nil" or param == null then
        value.kind = NULL
    elseif param.kind == INT or param.kind == UINT then
        value.kind, value.integer = param.kind, parse_integer(param.value)
    elseif param.kind == DOUBLE then
        value.kind, value.real = DOUBLE, param.value
    elseif param.kind == LIST then
        value.kind, value.data, value.length = LIST, ffi.cast("const char *", param.value), param.length
    else
        value.kind, value.data, value.length = param.kind, param.value, #param.value
    end
end

-- Wraps a function whose last parameter receives a handle.
local function wrap_constructor(create, handle_type)
    local Out = ffi.typeof(handle_type .. " *[1]")
    return function(first, second)
        local out = Out()
        local status = second and create(first, second, out) or create(first, out)
        return status, out[0]
    end
end

local backend = {
    name = "ffi",
    new_userdata = newproxy,
    options_new = C.pool_options_new,
    options_parse = C.pool_options_parse,
    options_set = C.pool_options_set,
    options_free = C.pool_options_free,
    open = wrap_constructor(C.pool_open, "asyncpool"),
    advance_close = C.pool_advance_close,
    shutdown = C.pool_shutdown,
    wait = C.pool_wait,
    fd = C.pool_fd,
    cancel = C.pool_cancel,
    withdraw_read = C.pool_withdraw_read,
    state = C.pool_state,
    run = wrap_constructor(C.pool_run, "asyncpool_result"),
    checkout = wrap_constructor(C.pool_checkout, "asyncpool_connection"),
    connection_run = wrap_constructor(C.pool_connection_run, "asyncpool_result"),
    connection_return = C.pool_connection_return,
    transaction_restart = C.pool_transaction_restart,
    transaction_free = C.pool_transaction_free,
    open_stream = wrap_constructor(C.pool_open_stream, "asyncpool_stream"),
    stream_request = C.pool_stream_request_pull,
    stream_fetch = wrap_constructor(C.pool_stream_fetch, "asyncpool_result"),
    stream_free = C.pool_stream_free,
    statement_free = C.pool_statement_free,
    job_new = C.pool_job_new,
    job_free = C.pool_job_free,
    job_clear = C.pool_job_clear,
    job_expect_rows = C.pool_job_expect_rows,
    job_set_transaction = C.pool_job_set_transaction,
    result_status = C.result_status,
    result_seek_statement = C.result_seek_statement,
    result_next_set = C.result_next_set,
    result_clone = C.result_clone,
    result_free = C.result_free,
}

function backend.is_integer(cdata)
    return ffi.istype(int64, cdata) or ffi.istype(uint64, cdata)
end

function backend.version()
    return to_string(C.pool_version())
end

function backend.clock()
    return tonumber(C.pool_clock_us()) / 1e6
end

function backend.last_error()
    return to_string(C.pool_last_error()), C.pool_last_errno()
end

function backend.close(pool)
    C.pool_close(pool, 0)
end

function backend.set_password(pool, password)
    return C.pool_set_password(pool, password)
end

function backend.escape(pool, input)
    local capacity = 2 * #input + 1
    local output, length = ffi.new("char[?]", capacity), ffi.new("size_t[1]")
    local status = C.pool_escape(pool, input, #input, output, capacity, length)
    return status, to_string(output, length[0])
end

function backend.prepare(pool, sql)
    local out = ffi.new("asyncpool_statement *[1]")
    local status = C.pool_prepare(pool, sql, #sql, out)
    return status, out[0], status == OK and tonumber(C.pool_statement_param_count(out[0]))
end

function backend.count_placeholders(sql)
    return tonumber(C.pool_count_placeholders(sql, #sql))
end

function backend.hash_key(key)
    return tonumber(C.pool_hash_key(key, #key))
end

function backend.begin_transaction(pool)
    local out = ffi.new("asyncpool_transaction *[1]")
    return C.pool_begin_transaction(pool, 0, out), out[0]
end

function backend.create_values(items, count, null)
    local values = Values(count)
    for index = 1, count do
        to_value(values[index - 1], rawget(items, index), null)
    end
    return values
end

function backend.job_add(job, sql, params, first, last, null)
    local count = math.max(0, last - first + 1)
    local values, size = acquire_values(count)
    for index = 0, count - 1 do
        to_value(values[index], rawget(params, first + index), null)
    end
    local status
    if type(sql) == "string" then
        status = C.pool_job_add(job, sql, #sql, values, count)
    else
        status = C.pool_job_add_statement(job, sql, values, count)
    end
    release_values(values, size)
    -- Returning `params` keeps it alive during the call, and with it the arrays of its lists.
    return status, params
end

function backend.job_configure(job, flags, key, second_key, timeout_ms)
    C.pool_job_set_flags(job, flags)
    C.pool_job_set_keys(job, key, second_key)
    C.pool_job_set_timeout(job, timeout_ms)
end

function backend.job_set_label(job, label)
    C.pool_job_set_label(job, label, #label)
end

function backend.job_describe(job)
    local length = ffi.new("size_t[1]")
    local label = C.pool_job_get_label(job, length)
    return tonumber(C.pool_job_size(job)),
        C.pool_job_flags(job),
        from_integer(C.pool_job_key(job, 0)),
        from_integer(C.pool_job_key(job, 1)),
        to_string(label, length[0])
end

function backend.job_statement(job, statement_index, null)
    local length = ffi.new("size_t[1]")
    local sql = C.pool_job_sql(job, statement_index, length)
    local count = tonumber(C.pool_job_params(job, statement_index, nil, 0))
    local values, params, kinds = Values(count), {}, {}
    C.pool_job_params(job, statement_index, values, count)
    for index = 1, count do
        params[index], kinds[index] = from_value(values[index - 1], null), values[index - 1].kind
    end
    return to_string(sql, length[0]),
        params,
        kinds,
        tonumber(C.pool_job_get_expected_rows(job, statement_index))
end

local job_id = ffi.new("uint64_t[1]")

function backend.submit(pool, job, ticket)
    local status
    if ticket == 0 then
        status = C.pool_submit(pool, job, nil, nil, job_id)
    else
        status = C.pool_submit_pull(pool, job, ticket, job_id)
    end
    return status, tonumber(job_id[0])
end

function backend.pull_failures(pool)
    return C.pool_pull_failures(pool, 0)
end

function backend.pull(pool, pulled, capacity)
    local completions, size = acquire_completions(capacity)
    local count = tonumber(C.pool_pull(pool, completions, capacity))
    for index = 1, count do
        local completion = completions[index - 1]
        pulled[2 * index - 1], pulled[2 * index] = tonumber(completion.user_data), completion.result
    end
    release_completions(completions, size)
    return count
end

function backend.result_error(result)
    return C.result_errno(result),
        to_string(C.result_sqlstate(result)),
        to_string(C.result_error(result)),
        tonumber(C.result_failed_statement(result))
end

function backend.result_summary(result)
    return from_integer(C.result_affected_rows(result)),
        from_integer(C.result_insert_id(result)),
        C.result_warning_count(result),
        tonumber(C.result_set_count(result))
end

function backend.result_statement_count(result)
    return tonumber(C.result_statement_count(result))
end

function backend.result_job(result)
    local job = C.result_job(result)
    return job ~= nil and job or nil
end

function backend.result_set(result)
    return tonumber(C.result_columns_id(result)), tonumber(C.result_row_count(result))
end

function backend.result_column_count(result)
    return tonumber(C.result_column_count(result))
end

function backend.result_column(result, index)
    local column = ffi.new("asyncpool_column")
    C.result_column(result, index, column)
    return to_string(column.name),
        to_string(column.table),
        column.kind,
        column.mysql_type,
        tonumber(column.length)
end

local function fill_row(row, keys, cells, offset, null)
    for index = 1, #keys do
        row[keys[index]] = from_value(cells[offset + index], null)
    end
    return row
end

function backend.result_row(result, keys, row, null)
    local cells, size = acquire_values(#keys)
    C.result_fetch(result, cells, #keys)
    row = fill_row(row or new_table(0, #keys), keys, cells, -1, null)
    release_values(cells, size)
    return row
end

function backend.result_rows(result, keys, row_count, null)
    local column_count, rows, fetched_count = #keys, new_table(row_count, 0), 0
    local cells, size = acquire_values(math.max(column_count, CELLS_PER_FETCH))
    while fetched_count < row_count do
        local count = tonumber(C.result_fetch(result, cells, size))
        assert(count > 0, "asyncpool: the result ended early")
        for index = 1, count do
            rows[fetched_count + index] =
                fill_row(new_table(0, column_count), keys, cells, (index - 1) * column_count - 1, null)
        end
        fetched_count = fetched_count + count
    end
    release_values(cells, size)
    return rows
end

local log_entry = ffi.new("asyncpool_log_entry")

function backend.next_log(pool)
    local entry = log_entry
    if C.pool_next_log(pool, entry) then
        return entry.level, entry.event, entry.status, entry.mysql_errno, to_string(entry.message)
    end
end

function backend.queue_depth(pool)
    return tonumber(C.pool_queue_depth(pool))
end

function backend.stats(pool)
    local stats, numbers = ffi.new("asyncpool_stats"), {}
    local status = C.pool_stats(pool, stats, ffi.sizeof(stats))
    for index, name in ipairs(header.stats) do
        numbers[index] = tonumber(stats[name])
    end
    return status, numbers
end

function backend.top_statements(pool, order, limit)
    local details, list = ffi.new("asyncpool_statement_details[?]", limit), {}
    for index = 1, tonumber(C.pool_top_statement_details(pool, order, details, limit)) do
        local entry = details[index - 1]
        local cost, reason = entry.cost, to_string(entry.unmerged_reason)
        list[index] = {
            sql = to_string(cost.sql),
            count = tonumber(cost.count),
            errors = tonumber(cost.errors),
            total_us = tonumber(cost.total_us),
            max_us = tonumber(cost.max_us),
            merged = tonumber(entry.merged),
            unmerged_reason = reason ~= "" and reason or nil,
        }
    end
    return list
end

function backend.metrics(pool)
    local buffer, capacity, length = nil, 0, C.pool_metrics(pool, nil, 0)
    -- The text can grow from one call to the next.
    while length >= capacity do
        capacity = 2 * length + 1
        buffer = ffi.new("char[?]", capacity)
        length = C.pool_metrics(pool, buffer, capacity)
    end
    return to_string(buffer, length)
end

return backend
