//! `pool_close` loses no write and does not hang.

use std::time::Instant;

use crate::support::*;

for_each_pipeline_mode!(
    close_drains_the_queue,
    close_times_out_on_a_stalled_connection,
    close_reports_a_commit_in_flight_as_unknown,
    close_cancels_a_write_that_waits_for_a_lock,
    close_recovers_from_a_disconnect,
    close_ends_all_sessions,
    close_statuses_match_stored_data_for_any_timeout,
    close_does_not_busy_wait,
);

const SCHEMA: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0)";

fn create_insert(id: usize) -> Job {
    sql!("INSERT INTO t (id) VALUES (?)", id)
}

fn close_drains_the_queue(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    pool.submit(sql!("DO SLEEP(0.5)"));
    pool.submit_all((0..5000).map(create_insert));
    pool.submit_chain(sql!("SELECT COUNT(*) FROM t"), create_insert(5000));

    let (status, outcomes) = pool.close(60_000);
    assert_eq!(status, ASYNCPOOL_OK);
    expect_ok_in_order(&outcomes, 5003);
    assert_eq!(outcomes[5001].text(), "5000");
    assert_eq!(db.count_rows("t"), 5001);
}

fn close_times_out_on_a_stalled_connection(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m");
    pool.run(create_insert(0)).expect_ok();
    proxy.pause();
    pool.submit_all((1..=5000).map(create_insert));

    let started = Instant::now();
    let (status, outcomes) = pool.close(1000);
    assert!((ms(1000)..TEST_TIMEOUT).contains(&started.elapsed()));
    assert_eq!(status, ASYNCPOOL_ERR_TIMEOUT);
    assert_eq!(outcomes.len(), 5000);
    assert!(outcomes.is_sorted_by_key(|outcome| outcome.index));

    // The detached worker must not execute jobs that were reported as closed.
    proxy.resume();
    wait_until("the worker has disconnected", || {
        db.find_sessions("%").is_empty()
    });
    let stored_ids: Vec<usize> = db.query_rows("SELECT id FROM t");
    for outcome in outcomes
        .iter()
        .filter(|outcome| outcome.status != ASYNCPOOL_ERR_UNKNOWN)
    {
        outcome.expect_status(ASYNCPOOL_ERR_CLOSED);
        assert!(!stored_ids.contains(&outcome.index), "{outcome:?}");
    }
    outcomes[4999].expect_status(ASYNCPOOL_ERR_CLOSED);
}

fn close_reports_a_commit_in_flight_as_unknown(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m");
    pool.run(create_insert(0)).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Stall);
    pool.submit(create_insert(1));
    proxy.wait_for_faults(1);
    proxy.pause();

    let (status, outcomes) = pool.close(200);
    assert_eq!(status, ASYNCPOOL_ERR_TIMEOUT);
    outcomes[0].expect_status(ASYNCPOOL_ERR_UNKNOWN);
}

fn close_cancels_a_write_that_waits_for_a_lock(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    pool.run(create_insert(1)).expect_ok();
    let lock = db.acquire_lock("SELECT * FROM t FOR UPDATE");
    pool.submit(sql!("UPDATE t SET v = 1"));
    db.wait_for_statement("UPDATE t%");

    let (status, outcomes) = pool.close(200);
    assert_eq!(status, ASYNCPOOL_ERR_TIMEOUT);
    outcomes[0].expect_status(ASYNCPOOL_ERR_CLOSED);
    drop(lock);
    wait_until("the worker has disconnected", || {
        db.find_sessions("%").is_empty()
    });
    assert_eq!(db.count_rows("t WHERE v = 0"), 1);
}

fn close_recovers_from_a_disconnect(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_insert(0)).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
    pool.block_worker();
    pool.submit_all((1..=500).map(create_insert));

    let (status, outcomes) = pool.close(60_000);
    assert_eq!((status, proxy.fault_count()), (ASYNCPOOL_OK, 1));
    expect_ok_in_order(&outcomes, 500);
    assert_eq!(db.count_rows("t"), 501);
}

fn close_ends_all_sessions(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("workers=4&initial_connections=3");
    expect_ok_in_order(
        &[
            pool.run_blocking(create_insert(0)).unwrap(),
            pool.run(create_insert(1)),
        ],
        2,
    );
    wait_until("all connections are open", || {
        db.find_sessions("%").len() == 7
    });
    assert_eq!(pool.close(0).0, ASYNCPOOL_OK);
    wait_until("the sessions end", || db.find_sessions("%").is_empty());
}

fn close_statuses_match_stored_data_for_any_timeout(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let mut random = fastrand::Rng::with_seed(get_seed());
    for _ in 0..15 {
        db.execute("DELETE FROM t");
        let pool = db.open_pool("initial_connections=0");
        // The reads keep the groups small, so that the timeout often expires during a COMMIT.
        pool.submit_all((0..600).map(|id| {
            if id % 3 == 2 {
                sql!("SELECT 1")
            } else {
                create_insert(id)
            }
        }));
        let (_, outcomes) = pool.close(random.u32(1..40));
        wait_until("the worker has disconnected", || {
            db.find_sessions("%").is_empty()
        });

        let stored_ids: Vec<usize> = db.query_rows("SELECT id FROM t ORDER BY id");
        let writes: Vec<_> = outcomes
            .iter()
            .filter(|outcome| outcome.index % 3 != 2)
            .collect();
        let (committed, uncommitted) = writes.split_at(stored_ids.len());
        assert!(committed.iter().map(|outcome| outcome.index).eq(stored_ids));
        assert!(
            committed
                .iter()
                .all(|outcome| outcome.status != ASYNCPOOL_ERR_CLOSED)
        );
        assert!(uncommitted.iter().all(|outcome| !outcome.is_ok()));
    }
}

fn close_does_not_busy_wait(mode: PipelineMode) {
    let get_cpu_time_ms = || {
        let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        stat.split(' ').next().unwrap().parse::<u64>().unwrap() / 1_000_000
    };
    let pool = Database::new(mode, SCHEMA).open_pool("");
    pool.submit(sql!("DO SLEEP(1)"));
    let before = get_cpu_time_ms();
    assert_eq!(pool.close(0).0, ASYNCPOOL_OK);
    assert!(
        get_cpu_time_ms() - before < 100,
        "{} ms",
        get_cpu_time_ms() - before
    );
}
