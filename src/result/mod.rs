//! The results of a job, and access to their rows.

mod bits;
mod columns;
mod convert;
mod cursor;
mod digits;
mod pickle;
mod preview;
mod rows;

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    error::{Error, ErrorKind},
    job::Job,
};
pub use bits::check_bit_values;
pub use columns::{Column, ColumnCache, Columns, ValueType};
pub use convert::{Cell, Number};
pub use cursor::Cursor;
pub use pickle::Pickler;
pub use preview::{Part, Preview};
pub use rows::{RowOffset, RowSet};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub affected_rows: u64,
    pub insert_id: u64,
    pub warnings: u16,
}

/// The reply to one statement. A CALL may have both result sets and an error.
#[derive(Default)]
pub struct Reply {
    pub error: Option<Error>,
    pub summary: Summary,
    pub sets: SmallVec<Arc<RowSet>, 1>,
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }
}

impl From<Arc<RowSet>> for Reply {
    fn from(rows: Arc<RowSet>) -> Self {
        Self {
            sets: SmallVec::from([rows]),
            ..Self::default()
        }
    }
}

impl From<Summary> for Reply {
    fn from(summary: Summary) -> Self {
        Self {
            summary,
            ..Self::default()
        }
    }
}

impl Reply {
    pub fn row_bytes(&self) -> usize {
        self.sets.iter().map(|set| set.heap_size()).sum()
    }

    /// Fails a successful statement unless it returned, or otherwise affected, `expected` rows.
    pub fn check_row_count(&mut self, expected: Option<u64>) {
        let Some(expected) = expected else { return };
        if let Some(error) = &mut self.error {
            // Dropped rows do not otherwise prevent a commit.
            if matches!(error.kind(), ErrorKind::Full | ErrorKind::TooLarge) && error.errno() == 0 {
                *error = error.with_context(ErrorKind::RowCount, "the rows cannot be counted");
            }
            return;
        }
        let (verb, actual) = match self.sets.first() {
            Some(set) => ("returned", set.count as u64),
            None => ("affected", self.summary.affected_rows),
        };
        if actual != expected {
            let message = format!("the statement {verb} {actual} row(s), expected {expected}");
            self.error = Some(Error::new(ErrorKind::RowCount, message));
        }
    }

    pub fn into_result(self) -> Result<Self, Error> {
        self.error.clone().map_or(Ok(self), Err)
    }

    /// The first cell as text, or an empty string if it is NULL or there is no row.
    pub fn get_scalar(self) -> String {
        let first_cell = self.into_text_rows().into_iter().flatten().next();
        first_cell.unwrap_or_default()
    }

    /// The first result set as text, with NULL as an empty string. For the pool's internal queries.
    pub fn into_text_rows(self) -> Vec<Vec<String>> {
        let mut cursor = Cursor::new(Outcome::from_replies(SmallVec::from([self])));
        let mut rows = Vec::new();
        while cursor.next_row() {
            let row = (0..cursor.columns().len()).map(|column| {
                let text = cursor.text(column).ok().flatten();
                String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
            });
            rows.push(row.collect());
        }
        rows
    }
}

pub type Replies = SmallVec<Reply, 1>;

/// The result of a job.
pub struct Outcome {
    /// One reply per statement.
    pub replies: Replies,
    pub error: Option<Error>,
    failed_statement: Option<usize>,
    /// Kept only on failure, so that the host can store it or submit it again.
    pub failed_job: Option<Box<Job>>,
}

impl Outcome {
    /// The outcome of a job whose statements succeed or fail individually.
    pub fn from_replies(replies: Replies) -> Self {
        let failed_statement = replies.iter().position(|reply| reply.error.is_some());
        let error = failed_statement.and_then(|index| replies[index].error.clone());
        Self {
            replies,
            error,
            failed_statement,
            failed_job: None,
        }
    }

    /// The outcome of a job that failed as a whole, because of `failed_statement` if that is set.
    pub fn failed(job: &Job, failed_statement: Option<usize>, error: Error) -> Self {
        let other_error = match (failed_statement, error.kind()) {
            (None, _) | (_, ErrorKind::Unknown | ErrorKind::Partial) => error.clone(),
            (Some(index), _) => Error::new(
                ErrorKind::RolledBack,
                format!("rolled back because statement {index} failed"),
            ),
        };
        let mut replies: Replies = (0..job.len()).map(|_| other_error.clone().into()).collect();
        if let Some(index) = failed_statement {
            replies[index] = error.clone().into();
        }
        // Outside a transaction, the failure is attributed to the first statement.
        let failed_statement = failed_statement.or((!job.transaction).then_some(0));
        Self {
            replies,
            error: Some(error),
            failed_statement,
            failed_job: None,
        }
    }

    /// Discards the rows of the statement at `index`, which then fails with `error` unless it has
    /// failed already.
    pub fn discard_rows(&mut self, index: usize, error: Error) {
        self.replies[index].sets.clear();
        self.replies[index]
            .error
            .get_or_insert_with(|| error.clone());
        if self.error.is_none() {
            (self.error, self.failed_statement) = (Some(error), Some(index));
        }
    }

    /// A job of an interactive transaction must not run again without the others, nor be added to
    /// a later attempt.
    pub fn get_resubmittable_job(&self) -> Option<&Job> {
        (self.failed_job.as_deref()).filter(|job| job.open_transaction_id == 0)
    }

    pub fn failed_statement(&self) -> Option<usize> {
        self.failed_statement
    }

    pub fn heap_size(&self) -> usize {
        let job = self.failed_job.as_ref().map_or(0, |job| job.heap_size());
        job + self
            .replies
            .iter()
            .map(|reply| size_of::<Reply>() + reply.row_bytes())
            .sum::<usize>()
    }
}
