//! One MySQL connection: takes a list of requests and returns one reply for each.
//!
//! An `Err` from a [`Client`] means that its connection is broken. A statement's own error is in its
//! reply.

mod auth;
mod commands;
mod credentials;
mod error;
mod framing;
mod login;
mod monitor;
mod password_proof;
mod placeholders;
mod response;
mod response_state;
mod row_collector;
mod socket;
mod statement_cache;
mod tls;

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    error::{CommandError, Error, ErrorKind, Result, client_errno},
    job::{Params, Statement},
    result::{Reply, RowSet},
    server_error::{ErrorClass, UNKNOWN_STATEMENT, classify_error},
};
use commands::{Command, CommandChannel, PreparedStatement};
pub use credentials::Credentials;
pub use error::{
    add_endpoint, is_connection_lost, make_connection_lost_error, make_not_sent_error,
};
pub use framing::Stream;
pub use login::{LoginStream, check_tls_files, is_unreachable, log_in};
pub use monitor::{ConnectionMonitor, MonitorRegistry, Peer, StalledConnection};
pub use response::SessionStatus;
pub use row_collector::ResultLimit;
use statement_cache::{CacheMisses, StatementCache};

/// A command's header, and the margin that the server keeps below `max_allowed_packet`.
const PACKET_OVERHEAD_BYTES: usize = 32;

/// These forms do not depend on `completion_type`. See [`Client::has_default_completion_type`].
pub const COMMIT: &str = "COMMIT AND NO CHAIN NO RELEASE";
pub const ROLLBACK: &str = "ROLLBACK AND NO CHAIN NO RELEASE";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PipelineMode {
    Pipelined,
    /// Each command waits for the reply to the previous one, as some proxies require.
    OneAtATime,
}

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Statement(Statement<'a>),
    /// Fails unsent with error 1243 if the statement is no longer valid.
    Pinned(PinnedStatement, Params<'a>),
}

impl<'a> Request<'a> {
    pub fn text(sql: &'a str) -> Self {
        Self::Statement(Statement::text(sql.as_bytes()))
    }
}

/// A prepared statement that the cache never evicts or prepares again. Unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PinnedStatement(u64);

/// What a [`ReplyHandler`] asks for after a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// Deliver no further reply. Later requests that are already in the pipeline still execute.
    Stop,
    /// Like `Stop`, but break the connection rather than wait for requests in the pipeline.
    Abandon,
}

/// Receives replies as they arrive.
pub trait ReplyHandler {
    /// The limit for the rows of the next reply.
    fn get_result_limit(&self) -> ResultLimit;
    /// Whether the requests behind one that cannot be sent are neither sent nor answered.
    fn stops_at_unsent_request(&self) -> bool {
        false
    }
    /// Called whenever the connection has transferred bytes.
    fn record_progress(&self) {}
    /// Called periodically with the rows so far of a long reply's first result set. An error breaks
    /// the connection.
    fn handle_partial_rows(&self, _set: &mut RowSet) -> Result<()> {
        Ok(())
    }
    fn handle_reply(&mut self, reply: Reply) -> Flow;
}

/// For each request, its command, or the error for which it is not sent.
type ResolvedCommands<'a> = SmallVec<Result<Command<'a>>, 4>;

pub struct Client {
    channel: CommandChannel,
    cache: StatementCache,
    pinned_statements: HashMap<PinnedStatement, PreparedStatement>,
    max_packet_size: usize,
    /// The last reply was an error for a request that was never sent for execution.
    pub last_request_was_unsent: bool,
    /// The connection broke during a prepare, so the first request without a reply may not be the
    /// cause.
    pub failed_during_prepare: bool,
    /// [`COMMIT`] and [`ROLLBACK`] are then sent as one word, the only form that Vitess parses and
    /// that ProxySQL and MaxScale recognize as the end of a transaction.
    pub has_default_completion_type: bool,
    /// How often the server has rejected the execution of a pinned statement.
    pub pinned_failure_count: u64,
}

impl Client {
    pub fn new(stream: Box<dyn Stream>, mode: PipelineMode) -> Self {
        Self {
            channel: CommandChannel::new(stream, mode),
            cache: StatementCache::default(),
            pinned_statements: HashMap::default(),
            max_packet_size: usize::MAX,
            last_request_was_unsent: false,
            failed_during_prepare: false,
            has_default_completion_type: false,
            pinned_failure_count: 0,
        }
    }

    /// Continues on the stream of a login. Fails if the peer does not support `mode`.
    pub fn open(login: LoginStream, mode: PipelineMode) -> Result<Self> {
        let mut client = Self::new(login.into_stream(), mode);
        client.channel.initialize()?;
        Ok(client)
    }

    /// Decodes result sets as if `CLIENT_DEPRECATE_EOF` had been negotiated.
    #[cfg(any(test, fuzzing))]
    pub fn deprecate_eof_packets(&mut self) {
        self.channel.deprecate_eof_packets();
    }

    pub fn configure(&mut self, is_mariadb: bool, max_packet_size: usize) {
        (self.cache.is_mariadb, self.max_packet_size) = (is_mariadb, max_packet_size);
    }

    /// Takes effect when the next statement is prepared.
    pub fn set_cache_capacity(&mut self, statement_count: usize) {
        self.cache.max_count = statement_count;
    }

    pub fn get_max_packet_size(&self) -> usize {
        self.max_packet_size
    }

    pub fn is_pipelined(&self) -> bool {
        self.channel.mode == PipelineMode::Pipelined
    }

    pub fn status_mut(&mut self) -> &mut SessionStatus {
        self.channel.status_mut()
    }

    /// Passes one reply for each request to `handler`, in order, until it asks to stop.
    pub fn execute_commands(
        &mut self,
        mut requests: &[Request],
        handler: &mut dyn ReplyHandler,
    ) -> Result<()> {
        self.cache.start_call();
        while !requests.is_empty() {
            let mut commands = self.resolve_commands(requests)?;
            if handler.stops_at_unsent_request()
                && let Some(index) = commands.iter().position(Result::is_err)
            {
                commands.truncate(index + 1);
                requests = &requests[..=index];
            }
            let sendable: SmallVec<Command, 4> = commands.iter().flatten().copied().collect();
            let mut forwarder = ReplyForwarder {
                handler,
                commands: &commands,
                reply_count: 0,
                flow: Flow::Continue,
                failures: Vec::new(),
                fatal_error: None,
            };
            forwarder.forward_unsent_errors();
            let result = match forwarder.flow {
                Flow::Continue => self.channel.execute(&sendable, &mut forwarder),
                _ => Ok(()),
            };
            forwarder.fatal_error.map_or(result, Err)?;
            self.last_request_was_unsent = commands[..forwarder.reply_count]
                .last()
                .is_some_and(Result::is_err);
            for (index, class) in forwarder.failures {
                match (requests[index], class) {
                    (Request::Statement(statement), ErrorClass::Stale) => {
                        self.cache.evict_sql(statement.sql)
                    }
                    (Request::Pinned(..), _) => self.pinned_failure_count += 1,
                    _ => {}
                }
            }
            self.close_evicted_statements()?;
            if forwarder.flow != Flow::Continue {
                break;
            }
            requests = &requests[commands.len()..];
        }
        Ok(())
    }

    /// Returns the commands for as many leading requests as fit the cache together, and prepares
    /// their statements.
    fn resolve_commands<'a>(&mut self, requests: &[Request<'a>]) -> Result<ResolvedCommands<'a>> {
        let mut commands = SmallVec::with_capacity(requests.len());
        let mut misses = CacheMisses::default();
        let mut unresolved = Vec::new();
        for request in requests {
            let statement = match *request {
                Request::Statement(statement) => statement,
                Request::Pinned(pinned, params) => {
                    let make_closed_error = || {
                        Error::from_server(
                            UNKNOWN_STATEMENT,
                            "HY000",
                            "the pinned statement is closed",
                        )
                    };
                    let prepared = self
                        .pinned_statements
                        .get(&pinned)
                        .ok_or_else(make_closed_error);
                    commands.push(prepared.and_then(|prepared| prepared.bind(params)));
                    continue;
                }
            };
            let command = if let Err(error) = self.check_packet_size(statement) {
                Err(error)
            } else if !statement.prepared {
                Ok(Command::Query(self.abbreviate_sql(statement.sql)))
            } else if let Some(prepared) = self.cache.get(statement) {
                prepared.bind(statement.params)
            } else {
                // A statement can be closed only while no command refers to it.
                if commands.is_empty() {
                    self.cache.reserve(statement.sql);
                    self.close_evicted_statements()?;
                }
                let Some(miss_index) = misses.add(statement, &self.cache, commands.is_empty())
                else {
                    break;
                };
                unresolved.push((commands.len(), miss_index, statement.params));
                Ok(Command::Query(b""))
            };
            commands.push(command);
        }
        if !unresolved.is_empty() {
            let results = self.prepare_misses(misses)?;
            for (command_index, miss_index, params) in unresolved {
                commands[command_index] = results[miss_index]
                    .clone()
                    .and_then(|prepared| prepared.bind(params));
            }
        }
        Ok(commands)
    }

    fn abbreviate_sql<'a>(&self, sql: &'a [u8]) -> &'a [u8] {
        match self.has_default_completion_type {
            true if sql == COMMIT.as_bytes() => b"COMMIT",
            true if sql == ROLLBACK.as_bytes() => b"ROLLBACK",
            _ => sql,
        }
    }

    /// Returns the prepared statement or the server's error for each miss.
    fn prepare_misses(&mut self, misses: CacheMisses) -> Result<Vec<Result<PreparedStatement>>> {
        let sql_texts: Vec<_> = misses.list.iter().map(|miss| miss.sql).collect();
        let replies = (self.channel.prepare(&sql_texts))
            .inspect_err(|_| self.failed_during_prepare = true)?;
        let insert =
            |(miss, reply): (_, Result<_>)| reply.map(|reply| self.cache.insert(miss, reply));
        Ok(misses.list.into_iter().zip(replies).map(insert).collect())
    }

    fn check_packet_size(&self, statement: Statement) -> Result<()> {
        let Statement { sql, params, .. } = statement;
        let size = sql
            .len()
            .max(statement.size() - sql.len() + params.len() / 8);
        if size + PACKET_OVERHEAD_BYTES <= self.max_packet_size {
            return Ok(());
        }
        let message = format!(
            "a statement of {size} bytes exceeds the server's max_allowed_packet ({})",
            self.max_packet_size
        );
        Err(Error::with_errno(
            ErrorKind::TooLarge,
            client_errno::PACKET_TOO_LARGE,
            message,
        ))
    }

    fn prepare_uncached(&mut self, sql: &[u8]) -> Result<PreparedStatement, CommandError> {
        self.check_packet_size(Statement::text(sql))
            .map_err(CommandError::Statement)?;
        let reply = self.channel.prepare(&[sql])?.swap_remove(0);
        Ok(reply.map_err(CommandError::Statement)?.statement)
    }

    /// Prepares and closes `sql`, and returns its placeholder count.
    pub fn validate_statement(&mut self, sql: &[u8]) -> Result<usize, CommandError> {
        let prepared = self.prepare_uncached(sql)?;
        self.channel.close_statements([prepared.id])?;
        Ok(prepared.placeholder_count)
    }

    pub fn prepare_pinned(&mut self, sql: &[u8]) -> Result<PinnedStatement, CommandError> {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let prepared = self.prepare_uncached(sql)?;
        let pinned = PinnedStatement(NEXT_KEY.fetch_add(1, Ordering::Relaxed));
        self.pinned_statements.insert(pinned, prepared);
        Ok(pinned)
    }

    pub fn close_pinned(&mut self, pinned: PinnedStatement) -> Result<()> {
        let prepared = self.pinned_statements.remove(&pinned);
        self.channel
            .close_statements(prepared.map(|prepared| prepared.id))
    }

    /// Closes the cached and the pinned statements.
    pub fn close_all_statements(&mut self) -> Result<()> {
        let pinned_ids = self
            .pinned_statements
            .drain()
            .map(|(_, prepared)| prepared.id);
        self.channel.close_statements(pinned_ids)?;
        self.cache.evict_all();
        self.close_evicted_statements()
    }

    fn close_evicted_statements(&mut self) -> Result<()> {
        self.channel.close_statements(self.cache.take_evicted_ids())
    }

    /// Sends COM_RESET_CONNECTION, which also closes every prepared statement.
    pub fn reset(&mut self) -> Result<()> {
        self.cache.evict_all();
        self.cache.take_evicted_ids();
        self.pinned_statements.clear();
        self.channel.reset()
    }
}

/// Forwards the server's replies to `handler`, and inserts the errors of unsent requests in order.
struct ReplyForwarder<'a> {
    handler: &'a mut dyn ReplyHandler,
    commands: &'a [Result<Command<'a>>],
    reply_count: usize,
    flow: Flow,
    /// The index of each command that the server rejected, and the class of its error.
    failures: Vec<(usize, ErrorClass)>,
    fatal_error: Option<Error>,
}

impl ReplyForwarder<'_> {
    fn forward_reply(&mut self, reply: Reply) {
        self.reply_count += 1;
        self.flow = self.handler.handle_reply(reply);
    }

    fn forward_unsent_errors(&mut self) {
        while self.flow == Flow::Continue
            && let Some(Err(error)) = self.commands.get(self.reply_count)
        {
            self.forward_reply(error.clone().into());
        }
    }
}

impl ReplyHandler for ReplyForwarder<'_> {
    fn get_result_limit(&self) -> ResultLimit {
        self.handler.get_result_limit()
    }

    fn handle_partial_rows(&self, set: &mut RowSet) -> Result<()> {
        self.handler.handle_partial_rows(set)
    }

    fn record_progress(&self) {
        self.handler.record_progress();
    }

    fn handle_reply(&mut self, reply: Reply) -> Flow {
        match reply.error.as_ref().map(classify_error) {
            Some(ErrorClass::Fatal) => {
                self.fatal_error = reply.error.map(make_connection_lost_error);
                return Flow::Stop;
            }
            Some(class) => self.failures.push((self.reply_count, class)),
            None => {}
        }
        self.forward_reply(reply);
        self.forward_unsent_errors();
        self.flow
    }
}
