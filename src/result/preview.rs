//! Copies of a large result's rows while it is still arriving, so that a host with slow conversion
//! can convert them while the server sends.
//!
//! A preview is provisional: its statement may still fail or be retried. So each row set records
//! how many of its rows the host took, and only the count of the final row set is used.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{RowOffset, RowSet};

/// The preview of one connection, which receives one row set at a time.
#[derive(Default)]
pub struct Preview(Mutex<PreviewState>);

#[derive(Default)]
struct PreviewState {
    /// Nothing is copied until the first call of `take`.
    is_enabled: bool,
    copied_offset: RowOffset,
    pending_part: Option<Part>,
    /// How much of the current row set the host has taken. The row set owns the value.
    taken_offset: Weak<Mutex<RowOffset>>,
}

pub struct Part {
    /// The host's identifier of the job.
    pub ticket: u64,
    /// The index of the first of `rows` in the result.
    pub first: usize,
    pub rows: RowSet,
}

impl Preview {
    /// Copies the new rows of `set`, and returns whether a part is pending.
    pub fn offer(&self, ticket: u64, set: &mut RowSet) -> bool {
        let mut state = self.0.lock();
        if !state.is_enabled {
            return false;
        }
        if set.previewed.is_none() {
            state.taken_offset = Arc::downgrade(set.previewed.insert(Arc::default()));
            (state.copied_offset, state.pending_part) = Default::default();
        }
        // A pending part is not extended; the next part includes the rows that arrive meanwhile.
        if state.pending_part.is_none() {
            state.pending_part = Some(Part {
                ticket,
                first: state.copied_offset.rows,
                rows: set.copy_since(&mut state.copied_offset),
            });
        }
        true
    }

    pub fn take(&self) -> Option<Part> {
        let mut state = self.0.lock();
        state.is_enabled = true;
        let part = state.pending_part.take()?;
        *state.taken_offset.upgrade()?.lock() = state.copied_offset;
        Some(part)
    }

    pub fn reset(&self) {
        *self.0.lock() = PreviewState::default();
    }
}
