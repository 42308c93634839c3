//! Takes the replies to a group's round, and decides what must be rolled back and sent again.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Group, Phase, is_statement_level};
use crate::{
    error::{Error, ErrorKind},
    fault_injection::is_safeguard_disabled,
    plan::{
        auto_increment::RowId,
        command::{Command, Control, JobCommand, PlannedStatement},
        cost::CostModel,
        recovery::Failure,
        rewrite::split_reply,
    },
    result::Reply,
    server_error::{ErrorClass, LOCK_WAIT_TIMEOUT, MAX_EXECUTION_TIME_EXCEEDED, classify_error},
};

const MIN_ROUND_LIMIT: usize = 16;

impl<'a> Group<'a> {
    /// Takes the replies to a round, which may end after an error for which [`Self::ends_round`]
    /// holds. After a failure the transaction must be rolled back.
    pub fn handle_replies(
        &mut self,
        commands: &[Command],
        replies: Vec<Reply>,
        costs: &mut CostModel,
    ) -> Result<(), Failure> {
        let phase = self.phase;
        if self.get_single_round().is_some() {
            return self.handle_uncommitted_replies(commands, replies, costs);
        }
        let mut stale_tables = Vec::new();
        let mut results = commands.iter().zip(replies);
        let mut generated_ids = Vec::new();
        while let Some((command, reply)) = results.next() {
            match command {
                Command::Control(Control::CheckTable(table, index)) => match reply.error {
                    Some(error)
                        if !matches!(
                            classify_error(&error),
                            ErrorClass::Final | ErrorClass::Stale
                        ) =>
                    {
                        return Err(self.attribute_error(&JobCommand::from_source(*index), error));
                    }
                    Some(_) => stale_tables.push(table.request.clone()),
                    None => {}
                },
                Command::LockProbe(probe) => {
                    if let Some(error) = reply.error.filter(|error| !is_statement_level(error)) {
                        return Err(self.attribute_error(probe, error));
                    }
                }
                Command::Control(control) => self.handle_control_reply(control, reply)?,
                Command::Job(job) => {
                    generated_ids.extend(self.get_generated_ids(job, &reply));
                    if !self.handle_job_reply(job, reply, costs)? {
                        for (command, reply) in results {
                            if let Command::Job(job) = command {
                                generated_ids.extend(self.get_generated_ids(job, &reply));
                            }
                        }
                        if job.is_merged() {
                            self.reclaim_ids(generated_ids);
                        }
                        return Ok(());
                    }
                }
            }
        }
        if !stale_tables.is_empty() {
            return Err(Failure::StaleTables(stale_tables));
        }
        let is_last_round = self.round_end == self.statements.len();
        self.phase = match phase {
            Phase::SingleRound(_) => unreachable!("it was handled above"),
            Phase::Execute if !is_last_round => Phase::Execute,
            Phase::Execute
                if self.unconfirmed_error.is_some()
                    && !is_safeguard_disabled("savepoint_check") =>
            {
                Phase::Confirm
            }
            Phase::Execute | Phase::Confirm => Phase::Commit,
            Phase::RollBack(Some(_)) => Phase::Execute,
            Phase::RollBack(None) | Phase::Commit | Phase::Done => Phase::Done,
        };
        if phase == Phase::Execute {
            self.next_index = self.round_end;
            self.round_limit = self
                .round_limit
                .saturating_mul(2)
                .min(self.statements.len());
            self.has_short_lock_waits &= !is_last_round;
        }
        Ok(())
    }

    pub(super) fn handle_control_reply(
        &mut self,
        control: &Control,
        reply: Reply,
    ) -> Result<(), Failure> {
        let Some(error) = reply.error else {
            match control {
                Control::GetInsertId => {
                    self.insert_id.record_session_value(reply.summary.insert_id)
                }
                Control::SetSavepoint(name) => {
                    let savepoint = self
                        .savepoints
                        .iter_mut()
                        .find(|savepoint| savepoint.name == *name);
                    savepoint.expect("it was planned").insert_id = self.insert_id;
                }
                Control::RollBack | Control::RollBackToSavepoint(_) => {
                    self.has_incomplete_rollback |= reply.summary.warnings > 0;
                }
                _ => {}
            }
            return Ok(());
        };
        Err(match control {
            // A proxy may not know these variables.
            Control::ShortenLockWaits | Control::RestoreLockWaits if is_statement_level(&error) => {
                return Ok(());
            }
            Control::SetAutocommit(_) | Control::BeginSingleRound
                if self.is_single_unit && self.server.is_pipelined =>
            {
                Failure::Unknown(error.with_context(
                    ErrorKind::Unknown,
                    "the outcome is unknown, as the transaction did not start",
                ))
            }
            Control::UseSerializable | Control::StartTransaction if is_statement_level(&error) => {
                Failure::Rewrite(Vec::new())
            }
            Control::UpdateMarker | Control::StoreResultCode if is_statement_level(&error) => {
                Failure::Marker(error)
            }
            Control::SetSavepoint(_) if is_statement_level(&error) => Failure::SavepointUnsupported,
            // An earlier error rolled back the whole transaction, which no error number shows.
            Control::RollBackToSavepoint(_) | Control::ReleaseSavepoint(_) => {
                self.get_rollback_cause()
            }
            _ => Failure::Control(error),
        })
    }

    /// Returns false if the command must be rolled back, after preparing for that.
    fn handle_job_reply(
        &mut self,
        command: &JobCommand,
        mut reply: Reply,
        costs: &mut CostModel,
    ) -> Result<bool, Failure> {
        let index = command.sources[0];
        let planned = self.statements[index];
        if let Some(error) = reply
            .error
            .as_mut()
            .filter(|error| error.kind() == ErrorKind::Full)
        {
            // The result may be too large only because the group holds those before it.
            if planned.is_read_unit() {
                return Err(Failure::Rewrite(vec![planned.id]));
            }
            *error = error.with_context(ErrorKind::Partial, "the job took effect");
        } else if let Some(error) = reply.error.clone() {
            if !is_statement_level(&error) {
                return Err(self.attribute_error(command, error));
            }
            // It may have spent that time on a lock, which it does not need outside the group.
            if planned.is_read_unit() && error.errno() == MAX_EXECUTION_TIME_EXCEEDED {
                let ids = command
                    .sources
                    .iter()
                    .map(|index| self.statements[*index].id);
                return Err(Failure::Rewrite(ids.collect()));
            }
            // In the submitted order, another statement of its job might fail first.
            if !command.is_merged() && command.is_reordered && planned.has_dependents() {
                self.roll_back_rewrite(command);
                return Ok(false);
            }
            if !command.is_merged() && (planned.has_dependents() || self.is_single_unit) {
                self.record_insert_id(index, &reply, command);
                self.roll_back_unit(index, error);
                return Ok(false);
            }
            if !command.is_merged() {
                self.unconfirmed_error.get_or_insert((planned.id, error));
            }
        }
        if !command.is_merged() {
            planned.record_result_columns(&reply);
            self.record_insert_id(index, &reply, command);
            self.states[index].reply = Some(reply);
            return Ok(true);
        }
        let Some(replies) = split_reply(command, &self.statements, reply, &self.server) else {
            costs.record_rewrite_failure(planned.get_cost_key());
            self.roll_back_rewrite(command);
            return Ok(false);
        };
        costs.record_rewrite_success(planned.get_cost_key());
        self.merged_count += command.sources.len();
        for (index, reply) in command.sources.iter().zip(replies) {
            self.record_insert_id(*index, &reply, command);
            self.states[*index].reply = Some(reply);
        }
        Ok(true)
    }

    /// For an error that requires the whole transaction to be rolled back.
    fn attribute_error(&self, command: &JobCommand, error: Error) -> Failure {
        let mut ids = command
            .sources
            .iter()
            .map(|index| self.statements[*index].id);
        let class = classify_error(&error);
        // In the submitted order, another statement might have failed, or have been the one to wait.
        let is_ambiguous = if self.is_single_unit {
            self.is_rewritten && class == ErrorClass::FinalIfIsolated
        } else {
            // MariaDB has not waited, so isolating one source at a time soon finds the blocked one,
            // and the others stay merged.
            let is_contention = self.server.is_mariadb && error.errno() == LOCK_WAIT_TIMEOUT;
            command.is_merged() && !class.is_transient() && !is_contention
        };
        if is_ambiguous {
            Failure::Rewrite(ids.collect())
        } else {
            Failure::Statement(ids.next().expect("a command has a source"), error)
        }
    }

    fn record_insert_id(&mut self, index: usize, reply: &Reply, command: &JobCommand) {
        let planned = &self.statements[index];
        if planned.classified.consumes_ids {
            self.insert_id
                .record_reply(planned, reply, command.rewrite.is_some());
        }
    }

    /// The statement at `index` failed, so its unit must be undone.
    pub(super) fn roll_back_unit(&mut self, index: usize, error: Error) {
        let (planned, unit_start) = (self.statements[index], self.get_unit_start(index));
        self.unconfirmed_error
            .get_or_insert((planned.id, error.clone()));
        if self.is_single_unit {
            (self.phase, self.failed_index) = (Phase::RollBack(None), index);
            return self.failed_units.push((planned.id, error));
        }
        self.roll_back_to(unit_start, index);
        if self.next_index == unit_start {
            self.failed_units.push((planned.id, error));
            self.next_index += planned.task.job.len();
        } else {
            // The jobs since the savepoint are replayed first, which could change its outcome.
            self.states[unit_start].needs_savepoint = true;
        }
    }

    fn roll_back_rewrite(&mut self, command: &JobCommand) {
        let (first_index, last_index) = (
            command.sources[0],
            command.sources[command.sources.len() - 1],
        );
        self.roll_back_to(first_index, last_index);
        let failed = self.statements[last_index];
        let savepoint = self
            .savepoints
            .last()
            .expect("a merged command follows a savepoint");
        if failed.classified.consumes_ids {
            self.insert_id = savepoint.insert_id;
            self.insert_id.invalidate_session_value();
        }
        // Each failure replays the span, so the whole job is sent unchanged and in order, and no
        // statement of a form that failed to merge is merged.
        for planned in &mut self.statements[self.next_index..] {
            if planned.get_unit_id() == failed.get_unit_id() {
                (planned.may_merge, planned.may_reorder) = (false, false);
            }
            planned.may_merge &=
                !command.is_merged() || planned.get_cost_key() != failed.get_cost_key();
        }
        command
            .sources
            .iter()
            .for_each(|index| self.statements[*index].may_merge = false);
    }

    /// Prepares a rollback to the last savepoint at or before `index`.
    fn roll_back_to(&mut self, index: usize, failed_index: usize) {
        let count = self
            .savepoints
            .partition_point(|savepoint| savepoint.index <= index);
        self.savepoints.truncate(count);
        let savepoint = &self.savepoints[count - 1];
        self.round_limit = (2 * (failed_index + 1 - self.next_index)).max(MIN_ROUND_LIMIT);
        (self.phase, self.next_index) = (Phase::RollBack(Some(savepoint.name)), savepoint.index);
        self.states[savepoint.index..self.round_end]
            .iter_mut()
            .for_each(|state| state.reply = None);
        self.failed_index = failed_index;
        self.replay_count += 1;
        // The round may or may not have restored them.
        self.has_short_lock_waits &= self.round_end < self.statements.len();
    }

    /// The ids that a successful INSERT generated, each with a source's index.
    fn get_generated_ids(
        &self,
        command: &JobCommand,
        reply: &Reply,
    ) -> impl Iterator<Item = (usize, u64)> + use<> {
        let index = command.sources[0];
        let planned = &self.statements[index];
        let is_generated = planned.classified.consumes_ids
            && planned.classified.get_row_id(planned.statement) == Some(RowId::Generated);
        let count = if is_generated {
            reply.summary.affected_rows
        } else {
            0
        };
        let (first_id, step) = (
            reply.summary.insert_id,
            self.server.auto_increment_step.unwrap_or(1),
        );
        (0..count).map(move |offset| (index, first_id + offset * step))
    }

    /// Gives the ids of rolled back rows to the rows that are sent again, in order for each table.
    fn reclaim_ids(&mut self, ids: Vec<(usize, u64)>) {
        let get_table_name =
            |planned: &PlannedStatement<'a>| &*planned.classified.tables[0].canonical_name;
        let mut ids_by_table: HashMap<&str, VecDeque<u64>> = HashMap::default();
        for (index, id) in ids
            .into_iter()
            .filter(|(index, _)| *index >= self.next_index)
        {
            ids_by_table
                .entry(get_table_name(&self.statements[index]))
                .or_default()
                .push_back(id);
        }
        for index in self.next_index..self.round_end {
            let planned = &mut self.statements[index];
            if !planned.classified.consumes_ids || is_safeguard_disabled("id_reuse") {
                break;
            }
            planned.may_merge = false;
            self.states[index].reclaimed_id = ids_by_table
                .get_mut(get_table_name(planned))
                .and_then(VecDeque::pop_front);
        }
    }
}
