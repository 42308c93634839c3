//! `asyncpool`: opening and closing.

use std::{ffi::c_char, ptr, sync::Arc};

use super::{call::*, options::asyncpool_options, poll::Dispatcher, types::*};
use crate::{
    config::Options,
    error::{Error, ErrorKind, Result},
    pool::Pool,
};

/// A pool: a job queue with worker threads, and additional connections for blocking calls.
pub struct asyncpool {
    pub(super) core: Pool,
    pub(super) dispatcher: Dispatcher,
}

/// Dereferences `pool`; fails if it is NULL or was inherited through fork().
#[inline]
pub(super) unsafe fn validate_pool<'a>(pool: *const asyncpool) -> Result<&'a asyncpool> {
    let pool = require(unsafe { pool.as_ref() }, "pool")?;
    pool.core.process().check()?;
    Ok(pool)
}

/// Like [`validate_pool`], for a call whose callback may use the pool after pool_close() has timed
/// out.
pub(super) unsafe fn retain_pool(pool: *const asyncpool) -> Result<Arc<asyncpool>> {
    unsafe {
        validate_pool(pool)?;
        Arc::increment_strong_count(pool);
        Ok(Arc::from_raw(pool))
    }
}

fn open_pool(options: &Options) -> Result<*mut asyncpool> {
    let pool = Arc::new(asyncpool {
        core: Pool::open(options)?,
        dispatcher: Dispatcher::default(),
    });
    Ok(Arc::into_raw(pool).cast_mut())
}

/// Creates a pool and connects, unless start_offline is set. On failure, pool_last_errno() returns
/// the MySQL error number. Free the pool with pool_close().
///
/// `options` is a URL such as "mysql://user:password@127.0.0.1:3306/game?workers=4", TrinityCore's
/// "host;port;user;password;database", or another format from docs/options.md.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_init(
    options: *const c_char,
    pool: *mut *mut asyncpool,
) -> asyncpool_status {
    unsafe {
        return_handle(pool, || {
            let mut parsed = Options::default();
            parsed.parse(read_text(options, "options")?)?;
            open_pool(&parsed)
        })
    }
}

/// Like pool_init(), from an options object, which the caller still owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_open(
    options: Option<&asyncpool_options>,
    pool: *mut *mut asyncpool,
) -> asyncpool_status {
    unsafe { return_handle(pool, || open_pool(&require(options, "options")?.0)) }
}

/// Drains the queue, runs the remaining callbacks on the calling thread, and frees the pool.
/// Callbacks may still submit jobs. It waits for blocking calls in progress; no other thread may
/// start a call on the pool meanwhile.
///
/// After `timeout_ms` every unfinished job completes with ASYNCPOOL_ERR_CLOSED (it had no effect)
/// or ASYNCPOOL_ERR_UNKNOWN, the pool is still freed, and ASYNCPOOL_ERR_TIMEOUT is returned. Inside
/// a callback the call is rejected with ASYNCPOOL_ERR_MISUSE, and the pool stays open. Unlike the
/// functions that free other handles, it rejects NULL.
///
/// An unfinished write that no callback or future receives stays in the journal for the next pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_close(pool: *mut asyncpool, timeout_ms: u32) -> asyncpool_status {
    return_status(|| {
        let handle = unsafe { validate_pool(pool) }?;
        handle.core.reject_in_stream_callback("pool_close")?;
        let guard = handle.dispatcher.acquire_poll_guard("pool_close")?;
        let shutdown_result = handle.core.shut_down(to_optional_timeout(timeout_ms), &|| {
            guard.run_callbacks(handle, None)
        });
        handle
            .core
            .discard_undelivered(&|| guard.run_callbacks(handle, None));
        drop(guard);
        drop(unsafe { Arc::from_raw(pool) });
        shutdown_result
    })
}

/// Like pool_close(), but does not free the pool. Afterwards the pool rejects new jobs, while
/// pool_pull(), pool_next_log() and the statistics still work, and other threads may keep calling
/// it. Several threads may call this function concurrently; the first timeout to expire ends the
/// wait of all. Call pool_close() afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_shutdown(pool: *mut asyncpool, timeout_ms: u32) -> asyncpool_status {
    return_status(|| {
        let pool = unsafe { validate_pool(pool) }?;
        pool.dispatcher.reject_in_callback("pool_shutdown")?;
        pool.core.reject_in_stream_callback("pool_shutdown")?;
        let poll = || {
            pool.dispatcher
                .acquire_poll_guard("pool_shutdown")
                .map_or(0, |guard| guard.run_callbacks(pool, None))
        };
        pool.core.shut_down(to_optional_timeout(timeout_ms), &poll)
    })
}

/// One non-blocking step of draining the queue, for a host that pulls its results or must keep its
/// event loop running while it closes. Call it on the thread that polls. Between calls, handle
/// everything that pool_pull(), pool_poll() and pool_next_log() deliver; the handlers may still
/// submit jobs. Wait only a few milliseconds between calls, because a successful job without a
/// callback does not wake pool_wait().
///
/// Returns ASYNCPOOL_ERR_NOT_READY while a job is unfinished or a result is undelivered, and logs
/// ASYNCPOOL_EVENT_CLOSE_PROGRESS once a second. Returns ASYNCPOOL_OK when the queue is drained;
/// from then on the queue rejects jobs. Then, or when the host's own timeout expires, call
/// pool_shutdown() or pool_close(). Inside a callback it is rejected with ASYNCPOOL_ERR_MISUSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_advance_close(pool: *mut asyncpool) -> asyncpool_status {
    return_status(|| {
        let pool = unsafe { validate_pool(pool) }?;
        pool.dispatcher.reject_in_callback("pool_advance_close")?;
        pool.core.reject_in_stream_callback("pool_advance_close")?;
        pool.core.advance_close()
    })
}

/// Escapes `input` for use between single quotes in SQL, as mysql_real_escape_string() does, and
/// honours NO_BACKSLASH_ESCAPES. Takes no lock and never waits. Prefer parameters.
///
/// `output` needs a capacity of 2 * length + 1 bytes and is NUL-terminated; `output_length` may be
/// NULL. The call is rejected until the pool has connected once, because the server's sql_mode is
/// unknown before that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_escape(
    pool: *const asyncpool,
    input: *const c_char,
    length: usize,
    output: *mut c_char,
    capacity: usize,
    output_length: *mut usize,
) -> asyncpool_status {
    return_status(|| unsafe {
        let escaped = validate_pool(pool)?
            .core
            .escape(read_bytes(input, length, "input")?)?;
        require(output.as_ref(), "output")?;
        if escaped.len() >= capacity {
            let message = format!(
                "output needs {} bytes, but capacity is {capacity}",
                escaped.len() + 1
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        ptr::copy_nonoverlapping(escaped.as_ptr(), output.cast(), escaped.len());
        output.add(escaped.len()).write(0);
        write_optional_output(output_length, escaped.len());
        Ok(())
    })
}
