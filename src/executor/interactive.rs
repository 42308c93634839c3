//! An interactive transaction on one connection: its start, its jobs, its COMMIT and its rollback.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::{
    Executor, SessionChanges, Task,
    backend::Backend,
    retry::{MIN_RESOLUTION_TIMEOUT, retry_until},
    sequential::execute_in_open_transaction,
    server::ServerBackend,
};
use crate::{
    client::{Request, is_connection_lost, make_connection_lost_error},
    error::{CommandError, Error, ErrorKind, Result},
    observe::Counter,
    plan::{
        catalog::{Catalog, TableRequest},
        interactive::{RestartCause, TransactionEnd},
        recovery::{MAX_CONNECTION_LOSSES, make_partial_rollback_error},
    },
    result::{Outcome, Replies, Reply},
    server_error::{ErrorClass, classify_error},
    session::{
        COMMIT, Connection, READ_ONLY_QUERY, ROLLBACK, make_no_writable_host_error,
        map_timeout_to_connection_error, marker::MarkerUpdate, parse_read_only_reply,
    },
    sql::analysis::{StatementInfo, StatementKind},
    time::{min_deadline, to_optional_timeout},
};

/// Why a transaction ended without a confirmed COMMIT.
#[derive(Clone)]
pub struct TransactionFailure {
    pub error: Error,
    /// The statement of the running job that failed.
    pub statement_index: Option<usize>,
    pub restart_cause: Option<RestartCause>,
}

impl From<Error> for TransactionFailure {
    fn from(error: Error) -> Self {
        Self {
            error,
            statement_index: None,
            restart_cause: None,
        }
    }
}

/// A transaction that is open on the executor's session. After a job that fails or ends it, or
/// after [`Self::roll_back`], only [`Self::restore_session`] may be called.
pub struct OpenTransaction<'a> {
    executor: &'a mut Executor,
    changes: SessionChanges,
    marker_update: Option<MarkerUpdate>,
    may_have_written: bool,
    wrote_non_transactional: bool,
    /// The writes for which the session tracker has not reported whether a rollback undoes them.
    unverified_tables: HashSet<TableRequest>,
    has_unverified_effects: bool,
}

impl Executor {
    /// Waits for a server as a queued job does.
    pub fn begin_transaction(&mut self, deadline: Option<Instant>) -> Result<OpenTransaction<'_>> {
        let deadline = get_connect_deadline(&self.connection, deadline);
        let marker_update = self.retry_until(deadline, Some(MAX_CONNECTION_LOSSES), |backend| {
            start_transaction(backend.connection, deadline)
        })?;
        Ok(OpenTransaction {
            executor: self,
            changes: SessionChanges::default(),
            marker_update,
            may_have_written: false,
            wrote_non_transactional: false,
            unverified_tables: HashSet::default(),
            has_unverified_effects: false,
        })
    }

    fn retry_until<T>(
        &mut self,
        deadline: Option<Instant>,
        max_loss_count: Option<u32>,
        operation: impl FnMut(&mut ServerBackend) -> Result<T, CommandError>,
    ) -> Result<T> {
        let mut backend = ServerBackend {
            context: &self.connection.context.clone(),
            connection: &mut self.connection,
            cache: &mut self.session_cache,
        };
        retry_until(&mut backend, deadline, max_loss_count, operation)
    }
}

fn get_connect_deadline(connection: &Connection, job_deadline: Option<Instant>) -> Option<Instant> {
    let timeout = to_optional_timeout(connection.context.config.outage_timeout);
    min_deadline(job_deadline, timeout.map(|limit| Instant::now() + limit))
}

fn start_transaction(
    connection: &mut Connection,
    deadline: Option<Instant>,
) -> Result<Option<MarkerUpdate>, CommandError> {
    connection.disconnect_if_demoted(Duration::ZERO, deadline);
    connection.get_session()?.ensure_ready(deadline)?;
    let is_replica = connection.get_replica_write_error().is_some();
    let Connection {
        session, marker, ..
    } = connection;
    let session = session.as_mut().expect("it is ready");
    let marker_update = match (!is_replica).then(|| marker.prepare_update(session, deadline)) {
        // The transaction may only read.
        Some(Err(CommandError::Statement(error)))
            if classify_error(&error) == ErrorClass::ReadOnly =>
        {
            None
        }
        update => update.transpose()?.flatten(),
    };
    *session.status_mut() = Default::default();
    let deadline = min_deadline(deadline, session.get_control_deadline());
    session
        .execute_required(&["START TRANSACTION", "DO LAST_INSERT_ID(0)"], deadline)
        .map_err(map_timeout_to_connection_error)?;
    Ok(marker_update)
}

fn may_write(info: &StatementInfo) -> bool {
    info.may_run_nested_code
        || !matches!(
            info.kind,
            StatementKind::Select
                | StatementKind::Show
                | StatementKind::SessionState
                | StatementKind::Other
        )
}

impl OpenTransaction<'_> {
    /// Executes the job, whose last statement is `end` if that is set. A failure rolls back.
    pub fn execute_job(
        &mut self,
        task: &Task,
        end: Option<TransactionEnd>,
    ) -> Result<Outcome, TransactionFailure> {
        let mut replies = Replies::with_capacity(task.job.len());
        let statement_count = task.job.len() - usize::from(end.is_some());
        let deadline = task.get_deadline();
        if let Err(error) = self.execute_statements(task, statement_count, &mut replies) {
            let is_statement_error = matches!(error, CommandError::Statement(_));
            return Err(TransactionFailure {
                statement_index: is_statement_error.then_some(replies.len()),
                ..self.roll_back(error, deadline)
            });
        }
        match end {
            None => return Ok(Outcome::from_replies(replies)),
            Some(TransactionEnd::Commit) => self.commit(deadline)?,
            Some(TransactionEnd::Rollback) => {
                let cause = Error::new(ErrorKind::RolledBack, "ROLLBACK was requested");
                let failure = self.roll_back(CommandError::Statement(cause), deadline);
                if failure.error.kind() != ErrorKind::RolledBack {
                    return Err(failure);
                }
            }
        }
        replies.push(Reply::default());
        Ok(Outcome::from_replies(replies))
    }

    fn execute_statements(
        &mut self,
        task: &Task,
        statement_count: usize,
        replies: &mut Replies,
    ) -> Result<(), CommandError> {
        let Executor {
            connection,
            plan_state,
            ..
        } = self.executor;
        let replica_error = connection.get_replica_write_error();
        let session = connection.get_session()?;
        if session.is_closed_by_server() {
            let cause = "the server closed the connection of an idle transaction";
            return Err(session.make_connection_lost_error(cause).into());
        }
        let (dialect, has_tracker) = (
            session.server_info.dialect,
            session.server_info.has_transaction_tracker,
        );
        let statements = task.job.statements().take(statement_count);
        let infos: Vec<_> = statements
            .map(|statement| plan_state.statement_cache.get_info(statement, dialect))
            .collect();
        let has_write = infos.iter().any(|info| may_write(info));
        if let Some(error) = replica_error.filter(|_| has_write) {
            return Err(CommandError::Statement(error));
        }
        let result =
            execute_in_open_transaction(connection, task, &infos, &mut self.changes, replies);
        let status = connection.get_session()?.status_mut();
        self.wrote_non_transactional |= status.wrote_non_transactional;
        // A view can hide a write, which only the tracker shows.
        self.may_have_written |=
            has_write || status.wrote_transactional || self.wrote_non_transactional;
        let first_unverified_index = if has_tracker { replies.len() } else { 0 };
        let sent = task.job.statements().zip(&infos).take(replies.len() + 1);
        for (statement, info) in sent.skip(first_unverified_index) {
            self.has_unverified_effects |= may_write(info) && info.has_unknown_effects;
            let requests = info.target_tables.iter().filter_map(|name| {
                let name = &statement.sql[name.clone()];
                Catalog::default()
                    .get_table(name, info.trigger_events)
                    .err()
            });
            self.unverified_tables.extend(requests);
        }
        result
    }

    fn commit(&mut self, job_deadline: Option<Instant>) -> Result<(), TransactionFailure> {
        let context = self.executor.connection.context.clone();
        let timeout = to_optional_timeout(context.config.job_timeout);
        let deadline = job_deadline.or(timeout.map(|limit| Instant::now() + limit));
        if let Err(error) = self.prepare_commit(deadline) {
            return Err(self.roll_back(error, job_deadline));
        }
        let connection = &mut self.executor.connection;
        let result = connection.get_session()?.execute_all(&[COMMIT], deadline);
        match result {
            Ok(_) => {}
            Err(CommandError::Statement(error)) if classify_error(&error).is_transient() => {
                return Err(self.roll_back(CommandError::Statement(error), job_deadline));
            }
            // "Got error during COMMIT" and similar errors do not say whether it took effect.
            Err(CommandError::Statement(error)) => {
                self.resolve_commit(make_connection_lost_error(error), job_deadline)?
            }
            Err(CommandError::Connection(error)) => self.resolve_commit(error, job_deadline)?,
        }
        if let Some(update) = &self.marker_update {
            self.executor.connection.marker.record_commit(update);
        }
        context.stats.increment(Counter::Commits);
        Ok(())
    }

    /// Updates the marker row, and checks that a host among several is still writable.
    fn prepare_commit(&mut self, deadline: Option<Instant>) -> Result<(), CommandError> {
        if !self.may_have_written {
            self.marker_update = None;
            return Ok(());
        }
        let Connection {
            session,
            marker,
            context,
            ..
        } = &mut self.executor.connection;
        let session = session.as_mut().expect("the transaction is open");
        let role_query = (context.config.selects_writable_host()).then_some(READ_ONLY_QUERY);
        let marker_sql = self.marker_update.as_ref().map(|update| &*update.sql);
        let statements = role_query.into_iter().chain(marker_sql);
        let requests: Vec<_> = statements.map(Request::text).collect();
        let mut replies = session.query_all(&requests, deadline)?.into_iter();
        if let Some(reply) = role_query.and_then(|_| replies.next())
            && parse_read_only_reply(reply.into_result().map_err(CommandError::Statement)?)
        {
            return Err(CommandError::Statement(make_no_writable_host_error()));
        }
        if let Some(Err(error)) = replies.next().map(MarkerUpdate::check_reply) {
            // After an error of this statement alone, the transaction commits without a marker.
            if classify_error(&error) != ErrorClass::Final
                || !session.is_in_transaction(deadline)?
            {
                return Err(CommandError::Statement(error));
            }
            marker.record_failure(session, &error);
            self.marker_update = None;
        }
        Ok(())
    }

    /// Succeeds if the COMMIT whose reply was lost took effect.
    fn resolve_commit(
        &mut self,
        cause: Error,
        job_deadline: Option<Instant>,
    ) -> Result<(), TransactionFailure> {
        let deadline = self.get_resolution_deadline(job_deadline);
        self.executor.connection.discard();
        let status = match &self.marker_update {
            _ if !self.may_have_written => Ok(false),
            None => Err(Error::new(ErrorKind::Unknown, "there is no marker table")),
            Some(update) => self.executor.retry_until(deadline, None, |backend| {
                let connection = &mut *backend.connection;
                let session = connection.session.as_mut().expect("it is connected");
                let status = (connection.marker).query_commit_status(update, session, deadline)?;
                backend.add_to_counter(Counter::CommitsResolved, 1);
                Ok(status)
            }),
        };
        match status {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.roll_back(CommandError::Connection(cause), job_deadline)),
            Err(reason) => {
                let context = format!("the outcome is unknown, as COMMIT got no reply ({reason})");
                Err(cause.with_context(ErrorKind::Unknown, &context).into())
            }
        }
    }

    fn get_resolution_deadline(&self, job_deadline: Option<Instant>) -> Option<Instant> {
        get_connect_deadline(&self.executor.connection, job_deadline)
            .map(|deadline| deadline.max(Instant::now() + MIN_RESOLUTION_TIMEOUT))
    }

    /// Ends the transaction because of `cause`. The failure says if any of it may remain.
    pub fn roll_back(
        &mut self,
        cause: CommandError,
        job_deadline: Option<Instant>,
    ) -> TransactionFailure {
        let connection = &mut self.executor.connection;
        let rollback_reply = match (&cause, &mut connection.session) {
            (CommandError::Statement(_), Some(session)) => {
                session.execute_control(ROLLBACK, None).ok()
            }
            _ => None,
        };
        let error = cause.into_inner();
        let class = classify_error(&error);
        let can_fail_over =
            class == ErrorClass::ReadOnly && connection.context.config.selects_writable_host();
        match &rollback_reply {
            // The warning says that some changes could not be rolled back.
            Some(reply) => self.wrote_non_transactional |= reply.summary.warnings > 0,
            None => connection.discard(),
        }
        if can_fail_over {
            connection.disconnect_from_read_only_host(&error);
        }
        if error.kind() == ErrorKind::Partial {
            return error.into();
        }
        if self.wrote_non_transactional {
            return make_partial_rollback_error(&error).into();
        }
        // After a conflict the server has rolled back already, so ROLLBACK does not warn.
        let may_hide_write = rollback_reply.is_none() || class == ErrorClass::Conflict;
        if may_hide_write && !self.are_writes_transactional(job_deadline) {
            let context = "the outcome is unknown, as the transaction may have committed in a \
                           stored program or written to a non-transactional table";
            return error.with_context(ErrorKind::Unknown, context).into();
        }
        let restart_cause = if class == ErrorClass::Conflict {
            Some(RestartCause::Conflict)
        } else {
            // A statement's error may be the first sign of a session that is being killed.
            let was_killed = rollback_reply.is_none()
                && matches!(class, ErrorClass::Fatal | ErrorClass::Interrupted);
            (can_fail_over || was_killed || is_connection_lost(&error))
                .then_some(RestartCause::ConnectionLost)
        };
        TransactionFailure {
            restart_cause,
            ..error.into()
        }
    }

    /// Loads the unverified tables, after reconnecting if necessary.
    fn are_writes_transactional(&mut self, job_deadline: Option<Instant>) -> bool {
        let deadline = self.get_resolution_deadline(job_deadline);
        !self.has_unverified_effects
            && self.unverified_tables.iter().all(|request| {
                let table = self.executor.retry_until(deadline, None, |backend| {
                    backend.load_table(request.clone(), deadline)
                });
                table.is_ok_and(|table| table.is_transactional)
            })
    }

    /// Undoes what the ended transaction left in the session.
    pub fn restore_session(mut self) {
        self.changes.forget_transaction();
        self.executor.restore_session(&mut self.changes);
    }
}
