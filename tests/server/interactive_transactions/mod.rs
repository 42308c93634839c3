//! Interactive transactions: their order, their rollback, and their restart.

mod faults;
mod trades;

use crate::support::{PipelineMode::Pipelined, *};

const SCHEMA: &str = "CREATE TABLE player (id INT PRIMARY KEY, gold INT NOT NULL);
    INSERT INTO player VALUES (1, 100), (2, 100);
    CREATE TABLE log (id INT) ENGINE=MyISAM";

fn add_gold(id: i32, amount: i32) -> Job {
    sql!("UPDATE player SET gold = gold + ? WHERE id = ?", amount, id)
}

/// Waits for the row locks, so it also shows that no transaction holds them.
fn get_gold(database: &Database) -> Vec<i32> {
    database.query_rows("SELECT gold FROM player ORDER BY id FOR UPDATE")
}

fn begin_with_debit(pool: &Pool, owner: u64) -> Transaction {
    let transaction = pool.begin_transaction(owner);
    transaction.run(add_gold(1, -10)).expect_ok();
    transaction
}

#[test]
fn commits_or_rolls_back_on_request() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("");
    let transaction = begin_with_debit(&pool, 0);
    let select = || sql!("SELECT gold FROM player WHERE id = 1");
    assert_eq!(transaction.run(select()).text(), "90");
    assert_eq!(pool.run(select()).text(), "100");
    transaction.run(sql!("ROLLBACK")).expect_ok();
    assert_eq!(get_gold(&database), [100, 100]);

    let transaction = begin_with_debit(&pool, 0);
    let outcome = transaction.run(Job::batch([add_gold(2, 10), sql!("COMMIT")]));
    assert_eq!(outcome.expect_ok().affected_rows, 1);
    assert_eq!(get_gold(&database), [90, 110]);
    let error = transaction.try_submit(select()).err().unwrap();
    assert_eq!(error.status, ASYNCPOOL_ERR_MISUSE);
    assert!(!transaction.restart());
}

#[test]
fn starts_after_the_earlier_jobs_of_every_worker() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("workers=2");
    let lock = database.acquire_lock("UPDATE player SET gold = 0 WHERE id = 1");
    pool.submit(add_gold(1, 1).keys(1, 0));
    pool.submit(add_gold(2, 5).keys(1, 0));
    let transaction = pool.begin_transaction(0);
    let future = transaction.submit(sql!("SELECT gold FROM player WHERE id = 2"));
    pool.submit_future(sql!("SELECT SLEEP(0.3)")).wait();
    assert!(!future.is_ready());
    drop(lock);
    assert_eq!(future.wait().text(), "105");
}

#[test]
fn keeps_the_insert_id_of_the_queue() {
    let schema = "CREATE TABLE item (id INT AUTO_INCREMENT PRIMARY KEY)";
    let pool = Database::new(Pipelined, schema).open_pool("max_transactions=1");
    let insert = || sql!("INSERT INTO item VALUES (NULL)");
    pool.run(insert()).expect_ok();
    for _ in 0..2 {
        let transaction = pool.begin_transaction(0);
        assert_eq!(transaction.run(sql!("SELECT LAST_INSERT_ID()")).text(), "0");
        transaction.submit(insert());
        transaction.commit().expect_ok();
    }
    assert_eq!(pool.run(sql!("SELECT LAST_INSERT_ID()")).text(), "1");
}

#[test]
fn a_failed_statement_fails_the_jobs_behind_it() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("");
    for (statement, status) in [
        (sql!("INSERT INTO player VALUES (2, 0)"), ASYNCPOOL_ERR_SQL),
        (sql!("TRUNCATE log"), ASYNCPOOL_ERR_ARGUMENT),
        (sql!("LOCK TABLES log WRITE"), ASYNCPOOL_ERR_ARGUMENT),
        (sql!("BEGIN"), ASYNCPOOL_ERR_ARGUMENT),
        (sql!("COMMIT AND CHAIN"), ASYNCPOOL_ERR_ARGUMENT),
        (sql!("SOURCE ?", "COMMIT"), ASYNCPOOL_ERR_ARGUMENT),
    ] {
        let transaction = begin_with_debit(&pool, 0);
        let jobs = [statement.clone(), add_gold(2, 10), sql!("COMMIT")];
        for future in jobs.map(|job| transaction.submit(job)) {
            let outcome = future.wait();
            assert_eq!((outcome.status, outcome.failed_job), (status, None));
        }
        transaction.run(sql!("ROLLBACK")).expect_ok();
        assert!(!transaction.restart());
        assert_eq!(get_gold(&database), [100, 100], "{statement:?}");
    }
}

#[test]
fn a_rejected_statement_prevents_the_commit() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("max_statement_bytes=1KiB");
    let transaction = begin_with_debit(&pool, 0);
    assert!((transaction.try_submit(sql!("SELECT ?", vec![0; 2000]))).is_err());
    transaction.commit().expect_status(ASYNCPOOL_ERR_TOO_LARGE);
    assert_eq!(get_gold(&database), [100, 100]);
}

#[test]
fn reports_what_a_rollback_cannot_undo() {
    let schema =
        format!("{SCHEMA}; CREATE PROCEDURE replace_it() BEGIN COMMIT; START TRANSACTION; END");
    let pool = Database::new(Pipelined, &schema).open_pool("");
    for statement in ["INSERT INTO log VALUES (1)", "CALL replace_it()"] {
        let transaction = pool.begin_transaction(0);
        transaction.submit(sql!(statement));
        (transaction.run(sql!("ROLLBACK"))).expect_status(ASYNCPOOL_ERR_PARTIAL);
    }
}

#[test]
fn leaves_no_session_state() {
    let pool = Database::new(Pipelined, SCHEMA).open_pool("max_transactions=1");
    for _ in 0..2 {
        let transaction = pool.begin_transaction(0);
        assert_eq!(transaction.run(sql!("SELECT @a IS NULL")).text(), "1");
        transaction.submit(sql!("SET @a = 1"));
        transaction.commit().expect_ok();
    }
}

#[test]
fn rolls_back_when_freed_unless_commit_was_submitted() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("transaction_idle_timeout=0");
    drop(begin_with_debit(&pool, 0));
    assert_eq!(get_gold(&database), [100, 100]);

    let transaction = begin_with_debit(&pool, 0);
    let future = transaction.submit(sql!("SELECT SLEEP(100)"));
    database.wait_for_statement("SELECT SLEEP%");
    drop(transaction);
    future.wait().expect_status(ASYNCPOOL_ERR_CANCELLED);
    assert_eq!(get_gold(&database), [100, 100]);

    let transaction = begin_with_debit(&pool, 0);
    transaction.submit(sql!("DO SLEEP(0.1)"));
    let future = transaction.submit(sql!("COMMIT"));
    drop(transaction);
    future.wait().expect_ok();
    assert_eq!(get_gold(&database), [90, 100]);
}

#[test]
fn rolls_back_when_its_owner_is_dropped_or_a_job_is_cancelled() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("transaction_idle_timeout=0");
    let transaction = begin_with_debit(&pool, 7);
    pool.drop_owner(8);
    transaction.run(add_gold(2, 10)).expect_ok();
    pool.drop_owner(7);
    assert_eq!(get_gold(&database), [100, 100]);
    transaction.commit().expect_status(ASYNCPOOL_ERR_CANCELLED);

    let transaction = begin_with_debit(&pool, 0);
    let _lock = database.acquire_lock("UPDATE player SET gold = 0 WHERE id = 2");
    let future = transaction.submit(add_gold(2, 10));
    database.wait_for_statement("UPDATE player%");
    assert!(pool.cancel(future.job_id));
    future.wait().expect_status(ASYNCPOOL_ERR_CANCELLED);
    assert!(!transaction.restart());
}

#[test]
fn rolls_back_after_the_idle_timeout() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("transaction_idle_timeout=100ms");
    let transaction = begin_with_debit(&pool, 0);
    assert_eq!(get_gold(&database), [100, 100]);
    let outcome = transaction.commit();
    outcome.expect_status(ASYNCPOOL_ERR_TIMEOUT);
    assert!(outcome.message.contains("transaction_idle_timeout (100ms)"));
    assert!(!transaction.restart());
}

#[test]
fn closing_rolls_back_an_idle_transaction_and_finishes_the_others() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("transaction_idle_timeout=0&max_transactions=1");
    let _idle = begin_with_debit(&pool, 0);
    let waiting = pool.begin_transaction(0);
    let future = waiting.submit(Job::batch([add_gold(2, 1), sql!("COMMIT")]));
    pool.submit(add_gold(1, 1));
    let (status, outcomes) = pool.close(30_000);
    assert_eq!(status, ASYNCPOOL_OK);
    expect_ok_in_order(&outcomes, 1);
    future.wait().expect_ok();
    assert_eq!(get_gold(&database), [101, 101]);
    assert_eq!(database.count_rows("asyncpool_marker"), 0);
}

#[test]
fn the_close_timeout_completes_running_and_waiting_jobs() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("max_transactions=1");
    let transactions = [(); 2].map(|()| pool.begin_transaction(0));
    let futures = (transactions.each_ref()).map(|one| one.submit(sql!("SELECT SLEEP(5)")));
    database.wait_for_statement("SELECT SLEEP%");
    assert_eq!(pool.close(50).0, ASYNCPOOL_ERR_TIMEOUT);
    for future in futures {
        assert!(future.is_ready());
        future.wait().expect_status(ASYNCPOOL_ERR_CLOSED);
    }
}

#[test]
fn waits_for_a_connection_without_delaying_other_calls() {
    let database = Database::new(Pipelined, SCHEMA);
    let pool = database.open_pool("max_transactions=1&max_connections=1");
    let first = begin_with_debit(&pool, 0);
    let [expiring, last] = [(); 2].map(|()| pool.begin_transaction(0));
    let future = last.submit(sql!("SELECT gold FROM player WHERE id = 1"));
    (expiring.run(sql!("SELECT 1").timeout_ms(100))).expect_status(ASYNCPOOL_ERR_TIMEOUT);
    pool.run(sql!("SELECT 1")).expect_ok();
    pool.run_blocking(sql!("SELECT 1")).unwrap().expect_ok();
    assert!(!future.is_ready());
    first.commit().expect_ok();
    assert_eq!(future.wait().text(), "90");
}
