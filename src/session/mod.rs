//! A server session, and the connection that replaces its session when that breaks.

pub mod catalog_loader;
mod connection;
mod failover;
pub mod liveness;
pub mod marker;
mod open;
mod read_only;
mod retirement;
mod server_info;
mod setup;

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

pub use crate::client::{COMMIT, ROLLBACK};
use crate::{
    client::{
        Client, ConnectionMonitor, Flow, PinnedStatement, ReplyHandler, Request, ResultLimit,
        SessionStatus, add_endpoint, make_connection_lost_error,
    },
    context::Context,
    error::{CommandError, Error, ErrorKind, Result},
    os::{self, Interest, Socket},
    result::Reply,
    time::min_deadline,
};
pub use connection::{Connection, ConnectionRole};
pub use failover::make_no_writable_host_error;
use read_only::ReadOnlyReplyHandler;
pub use server_info::{Proxy, ServerInfo};

/// For the replies to internal statements.
pub const INTERNAL_RESULT_LIMIT: ResultLimit = ResultLimit {
    max_bytes: 16 << 20,
    error_kind: ErrorKind::TooLarge,
};

/// FOR UPDATE makes a proxy that splits reads from writes send the query to the primary. An Aurora
/// reader sets only `innodb_read_only`.
pub const READ_ONLY_QUERY: &str =
    "SELECT IF(@@innodb_read_only, 1, @@read_only) LIMIT 1 FOR UPDATE";

/// Parses the reply to [`READ_ONLY_QUERY`].
pub fn parse_read_only_reply(reply: Reply) -> bool {
    server_info::is_on(&reply.get_scalar())
}

/// A session that has been idle this long is pinged before work that cannot be retried.
const PING_AFTER_IDLE_DURATION: Duration = Duration::from_millis(500);

/// An `Err` from a session means that it is broken, and must be discarded.
pub struct Session {
    context: Arc<Context>,
    monitor: Arc<ConnectionMonitor>,
    socket: Arc<Socket>,
    client: Client,
    pub server_info: ServerInfo,
    pub endpoint: usize,
    pub last_used: Instant,
    /// When `read_only` was last queried.
    role_checked: Instant,
    /// Updated by any caller that sends `SET autocommit`. Enabling autocommit commits, so no
    /// transaction may be left open between calls.
    autocommit: bool,
}

impl Session {
    /// Runs `operation` under the watchdog, and catches its panics.
    fn run_monitored<T>(
        &mut self,
        deadline: Option<Instant>,
        operation: impl FnOnce(&mut Client) -> Result<T>,
    ) -> Result<T> {
        let result = self
            .monitor
            .run_monitored(&self.context.monitors, deadline, || {
                os::catch_panic(|| operation(&mut self.client))?
            });
        self.last_used = Instant::now();
        result.map_err(|error| {
            // A caller that ignores the error leaves it to the next command.
            self.monitor.mark_broken();
            add_endpoint(error, &self.context.config.endpoints[self.endpoint])
        })
    }

    /// Like [`Self::run_monitored`], for an operation that can fail without breaking the session.
    fn run_command<T>(
        &mut self,
        deadline: Option<Instant>,
        operation: impl FnOnce(&mut Client) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        self.run_monitored(deadline, |client| match operation(client) {
            Err(CommandError::Connection(error)) => Err(error),
            result => Ok(result),
        })?
    }

    /// Returns a lost-connection error that names this session's endpoint.
    pub fn make_connection_lost_error(&self, cause: impl std::fmt::Display) -> Error {
        add_endpoint(
            make_connection_lost_error(cause),
            &self.context.config.endpoints[self.endpoint],
        )
    }

    /// Passes one reply for each request to `handler`, in order, until it asks to stop.
    pub fn execute_commands(
        &mut self,
        requests: &[Request],
        deadline: Option<Instant>,
        handler: &mut dyn ReplyHandler,
    ) -> Result<()> {
        self.client
            .set_cache_capacity(if self.context.prepared_limit_reached.is_set() {
                1
            } else {
                self.context.config.statement_cache
            });
        let handler = match self.context.config.read_only {
            true => &mut ReadOnlyReplyHandler(handler),
            false => handler,
        };
        self.run_monitored(deadline, |client| {
            client.execute_commands(requests, handler)
        })?;
        // The replies are complete, so a connection error is left to the next command.
        let _ = self.release_statements_if_limited();
        Ok(())
    }

    /// Closes all prepared statements while the server is at `max_prepared_stmt_count`.
    pub fn release_statements_if_limited(&mut self) -> Result<()> {
        if !self.context.prepared_limit_reached.is_set() {
            return Ok(());
        }
        let last_used = self.last_used;
        let result = self.run_monitored(self.get_control_deadline(), Client::close_all_statements);
        self.last_used = last_used;
        result
    }

    /// Closes the cached and the pinned statements. The next command reports a connection error.
    pub fn close_statements(&mut self) {
        let _ = self.run_monitored(self.get_control_deadline(), Client::close_all_statements);
    }

    /// Executes internal statements, and returns all their replies.
    pub fn query_all(
        &mut self,
        requests: &[Request],
        deadline: Option<Instant>,
    ) -> Result<Vec<Reply>> {
        let mut collector = ReplyCollector(Vec::with_capacity(requests.len()));
        self.execute_commands(requests, deadline, &mut collector)?;
        Ok(collector.0)
    }

    /// Executes every statement, and returns the reply to the last or the first error.
    pub fn execute_all(
        &mut self,
        statements: &[&str],
        deadline: Option<Instant>,
    ) -> Result<Reply, CommandError> {
        let requests: Vec<_> = statements.iter().copied().map(Request::text).collect();
        (self.query_all(&requests, deadline)?.into_iter())
            .try_fold(Reply::default(), |_, reply| reply.into_result())
            .map_err(CommandError::Statement)
    }

    /// Executes statements that fail only on a broken session.
    pub fn execute_required(
        &mut self,
        statements: &[&str],
        deadline: Option<Instant>,
    ) -> Result<Reply> {
        self.execute_all(statements, deadline)
            .map_err(|error| match error {
                CommandError::Statement(error) => self.make_connection_lost_error(error),
                CommandError::Connection(error) => error,
            })
    }

    /// Executes one required statement that the server answers immediately.
    pub fn execute_control(&mut self, sql: &str, deadline: Option<Instant>) -> Result<Reply> {
        self.execute_required(&[sql], min_deadline(deadline, self.get_control_deadline()))
    }

    /// The deadline for a command that the server answers immediately.
    pub fn get_control_deadline(&self) -> Option<Instant> {
        Some(Instant::now() + self.context.config.connect_timeout)
    }

    /// Returns the statement, if any, that the caller must send first to set autocommit to `enabled`.
    pub fn switch_autocommit(&mut self, enabled: bool) -> Option<&'static str> {
        let statement = if enabled {
            "SET autocommit=1"
        } else {
            "SET autocommit=0"
        };
        (std::mem::replace(&mut self.autocommit, enabled) != enabled).then_some(statement)
    }

    pub fn is_autocommit(&self) -> bool {
        self.autocommit
    }

    /// Call after a statement that may have changed `completion_type`.
    pub fn forget_completion_type(&mut self) {
        self.client.has_default_completion_type = false;
    }

    pub fn status_mut(&mut self) -> &mut SessionStatus {
        self.client.status_mut()
    }

    pub fn is_pipelined(&self) -> bool {
        self.client.is_pipelined()
    }

    /// Queries the server, since an error packet has no status flags.
    pub fn is_in_transaction(&mut self, deadline: Option<Instant>) -> Result<bool> {
        self.execute_control("DO 0", deadline)?;
        Ok(self.status_mut().in_transaction)
    }

    pub fn query_last_insert_id(&mut self, deadline: Option<Instant>) -> Result<u64> {
        let reply = self.execute_control("SELECT LAST_INSERT_ID() LIMIT 1 FOR UPDATE", deadline)?;
        Ok(reply.get_scalar().parse().unwrap_or(0))
    }

    pub fn set_last_insert_id(&mut self, id: u64, deadline: Option<Instant>) -> Result<()> {
        self.execute_control(&format!("DO LAST_INSERT_ID({id})"), deadline)
            .map(drop)
    }

    fn is_read_only(&mut self, deadline: Option<Instant>) -> Result<bool> {
        self.role_checked = Instant::now();
        self.execute_control(READ_ONLY_QUERY, deadline)
            .map(parse_read_only_reply)
    }

    /// Whether the server has closed the connection or sent a disconnect error packet. The only
    /// other data on an idle socket is a TLS key update, which then costs a reconnect.
    pub fn is_closed_by_server(&self) -> bool {
        self.socket
            .wait_until_ready(Interest::Read, Some(Duration::ZERO))
    }

    /// Ensures that the session is alive and in autocommit mode, before work that cannot be retried.
    pub fn ensure_ready(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.ensure_ready_in_mode(true, deadline)
    }

    /// [`Self::ensure_ready`] with the given `autocommit` mode.
    pub fn ensure_ready_in_mode(
        &mut self,
        autocommit: bool,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if self.is_closed_by_server() {
            return Err(self.make_connection_lost_error("the server closed the idle connection"));
        }
        let ping = (self.last_used.elapsed() > PING_AFTER_IDLE_DURATION).then_some("DO 0");
        if let Some(statement) = self.switch_autocommit(autocommit).or(ping) {
            self.execute_control(statement, deadline).map_err(|error| {
                add_endpoint(
                    map_timeout_to_connection_error(error),
                    &self.context.config.endpoints[self.endpoint],
                )
            })?;
        }
        Ok(())
    }

    /// Prepares and closes `sql`, and returns its placeholder count.
    pub fn validate_statement(
        &mut self,
        sql: &[u8],
        deadline: Option<Instant>,
    ) -> Result<usize, CommandError> {
        self.run_command(deadline, |client| client.validate_statement(sql))
    }

    /// Prepares `sql` for [`Request::Pinned`]. The statement stays valid until
    /// [`Self::close_pinned`], [`Self::close_statements`], a reset or the end of the session.
    pub fn prepare_pinned(
        &mut self,
        sql: &str,
        deadline: Option<Instant>,
    ) -> Result<PinnedStatement, CommandError> {
        self.run_command(deadline, |client| client.prepare_pinned(sql.as_bytes()))
    }

    /// The next command reports a connection error, if there is one.
    pub fn close_pinned(&mut self, statement: PinnedStatement) {
        let _ = self.run_monitored(self.get_control_deadline(), |client| {
            client.close_pinned(statement)
        });
    }

    /// Whether the last reply was an error for a statement that was never sent for execution.
    pub fn last_request_was_unsent(&self) -> bool {
        self.client.last_request_was_unsent
    }

    /// Whether the connection broke during a prepare, so that the first statement without a reply
    /// may not be the cause.
    pub fn failed_during_prepare(&self) -> bool {
        self.client.failed_during_prepare
    }

    /// Ends a session that is broken or out of sync, without COM_QUIT: those bytes could complete
    /// a partly sent command.
    pub fn discard(self) {
        self.socket.abort_io();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.monitor.attach(None);
        if self.is_pipelined() {
            self.context
                .pipelined_connections
                .fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// A timeout of a control statement indicates a dead connection, not a slow job.
pub fn map_timeout_to_connection_error(error: Error) -> Error {
    if error.kind() == ErrorKind::Timeout {
        make_connection_lost_error(error)
    } else {
        error
    }
}

#[derive(Default)]
struct ReplyCollector(Vec<Reply>);

impl ReplyHandler for ReplyCollector {
    fn get_result_limit(&self) -> ResultLimit {
        INTERNAL_RESULT_LIMIT
    }

    fn handle_reply(&mut self, reply: Reply) -> Flow {
        self.0.push(reply);
        Flow::Continue
    }
}
