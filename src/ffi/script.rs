//! SQL scripts.

use std::ffi::c_char;

use super::{call::*, job::asyncpool_job, types::*};
use crate::{job::Param, sql::script::SCRIPT_SQL};

/// Appends a SQL script, such as the contents of a schema file or a dump, which counts as one
/// statement. `length` may be ASYNCPOOL_NUL_TERMINATED. The job must not be a transaction.
///
/// The script runs on one connection, as in the mysql client: with DELIMITER, version comments, a
/// byte-order mark and any line endings. Its rows are discarded, and its counts are summed. It stops
/// at the first error, whose message starts with the line number; the status is
/// ASYNCPOOL_ERR_PARTIAL if an earlier statement may have written.
///
/// This is the same as adding the statement "SOURCE ?" with the script as its parameter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_add_script(
    job: Option<&mut asyncpool_job>,
    script: *const c_char,
    length: usize,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| {
            let script = Param::Blob(unsafe { read_bytes(script, length, "script")? });
            job.add(SCRIPT_SQL, &[script], |param| Ok(*param), true)
        })
    })
}
