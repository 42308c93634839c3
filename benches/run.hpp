// One run of one workload: its pool, its measurements, and the checks of what it read and stored.
//
// A timed run chooses its job count by duration, so the count differs between pools; its stored
// data is compared with a model. A check run executes fixed jobs on restored rows, and reports
// hashes of every cell that it read and stored, which must be equal for all pools.

#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>

#include "stored_data.hpp"

using Clock = std::chrono::steady_clock;

struct Settings {
    bench_server server{};
    bool is_check = false;
    double seconds = 1;
    // If not 0, the job count of the timed run, in place of `seconds`.
    uint64_t count = 0;
    uint64_t seed = 1;
    // The arrivals per second of `paced`.
    double arrival_rate = 500;
    // The number of workers, or of calling threads for `checkout`.
    unsigned thread_count = 1;
};

class Run;

struct Workload {
    std::string_view name;
    std::string_view summary;
    // Returns the job at `index`, for one of the first `active_player_count` players.
    JobSpec (*plan_job)(uint32_t index, uint64_t seed, uint64_t active_player_count);
    void (*execute)(Run &);
    // The job count is a multiple of this, so that every run has the same proportions.
    uint64_t block_size = 1;
    uint64_t check_job_count = 256;
};

double to_seconds(Clock::duration duration);
double get_cpu_seconds(clockid_t clock);

class Run {
public:
    using Specs = std::span<const JobSpec>;

    Run(const Settings &settings, const Workload &workload, unsigned worker_count);

    // Calls `execute_jobs` to warm up, and then for the timed jobs. It must complete all of them.
    void measure_jobs(const std::function<void(Specs)> &execute_jobs);
    // Records the figures of one call of `body`, which processes `count` jobs or rows.
    void measure_call(uint64_t count, const std::function<void()> &body);
    // Appends `count` jobs of the workload to the run. Invalidates the previous return value.
    Specs plan_jobs(uint64_t count);

    // Submits a job with a callback, which records its latency and result.
    void submit_with_callback(JobSpec spec);
    void submit_without_callback(JobSpec spec);
    // Submits a query with a callback. With one worker, it completes after all earlier jobs.
    void submit_barrier();
    void query_blocking(JobSpec spec);
    void wait_until_idle();
    uint64_t get_pending_count() const { return pending_count_; }
    // Checks and records the result of the job that was built last.
    void record_result(bench_digest digest);

    // Checks the stored data, closes the pool, and prints the figures as one JSON object.
    void finish();

    const Settings settings;
    const Schema schema;
    Client inspector;
    const uint64_t first_stamp;
    JobBuilder builder;
    backend *pool = nullptr;
    std::map<std::string, double> figures;

private:
    friend void bench_complete(void *ticket, bench_digest digest);

    struct Ticket {
        Run *run = nullptr;
        uint64_t expected_row_count = 0;
        // Makes the job's contribution to `read_hash_` depend on its index.
        uint64_t hash_factor = 0;
        Clock::time_point submit_time;
        Clock::duration latency{};
    };

    Ticket *issue_ticket(JobSpec spec);
    void record_latencies();

    const Workload &workload_;
    std::optional<StoredDataModel> model_;
    std::vector<JobSpec> specs_;
    // One for each job of the last call of plan_jobs().
    std::vector<Ticket> tickets_;
    Ticket barrier_ticket_;
    uint64_t pending_count_ = 0;
    uint64_t read_hash_ = 0;
    double initial_resident_bytes_ = 0;
};
