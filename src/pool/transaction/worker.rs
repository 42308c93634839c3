//! A transaction worker: one thread and one connection, running one transaction at a time.

use std::time::{Duration, Instant};

use super::attempt::Attempt;
use crate::{
    error::{CommandError, Error, ErrorKind},
    executor::{Executor, PartialRowMode, Task, TransactionFailure},
    observe::{Event, Level},
    os,
    pool::{Shared, Sink},
    time::{ReconnectBackoff, is_expired, to_optional_timeout},
};

/// How often an idle worker maintains its connection.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a worker that waits for queued jobs checks whether its transaction still waits.
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub fn run_transaction_worker(shared: &Shared, mut executor: Executor) {
    let (context, scheduler) = (&shared.context, &shared.transactions);
    let get_exit_time =
        || to_optional_timeout(context.config.max_idle_time).map(|limit| Instant::now() + limit);
    let (mut exit_time, mut backoff) = (get_exit_time(), ReconnectBackoff::default());
    while context.shutdown.check().is_ok() {
        // The previous session holds its locks until it is fenced.
        let needs_fence = executor.connection.needs_fence();
        let timeout = if needs_fence {
            Duration::ZERO
        } else {
            IDLE_CHECK_INTERVAL
        };
        let first_waiting = scheduler.wait_for_transaction(timeout);
        if first_waiting.is_none() && !needs_fence {
            if is_expired(exit_time) && scheduler.try_remove_worker() {
                break;
            }
            executor.connection.maintain();
        } else if executor.connection.session.is_none() {
            // Before it takes a transaction, which another worker can run if the server is at its
            // connection limit.
            if executor.connection.connect_once(None).is_ok() {
                backoff = ReconnectBackoff::default();
            } else {
                scheduler.wake_worker();
                let _ = (context.shutdown).sleep_interruptibly(backoff.record_failure(), None);
            }
        } else if let Some(order) = first_waiting
            && shared
                .queue
                .wait_for_jobs_before(order.next_queued_id, QUEUE_CHECK_INTERVAL)
            && let Some(attempt) = scheduler.take_transaction(order)
        {
            if attempt.claim() {
                run_attempt(shared, &attempt, &mut executor);
            }
            scheduler.release_transaction(&attempt);
            executor.connection.maintain();
            exit_time = get_exit_time();
        }
    }
    executor.connection.close();
}

fn run_attempt(shared: &Shared, attempt: &Attempt, executor: &mut Executor) {
    let monitor = executor.connection.monitor.clone();
    monitor.set_job_address(attempt.get_address());
    if let Err(panic) = os::catch_panic(|| execute_attempt(shared, attempt, executor)) {
        executor.connection.discard();
        let error = panic.with_context(ErrorKind::Unknown, "the outcome is unknown");
        attempt.fail(shared, error.into());
    }
    monitor.set_job_address(0);
}

fn execute_attempt(shared: &Shared, attempt: &Attempt, executor: &mut Executor) {
    let context = &shared.context;
    let begun = (context.shutdown)
        .sleep_interruptibly(attempt.start_delay, None)
        .and_then(|()| attempt.take_next_job(shared))
        .and_then(|job| Ok((executor.begin_transaction(job.get_deadline())?, job)));
    let (mut transaction, mut job) = match begun {
        Ok(begun) => begun,
        Err(error) => return attempt.fail(shared, error.into()),
    };
    let failure = loop {
        let task = Task {
            job: &job.job,
            number: 0,
            accepted: job.accepted,
            observed: !matches!(job.sink, Sink::Discard),
            partial_row_mode: PartialRowMode::Wait,
        };
        let result = if is_expired(task.get_deadline()) {
            let error = Error::new(ErrorKind::Timeout, super::JOB_EXPIRED_MESSAGE);
            Err(transaction.roll_back(CommandError::Statement(error), task.get_deadline()))
        } else {
            transaction.execute_job(&task, job.end)
        };
        match result {
            Ok(outcome) => attempt.complete_running_job(shared, outcome),
            Err(failure) => break Some(failure),
        }
        if job.end.is_some() {
            break None;
        }
        job = match attempt.take_next_job(shared) {
            Ok(job) => job,
            Err(reason) => {
                let cause = CommandError::Statement(reason);
                let failure = transaction.roll_back(cause, Some(Instant::now()));
                log_idle_rollback(shared, &failure);
                break Some(failure);
            }
        };
    };
    if let Some(failure) = failure {
        attempt.fail(shared, failure);
    }
    transaction.restore_session();
}

/// No job may follow that would report it.
fn log_idle_rollback(shared: &Shared, failure: &TransactionFailure) {
    if matches!(
        failure.error.kind(),
        ErrorKind::Timeout | ErrorKind::Closed | ErrorKind::Partial | ErrorKind::Unknown
    ) {
        let message = format!("an open transaction was rolled back: {}", failure.error);
        (shared.context.log).write_entry(Level::Warning, Event::Notice, message);
    }
}
