//! Monitoring a pool: its state, log and statistics.

use std::{
    cell::RefCell,
    ffi::{CString, c_char, c_void},
    ptr,
    sync::Arc,
};

use super::{
    call::*,
    pool::{asyncpool, validate_pool},
    types::*,
};
use crate::{
    error::{Error, c_string},
    observe::{Counter, Event, Level, LogEntry, LogHook, PoolState, Ranking, Snapshot},
};

/// The availability of the server. Each change is also logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_state(pool: *const asyncpool) -> asyncpool_state {
    return_value_or(ASYNCPOOL_STATE_CLOSED, || {
        Ok(match unsafe { validate_pool(pool) }?.core.state() {
            PoolState::Up => ASYNCPOOL_STATE_UP,
            PoolState::Down => ASYNCPOOL_STATE_DOWN,
            PoolState::ReadOnly => ASYNCPOOL_STATE_READ_ONLY,
            PoolState::Closed => ASYNCPOOL_STATE_CLOSED,
        })
    })
}

/// Sets the log callback; NULL removes it. `flags` is a bitwise OR of ASYNCPOOL_LOG_ANY_THREAD and
/// ASYNCPOOL_LOG_ALL_FAILURES.
///
/// The library prints nothing itself: entries are buffered until a callback or pool_next_log()
/// takes them, so none from pool_init() is missed. Beyond 10,000 buffered entries, new ones are
/// only counted.
///
/// After this function or pool_close() returns, the previous callback is not running on any other
/// thread. For that reason the call is rejected inside a log callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_log(
    pool: *mut asyncpool,
    callback: asyncpool_log_callback,
    user_data: *mut c_void,
    flags: u32,
) -> asyncpool_status {
    return_status(|| {
        if flags & !(ASYNCPOOL_LOG_ANY_THREAD | ASYNCPOOL_LOG_ALL_FAILURES) != 0 {
            return Err(Error::argument(format!("unknown log flags in {flags:#x}")));
        }
        let user_data = user_data as usize;
        let hook = callback.map(|callback| LogHook {
            any_thread: flags & ASYNCPOOL_LOG_ANY_THREAD != 0,
            call: Arc::new(move |entry| {
                let message = c_string(&entry.message);
                unsafe { callback(&to_c_log_entry(entry, &message), user_data as *mut c_void) }
            }),
        });
        let completions = unsafe { validate_pool(pool) }?.core.completions();
        completions.set_log_all_failures(flags & ASYNCPOOL_LOG_ALL_FAILURES != 0);
        completions.log().set_hook(hook)
    })
}

/// Takes the oldest buffered log entry, or returns false. Its message is valid until this thread's
/// next call of this function. After the first call, a buffered entry makes pool_fd() readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_next_log(
    pool: *mut asyncpool,
    entry: *mut asyncpool_log_entry,
) -> bool {
    thread_local! {
        static MESSAGE: RefCell<CString> = RefCell::default();
    }
    return_value_or(false, || {
        let completions = unsafe { validate_pool(pool) }?.core.completions();
        require(unsafe { entry.as_ref() }, "entry")?;
        let Some(next) = completions.log().pull() else {
            completions.reset_notifier();
            return Ok(false);
        };
        let written = MESSAGE.try_with(|message| {
            message.replace(c_string(&next.message));
            unsafe { entry.write(to_c_log_entry(&next, &message.borrow())) };
        });
        Ok(written.is_ok())
    })
}

fn to_c_log_entry(entry: &LogEntry, message: &CString) -> asyncpool_log_entry {
    asyncpool_log_entry {
        level: match entry.level {
            Level::Info => ASYNCPOOL_LOG_INFO,
            Level::Warning => ASYNCPOOL_LOG_WARNING,
            Level::Error => ASYNCPOOL_LOG_ERROR,
        },
        event: match entry.event {
            Event::Notice => ASYNCPOOL_EVENT_NOTICE,
            Event::JobFailed => ASYNCPOOL_EVENT_JOB_FAILED,
            Event::Up => ASYNCPOOL_EVENT_UP,
            Event::Down => ASYNCPOOL_EVENT_DOWN,
            Event::ReadOnly => ASYNCPOOL_EVENT_READ_ONLY,
            Event::SlowQuery => ASYNCPOOL_EVENT_SLOW_QUERY,
            Event::QueueHigh => ASYNCPOOL_EVENT_QUEUE_HIGH,
            Event::BlockingOnPollThread => ASYNCPOOL_EVENT_BLOCKING_ON_POLL_THREAD,
            Event::CheckoutHeld => ASYNCPOOL_EVENT_CHECKOUT_HELD,
            Event::CloseProgress => ASYNCPOOL_EVENT_CLOSE_PROGRESS,
        },
        status: error_to_status(entry.error.as_ref()),
        mysql_errno: entry.error.as_ref().map_or(0, |error| error.errno().into()),
        prepared: entry.prepared,
        message: message.as_ptr(),
    }
}

/// The number of jobs accepted and not finished. Costs one atomic load. A job with a callback is
/// subtracted just before the callback becomes ready, so to wait for callbacks, count them or use
/// pool_close().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_queue_depth(pool: *const asyncpool) -> usize {
    return_value_or(0, || Ok(unsafe { validate_pool(pool) }?.core.queue_depth()))
}

/// Reads the statistics. Pass sizeof(asyncpool_stats) as `size`, so that the struct can grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_stats(
    pool: *const asyncpool,
    stats: *mut asyncpool_stats,
    size: usize,
) -> asyncpool_status {
    return_status(|| {
        let snapshot = to_c_stats(&unsafe { validate_pool(pool) }?.core.snapshot());
        let out = require(ptr::NonNull::new(stats.cast::<u8>()), "stats")?.as_ptr();
        unsafe {
            out.write_bytes(0, size);
            out.copy_from(
                ptr::from_ref(&snapshot).cast(),
                size.min(size_of_val(&snapshot)),
            );
        }
        Ok(())
    })
}

fn to_c_stats(snapshot: &Snapshot) -> asyncpool_stats {
    asyncpool_stats {
        queue_depth: snapshot.gauges.queue_depth,
        queue_bytes: snapshot.gauges.queue_bytes,
        queue_oldest_us: snapshot.gauges.queue_oldest.as_micros() as u64,
        undelivered_bytes: snapshot.gauges.undelivered_bytes,
        workers_busy: snapshot.gauges.workers_busy,
        workers_idle: snapshot.gauges.workers_idle,
        workers_disconnected: snapshot.gauges.workers_disconnected,
        connections_busy: snapshot.gauges.connections_busy,
        connections_idle: snapshot.gauges.connections_idle,
        connections_waiting: snapshot.gauges.connections_waiting,
        connections_pipelined: snapshot.gauges.connections_pipelined,
        jobs_completed: snapshot.count(Counter::JobsCompleted),
        jobs_failed: snapshot.count(Counter::JobsFailed),
        jobs_unknown: snapshot.count(Counter::JobsUnknown),
        jobs_refused: snapshot.count(Counter::JobsRejected),
        statements: snapshot.count(Counter::Statements),
        statements_merged: snapshot.count(Counter::StatementsMerged),
        commits: snapshot.count(Counter::Commits),
        retries: snapshot.count(Counter::Retries),
        replays: snapshot.count(Counter::Replays),
        settled: snapshot.count(Counter::CommitsResolved),
        timeouts: snapshot.count(Counter::Timeouts),
        connects: snapshot.count(Counter::Connects),
        reconnects: snapshot.count(Counter::Reconnects),
        connect_errors: snapshot.count(Counter::ConnectErrors),
        wait_p50_us: snapshot.wait_us.p50,
        wait_p99_us: snapshot.wait_us.p99,
        wait_max_us: snapshot.wait_us.max,
        run_p50_us: snapshot.run_us.p50,
        run_p99_us: snapshot.run_us.p99,
        run_max_us: snapshot.run_us.max,
        batch_p50: snapshot.batch.p50,
        batch_p99: snapshot.batch.p99,
        batch_max: snapshot.batch.max,
        statements_sent: snapshot.count(Counter::StatementsSent),
    }
}

/// Writes up to `capacity` of the most expensive statements to `costs`, and returns their count.
/// `order` is ASYNCPOOL_BY_TIME or ASYNCPOOL_BY_COUNT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_top_statements(
    pool: *const asyncpool,
    order: i32,
    costs: *mut asyncpool_statement_cost,
    capacity: usize,
) -> usize {
    unsafe {
        write_top_statements(pool, order, (costs, "costs"), capacity, |details| {
            details.cost
        })
    }
}

/// Like pool_top_statements(), and also says whether each statement is merged, or why not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_top_statement_details(
    pool: *const asyncpool,
    order: i32,
    details: *mut asyncpool_statement_details,
    capacity: usize,
) -> usize {
    unsafe {
        write_top_statements(pool, order, (details, "details"), capacity, |details| {
            details
        })
    }
}

unsafe fn write_top_statements<T>(
    pool: *const asyncpool,
    order: i32,
    (out, out_name): (*mut T, &str),
    capacity: usize,
    convert: fn(asyncpool_statement_details) -> T,
) -> usize {
    return_value_or(0, || {
        let ranking = match order {
            ASYNCPOOL_BY_TIME => Ranking::Time,
            ASYNCPOOL_BY_COUNT => Ranking::Count,
            _ => {
                return Err(Error::argument(format!(
                    "order {order} is not an ASYNCPOOL_BY_* value"
                )));
            }
        };
        let out = require(ptr::NonNull::new(out), out_name)?;
        let top = unsafe { validate_pool(pool) }?
            .core
            .top_statements(ranking, capacity);
        for (index, stats) in top.iter().enumerate() {
            let mut details = asyncpool_statement_details {
                cost: asyncpool_statement_cost {
                    count: stats.count,
                    errors: stats.errors,
                    total_us: stats.total.as_micros() as u64,
                    max_us: stats.max.as_micros() as u64,
                    sql: [0; _],
                },
                merged: stats.merged_count,
                unmerged_reason: [0; _],
            };
            for (text, buffer) in [
                (&*stats.sql, &mut details.cost.sql[..]),
                (
                    stats.unmerged_reason.unwrap_or_default(),
                    &mut details.unmerged_reason,
                ),
            ] {
                unsafe { copy_truncated_text(text, buffer.as_mut_ptr(), buffer.len()) };
            }
            unsafe { out.add(index).write(convert(details)) };
        }
        Ok(top.len())
    })
}

/// Writes all statistics in the Prometheus text format. Like snprintf(), it truncates and
/// NUL-terminates the output, and returns the full length; `buffer` may be NULL if `capacity` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_metrics(
    pool: *const asyncpool,
    buffer: *mut c_char,
    capacity: usize,
) -> usize {
    return_value_or(0, || {
        let text = unsafe { validate_pool(pool) }?.core.metrics();
        if capacity > 0 {
            require(unsafe { buffer.as_ref() }, "buffer")?;
            unsafe { copy_truncated_text(&text, buffer, capacity) };
        }
        Ok(text.len())
    })
}

/// Copies `text` and a NUL, truncating at a character boundary to fit in `capacity` bytes.
unsafe fn copy_truncated_text(text: &str, buffer: *mut c_char, capacity: usize) {
    let length = text.floor_char_boundary(capacity - 1);
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
}
