//! What a plan asks the executor to send. The commands of one *round* share a round trip.

use std::sync::Arc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::{
    batch::StatementId,
    catalog::TableInfo,
    classify::{ClassifiedStatement, StatementClass},
    cost::CostKey,
    group::single_round::ResultEncoding,
    key::Argument,
    rewrite::Rewrite,
    task::Task,
};
use crate::{fault_injection::is_safeguard_disabled, job::Statement, result::Reply};

#[derive(Clone, Copy)]
pub struct PlannedStatement<'a> {
    pub id: StatementId,
    pub task: &'a Task<'a>,
    pub statement: Statement<'a>,
    pub classified: &'a ClassifiedStatement,
    pub may_merge: bool,
    pub may_reorder: bool,
}

impl<'a> PlannedStatement<'a> {
    /// The values for the placeholders of its template.
    pub fn get_arguments(&self) -> impl Iterator<Item = Argument<'a>> + use<'a> {
        let sql = self.statement.sql;
        let literals = self
            .classified
            .literals
            .iter()
            .map(move |range| Argument::Literal(&sql[range.clone()]));
        self.statement
            .params
            .iter()
            .map(Argument::Param)
            .chain(literals)
    }

    pub fn get_argument(&self, index: usize) -> Option<Argument<'a>> {
        self.get_arguments().nth(index)
    }

    /// The first statement of its unit.
    pub fn get_unit_id(&self) -> StatementId {
        if self.task.job.transaction {
            StatementId {
                statement_index: 0,
                ..self.id
            }
        } else {
            self.id
        }
    }

    /// Whether it is a read outside a transaction job.
    pub fn is_read_unit(&self) -> bool {
        self.classified.class == StatementClass::Read && !self.task.job.transaction
    }

    /// Whether its failure requires a rollback: of other statements, or of itself for its row count.
    pub fn has_dependents(&self) -> bool {
        let job = self.task.job;
        job.transaction && (job.len() > 1 || job.has_expected_row_count())
    }

    /// Whether the host can see its row count. A failed batch is returned to the host with the
    /// counts of its other statements.
    pub fn is_observed(&self) -> bool {
        self.get_expected_row_count().is_some()
            || self.task.observed
            || (self.task.job.len() > 1 && !self.task.job.transaction)
    }

    /// Why it is not merged, whatever its arguments and neighbours are.
    pub fn find_unmerged_reason(&self) -> Option<&'static str> {
        match &self.classified.template.as_ref()?.merge_form {
            Err(reason) => Some(reason),
            Ok(_) if self.get_expected_row_count().is_some() => {
                Some("it has an expected row count")
            }
            Ok(_) if !self.may_merge => Some(
                "rewriting is off, a merge of it has failed recently, or it is a read that is slow or has a timeout or a transaction",
            ),
            Ok(form) if self.is_observed() && !form.can_split_row_count() => {
                Some("its job has a callback, and a merged reply would not show its row count")
            }
            Ok(_) => None,
        }
    }

    pub fn get_expected_row_count(&self) -> Option<u64> {
        self.task
            .job
            .get_expected_row_count(self.id.statement_index)
    }

    /// Call with its reply if it was sent unchanged.
    pub fn record_result_columns(&self, reply: &Reply) {
        if let Some(template) = &self.classified.template {
            let get_columns = || reply.sets.first().map(|set| set.columns.clone());
            template.result_columns.get_or_init(get_columns);
        }
    }

    pub fn get_cost_key(&self) -> CostKey {
        (self.classified.info.fingerprint, self.task.observed)
    }
}

pub fn is_single_unit(statements: &[PlannedStatement]) -> bool {
    statements.first().map(PlannedStatement::get_unit_id)
        == statements.last().map(PlannedStatement::get_unit_id)
}

pub enum Command {
    Job(JobCommand),
    /// Takes the row locks of its sources, or fails without waiting.
    LockProbe(JobCommand),
    Control(Control),
}

/// One statement sent on behalf of jobs.
pub struct JobCommand {
    /// Indexes of the segment's statements that it stands for.
    pub sources: SmallVec<usize, 1>,
    /// `None` if the only source is sent unchanged.
    pub rewrite: Option<Box<Rewrite>>,
    /// The statements before it in the round are not exactly those that were submitted before it.
    pub is_reordered: bool,
}

impl JobCommand {
    pub fn from_source(index: usize) -> Self {
        Self {
            sources: SmallVec::from([index]),
            rewrite: None,
            is_reordered: false,
        }
    }

    pub fn get_statement<'a>(&'a self, statements: &[PlannedStatement<'a>]) -> Statement<'a> {
        match &self.rewrite {
            Some(rewrite) => rewrite.get_statement(),
            None => statements[self.sources[0]].statement,
        }
    }

    /// Whether its failure does not tell the outcome of each source.
    pub fn is_merged(&self) -> bool {
        self.sources.len() > 1
    }
}

/// A statement of the pool's own.
#[derive(Clone, Debug)]
pub enum Control {
    SetAutocommit(bool),
    /// Sets the session's lock wait timeouts to the server's minimum.
    ShortenLockWaits,
    RestoreLockWaits,
    /// Fails if the table's definition has changed, and otherwise locks the definition until the
    /// transaction ends. The index is that of the first statement that uses the table.
    CheckTable(Arc<TableInfo>, usize),
    SetSavepoint(u8),
    RollBackToSavepoint(u8),
    ReleaseSavepoint(u8),
    SetInsertId(u64),
    /// Replies with the value in `Summary::insert_id`.
    GetInsertId,
    /// Fails if the server is read-only.
    CheckWritable,
    UpdateMarker,
    /// Disables autocommit, and shortens the lock waits. It and the next three surround a lone write.
    BeginSingleRound,
    /// Also restores the lock waits.
    ComputeResultCode(ResultEncoding),
    /// Updates the marker if there is a code.
    StoreResultCode,
    /// Commits, by enabling autocommit, if the marker was updated.
    CommitIfStored,
    /// These two are for the next transaction only.
    UseRepeatableRead,
    UseSerializable,
    StartTransaction,
    StartReadOnlyTransaction,
    Commit,
    RollBack,
}

impl From<Control> for Command {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}

/// Appends one check for each distinct table. Each comes with the index of a statement that uses it.
pub fn plan_table_checks<'a>(
    tables: impl Iterator<Item = (usize, &'a Arc<TableInfo>)>,
    commands: &mut Vec<Command>,
) {
    let mut check_ids = HashSet::default();
    for (index, table) in tables {
        if table.check_id.is_some_and(|id| check_ids.insert(id))
            && !is_safeguard_disabled("table_check")
        {
            commands.push(Control::CheckTable(Arc::clone(table), index).into());
        }
    }
}
