//! Gives batches to workers, and tracks which jobs they are running.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Queue, QueueState, WorkerState};
use crate::{
    os::memory::Reservation,
    pool::{Sink, fast_reads::MAX_FAST_READ_DELAY, worker::Batch},
};

const MAX_FREE_ENTRIES: usize = 1024;

impl Queue {
    /// Releases the keys of the worker's previous batch, and waits for its next batch. Returns an
    /// empty batch if woken without work, and `None` once the queue is closed.
    pub fn take(&self, worker: usize, held_keys: &[u64], deadline: Instant) -> Option<Arc<Batch>> {
        let mut state = self.state.lock();
        state.scheduler.release(held_keys);
        state.workers[worker] = WorkerState::Idle;
        // The caller refills the queue when it gets an empty batch.
        let can_refill = !state.is_suspended
            && self.has_overflow()
            && self.get_free_bytes(&state) > self.spill_bytes / 2;
        if !state.is_closed && !state.needs_worker() && !can_refill {
            self.has_work.wait_until(&mut state, deadline);
        }
        while state.needs_worker()
            && let Some(end) = state
                .get_fast_batch_deadline()
                .filter(|end| Instant::now() < *end)
        {
            state.is_fast_batch_awaited = true;
            self.has_work.wait_until(&mut state, end);
            state.is_fast_batch_awaited = false;
        }
        if state.is_closed {
            return None;
        }
        if !state.needs_worker() {
            return Some(Arc::default());
        }
        let workers = state.workers.len();
        let batch = Arc::new(Batch::new(state.scheduler.take(worker, workers)));
        let entries = &batch.entries;
        if let Some(first) = entries.first() {
            state.workers[worker] = WorkerState::Busy {
                batch: batch.clone(),
                lowest_job_id: entries
                    .iter()
                    .fold(first.id, |lowest, entry| lowest.min(entry.id)),
                is_fast_read: entries.iter().all(|entry| entry.is_fast_read),
            };
        }
        if !state.deadlines.is_empty() {
            entries
                .iter()
                .for_each(|entry| state.remove_deadline(entry));
        }
        if state.scheduler.has_ready() {
            self.has_work.notify_one();
        }
        Some(batch)
    }

    /// Call when the worker has delivered the outcomes of all its jobs. Records their `duration`, and
    /// keeps the entries for reuse.
    pub fn finish_batch(
        &self,
        worker: usize,
        batch: Arc<Batch>,
        duration: Duration,
        is_connected: bool,
    ) {
        let mut state = self.state.lock();
        let read_ids = batch
            .entries
            .iter()
            .take(MAX_FREE_ENTRIES)
            .filter_map(|entry| entry.read_id);
        let time_per_job = duration / batch.entries.len() as u32;
        let busy_worker_count = state.busy_worker_count();
        state
            .fast_reads
            .record_batch(read_ids, time_per_job, busy_worker_count);
        state.workers[worker] = if is_connected {
            WorkerState::Idle
        } else {
            WorkerState::Disconnected
        };
        drop(state);
        self.became_idle.notify_all();

        let Some(Batch { mut entries, .. }) = Arc::into_inner(batch) else {
            return;
        };
        entries.truncate(MAX_FREE_ENTRIES);
        for entry in &mut entries {
            entry.job.clear();
            entry.sink = Sink::Discard;
            entry.reservation = Reservation::default();
        }
        let mut state = self.state.lock();
        let free_capacity = MAX_FREE_ENTRIES - state.free_entries.len();
        state
            .free_entries
            .extend(entries.drain(..free_capacity.min(entries.len())));
    }

    pub fn mark_disconnected(&self, worker: usize) {
        self.state.lock().workers[worker] = WorkerState::Disconnected;
    }

    pub fn get_running_batches(&self) -> Vec<Arc<Batch>> {
        let get_batch = |worker: &WorkerState| match worker {
            WorkerState::Busy { batch, .. } => Some(batch.clone()),
            _ => None,
        };
        self.state
            .lock()
            .workers
            .iter()
            .filter_map(get_batch)
            .collect()
    }

    /// Waits up to `timeout`, and returns whether all queued jobs with a lower `id` have finished.
    pub fn wait_for_jobs_before(&self, id: u64, timeout: Duration) -> bool {
        let is_earlier = |worker: &WorkerState| matches!(worker, WorkerState::Busy { lowest_job_id, .. } if *lowest_job_id < id);
        let has_earlier_job = |state: &mut QueueState| {
            state.is_suspended
                || state.is_closed
                || state.workers.iter().any(is_earlier)
                || state.overflow.has_job_before(id)
                || state.scheduler.has_job_before(id)
        };
        let mut state = self.state.lock();
        !(self.became_idle)
            .wait_while_for(&mut state, has_earlier_job, timeout)
            .timed_out()
    }
}

impl QueueState {
    fn needs_worker(&self) -> bool {
        self.scheduler.has_ready()
            && !self.is_suspended
            && !(self.is_fast_batch_awaited && self.get_fast_batch_deadline().is_some())
    }

    /// The time until which the ready jobs are left for a worker that is about to finish.
    fn get_fast_batch_deadline(&self) -> Option<Instant> {
        let since = self.scheduler.get_partial_fast_batch_start()?;
        let runs_fast_reads = |worker: &WorkerState| {
            matches!(
                worker,
                WorkerState::Busy {
                    is_fast_read: true,
                    ..
                }
            )
        };
        self.workers
            .iter()
            .any(runs_fast_reads)
            .then(|| since + MAX_FAST_READ_DELAY)
    }
}
