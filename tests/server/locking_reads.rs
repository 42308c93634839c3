//! Reads that a later write of their group affects, and that therefore run inside its transaction.

use mysql::prelude::Queryable;

use crate::support::*;

for_each_pipeline_mode!(
    dependent_reads_and_writes_share_a_commit,
    read_stays_true_until_the_commit,
    lock_of_another_client_does_not_block_a_read,
);

const SCHEMA: &str =
    "CREATE TABLE counter (id INT PRIMARY KEY, n INT); INSERT counter VALUES (1, 0);
     CREATE TABLE flag (id INT PRIMARY KEY, n INT); INSERT flag VALUES (1, 7)";
const STEP_COUNT: usize = 3;
/// On a busy machine, the worker may start before all steps are queued.
const MAX_ATTEMPT_COUNT: usize = 50;

/// Each step increments the counter, and then reads it and the flag `flag_id`.
fn create_steps(flag_id: usize) -> Vec<Job> {
    let step = [
        sql!("UPDATE counter SET n = n + 1 WHERE id = ?", 1),
        sql!("SELECT n FROM counter WHERE id = ?", 1),
        sql!("SELECT MAX(n) FROM flag WHERE id = ?", flag_id),
    ];
    Vec::from_iter(step.into_iter().cycle().take(3 * STEP_COUNT))
}

/// Returns the number of commits.
fn run_steps(db: &Database, pool: &Pool) -> u64 {
    let first_value: usize = db.query_value("SELECT n + 1 FROM counter");
    let commit_count = pool.stats().commits;
    let outcomes = pool.run_batched(create_steps(1));
    for (step, expected) in outcomes.chunks(3).zip(first_value..) {
        assert_eq!(
            [step[1].text(), step[2].text()],
            [&expected.to_string(), "7"]
        );
    }
    pool.stats().commits - commit_count
}

/// Runs the steps until they share a commit.
fn warm_up(db: &Database, pool: &Pool) {
    assert!((0..MAX_ATTEMPT_COUNT).any(|_| run_steps(db, pool) == 1));
}

fn run_with_warm_pool(mode: PipelineMode, options: &str, test: fn(&Database, &FaultProxy, &Pool)) {
    process::run_without_time_limits(|| {
        // MySQL's groups take no read locks while any session of the server has lock waits.
        let server = match Server::shared() {
            server if server.is_mysql => Server::start(&[]),
            server => server,
        };
        let db = Database::create_on(server, mode, SCHEMA);
        let (proxy, pool) = db.open_proxied_pool(options);
        warm_up(&db, &pool);
        test(&db, &proxy, &pool);
    });
}

fn dependent_reads_and_writes_share_a_commit(mode: PipelineMode) {
    run_with_warm_pool(mode, "", |db, proxy, pool| {
        for fault in [Fault::DropReply, Fault::Disconnect] {
            proxy.schedule_fault(Trigger::Request("COMMIT"), fault);
            run_steps(db, pool);
        }
        assert_eq!(proxy.fault_count(), 2);
    });
}

/// Otherwise two clients that each write and then read could both miss the other's write.
fn read_stays_true_until_the_commit(mode: PipelineMode) {
    let isolation = "init_sql=SET%20SESSION%20TRANSACTION%20ISOLATION%20LEVEL%20READ%20COMMITTED";
    run_with_warm_pool(mode, isolation, |db, proxy, pool| {
        let mut other = db.connect();
        execute(&mut other, "SET innodb_lock_wait_timeout = 1");
        let is_blocked = |attempt| {
            // The replay of an earlier attempt has reduced the size of groups.
            warm_up(db, pool);
            proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Stall);
            pool.block_worker();
            pool.submit_all(create_steps(attempt + 1));
            proxy.wait_for_faults(attempt);
            assert!(pool.poll().is_empty(), "a result precedes its commit");
            let result = other.exec_drop("INSERT flag VALUES (?, 0)", (attempt + 1,));
            proxy.disconnect_stalled();
            expect_ok_in_order(&pool.drain(), 3 * STEP_COUNT);
            result.is_err_and(|error| error.to_string().contains("1205"))
        };
        assert!((1..MAX_ATTEMPT_COUNT).any(is_blocked));
    });
}

fn lock_of_another_client_does_not_block_a_read(mode: PipelineMode) {
    // On MySQL, this timeout expires before the group's lock wait does.
    let options = "init_sql=SET%20/*!50708%20max_execution_time=900,*/%20sql_notes=1";
    run_with_warm_pool(mode, options, |db, _proxy, pool| {
        let _lock = db.acquire_lock("UPDATE flag SET n = 8");
        assert!(run_steps(db, pool) > 1);
    });
}
