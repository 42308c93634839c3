// Resets and checks the tables, on a connection that is separate from the measured pool.

#pragma once

#include "jobs.hpp"

// A check run uses only this many players, so that its jobs often conflict and its rows are fast
// to restore.
constexpr uint64_t check_player_count = 32;

// Restores the initial rows of the first `check_player_count` players.
void restore_check_rows(Client &client, const Schema &schema);
// Hashes every cell that a check run can have written.
uint64_t hash_check_rows(Client &client, const Schema &schema);

// Predicts the stored data from the jobs, for runs whose job count differs between pools.
class StoredDataModel {
public:
    // Resets the event and respawn tables, and reads the current gold and money of each player.
    StoredDataModel(Client &client, const Schema &schema, uint64_t first_stamp);

    // Fails unless the tables match the sequential execution of `specs`. If not `is_ordered`, only
    // the row counts are compared.
    void check_tables(std::span<const JobSpec> specs, bool is_ordered);

private:
    // Compares the number and the job indexes of the rows that this run wrote to `table`.
    void check_written_rows(const Table &table, int64_t expected_count, int64_t expected_index_sum,
                            bool is_ordered);

    Client &client_;
    const Schema &schema_;
    uint64_t first_stamp_;
    std::vector<int64_t> gold_, money_;
};
