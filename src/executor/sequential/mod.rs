//! Executes a job one statement at a time, and never replays it: a job that cannot be rolled back,
//! or any job on a checked-out connection.

mod batch;
mod interactive;
mod script;
mod shared;
mod transaction;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use super::{
    batch::make_no_earlier_id_error, delivery::RowDelivery, round::INSERT_ID_QUERY,
    server::record_prepared_limit, timing::StatementTimer,
};
use crate::{
    client::{Flow, ReplyHandler, Request, ResultLimit, make_not_sent_error},
    error::{Error, ErrorKind, Result},
    observe::Counter,
    plan::{
        batch::get_reply_deadline, classify::JobPlan, recovery::RetryBudget,
        rejection::check_statement, task::Task,
    },
    result::{Outcome, Reply, RowSet},
    server_error::{ErrorClass, SYNTAX, classify_error},
    session::{Connection, INTERNAL_RESULT_LIMIT, ROLLBACK, Session},
    sql::{
        analysis::{StatementInfo, StatementKind},
        script::get_script,
    },
};
pub use interactive::execute_in_open_transaction;
pub use shared::execute_on_shared_connection;

/// What jobs may have left in a session.
#[derive(Default)]
pub struct SessionChanges {
    /// Variables, settings, locks or temporary tables, which a reset discards.
    needs_reset: bool,
    /// An active role, which only a new session discards.
    has_role: bool,
    has_called_procedure: bool,
    /// The index in the latest job of the statement since which a transaction is open.
    transaction_start: Option<usize>,
    /// Without autocommit, a statement that failed may have started a transaction, and one that used
    /// no transactional table holds metadata locks. The server's status shows neither.
    has_statement_since_boundary: bool,
}

impl SessionChanges {
    /// Call when a checkout ends. The server does not report all that a procedure can leave, such as
    /// user variables.
    pub fn restore_checked_out_session(&mut self, connection: &mut Connection) {
        self.needs_reset |= self.has_called_procedure;
        self.restore_session(connection);
    }

    /// Call after a COMMIT or ROLLBACK that no job executed.
    pub fn forget_transaction(&mut self) {
        self.transaction_start = None;
    }

    fn restore_session(&self, connection: &mut Connection) {
        let Some(session) = &mut connection.session else {
            return;
        };
        if self.has_role {
            connection.replace_session();
        } else if self.needs_reset {
            connection.reset_session();
        } else if (self.transaction_start.is_some()
            || (self.has_statement_since_boundary && !session.is_autocommit()))
            && session.execute_required(&[ROLLBACK], None).is_err()
        {
            connection.discard();
        }
    }
}

/// What applies only on a connection that jobs share.
pub struct SharedState<'a> {
    plan: &'a JobPlan,
    /// The first statement to execute. The outcome covers those from here on.
    first_index: usize,
    /// A value of LAST_INSERT_ID() that no statement may read.
    ambiguous_id: Option<u64>,
    /// The value of LAST_INSERT_ID() after the last statement, if that has been received.
    final_insert_id: Option<u64>,
    /// The query that releases leaked named locks, if it can be sent with the last statement.
    lock_check_sql: Option<&'a str>,
    /// Whether that query found a lock, if its reply has been received.
    has_leaked_lock: Option<bool>,
    /// A read-only server rejected a statement of a batch, and the rest can wait for another session.
    read_only_error: Option<Error>,
}

struct SequentialExecutor<'a, 'plan> {
    delivery: RowDelivery<'a>,
    session: &'a mut Session,
    task: &'a Task<'a>,
    infos: &'a [Arc<StatementInfo>],
    deadline: Option<Instant>,
    changes: &'a mut SessionChanges,
    shared: Option<&'a mut SharedState<'plan>>,
    row_bytes: usize,
    is_broken: bool,
}

/// Executes the job on the session as it is, and discards the session if its connection breaks.
pub fn execute_job(
    connection: &mut Connection,
    task: &Task,
    infos: &[Arc<StatementInfo>],
    job_deadline: Option<Instant>,
    changes: &mut SessionChanges,
    shared: Option<&mut SharedState>,
) -> Outcome {
    let mut executor =
        match SequentialExecutor::new(connection, task, infos, job_deadline, changes, shared) {
            Ok(executor) => executor,
            Err(error) => return Outcome::failed(task.job, None, error),
        };
    let outcome = if task.job.transaction {
        executor.execute_transaction()
    } else {
        executor.execute_batch()
    };
    if executor.is_broken {
        connection.discard();
    }
    // A procedure can change the schema too. The next group's table checks detect that.
    if infos.iter().any(|info| info.may_change_schema) {
        connection
            .context
            .schema_epoch
            .fetch_add(1, Ordering::Relaxed);
    }
    outcome
}

fn is_plain_read(info: &StatementInfo) -> bool {
    matches!(info.kind, StatementKind::Select | StatementKind::Show) && !info.has_unknown_effects
}

fn make_transaction_ended_error() -> Error {
    Error::new(
        ErrorKind::Sql,
        "the statement committed or rolled back the job's transaction",
    )
}

impl<'a, 'plan> SequentialExecutor<'a, 'plan> {
    fn new(
        connection: &'a mut Connection,
        task: &'a Task<'a>,
        infos: &'a [Arc<StatementInfo>],
        job_deadline: Option<Instant>,
        changes: &'a mut SessionChanges,
        shared: Option<&'a mut SharedState<'plan>>,
    ) -> Result<Self> {
        let Connection {
            context,
            monitor,
            role,
            session: Some(session),
            ..
        } = connection
        else {
            return Err(make_not_sent_error());
        };
        let has_ddl = infos.iter().any(|info| info.kind == StatementKind::Ddl);
        let timeout = if has_ddl {
            context.config.ddl_timeout
        } else {
            context.config.job_timeout
        };
        Ok(Self {
            delivery: RowDelivery {
                context,
                monitor,
                role: *role,
            },
            session,
            task,
            infos,
            deadline: get_reply_deadline(job_deadline, timeout, Instant::now()),
            changes,
            shared,
            row_bytes: 0,
            is_broken: false,
        })
    }

    /// The error to report for the `sent` statements, under which the connection broke.
    fn map_connection_error(&mut self, error: &Error, sent: &[Arc<StatementInfo>]) -> Error {
        self.is_broken = true;
        if sent.iter().all(|info| is_plain_read(info)) {
            return error.clone();
        }
        error.with_context(ErrorKind::Unknown, "the outcome is unknown")
    }

    fn execute_statement(&mut self, index: usize) -> Result<Reply> {
        let info = &self.infos[index];
        if let Err(error) = check_statement(self.task.job.statement(index), info) {
            return Ok(error.into());
        }
        if info.reads_last_insert_id && self.is_insert_id_ambiguous(index)? {
            return Ok(
                make_no_earlier_id_error("an earlier job was rolled back or did not run").into(),
            );
        }
        self.session.status_mut().session_changed = false;
        let mut reply = match get_script(self.task.job.statement(index)) {
            Some(script) => self.execute_script(script)?,
            None => self.send_with_retries(index)?,
        };
        reply.check_row_count(self.task.job.get_expected_row_count(index));
        self.row_bytes += reply.row_bytes();
        if let Some(error) = &mut reply.error {
            let were_rows_dropped =
                matches!(error.kind(), ErrorKind::Full | ErrorKind::TooLarge) && error.errno() == 0;
            if error.errno() == SYNTAX && info.has_inner_semicolon {
                *error = error.with_context(
                    ErrorKind::Sql,
                    "if these are several statements, add each to a job by itself",
                );
            } else if were_rows_dropped
                && self.task.job.open_transaction_id == 0
                && (!is_plain_read(info)
                    || (error.kind() == ErrorKind::Full && self.task.job.transaction))
            {
                *error = error.with_context(ErrorKind::Partial, "the job took effect");
            }
        }
        self.record_session_changes(index, reply.error.is_none())?;
        Ok(reply)
    }

    fn is_insert_id_ambiguous(&mut self, index: usize) -> Result<bool> {
        let Some(SharedState {
            ambiguous_id: ambiguous_id @ Some(_),
            ..
        }) = self.shared
        else {
            return Ok(false);
        };
        // The query would change the result of ROW_COUNT() and similar functions.
        if self.infos[index..]
            .iter()
            .all(|info| !info.reads_diagnostics)
        {
            let current_id = self.session.query_last_insert_id(self.deadline)?;
            ambiguous_id.take_if(|id| *id != current_id);
        }
        Ok(ambiguous_id.is_some())
    }

    fn record_session_changes(&mut self, index: usize, has_succeeded: bool) -> Result<()> {
        let info = &self.infos[index];
        // The status in the reply to a DO dates from before the rollback.
        if has_succeeded && info.may_hide_rollback() && self.session.server_info.is_mariadb {
            self.session.is_in_transaction(self.deadline)?;
        }
        if let Some(shared) = &mut self.shared {
            shared
                .ambiguous_id
                .take_if(|_| has_succeeded && shared.plan.id_setter_index == Some(index));
        }
        let status = *self.session.status_mut();
        let is_call = info.kind == StatementKind::Call;
        let is_boundary = has_succeeded && info.is_transaction_boundary();
        let changes = &mut *self.changes;
        let start = changes
            .transaction_start
            .filter(|_| !is_boundary)
            .unwrap_or(index);
        changes.transaction_start = status.in_transaction.then_some(start);
        changes.has_statement_since_boundary = !is_boundary;
        changes.has_called_procedure |= is_call;
        changes.has_role |= info.sets_role;
        changes.needs_reset |= info.may_change_session
            || (info.may_run_nested_code && status.session_changed)
            || (is_call && !(has_succeeded && self.session.server_info.has_transaction_tracker));
        let names_completion_type = || {
            let sql = self.task.job.statement(index).sql.to_ascii_lowercase();
            memchr::memmem::find(&sql, b"completion_type").is_some()
        };
        if changes.needs_reset && (info.may_run_nested_code || names_completion_type()) {
            self.session.forget_completion_type();
        }
        if matches!(
            info.kind,
            StatementKind::SessionState | StatementKind::Unknown
        ) {
            // A prepared statement keeps the database and the sql_mode that it was prepared with.
            self.session.close_statements();
        }
        Ok(())
    }

    /// Retries only a statement that had no effect: one whose prepared form was unusable, or one of a
    /// batch that lost a deadlock in a transaction of its own.
    fn send_with_retries(&mut self, index: usize) -> Result<Reply> {
        let (statement, info) = (self.task.job.statement(index), &self.infos[index]);
        let context = self.delivery.context;
        let mut retries = RetryBudget::default();
        loop {
            let reply = self.send_statement(index)?;
            let Some(class) = reply.error.as_ref().map(classify_error) else {
                return Ok(reply);
            };
            let had_no_effect = match (class, &self.shared) {
                // A procedure can meet these errors after some of its statements.
                (ErrorClass::Stale | ErrorClass::PreparedStatementLimit, _) => {
                    self.session.last_request_was_unsent()
                        || (statement.prepared && !info.may_run_nested_code)
                }
                // The rows that it wrote before the deadlock may have changed the id that it reads.
                (ErrorClass::Conflict, Some(SharedState { plan, .. })) => {
                    !self.task.job.transaction
                        && plan.is_transactional_through(index)
                        && !plan.statements[index].may_read_insert_id()
                }
                _ => false,
            };
            if had_no_effect && class == ErrorClass::PreparedStatementLimit {
                record_prepared_limit(context);
            }
            let delay = retries.take_delay(
                class,
                context.config.retry_timeout,
                self.deadline,
                Instant::now(),
            );
            if !delay.is_some_and(|delay| {
                had_no_effect && context.shutdown.sleep_interruptibly(delay, None).is_ok()
            }) {
                return Ok(reply);
            }
            context.stats.increment(Counter::Retries);
        }
    }

    fn send_statement(&mut self, index: usize) -> Result<Reply> {
        let statement = self.task.job.statement(index);
        let mut requests = vec![Request::Statement(statement)];
        // These queries cost no extra round trip here.
        if let Some(shared) = &self.shared
            && index + 1 == self.infos.len()
            && self.session.is_pipelined()
        {
            requests.push(Request::text(INSERT_ID_QUERY));
            requests.extend(shared.lock_check_sql.map(Request::text));
        }
        self.delivery.monitor.set_awaited_job(Some(self.task.job));
        let mut timer = StatementTimer::start(self.delivery.context, self.session, 1);
        let mut handler = StatementHandler {
            delivery: self.delivery,
            task: self.task,
            is_first_statement: index == 0,
            // On a checked-out connection, a SELECT that has returned rows is never retried.
            are_rows_final: self.shared.is_none()
                && self.infos[index].kind == StatementKind::Select,
            held_bytes: self.row_bytes,
            reply: None,
            internal_values: Vec::new(),
        };
        let result = self
            .session
            .execute_commands(&requests, self.deadline, &mut handler);
        // If only an internal reply is missing, the next command reports the broken connection.
        let Some(reply) = handler.reply else {
            return Err(result.err().unwrap_or_else(make_not_sent_error));
        };
        if let Some(shared) = &mut self.shared {
            let mut values = handler.internal_values.into_iter();
            shared.final_insert_id = values.next().and_then(|value| value.parse().ok());
            shared.has_leaked_lock = values.next().map(|value| value == "1");
        }
        let elapsed = timer.measure_reply();
        timer.log_if_slow(self.task.job, statement.sql, elapsed);
        timer.record_statements(
            statement.sql,
            self.infos[index].fingerprint,
            1,
            elapsed,
            reply.error.is_some(),
            Some("its job executes one statement at a time"),
        );
        Ok(reply)
    }
}

struct StatementHandler<'a> {
    delivery: RowDelivery<'a>,
    task: &'a Task<'a>,
    is_first_statement: bool,
    are_rows_final: bool,
    held_bytes: usize,
    reply: Option<Reply>,
    /// The results of the pool's queries that follow the statement.
    internal_values: Vec<String>,
}

impl ReplyHandler for StatementHandler<'_> {
    fn get_result_limit(&self) -> ResultLimit {
        match self.reply {
            None => self.delivery.get_result_limit(self.task, self.held_bytes),
            Some(_) => INTERNAL_RESULT_LIMIT,
        }
    }

    fn handle_partial_rows(&self, rows: &mut RowSet) -> Result<()> {
        if self.is_first_statement {
            self.delivery
                .handle_partial_rows(self.task, self.are_rows_final, rows)?;
        }
        Ok(())
    }

    fn record_progress(&self) {
        self.delivery.monitor.record_progress();
    }

    fn handle_reply(&mut self, reply: Reply) -> Flow {
        if self.reply.is_some() {
            self.internal_values.push(reply.get_scalar());
        } else if self.reply.insert(reply).error.is_some() {
            return Flow::Stop;
        }
        Flow::Continue
    }
}
