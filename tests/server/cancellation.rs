//! Cancelling reads that a worker has taken. Each SLEEP is longer than TEST_TIMEOUT.

use crate::support::*;

const SCHEMA: &str = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)";

for_each_pipeline_mode!(
    a_running_read_is_stopped_on_the_server,
    dropping_an_owner_withdraws_its_reads_and_runs_its_writes
);

fn a_running_read_is_stopped_on_the_server(mode: PipelineMode) {
    let database = Database::new(mode, SCHEMA);
    let pool = database.open_pool("");
    pool.run(sql!("INSERT INTO t (n) VALUES (0)")).expect_ok();
    for statement in [
        "SELECT SLEEP(100)",
        "SELECT SLEEP(100) FROM t FOR UPDATE",
        "SELECT SLEEP(100), LAST_INSERT_ID()",
    ] {
        pool.block_worker();
        pool.submit(sql!("UPDATE t SET n = n + 1"));
        let [running, unstarted] = [(); 2].map(|()| pool.submit_future(sql!(statement)));
        pool.submit_all([sql!("SELECT 1"), sql!("UPDATE t SET n = n + 1")]);
        database.wait_for_statement("SELECT SLEEP%");
        for future in [unstarted, running] {
            assert!(pool.cancel(future.job_id) && future.is_ready());
            assert!(!pool.cancel(future.job_id));
            future.wait().expect_status(ASYNCPOOL_ERR_CANCELLED);
        }
        expect_ok_in_order(&pool.drain(), 3);
        assert_eq!(database.find_sessions("SELECT SLEEP%"), [0; 0]);
    }
    assert_eq!(database.query_value::<i32>("SELECT n FROM t"), 6);
    assert_eq!(pool.stats().queue_depth, 0);
}

#[test]
fn a_running_write_is_not_cancelled() {
    let database = Database::new(PipelineMode::Pipelined, SCHEMA);
    let pool = database.open_pool("journal=off");
    let lock = database.acquire_lock("INSERT INTO t VALUES (1, 0)");
    let jobs = [sql!("SELECT 1"), sql!("INSERT INTO t VALUES (1, 1)")];
    let future = pool.submit_future(Job::batch(jobs));
    database.wait_for_statement("INSERT%");
    assert!(!pool.cancel(future.job_id));
    drop(lock);
    future.wait().expect_ok();
}

fn dropping_an_owner_withdraws_its_reads_and_runs_its_writes(mode: PipelineMode) {
    let database = Database::new(mode, SCHEMA);
    let pool = database.open_pool("");
    let lock = database.acquire_lock("INSERT INTO t VALUES (1, 0)");
    pool.submit(sql!("INSERT INTO t VALUES (1, 1)"));
    database.wait_for_statement("INSERT%");
    pool.submit_owned(sql!("INSERT INTO t (n) VALUES (2)"), 7);
    pool.submit_owned(sql!("SELECT SLEEP(100)"), 7);
    pool.submit_owned(sql!("INSERT INTO t (n) VALUES (LAST_INSERT_ID() + 1)"), 7);
    assert_eq!(pool.drop_owner(7), 3);
    drop(lock);
    pool.drain();
    assert_eq!(pool.run(sql!("SELECT SUM(n) FROM t")).text(), "6");
    assert_eq!(pool.stats().reconnects, 0);

    // The worker takes these together.
    pool.block_worker();
    (0..3).for_each(|_| pool.submit_owned(sql!("SELECT SLEEP(100)"), 7));
    database.wait_for_statement("SELECT SLEEP%");
    pool.drop_owner(7);
    pool.run(sql!("SELECT 1")).expect_ok();
    assert_eq!(pool.take_failure_reports(), []);
}
