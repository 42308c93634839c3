//! A pool connection, which owns one server session at a time: reconnecting, resetting, keepalive
//! and retirement.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Session, map_timeout_to_connection_error,
    marker::{CONNECTION_ID_DIGITS, Marker},
    open::Opener,
    setup::LOCK_PREFIX,
};
use crate::{
    client::{ConnectionMonitor, make_not_sent_error},
    context::Context,
    error::{Error, ErrorKind, Result},
    observe::{Counter, PoolState},
    server_error::{is_connection_limit_error, is_login_denied},
    time::{ReconnectBackoff, is_expired, min_deadline, to_optional_timeout},
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Each of [`Connection::candidate_variables`] costs a round trip per session setup.
const MAX_UNASSIGNED_CANDIDATES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionRole {
    /// Executes queued jobs on a worker thread.
    Worker,
    /// Executes blocking calls and checkouts on the caller's thread.
    Blocking,
}

pub struct Connection {
    pub context: Arc<Context>,
    pub monitor: Arc<ConnectionMonitor>,
    pub marker: Marker,
    pub session: Option<Session>,
    pub role: ConnectionRole,
    /// Part of the name of the connection's lock, and of the id of its marker row.
    pub id: String,
    /// An earlier session may still be running on a server.
    pub(super) needs_fence: bool,
    pub(super) retire_at: Option<Instant>,
    /// Opened before the current session is retired, and not yet set up.
    pub(super) replacement: Option<Session>,
    /// The number of sessions opened so far.
    pub session_count: u64,
    /// User variables that jobs read without assigning. Each session setup checks which it has assigned.
    candidate_variables: Vec<String>,
}

impl Connection {
    pub fn new(context: Arc<Context>, role: ConnectionRole) -> Result<Self> {
        // A seeded generator would repeat its output in a forked process.
        let mut random = [0; CONNECTION_ID_DIGITS / 2];
        getrandom::fill(&mut random).map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("cannot generate a connection id: {error}"),
            )
        })?;
        let id: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self {
            monitor: context.monitors.create_monitor(),
            marker: Marker::new(&context.config, &id),
            context,
            session: None,
            role,
            id,
            needs_fence: false,
            retire_at: None,
            replacement: None,
            session_count: 0,
            candidate_variables: Vec::new(),
        })
    }

    pub fn needs_fence(&self) -> bool {
        self.needs_fence && self.session.is_none()
    }

    /// Retries until there is a session, `deadline` expires or the pool closes.
    pub fn connect(&mut self, deadline: Option<Instant>) -> Result<&mut Session> {
        let (mut backoff, mut previous_error) = (ReconnectBackoff::default(), None);
        while self.session.is_none()
            && let Err(error) = self.connect_once(deadline)
        {
            self.monitor.check_interrupt()?;
            // An attempt that the deadline aborted has a less specific error than the previous one.
            let error = previous_error
                .filter(|_| is_expired(deadline))
                .unwrap_or(error);
            self.context
                .shutdown
                .sleep_interruptibly(backoff.record_failure(), deadline)?;
            if is_expired(deadline) {
                return Err(
                    error.with_context(ErrorKind::Timeout, "timed out waiting for a connection")
                );
            }
            previous_error = Some(error);
        }
        self.get_session()
    }

    pub fn get_session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(make_not_sent_error)
    }

    /// Tries each endpoint once.
    pub fn connect_once(&mut self, deadline: Option<Instant>) -> Result<()> {
        let context = self.context.clone();
        let is_reconnect = self.needs_fence;
        let (health, stats) = (&context.health, &context.stats);
        let started_at = Instant::now();
        match self.select_host(deadline) {
            Ok(session) => {
                stats.increment(Counter::Connects);
                stats.add(Counter::Reconnects, is_reconnect.into());
                if !(session.server_info.is_read_only && health.state() == PoolState::ReadOnly) {
                    health.set_state(PoolState::Up, None, &context.log);
                }
                // Jittered, so that connections opened together do not retire together.
                let lifetime = to_optional_timeout(context.config.max_lifetime)
                    .map(|max_lifetime| max_lifetime.mul_f64(1.0 - fastrand::f64() / 10.0));
                self.retire_at = lifetime.map(|lifetime| Instant::now() + lifetime);
                self.marker.attach_session(&session);
                self.session_count += 1;
                self.session = Some(session);
                Ok(())
            }
            Err((_, error)) if is_cancellation(&error) => Err(error),
            Err((state, error)) => {
                stats.increment(Counter::ConnectErrors);
                // The expiry of the caller's deadline says nothing about the server's state.
                if is_expired(deadline) {
                    health.record_error(&health.last_error().unwrap_or(error.clone()));
                } else if is_connection_limit_error(&error)
                    // The workers' sessions outlive a password change.
                    || (is_login_denied(&error) && self.role == ConnectionRole::Blocking)
                {
                    health.record_error(&error);
                } else {
                    health.set_state_unless_up_since(started_at, state, &error, &context.log);
                }
                Err(error)
            }
        }
    }

    fn make_opener(&self, deadline: Option<Instant>) -> Opener<'_> {
        Opener {
            context: &self.context,
            monitor: &self.monitor,
            deadline,
        }
    }

    pub(super) fn open_session(
        &mut self,
        endpoint: usize,
        deadline: Option<Instant>,
    ) -> Result<Session> {
        let mut session = match self.take_replacement(endpoint) {
            Some(session) => session,
            None => (self.make_opener(deadline).open(endpoint))
                .map_err(map_timeout_to_connection_error)?,
        };
        self.needs_fence = true;
        match session
            .fence_previous_session(&self.id, deadline)
            .and_then(|()| session.set_up(&self.id, &self.candidate_variables, deadline))
        {
            Ok(()) => Ok(session),
            Err(error) => {
                session.discard();
                let kind = if is_cancellation(&error) {
                    error.kind()
                } else {
                    ErrorKind::Connection
                };
                let endpoint = &self.context.config.endpoints[endpoint];
                Err(map_timeout_to_connection_error(error)
                    .with_context(kind, &format!("cannot set up the session on {endpoint}")))
            }
        }
    }

    /// Drops a broken session without writing to it.
    pub fn discard(&mut self) {
        if let Some(session) = self.session.take() {
            session.discard();
        }
    }

    pub fn discard_if_ended(&mut self) {
        if self
            .session
            .as_ref()
            .is_some_and(Session::is_closed_by_server)
        {
            self.discard();
        }
    }

    pub fn is_past_lifetime(&self) -> bool {
        self.session
            .as_ref()
            .zip(self.retire_at)
            .is_some_and(|(session, retire_at)| retire_at <= session.last_used)
    }

    /// Whether the session's host answers a new login before `deadline`, even if it rejects it.
    pub fn is_host_responsive(&self, deadline: Instant) -> bool {
        let opener = self.make_opener(Some(deadline));
        (self.session.iter()).any(|session| opener.is_endpoint_reachable(session.endpoint))
    }

    /// Whether LAST_INSERT_ID() carries over from job to job.
    pub fn preserves_insert_id(&self) -> bool {
        self.role == ConnectionRole::Worker && self.context.config.workers == 1
    }

    /// Makes the session equal to a new one, or discards it.
    fn renew_session(&mut self, may_reset: bool) {
        let mut renew = || {
            let session = self.session.as_mut().ok_or_else(make_not_sent_error)?;
            if may_reset && session.reset(&self.id, &self.candidate_variables)? {
                return Ok(());
            }
            (self.session, self.needs_fence) = (None, false);
            self.connect_once(None)
        };
        if renew().is_err() {
            self.discard();
        }
    }

    /// Discards the state that a job or a checkout left in the session.
    pub fn reset_session(&mut self) {
        self.renew_session(true);
    }

    pub fn replace_session(&mut self) {
        self.renew_session(false);
    }

    /// Asks the server whether the session setup assigns the user variable `name`, which the text of
    /// `init_sql` does not show. Returns true if the job that reads it must be planned again, and
    /// false if the variable needs no new check.
    pub fn load_setup_variable(&mut self, name: &str) -> bool {
        let Some(Session { server_info, .. }) = &self.session else {
            return false;
        };
        let has_setup = server_info.has_login_settings || !self.context.config.init_sql.is_empty();
        let candidates = &mut self.candidate_variables;
        if !has_setup || candidates.iter().any(|candidate| candidate == name) {
            return false;
        }
        if candidates.len() >= server_info.setup_variables.len() + MAX_UNASSIGNED_CANDIDATES
            && let Some(index) = candidates
                .iter()
                .position(|name| !server_info.setup_variables.contains(name))
        {
            candidates.remove(index);
        }
        candidates.push(name.to_owned());
        // In a used session, the value could come from a trigger or procedure of an earlier job.
        self.reset_session();
        true
    }

    pub fn has_setup_variable(&self, name: &String) -> bool {
        (self.session.iter()).any(|session| session.server_info.setup_variables.contains(name))
    }

    /// A query that releases every named lock but the connection's own, and returns 1 if there was
    /// one. There is none if the session setup acquires a lock.
    pub fn get_lock_check_sql(&self) -> Option<String> {
        let has_setup_lock = self.session.as_ref()?.server_info.setup_acquires_lock;
        (!has_setup_lock).then(|| {
            format!(
                "SELECT RELEASE_ALL_LOCKS() > 1, GET_LOCK('{LOCK_PREFIX}{}', 0) LIMIT 1 FOR UPDATE",
                self.id
            )
        })
    }

    /// When [`Self::maintain`] must next ping or retire the session.
    pub fn get_next_maintenance_time(&self) -> Option<Instant> {
        let session = self.session.as_ref()?;
        let half_wait_timeout =
            Duration::from_secs(session.server_info.wait_timeout_seconds.max(1)) / 2;
        let ping_at = to_optional_timeout(self.context.config.keepalive)
            .map(|keepalive| session.last_used + keepalive.min(half_wait_timeout));
        min_deadline(ping_at, self.retire_at)
    }

    /// Call between jobs. Retires an old session, and pings an idle one.
    pub fn maintain(&mut self) {
        if is_expired(self.retire_at) {
            self.retire_session(None);
        }
        let is_due = is_expired(self.get_next_maintenance_time());
        let has_failover_hosts = self.has_failover_hosts();
        let Some(session) = &mut self.session else {
            return;
        };
        let mut is_usable = session.release_statements_if_limited().is_ok();
        if is_usable && is_due {
            let is_read_only = session.is_read_only(None);
            is_usable =
                is_read_only.is_ok_and(|is_read_only| !(has_failover_hosts && is_read_only));
        }
        if !is_usable || self.marker.renew_retention(session).is_err() {
            self.discard();
        }
    }

    /// Deletes the marker row, and ends the session with COM_QUIT.
    pub fn close(&mut self) {
        let Some(session) = &mut self.session else {
            return;
        };
        match self
            .marker
            .delete_row(session, Some(Instant::now() + CLOSE_TIMEOUT))
        {
            Ok(()) => (self.session, self.needs_fence) = (None, false),
            Err(_) => self.discard(),
        }
    }
}

/// Whether the client ended the attempt, so that the error says nothing about the server.
pub(super) fn is_cancellation(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::Cancelled)
}
