//! Host selection and failover.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use super::{Connection, Session, connection::is_cancellation};
use crate::{
    error::Error,
    observe::{Event, Level, PoolState},
    server_error::is_connection_limit_error,
    time::is_expired,
};

impl Connection {
    /// Of several hosts, selects a writable one, since a replica would return stale data. A pool that
    /// has never connected to a writable host is assumed to be a pool of replicas.
    pub(super) fn select_host(
        &mut self,
        deadline: Option<Instant>,
    ) -> Result<Session, (PoolState, Error)> {
        let context = self.context.clone();
        let host_count = context.config.endpoints.len();
        let first = context.preferred_endpoint.load(Ordering::Relaxed);
        let (mut errors, mut replica) = (Vec::new(), None);
        for endpoint in (first..first + host_count).map(|index| index % host_count) {
            match self.open_session(endpoint, deadline) {
                Ok(session)
                    if context.config.selects_writable_host()
                        && session.server_info.is_read_only =>
                {
                    replica = replica.or(Some(endpoint))
                }
                Ok(session) => {
                    context.has_seen_writable.store(true, Ordering::Relaxed);
                    context
                        .preferred_endpoint
                        .store(endpoint, Ordering::Relaxed);
                    if context.endpoint_in_use.swap(endpoint, Ordering::Relaxed) != endpoint {
                        let message = format!(
                            "the pool has moved to {}",
                            context.config.endpoints[endpoint]
                        );
                        context
                            .log
                            .write_entry(Level::Warning, Event::Notice, message);
                    }
                    return Ok(session);
                }
                // This host is still in use, and the next one could be a second writable host.
                Err(error) if is_connection_limit_error(&error) || is_cancellation(&error) => {
                    return Err((PoolState::Down, error));
                }
                Err(error) => errors.push(error),
            }
            // The caller's deadline is no reason to fail over. The reconnect that fences this
            // connection waits for the full connect_timeout.
            if is_expired(deadline) {
                self.needs_fence |= host_count > 1;
                break;
            }
            self.skip_endpoint(endpoint);
        }
        let combined_error = errors
            .into_iter()
            .reduce(|earlier, last| last.with_context(last.kind(), earlier.message()));
        match (replica, combined_error) {
            (Some(endpoint), _) if !context.has_seen_writable.load(Ordering::Relaxed) => self
                .open_session(endpoint, deadline)
                .map_err(|error| (PoolState::Down, error)),
            (None, Some(error)) => Err((PoolState::Down, error)),
            _ => Err((PoolState::ReadOnly, make_no_writable_host_error())),
        }
    }

    fn skip_endpoint(&self, endpoint: usize) {
        let next = (endpoint + 1) % self.context.config.endpoints.len();
        let _ = self.context.preferred_endpoint.compare_exchange(
            endpoint,
            next,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }

    /// Disconnects from a server that rejected a write. Its host name may resolve to another by now.
    pub fn disconnect_from_read_only_host(&mut self, error: &Error) {
        self.context
            .health
            .set_state(PoolState::ReadOnly, Some(error), &self.context.log);
        if let Some(session) = self.session.take() {
            self.skip_endpoint(session.endpoint);
        }
        self.discard();
    }

    /// Whether the pool has several hosts, of which it uses only a writable one.
    pub(super) fn has_failover_hosts(&self) -> bool {
        self.context.config.selects_writable_host()
            && self.context.has_seen_writable.load(Ordering::Relaxed)
    }

    /// Drops the session if the pool has moved to another host or its host has become read-only, and
    /// returns whether it did. Such a host still accepts reads, and writes of a privileged account.
    /// A `read_only` check that is newer than `max_check_age` is not repeated.
    pub fn disconnect_if_demoted(
        &mut self,
        max_check_age: Duration,
        deadline: Option<Instant>,
    ) -> bool {
        let has_failover_hosts = self.has_failover_hosts();
        let Some(session) = self.session.as_mut().filter(|_| has_failover_hosts) else {
            return false;
        };
        let is_demoted = session.endpoint != self.context.endpoint_in_use.load(Ordering::Relaxed)
            || (session.role_checked.elapsed() >= max_check_age
                && session.is_read_only(deadline).unwrap_or(true));
        if is_demoted {
            self.discard();
        }
        is_demoted
    }

    /// An account that is exempt from `read_only` must still not write to a replica.
    pub fn get_replica_write_error(&self) -> Option<Error> {
        let is_replica = self
            .session
            .as_ref()
            .is_some_and(|session| session.server_info.is_read_only);
        (is_replica && self.context.config.selects_writable_host())
            .then(make_no_writable_host_error)
    }

    /// Returns the error of the last rejected write, if the server is still read-only.
    pub fn get_expected_write_error(&self) -> Option<Error> {
        let health = &self.context.health;
        let is_read_only = self
            .session
            .as_ref()
            .is_some_and(|session| session.server_info.is_read_only);
        (is_read_only && health.state() == PoolState::ReadOnly).then(|| {
            health
                .last_error()
                .unwrap_or_else(make_no_writable_host_error)
        })
    }
}

pub fn make_no_writable_host_error() -> Error {
    Error::from_server(1290, "HY000", "every host that answers is read-only")
}
