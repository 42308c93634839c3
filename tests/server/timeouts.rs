//! Timeouts, and connections that stall without closing.
//!
//! Where a fast statement must not time out, the timeout is at least 2 s, to allow for machine
//! load.

use std::time::Instant;

use crate::support::*;

for_each_pipeline_mode!(
    stalled_handshake_times_out,
    stalled_result_times_out,
    stalled_connection_is_replaced,
    slow_statement_is_not_treated_as_a_stall,
    timed_out_job_is_killed_on_the_server,
    timeout_does_not_fail_the_rest_of_the_group,
    job_timeout_excludes_the_time_of_other_jobs,
    job_does_not_time_out_because_a_later_job_blocks,
    job_does_not_time_out_during_the_rollback_of_a_later_job,
    deadline_includes_queue_time_and_outages,
    commit_timeout_status_matches_stored_data,
    job_timeout_does_not_apply_to_ddl,
    deadline_expires_behind_a_blocked_job_of_the_same_batch,
    stall_timeout_is_reset_after_each_recovery,
    stalled_connection_does_not_extend_deadlines,
    too_many_connections_error_is_not_treated_as_a_stall,
);

const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL);
    INSERT INTO t VALUES (1, 0), (2, 0)";

fn create_increment(id: usize) -> Job {
    sql!(format!("UPDATE t SET n = n + 1 WHERE id = {id}"))
}

fn query_values(db: &Database) -> Vec<i64> {
    db.query_rows("SELECT n FROM t ORDER BY id")
}

fn wait_for_first_outcomes(pool: &Pool) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    wait_until("a job completes", || {
        outcomes = pool.poll();
        !outcomes.is_empty()
    });
    outcomes
}

fn stalled_handshake_times_out(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let proxy = FaultProxy::start_passthrough(db.server.port);
    // Before the server's handshake packet, inside it, and inside the TLS handshake.
    for (tls, offset) in [("DISABLED", 0), ("DISABLED", 20), ("REQUIRED", 300)] {
        let options = format!("connect_timeout=1s&initial_connections=0&ssl_mode={tls}");
        let stall = (Trigger::Byte(Direction::Reply, offset), Fault::Stall);
        proxy.schedule_faults(std::iter::repeat(stall));
        let started = Instant::now();
        let error = Pool::open(&db.format_url(&[proxy.port], &options))
            .err()
            .unwrap();
        assert_eq!(error.status, ASYNCPOOL_ERR_CONNECTION, "{error:?}");
        assert!(started.elapsed() < TEST_TIMEOUT);

        proxy.schedule_faults([stall]);
        db.open_pool_at(&[proxy.port], &(options + "&start_offline=on"))
            .run(create_increment(1))
            .expect_ok();
    }
    assert_eq!(query_values(&db), [3, 0]);
}

fn stalled_result_times_out(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("job_timeout=2s&stall_timeout=10m");
    let read = sql!("SELECT CONCAT('row', id) FROM t ORDER BY id");
    proxy.schedule_fault(Trigger::Reply("row2"), Fault::Stall);
    pool.run(read.clone()).expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert_eq!(pool.run(sql!("SELECT 'b'")).text(), "b");

    proxy.schedule_fault(Trigger::Reply("row2"), Fault::Stall);
    pool.run_blocking(read)
        .unwrap()
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert_eq!(pool.run_blocking(sql!("SELECT 'b'")).unwrap().text(), "b");
    assert_eq!(pool.stats().timeouts, 2);
}

fn stalled_connection_is_replaced(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    for tls in ["DISABLED", "REQUIRED"] {
        let options = format!("stall_timeout=300ms&connect_timeout=2s&ssl_mode={tls}");
        let (proxy, pool) = db.open_proxied_pool(&options);
        // The server blocks in a read, the server blocks in a write, and the pool blocks in a
        // write.
        let payload_bytes = 16 << 20;
        let cases = [
            (Direction::Request, 10, create_increment(1)),
            (
                Direction::Reply,
                100_000,
                sql!("SELECT REPEAT('x', ?)", payload_bytes),
            ),
            (
                Direction::Request,
                100_000,
                sql!("SELECT LENGTH(?)", vec![0; payload_bytes]),
            ),
        ];
        for (direction, offset, job) in cases {
            proxy.schedule_fault(Trigger::Byte(direction, offset), Fault::Stall);
            pool.run(job).expect_ok();
        }
        assert_eq!(proxy.fault_count(), 3);

        // All traffic stops, so the connection that checks for a stall gets no reply either.
        proxy.pause();
        pool.submit(create_increment(1));
        wait_until("the pool state is DOWN", || {
            pool.state() == ASYNCPOOL_STATE_DOWN
        });
        proxy.resume();
        pool.drain()[0].expect_ok();
    }
    assert_eq!(query_values(&db), [4, 0]);
}

fn slow_statement_is_not_treated_as_a_stall(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.execute(
        "CREATE PROCEDURE slow() BEGIN DO SLEEP(3); UPDATE t SET n = n + 1 WHERE id = 1; END",
    );
    db.restrict_privileges("SELECT, UPDATE, EXECUTE");
    let pool = db.open_pool("stall_timeout=2s&workers=2");
    // A lock wait, a queued CALL and a blocking CALL exceed stall_timeout concurrently.
    let lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    pool.submit(create_increment(2));
    db.wait_for_statement("UPDATE t%id = 2");
    pool.submit(sql!("CALL slow()"));
    pool.run_blocking(sql!("CALL slow()")).unwrap().expect_ok();
    drop(lock);
    for outcome in pool.drain() {
        outcome.expect_ok();
    }
    assert_eq!(
        (query_values(&db), pool.stats().reconnects),
        (vec![2, 1], 0)
    );
}

fn timed_out_job_is_killed_on_the_server(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("job_timeout=2s");
    let slow = sql!("SELECT SLEEP(100), 'a'");
    let outcomes = pool.run_batched([sql!("SELECT 'z'"), slow.clone(), sql!("SELECT 'b'")]);
    assert_eq!((outcomes[0].text(), outcomes[2].text()), ("z", "b"));
    outcomes[1].expect_status(ASYNCPOOL_ERR_TIMEOUT);
    pool.run_blocking(slow)
        .unwrap()
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    wait_until("the SELECT statements are killed", || {
        db.find_sessions("SELECT SLEEP%").is_empty()
    });

    // No further job is queued that would make the pool reconnect.
    let _lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    let blocked = Job::transaction([create_increment(1), create_increment(2)]);
    pool.run(blocked.clone())
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    pool.run_blocking(blocked)
        .unwrap()
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    wait_until("the UPDATE statements are killed", || {
        db.find_sessions("UPDATE t%").is_empty()
    });
    assert_eq!(query_values(&db), [0, 0]);
}

fn timeout_does_not_fail_the_rest_of_the_group(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    for (options, timeout_ms) in [("job_timeout=2s", 0), ("", 2000)] {
        let pool = db.open_pool(options);
        let lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
        let blocked = create_increment(2).timeout_ms(timeout_ms);
        let outcomes = pool.run_batched([create_increment(1), blocked, create_increment(1)]);
        outcomes[0].expect_ok();
        outcomes[1].expect_status(ASYNCPOOL_ERR_TIMEOUT);
        outcomes[2].expect_ok();
        drop(lock);
    }
    assert_eq!(query_values(&db), [4, 0]);
}

/// Each of these jobs completes within job_timeout by itself, so it must also when they are
/// batched.
fn job_timeout_excludes_the_time_of_other_jobs(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("job_timeout=2500ms");
    let slow_write = sql!("UPDATE t SET n = n + 1 + SLEEP(0.4) WHERE id = 1");
    for job in [sql!("SELECT SLEEP(0.4)"), slow_write] {
        expect_ok_in_order(&pool.run_batched(vec![job; 8]), 8);
    }
    assert_eq!(query_values(&db), [8, 0]);
}

fn job_does_not_time_out_because_a_later_job_blocks(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let _lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    let outcomes = pool.run_batched([1, 2].map(|id| create_increment(id).timeout_ms(2500)));
    outcomes[0].expect_ok();
    outcomes[1].expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert_eq!(query_values(&db), [1, 0]);

    // These are merged into one statement.
    let _lock = db.acquire_lock("INSERT INTO t VALUES (5, 0)");
    let insert = |id: usize| sql!("INSERT INTO t VALUES (?, 0)", id).timeout_ms(2500);
    let outcomes = pool.run_batched([3, 4, 5].map(insert));
    expect_ok_in_order(&outcomes[..2], 2);
    outcomes[2].expect_status(ASYNCPOOL_ERR_TIMEOUT);
}

fn job_does_not_time_out_during_the_rollback_of_a_later_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_increment(1)).expect_ok();
    proxy.schedule_fault(Trigger::Request("ROLLBACK"), Fault::Delay(ms(3000)));
    let failing = Job::transaction([create_increment(2), sql!("UPDATE t SET n = NULL")]);
    let outcomes = pool.run_batched([create_increment(1), failing].map(|job| job.timeout_ms(2500)));
    outcomes[0].expect_ok();
    assert_eq!((proxy.fault_count(), query_values(&db)), (1, vec![2, 0]));
}

fn deadline_includes_queue_time_and_outages(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m&connect_timeout=10m");
    let expect_only_short_timeout_job_fails = || {
        pool.submit(create_increment(1).timeout_ms(200));
        let outcomes = wait_for_first_outcomes(&pool);
        assert_eq!(outcomes.len(), 1);
        outcomes[0].expect_status(ASYNCPOOL_ERR_TIMEOUT);
    };

    let lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    pool.submit(create_increment(2));
    db.wait_for_statement("UPDATE t%");
    expect_only_short_timeout_job_fails();
    drop(lock);
    pool.drain()[0].expect_ok();

    // The worker blocks in the handshake.
    proxy.disconnect_all();
    proxy.pause();
    expect_only_short_timeout_job_fails();
    proxy.resume();
    pool.run(create_increment(2)).expect_ok();
    assert_eq!(query_values(&db), [0, 2]);
}

fn commit_timeout_status_matches_stored_data(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m");
    pool.run(create_increment(2)).expect_ok();
    for (trigger, expected_status, expected_value) in [
        // The server does not receive the COMMIT.
        (Trigger::Request("COMMIT"), ASYNCPOOL_ERR_TIMEOUT, 0),
        // The server commits, and the pool does not receive the reply.
        (Trigger::AfterRequest("COMMIT"), ASYNCPOOL_OK, 1),
    ] {
        proxy.schedule_fault(trigger, Fault::Stall);
        pool.run(create_increment(1).timeout_ms(2000))
            .expect_status(expected_status);
        pool.run(create_increment(2)).expect_ok();
        assert_eq!(query_values(&db)[0], expected_value, "{trigger:?}");
    }
    assert_eq!(proxy.fault_count(), 2);
}

fn job_timeout_does_not_apply_to_ddl(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("job_timeout=700ms&stall_timeout=1s");
    let lock = db.acquire_lock("SELECT * FROM t");
    pool.submit(sql!("ALTER TABLE t ADD COLUMN x INT"));
    db.wait_for_statement("ALTER%");
    // Two later jobs time out in sequence, so the ALTER has exceeded both timeouts.
    for _ in 0..2 {
        let outcome = pool.run_blocking(sql!("SELECT SLEEP(100)")).unwrap();
        outcome.expect_status(ASYNCPOOL_ERR_TIMEOUT);
    }
    drop(lock);
    pool.drain()[0].expect_ok();
}

fn deadline_expires_behind_a_blocked_job_of_the_same_batch(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    pool.block_worker();
    pool.submit_all([create_increment(2), create_increment(1).timeout_ms(300)]);
    let early = wait_for_first_outcomes(&pool);
    drop(lock);
    let late = pool.drain();
    assert_eq!(
        (early.len(), late.len(), query_values(&db)),
        (1, 1, vec![0, 1])
    );
    early[0].expect_status(ASYNCPOOL_ERR_TIMEOUT);
}

/// If the stall timeout kept doubling, the last iteration would exceed `TEST_TIMEOUT`.
fn stall_timeout_is_reset_after_each_recovery(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=650ms");
    for _ in 0..7 {
        proxy.schedule_fault(Trigger::Request("SELECT 1"), Fault::Stall);
        pool.run(sql!("SELECT 1")).expect_ok();
    }
    assert_eq!(proxy.fault_count(), 7);
}

fn stalled_connection_does_not_extend_deadlines(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    let insert = |id: usize| sql!(format!("INSERT INTO t VALUES ({id}, 0)")).timeout_ms(2000);
    pool.run(insert(3)).expect_ok();
    // These are merged, so any of them could be the one that blocks the statement.
    let mut is_stalled = false;
    proxy.set_filter(move |_, bytes| {
        is_stalled |= memchr::memmem::find(bytes, b"(1000, 0)").is_some();
        is_stalled.then_some((0, Fault::Stall))
    });
    let started = Instant::now();
    for outcome in pool.run_batched((1000..1008).map(insert)) {
        outcome.expect_status(ASYNCPOOL_ERR_TIMEOUT);
    }
    assert!(started.elapsed() < ms(10_000), "{:?}", started.elapsed());
}

fn too_many_connections_error_is_not_treated_as_a_stall(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let proxy = FaultProxy::start_passthrough(db.server.port);
    let pool = db.open_pool_at(&[proxy.port], "");
    let _lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    let mut error = Some(mock::encode_error_packet(0, 1040));
    mock::rewrite_replies(&proxy, "_password", Fault::Pass, move |handshake| {
        error
            .take()
            .into_iter()
            .for_each(|error| *handshake = error);
    });
    let outcomes = pool.run_batched([1, 2].map(|id| create_increment(id).timeout_ms(2500)));
    outcomes[0].expect_ok();
    outcomes[1].expect_status(ASYNCPOOL_ERR_TIMEOUT);
}
