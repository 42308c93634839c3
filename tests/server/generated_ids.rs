//! Generated ids are those of a serial run, whatever fails around them.

use crate::support::*;

for_each_pipeline_mode!(
    duplicate_does_not_shift_earlier_id,
    ignored_duplicate_does_not_shift_ids,
    narrow_id_column_is_filled,
    replayed_merge_does_not_shift_other_table,
    failing_transactions_consume_only_their_own_ids,
    merged_rows_keep_their_ids_after_warning,
    error_in_merged_insert_leaves_bounded_gap,
    procedure_reads_id_after_rollback_and_reconnect,
    unsent_statement_does_not_shift_ids,
    select_limit_does_not_hide_the_id_column,
);

const SCHEMA: &str = "
    CREATE TABLE player (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) UNIQUE);
    CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, n INT, price DECIMAL(5, 2));
    CREATE TABLE child (player_id INT, FOREIGN KEY (player_id) REFERENCES player (id));
    CREATE TABLE state (id INT PRIMARY KEY, n INT);
    INSERT INTO state VALUES (1, 0), (2, 0)";

fn insert_log(n: usize) -> Job {
    sql!("INSERT INTO log (n) VALUES (?)", n)
}

fn get_insert_ids(outcomes: &[Outcome]) -> Vec<u64> {
    outcomes
        .iter()
        .map(|outcome| outcome.replies[0].insert_id)
        .collect()
}

/// A table is loaded when a job first writes it, which ends the group before that job.
fn run_after_warmup(db: &Database, jobs: &[Job]) -> (Pool, Vec<Outcome>) {
    let pool = db.open_pool("");
    let tables = ["player", "log", "child", "state"];
    for table in tables {
        for verb in ["INSERT", "REPLACE"] {
            pool.run(sql!(format!(
                "{verb} {table} SELECT * FROM {table} WHERE 0"
            )))
            .expect_ok();
        }
        pool.run(sql!(format!("DELETE FROM {table} WHERE 0")))
            .expect_ok();
    }
    let outcomes = pool.run_batched(jobs.to_vec());
    (pool, outcomes)
}

fn duplicate_does_not_shift_earlier_id(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let jobs = ["a", "a", "b"].map(|name| sql!("INSERT INTO player (name) VALUES (?)", name));
    let (_, outcomes) = run_after_warmup(&db, &jobs);
    outcomes[1].expect_errno(1062);
    assert_eq!(get_insert_ids(&outcomes), [1, 0, 3]);
}

fn ignored_duplicate_does_not_shift_ids(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let inserts = ["a", "b", "a"].map(|name| sql!("INSERT IGNORE player (name) VALUES (?)", name));
    let (_, outcomes) = run_after_warmup(
        &db,
        &[&inserts[..], &[sql!("INSERT child VALUES (1)")]].concat(),
    );
    expect_ok_in_order(&outcomes, 4);
    assert_eq!(get_insert_ids(&outcomes), [1, 2, 0, 0]);
}

fn narrow_id_column_is_filled(mode: PipelineMode) {
    let columns = "id TINYINT AUTO_INCREMENT PRIMARY KEY, n INT";
    let db = Database::new(
        mode,
        &format!("CREATE TABLE named ({columns} UNIQUE); CREATE TABLE plain ({columns})"),
    );
    let pool = db.open_pool("");
    pool.run_batched(
        (0..=100).map(|n| sql!("INSERT named (n) VALUES (?)", if n == 50 { 49 } else { n })),
    );
    pool.run_batched((0..200).map(|n| sql!("INSERT plain (n) VALUES (?)", n)));
    // MySQL skips the id before the column's maximum.
    let id_count = if db.server.is_mysql { 126 } else { 127 };
    assert_eq!(
        (db.count_rows("named"), db.count_rows("plain")),
        (100, id_count)
    );
}

fn replayed_merge_does_not_shift_other_table(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let replace = |id: usize| sql!("REPLACE state VALUES (?, 5)", id);
    let (_, outcomes) =
        run_after_warmup(&db, &[insert_log(0), replace(1), replace(2), insert_log(1)]);
    expect_ok_in_order(&outcomes, 4);
    assert_eq!(get_insert_ids(&outcomes), [1, 0, 0, 2]);
}

fn failing_transactions_consume_only_their_own_ids(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (mut jobs, mut expected_ids, mut last_id) = (Vec::new(), Vec::new(), 0);
    for n in 0..1000 {
        let update = sql!("UPDATE state SET n = n + 1 WHERE id = 1");
        let middle = if n % 10 == 0 {
            sql!("INSERT state VALUES (1, 0)")
        } else {
            update.clone()
        };
        let is_generating = n % 3 == 0;
        let [first, last] = [(); 2].map(|()| {
            if is_generating {
                insert_log(n)
            } else {
                update.clone()
            }
        });
        jobs.extend([insert_log(n), Job::transaction([first, middle, last])]);
        let (consumed_count, stored_count) = match (is_generating, n % 10 == 0) {
            (false, _) => (1, 1),
            (true, false) => (3, 3),
            (true, true) => (2, 1),
        };
        expected_ids.extend(last_id + 1..=last_id + stored_count);
        last_id += consumed_count;
    }
    let (pool, outcomes) = run_after_warmup(&db, &jobs);
    assert_eq!(
        outcomes
            .iter()
            .filter(|outcome| outcome.errno == 1062)
            .count(),
        100
    );
    assert_eq!(
        db.query_rows::<u64>("SELECT id FROM log ORDER BY id"),
        expected_ids
    );
    assert!(pool.stats().commits < 1000);
}

fn merged_rows_keep_their_ids_after_warning(mode: PipelineMode) {
    for sql in [
        "INSERT log (n, price) VALUES (?, ?)",
        "INSERT log VALUES (NULL, ?, ?)",
        "INSERT log (n, id, price) VALUES (?, NULL, ?)",
    ] {
        let db = Database::new(mode, SCHEMA);
        // Rounding the price is a note, also in strict mode.
        let jobs: Vec<_> = (1..=600)
            .map(|n| sql!(sql, n, if n == 300 { "1.234" } else { "1.23" }))
            .collect();
        let (pool, outcomes) = run_after_warmup(&db, &jobs);
        assert_eq!(get_insert_ids(&outcomes), Vec::from_iter(1..=600));
        assert_eq!(outcomes[299].expect_ok().warnings, 1);
        assert_eq!(db.count_rows("log WHERE id = n"), 600);
        assert_eq!(pool.run(sql!("SELECT LAST_INSERT_ID()")).text(), "600");
        assert!(pool.stats().replays > 0);
    }
}

fn error_in_merged_insert_leaves_bounded_gap(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let jobs = (1..=2000).map(|n| {
        sql!(
            "INSERT log (n, price) VALUES (?, ?)",
            n,
            if n == 700 { 1000 } else { 1 }
        )
    });
    let (_, outcomes) = run_after_warmup(&db, &jobs.collect::<Vec<_>>());
    outcomes[699].expect_errno(1264);
    let stored_ids = db.query_rows::<u64>("SELECT id FROM log ORDER BY n");
    let mut reported_ids = get_insert_ids(&outcomes);
    reported_ids.remove(699);
    assert!(stored_ids == reported_ids && stored_ids.is_sorted());
    assert!(
        stored_ids[1998] <= 2000 + 256,
        "the last id is {}",
        stored_ids[1998]
    );
}

fn procedure_reads_id_after_rollback_and_reconnect(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE attach() INSERT INTO child VALUES (LAST_INSERT_ID())");
    let failing = Job::transaction([sql!("INSERT state VALUES (1, 0)"), insert_log(0)]);
    let parent = |name: &str| sql!("INSERT IGNORE player SET name = ?", name);
    let (pool, outcomes) = run_after_warmup(
        &db,
        &[parent("a"), failing, sql!("CALL attach()"), parent("b")],
    );
    outcomes[2].expect_ok();
    db.kill_sessions();
    pool.run(sql!("CALL attach()")).expect_ok();
    assert_eq!(
        db.query_rows::<u64>("SELECT player_id FROM child ORDER BY 1"),
        [1, 2]
    );
}

fn unsent_statement_does_not_shift_ids(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let mismatched = sql!("DELETE FROM state WHERE id = ?", 1, 2);
    let (_, outcomes) = run_after_warmup(&db, &[insert_log(0), mismatched, insert_log(1)]);
    outcomes[1].expect_status(ASYNCPOOL_ERR_ARGUMENT);
    assert_eq!(get_insert_ids(&outcomes), [1, 0, 2]);
}

/// MyRocks generates ids one at a time, so other connections take some between the rows of one
/// INSERT. Only MariaDB has that engine, so this test starts one whatever the flavor.
#[test]
fn ids_are_not_assumed_consecutive_on_myrocks() {
    let server = Server::start_mariadb(&[
        "--plugin-load-add=ha_rocksdb",
        "--rocksdb-flush-log-at-trx-commit=2",
    ]);
    let schema = "CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, n INT) ENGINE=RocksDB";
    let db = Database::create_on(server, PipelineMode::Pipelined, schema);
    let pool = db.open_pool("workers=4");
    pool.submit_all((0..8000).map(insert_log));
    let mut outcomes = pool.drain();
    outcomes.sort_by_key(|outcome| outcome.index);
    assert_eq!(
        get_insert_ids(&outcomes),
        db.query_rows::<u64>("SELECT id FROM log ORDER BY n")
    );
    assert_eq!(pool.stats().statements_merged, 0);
}

fn select_limit_does_not_hide_the_id_column(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE log (n INT, id INT AUTO_INCREMENT PRIMARY KEY)",
    );
    let pool = db.open_pool("init_sql=SET%20sql_select_limit=1");
    assert_eq!(
        get_insert_ids(&pool.run_batched([7, 8, 9].map(insert_log))),
        [1, 2, 3]
    );
    assert_eq!(pool.run(sql!("SELECT @@sql_select_limit")).text(), "1");
}
