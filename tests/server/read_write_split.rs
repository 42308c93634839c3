//! The pool behind a proxy that sends plain SELECTs to a lagging replica.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use mysql::{Conn, Row, Value, prelude::Queryable};

use crate::support::{mock::encode_packet, *};

const HEADER_LENGTH: usize = 4;
const COM_QUERY: u8 = 3;

/// Executes `sql` on the replica, and returns a SELECT of literals that has the same rows.
fn evaluate_on_replica(replica: &mut Conn, sql: &str) -> String {
    let format_row = |row: Row| {
        let values: Vec<_> = row
            .unwrap()
            .iter()
            .map(|value: &Value| value.as_sql(false))
            .collect();
        format!("SELECT {}", values.join(","))
    };
    let mut rows: Vec<_> = replica.query_map(sql, format_row).expect(sql);
    if rows.is_empty() {
        rows.push("SELECT 1 FROM DUAL WHERE 0".into());
    }
    rows.join(" UNION ALL ")
}

/// Answers each SELECT without a lock clause from the replica, even inside a transaction.
fn route_selects(replica: &mut Conn, mut bytes: &[u8]) -> Vec<u8> {
    let mut output = Vec::new();
    while let [low, middle, high, sequence, ..] = *bytes {
        let length = HEADER_LENGTH + u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (packet, rest) = bytes.split_at(length);
        match (sequence, &packet[HEADER_LENGTH..]) {
            (0, [COM_QUERY, text @ ..])
                // MySQL's query attributes precede the text.
                if let Some(start) = (0..3).find(|start| text[*start.min(&text.len())..].starts_with(b"SELECT "))
                    && !text.ends_with(b"FOR UPDATE") =>
            {
                let sql = evaluate_on_replica(replica, str::from_utf8(&text[start..]).unwrap());
                output.extend(encode_packet(0, &[&[COM_QUERY], &text[..start], sql.as_bytes()].concat()));
            }
            _ => output.extend(packet),
        }
        bytes = rest;
    }
    output
}

fn start_replica(primary: &Server) -> Arc<Server> {
    let replica = Server::start(&["--server-id=2", "--read-only"]);
    let Server {
        port,
        user,
        password,
        ..
    } = primary;
    let sql = if primary.is_mysql && !primary.is_mysql_5 {
        format!(
            "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {port},
             source_user = '{user}', source_password = '{password}', get_source_public_key = 1"
        )
    } else {
        format!(
            "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port},
             master_user = '{user}', master_password = '{password}'"
        )
    };
    execute(&mut replica.connect(None), &sql);
    switch_replication(&replica, "START");
    replica
}

fn switch_replication(replica: &Server, action: &str) {
    let noun = if replica.is_mysql_5 {
        "SLAVE"
    } else {
        "REPLICA"
    };
    execute(&mut replica.connect(None), &format!("{action} {noun}"));
}

#[test]
fn decisions_use_the_primary() {
    let primary = Server::start(&["--log-bin=log", "--server-id=1"]);
    let replica = start_replica(&primary);
    let schema = "CREATE TABLE t (id SERIAL, n INT); INSERT INTO t VALUES (1, 0)";
    let db = Database::create_on(primary, PipelineMode::Pipelined, schema);
    let replica_db = db.with_server(&replica);
    let make_deposit = || sql!("UPDATE t SET n = n + 100");
    let get_total = |db: &Database| db.query_value::<usize>("SELECT n FROM t");
    let wait_for_replica = || {
        let sql = format!("SELECT n FROM {}.t", db.name);
        wait_until("the replica is up to date", || {
            replica.connect(None).query_first(&sql).ok() == Some(Some(get_total(&db)))
        })
    };

    // This pool's row is old enough to be purged, were its lock free.
    let other_pool = db.open_pool("");
    other_pool.run(make_deposit()).expect_ok();
    db.execute("UPDATE asyncpool_marker SET touched = NOW() - INTERVAL 30 DAY");
    db.execute("UPDATE t SET n = 1000");
    wait_for_replica();

    let proxy = FaultProxy::start(db.server.port);
    let drops_commit_reply = Arc::new(AtomicBool::new(false));
    let (mut replica_connection, is_scheduled) = (replica_db.connect(), drops_commit_reply.clone());
    proxy.set_filter(move |direction, bytes| {
        (direction == Direction::Request).then_some(())?;
        *bytes = route_selects(&mut replica_connection, bytes);
        memchr::memmem::find(bytes, b"COMMIT")?;
        is_scheduled
            .swap(false, SeqCst)
            .then_some((0, Fault::DropReply))
    });
    // With two hosts, the pool writes only where `read_only` is off.
    for ports in [&[proxy.port][..], &[proxy.port, replica.port]] {
        let expected_total = get_total(&db) + 200;
        let pool = db.open_pool_at(ports, "outage_timeout=10s");
        pool.run(make_deposit()).expect_ok();
        wait_for_replica();
        switch_replication(&replica, "STOP");
        drops_commit_reply.store(true, SeqCst);
        pool.run(make_deposit()).expect_ok();
        assert_eq!(get_total(&db), expected_total);
        assert_eq!(
            pool.run(sql!("SELECT n FROM t")).text(),
            (expected_total - 100).to_string()
        );
        assert_eq!(db.count_rows("asyncpool_marker"), 2);
        switch_replication(&replica, "START");
    }
    assert_eq!(proxy.fault_count(), 2);
}
