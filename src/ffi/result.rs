//! `asyncpool_result`: a job's status, and navigation between its statements and result sets.

use std::{
    ffi::c_char,
    ptr::{self, NonNull},
    sync::atomic::{AtomicU8, Ordering},
};

use super::{call::*, job::asyncpool_job, types::*};
use crate::{
    error::{Error, ErrorKind, Result},
    result::Cursor,
};

/// What an `asyncpool_result` pointer points to.
struct ResultHandle {
    cursor: Cursor,
    /// A bit set. Atomic, because a callback may keep its result and pass it to a thread that frees
    /// it immediately.
    references: AtomicU8,
}

const CALLBACK_REFERENCE: u8 = 1;
const HOST_REFERENCE: u8 = 2;

fn create_handle(cursor: Cursor, reference: u8) -> *mut asyncpool_result {
    box_handle(ResultHandle {
        cursor,
        references: AtomicU8::new(reference),
    })
    .cast()
}

unsafe fn get_references<'a>(result: *mut asyncpool_result) -> Result<&'a AtomicU8> {
    let handle = require(NonNull::new(result.cast::<ResultHandle>()), "result")?.as_ptr();
    Ok(unsafe { &(*handle).references })
}

/// Frees the result if `reference` was the last one.
unsafe fn release_reference(result: *mut asyncpool_result, reference: u8) {
    if unsafe { get_references(result) }
        .is_ok_and(|references| references.fetch_and(!reference, Ordering::AcqRel) == reference)
    {
        unsafe { free_handle(result.cast::<ResultHandle>()) };
    }
}

/// Creates a result that the host owns.
pub(super) fn into_handle(cursor: Cursor) -> *mut asyncpool_result {
    create_handle(cursor, HOST_REFERENCE)
}

/// Passes `callback` a result that is freed when it returns, unless it calls `result_keep`.
pub(super) fn with_borrowed_result<T>(
    cursor: Cursor,
    callback: impl FnOnce(*mut asyncpool_result) -> T,
) -> T {
    let result = create_handle(cursor, CALLBACK_REFERENCE);
    let value = callback(result);
    unsafe { release_reference(result, CALLBACK_REFERENCE) };
    value
}

#[inline(always)]
pub(super) unsafe fn get_cursor<'a>(result: *const asyncpool_result) -> Result<&'a Cursor> {
    Ok(&require(unsafe { result.cast::<ResultHandle>().as_ref() }, "result")?.cursor)
}

#[inline(always)]
pub(super) unsafe fn get_cursor_mut<'a>(result: *mut asyncpool_result) -> Result<&'a mut Cursor> {
    let handle = require(NonNull::new(result.cast::<ResultHandle>()), "result")?.as_ptr();
    Ok(unsafe { &mut (*handle).cursor })
}

/// The job's status: OK, or the status of its first failed statement. After
/// result_seek_statement(), this and the next three functions refer to the current statement only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_status(result: *const asyncpool_result) -> asyncpool_status {
    return_value_or(ASYNCPOOL_ERR_ARGUMENT, || {
        Ok(error_to_status(unsafe { get_cursor(result)? }.error()))
    })
}

/// The MySQL error number, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_errno(result: *const asyncpool_result) -> u32 {
    return_value_or(0, || {
        Ok(unsafe { get_cursor(result)? }
            .error()
            .map_or(0, |error| error.errno().into()))
    })
}

/// The error message, or "". Never NULL; valid as long as the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_error(result: *const asyncpool_result) -> *const c_char {
    return_value_or(c"".as_ptr(), || {
        Ok(unsafe { get_cursor(result)? }
            .error()
            .map_or(c"", Error::c_message)
            .as_ptr())
    })
}

/// The five-character SQLSTATE; "00000" on success. Never NULL; valid as long as the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_sqlstate(result: *const asyncpool_result) -> *const c_char {
    return_value_or(c"HY000".as_ptr(), || {
        Ok(unsafe { get_cursor(result)? }
            .error()
            .map_or(c"00000", Error::c_sqlstate)
            .as_ptr())
    })
}

/// The number of rows that the current statement changed; 0 if it failed or was rolled back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_affected_rows(result: *const asyncpool_result) -> u64 {
    return_value_or(0, || {
        Ok(unsafe { get_cursor(result)? }.summary().affected_rows)
    })
}

/// The AUTO_INCREMENT value of the current statement's first row, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_insert_id(result: *const asyncpool_result) -> u64 {
    return_value_or(0, || Ok(unsafe { get_cursor(result)? }.summary().insert_id))
}

/// The number of warnings of the current statement.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_warning_count(result: *const asyncpool_result) -> u32 {
    return_value_or(0, || {
        Ok(unsafe { get_cursor(result)? }.summary().warnings.into())
    })
}

/// The number of statements in the job. A result is initially positioned on the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_statement_count(result: *const asyncpool_result) -> usize {
    return_value_or(0, || {
        Ok(unsafe { get_cursor(result)? }.outcome().replies.len())
    })
}

/// The index of the first failed statement, or -1 if none failed. It is also -1 when a transaction
/// failed as a whole: at COMMIT, at close, or through connection loss.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_failed_statement(result: *const asyncpool_result) -> i64 {
    return_value_or(-1, || {
        Ok(unsafe { get_cursor(result)? }
            .outcome()
            .failed_statement()
            .map_or(-1, |index| index as i64))
    })
}

/// Moves to the statement at `index`, before the first row of its first result set. Statements may
/// be visited in any order, and seeking the current statement rewinds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_seek_statement(
    result: *mut asyncpool_result,
    index: usize,
) -> asyncpool_status {
    return_status(|| unsafe { get_cursor_mut(result)? }.seek_statement(index))
}

/// The number of result sets of the current statement: 0 for a write, any number for a CALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_set_count(result: *const asyncpool_result) -> usize {
    return_value_or(0, || Ok(unsafe { get_cursor(result)? }.set_count()))
}

/// Moves before the first row of the statement's next result set, or returns false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_next_set(result: *mut asyncpool_result) -> bool {
    return_value_or(false, || Ok(unsafe { get_cursor_mut(result)? }.next_set()))
}

/// Inside a callback, takes ownership of its result until result_free(), and returns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_keep(result: *mut asyncpool_result) -> *mut asyncpool_result {
    return_value_or(ptr::null_mut(), || {
        if unsafe { get_references(result)? }.fetch_or(HOST_REFERENCE, Ordering::AcqRel)
            & HOST_REFERENCE
            != 0
        {
            return Err(Error::new(
                ErrorKind::Misuse,
                "the caller already owns the result",
            ));
        }

        Ok(result)
    })
}

/// Creates another cursor over the same outcome, positioned at its start; no rows are copied. The
/// two may be used on different threads. Free it with result_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_clone(result: *const asyncpool_result) -> *mut asyncpool_result {
    return_value_or(ptr::null_mut(), || {
        Ok(into_handle(unsafe { get_cursor(result)? }.clone_rewound()))
    })
}

/// A copy of the job if it failed, to store or resubmit; otherwise NULL. Free it with
/// pool_job_free(). The copy of a batch also contains the statements that succeeded. The function
/// also returns NULL, and the failure is logged, if the undelivered results exceeded the sum of
/// max_undelivered_bytes and max_queue_bytes. It returns NULL for a job of an interactive
/// transaction, which must not run again by itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_job(result: *const asyncpool_result) -> *mut asyncpool_job {
    return_value_or(ptr::null_mut(), || {
        let job = unsafe { get_cursor(result)? }
            .outcome()
            .get_resubmittable_job();
        Ok(job.map_or(ptr::null_mut(), |job| {
            box_handle(asyncpool_job(job.clone()))
        }))
    })
}

/// Frees a result that the caller owns, on any thread. Has no effect on a borrowed result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_free(result: *mut asyncpool_result) {
    unsafe { release_reference(result, HOST_REFERENCE) }
}
