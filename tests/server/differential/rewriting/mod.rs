//! Merging, reordering and deferring statements is transparent: every outcome and table equals
//! that of a pool with `batching=off`.
//!
//! ASYNCPOOL_TEST_JOB_COUNT=N sets the number of generated jobs in each randomized test.

mod comparison;
mod directed;
mod schema;
mod workload;

use fastrand::Rng;

use crate::support::*;
use comparison::Comparison;
use workload::BatchGenerator;

const DEFAULT_JOB_COUNT: usize = 6000;
/// Failed rewrites make a pool back off, so each pool runs only this many batches.
const BATCHES_PER_SCHEMA: usize = 5;

for_each_pipeline_mode!(with_generated_schemas);

fn with_generated_schemas(mode: PipelineMode) {
    let min_job_count = std::env::var("ASYNCPOOL_TEST_JOB_COUNT")
        .map_or(DEFAULT_JOB_COUNT, |text| text.parse().unwrap());
    let mut seed = get_seed()
        + if mode == PipelineMode::Pipelined {
            0
        } else {
            1 << 32
        };
    let (mut job_count, mut statement_count, mut merged_count) = (0, 0, 0);
    while job_count < min_job_count {
        println!("schema of ASYNCPOOL_TEST_SEED={}", seed as u32);
        let mut random = Rng::with_seed(seed);
        let tables = schema::generate_tables(&mut random);
        let definitions: String = tables.iter().map(|table| &*table.definition).collect();
        let comparison = Comparison::with_found_rows(
            mode,
            definitions.trim_end(),
            schema::choose(&mut random, &[super::STRICT, ""]),
            seed.is_multiple_of(2),
        );
        for _ in 0..BATCHES_PER_SCHEMA {
            comparison.compare_batch(&BatchGenerator::new(&mut random, &tables).generate_batch());
        }
        let stats = comparison.get_optimized_pool().stats();
        job_count += comparison.job_count.get();
        statement_count += stats.statements;
        merged_count += stats.statements_merged;
        seed += 1;
    }
    println!("{job_count} jobs, {statement_count} statements, {merged_count} merged");
    assert!(merged_count > statement_count / 20);
}
