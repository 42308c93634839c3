//! Bounds the rows that a connection receives, and passes on those that the host wants early.

use std::sync::atomic::Ordering;

use crate::{
    client::{ConnectionMonitor, ResultLimit},
    context::Context,
    error::{ErrorKind, Result},
    plan::task::{PartialRowMode, Task},
    result::RowSet,
    session::ConnectionRole,
};

#[derive(Clone, Copy)]
pub struct RowDelivery<'a> {
    pub context: &'a Context,
    pub monitor: &'a ConnectionMonitor,
    pub role: ConnectionRole,
}

impl RowDelivery<'_> {
    /// The limit on the next result of `task`, given the bytes that the connection holds already.
    pub fn get_result_limit(&self, task: &Task, held_bytes: usize) -> ResultLimit {
        let config = &self.context.config;
        let undelivered_bytes = held_bytes + self.context.undelivered_bytes.load(Ordering::Relaxed);
        let free_bytes = config
            .max_undelivered_bytes
            .saturating_sub(undelivered_bytes);
        let waits_for_poll = self.role == ConnectionRole::Worker && task.observed;
        if waits_for_poll && free_bytes < config.max_result_bytes {
            ResultLimit {
                max_bytes: free_bytes,
                error_kind: ErrorKind::Full,
            }
        } else {
            ResultLimit {
                max_bytes: config.max_result_bytes,
                error_kind: ErrorKind::TooLarge,
            }
        }
    }

    /// Takes the rows received so far for the first statement of `task`. Only those of a plain read
    /// are final, and can be streamed.
    pub fn handle_partial_rows(
        &self,
        task: &Task,
        is_plain_read: bool,
        rows: &mut RowSet,
    ) -> Result<()> {
        match task.partial_row_mode {
            _ if task.job.cancellation.is_cancelled() => {}
            PartialRowMode::Stream(stream) if is_plain_read => {
                let deliver = || stream.deliver_rows(rows.take_rows().into());
                return self
                    .monitor
                    .suspend_stall_detection(&self.context.monitors, deliver);
            }
            PartialRowMode::Preview(ticket)
                if self.monitor.preview.offer(ticket, rows)
                    && self.role == ConnectionRole::Worker =>
            {
                self.context.notifier.notify();
            }
            _ => {}
        }
        Ok(())
    }
}
