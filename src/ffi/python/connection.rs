//! What PEP 249 needs of a checked-out connection.

use std::{ffi::c_void, sync::Arc};

use super::pickle_outcome;
use crate::{
    ffi::{
        blocking::asyncpool_connection,
        call::*,
        job::asyncpool_job,
        pool::{asyncpool, validate_pool},
        result::{into_handle, with_borrowed_result},
        types::*,
    },
    pool::RowStream,
    result::{Cursor, Outcome, Replies, RowSet},
};

/// The output of pool_run_pickled().
#[repr(C)]
pub struct asyncpool_reply {
    /// Written only if the result is too large for `pickle`. The caller then frees it.
    pub result: *mut asyncpool_result,
    /// Whether pool_next_log() has an entry.
    pub has_log_entries: bool,
    pub pickle: [u8; 16384],
}

/// Like pool_checkout(), in the given mode. Unlike `SET autocommit`, it needs no reset of the session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_checkout_with_autocommit(
    pool: *mut asyncpool,
    autocommit: bool,
    connection: *mut *mut asyncpool_connection,
) -> asyncpool_status {
    unsafe {
        return_handle(connection, || {
            let checkout = validate_pool(pool)?
                .core
                .checkout_with_autocommit(autocommit)?;
            Ok(box_handle(asyncpool_connection(checkout)))
        })
    }
}

/// Like pool_connection_run() or, if `connection` is NULL, pool_run(). For a small result it also
/// does the work of result_pickle() and result_free(), since each call from Python is expensive.
///
/// With `is_many`, it merges the rows of an INSERT, and stops at the first error. The result is then
/// that of the last statement that was run, with the affected rows of all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_run_pickled(
    pool: *mut asyncpool,
    connection: Option<&mut asyncpool_connection>,
    job: Option<&mut asyncpool_job>,
    is_many: bool,
    reply: Option<&mut asyncpool_reply>,
) -> asyncpool_status {
    return_status(|| {
        let pool = &unsafe { validate_pool(pool) }?.core;
        let (job, reply) = (&mut require(job, "job")?.0, require(reply, "reply")?);
        let outcome = match connection {
            Some(connection) if is_many => connection.0.run_many(job),
            Some(connection) => connection.0.run(job),
            None => pool.run(job),
        }?;
        reply.has_log_entries = pool.completions().log().has_pending();
        let pickle = (outcome.heap_size() <= reply.pickle.len() / 2)
            .then(|| pickle_outcome(&outcome))
            .filter(|pickle| pickle.len() <= reply.pickle.len());
        match pickle {
            Some(pickle) => reply.pickle[..pickle.len()].copy_from_slice(&pickle),
            None => reply.result = into_handle(Cursor::new(outcome)),
        }
        Ok(())
    })
}

/// Like pool_stream(), on this connection, but `result` has the last rows and any further result
/// sets. If `callback` returns false, the session ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_connection_stream(
    connection: Option<&mut asyncpool_connection>,
    job: Option<&mut asyncpool_job>,
    callback: asyncpool_rows_callback,
    user_data: *mut c_void,
    result: *mut *mut asyncpool_result,
) -> asyncpool_status {
    unsafe {
        return_handle(result, || {
            let (connection, job) = (require(connection, "connection")?, require(job, "job")?);
            let callback = require(callback, "callback")?;
            let handle_rows = |rows: Arc<RowSet>| {
                let part = Outcome::from_replies(Replies::from([rows.into()]));
                with_borrowed_result(Cursor::new(part), |rows| callback(rows, user_data))
            };
            let outcome = (connection.0).stream(&mut job.0, &RowStream::new(&handle_rows))?;
            Ok(into_handle(Cursor::new(outcome)))
        })
    }
}
