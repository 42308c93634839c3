//! Interactive transactions. The host submits jobs to one as it does to the queue, and a transaction
//! worker executes them on its own connection.

mod attempt;
mod scheduler;
mod worker;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use super::{Pool, Shared, Sink};
use crate::{
    error::{Error, ErrorKind, Result},
    job::Job,
    observe::Counter,
    plan::interactive::{RestartBudget, RestartCause, TransactionEnd},
    result::Outcome,
};
use attempt::{Attempt, TransactionJob};
use scheduler::StartOrder;
pub use scheduler::TransactionScheduler;

const JOB_EXPIRED_MESSAGE: &str = "the timeout of a job expired while it was queued";

/// The queue's ids must have no gaps, so these jobs have their own range. A double represents both.
static NEXT_JOB_ID: AtomicU64 = AtomicU64::new(1 << 52);

/// What a transaction keeps from one attempt to the next.
#[derive(Default)]
struct Registration {
    attempt: Arc<Attempt>,
    owner: u64,
    is_owner_dropped: bool,
    start_order: Option<StartOrder>,
    restarts: RestartBudget,
}

/// The host's handle. Dropping it rolls back, unless COMMIT has been submitted.
pub struct Transaction {
    shared: Arc<Shared>,
    /// Unique in the process, so that a job cannot reach a transaction of another pool.
    id: u64,
}

impl Pool {
    pub fn begin_transaction(&self, owner: u64) -> Result<Transaction> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if self.shared.rejects_calls.load(Ordering::SeqCst) {
            return Err(Error::closed());
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let registration = Registration {
            owner,
            ..Registration::default()
        };
        (self.shared.transactions.registrations.lock()).insert(id, registration);
        let shared = self.shared.clone();
        Ok(Transaction { shared, id })
    }

    /// Rolls back the transactions of `owner` whose COMMIT has not been submitted.
    pub fn abort_owned_transactions(&self, owner: u64) {
        let mut attempts = Vec::new();
        for registration in self.shared.transactions.registrations.lock().values_mut() {
            if owner != 0 && registration.owner == owner {
                registration.is_owner_dropped = true;
                attempts.push(registration.attempt.clone());
            }
        }
        let make_error = || Error::new(ErrorKind::Cancelled, "its owner was dropped");
        for attempt in attempts {
            attempt.abort_if(&self.shared, make_error, |end| end.is_none());
        }
    }
}

impl Transaction {
    pub fn get_id(&self) -> u64 {
        self.id
    }

    pub fn get_max_statement_bytes(&self) -> usize {
        self.shared.context.config.max_statement_bytes
    }

    /// Like [`Pool::submit`].
    pub fn submit(&self, job: &mut Job, sink: Sink) -> Result<u64> {
        self.shared.context.process.check()?;
        job.open_transaction_id = self.id;
        self.shared.submit_to_transaction(job, sink)
    }

    /// Call if a statement could not be submitted, so that the transaction cannot commit without it.
    pub fn record_rejection(&self, error: &Error) {
        if self.shared.context.process.is_current() {
            self.shared.abort_after_rejection(self.id, error);
        }
    }

    /// Starts a new attempt if the last one failed for a transient cause. Returns whether it did.
    pub fn restart(&self) -> Result<bool> {
        let context = &self.shared.context;
        context.process.check()?;
        let mut registrations = self.shared.transactions.registrations.lock();
        let registration = registrations.get_mut(&self.id).expect("its handle exists");
        let cause = registration.attempt.get_restart_cause();
        let Some(cause) = cause.filter(|_| !registration.is_owner_dropped) else {
            return Ok(false);
        };
        let (restarts, retry_timeout) = (&mut registration.restarts, context.config.retry_timeout);
        let Some(delay) = restarts.take_delay(cause, retry_timeout, Instant::now()) else {
            return Ok(false);
        };
        registration.attempt = Arc::new(Attempt::with_start_delay(delay));
        context.stats.increment(match cause {
            RestartCause::Conflict => Counter::Retries,
            RestartCause::ConnectionLost => Counter::Replays,
        });
        Ok(true)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.shared.context.process.is_current() {
            // A thread of the parent may have held the locks.
            return std::mem::forget(self.shared.clone());
        }
        let registration = (self.shared.transactions.registrations.lock()).remove(&self.id);
        let make_error = || Error::new(ErrorKind::Cancelled, "it was freed without COMMIT");
        if let Some(Registration { attempt, .. }) = registration {
            attempt.abort_if(&self.shared, make_error, |end| end.is_none());
        }
    }
}

impl Shared {
    fn get_attempt(&self, transaction_id: u64) -> Result<Arc<Attempt>> {
        let registrations = self.transactions.registrations.lock();
        let registration = registrations.get(&transaction_id).ok_or_else(|| {
            let message = "the job's transaction has been freed, or belongs to another pool";
            Error::new(ErrorKind::Misuse, message)
        })?;
        Ok(registration.attempt.clone())
    }

    fn abort_after_rejection(&self, transaction_id: u64, error: &Error) {
        let make_error = || error.with_context(error.kind(), "a statement was rejected");
        if let Ok(attempt) = self.get_attempt(transaction_id) {
            attempt.abort_if(self, make_error, |end| end.is_none());
        }
    }

    pub(super) fn submit_to_transaction(
        self: &Arc<Self>,
        job: &mut Job,
        sink: Sink,
    ) -> Result<u64> {
        let (transaction_id, scheduler) = (job.open_transaction_id, &self.transactions);
        let job_id = NEXT_JOB_ID.fetch_add(1, Ordering::Relaxed);
        let (mut order, mut deadline) = (StartOrder::default(), None);
        let accept = || {
            job.check(self.context.config.max_statement_bytes)?;
            let undelivered_bytes = self.context.undelivered_bytes.load(Ordering::Relaxed);
            let (next_queued_id, size) = self.queue.admit_unqueued_job(job, undelivered_bytes)?;
            (scheduler.unfinished_job_count).fetch_add(1, Ordering::SeqCst);
            let accepted = TransactionJob {
                id: job_id,
                end: TransactionEnd::from_job(job),
                job: std::mem::take(job),
                sink,
                accepted: Instant::now(),
                size,
            };
            order = StartOrder {
                next_queued_id,
                first_job_id: job_id,
            };
            deadline = accepted.get_deadline();
            Ok(accepted)
        };
        let (needs_worker, attempt) = self
            .get_attempt(transaction_id)
            .and_then(|attempt| Ok((attempt.push_job(self, accept)?, attempt)))
            .inspect_err(|error| {
                self.context.stats.increment(Counter::JobsRejected);
                self.abort_after_rejection(transaction_id, error);
            })?;
        if needs_worker {
            let order = (scheduler.registrations.lock().get_mut(&transaction_id))
                .map_or(order, |entry| *entry.start_order.get_or_insert(order));
            if let Err(error) = scheduler.enqueue(self, order, attempt.clone()) {
                attempt.abort_if(self, || error, |_| true);
            }
        }
        if let Some(deadline) = deadline {
            scheduler.record_deadline(deadline);
            self.context.monitors.wake_watchdog(Some(deadline));
        }
        Ok(job_id)
    }

    fn finish_transaction_job(&self, job: &TransactionJob, outcome: Outcome) {
        self.deliver_outcome(&job.job, &job.sink, job.size, outcome, None);
        (self.transactions.unfinished_job_count).fetch_sub(1, Ordering::SeqCst);
    }
}
