//! Deadlocks and lost connections, and whether the transaction may restart after them.

use super::*;

for_each_pipeline_mode!(resolves_a_lost_commit);

fn resolves_a_lost_commit(mode: PipelineMode) {
    let database = Database::new(mode, SCHEMA);
    let (proxy, pool) = database.open_proxied_pool("");
    let transaction = begin_with_debit(&pool, 0);
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Disconnect);
    transaction.commit().expect_status(ASYNCPOOL_ERR_CONNECTION);
    assert_eq!(get_gold(&database), [100, 100]);

    assert!(transaction.restart());
    transaction.run(add_gold(1, -10)).expect_ok();
    proxy.schedule_fault(Trigger::AfterRequest("COMMIT"), Fault::DropReply);
    transaction.commit().expect_ok();
    assert!(!transaction.restart());
    assert_eq!(get_gold(&database), [90, 100]);
    assert_eq!((proxy.fault_count(), pool.stats().settled), (2, 2));
}

#[test]
fn resolves_the_lost_commit_of_a_write_behind_a_view() {
    let database = Database::new(Pipelined, SCHEMA);
    let (proxy, pool) = database.open_proxied_pool("");
    for sql in [
        "CREATE FUNCTION debit() RETURNS INT DETERMINISTIC
         BEGIN UPDATE player SET gold = gold - 10 WHERE id = 1; RETURN 1; END",
        "CREATE VIEW debited AS SELECT debit() AS is_done",
    ] {
        pool.run(sql!(sql)).expect_ok();
    }
    let transaction = pool.begin_transaction(0);
    transaction.run(sql!("SELECT * FROM debited")).expect_ok();
    proxy.schedule_fault(Trigger::AfterRequest("COMMIT"), Fault::DropReply);
    transaction.commit().expect_ok();
    assert_eq!(
        (proxy.fault_count(), get_gold(&database)),
        (1, vec![90, 100])
    );
}

#[test]
fn a_lost_commit_without_a_marker_is_unknown() {
    let database = Database::new(Pipelined, SCHEMA);
    let (proxy, pool) = database.open_proxied_pool("marker=off");
    let transaction = begin_with_debit(&pool, 0);
    proxy.schedule_fault(Trigger::AfterRequest("COMMIT"), Fault::DropReply);
    transaction.commit().expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert!(!transaction.restart());
}

#[test]
fn restarts_after_a_lost_connection_only_if_nothing_remains() {
    let database = Database::new(Pipelined, SCHEMA);
    let (proxy, pool) = database.open_proxied_pool("");
    for (statement, status) in [
        (
            "INSERT INTO player VALUES (777, 0)",
            ASYNCPOOL_ERR_CONNECTION,
        ),
        ("INSERT INTO log VALUES (777)", ASYNCPOOL_ERR_UNKNOWN),
    ] {
        let transaction = pool.begin_transaction(0);
        proxy.schedule_fault(Trigger::AfterRequest("VALUES (777"), Fault::DropReply);
        transaction.run(sql!(statement)).expect_status(status);
        assert_eq!(transaction.restart(), status == ASYNCPOOL_ERR_CONNECTION);
    }
    assert_eq!(get_gold(&database), [100, 100]);
}

#[test]
fn does_not_restart_after_retry_timeout() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("retry_timeout=0");
    let (victim, other) = (begin_with_debit(&pool, 0), pool.begin_transaction(0));
    // The server rolls back the transaction that has written less.
    other.submit(sql!("INSERT INTO player VALUES (3, 0), (4, 0), (5, 0)"));
    other.run(add_gold(2, 1)).expect_ok();
    let future = victim.submit(add_gold(2, 10));
    other.run(add_gold(1, 1)).expect_ok();
    future.wait().expect_errno(1213);
    assert!(!victim.restart());
}

#[test]
fn does_not_restart_if_the_deadlocked_statement_wrote_to_myisam() {
    let trigger =
        "CREATE TRIGGER log_it BEFORE INSERT ON item FOR EACH ROW INSERT INTO log VALUES (1)";
    let schema = format!(
        "{SCHEMA}; CREATE TABLE item (id INT PRIMARY KEY); INSERT INTO item VALUES (1); {trigger}"
    );
    let database = Database::new(Pipelined, &schema);
    let pool = database.open_pool("");
    let (victim, other) = (begin_with_debit(&pool, 0), pool.begin_transaction(0));
    // The server prefers a victim without non-transactional writes, so both have one.
    other.submit(sql!(
        "INSERT INTO player VALUES (3, 0), (4, 0), (5, 0), (6, 0), (7, 0)"
    ));
    other.run(sql!("INSERT INTO item VALUES (2)")).expect_ok();
    let future = victim.submit(sql!("INSERT INTO item VALUES (2)"));
    database.wait_for_statement("INSERT INTO item%");
    other.run(add_gold(1, 1)).expect_ok();
    assert_eq!(future.wait().errno, 1213);
    assert!(!victim.restart());
}

#[test]
fn restarts_after_a_deadlock() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("");
    let (victim, other) = (begin_with_debit(&pool, 0), pool.begin_transaction(0));
    other.submit(sql!("INSERT INTO player VALUES (3, 0), (4, 0), (5, 0)"));
    other.run(add_gold(2, 1)).expect_ok();
    // Outside the transaction, the second statement would commit by itself.
    victim.submit(Job::batch([add_gold(2, 5), add_gold(2, 5)]));
    other.run(add_gold(1, 1)).expect_ok();
    other.commit().expect_ok();
    victim.commit().expect_errno(1213);
    assert!(victim.restart());
    victim.submit(Job::batch([add_gold(1, -10), add_gold(2, 10)]));
    victim.commit().expect_ok();
    assert_eq!(get_gold(&database), [91, 111, 0, 0, 0]);
}

#[test]
fn waits_for_a_server_until_outage_timeout() {
    let database = Database::new(Pipelined, SCHEMA);
    let (proxy, pool) = database.open_proxied_pool("outage_timeout=200ms");
    proxy.set_filter(|_, _| Some((0, Fault::Disconnect)));
    let transaction = pool.begin_transaction(0);
    (transaction.run(add_gold(1, 1))).expect_status(ASYNCPOOL_ERR_TIMEOUT);
}
