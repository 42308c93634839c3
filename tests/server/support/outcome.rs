//! Owned copies of the results, errors and log entries of the C API.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::{iter, slice};

use ::asyncpool::ffi::*;

use super::{Job, RawJob};

pub(super) unsafe fn copy_c_string(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// The error of a C API call that returned a status other than `ASYNCPOOL_OK`.
#[derive(Debug)]
pub struct ApiError {
    pub status: asyncpool_status,
    pub errno: u32,
    pub message: String,
}

impl ApiError {
    pub fn check(status: asyncpool_status) -> Result<(), Self> {
        if status == ASYNCPOOL_OK {
            return Ok(());
        }
        Err(Self {
            status,
            errno: pool_last_errno(),
            message: unsafe { copy_c_string(pool_last_error()) },
        })
    }
}

pub type Row = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct ResultSet {
    pub names: Vec<String>,
    /// Each column's kind, MySQL type, flags, collation, length and decimals.
    pub types: Vec<[u32; 6]>,
    pub rows: Vec<Row>,
}

/// The result of one statement.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub status: asyncpool_status,
    pub errno: u32,
    pub sqlstate: String,
    pub affected_rows: u64,
    pub insert_id: u64,
    pub warnings: u32,
    pub sets: Vec<ResultSet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The job's index in submission order, among the accepted jobs that have a callback.
    pub index: usize,
    pub status: asyncpool_status,
    pub errno: u32,
    pub message: String,
    pub failed_statement: Option<usize>,
    pub replies: Vec<Reply>,
    pub failed_job: Option<Job>,
}

impl Outcome {
    pub unsafe fn read(result: *mut asyncpool_result, index: usize) -> Self {
        unsafe {
            Self {
                index,
                status: result_status(result),
                errno: result_errno(result),
                message: copy_c_string(result_error(result)),
                failed_statement: result_failed_statement(result).try_into().ok(),
                failed_job: RawJob(result_job(result)).to_job(),
                replies: (0..result_statement_count(result))
                    .map(|index| read_reply(result, index))
                    .collect(),
            }
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == ASYNCPOOL_OK
    }

    /// Asserts that the job succeeded, and returns the first statement's reply.
    #[track_caller]
    pub fn expect_ok(&self) -> &Reply {
        self.expect_status(ASYNCPOOL_OK);
        &self.replies[0]
    }

    #[track_caller]
    pub fn expect_status(&self, status: asyncpool_status) {
        let Self {
            index,
            errno,
            message,
            ..
        } = self;
        assert_eq!(self.status, status, "job {index}: {errno} {message}");
    }

    #[track_caller]
    pub fn expect_errno(&self, errno: u32) {
        self.expect_status(ASYNCPOOL_ERR_SQL);
        assert_eq!(self.errno, errno, "{}", self.message);
    }

    /// Returns the first cell of the first row.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        self.expect_ok().sets[0].rows[0][0]
            .as_ref()
            .expect("SQL NULL")
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap()
    }
}

/// Asserts that `count` jobs succeeded and completed in submission order.
#[track_caller]
pub fn expect_ok_in_order(outcomes: &[Outcome], count: usize) {
    for outcome in outcomes {
        outcome.expect_status(ASYNCPOOL_OK);
    }
    assert_eq!(outcomes.len(), count);
    assert!(outcomes.is_sorted_by_key(|outcome| outcome.index));
}

unsafe fn read_reply(result: *mut asyncpool_result, index: usize) -> Reply {
    unsafe {
        ApiError::check(result_seek_statement(result, index)).unwrap();
        Reply {
            status: result_status(result),
            errno: result_errno(result),
            sqlstate: copy_c_string(result_sqlstate(result)),
            affected_rows: result_affected_rows(result),
            insert_id: result_insert_id(result),
            warnings: result_warning_count(result),
            sets: (0..result_set_count(result))
                .map(|_| read_set(result))
                .collect(),
        }
    }
}

unsafe fn read_set(result: *mut asyncpool_result) -> ResultSet {
    let columns = 0..unsafe { result_column_count(result) };
    let read_column = |index| unsafe {
        let mut column = MaybeUninit::uninit();
        ApiError::check(result_column(result, index, column.as_mut_ptr())).unwrap();
        let c = column.assume_init();
        let metadata = [
            c.kind as u32,
            c.mysql_type,
            c.flags,
            c.collation,
            c.length,
            c.decimals,
        ];
        (copy_c_string(c.name), metadata)
    };
    let read_cell = |index| unsafe {
        let mut length = 0;
        let text = result_text(result, index, &mut length);
        (!text.is_null()).then(|| slice::from_raw_parts(text.cast(), length).to_vec())
    };
    let read_row =
        || unsafe { result_next_row(result) }.then(|| columns.clone().map(read_cell).collect());
    let (names, types) = columns.clone().map(read_column).unzip();
    let rows = iter::from_fn(read_row).collect();
    unsafe { result_next_set(result) };
    ResultSet { names, types, rows }
}

#[derive(Debug)]
pub struct LogEntry {
    pub event: i32,
    pub errno: u32,
    pub message: String,
}
