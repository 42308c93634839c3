//! Code shared by all exported functions: catching panics, reporting errors and validating
//! pointers.

use std::{
    cell::RefCell,
    ffi::{CStr, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
    sync::LazyLock,
    time::{Duration, Instant},
};

use super::types::*;
use crate::error::{Error, ErrorKind, Result};

thread_local! {
    static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// The error message of this thread's last rejected call, or "" if there was none. Never NULL. The
/// string is valid until the thread's next rejected call.
#[unsafe(no_mangle)]
pub extern "C" fn pool_last_error() -> *const c_char {
    read_last_error(|error| error.c_message().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The MySQL error number behind pool_last_error(), such as 1045 for a wrong password or 2003
/// for a refused connection; 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn pool_last_errno() -> u32 {
    read_last_error(|error| error.errno().into()).unwrap_or(0)
}

/// The name of a status, such as "timeout", as a static string. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pool_status_name(status: asyncpool_status) -> *const c_char {
    let kind = ErrorKind::ALL
        .iter()
        .find(|kind| to_status(**kind) == status);
    match kind {
        Some(kind) => kind.name().as_ptr(),
        None if status == ASYNCPOOL_OK => c"ok".as_ptr(),
        None => c"no such status".as_ptr(),
    }
}

/// The library's version, as a static string "major.minor.patch".
#[unsafe(no_mangle)]
pub extern "C" fn pool_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A monotonic clock in microseconds, for bindings whose language has none.
#[unsafe(no_mangle)]
pub extern "C" fn pool_clock_us() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

fn read_last_error<T>(read: impl FnOnce(&Error) -> T) -> Option<T> {
    // `try_with`, because the host may call the library from a thread-local destructor.
    LAST_ERROR
        .try_with(|last| last.borrow().as_ref().map(read))
        .ok()?
}

#[cold]
fn set_last_error(error: Error) -> asyncpool_status {
    let status = to_status(error.kind());
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
    status
}

#[inline(always)]
fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

/// Runs the body of an export that returns a status.
#[inline(always)]
pub(super) fn return_status(body: impl FnOnce() -> Result<()>) -> asyncpool_status {
    catch_panic(body).map_or_else(set_last_error, |()| ASYNCPOOL_OK)
}

/// Runs the body of an export that returns a value; returns `fallback` on failure.
#[inline(always)]
pub(super) fn return_value_or<T>(fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    catch_panic(body).unwrap_or_else(|error| {
        set_last_error(error);
        fallback
    })
}

/// Runs the body of an export that creates a handle.
pub(super) unsafe fn return_handle<T>(
    out: *mut *mut T,
    body: impl FnOnce() -> Result<*mut T>,
) -> asyncpool_status {
    return_status(|| {
        unsafe { write_output(out, ptr::null_mut(), "the out-pointer")? };
        unsafe { out.write(body()?) };
        Ok(())
    })
}

pub(super) fn box_handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Frees a handle created by [`box_handle`].
pub(super) unsafe fn free_handle<T>(handle: *mut T) {
    return_value_or((), || {
        if !handle.is_null() {
            drop(unsafe { Box::from_raw(handle) });
        }
        Ok(())
    });
}

#[cold]
fn make_null_argument_error(name: &str) -> Error {
    Error::argument(format!("{name} is NULL"))
}

#[inline(always)]
pub(super) fn require<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| make_null_argument_error(name))
}

#[inline(always)]
pub(super) unsafe fn write_output<T>(out: *mut T, value: T, name: &str) -> Result<()> {
    if out.is_null() {
        return Err(make_null_argument_error(name));
    }
    unsafe { out.write(value) };
    Ok(())
}

#[inline(always)]
pub(super) unsafe fn write_optional_output<T>(out: *mut T, value: T) {
    if !out.is_null() {
        unsafe { out.write(value) };
    }
}

/// An array from C, which may be NULL when it is empty.
pub(super) unsafe fn read_array<'a, T>(
    pointer: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T]> {
    if count == 0 {
        Ok(&[])
    } else if pointer.is_null() {
        Err(make_null_argument_error(name))
    } else if count > isize::MAX as usize / size_of::<T>() {
        Err(Error::argument(format!(
            "{name} has an invalid length ({count})"
        )))
    } else {
        Ok(unsafe { slice::from_raw_parts(pointer, count) })
    }
}

/// The header's ASYNCPOOL_NUL_TERMINATED.
pub(super) const NUL_TERMINATED: usize = usize::MAX;

pub(super) unsafe fn read_bytes<'a>(
    pointer: *const c_char,
    length: usize,
    name: &str,
) -> Result<&'a [u8]> {
    if length == NUL_TERMINATED && !pointer.is_null() {
        Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
    } else {
        unsafe { read_array(pointer.cast(), length, name) }
    }
}

pub(super) unsafe fn read_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    str::from_utf8(unsafe { read_bytes(pointer, NUL_TERMINATED, name)? })
        .map_err(|_| Error::argument(format!("{name} is not valid UTF-8")))
}

pub(super) fn to_status(kind: ErrorKind) -> asyncpool_status {
    match kind {
        ErrorKind::Argument => ASYNCPOOL_ERR_ARGUMENT,
        ErrorKind::Option => ASYNCPOOL_ERR_OPTION,
        ErrorKind::Connection => ASYNCPOOL_ERR_CONNECTION,
        ErrorKind::Sql => ASYNCPOOL_ERR_SQL,
        ErrorKind::Full => ASYNCPOOL_ERR_FULL,
        ErrorKind::TooLarge => ASYNCPOOL_ERR_TOO_LARGE,
        ErrorKind::Timeout => ASYNCPOOL_ERR_TIMEOUT,
        ErrorKind::Closed => ASYNCPOOL_ERR_CLOSED,
        ErrorKind::Unknown => ASYNCPOOL_ERR_UNKNOWN,
        ErrorKind::Partial => ASYNCPOOL_ERR_PARTIAL,
        ErrorKind::Cancelled => ASYNCPOOL_ERR_CANCELLED,
        ErrorKind::RolledBack => ASYNCPOOL_ERR_ROLLED_BACK,
        ErrorKind::Misuse => ASYNCPOOL_ERR_MISUSE,
        ErrorKind::Forked => ASYNCPOOL_ERR_FORKED,
        ErrorKind::Internal => ASYNCPOOL_ERR_INTERNAL,
        ErrorKind::Null => ASYNCPOOL_ERR_NULL,
        ErrorKind::Range => ASYNCPOOL_ERR_RANGE,
        ErrorKind::NotReady => ASYNCPOOL_ERR_NOT_READY,
        ErrorKind::RowCount => ASYNCPOOL_ERR_ROW_COUNT,
    }
}

pub(super) fn error_to_status(error: Option<&Error>) -> asyncpool_status {
    error.map_or(ASYNCPOOL_OK, |error| to_status(error.kind()))
}

pub(super) fn to_optional_timeout(timeout_ms: u32) -> Option<Duration> {
    (timeout_ms != 0).then(|| Duration::from_millis(timeout_ms.into()))
}
