//! A worker: one thread and one connection, taking batches from the queue.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use super::{
    Shared, Sink, journaling::JournalObserver, recovery::recover_journals, scheduler::BoxedEntry,
    spill::refill_queue,
};
use crate::{
    error::{Error, ErrorKind},
    executor::{Executor, PartialRowMode, Task, WriteObserver},
    os,
    result::Outcome,
};

/// How often an idle worker checks whether the server has closed its connection.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The jobs that a worker has taken. Shared with cancelling, and with closing, which fails those of a
/// blocked worker.
#[derive(Default)]
pub struct Batch {
    pub entries: Vec<BoxedEntry>,
    /// The thread that advances this past a job reports that job, so each is reported once.
    reported_count: AtomicUsize,
}

impl Batch {
    pub fn new(entries: Vec<BoxedEntry>) -> Self {
        Self {
            entries,
            ..Self::default()
        }
    }

    pub fn fail_remaining(&self, shared: &Shared, error: &Error) {
        let first_index = self
            .reported_count
            .swap(self.entries.len(), Ordering::AcqRel);
        self.entries[first_index..]
            .iter()
            .for_each(|entry| shared.fail(entry, error.clone()));
    }
}

pub fn run_worker(shared: &Shared, index: usize, mut executor: Executor) {
    if index == 0 && shared.recovery.is_active() {
        // Recovery opens its own connections, which must not exceed the account's limit.
        executor.connection.close();
        recover_journals(shared);
    }
    let mut held_keys = Vec::new();
    loop {
        // A job's keys stay held until its lost session is fenced, since that may still be running
        // it.
        if executor.connection.session.is_none() {
            shared.queue.mark_disconnected(index);
            if executor.connection.connect(None).is_err() {
                return;
            }
        }
        refill_queue(shared);
        let deadline = Instant::now() + IDLE_CHECK_INTERVAL;
        let deadline = executor
            .connection
            .get_next_maintenance_time()
            .map_or(deadline, |due_time| due_time.min(deadline));
        let Some(batch) = shared.queue.take(index, &held_keys, deadline) else {
            // The marker row must outlive every state of the journal that needs it.
            if (shared.journal.as_ref())
                .is_none_or(|journal| journal.is_resolved() && journal.sync().is_ok())
            {
                executor.connection.close();
            }
            return;
        };
        held_keys = batch
            .entries
            .iter()
            .flat_map(|entry| entry.keys)
            .filter(|key| *key != 0)
            .collect();
        if batch.entries.is_empty() {
            executor.connection.discard_if_ended();
        } else {
            let start_time = Instant::now();
            if let Err(panic) =
                os::catch_panic(|| run_batch(shared, index, &batch, start_time, &mut executor))
            {
                executor.connection.discard();
                batch.fail_remaining(
                    shared,
                    &panic.with_context(ErrorKind::Unknown, "the outcome is unknown"),
                );
            }
            let is_connected = executor.connection.session.is_some();
            shared
                .queue
                .finish_batch(index, batch, start_time.elapsed(), is_connected);
        }
        executor.connection.maintain();
    }
}

fn run_batch(
    shared: &Shared,
    worker_index: usize,
    batch: &Batch,
    start_time: Instant,
    executor: &mut Executor,
) {
    let (entries, stats) = (&batch.entries, &shared.context.stats);
    stats.batch.record([entries.len() as u64]);
    stats.wait_us.record(
        entries
            .iter()
            .map(|entry| (start_time - entry.accepted).as_micros() as u64),
    );
    let tasks = entries.iter().map(|entry| Task {
        job: &entry.job,
        number: entry.id,
        accepted: entry.accepted,
        observed: !matches!(entry.sink, Sink::Discard),
        partial_row_mode: match entry.sink {
            Sink::Pull(ticket) => PartialRowMode::Preview(ticket),
            _ => PartialRowMode::Wait,
        },
    });
    let jobs = entries.iter().map(|entry| (entry.position, &entry.job));
    let observer: &mut dyn WriteObserver = match &shared.journal {
        Some(journal) => &mut JournalObserver::new(&shared.context, journal, worker_index, jobs),
        None => &mut (),
    };
    executor.execute_batch(
        &tasks.collect::<Vec<_>>(),
        observer,
        &mut |index, outcome: Outcome| {
            if batch
                .reported_count
                .compare_exchange(index, index + 1, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
            {
                stats
                    .run_us
                    .record([start_time.elapsed().as_micros() as u64]);
                shared.finish(&entries[index], outcome);
            }
        },
    );
}
