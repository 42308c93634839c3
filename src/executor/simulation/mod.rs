//! Drives the executor with seeded jobs against a simulated server that fails at random commands,
//! and checks the guarantees of docs/promises.md. A failure names its seed.

mod database;
mod server;

use std::{cell::RefCell, collections::BTreeSet, panic::catch_unwind, time::Duration};

use fastrand::Rng;

use super::{
    PlanState,
    batch::{BatchOptions, execute_batch},
};
use crate::{
    error::ErrorKind,
    fault_injection::disable_safeguard,
    job::Job,
    plan::{
        batch::StatementId,
        catalog::TableRequest,
        cost::FREQUENT_READ_COUNT,
        fixtures::{create_job, create_table, create_task},
        recovery::RecoveryOptions,
    },
    result::{Outcome, Reply},
    sql::{analysis::StatementInfo, lexer::Dialect},
};
use database::{AUTO_LOG, Database, Operation, TABLES, WARNING_VALUE};
use server::{Fault, SimulatedServer};

const ALL_FAULTS: [Fault; 9] = [
    Fault::DisconnectBefore,
    Fault::DisconnectAfter,
    Fault::Timeout,
    Fault::Deadlock,
    Fault::LockWait,
    Fault::HiddenRollback,
    Fault::KillQuery,
    Fault::ReadOnly,
    Fault::SchemaChange,
];
/// The pool hides these: every job still has the outcome of a serial run, apart from its ids.
const RECOVERABLE_FAULTS: [Fault; 5] = [
    Fault::DisconnectBefore,
    Fault::DisconnectAfter,
    Fault::Deadlock,
    Fault::ReadOnly,
    Fault::SchemaChange,
];

const OPTIONS: BatchOptions = BatchOptions {
    is_batching_enabled: true,
    is_rewriting_enabled: true,
    job_timeout: Duration::from_secs(60),
    recovery: RecoveryOptions {
        retry_timeout: Duration::from_secs(60),
        connect_timeout: Duration::ZERO,
        connect_timeout_name: "outage_timeout",
    },
};

/// Returns the jobs, and each one's operations.
fn generate_jobs(random: &mut Rng) -> (Vec<Job>, Vec<Vec<Operation>>) {
    let key_count = 2 << random.u8(..7);
    let mut next_log_key = 0;
    let mut generate_run = |random: &mut Rng| {
        let (table, kind) = (random.usize(..TABLES.len()), random.u8(..10));
        let length = if random.u8(..4) == 0 {
            random.usize(2..24)
        } else {
            1
        };
        let generate_operation = |_| {
            let (key, value) = (
                random.u64(..key_count),
                if random.u8(..40) == 0 {
                    WARNING_VALUE
                } else {
                    random.u64(1..9)
                },
            );
            next_log_key += 1;
            match kind {
                0..5 if table == AUTO_LOG => Operation::Insert {
                    table,
                    key: next_log_key,
                    value,
                },
                0..5 => Operation::Insert { table, key, value },
                5..7 => Operation::Update { table, key, value },
                7..9 => Operation::Delete { table, key },
                _ => Operation::Select { table, key },
            }
        };
        (0..length).map(generate_operation).collect::<Vec<_>>()
    };
    let mut jobs = Vec::new();
    // A CALL ends a group, so many of them leave lone writes.
    let has_lone_writes = random.u8(..4) == 0;
    for _ in 0..random.usize(1..24) {
        match random.u8(..20) {
            2..8 if has_lone_writes => {
                let operations = generate_run(random).into_iter();
                let pairs = operations.flat_map(|operation| [operation, Operation::Call]);
                jobs.extend(pairs.map(|operation| (false, vec![operation])));
            }
            0 => jobs.push((false, vec![Operation::Call])),
            1 => jobs.push((false, vec![Operation::SelectView])),
            2..12 => jobs.extend(
                generate_run(random)
                    .into_iter()
                    .map(|operation| (false, vec![operation])),
            ),
            kind => jobs.push((
                kind < 19,
                (0..random.usize(1..4))
                    .flat_map(|_| generate_run(random))
                    .collect(),
            )),
        }
    }
    let create = |(is_transaction, operations): (bool, Vec<Operation>)| {
        let statements: Vec<_> = operations
            .iter()
            .map(|operation| operation.to_sql())
            .collect();
        (create_job(is_transaction, &statements), operations)
    };
    jobs.into_iter().map(create).unzip()
}

#[derive(Default)]
struct Totals {
    job_count: usize,
    commit_count: usize,
    merged_command_count: usize,
    single_round_count: usize,
}

fn run_schedule(seed: u64, faults: &[Fault], totals: &mut Totals) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    let (jobs, operations) = generate_jobs(&mut random);
    let committed_ids = RefCell::default();
    let mut server = SimulatedServer::new(&operations, &committed_ids, seed);
    let is_recoverable = faults
        .iter()
        .all(|fault| RECOVERABLE_FAULTS.contains(fault));
    (server.faults, server.fault_rate) = (faults.to_vec(), random.f64() / 25.0);
    (server.is_pipelined, server.is_mariadb) = (random.u8(..4) > 0, random.bool());
    server.has_marker = is_recoverable || random.u8(..4) > 0;

    let mut tasks: Vec<_> = jobs
        .iter()
        .zip(1..)
        .map(|(job, number)| create_task(job, number, server.time))
        .collect();
    tasks
        .iter_mut()
        .for_each(|task| task.observed = random.u8(..4) > 0);
    let mut outcomes: Vec<Outcome> = Vec::new();
    let mut state = PlanState::new(true);
    // Only frequent reads are deferred.
    for table in (0..TABLES.len())
        .filter(|_| random.bool())
        .flat_map(|table| [table; FREQUENT_READ_COUNT])
    {
        let sql = Operation::Select { table, key: 0 }.to_sql();
        let fingerprint = StatementInfo::from_sql(sql.as_bytes(), Dialect::default()).fingerprint;
        state
            .costs
            .record_command((fingerprint, true), 1, Duration::ZERO);
        let request = TableRequest {
            name: TABLES[table].into(),
            trigger_events: 0,
        };
        state
            .catalog
            .insert_table(create_table(request), server.time);
    }
    execute_batch(
        &mut server,
        &mut state,
        OPTIONS,
        &tasks,
        &mut (),
        &mut |job_index, outcome| {
            assert_eq!(
                job_index,
                outcomes.len(),
                "a job completes twice or out of order"
            );
            for (statement_index, reply) in outcome.replies.iter().enumerate() {
                let is_read = matches!(
                    operations[job_index][statement_index],
                    Operation::Select { .. } | Operation::SelectView | Operation::Call
                );
                let is_committed = committed_ids.borrow().contains(&StatementId {
                    job_index,
                    statement_index,
                });
                assert!(
                    is_read || reply.error.is_some() || is_committed,
                    "a write is reported before its commit"
                );
            }
            outcomes.push(outcome);
        },
    );
    assert_eq!(outcomes.len(), jobs.len(), "a job never completes");
    server.expect_clean_session();

    let mut reference = Reference {
        database: Database::default(),
        committed_ids: committed_ids.borrow().clone(),
        is_recoverable,
        compares_ids: faults.iter().all(|fault| *fault == Fault::SchemaChange),
    };
    for (job_index, (task, outcome)) in tasks.iter().zip(&outcomes).enumerate() {
        let statement_count = operations[job_index].len();
        let unit_length = if task.job.transaction {
            statement_count
        } else {
            1
        };
        for start in (0..statement_count).step_by(unit_length) {
            let (id, range) = (
                StatementId {
                    job_index,
                    statement_index: start,
                },
                start..start + unit_length,
            );
            reference.check_unit(
                id,
                &operations[job_index][range.clone()],
                &outcome.replies[range],
                task.observed,
            );
        }
    }
    reference.check_database(&server, &outcomes, &operations);
    totals.job_count += jobs.len();
    totals.commit_count += server.commit_count;
    totals.merged_command_count += server.merged_command_count;
    totals.single_round_count += server.single_round_count;
}

/// Executes the units one at a time.
struct Reference {
    database: Database,
    committed_ids: BTreeSet<StatementId>,
    is_recoverable: bool,
    compares_ids: bool,
}

impl Reference {
    fn check_unit(
        &mut self,
        id: StatementId,
        operations: &[Operation],
        replies: &[Reply],
        is_observed: bool,
    ) {
        let mut errors = replies.iter().filter_map(|reply| reply.error.as_ref());
        let error = errors.find(|error| error.kind() != ErrorKind::RolledBack);
        let end = StatementId {
            statement_index: id.statement_index + operations.len(),
            ..id
        };
        let committed_count = self.committed_ids.range(id..end).count();
        let is_unknown = error.is_some_and(|error| error.kind() == ErrorKind::Unknown);
        assert!(
            error.is_none() || is_unknown || committed_count == 0,
            "{id:?} failed, but took effect"
        );
        if let Some(error) = error.filter(|error| error.errno() != 1062) {
            let is_view = matches!(operations[0], Operation::SelectView);
            assert!(
                !self.is_recoverable || is_view,
                "{id:?} failed with a recoverable error: {error}"
            );
            if committed_count == 0 {
                return;
            }
        }
        let before = self.database.tables.clone();
        for (operation, reply) in operations.iter().zip(replies) {
            let mut expected = self.database.execute(&[*operation], None);
            if expected.error.is_some() {
                assert_eq!(reply.error, expected.error, "{id:?} {operation:?}");
                self.database.tables = before;
                return;
            }
            if !self.compares_ids {
                expected.summary.insert_id = reply.summary.insert_id;
            }
            if error.is_none() && is_observed {
                assert_eq!(reply.summary, expected.summary, "{id:?} {operation:?}");
            }
        }
        assert!(
            error.is_none() || is_unknown,
            "{id:?} failed, but succeeds in a serial run"
        );
    }

    fn check_database(
        &self,
        server: &SimulatedServer,
        outcomes: &[Outcome],
        operations: &[Vec<Operation>],
    ) {
        let list_rows = |tables: &database::Tables| {
            let rows = tables
                .iter()
                .enumerate()
                .flat_map(|(table, rows)| rows.iter().map(move |row| (table, row)));
            rows.map(|(table, (key, (id, value)))| {
                (table, *key, self.compares_ids.then_some(*id), *value)
            })
            .collect::<Vec<_>>()
        };
        assert_eq!(
            list_rows(&server.committed_tables),
            list_rows(&self.database.tables)
        );
        let observed_ids = &server.database.observed_insert_ids;
        if self.compares_ids {
            assert_eq!(*observed_ids, self.database.observed_insert_ids);
        }
        // Whatever was replayed, a procedure reads the id that the job before it reported.
        let calls = operations.iter().enumerate().filter(|(index, job)| {
            matches!(job[0], Operation::Call) && outcomes[*index].error.is_none()
        });
        for ((job_index, _), observed_id) in calls.zip(observed_ids) {
            let previous = job_index
                .checked_sub(1)
                .map(|index| &outcomes[index])
                .filter(|outcome| outcome.error.is_none());
            let reported_id = previous.map_or(0, |outcome| {
                outcome.replies[outcome.replies.len() - 1].summary.insert_id
            });
            assert!(
                reported_id == 0 || reported_id == *observed_id,
                "job {job_index} reads a wrong id"
            );
        }
    }
}

/// Returns the first seed whose schedule breaks a guarantee.
fn run_schedules(seed_count: u64, faults: &[Fault]) -> Result<Totals, u64> {
    (0..seed_count).try_fold(Totals::default(), |mut totals, seed| {
        catch_unwind(move || {
            run_schedule(seed, faults, &mut totals);
            totals
        })
        .map_err(|_| seed)
    })
}

fn expect_guarantees(faults: &[Fault]) -> Totals {
    let seed_count =
        std::env::var("ASYNCPOOL_TEST_SCHEDULES").map_or(1000, |count| count.parse().unwrap());
    run_schedules(seed_count, faults)
        .unwrap_or_else(|seed| panic!("seed {seed} fails with {faults:?}"))
}

#[test]
fn matches_serial_run_including_ids() {
    let totals = expect_guarantees(&[]);
    assert!(totals.commit_count < totals.job_count / 3);
    assert!(totals.merged_command_count > totals.job_count / 100);
    assert!(totals.single_round_count > 500);
    expect_guarantees(&[Fault::SchemaChange]);
}

#[test]
fn hides_recoverable_faults() {
    expect_guarantees(&RECOVERABLE_FAULTS);
}

#[test]
fn reports_true_outcomes_under_all_faults() {
    expect_guarantees(&ALL_FAULTS);
    expect_guarantees(&[&ALL_FAULTS[..], &[Fault::Shutdown]].concat());
}

#[test]
fn detects_each_missing_safeguard() {
    for (safeguard, faults) in [
        ("id_barrier", &[][..]),
        ("id_reuse", &[]),
        ("conflict_order", &[]),
        ("deferred_read_conflict", &[]),
        ("locking_reads", &[]),
        ("conditional_commit", &[]),
        ("table_check", &[Fault::SchemaChange]),
        ("commit_resolution", &[Fault::DisconnectAfter]),
        ("read_only_replay", &[Fault::DisconnectAfter]),
        ("savepoint_check", &[Fault::HiddenRollback]),
        ("short_lock_waits", &[Fault::LockWait]),
    ] {
        disable_safeguard(safeguard);
        assert!(
            run_schedules(1000, faults).is_err(),
            "no schedule fails without {safeguard}"
        );
    }
}
