//! Executes reads in one round. Each is delivered as its reply arrives, or at the end of its span.

use super::{
    backend::Round,
    batch::{SegmentContext, complete_jobs},
};
use crate::{
    client::{Flow, make_connection_lost_error},
    error::ErrorKind,
    fault_injection::is_safeguard_disabled,
    observe::Counter,
    plan::{
        batch::StatementId,
        command::{Command, Control, PlannedStatement},
        reads::plan_reads,
        recovery::Failure,
        rewrite::split_reply,
    },
    result::Outcome,
    server_error::{ErrorClass, READ_ONLY_TRANSACTION, classify_error},
    session::map_timeout_to_connection_error,
};

pub fn execute_reads(
    context: &mut SegmentContext,
    statements: &[PlannedStatement],
    complete_job: &mut dyn FnMut(usize, Outcome),
) -> Result<(), Failure> {
    let head = statements[0].id;
    // A view can hide a function that writes, which must not run twice.
    let is_replay =
        context.batch.get_state(head).was_sent && !is_safeguard_disabled("read_only_replay");
    let insert_id = &mut context.state.insert_id;
    let setup = [
        (!context.server.autocommit).then_some(Control::SetAutocommit(true)),
        insert_id
            .carries_over
            .then(|| insert_id.take_restore_command())
            .flatten(),
    ];
    let mut commands: Vec<_> = setup.into_iter().flatten().map(Command::Control).collect();
    let span_start = plan_reads(statements, is_replay, &context.server, &mut commands);

    let round = Round {
        commands: &commands,
        statements,
        deadline: context.get_reply_deadline(head.job_index),
    };
    let (mut failure, mut reply_count, mut was_interrupted) = (None, 0, false);
    let (mut span_replies, mut merged_count) = (Vec::new(), 0);
    let (state, server) = (&mut *context.state, &context.server);
    let mut result = context.backend.execute_round(round, context.batch, &mut |batch, command, mut reply, elapsed| {
        reply_count += 1;
        let Command::Job(job) = command else {
            failure = reply.error.map(|error| match command {
                Command::Control(Control::CheckTable(table, _)) => Failure::StaleTables(vec![table.request.clone()]),
                Command::Control(Control::UseRepeatableRead) => Failure::Rewrite(get_ids(&statements[span_start..])),
                _ => Failure::Control(error),
            });
            return if failure.is_some() { Flow::Stop } else { Flow::Continue };
        };
        let planned = &statements[job.sources[0]];
        let (key, is_in_span) = (planned.get_cost_key(), job.sources[0] >= span_start);
        state.costs.record_command(key, job.sources.len(), elapsed);
        if let Some(error) = reply.error.as_mut().filter(|_| !job.is_merged()) {
            let class = classify_error(error);
            was_interrupted = class == ErrorClass::Interrupted;
            if was_interrupted || (class.is_transient() && class != ErrorClass::ReadOnly) {
                failure = Some(Failure::Statement(planned.id, error.clone()));
                return Flow::Stop;
            }
            if is_replay && error.errno() == READ_ONLY_TRANSACTION {
                let context = "the outcome is unknown: the statement writes, and its first reply was lost";
                *error = error.with_context(ErrorKind::Unknown, context);
            }
        }
        if !job.is_merged() {
            planned.record_result_columns(&reply);
        }
        if !is_in_span {
            batch.store_reply(planned.id, reply);
            complete_jobs(batch, state, complete_job);
            return Flow::Continue;
        }
        // A result may be too large only because those of the span are held.
        batch.uncommitted_row_bytes += reply.row_bytes();
        let replies = if job.is_merged() { split_reply(job, statements, reply, server) } else { reply.error.is_none().then(|| vec![reply]) };
        let Some(replies) = replies else {
            state.costs.record_rewrite_failure(key);
            failure = Some(Failure::Rewrite(vec![planned.id]));
            return Flow::Stop;
        };
        if job.is_merged() {
            state.costs.record_rewrite_success(key);
            merged_count += replies.len();
        }
        span_replies.extend(job.sources.iter().copied().zip(replies));
        Flow::Continue
    });
    context.batch.uncommitted_row_bytes = 0;
    if span_replies.len() == statements.len() - span_start {
        context
            .backend
            .add_to_counter(Counter::StatementsMerged, merged_count);
        span_replies
            .into_iter()
            .for_each(|(index, reply)| context.batch.store_reply(statements[index].id, reply));
    }
    if context.batch.is_complete(head) {
        context.recovery.end_outage();
    }

    let may_have_open_span = span_start < statements.len() && failure.is_some();
    if let Some(Failure::Control(error)) = &failure {
        result = Err(make_connection_lost_error(error));
    } else if result.is_ok() && (is_replay || was_interrupted || may_have_open_span) {
        // After an interrupt, this fails if the whole session is being killed.
        let deadline = context.get_reply_deadline(head.job_index);
        result = context
            .execute_controls([Control::RollBack], deadline)
            .map(drop)
            .map_err(map_timeout_to_connection_error);
    }
    let Err(error) = result else {
        return failure.map_or(Ok(()), Err);
    };
    let in_flight_ids = match (&failure, commands.get(reply_count)) {
        (Some(Failure::Statement(id, _)), _) => vec![*id],
        (None, Some(Command::Job(job)))
            if job.sources[0] < span_start || error.kind() != ErrorKind::Timeout =>
        {
            job.sources
                .iter()
                .map(|index| statements[*index].id)
                .collect()
        }
        // Sent unchanged, the span's reads show which of them have results.
        _ if span_start < statements.len()
            && statements[..span_start]
                .iter()
                .all(|planned| context.batch.is_complete(planned.id)) =>
        {
            get_ids(&statements[span_start..])
        }
        _ => Vec::from_iter(
            statements
                .iter()
                .map(|planned| planned.id)
                .find(|id| !context.batch.is_complete(*id)),
        ),
    };
    if in_flight_ids
        .iter()
        .all(|id| context.batch.is_complete(*id))
    {
        context.backend.disconnect();
        return Ok(());
    }
    Err(context.disconnect(error, in_flight_ids))
}

fn get_ids(statements: &[PlannedStatement]) -> Vec<StatementId> {
    statements.iter().map(|planned| planned.id).collect()
}
