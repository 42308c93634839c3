//! Tracks the value that LAST_INSERT_ID() would have if the jobs had run one at a time, so that it
//! can be restored after a merge, a replay or a reconnect.

use super::{
    classify::InsertIdEffect,
    command::{Control, PlannedStatement},
    task::Task,
};
use crate::{
    error::{Error, ErrorKind},
    result::{Outcome, Reply},
};

/// How the session's value relates to the tracked one.
#[derive(Clone, Copy, PartialEq)]
enum SessionValue {
    Equal,
    /// It must be set before anything reads it.
    Stale,
    /// A statement may have set it, so it must be read before anything else changes it.
    Newer,
}

#[derive(Clone, Copy)]
pub struct InsertIdTracker {
    /// The value carries over from job to job. Otherwise each job starts with 0.
    pub carries_over: bool,
    value: u64,
    session_value: SessionValue,
    /// The job that set `value`, or that may have if the session's value is newer.
    setter_number: u64,
    candidate_number: u64,
    /// The last job that did not run to its end, or whose generated id was rolled back.
    skipped_number: Option<u64>,
    next_number: Option<u64>,
}

impl InsertIdTracker {
    pub fn new(carries_over: bool) -> Self {
        Self {
            carries_over,
            value: 0,
            session_value: SessionValue::Equal,
            setter_number: 0,
            candidate_number: 0,
            skipped_number: None,
            next_number: None,
        }
    }

    /// Call before a job starts, or continues in a new segment.
    pub fn begin_job(&mut self, task: &Task, is_first_statement: bool) {
        self.record_gap(task.number);
        if !self.carries_over && (is_first_statement || self.setter_number != task.number) {
            self.clear_value();
        }
    }

    /// The jobs before the next one ran on a connection of another process.
    pub fn skip_earlier_jobs(&mut self) {
        self.skipped_number = Some(0);
    }

    fn clear_value(&mut self) {
        if std::mem::take(&mut self.value) != 0 || self.session_value == SessionValue::Newer {
            self.session_value = SessionValue::Stale;
        }
    }

    fn record_gap(&mut self, number: u64) {
        if self.next_number.is_some_and(|expected| expected < number) {
            self.skipped_number = Some(number - 1);
        }
    }

    pub fn record_outcome(&mut self, task: &Task, outcome: &Outcome) {
        self.record_gap(task.number);
        self.next_number = Some(task.number + 1);
        let kind = outcome.error.as_ref().map(Error::kind);
        let is_skipped = match kind {
            None => false,
            Some(_) if task.job.cancellation.is_cancelled() => false,
            Some(ErrorKind::Sql) if !task.job.transaction => false,
            Some(ErrorKind::Sql | ErrorKind::RolledBack | ErrorKind::RowCount) => {
                self.setter_number == task.number
            }
            Some(_) => true,
        };
        if is_skipped {
            self.skipped_number = Some(task.number);
        }
        // Its id, if it generated one, went with the session, and an older one would be wrong.
        if kind == Some(ErrorKind::Unknown) && self.setter_number <= task.number {
            self.clear_value();
        }
    }

    /// The value, if its row was rolled back or a later job that did not run may have been meant to
    /// replace it. A job that names LAST_INSERT_ID() then fails, rather than refer to a wrong row.
    pub fn get_ambiguous_value(&self) -> Option<u64> {
        let is_ambiguous = self
            .skipped_number
            .is_some_and(|number| number >= self.setter_number);
        (self.carries_over && is_ambiguous).then_some(self.value)
    }

    /// The session is new or was reset, or statements that may have set its value were undone.
    pub fn invalidate_session_value(&mut self) {
        self.session_value = SessionValue::Stale;
    }

    /// The command that must precede statements which may read or keep the value.
    pub fn take_restore_command(&mut self) -> Option<Control> {
        (self.session_value == SessionValue::Stale).then(|| {
            self.session_value = SessionValue::Equal;
            Control::SetInsertId(self.value)
        })
    }

    pub fn needs_query(&self) -> bool {
        self.session_value == SessionValue::Newer
    }

    /// Whether the statement's reply does not show the value that it leaves.
    pub fn requires_query(planned: &PlannedStatement) -> bool {
        match planned.classified.get_insert_id_effect(planned.statement) {
            // A trigger can choose the id, or fail the statement after it was generated.
            _ if planned
                .classified
                .tables
                .iter()
                .any(|table| !table.is_plain) =>
            {
                true
            }
            InsertIdEffect::Never => false,
            InsertIdEffect::Maybe => true,
            InsertIdEffect::Always => planned.classified.info.values_row.is_none(),
        }
    }

    /// Call with the reply to each statement that consumes ids, in order.
    pub fn record_reply(&mut self, planned: &PlannedStatement, reply: &Reply, is_rewritten: bool) {
        let effect = planned.classified.get_insert_id_effect(planned.statement);
        if !is_rewritten && Self::requires_query(planned) {
            (self.session_value, self.candidate_number) =
                (SessionValue::Newer, planned.task.number);
            let has_run = (reply.error.iter()).all(|error| error.kind() == ErrorKind::RowCount);
            if effect == InsertIdEffect::Always && has_run {
                self.setter_number = planned.task.number;
            }
        } else if effect != InsertIdEffect::Never && reply.summary.insert_id != 0 {
            (self.value, self.setter_number) = (reply.summary.insert_id, planned.task.number);
            self.session_value = if is_rewritten {
                SessionValue::Stale
            } else {
                SessionValue::Equal
            };
        }
    }

    /// `value` is `None` if the connection was lost before it could be read.
    pub fn record_sequential_job(
        &mut self,
        task: &Task,
        value: Option<u64>,
        has_generated_id: bool,
    ) {
        (self.session_value, self.candidate_number) = (SessionValue::Newer, task.number);
        match value {
            Some(value) => self.record_session_value(value),
            None => (self.value, self.skipped_number) = (0, Some(task.number)),
        }
        if has_generated_id && value.is_some() {
            self.setter_number = task.number;
        }
    }

    pub fn record_session_value(&mut self, value: u64) {
        if self.needs_query() {
            if std::mem::replace(&mut self.value, value) != value {
                self.setter_number = self.candidate_number;
            }
            self.session_value = SessionValue::Equal;
        }
    }
}
