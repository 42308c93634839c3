//! Plans the one round of a segment of reads.
//!
//! Its *span* is the run of reads at its end that may be reordered. If merging them pays, they run
//! in one read-only transaction, whose single snapshot makes their order unobservable.

use super::{
    ServerProfile,
    command::{Command, Control, JobCommand, PlannedStatement, plan_table_checks},
    schedule::schedule_span,
};

/// Fewer reads cannot make up for the statements around a span.
pub const MIN_SPAN_LENGTH: usize = 8;

/// Returns the index at which the span starts. Its results are final only once all have arrived.
///
/// If `is_replay`, the reads cannot write, which a view that calls a function otherwise could, for
/// the second time.
pub fn plan_reads(
    statements: &[PlannedStatement],
    is_replay: bool,
    server: &ServerProfile,
    commands: &mut Vec<Command>,
) -> usize {
    let (mut span_start, mut span_commands) = (statements.len(), Vec::new());
    let length = statements
        .iter()
        .rev()
        .take_while(|planned| planned.may_reorder)
        .count();
    if is_replay {
        commands.push(Control::StartReadOnlyTransaction.into());
    } else if length >= MIN_SPAN_LENGTH {
        let span = statements.len() - length..statements.len();
        span_commands.extend([
            Control::UseRepeatableRead.into(),
            Control::StartReadOnlyTransaction.into(),
        ]);
        let get_tables = |index: usize| {
            statements[index]
                .classified
                .get_known_tables()
                .into_iter()
                .flatten()
                .map(move |table| (index, table))
        };
        plan_table_checks(span.clone().flat_map(get_tables), &mut span_commands);
        span_commands.extend(
            schedule_span(statements, span, server)
                .into_iter()
                .map(Command::Job),
        );
        span_commands.push(Control::RollBack.into());
        if span_commands.len() < length {
            span_start -= length;
        } else {
            span_commands.clear();
        }
    }
    commands.extend((0..span_start).map(|index| Command::Job(JobCommand::from_source(index))));
    commands.append(&mut span_commands);
    span_start
}
