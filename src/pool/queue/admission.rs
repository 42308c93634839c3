//! Accepts jobs into the queue, within its size limit and the memory cap.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use super::{Queue, get_warning_threshold};
use crate::{
    error::{Error, ErrorKind, Result},
    job::Job,
    journal::{Journal, count_units},
    os::memory::{Reservation, can_grow},
    pool::{
        Sink,
        fast_reads::{FAST_READ_BATCH_SIZE, ReadId},
        overflow::SpilledJobs,
        scheduler::Entry,
    },
    sql::analysis::QueueClass,
};

/// The approximate size of an outcome without rows.
const OUTCOME_BYTES: usize = 256;

pub struct Accepted {
    pub id: u64,
    /// The queue size in bytes, if it has crossed a warning threshold.
    pub warning_bytes: Option<usize>,
}

impl Queue {
    /// Moves the job into the queue, and records it in `journal`. A rejected job is unchanged.
    pub fn push(
        &self,
        job: &mut Job,
        sink: Sink,
        journal: Option<&Journal>,
        undelivered_bytes: usize,
    ) -> Result<Accepted> {
        let size = get_entry_size(job);
        let reserved_bytes = get_reserved_bytes(size);
        let pending_bytes = self.bytes.load(Relaxed) + undelivered_bytes;
        // A job with a timeout must be in memory when that expires.
        let may_spill = journal.is_some() && job.timeout.is_none() && size <= self.max_bytes;
        let is_memory_low =
            size <= self.max_bytes && !can_grow(pending_bytes, size + reserved_bytes);
        if is_memory_low && !(may_spill && self.has_overflow()) {
            return Err(make_memory_error(pending_bytes));
        }
        let (class, keys) = self.classify_job(job);
        let read_id = self
            .has_several_workers
            .then(|| ReadId::from_job(job, class))
            .flatten();
        let accepted = Instant::now();

        let mut state = self.state.lock();
        let queued_bytes = self.bytes.load(Relaxed);
        if let Some(journal) = journal
            && may_spill
            && !state.is_closed
            && (self.has_overflow()
                || queued_bytes >= self.spill_bytes
                || size > self.max_bytes.saturating_sub(queued_bytes))
            && (queued_bytes < self.max_bytes || matches!(sink, Sink::Discard))
        {
            if let Some(position) = journal.append_job(job) {
                let id = state.next_id;
                state.next_id += 1;
                let units = position..position + count_units(job);
                let added_bytes = state.overflow.push_spilled(SpilledJobs {
                    ids: id..id + 1,
                    units,
                    sink,
                    accepted,
                });
                self.bytes.fetch_add(added_bytes, Relaxed);
                self.depth.fetch_add(1, Relaxed);
                self.has_overflow.store(true, Relaxed);
                let is_first = state.scheduler.is_empty();
                drop(state);
                if is_first {
                    self.has_work.notify_one();
                }
                job.clear();
                return Ok(Accepted {
                    id,
                    warning_bytes: None,
                });
            }
            // An unlimited queue never rejects a job, so it continues in memory.
            if self.max_bytes != usize::MAX && self.has_overflow() {
                let cause = journal.get_error().unwrap_or_default();
                let message = format!(
                    "the queue is full: it has {} jobs, and the journal takes no more: {cause}",
                    self.depth()
                );
                return Err(Error::new(ErrorKind::Full, message));
            }
        }
        if is_memory_low {
            return Err(make_memory_error(pending_bytes));
        }
        if state.is_closed || size > self.max_bytes.saturating_sub(queued_bytes) {
            let is_closed = state.is_closed;
            drop(state);
            return Err(if is_closed {
                Error::closed()
            } else {
                self.make_capacity_error(size, queued_bytes)
            });
        }
        self.bytes.fetch_add(size, Relaxed);
        self.depth.fetch_add(1, Relaxed);
        // Under the lock, so that the journal has the order of the queue.
        let position = journal.and_then(|journal| journal.append_job(job));
        let id = state.next_id;
        state.next_id += 1;
        let is_fast_read = read_id.is_some_and(|read_id| state.fast_reads.is_fast(read_id));
        let make_entry = |job| Entry {
            id,
            job,
            sink,
            position,
            accepted,
            size,
            reservation: Reservation::new(reserved_bytes),
            class,
            keys,
            read_id,
            is_fast_read,
        };
        let entry = match state.free_entries.pop() {
            Some(mut entry) => {
                *entry = make_entry(std::mem::replace(job, std::mem::take(&mut entry.job)));
                entry
            }
            None => Box::new(make_entry(std::mem::take(job))),
        };
        if let Some(deadline) = entry.deadline() {
            state.deadlines.insert((deadline, id));
        }
        let is_ready = if self.has_overflow() {
            state.overflow.push_resident(entry);
            false
        } else {
            state.scheduler.push(entry)
        };
        let needs_worker = is_ready
            && match state.scheduler.ready_count() {
                _ if !is_fast_read => true,
                1 => !state.is_fast_batch_awaited,
                // The worker woken for the first fast read takes the later ones too.
                count => count == FAST_READ_BATCH_SIZE,
            };
        let should_warn = queued_bytes + size >= state.warning_threshold;
        if should_warn {
            state.warning_threshold = state.warning_threshold.saturating_mul(2);
        } else if queued_bytes < get_warning_threshold(self.max_bytes) / 2 {
            state.warning_threshold = get_warning_threshold(self.max_bytes);
        }
        drop(state);
        if needs_worker {
            self.has_work.notify_one();
        }
        Ok(Accepted {
            id,
            warning_bytes: should_warn.then_some(queued_bytes + size),
        })
    }

    /// Counts a job of an interactive transaction against the limits. Returns the id of the next
    /// queued job, and its size.
    pub fn admit_unqueued_job(&self, job: &Job, undelivered_bytes: usize) -> Result<(u64, usize)> {
        let size = get_entry_size(job);
        let pending_bytes = self.bytes.load(Relaxed) + undelivered_bytes;
        if size <= self.max_bytes && !can_grow(pending_bytes, size + get_reserved_bytes(size)) {
            return Err(make_memory_error(pending_bytes));
        }
        let state = self.state.lock();
        let queued_bytes = self.bytes.load(Relaxed);
        if state.is_closed {
            return Err(Error::closed());
        } else if size > self.max_bytes.saturating_sub(queued_bytes) {
            return Err(self.make_capacity_error(size, queued_bytes));
        }
        self.bytes.fetch_add(size, Relaxed);
        self.depth.fetch_add(1, Relaxed);
        Ok((state.next_id, size))
    }

    pub(super) fn classify_job(&self, job: &Job) -> (QueueClass, [u64; 2]) {
        let class = if job.transaction {
            QueueClass::Writes
        } else {
            QueueClass::from_sql(job.statement(0).sql)
        };
        let keys = match job.keys {
            _ if !self.has_several_workers => [0, 0],
            [first, second] if first == second => [first, 0],
            keys => keys,
        };
        (class, keys)
    }

    #[cold]
    fn make_capacity_error(&self, size: usize, queued_bytes: usize) -> Error {
        let limit = self.max_bytes;
        if size > limit {
            return Error::new(
                ErrorKind::TooLarge,
                format!("a job of {size} bytes is too large: max_queue_bytes is {limit}"),
            );
        }
        Error::new(
            ErrorKind::Full,
            format!(
                "the queue is full: {} jobs use {queued_bytes} bytes, and max_queue_bytes is {limit}",
                self.depth()
            ),
        )
    }
}

#[cold]
fn make_memory_error(pending_bytes: usize) -> Error {
    let message = format!(
        "the process is close to its memory cap: the pool has {pending_bytes} bytes of queued jobs and undelivered results"
    );
    Error::new(ErrorKind::Full, message)
}

pub(super) fn get_entry_size(job: &Job) -> usize {
    size_of::<Entry>() + job.heap_size()
}

/// An accepted job must be able to finish: it is copied for sending, and into its failure.
pub(super) fn get_reserved_bytes(entry_size: usize) -> usize {
    2 * entry_size + OUTCOME_BYTES
}
