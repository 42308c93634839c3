//! Delivering completions to the host: callbacks, pulling and waiting.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    mem,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    call::*,
    pool::{asyncpool, validate_pool},
    result::{into_handle, with_borrowed_result},
    types::*,
};
use crate::{
    error::{Error, ErrorKind, Result},
    observe::reject_in_log_hook,
    os,
    pool::{CallbackTag, Delivery, Sink},
    result::Cursor,
};

/// Runs the callbacks that were ready on entry, in order, and returns their count. Never blocks.
/// Stops early after `budget_us` microseconds (0: no limit), but runs at least one. It also
/// delivers log entries, which are not counted.
///
/// One thread polls at a time: a call from a callback, or while another thread is polling, returns
/// 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_poll(pool: *mut asyncpool, budget_us: u32) -> usize {
    return_value_or(0, || {
        let pool = unsafe { validate_pool(pool) }?;
        let guard = pool.dispatcher.acquire_poll_guard("pool_poll")?;
        pool.core.record_polling_thread();
        let budget = (budget_us != 0).then(|| Duration::from_micros(budget_us.into()));
        Ok(guard.run_callbacks(pool, budget))
    })
}

/// Writes up to `capacity` completed jobs of pool_submit_pull() to `completions`, in order, and
/// returns their count. Never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_pull(
    pool: *mut asyncpool,
    completions: *mut asyncpool_completion,
    capacity: usize,
) -> usize {
    return_value_or(0, || {
        let pool = unsafe { validate_pool(pool) }?;
        require(unsafe { completions.as_ref() }, "completions")?;
        pool.core.record_polling_thread();
        let queue = pool.core.completions();
        let mut count = 0;
        for (user_data, delivery) in queue.take_pulled().take(capacity) {
            let completion = to_c_completion(user_data, Cursor::new(delivery.into_outcome()));
            unsafe { completions.add(count).write(completion) };
            count += 1;
        }
        queue.reset_notifier();
        Ok(count)
    })
}

fn to_c_completion(user_data: u64, cursor: Cursor) -> asyncpool_completion {
    asyncpool_completion {
        user_data,
        status: error_to_status(cursor.error()),
        mysql_errno: cursor.error().map_or(0, |error| error.errno().into()),
        affected_rows: cursor.summary().affected_rows,
        insert_id: cursor.summary().insert_id,
        row_count: cursor.row_count() as u64,
        column_count: cursor.columns().len() as u64,
        columns_id: cursor.columns_id(),
        set_count: cursor.set_count() as u64,
        result: into_handle(cursor),
    }
}

/// Blocks until pool_poll() or pool_pull() has something to deliver. Returns ASYNCPOOL_ERR_TIMEOUT
/// after `timeout_ms`, and ASYNCPOOL_ERR_CLOSED if the pool is closed and nothing is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_wait(pool: *mut asyncpool, timeout_ms: u32) -> asyncpool_status {
    return_status(|| {
        reject_in_log_hook("pool_wait")?;
        unsafe { validate_pool(pool) }?
            .core
            .completions()
            .wait(to_optional_timeout(timeout_ms))
    })
}

/// A file descriptor for an event loop, readable while pool_wait() would return immediately. Do not
/// read or close it: polling and pulling reset it, and pool_close() closes it. On Windows it is a
/// SOCKET, for select(), WSAPoll() or WSAEventSelect().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_fd(pool: *mut asyncpool) -> i32 {
    return_value_or(-1, || {
        unsafe { validate_pool(pool) }?
            .core
            .completions()
            .descriptor()
    })
}

pub(super) fn create_callback_sink(callback: asyncpool_callback, user_data: *mut c_void) -> Sink {
    callback.map_or(Sink::Discard, |callback| {
        Sink::Poll(CallbackTag {
            owner: 0,
            handler: callback as usize,
            data: user_data as usize,
        })
    })
}

/// A callback with its data, which it releases when dropped.
pub(super) struct Callback {
    callback: asyncpool_callback,
    user_data: usize,
    release: asyncpool_release,
    /// 0 until the job has been accepted.
    job_id: u64,
}

impl Callback {
    pub(super) fn new(
        callback: asyncpool_callback,
        user_data: *mut c_void,
        release: asyncpool_release,
    ) -> Self {
        Self {
            callback,
            user_data: user_data as usize,
            release,
            job_id: 0,
        }
    }

    fn invoke(self, delivery: Delivery) -> bool {
        let Some(callback) = self.callback else {
            return false;
        };
        delivery.pass_to_callback(|outcome| {
            with_borrowed_result(Cursor::new(outcome), |result| unsafe {
                callback(result, self.user_data as *mut c_void)
            })
        });
        true
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            unsafe { release(self.user_data as *mut c_void) };
        }
    }
}

/// The callback state of one pool.
#[derive(Default)]
pub(super) struct Dispatcher {
    /// The thread that holds the [`PollGuard`], or 0.
    polling_thread: AtomicUsize,
    next_ticket: AtomicUsize,
    /// Indexed by owner and ticket. Removing an entry releases its data, so that happens exactly
    /// once.
    owned_callbacks: Mutex<BTreeMap<(u64, usize), Callback>>,
}

impl Dispatcher {
    pub(super) fn reject_in_callback(&self, caller: &str) -> Result<()> {
        if self.polling_thread.load(Ordering::Relaxed) == os::get_thread_id() {
            return Err(Error::new(
                ErrorKind::Misuse,
                format!("{caller} was called inside a callback"),
            ));
        }
        reject_in_log_hook(caller)
    }

    pub(super) fn acquire_poll_guard(&self, caller: &str) -> Result<PollGuard<'_>> {
        self.reject_in_callback(caller)?;
        match self.polling_thread.compare_exchange(
            0,
            os::get_thread_id(),
            Ordering::Acquire,
            Ordering::Relaxed,
        ) {
            Ok(_) => Ok(PollGuard(self)),
            Err(_) => Err(Error::new(
                ErrorKind::Misuse,
                format!("{caller} was called while another thread is polling"),
            )),
        }
    }

    /// Stores `callback` for the job that `submit` queues.
    pub(super) fn register_callback(
        &self,
        owner: u64,
        callback: Callback,
        submit: impl FnOnce(Sink) -> Result<u64>,
    ) -> Result<()> {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        self.owned_callbacks
            .lock()
            .insert((owner, ticket), callback);
        let job_id = submit(Sink::Poll(CallbackTag {
            owner,
            handler: 0,
            data: ticket,
        }))
        .inspect_err(|_| {
            // The caller keeps ownership of a rejected job's data.
            mem::forget(self.owned_callbacks.lock().remove(&(owner, ticket)));
        })?;
        if let Some(callback) = self.owned_callbacks.lock().get_mut(&(owner, ticket)) {
            callback.job_id = job_id;
        }
        Ok(())
    }

    /// Returns the job id of each dropped callback.
    pub(super) fn drop_owner(&self, owner: u64) -> Vec<u64> {
        let mut owned_callbacks = self.owned_callbacks.lock();
        let range = (owner, 0)..=(owner, usize::MAX);
        let dropped: Vec<_> = owned_callbacks.extract_if(range, |_, _| true).collect();
        // The release functions are host code, which must run with no lock held.
        drop(owned_callbacks);
        dropped
            .iter()
            .map(|(_, callback)| callback.job_id)
            .collect()
    }

    fn take_callback(&self, tag: CallbackTag) -> Option<Callback> {
        if tag.owner != 0 {
            return self.owned_callbacks.lock().remove(&(tag.owner, tag.data));
        }
        // `create_callback_sink` cast the function pointer to this integer.
        let callback = unsafe { mem::transmute::<usize, asyncpool_callback>(tag.handler) };
        Some(Callback {
            callback,
            user_data: tag.data,
            release: None,
            job_id: 0,
        })
    }
}

/// Exclusive permission to run the pool's callbacks.
pub(super) struct PollGuard<'a>(&'a Dispatcher);

impl PollGuard<'_> {
    pub(super) fn run_callbacks(&self, pool: &asyncpool, budget: Option<Duration>) -> usize {
        let completions = pool.core.completions();
        if !completions.is_signaled() {
            return 0;
        }
        let deadline = budget.map(|budget| Instant::now() + budget);
        let is_budget_spent = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut callback_count = 0;
        for (tag, delivery) in completions.take_callbacks() {
            if let Some(callback) = self.0.take_callback(tag) {
                callback_count += usize::from(callback.invoke(delivery));
            }
            if is_budget_spent() {
                break;
            }
        }
        completions.log().flush(is_budget_spent);
        completions.reset_notifier();
        callback_count
    }
}

impl Drop for PollGuard<'_> {
    fn drop(&mut self) {
        self.0.polling_thread.store(0, Ordering::Release);
    }
}
