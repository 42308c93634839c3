//! A job that waits for another client's lock delays no earlier job, and causes no deadlock.

use std::time::Instant;

use mysql::prelude::Queryable;

use crate::support::*;

for_each_pipeline_mode!(
    earlier_jobs_commit_while_one_waits,
    blocked_job_waits_for_the_timeout_once,
    merged_transaction_waits_for_the_timeout_once,
    group_leaves_the_lock_timeouts_unchanged,
    other_client_loses_no_deadlock,
    delete_with_ignore_waits_for_a_lock,
    delete_with_ignore_in_a_transaction_waits_for_a_lock,
    failed_transaction_is_not_replayed_behind_a_lock,
    job_timeout_spans_all_round_trips,
    merged_lock_wait_does_not_hide_an_earlier_error,
);

const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, n INT);
    CREATE TABLE u LIKE t;
    INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
    INSERT INTO u VALUES (1, 0)";

fn increment(table: &str, id: usize) -> Job {
    sql!(format!("UPDATE {table} SET n = n + 1 WHERE id = {id}"))
}

/// Lets the pool measure the statements, so that it groups them from then on.
fn open_warm_pool(db: &Database, options: &str) -> Pool {
    let pool = db.open_pool(options);
    pool.run_batched((0..40).map(|index| increment(["t", "u"][index % 2], 1)));
    db.execute("UPDATE t SET n = 0; UPDATE u SET n = 0");
    pool
}

fn earlier_jobs_commit_while_one_waits(mode: PipelineMode) {
    for lock_sql in [
        "SELECT * FROM u FOR UPDATE",
        "LOCK TABLES u WRITE",
        "LOCK TABLES u READ",
    ] {
        let db = Database::new(mode, SCHEMA);
        let pool = open_warm_pool(&db, "");
        let lock_holder = db.acquire_lock(lock_sql);
        pool.block_worker();
        pool.submit_all(vec![increment("t", 1); 30]);
        pool.submit_all(vec![increment("u", 1); 10]);
        // The server's own timeout is 50 s, which is longer than this wait.
        wait_until("the earlier jobs commit", || {
            db.count_rows("t WHERE n = 30") == 1
        });
        db.execute("SET innodb_lock_wait_timeout = 1; SELECT * FROM t FOR UPDATE");
        drop(lock_holder);
        expect_ok_in_order(&pool.drain(), 40);
        assert_eq!(db.query_value::<i32>("SELECT n FROM u"), 10, "{lock_sql}");
    }
}

fn blocked_job_waits_for_the_timeout_once(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = open_warm_pool(&db, "init_sql=SET%20innodb_lock_wait_timeout=4");
    let _lock_holder = db.acquire_lock("SELECT * FROM u FOR UPDATE");
    let start_time = Instant::now();
    pool.block_worker();
    pool.submit_all([increment("t", 1), increment("u", 1), increment("t", 1)]);
    wait_until("the first job commits", || {
        db.count_rows("t WHERE n = 1") == 1
    });
    let first_commit_time = start_time.elapsed();
    let outcomes = pool.drain();
    outcomes[1].expect_errno(1205);
    outcomes[2].expect_ok();
    // Only the blocked job waits for the 4 s, after the first has committed.
    assert!(first_commit_time < ms(4000) && start_time.elapsed() >= ms(4000));
}

fn group_leaves_the_lock_timeouts_unchanged(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = open_warm_pool(
        &db,
        "init_sql=SET%20innodb_lock_wait_timeout=7,lock_wait_timeout=9",
    );
    let failing = Job::transaction([increment("t", 2), sql!("INSERT INTO t VALUES (1, 0)")]);
    let read = sql!("SELECT CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout)");
    for job in [increment("t", 2), failing] {
        assert_eq!(
            pool.run_batched([increment("t", 1), job, read.clone()])[2].text(),
            "7 9"
        );
    }
}

/// Run one at a time, the pool's single-row updates never hold one row while waiting for another.
fn other_client_loses_no_deadlock(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = open_warm_pool(&db, "");
    // MySQL cannot fail a write without waiting, so there the pool must first detect a conflict.
    for is_first_conflict in [true, false] {
        let mut other = db.acquire_lock("UPDATE t SET n = n + 1 WHERE id = 2");
        pool.block_worker();
        pool.submit_all([1, 3, 1, 3, 2].map(|id| increment("t", id)));
        db.wait_for_statement("UPDATE t%id = 2");
        if is_first_conflict && db.server.is_mysql {
            wait_until("the earlier jobs commit", || {
                db.count_rows("t WHERE n = 2") == 2
            });
        }
        other
            .query_drop("UPDATE t SET n = n + 1 WHERE id = 1")
            .unwrap();
        other.query_drop("COMMIT").unwrap();
        expect_ok_in_order(&pool.drain(), 5);
    }
    assert_eq!(
        db.query_rows::<i32>("SELECT n FROM t ORDER BY id"),
        [6, 4, 4]
    );
}

fn delete_with_ignore_waits_for_a_lock(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (3)");
    let pool = open_warm_pool(&db, "");
    pool.run(sql!("DELETE IGNORE FROM t WHERE id = 4"))
        .expect_ok();
    let lock_holder = db.acquire_lock("SELECT * FROM child FOR UPDATE");
    pool.block_worker();
    pool.submit_all([increment("u", 1), sql!("DELETE IGNORE FROM t WHERE id = 3")]);
    wait_until("the first job commits", || {
        db.count_rows("u WHERE n = 1") == 1
    });
    drop(lock_holder);
    expect_ok_in_order(&pool.drain(), 2);
    assert_eq!(db.count_rows("t WHERE id = 3"), 0);
}

fn delete_with_ignore_in_a_transaction_waits_for_a_lock(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES u (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)");
    let pool = open_warm_pool(&db, "");
    let lock_holder = db.acquire_lock("SELECT * FROM child FOR UPDATE");
    let delete = sql!("DELETE IGNORE FROM u WHERE id = 1");
    pool.submit(Job::transaction([
        increment("t", 1),
        increment("t", 2),
        delete,
    ]));
    let mut outcomes = Vec::new();
    wait_until("the DELETE waits or ends", || {
        outcomes.extend(pool.poll());
        !outcomes.is_empty() || !db.find_sessions("DELETE IGNORE%").is_empty()
    });
    drop(lock_holder);
    outcomes.extend(pool.drain());
    outcomes[0].expect_ok();
    assert_eq!(db.count_rows("u"), 0);
}

fn failed_transaction_is_not_replayed_behind_a_lock(mode: PipelineMode) {
    for options in [
        "init_sql=SET%20innodb_lock_wait_timeout=1",
        "job_timeout=1s",
    ] {
        let db = Database::new(mode, SCHEMA);
        let pool = open_warm_pool(&db, options);
        let _lock_holder = db.acquire_lock("SELECT * FROM u FOR UPDATE");
        pool.run(Job::transaction([
            sql!("INSERT INTO t VALUES (1, 0)"),
            increment("u", 1),
        ]))
        .expect_errno(1062);
    }
}

fn job_timeout_spans_all_round_trips(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, n INT)",
    );
    let inserts = vec![sql!("INSERT INTO log (n) VALUES (SLEEP(0.4))"); 6];
    db.open_pool("job_timeout=1s")
        .run(Job::transaction(inserts))
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert_eq!(db.count_rows("log"), 0);
}

fn merged_transaction_waits_for_the_timeout_once(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = open_warm_pool(&db, "");
    for lock_sql in [
        "SELECT * FROM t WHERE id = 2 FOR UPDATE",
        "LOCK TABLES t WRITE",
    ] {
        let lock_holder = db.acquire_lock(lock_sql);
        pool.submit(Job::transaction([increment("t", 2), increment("t", 1)]));
        // Merged, it would first wait for the server's 50 s, which is longer than this wait.
        db.wait_for_statement("UPDATE t SET n = n + 1 WHERE id = 2");
        drop(lock_holder);
        pool.drain()[0].expect_ok();
    }
}

fn merged_lock_wait_does_not_hide_an_earlier_error(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = open_warm_pool(&db, "init_sql=SET%20innodb_lock_wait_timeout=1");
    let _lock_holder = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
    let duplicate = sql!("INSERT INTO u VALUES (1, 0)");
    pool.run(Job::transaction([
        increment("t", 1),
        duplicate,
        increment("t", 2),
    ]))
    .expect_errno(1062);
}
