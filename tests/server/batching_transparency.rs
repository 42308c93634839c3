//! Batching must not change the results of schemas and statements that depend on transaction or
//! statement boundaries.

use crate::support::*;

for_each_pipeline_mode!(
    implicit_read_sees_earlier_commits_of_other_sessions,
    fulltext_search_finds_rows_of_earlier_jobs,
    row_history_keeps_every_version,
    rows_with_a_timestamp_default_in_a_unique_key_are_not_merged,
    foreign_keys_do_not_prevent_grouping,
    call_does_not_invalidate_the_catalog,
    failed_merge_suspends_merging_for_all_null_patterns,
);

/// Jobs without a callback can be merged even if their affected row counts cannot be derived.
fn run_batched_without_callbacks(pool: &Pool, jobs: impl Iterator<Item = Job>) {
    pool.block_worker();
    jobs.for_each(|job| pool.fire_and_forget(&job).unwrap());
    pool.run(sql!("SELECT 1")).expect_ok();
}

fn implicit_read_sees_earlier_commits_of_other_sessions(mode: PipelineMode) {
    let schema = "
        CREATE TABLE source (id INT PRIMARY KEY, n INT);
        CREATE TABLE blocker (id INT PRIMARY KEY);
        CREATE TABLE copy (n INT);
        CREATE TABLE counted (n INT);
        INSERT INTO source VALUES (1, 0), (2, 0);
        INSERT INTO blocker VALUES (1), (2)";
    let mut db = Database::new(mode, schema);
    db.execute(
        "CREATE TRIGGER copy_value BEFORE INSERT ON copy FOR EACH ROW
         BEGIN DECLARE source_value INT; SELECT n INTO source_value FROM source WHERE id = 1; SET NEW.n = source_value; END",
    );
    db.execute(
        "CREATE TRIGGER count_insert BEFORE INSERT ON counted FOR EACH ROW
         BEGIN DECLARE source_value INT; SELECT n INTO source_value FROM source WHERE id = 1; SET NEW.n = source_value;
         UPDATE source SET n = n + 1 WHERE id = 2; END",
    );
    // Without the TRIGGER privilege, MySQL does not list the triggers.
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE, CREATE");
    let pool = db.open_pool("");
    let blocked_update = sql!("UPDATE blocker SET id = id WHERE id = 1");
    let run_around_concurrent_commit = |read: Job| {
        let jobs = [read.clone(), blocked_update.clone(), read];
        pool.run_batched(jobs.clone());
        db.execute("UPDATE source SET n = 0; DELETE FROM copy; DELETE FROM counted");
        let mut lock_holder = db.acquire_lock("SELECT * FROM blocker WHERE id = 1 FOR UPDATE");
        pool.block_worker();
        pool.submit_all(jobs);
        db.wait_for_statement("UPDATE blocker%");
        execute(
            &mut lock_holder,
            "UPDATE source SET n = 7 WHERE id = 1; COMMIT",
        );
        pool.drain()
    };
    for table in ["copy", "counted"] {
        run_around_concurrent_commit(sql!(format!("INSERT INTO {table} VALUES (NULL)")));
        assert_eq!(
            db.query_rows::<i32>(&format!("SELECT n FROM {table} ORDER BY n")),
            [0, 7]
        );
    }
    let locking_read =
        sql!("SELECT (SELECT n FROM source WHERE id = 1) FROM blocker WHERE id = 2 FOR UPDATE");
    assert_eq!(run_around_concurrent_commit(locking_read)[2].text(), "7");
}

fn fulltext_search_finds_rows_of_earlier_jobs(mode: PipelineMode) {
    let db = Database::new(mode, "CREATE TABLE chat (line TEXT, FULLTEXT (line))");
    let inserts_and_deletes = (0..20).flat_map(|_| {
        [
            sql!("INSERT INTO chat VALUES ('buy gold')"),
            sql!("DELETE FROM chat WHERE MATCH (line) AGAINST ('gold' IN BOOLEAN MODE)"),
        ]
    });
    for outcome in db.open_pool("").run_batched(inserts_and_deletes) {
        assert_eq!(outcome.expect_ok().affected_rows, 1);
    }
    assert_eq!(db.count_rows("chat"), 0);
}

fn row_history_keeps_every_version(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE by_trigger (id INT PRIMARY KEY, n INT);
         CREATE TABLE history (n INT);
         CREATE TRIGGER record_insert AFTER INSERT ON by_trigger FOR EACH ROW
             INSERT INTO history VALUES (NEW.n);
         CREATE TRIGGER record_update AFTER UPDATE ON by_trigger FOR EACH ROW
             INSERT INTO history VALUES (NEW.n)",
    );
    let mut tables = vec![("by_trigger", "history")];
    // Only MariaDB also has system-versioned tables.
    if !db.server.is_mysql {
        db.execute(
            "CREATE TABLE by_time (id INT PRIMARY KEY, n INT) WITH SYSTEM VERSIONING;
             CREATE TABLE by_transaction (id INT PRIMARY KEY, n INT,
                 s BIGINT UNSIGNED AS ROW START INVISIBLE, e BIGINT UNSIGNED AS ROW END INVISIBLE,
                 PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING",
        );
        tables.push(("by_time", "by_time FOR SYSTEM_TIME ALL"));
        tables.push(("by_transaction", "by_transaction FOR SYSTEM_TIME ALL"));
    }
    for (table, history) in tables {
        let upsert = format!("INSERT {table} VALUES (1, ?) ON DUPLICATE KEY UPDATE n = VALUES(n)");
        run_batched_without_callbacks(&db.open_pool(""), (0..50).map(|n| sql!(&upsert, n)));
        let versions = db.query_rows::<i32>(&format!("SELECT n FROM {history} ORDER BY n"));
        assert_eq!(versions, Vec::from_iter(0..50), "{table}");
    }
}

fn rows_with_a_timestamp_default_in_a_unique_key_are_not_merged(mode: PipelineMode) {
    let columns = "id INT, n INT, at DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)";
    let schema = format!(
        "CREATE TABLE history ({columns}, UNIQUE (id, at)); CREATE TABLE latest ({columns}, UNIQUE (id))"
    );
    let db = Database::new(mode, &schema);
    for (table, rows, is_merged) in [("history", 100, false), ("latest", 1, true)] {
        let (pool, replace) = (
            db.open_pool(""),
            format!("REPLACE {table} (id, n) VALUES (1, ?)"),
        );
        run_batched_without_callbacks(&pool, (0..100).map(|n| sql!(&replace, n)));
        let merged = pool.stats().statements_merged;
        assert_eq!((db.count_rows(table), merged > 0), (rows, is_merged));
    }
}

fn foreign_keys_do_not_prevent_grouping(mode: PipelineMode) {
    let schema = "
        CREATE TABLE parent (id INT PRIMARY KEY, n INT);
        CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
        CREATE TABLE strict (id INT, FOREIGN KEY (id) REFERENCES parent (id))";
    let mut db = Database::new(mode, schema);
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE, CREATE");
    for statement in [
        "REPLACE INTO parent VALUES (?, 0)",
        "INSERT INTO child VALUES (?)",
        "UPDATE parent SET n = 1 WHERE id = ?",
        "DELETE FROM parent WHERE id = ?",
    ] {
        let pool = db.open_pool("");
        expect_ok_in_order(&pool.run_batched((0..200).map(|n| sql!(statement, n))), 200);
        assert!(pool.stats().commits < 150, "{statement}");
    }
}

fn call_does_not_invalidate_the_catalog(mode: PipelineMode) {
    let db = Database::new(mode, "CREATE TABLE t (n INT)");
    db.execute("CREATE PROCEDURE get_constant() SET @n = 42");
    let (proxy, pool) = db.open_proxied_pool("");
    let insert = sql!("INSERT INTO t VALUES (1)");
    pool.run(insert.clone()).expect_ok();
    proxy.schedule_fault(Trigger::Request("SHOW FULL COLUMNS"), Fault::Disconnect);
    for other in [
        "CALL get_constant()",
        "SELECT /*!40001 SQL_NO_CACHE */ 1",
        "TRUNCATE t",
    ] {
        pool.run(sql!(other)).expect_ok();
        pool.run(insert.clone()).expect_ok();
        assert_eq!(proxy.fault_count(), 0, "{other}");
    }
    pool.run(sql!("ALTER TABLE t COMMENT 'new'")).expect_ok();
    pool.run(insert).expect_ok();
    assert_eq!(proxy.fault_count(), 1);
}

fn failed_merge_suspends_merging_for_all_null_patterns(mode: PipelineMode) {
    let schema = "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c INT, d INT, e INT, f INT, g INT, h INT)";
    let db = Database::new(mode, schema);
    let pool = db.open_pool("");
    let duplicates = (0..256).map(|n| {
        let values = (0..8).map(|bit| ["NULL", "5"][n >> bit & 1]);
        sql!(format!(
            "INSERT IGNORE t VALUES (1, {})",
            values.collect::<Vec<_>>().join(", ")
        ))
    });
    expect_ok_in_order(&pool.run_batched(duplicates), 256);
    // Merging is suspended for 16, 32, 64 and then 128 executions.
    assert!((1..=5).contains(&pool.stats().replays));
}
