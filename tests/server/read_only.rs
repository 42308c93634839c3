//! A pool with `read_only=on` rejects writes at once, and keeps reading.

use crate::support::*;

const READ_ONLY_TRANSACTION: u32 = 1792;
const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY);
    CREATE TABLE myisam_table (id INT) ENGINE=MyISAM;
    CREATE PROCEDURE insert_row() SQL SECURITY INVOKER INSERT INTO t VALUES (9);
    INSERT INTO t VALUES (1)";

#[test]
fn writes_fail_on_a_replica() {
    let server = Server::start(&[]);
    let databases = [PipelineMode::Pipelined, PipelineMode::NonPipelined].map(|mode| {
        let mut db = Database::create_on(server.clone(), mode, SCHEMA);
        db.restrict_privileges("ALL");
        db
    });
    databases[0].execute("SET GLOBAL read_only = 1");
    for (db, host_count) in databases.iter().zip([1, 2]) {
        let pool = db.open_pool_at(&vec![server.port; host_count], "read_only=on");
        expect_rejected_writes(db, &pool);
    }
}

#[test]
fn writes_fail_on_a_writable_server() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    expect_rejected_writes(&db, &db.open_pool("read_only=on"));
}

fn expect_rejected_writes(db: &Database, pool: &Pool) {
    let (insert, read) = (
        sql!("INSERT INTO t VALUES (?)", 2),
        sql!("SELECT COUNT(*) FROM t"),
    );
    let writes = [
        insert.clone(),
        sql!("DELETE FROM t"),
        sql!("SELECT id FROM t FOR UPDATE"),
        sql!("INSERT INTO myisam_table VALUES (1)"),
        sql!("CALL insert_row()"),
        sql!("DROP TABLE t"),
        Job::transaction([read.clone(), insert.clone()]),
        // The session is reset after this job, and must be read-only again.
        Job::batch([sql!("SET @id = 3"), sql!("INSERT INTO t VALUES (@id)")]),
        insert,
    ];
    for write in writes {
        let mut outcomes = pool.run_batched([write.clone(), write.clone(), read.clone()]);
        assert_eq!(outcomes.pop().unwrap().text(), "1");
        outcomes.extend([
            pool.run_blocking(write.clone()).unwrap(),
            pool.run_checked_out(write.clone()),
        ]);
        for outcome in outcomes {
            assert_eq!(
                outcome.errno, READ_ONLY_TRANSACTION,
                "{write:?}: {}",
                outcome.message
            );
            assert!(
                outcome.message.contains("read_only=on"),
                "{}",
                outcome.message
            );
        }
    }
    assert_eq!(pool.run(Job::transaction([read.clone(), read])).text(), "1");
    assert!(pool.take_state_changes().is_empty());
    assert_eq!(pool.stats().reconnects, 0);
    assert_eq!(
        db.query_rows::<String>("SHOW TABLES"),
        ["myisam_table", "t"]
    );
    assert!(!db.get_journal_directory().exists());
}
