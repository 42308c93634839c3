//! Sends one round on a real session: renders its commands as SQL, and keeps deadlines and
//! statistics as the replies arrive.

use std::{
    borrow::Cow,
    time::{Duration, Instant},
};

use super::{
    backend::{ReplyCallback, Round},
    delivery::RowDelivery,
    server::SessionCache,
    timing::StatementTimer,
};
use crate::{
    client::{Flow, ReplyHandler, Request, ResultLimit},
    error::Result,
    fault_injection::is_safeguard_disabled,
    job::Params,
    plan::{
        batch::Batch,
        command::{Command, Control, PlannedStatement},
        group::single_round::PREVIOUS_ID_VARIABLE,
    },
    result::{Reply, RowSet, Summary},
    session::{
        COMMIT, INTERNAL_RESULT_LIMIT, READ_ONLY_QUERY, ROLLBACK, Session,
        make_no_writable_host_error,
        marker::{MarkerUpdate, RESULT_CODE_VARIABLE},
        parse_read_only_reply,
    },
};

/// FOR UPDATE keeps a read/write-splitting proxy from sending it to a replica.
pub const INSERT_ID_QUERY: &str = "SELECT LAST_INSERT_ID() LIMIT 1 FOR UPDATE";
/// Among jobs without a timeout of their own, the deadline is moved at most this often.
const DEADLINE_RESOLUTION: Duration = Duration::from_millis(1);

pub fn execute_round(
    session: &mut Session,
    cache: &SessionCache,
    delivery: RowDelivery,
    round: Round,
    batch: &mut Batch,
    callback: &mut ReplyCallback,
) -> Result<()> {
    let controls = round.commands.iter().filter_map(|command| match command {
        Command::Control(control) => Some(render_control(control, session, cache)),
        _ => None,
    });
    let control_sql: Vec<_> = controls.collect();
    let mut control_sql = control_sql.iter();
    let requests = round.commands.iter().map(|command| match command {
        Command::Job(job) | Command::LockProbe(job) => {
            Request::Statement(job.get_statement(round.statements))
        }
        Command::Control(control) => {
            let sql = control_sql.next().expect("one for each control");
            match control {
                Control::CheckTable(table, _) if let Some(check) = cache.get_table_check(table) => {
                    Request::Pinned(check, Params::default())
                }
                _ => Request::text(sql),
            }
        }
    });
    let requests: Vec<_> = requests.collect();
    let job_command_count = round
        .commands
        .iter()
        .filter(|command| matches!(command, Command::Job(_)))
        .count();
    let mut handler = RoundHandler {
        timer: StatementTimer::start(delivery.context, session, job_command_count),
        delivery,
        commands: round.commands,
        statements: round.statements,
        batch,
        callback,
        is_single_round: matches!(
            round.commands,
            [.., Command::Control(Control::CommitIfStored)]
        ),
        job_index: None,
        default_deadline_time: None,
    };
    handler.publish_awaited_job();
    session.execute_commands(&requests, round.deadline, &mut handler)?;
    if handler.is_single_round && session.status_mut().autocommit {
        session.switch_autocommit(true);
    }
    Ok(())
}

fn get_shorten_lock_waits_sql(session: &Session) -> &'static str {
    if session.server_info.is_mariadb {
        "SET innodb_lock_wait_timeout=0,lock_wait_timeout=0"
    } else {
        "SET innodb_lock_wait_timeout=1,lock_wait_timeout=1"
    }
}

fn render_control<'a>(
    control: &Control,
    session: &mut Session,
    cache: &'a SessionCache,
) -> Cow<'a, str> {
    match control {
        Control::SetAutocommit(enabled) => {
            session.switch_autocommit(*enabled).unwrap_or("DO 0").into()
        }
        Control::ShortenLockWaits | Control::RestoreLockWaits
            if session.server_info.restore_lock_waits_sql.is_empty() =>
        {
            "DO 0".into()
        }
        Control::ShortenLockWaits => get_shorten_lock_waits_sql(session).into(),
        Control::BeginSingleRound => {
            session.switch_autocommit(false);
            let sql = get_shorten_lock_waits_sql(session);
            let variables =
                format!("{RESULT_CODE_VARIABLE}=NULL,{PREVIOUS_ID_VARIABLE}=LAST_INSERT_ID()");
            format!("{sql},autocommit=0,{variables}").into()
        }
        Control::ComputeResultCode(encoding) => {
            let sql = &session.server_info.restore_lock_waits_sql;
            format!("{sql},{RESULT_CODE_VARIABLE}={}", encoding.to_sql()).into()
        }
        Control::StoreResultCode => cache
            .marker_update
            .as_ref()
            .map_or_default(|update| update.to_result_code_sql().into()),
        Control::CommitIfStored if is_safeguard_disabled("conditional_commit") => {
            "SET AUTOCOMMIT=1".into()
        }
        Control::CommitIfStored => "SET AUTOCOMMIT=(ROW_COUNT()=1)".into(),
        Control::RestoreLockWaits => session.server_info.restore_lock_waits_sql.clone().into(),
        // The check's statement is gone, and this one fails in its place.
        Control::CheckTable(..) => "DO _ascii'' COLLATE utf8mb4_bin".into(),
        Control::SetSavepoint(name) => format!("SAVEPOINT asyncpool_{name}").into(),
        Control::RollBackToSavepoint(name) => {
            format!("ROLLBACK TO SAVEPOINT asyncpool_{name}").into()
        }
        Control::ReleaseSavepoint(name) => format!("RELEASE SAVEPOINT asyncpool_{name}").into(),
        Control::SetInsertId(id) => format!("DO LAST_INSERT_ID({id})").into(),
        Control::GetInsertId => INSERT_ID_QUERY.into(),
        Control::CheckWritable => READ_ONLY_QUERY.into(),
        Control::UpdateMarker => cache
            .marker_update
            .as_ref()
            .map_or("DO 0", |update| &update.sql)
            .into(),
        Control::UseRepeatableRead => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ".into(),
        Control::UseSerializable => "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE".into(),
        Control::StartTransaction => "START TRANSACTION".into(),
        Control::StartReadOnlyTransaction => "START TRANSACTION READ ONLY".into(),
        Control::Commit => COMMIT.into(),
        Control::RollBack => ROLLBACK.into(),
    }
}

/// Converts the server's reply to the form that [`Control`] documents.
fn interpret_reply(control: &Control, reply: Reply) -> Reply {
    match control {
        _ if reply.error.is_some() => reply,
        Control::GetInsertId => {
            let insert_id = reply.get_scalar().parse().unwrap_or(0);
            Summary {
                insert_id,
                ..Summary::default()
            }
            .into()
        }
        Control::CheckWritable => Reply {
            error: parse_read_only_reply(reply).then(make_no_writable_host_error),
            ..Reply::default()
        },
        Control::UpdateMarker => Reply {
            error: MarkerUpdate::check_reply(reply).err(),
            ..Reply::default()
        },
        _ => reply,
    }
}

struct RoundHandler<'a, 'task, 'callback> {
    timer: StatementTimer<'a>,
    delivery: RowDelivery<'a>,
    /// Those without a reply yet.
    commands: &'a [Command],
    statements: &'a [PlannedStatement<'a>],
    batch: &'a mut Batch<'task>,
    callback: &'a mut ReplyCallback<'callback>,
    is_single_round: bool,
    /// The job whose deadline applies.
    job_index: Option<usize>,
    /// When a deadline was last set from `job_timeout`, if that deadline still applies.
    default_deadline_time: Option<Instant>,
}

impl RoundHandler<'_, '_, '_> {
    fn get_pending_statement(&self) -> Option<&PlannedStatement<'_>> {
        match self.commands.first()? {
            Command::Job(job) => Some(&self.statements[job.sources[0]]),
            _ => None,
        }
    }

    fn publish_awaited_job(&self) {
        let job = self.get_pending_statement().map(|planned| planned.task.job);
        self.delivery.monitor.set_awaited_job(job);
    }

    /// Applies the deadline of the job that the server has turned to.
    fn start_job_deadline(&mut self) {
        let Some(&PlannedStatement { id, task, .. }) = self.get_pending_statement() else {
            return;
        };
        let (now, is_default) = (self.timer.last_reply_time, task.job.timeout.is_none());
        let is_recent = self
            .default_deadline_time
            .is_some_and(|time| now - time < DEADLINE_RESOLUTION);
        if self.job_index.replace(id.job_index) == Some(id.job_index) || (is_default && is_recent) {
            return;
        }
        self.default_deadline_time = is_default.then_some(now);
        let RowDelivery {
            context, monitor, ..
        } = self.delivery;
        let deadline = self
            .batch
            .get_reply_deadline(id.job_index, context.config.job_timeout, now);
        monitor.set_deadline(&context.monitors, deadline);
    }
}

impl ReplyHandler for RoundHandler<'_, '_, '_> {
    fn get_result_limit(&self) -> ResultLimit {
        match self.get_pending_statement() {
            Some(planned) => self
                .delivery
                .get_result_limit(planned.task, self.batch.get_row_bytes()),
            None => INTERNAL_RESULT_LIMIT,
        }
    }

    /// The server would take the outcome of the statement before it for that of an unsent write.
    fn stops_at_unsent_request(&self) -> bool {
        self.is_single_round
    }

    fn record_progress(&self) {
        self.delivery.monitor.record_progress();
    }

    fn handle_partial_rows(&self, rows: &mut RowSet) -> Result<()> {
        let is_first_read = |planned: &&PlannedStatement| {
            planned.id.statement_index == 0
                // The rows of a read inside a group must wait for its COMMIT.
                && self.statements[0].is_read_unit()
                && matches!(&self.commands[0], Command::Job(job) if !job.is_merged())
        };
        match self.get_pending_statement().filter(is_first_read) {
            Some(planned) => self.delivery.handle_partial_rows(planned.task, true, rows),
            None => Ok(()),
        }
    }

    fn handle_reply(&mut self, mut reply: Reply) -> Flow {
        self.record_progress();
        let command = self
            .commands
            .split_off_first()
            .expect("one reply for each command");
        let mut elapsed = Duration::ZERO;
        match command {
            Command::Control(control) => reply = interpret_reply(control, reply),
            Command::LockProbe(_) => {}
            Command::Job(job) => {
                let planned = &self.statements[job.sources[0]];
                let (sql, fingerprint) =
                    (planned.statement.sql, planned.classified.info.fingerprint);
                reply.check_row_count(planned.get_expected_row_count());
                elapsed = self.timer.measure_reply();
                self.timer.log_if_slow(planned.task.job, sql, elapsed);
                self.timer.record_statements(
                    sql,
                    fingerprint,
                    job.sources.len(),
                    elapsed,
                    reply.error.is_some(),
                    (!job.is_merged())
                        .then(|| planned.find_unmerged_reason())
                        .flatten(),
                );
                self.job_index.get_or_insert(planned.id.job_index);
            }
        }
        self.publish_awaited_job();
        if self.job_index.is_some() {
            self.start_job_deadline();
        }
        (self.callback)(self.batch, command, reply, elapsed)
    }
}
