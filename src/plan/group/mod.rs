//! The state machine of one group: a transaction that executes the writes of many jobs.
//!
//! The server executes a pipeline to its end, whatever fails. So a transaction job that fails, or a
//! merged statement whose reply cannot be split, is undone by a rollback to a savepoint, and what
//! followed it is sent again. No rollback returns a generated id, which gives the rule that divides
//! a group into rounds: *a statement that consumes ids is not sent behind a command whose failure
//! would require a rollback, until that command has succeeded.*
//!
//! A *span* is a run of statements with no savepoint inside it. Only there are they reordered.

mod replies;
mod rounds;
pub mod single_round;

use std::sync::Arc;

use self::single_round::ResultEncoding;
use super::{
    ServerProfile,
    batch::{Batch, StatementId},
    catalog::TableInfo,
    command::{Command, Control, PlannedStatement, is_single_unit},
    insert_id::InsertIdTracker,
    recovery::Failure,
    schedule::may_merge,
};
use crate::{
    error::{Error, ErrorKind},
    result::Reply,
    server_error::{ErrorClass, classify_error},
};

/// Set when the group starts. It exists at the end only if no error rolled the transaction back.
const GROUP_SAVEPOINT: u8 = 0;

pub struct GroupOptions {
    pub updates_marker: bool,
    /// Of several hosts, this one may have been demoted and still accept the account's writes.
    pub checks_writable: bool,
    /// See [`super::rewrite::lock_probe`].
    pub probes_locks: bool,
    /// Set if its only statement may commit in the round trip that sends it.
    pub single_round: Option<ResultEncoding>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    SingleRound(ResultEncoding),
    Execute,
    /// Undo the statements from this savepoint on, or all of a single unit.
    RollBack(Option<u8>),
    /// Find out whether the transaction survived the errors of its statements.
    Confirm,
    Commit,
    Done,
}

#[derive(Default)]
struct GroupStatement {
    reply: Option<Reply>,
    /// It is the first of a transaction job that must be rolled back exactly, without a replay.
    needs_savepoint: bool,
    reclaimed_id: Option<u64>,
}

struct Savepoint {
    name: u8,
    index: usize,
    insert_id: InsertIdTracker,
}

pub struct Group<'a> {
    pub statements: Vec<PlannedStatement<'a>>,
    /// Those of the reads between its writes, whether they are deferred or not.
    read_tables: &'a [Arc<TableInfo>],
    states: Vec<GroupStatement>,
    /// No statement from this index on needs the session's LAST_INSERT_ID().
    insert_id_use_end: usize,
    server: ServerProfile,
    options: GroupOptions,
    pub is_single_unit: bool,
    /// Its reads take shared locks, so it takes effect as if all of it ran at its COMMIT.
    pub has_locking_reads: bool,
    phase: Phase,
    /// It is more than one unit that is sent unchanged. So it relies on the catalog, and a statement
    /// that meets a lock must first be sent by itself, to wait there only once.
    is_rewritten: bool,
    needs_table_checks: bool,
    has_short_lock_waits: bool,
    /// The statements before this index have their final results, subject to the commit.
    next_index: usize,
    round_end: usize,
    /// Bounds the statements in a round, and so the work that the next failure wastes.
    round_limit: usize,
    savepoints: Vec<Savepoint>,
    failed_units: Vec<(StatementId, Error)>,
    /// The first error that is assumed to have undone only its own statement.
    unconfirmed_error: Option<(StatementId, Error)>,
    /// The statement that caused the latest rollback.
    pub failed_index: usize,
    pub insert_id: InsertIdTracker,
    pub merged_count: usize,
    pub replay_count: usize,
    /// A rollback reported changes that it could not undo.
    pub has_incomplete_rollback: bool,
}

impl<'a> Group<'a> {
    pub fn new(
        mut statements: Vec<PlannedStatement<'a>>,
        read_tables: &'a [Arc<TableInfo>],
        server: ServerProfile,
        options: GroupOptions,
        insert_id: InsertIdTracker,
    ) -> Self {
        let mut states: Vec<_> = statements
            .iter()
            .map(|_| GroupStatement::default())
            .collect();
        for (index, planned) in statements.iter().enumerate() {
            if planned.classified.consumes_ids && planned.has_dependents() {
                states[index - planned.id.statement_index].needs_savepoint = true;
            }
        }
        // Merging shortens the lock waits, whose timeout IGNORE or a trigger's handler could hide.
        if statements
            .iter()
            .any(|planned| planned.classified.requires_isolation)
        {
            statements
                .iter_mut()
                .for_each(|planned| planned.may_merge = false);
        }
        let is_rewritten = !is_single_unit(&statements) || may_merge(&statements, &server);
        Self {
            is_rewritten,
            is_single_unit: is_single_unit(&statements),
            has_locking_reads: statements.iter().any(PlannedStatement::is_read_unit),
            needs_table_checks: is_rewritten,
            round_limit: statements.len(),
            insert_id_use_end: statements
                .iter()
                .rposition(needs_insert_id)
                .map_or(0, |index| index + 1),
            read_tables,
            statements,
            states,
            server,
            phase: options
                .single_round
                .map_or(Phase::Execute, Phase::SingleRound),
            options,
            has_short_lock_waits: false,
            next_index: 0,
            round_end: 0,
            savepoints: Vec::new(),
            failed_units: Vec::new(),
            unconfirmed_error: None,
            failed_index: 0,
            insert_id,
            merged_count: 0,
            replay_count: 0,
            has_incomplete_rollback: false,
        }
    }

    pub fn is_committing(&self) -> bool {
        self.phase == Phase::Commit
    }

    pub fn get_single_round(&self) -> Option<ResultEncoding> {
        match self.phase {
            Phase::SingleRound(encoding) => Some(encoding),
            _ => None,
        }
    }

    /// Whether a failure may leave the session with short lock waits.
    pub fn shortens_lock_waits(&self) -> bool {
        self.is_rewritten || self.options.single_round.is_some()
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.phase, Phase::RollBack(_))
    }

    fn get_unit_start(&self, index: usize) -> usize {
        match self.statements.get(index) {
            Some(planned) if planned.task.job.transaction => index - planned.id.statement_index,
            _ => index,
        }
    }

    /// Whether an error in reply to `command` makes the rest of its round useless.
    pub fn ends_round(&self, command: &Command, error: &Error) -> bool {
        match command {
            Command::Control(
                Control::CheckTable(..) | Control::ShortenLockWaits | Control::RestoreLockWaits,
            ) => !is_statement_level(error),
            Command::LockProbe(_) => !is_statement_level(error),
            Command::Job(_) if error.kind() == ErrorKind::Full => false,
            Command::Control(_) => true,
            Command::Job(job) => {
                job.is_merged()
                    || self.statements[job.sources[0]].has_dependents()
                    || !is_statement_level(error)
            }
        }
    }

    /// Whether each command behind a lock wait timeout could wait as long again, so that closing
    /// the connection is faster. Only MariaDB can be told not to wait at all.
    pub fn can_wait_for_locks(&self) -> bool {
        self.get_single_round().is_none() && (!self.is_rewritten || !self.server.is_mariadb)
    }

    /// Whether the transaction ended with the rollback of its only unit.
    pub fn is_rolled_back(&self) -> bool {
        self.is_single_unit && !self.failed_units.is_empty()
    }

    /// The failure to report if the latest rollback cannot be completed.
    pub fn get_rollback_cause(&self) -> Failure {
        match self.unconfirmed_error.clone() {
            Some((id, error)) => Failure::Statement(id, error),
            None => Failure::Rewrite(vec![self.statements[self.failed_index].id]),
        }
    }

    /// The statement whose job's deadline applies to the start of the next round.
    pub fn get_next_statement(&self) -> &PlannedStatement<'a> {
        &self.statements[self.next_index.min(self.statements.len() - 1)]
    }

    /// The statements that may have kept the server from replying to `command`.
    pub fn get_in_flight_ids(&self, command: Option<&Command>) -> Vec<StatementId> {
        let index = match command {
            Some(Command::Job(job) | Command::LockProbe(job)) => {
                return job
                    .sources
                    .iter()
                    .map(|index| self.statements[*index].id)
                    .collect();
            }
            // No statement of the group is at fault for the table of a deferred read.
            Some(Command::Control(Control::CheckTable(table, index)))
                if table.request.trigger_events == 0 =>
            {
                return vec![self.statements[0].id, self.statements[*index].id];
            }
            Some(Command::Control(Control::CheckTable(_, index))) => *index,
            _ if self.is_rolling_back() => self.failed_index,
            Some(Command::Control(
                Control::RestoreLockWaits | Control::CheckWritable | Control::UpdateMarker,
            ))
            | None => self.statements.len() - 1,
            Some(Command::Control(_)) => return vec![self.get_next_statement().id],
        };
        vec![self.statements[index].id]
    }

    /// The errors that become final when the transaction commits.
    pub fn get_failures(&self) -> Vec<(StatementId, Error)> {
        let replies = self.statements.iter().zip(&self.states);
        let errors = replies.filter_map(|(planned, state)| {
            Some((planned.id, state.reply.as_ref()?.error.clone()?))
        });
        self.failed_units.iter().cloned().chain(errors).collect()
    }

    /// Call once the transaction is known to have ended as planned.
    pub fn store_results(&mut self, batch: &mut Batch) {
        for (id, error) in self.failed_units.drain(..) {
            batch.fail_unit(id, true, error);
        }
        for (planned, state) in self.statements.iter().zip(&mut self.states) {
            if let Some(reply) = state
                .reply
                .take()
                .filter(|_| !batch.is_complete(planned.id))
            {
                batch.store_reply(planned.id, reply);
            }
        }
    }
}

fn needs_insert_id(planned: &PlannedStatement) -> bool {
    planned.classified.may_read_insert_id() || InsertIdTracker::requires_query(planned)
}

/// Whether the error is the statement's own outcome, whatever shares its transaction.
fn is_statement_level(error: &Error) -> bool {
    classify_error(error) == ErrorClass::Final
}
