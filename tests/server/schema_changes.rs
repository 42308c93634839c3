//! Cached table metadata becomes stale because another client alters the table.

use mysql::prelude::Queryable;

use crate::support::*;

for_each_pipeline_mode!(
    statement_error_does_not_duplicate_writes,
    connection_loss_does_not_duplicate_writes,
    reconnect_invalidates_the_catalog,
    insert_ids_follow_auto_increment_changes,
    new_trigger_assigns_reported_ids,
);

const SCHEMA: &str = "
    CREATE TABLE t (n INT NOT NULL UNIQUE);
    CREATE TABLE unrelated (n INT PRIMARY KEY);
    CREATE TABLE myisam_rows (n INT) ENGINE=MyISAM";

/// After each change, `myisam_rows` has a row for each write to `t`, even if it was rolled back.
const CHANGES: [&str; 2] = [
    "DROP TABLE myisam_rows; ALTER TABLE t ENGINE=MyISAM; CREATE VIEW myisam_rows AS SELECT n FROM t",
    "CREATE TRIGGER copy_to_myisam AFTER INSERT ON t FOR EACH ROW INSERT INTO myisam_rows VALUES (NEW.n)",
];

fn get_changes() -> &'static [&'static str] {
    let sql =
        "SHOW GLOBAL VARIABLES WHERE Variable_name = 'enforce_gtid_consistency' AND Value = 'ON'";
    let row: Option<(String, String)> = Server::shared().connect(None).query_first(sql).unwrap();
    // GTID consistency forbids the trigger's write.
    &CHANGES[..if row.is_some() { 1 } else { 2 }]
}

fn create_insert(n: usize) -> Job {
    sql!("INSERT INTO t (n) VALUES (?)", n)
}

/// Returns a pool that has merged writes to `t` before `change` was applied.
fn open_pool_and_alter(change: &str, mode: PipelineMode) -> (Database, FaultProxy, Pool) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    expect_ok_in_order(&pool.run_batched([1, 2].map(create_insert)), 2);
    pool.run(sql!("INSERT INTO unrelated VALUES (?)", 0))
        .expect_ok();
    db.execute(&format!("DELETE FROM t; {change}"));
    (db, proxy, pool)
}

/// A successful job wrote exactly once, and a job with an unknown outcome at most once.
fn expect_status_matches_stored_data(db: &Database, numbers: &[usize], outcomes: &[Outcome]) {
    for (n, outcome) in numbers.iter().zip(outcomes) {
        let write_count = db.count_rows(&format!("myisam_rows WHERE n = {n}"));
        assert!(write_count <= 1, "{n} was written {write_count} times");
        if outcome.status != ASYNCPOOL_ERR_UNKNOWN {
            outcome.expect_ok();
            assert_eq!(write_count, 1);
        }
    }
}

fn statement_error_does_not_duplicate_writes(mode: PipelineMode) {
    for change in get_changes() {
        let (db, _proxy, pool) = open_pool_and_alter(change, mode);
        let unrelated = |n: usize| sql!("INSERT INTO unrelated VALUES (?)", n);
        let failing = Job::transaction([unrelated(2), unrelated(2)]);
        let outcomes = pool.run_batched([
            unrelated(1),
            create_insert(3),
            create_insert(4),
            create_insert(3),
            failing,
        ]);
        expect_ok_in_order(&outcomes[..3], 3);
        outcomes[3].expect_errno(1062);
        outcomes[4].expect_errno(1062);
        assert_eq!(
            (db.count_rows("myisam_rows"), db.count_rows("unrelated")),
            (2, 2)
        );
    }
}

fn connection_loss_does_not_duplicate_writes(mode: PipelineMode) {
    for change in get_changes() {
        let (db, proxy, pool) = open_pool_and_alter(change, mode);
        proxy.schedule_fault(Trigger::Request("(3)"), Fault::DropReply);
        let outcome = pool.run(sql!("INSERT INTO t (n) VALUES (3)"));
        expect_status_matches_stored_data(&db, &[3], &[outcome]);
    }
}

/// Servers are restarted for migrations, and a failover host may use other storage engines.
fn reconnect_invalidates_the_catalog(mode: PipelineMode) {
    for change in get_changes() {
        let (db, _proxy, pool) = open_pool_and_alter(change, mode);
        db.kill_sessions();
        pool.run(sql!("SELECT 1")).expect_ok();
        let outcomes = pool.run_batched([3, 4, 3].map(create_insert));
        expect_ok_in_order(&outcomes[..2], 2);
        outcomes[2].expect_errno(1062);
        assert_eq!(db.count_rows("myisam_rows"), 2);
    }
}

fn insert_ids_follow_auto_increment_changes(mode: PipelineMode) {
    let add_id = "ALTER TABLE t ADD COLUMN id INT AUTO_INCREMENT PRIMARY KEY";
    let (db, _proxy, pool) = open_pool_and_alter(add_id, mode);
    let outcomes = pool.run_batched((0..20).map(create_insert));
    let reported: Vec<_> = outcomes
        .iter()
        .map(|outcome| outcome.expect_ok().insert_id)
        .collect();
    assert_eq!(
        reported,
        db.query_rows::<u64>("SELECT id FROM t ORDER BY n")
    );

    db.execute("ALTER TABLE t DROP COLUMN id");
    for outcome in pool.run_batched((20..40).map(create_insert)) {
        assert_eq!(outcome.expect_ok().insert_id, 0);
    }
}

fn new_trigger_assigns_reported_ids(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT)",
    );
    let pool = db.open_pool("");
    expect_ok_in_order(&pool.run_batched([0; 4].map(create_insert)), 4);
    assert!(pool.stats().statements_merged > 0);
    db.execute("CREATE TRIGGER assign BEFORE INSERT ON t FOR EACH ROW SET NEW.id = 1000 * NEW.n");
    let outcomes = pool.run_batched([1, 2, 3, 4].map(create_insert));
    let ids = outcomes.iter().map(|outcome| outcome.expect_ok().insert_id);
    assert_eq!(ids.collect::<Vec<_>>(), [1000, 2000, 3000, 4000]);
}
