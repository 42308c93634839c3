//! `asyncpool_future`.

use super::{
    call::*,
    job::asyncpool_job,
    pool::{asyncpool, validate_pool},
    result::into_handle,
    submit::submit,
    types::*,
};
use crate::{pool::Future, result::Cursor};

/// A handle to one queued job, for hosts that check each job from the thread that owns it. It does
/// not require pool_poll().
pub struct asyncpool_future(Future);

/// Like pool_submit(), but delivers the result to a future. Free it with pool_future_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_submit_future(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    future: *mut *mut asyncpool_future,
    id: *mut u64,
) -> asyncpool_status {
    unsafe {
        return_handle(future, || {
            let (created, sink) = Future::new();
            submit(validate_pool(pool)?, job, sink, id)?;
            Ok(box_handle(asyncpool_future(created)))
        })
    }
}

/// Whether the job has completed. Costs one atomic load.
#[unsafe(no_mangle)]
pub extern "C" fn pool_future_ready(future: Option<&asyncpool_future>) -> bool {
    return_value_or(false, || Ok(require(future, "future")?.0.is_ready()))
}

/// Blocks until the job has completed, or returns ASYNCPOOL_ERR_TIMEOUT.
#[unsafe(no_mangle)]
pub extern "C" fn pool_future_wait(
    future: Option<&asyncpool_future>,
    timeout_ms: u32,
) -> asyncpool_status {
    return_status(|| {
        require(future, "future")?
            .0
            .wait(to_optional_timeout(timeout_ms))
    })
}

/// Takes the result, once; free it with result_free(). Never blocks: until the job has completed
/// it returns ASYNCPOOL_ERR_NOT_READY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_future_take(
    future: Option<&asyncpool_future>,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            Ok(into_handle(Cursor::new(
                require(future, "future")?.0.take()?,
            )))
        })
    }
}

/// Frees the future without blocking. The job still runs; a failure that was not taken is logged
/// and passed to the pool_on_failure() callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_future_free(future: *mut asyncpool_future) {
    unsafe { free_handle(future) }
}
