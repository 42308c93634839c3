//! Executes the rounds of a group, and finds out whether it committed if the reply to COMMIT is lost.

use std::{sync::Arc, time::Instant};

use super::{
    backend::Round,
    batch::SegmentContext,
    retry::{MIN_RESOLUTION_TIMEOUT, retry_until},
};
use crate::{
    client::{Flow, make_connection_lost_error},
    error::{CommandError, Error, ErrorKind, Result},
    fault_injection::is_safeguard_disabled,
    observe::Counter,
    plan::{
        batch::StatementId,
        catalog::TableInfo,
        command::{Command, Control, PlannedStatement, is_single_unit},
        group::{
            Group,
            single_round::{ResultEncoding, reports_same_id},
        },
        recovery::{Failure, MAX_ROLLBACK_TIME, get_unaffected_jobs},
    },
    result::Reply,
    server_error::{LOCK_WAIT_TIMEOUT, classify_error},
};

/// Stores the results only once they are committed. Also returns whether the group wrote to a
/// non-transactional table.
pub fn execute_group(
    context: &mut SegmentContext,
    statements: &[PlannedStatement],
    read_tables: &[Arc<TableInfo>],
) -> (Result<(), Failure>, bool) {
    let has_writes = statements
        .iter()
        .any(|planned| !planned.classified.tables.is_empty());
    let deadline = context.get_reply_deadline(statements[0].id.job_index);
    let last_id = statements
        .iter()
        .map(|planned| planned.id)
        .max()
        .unwrap_or_default();
    if has_writes {
        let position = context.observer.get_marker_position(last_id);
        context.backend.set_marker_position(position);
    }
    let single_round = match statements {
        [planned] if context.server.is_pipelined => {
            let state = context.batch.get_state(planned.id);
            ResultEncoding::select(planned, &context.state.costs)
                .filter(|_| !state.was_sent && !state.must_run_isolated)
        }
        _ => None,
    };
    let is_shared = !is_single_unit(statements);
    let options = match context
        .backend
        .begin_group(has_writes, is_shared, single_round, deadline)
    {
        Ok(options) => options,
        Err(error) => return (Err(context.map_command_error(error)), false),
    };
    let mut run = GroupRun {
        has_marker: options.updates_marker,
        has_writes,
        last_id,
        group: Group::new(
            statements.to_vec(),
            read_tables,
            context.server,
            options,
            context.state.insert_id,
        ),
        wrote_non_transactional: false,
        running_job: None,
        result_code: 0,
        context,
    };
    let mut result = run.execute_rounds();
    if !matches!(result, Ok(()) | Err(Failure::CommitLost(_))) && run.context.backend.is_connected()
    {
        result = result.map_err(|failure| run.roll_back(failure));
    }
    let GroupRun {
        mut group,
        result_code,
        wrote_non_transactional,
        ..
    } = run;
    let SegmentContext {
        backend,
        batch,
        state,
        recovery,
        observer,
        ..
    } = context;
    batch.uncommitted_row_bytes = 0;
    backend.add_to_counter(Counter::Replays, group.replay_count);
    if group.has_locking_reads && !matches!(result, Err(Failure::StaleTables(_))) {
        state
            .costs
            .record_locking_reads(result.is_ok(), backend.now());
    }
    if let Err(failure) = &result {
        if let Failure::Marker(error) = failure {
            backend.record_marker_result(Err(error));
        }
        state.insert_id.invalidate_session_value();
        return (result, wrote_non_transactional);
    }

    state.insert_id = group.insert_id;
    recovery.end_outage();
    if wrote_non_transactional {
        state.catalog.clear();
    }
    if !group.is_rolled_back() {
        statements.iter().for_each(|planned| {
            state
                .catalog
                .record_sources(&planned.classified.info, !wrote_non_transactional)
        });
        state.costs.record_commit();
        backend.add_to_counter(Counter::Commits, 1);
        backend.add_to_counter(Counter::StatementsMerged, group.merged_count);
        if has_writes {
            backend.record_marker_result(Ok(result_code));
        }
    }
    let is_rolled_back = group.is_rolled_back();
    group.store_results(batch);
    if is_rolled_back {
        // A single round announces its commit before the write has succeeded.
        observer.finish_segment(batch, false);
    }
    (Ok(()), wrote_non_transactional)
}

fn find_job_reply<'a>(commands: &[Command], replies: &'a [Reply]) -> Option<&'a Reply> {
    let is_job = |command: &Command| matches!(command, Command::Job(_));
    replies.get(commands.iter().position(is_job)?)
}

struct GroupRun<'a, 'context, 'task, 'plan> {
    context: &'a mut SegmentContext<'context, 'task>,
    group: Group<'plan>,
    has_writes: bool,
    last_id: StatementId,
    has_marker: bool,
    result_code: u64,
    /// The index of the job that the latest round started with, and when its first round did.
    running_job: Option<(usize, Instant)>,
    wrote_non_transactional: bool,
}

impl GroupRun<'_, '_, '_, '_> {
    fn execute_rounds(&mut self) -> Result<(), Failure> {
        let mut start_time = self.context.backend.now();
        while let Some(commands) = self.group.plan_round() {
            let is_rollback = self.group.is_rolling_back();
            let single_round = self.group.get_single_round();
            if (self.has_writes && self.group.is_committing()) || single_round.is_some() {
                let SegmentContext {
                    backend,
                    batch,
                    observer,
                    ..
                } = self.context;
                let failures = self.group.get_failures();
                observer.prepare_commit(
                    batch,
                    self.last_id,
                    &failures,
                    backend.get_marker_update(),
                );
            }
            let (replies, result) = self.send_round(&commands);
            self.wrote_non_transactional |= self
                .context
                .backend
                .get_round_status()
                .wrote_non_transactional;
            if self.group.is_committing() {
                let reply_error = replies.into_iter().next().and_then(|reply| reply.error);
                return match (result, reply_error) {
                    (Ok(()), None) => Ok(()),
                    (Ok(()), Some(error)) if classify_error(&error).is_transient() => {
                        Err(Failure::Control(error))
                    }
                    // "Got error during COMMIT" and similar errors do not say whether it took effect.
                    (Ok(()), Some(error)) => self.resolve_commit(error),
                    (Err(error), _) => self.resolve_commit(error),
                };
            }
            if let Some(encoding) = single_round
                && let Some(code) = self.find_result_code(encoding, &commands, &replies, &result)?
            {
                let reply = find_job_reply(&commands, &replies).map(|reply| reply.summary.into());
                self.group
                    .record_committed_reply(reply.unwrap_or_else(|| encoding.decode(code)));
                self.result_code = code;
                return Ok(());
            }
            if let Err(error) = result {
                return Err(self.handle_disconnect(&commands, replies, error));
            }
            self.group
                .handle_replies(&commands, replies, &mut self.context.state.costs)?;
            self.wrote_non_transactional |= self.group.has_incomplete_rollback;

            let failed_id = self.group.statements[self.group.failed_index].id;
            if self.wrote_non_transactional && (is_rollback || self.group.is_rolling_back()) {
                return Err(self.group.get_rollback_cause());
            }
            if is_rollback {
                let now = self.context.backend.now();
                let elapsed = now - std::mem::replace(&mut start_time, now);
                let job_indexes = get_unaffected_jobs(&self.group.statements, &[failed_id]);
                self.context
                    .batch
                    .update_deadline_extensions(job_indexes, |previous| previous + elapsed);
            }
        }
        Ok(())
    }

    fn send_round(&mut self, commands: &[Command]) -> (Vec<Reply>, Result<()>) {
        let (group, is_pipelined) = (&self.group, self.context.server.is_pipelined);
        let deadline = if group.is_rolling_back() {
            self.running_job = None;
            self.get_rollback_deadline()
        } else {
            let (job_index, now) = (
                group.get_next_statement().id.job_index,
                self.context.backend.now(),
            );
            // `job_timeout` spans all rounds of a job's statements, and starts again for COMMIT.
            self.running_job
                .take_if(|(index, _)| *index != job_index || group.is_committing());
            let (_, start_time) = *self.running_job.get_or_insert((job_index, now));
            let time = if group.get_next_statement().task.job.timeout.is_some() {
                now
            } else {
                start_time
            };
            self.context
                .batch
                .get_reply_deadline(job_index, self.context.job_timeout, time)
        };
        let round = Round {
            commands,
            statements: &group.statements,
            deadline,
        };
        let mut replies = Vec::with_capacity(commands.len());
        let SegmentContext {
            backend,
            batch,
            state,
            ..
        } = self.context;
        let result = backend.execute_round(round, batch, &mut |batch, command, reply, elapsed| {
            if let Command::Job(job) = command {
                let key = group.statements[job.sources[0]].get_cost_key();
                state.costs.record_command(key, job.sources.len(), elapsed);
                state.costs.record_result(key, &reply);
                batch.uncommitted_row_bytes += reply.row_bytes();
            }
            let flow = match &reply.error {
                Some(error) if error.errno() == LOCK_WAIT_TIMEOUT && group.can_wait_for_locks() => {
                    Flow::Abandon
                }
                // In a pipeline the later commands run anyway, and their replies show their ids.
                Some(error) if !is_pipelined && group.ends_round(command, error) => Flow::Stop,
                _ => Flow::Continue,
            };
            replies.push(reply);
            flow
        });
        (replies, result)
    }

    fn get_rollback_deadline(&self) -> Option<Instant> {
        let deadline = self
            .context
            .get_reply_deadline(self.group.statements[0].id.job_index)?;
        let minimum = self.context.backend.now() + MAX_ROLLBACK_TIME;
        Some(if self.group.is_single_unit {
            deadline
        } else {
            deadline.max(minimum)
        })
    }

    /// The connection broke before COMMIT was sent, after these replies to `commands`.
    fn handle_disconnect(
        &mut self,
        commands: &[Command],
        replies: Vec<Reply>,
        mut error: Error,
    ) -> Failure {
        let in_flight_ids = self.group.get_in_flight_ids(commands.get(replies.len()));
        let mut errors = commands
            .iter()
            .zip(&replies)
            .filter_map(|(command, reply)| Some((command, reply.error.as_ref()?)));
        let has_failed = self.group.is_rolling_back()
            || errors
                .clone()
                .any(|(command, error)| self.group.ends_round(command, error));
        // A replay of a failed job would only wait again for whatever was behind its failure.
        let was_stopped = errors.any(|(_, error)| error.errno() == LOCK_WAIT_TIMEOUT)
            || (has_failed && !self.group.is_rolling_back() && error.kind() == ErrorKind::Timeout);
        if was_stopped {
            let result =
                self.group
                    .handle_replies(commands, replies, &mut self.context.state.costs);
            if let Some(failure) = result.err().or_else(|| {
                self.group
                    .is_rolling_back()
                    .then(|| self.group.get_rollback_cause())
            }) {
                self.context.backend.disconnect();
                return failure;
            }
        }
        // What ran behind a failure was to be rolled back anyway, and is not at fault.
        if has_failed && error.kind() == ErrorKind::Timeout {
            error = make_connection_lost_error(error);
        }
        let has_deadline = |job_index| self.context.batch.get_deadline(job_index).is_some();
        let is_stalled = error.kind() == ErrorKind::Timeout
            && get_unaffected_jobs(&self.group.statements, &in_flight_ids).any(has_deadline)
            && !self.context.backend.is_host_responsive();
        let mut failure = self.context.disconnect(error, in_flight_ids);
        if let Failure::Aborted {
            is_host_stalled, ..
        } = &mut failure
        {
            *is_host_stalled = is_stalled;
        }
        failure
    }

    /// Returns the failure that stands once the transaction is rolled back.
    fn roll_back(&mut self, failure: Failure) -> Failure {
        if matches!(failure, Failure::Unknown(_)) {
            self.context.backend.disconnect();
            return failure;
        }
        let restore = self
            .group
            .shortens_lock_waits()
            .then_some(Control::RestoreLockWaits);
        let controls = std::iter::once(Control::RollBack).chain(restore);
        match self
            .context
            .execute_controls(controls, self.get_rollback_deadline())
        {
            Ok(reply) => {
                // The warning says that some changes could not be rolled back.
                self.wrote_non_transactional |= reply.summary.warnings > 0;
                failure
            }
            // The failure may have been the first sign of a session that is being killed.
            Err(error) => {
                let in_flight_ids = match failure {
                    Failure::Statement(id, _) => vec![id],
                    Failure::Rewrite(ids) => ids,
                    _ => Vec::new(),
                };
                self.context.disconnect(error, in_flight_ids)
            }
        }
    }

    /// The code that a single round committed, or `None` if it did not commit.
    fn find_result_code(
        &mut self,
        encoding: ResultEncoding,
        commands: &[Command],
        replies: &[Reply],
        result: &Result<()>,
    ) -> Result<Option<u64>, Failure> {
        let (job_reply, commit_reply) = (
            find_job_reply(commands, replies),
            replies.get(commands.len() - 1),
        );
        let id_table = encoding
            .get_id_table(&self.group.statements[0])
            .filter(|_| job_reply.is_none());
        let cause = match (result, commit_reply.and_then(|reply| reply.error.clone())) {
            (Err(error), _) => return self.resolve_result_code(error, id_table),
            (Ok(()), Some(error)) if classify_error(&error).is_transient() => {
                // The session's autocommit is no longer known.
                self.context.backend.disconnect();
                return Err(Failure::Control(error));
            }
            (Ok(()), Some(error)) => make_connection_lost_error(error),
            _ if commit_reply.is_none() || !self.context.backend.get_round_status().autocommit => {
                return Ok(None);
            }
            _ => match job_reply.and_then(|reply| encoding.encode(reply)) {
                Some(code) => return Ok(Some(code)),
                None => {
                    let message = "the outcome is unknown, as the transaction did not start";
                    return Err(Failure::Unknown(Error::new(ErrorKind::Unknown, message)));
                }
            },
        };
        let code = self.resolve_result_code(&cause, id_table)?;
        code.map(Some).ok_or(Failure::CommitLost(cause))
    }

    fn resolve_commit(&mut self, cause: Error) -> Result<(), Failure> {
        if !self.has_writes {
            return Err(self.context.disconnect(cause, Vec::new()));
        }
        match self.resolve_result_code(&cause, None)? {
            Some(_) => Ok(()),
            None if cause.kind() == ErrorKind::Cancelled => {
                Err(self.context.disconnect(cause, Vec::new()))
            }
            None => Err(Failure::CommitLost(cause)),
        }
    }

    /// Disconnects, and returns the result code if the group has committed. The code is then
    /// valid only if the definition of `id_table` has not changed.
    fn resolve_result_code(
        &mut self,
        cause: &Error,
        id_table: Option<&TableInfo>,
    ) -> Result<Option<u64>, Failure> {
        self.context.backend.disconnect();
        let status = match (self.has_marker, self.wrote_non_transactional) {
            (false, _) => Err(Error::new(ErrorKind::Unknown, "there is no marker table")),
            // That table may be the marker table.
            (_, true) => Err(Error::new(
                ErrorKind::Unknown,
                "a table of the group is no longer transactional",
            )),
            _ if is_safeguard_disabled("commit_resolution") => Ok(None),
            _ => self.query_result_code(id_table),
        };
        self.context
            .backend
            .add_to_counter(Counter::CommitsResolved, status.is_ok().into());
        status.map_err(|reason| {
            let context = format!("the outcome is unknown, as COMMIT got no reply ({reason})");
            Failure::Unknown(cause.with_context(ErrorKind::Unknown, &context))
        })
    }

    /// Waits for a server for as long as any job of the group would.
    fn query_result_code(&mut self, id_table: Option<&TableInfo>) -> Result<Option<u64>> {
        let SegmentContext {
            backend,
            batch,
            recovery,
            ..
        } = self.context;
        let now = backend.now();
        let deadline = self.group.statements.iter().try_fold(
            now + MIN_RESOLUTION_TIMEOUT,
            |latest, planned| {
                Some(latest.max(recovery.get_connect_deadline(batch, planned.id.job_index, now)?))
            },
        );
        retry_until(&mut **backend, deadline, None, |backend| {
            let code = backend.query_result_code(deadline)?;
            if let Some(table) = id_table.filter(|_| code.is_some())
                && !reports_same_id(table, &backend.load_table(table.request.clone(), deadline)?)
            {
                let message = "the INSERT was committed, but its id is lost, as the definition of its table has changed";
                let error = Error::new(ErrorKind::Unknown, message);
                return Err(CommandError::Statement(error));
            }
            Ok(code)
        })
    }
}
