//! The job queue: its state, its deadlines and its closing.

mod admission;
mod dispatch;
mod refill;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::{
    fast_reads::FastReadTracker,
    overflow::{Overflow, OverflowItem},
    scheduler::{BoxedEntry, Entry, KeyScheduler},
    worker::Batch,
};
use crate::{config::Config, observe::Gauges, os::memory::detect_memory_cap, time::min_deadline};

/// The size at which an unlimited queue first logs a warning.
const UNLIMITED_QUEUE_WARNING_BYTES: usize = 128 << 20;

pub struct Queue {
    state: Mutex<QueueState>,
    has_work: Condvar,
    became_idle: Condvar,
    max_bytes: usize,
    /// Beyond this size, writes are kept only in the journal.
    spill_bytes: usize,
    /// Whether the overflow has items. Changed only under the lock.
    has_overflow: AtomicBool,
    has_several_workers: bool,
    /// `depth` and `bytes` include running jobs.
    depth: AtomicUsize,
    bytes: AtomicUsize,
}

struct QueueState {
    scheduler: KeyScheduler,
    /// The jobs behind those of `scheduler`.
    overflow: Overflow,
    next_id: u64,
    is_closed: bool,
    /// No job may start, because earlier ones are being recovered.
    is_suspended: bool,
    /// The deadline and id of each waiting job that has a timeout.
    deadlines: BTreeSet<(Instant, u64)>,
    workers: Vec<WorkerState>,
    warning_threshold: usize,
    fast_reads: FastReadTracker,
    /// An idle worker is waiting, with a timeout, for a batch of fast reads to fill.
    is_fast_batch_awaited: bool,
    /// Finished entries, each with an empty job. Memory freed by a worker is slow to reallocate on
    /// the host's thread, so a submit swaps its job with one of these.
    free_entries: Vec<BoxedEntry>,
}

#[derive(Clone)]
enum WorkerState {
    Disconnected,
    Idle,
    Busy {
        batch: Arc<Batch>,
        lowest_job_id: u64,
        is_fast_read: bool,
    },
}

impl Queue {
    pub fn new(config: &Config) -> Self {
        let state = QueueState {
            scheduler: KeyScheduler::default(),
            overflow: Overflow::default(),
            next_id: 1,
            is_closed: false,
            is_suspended: false,
            deadlines: BTreeSet::new(),
            free_entries: Vec::new(),
            fast_reads: FastReadTracker::default(),
            is_fast_batch_awaited: false,
            workers: vec![WorkerState::Idle; config.workers],
            warning_threshold: get_warning_threshold(config.max_queue_bytes),
        };
        let (has_work, became_idle, depth, bytes) = Default::default();
        Self {
            state: Mutex::new(state),
            has_work,
            became_idle,
            max_bytes: config.max_queue_bytes,
            spill_bytes: get_warning_threshold(config.max_queue_bytes)
                .min(detect_memory_cap().map_or(usize::MAX, |cap| cap / 10))
                .max(1),
            has_overflow: AtomicBool::new(false),
            has_several_workers: config.workers > 1,
            depth,
            bytes,
        }
    }

    /// Call before a job's outcome is delivered, so that its callback can reuse the capacity.
    pub fn release_bytes(&self, size: usize) {
        self.bytes.fetch_sub(size, Relaxed);
    }

    pub fn decrement_depth(&self) {
        self.depth.fetch_sub(1, Release);
    }

    /// Removes the waiting job whose id `select_id` returns.
    fn remove(&self, select_id: impl FnOnce(&QueueState) -> Option<u64>) -> Option<BoxedEntry> {
        let mut state = self.state.lock();
        let id = select_id(&state)?;
        let entry = (state.scheduler.remove(id)).or_else(|| state.overflow.remove_resident(id))?;
        state.remove_deadline(&entry);
        if state.scheduler.has_ready() {
            self.has_work.notify_one();
        }
        Some(entry)
    }

    pub fn cancel(&self, id: u64) -> Option<BoxedEntry> {
        self.remove(|_| Some(id))
    }

    /// Calls `inspect` under the queue's lock, if the job is in memory and no worker has taken it.
    pub fn inspect_waiting_job<T>(&self, id: u64, inspect: impl FnOnce(&Entry) -> T) -> Option<T> {
        let state = self.state.lock();
        let entry = (state.scheduler.find(id)).or_else(|| state.overflow.find_resident(id))?;
        Some(inspect(entry))
    }

    pub fn remove_expired(&self, now: Instant) -> Option<BoxedEntry> {
        self.remove(|state| {
            state
                .deadlines
                .first()
                .filter(|(deadline, _)| *deadline <= now)
                .map(|(_, id)| *id)
        })
    }

    pub fn remove_accepted_before(&self, time: Instant) -> Option<BoxedEntry> {
        self.remove(|state| {
            state
                .scheduler
                .oldest()
                .filter(|entry| entry.accepted <= time)
                .map(|entry| entry.id)
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.state
            .lock()
            .deadlines
            .first()
            .map(|(deadline, _)| *deadline)
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        self.state.lock().is_suspended = is_suspended;
        self.has_work.notify_all();
        self.became_idle.notify_all();
    }

    pub fn wake_workers(&self) {
        self.has_work.notify_all();
    }

    /// Closes the queue if every job is finished and `is_idle` returns true; otherwise waits up to
    /// `timeout` for a worker to finish. Returns whether the queue is closed.
    pub fn close_if_drained(&self, is_idle: impl Fn() -> bool, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        let is_busy = state.busy_worker_count() > 0 || state.is_suspended;
        if state.is_closed || (state.scheduler.is_empty() && !is_busy && is_idle()) {
            state.is_closed = true;
            self.has_work.notify_all();
            return true;
        }
        self.became_idle.wait_for(&mut state, timeout);
        false
    }

    /// Closes the queue, and returns the jobs that no worker has taken.
    pub fn close(&self) -> Vec<OverflowItem> {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.deadlines.clear();
        self.has_work.notify_all();
        let Overflow { items, .. } = std::mem::take(&mut state.overflow);
        let spilled = items
            .iter()
            .filter(|item| matches!(item, OverflowItem::Spilled(_)));
        self.bytes
            .fetch_sub(spilled.count() * Overflow::ITEM_BYTES, Relaxed);
        let entries = state.scheduler.drain().into_iter();
        entries.map(OverflowItem::Resident).chain(items).collect()
    }

    pub fn depth(&self) -> usize {
        self.depth.load(Acquire)
    }

    pub fn fill_gauges(&self, gauges: &mut Gauges) {
        let state = self.state.lock();
        let mut oldest = state.scheduler.oldest().map(|entry| entry.accepted);
        for worker in &state.workers {
            match worker {
                WorkerState::Disconnected => gauges.workers_disconnected += 1,
                WorkerState::Idle => gauges.workers_idle += 1,
                WorkerState::Busy { batch, .. } => {
                    gauges.workers_busy += 1;
                    oldest = min_deadline(oldest, Some(batch.entries[0].accepted));
                }
            }
        }
        gauges.queue_depth = self.depth() as u64;
        gauges.queue_bytes = self.bytes.load(Relaxed) as u64;
        gauges.queue_oldest = oldest
            .filter(|_| gauges.queue_depth > 0)
            .map_or(Duration::ZERO, |oldest| oldest.elapsed());
    }
}

impl QueueState {
    fn busy_worker_count(&self) -> usize {
        let is_busy = |worker: &&WorkerState| matches!(worker, WorkerState::Busy { .. });
        self.workers.iter().filter(is_busy).count()
    }

    fn remove_deadline(&mut self, entry: &Entry) {
        if let Some(deadline) = entry.deadline() {
            self.deadlines.remove(&(deadline, entry.id));
        }
    }
}

fn get_warning_threshold(max_bytes: usize) -> usize {
    if max_bytes == usize::MAX {
        UNLIMITED_QUEUE_WARNING_BYTES
    } else {
        max_bytes / 5 * 4
    }
}
