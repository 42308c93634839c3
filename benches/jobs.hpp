// The jobs that the workloads submit. A job depends only on its JobSpec, the seed and the first
// stamp, so that different pools can be given identical jobs.

#pragma once

#include <span>

#include "schema.hpp"

// The stamps of one run are in a range of this size.
constexpr uint64_t max_job_count = 1 << 24;

enum class JobKind : uint8_t {
    // Reads.
    login,
    list_characters,
    select_character,
    select_player,
    select_player_as_text,
    select_player_with_key,
    select_with_new_text,
    select_with_subquery,
    // Writes, starting at `save`.
    save,
    set_online,
    log_out,
    expire_bans,
    add_money,
    add_gold,
    add_gold_with_limit,
    hash_gold,
    set_gold_as_text,
    set_gold_by_name,
    insert_event,
    insert_event_as_text,
    replace_respawn,
    delete_respawn,
};

struct JobSpec {
    JobKind kind;
    uint32_t player;
    // The job's position in the run.
    uint32_t index;

    bool is_read() const { return kind < JobKind::save; }
    // The amount of gold or money that the job adds or assigns.
    uint64_t get_amount() const { return 1 + index % 99'991; }
};

// SplitMix64's output function.
uint64_t mix_bits(uint64_t value);

// Builds jobs in reused buffers: a job is valid until the next one is built.
class JobBuilder {
public:
    // The rows that a job writes get the stamp `first_stamp + spec.index`.
    JobBuilder(const Schema &schema, uint64_t seed, uint64_t first_stamp);

    const bench_job &build(JobSpec spec);
    const bench_job &build_transaction(std::span<const JobSpec> specs);
    const bench_job &build_load(uint64_t row_count, bool is_prepared);
    const bench_job &build_text(const std::string &sql);

    // The number of rows that the last job must return.
    uint64_t get_result_row_count() const { return result_row_count_; }

private:
    using Integers = std::initializer_list<uint64_t>;

    void start_job();
    const bench_job &finish_job(bool is_transaction = false, uint64_t key = 0);

    void add_statements(JobSpec spec);
    void add_save(JobSpec spec);
    void add_statement(const Statement &statement, Integers params = {});
    void add_row(const Statement &statement, const Table &table, Integers keys, JobSpec spec);
    void add_integers(Integers values);
    void add_name(uint64_t player);
    void add_column_values(const Table &table, JobSpec spec);
    void add_respawn_key(uint64_t respawn_index);
    // Converts the job's only statement to text SQL. Its parameters must be integers.
    void inline_params(std::string_view quote = "");

    const Schema *schema_;
    uint64_t seed_;
    uint64_t first_stamp_;
    std::vector<std::string> names_;
    std::vector<bench_call> calls_;
    std::vector<asyncpool_value> params_;
    std::string sql_;
    bench_job job_{};
    uint64_t result_row_count_ = 0;
};
