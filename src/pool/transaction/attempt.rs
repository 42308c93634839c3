//! One attempt of an interactive transaction: the jobs that the host has submitted to it, and
//! whether it has failed. The host and one transaction worker share it.

use std::{
    collections::VecDeque,
    ptr,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{
    error::{Error, ErrorKind, Result},
    executor::TransactionFailure,
    job::Job,
    plan::interactive::{RestartCause, TransactionEnd},
    pool::{Shared, Sink},
    result::{Outcome, Reply},
    time::to_optional_timeout,
};

/// The idle timeout while the pool closes, since queued jobs may be waiting for the locks.
const CLOSING_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

pub struct TransactionJob {
    pub id: u64,
    pub job: Job,
    pub sink: Sink,
    pub accepted: Instant,
    /// The bytes that count against `max_queue_bytes`.
    pub size: usize,
    pub end: Option<TransactionEnd>,
}

impl TransactionJob {
    pub fn get_deadline(&self) -> Option<Instant> {
        self.job.timeout.map(|timeout| self.accepted + timeout)
    }

    /// The outcome in a transaction that `error` has ended, which is all that a ROLLBACK asks for.
    fn make_failed_outcome(&self, statement_index: Option<usize>, error: Error) -> Outcome {
        if self.job.len() == 1 && self.end == Some(TransactionEnd::Rollback) && is_undone(&error) {
            return Outcome::from_replies([Reply::default()].into());
        }
        Outcome::failed(&self.job, statement_index, error)
    }
}

fn is_undone(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Partial | ErrorKind::Unknown)
}

#[derive(Default)]
pub struct Attempt {
    state: Mutex<AttemptState>,
    changed: Condvar,
    /// The backoff after the previous attempt.
    pub start_delay: Duration,
}

#[derive(Default)]
struct AttemptState {
    pending_jobs: VecDeque<Arc<TransactionJob>>,
    /// The thread that takes it reports it, so it is reported once.
    running_job: Option<Arc<TransactionJob>>,
    /// The end of the last job that was accepted.
    end: Option<TransactionEnd>,
    has_started: bool,
    /// A worker, or a thread that fails the pending jobs, is responsible for them.
    is_claimed: bool,
    /// Asks the worker to roll back.
    abort_reason: Option<Error>,
    /// Set once the transaction has been rolled back.
    failure: Option<TransactionFailure>,
}

impl Attempt {
    pub fn with_start_delay(start_delay: Duration) -> Self {
        Self {
            start_delay,
            ..Self::default()
        }
    }

    /// Identifies the attempt to `MonitorRegistry::interrupt`.
    pub fn get_address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Appends the job that `accept` returns. Returns whether the attempt now needs a worker.
    pub fn push_job(
        &self,
        shared: &Shared,
        accept: impl FnOnce() -> Result<TransactionJob>,
    ) -> Result<bool> {
        let mut state = self.state.lock();
        // A binding may roll back after any error, also after that of a COMMIT.
        if state.end.is_some() && state.failure.is_none() {
            let message = "the transaction has already received its COMMIT or ROLLBACK";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        let job = accept()?;
        state.end = job.end;
        state.pending_jobs.push_back(Arc::new(job));
        self.changed.notify_one();
        if state.failure.is_some() && !state.is_claimed {
            self.fail_pending_jobs(shared, state);
            return Ok(false);
        }
        Ok(!std::mem::replace(&mut state.has_started, true))
    }

    /// Makes the calling worker responsible. Fails if the attempt was aborted while it waited.
    pub fn claim(&self) -> bool {
        let mut state = self.state.lock();
        state.failure.is_none() && !std::mem::replace(&mut state.is_claimed, true)
    }

    /// Waits for the host's next job. An error is the reason to roll back.
    pub fn take_next_job(&self, shared: &Shared) -> Result<Arc<TransactionJob>> {
        let (mut state, idle_since) = (self.state.lock(), Instant::now());
        let idle_timeout = to_optional_timeout(shared.context.config.transaction_idle_timeout);
        loop {
            state.abort_reason.clone().map_or(Ok(()), Err)?;
            if let Some(job) = state.pending_jobs.pop_front() {
                return Ok(state.running_job.insert(job).clone());
            }
            let idle_time = idle_since.elapsed();
            if shared.transactions.is_closing() && idle_time >= CLOSING_IDLE_TIMEOUT {
                return Err(make_closed_error());
            }
            if let Some(timeout) = idle_timeout.filter(|timeout| idle_time >= *timeout) {
                let message = format!(
                    "the transaction received no statement within transaction_idle_timeout ({timeout:?})"
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            let remaining = idle_timeout.map_or(Duration::MAX, |timeout| timeout - idle_time);
            (self.changed).wait_for(&mut state, remaining.min(CLOSING_IDLE_TIMEOUT));
        }
    }

    pub fn complete_running_job(&self, shared: &Shared, outcome: Outcome) {
        let job = self.state.lock().running_job.take();
        if let Some(job) = job {
            shared.finish_transaction_job(&job, outcome);
        }
    }

    /// Call after the rollback. Fails the running job, and all later ones.
    pub fn fail(&self, shared: &Shared, failure: TransactionFailure) {
        let mut state = self.state.lock();
        let failure = state.failure.get_or_insert(failure).clone();
        if let Some(job) = state.running_job.take() {
            let outcome = job.make_failed_outcome(failure.statement_index, failure.error);
            MutexGuard::unlocked(&mut state, || shared.finish_transaction_job(&job, outcome));
        }
        self.fail_pending_jobs(shared, state);
    }

    fn fail_pending_jobs(&self, shared: &Shared, mut state: MutexGuard<AttemptState>) {
        let cause = state.failure.clone().expect("it has failed").error;
        let error = match is_undone(&cause) {
            true => cause.with_context(cause.kind(), "the transaction was rolled back"),
            false => cause,
        };
        state.is_claimed = true;
        while let Some(job) = state.pending_jobs.pop_front() {
            let outcome = job.make_failed_outcome(None, error.clone());
            // A completion may run the log hook, which may submit.
            MutexGuard::unlocked(&mut state, || shared.finish_transaction_job(&job, outcome));
        }
        state.is_claimed = false;
    }

    /// Rolls back, unless `may_abort` rejects the end that has been submitted or the job with the
    /// COMMIT is running. Returns whether it does.
    pub fn abort_if(
        &self,
        shared: &Shared,
        reason: impl FnOnce() -> Error,
        may_abort: impl FnOnce(Option<TransactionEnd>) -> bool,
    ) -> bool {
        let mut state = self.state.lock();
        let is_ending = state.end.is_some() && state.pending_jobs.is_empty();
        if state.failure.is_some() || is_ending || !may_abort(state.end) {
            return false;
        }
        let reason = state.abort_reason.get_or_insert_with(reason).clone();
        if !state.is_claimed {
            state.failure = Some(reason.into());
            self.fail_pending_jobs(shared, state);
        } else if state.running_job.is_some() && reason.kind() == ErrorKind::Cancelled {
            shared.context.monitors.interrupt(self.get_address());
        }
        self.changed.notify_one();
        true
    }

    pub fn has_job(&self, id: u64) -> bool {
        let state = self.state.lock();
        (state.pending_jobs.iter().chain(&state.running_job)).any(|job| job.id == id)
    }

    /// When the first pending job was accepted, and the earliest deadline of any.
    pub fn get_pending_times(&self) -> Option<(Instant, Option<Instant>)> {
        let jobs = &self.state.lock().pending_jobs;
        let deadline = jobs.iter().filter_map(|job| job.get_deadline()).min();
        Some((jobs.front()?.accepted, deadline))
    }

    pub fn get_restart_cause(&self) -> Option<RestartCause> {
        let state = self.state.lock();
        let failure = state.failure.as_ref();
        failure
            .filter(|_| state.abort_reason.is_none())?
            .restart_cause
    }
}

pub fn make_closed_error() -> Error {
    Error::new(ErrorKind::Closed, "the pool closed before COMMIT")
}
