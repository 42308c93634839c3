//! Restoring a dump that contains the marker table, while the pool writes.

use std::time::Instant;

use crate::support::*;

for_each_pipeline_mode!(
    restore_succeeds_with_a_write_after_each_statement,
    restored_marker_row_proves_nothing,
);

const SCHEMA: &str = "CREATE TABLE t (n INT NOT NULL); INSERT INTO t VALUES (0)";

fn make_increment() -> Job {
    sql!("UPDATE t SET n = n + 1")
}

fn get_total(db: &Database) -> usize {
    db.query_value("SELECT n FROM t")
}

/// Returns the statements that `mariadb-dump` and `mysqldump` write for the marker table.
fn dump_marker_table(db: &Database) -> [String; 5] {
    let (_, create_sql): (String, String) = db.query_value("SHOW CREATE TABLE asyncpool_marker");
    let rows: Vec<String> =
        db.query_rows("SELECT CONCAT('(', QUOTE(id), ',', number, ',', QUOTE(touched), ')') FROM asyncpool_marker");
    [
        "DROP TABLE IF EXISTS asyncpool_marker".into(),
        create_sql,
        "LOCK TABLES asyncpool_marker WRITE".into(),
        format!("INSERT INTO asyncpool_marker VALUES {}", rows.join(",")),
        "UNLOCK TABLES".into(),
    ]
}

#[track_caller]
fn expect_exactly_once(db: &Database, proxy: &FaultProxy, pool: &Pool) {
    pool.run(make_increment()).expect_ok();
    let (total, fault_count) = (get_total(db), proxy.fault_count());
    for fault in [Fault::DropReply, Fault::Disconnect] {
        proxy.schedule_fault(Trigger::Request("COMMIT"), fault);
        pool.run(make_increment()).expect_ok();
        pool.run(make_increment()).expect_ok();
    }
    assert_eq!(
        (get_total(db), proxy.fault_count()),
        (total + 4, fault_count + 2)
    );
}

fn restore_succeeds_with_a_write_after_each_statement(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(make_increment()).expect_ok();
    let name = &db.name;
    let recreate_database = format!(
        "DROP DATABASE {name}; CREATE DATABASE {name}; USE {name}; \
         CREATE TABLE t (n INT NOT NULL) AS SELECT 1 n"
    );
    for preamble in [recreate_database, "UPDATE t SET n = 1".into()] {
        let dump = dump_marker_table(&db);
        let mut connection = db.connect();
        let mut outcomes = Vec::new();
        for (index, sql) in [preamble].iter().chain(&dump).enumerate() {
            execute(&mut connection, sql);
            pool.submit(make_increment());
            // The write may wait for a later statement of the dump.
            let deadline = Instant::now() + ms(100);
            while outcomes.len() <= index && Instant::now() < deadline {
                sleep_ms(2);
                outcomes.extend(pool.poll());
            }
        }
        outcomes.extend(pool.drain());
        assert!(outcomes.iter().all(Outcome::is_ok), "{outcomes:?}");
        assert_eq!(get_total(&db), 7);
        expect_exactly_once(&db, &proxy, &pool);
    }
}

#[test]
fn new_pool_waits_for_the_dump_to_create_the_table() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    let dumped_pool = db.open_pool("");
    dumped_pool.run(make_increment()).expect_ok();
    let [drop_sql, remaining @ ..] = dump_marker_table(&db);
    db.execute(&drop_sql);

    // The restore continues when the pool finds the table missing for the second time.
    let (proxy, pool) = db.open_proxied_pool("");
    let (restore_db, mut missing_count) = (db.clone(), 0);
    proxy.set_filter(move |_, bytes| {
        memchr::memmem::find(bytes, b"asyncpool_marker' doesn't exist")?;
        missing_count += 1;
        (missing_count == 2).then(|| {
            restore_db.execute(&remaining.join(";"));
            (0, Fault::Pass)
        })
    });
    pool.run(make_increment()).expect_ok();
    assert_eq!(proxy.fault_count(), 1);
    expect_exactly_once(&db, &proxy, &pool);
}

/// The group commits, and the restore replaces its number with an older one.
fn restored_marker_row_proves_nothing(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m");
    pool.run(make_increment()).expect_ok();
    let dump = dump_marker_table(&db);
    pool.run(make_increment()).expect_ok();
    proxy.schedule_fault(Trigger::AfterRequest("COMMIT"), Fault::Stall);
    pool.submit(make_increment());
    wait_until("the group commits", || get_total(&db) == 3);
    db.execute(&dump.join(";"));
    proxy.disconnect_all();
    pool.drain()[0].expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert_eq!(get_total(&db), 3);
    expect_exactly_once(&db, &proxy, &pool);
}
