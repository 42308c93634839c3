//! A job together with how its caller submitted it.

use std::{cell::Cell, sync::Arc, time::Instant};

use crate::{
    error::{Error, ErrorKind, Result},
    job::Job,
    result::RowSet,
};

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub job: &'a Job,
    /// The job's sequence number in the queue, or 0 for a blocking call.
    pub number: u64,
    pub accepted: Instant,
    /// The host receives the result, even if the job succeeds.
    pub observed: bool,
    pub partial_row_mode: PartialRowMode<'a>,
}

impl Task<'_> {
    /// The deadline that the job's own timeout sets.
    pub fn get_deadline(&self) -> Option<Instant> {
        self.job.timeout.map(|timeout| self.accepted + timeout)
    }
}

/// What happens to the first rows of a large result while the rest is being received.
#[derive(Clone, Copy)]
pub enum PartialRowMode<'a> {
    Wait,
    /// The host may request copies, and identifies the job by this ticket.
    Preview(u64),
    /// They are delivered at once, if the statement is a plain read.
    Stream(&'a RowStream<'a>),
}

/// Delivers a result's rows in parts, on the thread that executes the job.
pub struct RowStream<'a> {
    /// Returns whether to continue.
    callback: &'a dyn Fn(Arc<RowSet>) -> bool,
    has_delivered: Cell<bool>,
}

impl<'a> RowStream<'a> {
    pub fn new(callback: &'a dyn Fn(Arc<RowSet>) -> bool) -> Self {
        Self {
            callback,
            has_delivered: Cell::new(false),
        }
    }

    pub fn deliver_rows(&self, rows: Arc<RowSet>) -> Result<()> {
        self.has_delivered.set(true);
        if (self.callback)(rows) {
            Ok(())
        } else {
            Err(Error::new(
                ErrorKind::Cancelled,
                "the callback stopped the read",
            ))
        }
    }

    /// If so, executing the read again would deliver rows twice.
    pub fn has_delivered(&self) -> bool {
        self.has_delivered.get()
    }
}
