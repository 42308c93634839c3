//! Moves jobs from the overflow back into the queue, as memory becomes available.

use std::sync::atomic::Ordering::Relaxed;

use super::{
    Queue, QueueState,
    admission::{get_entry_size, get_reserved_bytes},
};
use crate::{
    job::Job,
    journal::count_units,
    os::memory::Reservation,
    pool::{
        overflow::{Overflow, OverflowItem, SpilledJobs},
        scheduler::{BoxedEntry, Entry},
    },
};

impl Queue {
    pub fn has_overflow(&self) -> bool {
        self.has_overflow.load(Relaxed)
    }

    /// Whether the jobs before the overflow have shrunk to half of what they may use.
    pub fn needs_refill(&self) -> bool {
        self.has_overflow() && self.get_free_bytes(&self.state.lock()) > self.spill_bytes / 2
    }

    pub(super) fn get_free_bytes(&self, state: &QueueState) -> usize {
        (self.spill_bytes + state.overflow.bytes).saturating_sub(self.bytes.load(Relaxed))
    }

    /// Moves resident jobs out of the overflow. Returns the spilled jobs behind them if there is
    /// memory for some, and how much. Only one thread at a time may refill.
    pub fn start_refill(&self) -> Option<(SpilledJobs, usize)> {
        let mut state = self.state.lock();
        self.has_work.notify_all();
        loop {
            let free_bytes = self.get_free_bytes(&state);
            match state.overflow.items.front() {
                None => self.has_overflow.store(false, Relaxed),
                Some(_) if free_bytes == 0 => {}
                Some(OverflowItem::Spilled(jobs)) => return Some((jobs.clone(), free_bytes)),
                Some(_) => {
                    if let Some(OverflowItem::Resident(entry)) = state.overflow.items.pop_front() {
                        state.overflow.bytes -= entry.size;
                        state.scheduler.push(entry);
                    }
                    continue;
                }
            }
            return None;
        }
    }

    /// Makes an entry of the first of `jobs`, and removes it from them.
    pub fn restore_entry(&self, jobs: &mut SpilledJobs, job: Job) -> BoxedEntry {
        let (size, (class, keys)) = (get_entry_size(&job), self.classify_job(&job));
        let (id, position) = (jobs.ids.start, jobs.units.start);
        (jobs.ids.start, jobs.units.start) = (id + 1, position + count_units(&job));
        self.bytes.fetch_add(size, Relaxed);
        Box::new(Entry {
            id,
            job,
            sink: jobs.sink.clone(),
            position: Some(position),
            accepted: jobs.accepted,
            size,
            reservation: Reservation::new(get_reserved_bytes(size)),
            class,
            keys,
            read_id: None,
            is_fast_read: false,
        })
    }

    /// Queues `entries` in place of the first spilled jobs, of which `remaining` are left. Returns
    /// false if the queue has been closed, which has removed those jobs.
    pub fn finish_refill(&self, entries: Vec<BoxedEntry>, remaining: &SpilledJobs) -> bool {
        let state = &mut *self.state.lock();
        let Some(OverflowItem::Spilled(jobs)) = state.overflow.items.front_mut() else {
            entries
                .iter()
                .for_each(|entry| self.release_bytes(entry.size));
            return false;
        };
        (jobs.ids.start, jobs.units.start) = (remaining.ids.start, remaining.units.start);
        if jobs.ids.is_empty() {
            state.overflow.items.pop_front();
            state.overflow.bytes -= Overflow::ITEM_BYTES;
            self.bytes.fetch_sub(Overflow::ITEM_BYTES, Relaxed);
        }
        entries
            .into_iter()
            .for_each(|entry| _ = state.scheduler.push(entry));
        true
    }
}
