//! Connections in another character set or collation than the default.

#![allow(unsafe_code)]

use std::process::Command;
use std::ptr;

use crate::support::*;

for_each_pipeline_mode!(latin1_text_is_stored_unconverted);

/// Legacy programs store both latin1 and UTF-8 in latin1 columns. The last is no valid identifier.
const TEXTS: [&[u8]; 4] = [
    b"Jos\xe9",
    "Иван à".as_bytes(),
    b"plain",
    b"\x80\xa0\xff\\'",
];

/// Queues a statement whose SQL and text parameters need not be UTF-8.
fn submit_bytes(pool: &Pool, sql: &[u8], texts: &[&[u8]]) {
    let to_value = |text: &&[u8]| asyncpool_value {
        kind: ASYNCPOOL_TYPE_TEXT,
        reserved: 0,
        integer: 0,
        real: 0.0,
        data: text.as_ptr().cast(),
        length: text.len(),
    };
    let (job, values) = (
        RawJob(pool_job_new()),
        Vec::from_iter(texts.iter().map(to_value)),
    );
    unsafe {
        let status = pool_job_add(
            job.0.as_mut(),
            sql.as_ptr().cast(),
            sql.len(),
            values.as_ptr(),
            values.len(),
        );
        ApiError::check(status).unwrap();
        ApiError::check(pool_submit(
            pool.raw(),
            job.0.as_mut(),
            None,
            ptr::null_mut(),
            ptr::null_mut(),
        ))
        .unwrap();
    }
}

fn wait_for_jobs(pool: &Pool) {
    pool.run(sql!("DO 0")).expect_ok();
    assert_eq!(pool.take_failure_reports(), []);
}

fn latin1_text_is_stored_unconverted(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE t (id INT PRIMARY KEY, legacy TEXT CHARSET latin1, modern TEXT CHARSET utf8mb4)",
    );
    let pool = db.open_pool("charset=latin1");
    pool.block_worker();
    for (id, text) in TEXTS.iter().enumerate() {
        submit_bytes(
            &pool,
            b"INSERT INTO t VALUES (?, ?, ?)",
            &[id.to_string().as_bytes(), text, text],
        );
    }
    wait_for_jobs(&pool);
    assert_eq!(
        db.query_rows::<Vec<u8>>("SELECT CAST(legacy AS BINARY) FROM t ORDER BY id"),
        TEXTS
    );
    assert_eq!(
        db.query_value::<String>("SELECT modern FROM t WHERE id = 0"),
        "José"
    );

    // The character set outlasts the table checks, a session reset and a reconnect.
    for end_session in [false, true] {
        pool.run(Job::batch([sql!("SET NAMES utf8mb4"), sql!("DO 1")]))
            .expect_ok();
        if end_session {
            db.kill_sessions();
        }
        let selects = (0..TEXTS.len()).map(|id| sql!("SELECT modern FROM t WHERE id = ?", id));
        let outcomes = pool.run_batched(selects);
        assert_eq!(Vec::from_iter(outcomes.iter().map(Outcome::bytes)), TEXTS);
    }
}

/// The planner decodes names as UTF-8, in which it cannot tell `é` from `è` in latin1.
#[test]
fn latin1_names_and_keys_keep_the_order_of_writes() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (n INT, `è` INT, `é` INT PRIMARY KEY); CREATE TABLE `café` (id INT PRIMARY KEY);
         CREATE TABLE k (name VARCHAR(9) PRIMARY KEY, n INT) CHARSET latin1; INSERT INTO k VALUES ('Jose', 1)",
    );
    let pool = db.open_pool("charset=latin1");
    pool.block_worker();
    for sql in [
        &b"INSERT INTO t VALUES (0, 1, 1) ON DUPLICATE KEY UPDATE n = n + 1"[..],
        b"REPLACE INTO t VALUES (10, 2, 1)",
        b"INSERT INTO t VALUES (0, 3, 1) ON DUPLICATE KEY UPDATE n = n + 1",
        b"INSERT INTO `caf\xe9` VALUES (1)",
        b"INSERT INTO \xa0caf\xe9 VALUES (2)",
    ] {
        submit_bytes(&pool, sql, &[]);
    }
    // latin1_swedish_ci treats the three names as one.
    for (sql, name) in [
        ("n + 1", &b"Jose"[..]),
        ("n * 10", b"Jos\xe9"),
        ("n + 1", b"JOSE"),
    ] {
        submit_bytes(
            &pool,
            format!("UPDATE k SET n = {sql} WHERE name = ?").as_bytes(),
            &[name],
        );
    }
    wait_for_jobs(&pool);
    let stored: (u32, u32, u32) =
        db.query_value("SELECT t.n, k.n, (SELECT COUNT(*) FROM `café`) FROM t, k");
    assert_eq!(stored, (11, 21, 2));
}

/// A merged SELECT names its index, which the planner knows only with a replacement character.
#[test]
fn an_index_with_a_latin1_name_is_not_named_in_a_statement() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (id INT PRIMARY KEY, code INT NOT NULL, UNIQUE KEY `clé` (code));
         INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    let (proxy, pool) = db.open_proxied_pool("charset=latin1");
    proxy.schedule_fault(Trigger::Request("\u{fffd}"), Fault::Pass);
    for _ in 0..3 {
        let outcomes =
            pool.run_batched((0..40).map(|n| sql!("SELECT id FROM t WHERE code = ?", n % 2 + 1)));
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(Outcome::text)),
            ["1", "2"].repeat(20)
        );
    }
    assert_eq!(proxy.fault_count(), 0);
}

#[test]
fn a_journal_is_replayed_only_in_its_own_character_set() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (v TEXT CHARSET utf8mb4)",
    );
    let proxy = FaultProxy::start(db.server.port);
    proxy.pause();
    let pool = db.open_pool_at(&[proxy.port], "charset=latin1&start_offline");
    pool.remove_failure_callback();
    submit_bytes(&pool, b"INSERT INTO t VALUES (?)", &[TEXTS[0]]);
    pool.close(1);
    proxy.resume();

    let mut command = Command::new(env!("CARGO_BIN_EXE_asyncpool-journal"));
    let script = command
        .arg("export")
        .arg(&db.list_journals()[0])
        .output()
        .unwrap()
        .stdout;
    db.execute(str::from_utf8(&script).unwrap());
    for (options, expected) in [("", &["José"][..]), ("charset=latin1", &["José"; 2])] {
        wait_for_jobs(&db.open_pool_at(&[proxy.port], options));
        assert_eq!(db.query_rows::<String>("SELECT v FROM t"), expected);
    }
}

#[test]
fn a_collation_applies_to_the_connection() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    let outcome = db
        .open_pool("charset=UTF8_UNICODE_CI")
        .run(sql!("SELECT @@collation_connection"));
    assert_eq!(outcome.text(), "utf8mb4_unicode_ci");
    let error = Pool::open(&db.format_url(&[db.server.port], "collation=utf8mb4_none"))
        .err()
        .unwrap();
    assert!(error.message.contains("Unknown collation"), "{error:?}");
}
