//! Jobs that change session state or end a transaction with their own SQL.

use crate::support::*;

for_each_pipeline_mode!(
    prepared_statement_uses_the_database_selected_by_use,
    detects_rollback_inside_a_procedure,
    batch_stops_when_a_procedure_ends_its_transaction,
    batch_may_leave_transaction_control_to_procedures,
    committed_write_is_never_reported_as_rolled_back,
    batch_stops_when_its_transaction_is_rolled_back,
    session_state_is_reset_after_each_job,
    role_is_discarded_after_its_job,
    default_database_can_be_dropped_and_recreated,
    locking_a_myisam_table_does_not_fail_other_jobs,
    slow_transaction_with_failed_merges_is_replayed_once,
    lock_wait_timeout_is_not_repeated_for_each_statement,
    signal_message_is_not_logged,
    procedure_can_be_called_after_reading_an_aria_table,
    detects_open_transaction_after_temporary_table,
    detects_transaction_restart_inside_a_procedure,
    detects_open_transaction_without_session_tracking,
);

const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, n INT);
    CREATE TABLE u (id INT PRIMARY KEY, n INT);
    CREATE TABLE myisam_table (n INT) ENGINE=MyISAM;
    INSERT INTO u VALUES (1, 0), (2, 0)";

fn create_insert(id: usize) -> Job {
    sql!("INSERT INTO t VALUES (?, 0)", id)
}

fn get_statuses(outcome: &Outcome) -> Vec<asyncpool_status> {
    outcome.replies.iter().map(|reply| reply.status).collect()
}

fn prepared_statement_uses_the_database_selected_by_use(mode: PipelineMode) {
    let (db, other) = (Database::new(mode, SCHEMA), Database::new(mode, SCHEMA));
    let pool = db.open_pool("");
    let name: String = other.query_value("SELECT DATABASE()");
    pool.run(create_insert(1)).expect_ok();
    pool.run(Job::batch([
        sql!(format!("USE `{name}`")),
        create_insert(2),
    ]))
    .expect_ok();
    pool.run(create_insert(3)).expect_ok();
    assert_eq!(db.query_rows::<i32>("SELECT id FROM t"), [1, 3]);
    assert_eq!(other.query_rows::<i32>("SELECT id FROM t"), [2]);
}

fn detects_rollback_inside_a_procedure(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE roll_back() ROLLBACK");
    db.execute("CREATE PROCEDURE insert_row() INSERT INTO t VALUES (5, 0)");
    let pool = db.open_pool("");
    pool.run(Job::transaction([
        create_insert(1),
        sql!("CALL roll_back()"),
        create_insert(2),
    ]))
    .expect_status(ASYNCPOOL_ERR_PARTIAL);
    pool.run(Job::transaction([
        create_insert(3),
        sql!("CALL insert_row()"),
        create_insert(4),
    ]))
    .expect_ok();
    assert_eq!(db.query_rows::<i32>("SELECT id FROM t"), [3, 4, 5]);
}

const PROCEDURES: &str = "
    CREATE TABLE t (id INT PRIMARY KEY);
    CREATE PROCEDURE roll_back() ROLLBACK;
    CREATE PROCEDURE restart_transaction() BEGIN ROLLBACK; START TRANSACTION; END;
    CREATE PROCEDURE roll_back_to_savepoint() ROLLBACK TO user_savepoint;
    CREATE PROCEDURE start_transaction() START TRANSACTION;
    CREATE PROCEDURE commit_transaction() COMMIT;
    CREATE PROCEDURE insert_row(n INT) INSERT INTO t VALUES (n);
    CREATE PROCEDURE commit_row(n INT) BEGIN START TRANSACTION; INSERT INTO t VALUES (n); COMMIT; END";

/// The statements of `text` are separated by ` | `.
fn parse_batch(text: &str) -> Job {
    Job::batch(text.split(" | ").map(|sql| sql!(sql)))
}

fn batch_stops_when_a_procedure_ends_its_transaction(mode: PipelineMode) {
    let db = Database::new(mode, PROCEDURES);
    let pool = db.open_pool("");
    for (start, procedure) in [
        ("BEGIN", "roll_back"),
        ("BEGIN", "restart_transaction"),
        ("SET autocommit = 0", "roll_back"),
    ] {
        let text = format!(
            "{start} | INSERT t VALUES (1) | CALL {procedure}() | INSERT t VALUES (2) | COMMIT"
        );
        let statuses = get_statuses(&pool.run(parse_batch(&text)));
        assert_eq!(statuses[1], ASYNCPOOL_ERR_UNKNOWN, "{text}");
        assert!(!statuses[2..].contains(&ASYNCPOOL_OK), "{text}");
        assert_eq!(db.count_rows("t"), 0, "{text}");
    }
}

fn batch_may_leave_transaction_control_to_procedures(mode: PipelineMode) {
    let db = Database::new(mode, PROCEDURES);
    let pool = db.open_pool("");
    for text in [
        "BEGIN | CALL commit_row(1) | COMMIT",
        "CALL start_transaction() | INSERT t VALUES (2) | CALL commit_transaction()",
        "BEGIN | INSERT t VALUES (3) | CALL insert_row(4) | COMMIT AND CHAIN | CALL insert_row(5) | COMMIT",
        "BEGIN | SAVEPOINT user_savepoint | DELETE FROM t | CALL roll_back_to_savepoint() | COMMIT",
        "SET autocommit = 0 | INSERT t VALUES (6) | INSERT t VALUES (ROW_COUNT() + 6) | CALL insert_row(8) | COMMIT",
        "BEGIN | CALL insert_row(9) | CREATE TABLE u (n INT) | CALL commit_row(10) | COMMIT",
    ] {
        let outcome = pool.run(parse_batch(text));
        assert!(outcome.is_ok(), "{text}: {outcome:?}");
    }
    assert_eq!(
        db.query_rows::<i32>("SELECT id FROM t"),
        Vec::from_iter(1..=10)
    );
}

fn committed_write_is_never_reported_as_rolled_back(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let chained = pool.run(Job::batch([
        sql!("BEGIN"),
        create_insert(1),
        sql!("COMMIT AND CHAIN"),
    ]));
    assert_eq!(get_statuses(&chained)[1], ASYNCPOOL_OK);
    let failing_ddl = sql!("CREATE TABLE t (n INT)");
    let implicit = pool.run(Job::batch([
        sql!("SET autocommit = 0"),
        create_insert(2),
        failing_ddl,
    ]));
    assert_eq!(get_statuses(&implicit)[1], ASYNCPOOL_ERR_UNKNOWN);
    assert_eq!(db.count_rows("t"), 2);
}

fn batch_stops_when_its_transaction_is_rolled_back(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    // InnoDB selects the transaction with fewer modified rows as the deadlock victim.
    let filler_rows: Vec<_> = (100..300).map(|id| format!("({id}, 0)")).collect();
    let mut lock_holder = db.acquire_lock(&format!(
        "INSERT INTO u VALUES {}; UPDATE u SET n = 9 WHERE id = 2",
        filler_rows.join(",")
    ));
    let update = |id| sql!(format!("UPDATE u SET n = 1 WHERE id = {id}"));
    pool.submit(Job::batch([
        sql!("BEGIN"),
        update(1),
        update(2),
        create_insert(1),
        sql!("COMMIT"),
    ]));
    db.wait_for_statement("UPDATE u SET n = 1 WHERE id = 2");
    execute(&mut lock_holder, "UPDATE u SET n = 9 WHERE id = 1");
    drop(lock_holder);
    let mut expected = [ASYNCPOOL_ERR_ROLLED_BACK; 5];
    expected[2] = ASYNCPOOL_ERR_SQL;
    assert_eq!(get_statuses(&pool.drain()[0]), expected);
    assert_eq!((db.count_rows("t"), db.count_rows("u WHERE n = 1")), (0, 0));
}

fn session_state_is_reset_after_each_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE get_constant(OUT n INT) SELECT 42 INTO n");
    let pool = db.open_pool("");
    pool.run(Job::batch([
        sql!("CALL get_constant(@n)"),
        sql!("SELECT @n"),
    ]))
    .expect_ok();
    let after_call = Job::batch([sql!("CALL answer(@m)"), sql!("SELECT @n IS NULL, @m")]);
    assert_eq!(
        pool.run(after_call).replies[1].sets[0].rows[0][0],
        Some(b"1".to_vec())
    );
}

/// COM_RESET_CONNECTION does not reset the role, so the pool must reconnect.
fn role_is_discarded_after_its_job(mode: PipelineMode) {
    let pool = Database::new(mode, "DO 0").open_pool("");
    let get_session_id = || pool.run(sql!("SELECT CONNECTION_ID()")).text().to_owned();
    let before = get_session_id();
    pool.run(Job::batch([sql!("SET ROLE NONE"), sql!("SELECT 1")]))
        .expect_ok();
    assert_ne!(get_session_id(), before);
}

fn default_database_can_be_dropped_and_recreated(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let name: String = db.query_value("SELECT DATABASE()");
    pool.submit_all([
        sql!(format!("DROP DATABASE `{name}`")),
        sql!(format!("CREATE DATABASE `{name}`")),
        sql!("CREATE TABLE t (id INT, n INT)"),
        create_insert(1),
    ]);
    expect_ok_in_order(&pool.drain(), 4);
}

fn locking_a_myisam_table_does_not_fail_other_jobs(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let replace = |id: usize| sql!("REPLACE INTO u VALUES (?, 7)", id);
    pool.run(Job::transaction([
        create_insert(9),
        sql!("REPLACE INTO u VALUES (3, 0)"),
    ]))
    .expect_ok();
    let locking = Job::transaction([
        sql!("SELECT * FROM myisam_table FOR UPDATE"),
        create_insert(1),
    ]);
    let outcomes = pool.run_batched([locking, replace(1), replace(2), replace(3)]);
    assert!(outcomes.iter().all(Outcome::is_ok), "{outcomes:?}");
    assert_eq!(db.count_rows("u WHERE n = 7"), 3);
}

fn slow_transaction_with_failed_merges_is_replayed_once(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("INSERT INTO t VALUES (1, 0), (2, 0)");
    let pool = db.open_pool("");
    let replaces = (1..=10).flat_map(|n: usize| {
        ["t", "u"].map(|table| {
            [1, 2 + n].map(|id| sql!(format!("REPLACE INTO {table} VALUES ({id}, {n})")))
        })
    });
    pool.run(Job::transaction(
        [sql!("DO SLEEP(1.05)")]
            .into_iter()
            .chain(replaces.flatten()),
    ))
    .expect_ok();
    assert_eq!(pool.stats().replays, 1);
}

fn lock_wait_timeout_is_not_repeated_for_each_statement(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("init_sql=SET%20innodb_lock_wait_timeout%3D1");
    let _lock_holder = db.acquire_lock("UPDATE u SET n = 9 WHERE id = 2");
    let blocked = (0..20).map(|_| sql!("UPDATE u SET n = 1 WHERE id = 2"));
    // Twenty lock waits of 1 s would exceed the job's timeout.
    pool.run(Job::transaction([create_insert(1)].into_iter().chain(blocked)).timeout_ms(10_000))
        .expect_errno(1205);
    pool.run(create_insert(1)).expect_ok();
}

fn signal_message_is_not_logged(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE raise_error(x TEXT) SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 1000, MESSAGE_TEXT = x");
    let pool = db.open_pool("");
    pool.fire_and_forget(&sql!("CALL raise_error(?)", "secret"))
        .unwrap();
    pool.run(sql!("SELECT 1")).expect_ok();
    let log = format!("{:?}", pool.take_log());
    assert!(
        log.contains("a stored program raised") && !log.contains("secret"),
        "{log}"
    );
}

#[test]
fn removed_failure_callback_is_not_called() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    let pool = db.open_pool("");
    pool.fire_and_forget(&sql!("SELECT * FROM missing"))
        .unwrap();
    // The worker queues the first job's failure report before it starts this job.
    pool.fire_and_forget(&create_insert(1)).unwrap();
    wait_until("the second job has committed", || db.count_rows("t") == 1);
    pool.remove_failure_callback();
    pool.poll();
    assert!(pool.take_failure_reports().is_empty());
}

/// MariaDB rejects savepoints in a transaction that has accessed an Aria table.
fn procedure_can_be_called_after_reading_an_aria_table(mode: PipelineMode) {
    let engine = if Server::shared().is_mysql {
        "MyISAM"
    } else {
        "Aria"
    };
    let db = Database::new(
        mode,
        &format!(
            "CREATE TABLE price (n INT) ENGINE={engine}; INSERT INTO price VALUES (5);
         CREATE TABLE paid (n INT);
         CREATE PROCEDURE pay() INSERT INTO paid VALUES (1);
         CREATE PROCEDURE roll_back() ROLLBACK"
        ),
    );
    let pool = db.open_pool("");
    let run_between_inserts = |call: &str| {
        let debit = || sql!("INSERT INTO paid SELECT n FROM price");
        pool.run(Job::transaction([debit(), sql!(call), debit()]))
    };
    run_between_inserts("CALL pay()").expect_ok();
    assert!(!run_between_inserts("CALL roll_back()").is_ok());
    assert_eq!(db.count_rows("paid"), 3);
}

/// MySQL's session tracker stops reporting a transaction that creates a temporary table.
fn detects_open_transaction_after_temporary_table(mode: PipelineMode) {
    let db = Database::new(mode, "
        CREATE TABLE t (id INT PRIMARY KEY, n INT);
        CREATE PROCEDURE use_temporary_table() BEGIN CREATE TEMPORARY TABLE x (n INT); DROP TEMPORARY TABLE x; END");
    let pool = db.open_pool("");
    let left_open = [
        sql!("BEGIN"),
        create_insert(1),
        sql!("CALL use_temporary_table()"),
        create_insert(2),
    ];
    assert!(!pool.run(Job::batch(left_open)).is_ok());
    assert_eq!(db.count_rows("t"), 0);
    pool.run(Job::transaction([
        create_insert(3),
        sql!("CALL use_temporary_table()"),
        create_insert(4),
    ]))
    .expect_ok();
    assert_eq!(db.count_rows("t"), 2);
}

fn detects_transaction_restart_inside_a_procedure(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "
        CREATE TABLE t (id INT PRIMARY KEY, n INT);
        CREATE PROCEDURE restart_transaction() BEGIN ROLLBACK; START TRANSACTION; END;
        CREATE PROCEDURE roll_back_to_savepoint() ROLLBACK TO user_savepoint",
    );
    let pool = db.open_pool("");
    pool.run(Job::transaction([
        create_insert(1),
        sql!("CALL restart_transaction()"),
        create_insert(2),
    ]))
    .expect_status(ASYNCPOOL_ERR_PARTIAL);
    pool.run(Job::transaction([
        create_insert(3),
        sql!("SAVEPOINT user_savepoint"),
        create_insert(4),
        sql!("CALL roll_back_to_savepoint()"),
    ]))
    .expect_ok();
    assert_eq!(db.query_rows::<i32>("SELECT id FROM t"), [3]);
    // An implicit commit that is evident from the SQL text is not attributed to a later statement.
    pool.run(Job::transaction([
        sql!("TRUNCATE t"),
        sql!("DO @a := 1"),
        create_insert(5),
    ]))
    .expect_ok();
}

/// Some proxies do not support session_track_transaction_info.
fn detects_open_transaction_without_session_tracking(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute(
        "CREATE PROCEDURE leave_open() BEGIN START TRANSACTION; INSERT INTO t VALUES (9, 0); END",
    );
    let proxy = FaultProxy::start(db.server.port);
    proxy.set_filter(|_, bytes| {
        let name = memchr::memmem::find(bytes, b"session_track_transaction_info")?;
        bytes[name] = b'x';
        Some((0, Fault::Pass))
    });
    let pool = db.open_pool_at(&[proxy.port], "");
    for first_statement in ["BEGIN", "SET autocommit = 0", "CALL leave_open()"] {
        let outcome = pool.run(Job::batch([sql!(first_statement), create_insert(1)]));
        assert_eq!(
            get_statuses(&outcome)[1],
            ASYNCPOOL_ERR_ROLLED_BACK,
            "{first_statement}"
        );
    }
    pool.run(Job::batch([sql!("SET @a = 1"), create_insert(2)]))
        .expect_ok();
    assert_eq!(db.query_rows::<i32>("SELECT id FROM t"), [2]);
    assert!(proxy.fault_count() > 0);
}
