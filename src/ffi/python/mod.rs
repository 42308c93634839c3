//! Exports that only the Python package uses. They are not part of the public API: `build.rs`
//! generates a separate, private header from this module.

mod connection;
mod statements;

use std::{
    ffi::c_char,
    ptr,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use super::{
    call::*,
    job::asyncpool_job,
    pool::{asyncpool, validate_pool},
    result::get_cursor,
    types::*,
    value::to_c_type,
};
use crate::{
    error::Error,
    job::Job,
    result::{Columns, Outcome, Pickler, Reply, RowOffset},
};

/// Results in Python's pickle format. Free the data with result_pickle_free().
#[repr(C)]
pub struct asyncpool_pickle {
    pub data: *const c_char,
    pub length: usize,
}

/// Like pool_pull(), but writes up to `capacity` completed jobs as one pickle, in the format that
/// result_pickle() describes. If there are none, the pickle's length is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_pull_pickled(
    pool: *mut asyncpool,
    capacity: usize,
    pickle: *mut asyncpool_pickle,
) -> asyncpool_status {
    return_status(|| {
        unsafe { write_output(pickle, EMPTY, "pickle")? };
        let pool = unsafe { validate_pool(pool) }?;
        pool.core.record_polling_thread();
        let completions = pool.core.completions();
        let mut pulled = completions.take_pulled().take(capacity).peekable();
        if pulled.peek().is_some() {
            let bytes = Pickler::pickle(|pickler| {
                pickler.list(pulled, |pickler, (user_data, delivery)| {
                    write_outcome(pickler, user_data, &delivery.into_outcome());
                });
            });
            unsafe { pickle.write(into_c_pickle(bytes)) };
        }
        completions.reset_notifier();
        Ok(())
    })
}

/// Writes a complete result for Python's pickle.loads(), as a list of one job:
///
/// ```text
/// job:       (user_data or 0, failure or None, (statement, ...), previewed)
/// statement: (affected_rows, insert_id, warning_count, columns or None, [row, ...],
///             ((columns, [row, ...]) for each additional result set))
/// columns:   a pickle of [(kind, then the other members of asyncpool_column), ...]
/// failure:   (error, failed statement or None, [error or None for each statement],
///             (transaction, binary, key, second_key, label,
///              [(sql, [parameter, ...], expected rows or None), ...]) or None)
/// error:     (status, message, errno, sqlstate)
/// ```
///
/// The first statement omits its first `previewed` rows, which pool_preview_pickled() has returned.
/// Rows are tuples of the values that docs/python.md lists. The pickle references no classes except
/// decimal.Decimal and datetime's date, datetime and timedelta, whatever the server sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_pickle(
    result: *const asyncpool_result,
    pickle: *mut asyncpool_pickle,
) -> asyncpool_status {
    return_status(|| {
        unsafe { write_output(pickle, EMPTY, "pickle")? };
        let bytes = pickle_outcome(unsafe { get_cursor(result)? }.outcome());
        unsafe { pickle.write(into_c_pickle(bytes)) };
        Ok(())
    })
}

/// Writes the rows of large results that arrived since the last call, so that Python can build them
/// while the server is still sending; if there are none, the pickle's length is 0. The format is
/// `[(user_data or 0, first, [row, ...]), ...]`, where the rows replace all rows from index `first`
/// on. Only the first result set of a job's first statement is previewed.
///
/// With a `job`, call it from another thread, for the blocking call that is running that job. With
/// NULL it covers the jobs of pool_submit_pull(), whose new rows from then on also wake
/// pool_wait().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_preview_pickled(
    pool: *mut asyncpool,
    job: *const asyncpool_job,
    pickle: *mut asyncpool_pickle,
) -> asyncpool_status {
    return_status(|| {
        unsafe { write_output(pickle, EMPTY, "pickle")? };
        let parts = unsafe { validate_pool(pool) }?.core.previews(job.addr());
        if !parts.is_empty() {
            let bytes = Pickler::pickle(|pickler| {
                pickler.list(parts, |pickler, part| {
                    pickler.tuple(|pickler| {
                        pickler.int(part.ticket);
                        pickler.int(part.first as u64);
                        pickler.rows(&part.rows, RowOffset::default());
                    })
                })
            });
            unsafe { pickle.write(into_c_pickle(bytes)) };
        }
        Ok(())
    })
}

/// Frees a pickle's data, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_pickle_free(pickle: *mut asyncpool_pickle) {
    if let Some(pickle) = unsafe { pickle.as_mut() }.filter(|pickle| !pickle.data.is_null()) {
        let bytes =
            ptr::slice_from_raw_parts_mut(pickle.data.cast::<u8>().cast_mut(), pickle.length);
        drop(unsafe { Box::from_raw(bytes) });
        *pickle = EMPTY;
    }
}

/// Ends the spin of every other thread in this function, then spins until another thread calls it
/// or `spin_us` microseconds have passed. Python's main thread and its helper thread use it to
/// avoid sleeping around a short blocking call. It does not synchronize memory.
#[unsafe(no_mangle)]
pub extern "C" fn pool_pass_turn(spin_us: u32) {
    static GENERATION: AtomicU32 = AtomicU32::new(0);
    let deadline = Instant::now() + Duration::from_micros(spin_us.into());
    let generation = GENERATION.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
    while GENERATION.load(Ordering::Relaxed) == generation && Instant::now() < deadline {
        thread::yield_now();
    }
}

const EMPTY: asyncpool_pickle = asyncpool_pickle {
    data: ptr::null(),
    length: 0,
};

fn into_c_pickle(bytes: Vec<u8>) -> asyncpool_pickle {
    asyncpool_pickle {
        length: bytes.len(),
        data: Box::into_raw(bytes.into_boxed_slice()).cast::<c_char>(),
    }
}

fn pickle_outcome(outcome: &Outcome) -> Vec<u8> {
    Pickler::pickle(|pickler| {
        pickler.list([outcome], |pickler, outcome| {
            write_outcome(pickler, 0, outcome)
        });
    })
}

fn write_outcome(pickler: &mut Pickler, user_data: u64, outcome: &Outcome) {
    pickler.tuple(|pickler| {
        pickler.int(user_data);
        pickler.optional(outcome.error.as_ref(), |pickler, error| {
            pickler.tuple(|pickler| write_failure(pickler, error, outcome));
        });
        let first_set = outcome.replies.first().and_then(|reply| reply.sets.first());
        let mut previewed = first_set.map_or_else(RowOffset::default, |set| set.previewed());
        let previewed_row_count = previewed.rows;
        pickler.tuple(|pickler| {
            for reply in &outcome.replies {
                write_statement(pickler, reply, std::mem::take(&mut previewed));
            }
        });
        pickler.int(previewed_row_count as u64);
    });
}

fn write_statement(pickler: &mut Pickler, reply: &Reply, previewed: RowOffset) {
    pickler.tuple(|pickler| {
        pickler.int(reply.summary.affected_rows);
        pickler.int(reply.summary.insert_id);
        pickler.int(reply.summary.warnings);
        // The first set is not wrapped in a tuple, which saves Python two objects per query.
        let first = reply.sets.first();
        pickler.optional(first, |pickler, set| write_columns(pickler, &set.columns));
        match first {
            Some(set) => pickler.rows(set, previewed),
            None => pickler.list(None, |_, ()| {}),
        }
        pickler.tuple_from_iter(reply.sets.iter().skip(1), |pickler, set| {
            pickler.tuple(|pickler| {
                write_columns(pickler, &set.columns);
                pickler.rows(set, RowOffset::default());
            });
        });
    });
}

/// Writes a nested pickle, so that Python builds the columns only on demand.
fn write_columns(pickler: &mut Pickler, columns: &Columns) {
    pickler.shared(columns.id, |pickler| {
        pickler.bytes(&Pickler::pickle(|pickler| {
            pickler.list(&columns.list, |pickler, column| {
                pickler.tuple(|pickler| {
                    pickler.int(to_c_type(column.kind));
                    pickler.text(column.name.as_bytes());
                    pickler.text(column.original_name.as_bytes());
                    pickler.text(column.table.as_bytes());
                    pickler.text(column.original_table.as_bytes());
                    pickler.text(column.database.as_bytes());
                    pickler.int(column.mysql_type as u8);
                    pickler.int(column.flags.bits());
                    pickler.int(column.collation);
                    pickler.int(column.length);
                    pickler.int(column.decimals);
                });
            });
        }));
    });
}

fn write_failure(pickler: &mut Pickler, error: &Error, outcome: &Outcome) {
    write_error(pickler, error);
    pickler.optional(
        outcome.failed_statement().map(|index| index as u64),
        Pickler::int,
    );
    pickler.list(&outcome.replies, |pickler, reply| {
        pickler.optional(reply.error.as_ref(), write_error);
    });
    pickler.optional(outcome.get_resubmittable_job(), write_job);
}

fn write_error(pickler: &mut Pickler, error: &Error) {
    pickler.tuple(|pickler| {
        pickler.int(to_status(error.kind()));
        pickler.text(error.message().as_bytes());
        pickler.int(error.errno());
        pickler.text(error.c_sqlstate().to_bytes());
    });
}

fn write_job(pickler: &mut Pickler, job: &Job) {
    pickler.tuple(|pickler| {
        pickler.int(job.transaction);
        pickler.int(job.binary);
        job.keys.into_iter().for_each(|key| pickler.int(key));
        pickler.text(job.get_label().as_bytes());
        pickler.list(
            job.statements().enumerate(),
            |pickler, (index, statement)| {
                pickler.tuple(|pickler| {
                    pickler.text(statement.sql);
                    pickler.list(statement.params.iter(), Pickler::param);
                    pickler.optional(job.get_expected_row_count(index), Pickler::int);
                });
            },
        );
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spin_ends_at_its_timeout_or_when_another_thread_calls() {
        let start = Instant::now();
        pool_pass_turn(2000);
        assert!(start.elapsed() >= Duration::from_millis(2));

        let spinner = thread::spawn(|| pool_pass_turn(60_000_000));
        while !spinner.is_finished() {
            pool_pass_turn(1000);
            assert!(start.elapsed() < Duration::from_secs(30));
        }
    }
}
