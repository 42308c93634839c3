//! Closing: drains the queue, stops the threads, and fails the jobs unfinished at the deadline.

use std::{
    sync::atomic::Ordering,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    Pool, Sink,
    overflow::OverflowItem,
    spill::{fail_spilled_jobs, is_awaited},
};
use crate::{
    error::{Error, ErrorKind, Result},
    journal::JobReader,
    observe::{Event, Level, PoolState},
    time::{is_expired, min_deadline},
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum delay between a job's completion and its callback while draining.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The time that connections get to delete their marker rows and send COM_QUIT.
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The time that threads get to complete their jobs after their sockets are shut down.
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_millis(250);

impl Pool {
    /// `poll` runs the callbacks that are ready, and returns their count.
    pub fn shut_down(&self, timeout: Option<Duration>, poll: &dyn Fn() -> usize) -> Result<()> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let is_drained = self.drain(deadline, poll);
        let unfinished_count = self.stop(deadline, is_drained);
        self.shared.completions.close_journal_when_delivered();
        poll();
        if is_drained && unfinished_count == 0 {
            return Ok(());
        }
        let message = format!(
            "the close timeout ({:?}) expired with {unfinished_count} queued job(s) unfinished",
            timeout.unwrap_or_default()
        );
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// One non-blocking step of draining, for a host that takes the completions itself between steps.
    pub fn advance_close(&self) -> Result<()> {
        let completions = &self.shared.completions;
        let has_undelivered =
            || completions.has_pending_callbacks() || completions.has_pending_pulls();
        if self.try_close_queue(has_undelivered, false) {
            return Ok(());
        }
        let message = "jobs are unfinished or results are undelivered";
        Err(Error::new(ErrorKind::NotReady, message))
    }

    /// Closes the queue if no job is unfinished and no handler can still submit one, and returns
    /// whether it is closed. Otherwise logs the progress.
    fn try_close_queue(&self, has_undelivered: impl Fn() -> bool, should_wait: bool) -> bool {
        let (queue, log) = (&self.shared.queue, &self.shared.context.log);
        let timeout = if should_wait {
            POLL_INTERVAL
        } else {
            Duration::ZERO
        };
        let transactions = &self.shared.transactions;
        transactions.begin_close();
        let is_idle =
            || queue.depth() == 0 && !transactions.has_unfinished_jobs() && !has_undelivered();
        if queue.close_if_drained(is_idle, timeout) {
            return true;
        }
        let mut last_progress_time = self.last_close_progress_time.lock();
        if last_progress_time
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= PROGRESS_INTERVAL
        {
            *last_progress_time = Some(Instant::now());
            // The log hook is host code, which must run with no lock held.
            drop(last_progress_time);
            let message = format!("closing: {} job(s) unfinished", queue.depth());
            log.write_entry(Level::Info, Event::CloseProgress, message);
        }
        false
    }

    /// Returns whether all queued jobs and blocking calls finished before `deadline`.
    fn drain(&self, deadline: Option<Instant>, poll: &dyn Fn() -> usize) -> bool {
        let shared = &self.shared;
        // Results for `pool_pull` are not waited for, because the host cannot pull during this call.
        // There is no wait after callbacks have run, because more may have become ready.
        while !self.try_close_queue(|| shared.completions.has_pending_callbacks(), poll() == 0) {
            if is_expired(deadline) {
                return false;
            }
        }
        shared.rejects_calls.store(true, Ordering::SeqCst);
        shared.connections.reject_checkouts();
        wait_until(deadline, || {
            shared.active_call_count.load(Ordering::SeqCst) == 0
        })
    }

    /// Stops the threads, and returns the number of jobs that were unfinished.
    pub(super) fn stop(&self, deadline: Option<Instant>, is_drained: bool) -> usize {
        let shared = &self.shared;
        let context = &shared.context;
        // A concurrent caller waits here until the first has completed every job.
        let mut threads = self.threads.lock();
        shared.rejects_calls.store(true, Ordering::SeqCst);
        let unsent_jobs = shared.queue.close();
        let unfinished_count = shared.queue.depth();
        if unsent_jobs
            .iter()
            .any(|item| matches!(item, OverflowItem::Spilled(jobs) if !is_awaited(jobs)))
        {
            shared.completions.keep_interrupted_jobs();
        }
        if !is_drained || shared.recovery.is_active() {
            // First, so that no job commits after one that closing has interrupted.
            context.monitors.abort();
        }
        context.shutdown.trigger();
        threads.extend(shared.transactions.close(shared));
        let get_deadline = |timeout| Some(Instant::now() + timeout);
        if is_drained {
            // The first thread is the watchdog, which enforces the other threads' COM_QUIT
            // deadlines.
            wait_until(min_deadline(deadline, get_deadline(QUIT_TIMEOUT)), || {
                threads.iter().skip(1).all(JoinHandle::is_finished)
            });
        }
        context.monitors.abort();
        wait_until(get_deadline(THREAD_EXIT_TIMEOUT), || {
            threads.iter().all(JoinHandle::is_finished)
                && shared.active_call_count.load(Ordering::SeqCst) == 0
        });
        // Threads that are still running are detached.
        threads
            .drain(..)
            .filter(JoinHandle::is_finished)
            .for_each(|thread| drop(thread.join()));

        let unknown_error = Error::new(
            ErrorKind::Unknown,
            "the outcome is unknown: the pool closed while the job was running",
        );
        let batches = shared.queue.get_running_batches();
        batches
            .iter()
            .for_each(|batch| batch.fail_remaining(shared, &unknown_error));
        shared.transactions.fail_running(shared, &unknown_error);
        let closed_error = Error::new(ErrorKind::Closed, "the pool closed before the job was sent");
        let mut reader = JobReader::default();
        for item in unsent_jobs {
            match item {
                OverflowItem::Resident(entry) => shared.fail(&entry, closed_error.clone()),
                OverflowItem::Spilled(jobs) => {
                    fail_spilled_jobs(shared, jobs, &closed_error, &mut reader)
                }
                OverflowItem::Removed(_) => {}
            }
        }
        shared.completions.release_held_receipts();
        shared.completions.confirm_taken_failures(Duration::ZERO);
        shared.recovery.close_journals();
        context.credentials.remove_provider();
        context
            .health
            .set_state(PoolState::Closed, None, &context.log);
        context.notifier.close();
        unfinished_count
    }

    /// Call after [`Self::shut_down`]. No host callback is invoked after this returns.
    pub fn discard_undelivered(&self, poll: &dyn Fn() -> usize) {
        let completions = &self.shared.completions;
        // Dropping an unpulled failure reports it as unhandled, which may queue a callback.
        completions.take_pulled().for_each(drop);
        while poll() > 0 || completions.has_pending_callbacks() {}
        completions.set_failure_sink(Sink::Discard);
        completions.take_pulled().for_each(drop);
        completions.close_journal();
        completions.log().flush(|| false);
        let _ = completions.log().set_hook(None);
        self.shared.context.notifier.close_descriptor();
    }
}

/// Returns whether `is_done` became true before `deadline`.
fn wait_until(deadline: Option<Instant>, is_done: impl Fn() -> bool) -> bool {
    let mut delay = Duration::from_micros(20);
    while !is_done() {
        if is_expired(deadline) {
            return false;
        }
        thread::sleep(delay);
        delay = (delay * 2).min(Duration::from_millis(2));
    }
    true
}
