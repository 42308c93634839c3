//! All plain types and constants of the C API.
//!
//! This file depends only on `core`, so that `ctest` can compile it separately. Values and layouts
//! are part of the ABI: append, never change.

#![allow(non_camel_case_types)]

use core::ffi::{c_char, c_void};

/// The outcome of a job, with a cursor over its statements, result sets and rows.
pub struct asyncpool_result {
    _opaque: [u8; 0],
}

pub const ASYNCPOOL_VERSION_MAJOR: u32 = 0;
pub const ASYNCPOOL_VERSION_MINOR: u32 = 1;
pub const ASYNCPOOL_VERSION_PATCH: u32 = 0;

/// ASYNCPOOL_OK or one of ASYNCPOOL_ERR_*. A job whose result has any status but OK, ERR_UNKNOWN
/// or ERR_PARTIAL has changed no transactional table, unless it was a CALL.
pub type asyncpool_status = i32;

pub const ASYNCPOOL_OK: asyncpool_status = 0;
/// A NULL or malformed argument, a wrong parameter count, or SQL that the pool rejects.
pub const ASYNCPOOL_ERR_ARGUMENT: asyncpool_status = 1;
/// An unknown option or an invalid option value.
pub const ASYNCPOOL_ERR_OPTION: asyncpool_status = 2;
/// The connection could not be opened, or was lost.
pub const ASYNCPOOL_ERR_CONNECTION: asyncpool_status = 3;
/// The server rejected the statement; see result_errno().
pub const ASYNCPOOL_ERR_SQL: asyncpool_status = 4;
/// The queue is full, or the limit for undelivered results is reached.
pub const ASYNCPOOL_ERR_FULL: asyncpool_status = 5;
/// A statement or a result exceeds its size limit.
pub const ASYNCPOOL_ERR_TOO_LARGE: asyncpool_status = 6;
/// A timeout expired.
pub const ASYNCPOOL_ERR_TIMEOUT: asyncpool_status = 7;
/// The pool is closed, or closed before the job took effect.
pub const ASYNCPOOL_ERR_CLOSED: asyncpool_status = 8;
/// The write was sent, and whether it took effect cannot be known.
pub const ASYNCPOOL_ERR_UNKNOWN: asyncpool_status = 9;
/// The job failed, but may have left changes that could not be rolled back (DDL, MyISAM); or it
/// took effect, but its rows exceeded a size limit.
pub const ASYNCPOOL_ERR_PARTIAL: asyncpool_status = 10;
/// pool_cancel() or pool_interrupt() stopped the job.
pub const ASYNCPOOL_ERR_CANCELLED: asyncpool_status = 11;
/// This statement was rolled back or skipped, because another statement of its transaction failed.
pub const ASYNCPOOL_ERR_ROLLED_BACK: asyncpool_status = 12;
/// The call is not allowed in this context or state.
pub const ASYNCPOOL_ERR_MISUSE: asyncpool_status = 13;
/// The pool belongs to the parent of this process.
pub const ASYNCPOOL_ERR_FORKED: asyncpool_status = 14;
/// An internal error in asyncpool or its driver, such as a caught panic.
pub const ASYNCPOOL_ERR_INTERNAL: asyncpool_status = 15;
/// The cell is SQL NULL.
pub const ASYNCPOOL_ERR_NULL: asyncpool_status = 16;
/// The getter's type cannot represent the cell's value exactly. As a statement's status: the server
/// sent an expression over a BIT column in an ambiguous encoding; select `expression + 0`.
pub const ASYNCPOOL_ERR_RANGE: asyncpool_status = 17;
/// The future has no result yet, or pool_advance_close() has not drained the queue yet.
pub const ASYNCPOOL_ERR_NOT_READY: asyncpool_status = 18;
/// A statement did not have the count of pool_job_expect_rows(), so its transaction was rolled back.
pub const ASYNCPOOL_ERR_ROW_COUNT: asyncpool_status = 19;

/// One of ASYNCPOOL_TYPE_*: it selects the members of an asyncpool_value that are valid.
pub type asyncpool_type = i32;

pub const ASYNCPOOL_TYPE_NULL: asyncpool_type = 0;
/// `integer`.
pub const ASYNCPOOL_TYPE_INT: asyncpool_type = 1;
/// `integer`, cast to uint64_t. BIT columns have this type.
pub const ASYNCPOOL_TYPE_UINT: asyncpool_type = 2;
/// `real`. NaN and infinity are rejected, because SQL has neither.
pub const ASYNCPOOL_TYPE_DOUBLE: asyncpool_type = 3;
/// `data` and `length`, in UTF-8. JSON, ENUM and SET columns have this type.
pub const ASYNCPOOL_TYPE_TEXT: asyncpool_type = 4;
/// `data` and `length`, any bytes.
pub const ASYNCPOOL_TYPE_BLOB: asyncpool_type = 5;
/// `real`, holding a 32-bit float.
pub const ASYNCPOOL_TYPE_FLOAT: asyncpool_type = 6;
/// `data` and `length`: decimal digits, never rounded.
pub const ASYNCPOOL_TYPE_DECIMAL: asyncpool_type = 7;
/// `data` and `length`: YYYY-MM-DD.
pub const ASYNCPOOL_TYPE_DATE: asyncpool_type = 8;
/// `data` and `length`: YYYY-MM-DD hh:mm:ss, with an optional fraction. Also TIMESTAMP.
pub const ASYNCPOOL_TYPE_DATETIME: asyncpool_type = 9;
/// `data` and `length`: hh:mm:ss, with an optional sign, more hour digits and a fraction.
pub const ASYNCPOOL_TYPE_TIME: asyncpool_type = 10;
/// Only as a parameter: `data` points to `length` values, for `IN (?)` or `NOT IN (?)`. The list may
/// be empty. A list of such lists is rows, for `VALUES ?` or `(a, b) IN (?)`.
pub const ASYNCPOOL_TYPE_LIST: asyncpool_type = 11;
/// Only as a parameter: `data` and `length` are the name of the next value in the array, which
/// fills each `:name` or `@name`. Either every parameter has a name or none, and the parameter
/// count includes the names. Unused names are ignored, and a missing one is rejected.
pub const ASYNCPOOL_TYPE_NAME: asyncpool_type = 12;

/// A parameter, or a cell from result_fetch(). As a parameter, NULL `data` is SQL NULL, except
/// that a BLOB of length 0 is empty.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct asyncpool_value {
    pub kind: asyncpool_type,
    /// Must be 0.
    pub reserved: u32,
    pub integer: i64,
    pub real: f64,
    pub data: *const c_char,
    pub length: usize,
}

/// The job's statements commit atomically. Without this flag they are a batch: they run in order,
/// each with its own outcome, and complete together.
pub const ASYNCPOOL_JOB_TRANSACTION: u32 = 1;
/// Also prepare statements without parameters. The binary protocol is faster for large results.
pub const ASYNCPOOL_JOB_BINARY: u32 = 2;

/// A column of a result set. The strings are valid as long as the result.
#[repr(C)]
pub struct asyncpool_column {
    /// The alias, if the query specified one.
    pub name: *const c_char,
    pub original_name: *const c_char,
    pub table: *const c_char,
    pub original_table: *const c_char,
    pub database: *const c_char,
    /// The type of this column's cells that are not NULL.
    pub kind: asyncpool_type,
    /// The server's column definition: MYSQL_TYPE_*, flag bits (NOT NULL 1, UNSIGNED 32), collation
    /// id, maximum length in bytes, digits after the decimal point.
    pub mysql_type: u32,
    pub flags: u32,
    pub collation: u32,
    pub length: u32,
    pub decimals: u32,
}

/// A completed job, from pool_pull(). The members after `result` duplicate its getters.
#[repr(C)]
pub struct asyncpool_completion {
    pub user_data: u64,
    /// Owned by the caller; free it with result_free().
    pub result: *mut asyncpool_result,
    pub status: asyncpool_status,
    pub mysql_errno: u32,
    pub affected_rows: u64,
    pub insert_id: u64,
    pub row_count: u64,
    pub column_count: u64,
    pub columns_id: u64,
    pub set_count: u64,
}

/// One of ASYNCPOOL_STATE_*.
pub type asyncpool_state = i32;

/// The server is available.
pub const ASYNCPOOL_STATE_UP: asyncpool_state = 0;
/// No server is reachable. Queued jobs are suspended.
pub const ASYNCPOOL_STATE_DOWN: asyncpool_state = 1;
/// No server accepts writes. Queued jobs are suspended.
pub const ASYNCPOOL_STATE_READ_ONLY: asyncpool_state = 2;
pub const ASYNCPOOL_STATE_CLOSED: asyncpool_state = 3;

pub const ASYNCPOOL_LOG_INFO: i32 = 1;
pub const ASYNCPOOL_LOG_WARNING: i32 = 2;
pub const ASYNCPOOL_LOG_ERROR: i32 = 3;

/// The event types of log entries.
pub const ASYNCPOOL_EVENT_NOTICE: i32 = 0;
/// A job failed, and no callback or caller handled its result.
pub const ASYNCPOOL_EVENT_JOB_FAILED: i32 = 1;
/// pool_state() changed to UP, DOWN or READ_ONLY.
pub const ASYNCPOOL_EVENT_UP: i32 = 2;
pub const ASYNCPOOL_EVENT_DOWN: i32 = 3;
pub const ASYNCPOOL_EVENT_READ_ONLY: i32 = 4;
pub const ASYNCPOOL_EVENT_SLOW_QUERY: i32 = 5;
/// The queue is close to max_queue_bytes or, without a limit, keeps growing.
pub const ASYNCPOOL_EVENT_QUEUE_HIGH: i32 = 6;
pub const ASYNCPOOL_EVENT_BLOCKING_ON_POLL_THREAD: i32 = 7;
pub const ASYNCPOOL_EVENT_CHECKOUT_HELD: i32 = 8;
pub const ASYNCPOOL_EVENT_CLOSE_PROGRESS: i32 = 9;

/// Run the log callback immediately, on the thread that writes the entry, instead of in
/// pool_poll(). It may submit jobs, but must not poll, wait, block or close.
pub const ASYNCPOOL_LOG_ANY_THREAD: u32 = 1;
/// Log every failed job, including those whose result is handled.
pub const ASYNCPOOL_LOG_ALL_FAILURES: u32 = 2;

#[repr(C)]
pub struct asyncpool_log_entry {
    /// ASYNCPOOL_LOG_*.
    pub level: i32,
    /// ASYNCPOOL_EVENT_*.
    pub event: i32,
    /// The status of the error that caused the entry, or 0.
    pub status: asyncpool_status,
    pub mysql_errno: u32,
    /// Whether the failed statement was a prepared statement.
    pub prepared: bool,
    /// One line of UTF-8, prefixed with the pool's name.
    pub message: *const c_char,
}

/// Times are in microseconds. Counters and percentiles cover the pool's lifetime.
#[repr(C)]
#[derive(Default)]
pub struct asyncpool_stats {
    /// Jobs accepted and not finished, including those that are running.
    pub queue_depth: u64,
    pub queue_bytes: u64,
    pub queue_oldest_us: u64,
    /// The size of the results that the host has not taken yet.
    pub undelivered_bytes: u64,
    pub workers_busy: u64,
    pub workers_idle: u64,
    pub workers_disconnected: u64,
    /// The connections for blocking calls and checkouts, and the callers waiting for one.
    pub connections_busy: u64,
    pub connections_idle: u64,
    pub connections_waiting: u64,
    /// Open connections in pipelined mode, both worker and blocking.
    pub connections_pipelined: u64,
    /// Queued and blocking jobs.
    pub jobs_completed: u64,
    /// The completed jobs that failed, and the failed jobs whose outcome is unknown.
    pub jobs_failed: u64,
    pub jobs_unknown: u64,
    pub jobs_refused: u64,
    pub statements: u64,
    /// Statements that were merged with others.
    pub statements_merged: u64,
    /// Groups of writes committed.
    pub commits: u64,
    /// Retries after a deadlock or a stale prepared statement.
    pub retries: u64,
    /// Replays after connection loss, or after a failure in the same group.
    pub replays: u64,
    /// In-doubt commits that were resolved with the marker table.
    pub settled: u64,
    pub timeouts: u64,
    pub connects: u64,
    pub reconnects: u64,
    pub connect_errors: u64,
    /// From submission until a worker takes the job.
    pub wait_p50_us: u64,
    pub wait_p99_us: u64,
    pub wait_max_us: u64,
    /// From when a worker takes the job until it completes.
    pub run_p50_us: u64,
    pub run_p99_us: u64,
    pub run_max_us: u64,
    /// The number of jobs that a worker dequeued at once.
    pub batch_p50: u64,
    pub batch_p99: u64,
    pub batch_max: u64,
    /// Like `statements`, but a merged statement counts once.
    pub statements_sent: u64,
}

pub const ASYNCPOOL_BY_TIME: i32 = 0;
pub const ASYNCPOOL_BY_COUNT: i32 = 1;

/// The accumulated cost of all statements with the same normalized SQL.
#[repr(C)]
pub struct asyncpool_statement_cost {
    pub count: u64,
    pub errors: u64,
    pub total_us: u64,
    pub max_us: u64,
    /// The SQL with `?` for each literal, truncated to fit and NUL-terminated.
    pub sql: [c_char; 256],
}

/// A statement's cost, and what the optimizer did with it.
#[repr(C)]
pub struct asyncpool_statement_details {
    pub cost: asyncpool_statement_cost,
    /// The executions that were merged with others.
    pub merged: u64,
    /// Why it cannot be merged, NUL-terminated; empty if it can be.
    pub unmerged_reason: [c_char; 128],
}

/// Receives a job's result, which is borrowed until the callback returns; see result_keep().
pub type asyncpool_callback =
    Option<unsafe extern "C" fn(result: *mut asyncpool_result, user_data: *mut c_void)>;

/// Receives a chunk of rows, borrowed as for asyncpool_callback. Returns whether to continue.
pub type asyncpool_rows_callback =
    Option<unsafe extern "C" fn(rows: *mut asyncpool_result, user_data: *mut c_void) -> bool>;

/// Frees the `user_data` of an owned job or a password provider.
pub type asyncpool_release = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// Receives a log entry, which is borrowed until the callback returns.
pub type asyncpool_log_callback =
    Option<unsafe extern "C" fn(entry: *const asyncpool_log_entry, user_data: *mut c_void)>;
