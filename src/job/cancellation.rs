//! Decides the race between cancelling a job that a worker may have taken, and finishing it.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const ACTIVE: u8 = 0;
const CANCELLED: u8 = 1;
const FINISHED: u8 = 2;

#[derive(Default)]
pub struct Cancellation(AtomicU8);

/// A copy of a job can be submitted again.
impl Clone for Cancellation {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Cancellation {
    /// Fails if the job has finished or is already cancelled.
    pub fn try_cancel(&self) -> bool {
        (self.0.compare_exchange(ACTIVE, CANCELLED, Relaxed, Relaxed)).is_ok()
    }

    /// Fails if the job was cancelled, so that its outcome must not be delivered.
    pub fn try_finish(&self) -> bool {
        self.0.swap(FINISHED, Relaxed) == ACTIVE
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed) == CANCELLED
    }
}
