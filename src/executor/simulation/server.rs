//! A [`Backend`] that models a server and its connection, and can fail at every command.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::database::{Database, Operation, Tables};
use crate::{
    client::{Flow, make_connection_lost_error},
    error::{CommandError, Error, ErrorKind, Result},
    executor::backend::{
        Backend, ReplyCallback, Round, RoundStatus, SequentialJob, SequentialResult,
    },
    fault_injection::is_safeguard_disabled,
    observe::Counter,
    plan::{
        ServerProfile,
        batch::{Batch, StatementId},
        catalog::{TableInfo, TableRequest},
        command::{Command, Control, JobCommand, PlannedStatement},
        fixtures::{create_server, create_table},
        group::{GroupOptions, single_round::ResultEncoding},
        insert_id::InsertIdTracker,
        recovery::KillSample,
    },
    result::{Outcome, Replies, Reply, Summary},
};

const COMMAND_TIME: Duration = Duration::from_micros(50);
/// An error number that rolls the transaction back, but that the pool takes for a statement's own.
pub const HIDDEN_ROLLBACK: u16 = 1180;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    DisconnectBefore,
    DisconnectAfter,
    Timeout,
    Deadlock,
    LockWait,
    HiddenRollback,
    KillQuery,
    ReadOnly,
    SchemaChange,
    Shutdown,
}

#[derive(Clone, Default)]
struct Transaction {
    tables: Tables,
    statement_ids: Vec<StatementId>,
    /// The group's number and its result code.
    marker: Option<(u64, u64)>,
}

#[derive(Default)]
struct Session {
    /// The state before the open transaction is [`SimulatedServer::committed_tables`].
    transaction: Transaction,
    savepoints: Vec<(u8, Transaction)>,
    has_manual_commit: bool,
    has_short_lock_waits: bool,
    is_read_only: bool,
    is_serializable: bool,
    /// The reply to the latest job command, unless a fault failed it.
    last_reply: Option<Reply>,
    result_code: Option<u64>,
    /// A table check has succeeded in the transaction, which blocks schema changes.
    has_checked_tables: bool,
}

pub struct SimulatedServer<'a> {
    /// By job, then by statement.
    operations: &'a [Vec<Operation>],
    /// The writes that have committed, which the checks read while a batch executes.
    committed_ids: &'a RefCell<BTreeSet<StatementId>>,
    pub database: Database,
    pub committed_tables: Tables,
    /// Each is injected at a command with probability `fault_rate`.
    pub faults: Vec<Fault>,
    pub fault_rate: f64,
    pub is_pipelined: bool,
    pub is_mariadb: bool,
    pub has_marker: bool,
    pub random: Rng,
    pub time: Instant,
    pub commit_count: usize,
    pub merged_command_count: usize,
    pub single_round_count: usize,
    session: Option<Session>,
    session_number: u64,
    schema_version: u64,
    group_number: u64,
    committed_marker: (u64, u64),
    executed_views: BTreeSet<StatementId>,
    is_shut_down: bool,
}

impl<'a> SimulatedServer<'a> {
    pub fn new(
        operations: &'a [Vec<Operation>],
        committed_ids: &'a RefCell<BTreeSet<StatementId>>,
        seed: u64,
    ) -> Self {
        Self {
            operations,
            committed_ids,
            database: Database::default(),
            committed_tables: Tables::default(),
            faults: Vec::new(),
            fault_rate: 0.0,
            is_pipelined: true,
            is_mariadb: true,
            has_marker: true,
            random: Rng::with_seed(seed),
            time: Instant::now(),
            commit_count: 0,
            merged_command_count: 0,
            single_round_count: 0,
            session: None,
            session_number: 0,
            schema_version: 0,
            group_number: 0,
            committed_marker: (0, 0),
            executed_views: BTreeSet::new(),
            is_shut_down: false,
        }
    }

    pub fn expect_clean_session(&self) {
        if let Some(session) = &self.session {
            assert!(
                session.transaction.statement_ids.is_empty(),
                "a transaction is left open"
            );
            assert!(
                !session.has_short_lock_waits,
                "the lock wait timeouts are left short"
            );
        }
    }

    fn get_session(&mut self) -> &mut Session {
        self.session
            .as_mut()
            .expect("a command was sent without a session")
    }

    fn draw_fault(&mut self) -> Option<Fault> {
        self.time += COMMAND_TIME;
        (self.random.f64() < self.fault_rate).then(|| self.random.choice(&self.faults).copied())?
    }

    fn end_transaction(&mut self, commits: bool) {
        let session = self.session.as_mut().expect("there is a session");
        let transaction = std::mem::take(&mut session.transaction);
        (session.has_checked_tables, session.is_read_only) = (false, false);
        session.is_serializable = false;
        session.savepoints.clear();
        if !commits {
            return self.database.tables.clone_from(&self.committed_tables);
        }
        let mut committed_ids = self.committed_ids.borrow_mut();
        let first_id = transaction.statement_ids.iter().min();
        assert!(
            first_id.is_none() || first_id > committed_ids.last(),
            "a write commits twice or out of order"
        );
        for id in transaction.statement_ids {
            assert!(committed_ids.insert(id), "a write commits twice");
        }
        self.committed_tables.clone_from(&self.database.tables);
        self.committed_marker = transaction.marker.unwrap_or(self.committed_marker);
    }

    fn execute_command(
        &mut self,
        command: &Command,
        statements: &[PlannedStatement],
    ) -> Result<Reply> {
        let fail = |errno, message| Ok(Error::from_server(errno, "HY000", message).into());
        let fault = self.draw_fault();
        let can_wait = matches!(
            command,
            Command::Job(_)
                | Command::LockProbe(_)
                | Command::Control(
                    Control::CheckTable(..) | Control::UpdateMarker | Control::StoreResultCode
                )
        );
        let is_commit = matches!(
            command,
            Command::Control(Control::Commit | Control::CommitIfStored)
        );
        match fault {
            Some(Fault::DisconnectBefore) => return Err(make_connection_lost_error("injected")),
            Some(Fault::Timeout) => {
                self.time += Duration::from_secs(1);
                return Err(Error::new(ErrorKind::Timeout, "injected"));
            }
            Some(Fault::Shutdown) => {
                self.is_shut_down = true;
                return Err(Error::closed());
            }
            Some(Fault::Deadlock) if can_wait || is_commit => {
                self.end_transaction(false);
                return fail(1213, "deadlock");
            }
            Some(Fault::HiddenRollback) if matches!(command, Command::Job(_)) => {
                self.end_transaction(false);
                return fail(HIDDEN_ROLLBACK, "rolled back");
            }
            Some(Fault::ReadOnly) if is_commit => {
                self.end_transaction(false);
                return fail(1290, "read-only");
            }
            Some(Fault::LockWait) if let Command::Job(job) = command => {
                let (session, planned) = (self.get_session(), &statements[job.sources[0]]);
                let blocks_others = session
                    .transaction
                    .statement_ids
                    .iter()
                    .any(|id| *id < planned.get_unit_id());
                assert!(
                    session.has_short_lock_waits || !blocks_others,
                    "a lock wait delays earlier jobs"
                );
                return fail(1205, "lock wait timeout");
            }
            Some(Fault::KillQuery) if can_wait => return fail(1317, "interrupted"),
            Some(Fault::SchemaChange) if self.is_between_transactions() => self.schema_version += 1,
            _ => {}
        }
        let reply = match command {
            Command::Job(job) => self.execute_job_command(job, statements),
            Command::LockProbe(_) => Reply::default(),
            Command::Control(control) => self.execute_control(control),
        };
        match fault {
            Some(Fault::DisconnectAfter) => Err(make_connection_lost_error("injected")),
            _ => Ok(reply),
        }
    }

    fn is_between_transactions(&mut self) -> bool {
        let session = self.get_session();
        !session.has_checked_tables && session.transaction.statement_ids.is_empty()
    }

    fn execute_job_command(
        &mut self,
        command: &JobCommand,
        statements: &[PlannedStatement],
    ) -> Reply {
        let ids: Vec<_> = command
            .sources
            .iter()
            .map(|index| statements[*index].id)
            .collect();
        let operations: Vec<_> = ids
            .iter()
            .map(|id| self.operations[id.job_index][id.statement_index])
            .collect();
        if matches!(operations[0], Operation::SelectView) {
            if self.get_session().is_read_only {
                return Error::from_server(1792, "25006", "read-only transaction").into();
            }
            assert!(
                self.executed_views.insert(ids[0]),
                "a view's side effect runs twice"
            );
        }
        let session = self.get_session();
        let is_unprotected_read = statements[command.sources[0]].is_read_unit()
            && !session.is_serializable
            && !session.transaction.statement_ids.is_empty();
        // After a fault has ended the transaction, the rest of its round is discarded.
        assert!(
            !is_unprotected_read || !self.faults.is_empty(),
            "a read precedes the commit of an earlier write, and takes no lock"
        );
        let is_current =
            |table: &std::sync::Arc<TableInfo>| table.check_id == Some(self.schema_version);
        let has_current_tables = statements[command.sources[0]]
            .classified
            .tables
            .iter()
            .all(is_current);
        // Other faults can end the transaction, and with it the lock on the definitions.
        let may_be_stale = !command.is_merged() || self.faults != [Fault::SchemaChange];
        assert!(
            has_current_tables || may_be_stale,
            "a merge relies on an old definition"
        );
        self.merged_command_count += usize::from(command.is_merged());
        // A single source is rewritten only to give it an id, which is then its first value.
        let explicit_id = command
            .rewrite
            .as_ref()
            .filter(|_| !command.is_merged())
            .map(|rewrite| {
                let sql = str::from_utf8(rewrite.get_statement().sql).unwrap();
                sql.split(['(', ',']).nth(4).unwrap().parse().unwrap()
            });
        let reply = self.database.execute(&operations, explicit_id);
        if reply.error.is_none()
            && !matches!(
                operations[0],
                Operation::Select { .. } | Operation::SelectView
            )
        {
            self.get_session().transaction.statement_ids.extend(ids);
        }
        if !self.get_session().has_manual_commit && !self.get_session().is_read_only {
            self.end_transaction(true);
        }
        self.get_session().last_reply = reply.error.is_none().then(|| reply.summary.into());
        reply
    }

    fn execute_control(&mut self, control: &Control) -> Reply {
        let session = self.session.as_mut().expect("there is a session");
        let find_savepoint = |name: &u8| {
            session
                .savepoints
                .iter()
                .position(|(other, _)| other == name)
        };
        match control {
            Control::SetAutocommit(enabled) => {
                session.has_manual_commit = !enabled;
                if *enabled {
                    self.end_transaction(true);
                }
            }
            Control::ShortenLockWaits => session.has_short_lock_waits = true,
            Control::RestoreLockWaits => session.has_short_lock_waits = false,
            Control::CheckTable(table, _) if table.check_id != Some(self.schema_version) => {
                return Error::from_server(1253, "42000", "the definition has changed").into();
            }
            Control::CheckTable(..) => session.has_checked_tables = true,
            Control::SetSavepoint(name) => {
                session.savepoints.retain(|(other, _)| other != name);
                let tables = self.database.tables.clone();
                session.savepoints.push((
                    *name,
                    Transaction {
                        tables,
                        ..session.transaction.clone()
                    },
                ));
            }
            Control::RollBackToSavepoint(name) if let Some(index) = find_savepoint(name) => {
                session.savepoints.truncate(index + 1);
                session.transaction = session.savepoints[index].1.clone();
                self.database.tables.clone_from(&session.transaction.tables);
            }
            Control::ReleaseSavepoint(name) if let Some(index) = find_savepoint(name) => {
                session.savepoints.truncate(index)
            }
            Control::RollBackToSavepoint(_) | Control::ReleaseSavepoint(_) => {
                return Error::from_server(1305, "42000", "no such savepoint").into();
            }
            Control::SetInsertId(id) => self.database.last_insert_id = *id,
            Control::GetInsertId => {
                return Summary {
                    insert_id: self.database.last_insert_id,
                    ..Summary::default()
                }
                .into();
            }
            Control::CheckWritable | Control::UseRepeatableRead | Control::StartTransaction => {}
            Control::UseSerializable => session.is_serializable = true,
            Control::UpdateMarker => session.transaction.marker = Some((self.group_number, 0)),
            Control::BeginSingleRound => {
                (session.has_manual_commit, session.has_short_lock_waits) = (true, true);
                session.last_reply = None;
            }
            Control::ComputeResultCode(encoding) => {
                session.has_short_lock_waits = false;
                session.result_code = session
                    .last_reply
                    .as_ref()
                    .and_then(|reply| encoding.encode(reply));
            }
            Control::StoreResultCode => {
                session.transaction.marker =
                    session.result_code.map(|code| (self.group_number, code));
            }
            Control::CommitIfStored => {
                if session.transaction.marker.is_some()
                    || is_safeguard_disabled("conditional_commit")
                {
                    self.single_round_count += 1;
                    self.commit_count += 1;
                    self.execute_control(&Control::SetAutocommit(true));
                }
            }
            Control::StartReadOnlyTransaction => session.is_read_only = true,
            Control::Commit => {
                self.commit_count += 1;
                self.end_transaction(true);
            }
            Control::RollBack => self.end_transaction(false),
        }
        Reply::default()
    }
}

impl Backend for SimulatedServer<'_> {
    fn now(&self) -> Instant {
        self.time
    }

    fn add_to_counter(&self, _: Counter, _: usize) {}

    fn check_interrupt(&self) -> Result<()> {
        if self.is_shut_down {
            Err(Error::closed())
        } else {
            Ok(())
        }
    }

    fn sleep(&mut self, delay: Duration, deadline: Option<Instant>) -> Result<()> {
        self.time = deadline.map_or(self.time + delay, |deadline| {
            deadline.clamp(self.time, self.time + delay)
        });
        self.check_interrupt()
    }

    fn get_server(&mut self, _: Option<Instant>) -> Option<ServerProfile> {
        self.expect_clean_session();
        Some(ServerProfile {
            session_number: self.session_number,
            is_pipelined: self.is_pipelined,
            is_mariadb: self.is_mariadb,
            allows_locking_reads: self.random.bool(),
            autocommit: !self.session.as_ref()?.has_manual_commit,
            // Small enough to split a run into several merged commands.
            max_packet_bytes: 4000,
            ..create_server()
        })
    }

    fn connect(&mut self, _: Option<Instant>) -> Result<()> {
        self.check_interrupt()?;
        if self.session.is_none() {
            (self.session, self.database.last_insert_id) = (Some(Session::default()), 0);
            self.session_number += 1;
        }
        Ok(())
    }

    fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    fn disconnect(&mut self) {
        self.session = None;
        self.database.tables.clone_from(&self.committed_tables);
    }

    fn disconnect_from_read_only_host(&mut self, _: &Error) {
        self.disconnect();
    }

    fn is_host_responsive(&self) -> bool {
        true
    }

    fn sample_kills(&mut self) -> Option<KillSample> {
        Some(KillSample::default())
    }

    fn record_prepared_limit(&self) {}

    fn get_setup_variables(&self) -> &[String] {
        &[]
    }

    fn load_setup_variable(&mut self, _: &str) -> bool {
        false
    }

    fn load_table(
        &mut self,
        request: TableRequest,
        _: Option<Instant>,
    ) -> Result<TableInfo, CommandError> {
        if self.draw_fault() == Some(Fault::DisconnectBefore) {
            return Err(make_connection_lost_error("injected").into());
        }
        Ok(TableInfo {
            check_id: Some(self.schema_version),
            ..create_table(request)
        })
    }

    fn begin_group(
        &mut self,
        has_writes: bool,
        is_shared: bool,
        single_round: Option<ResultEncoding>,
        _: Option<Instant>,
    ) -> Result<GroupOptions, CommandError> {
        self.group_number += 1;
        Ok(GroupOptions {
            updates_marker: has_writes && self.has_marker,
            single_round: single_round.filter(|_| has_writes && self.has_marker),
            checks_writable: false,
            probes_locks: is_shared && !self.is_mariadb && self.random.bool(),
        })
    }

    fn execute_round(
        &mut self,
        round: Round,
        batch: &mut Batch,
        callback: &mut ReplyCallback,
    ) -> Result<()> {
        // A pipeline executes whatever the client makes of the replies, some of which may be lost.
        let mut flow = Flow::Continue;
        let mut lost_from = None;
        for (index, command) in round.commands.iter().enumerate() {
            let reply = self.execute_command(command, round.statements)?;
            if self.is_pipelined
                && lost_from.is_none()
                && self.draw_fault() == Some(Fault::DisconnectAfter)
            {
                lost_from = Some(index);
            }
            if flow == Flow::Continue && lost_from.is_none() {
                flow = callback(batch, command, reply, COMMAND_TIME);
            }
            match flow {
                Flow::Abandon if self.is_pipelined && index + 1 < round.commands.len() => {
                    return Err(make_connection_lost_error("abandoned"));
                }
                Flow::Stop | Flow::Abandon if !self.is_pipelined => break,
                _ => {}
            }
        }
        lost_from.map_or(Ok(()), |_| Err(make_connection_lost_error("injected")))
    }

    fn get_round_status(&mut self) -> RoundStatus {
        RoundStatus {
            autocommit: self
                .session
                .as_ref()
                .is_some_and(|session| !session.has_manual_commit),
            ..RoundStatus::default()
        }
    }

    fn record_marker_result(&mut self, _: Result<u64, &Error>) {}

    fn query_result_code(&mut self, _: Option<Instant>) -> Result<Option<u64>, CommandError> {
        match self.draw_fault() {
            Some(Fault::DisconnectBefore) => Err(make_connection_lost_error("injected").into()),
            _ => {
                let (number, code) = self.committed_marker;
                Ok((number == self.group_number).then_some(code))
            }
        }
    }

    /// The generator makes sequential only a job of a single CALL.
    fn execute_sequentially(
        &mut self,
        job: SequentialJob,
        insert_id: &mut InsertIdTracker,
    ) -> Result<SequentialResult, CommandError> {
        if self.draw_fault() == Some(Fault::DisconnectBefore) {
            return Err(make_connection_lost_error("injected").into());
        }
        self.execute_control(&Control::SetAutocommit(true));
        insert_id
            .take_restore_command()
            .map(|control| self.execute_control(&control));
        let reply = self.database.execute(&[Operation::Call], None);
        insert_id.record_sequential_job(job.task, Some(self.database.last_insert_id), false);
        Ok(SequentialResult {
            outcome: Outcome::from_replies(Replies::from([reply])),
            read_only_error: None,
        })
    }
}
