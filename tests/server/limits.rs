//! Above a limit the pool rejects jobs, and the accepted jobs still complete. Each test runs under
//! a process memory limit.

use crate::support::process::{get_usage, run_with_memory_limit};
use crate::support::*;

for_each_pipeline_mode!(
    full_queue_rejects_jobs,
    per_job_overhead_counts_towards_max_queue_bytes,
    memory_is_bounded_without_polling,
    exceeding_max_result_bytes_fails_the_job,
    exceeding_max_statement_bytes_rejects_the_job,
    undelivered_failed_jobs_are_bounded,
    column_names_count_towards_max_result_bytes,
);

const SCHEMA: &str = "CREATE TABLE t (data BLOB)";
const MEMORY_LIMIT_MIB: usize = 160;

/// Returns a query for 1,000 rows of `row_bytes` bytes each.
fn create_large_read(row_bytes: usize) -> Job {
    let ten_rows =
        "(SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5
        UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    sql!(format!(
        "SELECT _binary'{}' AS data FROM {ten_rows} a, {ten_rows} b, {ten_rows} c",
        "x".repeat(row_bytes)
    ))
}

/// Submits `job` `submit_count` times to a 16 MiB queue while the proxy is paused, and returns the
/// number of accepted jobs.
fn fill_queue(proxy: &FaultProxy, pool: &Pool, job: &Job, submit_count: usize) -> usize {
    pool.run(job.clone()).expect_ok();
    proxy.pause();
    let before = get_usage();
    let mut accepted_count = 0;
    for _ in 0..submit_count {
        match pool.fire_and_forget(job) {
            Ok(()) => accepted_count += 1,
            Err(error) => assert_eq!(error.status, ASYNCPOOL_ERR_FULL),
        }
    }
    let growth_kib = get_usage().resident_kib.saturating_sub(before.resident_kib);
    assert!(
        growth_kib < 28 << 10,
        "{accepted_count} jobs used {growth_kib} KiB"
    );

    let stats = pool.stats();
    assert_eq!(stats.queue_depth, accepted_count as u64);
    assert_eq!(stats.jobs_refused, (submit_count - accepted_count) as u64);
    assert!((15 << 20..=16 << 20).contains(&stats.queue_bytes));
    assert!(stats.queue_oldest_us > 0);
    assert!(
        pool.take_log()
            .iter()
            .any(|entry| entry.event == ASYNCPOOL_EVENT_QUEUE_HIGH)
    );
    proxy.resume();
    accepted_count
}

fn full_queue_rejects_jobs(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        let (proxy, pool) = db.open_proxied_pool("max_queue_bytes=16MiB&journal=off");
        let write = sql!("INSERT INTO t VALUES (?)", vec![7; 1024]);
        let accepted_count = fill_queue(&proxy, &pool, &write, 300_000);
        assert!((8_000..16_384).contains(&accepted_count));
        wait_until("the queue is empty", || pool.stats().queue_depth == 0);
        assert_eq!(pool.stats().queue_bytes, 0);
        pool.run(write).expect_ok();
        assert_eq!(db.count_rows("t"), accepted_count + 2);
    });
}

fn per_job_overhead_counts_towards_max_queue_bytes(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        let (proxy, pool) = db.open_proxied_pool("max_queue_bytes=16MiB");
        fill_queue(&proxy, &pool, &sql!("SELECT 1"), 200_000);
        pool.close(1);
    });
}

fn memory_is_bounded_without_polling(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        // With two hosts, each group also queries whether its host is still writable.
        let pool = db.open_pool_at(&[db.server.port; 2], "max_undelivered_bytes=16MiB");
        let write = sql!("INSERT INTO t VALUES ('')");
        for _ in 0..200 {
            pool.submit_all([create_large_read(1000), write.clone()]);
        }
        pool.submit_all(vec![sql!("SELECT REPEAT('x', 200)"); 5000]);
        pool.submit(sql!("DELETE FROM t WHERE data = 'none'"));
        wait_until("the queue is empty", || pool.stats().queue_depth == 0);
        assert_eq!(db.count_rows("t"), 200);
        assert!(pool.stats().undelivered_bytes <= 19 << 20);

        let mut outcomes = pool.drain();
        outcomes.pop().unwrap().expect_ok();
        outcomes.truncate(400);
        let reads: Vec<_> = outcomes.iter().step_by(2).collect();
        let success_count = reads.iter().take_while(|outcome| outcome.is_ok()).count();
        assert!((7..=17).contains(&success_count), "{success_count}");
        reads[success_count..]
            .iter()
            .for_each(|outcome| outcome.expect_status(ASYNCPOOL_ERR_FULL));
        assert!(outcomes.iter().skip(1).step_by(2).all(Outcome::is_ok));
        assert_eq!(pool.stats().undelivered_bytes, 0);
        pool.run(create_large_read(1000)).expect_ok();

        // The limit also applies to the results that accumulate within one batch or group.
        let in_transactions =
            (0..200).map(|_| Job::transaction([write.clone(), create_large_read(1000)]));
        let jobs: Vec<_> = vec![create_large_read(1000); 200]
            .into_iter()
            .chain(in_transactions)
            .collect();
        pool.block_worker();
        pool.submit_all(jobs);
        wait_until("the queue is empty", || pool.stats().queue_depth == 0);
        let outcomes = pool.drain();
        // A transaction whose rows exceed the limit still commits, and reports a partial result.
        outcomes[399].expect_status(ASYNCPOOL_ERR_PARTIAL);
        assert_eq!(db.count_rows("t"), 400);
    });
}

fn exceeding_max_result_bytes_fails_the_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        let pool = db.open_pool("max_result_bytes=8MiB");
        let oversized_read = create_large_read(200_000);
        let write = sql!("INSERT INTO t VALUES ('')");
        let oversized_transaction = Job::transaction([write.clone(), oversized_read.clone()]);
        let outcomes = pool.run_batched([
            oversized_read.clone().binary(),
            write,
            oversized_transaction,
            create_large_read(7000),
        ]);
        outcomes[0].expect_status(ASYNCPOOL_ERR_TOO_LARGE);
        assert!(outcomes[0].message.contains("max_result_bytes"));
        outcomes[1].expect_ok();
        outcomes[2].expect_status(ASYNCPOOL_ERR_TOO_LARGE);
        assert_eq!(outcomes[3].expect_ok().sets[0].rows.len(), 1000);
        assert_eq!(db.count_rows("t"), 1);

        pool.run_blocking(oversized_read)
            .unwrap()
            .expect_status(ASYNCPOOL_ERR_TOO_LARGE);
        let one_cell = sql!("SELECT REPEAT('x', 20000000)");
        pool.run_blocking(one_cell)
            .unwrap()
            .expect_status(ASYNCPOOL_ERR_TOO_LARGE);
        assert_eq!(pool.run_blocking(sql!("SELECT 'b'")).unwrap().text(), "b");
    });
}

fn exceeding_max_statement_bytes_rejects_the_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        let pool = db.open_pool("max_statement_bytes=1MiB");
        let prepared_job = sql!("SELECT LENGTH(?)", vec![0; 2 << 20]);
        let text_job = sql!(format!("SELECT LENGTH('{}')", "x".repeat(2 << 20)));
        for job in [prepared_job, text_job] {
            for error in [
                pool.try_submit(&job).unwrap_err(),
                pool.run_blocking(job).unwrap_err(),
            ] {
                assert_eq!(error.status, ASYNCPOOL_ERR_TOO_LARGE);
                assert!(error.message.contains("max_statement_bytes"), "{error:?}");
            }
        }
        assert_eq!(
            pool.run(sql!("SELECT LENGTH(?)", vec![0; 1_000_000]))
                .text(),
            "1000000"
        );
    });
}

fn undelivered_failed_jobs_are_bounded(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, SCHEMA);
        let pool = db.open_pool("max_queue_bytes=4MiB&max_undelivered_bytes=4MiB");
        for _ in 0..100 {
            pool.submit(sql!("INSERT INTO t VALUES (?)", vec![0; 256 << 10]));
            wait_until("the queue has free capacity", || {
                pool.stats().queue_depth < 12
            });
        }
        wait_until("the queue is empty", || pool.stats().queue_depth == 0);
        assert!(pool.stats().undelivered_bytes < 9 << 20);
        let logged_count = pool
            .take_log()
            .into_iter()
            .filter(|entry| entry.errno == 1406)
            .count();
        let outcomes = pool.drain();
        outcomes
            .iter()
            .for_each(|outcome| outcome.expect_errno(1406));
        let retained_count = outcomes
            .iter()
            .filter(|outcome| outcome.failed_job.is_some())
            .count();
        assert!(
            (15..=33).contains(&retained_count) && logged_count > 0,
            "{retained_count}, {logged_count}"
        );
    });
}

fn column_names_count_towards_max_result_bytes(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let columns = Vec::from_iter((0..200).map(|n| format!("1 AS `{n}{}#`", "n".repeat(230))));
        let db = Database::new(
            mode,
            &format!(
                "CREATE PROCEDURE empty_sets(n INT) WHILE n > 0 DO
                 SET @sql = REPLACE('SELECT {} FROM DUAL WHERE 0', '#', n), n = n - 1;
                 PREPARE one FROM @sql; EXECUTE one;
             END WHILE",
                columns.join(",")
            ),
        );
        let pool = db.open_pool("max_result_bytes=1MiB");
        assert_eq!(
            pool.run(sql!("CALL empty_sets(5)")).expect_ok().sets.len(),
            5
        );
        let outcome = pool.run(sql!("CALL empty_sets(8000)"));
        assert!(
            outcome.message.contains("max_result_bytes"),
            "{}",
            outcome.message
        );
    });
}
