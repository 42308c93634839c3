-- The tables and jobs of the save, login and mixed workloads. They mirror benches/schema.cpp and
-- benches/jobs.cpp.

local PLAYER_COUNT, CHARACTERS_PER_ACCOUNT, ITEMS_PER_PLAYER = 5000, 4, 16
local INTEGER = "INT UNSIGNED"
local SAMPLE_TEXT = "Aldric the Bold, of Westmarch: 12 0 7 431 0 0 96 Stormcaller 3 18 250 1"
local COLUMN_SQL = {
    b = { "TINYINT UNSIGNED", "# % 100" },
    i = { INTEGER, "# % 100000" },
    f = { "FLOAT", "# % 1000000 / 100" },
    t = { "VARCHAR(255)", "LEFT(REPEAT(#, 4), # % 33)" },
}

local game = {}
local tables = {}

local function create_types(width)
    return ("iibifbiibt"):rep(7):sub(1, width)
end

local function format_columns(definition, prefix, suffix)
    local names = {}
    for index = 1, #definition.types do
        names[index] = (prefix or "") .. "c" .. index - 1 .. (suffix or "")
    end
    return table.concat(names, ", ")
end

-- Each named column is its name, its initial value in terms of the row index `n`, and its type.
local function add_table(name, named_columns, types, indexes, row_count)
    local definition = {
        name = "lua_" .. name,
        named_columns = named_columns,
        types = types,
        indexes = indexes,
        row_count = row_count,
    }
    tables[#tables + 1] = definition
    return definition
end

local function add_player_table(name, width, rows_per_player)
    local keys = { { "guid", "n DIV " .. rows_per_player }, { "id", "n % " .. rows_per_player } }
    return add_table(
        name,
        keys,
        create_types(width),
        "PRIMARY KEY (guid, id)",
        PLAYER_COUNT * rows_per_player
    )
end

local function format_insert(definition, keyword)
    local names = {}
    for index, column in ipairs(definition.named_columns) do
        names[index] = column[1]
    end
    return ("%s INTO %s (%s, %s, stamp) VALUES (?%s)"):format(
        keyword,
        definition.name,
        table.concat(names, ", "),
        format_columns(definition),
        (", ?"):rep(#names + #definition.types)
    )
end

local function format_update(definition, rest)
    return ("UPDATE %s SET %s, stamp = ?%s"):format(
        definition.name,
        format_columns(definition, "", " = ?"),
        rest
    )
end

local GUID, ITEM, OWNER = { "guid", "n" }, { "item", "n" }, { "guid", "n DIV " .. ITEMS_PER_PLAYER }
local ITEM_COUNT = PLAYER_COUNT * ITEMS_PER_PLAYER
local characters = add_table("characters", {
    GUID,
    { "account", "n DIV " .. CHARACTERS_PER_ACCOUNT },
    { "name", "CONCAT('Player', n)", "VARCHAR(12)" },
    { "online", "0", "TINYINT UNSIGNED" },
    { "money", "n", "BIGINT" },
}, create_types(67), "PRIMARY KEY (guid), UNIQUE (name), KEY (account)", PLAYER_COUNT)
local inventory = add_table(
    "inventory",
    { ITEM, OWNER, { "bag", "n % 2" }, { "slot", "n % " .. ITEMS_PER_PLAYER .. " DIV 2" } },
    "b",
    "PRIMARY KEY (item), UNIQUE (guid, bag, slot)",
    ITEM_COUNT
)
local items =
    add_table("items", { ITEM, OWNER }, create_types(11), "PRIMARY KEY (item), KEY (guid)", ITEM_COUNT)
local quests, skills = add_player_table("quests", 13, 3), add_player_table("skills", 2, 5)
local battleground = add_table("battleground", { GUID }, "iiffffiii", "PRIMARY KEY (guid)", PLAYER_COUNT)
local cooldowns, auras = add_player_table("cooldowns", 3, 3), add_player_table("auras", 15, 8)
local glyphs, criteria = add_player_table("glyphs", 5, 2), add_player_table("criteria", 1, 25)
local reputation, mail = add_player_table("reputation", 1, 5), add_player_table("mail", 12, 1)
local events = add_table("events", { { "id", "n" }, GUID }, "ibi", "PRIMARY KEY (id)", 0)
add_table("fishing", { GUID }, "b", "PRIMARY KEY (guid)", 0)
add_table(
    "bans",
    {
        { "guid", "n * 100" },
        { "ban_time", "1" },
        { "unban_time", "4000000000" },
        { "active", "1", "TINYINT UNSIGNED" },
    },
    "t",
    "PRIMARY KEY (guid, ban_time)",
    PLAYER_COUNT / 100
)
add_player_table("actions", 2, 6)
add_player_table("friends", 2, 2)
add_player_table("mail_items", 1, 0)
add_player_table("instance_binds", 2, 0)
add_player_table("instances", 3, 0)

for _, definition in ipairs(tables) do
    local is_replaced = definition == inventory or definition == items or definition == quests
    definition.insert = format_insert(definition, is_replaced and "REPLACE" or "INSERT")
    definition.delete_player = "DELETE FROM " .. definition.name .. " WHERE guid = ?"
    definition.delete_row = definition.delete_player .. " AND id = ?"
end
characters.update = format_update(characters, ", name = ?, online = ?, money = ? WHERE guid = ?")
items.update = format_update(items, ", guid = ? WHERE item = ?")
skills.update = format_update(skills, " WHERE guid = ? AND id = ?")

-- A login is 34 SELECTs, which return `login_row_count` rows for any player.
local JOIN_BANS = " LEFT JOIN lua_bans b ON b.guid = c.guid AND b.active = 1"
local login_sql = {
    "SELECT c.guid, account, name, money, "
        .. format_columns(characters, "c.")
        .. ", b.guid FROM lua_characters c"
        .. JOIN_BANS
        .. " WHERE c.guid = ?",
    "SELECT "
        .. format_columns(items, "i.")
        .. ", bag, slot, v.item FROM lua_inventory v JOIN lua_items i ON i.item = v.item"
        .. " WHERE v.guid = ? ORDER BY bag, slot",
    "SELECT a.id, a.c0, a.c1 FROM lua_actions AS a, lua_characters AS c"
        .. " WHERE a.guid = c.guid AND a.guid = ? ORDER BY id",
    "SELECT f.id, f.c0, f.c1 FROM lua_friends f JOIN lua_characters c"
        .. " ON c.guid = f.id WHERE f.guid = ? AND c.account < 1000000 LIMIT 255",
    "SELECT "
        .. format_columns(items, "i.")
        .. ", m.id FROM lua_mail_items mi JOIN lua_mail m ON m.guid = mi.guid AND"
        .. " m.id = mi.id JOIN lua_items i ON i.item = mi.c0 WHERE m.guid = ?",
    "SELECT b.id, b.c0, i.c0, i.c1 FROM lua_instance_binds b"
        .. " LEFT JOIN lua_instances i ON i.guid = b.id WHERE b.guid = ?",
}
local login_row_count = 1 + ITEMS_PER_PLAYER + 6 + 2

local function add_select(definition, key_columns, suffix)
    login_sql[#login_sql + 1] = ("SELECT %s%s FROM %s WHERE guid = ?%s"):format(
        key_columns,
        format_columns(definition),
        definition.name,
        suffix or ""
    )
    login_row_count = login_row_count + math.floor(definition.row_count / PLAYER_COUNT)
end

add_select(quests, "id, ", " AND c0 <> 100000")
add_select(cooldowns, "id, ", " AND c0 + 4000000000 > UNIX_TIMESTAMP()")
add_select(mail, "id, ", " ORDER BY id DESC")
add_select(add_player_table("equipment_sets", 23, 0), "id, ", " ORDER BY id")
for _, definition in ipairs({ auras, skills, criteria, reputation, glyphs }) do
    add_select(definition, "id, ")
end
add_select(battleground, "")
add_select(add_player_table("spells", 2, 10), "id, ")
add_select(add_player_table("achievements", 1, 3), "id, ")
add_select(add_player_table("home", 5, 1), "")
local arena_keys = { { "team", "n" }, { "guid", "n + 1000000" } }
add_select(add_table("arena_members", arena_keys, create_types(5), "PRIMARY KEY (team, guid)", 50), "team, ")
for index, width in ipairs({ 16, 6, 5, 5, 4, 3, 2, 2, 2, 1, 1, 1, 1, 1 }) do
    local definition = add_player_table("empty_" .. index - 1, width, 0)
    add_select(definition, index <= 3 and "guid, " or "", index > 12 and " AND c0 = 1" or "")
end

local LIST_CHARACTERS = "SELECT c.guid, name, c.c0, c.c1, c.c2, c.c4, c.c9, h.c0, p.c0, b.guid"
    .. " FROM lua_characters c LEFT JOIN lua_home h ON h.guid = c.guid"
    .. " LEFT JOIN lua_empty_0 p ON p.guid = c.guid"
    .. JOIN_BANS
    .. " WHERE c.account = ? ORDER BY c.guid"
local EXPIRE_BANS =
    "UPDATE lua_bans SET active = 0 WHERE unban_time <= UNIX_TIMESTAMP() AND unban_time <> ban_time"

---The script that creates and fills the tables.
function game.format_schema()
    local lines = {
        "DROP TABLE IF EXISTS lua_numbers",
        "CREATE TABLE lua_numbers (n INT UNSIGNED PRIMARY KEY) SELECT 0 AS n",
    }
    for exponent = 0, 16 do
        lines[#lines + 1] = ("INSERT INTO lua_numbers SELECT n + %d FROM lua_numbers"):format(2 ^ exponent)
    end
    for _, definition in ipairs(tables) do
        local columns, values = {}, {}
        for index, column in ipairs(definition.named_columns) do
            columns[index], values[index] = column[1] .. " " .. (column[3] or INTEGER), column[2]
        end
        for index = 1, #definition.types do
            local column = COLUMN_SQL[definition.types:sub(index, index)]
            columns[#columns + 1] = ("c%d %s"):format(index - 1, column[1])
            values[#values + 1] = column[2]:gsub("#", ("CRC32(CONCAT(n, 'c%d'))"):format(index - 1))
        end
        lines[#lines + 1] = ([[
            DROP TABLE IF EXISTS $;
            CREATE TABLE $ (%s NOT NULL, stamp BIGINT NOT NULL, %s);
            INSERT INTO $ SELECT %s, 0 FROM lua_numbers WHERE n < %d;
            ANALYZE TABLE $]])
            :format(
                table.concat(columns, " NOT NULL, "),
                definition.indexes,
                table.concat(values, ", "),
                definition.row_count
            )
            :gsub("%$", definition.name)
    end
    return table.concat(lines, ";\n")
end

local random_state = 1

local function get_random(limit)
    random_state = random_state * 16807 % 2147483647
    return random_state % limit
end

local BYTE_FLOAT, BYTE_TEXT, BYTE_TINY = ("ftb"):byte(1, 3)

-- Appends values for c0, c1 and so on, then `stamp`, then the remaining arguments.
local function add_values(statement, definition, stamp, ...)
    local types, length = definition.types, #statement
    for index = 1, #types do
        local kind = types:byte(index)
        if kind == BYTE_FLOAT then
            statement[length + index] = get_random(10000) + 0.25
        elseif kind == BYTE_TEXT then
            local start = get_random(32) + 1
            statement[length + index] = SAMPLE_TEXT:sub(start, start + get_random(33) - 1)
        else
            statement[length + index] = get_random(kind == BYTE_TINY and 100 or 100000)
        end
    end
    length = length + #types + 1
    statement[length] = stamp
    for index = 1, select("#", ...) do
        statement[length + index] = select(index, ...)
    end
    return statement
end

-- The 99 statements of a save, in the order in which a game server sends them.
local function create_save(player, stamp)
    local job = { transaction = true }
    local function add(statement)
        job[#job + 1] = statement
    end
    local function insert_rows(definition, row_count, deletes_each_row)
        for id = 0, row_count - 1 do
            if deletes_each_row then
                add({ definition.delete_row, player, id })
            end
            add(add_values({ definition.insert, player, id }, definition, stamp))
        end
    end
    local function rewrite_all_rows(definition, row_count)
        add({ definition.delete_player, player })
        insert_rows(definition, row_count)
    end

    add({ "DELETE FROM lua_fishing WHERE guid = ?", player })
    add(add_values({ characters.update }, characters, stamp, "Player" .. player, 1, stamp % 1000, player))
    add({ battleground.delete_player, player })
    add(add_values({ battleground.insert, player }, battleground, stamp))
    for position = 0, 9 do
        local item = player * ITEMS_PER_PLAYER + position
        add(
            add_values(
                { inventory.insert, item, player, position % 2, math.floor(position / 2) },
                inventory,
                stamp
            )
        )
        if position < 5 then
            add(add_values({ items.insert, item, player }, items, stamp))
        else
            add(add_values({ items.update }, items, stamp, player, item))
        end
    end
    insert_rows(quests, 3)
    rewrite_all_rows(cooldowns, 3)
    rewrite_all_rows(auras, 8)
    for id = 0, 1 do
        add(add_values({ skills.update }, skills, stamp, player, id))
    end
    insert_rows(criteria, 25, true)
    insert_rows(reputation, 2, true)
    rewrite_all_rows(glyphs, 2)
    return job
end

local function create_login(player)
    local job = {}
    for index, sql in ipairs(login_sql) do
        job[index] = { sql, player }
    end
    return job
end

local function get_account(player)
    return math.floor(player / CHARACTERS_PER_ACCOUNT)
end

local function create_single(sql, get_param)
    return function(player)
        return { { sql, get_param and get_param(player) } }
    end
end

-- Each kind of job builds its list of statements. A read has the number of rows that it returns.
local KINDS = {
    save = { build = create_save },
    login = { build = create_login, row_count = login_row_count },
    list_characters = {
        build = create_single(LIST_CHARACTERS, get_account),
        row_count = CHARACTERS_PER_ACCOUNT,
    },
    select_character = {
        build = create_single("SELECT name, money, online FROM lua_characters WHERE guid = ?", tonumber),
        row_count = 1,
    },
    set_online = { build = create_single("UPDATE lua_characters SET online = 1 WHERE guid = ?", tonumber) },
    log_out = { build = create_single("UPDATE lua_characters SET online = 0 WHERE account = ?", get_account) },
    expire_bans = { build = create_single(EXPIRE_BANS) },
    add_money = {
        build = function(player, stamp)
            return {
                { "UPDATE lua_characters SET money = money + ? WHERE guid = ?", stamp % 1000 + 1, player },
            }
        end,
    },
    insert_event = {
        build = function(player, stamp)
            return { add_values({ events.insert, stamp, player }, events, stamp) }
        end,
    },
}
game.KINDS = KINDS

-- A block of the mixed workload has 20 writing and 12 reading jobs.
local MIXED_SEQUENCES = { { "save", "log_out" }, { "expire_bans", "list_characters", "login", "set_online" } }
for _, repeated in ipairs({
    { "save", 3 },
    { "login", 2 },
    { "add_money", 7 },
    { "insert_event", 6 },
    { "select_character", 8 },
}) do
    for _ = 1, repeated[2] do
        MIXED_SEQUENCES[#MIXED_SEQUENCES + 1] = { repeated[1] }
    end
end

local last_stamp = 0

---At least `count` jobs, each with its kind, its player and a unique stamp.
---@param workload "save"|"login"|"mixed"
---@param count integer
function game.plan_jobs(workload, count)
    local specs = {}
    local function add_spec(kind, player)
        last_stamp = last_stamp + 1
        specs[#specs + 1] = { kind = KINDS[kind], player = player, stamp = last_stamp }
    end
    while #specs < count do
        if workload ~= "mixed" then
            add_spec(workload, last_stamp * 617 % PLAYER_COUNT)
        else
            for index = 1, #MIXED_SEQUENCES do
                local other = index + get_random(#MIXED_SEQUENCES - index + 1)
                MIXED_SEQUENCES[index], MIXED_SEQUENCES[other] =
                    MIXED_SEQUENCES[other], MIXED_SEQUENCES[index]
                local player = get_random(PLAYER_COUNT)
                for _, kind in ipairs(MIXED_SEQUENCES[index]) do
                    add_spec(kind, player)
                end
            end
        end
    end
    return specs
end

return game
