//! `asyncpool_transaction`.

use std::ffi::{c_char, c_void};

use super::{
    call::*,
    job::{self, asyncpool_job},
    poll::create_callback_sink,
    pool::{asyncpool, validate_pool},
    types::*,
};
use crate::pool::Transaction;

/// An interactive transaction: query, decide, query again, then commit. No call on it waits for the
/// server. Its jobs run in submission order, on a connection of its own, and need not wait for each
/// other's results. They are not recorded in the journal.
///
/// It starts with its first job, after all queued jobs submitted before that have finished. Beyond
/// max_transactions, transactions wait in FIFO order.
///
/// It is rolled back when one of its jobs fails, is cancelled or is rejected; when it is freed or
/// its owner is dropped before COMMIT was submitted; after transaction_idle_timeout; and when the
/// pool closes. Its later jobs are then still accepted, and fail with the status and error number
/// of the cause, except that a ROLLBACK succeeds. So the result of COMMIT alone tells the outcome.
pub struct asyncpool_transaction(Transaction);

/// Creates a transaction. `owner` is 0, or the number for which pool_drop_owner() rolls it back.
/// Free it with pool_transaction_free(). It may outlive the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_begin_transaction(
    pool: *mut asyncpool,
    owner: u64,
    transaction: *mut *mut asyncpool_transaction,
) -> asyncpool_status {
    unsafe {
        return_handle(transaction, || {
            let created = validate_pool(pool)?.core.begin_transaction(owner)?;
            Ok(box_handle(asyncpool_transaction(created)))
        })
    }
}

/// Like pool_async_query(), inside the transaction. BEGIN, DDL, LOCK TABLES and scripts fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_transaction_query(
    transaction: Option<&asyncpool_transaction>,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    return_status(|| {
        let transaction = &require(transaction, "transaction")?.0;
        let submit =
            |job: &mut _| transaction.submit(job, create_callback_sink(callback, user_data));
        let max_bytes = transaction.get_max_statement_bytes();
        unsafe { job::with_single_statement(sql, params, param_count, max_bytes, submit) }
            .inspect_err(|error| transaction.record_rejection(error))?;
        Ok(())
    })
}

/// Submits the statement COMMIT. If its reply is lost, the marker table resolves the outcome.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_transaction_commit(
    transaction: Option<&asyncpool_transaction>,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    let (sql, params) = (c"COMMIT".as_ptr(), std::ptr::null());
    unsafe { pool_transaction_query(transaction, sql, params, 0, callback, user_data) }
}

/// Submits the statement ROLLBACK, for a caller that needs to know when the locks are released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_transaction_rollback(
    transaction: Option<&asyncpool_transaction>,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    let (sql, params) = (c"ROLLBACK".as_ptr(), std::ptr::null());
    unsafe { pool_transaction_query(transaction, sql, params, 0, callback, user_data) }
}

/// Makes the job part of the transaction. Submit it with pool_submit(), pool_submit_owned(),
/// pool_submit_future() or pool_submit_pull(); blocking calls reject it. Its keys are ignored. If its
/// last statement is "COMMIT" or "ROLLBACK", it ends the transaction.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_set_transaction(
    job: Option<&mut asyncpool_job>,
    transaction: Option<&asyncpool_transaction>,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| {
            job.open_transaction_id = require(transaction, "transaction")?.0.get_id();
            Ok(())
        })
    })
}

/// Call after one of the transaction's jobs has failed. If it returns true, the transaction had no
/// effect and is now empty: run its body again from the first statement. The pool applies the
/// backoff. Jobs that were submitted before this call still fail.
///
/// It returns true after a deadlock, for up to retry_timeout, and after a lost connection, up to 24
/// times. It returns false for any other cause, and if the transaction has not failed.
#[unsafe(no_mangle)]
pub extern "C" fn pool_transaction_restart(transaction: Option<&asyncpool_transaction>) -> bool {
    return_value_or(false, || require(transaction, "transaction")?.0.restart())
}

/// Frees the handle without blocking. If COMMIT or ROLLBACK has been submitted, the transaction's
/// jobs still run. Otherwise it is rolled back, and they fail with ASYNCPOOL_ERR_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_transaction_free(transaction: *mut asyncpool_transaction) {
    unsafe { free_handle(transaction) }
}
