//! Opens a session on one endpoint: the login, and the choice of pipeline mode.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use crossbeam_channel::{SendError, at, select};

use super::{ServerInfo, Session, connection::is_cancellation, map_timeout_to_connection_error};
use crate::{
    client::{
        Client, ConnectionMonitor, LoginStream, PipelineMode, add_endpoint, is_unreachable, log_in,
    },
    context::Context,
    error::{Error, ErrorKind, Result, client_errno},
    observe::{Event, Level, LogEntry},
    os,
    server_error::{PASSWORD_EXPIRED, is_login_denied},
    time::min_deadline,
};

const PIPELINE_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// One failed probe may be an unrelated connection loss.
const MAX_PIPELINE_PROBES: usize = 2;
const PIPELINING_UNSUPPORTED_DURATION: Duration = Duration::from_secs(3600);
const LOGIN_DENIAL_LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Opener<'a> {
    pub context: &'a Arc<Context>,
    pub monitor: &'a Arc<ConnectionMonitor>,
    pub deadline: Option<Instant>,
}

impl Opener<'_> {
    /// Returns a session that is not yet set up.
    pub fn open(&self, endpoint_index: usize) -> Result<Session> {
        let result =
            self.negotiate_pipelining(endpoint_index)
                .map_err(|error| match error.errno() {
                    // MariaDB accepts the login, and then only a change of the password.
                    PASSWORD_EXPIRED => {
                        let endpoint = &self.context.config.endpoints[endpoint_index];
                        let message =
                            format!("cannot connect to {endpoint}: the password has expired");
                        Error::with_errno(ErrorKind::Connection, PASSWORD_EXPIRED, message)
                    }
                    _ => error,
                });
        log_denial(self.context, result.as_ref().err());
        result
    }

    fn negotiate_pipelining(&self, endpoint_index: usize) -> Result<Session> {
        let context = self.context;
        let mut probe_error = None;
        for _ in 0..MAX_PIPELINE_PROBES {
            if !context.config.pipeline || context.pipelining_unsupported.is_set() {
                break;
            }
            match self.start_session(
                self.log_in(endpoint_index)?,
                endpoint_index,
                PipelineMode::Pipelined,
            ) {
                Err(error) if !is_cancellation(&error) && !is_login_denied(&error) => {
                    probe_error = Some(error)
                }
                result => return result,
            }
        }
        let session = self.start_session(
            self.log_in(endpoint_index)?,
            endpoint_index,
            PipelineMode::OneAtATime,
        )?;
        // The same commands have now succeeded one at a time, so pipelining caused the failures.
        if let Some(error) = probe_error
            && context
                .pipelining_unsupported
                .set_for(PIPELINING_UNSUPPORTED_DURATION)
        {
            let message = format!(
                "{} does not support pipelining; sending one command at a time ({error})",
                context.config.endpoints[endpoint_index]
            );
            context
                .log
                .write_entry(Level::Warning, Event::Notice, message);
        }
        Ok(session)
    }

    fn start_session(
        &self,
        login: LoginStream,
        endpoint_index: usize,
        mode: PipelineMode,
    ) -> Result<Session> {
        let (context, socket) = (self.context, login.socket.clone());
        if let Some(cause) = &login.tls_failure
            && !context
                .has_logged_tls_fallback
                .swap(true, Ordering::Relaxed)
        {
            let endpoint = &context.config.endpoints[endpoint_index];
            let message = format!(
                "the connection to {endpoint} is not encrypted, as ssl_mode=PREFERRED allows: {cause}"
            );
            context
                .log
                .write_entry(Level::Warning, Event::Notice, message);
        }
        let timeout = match mode {
            PipelineMode::Pipelined => PIPELINE_PROBE_TIMEOUT.min(context.config.connect_timeout),
            PipelineMode::OneAtATime => context.config.connect_timeout,
        };
        let deadline = min_deadline(Some(Instant::now() + timeout), self.deadline);
        self.monitor.attach(Some(socket.clone()));
        let client = (self.monitor)
            .run_monitored(&context.monitors, deadline, || Client::open(login, mode))
            .map_err(|error| {
                self.monitor.attach(None);
                add_endpoint(
                    map_timeout_to_connection_error(error),
                    &context.config.endpoints[endpoint_index],
                )
            })?;
        if client.is_pipelined() {
            context
                .pipelined_connections
                .fetch_add(1, Ordering::Relaxed);
        }
        Ok(Session {
            context: context.clone(),
            monitor: self.monitor.clone(),
            socket,
            client,
            server_info: ServerInfo::default(),
            endpoint: endpoint_index,
            last_used: Instant::now(),
            role_checked: Instant::now(),
            autocommit: true,
        })
    }

    /// Whether the endpoint replies to a login in time, even if it rejects it.
    pub fn is_endpoint_reachable(&self, endpoint_index: usize) -> bool {
        let result = self.log_in(endpoint_index).map(LoginStream::close);
        !result.is_err_and(|error| is_unreachable(&error))
    }

    /// A login cannot be interrupted, so it runs on a thread that can be abandoned.
    fn log_in(&self, endpoint_index: usize) -> Result<LoginStream> {
        self.context.shutdown.check()?;
        let (sender, receiver) = crossbeam_channel::bounded(0);
        let context = self.context.clone();
        os::spawn("asyncpool-login", move || {
            let endpoint = &context.config.endpoints[endpoint_index];
            let login = os::catch_panic(|| log_in(&context.config, &context.credentials, endpoint))
                .map_err(|error| {
                    let context = format!("cannot connect to {endpoint}: the handshake failed");
                    error.with_context(ErrorKind::Connection, &context)
                });
            if let Err(SendError(Ok(login))) = sender.send(login.flatten()) {
                login.close();
            }
        })?;
        // `connect_timeout` applies to each step; this bounds a peer that sends one byte at a time.
        let start = Instant::now();
        let max_deadline = start + self.context.config.connect_timeout * 4;
        let deadline = self
            .deadline
            .map_or(max_deadline, |deadline| deadline.min(max_deadline));
        let make_timeout_error = || {
            let message = format!(
                "cannot connect to {}: the login did not complete within {:.1?}",
                self.context.config.endpoints[endpoint_index],
                start.elapsed()
            );
            Error::with_errno(ErrorKind::Connection, client_errno::HOST_REFUSED, message)
        };
        select! {
            recv(receiver) -> login => login.unwrap_or_else(|_| Err(make_timeout_error())),
            recv(self.context.shutdown.signal) -> _ => Err(Error::closed()),
            recv(at(deadline)) -> _ => Err(make_timeout_error()),
        }
    }
}

/// Logs the first denial after a successful login at once, and further ones at intervals.
fn log_denial(context: &Context, error: Option<&Error>) {
    let has_logged = &context.has_logged_login_denial;
    match error {
        None => drop(has_logged.set_for(Duration::ZERO)),
        Some(error) if is_login_denied(error) && !has_logged.is_set() => {
            has_logged.set_for(LOGIN_DENIAL_LOG_INTERVAL);
            let message = format!(
                "login denied; {}: {error}",
                context.credentials.describe_remedy()
            );
            let entry = LogEntry::new(Level::Warning, Event::Notice, message);
            context.log.write(LogEntry {
                error: Some(error.clone()),
                ..entry
            });
        }
        Some(_) => {}
    }
}
