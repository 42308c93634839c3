//! Cancelling jobs. A read can be cancelled at any time: it is marked, its outcome is discarded, and
//! the watchdog closes its connection if the server is still busy with it.

use std::{
    ptr,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use super::{Pool, Shared, scheduler::Entry};
use crate::{
    error::{Error, ErrorKind},
    observe::Counter,
    result::Outcome,
    sql::{
        analysis::{QueueClass, StatementInfo, StatementKind},
        lexer::Dialect,
    },
};

/// A cancelled read may run for at least this long, since stopping it costs a reconnect.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

impl Pool {
    /// Returns whether the job completes as cancelled.
    pub fn cancel(&self, id: u64) -> bool {
        let shared = &self.shared;
        let make_error = || Error::new(ErrorKind::Cancelled, "the job was cancelled");
        if let Some(entry) = shared.queue.cancel(id) {
            shared.fail(&entry, make_error());
            return true;
        }
        let report = |entry: &Entry| {
            let outcome = Outcome::failed(&entry.job, None, make_error());
            (shared.completions).complete(&entry.job, &entry.sink, outcome, None);
        };
        shared.cancel_taken_read(id, report) || shared.transactions.cancel_job(shared, id)
    }

    /// Cancels the job without a completion if it is an unfinished read. Returns whether it was.
    pub fn withdraw_read(&self, id: u64) -> bool {
        let shared = &self.shared;
        // It stays queued: a gap in the ids would make LAST_INSERT_ID() ambiguous for later jobs.
        let is_withdrawn = (shared.queue.inspect_waiting_job(id, try_cancel_read))
            .unwrap_or_else(|| shared.cancel_taken_read(id, |_| ()));
        (shared.context.stats).add(Counter::JobsCompleted, is_withdrawn.into());
        is_withdrawn
    }
}

fn try_cancel_read(entry: &Entry) -> bool {
    let is_plain_read = |sql| {
        let info = StatementInfo::from_sql(sql, Dialect::default());
        matches!(info.kind, StatementKind::Select | StatementKind::Show)
            && !info.has_unknown_effects
    };
    entry.class != QueueClass::Writes
        && entry.position.is_none()
        && (entry.job.statements()).all(|statement| is_plain_read(statement.sql))
        && entry.job.cancellation.try_cancel()
}

impl Shared {
    fn cancel_taken_read(&self, id: u64, report: impl Fn(&Entry)) -> bool {
        let batches = self.queue.get_running_batches();
        let mut entries = batches.iter().flat_map(|batch| &batch.entries);
        let Some(entry) =
            (entries.find(|entry| entry.id == id)).filter(|entry| try_cancel_read(entry))
        else {
            return false;
        };
        report(entry);
        if !self.has_cancelled_reads.swap(true, Relaxed) {
            (self.context.monitors).wake_watchdog(Some(Instant::now()));
        }
        true
    }
}

/// The watchdog's part.
#[derive(Default)]
pub struct CancelledReadMonitor {
    next_check: Option<Instant>,
}

impl CancelledReadMonitor {
    /// Closes each connection that awaits a cancelled read at two consecutive checks. Returns the
    /// time of the next check.
    pub fn check(&mut self, shared: &Shared) -> Option<Instant> {
        let now = Instant::now();
        if self.next_check.is_some_and(|time| now < time) {
            return self.next_check;
        }
        if shared.has_cancelled_reads.swap(false, Relaxed) || self.next_check.is_some() {
            // The batches keep the addresses from being reused meanwhile.
            let batches = shared.queue.get_running_batches();
            let job_addresses: Vec<_> = (batches.iter().flat_map(|batch| &batch.entries))
                .filter(|entry| entry.job.cancellation.is_cancelled())
                .map(|entry| ptr::from_ref(&entry.job).addr())
                .collect();
            shared.context.monitors.stop_cancelled_jobs(&job_addresses);
            self.next_check = (!job_addresses.is_empty()).then(|| now + CHECK_INTERVAL);
        }
        self.next_check
    }
}
