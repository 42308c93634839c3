#include "run.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <utility>

using std::string, std::to_string;

namespace {

constexpr std::chrono::milliseconds warm_up_per_thread{120};

double read_memory_bytes(const string &field) {
    std::ifstream status("/proc/self/status");
    string word;
    double kibibytes = 0;
    while (status >> word && word != field) {
    }
    if (!(status >> kibibytes)) {
        bench_fail("missing field in /proc/self/status", field.c_str());
    }
    return kibibytes * 1024;
}

// Available only for a server that scripts/server.sh started.
std::optional<clockid_t> get_server_cpu_clock() {
    const char *directory = std::getenv("ASYNCPOOL_TEST_DIR");
    pid_t process_id = 0;
    clockid_t clock{};
    if (directory && std::ifstream(string(directory) + "/pid") >> process_id &&
        clock_getcpuclockid(process_id, &clock) == 0) {
        return clock;
    }
    return std::nullopt;
}

// Exceeds every stamp of earlier runs, so that their rows cannot conceal a lost write.
uint64_t get_unique_stamp() {
    const auto since_2026 =
        std::chrono::system_clock::now() - std::chrono::sys_days(std::chrono::year(2026) / 1 / 1);
    return static_cast<uint64_t>(since_2026 / std::chrono::milliseconds(10)) * max_job_count;
}

} // namespace

double to_seconds(Clock::duration duration) {
    return std::chrono::duration<double>(duration).count();
}

double get_cpu_seconds(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

void bench_fail(const char *context, const char *message) {
    std::cerr << context << ": " << message << std::endl;
    std::_Exit(EXIT_FAILURE);
}

void bench_complete(void *opaque_ticket, bench_digest digest) {
    auto &ticket = *static_cast<Run::Ticket *>(opaque_ticket);
    ticket.latency = Clock::now() - ticket.submit_time;
    if (digest.rows != ticket.expected_row_count) {
        const string message =
            to_string(digest.rows) + " rows, expected " + to_string(ticket.expected_row_count);
        bench_fail("wrong result", message.c_str());
    }
    ticket.run->read_hash_ += digest.hash * ticket.hash_factor;
    ticket.run->pending_count_--;
}

Run::Run(const Settings &run_settings, const Workload &workload, unsigned worker_count)
    : settings(run_settings), inspector(settings.server),
      first_stamp(settings.is_check ? 1 : get_unique_stamp()),
      builder(schema, settings.seed, first_stamp), workload_(workload) {
    schema.install_game_tables(inspector);
    if (settings.is_check) {
        restore_check_rows(inspector, schema);
    }
    model_.emplace(inspector, schema, first_stamp);
    pool = backend_open(&settings.server, worker_count);
    const bench_job &select_cipher = builder.build_text(
        "SHOW SESSION STATUS WHERE Variable_name = 'Ssl_cipher' AND Value <> ''");
    if (backend_query(pool, select_cipher.calls).rows != settings.server.tls) {
        bench_fail("--tls", settings.server.tls ? "the connection is not encrypted"
                                                : "the connection is encrypted without it");
    }
    initial_resident_bytes_ = read_memory_bytes("VmRSS:");
}

Run::Specs Run::plan_jobs(uint64_t count) {
    const uint64_t block_size = workload_.block_size;
    count = (count + block_size - 1) / block_size * block_size;
    if (specs_.size() + count > max_job_count) {
        bench_fail("too many jobs", "reduce --count or --seconds");
    }
    for (uint64_t i = 0; i < count; i++) {
        specs_.push_back(workload_.plan_job(static_cast<uint32_t>(specs_.size()), settings.seed,
                                            settings.is_check ? check_player_count : player_count));
    }
    tickets_.assign(count, {});
    return Specs(specs_).last(count);
}

void Run::measure_jobs(const std::function<void(Specs)> &execute_jobs) {
    const auto measure = [&](uint64_t count) {
        const Specs specs = plan_jobs(count);
        measure_call(specs.size(), [&] { execute_jobs(specs); });
        return specs.size();
    };
    if (settings.is_check) {
        return execute_jobs(plan_jobs(workload_.check_job_count));
    }
    // The first jobs prepare statements and load table metadata, on each connection.
    execute_jobs(plan_jobs(4 * (settings.thread_count - 1) + 1 + settings.count / 10));
    if (settings.count > 0) {
        measure(settings.count);
        return;
    }
    const auto warm_up_end = Clock::now() + (settings.thread_count - 1) * warm_up_per_thread;
    while (Clock::now() < warm_up_end) {
        execute_jobs(plan_jobs(16 * settings.thread_count));
    }
    // Increase the job count until a measurement is long enough; the shorter ones are the warm-up.
    // A long measurement directly after a very short one is a stall of the machine, and is
    // repeated.
    bool is_count_estimated = false;
    for (uint64_t count = 1;;) {
        const auto measured_count = static_cast<double>(measure(count));
        const double factor = settings.seconds / figures["seconds"];
        if (is_count_estimated && factor < 2) {
            return;
        }
        is_count_estimated = factor < 16;
        count =
            static_cast<uint64_t>(std::ceil(measured_count * (is_count_estimated ? factor : 4)));
    }
}

void Run::measure_call(uint64_t count, const std::function<void()> &body) {
    const auto server_clock = get_server_cpu_clock();
    const double server_cpu_before = server_clock ? get_cpu_seconds(*server_clock) : 0;
    const double client_cpu_before = get_cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
    const auto start_time = Clock::now();
    body();
    const double seconds = to_seconds(Clock::now() - start_time);
    const double client_cpu = get_cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - client_cpu_before;
    const auto divisor = static_cast<double>(count);
    if (server_clock) {
        figures["server_cpu_us"] =
            (get_cpu_seconds(*server_clock) - server_cpu_before) * 1e6 / divisor;
    }
    figures["count"] = divisor;
    figures["seconds"] = seconds;
    figures["rate"] = divisor / seconds;
    figures["client_cpu_us"] = client_cpu * 1e6 / divisor;
    figures["peak_mb"] = (read_memory_bytes("VmHWM:") - initial_resident_bytes_) / 1e6;
}

Run::Ticket *Run::issue_ticket(JobSpec spec) {
    Ticket &ticket = tickets_.at(spec.index - (specs_.size() - tickets_.size()));
    ticket = {this, builder.get_result_row_count(), 2 * uint64_t{spec.index} + 1, Clock::now()};
    pending_count_++;
    return &ticket;
}

void Run::submit_with_callback(JobSpec spec) {
    const bench_job &job = builder.build(spec);
    backend_submit(pool, &job, issue_ticket(spec));
}

void Run::submit_without_callback(JobSpec spec) {
    backend_submit(pool, &builder.build(spec), nullptr);
}

void Run::submit_barrier() {
    barrier_ticket_ = {this, 1, 0, Clock::now()};
    pending_count_++;
    backend_submit(pool, &builder.build_text("SELECT 1"), &barrier_ticket_);
}

void Run::query_blocking(JobSpec spec) {
    const bench_job &job = builder.build(spec);
    Ticket *ticket = issue_ticket(spec);
    bench_complete(ticket, backend_query(pool, job.calls));
}

void Run::record_result(bench_digest digest) {
    Ticket ticket{this, builder.get_result_row_count(), 1, Clock::now()};
    pending_count_++;
    bench_complete(&ticket, digest);
}

void Run::wait_until_idle() {
    while (pending_count_ > 0) {
        backend_wait(pool);
        backend_poll(pool);
    }
}

void Run::record_latencies() {
    std::vector<Clock::duration> latencies;
    for (const Ticket &ticket : tickets_) {
        if (ticket.run) {
            latencies.push_back(ticket.latency);
        }
    }
    if (!latencies.empty()) {
        std::ranges::sort(latencies);
        figures["p50_us"] = to_seconds(latencies[latencies.size() / 2]) * 1e6;
        figures["p99_us"] = to_seconds(latencies[latencies.size() * 99 / 100]) * 1e6;
    }
}

void Run::finish() {
    // Before the pool closes, so that a write that was still queued after the timing fails the run.
    model_->check_tables(specs_, settings.thread_count == 1);
    backend_close(pool);
    if (settings.is_check) {
        std::cout << R"({"read_hash": )" << read_hash_ << R"(, "stored_hash": )"
                  << hash_check_rows(inspector, schema) << "}\n";
        return;
    }
    record_latencies();
    const char *separator = "{";
    for (const auto &[name, value] : figures) {
        std::cout << std::exchange(separator, ", ") << '"' << name << "\": " << value;
    }
    std::cout << "}\n";
}
