//! The guarantees hold for any value of the server's session variables.

use crate::support::*;

for_each_pipeline_mode!(writes_commit_once_with_any_session_setting);

const SETTINGS: [&str; 12] = [
    "autocommit=0",
    "completion_type=CHAIN",
    "completion_type='RELEASE'",
    "sql_select_limit=0",
    "sql_safe_updates=1",
    "sql_mode='ANSI,NO_BACKSLASH_ESCAPES,NO_UNSIGNED_SUBTRACTION,PAD_CHAR_TO_FULL_LENGTH'",
    "sql_mode='TRADITIONAL,ONLY_FULL_GROUP_BY,HIGH_NOT_PRECEDENCE'",
    "unique_checks=0,foreign_key_checks=0",
    "max_error_count=0,sql_notes=0,lc_messages='de_DE'",
    "NAMES%20latin1",
    "SESSION%20TRANSACTION%20ISOLATION%20LEVEL%20SERIALIZABLE",
    "SESSION%20TRANSACTION%20ISOLATION%20LEVEL%20READ%20UNCOMMITTED",
];

fn writes_commit_once_with_any_session_setting(mode: PipelineMode) {
    let mut failed_settings = Vec::new();
    for setting in SETTINGS {
        if std::panic::catch_unwind(|| write_with_connection_losses(mode, setting)).is_err() {
            failed_settings.push(setting);
        }
    }
    assert!(failed_settings.is_empty(), "{failed_settings:?}");
}

fn write_with_connection_losses(mode: PipelineMode, setting: &str) {
    println!("{setting}");
    let db = Database::new(mode, "CREATE TABLE t (id INT PRIMARY KEY)");
    let (proxy, pool) = db.open_proxied_pool(&format!("init_sql=SET%20{setting}"));
    let create_insert = |id: usize| sql!("INSERT INTO t VALUES (?)", id);

    let outcomes = pool.run_batched([1, 2, 1, 3].map(create_insert));
    let error_numbers: Vec<_> = outcomes.iter().map(|outcome| outcome.errno).collect();
    assert_eq!(
        (error_numbers, db.count_rows("t")),
        (vec![0, 0, 1062, 0], 3)
    );

    for (id, fault) in [(4, Fault::Disconnect), (5, Fault::DropReply)] {
        proxy.schedule_fault(Trigger::Request("COMMIT"), fault);
        pool.run(create_insert(id)).expect_ok();
        proxy.clear_filter();
        assert_eq!(db.count_rows("t"), id);
    }
    proxy.schedule_fault(Trigger::Request("id = 5"), Fault::Disconnect);
    pool.run(sql!("DELETE FROM t WHERE id = 5")).expect_ok();
    assert_eq!((pool.stats().settled, db.count_rows("t")), (2, 4));
}
