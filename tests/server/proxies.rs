//! Proxies that cannot be installed here, mocked by what their source code says that they reject.

use std::collections::HashSet;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::support::mock::{COM_QUERY, COM_STMT_PREPARE};
use crate::support::*;

const SCHEMA: &str = "CREATE TABLE t (n INT PRIMARY KEY)";
const VERSION_COMMENT_QUERY: &str = "select @@version_comment limit 1";

fn create_insert(n: usize) -> Job {
    sql!("INSERT INTO t VALUES (?)", n)
}

fn format_rejection(errno: u16) -> String {
    format!("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {errno}")
}

/// Whether `sql` ends a transaction with a clause such as AND NO CHAIN.
fn has_completion_clause(sql: &str) -> bool {
    (sql.starts_with("COMMIT ") || sql.starts_with("ROLLBACK ")) && !sql.contains(" TO ")
}

/// ProxySQL with the usual rules, which route a SELECT without FOR UPDATE to a replica.
fn mock_proxysql(proxy: &FaultProxy) {
    const KNOWN_SETTINGS: [&str; 8] = [
        "NAMES",
        "STATEMENT",
        "TRANSACTION",
        "autocommit",
        "character_set_connection",
        "collation_connection",
        "innodb_lock_wait_timeout",
        "sql_select_limit",
    ];
    let (mut is_locked_to_hostgroup, mut prepared_texts) = (false, HashSet::new());
    mock::rewrite_statements(proxy, move |command, sql| {
        if let Some(setting) = sql.strip_prefix("SET ") {
            is_locked_to_hostgroup |= !KNOWN_SETTINGS.iter().any(|name| setting.starts_with(name));
        }
        match command {
            COM_QUERY if sql == VERSION_COMMENT_QUERY => Some("SELECT '(ProxySQL)'".into()),
            _ if is_locked_to_hostgroup
                && sql.starts_with("SELECT")
                && !sql.ends_with("FOR UPDATE") =>
            {
                Some(format_rejection(9006))
            }
            // Known text is prepared only when it is executed, under the character set of that time.
            COM_STMT_PREPARE if sql.contains("dec8") && !prepared_texts.insert(sql.to_owned()) => {
                Some(format_rejection(1253))
            }
            _ => None,
        }
    });
}

#[test]
fn proxysql_routes_reads_and_merges_writes() {
    let db = Database::new(PipelineMode::NonPipelined, SCHEMA);
    let proxy = FaultProxy::start(db.server.port);
    mock_proxysql(&proxy);
    for _ in 0..2 {
        let pool = db.open_pool_at(&[proxy.port], "");
        for change in [
            "DELETE FROM t",
            "DELETE FROM t; ALTER TABLE t COMMENT 'new'",
        ] {
            db.execute(change);
            let merged_count = pool.stats().statements_merged;
            expect_ok_in_order(&pool.run_batched((0..20).map(create_insert)), 20);
            assert!(pool.stats().statements_merged > merged_count, "{change}");
            assert_eq!(pool.run(sql!("SELECT COUNT(*) FROM t")).text(), "20");
        }
    }
}

/// MySQL hides the trigger from this account, and no session tracker reports the MyISAM write.
#[test]
fn proxysql_does_not_group_writes_that_fire_a_hidden_trigger() {
    let mut db = Database::new(PipelineMode::NonPipelined, SCHEMA);
    db.execute(
        "CREATE TABLE audit (n INT) ENGINE=MyISAM;
         CREATE TRIGGER write_audit AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.n)",
    );
    db.restrict_privileges("SELECT, INSERT, UPDATE, DELETE, CREATE");
    let proxy = FaultProxy::start(db.server.port);
    mock_proxysql(&proxy);
    let pool = db.open_pool_at(&[proxy.port], "");
    pool.run_batched([1, 2, 3].map(create_insert));
    assert_eq!((pool.stats().commits, pool.stats().replays), (0, 0));
}

/// MaxScale and ProxySQL would consider the transaction still open, and MaxScale could replay it.
#[test]
fn transactions_end_without_a_completion_clause() {
    let db = Database::new(PipelineMode::NonPipelined, SCHEMA);
    let proxy = FaultProxy::start(db.server.port);
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let proxy_counts = counts.clone();
    mock::rewrite_statements(&proxy, move |_, sql| {
        proxy_counts[0].fetch_add(matches!(sql, "COMMIT" | "ROLLBACK").into(), SeqCst);
        proxy_counts[1].fetch_add(has_completion_clause(sql).into(), SeqCst);
        None
    });
    let pool = db.open_pool_at(&[proxy.port], "");
    let outcomes = pool.run_batched([
        create_insert(1),
        Job::transaction([create_insert(2), create_insert(1)]),
        Job::transaction([sql!("SET @n = 3"), sql!("INSERT INTO t VALUES (@n)")]),
    ]);
    let error_numbers: Vec<_> = outcomes.iter().map(|outcome| outcome.errno).collect();
    assert_eq!((error_numbers, db.count_rows("t")), (vec![0, 1062, 0], 2));
    assert!(counts[0].load(SeqCst) > 2);
    assert_eq!(counts[1].load(SeqCst), 0);
}

#[test]
fn commit_ignores_a_completion_type_that_the_job_sets() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    db.execute("CREATE PROCEDURE release_at_commit() SET completion_type = 'RELEASE'");
    let pool = db.open_pool("");
    let settings = [
        "SET Completion_Type = 'RELEASE'",
        "CALL release_at_commit()",
    ];
    for (n, setting) in settings.into_iter().enumerate() {
        pool.run(Job::transaction([sql!(setting), create_insert(n)]))
            .expect_ok();
        pool.run(sql!("SELECT 1")).expect_ok();
        assert_eq!(pool.stats().reconnects, 0, "{setting}");
    }
}

fn mock_vitess(proxy: &FaultProxy) {
    mock::rewrite_statements(proxy, |_, sql| match sql {
        VERSION_COMMENT_QUERY => {
            Some("SELECT 'Version: 22.0.0 (Git revision 0 branch ''HEAD'')'".into())
        }
        _ if has_completion_clause(sql) || sql.starts_with("KILL IS_") => {
            Some(format_rejection(1105))
        }
        _ if sql.starts_with("DO LAST_INSERT_ID") => Some("DO 0".into()),
        _ if sql.contains("LAST_INSERT_ID(0)") => Some(format_rejection(1235)),
        _ if ["session_track", "character_set", "collation"]
            .iter()
            .any(|name| sql.starts_with(&format!("SET {name}"))) =>
        {
            Some("DO 0".into())
        }
        _ => None,
    });
}

/// A transaction that spans shards can commit in part, so neither a group nor the marker is safe.
#[test]
fn vitess_commits_each_job_separately_without_the_marker() {
    let db = Database::new(PipelineMode::NonPipelined, SCHEMA);
    let vitess = FaultProxy::start(db.server.port);
    mock_vitess(&vitess);
    let network = FaultProxy::start(vitess.port);
    let pool = db.open_pool_at(&[network.port], "");
    expect_ok_in_order(&pool.run_batched((0..10).map(create_insert)), 10);
    assert_eq!(
        (pool.stats().commits, pool.stats().statements_merged),
        (10, 0)
    );

    network.schedule_fault(Trigger::Request("INSERT"), Fault::Disconnect);
    pool.run(sql!("INSERT INTO t VALUES (10)")).expect_ok();
    network.schedule_fault(Trigger::Request("COMMIT"), Fault::DropReply);
    pool.run(create_insert(11))
        .expect_status(ASYNCPOOL_ERR_UNKNOWN);
    assert_eq!(pool.run(sql!("SELECT COUNT(*) FROM t")).text(), "12");
    assert_eq!(db.query_rows::<String>("SHOW TABLES"), ["t"]);
    // A reconnect would lose the value.
    pool.run(sql!("SELECT LAST_INSERT_ID()"))
        .expect_status(ASYNCPOOL_ERR_ARGUMENT);
}

/// With EOF packets, MySQL Router would not forward the end of the reply.
#[test]
fn prepared_call_returns_its_out_parameter() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE PROCEDURE return_value(OUT n INT) SET n = 7",
    );
    let pool = db.open_pool("");
    assert_eq!(
        pool.run(sql!("CALL return_value(?)", Param::Null)).text(),
        "7"
    );
}

/// MySQL Router passes the pipelining probe only with TLS.
#[test]
fn pipeline_of_commands_of_any_length_is_executed_intact() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    let values = Vec::from_iter((1..200).map(|n| "x".repeat(n * n % 997 + 1)));
    // MySQL 5.7 has no TLS 1.2.
    for ssl_mode in ["DISABLED", "PREFERRED"] {
        let pool = db.open_pool(&format!("ssl_mode={ssl_mode}"));
        let outcomes = pool.run_batched(
            values
                .iter()
                .map(|value| sql!(format!("SELECT '{value}' AS a"))),
        );
        assert!(outcomes.iter().map(Outcome::text).eq(&values), "{ssl_mode}");
        assert!(ssl_mode == "DISABLED" || pool.stats().connections_pipelined > 0);
    }
}

#[test]
fn results_are_the_same_with_and_without_eof_packets() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE PROCEDURE return_value(OUT n INT) BEGIN SELECT 1; SET n = 7; END",
    );
    let jobs = [
        sql!("SELECT CAST('1x' AS SIGNED), ?", 2),
        sql!("SELECT 1 FROM DUAL WHERE 0"),
        sql!("CALL return_value(?)", Param::Null),
        sql!("SELECT 'last'"),
    ];
    let [with_eof, without_eof] = [true, false].map(|has_eof_packets| {
        let proxy = FaultProxy::start(db.server.port);
        if has_eof_packets {
            proxy.require_eof_packets();
        }
        // The last row, and the header of a packet with the length and the sequence id of an EOF packet.
        mock::rewrite_replies(&proxy, "\x04last\x05\0\0\x05", Fault::Pass, |_| ());
        let outcomes = db.open_pool_at(&[proxy.port], "").run_batched(jobs.clone());
        expect_ok_in_order(&outcomes, jobs.len());
        assert_eq!(proxy.fault_count(), usize::from(has_eof_packets));
        Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.replies))
    });
    assert_eq!(with_eof, without_eof);
    assert_eq!(with_eof[0][0].warnings, 1);
    assert_eq!(with_eof[2][0].sets[1].rows, [[Some(b"7".to_vec())]]);
}
