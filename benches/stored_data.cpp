#include "stored_data.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

using std::string, std::to_string;

namespace {

constexpr char select_gold[] = "SELECT gold FROM bench_players ORDER BY guid";
constexpr char select_money[] = "SELECT money FROM bench_characters ORDER BY guid";

std::vector<const Table *> list_written_player_tables(const Schema &schema) {
    std::vector tables = {schema.players};
    for (const Table &table : schema.game_tables) {
        if (table.saved_row_count > 0) {
            tables.push_back(&table);
        }
    }
    return tables;
}

} // namespace

void restore_check_rows(Client &client, const Schema &schema) {
    client.query("START TRANSACTION");
    for (const Table *table : list_written_player_tables(schema)) {
        client.query("DELETE FROM " + table->name + " WHERE guid < " +
                     to_string(check_player_count));
        fill_table(client, *table, table->row_count / player_count * check_player_count);
    }
    client.query("COMMIT");
}

uint64_t hash_check_rows(Client &client, const Schema &schema) {
    bench_digest digest{};
    const auto hash_rows = [&](const Table *table, const string &condition) {
        client.query("SELECT * FROM " + table->name + condition + " ORDER BY 1, 2").read(digest);
    };
    for (const Table *table : list_written_player_tables(schema)) {
        hash_rows(table, " WHERE guid < " + to_string(check_player_count));
    }
    hash_rows(schema.events, "");
    hash_rows(schema.respawns, "");
    return digest.hash;
}

StoredDataModel::StoredDataModel(Client &client, const Schema &schema, uint64_t first_stamp)
    : client_(client), schema_(schema), first_stamp_(first_stamp),
      gold_(client.query_integers(select_gold)), money_(client.query_integers(select_money)) {
    for (const Table *table : {schema.events, schema.respawns}) {
        if (client.query_integer("SELECT EXISTS (SELECT * FROM " + table->name +
                                 " WHERE stamp <> 0)")) {
            client.query("TRUNCATE " + table->name);
            fill_table(client, *table, table->row_count);
        }
    }
}

void StoredDataModel::check_tables(std::span<const JobSpec> specs, bool is_ordered) {
    std::map<uint32_t, int64_t> last_save_indexes;
    std::vector<int64_t> event_indexes, respawn_indexes;
    for (const JobSpec spec : specs) {
        using enum JobKind;
        const auto amount = static_cast<int64_t>(spec.get_amount());
        int64_t &gold = gold_[spec.player], &money = money_[spec.player];
        switch (spec.kind) {
        case save: last_save_indexes[spec.player] = spec.index, money = amount; break;
        case add_money: money += amount; break;
        case add_gold:
        case add_gold_with_limit: gold += amount; break;
        case hash_gold: gold = (gold * 31 + amount) % 1'000'003; break;
        case set_gold_as_text:
        case set_gold_by_name: gold = amount; break;
        case insert_event:
        case insert_event_as_text: event_indexes.push_back(spec.index); break;
        case replace_respawn: respawn_indexes.push_back(spec.index); break;
        default: break;
        }
    }
    if (is_ordered && (client_.query_integers(select_gold) != gold_ ||
                       client_.query_integers(select_money) != money_)) {
        bench_fail("stored data", "gold or money differs from sequential execution");
    }

    const auto check_rows = [&](const Table &table, std::span<const int64_t> indexes,
                                int64_t rows_per_job) {
        if (!indexes.empty()) {
            check_written_rows(table, std::ssize(indexes) * rows_per_job,
                               std::reduce(indexes.begin(), indexes.end()) * rows_per_job,
                               is_ordered);
        }
    };
    check_rows(*schema_.events, event_indexes, 1);
    // Only the newest rows have not been deleted again.
    const size_t remaining_count = std::min<size_t>(respawn_indexes.size(), respawn_row_count);
    check_rows(*schema_.respawns, std::span(respawn_indexes).last(remaining_count), 1);
    const auto save_indexes = std::views::values(last_save_indexes);
    for (const Table &table : schema_.game_tables) {
        if (table.saved_row_count > 0) {
            check_rows(table, std::vector(save_indexes.begin(), save_indexes.end()),
                       static_cast<int64_t>(table.saved_row_count));
        }
    }
}

void StoredDataModel::check_written_rows(const Table &table, int64_t expected_count,
                                         int64_t expected_index_sum, bool is_ordered) {
    const string first_stamp = to_string(first_stamp_);
    const std::vector actual = client_.query_integers(
        "SELECT COUNT(*), COALESCE(SUM(stamp - " + first_stamp + "), 0) FROM " + table.name +
        " WHERE stamp - " + first_stamp + " BETWEEN 0 AND " + to_string(max_job_count));
    if (actual[0] != expected_count || (is_ordered && actual[1] != expected_index_sum)) {
        const string message = to_string(actual[0]) + " written rows with job index sum " +
                               to_string(actual[1]) + ", expected " + to_string(expected_count) +
                               " and " + to_string(expected_index_sum);
        bench_fail(table.name.c_str(), message.c_str());
    }
}
