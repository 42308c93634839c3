//! A statement whose row count is not the expected one rolls back its own transaction.

use crate::support::*;

const SCHEMA: &str = "CREATE TABLE player (id INT PRIMARY KEY, gold INT NOT NULL);
    INSERT INTO player VALUES (0, 100), (1, 100), (2, 100), (3, 100), (4, 100), (5, 100);
    CREATE TABLE item (id INT AUTO_INCREMENT PRIMARY KEY, n INT);
    CREATE TABLE log (id INT) ENGINE=MyISAM";

fn debit(id: usize, amount: i32) -> Job {
    sql!(
        "UPDATE player SET gold = gold - ? WHERE id = ? AND gold >= ?",
        amount,
        id,
        amount
    )
}

fn credit(id: usize, amount: i32) -> Job {
    sql!("UPDATE player SET gold = gold + ? WHERE id = ?", amount, id)
}

for_each_pipeline_mode!(grouped_transfers_equal_a_serial_run);

fn grouped_transfers_equal_a_serial_run(mode: PipelineMode) {
    let database = Database::new(mode, SCHEMA);
    let pool = database.open_pool("");
    let mut random = fastrand::Rng::with_seed(get_seed());
    let (mut gold, mut items, mut statuses, mut jobs) = ([100; 6], vec![], vec![], vec![]);
    for n in 0..400 {
        let (from, to, amount) = (random.usize(..6), random.usize(..7), random.i32(1..70));
        let insert = sql!("INSERT INTO item (n) VALUES (?)", n);
        let is_paid = to < 6 && gold[from] >= amount;
        let has_succeeded = match random.u8(..4) {
            // These have no expected count, and can be merged.
            0 => {
                jobs.extend([credit(from, 1), credit((from + 1) % 6, 1)]);
                (gold[from], gold[(from + 1) % 6]) = (gold[from] + 1, gold[(from + 1) % 6] + 1);
                statuses.push(ASYNCPOOL_OK);
                true
            }
            // A transaction of one statement that has changed rows when it fails.
            1 => {
                jobs.push(Job::transaction([credit(from, 1)]).expect_rows(0, n as u64 % 2));
                gold[from] += n % 2;
                n % 2 == 1
            }
            _ => {
                let job = Job::transaction([insert, debit(from, amount), credit(to, amount)]);
                jobs.push(job.expect_rows(1, 1).expect_rows(2, 1));
                if is_paid {
                    gold[from] -= amount;
                    gold[to] += amount;
                    items.push(n);
                }
                is_paid
            }
        };
        statuses.push(if has_succeeded {
            ASYNCPOOL_OK
        } else {
            ASYNCPOOL_ERR_ROW_COUNT
        });
    }
    let outcomes = pool.run_batched(jobs);
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|one| one.status)),
        statuses
    );
    assert_eq!(
        database.query_rows::<i32>("SELECT gold FROM player ORDER BY id"),
        gold
    );
    assert_eq!(
        database.query_rows::<i32>("SELECT n FROM item ORDER BY id"),
        items
    );
    let stats = pool.stats();
    assert!(stats.commits < 200, "{} commits", stats.commits);
}

#[test]
fn applies_without_a_callback_among_merged_statements() {
    let database = Database::new(PipelineMode::Pipelined, SCHEMA);
    let pool = database.open_pool("");
    pool.run(credit(0, 1)).expect_ok();
    pool.block_worker();
    for id in (0..7).cycle().take(70) {
        let job = Job::transaction([credit(id % 6, 1), credit(id, 1)]).expect_rows(1, 1);
        pool.fire_and_forget(&job).unwrap();
        for id in 0..6 {
            pool.fire_and_forget(&credit(id, 1)).unwrap();
        }
    }
    assert_eq!(
        pool.run(sql!("SELECT SUM(gold) FROM player")).text(),
        "1141"
    );
    let reports = pool.take_failure_reports();
    assert_eq!(reports.len(), 10);
    assert_eq!(reports[0].failed_statement, Some(1));
    assert_eq!(
        reports[0].message,
        "the statement affected 0 row(s), expected 1"
    );
    assert!(pool.stats().statements_merged > 0);
}

#[test]
fn applies_to_every_kind_of_transaction() {
    let database = Database::new(PipelineMode::Pipelined, SCHEMA);
    let pool = database.open_pool("");
    let select = || sql!("SELECT id FROM player WHERE id < 2");
    let create_job = |first, row_count| {
        Job::transaction([first, credit(0, 1), select()]).expect_rows(2, row_count)
    };
    for outcome in [
        pool.run(create_job(sql!("DO 0"), 1)),
        pool.run(create_job(sql!("SELECT LAST_INSERT_ID(1)"), 1)),
        pool.run_blocking(create_job(sql!("DO 0"), 1)).unwrap(),
        pool.run_checked_out(create_job(sql!("DO 0"), 1)),
        (pool.begin_transaction(0))
            .run(Job::batch([credit(0, 1), sql!("COMMIT")]).expect_rows(0, 2)),
    ] {
        outcome.expect_status(ASYNCPOOL_ERR_ROW_COUNT);
    }
    let myisam_job = create_job(sql!("INSERT INTO log VALUES (1)"), 1);
    pool.run(myisam_job).expect_status(ASYNCPOOL_ERR_PARTIAL);
    pool.run(create_job(sql!("DO 0"), 2)).expect_ok();
    assert_eq!(
        database.query_value::<i32>("SELECT gold FROM player WHERE id = 0"),
        101
    );

    let error = pool
        .try_submit(&credit(0, 1).expect_rows(0, 1))
        .unwrap_err();
    assert!(error.message.contains("requires a transaction"));
}

#[test]
fn rows_that_were_dropped_are_a_mismatch() {
    let database = Database::new(PipelineMode::Pipelined, SCHEMA);
    let pool = database.open_pool("max_undelivered_bytes=4KiB");
    for first in ["DO 0", "SELECT LAST_INSERT_ID(1)"] {
        let job = Job::transaction([
            sql!(first),
            credit(0, 1),
            sql!("SELECT REPEAT('a', 100000)"),
        ]);
        pool.run(job.expect_rows(2, 2))
            .expect_status(ASYNCPOOL_ERR_ROW_COUNT);
    }
    assert_eq!(
        database.query_value::<i32>("SELECT SUM(gold) FROM player"),
        600
    );
}
