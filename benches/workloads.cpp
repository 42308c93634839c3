#include "workloads.hpp"

#include <algorithm>
#include <numeric>
#include <thread>

using namespace std::chrono_literals;
using std::this_thread::sleep_for, std::this_thread::sleep_until;
using enum JobKind;

namespace {

// Cycles through all players, in an order that differs from that of the tables.
uint32_t select_next_player(uint64_t position, uint64_t seed, uint64_t active_player_count) {
    constexpr uint64_t stride = 617;
    return static_cast<uint32_t>((mix_bits(seed) % stride + position * stride) %
                                 active_player_count);
}

// One job of each of `kinds` for a player, then the same for the next player.
template <JobKind... kinds>
JobSpec plan_per_player(uint32_t index, uint64_t seed, uint64_t active_player_count) {
    constexpr std::array sequence = {kinds...};
    return {sequence[index % sequence.size()],
            select_next_player(index / sequence.size(), seed, active_player_count), index};
}

// Each job reads or overwrites the result of the previous one.
JobSpec plan_conflicts(uint32_t index, uint64_t, uint64_t) {
    return {index % 2 == 0 ? hash_gold : select_player, 0, index};
}

constexpr size_t mixed_block_size = 32;

// Each block has 20 writing and 12 reading jobs, as sequences for random players in random order.
JobSpec plan_mixed(uint32_t index, uint64_t seed, uint64_t active_player_count) {
    using Sequence = std::vector<JobKind>;
    static const std::vector<Sequence> sequences = [] {
        std::vector<Sequence> all = {{save, log_out},
                                     {expire_bans, list_characters, login, set_online}};
        all.insert(all.end(), 3, {save});
        all.insert(all.end(), 2, {login});
        all.insert(all.end(), 7, {add_money});
        all.insert(all.end(), 6, {insert_event});
        all.insert(all.end(), 8, {select_character});
        return all;
    }();
    std::vector<size_t> order(sequences.size());
    std::iota(order.begin(), order.end(), 0);
    uint64_t random = mix_bits(seed) + index / mixed_block_size;
    size_t offset = index % mixed_block_size;
    for (size_t i = 0;; i++) {
        random = mix_bits(random);
        std::swap(order.at(i), order[i + random % (order.size() - i)]);
        const Sequence &sequence = sequences[order[i]];
        if (offset < sequence.size()) {
            return {sequence[offset], static_cast<uint32_t>((random >> 32) % active_player_count),
                    index};
        }
        offset -= sequence.size();
    }
}

// A main loop with a 1 ms frame, which keeps up to `max_pending_count` callbacks pending.
//
// As in a game server, writes have no callback. With several workers they do have one, because a
// barrier then does not wait for the earlier jobs.
template <uint64_t max_pending_count = 2000> void run_main_loop(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        auto next = specs.begin();
        auto frame_end = Clock::now();
        while (next != specs.end() || run.get_pending_count() > 0) {
            frame_end = std::max(frame_end + 1ms, Clock::now());
            while (next != specs.end() && run.get_pending_count() < max_pending_count) {
                if (next->is_read() || run.settings.thread_count > 1) {
                    run.submit_with_callback(*next);
                } else {
                    run.submit_without_callback(*next);
                }
                if (++next == specs.end()) {
                    run.submit_barrier();
                }
            }
            sleep_until(frame_end);
            backend_poll(run.pool);
        }
    });
}

// The same loop, but the jobs arrive at a fixed rate, whether or not the pool keeps up.
void run_paced_loop(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        const auto start_time = Clock::now();
        for (size_t index = 0; index < specs.size(); backend_poll(run.pool)) {
            const double due_count =
                to_seconds(Clock::now() - start_time) * run.settings.arrival_rate;
            for (; index < specs.size() && static_cast<double>(index) <= due_count; index++) {
                if (specs[index].is_read()) {
                    run.submit_with_callback(specs[index]);
                } else {
                    run.submit_without_callback(specs[index]);
                }
            }
            sleep_for(1ms);
        }
        run.submit_barrier();
        run.wait_until_idle();
    });
}

void run_blocking_queries(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        for (const JobSpec spec : specs) {
            run.query_blocking(spec);
        }
    });
}

template <bool is_prepared, auto query> void run_load(Run &run) {
    run.schema.install_world_table(run.inspector);
    const auto load_rows = [&](uint64_t row_count) {
        run.record_result(query(run.pool, run.builder.build_load(row_count, is_prepared).calls));
    };
    load_rows(5000);
    if (!run.settings.is_check) {
        const uint64_t row_count = run.settings.count ? run.settings.count : world_row_count;
        run.measure_call(row_count, [&] { load_rows(row_count); });
    }
}

// Submits one job at a time to an idle pool, and records the median time until it has committed.
template <bool has_callback> void run_lone_jobs(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        std::vector<Clock::duration> latencies;
        for (const JobSpec spec : specs) {
            // Long enough for every thread of the pool and the server to block.
            sleep_for(500us);
            const auto start_time = Clock::now();
            if (has_callback) {
                run.submit_with_callback(spec);
            } else {
                run.submit_without_callback(spec);
                run.submit_barrier();
            }
            run.wait_until_idle();
            latencies.push_back(Clock::now() - start_time);
        }
        std::ranges::sort(latencies);
        run.figures["latency_us"] = to_seconds(latencies[latencies.size() / 2]) * 1e6;
    });
}

void run_large_transaction(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        backend_submit(run.pool, &run.builder.build_transaction(specs), nullptr);
        run.submit_barrier();
        run.wait_until_idle();
    });
}

constexpr size_t burst_size = 100;

// Each burst goes to an idle pool, so the cost of waking the worker is included.
void measure_submit_time(Run &run) {
    run.measure_jobs([&](Run::Specs specs) {
        std::vector<double> nanoseconds;
        for (const JobSpec spec : specs) {
            const bench_job &job = run.builder.build(spec);
            const auto start_time = Clock::now();
            backend_submit(run.pool, &job, nullptr);
            nanoseconds.push_back(to_seconds(Clock::now() - start_time) * 1e9);
            if (nanoseconds.size() % burst_size == 0) {
                run.submit_barrier();
                run.wait_until_idle();
            }
        }
        std::ranges::sort(nanoseconds);
        run.figures["submit_ns"] = std::reduce(nanoseconds.begin(), nanoseconds.end()) /
                                   static_cast<double>(nanoseconds.size());
        run.figures["submit_p999_ns"] = nanoseconds[nanoseconds.size() * 999 / 1000];
    });
}

// Measures a poll that finds no result, while a lock blocks the worker and the jobs are pending.
void measure_poll_time(Run &run) {
    const std::string acquire_lock = "DO GET_LOCK('bench_poll', 60)";
    run.inspector.query(acquire_lock);
    const std::string wait_for_lock = acquire_lock + ", RELEASE_LOCK('bench_poll')";
    backend_submit(run.pool, &run.builder.build_text(wait_for_lock), nullptr);
    const Run::Specs specs = run.plan_jobs(run.settings.count ? run.settings.count : 10'000);
    for (const JobSpec spec : specs) {
        run.submit_with_callback(spec);
    }
    sleep_for(10ms);

    constexpr int poll_count = 5000;
    const double cpu_before = get_cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < poll_count; i++) {
        backend_poll(run.pool);
    }
    run.figures["poll_ns"] =
        (get_cpu_seconds(CLOCK_THREAD_CPUTIME_ID) - cpu_before) * 1e9 / poll_count;
    if (run.get_pending_count() != specs.size()) {
        bench_fail("poll", "jobs completed while the worker was blocked");
    }
    run.inspector.query("DO RELEASE_LOCK('bench_poll')");
    run.wait_until_idle();
}

void measure_idle_cpu(Run &run) {
    const auto get_pool_cpu_seconds = [] {
        return get_cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - get_cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    };
    run.submit_with_callback(run.plan_jobs(1)[0]);
    run.wait_until_idle();
    sleep_for(20ms);
    const double cpu_before = get_pool_cpu_seconds();
    sleep_for(std::chrono::duration<double>(run.settings.seconds));
    run.figures["idle_cpu_us"] =
        std::max(0.0, get_pool_cpu_seconds() - cpu_before) * 1e6 / run.settings.seconds;
}

void run_checkouts(Run &run) {
    const unsigned thread_count = run.settings.thread_count;
    std::vector builders(thread_count, run.builder);
    run.measure_jobs([&](Run::Specs specs) {
        std::vector<std::jthread> threads;
        for (unsigned thread = 0; thread < thread_count; thread++) {
            threads.emplace_back([&, thread] {
                for (size_t i = thread; i < specs.size(); i += thread_count) {
                    backend_execute_on_connection(run.pool,
                                                  builders[thread].build(specs[i]).calls->sql);
                }
            });
        }
    });
}

constexpr Workload workloads[] = {
    {"save", "transactions of 99 statements on 12 tables", plan_per_player<save>, run_main_loop, 1,
     check_player_count + 8},
    {"login", "batches of 34 SELECTs", plan_per_player<login>, run_main_loop, 1,
     check_player_count + 8},
    {"mixed", "saves, logins and single statements in random order", plan_mixed, run_main_loop,
     mixed_block_size, 4 * mixed_block_size},
    {"point", "one-row SELECTs", plan_per_player<select_player>, run_main_loop},
    {"update", "UPDATEs that add to a column", plan_per_player<add_gold>, run_main_loop},
    {"read-own-write", "an UPDATE, then a SELECT of that row",
     plan_per_player<add_gold, select_player>, run_main_loop, 2},
    {"respawn", "alternating REPLACEs and DELETEs by composite key",
     plan_per_player<replace_respawn, delete_respawn>, run_main_loop, 2},
    {"text", "UPDATEs as text SQL with quoted numbers", plan_per_player<set_gold_as_text>,
     run_main_loop},
    {"string-key", "UPDATEs by a unique VARCHAR", plan_per_player<set_gold_by_name>, run_main_loop},
    {"write", "INSERTs of 6 numbers", plan_per_player<insert_event>, run_main_loop},

    {"conflicting", "alternating UPDATEs and SELECTs of one row", plan_conflicts, run_main_loop, 2},
    {"unrewritable", "alternating UPDATEs with LIMIT and SELECTs with a subquery",
     plan_per_player<add_gold_with_limit, select_with_subquery>, run_main_loop, 2},
    {"new-sql", "SELECTs that each have a new SQL text", plan_per_player<select_with_new_text>,
     run_main_loop},
    {"paced", "mixed, arriving at --rate", plan_mixed, run_paced_loop, mixed_block_size,
     2 * mixed_block_size},
    {"lone-save", "one save at a time on an idle pool", plan_per_player<save>, run_lone_jobs<false>,
     1, 4},
    {"lone-write", "one INSERT at a time on an idle pool", plan_per_player<insert_event>,
     run_lone_jobs<true>, 1, 16},
    {"blocking", "one-row text SELECTs on the calling thread",
     plan_per_player<select_player_as_text>, run_blocking_queries},

    {"load", "a text SELECT of --count rows (at most 200,000) and 20 columns", nullptr,
     run_load<false, backend_query>},
    {"load-prepared", "load as a prepared statement", nullptr, run_load<true, backend_query>},
    {"load-streamed", "load, with rows read as they arrive", nullptr,
     run_load<false, backend_stream>},

    {"submit", "the duration of a submit call", plan_per_player<insert_event>, measure_submit_time,
     burst_size},
    {"poll", "the CPU time of an empty poll with --count (10,000) pending jobs",
     plan_per_player<select_player>, measure_poll_time},
    {"idle", "the CPU time of an idle pool per second", plan_per_player<insert_event>,
     measure_idle_cpu},
    {"transaction", "one transaction of --count INSERTs", plan_per_player<insert_event>,
     run_large_transaction},
    {"keys", "--count queued SELECTs, each with its own ordering key",
     plan_per_player<select_player_with_key>, run_main_loop<UINT64_MAX>},
    {"checkout", "INSERTs from --threads threads, with one checkout each",
     plan_per_player<insert_event_as_text>, run_checkouts},
};

} // namespace

std::span<const Workload> get_workloads() {
    return workloads;
}
