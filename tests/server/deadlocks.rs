//! Deadlocks and lock wait timeouts: each transaction commits once and in order, or fails
//! atomically.

use crate::support::*;

for_each_pipeline_mode!(
    transactions_with_opposite_lock_order_both_commit,
    gap_lock_deadlocks_lose_no_transaction,
    deadlock_victim_keeps_its_order,
    deadlock_victim_is_retried_only_if_fully_rolled_back,
    expired_retry_timeout_returns_error_1213,
    lock_wait_timeout_fails_one_job_atomically,
    retry_reads_the_same_last_insert_id,
    batch_retries_a_deadlock_that_precedes_a_call,
    deadlock_inside_do_commits_no_partial_transaction,
);

const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL);
    INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
    CREATE TABLE reputation (guid INT, faction INT, PRIMARY KEY (guid, faction))";

/// Simulates a deadlock that recurs on every attempt.
const DEADLOCK_TRIGGER: &str =
    "CREATE TRIGGER raise_deadlock BEFORE INSERT ON reputation FOR EACH ROW
    SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213";

fn append_digit(id: usize, digit: usize) -> Job {
    sql!(format!("UPDATE t SET n = n * 10 + {digit} WHERE id = {id}"))
}

fn query_values(db: &Database) -> Vec<i64> {
    db.query_rows("SELECT n FROM t ORDER BY id")
}

fn transactions_with_opposite_lock_order_both_commit(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("workers=2");
    let lock_holder = db.acquire_lock("SELECT * FROM t WHERE id = 3 FOR UPDATE");
    for (first, second) in [(1, 2), (2, 1)] {
        let blocked_read = sql!(format!(
            "SELECT {first} FROM t WHERE id = 3 LOCK IN SHARE MODE"
        ));
        pool.submit(Job::transaction([
            append_digit(first, 1),
            blocked_read,
            append_digit(second, 1),
        ]));
        db.wait_for_statement(&format!("SELECT {first} FROM t%"));
    }
    drop(lock_holder);
    assert!(pool.drain().iter().all(Outcome::is_ok));
    assert_eq!(query_values(&db), [11, 11, 0]);
    assert!(pool.stats().retries > 0);
}

fn gap_lock_deadlocks_lose_no_transaction(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("workers=4");
    pool.submit_all((1..=150).map(|guid| {
        let rows =
            (0..50).map(|faction| sql!("INSERT INTO reputation VALUES (?, ?)", guid, faction));
        let clear = sql!("DELETE FROM reputation WHERE guid = ?", guid);
        Job::transaction([clear].into_iter().chain(rows)).keys(guid, 0)
    }));
    for outcome in pool.drain() {
        assert_eq!(outcome.expect_ok().affected_rows, 0);
    }
    assert_eq!(db.count_rows("reputation"), 150 * 50);
}

/// Runs `jobs` while another session makes the job that updates row 1 and then row 2 a deadlock
/// victim.
fn run_with_deadlock(db: &Database, pool: &Pool, jobs: Vec<Job>) -> Vec<Outcome> {
    run_with_deadlock_in("UPDATE t%id = 2", db, pool, jobs)
}

/// `blocked_pattern` is a LIKE pattern for the statement that waits for the lock on row 2.
fn run_with_deadlock_in(
    blocked_pattern: &str,
    db: &Database,
    pool: &Pool,
    jobs: Vec<Job>,
) -> Vec<Outcome> {
    // InnoDB selects the transaction with fewer modified rows as the deadlock victim.
    let filler_rows: Vec<_> = (0..200).map(|faction| format!("(0, {faction})")).collect();
    let mut lock_holder = db.acquire_lock(&format!(
        "INSERT INTO reputation VALUES {}; UPDATE t SET n = -1 WHERE id = 2",
        filler_rows.join(",")
    ));
    pool.block_worker();
    pool.submit_all(jobs);
    db.wait_for_statement(blocked_pattern);
    // The statement appears in the process list shortly before it locks row 1.
    sleep_ms(200);
    execute(
        &mut lock_holder,
        "UPDATE t SET n = -1 WHERE id = 1; ROLLBACK",
    );
    pool.drain()
}

fn create_victim_and_adjacent_jobs() -> Vec<Job> {
    let victim = Job::transaction([append_digit(1, 2), append_digit(2, 2), append_digit(3, 2)]);
    vec![append_digit(3, 1), victim, append_digit(3, 3)]
}

fn deadlock_victim_keeps_its_order(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    expect_ok_in_order(
        &run_with_deadlock(&db, &pool, create_victim_and_adjacent_jobs()),
        3,
    );
    assert_eq!(query_values(&db), [2, 2, 123]);
    assert!(pool.stats().retries > 0);
}

fn deadlock_victim_is_retried_only_if_fully_rolled_back(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE TABLE myisam_table (n INT) ENGINE=MyISAM");
    let pool = db.open_pool("");
    let create_myisam_insert = || sql!("INSERT INTO myisam_table VALUES (1)");

    let victim = Job::transaction([
        append_digit(1, 2),
        append_digit(2, 2),
        create_myisam_insert(),
    ]);
    run_with_deadlock(&db, &pool, vec![victim])[0].expect_ok();
    assert_eq!(
        (query_values(&db), db.count_rows("myisam_table")),
        (vec![2, 2, 0], 1)
    );
    assert_eq!(pool.stats().retries, 1);

    let victim = Job::transaction([
        create_myisam_insert(),
        append_digit(1, 3),
        sql!("INSERT INTO reputation VALUES (1, 1)"),
    ]);
    db.execute(DEADLOCK_TRIGGER);
    pool.run(victim).expect_status(ASYNCPOOL_ERR_PARTIAL);
    assert_eq!(
        (query_values(&db), db.count_rows("myisam_table")),
        (vec![2, 2, 0], 2)
    );
}

fn expired_retry_timeout_returns_error_1213(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("retry_timeout=0&batching=off");
    let outcomes = run_with_deadlock(&db, &pool, create_victim_and_adjacent_jobs());
    outcomes[1].expect_errno(1213);
    assert_eq!(query_values(&db), [0, 0, 13]);

    db.execute(DEADLOCK_TRIGGER);
    let pool = db.open_pool("retry_timeout=300ms");
    let victim = Job::transaction([
        append_digit(1, 9),
        sql!("INSERT INTO reputation VALUES (1, 1)"),
    ]);
    let outcomes = pool.run_batched([append_digit(1, 1), victim, append_digit(1, 2)]);
    outcomes[1].expect_errno(1213);
    assert_eq!(query_values(&db), [12, 0, 13]);
    assert!(pool.stats().retries > 0);
}

fn lock_wait_timeout_fails_one_job_atomically(mode: PipelineMode) {
    let rollback_on_timeout_server = Server::start(&["--innodb-rollback-on-timeout"]);
    for server in [Server::shared(), rollback_on_timeout_server] {
        let db = Database::create_on(server, mode, SCHEMA);
        let pool = db.open_pool("retry_timeout=0&init_sql=SET%20innodb_lock_wait_timeout=1");
        let _lock = db.acquire_lock("SELECT * FROM t WHERE id = 2 FOR UPDATE");
        let outcomes = pool.run_batched(create_victim_and_adjacent_jobs());
        outcomes[0].expect_ok();
        outcomes[1].expect_errno(1205);
        outcomes[2].expect_ok();
        assert_eq!(query_values(&db), [0, 0, 13]);
    }
}

fn retry_reads_the_same_last_insert_id(mode: PipelineMode) {
    let item = || sql!("INSERT INTO item (mail) VALUES (LAST_INSERT_ID())");
    let (first, second, update) = (
        || append_digit(1, 1),
        || append_digit(2, 1),
        "UPDATE t%id = 2",
    );
    let two_rows =
        "INSERT INTO item (mail, kind) VALUES (LAST_INSERT_ID(), 1), (LAST_INSERT_ID(), 2)";
    for (victim, blocked_pattern, is_retried) in [
        (Job::transaction([item(), first(), second()]), update, true),
        (
            Job::transaction([first(), second(), sql!("CALL attach()")]),
            update,
            true,
        ),
        (
            sql!("INSERT INTO triggered_item (kind) VALUES (1), (2)"),
            "INSERT INTO%2)",
            true,
        ),
        (sql!(two_rows), "INSERT INTO%2)", false),
    ] {
        let db = Database::new(mode, SCHEMA);
        let columns = "(id SERIAL, mail INT, kind INT, FOREIGN KEY (kind) REFERENCES t (id)) AUTO_INCREMENT = 9000";
        db.execute(&format!(
            "CREATE TABLE mail (id SERIAL); CREATE TABLE item {columns}; CREATE TABLE triggered_item {columns};
             CREATE TRIGGER set_mail BEFORE INSERT ON triggered_item FOR EACH ROW SET NEW.mail = LAST_INSERT_ID();
             CREATE PROCEDURE attach() INSERT INTO item (mail) VALUES (LAST_INSERT_ID())"
        ));
        let pool = db.open_pool("");
        pool.run(sql!("INSERT INTO mail VALUES (NULL)")).expect_ok();
        let outcome = run_with_deadlock_in(blocked_pattern, &db, &pool, vec![victim]).remove(0);
        let stored =
            db.query_rows::<u64>("SELECT mail FROM item UNION SELECT mail FROM triggered_item");
        let expected = if is_retried {
            (0, vec![1], 1)
        } else {
            (1213, vec![], 0)
        };
        assert_eq!((outcome.errno, stored, pool.stats().retries), expected);
    }
}

fn batch_retries_a_deadlock_that_precedes_a_call(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE no_op() DO 0");
    let pool = db.open_pool("");
    let both = sql!("UPDATE t SET n = n + 1 WHERE id = 1 OR id = 2");
    run_with_deadlock(&db, &pool, vec![Job::batch([both, sql!("CALL no_op()")])])[0].expect_ok();
    assert_eq!(
        (query_values(&db), pool.stats().retries),
        (vec![1, 1, 0], 1)
    );
}

/// On MariaDB, DO returns OK even if a deadlock rolled back its transaction.
fn deadlock_inside_do_commits_no_partial_transaction(mode: PipelineMode) {
    let between_updates = |middle: &str| [append_digit(1, 5), sql!(middle), append_digit(3, 5)];
    let batch = |first_statement: &str| {
        Job::batch(
            [
                &[sql!(first_statement)][..],
                &between_updates("DO update_rows(2)"),
                &[sql!("COMMIT")],
            ]
            .concat(),
        )
    };
    let update = "UPDATE t%id = 2";
    for (victim, blocked_pattern) in [
        (batch("BEGIN"), update),
        (batch("SET autocommit = 0"), update),
        (
            Job::transaction(between_updates("DO update_rows(2)")),
            update,
        ),
        (
            Job::transaction(between_updates(
                "DO (SELECT n FROM t WHERE id = 2 FOR UPDATE)",
            )),
            "DO (SELECT%",
        ),
        (Job::transaction([sql!("DO update_rows(1)")]), update),
    ] {
        let db = Database::new(mode, SCHEMA);
        db.execute(
            "CREATE FUNCTION update_rows(first INT) RETURNS INT DETERMINISTIC BEGIN
                 IF first = 1 THEN UPDATE t SET n = 5 WHERE id = 1; UPDATE t SET n = 5 WHERE id = 3; END IF;
                 UPDATE t SET n = n WHERE id = 2; RETURN 1;
             END",
        );
        let outcomes = run_with_deadlock_in(
            blocked_pattern,
            &db,
            &db.open_pool(""),
            vec![victim.clone()],
        );
        let expected = if outcomes[0].is_ok() {
            [5, 0, 5]
        } else {
            [0; 3]
        };
        assert_eq!(query_values(&db), expected, "{victim:?}");
    }
}
