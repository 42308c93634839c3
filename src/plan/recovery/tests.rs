use super::*;
use crate::plan::fixtures::{create_job, create_job_plan, create_task};

const OPTIONS: RecoveryOptions = RecoveryOptions {
    retry_timeout: Duration::from_secs(60),
    connect_timeout: Duration::from_secs(30),
    connect_timeout_name: "outage_timeout",
};
const JOB_TIMEOUT: Duration = Duration::from_secs(100);

fn get_id(job_index: usize) -> StatementId {
    StatementId {
        job_index,
        statement_index: 0,
    }
}

fn create_error(errno: u16) -> Error {
    Error::from_server(errno, "HY000", "read-only")
}

fn create_connection_loss(job_index: usize) -> Failure {
    let error = Error::new(ErrorKind::Connection, "lost");
    Failure::ConnectionLost {
        error,
        in_flight_ids: vec![get_id(job_index)],
    }
}

fn create_timeout(job_indexes: &[usize], is_host_stalled: bool) -> Failure {
    Failure::Aborted {
        error: Error::new(ErrorKind::Timeout, "timed out"),
        in_flight_ids: job_indexes.iter().copied().map(get_id).collect(),
        during_prepare: false,
        is_host_stalled,
    }
}

/// A group of single-statement jobs that keeps failing.
struct Scenario<'a> {
    batch: Batch<'a>,
    statements: &'a [PlannedStatement<'a>],
    recovery: RecoveryState,
    now: Instant,
}

impl Scenario<'_> {
    fn fail_after(&mut self, elapsed: Duration, failure: Failure) -> RecoveryAction {
        let attempt = Attempt {
            statements: self.statements,
            is_write_group: true,
            start_time: self.now,
            wrote_non_transactional: false,
            is_connected: matches!(failure, Failure::Statement(..)),
        };
        self.now += elapsed;
        let models = (&mut Catalog::default(), &mut CostModel::default());
        self.recovery
            .handle_failure(failure, &attempt, &mut self.batch, models, self.now)
    }

    fn fail(&mut self, failure: Failure) -> RecoveryAction {
        self.fail_after(Duration::ZERO, failure)
    }

    fn get_error_kind(&mut self) -> Option<ErrorKind> {
        Some(self.batch.pop_completed_job()?.1.error?.kind())
    }
}

fn run_scenario(job_count: usize, test: impl FnOnce(&mut Scenario)) {
    let mut job = create_job(false, &["DELETE FROM t"]);
    job.timeout = Some(JOB_TIMEOUT);
    let (plan, now) = (create_job_plan(&job), Instant::now());
    let tasks = vec![create_task(&job, 1, now); job_count];
    let statements = (0..job_count).map(|job_index| PlannedStatement {
        id: get_id(job_index),
        task: &tasks[job_index],
        statement: job.statement(0),
        classified: &plan.statements[0],
        may_merge: true,
        may_reorder: true,
    });
    let statements = &statements.collect::<Vec<_>>();
    test(&mut Scenario {
        batch: Batch::new(&tasks),
        statements,
        recovery: RecoveryState::new(OPTIONS),
        now,
    });
}

#[test]
fn maps_each_error_to_its_action() {
    // The errno, the job count, the action, and whether the last job is isolated or complete.
    for (errno, job_count, expected_action, is_isolated, is_complete) in [
        (1213, 1, "Retry", false, false),
        (1213, 2, "Retry", false, false),
        (1615, 1, "Retry", false, false),
        (1461, 2, "Retry", false, false),
        (1290, 2, "FindWritableHost", false, false),
        (1205, 1, "Continue", false, true),
        (1205, 2, "Replay", true, false),
        (1317, 2, "Continue", false, true),
        (1062, 2, "Replay", true, false),
    ] {
        run_scenario(job_count, |scenario| {
            let id = get_id(job_count - 1);
            let action = scenario.fail(Failure::Statement(id, create_error(errno)));
            assert!(
                format!("{action:?}").starts_with(expected_action),
                "{errno}: {action:?}"
            );
            let state = (
                scenario.batch.get_state(id).must_run_isolated,
                scenario.batch.is_complete(id),
            );
            assert_eq!(
                state,
                (is_isolated, is_complete),
                "{errno} among {job_count}"
            );
        });
    }
}

#[test]
fn deadlock_is_final_after_retry_timeout() {
    run_scenario(1, |scenario| {
        for expected in [None, None, Some(ErrorKind::Sql)] {
            scenario.fail_after(
                Duration::from_secs(31),
                Failure::Statement(get_id(0), create_error(1213)),
            );
            assert_eq!(scenario.get_error_kind(), expected);
        }
    });
}

#[test]
fn repeated_connection_loss_backs_off_and_then_fails() {
    run_scenario(1, |scenario| {
        for loss_count in 1..MAX_CONNECTION_LOSSES {
            let is_immediate = scenario.fail(create_connection_loss(0))
                == RecoveryAction::Replay {
                    delay: Duration::ZERO,
                };
            assert_eq!(
                (is_immediate, scenario.get_error_kind()),
                (loss_count <= 3, None)
            );
        }
        scenario.fail(create_connection_loss(0));
        assert_eq!(scenario.get_error_kind(), Some(ErrorKind::Connection));
    });
}

#[test]
fn only_kills_of_one_statement_on_a_running_server_count() {
    // For each loss: the running job, and the server's uptime and kill count afterwards.
    for (losses, is_stopped) in [
        ([(1, 10, 1), (1, 11, 2), (1, 12, 3)], true),
        ([(1, 10, 1), (1, 11, 2), (1, 12, 2)], false),
        ([(1, 10, 1), (1, 11, 2), (1, 1, 3)], false),
        ([(0, 10, 1), (1, 11, 2), (1, 12, 3)], false),
    ] {
        run_scenario(2, |scenario| {
            for (job_index, uptime_seconds, kill_count) in losses {
                scenario.fail(create_connection_loss(job_index));
                assert!(
                    scenario
                        .recovery
                        .record_connection(&mut scenario.batch, scenario.now)
                );
                let sample = KillSample {
                    uptime_seconds,
                    kill_count,
                    ..KillSample::default()
                };
                scenario
                    .recovery
                    .record_kill_sample(Some(sample), &mut scenario.batch);
            }
            let is_complete = [0, 1].map(|job_index| scenario.batch.is_complete(get_id(job_index)));
            assert_eq!(is_complete, [false, is_stopped], "{losses:?}");
        });
    }
}

#[test]
fn time_lost_to_a_later_job_extends_the_deadline() {
    let (elapsed, reconnect_time) = (Duration::from_secs(7), Duration::from_secs(2));
    let lost_time = elapsed + reconnect_time;
    for (failure, expected) in [
        (
            create_timeout(&[1], false),
            [lost_time, Duration::ZERO, Duration::ZERO],
        ),
        (
            create_timeout(&[0, 1], false),
            [lost_time, lost_time, Duration::ZERO],
        ),
        (create_timeout(&[1], true), [Duration::ZERO; 3]),
        (
            create_connection_loss(1),
            [elapsed, Duration::ZERO, Duration::ZERO],
        ),
    ] {
        run_scenario(3, |scenario| {
            let deadline = scenario.now + JOB_TIMEOUT;
            scenario.fail_after(elapsed, failure);
            scenario
                .recovery
                .record_connection(&mut scenario.batch, scenario.now + reconnect_time);
            assert_eq!(
                [0, 1, 2].map(|index| scenario.batch.get_deadline(index).unwrap() - deadline),
                expected
            );
        });
    }
}

#[test]
fn read_only_server_fails_job_after_outage_timeout() {
    run_scenario(1, |scenario| {
        scenario
            .recovery
            .get_connect_deadline(&scenario.batch, 0, scenario.now);
        for is_expired in [false, true] {
            scenario.fail_after(
                Duration::from_secs(16),
                Failure::Statement(get_id(0), create_error(1290)),
            );
            let error = scenario
                .recovery
                .check_job(&scenario.batch, 0, scenario.now)
                .err();
            assert_eq!(
                error.is_some_and(|error| error.message().contains("outage_timeout (30s)")),
                is_expired
            );
        }
    });
}
