-- The `MySQL` object of oxmysql on top of a pool, for resources that were written for it.

local asyncpool = require("asyncpool")
local errors = require("asyncpool.errors")

local oxmysql = {}

local ALIASES = { fetchAll = "query", fetchScalar = "scalar", fetchSingle = "single", execute = "update" }

-- oxmysql sends NULL for a name without a value. The library ignores the names that are not used.
local function add_missing_names(sql, params)
    if type(params) ~= "table" or type(next(params) or "") ~= "string" then
        return params
    elseif next(params) == nil and sql:find("?", 1, true) then
        return params
    end
    local completed = {}
    for name in sql:gmatch("[:@]([%a_][%w_]*)") do
        completed[name] = asyncpool.null
    end
    for name, value in pairs(params) do
        completed[name:gsub("^[:@]", "")] = value
    end
    return sql:find("[:@]") and completed or nil
end

local function create_statement(sql, params)
    errors.expect(sql, "string", "the SQL")
    return { sql, params = add_missing_names(sql, params) or {} }
end

-- Milliseconds since 1970 of a local time, or nil for a zero date.
local function to_timestamp(text)
    local year, month, day, rest = text:match("^(%d+)-(%d+)-(%d+)(.*)")
    local hour, min, sec, fraction = rest:match("(%d+):(%d+):(%d+)(%.?%d*)")
    if tonumber(month) == 0 or tonumber(day) == 0 then
        return nil
    end
    local seconds = os.time({ year = year, month = month, day = day, hour = hour or 0, min = min, sec = sec })
    return seconds and seconds * 1000 + math.floor((tonumber(fraction or "") or 0) * 1000 + 0.5)
end

local function convert_result(result)
    if not result.columns then
        return {
            affectedRows = result.affected_rows,
            insertId = result.insert_id,
            warningStatus = result.warning_count,
        }
    end
    for _, column in ipairs(result.columns) do
        if column.type == "date" or column.type == "datetime" then
            for _, row in ipairs(result) do
                row[column.key] = row[column.key] and to_timestamp(row[column.key])
            end
        end
    end
    return result
end

local function get_first_value(result)
    return result[1] and result[1][result.columns[1].key]
end

local function get_prepared_value(result, sql)
    if not result.columns then
        return sql:upper():find("^%s*INSERT") and result.insertId or result.affectedRows
    elseif #result.columns == 1 then
        return get_first_value(result)
    end
    return result[1]
end

local function get_field(name)
    return function(result)
        return result[name]
    end
end

local function get_whole_result(result)
    return result
end

-- Each of these returns a list of statements, and a function of their results.

local function plan_statement(get_value)
    return function(sql, params)
        return { create_statement(sql, params) }, function(results)
            return get_value(convert_result(results[1]), sql)
        end
    end
end

-- The parameters may be a list of parameter lists, with one execution for each.
local function plan_executions(get_value)
    return function(sql, params)
        local first = params and params[1]
        local is_list = type(first) == "table" and not getmetatable(first)
        local statements = {}
        for index, set in ipairs(is_list and params or { params or {} }) do
            statements[index] = create_statement(sql, set)
        end
        return statements,
            function(results)
                for index = 1, #statements do
                    results[index] = get_value(convert_result(results[index]), sql)
                end
                if #statements == 1 then
                    return results[1]
                end
                return results
            end
    end
end

local function plan_transaction(queries, shared_params)
    errors.expect(queries, "table", "the list of statements")
    local statements = { transaction = true }
    for index, query in ipairs(queries) do
        if type(query) == "table" then
            statements[index] =
                create_statement(query.query or query[1], query.parameters or query.values or query[2])
        else
            statements[index] = create_statement(query, shared_params)
        end
    end
    return statements, function()
        return true
    end
end

local PLANNERS = {
    query = plan_statement(get_whole_result),
    single = plan_statement(get_field(1)),
    scalar = plan_statement(get_first_value),
    insert = plan_statement(get_field("insertId")),
    update = plan_statement(get_field("affectedRows")),
    prepare = plan_executions(get_prepared_value),
    rawExecute = plan_executions(get_whole_result),
    transaction = plan_transaction,
}

local function create_method(pool, plan)
    -- A failed transaction is false. Any other failure raises an error, and calls no callback.
    local function get_value(statements, convert, results, message, failure)
        if results then
            return convert(results)
        elseif statements.transaction then
            pool.dispatcher:report_unhandled_failure(failure)
            return false
        end
        errors.raise("%s", message)
    end
    local function await(sql, params)
        local statements, convert = plan(sql, params)
        return get_value(statements, convert, pool.await:batch(statements))
    end
    local function submit(_, sql, params, callback)
        if type(params) == "function" then
            params, callback = nil, params
        end
        local statements, convert = plan(sql, params)
        pool:batch(statements, callback and function(results, message, failure)
            if failure and not statements.transaction then
                return pool.dispatcher:report_unhandled_failure(failure)
            end
            callback(get_value(statements, convert, results, message, failure))
        end)
    end
    return setmetatable({ await = await }, { __call = submit })
end

---Opens a pool with oxmysql's row format and row counts, and returns its `MySQL` object.
---@param options string|asyncpool.Options
---@return table? MySQL, string?, asyncpool.Failure?
function oxmysql.open(options)
    local merged = { null_as_nil = true, booleans = true, found_rows = true }
    for name, value in pairs(type(options) == "table" and options or { url = options }) do
        merged[name] = value
    end
    local pool, message, failure = asyncpool.open(merged)
    if not pool then
        return nil, message, failure
    end

    local MySQL = { pool = pool, Async = {}, Sync = {} }
    for name, plan in pairs(PLANNERS) do
        MySQL[name] = create_method(pool, plan)
        MySQL.Async[name], MySQL.Sync[name] = MySQL[name], MySQL[name].await
    end
    for alias, name in pairs(ALIASES) do
        MySQL.Async[alias], MySQL.Sync[alias] = MySQL[name], MySQL[name].await
    end

    function MySQL.startTransaction(body)
        local is_committed, _, cause = pool.await:transaction(function(transaction)
            return body(function(sql, params)
                return convert_result(transaction:batch({ create_statement(sql, params) })[1])
            end) ~= false
        end)
        if cause then
            pool.dispatcher:report_unhandled_failure(cause)
        end
        return is_committed == true
    end

    -- The pool has connected already, or queues its jobs until it has.
    MySQL.ready = setmetatable({
        await = function()
            return true
        end,
    }, {
        __call = function(_, callback)
            coroutine.wrap(callback)()
        end,
    })
    return MySQL
end

return oxmysql
