#include "jobs.hpp"

#include <charconv>

namespace {

constexpr std::string_view sample_text =
    "Aldric the Bold, of Westmarch: 12 0 7 431 0 0 96 'Stormcaller' 3 18 250 1";
constexpr size_t max_text_length = 32;
static_assert(sample_text.size() >= 2 * max_text_length);

} // namespace

uint64_t mix_bits(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

JobBuilder::JobBuilder(const Schema &schema, uint64_t seed, uint64_t first_stamp)
    : schema_(&schema), seed_(mix_bits(seed)), first_stamp_(first_stamp) {
    for (uint64_t player = 0; player < player_count; player++) {
        names_.push_back("Player" + std::to_string(player));
    }
}

const bench_job &JobBuilder::build(JobSpec spec) {
    start_job();
    add_statements(spec);
    const bool has_key = spec.kind == JobKind::select_player_with_key;
    return finish_job(spec.kind == JobKind::save, has_key ? spec.index + 1 : 0);
}

const bench_job &JobBuilder::build_transaction(std::span<const JobSpec> specs) {
    start_job();
    for (const JobSpec spec : specs) {
        add_statements(spec);
    }
    return finish_job(true);
}

const bench_job &JobBuilder::build_load(uint64_t row_count, bool is_prepared) {
    start_job();
    add_statement(schema_->select_world, {row_count});
    if (!is_prepared) {
        inline_params();
    }
    result_row_count_ = row_count;
    return finish_job();
}

const bench_job &JobBuilder::build_text(const std::string &sql) {
    start_job();
    sql_ = sql;
    calls_.push_back({BENCH_TEXT_SQL, sql_.c_str(), nullptr, 0});
    return finish_job();
}

void JobBuilder::start_job() {
    calls_.clear();
    params_.clear();
    result_row_count_ = 0;
}

const bench_job &JobBuilder::finish_job(bool is_transaction, uint64_t key) {
    const asyncpool_value *params = params_.data();
    for (bench_call &call : calls_) {
        call.params = params;
        params += call.param_count;
    }
    job_ = {calls_.data(), calls_.size(), is_transaction, key};
    return job_;
}

void JobBuilder::add_statements(JobSpec spec) {
    using enum JobKind;
    const Schema &schema = *schema_;
    const uint64_t player = spec.player, account = player / characters_per_account;
    const uint64_t amount = spec.get_amount();
    switch (spec.kind) {
    case login:
        for (const Statement &statement : schema.login) {
            add_statement(statement, {player});
        }
        return;
    case list_characters: return add_statement(schema.list_characters, {account});
    case select_character: return add_statement(schema.select_character, {player});
    case select_player:
    case select_player_with_key: return add_statement(schema.select_player, {player});
    case select_player_as_text:
        add_statement(schema.select_player, {player});
        return inline_params();
    case select_with_new_text:
        // The alias makes the text unique even after its literals are normalized.
        add_statement(schema.select_player, {player});
        inline_params();
        sql_.insert(sql_.find(','), " AS name_" + std::to_string(first_stamp_ + spec.index));
        calls_.back().sql = sql_.c_str();
        return;
    case select_with_subquery: return add_statement(schema.select_with_subquery, {player});
    case save: return add_save(spec);
    case set_online: return add_statement(schema.set_online, {player});
    case log_out: return add_statement(schema.log_out, {account});
    case expire_bans: return add_statement(schema.expire_bans);
    case add_money: return add_statement(schema.add_money, {amount, player});
    case add_gold: return add_statement(schema.add_gold, {amount, player});
    case add_gold_with_limit: return add_statement(schema.add_gold_with_limit, {amount, player});
    case hash_gold: return add_statement(schema.hash_gold, {amount, player});
    case set_gold_as_text:
        add_statement(schema.set_gold, {amount, player});
        return inline_params("'");
    case set_gold_by_name:
        add_statement(schema.set_gold_by_name, {amount});
        return add_name(player);
    case insert_event:
        return add_row(schema.insert_event, *schema.events, {spec.index, player}, spec);
    case insert_event_as_text:
        add_row(schema.insert_event, *schema.events, {spec.index, player}, spec);
        return inline_params();
    // These two alternate. The table is a queue: each pair adds a row and deletes the oldest.
    case replace_respawn:
        add_statement(schema.replace_respawn);
        add_respawn_key(respawn_row_count + spec.index / 2);
        return add_column_values(*schema.respawns, spec);
    case delete_respawn:
        add_statement(schema.delete_respawn);
        return add_respawn_key(spec.index / 2);
    }
}

// Adds the 99 statements of a save, in the order in which a game server sends them.
void JobBuilder::add_save(JobSpec spec) {
    const Schema &schema = *schema_;
    const uint64_t player = spec.player;
    const auto insert_rows = [&](const SavedTable &saved) {
        for (uint64_t id = 0; id < saved.table->saved_row_count; id++) {
            add_row(saved.insert, *saved.table, {player, id}, spec);
        }
    };
    const auto rewrite_all_rows = [&](const SavedTable &saved) {
        add_statement(saved.remove, {player});
        insert_rows(saved);
    };
    const auto rewrite_each_row = [&](const SavedTable &saved) {
        for (uint64_t id = 0; id < saved.table->saved_row_count; id++) {
            add_statement(saved.remove, {player, id});
            add_row(saved.insert, *saved.table, {player, id}, spec);
        }
    };

    add_statement(schema.fishing.remove, {player});
    add_row(schema.characters.update, *schema.characters.table, {}, spec);
    add_name(player);
    add_integers({1, spec.get_amount(), player});
    add_statement(schema.battleground.remove, {player});
    add_row(schema.battleground.insert, *schema.battleground.table, {player}, spec);

    const Table &items = *schema.items.table;
    for (uint64_t position = 0; position < items.saved_row_count; position++) {
        const uint64_t item = player * items_per_player + position;
        add_row(schema.inventory.insert, *schema.inventory.table,
                {item, player, position % 2, position / 2}, spec);
        if (position < items.saved_row_count / 2) {
            add_row(schema.items.insert, items, {item, player}, spec);
        } else {
            add_row(schema.items.update, items, {}, spec);
            add_integers({player, item});
        }
    }

    insert_rows(schema.quests);
    rewrite_all_rows(schema.cooldowns);
    rewrite_all_rows(schema.auras);
    for (uint64_t id = 0; id < schema.skills.table->saved_row_count; id++) {
        add_row(schema.skills.update, *schema.skills.table, {}, spec);
        add_integers({player, id});
    }
    rewrite_each_row(schema.criteria);
    rewrite_each_row(schema.reputation);
    rewrite_all_rows(schema.glyphs);
}

void JobBuilder::add_statement(const Statement &statement, Integers params) {
    calls_.push_back({statement.index, statement.sql.c_str(), nullptr, 0});
    result_row_count_ += statement.result_row_count;
    add_integers(params);
}

void JobBuilder::add_row(const Statement &statement, const Table &table, Integers keys,
                         JobSpec spec) {
    add_statement(statement, keys);
    add_column_values(table, spec);
}

void JobBuilder::add_integers(Integers values) {
    for (const uint64_t value : values) {
        params_.push_back(ASYNCPOOL_INT(value));
    }
    calls_.back().param_count += values.size();
}

void JobBuilder::add_name(uint64_t player) {
    params_.push_back(ASYNCPOOL_TEXT_N(names_[player].data(), names_[player].size()));
    calls_.back().param_count++;
}

// Adds values for the columns c0, c1 and so on, and for `stamp`.
void JobBuilder::add_column_values(const Table &table, JobSpec spec) {
    uint64_t random = seed_ + (uint64_t{spec.index} << 32) + calls_.size();
    for (const char type : table.types) {
        random = mix_bits(random);
        if (type == 'f') {
            params_.push_back(ASYNCPOOL_DOUBLE(static_cast<double>(random % 1'000'000) / 100));
        } else if (type == 't') {
            params_.push_back(ASYNCPOOL_TEXT_N(&sample_text[random % max_text_length],
                                               (random >> 32) % (max_text_length + 1)));
        } else {
            params_.push_back(ASYNCPOOL_INT(random % (type == 'b' ? 100 : 100'000)));
        }
    }
    calls_.back().param_count += table.types.size();
    add_integers({first_stamp_ + spec.index});
}

void JobBuilder::add_respawn_key(uint64_t respawn_index) {
    add_integers({respawn_index * 7919 % 1'000'003, respawn_index % 4});
}

void JobBuilder::inline_params(std::string_view quote) {
    std::string_view rest = calls_.back().sql;
    sql_.clear();
    for (const asyncpool_value &param : params_) {
        const size_t placeholder = rest.find('?');
        char digits[20];
        sql_.append(rest.substr(0, placeholder)).append(quote);
        sql_.append(digits, std::to_chars(digits, std::end(digits), param.integer).ptr);
        sql_.append(quote);
        rest.remove_prefix(placeholder + 1);
    }
    sql_ += rest;
    calls_.back() = {BENCH_TEXT_SQL, sql_.c_str(), nullptr, 0};
}
