//! The executor's loop: plan a segment, execute it, and apply the recovery action if it fails.

use std::time::{Duration, Instant};

use super::{
    PlanState, WriteObserver,
    backend::{Backend, Round, SequentialJob},
    group::execute_group,
    reads::execute_reads,
};
use crate::{
    client::{Flow, is_connection_lost, make_connection_lost_error},
    error::{CommandError, Error, ErrorKind, Result},
    observe::Counter,
    plan::{
        ServerProfile,
        batch::{Batch, StatementId},
        classify::JobPlan,
        command::{Command, Control},
        planner::{PlanInput, Planner, Segment},
        recovery::{Attempt, Failure, RecoveryAction, RecoveryOptions, RecoveryState},
        task::Task,
    },
    result::{Outcome, Reply},
    server_error::{ErrorClass, classify_error},
};

#[derive(Clone, Copy)]
pub struct BatchOptions {
    pub is_batching_enabled: bool,
    pub is_rewriting_enabled: bool,
    pub job_timeout: Duration,
    pub recovery: RecoveryOptions,
}

/// What executing one segment works on.
pub struct SegmentContext<'a, 'task> {
    pub backend: &'a mut dyn Backend,
    pub batch: &'a mut Batch<'task>,
    pub state: &'a mut PlanState,
    pub recovery: &'a mut RecoveryState,
    pub observer: &'a mut dyn WriteObserver,
    pub server: ServerProfile,
    pub job_timeout: Duration,
}

impl SegmentContext<'_, '_> {
    pub fn get_reply_deadline(&self, job_index: usize) -> Option<Instant> {
        self.batch
            .get_reply_deadline(job_index, self.job_timeout, self.backend.now())
    }

    /// Executes statements that only a broken session would reject, and returns the first reply.
    pub fn execute_controls(
        &mut self,
        controls: impl IntoIterator<Item = Control>,
        deadline: Option<Instant>,
    ) -> Result<Reply> {
        let commands: Vec<_> = controls.into_iter().map(Command::Control).collect();
        let round = Round {
            commands: &commands,
            statements: &[],
            deadline,
        };
        let mut replies = Vec::new();
        self.backend
            .execute_round(round, self.batch, &mut |_, _, reply, _| {
                replies.push(reply);
                Flow::Continue
            })?;
        replies
            .swap_remove(0)
            .into_result()
            .map_err(make_connection_lost_error)
    }

    /// Disconnects after an error that broke the connection while `in_flight_ids` awaited their reply.
    pub fn disconnect(&mut self, error: Error, in_flight_ids: Vec<StatementId>) -> Failure {
        let during_prepare = self.backend.get_round_status().failed_during_prepare;
        self.backend.disconnect();
        if is_connection_lost(&error) {
            Failure::ConnectionLost {
                error,
                in_flight_ids,
            }
        } else {
            Failure::Aborted {
                error,
                in_flight_ids,
                during_prepare,
                is_host_stalled: false,
            }
        }
    }

    /// For a command that was sent on behalf of the job at the head, before its own statements.
    pub fn map_command_error(&mut self, error: CommandError) -> Failure {
        match error {
            CommandError::Statement(error) => Failure::Control(error),
            CommandError::Connection(error) => self.disconnect(error, Vec::new()),
        }
    }
}

pub fn execute_batch(
    backend: &mut dyn Backend,
    state: &mut PlanState,
    options: BatchOptions,
    tasks: &[Task],
    observer: &mut dyn WriteObserver,
    complete_job: &mut dyn FnMut(usize, Outcome),
) {
    let mut batch = Batch::new(tasks);
    let mut planner = Planner::default();
    let mut recovery = RecoveryState::new(options.recovery);
    state.catalog.remove_expired(backend.now());
    batch.fail_cancelled_jobs();
    loop {
        complete_jobs(&mut batch, state, complete_job);
        let Some(head) = batch.get_head() else {
            return;
        };
        let server = match prepare_session(backend, state, &mut recovery, &mut batch, head) {
            Ok(Some(server)) => server,
            Ok(None) => continue,
            Err(error) => {
                batch.fail_job(head.job_index, &error);
                continue;
            }
        };
        let start_time = backend.now();
        let mut input = PlanInput {
            batch: &batch,
            statement_cache: &mut state.statement_cache,
            catalog: &mut state.catalog,
            costs: &state.costs,
            server: &server,
            setup_variables: backend.get_setup_variables(),
            is_batching_enabled: options.is_batching_enabled,
            is_rewriting_enabled: options.is_rewriting_enabled,
            now: start_time,
        };
        let segment = planner.plan_next_segment(head, &mut input);
        state
            .insert_id
            .begin_job(&tasks[head.job_index], head.statement_index == 0);

        let mut context = SegmentContext {
            backend,
            batch: &mut batch,
            state,
            recovery: &mut recovery,
            observer,
            server,
            job_timeout: options.job_timeout,
        };
        let (result, statements, wrote_non_transactional) = match &segment {
            Segment::Reads(statements) => (
                execute_reads(&mut context, statements, complete_job),
                &statements[..],
                false,
            ),
            Segment::WriteGroup(statements, read_tables) => {
                let (result, wrote_non_transactional) =
                    execute_group(&mut context, statements, read_tables);
                (result, &statements[..], wrote_non_transactional)
            }
            Segment::Sequential(plan) => (
                execute_sequentially(&mut context, head, plan),
                &[][..],
                false,
            ),
            Segment::LoadTable(request) => {
                let deadline = context.get_reply_deadline(head.job_index);
                let result = context.backend.load_table(request.clone(), deadline);
                let result =
                    result.map(|table| context.state.catalog.insert_table(table, start_time));
                (
                    result.map_err(|error| context.map_command_error(error)),
                    &[][..],
                    false,
                )
            }
            Segment::Reject(rejection) => {
                let variable = rejection.unassigned_variable.as_ref();
                if variable.is_some_and(|name| backend.load_setup_variable(name)) {
                    state.catalog.generation += 1;
                    state.insert_id.invalidate_session_value();
                } else {
                    let job = tasks[head.job_index].job;
                    let outcome = Outcome::failed(
                        job,
                        Some(rejection.statement_index),
                        rejection.error.clone(),
                    );
                    batch.store_outcome(head.job_index, outcome);
                }
                continue;
            }
        };
        if let Err(failure) = result {
            let attempt = Attempt {
                statements,
                is_write_group: matches!(segment, Segment::WriteGroup(..)),
                start_time,
                wrote_non_transactional,
                is_connected: backend.is_connected(),
            };
            let models = (&mut state.catalog, &mut state.costs);
            let action =
                recovery.handle_failure(failure, &attempt, &mut batch, models, backend.now());
            observer.finish_segment(&batch, false);
            batch.fail_cancelled_jobs();
            complete_jobs(&mut batch, state, complete_job);
            apply_action(backend, &mut recovery, &mut batch, action);
        } else {
            observer.finish_segment(&batch, true);
        }
    }
}

pub fn complete_jobs(
    batch: &mut Batch,
    state: &mut PlanState,
    complete_job: &mut dyn FnMut(usize, Outcome),
) {
    while let Some((index, outcome)) = batch.pop_completed_job() {
        state
            .insert_id
            .record_outcome(&batch.tasks[index], &outcome);
        complete_job(index, outcome);
    }
}

/// Returns `None` if the head must be checked again, as connecting took time.
fn prepare_session(
    backend: &mut dyn Backend,
    state: &mut PlanState,
    recovery: &mut RecoveryState,
    batch: &mut Batch,
    head: StatementId,
) -> Result<Option<ServerProfile>> {
    backend.check_interrupt()?;
    recovery.check_job(batch, head.job_index, backend.now())?;
    let Some(server) = backend.get_server(batch.get_deadline(head.job_index)) else {
        backend.connect(recovery.get_connect_deadline(batch, head.job_index, backend.now()))?;
        if recovery.record_connection(batch, backend.now()) {
            recovery.record_kill_sample(backend.sample_kills(), batch);
        }
        return Ok(None);
    };
    // A new session may be on another server, or follow a migration.
    if std::mem::replace(&mut state.session_number, server.session_number) != server.session_number
    {
        state.catalog.clear();
        state.insert_id.invalidate_session_value();
        state.insert_id.carries_over &= !server.ignores_insert_id_restore;
    }
    if std::mem::replace(&mut state.schema_epoch, server.schema_epoch) != server.schema_epoch {
        state.catalog.clear();
    }
    Ok(Some(server))
}

fn apply_action(
    backend: &mut dyn Backend,
    recovery: &mut RecoveryState,
    batch: &mut Batch,
    action: RecoveryAction,
) {
    let Some(StatementId { job_index, .. }) = batch.get_head() else {
        return;
    };
    let (delay, waits_for_server) = match action {
        RecoveryAction::Continue => return,
        RecoveryAction::Replay { delay } => {
            backend.add_to_counter(Counter::Replays, 1);
            (delay, true)
        }
        RecoveryAction::Retry { delay, class } => {
            backend.add_to_counter(Counter::Retries, 1);
            if class == ErrorClass::PreparedStatementLimit {
                backend.record_prepared_limit();
            }
            (delay, false)
        }
        RecoveryAction::FindWritableHost { delay, error } => {
            backend.disconnect_from_read_only_host(&error);
            (delay, true)
        }
    };
    if delay.is_zero() {
        return;
    }
    let deadline =
        waits_for_server.then(|| recovery.get_connect_deadline(batch, job_index, backend.now()));
    if let Err(error) = backend.sleep(delay, deadline.flatten()) {
        batch.fail_job(job_index, &error);
    }
}

fn execute_sequentially(
    context: &mut SegmentContext,
    head: StatementId,
    plan: &JobPlan,
) -> Result<(), Failure> {
    let StatementId {
        job_index,
        statement_index: first_index,
    } = head;
    let task = &context.batch.tasks[job_index];
    let unsendable = if context.batch.get_state(head).was_sent {
        let message = "the outcome is unknown: the job was rolled back or lost its connection, \
                       and one of its tables is no longer transactional";
        Some(Error::new(ErrorKind::Unknown, message))
    } else if plan.needs_earlier_id && !context.state.insert_id.carries_over {
        Some(make_no_earlier_id_error(
            "the previous job may have used another connection",
        ))
    } else {
        context
            .observer
            .prepare_sequential_job(context.batch, head)
            .err()
    };
    if let Some(error) = unsendable {
        context.batch.fail_job(job_index, &error);
        return Ok(());
    }

    let deadline = context.batch.get_deadline(job_index);
    let job = SequentialJob {
        task,
        plan,
        first_index,
        deadline,
    };
    let mut insert_id = context.state.insert_id;
    let result = context.backend.execute_sequentially(job, &mut insert_id);
    let result = result.map_err(|error| context.map_command_error(error))?;
    let (outcome, failed_index) = (&result.outcome, result.outcome.failed_statement());
    let class = outcome.error.as_ref().map(classify_error);
    if let Some(error) = outcome.error.clone().filter(|_| task.job.transaction) {
        // It was rolled back before it reached a statement that cannot be, so it can run again.
        let id = failed_index.map(|statement_index| StatementId {
            job_index,
            statement_index,
        });
        let lost_conflict = class == Some(ErrorClass::Conflict)
            && failed_index.is_some_and(|index| plan.is_transactional_through(index));
        if lost_conflict || class == Some(ErrorClass::ReadOnly) {
            context.state.insert_id.invalidate_session_value();
            return Err(id.map_or(Failure::Control(error.clone()), |id| {
                Failure::Statement(id, error)
            }));
        }
    }
    context.state.insert_id = insert_id;
    match (&outcome.error, &result.read_only_error) {
        (Some(error), _) if class == Some(ErrorClass::ReadOnly) => {
            context.backend.disconnect_from_read_only_host(error)
        }
        (_, None) => context.recovery.end_outage(),
        _ => {}
    }
    if task.job.transaction {
        context.batch.store_outcome(job_index, result.outcome);
    } else {
        for (statement_index, reply) in (first_index..).zip(result.outcome.replies) {
            context.batch.store_reply(
                StatementId {
                    job_index,
                    statement_index,
                },
                reply,
            );
        }
    }
    result
        .read_only_error
        .map_or(Ok(()), |error| Err(Failure::Control(error)))
}

pub fn make_no_earlier_id_error(reason: &str) -> Error {
    Error::argument(format!(
        "LAST_INSERT_ID() is undefined here, as {reason}: use result_insert_id(), or put both statements in one job"
    ))
}
