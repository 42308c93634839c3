//! The server's availability, as last observed by the pool's connections.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};

use super::{Event, Level, Log, LogEntry};
use crate::{error::Error, server_error::is_login_denied};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PoolState {
    #[default]
    Up,
    Down,
    ReadOnly,
    Closed,
}

#[derive(Default)]
pub struct Health {
    /// Avoids the lock while the state is `Up`.
    is_degraded: AtomicBool,
    record: Mutex<HealthRecord>,
}

#[derive(Default)]
struct HealthRecord {
    state: PoolState,
    outage_start: Option<Instant>,
    last_error: Option<Error>,
    last_up: Option<Instant>,
}

impl Health {
    pub fn state(&self) -> PoolState {
        if self.is_degraded.load(Ordering::Acquire) {
            self.record.lock().state
        } else {
            PoolState::Up
        }
    }

    pub fn outage_start(&self) -> Option<Instant> {
        self.record.lock().outage_start
    }

    /// The last connection error, to append to a timeout message.
    pub fn last_error(&self) -> Option<Error> {
        self.record.lock().last_error.clone()
    }

    pub fn record_error(&self, error: &Error) {
        self.record.lock().last_error = Some(error.clone());
    }

    /// Sets the state, and logs it if it changed.
    pub fn set_state(&self, state: PoolState, cause: Option<&Error>, log: &Log) {
        self.update_state(self.record.lock(), state, cause, log);
    }

    /// [`Self::set_state`] after a failed connection attempt, unless another has succeeded since
    /// `attempt_start`.
    pub fn set_state_unless_up_since(
        &self,
        attempt_start: Instant,
        state: PoolState,
        cause: &Error,
        log: &Log,
    ) {
        let record = self.record.lock();
        if record.last_up.is_none_or(|up| up <= attempt_start) {
            self.update_state(record, state, Some(cause), log);
        }
    }

    fn update_state(
        &self,
        mut record: MutexGuard<HealthRecord>,
        state: PoolState,
        cause: Option<&Error>,
        log: &Log,
    ) {
        record.last_error = cause.cloned();
        if state == PoolState::Up {
            record.last_up = Some(Instant::now());
        }
        if record.state == state || record.state == PoolState::Closed {
            return;
        }
        record.state = state;
        self.is_degraded
            .store(state != PoolState::Up, Ordering::Release);
        let outage_start = *record.outage_start.get_or_insert_with(Instant::now);
        let cause_text = cause.map(Error::to_string).unwrap_or_default();
        let (level, event, message) = match state {
            PoolState::Up => {
                record.outage_start = None;
                (
                    Level::Info,
                    Event::Up,
                    format!(
                        "server available again after {:.1?}",
                        outage_start.elapsed()
                    ),
                )
            }
            PoolState::Down if cause.is_some_and(is_login_denied) => (
                Level::Error,
                Event::Down,
                format!("the server denies the login; queued jobs are suspended: {cause_text}"),
            ),
            PoolState::Down => (
                Level::Error,
                Event::Down,
                format!("the server is down; queued jobs are suspended: {cause_text}"),
            ),
            PoolState::ReadOnly => (
                Level::Error,
                Event::ReadOnly,
                format!("the server is read-only; queued jobs are suspended: {cause_text}"),
            ),
            PoolState::Closed => return,
        };
        drop(record);
        log.write(LogEntry {
            error: cause.cloned(),
            ..LogEntry::new(level, event, message)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn an_attempt_started_before_a_success_does_not_change_the_state() {
        let (health, log) = (
            Health::default(),
            Log::new(String::new(), Default::default()),
        );
        let error = Error::new(ErrorKind::Connection, "refused");
        let earlier = Instant::now() - Duration::from_millis(1);
        health.set_state(PoolState::Up, None, &log);
        health.set_state_unless_up_since(earlier, PoolState::Down, &error, &log);
        assert!(health.state() == PoolState::Up);
        health.set_state_unless_up_since(Instant::now(), PoolState::Down, &error, &log);
        assert!(health.state() == PoolState::Down);
    }
}
