//! Reorders a span of statements so that executions of one template become adjacent, and merges them.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    ServerProfile,
    access::{AccessSet, ConflictTracker},
    command::{JobCommand, PlannedStatement},
    rewrite::{Mergeable, merge_statements},
    template::Template,
};
use crate::fault_injection::is_safeguard_disabled;

/// The commands for `statements[span]`. Statements that conflict keep their order.
///
/// Each statement joins the first *bucket* of its template that is not before a statement it
/// conflicts with, or else starts a new bucket at the end. A bucket keeps its statements in order.
pub fn schedule_span(
    statements: &[PlannedStatement],
    span: Range<usize>,
    server: &ServerProfile,
) -> Vec<JobCommand> {
    if !may_merge(&statements[span.clone()], server) {
        return span.map(JobCommand::from_source).collect();
    }
    let mut buckets: Vec<SmallVec<usize, 1>> = Vec::new();
    let mut positions_by_template: HashMap<(*const Template, bool), Vec<usize>> =
        HashMap::default();
    let mut conflicts = ConflictTracker::default();
    let mut barrier_position = 0;
    for index in span.clone() {
        let planned = &statements[index];
        let accesses = AccessSet::new(planned);
        let mut position = buckets.len() + 1;
        if let Some(mergeable) = Mergeable::new(planned, server) {
            let earliest = match &accesses {
                Some(_) if is_safeguard_disabled("conflict_order") => 0,
                Some(accesses) => conflicts.find_last_conflict(accesses).max(barrier_position),
                None => buckets.len(),
            };
            let positions = positions_by_template
                .entry((mergeable.template, mergeable.needs_row_count()))
                .or_default();
            match positions.get(positions.partition_point(|position| *position < earliest)) {
                Some(existing) => position = *existing,
                None => positions.push(position),
            }
        }
        match accesses {
            Some(accesses) => conflicts.insert(&accesses, position),
            None => barrier_position = position,
        }
        buckets.resize_with(buckets.len().max(position), SmallVec::new);
        buckets[position - 1].push(index);
    }

    let mut commands = Vec::with_capacity(buckets.len());
    for bucket in buckets {
        merge_statements(statements, &bucket, server, &mut commands);
    }
    if !commands.iter().any(JobCommand::is_merged) {
        return span.map(JobCommand::from_source).collect();
    }
    let (mut next_index, mut max_index) = (span.start, span.start);
    for command in &mut commands {
        command.is_reordered = command.sources[0] != next_index || max_index > next_index;
        next_index += command.sources.len();
        max_index = max_index.max(command.sources[command.sources.len() - 1]);
    }
    commands
}

/// Whether two of the statements share a template that can be merged.
pub fn may_merge(statements: &[PlannedStatement], server: &ServerProfile) -> bool {
    let mut templates = foldhash::HashSet::default();
    let mut mergeable = statements
        .iter()
        .filter_map(|planned| Mergeable::new(planned, server));
    statements.len() > 1
        && mergeable.any(|statement| !templates.insert(std::ptr::from_ref(statement.template)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        plan::{
            fixtures::{create_server, with_planned_statements},
            rewrite::split_reply,
        },
        result::Summary,
    };

    fn schedule_sql(statements: &[&str]) -> Vec<String> {
        with_planned_statements(statements, |planned| {
            let commands = schedule_span(planned, 0..planned.len(), &create_server());
            let get_sql = |command: &JobCommand| {
                String::from_utf8_lossy(command.get_statement(planned).sql).into()
            };
            commands.iter().map(get_sql).collect()
        })
    }

    #[test]
    fn reorders_only_statements_that_commute() {
        let save = [
            "DELETE FROM t WHERE k = 1",
            "INSERT t VALUES (1, 5)",
            "DELETE FROM t WHERE k = '2'",
            "INSERT t VALUES (2, NULL)",
        ];
        assert_eq!(
            schedule_sql(&save),
            [
                "DELETE FROM t WHERE  k IN (1,2)",
                "INSERT t VALUES (1, 5),(2, NULL)"
            ]
        );
        for conflicting in [
            "DELETE FROM t WHERE k = '1'",
            "DELETE FROM t WHERE k = '1x'",
        ] {
            let statements = [save[0], save[1], conflicting];
            assert_eq!(schedule_sql(&statements), statements);
        }
        let with_barrier = [save[0], "DELETE FROM view", save[2]];
        assert_eq!(schedule_sql(&with_barrier), with_barrier);
    }

    #[test]
    fn updates_of_one_row_are_not_merged() {
        let statements = [
            "UPDATE t SET v = v + 1 WHERE k = 1",
            "UPDATE t SET v = v + 2 WHERE k = 2",
            "UPDATE t SET v = v + 3 WHERE k = 1",
        ];
        let merged =
            "UPDATE t SET v = v +  CASE k WHEN 1 THEN 1 WHEN 2 THEN 2 END  WHERE  k IN (1,2)";
        assert_eq!(schedule_sql(&statements), [merged, statements[2]]);
    }

    #[test]
    fn gives_each_row_its_own_id() {
        let split_ids = |statements: &[&str], affected_rows, insert_id| {
            with_planned_statements(statements, |planned| {
                let server = ServerProfile {
                    auto_increment_step: Some(2),
                    ..create_server()
                };
                let command = &schedule_span(planned, 0..planned.len(), &server)[0];
                let replies = split_reply(
                    command,
                    planned,
                    Summary {
                        affected_rows,
                        insert_id,
                        warnings: 0,
                    }
                    .into(),
                    &server,
                )?;
                Some(Vec::from_iter(
                    replies.iter().map(|reply| reply.summary.insert_id),
                ))
            })
        };
        assert_eq!(
            split_ids(&["INSERT INTO auto (v) VALUES (1)"; 3], 3, 11),
            Some(vec![11, 13, 15])
        );
        let explicit = [
            "REPLACE auto (v, ID) VALUES (0, 9)",
            "REPLACE auto (v, ID) VALUES (0, 4)",
        ];
        assert_eq!(split_ids(&explicit, 2, 4), Some(vec![9, 4]));
        assert_eq!(
            split_ids(&explicit, 3, 4),
            None,
            "either row may have replaced another"
        );
    }
}
