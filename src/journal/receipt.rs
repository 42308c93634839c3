//! Keeps a failed job in the journal until the host has received the failure.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{Journal, Record};

/// Dropping it confirms it, unless the job is still resumable.
pub struct Receipt {
    journal: Arc<Journal>,
    units: Range<u64>,
    /// Closing interrupted the job, so the next pool executes it unless the host receives it.
    pub is_resumable: bool,
    has_started_delivery: AtomicBool,
    is_confirmed: AtomicBool,
}

impl Receipt {
    pub fn new(journal: Arc<Journal>, units: Range<u64>, is_resumable: bool) -> Arc<Self> {
        Arc::new(Self {
            journal,
            units,
            is_resumable,
            has_started_delivery: AtomicBool::new(false),
            is_confirmed: AtomicBool::new(false),
        })
    }

    pub fn is_pending_resumption(&self) -> bool {
        self.is_resumable && !self.has_started_delivery.load(Relaxed)
    }

    /// Call before the host gets the failure, since it may submit the job again.
    pub fn start_delivery(&self) {
        self.record_once(&self.has_started_delivery, Record::Delivering);
    }

    /// Call when the host has handled the failure.
    pub fn confirm(&self) {
        self.has_started_delivery.store(true, Relaxed);
        self.record_once(&self.is_confirmed, Record::Reported);
    }

    fn record_once(&self, is_recorded: &AtomicBool, create_record: fn(Range<u64>) -> Record) {
        if self.journal.process.is_current() && !is_recorded.swap(true, Relaxed) {
            self.journal
                .append_record(create_record(self.units.clone()));
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.journal.process.is_current() {
            // The mappings and the locks are the parent's.
            std::mem::forget(self.journal.clone());
        } else if !self.is_pending_resumption() {
            self.confirm();
        }
    }
}
