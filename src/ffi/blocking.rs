//! Blocking calls, and `asyncpool_connection`.

use std::{
    ffi::{c_char, c_void},
    ptr::NonNull,
    sync::Arc,
};

use super::{
    call::*,
    job::{self, asyncpool_job},
    pool::{asyncpool, retain_pool, validate_pool},
    result::{into_handle, with_borrowed_result},
    types::*,
};
use crate::{
    error::Result,
    pool::Checkout,
    pool::RowStream,
    result::{Cursor, Outcome, Replies, RowSet},
};

/// A connection for the caller's exclusive use until it is returned: session state and transactions
/// persist between calls, and nothing is batched or retried. Connection loss, a timeout or
/// pool_interrupt() ends the session and rolls back its transaction, and every later call fails.
pub struct asyncpool_connection(pub(super) Checkout);

unsafe fn run_single_statement(
    pool: *const asyncpool,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
) -> Result<Cursor> {
    let pool = &unsafe { validate_pool(pool) }?.core;
    let (max_bytes, run) = (pool.max_statement_bytes(), |job: &mut _| pool.run(job));
    unsafe { job::with_single_statement(sql, params, param_count, max_bytes, run) }.map(Cursor::new)
}

/// Runs one statement on the calling thread and waits for it. Blocking calls use separate
/// connections, so they never wait for the queue and are not ordered with queued jobs.
///
/// Returns ASYNCPOOL_ERR_TIMEOUT if no connection became available within checkout_timeout.
/// Otherwise the caller owns `result`: check it with result_status() and free it with
/// result_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_query(
    pool: *mut asyncpool,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            run_single_statement(pool, sql, params, param_count).map(into_handle)
        })
    }
}

/// Like pool_query(), but without a result: returns the status of the statement, and sets
/// pool_last_error() and pool_last_errno() on failure. `affected_rows` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_execute(
    pool: *mut asyncpool,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    affected_rows: *mut u64,
) -> asyncpool_status {
    return_status(|| unsafe {
        let cursor = run_single_statement(pool, sql, params, param_count)?;
        write_optional_output(affected_rows, cursor.summary().affected_rows);
        cursor.error().cloned().map_or(Ok(()), Err)
    })
}

/// Like pool_query(), for a job. The job is cleared if the call is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_run(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            let outcome = validate_pool(pool)?.core.run(&mut require(job, "job")?.0)?;
            Ok(into_handle(Cursor::new(outcome)))
        })
    }
}

/// Like pool_run(), for one statement with many rows: passes them to `callback` in chunks, on the
/// calling thread and while the server sends more. `result` reports only the statement's status.
/// Each result set yields at least one chunk, which may be empty. A plain read uses little memory
/// regardless of its size; the rows of any other statement are delivered after it has finished.
///
/// The rows are complete only if the status of `result` is OK: a read that is interrupted after its
/// first chunk is not retried. If the callback returns false it is not called again, and a read
/// still in progress ends with ASYNCPOOL_ERR_CANCELLED. Time spent in the callback counts towards
/// the job's timeout, and the server disconnects if one call takes longer than net_write_timeout.
/// The callback may use the pool, but must not close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stream(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    callback: asyncpool_rows_callback,
    user_data: *mut c_void,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            let (pool, job) = (retain_pool(pool)?, require(job, "job")?);
            let callback = require(callback, "callback")?;
            let handle_rows = |rows: Arc<RowSet>| {
                let part = Outcome::from_replies(Replies::from([rows.into()]));
                with_borrowed_result(Cursor::new(part), |rows| callback(rows, user_data))
            };
            let outcome = pool
                .core
                .stream(&mut job.0, &RowStream::new(&handle_rows))?;
            Ok(into_handle(Cursor::new(outcome)))
        })
    }
}

/// From another thread, interrupts the pool_run(), pool_stream() or pool_connection_run() that is
/// running `job`, and returns whether there was such a call. It returns false while that call is
/// still opening a connection; try again then. The job ends as on a timeout, but with
/// ASYNCPOOL_ERR_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_interrupt(pool: *mut asyncpool, job: *const asyncpool_job) -> bool {
    // Only the address is used, because the running thread has a mutable reference to the job.
    return_value_or(false, || {
        Ok(unsafe { validate_pool(pool) }?
            .core
            .interrupt(require(NonNull::new(job.cast_mut()), "job")?.addr().get()))
    })
}

/// Checks out a connection, waiting in FIFO order for up to checkout_timeout. Release it with
/// pool_connection_return().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_checkout(
    pool: *mut asyncpool,
    connection: *mut *mut asyncpool_connection,
) -> asyncpool_status {
    unsafe {
        return_handle(connection, || {
            Ok(box_handle(asyncpool_connection(
                validate_pool(pool)?.core.checkout()?,
            )))
        })
    }
}

/// Like pool_query(), on this connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_connection_query(
    connection: Option<&mut asyncpool_connection>,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            let connection = require(connection, "connection")?;
            let max_bytes = connection.0.max_statement_bytes();
            let outcome = job::with_single_statement(sql, params, param_count, max_bytes, |job| {
                connection.0.run(job)
            })?;
            Ok(into_handle(Cursor::new(outcome)))
        })
    }
}

/// Like pool_run(), on this connection. A transaction job fails if a transaction is already open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_connection_run(
    connection: Option<&mut asyncpool_connection>,
    job: Option<&mut asyncpool_job>,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            let outcome = require(connection, "connection")?
                .0
                .run(&mut require(job, "job")?.0)?;
            Ok(into_handle(Cursor::new(outcome)))
        })
    }
}

/// Returns the connection to the pool and frees the handle. An open transaction is rolled back and
/// session state is reset; the call waits for the server only if there is something to reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_connection_return(connection: *mut asyncpool_connection) {
    unsafe { free_handle(connection) }
}
