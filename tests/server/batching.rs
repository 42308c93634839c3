//! Grouping and merging take place, and do not change the results of these specific cases.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

for_each_pipeline_mode!(
    myisam_writes_do_not_prevent_batching_of_other_tables,
    merged_inserts_report_their_own_ids,
    insert_ids_assigned_by_a_trigger_are_reported,
    insert_ids_are_correct_with_concurrent_inserts,
    last_insert_id_refers_to_the_last_merged_row,
    merged_replace_reports_affected_rows_per_statement,
    parameter_type_may_change_between_executions,
    no_result_is_delivered_before_its_commit,
    read_sees_earlier_commits_of_other_sessions,
    locking_read_of_myisam_does_not_fail_its_group,
);

const SCHEMA: &str = "
    CREATE TABLE t (id BIGINT AUTO_INCREMENT PRIMARY KEY, n INT UNIQUE, s VARCHAR(30));
    CREATE TABLE u (id INT PRIMARY KEY, n BIGINT);
    CREATE TABLE myisam_table (n BIGINT) ENGINE=MyISAM";

fn create_insert(n: usize) -> Job {
    sql!("INSERT INTO t (n) VALUES (?)", n)
}

fn create_text_insert(n: usize) -> Job {
    sql!(format!("INSERT INTO t (n) VALUES ({n})"))
}

fn myisam_writes_do_not_prevent_batching_of_other_tables(mode: PipelineMode) {
    for privileges in ["ALL", "SELECT, INSERT, UPDATE, DELETE"] {
        let mut db = Database::new(mode, SCHEMA);
        db.restrict_privileges(privileges);
        let pool = db.open_pool("");
        let create_myisam_insert = || [sql!("INSERT INTO myisam_table VALUES (1)")];
        let bound = (0..200).map(|n| sql!("INSERT INTO u VALUES (?, 0)", n));
        let text = (200..400).map(|n| sql!(format!("REPLACE INTO u VALUES ({n}, 0)")));
        let updates =
            (0..200).map(|n| Job::transaction([sql!("UPDATE u SET n = 1 WHERE id = ?", n)]));
        let jobs = create_myisam_insert()
            .into_iter()
            .chain(bound)
            .chain(create_myisam_insert())
            .chain(text)
            .chain(updates);
        expect_ok_in_order(&pool.run_batched(jobs), 602);

        // A group has a time limit, so the commit count is much higher on a loaded machine.
        let stats = pool.stats();
        assert!(
            stats.statements_merged > 100,
            "{privileges}: {} merged",
            stats.statements_merged
        );
        assert!(
            (1..300).contains(&stats.commits),
            "{privileges}: {} commits",
            stats.commits
        );
        assert_eq!(
            (db.count_rows("u"), db.count_rows("myisam_table")),
            (400, 2)
        );
    }
}

/// Compares the reported insert ids with the stored ones. The jobs inserted `n` = 0, 1, 2 and so
/// on.
fn expect_stored_ids(db: &Database, outcomes: &[Outcome]) {
    let reported: Vec<_> = outcomes
        .iter()
        .map(|outcome| outcome.expect_ok().insert_id)
        .collect();
    assert_eq!(
        reported,
        db.query_rows::<u64>("SELECT id FROM t WHERE n >= 0 ORDER BY n")
    );
    assert!(
        outcomes
            .iter()
            .all(|outcome| outcome.expect_ok().affected_rows == 1)
    );
}

fn merged_inserts_report_their_own_ids(mode: PipelineMode) {
    let create_insert_with_id =
        |n: usize, id: Param| sql!("INSERT INTO t (id, n) VALUES (?, ?)", id, n);
    let job_factories: [&dyn Fn(usize) -> Job; 6] = [
        &create_insert,
        &create_text_insert,
        &|n| sql!("REPLACE INTO t (n) VALUES (?)", n),
        &|n| create_insert_with_id(n, (1000 - 3 * n).into()),
        &|n| {
            create_insert_with_id(
                n,
                [Param::Null, 0.into(), (100 * n).into(), "0".into()][n % 4].clone(),
            )
        },
        &|n| {
            sql!(format!(
                "INSERT INTO t VALUES ({}, {n}, '')",
                ["NULL", "DEFAULT", &format!("{n}00")][n % 3]
            ))
        },
    ];
    let db = Database::new(mode, SCHEMA);
    db.execute("ALTER TABLE t DROP KEY n");
    for increment in [1, 3] {
        let pool = db.open_pool(&format!(
            "init_sql=SET%20auto_increment_increment={increment}"
        ));
        for create_job in job_factories {
            db.execute("TRUNCATE t");
            expect_stored_ids(&db, &pool.run_batched((0..50).map(create_job)));
        }
        assert!(pool.stats().statements_merged > 50);
    }
    // If auto_increment_offset exceeds the increment, one statement's ids are not evenly spaced.
    db.execute("TRUNCATE t");
    let pool = db.open_pool("init_sql=SET%20auto_increment_increment=3,auto_increment_offset=7");
    expect_stored_ids(&db, &pool.run_batched((0..50).map(create_insert)));
}

/// MySQL does not list triggers for an account without the TRIGGER privilege.
fn insert_ids_assigned_by_a_trigger_are_reported(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE");
    db.execute(
        "CREATE TRIGGER assign_id BEFORE INSERT ON t FOR EACH ROW
         SET NEW.id = IF(NEW.n % 2, 100 * NEW.n, 0)",
    );
    expect_stored_ids(
        &db,
        &db.open_pool("").run_batched((0..50).map(create_insert)),
    );
}

fn insert_ids_are_correct_with_concurrent_inserts(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let stop = AtomicBool::new(false);
    let outcomes = std::thread::scope(|scope| {
        // One thread advances the AUTO_INCREMENT counter with explicit ids.
        for id in ["NULL", "(SELECT MAX(id) + 1000 FROM t AS latest)"] {
            let (db, stop) = (&db, &stop);
            scope.spawn(move || {
                use mysql::prelude::Queryable;
                let mut connection = db.connect();
                for _ in (0..3000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let _ = connection.query_drop(format!("INSERT INTO t (id) VALUES ({id})"));
                }
            });
        }
        pool.submit_all((0..3000).map(create_insert));
        let outcomes = pool.drain();
        stop.store(true, Ordering::Relaxed);
        outcomes
    });
    expect_stored_ids(&db, &outcomes);
    assert!(db.count_rows("t WHERE n IS NULL") > 0);
}

fn last_insert_id_refers_to_the_last_merged_row(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let create_reference_insert =
        |id: usize| sql!("INSERT INTO u VALUES (?, LAST_INSERT_ID())", id);
    let create_inserts = |first: usize| (first..first + 5).map(create_insert);
    let mut jobs = vec![Job::transaction(
        create_inserts(0).chain([create_reference_insert(4)]),
    )];
    jobs.extend(create_inserts(5).chain([create_reference_insert(9)]));
    jobs.extend(create_inserts(10).chain([sql!("SELECT LAST_INSERT_ID()")]));
    // The duplicate key causes a replay of the group, after LAST_INSERT_ID() has changed.
    jobs.extend([
        create_reference_insert(14),
        create_insert(15),
        create_insert(15),
        create_reference_insert(15),
    ]);
    let outcomes = pool.run_batched(jobs);
    assert_eq!(
        outcomes[12].text(),
        outcomes[11].expect_ok().insert_id.to_string()
    );

    // The result is the same if the next job is in a later batch.
    pool.run_batched(create_inserts(20));
    pool.run(create_reference_insert(24)).expect_ok();
    let references: Vec<(usize, Option<usize>)> =
        db.query_rows("SELECT u.id, t.n FROM u LEFT JOIN t ON t.id = u.n ORDER BY 1");
    assert_eq!(references, [4, 9, 14, 15, 24].map(|n| (n, Some(n))));
}

fn merged_replace_reports_affected_rows_per_statement(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let get_affected_rows = |rows: &[(usize, usize)]| -> Vec<u64> {
        let jobs = rows
            .iter()
            .map(|&(id, n)| sql!("REPLACE INTO u VALUES (?, ?)", id, n));
        pool.run_batched(jobs)
            .iter()
            .map(|outcome| outcome.expect_ok().affected_rows)
            .collect()
    };
    assert_eq!(
        get_affected_rows(&[(1, 0), (2, 0), (3, 0), (4, 0)]),
        [1, 1, 1, 1]
    );
    assert_eq!(
        get_affected_rows(&[(1, 1), (2, 1), (3, 1), (4, 1)]),
        [2, 2, 2, 2]
    );
    assert_eq!(
        get_affected_rows(&[(5, 0), (1, 2), (2, 1), (5, 1)]),
        [1, 2, 1, 2]
    );
    assert!(pool.stats().statements_merged > 0);
}

fn parameter_type_may_change_between_executions(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let values = [
        7.into(),
        "007".into(),
        0.5.into(),
        "9007199254740993".into(),
        Param::Null,
        "1.0".into(),
    ];
    let jobs = values.map(|value: Param| sql!("INSERT INTO t (s) VALUES (?)", value));
    for job in jobs.clone() {
        pool.run(job).expect_ok();
    }
    // Rotate the jobs, so that each placeholder of a merged statement gets a different type.
    let mut expected = ["7", "007", "0.5", "9007199254740993", "none", "1.0"].to_vec();
    for shift in 0..3 {
        pool.run_batched(jobs.iter().cycle().skip(shift).take(6).cloned());
        expected.extend(expected[..6].to_vec().iter().cycle().skip(shift).take(6));
    }
    assert_eq!(
        db.query_rows::<String>("SELECT IFNULL(s, 'none') FROM t ORDER BY id"),
        expected
    );
}

fn no_result_is_delivered_before_its_commit(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_insert(0)).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Stall);
    pool.block_worker();
    pool.submit_all([
        create_insert(1),
        sql!("SELECT COUNT(*) FROM t FOR UPDATE"),
        sql!("SELECT COUNT(*) FROM t"),
    ]);
    proxy.wait_for_faults(1);
    sleep_ms(100);
    assert_eq!(pool.poll(), []);
    proxy.disconnect_all();
    let outcomes = pool.drain();
    assert_eq!((outcomes[1].text(), outcomes[2].text()), ("2", "2"));
}

fn read_sees_earlier_commits_of_other_sessions(mode: PipelineMode) {
    let db = Database::new(
        mode,
        &format!("{SCHEMA}; INSERT INTO u VALUES (1, 0), (2, 0), (3, 0)"),
    );
    let pool = db.open_pool("");
    let read = sql!("SELECT GROUP_CONCAT(n ORDER BY id) FROM u WHERE id < 3");
    pool.run(create_insert(0)).expect_ok();
    assert_eq!(pool.run(read.clone()).text(), "0,0");
    db.execute("UPDATE u SET n = 1");
    assert_eq!(pool.run(read.clone()).text(), "1,1");

    // With a shared snapshot, the last job would read 8,1, a state that never existed.
    let mut lock_holder = db.acquire_lock("SELECT * FROM u WHERE id = 3 FOR UPDATE");
    pool.block_worker();
    pool.submit_all([
        Job::transaction([create_insert(1), read.clone()]),
        sql!("DELETE FROM u WHERE id = 3"),
        Job::transaction([sql!("UPDATE u SET n = n + 1 WHERE id = 1"), read]),
    ]);
    db.wait_for_statement("DELETE FROM u%");
    execute(
        &mut lock_holder,
        "UPDATE u SET n = 7 WHERE id IN (1, 2); COMMIT",
    );
    let outcomes = pool.drain();
    assert_eq!(
        outcomes[2].replies[1].sets[0].rows,
        [[Some(b"8,7".to_vec())]]
    );
}

/// The server reports the MyISAM lock as a non-transactional write.
fn locking_read_of_myisam_does_not_fail_its_group(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    pool.run(create_insert(0)).expect_ok();
    let read = sql!("SELECT COUNT(*) FROM myisam_table FOR UPDATE");
    let failing_job = Job::transaction([create_insert(0)]);
    let outcomes = pool.run_batched([create_insert(1), read.clone(), failing_job, read.clone()]);
    outcomes[0].expect_ok();
    assert_eq!((outcomes[1].text(), outcomes[3].text()), ("0", "0"));
    outcomes[2].expect_errno(1062);

    // Without cached table metadata, the pool cannot distinguish that lock from a write.
    let first_run = db
        .open_pool("")
        .run(Job::transaction([read, create_insert(0)]));
    assert!([ASYNCPOOL_ERR_SQL, ASYNCPOOL_ERR_PARTIAL].contains(&first_run.status));
    assert_eq!(
        (first_run.errno, first_run.failed_statement),
        (1062, Some(1))
    );
}
