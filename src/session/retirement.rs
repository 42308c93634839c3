//! Replaces a session that has reached `max_lifetime`.

use std::time::Instant;

use super::{Connection, Session, connection::is_cancellation, open::Opener, setup::LOCK_PREFIX};
use crate::{
    client::Request,
    observe::{Counter, Event, Level, LogEntry},
    server_error::is_login_denied,
};

/// A failed replacement is retried after `max_lifetime` divided by this.
const ATTEMPTS_PER_LIFETIME: u32 = 10;

impl Connection {
    /// Keeps the session unless its replacement logs in: the password may have changed, or the server
    /// may accept no more connections.
    pub fn retire_session(&mut self, deadline: Option<Instant>) {
        let Some(endpoint) = self.session.as_ref().map(|session| session.endpoint) else {
            return;
        };
        let context = self.context.clone();
        // The connection's own monitor watches one socket at a time.
        let monitor = &context.monitors.create_monitor();
        let opener = Opener {
            context: &context,
            monitor,
            deadline,
        };
        match opener.open(endpoint) {
            Ok(session) => self.replacement = Some(session),
            Err(error) if is_cancellation(&error) => return,
            Err(error) => {
                let retry_delay = context.config.max_lifetime / ATTEMPTS_PER_LIFETIME;
                self.retire_at = Some(Instant::now() + retry_delay);
                context.stats.increment(Counter::ConnectErrors);
                // A denied login has its own log entry.
                if !is_login_denied(&error) {
                    let message = format!("a connection stays open beyond max_lifetime: {error}");
                    let entry = LogEntry::new(Level::Info, Event::Notice, message);
                    context.log.write(LogEntry {
                        error: Some(error),
                        ..entry
                    });
                }
                return;
            }
        }
        // Otherwise the replacement could find the lock still held, and kill this session.
        let sql = format!(
            "SELECT RELEASE_LOCK('{LOCK_PREFIX}{}') LIMIT 1 FOR UPDATE",
            self.id
        );
        let is_released = self.session.as_mut().is_some_and(|session| {
            (session.query_all(&[Request::text(&sql)], session.get_control_deadline())).is_ok()
        });
        if is_released {
            (self.session, self.needs_fence) = (None, false);
        }
        self.discard();
        // The caller reconnects after a failure.
        let _ = self.connect_once(deadline);
        self.replacement = None;
    }

    pub(super) fn take_replacement(&mut self, endpoint: usize) -> Option<Session> {
        let mut session = self
            .replacement
            .take_if(|session| session.endpoint == endpoint)?;
        std::mem::replace(&mut session.monitor, self.monitor.clone()).attach(None);
        self.monitor.attach(Some(session.socket.clone()));
        Some(session)
    }
}
