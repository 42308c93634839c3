//! A lone write commits in the round trip that sends it. The server decides: it derives a *result
//! code* from the statement's outcome, stores that in the marker row, and commits only if it could.
//! After a lost reply, the code gives the row count and the id. An outcome without a code, such as
//! an error or a warning, leaves the transaction open, and the group continues as any other does.

use super::{Group, Phase};
use crate::{
    plan::{
        auto_increment::RowId,
        catalog::TableInfo,
        command::{Command, Control, JobCommand, PlannedStatement},
        cost::CostModel,
        insert_id::InsertIdTracker,
        recovery::Failure,
    },
    result::{Reply, Summary},
    server_error::{ErrorClass, classify_error},
    sql::analysis::StatementKind,
};

pub const MAX_RESULT_CODE: u64 = 4095;
/// The user variable that has the value of LAST_INSERT_ID() from before the write.
pub const PREVIOUS_ID_VARIABLE: &str = "@asyncpool_id";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResultEncoding {
    /// The code is the row count. The id is known in advance.
    RowCount { insert_id: u64 },
    /// The row count is 1, and the code is the generated id minus `base`.
    GeneratedId { base: u64 },
}

impl ResultEncoding {
    /// Returns `None` unless the statement is likely to have a code, and to finish soon. Until it
    /// has, only the marker can say whether it took effect, which a job with a timeout cannot wait for.
    pub fn select(planned: &PlannedStatement, costs: &CostModel) -> Option<Self> {
        let classified = planned.classified;
        let previous = costs.get_predictable_result(planned.get_cost_key())?;
        if !(planned.may_merge && planned.may_reorder)
            || planned.has_dependents()
            || classified.requires_isolation
            || previous.affected_rows > MAX_RESULT_CODE
        {
            return None;
        }
        if !classified.consumes_ids {
            return Some(Self::RowCount { insert_id: 0 });
        }
        match classified.get_row_id(planned.statement)? {
            _ if !classified.is_mergeable_insert() || classified.info.may_skip_rows => None,
            RowId::Absent => None,
            RowId::Explicit(insert_id) => Some(Self::RowCount { insert_id }),
            RowId::Generated => Some(Self::GeneratedId {
                base: previous.insert_id,
            }),
        }
    }

    /// An expression for the code of the previous statement, which is NULL if that has none.
    pub fn to_sql(self) -> String {
        let (condition, code) = match self {
            Self::RowCount { .. } => (
                format!("ROW_COUNT() BETWEEN 0 AND {MAX_RESULT_CODE}"),
                "ROW_COUNT()".to_owned(),
            ),
            // If a new trigger has assigned the id, LAST_INSERT_ID() is still that of another row.
            Self::GeneratedId { base } => (
                format!(
                    "ROW_COUNT()=1 AND LAST_INSERT_ID()<>{PREVIOUS_ID_VARIABLE} \
                     AND LAST_INSERT_ID() BETWEEN {base} AND {}",
                    base.saturating_add(MAX_RESULT_CODE)
                ),
                format!("LAST_INSERT_ID()-{base}"),
            ),
        };
        format!("IF(@@warning_count=0 AND {condition},{code},NULL)")
    }

    /// What the server computes from [`Self::to_sql`].
    pub fn encode(self, reply: &Reply) -> Option<u64> {
        let summary = reply.summary;
        let code = match self {
            _ if reply.error.is_some() || !reply.sets.is_empty() || summary.warnings > 0 => None,
            Self::RowCount { .. } => Some(summary.affected_rows),
            Self::GeneratedId { base } => summary
                .insert_id
                .checked_sub(base)
                .filter(|_| summary.affected_rows == 1),
        };
        code.filter(|code| *code <= MAX_RESULT_CODE)
    }

    /// The table whose definition, rather than the code, determines the id that is decoded.
    pub fn get_id_table<'a>(self, planned: &PlannedStatement<'a>) -> Option<&'a TableInfo> {
        let classified = planned.classified;
        let is_insert = matches!(
            classified.info.kind,
            StatementKind::Insert | StatementKind::Replace
        );
        (is_insert && matches!(self, Self::RowCount { .. })).then(|| &*classified.tables[0])
    }

    /// Stands in for a reply that was lost.
    pub fn decode(self, code: u64) -> Reply {
        let (affected_rows, insert_id) = match self {
            Self::RowCount { insert_id } => (code, insert_id),
            Self::GeneratedId { base } => (1, base + code),
        };
        Summary {
            affected_rows,
            insert_id,
            warnings: 0,
        }
        .into()
    }
}

/// Whether an INSERT that generates no id reports the same one under both definitions of a table.
pub fn reports_same_id(previous: &TableInfo, current: &TableInfo) -> bool {
    match (&previous.auto_increment, &current.auto_increment) {
        (None, None) => !current.columns.is_empty(),
        (Some(previous_column), Some(column)) => {
            previous_column.column_name == column.column_name
                && previous_column.column_index == column.column_index
                && current.is_plain
                && !current.has_hidden_ids
        }
        _ => false,
    }
}

impl Group<'_> {
    pub(super) fn plan_single_round(
        &mut self,
        encoding: ResultEncoding,
        commands: &mut Vec<Command>,
    ) {
        (self.server.autocommit, self.round_end) = (false, 1);
        if self.insert_id.carries_over {
            commands.extend(self.insert_id.take_restore_command().map(Command::from));
        }
        commands.extend([
            Control::BeginSingleRound.into(),
            Command::Job(JobCommand::from_source(0)),
            Control::ComputeResultCode(encoding).into(),
            Control::StoreResultCode.into(),
            Control::CommitIfStored.into(),
        ]);
    }

    /// Takes the replies to the single round if it did not commit.
    pub(super) fn handle_uncommitted_replies(
        &mut self,
        commands: &[Command],
        replies: Vec<Reply>,
        costs: &mut CostModel,
    ) -> Result<(), Failure> {
        let planned = self.statements[0];
        for (command, reply) in commands.iter().zip(replies) {
            match (command, reply.error.clone()) {
                (Command::Job(_), Some(error)) => match classify_error(&error) {
                    ErrorClass::Final => {
                        self.roll_back_unit(0, error);
                        return Ok(());
                    }
                    // It must wait for its lock as long as it would by itself.
                    ErrorClass::FinalIfIsolated => return Err(Failure::Rewrite(vec![planned.id])),
                    _ => return Err(Failure::Statement(planned.id, error)),
                },
                (Command::Job(_), None) => self.record_single_reply(reply),
                (Command::Control(control), _) => self.handle_control_reply(control, reply)?,
                (Command::LockProbe(_), _) => unreachable!("a single round has none"),
            }
        }
        costs.record_rewrite_failure(planned.get_cost_key());
        (self.phase, self.next_index) = (Phase::Execute, 1);
        Ok(())
    }

    /// Takes the reply to the write that the single round committed.
    pub fn record_committed_reply(&mut self, reply: Reply) {
        self.record_single_reply(reply);
        self.phase = Phase::Done;
    }

    fn record_single_reply(&mut self, reply: Reply) {
        let planned = &self.statements[0];
        if planned.classified.consumes_ids {
            // It has one row, so its reply shows the id even if the tracker would ask the session.
            let skips_query = InsertIdTracker::requires_query(planned);
            self.insert_id.record_reply(planned, &reply, skips_query);
        }
        self.states[0].reply = Some(reply);
    }
}
