//! Deadlines, backoff and interruptible sleep.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// The delay after `failure_count` consecutive failures: exponential, capped, and jittered so that
/// many clients do not retry together.
pub fn get_backoff_delay(
    failure_count: u32,
    initial_delay: Duration,
    max_delay: Duration,
) -> Duration {
    let delay = initial_delay
        .saturating_mul(1 << failure_count.min(20))
        .min(max_delay);
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub fn get_reconnect_delay(failure_count: u32) -> Duration {
    if crate::fault_injection::is_safeguard_disabled("reconnect_backoff") {
        return Duration::ZERO;
    }
    get_backoff_delay(
        failure_count,
        Duration::from_millis(20),
        Duration::from_secs(2),
    )
}

/// Schedules the attempts of a reconnect loop. Replace it by the default value after a success.
#[derive(Default)]
pub struct ReconnectBackoff {
    failure_count: u32,
    next_attempt_at: Option<Instant>,
}

impl ReconnectBackoff {
    /// Returns the delay before the next attempt.
    pub fn record_failure(&mut self) -> Duration {
        let delay = get_reconnect_delay(self.failure_count);
        self.failure_count = self.failure_count.saturating_add(1);
        self.next_attempt_at = Some(Instant::now() + delay);
        delay
    }

    /// Returns `None` if no attempt has failed.
    pub fn get_next_attempt_time(&self) -> Option<Instant> {
        self.next_attempt_at
    }
}

pub fn get_retry_delay(failure_count: u32) -> Duration {
    get_backoff_delay(
        failure_count,
        Duration::from_millis(1),
        Duration::from_millis(250),
    )
}

/// Converts a timeout option, in which zero means no timeout.
pub fn to_optional_timeout(timeout: Duration) -> Option<Duration> {
    Some(timeout).filter(|timeout| !timeout.is_zero())
}

pub fn is_expired(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now())
}

/// The earlier of two deadlines; `None` is no deadline.
pub fn min_deadline(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// A flag that clears itself after a duration.
#[derive(Default)]
pub struct ExpiringFlag {
    was_ever_set: AtomicBool,
    end: Mutex<Option<Instant>>,
}

impl ExpiringFlag {
    /// Sets the flag for `duration`, and returns whether it was clear.
    pub fn set_for(&self, duration: Duration) -> bool {
        self.was_ever_set.store(true, Relaxed);
        let now = Instant::now();
        self.end
            .lock()
            .replace(now + duration)
            .is_none_or(|end| end <= now)
    }

    pub fn is_set(&self) -> bool {
        self.was_ever_set.load(Relaxed) && self.end.lock().is_some_and(|end| Instant::now() < end)
    }
}

/// Interrupts every sleep and every wait for a login when the pool closes.
pub struct ShutdownSignal {
    sender: Mutex<Option<Sender<()>>>,
    /// Never receives a message; `trigger` disconnects it.
    pub signal: Receiver<()>,
}

impl Default for ShutdownSignal {
    fn default() -> Self {
        let (sender, signal) = crossbeam_channel::bounded(0);
        Self {
            sender: Mutex::new(Some(sender)),
            signal,
        }
    }
}

impl ShutdownSignal {
    pub fn trigger(&self) {
        self.sender.lock().take();
    }

    pub fn check(&self) -> Result<()> {
        match self.signal.try_recv() {
            Err(TryRecvError::Disconnected) => Err(Error::closed()),
            _ => Ok(()),
        }
    }

    /// Sleeps for `duration`, but not past `deadline`. Fails on shutdown.
    pub fn sleep_interruptibly(&self, duration: Duration, deadline: Option<Instant>) -> Result<()> {
        let end = Instant::now() + duration;
        match self
            .signal
            .recv_deadline(deadline.map_or(end, |deadline| deadline.min(end)))
        {
            Err(RecvTimeoutError::Disconnected) => Err(Error::closed()),
            _ => Ok(()),
        }
    }
}
