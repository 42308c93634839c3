//! A BIT value is read as the right number, or its statement fails.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::{mem, ptr};

use crate::support::*;

const MYSQL_TYPE_BIT: u32 = 16;

/// Queries that never fail. Each returns `t.x` of the row whose id replaces `#`.
const STORED_COLUMN_QUERIES: &[&str] = &[
    "SELECT x FROM t WHERE id = #",
    "SELECT x FROM v WHERE id = #",
    "SELECT x FROM (SELECT id, x FROM t) d WHERE id = #",
    "SELECT x FROM t WHERE id = # UNION SELECT x FROM t WHERE 0",
    "SELECT COALESCE(x, x) + 0 FROM t WHERE id = #",
];

const EXPRESSION_QUERIES: &[&str] = &[
    "SELECT COALESCE(x, x) FROM t WHERE id = #",
    "SELECT IFNULL(x, x) FROM t WHERE id = #",
    "SELECT IF(1, x, x) FROM t WHERE id = #",
    "SELECT NULLIF(x, 5) FROM t WHERE id = #",
    "SELECT CASE WHEN id % 2 THEN x ELSE COALESCE(x) END FROM t WHERE id = #",
    "SELECT GREATEST(x, x) FROM t WHERE id = #",
    "SELECT MAX(x) FROM t WHERE id = #",
    "SELECT MAX(x) FROM t WHERE id + 0 = # GROUP BY id + 0",
    "SELECT MAX(x) OVER () FROM t WHERE id = #",
    "SELECT x FROM t WHERE id = # UNION ALL SELECT x FROM t WHERE 0",
    "SELECT (SELECT x FROM t WHERE id = #)",
    "SELECT (SELECT c), COALESCE(x) FROM (SELECT id, x, COALESCE(x) c FROM t) d WHERE id = #",
    "SELECT c FROM (SELECT id, COALESCE(x, x) c FROM t) d WHERE id = #",
    "SELECT c FROM (SELECT id, IF(id, x, x) c FROM t) d WHERE id = #",
    "SELECT coalesced FROM v WHERE id = #",
    "SELECT conditional FROM DATABASE.v alias WHERE id = #",
    "SELECT (SELECT coalesced) FROM v WHERE id = #",
];

fn create_database(bit_count: u32, values: &[u64]) -> Database {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    create_schema(&db, bit_count, values);
    db
}

fn create_schema(db: &Database, bit_count: u32, values: &[u64]) {
    let rows = values
        .iter()
        .zip(1..)
        .map(|(value, id)| format!("({id}, {value})"));
    db.execute(&format!(
        "DROP TABLE IF EXISTS t;
         CREATE TABLE t (id INT PRIMARY KEY, x BIT({bit_count}));
         INSERT INTO t VALUES {};
         CREATE OR REPLACE VIEW v AS SELECT id, x, COALESCE(x, x) coalesced, IF(id, x, x) conditional FROM t",
        rows.collect::<Vec<_>>().join(", ")
    ));
}

fn read_number(outcome: &Outcome) -> u64 {
    if outcome.expect_ok().sets[0].types[0][1] == MYSQL_TYPE_BIT {
        (outcome.bytes().iter()).fold(0, |value, byte| value << 8 | u64::from(*byte))
    } else {
        outcome.text().parse().unwrap()
    }
}

#[test]
fn every_width_and_expression_returns_the_value_or_fails() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    for bit_count in 1..=64 {
        // As bytes, these include ASCII digits, valid UTF-8 and characters special in Windows-1252.
        let max = u64::MAX >> (64 - bit_count);
        let values = [1, 200, 0x3132_3334_3536_3731, 0xC388, 0x8081, max].map(|value| value & max);
        create_schema(&db, bit_count, &values);
        let pool = db.open_pool("initial_connections=0");
        let mut cases = Vec::new();
        for query in STORED_COLUMN_QUERIES.iter().chain(EXPRESSION_QUERIES) {
            if db.server.is_mysql_5 && query.contains("OVER") {
                continue;
            }
            let sql = query.replace("DATABASE", &db.name);
            for (expected, id) in values.into_iter().zip(1..) {
                let text_job = sql!(sql.replace('#', &id.to_string()));
                pool.submit_all([text_job, sql!(sql.replace('#', "?"), id)]);
                cases.extend([(query, expected); 2]);
            }
        }
        for (outcome, (query, expected)) in pool.drain().iter().zip(cases) {
            let case = format!("BIT({bit_count}), {expected}: {query}");
            if outcome.is_ok() {
                assert_eq!(read_number(outcome), expected, "{case}");
            } else {
                outcome.expect_status(ASYNCPOOL_ERR_RANGE);
                // These have only one valid decoding.
                let is_unambiguous = (bit_count < 6 || expected == max) && !db.server.is_mysql_5;
                assert!(
                    !is_unambiguous && EXPRESSION_QUERIES.contains(query),
                    "{case}"
                );
            }
        }
    }
}

#[test]
fn operands_of_different_types_return_the_value_or_fail() {
    let db = create_database(8, &[49, 200]);
    db.execute("ALTER TABLE t ADD wide BIT(16)");
    let pool = db.open_pool("");
    for (sql, expected) in [
        ("SELECT IF(id, x, wide) FROM t WHERE id = 1", 49),
        ("SELECT IF(id, x, wide) FROM t WHERE id = 2", 200),
        ("SELECT IF(id, x, 0) FROM t WHERE id = 2", 200),
    ] {
        let outcome = pool.run(sql!(sql));
        if db.server.is_mysql && !(db.server.is_mysql_5 && outcome.is_ok()) {
            outcome.expect_status(ASYNCPOOL_ERR_RANGE);
        } else {
            assert_eq!(read_number(&outcome), expected, "{sql}");
        }
    }
}

/// With 1 in row 1, both servers send "1", which as a byte is 49.
const AMBIGUOUS_QUERY: &str =
    "SELECT COALESCE((SELECT x FROM t WHERE id = 1 UNION SELECT x FROM t WHERE 0)) FROM t";

#[test]
fn a_transaction_with_an_ambiguous_value_reports_that_it_committed() {
    let db = create_database(8, &[1]);
    let insert = sql!("INSERT INTO t VALUES (2, 0)");
    let outcome = db
        .open_pool("")
        .run(Job::transaction([insert, sql!(AMBIGUOUS_QUERY)]));
    outcome.expect_status(ASYNCPOOL_ERR_PARTIAL);
    assert!(outcome.message.contains("+ 0"), "{}", outcome.message);
    assert_eq!((outcome.failed_statement, db.count_rows("t")), (Some(1), 2));
}

/// Streams `sql`, and returns its status and the first column of the rows that were delivered.
fn stream_numbers(db: &Database, sql: &str) -> (asyncpool_status, Vec<u64>) {
    unsafe extern "C" fn collect(rows: *mut asyncpool_result, numbers: *mut c_void) -> bool {
        unsafe {
            let mut cell: asyncpool_value = mem::zeroed();
            while result_fetch(rows, &mut cell, 1) == 1 {
                let (mut signed, mut unsigned, mut real) = (0, 0, 0.0);
                result_int(rows, 0, &mut signed);
                result_uint(rows, 0, &mut unsigned);
                result_double(rows, 0, &mut real);
                assert_eq!([signed, unsigned as i64, real as i64], [cell.integer; 3]);
                (*numbers.cast::<Vec<u64>>()).push(unsigned);
            }
        }
        true
    }
    let url = CString::new(db.format_url(&[db.server.port], "")).unwrap();
    let (mut pool, mut result, mut numbers) = (ptr::null_mut(), ptr::null_mut(), Vec::<u64>::new());
    unsafe {
        ApiError::check(pool_init(url.as_ptr(), &mut pool)).unwrap();
        let job = pool_job_new();
        pool_job_add(job.as_mut(), sql.as_ptr().cast(), sql.len(), ptr::null(), 0);
        let user_data = ptr::from_mut(&mut numbers).cast();
        ApiError::check(pool_stream(
            pool,
            job.as_mut(),
            Some(collect),
            user_data,
            &mut result,
        ))
        .unwrap();
        let status = result_status(result);
        result_free(result);
        pool_job_free(job);
        pool_close(pool, 10_000);
        (status, numbers)
    }
}

#[test]
fn every_accessor_and_every_streamed_part_is_checked() {
    let db = create_database(8, &[1, 200]);
    let expected = (ASYNCPOOL_OK, vec![200]);
    assert_eq!(
        stream_numbers(&db, "SELECT IF(1, x, x) FROM t WHERE id = 2"),
        expected
    );
    assert_eq!(
        stream_numbers(&db, "SELECT COALESCE(x, x) FROM t WHERE id = 2"),
        expected
    );
    // 2 rows arrive in one part, and 2^17 rows in several.
    let joins: String = (0..16).map(|index| format!(", t t{index}")).collect();
    for sql in [
        AMBIGUOUS_QUERY.to_owned(),
        AMBIGUOUS_QUERY.to_owned() + &joins,
    ] {
        assert_eq!(stream_numbers(&db, &sql), (ASYNCPOOL_ERR_RANGE, Vec::new()));
    }
}
