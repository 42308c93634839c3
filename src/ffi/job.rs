//! `asyncpool_job` and `asyncpool_statement`.

use std::{cell::Cell, ffi::c_char};

use twox_hash::XxHash64;

use super::{
    call::*,
    parameters,
    pool::{asyncpool, validate_pool},
    types::*,
    value,
};
use crate::{
    error::{Error, Result},
    job::Job,
    sql::{analysis::count_placeholders, parameters::replace_names},
};

/// One or more statements that complete together: a single query, a batch or a transaction. It is
/// only a list in memory until it is submitted or run, which clears it for reuse.
pub struct asyncpool_job(pub(super) Job);

// pool_interrupt() finds a running job by the address of its handle.
const _: () = assert!(std::mem::offset_of!(asyncpool_job, 0) == 0);

/// SQL that the server has validated, for use in any job and on any connection.
pub struct asyncpool_statement {
    sql: Box<[u8]>,
    param_count: usize,
}

/// Adds a statement from C's arguments.
pub(super) unsafe fn add_statement(
    job: &mut Job,
    sql: &[u8],
    params: *const asyncpool_value,
    param_count: usize,
    prepared: bool,
) -> Result<()> {
    let params = unsafe { read_array(params, param_count, "params")? };
    if parameters::needs_expansion(params) {
        return unsafe { parameters::add_expanded_statement(job, sql, params, prepared) };
    }
    job.add(
        sql,
        params,
        #[inline(always)]
        |param| unsafe { value::to_param(param) },
        prepared,
    )
}

/// Builds a job from one NUL-terminated statement and passes it to `use_job`.
#[inline]
pub(super) unsafe fn with_single_statement<T>(
    sql: *const c_char,
    params: *const asyncpool_value,
    param_count: usize,
    max_statement_bytes: usize,
    use_job: impl FnOnce(&mut Job) -> Result<T>,
) -> Result<T> {
    thread_local! {
        /// An empty job that keeps the buffers which the queue returned at the last submission.
        static CACHED_JOB: Cell<Job> = Cell::default();
    }
    let mut job = CACHED_JOB.try_with(Cell::take).unwrap_or_default();
    job.max_statement_bytes = Some(max_statement_bytes);
    unsafe {
        add_statement(
            &mut job,
            read_bytes(sql, NUL_TERMINATED, "sql")?,
            params,
            param_count,
            false,
        )?
    };
    let value = use_job(&mut job)?;
    let _ = CACHED_JOB.try_with(|cached| cached.set(job));
    Ok(value)
}

/// Creates an empty job. Free it with pool_job_free().
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_new() -> *mut asyncpool_job {
    box_handle(asyncpool_job(Job::default()))
}

/// Appends a statement. `params` fill its `?` placeholders, and may be NULL if there are none.
/// `sql_length` may be ASYNCPOOL_NUL_TERMINATED.
///
/// After a failure the job is rejected until pool_job_clear(), so that a transaction can never
/// commit with a statement missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_add(
    job: Option<&mut asyncpool_job>,
    sql: *const c_char,
    sql_length: usize,
    params: *const asyncpool_value,
    param_count: usize,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| unsafe {
            add_statement(
                job,
                read_bytes(sql, sql_length, "sql")?,
                params,
                param_count,
                false,
            )
        })
    })
}

/// Like pool_job_add(), for a registered statement. A wrong parameter count is rejected
/// immediately.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_add_statement(
    job: Option<&mut asyncpool_job>,
    statement: Option<&asyncpool_statement>,
    params: *const asyncpool_value,
    param_count: usize,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| {
            let statement = require(statement, "statement")?;
            let values = unsafe { read_array(params, param_count, "params")? };
            if statement.param_count != param_count && !parameters::needs_expansion(values) {
                return Err(Error::param_count(statement.param_count, param_count));
            }
            unsafe { add_statement(job, &statement.sql, params, param_count, true) }
        })
    })
}

/// Sets the number of rows that the statement added last must return or, if it has no result set,
/// affect (as result_affected_rows() counts them). With any other number it fails with
/// ASYNCPOOL_ERR_ROW_COUNT, and its transaction is rolled back. The job must have
/// ASYNCPOOL_JOB_TRANSACTION, or be part of an interactive transaction.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_expect_rows(
    job: Option<&mut asyncpool_job>,
    row_count: u64,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?
            .0
            .record_build_error(|job| job.expect_rows(row_count))
    })
}

/// The expected row count of the statement at `index`, or -1 if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_get_expected_rows(job: Option<&asyncpool_job>, index: usize) -> i64 {
    return_value_or(-1, || {
        let job = &require(job, "job")?.0;
        job.get_statement(index)?;
        Ok(job
            .get_expected_row_count(index)
            .map_or(-1, u64::cast_signed))
    })
}

/// Sets a label, such as the name of a script, which the job's slow query and failure entries in the
/// log show. Its first 200 bytes are kept. `length` may be ASYNCPOOL_NUL_TERMINATED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_set_label(
    job: Option<&mut asyncpool_job>,
    label: *const c_char,
    length: usize,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?
            .0
            .set_label(unsafe { read_bytes(label, length, "label")? });
        Ok(())
    })
}

/// The job's label in UTF-8, of length 0 if it has none. It is not NUL-terminated, and is valid
/// until the job is modified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_get_label(
    job: Option<&asyncpool_job>,
    length: *mut usize,
) -> *const c_char {
    return_value_or(std::ptr::null(), || {
        let label = require(job, "job")?.0.get_label();
        unsafe { write_output(length, label.len(), "length")? };
        Ok(label.as_ptr().cast())
    })
}

/// Sets the job's flags, a bitwise OR of ASYNCPOOL_JOB_* values.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_set_flags(
    job: Option<&mut asyncpool_job>,
    flags: u32,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| {
            if flags & !(ASYNCPOOL_JOB_TRANSACTION | ASYNCPOOL_JOB_BINARY) != 0 {
                return Err(Error::argument(format!("unknown job flags in {flags:#x}")));
            }
            job.transaction = flags & ASYNCPOOL_JOB_TRANSACTION != 0;
            job.binary = flags & ASYNCPOOL_JOB_BINARY != 0;
            Ok(())
        })
    })
}

/// Sets the ordering keys; 0 means no key. With several workers, jobs that share a key take effect
/// and complete in submission order. With one worker all jobs do. pool_hash_key() converts a string
/// to a key.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_set_keys(
    job: Option<&mut asyncpool_job>,
    key: u64,
    second_key: u64,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.keys = [key, second_key];
        Ok(())
    })
}

/// Converts a string to an ordering key from 1 to 2^53 - 1, which a double represents exactly.
/// `length` may be ASYNCPOOL_NUL_TERMINATED. A collision only orders two jobs that could have run
/// concurrently.
///
/// The result is the same in every process, on every platform and in every release. The decimal
/// form of a number in that range, without sign or leading zeros, converts to that number. Any
/// other string converts to the high 53 bits of its XXH64 hash with seed 0, or to 1 if they are 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_hash_key(data: *const c_char, length: usize) -> u64 {
    const KEY_BITS: u32 = f64::MANTISSA_DIGITS;
    return_value_or(0, || {
        let data = unsafe { read_bytes(data, length, "data")? };
        let number = match data {
            [b'1'..=b'9', ..] => str::from_utf8(data).ok().and_then(|text| text.parse().ok()),
            _ => None,
        };
        Ok(number
            .filter(|number| *number < 1 << KEY_BITS)
            .unwrap_or_else(|| (XxHash64::oneshot(0, data) >> (u64::BITS - KEY_BITS)).max(1)))
    })
}

/// Sets the job's timeout, measured from submission. It covers queueing, any outage and execution,
/// but not a delay caused by a later job that shared its COMMIT. It overrides the options
/// job_timeout and ddl_timeout; 0 restores them.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_set_timeout(
    job: Option<&mut asyncpool_job>,
    timeout_ms: u32,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.timeout = to_optional_timeout(timeout_ms);
        Ok(())
    })
}

/// The number of statements in the job.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_size(job: Option<&asyncpool_job>) -> usize {
    return_value_or(0, || Ok(require(job, "job")?.0.len()))
}

/// The job's ASYNCPOOL_JOB_* flags.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_flags(job: Option<&asyncpool_job>) -> u32 {
    return_value_or(0, || {
        let job = &require(job, "job")?.0;
        Ok(u32::from(job.transaction) * ASYNCPOOL_JOB_TRANSACTION
            + u32::from(job.binary) * ASYNCPOOL_JOB_BINARY)
    })
}

/// The job's first (0) or second (1) key.
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_key(job: Option<&asyncpool_job>, index: usize) -> u64 {
    return_value_or(0, || {
        let key = require(job, "job")?.0.keys.get(index).copied();
        key.ok_or_else(|| Error::out_of_bounds("key", index, 2))
    })
}

/// The SQL of the statement at `index`, for storing a failed job. It is not NUL-terminated, and is
/// valid until the job is modified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_sql(
    job: Option<&asyncpool_job>,
    index: usize,
    length: *mut usize,
) -> *const c_char {
    return_value_or(std::ptr::null(), || {
        let sql = require(job, "job")?.0.get_statement(index)?.sql;
        unsafe { write_output(length, sql.len(), "length")? };
        Ok(sql.as_ptr().cast())
    })
}

/// Copies up to `capacity` parameters of the statement at `index` to `params`, and returns its
/// parameter count. Their data is not NUL-terminated, and is valid until the job is modified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_params(
    job: Option<&asyncpool_job>,
    index: usize,
    params: *mut asyncpool_value,
    capacity: usize,
) -> usize {
    return_value_or(0, || {
        let stored = require(job, "job")?.0.get_statement(index)?.params;
        for (index, param) in stored.iter().take(capacity).enumerate() {
            require(unsafe { params.as_ref() }, "params")?;
            unsafe { params.add(index).write(value::from_param(param)) };
        }
        Ok(stored.len())
    })
}

/// Resets the job to the state after pool_job_new().
#[unsafe(no_mangle)]
pub extern "C" fn pool_job_clear(job: Option<&mut asyncpool_job>) {
    if let Some(job) = job {
        job.0.clear();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_free(job: *mut asyncpool_job) {
    unsafe { free_handle(job) }
}

/// Registers a statement. Blocks while the server validates it: invalid SQL returns
/// ASYNCPOOL_ERR_SQL and sets pool_last_errno(). Each connection prepares it on first use, and
/// again when necessary. `sql_length` may be ASYNCPOOL_NUL_TERMINATED. Free it with
/// pool_statement_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_prepare(
    pool: *mut asyncpool,
    sql: *const c_char,
    sql_length: usize,
    statement: *mut *mut asyncpool_statement,
) -> asyncpool_status {
    unsafe {
        return_handle(statement, || {
            let sql = read_bytes(sql, sql_length, "sql")?;
            let param_count = validate_pool(pool)?
                .core
                .check_statement(&replace_names(sql))?;
            Ok(box_handle(asyncpool_statement {
                sql: sql.into(),
                param_count,
            }))
        })
    }
}

/// Counts the `?` placeholders in `sql` without contacting a server; returns -1 if the count
/// depends on sql_mode or on a version comment. For bindings that report a wrong count at the call
/// site.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_count_placeholders(sql: *const c_char, sql_length: usize) -> i64 {
    return_value_or(-1, || {
        let sql = unsafe { read_bytes(sql, sql_length, "sql")? };
        Ok(count_placeholders(sql).map_or(-1, |count| count as i64))
    })
}

/// The number of `?` and `:name` placeholders.
#[unsafe(no_mangle)]
pub extern "C" fn pool_statement_param_count(statement: Option<&asyncpool_statement>) -> usize {
    return_value_or(0, || Ok(require(statement, "statement")?.param_count))
}

/// Frees the statement. Jobs that contain it are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_statement_free(statement: *mut asyncpool_statement) {
    unsafe { free_handle(statement) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These values must never change. The hashes are from the reference implementation of XXH64.
    #[test]
    fn string_keys_have_fixed_values() {
        for (text, expected) in [
            ("7", 7),
            ("9007199254740991", (1 << 53) - 1),
            ("", 8_418_803_346_717_469),
            ("Ada", 4_619_822_508_347_499),
            ("0", 3_490_446_387_071_125),
            ("007", 6_249_398_788_839_327),
            ("+7", 5_135_538_662_231_238),
            ("9007199254740992", 4_128_236_720_120_562),
            (
                "guild:guild:guild:guild:guild:guild:guild:guild:",
                1_416_107_352_791_548,
            ),
        ] {
            let key = unsafe { pool_hash_key(text.as_ptr().cast(), text.len()) };
            assert_eq!(key, expected, "{text:?}");
        }
    }
}
