//! Lets another thread end a connection's wait for the server by aborting its socket: on a
//! deadline, a stall, an interrupt or the pool's close.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::{is_connection_lost, make_connection_lost_error, make_not_sent_error};
use crate::{
    error::{Error, ErrorKind, Result},
    job::Job,
    os::Socket,
    result::{Part, Preview},
    time::{is_expired, min_deadline},
};

/// Identifies a connection's server and session.
pub struct Peer {
    pub endpoint: usize,
    pub server: String,
    pub connection_id: u64,
    /// The named lock that the session holds.
    pub lock: String,
}

#[derive(Default)]
pub struct ConnectionMonitor {
    /// Incremented whenever the connection transfers bytes.
    progress: AtomicU64,
    /// The address of the job whose reply comes next, or 0.
    awaited_job_address: AtomicUsize,
    state: Mutex<MonitorState>,
    pub preview: Preview,
}

#[derive(Default)]
struct MonitorState {
    socket: Option<Arc<Socket>>,
    peer: Option<Arc<Peer>>,
    is_waiting: bool,
    deadline: Option<Instant>,
    /// Why the socket was aborted.
    abort_reason: Option<Error>,
    /// The address of the blocking call's job, or 0.
    job_address: usize,
    is_interrupted: bool,
    was_awaiting_cancelled_job: bool,
    /// The last observed value of `progress`, and when it was first observed.
    last_progress: Option<(u64, Instant)>,
    is_being_checked: bool,
    /// Consecutive stalls. Each doubles the stall timeout, in case the network is only slow.
    stall_count: u32,
}

impl MonitorState {
    fn abort(&mut self, reason: Error) {
        if let Some(socket) = &self.socket {
            socket.abort_io();
            self.abort_reason.get_or_insert(reason);
        }
    }

    /// An abort of `kind` that came too late for its own job is a lost connection for the next job.
    fn clear_abort_reason(&mut self, kind: ErrorKind) {
        if self
            .abort_reason
            .as_ref()
            .is_some_and(|reason| reason.kind() == kind)
        {
            self.abort_reason = Some(make_connection_lost_error("closed to stop an earlier job"));
        }
    }
}

/// The earliest deadline of the connections that are waiting for the server.
pub struct NextCheck {
    pub deadline: Option<Instant>,
}

/// A connection that has received no data within `stall_timeout`.
pub struct StalledConnection {
    monitor: Arc<ConnectionMonitor>,
    progress: u64,
    stall_timeout: Duration,
    pub peer: Arc<Peer>,
}

impl StalledConnection {
    /// Aborts the connection unless it `is_alive` or has received data since it was reported.
    pub fn finish_check(self, is_alive: bool) {
        let mut state = self.monitor.state.lock();
        if !is_alive
            && state.is_waiting
            && self.monitor.progress.load(Ordering::Relaxed) == self.progress
        {
            state.stall_count += 1;
            state.abort(make_connection_lost_error(format!(
                "no data within stall_timeout ({:?}), and session {} is not executing a statement",
                self.stall_timeout, self.peer.connection_id
            )));
        }
    }
}

impl Drop for StalledConnection {
    fn drop(&mut self) {
        let mut state = self.monitor.state.lock();
        (state.is_being_checked, state.last_progress) = (false, None);
    }
}

impl ConnectionMonitor {
    pub fn attach(&self, socket: Option<Arc<Socket>>) {
        let mut state = self.state.lock();
        (state.socket, state.peer, state.abort_reason) = (socket, None, None);
    }

    pub fn set_peer(&self, peer: Peer) {
        self.state.lock().peer = Some(Arc::new(peer));
    }

    #[inline]
    pub fn record_progress(&self) {
        // Only the connection's own thread writes `progress`.
        self.progress
            .store(self.progress.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    /// Applies until the current or next [`Self::run_monitored`] returns.
    #[inline]
    pub fn set_awaited_job(&self, job: Option<&Job>) {
        let address = job.map_or(0, |job| std::ptr::from_ref(job).addr());
        self.awaited_job_address.store(address, Ordering::Relaxed);
    }

    /// The connection is out of sync, so nothing more may be sent on it.
    pub fn mark_broken(&self) {
        let mut state = self.state.lock();
        state.abort(make_not_sent_error());
        state.abort_reason.get_or_insert_with(make_not_sent_error);
    }

    pub fn record_job_completion(&self) {
        self.state.lock().stall_count = 0;
    }

    /// Runs `wait`, which blocks on the socket. If the socket is aborted, the error is the reason.
    pub fn run_monitored<T>(
        &self,
        registry: &MonitorRegistry,
        deadline: Option<Instant>,
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state.lock();
        state.abort_reason.clone().map_or(Ok(()), Err)?;
        if registry.is_aborted.load(Ordering::SeqCst) {
            return Err(Error::closed());
        }
        (state.is_waiting, state.deadline) = (true, deadline);
        self.record_progress();
        drop(state);
        registry.wake_watchdog(deadline);

        let result = wait();

        let mut state = self.state.lock();
        state.is_waiting = false;
        self.set_awaited_job(None);
        let result = result.map_err(|error| {
            state
                .abort_reason
                .clone()
                .filter(|_| is_connection_lost(&error))
                .unwrap_or(error)
        });
        state.clear_abort_reason(ErrorKind::Timeout);
        result
    }

    /// Within [`Self::run_monitored`], runs host code of any duration. A connection that is not being
    /// read is not stalled.
    pub fn suspend_stall_detection(
        &self,
        registry: &MonitorRegistry,
        body: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.state.lock().is_waiting = false;
        body()?;
        let mut state = self.state.lock();
        state.is_waiting = true;
        self.record_progress();
        // The rest of the reply may already be buffered, and then no read would fail.
        state.abort_reason.clone().map_or(Ok(()), Err)?;
        let deadline = state.deadline;
        drop(state);
        if is_expired(deadline) {
            return Err(Error::new(
                ErrorKind::Timeout,
                "timed out while the host processed the rows",
            ));
        }
        registry.wake_watchdog(deadline);
        Ok(())
    }

    /// Call when the current wait moves on to the next job.
    pub fn set_deadline(&self, registry: &MonitorRegistry, deadline: Option<Instant>) {
        let mut state = self.state.lock();
        state.deadline = deadline;
        state.clear_abort_reason(ErrorKind::Timeout);
        drop(state);
        registry.wake_watchdog(deadline);
    }

    /// Fails if the job was interrupted, even at a time when there was no socket to abort.
    pub fn check_interrupt(&self) -> Result<()> {
        if self.state.lock().is_interrupted {
            Err(Error::interrupted())
        } else {
            Ok(())
        }
    }

    /// Sets the job that [`MonitorRegistry::interrupt`] may stop; 0 for none.
    pub fn set_job_address(&self, address: usize) {
        let mut state = self.state.lock();
        (state.job_address, state.is_interrupted) = (address, false);
        state.clear_abort_reason(ErrorKind::Cancelled);
        self.preview.reset();
    }

    /// Returns `None` unless the connection is waiting for the server.
    fn inspect(
        self: &Arc<Self>,
        now: Instant,
        stall_timeout: Option<Duration>,
        stalled_connections: &mut Vec<StalledConnection>,
    ) -> Option<NextCheck> {
        let mut state = self.state.lock();
        if !state.is_waiting || state.abort_reason.is_some() {
            return None;
        }
        if state.deadline.is_some_and(|deadline| deadline <= now) {
            state.abort(Error::new(
                ErrorKind::Timeout,
                "timed out waiting for the server",
            ));
        }
        let progress = self.progress.load(Ordering::Relaxed);
        let since = state
            .last_progress
            .filter(|(observed, _)| *observed == progress)
            .map_or(now, |(_, since)| since);
        state.last_progress = Some((progress, since));
        if let Some(stall_timeout) = stall_timeout
            && now - since >= stall_timeout * (1 << state.stall_count.min(6))
            && !state.is_being_checked
            && let Some(peer) = state.peer.clone()
        {
            state.is_being_checked = true;
            stalled_connections.push(StalledConnection {
                monitor: self.clone(),
                progress,
                stall_timeout,
                peer,
            });
        }
        Some(NextCheck {
            deadline: state.deadline.filter(|deadline| now < *deadline),
        })
    }
}

/// The monitors of one pool's connections.
pub struct MonitorRegistry {
    monitors: Mutex<Vec<Weak<ConnectionMonitor>>>,
    is_aborted: AtomicBool,
    /// When the watchdog next wakes by itself. `None` while no connection waits, so that an idle
    /// pool uses no CPU.
    next_check: Mutex<Option<Instant>>,
    wakeup: (Sender<()>, Receiver<()>),
}

impl Default for MonitorRegistry {
    fn default() -> Self {
        let (monitors, is_aborted, next_check) = Default::default();
        Self {
            monitors,
            is_aborted,
            next_check,
            wakeup: crossbeam_channel::bounded(1),
        }
    }
}

impl MonitorRegistry {
    pub fn create_monitor(&self) -> Arc<ConnectionMonitor> {
        let monitor = Arc::default();
        let mut monitors = self.monitors.lock();
        monitors.retain(|monitor| monitor.strong_count() > 0);
        monitors.push(Arc::downgrade(&monitor));
        monitor
    }

    fn get_monitors(&self) -> Vec<Arc<ConnectionMonitor>> {
        self.monitors
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Aborts the waits that are past their deadline, and appends the stalled connections. Returns
    /// `None` if no connection is waiting.
    pub fn inspect(
        &self,
        stall_timeout: Option<Duration>,
        stalled_connections: &mut Vec<StalledConnection>,
    ) -> Option<NextCheck> {
        let (now, monitors) = (Instant::now(), self.get_monitors());
        let checks = monitors
            .iter()
            .filter_map(|monitor| monitor.inspect(now, stall_timeout, stalled_connections));
        checks.reduce(|a, b| NextCheck {
            deadline: min_deadline(a.deadline, b.deadline),
        })
    }

    /// Returns the rows that have arrived since the last call on connections with `job_address`.
    pub fn take_previews(&self, job_address: usize) -> Vec<Part> {
        let take = |monitor: &Arc<ConnectionMonitor>| {
            // The lock keeps the connection from moving on to another blocking call meanwhile.
            let state = monitor.state.lock();
            (state.job_address == job_address).then(|| monitor.preview.take())?
        };
        self.get_monitors().iter().filter_map(take).collect()
    }

    pub fn interrupt(&self, job_address: usize) -> bool {
        self.get_monitors().iter().any(|monitor| {
            let mut state = monitor.state.lock();
            let is_running = job_address != 0 && state.job_address == job_address;
            if is_running {
                state.is_interrupted = true;
                state.abort(Error::interrupted());
            }
            is_running
        })
    }

    /// Aborts each connection that awaits one of these jobs, as it did at the previous call. To the
    /// executor it is a lost connection, which is safe even if the next job has just started.
    pub fn stop_cancelled_jobs(&self, job_addresses: &[usize]) {
        for monitor in self.get_monitors() {
            let mut state = monitor.state.lock();
            let address = monitor.awaited_job_address.load(Ordering::Relaxed);
            let is_awaiting = state.is_waiting && job_addresses.contains(&address);
            if std::mem::replace(&mut state.was_awaiting_cancelled_job, is_awaiting) && is_awaiting
            {
                state.abort(make_connection_lost_error(
                    "closed to stop a cancelled read",
                ));
            }
        }
    }

    /// Aborts every current and future wait.
    pub fn abort(&self) {
        self.is_aborted.store(true, Ordering::SeqCst);
        for monitor in self.get_monitors() {
            monitor.state.lock().abort(Error::closed());
        }
        let _ = self.wakeup.0.try_send(());
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted.load(Ordering::SeqCst)
    }

    /// Call after starting something that the watchdog must monitor.
    #[inline]
    pub fn wake_watchdog(&self, deadline: Option<Instant>) {
        let next_check = *self.next_check.lock();
        if next_check.is_none() || min_deadline(deadline, next_check) != next_check {
            let _ = self.wakeup.0.try_send(());
        }
    }

    /// Returns whether [`Self::wake_watchdog`] ended the wait. Any call of it between this wait
    /// and the next ends the next.
    pub fn wait_for_wakeup(&self, deadline: Option<Instant>) -> bool {
        *self.next_check.lock() = deadline;
        let was_woken = match deadline {
            Some(deadline) => self.wakeup.1.recv_deadline(deadline).is_ok(),
            None => self.wakeup.1.recv().is_ok(),
        };
        *self.next_check.lock() = None;
        was_woken
    }
}
