//! The commit marker table: its size, sharing between pools, missing privileges and invalid
//! contents.

use crate::support::*;

for_each_pipeline_mode!(
    only_a_write_creates_the_table,
    row_count_is_bounded,
    pools_share_the_table,
    works_without_create_privilege,
    uses_existing_table_without_create_privilege,
    works_with_only_select_privilege,
    works_without_a_default_database,
    missing_row_makes_the_outcome_unknown,
    external_changes_to_the_table_fail_no_write,
    non_transactional_table_is_not_used,
);

const SCHEMA: &str = "CREATE TABLE t (n INT NOT NULL); INSERT INTO t VALUES (0)";

fn create_increment() -> Job {
    sql!("UPDATE t SET n = n + 1")
}

fn query_total(db: &Database) -> usize {
    db.query_value("SELECT n FROM t")
}

fn only_a_write_creates_the_table(mode: PipelineMode) {
    let db = Database::new(mode, "DO 0");
    let pool = db.open_pool("");
    pool.run(sql!("SELECT 1")).expect_ok();
    assert!(
        pool.run_blocking(sql!("SHOW TABLES"))
            .unwrap()
            .expect_ok()
            .sets[0]
            .rows
            .is_empty()
    );
    pool.run(sql!("CREATE TABLE t (n INT)")).expect_ok();
    assert_eq!(db.query_rows::<String>("SHOW TABLES"), ["t"]);
    pool.run(sql!("INSERT INTO t VALUES (1)")).expect_ok();
    assert_eq!(db.count_rows("asyncpool_marker"), 1);
}

fn row_count_is_bounded(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (long_lived_proxy, long_lived_pool) = db.open_proxied_pool("journal=off");
    long_lived_pool.run(create_increment()).expect_ok();
    for _ in 0..5 {
        let pool = db.open_pool("");
        pool.run(create_increment()).expect_ok();
        pool.run_blocking(create_increment()).unwrap().expect_ok();
        db.kill_sessions();
        pool.run(create_increment()).expect_ok();
        pool.close(0);
    }
    long_lived_pool.run(create_increment()).expect_ok();
    assert!(db.count_rows("asyncpool_marker") <= 6);

    // A process that crashes cannot delete its row. With a journal, its successor does.
    let orphan_rows = Vec::from_iter((0..120).map(|id| format!("({id}, 1, NOW(6))")));
    db.execute(&format!(
        "INSERT INTO asyncpool_marker VALUES {}",
        orphan_rows.join(",")
    ));
    for _ in 0..15 {
        let (proxy, pool) = db.open_proxied_pool("initial_connections=0&journal=off");
        pool.run(create_increment()).expect_ok();
        proxy.schedule_faults(std::iter::repeat((
            Trigger::Byte(Direction::Request, 0),
            Fault::Disconnect,
        )));
        pool.close(1);
    }
    assert!(db.count_rows("asyncpool_marker") <= 110);

    // The oldest row belongs to an open pool, so it must not have been purged.
    long_lived_proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
    long_lived_pool.run(create_increment()).expect_ok();
    assert_eq!(query_total(&db), 33);
}

fn pools_share_the_table(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (proxy, pool) = db.open_proxied_pool("");
                for fault in [Fault::DropReply, Fault::Disconnect].repeat(5) {
                    pool.run(create_increment()).expect_ok();
                    proxy.schedule_fault(Trigger::Request("COMMIT"), fault);
                    pool.run(create_increment()).expect_ok();
                }
                assert_eq!(pool.close(0).0, ASYNCPOOL_OK);
            });
        }
    });
    assert_eq!(
        (query_total(&db), db.count_rows("asyncpool_marker")),
        (80, 0)
    );
}

fn works_without_create_privilege(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE");
    let (proxy, pool) = db.open_proxied_pool("");
    expect_ok_in_order(&pool.run_batched(vec![create_increment(); 10]), 10);
    let warnings = pool
        .take_log()
        .into_iter()
        .filter(|entry| entry.message.contains("marker"));
    assert_eq!(warnings.count(), 1);

    proxy.schedule_fault(Trigger::Request("UPDATE t"), Fault::DropReply);
    pool.run(create_increment()).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Disconnect);
    pool.run(create_increment())
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert_eq!(query_total(&db), 11);
}

fn uses_existing_table_without_create_privilege(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.open_pool("").run(create_increment()).expect_ok();
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE");
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_increment()).expect_ok();
    for fault in [
        Fault::DropReply,
        Fault::Disconnect,
        Fault::DeliverAfterDisconnect(ms(200)),
    ] {
        proxy.schedule_fault(Trigger::Request("COMMIT"), fault);
        pool.run(create_increment()).expect_ok();
    }
    assert_eq!((query_total(&db), proxy.fault_count()), (5, 3));
}

fn works_with_only_select_privilege(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.restrict_privileges("SELECT");
    let pool = db.open_pool("");
    let read = sql!("SELECT n FROM t");
    let outcomes = pool.run_batched([read.clone(), create_increment(), Job::transaction([read])]);
    assert_eq!(outcomes[0].text(), "0");
    outcomes[1].expect_errno(1142);
    assert_eq!(outcomes[2].text(), "0");
    assert_eq!(pool.state(), ASYNCPOOL_STATE_UP);
}

fn works_without_a_default_database(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("database=");
    let write = sql!(format!("UPDATE {}.t SET n = n + 1", db.name));
    expect_ok_in_order(&pool.run_batched(vec![write; 3]), 3);
    pool.run(create_increment()).expect_errno(1046);
    assert_eq!(query_total(&db), 3);
}

fn missing_row_makes_the_outcome_unknown(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_increment()).expect_ok();
    // Reconnecting fails until the row has been deleted.
    let failing_proxy = FaultProxy::start(db.server.port);
    failing_proxy.schedule_faults(std::iter::repeat((
        Trigger::Byte(Direction::Reply, 0),
        Fault::Disconnect,
    )));
    proxy.route_to(&[failing_proxy.port]);
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
    pool.submit(create_increment());
    failing_proxy.wait_for_faults(1);
    db.execute("DELETE FROM asyncpool_marker");
    let before = query_total(&db);
    proxy.route_to(&[db.server.port]);

    pool.drain()[0].expect_status(ASYNCPOOL_ERR_UNKNOWN);
    pool.run(create_increment()).expect_ok();
    assert_eq!(query_total(&db), before + 1);
}

/// For example, a dump is restored while the application is running.
fn external_changes_to_the_table_fail_no_write(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_increment()).expect_ok();
    for change in ["DELETE FROM", "TRUNCATE", "DROP TABLE"] {
        db.execute(&format!("{change} asyncpool_marker"));
        pool.run(create_increment()).expect_ok();
        pool.run(create_increment()).expect_ok();
        proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
        pool.run(create_increment()).expect_ok();
    }
    assert_eq!((query_total(&db), proxy.fault_count()), (10, 3));
}

/// A MyISAM marker would report a rolled-back group as committed.
fn non_transactional_table_is_not_used(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.open_pool("").run(create_increment()).expect_ok();
    db.execute("ALTER TABLE asyncpool_marker ENGINE=MyISAM");
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_increment()).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Disconnect);
    let outcome = pool.run(create_increment());
    if outcome.status != ASYNCPOOL_ERR_UNKNOWN {
        outcome.expect_ok();
    }
    assert_eq!(query_total(&db), 2 + usize::from(outcome.is_ok()));
}
