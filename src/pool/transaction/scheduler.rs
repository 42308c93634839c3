//! Assigns waiting transactions to transaction workers in FIFO order, and starts those on demand.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::{
    JOB_EXPIRED_MESSAGE, Registration,
    attempt::{Attempt, make_closed_error},
    worker::run_transaction_worker,
};
use crate::{
    error::{Error, ErrorKind, Result},
    executor::Executor,
    os,
    pool::Shared,
    session::ConnectionRole,
    time::min_deadline,
};

/// When a transaction's first job was submitted. A restart keeps it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StartOrder {
    /// The transaction starts after the queued jobs with lower ids.
    pub next_queued_id: u64,
    pub first_job_id: u64,
}

#[derive(Default)]
pub struct TransactionScheduler {
    state: Mutex<SchedulerState>,
    has_work: Condvar,
    /// By transaction id, those whose handle exists.
    pub(super) registrations: Mutex<HashMap<u64, Registration>>,
    /// Decremented after a job's outcome has been delivered.
    pub(super) unfinished_job_count: AtomicUsize,
    is_closing: AtomicBool,
}

#[derive(Default)]
struct SchedulerState {
    waiting: BTreeMap<StartOrder, Arc<Attempt>>,
    running: Vec<Arc<Attempt>>,
    /// No job of a waiting transaction expires before this time.
    next_deadline: Option<Instant>,
    worker_count: usize,
    threads: Vec<JoinHandle<()>>,
    is_closed: bool,
}

impl TransactionScheduler {
    /// Fails if no worker can run the attempt.
    pub(super) fn enqueue(
        &self,
        shared: &Arc<Shared>,
        order: StartOrder,
        attempt: Arc<Attempt>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(make_closed_error());
        }
        let is_worker_free = state.waiting.len() + state.running.len() < state.worker_count;
        if !is_worker_free && state.worker_count < shared.context.config.max_transactions {
            state.threads.retain(|thread| !thread.is_finished());
            match spawn_worker(shared.clone()) {
                Ok(thread) => {
                    state.threads.push(thread);
                    state.worker_count += 1;
                }
                Err(error) if state.worker_count == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.waiting.insert(order, attempt);
        self.has_work.notify_one();
        Ok(())
    }

    /// Returns the order of the first waiting transaction.
    pub(super) fn wait_for_transaction(&self, timeout: Duration) -> Option<StartOrder> {
        let mut state = self.state.lock();
        if state.waiting.is_empty() && !state.is_closed {
            self.has_work.wait_for(&mut state, timeout);
        }
        state.waiting.keys().next().copied()
    }

    pub(super) fn wake_worker(&self) {
        self.has_work.notify_one();
    }

    pub(super) fn take_transaction(&self, order: StartOrder) -> Option<Arc<Attempt>> {
        let mut state = self.state.lock();
        let attempt = state.waiting.remove(&order)?;
        state.running.push(attempt.clone());
        Some(attempt)
    }

    pub(super) fn release_transaction(&self, attempt: &Arc<Attempt>) {
        let running = &mut self.state.lock().running;
        running.retain(|other| !Arc::ptr_eq(other, attempt));
    }

    /// Returns whether the calling worker may exit.
    pub(super) fn try_remove_worker(&self) -> bool {
        let mut state = self.state.lock();
        let is_idle = state.waiting.is_empty();
        state.worker_count -= usize::from(is_idle);
        is_idle
    }

    pub(super) fn record_deadline(&self, deadline: Instant) {
        let mut state = self.state.lock();
        state.next_deadline = min_deadline(state.next_deadline, Some(deadline));
    }

    fn get_attempts(&self) -> Vec<Arc<Attempt>> {
        let state = self.state.lock();
        (state.waiting.values().chain(&state.running))
            .cloned()
            .collect()
    }

    /// Rolls back the transaction of the unfinished job `id`, and returns whether it did.
    pub fn cancel_job(&self, shared: &Shared, id: u64) -> bool {
        let make_error = || Error::new(ErrorKind::Cancelled, "a job was cancelled");
        (self.get_attempts().iter())
            .any(|attempt| attempt.has_job(id) && attempt.abort_if(shared, make_error, |_| true))
    }

    /// Fails the waiting transactions that have an expired job, or one that was accepted before the
    /// time in `outage`. Returns the earliest remaining deadline.
    pub fn expire_waiting(
        &self,
        shared: &Shared,
        now: Instant,
        outage: Option<(Instant, Error)>,
    ) -> Option<Instant> {
        let mut state = self.state.lock();
        if outage.is_none() && state.next_deadline.is_none_or(|deadline| now < deadline) {
            return state.next_deadline;
        }
        let (mut expired, mut next_deadline) = (Vec::new(), None);
        state.waiting.retain(|_, attempt| {
            let error = match (attempt.get_pending_times(), &outage) {
                (None, _) => return false,
                (Some((_, Some(deadline))), _) if deadline <= now => {
                    Error::new(ErrorKind::Timeout, JOB_EXPIRED_MESSAGE)
                }
                (Some((accepted, _)), Some((time, error))) if accepted <= *time => error.clone(),
                (Some((_, deadline)), _) => {
                    next_deadline = min_deadline(next_deadline, deadline);
                    return true;
                }
            };
            expired.push((attempt.clone(), error));
            false
        });
        state.next_deadline = next_deadline;
        drop(state);
        for (attempt, error) in expired {
            attempt.abort_if(shared, || error, |_| true);
        }
        next_deadline
    }

    pub fn has_unfinished_jobs(&self) -> bool {
        self.unfinished_job_count.load(SeqCst) > 0
    }

    pub fn begin_close(&self) {
        self.is_closing.store(true, Relaxed);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }

    /// Rolls back every transaction, and returns the workers, which exit on the shutdown signal.
    pub fn close(&self, shared: &Shared) -> Vec<JoinHandle<()>> {
        self.state.lock().is_closed = true;
        for attempt in self.get_attempts() {
            attempt.abort_if(shared, make_closed_error, |_| true);
        }
        self.has_work.notify_all();
        std::mem::take(&mut self.state.lock().threads)
    }

    /// Fails the jobs of the workers that have not exited.
    pub fn fail_running(&self, shared: &Shared, error: &Error) {
        let running = self.state.lock().running.clone();
        for attempt in running {
            attempt.fail(shared, error.clone().into());
        }
    }
}

fn spawn_worker(shared: Arc<Shared>) -> Result<JoinHandle<()>> {
    let executor = Executor::new(shared.context.clone(), ConnectionRole::Worker)?;
    os::spawn("asyncpool-txn", move || {
        run_transaction_worker(&shared, executor)
    })
}
