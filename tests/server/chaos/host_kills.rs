//! Hosts are killed at random points, also during recovery, with network faults and server kills.
//! Every write that a host had accepted must be stored once and in order, or reported.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::c_void;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::{env, thread};

use fastrand::Rng;

use super::LONE_WRITE_TEXTS;
use crate::lone_writes::CONDITIONAL_COMMIT;
use crate::support::*;

const SCHEMA: &str = "
    CREATE TABLE account (id INT PRIMARY KEY, history_hash BIGINT NOT NULL);
    INSERT INTO account VALUES (1,0), (2,0), (3,0), (4,0);
    CREATE TABLE entry (id BIGINT AUTO_INCREMENT PRIMARY KEY, job INT NOT NULL, part INT NOT NULL);
    CREATE PROCEDURE insert_entry(job INT) INSERT INTO entry (job, part) VALUES (job, 0)";
const OPTIONS: &str = "stall_timeout=300ms&connect_timeout=2s&start_offline=on&initial_connections=0&checkout_timeout=30s";
const KILLS_PER_ROUND: usize = 10;
const MAX_JOBS_PER_HOST: usize = 400;
const MODULUS: usize = 1_000_000_007;
const VIOLATION_MESSAGE: &str = "the stored data does not match the accepted jobs";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Insert,
    Transaction,
    /// Its read divides it between two groups.
    Batch,
    FailingTransaction,
    Call,
}

/// Returns the account and the action of the job `id`, which the host and the test both derive.
fn get_operation(id: usize) -> (usize, Action) {
    let mut random = Rng::with_seed(id as u64);
    let action = match random.u8(..100) {
        0..45 => Action::Insert,
        45..90 => Action::Transaction,
        90..96 => Action::Batch,
        96..98 => Action::FailingTransaction,
        _ => Action::Call,
    };
    (random.usize(1..=4), action)
}

fn create_job(id: usize) -> Job {
    let (account, action) = get_operation(id);
    let insert = |part: usize| sql!("INSERT INTO entry (job, part) VALUES (?, ?)", id, part);
    let update = sql!(
        "UPDATE account SET history_hash = (history_hash * 31 + ?) % ? WHERE id = ?",
        id,
        MODULUS,
        account
    );
    let job = match action {
        Action::Insert => insert(0),
        Action::Transaction => Job::transaction([insert(0), update, insert(1)]),
        Action::Batch => Job::batch([
            insert(0),
            update,
            sql!("SELECT COUNT(*) FROM account"),
            insert(1),
        ]),
        Action::FailingTransaction => {
            Job::transaction([insert(0), update, sql!("INSERT INTO account VALUES (1, 0)")])
        }
        Action::Call => sql!("CALL insert_entry(?)", id),
    };
    job.keys(account, 0)
}

fn get_failed_id(outcome: Outcome) -> usize {
    match outcome.failed_job.unwrap().statements[0].params[..] {
        [Param::Int(id), ..] => id as usize,
        _ => panic!("unexpected failure: {}", outcome.message),
    }
}

unsafe extern "C" fn print_failure(result: *mut asyncpool_result, _: *mut c_void) {
    let outcome = unsafe { Outcome::read(result, 0) };
    let is_unknown = outcome.status == ASYNCPOOL_ERR_UNKNOWN;
    let label = if is_unknown { "unknown" } else { "failed" };
    println!("{label} {}", get_failed_id(outcome));
}

/// The child process. It prints each job that was accepted, and each failure.
fn run_host() -> ! {
    let first_id: usize = env::var("FIRST_ID").unwrap().parse().unwrap();
    println!("\nstarted");
    let pool = Pool::open(&env::var("POOL_URL").unwrap()).unwrap();
    unsafe { pool_on_failure(pool.raw(), Some(print_failure), std::ptr::null_mut()) };
    let mut ids = first_id..first_id + MAX_JOBS_PER_HOST;
    let waits_for_each_job = env::var("WAITS_FOR_EACH_JOB").unwrap() == "true";
    for _ in 0..10_000 {
        for id in ids.by_ref().take(fastrand::usize(..12)) {
            pool.fire_and_forget(&create_job(id)).unwrap();
            println!("accepted {id}");
            if waits_for_each_job {
                pool.run(sql!("SELECT 1"));
            }
        }
        pool.poll();
        sleep_ms(2);
    }
    panic!("the host was not killed");
}

#[derive(Default)]
struct Round {
    accepted_ids: HashSet<usize>,
    /// The job that each host may have been submitting.
    optional_ids: HashSet<usize>,
    failed_ids: HashSet<usize>,
}

impl Round {
    /// Kills the host when `wait` returns.
    fn run_host(
        &mut self,
        url: &str,
        first_id: usize,
        waits_for_each_job: bool,
        wait: impl FnOnce(),
    ) {
        let mut child = process::spawn_child(&[
            ("POOL_URL", url),
            ("FIRST_ID", &first_id.to_string()),
            ("WAITS_FOR_EACH_JOB", &waits_for_each_job.to_string()),
        ]);
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        assert!(lines.any(|line| line == "started"));
        wait();
        child.kill().unwrap();
        assert_eq!(
            child.wait().unwrap().code(),
            None,
            "the host exited by itself"
        );
        let mut next_id = first_id;
        for line in lines {
            match line.split_once(' ') {
                Some(("accepted", id)) => next_id = id.parse::<usize>().unwrap() + 1,
                Some(("failed", id)) => assert!(
                    self.failed_ids.insert(id.parse().unwrap()),
                    "{id} was reported twice"
                ),
                Some(("unknown", id)) => _ = self.failed_ids.insert(id.parse().unwrap()),
                _ => {}
            }
        }
        self.accepted_ids.extend(first_id..next_id);
        self.optional_ids.insert(next_id);
    }

    fn find_violations(&self, db: &Database) -> Vec<String> {
        let mut stored: BTreeMap<usize, Vec<usize>> =
            self.accepted_ids.iter().map(|id| (*id, vec![])).collect();
        let (mut violations, mut last_rows) = (Vec::new(), HashMap::new());
        for (id, part) in db.query_rows::<(usize, usize)>("SELECT job, part FROM entry ORDER BY id")
        {
            stored.entry(id).or_default().push(part);
            if last_rows.insert(get_operation(id).0, (id, part)) > Some((id, part)) {
                violations.push(format!("{id} is out of order"));
            }
        }
        let mut hashes = [0; 4];
        for (id, parts) in stored {
            let (account, action) = get_operation(id);
            let is_reported = self.failed_ids.contains(&id);
            let is_valid = match action {
                _ if !self.accepted_ids.contains(&id) && !self.optional_ids.contains(&id) => false,
                Action::Insert => parts == [0] && !is_reported,
                Action::Transaction | Action::Batch => parts == [0, 1] && !is_reported,
                Action::Call if parts == [0] => true,
                Action::FailingTransaction | Action::Call => parts.is_empty() && is_reported,
            };
            if !is_valid {
                violations.push(format!(
                    "{id} ({action:?}) stored {parts:?}; reported: {is_reported}"
                ));
            }
            if matches!(action, Action::Transaction | Action::Batch) {
                hashes[account - 1] = (hashes[account - 1] * 31 + id) % MODULUS;
            }
        }
        if db.query_rows::<usize>("SELECT history_hash FROM account ORDER BY id") != hashes {
            violations.push("the accounts' histories differ".to_owned());
        }
        violations
    }
}

fn generate_fault(random: &mut Rng) -> (Trigger, Fault) {
    let trigger = match random.u8(..4) {
        0 => Trigger::Request("COMMIT"),
        1 => Trigger::Byte(Direction::Reply, random.usize(..10_000)),
        _ => Trigger::Byte(Direction::Request, random.usize(..20_000)),
    };
    let faults = [
        Fault::Disconnect,
        Fault::DropReply,
        Fault::DeliverAfterDisconnect(ms(random.u64(..60))),
        Fault::Delay(ms(20)),
    ];
    (trigger, faults[random.usize(..faults.len())])
}

/// Kills the server too in every `server_kill_interval`-th round.
fn run_rounds(create_server: fn() -> Arc<Server>, round_count: usize, server_kill_interval: usize) {
    if process::is_child() {
        run_host();
    }
    let (server, mut random) = (create_server(), Rng::with_seed(get_seed()));
    let db = Database::create_on(server.clone(), PipelineMode::Pipelined, SCHEMA);
    let proxy = FaultProxy::start(server.port);
    let (mut accepted_count, mut recovered_count) = (0, 0);
    for round_number in 1..=round_count {
        let mut round = Round::default();
        let lifetimes_us: Vec<_> = (0..KILLS_PER_ROUND)
            .map(|_| random.u64(..200_000).min(random.u64(..400_000)))
            .collect();
        proxy.schedule_faults(Vec::from_iter(
            (0..KILLS_PER_ROUND).map(|_| generate_fault(&mut random)),
        ));
        thread::scope(|scope| {
            for (index, lifetime_us) in lifetimes_us.into_iter().enumerate() {
                if round_number % server_kill_interval == 0 && index == KILLS_PER_ROUND / 2 {
                    scope.spawn(|| {
                        server.kill();
                        server.restart();
                    });
                }
                let options = format!(
                    "{OPTIONS}&workers={}&pipeline={}&max_queue_bytes={}",
                    random.usize(1..=3),
                    random.u8(..4) > 0,
                    ["0", "16KiB"][random.usize(..2)]
                );
                round.run_host(
                    &db.format_url(&[proxy.port], &options),
                    index * (MAX_JOBS_PER_HOST + 1) + round_number * 10_000,
                    false,
                    || thread::sleep(std::time::Duration::from_micros(lifetime_us)),
                );
            }
        });
        // One more host is killed in the round trip of a lone write, before or after its commit.
        let trigger = match round_number % 2 {
            0 => Trigger::AfterRequest(CONDITIONAL_COMMIT),
            _ => Trigger::Request(random.choice(LONE_WRITE_TEXTS).unwrap()),
        };
        let mut faults =
            vec![(Trigger::Request(CONDITIONAL_COMMIT), Fault::Pass); random.usize(..3)];
        faults.push((trigger, Fault::Stall));
        let expected_fault_count = proxy.fault_count() + faults.len();
        proxy.schedule_faults(faults);
        round.run_host(
            &db.format_url(&[proxy.port], OPTIONS),
            KILLS_PER_ROUND * (MAX_JOBS_PER_HOST + 1) + round_number * 10_000,
            true,
            || proxy.wait_for_faults(expected_fault_count),
        );
        proxy.clear_filter();
        let pool = db.open_pool_at(&[proxy.port], OPTIONS);
        pool.run_blocking(sql!("SELECT 1")).unwrap().expect_ok();
        pool.poll();
        let failures = pool.take_failure_reports().into_iter();
        round.failed_ids.extend(failures.map(get_failed_id));
        let violations = round.find_violations(&db);
        assert!(
            violations.is_empty(),
            "{VIOLATION_MESSAGE}: {violations:#?}\n{:#?}",
            pool.take_log()
        );
        accepted_count += round.accepted_ids.len();
        recovered_count += pool.get_metric("jobs_recovered_total");
        assert_eq!(pool.close(10_000).0, ASYNCPOOL_OK);
        let list_files = |path: &std::path::PathBuf| Vec::from_iter(path.read_dir().unwrap());
        let remaining = Vec::from_iter(db.list_journals().iter().map(list_files));
        assert!(remaining.is_empty(), "a journal remains: {remaining:?}");
        db.execute("DELETE FROM entry; UPDATE account SET history_hash = 0");
    }
    println!(
        "{} host kills, {} network faults, {} server kills: {accepted_count} jobs accepted, no violation",
        round_count * (KILLS_PER_ROUND + 1),
        proxy.fault_count(),
        round_count / server_kill_interval
    );
    assert!(recovered_count > 0);
}

#[test]
fn short_run() {
    run_rounds(Server::shared, 4, usize::MAX);
}

#[test]
#[ignore = "make chaos"]
fn long_run() {
    run_rounds(|| Server::start(&[]), 100, 10);
}
