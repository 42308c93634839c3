//! A write takes effect exactly once and atomically, at whichever point its connection is lost.

use std::iter;

use crate::support::*;

for_each_pipeline_mode!(
    increment_commits_once,
    transfer_commits_atomically,
    blocking_write_commits_once,
    connection_closed_while_idle_fails_no_job,
    transfers_survive_disconnects_during_reconnects,
    increments_survive_lost_replies,
    mixed_batch_survives_a_disconnect_at_any_offset,
    delayed_write_of_a_lost_connection_cannot_overwrite_a_later_one,
    in_doubt_commit_is_unknown_without_the_marker,
    non_transactional_job_is_never_retried,
    read_is_retried,
    killed_statement_is_not_applied_twice,
    job_that_always_loses_its_connection_fails_no_other_job,
    read_of_a_view_with_side_effects_is_not_retried,
    write_from_a_view_with_side_effects_is_not_replayed,
);

const SCHEMA: &str = "
    CREATE TABLE account (id INT PRIMARY KEY, gold INT NOT NULL);
    INSERT INTO account VALUES (1, 0), (2, 0);
    CREATE TABLE journal (id INT AUTO_INCREMENT PRIMARY KEY, note VARCHAR(20) UNIQUE);
    CREATE TABLE myisam_table (note VARCHAR(20)) ENGINE=MyISAM;
    CREATE PROCEDURE reward() UPDATE account SET gold = gold + 100 WHERE id = 1";

fn create_increment() -> Job {
    sql!("UPDATE account SET gold = gold + 100 WHERE id = 1")
}

fn create_transfer() -> Job {
    Job::transaction([
        sql!("UPDATE account SET gold = gold - 50 WHERE id = 1"),
        sql!("UPDATE account SET gold = gold + 50 WHERE id = 2"),
    ])
}

fn query_gold(db: &Database) -> Vec<i64> {
    db.query_rows("SELECT gold FROM account ORDER BY id")
}

/// Returns each kind of connection loss at each of `trigger_texts`.
fn list_faults(trigger_texts: &'static [&'static str]) -> impl Iterator<Item = (Trigger, Fault)> {
    let faults = [
        Fault::Disconnect,
        Fault::DropReply,
        Fault::DeliverAfterDisconnect(ms(100)),
        Fault::Stall,
    ];
    trigger_texts
        .iter()
        .flat_map(move |text| faults.map(|fault| (Trigger::Request(text), fault)))
}

/// Calls `run` once without a fault and once per fault. Each call must change the gold by `change`.
fn expect_single_commit(
    mode: PipelineMode,
    trigger_texts: &'static [&'static str],
    change: [i64; 2],
    run: impl Fn(&Pool) -> Outcome,
) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("stall_timeout=300ms&checkout_timeout=40s");
    run(&pool).expect_ok();
    for (run_count, (trigger, fault)) in iter::zip(1.., list_faults(trigger_texts)) {
        proxy.schedule_fault(trigger, fault);
        assert_eq!(
            run(&pool).expect_ok().affected_rows,
            1,
            "{trigger:?} {fault:?}"
        );
        assert_eq!(proxy.fault_count(), run_count);
        assert_eq!(
            query_gold(&db),
            change.map(|amount| amount * (run_count as i64 + 1)),
            "{trigger:?} {fault:?}"
        );
    }
    assert!(pool.stats().settled > 0);
}

fn increment_commits_once(mode: PipelineMode) {
    expect_single_commit(mode, &["UPDATE account", "COMMIT"], [100, 0], |pool| {
        pool.run(create_increment())
    });
}

fn transfer_commits_atomically(mode: PipelineMode) {
    expect_single_commit(mode, &["gold + 50", "COMMIT"], [-50, 50], |pool| {
        pool.run(create_transfer())
    });
}

fn blocking_write_commits_once(mode: PipelineMode) {
    let run = |pool: &Pool| pool.run_blocking(create_increment()).unwrap();
    expect_single_commit(mode, &["UPDATE account", "COMMIT"], [100, 0], run);
}

/// Even a job that is never retried succeeds, because it is not sent on the closed connection.
fn connection_closed_while_idle_fails_no_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    for job in [create_increment(), sql!("CALL reward()")] {
        db.kill_sessions();
        pool.run(job.clone()).expect_ok();
        pool.run_blocking(job).unwrap().expect_ok();
    }
    assert_eq!(query_gold(&db), [400, 0]);
}

/// Runs `job` 2,000 times, in 50 rounds that each have the faults set by `schedule_fault`.
fn run_in_rounds(
    mode: PipelineMode,
    job: &Job,
    mut schedule_fault: impl FnMut(&FaultProxy),
) -> Vec<i64> {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    for _ in 0..50 {
        schedule_fault(&proxy);
        pool.submit_all(iter::repeat_n(job.clone(), 40));
        expect_ok_in_order(&pool.drain(), 40);
    }
    assert!(proxy.fault_count() >= 50);
    query_gold(&db)
}

fn transfers_survive_disconnects_during_reconnects(mode: PipelineMode) {
    let mut random = fastrand::Rng::with_seed(get_seed());
    let gold = run_in_rounds(mode, &create_transfer(), |proxy| {
        let during_jobs = Trigger::Byte(Direction::Request, random.usize(..4000));
        let during_reconnect = Trigger::Byte(Direction::Reply, random.usize(..1500));
        proxy.schedule_faults([
            (during_jobs, Fault::Disconnect),
            (during_reconnect, Fault::Disconnect),
        ]);
    });
    assert_eq!(gold, [-100_000, 100_000]);
}

fn increments_survive_lost_replies(mode: PipelineMode) {
    let drop_commit_reply =
        |proxy: &FaultProxy| proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
    assert_eq!(
        run_in_rounds(mode, &create_increment(), drop_commit_reply),
        [200_000, 0]
    );
}

/// Injects a disconnect at successive offsets of a batch that includes reads and failing jobs.
fn mixed_batch_survives_a_disconnect_at_any_offset(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    let create_insert = |text: &str| sql!("INSERT INTO journal (note) VALUES (?)", text);
    let jobs = [
        sql!("DO SLEEP(0.005)"),
        create_insert("a"),
        create_insert("b"),
        create_insert("a"),
        create_transfer(),
        sql!("SELECT gold FROM account WHERE id = ?", 2),
        Job::transaction([create_increment(), create_insert("b")]),
        Job::batch([create_increment(), create_insert("a"), create_insert("c")]),
    ];
    let sweeps = [
        (Direction::Request, Fault::Disconnect, 59),
        (Direction::Request, Fault::DropReply, 59),
        (Direction::Reply, Fault::Disconnect, 43),
    ];
    for (direction, fault, step) in sweeps {
        for offset in (0..).step_by(step) {
            db.execute("DELETE FROM journal; UPDATE account SET gold = 0");
            let faults_before = proxy.fault_count();
            proxy.schedule_fault(Trigger::Byte(direction, offset), fault);
            pool.submit_all(jobs.clone());
            let outcomes = pool.drain();
            proxy.clear_filter();

            let context = format!("{direction:?} {offset} {fault:?}: {outcomes:?}");
            let error_numbers: Vec<_> = outcomes[1..].iter().map(|outcome| outcome.errno).collect();
            assert_eq!(error_numbers, [0, 0, 1062, 0, 0, 1062, 1062], "{context}");
            assert_eq!(outcomes[5].text(), "50", "{context}");
            assert_eq!(query_gold(&db), [50, 50], "{context}");
            let ids = [
                outcomes[1].expect_ok(),
                outcomes[2].expect_ok(),
                &outcomes[7].replies[2],
            ];
            let stored: Vec<u64> = db.query_rows("SELECT id FROM journal ORDER BY note");
            assert_eq!(stored, ids.map(|reply| reply.insert_id), "{context}");
            if proxy.fault_count() == faults_before {
                assert!(offset > 0);
                break;
            }
        }
    }
}

fn delayed_write_of_a_lost_connection_cannot_overwrite_a_later_one(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("INSERT INTO myisam_table VALUES ('')");
    let (proxy, pool) = db.open_proxied_pool("");
    let old_sessions = db.find_sessions("%");
    proxy.schedule_fault(
        Trigger::Request("'old'"),
        Fault::DeliverAfterDisconnect(ms(500)),
    );
    pool.run(sql!("UPDATE myisam_table SET note = 'old'"))
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
    pool.run(sql!("UPDATE myisam_table SET note = 'new'"))
        .expect_ok();
    wait_until("the old session has ended", || {
        let sessions = db.find_sessions("%");
        old_sessions.iter().any(|id| !sessions.contains(id))
    });
    assert_eq!(
        db.query_value::<String>("SELECT note FROM myisam_table"),
        "new"
    );
}

fn in_doubt_commit_is_unknown_without_the_marker(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("marker=off");
    proxy.schedule_fault(Trigger::Request("gold + 50"), Fault::DropReply);
    pool.run(create_transfer()).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Disconnect);
    pool.run(create_transfer())
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
    pool.run(create_transfer()).expect_ok();
    assert_eq!(query_gold(&db), [-100, 100]);
    assert_eq!(pool.stats().jobs_unknown, 1);
    assert!(
        db.query_rows::<String>("SHOW TABLES LIKE 'asyncpool%'")
            .is_empty()
    );
}

fn non_transactional_job_is_never_retried(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    let myisam_write = sql!("INSERT INTO myisam_table VALUES ('once')");
    let jobs = [
        ("reward", sql!("CALL reward()")),
        ("once", myisam_write.clone()),
        (
            "gold + 100",
            Job::transaction([myisam_write, create_increment()]),
        ),
        ("new_table", sql!("CREATE TABLE new_table (id INT)")),
    ];
    for (text, job) in jobs {
        let mut send_count = 0;
        // Count the requests, because a statement whose reply is dropped may be killed before it
        // ends.
        proxy.set_filter(move |direction, bytes| {
            let offset = memchr::memmem::find(bytes, text.as_bytes())?;
            send_count += usize::from(direction == Direction::Request);
            (send_count == 1).then_some((offset, Fault::DropReply))
        });
        let next_job = sql!("INSERT INTO journal (note) VALUES (?)", text);
        let outcomes = pool.run_batched([job.clone(), next_job]);
        outcomes[0].expect_status(ASYNCPOOL_ERR_UNKNOWN);
        assert_eq!(outcomes[0].failed_job, Some(job));
        outcomes[1].expect_ok();
    }
    assert!(query_gold(&db)[0] <= 100);
    assert!(db.count_rows("myisam_table") <= 2);
}

fn read_is_retried(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    let read = sql!("SELECT CONCAT('row', id) FROM account ORDER BY id");
    let expected = pool.run(read.clone());
    for job in [read.clone(), read.binary()] {
        proxy.schedule_fault(Trigger::Reply("row2"), Fault::Disconnect);
        for outcome in pool.run_batched([job.clone(), job.clone()]) {
            assert_eq!(
                outcome.expect_ok().sets[0].rows,
                expected.expect_ok().sets[0].rows
            );
        }
        proxy.schedule_fault(Trigger::Reply("row2"), Fault::Disconnect);
        assert_eq!(
            pool.run_blocking(job).unwrap().expect_ok().sets[0]
                .rows
                .len(),
            2
        );
    }
    assert_eq!(proxy.fault_count(), 4);
}

fn killed_statement_is_not_applied_twice(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    for (round, kill) in iter::zip(1.., ["KILL CONNECTION", "KILL QUERY"]) {
        let lock = db.acquire_lock("SELECT * FROM account WHERE id = 2 FOR UPDATE");
        pool.block_worker();
        pool.submit_all([create_increment(), create_transfer(), create_increment()]);
        let session = db.wait_for_statement("%gold + 50%");
        db.execute(&format!("{kill} {session}"));
        drop(lock);

        let outcomes = pool.drain();
        outcomes[0].expect_ok();
        outcomes[2].expect_ok();
        // Only KILL QUERY may fail the transfer, which is then rolled back completely.
        let transfer_count = round - i64::from(kill == "KILL QUERY" && outcomes[1].errno == 1317);
        assert_eq!(
            query_gold(&db),
            [200 * round - 50 * transfer_count, 50 * transfer_count]
        );
    }
}

/// On a server of its own, where no other test's KILL coincides with the disconnects.
fn job_that_always_loses_its_connection_fails_no_other_job(mode: PipelineMode) {
    if !process::is_child() {
        // The delays between the 25 attempts would add up to 25 s.
        return process::expect_child_to_pass(&[
            "env",
            "ASYNCPOOL_DISABLE_SAFEGUARD=reconnect_backoff",
        ]);
    }
    let db = Database::create_on(Server::start(&[]), mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    proxy.schedule_faults(iter::repeat((
        Trigger::Request("poison"),
        Fault::Disconnect,
    )));
    let poison = sql!("INSERT INTO journal (note) VALUES ('poison')");
    let outcomes = pool.run_batched([create_increment(), poison, create_increment()]);
    outcomes[0].expect_ok();
    outcomes[1].expect_status(ASYNCPOOL_ERR_CONNECTION);
    outcomes[2].expect_ok();
    assert_eq!(
        (query_gold(&db), db.count_rows("journal")),
        (vec![200, 0], 0)
    );
}

fn read_of_a_view_with_side_effects_is_not_retried(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute(
        "CREATE FUNCTION draw() RETURNS TEXT DETERMINISTIC MODIFIES SQL DATA
         BEGIN CALL reward(); RETURN 'drawn'; END;
         CREATE VIEW lottery AS SELECT draw() AS prize",
    );
    let (proxy, pool) = db.open_proxied_pool("");
    for (run_count, read) in [(1, "SELECT draw()"), (2, "SELECT prize FROM lottery")] {
        proxy.schedule_fault(Trigger::Reply("drawn"), Fault::Disconnect);
        pool.run(sql!(read));
        assert_eq!(query_gold(&db), [100 * run_count, 0], "{read}");
    }
}

fn write_from_a_view_with_side_effects_is_not_replayed(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE TABLE draws (n INT) ENGINE=MyISAM;
         CREATE TABLE prizes (n INT);
         CREATE FUNCTION draw() RETURNS INT DETERMINISTIC MODIFIES SQL DATA
         BEGIN INSERT INTO draws VALUES (1); RETURN 1; END;
         CREATE VIEW lottery AS SELECT draw() AS prize",
    );
    for source in [
        "lottery",
        "(SELECT 1) AS one, lottery",
        "(SELECT * FROM (lottery)) AS nested",
    ] {
        let (proxy, pool) = db.open_proxied_pool("");
        // Only the reply to an INSERT of selected rows has this text.
        proxy.schedule_fault(Trigger::Reply("Records: 1"), Fault::Disconnect);
        pool.run(sql!(format!(
            "INSERT INTO prizes SELECT prize FROM {source}"
        )))
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
        assert_eq!(db.count_rows("draws"), 1, "{source}");
        db.execute("DELETE FROM draws");
    }
}
