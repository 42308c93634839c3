//! Selects the commands of a group's next round.

use std::ops::Range;

use super::{GROUP_SAVEPOINT, Group, Phase, Savepoint, needs_insert_id};
use crate::{
    fault_injection::is_safeguard_disabled,
    plan::{
        auto_increment::RowId,
        command::{Command, Control, JobCommand, PlannedStatement, plan_table_checks},
        insert_id::InsertIdTracker,
        rewrite::{
            MAX_ROW_COUNT, Mergeable, Rewrite, lock_probe::build_lock_probe, merge_statements,
        },
        schedule::schedule_span,
    },
};

/// A shorter run of id-consuming rows is not worth the extra round trip that merging it can cost.
const MIN_ROWS_PER_ROUND_TRIP: usize = 16;

impl Group<'_> {
    /// The commands to send next, or `None` once the transaction has ended.
    pub fn plan_round(&mut self) -> Option<Vec<Command>> {
        let mut commands = Vec::new();
        match self.phase {
            Phase::SingleRound(encoding) => self.plan_single_round(encoding, &mut commands),
            Phase::Execute => self.plan_statements(&mut commands),
            Phase::RollBack(savepoint) => {
                commands.push(
                    savepoint
                        .map_or(Control::RollBack, Control::RollBackToSavepoint)
                        .into(),
                );
                commands.extend(
                    self.insert_id
                        .needs_query()
                        .then(|| Control::GetInsertId.into()),
                );
                let ends_transaction = savepoint.is_none() && self.shortens_lock_waits();
                commands.extend(ends_transaction.then(|| Control::RestoreLockWaits.into()));
            }
            Phase::Confirm => commands.push(Control::ReleaseSavepoint(GROUP_SAVEPOINT).into()),
            Phase::Commit => commands.push(Control::Commit.into()),
            Phase::Done => return None,
        }
        Some(commands)
    }

    fn plan_statements(&mut self, commands: &mut Vec<Command>) {
        // With START TRANSACTION instead, the statements behind a deadlock would each commit.
        if std::mem::take(&mut self.server.autocommit) {
            commands.push(Control::SetAutocommit(false).into());
        }
        // A statement that waits for a lock would keep the earlier jobs uncommitted and locked.
        if self.is_rewritten
            && !std::mem::replace(&mut self.has_short_lock_waits, true)
            && !is_safeguard_disabled("short_lock_waits")
        {
            commands.push(Control::ShortenLockWaits.into());
        }
        if std::mem::take(&mut self.needs_table_checks) {
            return self.plan_checks(commands);
        }
        self.prune_savepoints();
        self.plan_spans(commands);
        if self.round_end == self.statements.len() {
            let closing = [
                (self.is_rewritten, Control::RestoreLockWaits),
                (self.options.checks_writable, Control::CheckWritable),
                (self.options.updates_marker, Control::UpdateMarker),
            ];
            commands.extend(
                closing
                    .into_iter()
                    .filter_map(|(is_needed, control)| is_needed.then(|| control.into())),
            );
        }
    }

    /// The checks have a round to themselves: a new trigger could write to a non-transactional
    /// table, after which the group could be neither replayed nor partly rolled back.
    fn plan_checks(&mut self, commands: &mut Vec<Command>) {
        if self.has_locking_reads && !is_safeguard_disabled("locking_reads") {
            commands
                .extend([Control::UseSerializable, Control::StartTransaction].map(Command::from));
        }
        let statements = self.statements.iter().enumerate();
        let tables = statements.flat_map(|(index, planned)| {
            planned
                .classified
                .tables
                .iter()
                .map(move |table| (index, table))
        });
        let last_index = self.statements.len() - 1;
        plan_table_checks(
            tables.chain(self.read_tables.iter().map(|table| (last_index, table))),
            commands,
        );
        if self.options.probes_locks {
            self.plan_lock_probes(commands);
        }
        // After the checks, as a rollback to it would release their metadata locks.
        if !self.is_single_unit {
            self.plan_savepoint(0, commands);
        }
    }

    fn plan_lock_probes(&self, commands: &mut Vec<Command>) {
        for command in schedule_span(&self.statements, 0..self.statements.len(), &self.server) {
            let info = &self.statements[command.sources[0]].classified.info;
            if let Some(probe) = build_lock_probe(
                command.get_statement(&self.statements),
                info,
                self.server.dialect,
            ) {
                commands.push(Command::LockProbe(JobCommand {
                    rewrite: Some(Box::new(probe)),
                    ..command
                }));
            }
        }
    }

    /// Keeps the group's savepoint and that of an unfinished transaction job.
    fn prune_savepoints(&mut self) {
        let unit_start = self.get_unit_start(self.next_index);
        let (is_single_unit, next_index) = (self.is_single_unit, self.next_index);
        self.savepoints.retain(|savepoint| {
            !is_single_unit
                && (savepoint.name == GROUP_SAVEPOINT
                    || (savepoint.index == unit_start && unit_start < next_index))
        });
    }

    fn plan_savepoint(&mut self, index: usize, commands: &mut Vec<Command>) {
        if self
            .savepoints
            .last()
            .is_some_and(|last| last.index == index)
        {
            return;
        }
        // Names are reused, as the server searches its savepoints linearly.
        let is_free = |name: &u8| {
            self.savepoints
                .iter()
                .all(|savepoint| savepoint.name != *name)
        };
        let name = (0..=u8::MAX)
            .find(is_free)
            .expect("a round has few savepoints");
        self.savepoints.push(Savepoint {
            name,
            index,
            insert_id: self.insert_id,
        });
        commands.push(Control::SetSavepoint(name).into());
    }

    fn plan_spans(&mut self, commands: &mut Vec<Command>) {
        let mut limit = (self.next_index + self.round_limit).min(self.statements.len());
        let unit_start = self.get_unit_start(limit);
        if unit_start != limit {
            limit = unit_start + self.statements[limit].task.job.len();
        }
        if self.insert_id.carries_over || self.next_index < self.insert_id_use_end {
            commands.extend(self.insert_id.take_restore_command().map(Command::from));
        }
        let (mut may_roll_back, mut has_rewritten_ids, mut needs_query) = (false, false, false);
        let mut index = self.next_index;
        while index < limit {
            let first = self.statements[index];
            let consumes_ids = first.classified.consumes_ids;
            let must_wait = (may_roll_back && consumes_ids && !is_safeguard_disabled("id_barrier"))
                || (has_rewritten_ids && needs_insert_id(&first))
                || self.savepoints.len() == usize::from(u8::MAX);
            if must_wait {
                break;
            }
            let (end, span_commands) = if consumes_ids {
                self.plan_id_consuming_span(index..limit)
            } else {
                let ends_span = |index: &usize| {
                    let classified = self.statements[*index].classified;
                    self.states[*index].needs_savepoint
                        || classified.consumes_ids
                        || (has_rewritten_ids && classified.may_read_insert_id())
                };
                let end = (index + 1..limit).find(ends_span).unwrap_or(limit);
                (
                    end,
                    schedule_span(&self.statements, index..end, &self.server),
                )
            };
            let span = &self.statements[index..end];
            let is_merged = span_commands.iter().any(JobCommand::is_merged);
            let is_rewritten = span_commands
                .iter()
                .any(|command| command.rewrite.is_some());
            let starts_transaction = |planned: &PlannedStatement| {
                planned.has_dependents() && planned.id.statement_index == 0
            };
            let needs_savepoint =
                is_merged || (!self.is_single_unit && span.iter().any(starts_transaction));
            may_roll_back |= is_merged || span.iter().any(PlannedStatement::has_dependents);
            has_rewritten_ids |= consumes_ids && is_rewritten;
            if consumes_ids && is_rewritten {
                commands
                    .extend(std::mem::take(&mut needs_query).then(|| Control::GetInsertId.into()));
            } else if consumes_ids {
                needs_query |= span.iter().any(InsertIdTracker::requires_query);
            }
            if needs_savepoint {
                self.plan_savepoint(index, commands);
            }
            commands.extend(span_commands.into_iter().map(Command::Job));
            index = end;
        }
        commands.extend(needs_query.then(|| Control::GetInsertId.into()));
        self.round_end = index;
    }

    /// Plans the id-consuming statement at the start of `range`, with the rows that can be merged
    /// with it. Returns the end of the span and its commands.
    fn plan_id_consuming_span(&self, range: Range<usize>) -> (usize, Vec<JobCommand>) {
        let (start, first) = (range.start, &self.statements[range.start]);
        let mut single = JobCommand::from_source(start);
        if let Some(id) = self.states[start].reclaimed_id {
            single.rewrite = Rewrite::with_explicit_id(first, id).map(Box::new);
        }
        let Some(first_row) = Mergeable::new(first, &self.server) else {
            return (start + 1, vec![single]);
        };
        // Generated ids can be reclaimed from the replies, so any number of such rows share a round.
        let is_single_command = first_row.row_id != RowId::Generated || first.has_dependents();
        let limit = if is_single_command {
            range.end.min(start + MAX_ROW_COUNT)
        } else {
            range.end
        };
        let joins_span = |index: &usize| {
            let planned = &self.statements[*index];
            let is_compatible = |row: Mergeable| match first_row.row_id {
                RowId::Generated if !is_single_command => row.row_id == RowId::Generated,
                _ => row.can_merge_with(&first_row),
            };
            (planned.get_unit_id() == first.get_unit_id()
                || !(planned.has_dependents() || first.has_dependents()))
                && Mergeable::new(planned, &self.server).is_some_and(is_compatible)
        };
        let end = start + 1 + (start + 1..limit).take_while(joins_span).count();
        let costs_round_trip = !first.has_dependents()
            && end - start < MIN_ROWS_PER_ROUND_TRIP
            && self.statements[end..]
                .iter()
                .any(|planned| planned.classified.consumes_ids);
        if costs_round_trip {
            return (end, (start..end).map(JobCommand::from_source).collect());
        }
        let mut commands = Vec::new();
        merge_statements(
            &self.statements,
            &Vec::from_iter(start..end),
            &self.server,
            &mut commands,
        );
        if is_single_command {
            commands.truncate(1);
        }
        (
            start
                + commands
                    .iter()
                    .map(|command| command.sources.len())
                    .sum::<usize>(),
            commands,
        )
    }
}
