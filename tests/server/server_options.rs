//! Servers whose options forbid or discourage something that the pool otherwise does.

use std::time::Instant;

use crate::support::*;

const MODE: PipelineMode = PipelineMode::Pipelined;
const SCHEMA: &str = "CREATE TABLE t (n INT PRIMARY KEY); CREATE TABLE u LIKE t";

fn create_insert(table: &str, n: usize) -> Job {
    sql!(format!("INSERT INTO {table} VALUES (?)"), n)
}

/// An Aurora reader has this setting, and `read_only` off.
#[test]
fn host_with_innodb_read_only_is_not_selected() {
    let db = Database::new(MODE, SCHEMA);
    let reader = Server::start(&[]);
    db.with_server(&reader).create(SCHEMA);
    reader.restart_with(&["--innodb-read-only"]);
    let pool = db.open_pool_at(&[reader.port, db.server.port], "");
    pool.run(create_insert("t", 1)).expect_ok();
    assert_eq!(pool.run(sql!("SELECT COUNT(*) FROM t")).text(), "1");
}

/// These share a server, as starting one takes longer than they do.
#[test]
fn global_settings() {
    let server = Server::start(&["--log-bin=log", "--server-id=1"]);
    let create_database = || Database::create_on(server.clone(), MODE, SCHEMA);
    if server.is_mysql {
        expect_no_gtid_violation_after_an_engine_change(&create_database());
    }
    expect_no_unsafe_statement_warning(&create_database());
    expect_immediate_failure_without_prepared_statements(&create_database());
}

/// A transaction may not write MyISAM after InnoDB, but each of these jobs is its own.
fn expect_no_gtid_violation_after_an_engine_change(db: &Database) {
    db.execute("SET GLOBAL enforce_gtid_consistency = ON");
    for job_count in [1, 4] {
        db.execute("DELETE FROM t; DELETE FROM u; ALTER TABLE u ENGINE=InnoDB");
        let pool = db.open_pool("");
        let create_jobs =
            |start| (start..).flat_map(|n| [create_insert("u", n), create_insert("t", n)]);
        expect_ok_in_order(&pool.run_batched(create_jobs(0).take(4)), 4);
        db.execute("ALTER TABLE u ENGINE=MyISAM");
        let outcomes = pool.run_batched(create_jobs(10).take(job_count));
        expect_ok_in_order(&outcomes, job_count);
        assert_eq!(db.count_rows("t") + db.count_rows("u"), 4 + job_count);
    }
}

fn expect_no_unsafe_statement_warning(db: &Database) {
    db.execute(
        "SET GLOBAL binlog_format = STATEMENT;
         CREATE TABLE item (id SERIAL, name TEXT NOT NULL, kind ENUM('a') NOT NULL, note TEXT)",
    );
    let pool = db.open_pool("");
    let insert = sql!("INSERT INTO item (name, kind) VALUES (?, 'a')", "name");
    expect_ok_in_order(&pool.run_batched(vec![insert; 10]), 10);
    assert!(pool.stats().statements_merged > 0);
    let log = db.server.read_log();
    assert!(!log.contains("Unsafe statement"), "{log}");
}

fn expect_immediate_failure_without_prepared_statements(db: &Database) {
    db.execute("SET GLOBAL max_prepared_stmt_count = 0");
    let pool = db.open_pool("");
    let start_time = Instant::now();
    let outcomes = pool.run_batched([
        sql!("INSERT INTO t VALUES (1)"),
        create_insert("t", 2),
        sql!("SELECT ?", 1),
        sql!("INSERT INTO t VALUES (3)"),
    ]);
    assert!(start_time.elapsed() < TEST_TIMEOUT / 2);
    for outcome in &outcomes[1..3] {
        outcome.expect_errno(1461);
        assert!(outcome.message.contains("set max_prepared_stmt_count"));
    }
    assert_eq!(db.query_rows::<usize>("SELECT n FROM t"), [1, 3]);
}
