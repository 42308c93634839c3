//! Collects the rows of one reply within a size limit.

use super::{ReplyHandler, error::make_malformed_error};
use crate::{
    error::{Error, ErrorKind, Result},
    os::memory::can_grow,
    result::{Reply, RowSet},
};

/// Discarding a small excess of rows keeps the connection; a large one would take too long.
const MAX_DISCARDED_BYTES: usize = 16 << 20;
const PARTIAL_ROWS_INTERVAL_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct ResultLimit {
    pub max_bytes: usize,
    /// `TooLarge` if the limit is `max_result_bytes`, `Full` if it is `max_undelivered_bytes`.
    pub error_kind: ErrorKind,
}

impl ResultLimit {
    pub(super) fn make_error(self) -> Error {
        let cause = match self.error_kind {
            ErrorKind::Full => "undelivered results exceed max_undelivered_bytes; poll more often",
            _ => "the result exceeds max_result_bytes or the available memory",
        };
        Error::new(self.error_kind, format!("the rows were dropped: {cause}"))
    }
}

pub struct RowCollector<'a> {
    handler: &'a dyn ReplyHandler,
    /// The result set size at which `handler` next receives the partial rows.
    partial_rows_threshold: usize,
    pub reply: Reply,
    remaining: ResultLimit,
    discarded_bytes: usize,
}

impl<'a> RowCollector<'a> {
    pub fn new(handler: &'a dyn ReplyHandler, limit: ResultLimit) -> Self {
        Self {
            handler,
            partial_rows_threshold: PARTIAL_ROWS_INTERVAL_BYTES,
            reply: Reply::default(),
            remaining: limit,
            discarded_bytes: 0,
        }
    }

    #[inline]
    pub fn add_row(&mut self, set: &mut RowSet, packet: &[u8]) -> Result<()> {
        // A streaming handler frees capacity by taking the rows.
        let is_full = !set.has_capacity(packet.len(), self.remaining.max_bytes) && set.count > 0;
        if (is_full || set.heap_size() >= self.partial_rows_threshold)
            && self.discarded_bytes == 0
            && self.reply.sets.is_empty()
        {
            self.handler.handle_partial_rows(set)?;
            self.partial_rows_threshold = set.heap_size() + PARTIAL_ROWS_INTERVAL_BYTES;
        }
        if self.discarded_bytes == 0
            && set.reserve(packet.len(), self.remaining.max_bytes, can_grow)
        {
            return set
                .push(packet)
                .ok_or_else(|| make_malformed_error("a row does not match its columns"));
        }
        self.discarded_bytes += packet.len() + 1;
        if self.discarded_bytes > MAX_DISCARDED_BYTES {
            Err(self.remaining.make_error())
        } else {
            Ok(())
        }
    }

    pub fn finish_set(&mut self, mut set: RowSet) -> Result<()> {
        // Empty sets and their columns count too, or a procedure could send them without limit.
        let has_new_columns =
            (self.reply.sets.last()).is_some_and(|last| last.columns.id != set.columns.id);
        let size = set.heap_size() + if has_new_columns { set.columns.size } else { 0 };
        set.account_for_columns();
        if size > self.remaining.max_bytes && !self.reply.sets.is_empty() {
            return Err(self.remaining.make_error());
        }
        self.remaining.max_bytes = self.remaining.max_bytes.saturating_sub(size);
        self.reply.sets.push(set.into());
        Ok(())
    }

    pub fn finish(mut self, mut error: Option<Error>) -> Reply {
        if self.discarded_bytes > 0 {
            self.reply.sets.clear();
            error.get_or_insert_with(|| self.remaining.make_error());
        }
        self.reply.error = error;
        self.reply
    }
}
