//! `asyncpool_stream`.

use std::ffi::c_void;

use super::{
    call::*,
    job::asyncpool_job,
    poll::create_callback_sink,
    pool::{asyncpool, validate_pool},
    result::into_handle,
    types::*,
};
use crate::{
    observe::reject_in_log_hook,
    pool::{Future, Sink, Stream},
    result::Cursor,
};

/// A pool_stream() that runs on a thread of its own, and delivers one result for each request. A
/// result with a result set is a chunk of rows. The last result has none, and its status tells
/// whether the rows were complete. Closing the pool ends the stream with ASYNCPOOL_ERR_CLOSED.
pub struct asyncpool_stream(Stream);

/// Starts the job's one statement, without waiting for the server. Like a blocking call, it uses a
/// separate connection and is not ordered with queued jobs. An accepted job is cleared. Free the
/// stream with pool_stream_free(). It may outlive the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_open_stream(
    pool: *mut asyncpool,
    job: Option<&mut asyncpool_job>,
    stream: *mut *mut asyncpool_stream,
) -> asyncpool_status {
    unsafe {
        return_handle(stream, || {
            let opened = (validate_pool(pool)?.core).open_stream(&mut require(job, "job")?.0)?;
            Ok(box_handle(asyncpool_stream(opened)))
        })
    }
}

/// Requests the next result, which pool_poll() passes to `callback`. Only one request may be
/// pending. The server disconnects if there is none for longer than its net_write_timeout.
#[unsafe(no_mangle)]
pub extern "C" fn pool_stream_request(
    stream: Option<&asyncpool_stream>,
    callback: asyncpool_callback,
    user_data: *mut c_void,
) -> asyncpool_status {
    return_status(|| {
        require(callback, "callback")?;
        (require(stream, "stream")?.0).request_chunk(create_callback_sink(callback, user_data))
    })
}

/// Like pool_stream_request(), but pool_pull() returns the result.
#[unsafe(no_mangle)]
pub extern "C" fn pool_stream_request_pull(
    stream: Option<&asyncpool_stream>,
    user_data: u64,
) -> asyncpool_status {
    return_status(|| (require(stream, "stream")?.0).request_chunk(Sink::Pull(user_data)))
}

/// Like pool_stream_request(), but blocks until it has the result. Free that with result_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stream_fetch(
    stream: Option<&asyncpool_stream>,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            reject_in_log_hook("pool_stream_fetch")?;
            let (future, sink) = Future::new();
            require(stream, "stream")?.0.request_chunk(sink)?;
            future.wait(None)?;
            Ok(into_handle(Cursor::new(future.take()?)))
        })
    }
}

/// Stops the statement and frees the stream, without blocking. A pending request completes with
/// ASYNCPOOL_ERR_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stream_free(stream: *mut asyncpool_stream) {
    unsafe { free_handle(stream) }
}
