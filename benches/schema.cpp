#include "schema.hpp"

using std::string, std::to_string;

namespace {

const string integer_type = "INT UNSIGNED";

// Returns `width` column types, in about the proportions of a game's tables.
string make_types(size_t width) {
    const string pattern = "iibifbiibt";
    string types;
    while (types.size() < width) {
        types += pattern[types.size() % pattern.size()];
    }
    return types;
}

// Returns "c0, c1, ...", with `prefix` and `suffix` around each name.
string format_columns(const Table &table, const string &prefix = "", const string &suffix = "") {
    string list;
    for (size_t i = 0; i < table.types.size(); i++) {
        list += (i ? ", " : "") + prefix + "c" + to_string(i) + suffix;
    }
    return list;
}

string format_insert(const Table &table, const string &keyword) {
    string names, placeholders = "?";
    for (const Column &column : table.named_columns) {
        names += column.name + ", ";
    }
    for (size_t i = 0; i < table.named_columns.size() + table.types.size(); i++) {
        placeholders += ", ?";
    }
    return keyword + " INTO " + table.name + " (" + names + format_columns(table) +
           ", stamp) VALUES (" + placeholders + ")";
}

// `rest` has any further assignments, and the WHERE clause.
string format_update(const Table &table, const string &rest) {
    return "UPDATE " + table.name + " SET " + format_columns(table, "", " = ?") + ", stamp = ?" +
           rest;
}

std::vector<Column> list_columns(const Table &table) {
    std::vector<Column> columns = table.named_columns;
    for (size_t i = 0; i < table.types.size(); i++) {
        const string name = "c" + to_string(i);
        const string random = "CRC32(CONCAT(n, '" + name + "'))";
        switch (table.types[i]) {
        case 'b': columns.push_back({name, "TINYINT UNSIGNED", random + " % 100"}); break;
        case 'i': columns.push_back({name, integer_type, random + " % 100000"}); break;
        case 'f': columns.push_back({name, "FLOAT", random + " % 1000000 / 100"}); break;
        default:
            columns.push_back(
                {name, "VARCHAR(255)", "LEFT(REPEAT(" + random + ", 4), " + random + " % 33)"});
        }
    }
    columns.push_back({"stamp", "BIGINT", "0"});
    return columns;
}

bool table_exists(Client &client, const string &name) {
    return client.query_integer("SELECT COUNT(*) FROM information_schema.tables WHERE "
                                "table_schema = DATABASE() AND table_name = '" +
                                name + "'");
}

void create_table(Client &client, const Table &table) {
    string definitions;
    for (const Column &column : list_columns(table)) {
        definitions += column.name + " " + column.type + " NOT NULL, ";
    }
    client.query("DROP TABLE IF EXISTS " + table.name);
    client.query("CREATE TABLE " + table.name + " (" + definitions + table.indexes + ")");
    if (table.row_count > 0) {
        fill_table(client, table, table.row_count);
        client.query("ANALYZE TABLE " + table.name);
    }
}

} // namespace

void fill_table(Client &client, const Table &table, uint64_t row_count) {
    string values;
    for (const Column &column : list_columns(table)) {
        values += (values.empty() ? "" : ", ") + column.value;
    }
    client.query("INSERT INTO " + table.name + " SELECT " + values +
                 " FROM bench_numbers WHERE n < " + to_string(row_count));
}

Schema::Schema() {
    add_save_statements();
    add_login_statements();
    add_single_statements();
}

const Table *Schema::add_table(Table table) {
    return &game_tables.emplace_back(std::move(table));
}

// Adds a table with the primary key (guid, id), where `guid` identifies the player.
const Table *Schema::add_player_table(const string &name, size_t width, uint64_t rows_per_player,
                                      uint64_t saved_row_count) {
    const string divisor = to_string(rows_per_player);
    return add_table(
        {name,
         {{"guid", integer_type, "n DIV " + divisor}, {"id", integer_type, "n % " + divisor}},
         make_types(width),
         "PRIMARY KEY (guid, id)",
         player_count * rows_per_player,
         saved_row_count});
}

Statement Schema::add_statement(string sql, uint64_t result_row_count) {
    if (statement_count_ == BENCH_TEXT_SQL) {
        bench_fail("too many prepared statements", "increase BENCH_TEXT_SQL");
    }
    return {statement_count_++, std::move(sql), result_row_count};
}

// A save uses 19 distinct statements on 12 tables.
void Schema::add_save_statements() {
    const Column guid = {"guid", integer_type, "n"};
    characters.table =
        add_table({"bench_characters",
                   {guid,
                    {"account", integer_type, "n DIV " + to_string(characters_per_account)},
                    {"name", "VARCHAR(12)", "CONCAT('Player', n)"},
                    {"online", "TINYINT UNSIGNED", "0"},
                    {"money", "BIGINT", "n"}},
                   make_types(67),
                   "PRIMARY KEY (guid), UNIQUE (name), KEY (account)",
                   player_count,
                   1});
    characters.update = add_statement(
        format_update(*characters.table, ", name = ?, online = ?, money = ? WHERE guid = ?"));

    const string item_count = to_string(items_per_player);
    const Column item = {"item", integer_type, "n"};
    const Column owner = {"guid", integer_type, "n DIV " + item_count};
    inventory.table = add_table({"bench_inventory",
                                 {item,
                                  owner,
                                  {"bag", integer_type, "n % 2"},
                                  {"slot", integer_type, "n % " + item_count + " DIV 2"}},
                                 "b",
                                 "PRIMARY KEY (item), UNIQUE (guid, bag, slot)",
                                 player_count * items_per_player,
                                 10});
    inventory.insert = add_statement(format_insert(*inventory.table, "REPLACE"));
    items.table = add_table({"bench_items",
                             {item, owner},
                             make_types(11),
                             "PRIMARY KEY (item), KEY (guid)",
                             player_count * items_per_player,
                             10});
    items.insert = add_statement(format_insert(*items.table, "REPLACE"));
    items.update = add_statement(format_update(*items.table, ", guid = ? WHERE item = ?"));

    quests.table = add_player_table("bench_quests", 13, 3, 3);
    quests.insert = add_statement(format_insert(*quests.table, "REPLACE"));
    skills.table = add_player_table("bench_skills", 2, 5, 2);
    skills.update = add_statement(format_update(*skills.table, " WHERE guid = ? AND id = ?"));
    fishing.table = add_table({"bench_fishing", {guid}, "b", "PRIMARY KEY (guid)"});
    fishing.remove = add_statement("DELETE FROM bench_fishing WHERE guid = ?");

    const auto add_delete_and_insert = [this](const Table *table, const string &condition) {
        return SavedTable{.table = table,
                          .insert = add_statement(format_insert(*table, "INSERT")),
                          .remove =
                              add_statement("DELETE FROM " + table->name + " WHERE " + condition)};
    };
    const string by_player = "guid = ?", by_key = "guid = ? AND id = ?";
    battleground = add_delete_and_insert(
        add_table(
            {"bench_battleground", {guid}, "iiffffiii", "PRIMARY KEY (guid)", player_count, 1}),
        by_player);
    cooldowns = add_delete_and_insert(add_player_table("bench_cooldowns", 3, 3, 3), by_player);
    auras = add_delete_and_insert(add_player_table("bench_auras", 15, 8, 8), by_player);
    glyphs = add_delete_and_insert(add_player_table("bench_glyphs", 5, 2, 2), by_player);
    criteria = add_delete_and_insert(add_player_table("bench_criteria", 1, 25, 25), by_key);
    reputation = add_delete_and_insert(add_player_table("bench_reputation", 1, 5, 2), by_key);
}

// A login has 34 SELECTs with the player as their only parameter: 6 joins, 4 with a further
// predicate or ORDER BY, and 24 with only equalities.
void Schema::add_login_statements() {
    const auto add_select = [this](const Table *table, const string &key_columns,
                                   const string &suffix = "") {
        login.push_back(add_statement("SELECT " + key_columns + format_columns(*table) + " FROM " +
                                          table->name + " WHERE guid = ?" + suffix,
                                      table->row_count / player_count));
    };
    const auto add_join = [this](const string &sql, uint64_t result_row_count) {
        login.push_back(add_statement(sql, result_row_count));
    };

    add_table({"bench_bans",
               {{"guid", integer_type, "n * 100"},
                {"ban_time", integer_type, "1"},
                {"unban_time", integer_type, "4000000000"},
                {"active", "TINYINT UNSIGNED", "1"}},
               "t",
               "PRIMARY KEY (guid, ban_time)",
               player_count / 100});
    const string join_bans = " LEFT JOIN bench_bans b ON b.guid = c.guid AND b.active = 1";
    add_join("SELECT c.guid, account, name, money, " + format_columns(*characters.table, "c.") +
                 ", b.guid FROM bench_characters c" + join_bans + " WHERE c.guid = ?",
             1);
    add_join("SELECT " + format_columns(*items.table, "i.") +
                 ", bag, slot, v.item FROM bench_inventory v JOIN bench_items i ON i.item = v.item"
                 " WHERE v.guid = ? ORDER BY bag, slot",
             items_per_player);
    add_player_table("bench_actions", 2, 6);
    add_join("SELECT a.id, a.c0, a.c1 FROM bench_actions AS a, bench_characters AS c"
             " WHERE a.guid = c.guid AND a.guid = ? ORDER BY id",
             6);
    add_player_table("bench_friends", 2, 2);
    add_join("SELECT f.id, f.c0, f.c1 FROM bench_friends f JOIN bench_characters c"
             " ON c.guid = f.id WHERE f.guid = ? AND c.account < 1000000 LIMIT 255",
             2);
    const Table *mail = add_player_table("bench_mail", 12, 1);
    add_player_table("bench_mail_items", 1, 0);
    add_join("SELECT " + format_columns(*items.table, "i.") +
                 ", m.id FROM bench_mail_items mi JOIN bench_mail m ON m.guid = mi.guid AND"
                 " m.id = mi.id JOIN bench_items i ON i.item = mi.c0 WHERE m.guid = ?",
             0);
    add_player_table("bench_instance_binds", 2, 0);
    add_player_table("bench_instances", 3, 0);
    add_join("SELECT b.id, b.c0, i.c0, i.c1 FROM bench_instance_binds b"
             " LEFT JOIN bench_instances i ON i.guid = b.id WHERE b.guid = ?",
             0);

    add_select(quests.table, "id, ", " AND c0 <> 100000");
    add_select(cooldowns.table, "id, ", " AND c0 + 4000000000 > UNIX_TIMESTAMP()");
    add_select(mail, "id, ", " ORDER BY id DESC");
    add_select(add_player_table("bench_equipment_sets", 23, 0), "id, ", " ORDER BY id");

    for (const SavedTable *saved : {&auras, &skills, &criteria, &reputation, &glyphs}) {
        add_select(saved->table, "id, ");
    }
    add_select(battleground.table, "");
    add_select(add_player_table("bench_spells", 2, 10), "id, ");
    add_select(add_player_table("bench_achievements", 1, 3), "id, ");
    add_select(add_player_table("bench_home", 5, 1), "");
    // No index is usable here, as for a game's arena membership. The rows match no player.
    add_select(add_table({"bench_arena_members",
                          {{"team", integer_type, "n"}, {"guid", integer_type, "n + 1000000"}},
                          make_types(5),
                          "PRIMARY KEY (team, guid)",
                          50}),
               "team, ");
    // Most tables have no row for a given player.
    size_t index = 0;
    for (const size_t width : {16, 6, 5, 5, 4, 3, 2, 2, 2, 1, 1, 1, 1, 1}) {
        const Table *table = add_player_table("bench_empty_" + to_string(index), width, 0);
        add_select(table, index < 3 ? "guid, " : "", index >= 12 ? " AND c0 = 1" : "");
        index++;
    }

    list_characters =
        add_statement("SELECT c.guid, name, c.c0, c.c1, c.c2, c.c4, c.c9, h.c0, p.c0, b.guid"
                      " FROM bench_characters c LEFT JOIN bench_home h ON h.guid = c.guid"
                      " LEFT JOIN bench_empty_0 p ON p.guid = c.guid" +
                          join_bans + " WHERE c.account = ? ORDER BY c.guid",
                      characters_per_account);
    expire_bans = add_statement("UPDATE bench_bans SET active = 0 WHERE unban_time <= "
                                "UNIX_TIMESTAMP() AND unban_time <> ban_time");
    set_online = add_statement("UPDATE bench_characters SET online = 1 WHERE guid = ?");
    log_out = add_statement("UPDATE bench_characters SET online = 0 WHERE account = ?");
}

void Schema::add_single_statements() {
    add_money = add_statement("UPDATE bench_characters SET money = money + ? WHERE guid = ?");
    select_character =
        add_statement("SELECT name, money, online FROM bench_characters WHERE guid = ?", 1);

    players = add_table({"bench_players",
                         {{"guid", integer_type, "n"},
                          {"name", "VARCHAR(12)", "CONCAT('Player', n)"},
                          {"gold", "BIGINT", "n"}},
                         "bi",
                         "PRIMARY KEY (guid), UNIQUE (name)",
                         player_count});
    select_player = add_statement("SELECT name, gold, c0 FROM bench_players WHERE guid = ?", 1);
    add_gold = add_statement("UPDATE bench_players SET gold = gold + ? WHERE guid = ?");
    set_gold = add_statement("UPDATE bench_players SET gold = ? WHERE guid = ?");
    set_gold_by_name = add_statement("UPDATE bench_players SET gold = ? WHERE name = ?");
    hash_gold =
        add_statement("UPDATE bench_players SET gold = (gold * 31 + ?) % 1000003 WHERE guid = ?");
    add_gold_with_limit = add_statement(
        "UPDATE bench_players SET gold = gold + ? WHERE guid >= ? ORDER BY guid LIMIT 1");
    select_with_subquery = add_statement("SELECT MAX(gold) FROM (SELECT gold FROM bench_players"
                                         " WHERE guid <= ? ORDER BY guid DESC LIMIT 3) AS players",
                                         1);

    events = add_table({"bench_events",
                        {{"id", integer_type, "n"}, {"guid", integer_type, "n"}},
                        "ibi",
                        "PRIMARY KEY (id)"});
    insert_event = add_statement(format_insert(*events, "INSERT"));

    // JobBuilder::add_respawn_key() computes the same keys.
    respawns = add_table(
        {"bench_respawns",
         {{"spawn", integer_type, "n * 7919 % 1000003"}, {"instance", integer_type, "n % 4"}},
         "ii",
         "PRIMARY KEY (spawn, instance)",
         respawn_row_count});
    replace_respawn = add_statement(format_insert(*respawns, "REPLACE"));
    delete_respawn = add_statement("DELETE FROM bench_respawns WHERE spawn = ? AND instance = ?");

    world = {"bench_world",
             {{"guid", integer_type, "n"}},
             "iibbiiffffiifbititi",
             "PRIMARY KEY (guid)",
             world_row_count};
    select_world =
        add_statement("SELECT guid, " + format_columns(world) + " FROM bench_world WHERE guid < ?");
}

void Schema::install_game_tables(Client &client) const {
    if (table_exists(client, "bench_game_installed")) {
        return;
    }
    client.query("DROP TABLE IF EXISTS bench_numbers");
    client.query("CREATE TABLE bench_numbers (n INT UNSIGNED PRIMARY KEY)");
    client.query("INSERT INTO bench_numbers VALUES (0)");
    for (uint64_t size = 1; size < world_row_count; size *= 2) {
        client.query("INSERT INTO bench_numbers SELECT n + " + to_string(size) +
                     " FROM bench_numbers");
    }
    for (const Table &table : game_tables) {
        create_table(client, table);
    }
    client.query("CREATE TABLE bench_game_installed (n INT)");
}

void Schema::install_world_table(Client &client) const {
    if (!table_exists(client, "bench_world_installed")) {
        create_table(client, world);
        client.query("CREATE TABLE bench_world_installed (n INT)");
    }
}
