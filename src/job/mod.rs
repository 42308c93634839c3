//! A job: a list of statements, optionally a transaction.

mod cancellation;
pub mod marshal;
pub mod param;

use std::{ops::Range, time::Duration};

use smallvec::SmallVec;

use crate::error::{Error, ErrorKind, Result};
use cancellation::Cancellation;
pub use param::{Param, Params};

/// The protocol's limits.
pub const MAX_PARAMS: usize = u16::MAX as usize;
pub const MAX_PACKET: usize = 1 << 30;

const MAX_LABEL_BYTES: usize = 200;
const ANY_ROW_COUNT: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Job {
    /// Per statement: its SQL, its parameters' types, their values. One allocation keeps a
    /// submit cheap.
    bytes: Vec<u8>,
    spans: SmallVec<StatementSpan, 1>,
    /// The part of `bytes` that is the label.
    label: Range<usize>,
    has_expected_row_count: bool,
    /// The first error in building the job. If set, the job is rejected.
    build_error: Option<Error>,
    pub transaction: bool,
    /// The interactive transaction that it runs in, or 0.
    pub open_transaction_id: u64,
    /// Use the binary protocol for statements without parameters too.
    pub binary: bool,
    /// Ordering keys; 0 is no key.
    pub keys: [u64; 2],
    pub timeout: Option<Duration>,
    pub cancellation: Cancellation,
    /// If set, a larger statement is rejected before it is copied.
    pub max_statement_bytes: Option<usize>,
}

#[derive(Clone, Copy)]
struct StatementSpan {
    start: usize,
    sql_length: u32,
    values_length: u32,
    expected_row_count: u32,
    param_count: u16,
    prepared: bool,
}

#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'a [u8],
    pub params: Params<'a>,
    /// Whether it is sent as a prepared statement rather than as text.
    pub prepared: bool,
}

impl<'a> Statement<'a> {
    pub fn text(sql: &'a [u8]) -> Self {
        Self {
            sql,
            params: Params::default(),
            prepared: false,
        }
    }

    pub fn size(self) -> usize {
        self.sql.len() + size_of_val(self.params.types) + self.params.values.len()
    }
}

impl Job {
    /// Resets the job, and keeps its buffer if that is small.
    pub fn clear(&mut self) {
        const MAX_RETAINED_BYTES: usize = 512;
        let mut bytes = std::mem::take(self).bytes;
        if bytes.capacity() <= MAX_RETAINED_BYTES {
            bytes.clear();
            self.bytes = bytes;
        }
    }

    /// Appends a statement, or leaves the job unchanged on error. `to_param` converts each of
    /// `params`.
    #[inline]
    pub fn add<'a, T>(
        &mut self,
        sql: &[u8],
        params: &'a [T],
        to_param: impl Fn(&'a T) -> Result<Param<'a>>,
        prepared: bool,
    ) -> Result<()> {
        let (start, count) = (self.bytes.len(), params.len());
        if sql.is_empty() {
            return Err(Error::argument("the SQL is empty"));
        }
        if count > MAX_PARAMS {
            let message = format!("{count} parameters exceed the protocol's limit of {MAX_PARAMS}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.reserve_bytes(start, sql.len() + 2 * count, count)?;
        self.bytes.extend_from_slice(sql);
        let types = self.bytes.len();
        self.bytes.resize(types + 2 * count, 0);
        let values = self.bytes.len();
        for (index, param) in params.iter().enumerate() {
            let written = to_param(param).and_then(|param| {
                if let Some(length) = param.checked_length()? {
                    self.reserve_bytes(start, length, count - index)?;
                }
                Ok(param.write_value(&mut self.bytes))
            });
            match written {
                Ok(wire_type) => self.bytes[types + 2 * index..][..2].copy_from_slice(&wire_type),
                Err(error) => {
                    self.bytes.truncate(start);
                    return Err(error.with_context(
                        error.kind(),
                        &format!("parameter {} of {count}", index + 1),
                    ));
                }
            }
        }
        self.spans.push(StatementSpan {
            start,
            sql_length: sql.len() as u32,
            values_length: (self.bytes.len() - values) as u32,
            expected_row_count: ANY_ROW_COUNT,
            param_count: count as u16,
            prepared: prepared || count > 0,
        });
        Ok(())
    }

    /// Reserves `additional` bytes for the statement at `start`, plus a number or a length prefix
    /// for each remaining parameter.
    #[inline]
    fn reserve_bytes(
        &mut self,
        start: usize,
        additional: usize,
        remaining_param_count: usize,
    ) -> Result<()> {
        let size = (self.bytes.len() - start).saturating_add(additional);
        if let Some(max_bytes) = self
            .max_statement_bytes
            .filter(|max_bytes| size > *max_bytes)
        {
            return Err(make_too_large_error(size, max_bytes));
        }
        if size > MAX_PACKET
            || self
                .bytes
                .try_reserve(additional + 9 * remaining_param_count)
                .is_err()
        {
            let message = format!(
                "a statement of {size} bytes is too large for the available memory or the protocol"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(())
    }

    /// Sets the row count that the last statement must have.
    pub fn expect_rows(&mut self, row_count: u64) -> Result<()> {
        let span = self.spans.last_mut().ok_or_else(|| {
            Error::argument("an expected row count must follow the statement that it applies to")
        })?;
        if row_count >= ANY_ROW_COUNT.into() {
            return Err(Error::argument(format!(
                "the expected row count ({row_count}) must be below {ANY_ROW_COUNT}"
            )));
        }
        (span.expected_row_count, self.has_expected_row_count) = (row_count as u32, true);
        Ok(())
    }

    pub fn get_expected_row_count(&self, index: usize) -> Option<u64> {
        let row_count = self.spans[index].expected_row_count;
        (row_count != ANY_ROW_COUNT).then_some(row_count.into())
    }

    pub fn has_expected_row_count(&self) -> bool {
        self.has_expected_row_count
    }

    /// Stores the first [`MAX_LABEL_BYTES`] of `label` as valid UTF-8.
    pub fn set_label(&mut self, label: &[u8]) {
        let label = String::from_utf8_lossy(&label[..label.len().min(2 * MAX_LABEL_BYTES)]);
        let start = self.bytes.len();
        self.bytes
            .extend(label[..label.floor_char_boundary(MAX_LABEL_BYTES)].as_bytes());
        self.label = start..self.bytes.len();
    }

    /// Empty if the job has no label.
    pub fn get_label(&self) -> &str {
        str::from_utf8(&self.bytes[self.label.clone()]).unwrap_or_default()
    }

    /// Applies `change`. If that fails the whole job is later rejected, so that it never runs
    /// incomplete.
    #[inline]
    pub fn record_build_error(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        change(self).inspect_err(|error| {
            self.build_error.get_or_insert_with(|| error.clone());
        })
    }

    /// Validates the job before it is accepted.
    pub fn check(&self, max_statement_bytes: usize) -> Result<()> {
        if let Some(build_error) = &self.build_error {
            return Err(build_error.with_context(
                build_error.kind(),
                "the job is incomplete after an earlier error",
            ));
        }
        if self.spans.is_empty() {
            return Err(Error::argument("the job has no statement"));
        }
        if self.has_expected_row_count && !self.transaction && self.open_transaction_id == 0 {
            return Err(Error::argument(
                "an expected row count requires a transaction, which can be rolled back",
            ));
        }
        if self.bytes.len() > max_statement_bytes
            && let Some(size) = self
                .statements()
                .map(Statement::size)
                .find(|size| *size > max_statement_bytes)
        {
            return Err(make_too_large_error(size, max_statement_bytes));
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn statement(&self, index: usize) -> Statement<'_> {
        let span = self.spans[index];
        let (sql, rest) = self.bytes[span.start..].split_at(span.sql_length as usize);
        let (types, rest) = rest.split_at(2 * usize::from(span.param_count));
        Statement {
            sql,
            params: Params {
                types: types.as_chunks().0,
                values: &rest[..span.values_length as usize],
            },
            prepared: span.prepared || self.binary,
        }
    }

    pub fn get_statement(&self, index: usize) -> Result<Statement<'_>> {
        if index >= self.len() {
            return Err(Error::out_of_bounds("statement", index, self.len()));
        }
        Ok(self.statement(index))
    }

    pub fn statements(&self) -> impl Iterator<Item = Statement<'_>> {
        (0..self.len()).map(|index| self.statement(index))
    }

    /// The heap memory that the job uses, in bytes.
    pub fn heap_size(&self) -> usize {
        // Only the written part of a large buffer is resident.
        self.bytes.capacity().min(self.bytes.len() + 4096)
            + self.spans.capacity() * size_of::<StatementSpan>()
    }
}

#[cold]
fn make_too_large_error(size: usize, max_bytes: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("a statement of {size} bytes is too large: max_statement_bytes is {max_bytes}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(job: &mut Job, sql: &str, params: &[Param]) -> Result<()> {
        job.record_build_error(|job| job.add(sql.as_bytes(), params, |param| Ok(*param), false))
    }

    #[test]
    fn parameters_round_trip() {
        let long = [7; 70_000];
        let params = [
            Param::Int(i64::MIN),
            Param::Null,
            Param::UInt(u64::MAX),
            Param::Float(0.1),
            Param::Double(-0.1),
            Param::Text(b""),
            Param::Blob(&long),
            Param::Decimal(b"-1.50"),
        ];
        let mut job = Job::default();
        add(&mut job, "first", &[]).unwrap();
        add(&mut job, "second", &params).unwrap();
        assert!(!job.statement(0).prepared && job.statement(1).prepared);
        assert_eq!(job.statement(1).sql, b"second");
        assert_eq!(job.statement(1).params.iter().collect::<Vec<_>>(), params);
    }

    #[test]
    fn a_job_with_a_build_error_is_rejected() {
        let mut job = Job::default();
        add(&mut job, "debit", &[]).unwrap();
        add(&mut job, "credit", &[Param::Double(f64::NAN)]).unwrap_err();
        assert!(
            job.check(usize::MAX)
                .unwrap_err()
                .message()
                .contains("parameter 1 of 1: SQL has no NaN")
        );
    }
}
