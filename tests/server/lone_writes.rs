//! A write on an idle pool commits in the round trip that sends it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};
use std::time::Instant;

use crate::support::*;

const SCHEMA: &str = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT, time DATETIME);
     INSERT t (n) VALUES (0), (0), (0)";
/// In the statement that commits a single round.
pub const CONDITIONAL_COMMIT: &str = "COMMIT=(ROW_COUNT";
/// On a busy machine, a statement's measured cost can be too high for a single round.
const MAX_ATTEMPT_COUNT: usize = 200;

fn create_update(max_id: impl Into<Param>) -> Job {
    sql!("UPDATE t SET n = n + 1 WHERE id <= ?", max_id)
}

fn create_insert(n: impl Into<Param>) -> Job {
    sql!("INSERT t (n, time) VALUES (?, NOW())", n)
}

/// Runs `job` until it takes one round trip, and so little time that its next execution will too.
fn warm_up(proxy: &FaultProxy, pool: &Pool, job: &Job) {
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    proxy.set_filter(move |direction, _| {
        counter.fetch_add(usize::from(direction == Direction::Request), SeqCst);
        None
    });
    assert!((0..MAX_ATTEMPT_COUNT).any(|_| {
        let start_time = Instant::now();
        pool.run(job.clone()).expect_ok();
        request_count.swap(0, SeqCst) == 1 && start_time.elapsed() < ms(50)
    }));
}

fn open_warm_pool(job: &Job, options: &str) -> (Database, FaultProxy, Pool) {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool(options);
    warm_up(&proxy, &pool, job);
    (db, proxy, pool)
}

const FAULTS: [Fault; 3] = [
    Fault::DropReply,
    Fault::Disconnect,
    Fault::DeliverAfterDisconnect(ms(100)),
];

#[test]
fn row_count_is_known_after_a_lost_reply() {
    for options in [
        "",
        "journal=off",
        "found_rows=on&init_sql=SET%20sql_safe_updates=1,sql_notes=0,max_error_count=0",
    ] {
        let (db, proxy, pool) = open_warm_pool(&create_update(0), options);
        for (max_id, fault) in [2, 0]
            .into_iter()
            .flat_map(|id| FAULTS.map(|fault| (id, fault)))
        {
            warm_up(&proxy, &pool, &create_update(0));
            proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), fault);
            let outcome = pool.run(create_update(max_id));
            assert_eq!(outcome.expect_ok().affected_rows, max_id as u64);
        }
        assert_eq!(db.query_rows::<usize>("SELECT n FROM t"), [3, 3, 0]);
        assert_eq!(proxy.fault_count(), 6);
    }
}

#[test]
fn generated_id_is_known_after_a_lost_reply() {
    let (db, proxy, pool) = open_warm_pool(&create_insert(0), "");
    for (n, fault) in (1..).zip(FAULTS) {
        warm_up(&proxy, &pool, &create_insert(0));
        db.execute("INSERT t (n) VALUES (0), (0)");
        proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), fault);
        let id = pool.run(create_insert(n)).expect_ok().insert_id;
        assert_eq!(
            db.query_rows::<u64>(&format!("SELECT id FROM t WHERE n = {n}")),
            [id]
        );
        assert_eq!(
            pool.run(sql!("SELECT LAST_INSERT_ID()")).text(),
            id.to_string()
        );
    }
    assert_eq!(proxy.fault_count(), 3);
}

#[test]
fn outcome_without_a_code_is_reported_after_a_lost_reply() {
    let (db, proxy, pool) = open_warm_pool(&create_insert(0), "init_sql=SET%20sql_mode=''");
    proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), Fault::DropReply);
    assert_eq!(pool.run(create_insert("7x")).expect_ok().warnings, 1);
    assert_eq!(db.count_rows("t WHERE n = 7"), 1);

    db.execute("CREATE TABLE u (id INT PRIMARY KEY)");
    let replace = |id: usize| sql!("UPDATE u SET id = 1 WHERE id = ?", id);
    db.execute("INSERT u VALUES (1), (2)");
    warm_up(&proxy, &pool, &replace(3));
    proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), Fault::DropReply);
    pool.run(replace(2)).expect_errno(1062);
    assert_eq!(proxy.fault_count(), 2);
}

#[test]
fn outcome_without_a_code_consumes_no_further_id() {
    let options = "init_sql=SET%20sql_safe_updates=1";
    let (db, _proxy, pool) = open_warm_pool(&create_insert(0), options);
    db.execute("INSERT t (id) VALUES (100000)");
    assert_eq!(pool.run(create_insert(1)).expect_ok().insert_id, 100_001);
    assert_eq!(
        db.query_rows::<u64>("SELECT id FROM t WHERE n = 1"),
        [100_001]
    );
}

#[test]
fn unsent_write_commits_no_code() {
    let (_db, proxy, pool) = open_warm_pool(&create_update(0), "");
    proxy.schedule_fault(Trigger::Request("asyncpool_code=NULL"), Fault::DropReply);
    let job = sql!("UPDATE t SET n = n + 1 WHERE id <= ?", 1, 2);
    pool.run(job).expect_status(ASYNCPOOL_ERR_ARGUMENT);
    assert_eq!(proxy.fault_count(), 1);
}

/// As after a fence on another node of a cluster.
#[test]
fn write_does_not_commit_without_its_marker() {
    let (db, proxy, pool) = open_warm_pool(&create_update(0), "");
    db.execute("UPDATE asyncpool_marker SET number = number + 1");
    proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), Fault::DropReply);
    pool.run(create_update(1))
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert_eq!(db.count_rows("t WHERE n > 0"), 0);
}

#[test]
fn blocked_write_waits_for_its_lock() {
    let (db, _proxy, pool) = open_warm_pool(&create_update(0), "");
    let lock = db.acquire_lock("UPDATE t SET n = 5");
    pool.submit(create_update(1));
    wait_until("the write is sent again", || pool.stats().replays > 0);
    drop(lock);
    assert_eq!(pool.drain()[0].expect_ok().affected_rows, 1);
    let query = sql!("SELECT @@innodb_lock_wait_timeout = @@global.innodb_lock_wait_timeout");
    assert_eq!(pool.run(query).text(), "1");
}

#[test]
fn explicit_id_leaves_last_insert_id_unchanged() {
    let replace = |id: usize| sql!("REPLACE t (id, time) VALUES (?, NOW())", id);
    let (_db, _proxy, pool) = open_warm_pool(&replace(1), "");
    let generated_id = pool.run(create_insert(0)).expect_ok().insert_id;
    // A lone write, and then a merged one.
    for ids in [&[77][..], &[78, 79]] {
        let outcomes = pool.run_batched(ids.iter().copied().map(replace));
        assert_eq!(outcomes[0].expect_ok().insert_id, ids[0] as u64);
        assert_eq!(
            pool.run(sql!("SELECT LAST_INSERT_ID()")).text(),
            generated_id.to_string()
        );
    }
}

#[test]
fn id_is_correct_or_unknown_after_a_schema_change() {
    let trigger = "CREATE TRIGGER assign_id BEFORE INSERT ON t FOR EACH ROW SET NEW.id = NEW.n";
    let add_id = "DELETE FROM u; ALTER TABLE u ADD id INT AUTO_INCREMENT PRIMARY KEY";
    for (table, sql, change) in [
        ("t", "INSERT t (n) VALUES (?)", trigger),
        ("t", "REPLACE t (id, n) VALUES (1, ?)", trigger),
        ("u", "INSERT u (n) VALUES (?)", add_id),
    ] {
        for fault in [Fault::Pass, Fault::DropReply] {
            let db = Database::new(PipelineMode::Pipelined, SCHEMA);
            db.execute("CREATE TABLE u (n INT)");
            let (proxy, pool) = db.open_proxied_pool("");
            warm_up(&proxy, &pool, &sql!(sql, 0));
            db.execute(change);
            proxy.schedule_fault(Trigger::Request(CONDITIONAL_COMMIT), fault);
            let outcome = pool.run(sql!(sql, 1000));
            let ids = db.query_rows::<u64>(&format!("SELECT id FROM {table} WHERE n = 1000"));
            assert_eq!((ids.len(), proxy.fault_count()), (1, 1));
            if fault == Fault::Pass || outcome.status != ASYNCPOOL_ERR_UNKNOWN {
                assert_eq!(outcome.expect_ok().insert_id, ids[0], "{sql}: {fault:?}");
            }
        }
    }
}

#[test]
fn failed_marker_update_leaves_no_write_and_no_session_state() {
    let (db, proxy, pool) = open_warm_pool(&create_update(0), "");
    let lock = db.acquire_lock("LOCK TABLES asyncpool_marker READ");
    pool.submit(create_update(1));
    let session_id = db.wait_for_statement("UPDATE%asyncpool_marker%");
    db.execute(&format!("KILL QUERY {session_id}"));
    pool.drain()[0].expect_errno(1317);
    drop(lock);
    db.execute("SELECT * FROM t FOR UPDATE NOWAIT");
    let query = sql!("SELECT @@autocommit AND @@lock_wait_timeout = @@global.lock_wait_timeout");
    assert_eq!(pool.run(query).text(), "1");

    warm_up(&proxy, &pool, &create_update(0));
    db.execute("DROP TABLE asyncpool_marker");
    assert_eq!(pool.run(create_update(2)).expect_ok().affected_rows, 2);
    assert_eq!(db.query_rows::<usize>("SELECT n FROM t"), [1, 1, 0]);
}
