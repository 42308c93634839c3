//! The connections for blocking calls and checkouts: opened on demand, closed when idle, and
//! acquired in FIFO order.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{
    context::Context,
    error::{Error, ErrorKind, Result},
    executor::Executor,
    observe::Gauges,
    session::ConnectionRole,
    time::{ReconnectBackoff, min_deadline, to_optional_timeout},
};

pub struct ConnectionPool {
    context: Arc<Context>,
    state: Mutex<ConnectionsState>,
    wakeup_channel: (Sender<()>, Receiver<()>),
}

#[derive(Default)]
struct ConnectionsState {
    /// Connected, each with the time at which it became idle. Used in LIFO order, so that surplus
    /// connections reach `max_idle_time`.
    idle: Vec<(Box<Executor>, Instant)>,
    /// Not connected. They keep their connection ids, to fence their previous sessions.
    disconnected: Vec<Executor>,
    /// The number in use by a caller or the maintenance thread.
    busy_count: usize,
    waiters: VecDeque<Waiter>,
    is_closed: bool,
    /// The pool is closing, and would reject every call on a checked-out connection.
    refuses_checkouts: bool,
    /// Callers must wait, because the writes of an earlier pool are being recovered.
    is_suspended: bool,
}

/// Why a connection is acquired.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To run the job at this address.
    Job(usize),
    Validation,
    Checkout,
}

struct Waiter {
    condvar: Arc<Condvar>,
    purpose: Purpose,
    is_interrupted: bool,
}

impl ConnectionsState {
    fn notify_all_waiters(&self) {
        for waiter in &self.waiters {
            waiter.condvar.notify_one();
        }
    }

    fn notify_first_waiter(&self) {
        if let Some(first) = self.waiters.front() {
            first.condvar.notify_one();
        }
    }
}

impl ConnectionPool {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            state: Mutex::default(),
            wakeup_channel: crossbeam_channel::bounded(1),
        }
    }

    /// Returns a connected executor, which must be passed to [`Self::release`] after use.
    pub fn acquire(&self, purpose: Purpose, deadline: Option<Instant>) -> Result<Box<Executor>> {
        let mut backoff = ReconnectBackoff::default();
        loop {
            let retry_time = backoff.get_next_attempt_time();
            let mut executor = self.wait_for_connection(purpose, deadline, retry_time)?;
            // A busy connection is never idle when the maintenance thread runs.
            if executor.connection.is_past_lifetime() {
                executor.connection.retire_session(deadline);
            }
            if executor.connection.session.is_some()
                || executor.connection.connect_once(deadline).is_ok()
            {
                return Ok(executor);
            }
            self.release(executor);
            // A connection released during the backoff can be used, which resolves "too many
            // connections".
            backoff.record_failure();
        }
    }

    fn wait_for_connection(
        &self,
        purpose: Purpose,
        deadline: Option<Instant>,
        retry_time: Option<Instant>,
    ) -> Result<Box<Executor>> {
        let mut state = self.state.lock();
        if state.waiters.is_empty()
            && let Some(executor) = self.try_acquire(&mut state, retry_time.is_none())
        {
            return executor;
        }
        let condvar = Arc::new(Condvar::new());
        let waiter = Waiter {
            condvar: condvar.clone(),
            purpose,
            is_interrupted: false,
        };
        // A caller whose connection attempt failed keeps its position at the front.
        if retry_time.is_some() {
            state.waiters.push_front(waiter)
        } else {
            state.waiters.push_back(waiter)
        };
        let acquired = loop {
            let now = Instant::now();
            let retry_time = retry_time.filter(|from| now < *from);
            let index = state
                .waiters
                .iter()
                .position(|waiter| Arc::ptr_eq(&waiter.condvar, &condvar))
                .unwrap_or(0);
            if state.waiters[index].is_interrupted {
                break Err(Error::interrupted());
            } else if state.is_closed || (state.refuses_checkouts && purpose == Purpose::Checkout) {
                break Err(Error::closed());
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                break Err(self.make_timeout_error(&state));
            } else if index == 0
                && let Some(executor) = self.try_acquire(&mut state, retry_time.is_none())
            {
                break executor;
            }
            match min_deadline(deadline, retry_time) {
                Some(until) => drop(condvar.wait_until(&mut state, until)),
                None => condvar.wait(&mut state),
            }
        };
        state
            .waiters
            .retain(|waiter| !Arc::ptr_eq(&waiter.condvar, &condvar));
        state.notify_first_waiter();
        acquired
    }

    fn try_acquire(
        &self,
        state: &mut MutexGuard<ConnectionsState>,
        may_connect: bool,
    ) -> Option<Result<Box<Executor>>> {
        let executor = if state.is_closed {
            Err(Error::closed())
        } else if state.is_suspended {
            return None;
        } else if let Some((executor, _)) = state.idle.pop() {
            Ok(executor)
        } else if may_connect && state.busy_count < self.context.config.max_connections {
            self.take_disconnected(state)
        } else {
            return None;
        };
        state.busy_count += usize::from(executor.is_ok());
        Some(executor)
    }

    fn take_disconnected(&self, state: &mut ConnectionsState) -> Result<Box<Executor>> {
        state
            .disconnected
            .pop()
            .map_or_else(
                || Executor::new(self.context.clone(), ConnectionRole::Blocking),
                Ok,
            )
            .map(Box::new)
    }

    fn make_timeout_error(&self, state: &ConnectionsState) -> Error {
        let subject = if state.is_suspended {
            "the recovery of a journal"
        } else {
            "a connection"
        };
        let message = format!(
            "timed out waiting for {subject}: {} in use, {} idle, max_connections {}, {} waiting",
            state.busy_count,
            state.idle.len(),
            self.context.config.max_connections,
            state.waiters.len()
        );
        match self.context.health.last_error() {
            Some(error) => error.with_context(
                ErrorKind::Timeout,
                &format!("{message}; last connection error"),
            ),
            None => Error::new(ErrorKind::Timeout, message),
        }
    }

    pub fn release(&self, executor: Box<Executor>) {
        // Its previous session may still be running a statement that timed out.
        let needs_fence = executor.connection.needs_fence();
        self.insert_released(executor, Instant::now());
        if needs_fence {
            self.wake_maintenance();
        }
    }

    pub fn wake_maintenance(&self) {
        let _ = self.wakeup_channel.0.try_send(());
    }

    pub fn maintenance_wakeups(&self) -> &Receiver<()> {
        &self.wakeup_channel.1
    }

    fn insert_released(&self, executor: Box<Executor>, idle_since: Instant) {
        let mut state = self.state.lock();
        state.busy_count -= 1;
        if state.is_closed {
            drop(state);
        } else if executor.connection.session.is_some() {
            let index = state
                .idle
                .partition_point(|(_, since)| *since <= idle_since);
            state.idle.insert(index, (executor, idle_since));
            state.notify_first_waiter();
        } else {
            // Executors with a session to fence are reused first.
            let index = if executor.connection.needs_fence() {
                state.disconnected.len()
            } else {
                0
            };
            state.disconnected.insert(index, *executor);
            state.notify_first_waiter();
        }
    }

    /// Opens connections until there are `initial_connections`, and no session remains to be
    /// fenced.
    pub fn replenish(&self) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            let (open_count, config) = (state.busy_count + state.idle.len(), &self.context.config);
            let needs_fence = state
                .disconnected
                .last()
                .is_some_and(|executor| executor.connection.needs_fence());
            if state.is_closed
                || open_count
                    >= if needs_fence {
                        config.max_connections
                    } else {
                        config.initial_connections
                    }
            {
                return Ok(());
            }
            let mut executor = self.take_disconnected(&mut state)?;
            state.busy_count += 1;
            drop(state);
            let connected = executor.connection.connect_once(None);
            self.insert_released(executor, Instant::now());
            connected?;
        }
    }

    /// Closes surplus connections idle for `max_idle_time`, and maintains the others.
    pub fn maintain_idle_connections(&self) {
        let config = &self.context.config;
        let is_prepared_limit_reached = self.context.prepared_limit_reached.is_set();
        let count = self.state.lock().idle.len();
        for index in (0..count).rev() {
            let mut state = self.state.lock();
            let Some((executor, since)) = state.idle.get(index) else {
                continue;
            };
            let is_surplus = state.busy_count + state.idle.len() > config.initial_connections
                && to_optional_timeout(config.max_idle_time)
                    .is_some_and(|limit| since.elapsed() >= limit);
            if !is_surplus
                && !is_prepared_limit_reached
                && executor
                    .connection
                    .get_next_maintenance_time()
                    .is_none_or(|due_time| Instant::now() < due_time)
            {
                continue;
            }
            let (mut executor, since) = state.idle.remove(index);
            state.busy_count += 1;
            drop(state);
            if is_surplus {
                executor.connection.close()
            } else {
                executor.connection.maintain()
            }
            self.insert_released(executor, since);
        }
    }

    /// How often [`Self::maintain_idle_connections`] must run.
    pub fn get_maintenance_interval(&self) -> Duration {
        let config = &self.context.config;
        let timers = [
            config.max_idle_time,
            config.keepalive,
            config.max_lifetime,
            config.checkout_warning,
        ];
        // Idle connections are pinged in half the server's wait_timeout.
        let next_due_time = self
            .state
            .lock()
            .idle
            .iter()
            .filter_map(|(executor, _)| executor.connection.get_next_maintenance_time())
            .min();
        let until_due =
            next_due_time.map(|due_time| due_time.saturating_duration_since(Instant::now()));
        let shortest = timers
            .into_iter()
            .filter_map(to_optional_timeout)
            .map(|timer| timer / 4)
            .chain(until_due)
            .min()
            .unwrap_or(Duration::MAX);
        shortest.clamp(Duration::from_millis(10), Duration::from_secs(5))
    }

    /// Interrupts the wait of the job at `job_address`, and returns whether it was waiting.
    pub fn interrupt(&self, job_address: usize) -> bool {
        let mut state = self.state.lock();
        let Some(waiter) = state
            .waiters
            .iter_mut()
            .find(|waiter| waiter.purpose == Purpose::Job(job_address))
        else {
            return false;
        };
        waiter.is_interrupted = true;
        waiter.condvar.notify_one();
        true
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        let mut state = self.state.lock();
        state.is_suspended = is_suspended;
        state.notify_first_waiter();
    }

    pub fn reject_checkouts(&self) {
        let mut state = self.state.lock();
        state.refuses_checkouts = true;
        state.notify_all_waiters();
    }

    /// Rejects all further callers, and returns the idle connections.
    pub fn close(&self) -> Vec<Executor> {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.notify_all_waiters();
        state.disconnected.clear();
        state
            .idle
            .drain(..)
            .map(|(executor, _)| *executor)
            .collect()
    }

    pub fn fill_gauges(&self, gauges: &mut Gauges) {
        let state = self.state.lock();
        gauges.connections_busy = state.busy_count as u64;
        gauges.connections_idle = state.idle.len() as u64;
        gauges.connections_waiting = state.waiters.len() as u64;
    }
}
