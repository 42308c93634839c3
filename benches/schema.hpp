// The tables and statements of the workloads, modelled on a game server's character database.

#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client.hpp"

constexpr uint64_t player_count = 5000;
constexpr uint64_t characters_per_account = 4;
constexpr uint64_t items_per_player = 16;
// The number of creatures that are waiting to respawn at any time.
constexpr uint64_t respawn_row_count = 2000;
constexpr uint64_t world_row_count = 200'000;

struct Column {
    std::string name;
    std::string type;
    // An SQL expression for the initial value, in terms of the row index `n`.
    std::string value;
};

// A table consists of `named_columns`, the columns c0, c1 and so on, and `stamp`, which identifies
// the job that wrote the row.
struct Table {
    std::string name;
    std::vector<Column> named_columns;
    // One letter for each of c0, c1 and so on: b is TINYINT, i INT, f FLOAT and t VARCHAR.
    std::string types;
    std::string indexes;
    uint64_t row_count = 0;
    // The number of rows that one save writes.
    uint64_t saved_row_count = 0;
};

struct Statement {
    size_t index;
    std::string sql;
    // The number of rows that the statement returns for any player.
    uint64_t result_row_count;
};

// A table that a save writes, with those of its statements that the save uses.
struct SavedTable {
    const Table *table = nullptr;
    Statement insert{}, update{}, remove{};
};

class Schema {
public:
    Schema();
    Schema(const Schema &) = delete;

    // Each creates and fills its tables, unless an earlier run has done so.
    void install_game_tables(Client &client) const;
    void install_world_table(Client &client) const;

    std::deque<Table> game_tables;
    Table world;
    const Table *players, *events, *respawns;

    SavedTable characters, fishing, battleground, inventory, items, quests, cooldowns, auras,
        skills, criteria, reputation, glyphs;
    std::vector<Statement> login;
    Statement set_online, log_out, expire_bans, list_characters, add_money, select_character;
    Statement select_player, add_gold, set_gold, set_gold_by_name, hash_gold, add_gold_with_limit,
        select_with_subquery;
    Statement insert_event, replace_respawn, delete_respawn, select_world;

private:
    const Table *add_table(Table table);
    const Table *add_player_table(const std::string &name, size_t width, uint64_t rows_per_player,
                                  uint64_t saved_row_count = 0);
    Statement add_statement(std::string sql, uint64_t result_row_count = 0);
    void add_save_statements();
    void add_login_statements();
    void add_single_statements();

    size_t statement_count_ = 0;
};

// Inserts the first `row_count` of the table's initial rows.
void fill_table(Client &client, const Table &table, uint64_t row_count);
