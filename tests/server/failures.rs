//! A failure affects only its own job, and is always reported.

use crate::support::*;

for_each_pipeline_mode!(
    syntax_error_fails_only_its_job,
    failure_without_a_callback_is_logged_and_reported,
    jobs_pending_at_the_close_timeout_are_reported,
    failed_transaction_identifies_the_failed_statement,
    incomplete_rollback_is_reported_as_partial,
    panic_fails_its_job_and_not_the_pool,
);

const SCHEMA: &str = "
    CREATE TABLE t (name VARCHAR(20) PRIMARY KEY);
    CREATE TABLE myisam_table (name VARCHAR(20) PRIMARY KEY) ENGINE=MyISAM";

fn create_insert(name: &str) -> Job {
    sql!("INSERT INTO t VALUES (?)", name)
}

fn query_names(db: &Database) -> Vec<String> {
    db.query_rows("SELECT name FROM t ORDER BY name")
}

fn syntax_error_fails_only_its_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let outcomes = pool.run_batched([
        create_insert("a"),
        sql!("INSERT INTO t VALUE S ('x')"),
        create_insert("b"),
        sql!("INSERT INTO t VALUES (?) invalid", "x"),
        sql!("SELEC 1"),
        sql!("INSERT INTO t VALUES ('unclosed)"),
        create_insert("c"),
    ]);
    for index in [1, 3, 4, 5] {
        outcomes[index].expect_errno(1064);
    }
    assert_eq!(query_names(&db), ["a", "b", "c"]);
    assert_eq!((pool.stats().jobs_failed, pool.stats().reconnects), (4, 0));
}

fn failure_without_a_callback_is_logged_and_reported(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    pool.run(create_insert("s3cret")).expect_ok();
    let job = Job::transaction([create_insert("other"), create_insert("s3cret")]).keys(5, 6);
    pool.fire_and_forget(&job).unwrap();
    pool.run(sql!("SELECT 1")).expect_ok();

    let mut log = pool.take_log();
    assert!(
        log.iter().all(|entry| !entry.message.contains("s3cret")),
        "{log:?}"
    );
    log.retain(|entry| entry.event == ASYNCPOOL_EVENT_JOB_FAILED);
    assert_eq!((log.len(), log[0].errno), (1, 1062));
    assert!(log[0].message.contains("INSERT INTO t"), "{log:?}");

    let [failure] = pool.take_failure_reports().try_into().unwrap();
    failure.expect_errno(1062);
    assert_eq!(failure.failed_job, Some(job));
    db.execute("DELETE FROM t");
    pool.run(failure.failed_job.unwrap()).expect_ok();
    assert_eq!(query_names(&db), ["other", "s3cret"]);
}

fn jobs_pending_at_the_close_timeout_are_reported(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    proxy.pause();
    let jobs: Vec<_> = (0..3000).map(|n| create_insert(&n.to_string())).collect();
    for job in &jobs {
        pool.fire_and_forget(job).unwrap();
    }
    assert_eq!(pool.close(200).0, ASYNCPOOL_ERR_TIMEOUT);
    let failures = pool.take_failure_reports();
    failures
        .iter()
        .for_each(|failure| failure.expect_status(ASYNCPOOL_ERR_CLOSED));
    let returned: Vec<_> = failures
        .into_iter()
        .filter_map(|failure| failure.failed_job)
        .collect();
    assert!(returned == jobs);

    proxy.resume();
    expect_ok_in_order(&db.open_pool("").run_batched(returned), 3000);
}

fn failed_transaction_identifies_the_failed_statement(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    let parts = [
        create_insert("a"),
        create_insert("b"),
        create_insert("a"),
        create_insert("c"),
    ];
    let get_statuses = |job| {
        let replies = pool.run(job).replies;
        replies
            .iter()
            .map(|reply| (reply.status, reply.affected_rows))
            .collect::<Vec<_>>()
    };
    let (rolled_back, failed, succeeded) = (
        (ASYNCPOOL_ERR_ROLLED_BACK, 0),
        (ASYNCPOOL_ERR_SQL, 0),
        (ASYNCPOOL_OK, 1),
    );
    assert_eq!(
        get_statuses(Job::transaction(parts.clone())),
        [rolled_back, rolled_back, failed, rolled_back]
    );
    assert_eq!(
        get_statuses(Job::batch(parts)),
        [succeeded, succeeded, failed, succeeded]
    );
}

fn incomplete_rollback_is_reported_as_partial(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("");
    pool.run(create_insert("a")).expect_ok();
    let jobs = [
        Job::transaction([
            sql!("INSERT INTO myisam_table VALUES ('kept')"),
            create_insert("a"),
        ]),
        Job::transaction([
            create_insert("b"),
            sql!("CREATE TABLE new_table (id INT)"),
            create_insert("a"),
        ]),
    ];
    for job in jobs {
        // Rejecting such a transaction at submission is also correct.
        if pool.try_submit(&job).is_ok() {
            pool.drain()[0].expect_status(ASYNCPOOL_ERR_PARTIAL);
        }
    }
    assert_eq!(db.count_rows("myisam_table"), 1);
}

fn panic_fails_its_job_and_not_the_pool(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("max_connections=1");
    let panicking_job = sql!("INSERT INTO t VALUES ('fault-injection:panic')");
    let outcomes = pool.run_batched([
        create_insert("a"),
        panicking_job.clone(),
        create_insert("b"),
    ]);
    assert!(outcomes.is_sorted_by_key(|outcome| outcome.index));
    outcomes[1].expect_status(ASYNCPOOL_ERR_INTERNAL);
    // Other jobs of the batch may fail too, but their status must match the stored data.
    for (outcome, name) in [(&outcomes[0], "a"), (&outcomes[2], "b")] {
        assert_eq!(
            outcome.is_ok(),
            query_names(&db).contains(&name.into()),
            "{outcome:?}"
        );
    }
    pool.run(create_insert("c")).expect_ok();

    let status = pool
        .run_blocking(panicking_job)
        .map_or_else(|error| error.status, |outcome| outcome.status);
    assert_eq!(status, ASYNCPOOL_ERR_INTERNAL);
    pool.run_blocking(create_insert("d")).unwrap().expect_ok();
    assert_eq!(pool.stats().queue_depth, 0);
    assert_eq!(pool.close(0).0, ASYNCPOOL_OK);
}
