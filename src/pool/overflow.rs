//! The end of a long queue, whose writes are only in the journal. Uses no locks and no I/O.

use std::{
    collections::VecDeque,
    ops::Range,
    time::{Duration, Instant},
};

use super::{Sink, scheduler::BoxedEntry};

/// The jobs of a [`SpilledJobs`] share one acceptance time, which is off by at most this much.
const MAX_ACCEPTANCE_SPREAD: Duration = Duration::from_millis(100);

/// Consecutive jobs that are not in memory. Only jobs without a sink share one.
#[derive(Clone)]
pub struct SpilledJobs {
    pub ids: Range<u64>,
    pub units: Range<u64>,
    pub sink: Sink,
    pub accepted: Instant,
}

pub enum OverflowItem {
    Spilled(SpilledJobs),
    /// A job that must stay in memory, and keep its order with the spilled ones.
    Resident(BoxedEntry),
    /// A resident job that was cancelled or expired.
    Removed(u64),
}

impl OverflowItem {
    fn get_id(&self) -> u64 {
        match self {
            Self::Spilled(jobs) => jobs.ids.start,
            Self::Resident(entry) => entry.id,
            Self::Removed(id) => *id,
        }
    }
}

#[derive(Default)]
pub struct Overflow {
    pub items: VecDeque<OverflowItem>,
    /// The part of the queue's bytes that is here.
    pub bytes: usize,
}

impl Overflow {
    pub const ITEM_BYTES: usize = size_of::<OverflowItem>();

    /// Returns the memory that this adds.
    pub fn push_spilled(&mut self, jobs: SpilledJobs) -> usize {
        if let Some(OverflowItem::Spilled(last)) = self.items.back_mut()
            && matches!((&last.sink, &jobs.sink), (Sink::Discard, Sink::Discard))
            && (last.ids.end, last.units.end) == (jobs.ids.start, jobs.units.start)
            && jobs.accepted - last.accepted < MAX_ACCEPTANCE_SPREAD
        {
            (last.ids.end, last.units.end) = (jobs.ids.end, jobs.units.end);
            return 0;
        }
        self.items.push_back(OverflowItem::Spilled(jobs));
        self.bytes += Self::ITEM_BYTES;
        Self::ITEM_BYTES
    }

    pub fn push_resident(&mut self, entry: BoxedEntry) {
        self.bytes += entry.size;
        self.items.push_back(OverflowItem::Resident(entry));
    }

    pub fn has_job_before(&self, id: u64) -> bool {
        let mut earlier = self.items.iter().take_while(|item| item.get_id() < id);
        earlier.any(|item| !matches!(item, OverflowItem::Removed(_)))
    }

    pub fn find_resident(&self, id: u64) -> Option<&BoxedEntry> {
        let index = self.items.binary_search_by_key(&id, OverflowItem::get_id);
        match &self.items[index.ok()?] {
            OverflowItem::Resident(entry) => Some(entry),
            _ => None,
        }
    }

    pub fn remove_resident(&mut self, id: u64) -> Option<BoxedEntry> {
        let index = self
            .items
            .binary_search_by_key(&id, OverflowItem::get_id)
            .ok()?;
        match std::mem::replace(&mut self.items[index], OverflowItem::Removed(id)) {
            OverflowItem::Resident(entry) => {
                self.bytes -= entry.size;
                Some(entry)
            }
            other => {
                self.items[index] = other;
                None
            }
        }
    }
}
