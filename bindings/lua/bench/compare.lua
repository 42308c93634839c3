-- Measures asyncpool against LuaSQL, on one connection each and with default options.
--
--   scripts/with-server.sh lua compare.lua OUTPUT.json [WORKLOAD...]
--
-- The two alternate in each of five rounds, and every run's data is checked.

local asyncpool = require("asyncpool")
local game = require("bench.game")
local luasql = require("luasql.mysql")

local ROUNDS, IN_FLIGHT = 5, 1000
local POINT_ROWS, LOAD_ROWS = 10000, 200000
-- The columns of the load workload in benches/, after the key: INT, TINYINT, FLOAT and VARCHAR.
local LOAD_COLUMNS = "iiibbiiffffiifbitit"
local COLUMN_SQL = {
    b = { "TINYINT UNSIGNED", "# % 100" },
    i = { "INT UNSIGNED", "# % 100000" },
    f = { "FLOAT", "# % 40000 / 4" }, -- quarters, so that sums are exact
    t = { "VARCHAR(255)", "LEFT(SHA2(#, 256), # % 33)" },
}

local function get_test_setting(name)
    return os.getenv("ASYNCPOOL_TEST_" .. name) or error("run this through scripts/with-server.sh")
end

local admin = assert(asyncpool.open({ url = get_test_setting("URL"), slow_query_time = 0 }))
local pool = assert(asyncpool.open(get_test_setting("URL")))
local environment = assert(luasql.mysql())
local peer = assert(
    environment:connect(
        get_test_setting("DATABASE"),
        get_test_setting("USER"),
        get_test_setting("PASSWORD"),
        get_test_setting("HOST"),
        tonumber(get_test_setting("PORT"))
    )
)

local function run_sql(text)
    return assert(admin.blocking:query(text))
end

local CREATE = "CREATE TABLE IF NOT EXISTS %s (id INT UNSIGNED PRIMARY KEY, %s)"
local FILL = [[INSERT INTO %s WITH h AS (%s) SELECT id, %s
    FROM (SELECT a.n * 10000 + b.n * 100 + c.n AS id FROM h a, h b, h c) ids WHERE id < %d ORDER BY id]]

local function create_table(name, types, rows)
    local definitions, values, number_selects = {}, {}, {}
    for index = 1, #types do
        local column = COLUMN_SQL[types:sub(index, index)]
        definitions[index] = ("c%d %s NOT NULL"):format(index, column[1])
        values[index] = column[2]:gsub("#", ("CRC32(CONCAT(id, 'c%d'))"):format(index))
    end
    for n = 0, 99 do
        number_selects[n + 1] = ("SELECT %d n"):format(n)
    end
    run_sql(CREATE:format(name, table.concat(definitions, ", ")))
    if #run_sql("SELECT 1 FROM " .. name .. " LIMIT 1") == 0 then
        run_sql(FILL:format(name, table.concat(number_selects, " UNION "), table.concat(values, ", "), rows))
    end
end

-- Row readers specialized for one table. LuaSQL is fastest when it returns a row's cells, all
-- strings, as separate values.
local READERS = [[
    local tonumber = tonumber
    return {
        sum_of_row = function(row) return $ROW_TERMS end,
        sum_of_cells = function($NAMES) return $CELL_TERMS end,
        row_of_cells = function($NAMES) return { $FIELDS } end,
    }]]

-- Returns the table's readers, and the sum of all its cells as computed by the server.
local function create_readers(name, types)
    local names, row_terms, cell_terms, fields, sums = {}, {}, {}, {}, {}
    for index = 1, #types + 1 do
        local column = index == 1 and "id" or "c" .. index - 1
        local is_text = types:sub(index - 1, index - 1) == "t"
        local value = is_text and column or "tonumber(" .. column .. ")"
        names[index], fields[index] = column, column .. " = " .. value
        row_terms[index] = (is_text and "#row." or "row.") .. column
        cell_terms[index] = is_text and "#" .. column or value
        sums[index] = is_text and "LENGTH(" .. column .. ")" or column
    end
    local source = READERS:gsub("%$([%u_]+)", {
        NAMES = table.concat(names, ", "),
        FIELDS = table.concat(fields, ", "),
        ROW_TERMS = table.concat(row_terms, " + "),
        CELL_TERMS = table.concat(cell_terms, " + "),
    })
    local total =
        run_sql(("SELECT SUM(%s) AS total FROM %s"):format(table.concat(sums, " + "), name))[1].total
    return assert((loadstring or load)(source))(), tonumber(total)
end

local function poll_until(is_done)
    while not is_done() do
        pool:wait()
        pool:poll()
    end
end

local function await(query, params, options)
    local result
    pool:query(query, params, options, function(value, message)
        result = value or error(message)
    end)
    poll_until(function()
        return result
    end)
    return result
end

local function measure_seconds(action)
    collectgarbage()
    local start = asyncpool.clock()
    action()
    return asyncpool.clock() - start
end

local function point()
    create_table("lua_points", "tib", POINT_ROWS)
    local read, expected = create_readers("lua_points", "tib")
    local query = "SELECT * FROM lua_points WHERE id = "

    local function run_asyncpool()
        local passes, sent, done, sum = 4, 0, 0, 0
        local count, prepared = passes * POINT_ROWS, query .. "?"
        local function on_rows(rows)
            sum, done = sum + read.sum_of_row(rows[1]), done + 1
        end
        local seconds = measure_seconds(function()
            poll_until(function()
                while sent < count and sent - done < IN_FLIGHT do
                    pool:query(prepared, { sent % POINT_ROWS }, on_rows)
                    sent = sent + 1
                end
                return done == count
            end)
        end)
        assert(sum == passes * expected, "asyncpool read the wrong data")
        return count / seconds
    end

    local function run_luasql()
        local sum = 0
        local seconds = measure_seconds(function()
            for id = 0, POINT_ROWS - 1 do
                local cursor = assert(peer:execute(query .. id))
                sum = sum + read.sum_of_cells(cursor:fetch())
                cursor:close()
            end
        end)
        assert(sum == expected, "LuaSQL read the wrong data")
        return POINT_ROWS / seconds
    end
    return run_asyncpool, run_luasql
end

local function write()
    run_sql("CREATE TABLE IF NOT EXISTS lua_writes (a INT PRIMARY KEY, b INT, c INT, d INT, e INT, f DOUBLE)")
    local function create_measurement(count, insert_all)
        return function()
            run_sql("TRUNCATE lua_writes")
            local seconds = measure_seconds(function()
                insert_all(count)
            end)
            local stored = run_sql(
                "SELECT COUNT(*) AS n FROM lua_writes WHERE b + c + d + e = 4 * a + 10 AND f = a + 0.5"
            )
            assert(stored[1].n == count, "the wrong data was stored")
            return count / seconds
        end
    end
    return create_measurement(80000, function(count)
        for n = 1, count do
            pool:query(
                "INSERT INTO lua_writes VALUES (?, ?, ?, ?, ?, ?)",
                { n, n + 1, n + 2, n + 3, n + 4, n + 0.5 }
            )
        end
        await("SELECT 1")
    end),
        create_measurement(1500, function(count)
            local insert = "INSERT INTO lua_writes VALUES (%d, %d, %d, %d, %d, %.17g)"
            for n = 1, count do
                assert(peer:execute(insert:format(n, n + 1, n + 2, n + 3, n + 4, n + 0.5)))
            end
        end)
end

local LOAD = "SELECT * FROM lua_world"

-- Each of the two functions takes the readers, and returns the sum of all rows.
local function create_load_measurements(run_asyncpool, run_luasql)
    create_table("lua_world", LOAD_COLUMNS, LOAD_ROWS)
    local read, expected = create_readers("lua_world", LOAD_COLUMNS)
    local function create_measurement(sum_all)
        return function()
            return measure_seconds(function()
                assert(sum_all(read) == expected, "the wrong data was read")
            end)
        end
    end
    return create_measurement(run_asyncpool), create_measurement(run_luasql)
end

local function sum_list(rows, read)
    local sum = 0
    for index = 1, #rows do
        sum = sum + read.sum_of_row(rows[index])
    end
    return sum
end

-- Both keep every row, as a table by column name.
local function load_retained()
    local function run_asyncpool(read)
        return sum_list(await(LOAD), read)
    end
    local function run_luasql(read)
        local cursor, rows = assert(peer:execute(LOAD)), {}
        for index = 1, cursor:numrows() do
            rows[index] = read.row_of_cells(cursor:fetch())
        end
        cursor:close()
        return sum_list(rows, read)
    end
    return create_load_measurements(run_asyncpool, run_luasql)
end

-- Neither keeps a row.
local function load_streamed()
    local function run_asyncpool(read)
        local sum = 0
        for row in await(LOAD, nil, { cursor = true }):rows({}) do
            sum = sum + read.sum_of_row(row)
        end
        return sum
    end
    local function run_luasql(read)
        local cursor, sum = assert(peer:execute(LOAD)), 0
        for _ = 1, cursor:numrows() do
            sum = sum + read.sum_of_cells(cursor:fetch())
        end
        cursor:close()
        return sum
    end
    return create_load_measurements(run_asyncpool, run_luasql)
end

local is_game_installed = false

-- The tables must show each player's last save, and every event.
local function check_game_data(specs)
    local stamps, event_count, expected_total = {}, 0, 0
    for _, spec in ipairs(specs) do
        if spec.kind == game.KINDS.save then
            expected_total = expected_total + spec.stamp - (stamps[spec.player] or 0)
            stamps[spec.player] = spec.stamp
        elseif spec.kind == game.KINDS.insert_event then
            event_count = event_count + 1
        end
    end
    local function query_total(expression, name)
        local sql = ("SELECT IFNULL(SUM(%s), 0) AS total FROM %s WHERE stamp >= %d"):format(
            expression,
            name,
            specs[1].stamp
        )
        return tonumber(run_sql(sql)[1].total)
    end
    assert(
        query_total("stamp", "lua_characters") == expected_total
            and query_total("stamp", "lua_criteria") == 25 * expected_total
            and query_total("1", "lua_events") == event_count,
        "the wrong data was stored"
    )
end

-- As in benches/, writes have no callback. The time to build the jobs is included on both sides.
local function run_game_jobs(specs)
    local pending_count, row_count = 0, 0
    local function count_rows(results, message)
        for _, rows in ipairs(results or error(message)) do
            row_count = row_count + #rows
        end
        pending_count = pending_count - 1
    end
    for index, spec in ipairs(specs) do
        local callback = spec.kind.row_count and count_rows
        pool:batch(spec.kind.build(spec.player, spec.stamp), callback)
        pending_count = pending_count + (callback and 1 or 0)
        if index % 32 == 0 then
            pool:poll()
            poll_until(function()
                return pending_count < 2 * IN_FLIGHT
            end)
        end
    end
    await("SELECT 1")
    assert(pending_count == 0 and pool:stats().jobs_failed == 0, "a job failed")
    return row_count
end

local function format_statement(statement)
    local index = 1
    return (
        statement[1]:gsub("%?", function()
            index = index + 1
            local value = statement[index]
            return type(value) == "string" and "'" .. peer:escape(value) .. "'" or ("%.17g"):format(value)
        end)
    )
end

local function run_game_jobs_with_luasql(specs)
    local row_count = 0
    for _, spec in ipairs(specs) do
        local job = spec.kind.build(spec.player, spec.stamp)
        assert(not job.transaction or peer:execute("START TRANSACTION"))
        for _, statement in ipairs(job) do
            local cursor = assert(peer:execute(format_statement(statement)))
            if type(cursor) ~= "number" then
                while cursor:fetch({}, "a") do
                    row_count = row_count + 1
                end
                cursor:close()
            end
        end
        assert(not job.transaction or peer:execute("COMMIT"))
    end
    return row_count
end

local function create_game_workload(name, job_count, luasql_job_count, target)
    local function create_measurement(run_jobs, count)
        return function()
            local specs, expected_row_count = game.plan_jobs(name, count), 0
            for _, spec in ipairs(specs) do
                expected_row_count = expected_row_count + (spec.kind.row_count or 0)
            end
            local seconds = measure_seconds(function()
                assert(run_jobs(specs) == expected_row_count, "the wrong data was read")
            end)
            check_game_data(specs)
            return #specs / seconds
        end
    end
    local function prepare()
        is_game_installed = is_game_installed or assert(admin.blocking:run_script(game.format_schema()))
        return create_measurement(run_game_jobs, job_count),
            create_measurement(run_game_jobs_with_luasql, luasql_job_count)
    end
    return { name = name, prepare = prepare, unit = "jobs/s", better = "higher", target = target }
end

local WORKLOADS = {
    create_game_workload("save", 1500, 150, 5),
    create_game_workload("login", 3000, 300, 5),
    create_game_workload("mixed", 6400, 640, 5),
    { name = "point", prepare = point, unit = "jobs/s", better = "higher", target = 5 },
    { name = "write", prepare = write, unit = "jobs/s", better = "higher", target = 20 },
    { name = "load", prepare = load_retained, unit = "s", better = "lower", target = 1 },
    { name = "load-cursor", prepare = load_streamed, unit = "s", better = "lower", target = 1 },
}

local COMPARISON = [[
{"interface": "lua", "workload": "%s, %s", "server": "%s", "scenario": "loopback", "unit": "%s",
 "better": "%s", "samples": [%s], "peer_samples": [%s], "peer_name": "%s", "target": %g}]]

local function median(samples)
    table.sort(samples)
    return samples[math.ceil(#samples / 2)]
end

local function compare(workload)
    local measure_asyncpool, measure_luasql = workload.prepare()
    local asyncpool_samples, luasql_samples, lua = {}, {}, jit and "LuaJIT" or _VERSION
    for round = 1, ROUNDS do
        asyncpool_samples[round], luasql_samples[round] = measure_asyncpool(), measure_luasql()
    end
    local json = COMPARISON:format(
        workload.name,
        lua,
        get_test_setting("FLAVOR"),
        workload.unit,
        workload.better,
        table.concat(asyncpool_samples, ", "),
        table.concat(luasql_samples, ", "),
        luasql._VERSION:match("^%S+ [%d.]+"),
        workload.target
    )
    print(
        ("%-8s %-12s %10.6g against %10.6g %-6s = %.2fx"):format(
            lua,
            workload.name,
            median(asyncpool_samples),
            median(luasql_samples),
            workload.unit,
            median(asyncpool_samples) / median(luasql_samples)
        )
    )
    return json
end

local output, selected_workloads, comparisons =
    assert(arg[1], "usage: compare.lua OUTPUT.json [WORKLOAD...]"), {}, {}
for index = 2, #arg do
    selected_workloads[arg[index]] = true
end
for _, workload in ipairs(WORKLOADS) do
    if #arg == 1 or selected_workloads[workload.name] then
        comparisons[#comparisons + 1] = compare(workload)
    end
end
assert(#comparisons > 0, "no such workload")

local file = assert(io.open(output, "w"))
assert(file:write("[\n", table.concat(comparisons, ",\n"), "\n]\n"))
assert(file:close())
peer:close()
environment:close()
pool:close()
admin:close()
