//! Signals the host that completions or log entries are pending: by a flag, a condition variable
//! and a file descriptor.

use std::{
    sync::atomic::{AtomicBool, Ordering, fence},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use crate::{
    error::{Error, ErrorKind, Result},
    os::WakePair,
};

/// Stays signaled until the host has taken everything, so a stream of completions costs one wakeup.
#[derive(Default)]
pub struct Notifier {
    is_signaled: AtomicBool,
    state: Mutex<NotifierState>,
    changed: Condvar,
}

#[derive(Default)]
struct NotifierState {
    /// Created when the host first requests the descriptor.
    pair: Option<WakePair>,
    is_closed: bool,
}

impl Notifier {
    #[inline]
    pub fn is_signaled(&self) -> bool {
        self.is_signaled.load(Ordering::Acquire)
    }

    /// Call after queueing an item for the host.
    #[inline]
    pub fn notify(&self) {
        // Pairs with the fence in `reset`: either this thread sees the reset, or that one sees the
        // item.
        fence(Ordering::SeqCst);
        if self.is_signaled() {
            return;
        }
        let state = self.state.lock();
        if !self.is_signaled.swap(true, Ordering::AcqRel) {
            state.pair.iter().for_each(WakePair::set_readable);
        }
        drop(state);
        self.changed.notify_all();
    }

    /// Clears the signal unless `has_pending` returns true.
    pub fn reset(&self, has_pending: impl Fn() -> bool) {
        if !self.is_signaled() || has_pending() {
            return;
        }
        let state = self.state.lock();
        if self.is_signaled.swap(false, Ordering::AcqRel) {
            state.pair.iter().for_each(WakePair::clear);
        }
        drop(state);
        fence(Ordering::SeqCst);
        if has_pending() {
            self.notify();
        }
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let mut state = self.state.lock();
        while !self.is_signaled() {
            match deadline {
                _ if state.is_closed => return Err(Error::closed()),
                None => self.changed.wait(&mut state),
                Some(deadline) if Instant::now() < deadline => {
                    self.changed.wait_until(&mut state, deadline);
                }
                Some(_) => {
                    return Err(Error::new(
                        ErrorKind::Timeout,
                        "no job completed within the timeout",
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn descriptor(&self) -> Result<i32> {
        let mut state = self.state.lock();
        if let Some(pair) = &state.pair {
            return Ok(pair.get_descriptor());
        }
        let pair = WakePair::new().map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("cannot create the notification descriptor: {error}"),
            )
        })?;
        if self.is_signaled() {
            pair.set_readable();
        }
        Ok(state.pair.insert(pair).get_descriptor())
    }

    /// Ends all current and future waits.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn close_descriptor(&self) {
        self.state.lock().pair = None;
    }
}
