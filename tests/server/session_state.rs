//! Session state does not outlast its job, and no job succeeds by assuming that it does.

use crate::support::*;

for_each_pipeline_mode!(
    rejects_jobs_that_depend_on_discarded_state,
    accepts_self_contained_use_of_state,
    lock_leaked_by_a_stored_program_fails_its_job,
    lock_leaked_by_a_failed_job_is_released,
    variable_of_an_earlier_stored_program_is_not_returned,
);

const SCHEMA: &str = "
    CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT);
    INSERT INTO t VALUES (1, 10), (2, 20);
    CREATE PROCEDURE get_answer(OUT n INT) SET n = 42";

fn make_batch(statements: &[&str]) -> Job {
    Job::batch(statements.iter().map(|sql| sql!(*sql)))
}

/// Returns the first cell of the last statement's result.
#[track_caller]
fn get_last_value(outcome: &Outcome) -> String {
    outcome.expect_ok();
    let cell = &outcome.replies.last().unwrap().sets[0].rows[0][0];
    String::from_utf8(cell.clone().expect("SQL NULL")).unwrap()
}

fn rejects_jobs_that_depend_on_discarded_state(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE load_gold() SELECT 7 INTO @gold");
    db.execute("CREATE TRIGGER g AFTER DELETE ON t FOR EACH ROW SET @gold = 1");
    let pool = db.open_pool("init_sql=SET%20@other%3D1");
    pool.run(sql!("DELETE FROM t WHERE id = 2")).expect_ok();
    pool.run(sql!("CALL load_gold()")).expect_ok();
    for sql in [
        "UPDATE t SET v = @gold + 5",
        "CREATE TEMPORARY TABLE t (id INT)",
        "SELECT v INTO @gold FROM t WHERE id = 1",
        "CALL get_answer(@gold)",
        "SELECT GET_LOCK('world', 0)",
        "SELECT RELEASE_LOCK('world')",
        "/*!40101 SET SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */",
        "ROLLBACK",
        "FLUSH TABLES t WITH READ LOCK",
    ] {
        for outcome in [pool.run(sql!(sql)), pool.run_blocking(sql!(sql)).unwrap()] {
            outcome.expect_status(ASYNCPOOL_ERR_ARGUMENT);
            assert!(outcome.message.contains("checked-out connection"), "{sql}");
        }
    }
    assert_eq!(db.query_rows::<i32>("SELECT v FROM t"), [10]);
}

fn accepts_self_contained_use_of_state(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let lock = "CONCAT(DATABASE(), 'lock')";
    let cases: [(&[&str], &str); 6] = [
        (
            &["SELECT MAX(n) = 2 FROM (SELECT @n := @n + 1 n FROM t, (SELECT @n := 0) i) r"],
            "1",
        ),
        (&["CALL get_answer(@n)", "SELECT @n"], "42"),
        (&["SET @`a b` = 'x'", "SELECT @'a b'"], "x"),
        (
            &["CREATE TEMPORARY TABLE t (v INT)", "SELECT COUNT(*) FROM t"],
            "0",
        ),
        (
            &[
                "BEGIN",
                "DELETE FROM t",
                "ROLLBACK",
                "SELECT COUNT(*) FROM t",
            ],
            "2",
        ),
        (
            &[
                &format!("DO GET_LOCK({lock}, 0)"),
                &format!("SELECT RELEASE_LOCK({lock})"),
            ],
            "1",
        ),
    ];
    for (statements, expected) in cases {
        assert_eq!(get_last_value(&pool.run(make_batch(statements))), expected);
    }
    pool.run(sql!("COMMIT")).expect_ok();

    for sql in ["SET @a = 1", "ROLLBACK", "SELECT @unassigned"] {
        pool.run_checked_out(sql!(sql)).expect_ok();
    }
}

fn lock_leaked_by_a_stored_program_fails_its_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE acquire() DO GET_LOCK(DATABASE(), 0)");
    db.execute("CREATE FUNCTION try_acquire() RETURNS INT NO SQL RETURN GET_LOCK(DATABASE(), 0)");
    let pool = db.open_pool("");
    for job in [
        sql!("CALL acquire()"),
        sql!("SELECT try_acquire()"),
        Job::transaction([sql!("CALL acquire()"), sql!("DELETE FROM t")]),
    ] {
        pool.run(job).expect_status(ASYNCPOOL_ERR_PARTIAL);
        assert!(db.query_value::<bool>("SELECT IS_FREE_LOCK(DATABASE())"));
    }
    let balanced = make_batch(&["CALL acquire()", "SELECT RELEASE_LOCK(DATABASE())"]);
    assert_eq!(get_last_value(&pool.run(balanced)), "1");
}

fn lock_leaked_by_a_failed_job_is_released(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE FUNCTION try_acquire() RETURNS INT NO SQL RETURN GET_LOCK(DATABASE(), 0)");
    db.execute("CREATE PROCEDURE do_nothing() DO 0");
    let pool = db.open_pool("");
    let failing_job = make_batch(&["SELECT try_acquire()", "INSERT INTO t VALUES (1, 0)"]);
    pool.run(failing_job).expect_status(ASYNCPOOL_ERR_SQL);
    assert!(db.query_value::<bool>("SELECT IS_FREE_LOCK(DATABASE())"));
    pool.run(sql!("CALL do_nothing()")).expect_ok();
}

#[test]
fn call_takes_one_round_trip() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    db.execute("CREATE PROCEDURE increment() UPDATE t SET v = v + 1");
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(sql!("CALL increment()")).expect_ok();
    // Counts the writes to the socket that contain the lock check or a session reset, but no CALL.
    proxy.set_filter(|_, bytes| {
        let contains = |text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
        let is_extra_request = contains("SELECT RELEASE_ALL_LOCKS") || contains("SET NAMES");
        (is_extra_request && !contains("CALL")).then_some((0, Fault::Pass))
    });
    pool.run(sql!("CALL increment()")).expect_ok();
    assert_eq!(proxy.fault_count(), 0);
}

fn variable_of_an_earlier_stored_program_is_not_returned(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE TRIGGER g AFTER DELETE ON t FOR EACH ROW SET @gold = OLD.v");
    db.execute("CREATE PROCEDURE load_gold(i INT) SELECT v INTO @gold FROM t WHERE id = i");
    db.execute("CREATE PROCEDURE set_up() SET @tenant = 'a'");
    let pool = db.open_pool("init_sql=CALL%20set_up()");
    let load = |id: i32, expression: &str| {
        let statements = [
            format!("CALL load_gold({id})"),
            format!("SELECT {expression}"),
        ];
        get_last_value(&pool.run(Job::batch(statements.map(|sql| sql!(sql)))))
    };
    assert_eq!(load(1, "@gold"), "10");
    assert_eq!(load(99, "@gold IS NULL"), "1");
    pool.run(sql!("DELETE FROM t WHERE id = 2")).expect_ok();
    assert_eq!(load(99, "@gold IS NULL"), "1");
    assert_eq!(load(99, "@tenant"), "a");
}

#[test]
fn every_job_sees_the_settings_of_a_new_connection() {
    let mut db = Database::create_on(Server::start(&[]), PipelineMode::Pipelined, SCHEMA);
    db.execute("CREATE TABLE audit (id SERIAL, session_id BIGINT UNIQUE)");
    db.execute("CREATE PROCEDURE set_up() SET time_zone = '+09:00', @tenant = 'a'");
    let privileged_db = db.clone();
    db.restrict_privileges("ALL");
    let open_pool = |db: &Database| db.open_pool("max_connections=1");
    let query_after_reset = |pool: &Pool, sql: &str| {
        pool.run(make_batch(&["SET @a = 1", "SELECT @a"]))
            .expect_ok();
        pool.run_checked_out(make_batch(&["SET @a = 1"]))
            .expect_ok();
        let value = pool.run(sql!(sql)).text().to_owned();
        assert_eq!(
            pool.run_checked_out(make_batch(&[sql])).text(),
            value,
            "{sql}"
        );
        value
    };

    let pool = open_pool(&db);
    db.execute("SET GLOBAL time_zone = '+01:00'");
    assert_eq!(query_after_reset(&pool, "SELECT @@time_zone"), "+01:00");

    db.execute("SET GLOBAL init_connect = 'CALL set_up(); INSERT INTO audit VALUES (NULL, CONNECTION_ID())'");
    for pool in [&pool, &open_pool(&db)] {
        assert_eq!(query_after_reset(pool, "SELECT @@time_zone"), "+09:00");
        assert_eq!(query_after_reset(pool, "SELECT @tenant"), "a");
        pool.run(sql!("SELECT @other"))
            .expect_status(ASYNCPOOL_ERR_ARGUMENT);
        // The id of the audit row must not replace that of the last job, also not a lost one.
        pool.run(sql!("INSERT INTO t VALUES (NULL, 0)")).expect_ok();
        pool.run(make_batch(&["SET @a = 1", "SELECT @a"]))
            .expect_ok();
        let last_id: String = db.query_value("SELECT MAX(id) FROM t");
        assert_eq!(pool.run(sql!("SELECT LAST_INSERT_ID()")).text(), last_id);
        assert_eq!(
            pool.run_checked_out(make_batch(&["SELECT LAST_INSERT_ID()"]))
                .text(),
            "0"
        );
    }

    // The server does not run init_connect for an administrator.
    let privileged_pool = open_pool(&privileged_db);
    assert_eq!(
        query_after_reset(&privileged_pool, "SELECT @@time_zone"),
        "+01:00"
    );
    privileged_pool
        .run(sql!("SELECT @tenant"))
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);

    db.execute("SET GLOBAL init_connect = ''");
    assert_eq!(query_after_reset(&pool, "SELECT @@time_zone"), "+01:00");
    pool.run(sql!("SELECT @tenant"))
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);

    if !db.server.is_mysql {
        db.execute(&format!(
            "ALTER USER {} WITH MAX_STATEMENT_TIME 30",
            db.name
        ));
        assert_eq!(
            query_after_reset(&open_pool(&db), "SELECT @@max_statement_time = 30"),
            "1"
        );
    }
}
