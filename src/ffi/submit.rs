//! Submitting and cancelling queued jobs.

use std::ffi::{c_char, c_void};

use super::{
    call::*,
    job::{self, asyncpool_job},
    poll::{Callback, create_callback_sink},
    pool::{asyncpool, validate_pool},
    types::*,
};
use crate::{
    error::{Error, Result},
    pool::Sink,
};

pub(super) unsafe fn submit(
    pool: &asyncpool,
    job: Option<&mut asyncpool_job>,
    sink: Sink,
    id: *mut u64,
) -> Result<u64> {
    let job_id = pool.core.submit(&mut require(job, "job")?.0, sink)?;
    unsafe { write_optional_output(id, job_id) };
    Ok(job_id)
}

/// Queues one statement and returns immediately; never waits for the server.
///
/// `params` fill the `?` placeholders of a server-side prepared statement; without parameters,
/// `params` may be NULL and the text protocol is used. `callback` runs in pool_poll(), after the
/// job's writes are committed. If it is NULL, a failure is logged and passed to the
/// pool_on_failure() callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_async_query(
    pool: *mut asyncpool,
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    return_status(|| {
        let pool = unsafe { validate_pool(pool) }?;
        let submit = |job: &mut _| {
            pool.core
                .submit(job, create_callback_sink(callback, user_data))
        };
        unsafe {
            job::with_single_statement(
                sql,
                params,
                param_count,
                pool.core.max_statement_bytes(),
                submit,
            )?
        };
        Ok(())
    })
}

/// Like pool_async_query(), for a job. An accepted job is cleared, as by pool_job_clear(); a
/// rejected job is unchanged. In both cases the caller still owns it, and may reuse or free it.
///
/// `id` may be NULL; it receives the job's id for pool_cancel(), which is never 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_submit(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    callback: asyncpool_callback,
    user_data: *mut c_void,
    id: *mut u64,
) -> asyncpool_status {
    return_status(|| unsafe {
        submit(
            validate_pool(pool)?,
            job,
            create_callback_sink(callback, user_data),
            id,
        )
        .map(drop)
    })
}

/// Like pool_submit(), on behalf of `owner`: any non-zero number that identifies, for example, a
/// player or a script.
///
/// If the job is accepted, `release` (which may be NULL) is called with `user_data` exactly once:
/// after the callback has run, or in pool_drop_owner().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_submit_owned(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    owner: u64,
    callback: asyncpool_callback,
    user_data: *mut c_void,
    release: asyncpool_release,
    id: *mut u64,
) -> asyncpool_status {
    return_status(|| {
        let pool = unsafe { validate_pool(pool) }?;
        if owner == 0 {
            return Err(Error::argument("owner is 0"));
        }
        let callback = Callback::new(callback, user_data, release);
        pool.dispatcher
            .register_callback(owner, callback, |sink| unsafe {
                submit(pool, job, sink, id)
            })
    })
}

/// Removes the owner's callbacks that have not started, releases their `user_data` on the calling
/// thread, and returns their count. Its reads are withdrawn, as by pool_withdraw_read(), and its
/// interactive transactions are rolled back. Its other jobs still run; failures are logged and
/// passed to the pool_on_failure() callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_drop_owner(pool: *mut asyncpool, owner: u64) -> usize {
    return_value_or(0, || {
        let pool = unsafe { validate_pool(pool) }?;
        let job_ids = pool.dispatcher.drop_owner(owner);
        job_ids
            .iter()
            .for_each(|id| _ = pool.core.withdraw_read(*id));
        pool.core.abort_owned_transactions(owner);
        Ok(job_ids.len())
    })
}

/// Like pool_submit(), for hosts that cannot accept callbacks: pool_pull() returns the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_submit_pull(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    user_data: u64,
    id: *mut u64,
) -> asyncpool_status {
    return_status(|| unsafe {
        submit(validate_pool(pool)?, job, Sink::Pull(user_data), id).map(drop)
    })
}

/// Cancels a job, which then completes with ASYNCPOOL_ERR_CANCELLED, and returns whether it did.
/// Never blocks.
///
/// A job that only reads can be cancelled until it has finished. If the server is still busy with
/// it 50 ms later, the worker reconnects, which stops it. A job of an interactive transaction can be
/// cancelled, with that transaction, until the job with the COMMIT runs. Any other job can be
/// cancelled until a worker takes it, unless a long queue keeps it only in the journal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_cancel(pool: *mut asyncpool, id: u64) -> bool {
    return_value_or(false, || {
        Ok(unsafe { validate_pool(pool) }?.core.cancel(id))
    })
}

/// For a binding that tracks owners itself. If the job is an unfinished read outside a transaction,
/// stops it as pool_cancel() does and returns true. Such a job never completes, and is not logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_withdraw_read(pool: *mut asyncpool, id: u64) -> bool {
    return_value_or(false, || {
        Ok(unsafe { validate_pool(pool) }?.core.withdraw_read(id))
    })
}

/// Sets the callback for unhandled failures: failed jobs without a callback, of a dropped owner or
/// of a freed future, including those that fail at the timeout of pool_close(). It runs in
/// pool_poll(), and can get the job from result_job() to store or resubmit it. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_on_failure(
    pool: *mut asyncpool,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    return_status(|| {
        unsafe { validate_pool(pool) }?
            .core
            .completions()
            .set_failure_sink(create_callback_sink(callback, user_data));
        Ok(())
    })
}

/// Like pool_on_failure(), for hosts that pull: pool_pull() returns such jobs with this
/// `user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_pull_failures(
    pool: *mut asyncpool,
    user_data: u64,
) -> asyncpool_status {
    return_status(|| {
        unsafe { validate_pool(pool) }?
            .core
            .completions()
            .set_failure_sink(Sink::Pull(user_data));
        Ok(())
    })
}
