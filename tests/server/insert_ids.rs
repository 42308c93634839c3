//! LAST_INSERT_ID() returns the correct value, or the job that reads it fails.

use crate::support::*;

for_each_pipeline_mode!(
    replay_does_not_change_last_insert_id,
    id_of_an_earlier_job_is_preserved_or_the_job_fails,
    job_can_set_last_insert_id,
    committed_id_is_restored_after_connection_loss,
    failed_parent_insert_invalidates_the_previous_id,
    checking_the_id_does_not_change_row_count,
    blocking_call_never_reads_the_id_of_another_call,
    parent_insert_that_expires_in_the_queue_invalidates_the_previous_id,
    failure_before_the_parent_insert_does_not_invalidate_its_id,
    transaction_check_around_a_call_does_not_change_row_count,
    resetting_the_id_respects_the_job_timeout,
);

fn replay_does_not_change_last_insert_id(mode: PipelineMode) {
    let schema = "
        CREATE TABLE mail (id SERIAL);
        CREATE TABLE item (id SERIAL);
        CREATE TABLE log (id SERIAL) AUTO_INCREMENT = 9000;
        CREATE TABLE mail_reference (mail INT UNIQUE)";
    let db = Database::new(mode, schema);
    let pool = db.open_pool("");
    for item in [
        "INSERT item VALUES (70)",
        "INSERT item VALUES (71)",
        "INSERT IGNORE item VALUES (71)",
    ] {
        let outcomes = pool.run_batched([
            sql!("INSERT mail VALUES (NULL)"),
            sql!("SELECT 1"),
            Job::transaction([
                sql!(item),
                sql!("INSERT mail_reference VALUES (LAST_INSERT_ID())"),
            ]),
            sql!("INSERT log VALUES (NULL)"),
            Job::transaction([sql!("INSERT mail_reference VALUES (1)")]),
        ]);
        outcomes[4].expect_errno(1062);
    }
    assert_eq!(
        db.query_rows::<i32>("SELECT mail FROM mail_reference ORDER BY 1"),
        [1, 2, 3]
    );
}

fn id_of_an_earlier_job_is_preserved_or_the_job_fails(mode: PipelineMode) {
    let schema = "CREATE TABLE t (id SERIAL, n INT UNIQUE); CREATE TABLE child (parent INT)";
    let db = Database::new(mode, schema);
    let pool = db.open_pool("");
    let parent = |n: usize| sql!("INSERT INTO t (n) VALUES (?)", n);
    let child = sql!("INSERT INTO child VALUES (LAST_INSERT_ID())");

    // The user variable makes the pool reset the session.
    let jobs = [
        sql!("SELECT LAST_INSERT_ID(41)"),
        sql!("SELECT @a := 1, @a"),
        child.clone(),
    ];
    expect_ok_in_order(&pool.run_batched(jobs), 3);
    pool.run(parent(1)).expect_ok();
    pool.run(parent(1)).expect_errno(1062);
    pool.run(child.clone()).expect_ok();

    db.kill_sessions();
    pool.run(sql!("INSERT INTO t VALUES (70, 70)")).expect_ok();
    pool.run(child.clone()).expect_ok();
    let explicit = sql!("INSERT INTO t SET id = 71");
    pool.run(Job::transaction([explicit, child.clone()]))
        .expect_ok();

    // The statement after the failure is never sent, so it generates no id.
    let second_id = pool.run(parent(2)).expect_ok().insert_id;
    pool.run(Job::transaction([parent(1), parent(3)]))
        .expect_errno(1062);
    pool.run(child.clone()).expect_ok();
    pool.run(Job::transaction([parent(3), parent(1)]))
        .expect_errno(1062);
    pool.run(child.clone())
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);
    let last_id = pool.run(parent(4)).expect_ok().insert_id;
    pool.run(child).expect_ok();
    assert_eq!(
        db.query_rows::<u64>("SELECT parent FROM child ORDER BY 1"),
        [1, 1, 1, 41, second_id, last_id]
    );
}

fn job_can_set_last_insert_id(mode: PipelineMode) {
    let schema = "
        CREATE TABLE counter (n INT); INSERT INTO counter VALUES (41);
        CREATE TABLE t (id SERIAL, n INT) AUTO_INCREMENT = 7; CREATE VIEW v AS SELECT * FROM t";
    let db = Database::new(mode, schema);
    let pool = db.open_pool("");
    for (first, id) in [
        ("UPDATE counter SET n = LAST_INSERT_ID(n + 1)", "42"),
        ("INSERT INTO v (n) VALUES (0)", "7"),
    ] {
        let job = Job::transaction([sql!(first), sql!("SELECT LAST_INSERT_ID()")]);
        let outcome = pool.run_blocking(job).unwrap();
        outcome.expect_ok();
        assert_eq!(outcome.replies[1].sets[0].rows, [[Some(id.into())]]);
    }
}

const MAIL_SCHEMA: &str = "
    CREATE TABLE mail (id SERIAL, topic INT UNIQUE);
    CREATE TABLE item (mail INT, row_total INT);
    CREATE TABLE triggered (n INT);
    CREATE PROCEDURE attach() INSERT INTO item (mail) VALUES (LAST_INSERT_ID());
    CREATE PROCEDURE raise_error() SIGNAL SQLSTATE '45000';
    CREATE TRIGGER attach_item AFTER INSERT ON triggered FOR EACH ROW
        INSERT INTO item (mail) VALUES (LAST_INSERT_ID())";

fn create_mail_insert(topic: usize) -> Job {
    sql!("INSERT INTO mail (topic) VALUES (?)", topic)
}

fn create_item_insert() -> Job {
    sql!("INSERT INTO item (mail) VALUES (LAST_INSERT_ID())")
}

fn committed_id_is_restored_after_connection_loss(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_mail_insert(0)).expect_ok();
    let mut ids = Vec::new();
    for child in [
        create_item_insert(),
        sql!("CALL attach()"),
        sql!("INSERT INTO triggered VALUES (1)"),
    ] {
        proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
        ids.push(
            pool.run(create_mail_insert(ids.len() + 1))
                .expect_ok()
                .insert_id,
        );
        pool.run(child.clone()).expect_ok();

        ids.push(
            pool.run(create_mail_insert(ids.len() + 1))
                .expect_ok()
                .insert_id,
        );
        db.kill_sessions();
        pool.run(child).expect_ok();
    }
    assert_eq!(
        db.query_rows::<u64>("SELECT mail FROM item ORDER BY 1"),
        ids
    );
}

fn failed_parent_insert_invalidates_the_previous_id(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let pool = db.open_pool("");
    pool.run(create_mail_insert(1)).expect_ok();
    pool.run(Job::transaction([
        create_mail_insert(2),
        sql!("CALL raise_error()"),
    ]))
    .expect_errno(1644);
    pool.run(create_item_insert())
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);

    pool.run(create_mail_insert(3)).expect_ok();
    pool.run(Job::batch([sql!("BEGIN"), create_mail_insert(4)]))
        .expect_status(ASYNCPOOL_ERR_ROLLED_BACK);
    pool.run(create_item_insert())
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);

    pool.run(create_mail_insert(5)).expect_ok();
    let lock = db.acquire_lock("INSERT INTO mail (topic) VALUES (6)");
    pool.run(create_mail_insert(6).timeout_ms(300))
        .expect_status(ASYNCPOOL_ERR_TIMEOUT);
    drop(lock);
    pool.run(create_item_insert())
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);
    assert_eq!(db.count_rows("item"), 0);
}

fn checking_the_id_does_not_change_row_count(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let pool = db.open_pool("");
    let row_count_insert = sql!("INSERT INTO item VALUES (LAST_INSERT_ID(), ROW_COUNT())");
    pool.run(Job::transaction([
        create_mail_insert(1),
        row_count_insert.clone(),
    ]))
    .expect_ok();
    pool.run(Job::transaction([
        create_mail_insert(50),
        create_mail_insert(1),
    ]))
    .expect_errno(1062);
    pool.run(Job::transaction([create_mail_insert(2), row_count_insert]))
        .expect_ok();
    let stored = "SELECT topic, row_total FROM item JOIN mail ON mail = id ORDER BY 1";
    assert_eq!(db.query_rows::<(i32, i32)>(stored), [(1, 1), (2, 1)]);
}

fn blocking_call_never_reads_the_id_of_another_call(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let pool = db.open_pool("");
    let send = |topic| {
        pool.run_blocking(Job::batch([
            create_mail_insert(topic),
            create_item_insert(),
        ]))
        .unwrap()
    };
    send(1).expect_ok();
    send(2).expect_ok();
    send(1).expect_errno(1062);
    assert_eq!(
        db.query_rows::<u64>("SELECT mail FROM item ORDER BY 1"),
        [0, 1, 2]
    );
}

fn parent_insert_that_expires_in_the_queue_invalidates_the_previous_id(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_mail_insert(1)).expect_ok();
    proxy.pause();
    proxy.disconnect_all();
    pool.submit(sql!("SELECT 1"));
    wait_until("the worker has dequeued the job", || {
        pool.stats().workers_idle == 0
    });
    pool.submit_all([create_mail_insert(2).timeout_ms(100), create_item_insert()]);
    wait_until("the parent insert times out", || pool.stats().timeouts == 1);
    proxy.resume();
    pool.drain()[2].expect_status(ASYNCPOOL_ERR_ARGUMENT);
}

fn failure_before_the_parent_insert_does_not_invalidate_its_id(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let pool = db.open_pool("");
    let outcomes = pool.run_batched([
        create_mail_insert(1),
        create_mail_insert(1),
        create_mail_insert(2),
    ]);
    db.kill_sessions();
    pool.run(sql!("SELECT 1")).expect_ok();
    pool.run(create_item_insert()).expect_ok();
    assert_eq!(
        db.query_rows::<u64>("SELECT mail FROM item"),
        [outcomes[2].expect_ok().insert_id]
    );
}

fn transaction_check_around_a_call_does_not_change_row_count(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    db.execute(
        "INSERT INTO mail (topic) VALUES (10), (20), (30);
         CREATE PROCEDURE update_topics() UPDATE mail SET topic = topic + 1;
         CREATE PROCEDURE record_count(n INT) INSERT INTO item (row_total) VALUES (n);
         CREATE PROCEDURE roll_back() ROLLBACK",
    );
    let pool = db.open_pool("");
    let update = "UPDATE mail SET topic = topic + 1";
    let record_count = "INSERT INTO item (row_total) VALUES (ROW_COUNT())";
    let run =
        |statements: &[&str]| pool.run(Job::transaction(statements.iter().map(|sql| sql!(*sql))));
    run(&[update, "CALL record_count(ROW_COUNT())"]).expect_ok();
    run(&[update, "DO @n := ROW_COUNT()", "CALL record_count(@n)"]).expect_ok();
    run(&["CALL update_topics()", record_count]).expect_ok();
    run(&[
        update,
        "GET DIAGNOSTICS @n = ROW_COUNT",
        "CALL record_count(@n)",
    ])
    .expect_ok();
    assert!(!run(&[update, "CALL roll_back()", record_count]).is_ok());
    assert_eq!(db.query_rows::<i32>("SELECT row_total FROM item"), [3; 4]);
}

fn resetting_the_id_respects_the_job_timeout(mode: PipelineMode) {
    let db = Database::new(mode, MAIL_SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("connect_timeout=1m");
    pool.run_blocking(Job::batch([create_mail_insert(1), create_item_insert()]))
        .unwrap()
        .expect_ok();
    proxy.set_filter(|_, _| Some((0, Fault::Stall)));
    let started = std::time::Instant::now();
    let outcome = pool
        .run_blocking(Job::batch([create_mail_insert(2), create_item_insert()]).timeout_ms(300));
    outcome.unwrap().expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert!(started.elapsed() < TEST_TIMEOUT);
    proxy.clear_filter();
    proxy.disconnect_all();
}
