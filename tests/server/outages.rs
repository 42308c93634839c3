//! An unavailable or read-only server delays jobs, but does not fail them.

use std::time::Instant;

use crate::support::*;

for_each_pipeline_mode!(
    reconnects_after_wait_timeout,
    server_restart_loses_no_job,
    blocking_call_waits_through_a_short_outage,
    outage_timeout_fails_queued_jobs,
    read_only_server_suspends_the_queue,
    fails_over_to_the_next_host,
    skips_a_host_only_after_connect_timeout,
    waits_for_a_server_at_its_connection_limit,
    error_1290_without_read_only_fails_the_job,
    read_only_server_suspends_sequential_jobs,
    account_exempt_from_read_only_fails_over_from_a_demoted_host,
    reads_fail_over_from_a_demoted_host,
    proxy_without_a_backend_suspends_the_queue,
);

const SCHEMA: &str = "CREATE TABLE t (position INT AUTO_INCREMENT PRIMARY KEY, n INT NOT NULL)";

fn create_insert(n: usize) -> Job {
    sql!("INSERT INTO t (n) VALUES (?)", n)
}

fn query_values(db: &Database) -> Vec<usize> {
    db.query_rows("SELECT n FROM t ORDER BY position")
}

/// Submits a write and polls every 20 ms, like an application's main loop.
fn submit_periodically(pool: &Pool, numbers: std::ops::Range<usize>) -> Vec<Outcome> {
    let tick = |n| {
        pool.submit(create_insert(n));
        sleep_ms(20);
        pool.poll()
    };
    numbers.flat_map(tick).collect()
}

/// Rejects new connections, and closes the open ones.
fn reject_all_connections(proxy: &FaultProxy) {
    proxy.set_filter(|_, _| Some((0, Fault::Disconnect)));
    proxy.disconnect_all();
}

fn reconnects_after_wait_timeout(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute("CREATE PROCEDURE insert_row(n INT) INSERT INTO t (n) VALUES (n);
             CREATE FUNCTION insert_and_return(n INT) RETURNS INT DETERMINISTIC BEGIN CALL insert_row(n); RETURN n; END");
    let pool = db.open_pool("workers=3&keepalive=0&init_sql=SET%20wait_timeout=1");
    // A CALL is never retried, so its success shows that the closed connection was detected before
    // sending.
    for write in [create_insert(0), sql!("CALL insert_row(0)")] {
        wait_until("the server closes the idle connections", || {
            db.find_sessions("%").is_empty()
        });
        pool.submit_all((1..=3).map(|key| write.clone().keys(key, 0)));
        for outcome in pool.drain() {
            outcome.expect_ok();
        }
        pool.run_blocking(write).unwrap().expect_ok();
    }
    assert_eq!(db.count_rows("t"), 8);
    assert!(
        pool.take_log()
            .iter()
            .all(|entry| entry.event != ASYNCPOOL_EVENT_DOWN)
    );
}

fn server_restart_loses_no_job(mode: PipelineMode) {
    let db = Database::create_on(Server::start(&[]), mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    expect_ok_in_order(&pool.run_batched((0..10).map(create_insert)), 10);
    pool.take_log();

    db.server.stop();
    let (started, attempts_before) = (Instant::now(), proxy.accepted_count());
    assert_eq!(submit_periodically(&pool, 10..110), []);
    wait_until("the pool state is DOWN", || {
        pool.state() == ASYNCPOOL_STATE_DOWN
    });
    let attempt_count = proxy.accepted_count() - attempts_before;
    assert!(
        attempt_count <= 15 + 2 * started.elapsed().as_secs() as usize,
        "{attempt_count}"
    );
    assert_eq!(pool.stats().queue_depth, 100);

    let url = db.format_url(&[db.server.port], "");
    let error = Pool::open(&url).err().unwrap();
    // A proxy accepts the connection, and then closes it.
    assert!(
        matches!(
            (error.status, error.errno),
            (ASYNCPOOL_ERR_CONNECTION, 2003 | 2013)
        ),
        "{error:?}"
    );
    let late_pool = db.open_pool("start_offline=on");
    assert_eq!(submit_periodically(&late_pool, 1000..1010), []);
    assert_eq!(late_pool.state(), ASYNCPOOL_STATE_DOWN);

    db.server.restart();
    expect_ok_in_order(&pool.drain(), 100);
    expect_ok_in_order(&late_pool.drain(), 10);
    let (early, late): (Vec<_>, Vec<_>) = query_values(&db).into_iter().partition(|n| *n < 1000);
    assert_eq!((early, late), ((0..110).collect(), (1000..1010).collect()));
    assert_eq!(
        pool.take_state_changes(),
        [ASYNCPOOL_EVENT_DOWN, ASYNCPOOL_EVENT_UP]
    );
}

fn blocking_call_waits_through_a_short_outage(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("checkout_timeout=300ms");
    reject_all_connections(&proxy);
    let status = pool
        .run_blocking(create_insert(0))
        .map_or_else(|error| error.status, |outcome| outcome.status);
    assert!(
        [ASYNCPOOL_ERR_TIMEOUT, ASYNCPOOL_ERR_CONNECTION].contains(&status),
        "{status}"
    );

    let (proxy, pool) = db.open_proxied_pool("checkout_timeout=40s");
    proxy.schedule_faults([(Trigger::Byte(Direction::Reply, 0), Fault::Disconnect); 5]);
    proxy.disconnect_all();
    pool.run_blocking(create_insert(1)).unwrap().expect_ok();
    assert_eq!(query_values(&db), [1]);
}

fn outage_timeout_fails_queued_jobs(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("outage_timeout=300ms");
    reject_all_connections(&proxy);
    pool.submit_all((0..20).map(create_insert));
    for outcome in pool.drain() {
        outcome.expect_status(ASYNCPOOL_ERR_TIMEOUT);
    }
    proxy.clear_filter();
    wait_until("the pool state is UP", || {
        pool.state() == ASYNCPOOL_STATE_UP
    });
    pool.run(create_insert(20)).expect_ok();
    assert_eq!(query_values(&db), [20]);
}

/// Creates the same database on two servers, with an account that is not exempt from `read_only`.
fn create_on_two_servers(mode: PipelineMode) -> (Database, Database) {
    let mut a = Database::create_on(Server::start(&[]), mode, SCHEMA);
    let mut b = a.with_server(&Server::start(&[]));
    b.create(SCHEMA);
    a.restrict_privileges("ALL");
    b.restrict_privileges("ALL");
    (a, b)
}

fn read_only_server_suspends_the_queue(mode: PipelineMode) {
    let (a, b) = create_on_two_servers(mode);
    let (proxy, pool) = a.open_proxied_pool("checkout_timeout=40s");
    let mut outcomes = submit_periodically(&pool, 0..20);
    pool.take_log();
    a.execute("SET GLOBAL read_only = 1");
    outcomes.extend(submit_periodically(&pool, 20..50));
    wait_until("the pool state is READ_ONLY", || {
        pool.state() == ASYNCPOOL_STATE_READ_ONLY
    });
    pool.run_blocking(sql!("SELECT COUNT(*) FROM t"))
        .unwrap()
        .expect_ok();
    a.execute("SET GLOBAL read_only = 0");
    outcomes.extend(pool.drain());
    expect_ok_in_order(&outcomes, 50);
    assert_eq!(query_values(&a), Vec::from_iter(0..50));
    assert_eq!(
        pool.take_state_changes(),
        [ASYNCPOOL_EVENT_READ_ONLY, ASYNCPOOL_EVENT_UP]
    );

    // The address now resolves to another server, which is initially read-only too.
    a.execute("SET GLOBAL read_only = 1");
    b.execute("SET GLOBAL read_only = 1");
    proxy.route_to(&[b.server.port]);
    let (started, attempts_before) = (Instant::now(), proxy.accepted_count());
    assert_eq!(submit_periodically(&pool, 50..100), []);
    let attempt_count = proxy.accepted_count() - attempts_before;
    assert!(
        attempt_count <= 15 + 2 * started.elapsed().as_secs() as usize,
        "{attempt_count}"
    );
    b.execute("SET GLOBAL read_only = 0");
    expect_ok_in_order(&pool.drain(), 50);
    pool.run_blocking(create_insert(100)).unwrap().expect_ok();
    assert_eq!(query_values(&b), Vec::from_iter(50..=100));
    assert_eq!(a.count_rows("t"), 50);
    wait_until("the pool has disconnected from the old server", || {
        a.find_sessions("%").is_empty()
    });
}

fn fails_over_to_the_next_host(mode: PipelineMode) {
    let (a, b) = create_on_two_servers(mode);
    b.execute("CREATE TABLE myisam_table (n INT) ENGINE=MyISAM");
    a.execute("CREATE TABLE myisam_table (n INT) ENGINE=MyISAM; SET GLOBAL read_only = 1");
    let pool = a.open_pool_at(&[a.server.port, b.server.port], "");
    pool.run(create_insert(0)).expect_ok();

    a.execute("SET GLOBAL read_only = 0");
    b.execute("SET GLOBAL read_only = 1");
    // The server rejected this non-transactional write, so it can be retried.
    pool.run(sql!("INSERT INTO myisam_table VALUES (1)"))
        .expect_ok();
    pool.run_blocking(create_insert(1)).unwrap().expect_ok();
    assert_eq!(
        (a.count_rows("myisam_table"), query_values(&a)),
        (1, vec![1])
    );

    b.execute("SET GLOBAL read_only = 0");
    a.server.kill();
    pool.run(create_insert(2)).expect_ok();
    pool.run_blocking(create_insert(3)).unwrap().expect_ok();
    assert_eq!(
        (b.count_rows("myisam_table"), query_values(&b)),
        (0, vec![0, 2, 3])
    );
}

/// Both hosts are proxies for the same server.
fn skips_a_host_only_after_connect_timeout(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (first, second) = (
        FaultProxy::start(db.server.port),
        FaultProxy::start(db.server.port),
    );
    let pool = db.open_pool_at(
        &[first.port, second.port],
        "initial_connections=0&connect_timeout=3s",
    );
    let run_with_short_timeout = || pool.run_blocking(sql!("SELECT 1").timeout_ms(100));

    first.pause();
    assert_eq!(
        run_with_short_timeout().unwrap_err().status,
        ASYNCPOOL_ERR_TIMEOUT
    );
    first.resume();
    pool.run_blocking(sql!("SELECT 1")).unwrap().expect_ok();
    assert_eq!(second.accepted_count(), 0);

    // An unresponsive host is skipped even if every call's timeout is shorter than connect_timeout.
    first.pause();
    first.disconnect_all();
    wait_until("a call succeeds", || {
        run_with_short_timeout().is_ok_and(|outcome| outcome.is_ok())
    });
    let failover_message = format!("moved to 127.0.0.1:{}", second.port);
    assert!(
        pool.take_log()
            .iter()
            .any(|entry| entry.message.contains(&failover_message))
    );
}

fn waits_for_a_server_at_its_connection_limit(mode: PipelineMode) {
    let mut db = Database::new(mode, SCHEMA);
    db.restrict_privileges("ALL");
    let pool = db.open_pool("initial_connections=0");
    db.execute(&format!(
        "ALTER USER {} WITH MAX_USER_CONNECTIONS 1",
        db.name
    ));
    db.kill_sessions();
    let other_pool = db.open_pool("initial_connections=0");
    assert_eq!(submit_periodically(&pool, 0..10), []);
    other_pool.close(0);
    expect_ok_in_order(&pool.drain(), 10);
}

fn error_1290_without_read_only_fails_the_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    db.execute(
        "CREATE TRIGGER raise_error BEFORE DELETE ON t FOR EACH ROW
         SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290,
         MESSAGE_TEXT = 'The server is running with the --secure-file-priv option'",
    );
    let pool = db.open_pool("");
    let outcomes = pool.run_batched([create_insert(0), sql!("DELETE FROM t"), create_insert(1)]);
    outcomes[1].expect_errno(1290);
    assert_eq!(
        (query_values(&db), pool.state()),
        (vec![0, 1], ASYNCPOOL_STATE_UP)
    );
}

fn read_only_server_suspends_sequential_jobs(mode: PipelineMode) {
    let mut db = Database::create_on(Server::start(&[]), mode, SCHEMA);
    db.execute(
        "CREATE TABLE myisam_table (n INT) ENGINE=MyISAM;
         CREATE PROCEDURE insert_row(n INT) SQL SECURITY INVOKER INSERT INTO t (n) VALUES (n)",
    );
    db.restrict_privileges("ALL");
    let pool = db.open_pool("");
    let myisam_write = sql!("INSERT INTO myisam_table VALUES (0)");
    let batch = Job::batch([myisam_write.clone(), create_insert(0)]);
    for job in [myisam_write, batch, sql!("CALL insert_row(0)")] {
        db.execute("SET GLOBAL read_only = 1");
        pool.submit_all(vec![job.clone(); 10]);
        wait_until("the pool state is READ_ONLY", || {
            pool.state() == ASYNCPOOL_STATE_READ_ONLY
        });
        db.execute("SET GLOBAL read_only = 0");
        // The first CALL may fail, as it can have side effects before the rejected write. The later
        // ones must wait for a writable server.
        let skipped_count = usize::from(job == sql!("CALL insert_row(0)"));
        expect_ok_in_order(&pool.drain()[skipped_count..], 10 - skipped_count);
    }
    assert_eq!(db.count_rows("myisam_table"), 20);
}

fn account_exempt_from_read_only_fails_over_from_a_demoted_host(mode: PipelineMode) {
    let (a, b) = create_on_two_servers(mode);
    for db in [&a, &b] {
        db.execute(&format!(
            "GRANT ALL ON *.* TO {}; CREATE PROCEDURE insert_row(n INT) INSERT INTO t (n) VALUES (n);
             CREATE FUNCTION insert_and_return(n INT) RETURNS INT DETERMINISTIC BEGIN CALL insert_row(n); RETURN n; END",
            db.name
        ));
    }
    let promote = |new: &Database, old: &Database| {
        old.execute("SET GLOBAL read_only = 1");
        new.execute("SET GLOBAL read_only = 0");
    };
    let pool = a.open_pool_at(&[a.server.port, b.server.port], "");
    pool.run(create_insert(0)).expect_ok();
    promote(&b, &a);
    pool.run(create_insert(1)).expect_ok();
    promote(&a, &b);
    pool.run(sql!("CALL insert_row(2)")).expect_ok();
    promote(&b, &a);
    pool.run(sql!("SELECT insert_and_return(3)")).expect_ok();
    assert_eq!(
        (query_values(&a), query_values(&b)),
        (vec![0, 2], vec![1, 3])
    );
}

fn reads_fail_over_from_a_demoted_host(mode: PipelineMode) {
    let (a, b) = create_on_two_servers(mode);
    let pool = a.open_pool_at(&[a.server.port, b.server.port], "");
    let query_row_count = || {
        pool.run_blocking(sql!("SELECT COUNT(*) FROM t"))
            .unwrap()
            .text()
            .to_owned()
    };
    assert_eq!(query_row_count(), "0");
    a.execute("SET GLOBAL read_only = 1");
    pool.run(create_insert(0)).expect_ok();
    assert_eq!(query_row_count(), "1");

    // Reads also fail over without a rejected write, on a connection that is too busy for a
    // keepalive ping.
    b.execute("SET GLOBAL read_only = 1");
    a.execute("SET GLOBAL read_only = 0");
    wait_until("reads use the writable host", || query_row_count() == "0");
}

fn proxy_without_a_backend_suspends_the_queue(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    pool.run(create_insert(0)).expect_ok();
    let error = [
        &b"\xff\x29\x23#HY000"[..],
        b"timeout while reaching hostgroup 10",
    ]
    .concat();
    let (mut remaining_errors, mut is_replacing_reply) = (3, false);
    proxy.set_filter(move |direction, bytes| {
        if direction == Direction::Request {
            is_replacing_reply =
                remaining_errors > 0 && memchr::memmem::find(bytes, b"SET n = 77").is_some();
        } else if std::mem::take(&mut is_replacing_reply) {
            remaining_errors -= 1;
            // The chunk may also contain the replies to later commands.
            let first = ..4 + usize::from(bytes[0]);
            bytes.splice(first, mock::encode_packet(1, &error));
            return Some((0, Fault::Pass));
        }
        None
    });
    pool.run(sql!("INSERT INTO t SET n = 77")).expect_ok();
    assert_eq!((query_values(&db), proxy.fault_count()), (vec![0, 77], 3));
}
