//! An operator can stop one of the pool's statements.

use crate::support::*;

for_each_pipeline_mode!(
    third_connection_kill_fails_the_statement,
    kill_query_fails_a_grouped_statement_at_once,
    network_failures_are_not_counted_as_kills,
);

const SCHEMA: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0)";

fn increment() -> Job {
    sql!("UPDATE t SET n = n + 1 WHERE id = 1")
}

/// Submits a DELETE that runs for `seconds`, between two other jobs.
fn submit_slow_delete(pool: &Pool, seconds: f64) {
    pool.run_batched([increment(), sql!("DELETE FROM t WHERE 0")]);
    pool.block_worker();
    pool.submit_all([
        increment(),
        sql!(format!(
            "DELETE FROM t WHERE id = 2 AND SLEEP({seconds}) = 0"
        )),
        increment(),
    ]);
}

/// Calls `stop` with the id of each of the next `count` sessions that execute the DELETE.
fn stop_delete(db: &Database, count: usize, stop: impl Fn(u64)) {
    let mut last_id = 0;
    for _ in 0..count {
        wait_until("a new session executes the DELETE", || {
            let id = db
                .find_sessions("DELETE%SLEEP%")
                .into_iter()
                .find(|id| *id > last_id);
            id.map(|id| last_id = id).is_some()
        });
        stop(last_id);
    }
}

fn expect_only_delete_to_fail(db: &Database, pool: &Pool) {
    let outcomes = pool.drain();
    outcomes[0].expect_ok();
    outcomes[1].expect_errno(1317);
    outcomes[2].expect_ok();
    assert_eq!(db.query_rows::<i32>("SELECT n FROM t ORDER BY id"), [3, 0]);
}

fn third_connection_kill_fails_the_statement(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    submit_slow_delete(&pool, 10.0);
    stop_delete(&db, 3, |id| db.execute(&format!("KILL {id}")));
    expect_only_delete_to_fail(&db, &pool);
}

fn kill_query_fails_a_grouped_statement_at_once(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    submit_slow_delete(&pool, 10.0);
    stop_delete(&db, 1, |id| db.execute(&format!("KILL QUERY {id}")));
    expect_only_delete_to_fail(&db, &pool);
}

/// On a server of its own, where no other test sends KILL.
fn network_failures_are_not_counted_as_kills(mode: PipelineMode) {
    let db = Database::create_on(Server::start(&[]), mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    submit_slow_delete(&pool, 1.5);
    stop_delete(&db, 5, |_| proxy.disconnect_all());
    expect_ok_in_order(&pool.drain(), 3);
    assert_eq!(db.query_rows::<i32>("SELECT n FROM t"), [3]);
}
