//! Stale prepared statements, limits on their number and on packet size, and parameter encoding.

use crate::support::*;

for_each_pipeline_mode!(
    registered_statement_is_prepared_again_when_stale,
    stale_statement_keeps_its_order_in_a_group,
    persistent_error_1615_fails_the_job,
    transaction_may_exceed_the_statement_cache,
    evicts_statements_at_max_prepared_stmt_count,
    exceeding_max_allowed_packet_fails_only_that_job,
    payloads_near_the_maximum_packet_size_round_trip,
    text_is_stored_unchanged,
    escaping_does_not_block,
    out_parameters_are_the_last_result_set,
);

const SCHEMA: &str = "
    CREATE TABLE p (id INT PRIMARY KEY, history VARCHAR(100) NOT NULL);
    INSERT INTO p VALUES (1, '')";

fn create_append(text: &str) -> Job {
    sql!("UPDATE p SET history = CONCAT(history, ?)", text)
}

fn registered_statement_is_prepared_again_when_stale(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    let statement = pool.register("SELECT * FROM p WHERE ? = 'mocked'");
    let get_column_names = || {
        let set = statement.run("mocked").expect_ok().sets[0].clone();
        assert_eq!(set.rows[0][0].as_deref(), Some(&b"1"[..]));
        set.names
    };
    assert_eq!(get_column_names(), ["id", "history"]);
    db.kill_sessions();
    assert_eq!(get_column_names(), ["id", "history"]);
    db.execute("ALTER TABLE p ADD COLUMN x INT");
    assert_eq!(get_column_names(), ["id", "history", "x"]);
    db.execute("ALTER TABLE p MODIFY id VARCHAR(9), CHANGE x y DATE");
    for _ in 0..2 {
        assert_eq!(get_column_names(), ["id", "history", "y"]);
    }
    for errno in [1243, 1615] {
        mock::reject_executions(&proxy, "mocked", errno, 1);
        assert_eq!(get_column_names(), ["id", "history", "y"]);
    }
    assert_eq!(proxy.fault_count(), 2);
}

fn stale_statement_keeps_its_order_in_a_group(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    for errno in [1243, 1615] {
        let parts = [
            create_append("<"),
            create_append("mocked"),
            create_append(">"),
        ];
        for jobs in [
            parts.to_vec(),
            vec![Job::transaction(parts.clone())],
            vec![Job::batch(parts)],
        ] {
            db.execute("UPDATE p SET history = ''");
            mock::reject_executions(&proxy, "mocked", errno, 1);
            expect_ok_in_order(&pool.run_batched(jobs.clone()), jobs.len());
            assert_eq!(
                db.query_value::<String>("SELECT history FROM p"),
                "<mocked>"
            );
        }
        mock::reject_executions(&proxy, "mocked", errno, 1);
        let reads = ["<", "mocked", ">"].map(|text| sql!("SELECT ?", text));
        let outcomes = pool.run_batched(reads);
        assert_eq!(
            outcomes.iter().map(Outcome::text).collect::<String>(),
            "<mocked>"
        );
    }
    assert_eq!(proxy.fault_count(), 8);
}

fn persistent_error_1615_fails_the_job(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("retry_timeout=500ms");
    mock::reject_executions(&proxy, "mocked", 1615, usize::MAX);
    let jobs = [
        create_append("<"),
        create_append("mocked"),
        sql!("SELECT ?", "mocked"),
        create_append(">"),
    ];
    let outcomes = pool.run_batched(jobs);
    outcomes[1].expect_errno(1615);
    outcomes[2].expect_errno(1615);
    assert_eq!(db.query_value::<String>("SELECT history FROM p"), "<>");
}

fn create_distinct_read(number: usize) -> Job {
    sql!(format!("SELECT ? + {number}"), 0)
}

fn create_distinct_write(number: usize) -> Job {
    sql!(format!("INSERT INTO p VALUES (? + {number}, '')"), 2)
}

fn transaction_may_exceed_the_statement_cache(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let pool = db.open_pool("statement_cache=2");
    pool.run(Job::transaction((0..50).map(create_distinct_write)))
        .expect_ok();
    let outcomes = pool.run_batched((0..100).map(|n| create_distinct_read(n % 7)));
    for (n, outcome) in outcomes.iter().enumerate() {
        assert_eq!(outcome.text(), (n % 7).to_string());
    }
    assert_eq!(db.count_rows("p"), 51);
}

fn evicts_statements_at_max_prepared_stmt_count(mode: PipelineMode) {
    let db = Database::create_on(
        Server::start(&["--max-prepared-stmt-count=50"]),
        mode,
        SCHEMA,
    );
    let pool = db.open_pool("workers=8");
    // One connection first uses all of max_prepared_stmt_count, and then stays idle.
    for number in 0..60 {
        pool.run_blocking(create_distinct_read(number))
            .unwrap()
            .expect_ok();
    }
    pool.submit_all((0..2000).map(|n| {
        if n % 4 == 0 {
            create_distinct_write(n)
        } else {
            create_distinct_read(n)
        }
    }));
    for outcome in pool.drain() {
        outcome.expect_ok();
        if outcome.index % 4 != 0 {
            assert_eq!(outcome.text(), outcome.index.to_string());
        }
    }
    pool.run(Job::transaction((2000..2100).map(create_distinct_write)))
        .expect_ok();
    assert_eq!((db.count_rows("p"), pool.stats().reconnects), (601, 0));
    pool.close(0);
    wait_until("all prepared statements are closed", || {
        db.get_server_status("Prepared_stmt_count") == "0"
    });
}

fn exceeding_max_allowed_packet_fails_only_that_job(mode: PipelineMode) {
    let limit: usize = 1 << 20;
    let server = Server::start(&["--max-allowed-packet=1M"]);
    let db = Database::create_on(server, mode, "CREATE TABLE b (data LONGBLOB)");
    let pool = db.open_pool("");
    let create_blob_insert =
        |size: usize| sql!("INSERT INTO b VALUES (?)", vec![b'x'; size]).keys(7, 0);
    let text = |size: usize| sql!(format!("INSERT INTO b VALUES ('{}')", "x".repeat(size)));
    let oversized_transaction =
        Job::transaction([create_blob_insert(1), create_blob_insert(2 * limit)]);
    let outcomes = pool.run_batched([
        create_blob_insert(1),
        create_blob_insert(2 * limit),
        text(2 * limit),
        oversized_transaction,
        create_blob_insert(1),
    ]);
    for outcome in &outcomes[1..4] {
        outcome.expect_status(ASYNCPOOL_ERR_TOO_LARGE);
        assert!(
            outcome.message.contains("max_allowed_packet"),
            "{}",
            outcome.message
        );
    }
    assert_eq!(db.count_rows("b"), 2);

    // A merge of these statements would exceed max_allowed_packet.
    expect_ok_in_order(
        &pool.run_batched(vec![create_blob_insert(limit / 3); 12]),
        12,
    );
    expect_ok_in_order(&pool.run_batched(vec![text(limit / 3); 12]), 12);

    let mut stored_count = 26;
    for size in (limit - 40..limit + 2).step_by(3) {
        for outcome in pool.run_batched([create_blob_insert(size), text(size)]) {
            assert!([ASYNCPOOL_OK, ASYNCPOOL_ERR_TOO_LARGE].contains(&outcome.status));
            stored_count += usize::from(outcome.is_ok());
        }
    }
    assert_eq!(
        (db.count_rows("b"), pool.stats().reconnects),
        (stored_count, 0)
    );

    // max_allowed_packet limits requests only; the server does send a larger row.
    let wide = pool.run(sql!(
        "SELECT REPEAT('a', ?), REPEAT('b', ?)",
        limit - 9,
        limit - 9
    ));
    assert_eq!(wide.bytes().len(), limit - 9);
}

fn payloads_near_the_maximum_packet_size_round_trip(mode: PipelineMode) {
    const MAX_PAYLOAD_BYTES: usize = 0xff_ffff;
    let db = Database::new(mode, "DO 0");
    let pool = db.open_pool("stall_timeout=10m");
    let mut block = [0; 4099];
    block.fill_with(|| fastrand::alphanumeric() as u8);
    let data = block.repeat(MAX_PAYLOAD_BYTES / block.len() + 2);
    // The sizes at which the request and the row exactly fill a packet, and at which the length
    // prefix grows to 9 bytes.
    let boundaries = [
        MAX_PAYLOAD_BYTES - 18,
        MAX_PAYLOAD_BYTES - 6,
        MAX_PAYLOAD_BYTES + 1,
    ];
    for size in boundaries.into_iter().flat_map(|size| size - 1..=size + 1) {
        let outcome = pool.run(sql!("SELECT ? AS data", data[..size].to_vec()));
        assert!(outcome.bytes() == &data[..size], "{size} bytes");
    }
    // In the text protocol, the sizes at which the request and the row exactly fill a packet.
    for size in [
        MAX_PAYLOAD_BYTES - 18,
        MAX_PAYLOAD_BYTES - 4,
        MAX_PAYLOAD_BYTES + 1,
    ] {
        let text = str::from_utf8(&data[..size]).unwrap();
        let outcome = pool.run(sql!(format!("SELECT '{text}' AS data")));
        assert!(outcome.bytes() == text.as_bytes(), "{size} bytes");
    }
    assert_eq!(pool.stats().reconnects, 0);
}

fn text_is_stored_unchanged(mode: PipelineMode) {
    let text = "\u{1F600}'\\\0\\";
    let server = Server::start(&["--character-set-server=latin1"]);
    let schema = "ALTER DATABASE CHARACTER SET latin1;
        CREATE TABLE t (name VARCHAR(20) CHARACTER SET utf8mb4)";
    let db = Database::create_on(server, mode, schema);
    for sql_mode in ["", "NO_BACKSLASH_ESCAPES", "ANSI"] {
        db.execute(&format!("SET GLOBAL sql_mode = '{sql_mode}'"));
        let pool = db.open_pool("");
        for _ in 0..2 {
            // An error packet has no status flags, and must not reset the known escaping mode.
            pool.run(sql!("SELECT missing_column")).expect_errno(1054);
            let bound = sql!("INSERT INTO t VALUES (?)", text);
            let escaped = sql!(format!("INSERT INTO t VALUES ('{}')", pool.escape(text)));
            let jobs = [bound.clone(), bound, escaped.clone(), escaped];
            expect_ok_in_order(&pool.run_batched(jobs), 4);
            assert_eq!(pool.run(sql!("SELECT name FROM t")).text(), text);
            db.kill_sessions();
        }
    }
    assert_eq!(
        db.query_rows::<String>("SELECT HEX(name) FROM t"),
        ["F09F9880275C005C"; 24]
    );
}

fn escaping_does_not_block(mode: PipelineMode) {
    let db = Database::new(mode, SCHEMA);
    let (proxy, pool) = db.open_proxied_pool("");
    proxy.pause();
    pool.submit(sql!("SELECT 1"));
    assert_eq!(pool.escape("a\\b"), "a\\\\b");
    proxy.resume();
    pool.drain()[0].expect_ok();
}

/// MySQL does not set SERVER_MORE_RESULTS_EXISTS for the OK packet after the OUT parameters.
fn out_parameters_are_the_last_result_set(mode: PipelineMode) {
    let db = Database::new(
        mode,
        "CREATE PROCEDURE p(OUT a INT, INOUT b INT) BEGIN SELECT 1; SET a = 7, b = b + 1; END",
    );
    let pool = db.open_pool("");
    let reconnect_count = pool.stats().reconnects;
    for _ in 0..20 {
        let outcomes = pool.run_batched([sql!("CALL p(?, ?)", 0, 4), sql!("SELECT 'next'")]);
        let values = [Some(b"7".to_vec()), Some(b"5".to_vec())];
        assert_eq!(outcomes[0].expect_ok().sets[1].rows, [values]);
        assert_eq!(outcomes[1].text(), "next");
    }
    assert_eq!(pool.stats().reconnects, reconnect_count);
}
