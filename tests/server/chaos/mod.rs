//! Transfers and increments on several keys, with random network faults and server kills. After
//! each round the stored data must match the reported outcomes.

mod full_disk;
mod host_kills;
mod ledger;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::lone_writes::CONDITIONAL_COMMIT;
use crate::support::process::{self, Usage};
use crate::support::*;
pub use ledger::SCHEMA;
use ledger::{JobMix, Operation, Violations};

for_each_pipeline_mode!(
    short_run,
    short_run_with_tls,
    short_run_with_calls,
    short_run_with_timeouts,
    fails_without_the_marker,
    fails_without_the_fence
);

/// Short timeouts, so that a stall ends quickly. `start_offline` allows for a slow first connect.
pub const OPTIONS: &str =
    "stall_timeout=300ms&connect_timeout=1s&start_offline=on&checkout_timeout=10m";
const FAULTS_PER_ROUND: usize = 10;
const MAX_JOBS_PER_ROUND: usize = 1_000_000;
/// In each statement that the pool sends with a lone write.
const LONE_WRITE_TEXTS: [&str; 4] = ["_code=NULL", "_code=IF", "2 * @", CONDITIONAL_COMMIT];
const MAX_DELIVERY_DELAY: Duration = ms(300);
const VIOLATION_MESSAGE: &str = "the stored data does not match the reported outcomes";

pub struct ChaosTest {
    db: Database,
    proxy: FaultProxy,
    pool: Pool,
    random: Rng,
    mix: JobMix,
    /// The proxy does not terminate TLS, so faults are injected into the server's TLS records.
    is_tls_passthrough: bool,
    queued_count: usize,
    job_count: usize,
    /// The number of faults that ended a connection.
    disconnect_count: usize,
    kill_count: usize,
}

impl ChaosTest {
    pub fn new(db: Database, (proxy, pool): (FaultProxy, Pool)) -> Self {
        Self {
            db,
            proxy,
            pool,
            random: Rng::with_seed(get_seed()),
            mix: JobMix::Basic,
            is_tls_passthrough: false,
            queued_count: 0,
            job_count: 0,
            disconnect_count: 0,
            kill_count: 0,
        }
    }

    /// Makes the next round verify and reset the tables through `db`.
    pub fn set_database(&mut self, db: Database) {
        self.db = db;
    }

    /// Returns an interval without faults, followed by a random fault.
    fn generate_fault(&mut self) -> [(Trigger, Fault); 2] {
        let random = &mut self.random;
        // With an interval of 0 bytes, the fault is injected into the reconnect after the previous
        // one.
        let interval = if random.u8(..4) == 0 {
            0
        } else {
            random.usize(..20_000)
        };
        let interval = (Trigger::Byte(Direction::Request, interval), Fault::Pass);
        if self.mix == JobMix::Calls && random.u8(..3) == 0 {
            return [
                interval,
                (
                    Trigger::Request("CALL"),
                    Fault::DeliverAfterDisconnect(MAX_DELIVERY_DELAY),
                ),
            ];
        }
        let trigger = match random.u8(..10) {
            0..8 if self.mix == JobMix::LoneWrites => {
                Trigger::Request(random.choice(LONE_WRITE_TEXTS).unwrap())
            }
            // COMMIT is a small share of the traffic, but the most critical one.
            0..4 if !self.is_tls_passthrough => Trigger::Request("COMMIT"),
            0..7 => Trigger::Byte(Direction::Request, random.usize(..3000)),
            _ => Trigger::Byte(Direction::Reply, random.usize(..3000)),
        };
        let fault = match random.u8(..20) {
            0..6 => Fault::Disconnect,
            6..11 => Fault::DropReply,
            11..16 => Fault::DeliverAfterDisconnect(MAX_DELIVERY_DELAY.mul_f64(random.f64() / 2.0)),
            16..18 => Fault::Delay(ms(random.u64(1..400))),
            // After a stall, a pool without fencing would only block on its old session's locks.
            _ if self.mix == JobMix::Calls => Fault::Disconnect,
            _ => Fault::Stall,
        };
        [interval, (trigger, fault)]
    }

    /// Submits jobs until all faults of one round have been injected and `disruption` has returned.
    pub fn run_round(&mut self, disruption: impl FnOnce() + Send) {
        let faults: Vec<_> = (0..FAULTS_PER_ROUND)
            .flat_map(|_| self.generate_fault())
            .collect();
        let is_disconnect = |fault| !matches!(fault, Fault::Pass | Fault::Delay(_));
        self.disconnect_count += faults
            .iter()
            .filter(|(_, fault)| is_disconnect(*fault))
            .count();
        let expected_fault_count = self.proxy.fault_count() + faults.len();
        self.proxy.schedule_faults(faults);

        let mut completed = Vec::new();
        thread::scope(|scope| {
            let disruption = scope.spawn(disruption);
            while self.proxy.fault_count() < expected_fault_count || !disruption.is_finished() {
                assert!(
                    completed.len() < MAX_JOBS_PER_ROUND,
                    "no request triggers the next fault"
                );
                self.run_jobs(&mut completed);
            }
        });
        thread::sleep(MAX_DELIVERY_DELAY);
        self.proxy.disconnect_stalled();

        let violations = ledger::find_violations(&self.db, completed);
        assert_eq!(violations, Violations::default(), "{VIOLATION_MESSAGE}");
        ledger::reset_tables(&self.db);
    }

    fn run_jobs(&mut self, completed: &mut Vec<(Operation, Outcome)>) {
        let (first, mut queued) = (self.queued_count, Vec::new());
        let job_count = match self.mix {
            JobMix::LoneWrites => 1,
            _ => self.random.usize(1..60),
        };
        for _ in 0..job_count {
            self.job_count += 1;
            self.queued_count += 1;
            let operation = Operation::new_random(self.job_count, self.mix, &mut self.random);
            self.pool.submit(operation.to_job());
            queued.push(operation);
        }
        self.job_count += 1;
        let operation = Operation::new_blocking(self.job_count);
        completed.push((
            operation,
            self.pool.run_blocking(operation.to_job()).unwrap(),
        ));
        let outcomes = self.pool.drain().into_iter();
        completed.extend(outcomes.map(|outcome| (queued[outcome.index - first], outcome)));
    }

    fn run_round_with_kill(&mut self) {
        let (server, delay) = (self.db.server.clone(), self.random.u64(..100));
        self.run_round(|| {
            sleep_ms(delay);
            server.kill();
            server.restart();
        });
        self.kill_count += 1;
    }

    pub fn print_report(&self) {
        let stats = self.pool.stats();
        println!(
            "{:?}: {} jobs, {} disconnects, {} kills; {} reconnects, {} replays, {} in-doubt \
             commits resolved, {} commits, {} merged; {:?}",
            self.db.mode,
            self.job_count,
            self.disconnect_count,
            self.kill_count,
            stats.reconnects,
            stats.replays,
            stats.settled,
            stats.commits,
            stats.statements_merged,
            Violations::default(),
        );
        assert!(stats.settled > 0 && stats.replays > 0);
    }
}

fn start(server: Arc<Server>, mode: PipelineMode, workers: usize) -> ChaosTest {
    start_with_options(server, mode, &format!("workers={workers}"))
}

fn start_with_tls(server: Arc<Server>, mode: PipelineMode, workers: usize) -> ChaosTest {
    ChaosTest {
        is_tls_passthrough: true,
        ..start_with_options(
            server,
            mode,
            &format!("workers={workers}&ssl_mode=REQUIRED"),
        )
    }
}

fn start_with_options(server: Arc<Server>, mode: PipelineMode, options: &str) -> ChaosTest {
    let db = Database::create_on(server, mode, SCHEMA);
    let proxied_pool = db.open_proxied_pool(&format!("{OPTIONS}&max_lifetime=5s&{options}"));
    ChaosTest::new(db, proxied_pool)
}

fn short_run(mode: PipelineMode) {
    let server = Server::start(&[]);
    for workers in [1, 3] {
        let mut chaos = start(server.clone(), mode, workers);
        (0..3).for_each(|_| chaos.run_round(|| ()));
        chaos.run_round_with_kill();
        chaos.print_report();
        assert!(chaos.pool.stats().statements_merged > 0);
    }
}

fn short_run_with_tls(mode: PipelineMode) {
    let mut chaos = start_with_tls(Server::shared(), mode, 3);
    (0..4).for_each(|_| chaos.run_round(|| ()));
    assert!(chaos.pool.stats().reconnects > 0);
}

fn short_run_with_calls(mode: PipelineMode) {
    let mut chaos = start(Server::shared(), mode, 1);
    chaos.mix = JobMix::Calls;
    (0..4).for_each(|_| chaos.run_round(|| ()));
}

fn short_run_with_timeouts(mode: PipelineMode) {
    for workers in [1, 3] {
        let mut chaos = start(Server::shared(), mode, workers);
        chaos.mix = JobMix::Deadlines;
        (0..3).for_each(|_| chaos.run_round(|| ()));
        assert!(chaos.pool.stats().timeouts > 0);
    }
}

#[test]
fn short_run_with_lone_writes() {
    let mut chaos = start(Server::shared(), PipelineMode::Pipelined, 1);
    chaos.mix = JobMix::LoneWrites;
    (0..3).for_each(|_| chaos.run_round(|| ()));
    chaos.print_report();
}

/// Runs `short_run_with_calls` with `safeguard` disabled, and expects a violation.
fn expect_failure_without(safeguard: &str, mode: PipelineMode) {
    if process::is_child() {
        // The effect of a fault depends on timing, so a single run may have no violation.
        return (0..8).for_each(|_| short_run_with_calls(mode));
    }
    let output = process::rerun(&["env", &format!("ASYNCPOOL_DISABLE_SAFEGUARD={safeguard}")]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    println!("{stderr}");
    assert!(stderr.contains(VIOLATION_MESSAGE));
}

fn fails_without_the_marker(mode: PipelineMode) {
    expect_failure_without("marker", mode);
}

fn fails_without_the_fence(mode: PipelineMode) {
    expect_failure_without("fence", mode);
}

/// Returns the minimum resource usage over 1 s, during which the proxy's finished threads exit.
fn measure_idle_usage() -> Usage {
    let sample = |_| {
        sleep_ms(50);
        process::get_usage()
    };
    (0..20)
        .map(sample)
        .min_by_key(|usage| (usage.thread_count, usage.descriptor_count))
        .unwrap()
}

fn run_long_test(
    start: fn(Arc<Server>, PipelineMode, usize) -> ChaosTest,
    mode: PipelineMode,
    workers: usize,
) {
    // The server inherits the memory limit, and needs most of it.
    process::run_with_memory_limit(4096, || {
        let durable = ["--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1"];
        let mut chaos = start(Server::start(&durable), mode, workers);
        let mut samples = Vec::new();
        while chaos.disconnect_count < 1000 || chaos.kill_count < 20 {
            for index in 0..4 {
                // The triggers of lone writes need a pipeline that the proxy can read.
                let has_lone_writes =
                    index == 0 && mode == PipelineMode::Pipelined && !chaos.is_tls_passthrough;
                chaos.mix = match has_lone_writes {
                    true => JobMix::LoneWrites,
                    false => JobMix::Basic,
                };
                (0..5).for_each(|_| chaos.run_round(|| ()));
                chaos.run_round_with_kill();
            }
            samples.push(measure_idle_usage());
            println!(
                "after {} disconnects: {:?}",
                chaos.disconnect_count,
                samples.last().unwrap()
            );
        }
        chaos.print_report();

        // The number of idle connections varies; each has two proxy threads and four descriptors.
        let (first, last) = (samples[0], samples[samples.len() - 1]);
        assert!(last.thread_count <= first.thread_count + 8);
        assert!(last.descriptor_count <= first.descriptor_count + 16);
        assert!(last.resident_kib <= first.resident_kib + (8 << 10));
        let max_blocking_connections = 8;
        let marker_count = chaos.db.count_rows("asyncpool_marker");
        assert!(
            marker_count <= workers + max_blocking_connections,
            "{marker_count}"
        );
    });
}

mod long {
    use super::{PipelineMode, run_long_test, start, start_with_tls};

    #[test]
    #[ignore = "make chaos"]
    fn pipelined() {
        run_long_test(start, PipelineMode::Pipelined, 1);
    }

    #[test]
    #[ignore = "make chaos"]
    fn pipelined_with_four_workers() {
        run_long_test(start, PipelineMode::Pipelined, 4);
    }

    #[test]
    #[ignore = "make chaos"]
    fn non_pipelined_with_four_workers() {
        run_long_test(start, PipelineMode::NonPipelined, 4);
    }

    #[test]
    #[ignore = "make chaos"]
    fn pipelined_with_tls_and_four_workers() {
        run_long_test(start_with_tls, PipelineMode::Pipelined, 4);
    }
}
