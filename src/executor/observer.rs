//! The points in a batch at which its writes may take effect, for a caller that must survive a crash.

use crate::{
    error::{Error, Result},
    plan::batch::{Batch, StatementId},
    session::marker::MarkerUpdate,
};

/// What a connection has committed is always a prefix of its batch's writes, so the `last` statement
/// of a group identifies it.
pub trait WriteObserver {
    /// Called before a group that writes begins. Returns the position to store in the marker row.
    fn get_marker_position(&mut self, _last: StatementId) -> Option<u64> {
        None
    }

    /// Called before COMMIT is sent. `failures` become final with it.
    fn prepare_commit(
        &mut self,
        _batch: &Batch,
        _last: StatementId,
        _failures: &[(StatementId, Error)],
        _marker_update: Option<&MarkerUpdate>,
    ) {
    }

    /// Called before a job executes sequentially from `first`. An error fails the job unsent.
    fn prepare_sequential_job(&mut self, _batch: &Batch, _first: StatementId) -> Result<()> {
        Ok(())
    }

    /// Called after each segment, when `batch` has its results and before its jobs complete.
    fn finish_segment(&mut self, _batch: &Batch, _has_succeeded: bool) {}
}

impl WriteObserver for () {}
