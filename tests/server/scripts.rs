//! SQL scripts: schema files and dumps.

use std::process::Command;

use crate::support::*;

const PIPELINED: PipelineMode = PipelineMode::Pipelined;
const SCHEMA: &str = r#"-- A schema as people write it.
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, name TEXT, data BLOB, bits BIT(16)); # it's a comment
CREATE TABLE log (message TEXT);
CREATE VIEW v AS SELECT id, ';' AS `a;b` FROM t;
DELIMITER $$
DROP PROCEDURE IF EXISTS p;
CREATE PROCEDURE p(n INT) BEGIN
    -- don't; split
    INSERT INTO log VALUES ('p;'), (n);
END$$
SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'$$
CREATE TRIGGER "after;insert" AFTER INSERT ON t FOR EACH ROW BEGIN INSERT INTO log VALUES ('\'); END;
$$
DELIMITER ;
/*!40101 SET sql_mode = '' */;
INSERT INTO t (name, bits) VALUES ('é\'; /* ? :a', 0x275C), ("two
lines", 0x0D0A);
CALL p(1)"#;

fn create_script(script: impl Into<Vec<u8>>) -> Job {
    sql!("SOURCE ?", script.into())
}

fn query_contents(db: &Database) -> Vec<String> {
    db.query_rows(
        "SELECT CONCAT_WS(' ', id, HEX(name), HEX(data), bits + 0) FROM t
         UNION ALL SELECT message FROM log UNION ALL SELECT `a;b` FROM v",
    )
}

/// The output of the server's own dump program.
fn dump_database(db: &Database) -> Vec<u8> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server.sh");
    let directory = std::env::var("ASYNCPOOL_TEST_DIR").unwrap();
    let output = Command::new(script)
        .args(["dump", &directory, "--routines", &db.name])
        // The dump is restored on its own server, which has these GTIDs already.
        .args(db.server.is_mysql.then_some("--set-gtid-purged=OFF"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

#[test]
fn installs_a_schema_and_restores_its_dump() {
    let [source, target] = [(); 2].map(|()| Database::new(PIPELINED, "DO 0"));
    let windows_script = format!("\u{feff}{}", SCHEMA.replace('\n', "\r\n"));
    source
        .open_pool("")
        .run_blocking(create_script(windows_script))
        .unwrap()
        .expect_ok();
    let names: Vec<String> = source.query_rows("SELECT name FROM t");
    assert_eq!(names, ["é'; /* ? :a", "two\nlines"]);
    assert_eq!(
        source.query_rows::<String>("SELECT * FROM log"),
        [r"\", r"\", "p;", "1"]
    );
    let all_bytes: String = (0..=255).map(|byte| format!("{byte:02x}")).collect();
    source.execute(&format!("UPDATE t SET data = x'{all_bytes}0d0a5c'"));

    let pool = target.open_pool("");
    let settings = sql!("SELECT CONCAT_WS(' ', @@sql_mode, @@time_zone, @@foreign_key_checks)");
    let outcomes = pool.run_batched([
        settings.clone(),
        create_script(dump_database(&source)),
        settings,
    ]);
    outcomes[1].expect_ok();
    assert_eq!(outcomes[0].text(), outcomes[2].text());
    assert_eq!(query_contents(&target), query_contents(&source));
    for db in [&source, &target] {
        db.execute("CALL p(2); INSERT INTO t (id) VALUES (9)");
    }
    assert_eq!(query_contents(&target), query_contents(&source));
}

#[test]
fn stops_at_the_first_error_and_reports_its_line() {
    let db = Database::new(PIPELINED, "CREATE TABLE t (id INT PRIMARY KEY)");
    let pool = db.open_pool("");
    for (script, status, errno, message) in [
        (
            "SET @a = 1;\n\nSELECT 1,\n2 2;",
            ASYNCPOOL_ERR_SQL,
            1064,
            "line 4: ",
        ),
        (
            "\nSELECT 'a;",
            ASYNCPOOL_ERR_ARGUMENT,
            0,
            "line 2: the statement has a ' that",
        ),
        (
            "LOCK TABLES t WRITE;\nINSERT t VALUES (1);\nINSERT t VALUES (1);",
            ASYNCPOOL_ERR_PARTIAL,
            1062,
            "line 3: Duplicate",
        ),
        (
            "LOAD DATA LOCAL INFILE 'a' INTO TABLE t;",
            ASYNCPOOL_ERR_ARGUMENT,
            0,
            "line 1: LOAD DATA LOCAL",
        ),
        (
            "SET NAMES gbk;\nSELECT '€\\'';",
            ASYNCPOOL_ERR_ARGUMENT,
            0,
            "line 2: the end of",
        ),
        (
            "BEGIN;",
            ASYNCPOOL_ERR_PARTIAL,
            0,
            "the script ends without the COMMIT",
        ),
    ] {
        let outcome = pool.run(create_script(format!("{script}\nDELETE FROM t")));
        assert_eq!(
            (outcome.status, outcome.errno),
            (status, errno),
            "{}",
            outcome.message
        );
        assert!(outcome.message.starts_with(message), "{}", outcome.message);
    }
    assert_eq!(db.count_rows("t"), 1);
    pool.run(Job::transaction([create_script("DELETE FROM t")]))
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);
    let outcome = pool.run_checked_out(create_script(
        "INSERT t VALUES (2); SELECT 1; DELETE FROM t",
    ));
    assert_eq!(outcome.expect_ok().affected_rows, 3);
}

#[test]
fn is_not_repeated_after_a_lost_connection() {
    let db = Database::new(PIPELINED, "CREATE TABLE t (n INT)");
    let (proxy, pool) = db.open_proxied_pool("");
    proxy.schedule_fault(Trigger::Request("VALUES (2)"), Fault::DropReply);
    let outcome = pool.run(create_script(
        "INSERT t VALUES (1);\nINSERT t VALUES (2);\nINSERT t VALUES (3)",
    ));
    outcome.expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert!(outcome.message.contains("line 2: "), "{}", outcome.message);
    assert_eq!(db.query_rows::<i32>("SELECT n FROM t"), [1, 2]);
}
