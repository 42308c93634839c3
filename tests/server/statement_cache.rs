//! The statement cache does not change results, and its memory on the server is bounded.

use crate::support::*;

/// Reads a counter of the session of a pool with one worker.
fn get_session_status(pool: &Pool, name: &str) -> usize {
    let outcome = pool.run(sql!(format!("SHOW SESSION STATUS LIKE '{name}'")));
    let value = outcome.expect_ok().sets[0].rows[0][1].as_ref().unwrap();
    str::from_utf8(value).unwrap().parse().unwrap()
}

fn get_session_memory(pool: &Pool) -> usize {
    if !Server::shared().is_mysql {
        return get_session_status(pool, "Memory_used");
    }
    let sql = "SELECT SUM(current_number_of_bytes_used)
        FROM performance_schema.memory_summary_by_thread_by_event_name
        WHERE thread_id = PS_CURRENT_THREAD_ID() AND event_name LIKE 'memory/sql/%'";
    pool.run(sql!(sql)).text().parse().unwrap()
}

fn format_int_columns(count: usize) -> String {
    let columns: Vec<_> = (0..count).map(|index| format!("c{index} INT")).collect();
    columns.join(",")
}

fn repeat_list(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

#[test]
fn values_are_converted_by_the_current_column_type() {
    const VARCHAR: &str = "VARCHAR(40)";
    // The old type, a value for it, the new type, a value for that, and the stored text.
    let cases: [(&str, Param, &str, Param, &str); _] = [
        ("INT", "1".into(), VARCHAR, "007".into(), "007"),
        (
            "INT",
            b"1".to_vec().into(),
            "VARBINARY(9)",
            b"007".to_vec().into(),
            "007",
        ),
        (
            "DECIMAL(9, 2)",
            "1".into(),
            VARCHAR,
            "01.50".into(),
            "01.50",
        ),
        ("DOUBLE", "1".into(), VARCHAR, "1e2".into(), "1e2"),
        (
            "DOUBLE",
            "1".into(),
            "BIGINT",
            "9007199254740993".into(),
            "9007199254740993",
        ),
        ("BIT(8)", "1".into(), VARCHAR, "007".into(), "007"),
        ("YEAR", "2001".into(), VARCHAR, "007".into(), "007"),
        (
            "DATETIME",
            "2020-01-02".into(),
            VARCHAR,
            "20-1-2".into(),
            "20-1-2",
        ),
        ("TIME", "1".into(), VARCHAR, "007".into(), "007"),
        ("DATE", 20200102.into(), "BIGINT", 991231.into(), "991231"),
        ("TIME", 1.5.into(), VARCHAR, 2.5.into(), "2.5"),
        (
            "JSON",
            "1".into(),
            VARCHAR,
            "007\u{1F600}".into(),
            "007\u{1F600}",
        ),
        (
            "ENUM('a') CHARSET latin1",
            "a".into(),
            VARCHAR,
            "ж".into(),
            "ж",
        ),
        (
            "VARCHAR(9) CHARSET utf8mb3",
            "a".into(),
            VARCHAR,
            "\u{1F600}".into(),
            "\u{1F600}",
        ),
        (
            "TEXT CHARSET utf8mb3",
            "a".into(),
            "TEXT",
            "\u{1F600}".into(),
            "\u{1F600}",
        ),
        (
            "VARCHAR(9) CHARSET latin1",
            "a".into(),
            "VARBINARY(9)",
            "é".into(),
            "é",
        ),
        (
            VARCHAR,
            "a".into(),
            "BIGINT",
            "9007199254740993".into(),
            "9007199254740993",
        ),
        ("INT", 1.into(), VARCHAR, 7.into(), "7"),
    ];
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    let pool = db.open_pool("max_connections=2");
    let mut mismatches = Vec::new();
    for (index, (old_type, old_value, new_type, new_value, expected)) in
        cases.into_iter().enumerate()
    {
        db.execute(&format!("CREATE TABLE t{index} (v {old_type})"));
        let insert_sql = format!("INSERT INTO t{index} VALUES (?)");
        let registered = pool.register(&format!("{insert_sql} /* registered */"));
        // A merged INSERT, a transaction, a checkout, a blocking call and a registered statement.
        let insert_rows = |value: &Param| {
            let job = sql!(&insert_sql, value.clone());
            pool.run_batched([job.clone(), job.clone()]);
            pool.run(Job::transaction([job.clone()]));
            pool.run_checked_out(job.clone());
            pool.run_blocking(job).unwrap();
            registered.run(value.clone());
        };
        insert_rows(&old_value);
        assert_eq!(db.count_rows(&format!("t{index}")), 6, "{old_type}");
        db.execute(&format!("DELETE FROM t{index}"));
        let alter_sql = format!("ALTER TABLE t{index} MODIFY v {new_type}");
        if index % 2 == 0 {
            db.execute(&alter_sql);
        } else {
            pool.run(sql!(alter_sql)).expect_ok();
        }
        insert_rows(&new_value);
        insert_rows(&new_value);
        let actual = db.query_rows::<Vec<u8>>(&format!("SELECT v FROM t{index}"));
        if actual != [expected.as_bytes(); 12] {
            mismatches.push(format!("{old_type} to {new_type}: {actual:?}"));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn where_clause_compares_by_the_current_column_type() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (v INT); INSERT INTO t VALUES (7)",
    );
    let pool = db.open_pool("max_connections=2");
    let select_rows = || {
        let job = sql!("SELECT GROUP_CONCAT(v) FROM t WHERE v = ?", "007");
        [pool.run(job.clone()), pool.run_blocking(job).unwrap()]
            .map(|outcome| outcome.text().to_owned())
    };
    assert_eq!(select_rows(), ["7"; 2]);
    db.execute("ALTER TABLE t MODIFY v VARCHAR(9); INSERT INTO t VALUES ('007')");
    assert_eq!(select_rows(), ["007"; 2]);
}

#[test]
fn null_value_does_not_preserve_an_earlier_numeric_type() {
    let schema = "CREATE TABLE t (v VARCHAR(9), n INT); INSERT t VALUES ('1', 0)";
    let db = Database::new(PipelineMode::Pipelined, schema);
    let pool = db.open_pool("");
    let update = |value: Param| pool.run(sql!("UPDATE t SET n = 1 WHERE v <=> ?", value));
    update(1.into()).expect_ok();
    db.execute("INSERT t VALUES ('x', 0)");
    assert_eq!(update(Param::Null).expect_ok().warnings, 0);
}

/// MySQL takes the type of a NULL from the table whenever it prepares a statement again.
#[test]
fn null_value_does_not_preserve_an_intermediate_column_type() {
    let db = Database::new(PipelineMode::Pipelined, "CREATE TABLE t (v VARCHAR(9))");
    let pool = db.open_pool("");
    let insert = |value: Param| pool.run(sql!("INSERT INTO t VALUES (?)", value)).is_ok();
    assert!(insert("1".into()));
    db.execute("ALTER TABLE t MODIFY v INT");
    assert!(insert(Param::Null));
    db.execute("DELETE FROM t; ALTER TABLE t MODIFY v VARCHAR(9)");
    assert!(insert("007".into()));
    assert_eq!(db.query_value::<String>("SELECT v FROM t"), "007");
}

#[test]
fn common_values_reuse_the_cached_statement() {
    let schema =
        "CREATE TABLE t (n INT UNSIGNED, x FLOAT, a TEXT CHARSET utf8mb3, u VARCHAR(9), b BLOB)";
    let pool = Database::new(PipelineMode::Pipelined, schema).open_pool("");
    let job = sql!(
        "INSERT INTO t VALUES (?, ?, ?, ?, ?)",
        1,
        0.5,
        "0 0 1",
        "é",
        vec![0xff]
    );
    pool.run(job.clone()).expect_ok();
    let close_count = get_session_status(&pool, "Com_stmt_close");
    for _ in 0..5 {
        pool.run(job.clone()).expect_ok();
    }
    assert_eq!(get_session_status(&pool, "Com_stmt_close"), close_count);
}

#[test]
fn default_cache_adds_at_most_50_mb_on_the_server() {
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT)",
    );
    db.execute(&format!("CREATE TABLE wide ({})", format_int_columns(200)));
    type CreateJob = fn(usize) -> Job;
    let workloads: [(&str, usize, CreateJob); _] = [
        ("placeholders", 1000, |count| {
            let sql = format!("SELECT n FROM t WHERE id IN ({})", repeat_list("?", count));
            Job::single(sql, (0..count).map(Param::from).collect())
        }),
        ("literals", 150, |count| {
            sql!(
                format!(
                    "SELECT n FROM t WHERE id IN ({}, ?)",
                    repeat_list("1", 3000 + count)
                ),
                1
            )
        }),
        ("long text", 300, |count| {
            sql!(
                format!(
                    "SELECT n FROM t WHERE id = ? AND n = LENGTH('{}')",
                    "x".repeat(100_000 + count)
                ),
                1
            )
        }),
        ("result columns", 700, |number| {
            sql!(format!("SELECT *, {number} FROM wide WHERE c0 = ?"), 1)
        }),
        ("small statements", 2000, |number| {
            sql!(format!("SELECT n + {number} FROM t WHERE id = ?"), 1)
        }),
    ];
    for (name, job_count, create_job) in workloads {
        let pool = db.open_pool("");
        let initial_bytes = get_session_memory(&pool);
        let mut peak_bytes = 0;
        for first_number in (1..=job_count).step_by(25) {
            expect_ok_in_order(
                &pool.run_batched((first_number..first_number + 25).map(create_job)),
                25,
            );
            peak_bytes = peak_bytes.max(get_session_memory(&pool) - initial_bytes);
        }
        println!("{name}: {peak_bytes} bytes");
        assert!(
            (5_000_000..50_000_000).contains(&peak_bytes),
            "{name}: {peak_bytes} bytes"
        );
    }
}

#[test]
fn merged_inserts_stay_cached_beside_an_oversized_statement() {
    const COLUMN_COUNT: usize = 16;
    let schema = format!(
        "CREATE TABLE t0 ({}); CREATE TABLE t1 LIKE t0; CREATE TABLE t2 LIKE t0",
        format_int_columns(COLUMN_COUNT)
    );
    let pool = Database::new(PipelineMode::Pipelined, &schema).open_pool("");
    let create_job = |sql: String, count| Job::single(sql, vec![Param::Int(1); count]);
    let run_workload = || {
        for table_index in 0..3 {
            let sql = format!(
                "INSERT INTO t{table_index} VALUES ({})",
                repeat_list("?", COLUMN_COUNT)
            );
            let jobs = vec![create_job(sql, COLUMN_COUNT); 511];
            expect_ok_in_order(&pool.run_batched(jobs), 511);
        }
        let sql = format!("SELECT 0 IN ({})", repeat_list("?", 60_000));
        pool.run(create_job(sql, 60_000)).expect_ok();
    };
    let close_count = get_session_status(&pool, "Com_stmt_close");
    for _ in 0..3 {
        run_workload();
    }
    // Only the oversized statement is closed.
    assert_eq!(get_session_status(&pool, "Com_stmt_close"), close_count + 3);
}
