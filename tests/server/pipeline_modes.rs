//! Selection of pipelined or non-pipelined mode, and that both behave the same for the caller.

use crate::support::mock::PipeliningReaction;
use crate::support::*;

const MODES: [PipelineMode; 2] = [PipelineMode::Pipelined, PipelineMode::NonPipelined];

#[test]
fn pipeline_option_selects_the_mode_with_and_without_tls() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    for (options, pipelined) in [
        ("", 2),
        ("pipeline=off", 0),
        ("ssl_mode=REQUIRED", 2),
        ("ssl_mode=REQUIRED&pipeline=off", 0),
    ] {
        let pool = db.open_pool(options);
        pool.run(sql!("SELECT 1")).expect_ok();
        pool.run_blocking(sql!("SELECT 1")).unwrap().expect_ok();
        assert_eq!(pool.stats().connections_pipelined, pipelined, "{options}");
    }
}

#[test]
fn falls_back_to_non_pipelined_mode_if_a_proxy_rejects_pipelining() {
    for reaction in [PipeliningReaction::Disconnect, PipeliningReaction::Ignore] {
        let db = Database::new(PipelineMode::Pipelined, "CREATE TABLE t (n INT)");
        let proxy = FaultProxy::start(db.server.port);
        mock::reject_pipelining(&proxy, reaction);
        let pool = db.open_pool_at(&[proxy.port], "connect_timeout=2s");
        for _ in 0..2 {
            let jobs =
                (0..50).flat_map(|n| [sql!("INSERT INTO t VALUES (?)", n), sql!("SELECT 1")]);
            expect_ok_in_order(&pool.run_batched(jobs), 100);
            proxy.disconnect_all();
        }
        pool.run_blocking(sql!("INSERT INTO t VALUES (0)"))
            .unwrap()
            .expect_ok();
        assert_eq!(
            (db.count_rows("t"), pool.stats().connections_pipelined),
            (101, 0)
        );
        assert!(proxy.fault_count() > 0);
        let log_entries = pool
            .take_log()
            .into_iter()
            .filter(|entry| entry.message.contains("pipelin"));
        assert_eq!(log_entries.count(), 1, "{reaction:?}");
    }
}

#[test]
fn disconnect_during_the_probe_does_not_disable_pipelining_permanently() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    let (proxy, pool) = db.open_proxied_pool("initial_connections=0");
    // A query of the pipelining probe.
    proxy.schedule_fault(Trigger::Request("SELECT 2"), Fault::Disconnect);
    proxy.disconnect_all();
    pool.run(sql!("SELECT 1")).expect_ok();
    assert_eq!(proxy.fault_count(), 1);

    proxy.disconnect_all();
    pool.run(sql!("SELECT 1")).expect_ok();
    assert_eq!(pool.stats().connections_pipelined, 1);
}

const ALL_TYPES_SCHEMA: &str = "
    SET sql_mode = '';
    CREATE TABLE t (
        id INT AUTO_INCREMENT PRIMARY KEY, a TINYINT, b SMALLINT UNSIGNED, c MEDIUMINT, d BIGINT,
        e BIGINT UNSIGNED, f FLOAT, g DOUBLE, h DECIMAL(30, 10), i BIT(12), j YEAR, k DATE,
        l DATETIME(6), m TIMESTAMP(3) NULL, n TIME(2), o CHAR(3), p VARBINARY(9), q TEXT,
        r ENUM('x', 'y'), s SET('x', 'y'), u JSON, v POINT, w INT(6) ZEROFILL);
    INSERT INTO t VALUES
        (1, -128, 65535, -8388608, -9223372036854775808, 18446744073709551615, 0.1, 1e300,
         '12345678901234567890.0123456789', 0xA05, 1901, '2020-05-00', '9999-12-31 23:59:59.000001',
         '2020-01-01 00:00:00.5', '-838:59:59', 'é', 0x00ff, REPEAT('q', 300), 'y', 'x,y', '[1]',
         POINT(1, 2), 42),
        (2, 0, 0, 0, 0, 0, -0.0, 5e-324, 0, 0, 0, '0000-00-00', '0000-00-00', 0, '00:00:00.01', '',
         '', '', '', '', 'null', NULL, 0);
    INSERT INTO t (id) VALUES (3);
    CREATE PROCEDURE return_two_sets() BEGIN SELECT 1; SELECT 2, 3; END;
    CREATE PROCEDURE fail_after_result() BEGIN SELECT 1; SIGNAL SQLSTATE '45000'; END";

/// Clears the column metadata that may vary for a parameter: its exact type and its length.
fn normalize_replies(job: &Job, mut replies: Vec<Reply>) -> Vec<Reply> {
    if !job.statements[0].params.is_empty() {
        let columns = replies[0].sets.iter_mut().flat_map(|set| &mut set.types);
        columns.for_each(|[_kind, rest @ ..]| rest.fill(0));
    }
    replies
}

#[test]
fn both_modes_return_the_same_results() {
    let jobs = [
        sql!("SELECT * FROM t ORDER BY id"),
        sql!("SELECT * FROM t WHERE id = 0"),
        sql!("SELECT NULL, '', 1 / 0, CAST('1x' AS SIGNED)"),
        sql!("SELECT ? a, ? b, ? c, ? d", -1, 0.5, "text", Param::Null),
        sql!(
            "SELECT HEX(?) a, LENGTH(?) b",
            vec![0, 255],
            vec![0xc3, 0xa9]
        ),
        sql!("SELECT ? = 'A' a", b"a".to_vec()),
        sql!("SELECT ':name', 1-':b', ? /* :c **/", 1),
        sql!("SELECT (SELECT id FROM t WHERE id >= x.id) FROM t x ORDER BY id DESC"),
        sql!("SELECT 1;"),
        sql!("SELECT 1; -- the end"),
        sql!("SELECT 1; SELECT 2"),
        sql!("DO 1; DELETE FROM t"),
        sql!("/* nothing */"),
        sql!("SELECT ?"),
        sql!("SELECT ?, ?", 1),
        sql!("SELECT 1", 1),
        sql!("CALL return_two_sets()"),
        sql!("CALL fail_after_result()"),
        sql!("SHOW COLUMNS FROM t"),
        sql!("INSERT IGNORE INTO t (id, a) VALUES (1, 0), (NULL, 999)"),
        sql!("UPDATE t SET a = 0"),
        sql!("INSERT INTO t (id) VALUES (1)"),
        Job::batch([
            sql!("SELECT 1"),
            sql!("SELECT missing_column"),
            sql!("CALL return_two_sets()"),
            sql!("DO 1"),
        ]),
        Job::transaction([
            sql!("CALL return_two_sets()"),
            sql!("DELETE FROM t WHERE id = ?", 3),
        ]),
        sql!(
            "SELECT ? a, CHAR_LENGTH(?) b",
            vec![0, 255],
            vec![0xc3, 0xa9]
        ),
    ];
    let pools = MODES.map(|mode| Database::new(mode, ALL_TYPES_SCHEMA).open_pool(""));
    let mut differences = Vec::new();
    for job in jobs.into_iter().flat_map(|job| [job.clone(), job.binary()]) {
        let [pipelined, non_pipelined] = pools.each_ref().map(|pool| {
            let accepted = pool.try_submit(&job).map_err(|error| error.status);
            accepted.map(|()| normalize_replies(&job, pool.drain().remove(0).replies))
        });
        if pipelined != non_pipelined {
            differences.push(format!("{job:?}\n{pipelined:?}\n{non_pipelined:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn both_modes_accept_the_same_corrupted_replies() {
    let proxied_pools =
        MODES.map(|mode| Database::new(mode, "DO 0").open_proxied_pool("stall_timeout=100ms"));
    let text = sql!("SELECT CONCAT('nee', 'dle') a, 12345 b, NULL c UNION ALL SELECT 'x', 2, 'y'");
    let (mut seeds, mut rejected_count) = (fastrand::Rng::with_seed(get_seed()), 0);
    for job in [text.clone(), text.binary()].iter().cycle().take(150) {
        let seed = seeds.u64(..);
        let get_accepted_replies = |(proxy, pool): &(FaultProxy, Pool)| {
            let mut random = Some(fastrand::Rng::with_seed(seed));
            mock::rewrite_replies(proxy, "needle", Fault::Pass, move |bytes| {
                if let Some(mut random) = random.take() {
                    *bytes = mock::corrupt_reply(bytes, &mut random);
                }
            });
            let replays = pool.stats().replays;
            let outcome = pool.run(job.clone());
            let is_accepted = outcome.is_ok() && pool.stats().replays == replays;
            // A corrupted column definition may stay cached for this connection, which is correct.
            proxy.disconnect_all();
            pool.run(sql!("SELECT 1")).expect_ok();
            is_accepted.then_some(outcome.replies)
        };
        // Under load a valid reply can exceed stall_timeout, so a difference must occur three
        // times.
        let attempts =
            std::iter::repeat_with(|| proxied_pools.each_ref().map(get_accepted_replies))
                .enumerate();
        let mut final_attempts =
            attempts.filter(|(attempt_index, [a, b])| a == b || *attempt_index == 2);
        let (_, [pipelined, non_pipelined]) = final_attempts.next().unwrap();
        rejected_count += usize::from(pipelined.is_none());
        assert_eq!(pipelined, non_pipelined, "corruption seed {seed}");
    }
    assert!((50..140).contains(&rejected_count), "{rejected_count}");
}

#[test]
fn non_pipelined_mode_sends_nothing_after_a_failed_statement() {
    let db = Database::new(
        PipelineMode::NonPipelined,
        "CREATE TABLE t (n INT PRIMARY KEY)",
    );
    let (proxy, pool) = db.open_proxied_pool("");
    proxy.schedule_fault(
        Trigger::Request("DELETE FROM t WHERE n = 12345"),
        Fault::Pass,
    );
    let insert = sql!("INSERT INTO t SET n = 1");
    let job = Job::transaction([
        insert.clone(),
        insert,
        sql!("DELETE FROM t WHERE n = 12345"),
    ]);
    pool.run(job).expect_errno(1062);
    assert_eq!(proxy.fault_count(), 0);
    pool.run(sql!("DELETE FROM t WHERE n = 12345")).expect_ok();
    assert_eq!(proxy.fault_count(), 1);
}

#[test]
fn connection_fails_if_multi_statements_cannot_be_disabled() {
    const COM_SET_OPTION_PACKET: &[u8] = b"\x03\0\0\0\x1b\x01\0";
    for mode in MODES {
        let db = Database::new(mode, "DO 0");
        let proxy = FaultProxy::start(db.server.port);
        // The server rejects an unknown option.
        proxy.set_filter(|_, bytes| {
            if bytes.starts_with(COM_SET_OPTION_PACKET) {
                bytes[5] = 9;
            }
            None
        });
        let error = Pool::open(&db.format_url(&[proxy.port], "")).err().unwrap();
        assert!(error.message.contains("multi-statements"), "{error:?}");
    }
}

#[test]
fn lost_connection_error_names_the_endpoint() {
    let (proxy, pool) = Database::new(PipelineMode::Pipelined, "DO 0").open_proxied_pool("");
    proxy.schedule_fault(Trigger::Request("CREATE TABLE"), Fault::Disconnect);
    let message = pool.run(sql!("CREATE TABLE t (n INT)")).message;
    let expected = format!("connection to 127.0.0.1:{} lost", proxy.port);
    assert!(message.contains(&expected), "{message}");
}
