//! Batching is transparent: random jobs produce the same outcomes and table contents through the
//! pool as when they run one at a time on a reference database.

mod generator;
mod reference;
mod rewriting;

use mysql::{Row, consts::CapabilityFlags};

use crate::support::*;
use generator::JobGenerator;
use reference::StatementResult;

for_each_pipeline_mode!(
    in_strict_mode,
    in_non_strict_mode,
    with_dml_privileges_only,
    with_batching_off
);

const STRICT: &str = "STRICT_TRANS_TABLES";

fn in_strict_mode(mode: PipelineMode) {
    expect_batching(&compare_with_reference(mode, STRICT, None, ""));
}

fn in_non_strict_mode(mode: PipelineMode) {
    expect_batching(&compare_with_reference(mode, "", None, ""));
}

/// This account cannot read the definitions of views and triggers.
fn with_dml_privileges_only(mode: PipelineMode) {
    expect_batching(&compare_with_reference(
        mode,
        STRICT,
        Some("SELECT, INSERT, UPDATE, DELETE"),
        "",
    ));
}

#[test]
fn with_found_rows() {
    expect_batching(&compare_with_reference(
        PipelineMode::Pipelined,
        STRICT,
        None,
        "found_rows=on",
    ));
}

fn with_batching_off(mode: PipelineMode) {
    assert_eq!(
        compare_with_reference(mode, "", None, "batching=off").statements_merged,
        0
    );
}

fn expect_batching(stats: &asyncpool_stats) {
    let asyncpool_stats {
        statements,
        statements_merged,
        commits,
        jobs_completed,
        ..
    } = *stats;
    println!(
        "{jobs_completed} jobs, {statements} statements, {statements_merged} merged, {commits} commits"
    );
    assert!(statements_merged > statements / 20);
    assert!(commits < jobs_completed / 2);
}

fn compare_with_reference(
    mode: PipelineMode,
    sql_mode: &str,
    privileges: Option<&str>,
    options: &str,
) -> asyncpool_stats {
    let [mut db, reference_database] = [(); 2].map(|()| Database::new(mode, generator::SCHEMA));
    if let Some(privileges) = privileges {
        db.restrict_privileges(privileges);
    }
    let set_mode = format!("SET sql_mode='{sql_mode}'");
    let pool = db.open_pool(&format!(
        "init_sql={}&{options}",
        set_mode.replace(' ', "%20")
    ));
    let mut capabilities = CapabilityFlags::empty();
    capabilities.set(
        CapabilityFlags::CLIENT_FOUND_ROWS,
        options.contains("found_rows=on"),
    );
    let mut connection = (reference_database.server)
        .connect_with_capabilities(Some(&reference_database.name), capabilities);
    execute(&mut connection, &set_mode);

    let mut generator = JobGenerator::new(get_seed(), privileges.is_none());
    for round in 0..6 {
        let jobs = generator.generate_jobs(120);
        let outcomes = pool.run_batched(jobs.clone());
        assert!(outcomes.is_sorted_by_key(|outcome| outcome.index));
        for (job, outcome) in jobs.iter().zip(&outcomes) {
            let actual = StatementResult::from_outcome(job, outcome);
            let expected = reference::run_job(&mut connection, job);
            assert_eq!(
                actual, expected,
                "job {}: {job:?} {}",
                outcome.index, outcome.message
            );
        }
        for dump_query in generator::DUMP_QUERIES {
            let [actual_rows, expected_rows] = [&db, &reference_database].map(|db| {
                db.query_rows(dump_query)
                    .into_iter()
                    .map(Row::unwrap)
                    .collect::<Vec<_>>()
            });
            assert_eq!(actual_rows, expected_rows, "round {round}: {dump_query}");
        }
    }
    pool.stats()
}
