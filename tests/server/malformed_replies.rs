//! A malformed reply fails its job and closes its connection. It affects neither the process nor
//! the next job.

use crate::support::mock::{encode_error_packet, encode_packet, encode_packets};
use crate::support::process::run_with_memory_limit;
use crate::support::*;

for_each_pipeline_mode!(
    malformed_results_fail_the_job,
    invalid_column_count_fails_the_job_in_any_result_set,
    oversized_replies_fail_the_job,
    row_allocation_failure_fails_the_job,
    rejects_trailing_reply,
    corrupted_result_does_not_affect_the_next_job,
    malformed_handshake_fails_the_connection,
    unsolicited_reply_is_not_matched_to_the_next_command,
    rejects_local_infile_request,
    inconsistent_result_set_returns_no_rows,
    inconsistent_result_set_without_eof_packets_returns_no_rows,
    malformed_table_metadata_fails_the_job,
);

const MEMORY_LIMIT_MIB: usize = 200;

/// The string "needle" occurs in this job's reply but not in its request.
fn create_target_job() -> Job {
    sql!("SELECT CONCAT('nee', 'dle') AS a, 12345 AS b, DATE('2020-01-02') AS c")
}

fn expect_next_job_succeeds(pool: &Pool) {
    assert_eq!(pool.run(sql!("SELECT 'next'")).text(), "next");
}

fn malformed_results_fail_the_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, "DO 0");
        let (proxy, pool) = db.open_proxied_pool("stall_timeout=10m&max_result_bytes=32MiB");
        let huge_count = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x00, 0x00, 0x01];
        let replies = [
            ("an empty packet", encode_packet(1, &[])),
            ("a truncated OK packet", encode_packet(1, &[0])),
            ("a truncated error packet", encode_packet(1, &[0xff])),
            (
                "a wrong sequence number",
                encode_packet(9, &[0, 0, 0, 2, 0, 0, 0]),
            ),
            ("2^48 columns", encode_packet(1, &huge_count)),
            (
                "a truncated column definition",
                [encode_packet(1, &[1, 1]), encode_packet(2, &[3, b'd'])].concat(),
            ),
            ("a truncated packet", vec![0xff, 0xff, 0xff, 1, 1]),
        ];
        for (name, reply) in replies {
            mock::rewrite_replies(&proxy, "needle", Fault::Disconnect, move |bytes| {
                bytes.clone_from(&reply)
            });
            let outcome = pool.run(create_target_job().timeout_ms(2000));
            assert!(!outcome.is_ok(), "{name}");
            expect_next_job_succeeds(&pool);
        }
        // A cell whose length prefix exceeds the length of its row.
        for job in [create_target_job(), create_target_job().binary()] {
            mock::rewrite_replies(&proxy, "needle", Fault::Pass, |bytes| {
                let start = memchr::memmem::find(bytes, b"needle").unwrap();
                bytes[start - 1] = 0xfe;
            });
            assert!(!pool.run(job.timeout_ms(2000)).is_ok());
            expect_next_job_succeeds(&pool);
        }
        assert!(proxy.fault_count() >= 8);
    });
}

const COLUMN: &[u8] = b"\x03def\0\0\0\x01c\0\x0c\x3f\0\x14\0\0\0\xfc\0\0\0\0\0";
const OK: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
const OK_AND_MORE: &[u8] = &[0, 0, 0, 10, 0, 0, 0];
const EOF: &[u8] = &[0xfe, 0, 0, 2, 0];
const EOF_AND_MORE: &[u8] = &[0xfe, 0, 0, 10, 0];

/// For mocked result sets with EOF packets.
fn open_pool_with_eof_packets(mode: PipelineMode) -> (FaultProxy, Pool) {
    let db = Database::new(mode, "DO 0");
    let proxy = FaultProxy::start(db.server.port);
    proxy.require_eof_packets();
    let pool = db.open_pool_at(&[proxy.port], "");
    (proxy, pool)
}

/// Runs `job` with each of its replies replaced by `reply`, and checks that the next job succeeds.
fn run_with_reply(reply: Vec<u8>, job: Job, (proxy, pool): &(FaultProxy, Pool)) -> Outcome {
    mock::rewrite_replies(proxy, "needle", Fault::Pass, move |bytes| {
        bytes.clone_from(&reply)
    });
    let outcome = pool.run(job.timeout_ms(20_000));
    expect_next_job_succeeds(pool);
    outcome
}

#[track_caller]
fn expect_malformed(outcome: &Outcome, cause: &str) {
    outcome.expect_status(ASYNCPOOL_ERR_CONNECTION);
    assert!(outcome.message.contains(cause), "{}", outcome.message);
}

fn invalid_column_count_fails_the_job_in_any_result_set(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let proxied_pool = open_pool_with_eof_packets(mode);
        // Long enough to also parse as a row with one cell of that length.
        let padded = [&[0xfd, 0, 0, 0x40][..], &vec![0; 4 << 20]].concat();
        let counts: [&[u8]; 5] = [
            &[0xfe, 0, 0, 0, 0, 0, 0, 1, 0],
            &[0xfe; 9],
            &[0xfd, 0xff, 0xff, 0xff],
            &[0xfc, 0, 0, 0],
            &padded,
        ];
        let prefixes: [&[&[u8]]; 3] = [&[], &[OK_AND_MORE], &[&[1, 1], COLUMN, EOF, EOF_AND_MORE]];
        for (count, prefix) in counts
            .iter()
            .flat_map(|count| prefixes.map(|prefix| (count, prefix)))
        {
            for job in [create_target_job(), create_target_job().binary()] {
                let reply = encode_packets(prefix.iter().chain([count, &EOF]));
                expect_malformed(&run_with_reply(reply, job, &proxied_pool), "malformed");
            }
        }
        // The packet after an unparsable row must not be read as the start of a new result set.
        let reply = encode_packets([OK_AND_MORE, &[1, 1], COLUMN, EOF, &[9], counts[0], EOF]);
        expect_malformed(
            &run_with_reply(reply, create_target_job(), &proxied_pool),
            "malformed",
        );
    });
}

fn oversized_replies_fail_the_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let proxied_pool = open_pool_with_eof_packets(mode);
        let (count, name) = ([0xfc, 0xff, 0xff, 1], [b'n'; 60_000]);
        let column = [b"\x03def\0\0\0\xfc\x60\xea", &name[..], &COLUMN[9..]].concat();
        let oversized_metadata = encode_packets([&count[..]].into_iter().chain([&column[..]; 80]));
        // Enough iterations for a leak of the column definitions to exceed the memory limit.
        for _ in 0..50 {
            let outcome = run_with_reply(
                oversized_metadata.clone(),
                create_target_job(),
                &proxied_pool,
            );
            expect_malformed(&outcome, "unterminated column definitions");
        }
        // Every packet other than a row has a size limit too.
        let long_error = [&encode_error_packet(1, 1064)[4..], &vec![0xff; 2 << 20]].concat();
        let long_column = [COLUMN, &vec![0; 2 << 20]].concat();
        for reply in [
            encode_packets([&long_error]),
            encode_packets([&[1, 1], &long_column[..], EOF, EOF]),
            encode_packets([&[1, 1], COLUMN, EOF, &long_error]),
        ] {
            expect_malformed(
                &run_with_reply(reply, create_target_job(), &proxied_pool),
                "too long",
            );
        }
        let rows_without_columns = encode_packets([&[1, 0], EOF, b"\x01a", EOF]);
        let outcome = run_with_reply(rows_without_columns, create_target_job(), &proxied_pool);
        expect_malformed(&outcome, "malformed");
    });
}

/// The row is valid and within `max_result_bytes`, but exceeds the process's memory limit.
fn row_allocation_failure_fails_the_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let pool = Database::new(mode, "DO 0").open_pool("");
        // MySQL copies the row for each cell that it appends, so there are few.
        let row = |cell_kilobytes: usize| {
            let cell = format!("REPEAT(REPEAT(_binary'x', 1000), {cell_kilobytes})");
            sql!(format!("SELECT {}", [&*cell; 4].join(",")))
        };
        for job in [row(60_000), row(60_000).binary()] {
            pool.run(job).expect_status(ASYNCPOOL_ERR_TOO_LARGE);
            assert_eq!(pool.run(row(5000)).expect_ok().sets[0].rows.len(), 1);
        }
    });
}

fn rejects_trailing_reply(mode: PipelineMode) {
    let (proxy, pool) = Database::new(mode, "DO 0").open_proxied_pool("");
    for job in [create_target_job(), create_target_job().binary()] {
        let mut extra_reply = Some(encode_packet(1, OK));
        mock::rewrite_replies(&proxy, "needle", Fault::Pass, move |bytes| {
            bytes.splice(..0, extra_reply.take().unwrap_or_default());
        });
        assert_eq!(pool.run(job).text(), "needle");
        expect_next_job_succeeds(&pool);
    }
}

fn corrupted_result_does_not_affect_the_next_job(mode: PipelineMode) {
    run_with_memory_limit(MEMORY_LIMIT_MIB, || {
        let db = Database::new(mode, "DO 0");
        let (proxy, pool) = db.open_proxied_pool("stall_timeout=100ms&max_result_bytes=32MiB");
        let mut random = fastrand::Rng::with_seed(get_seed());
        for round in 0..60 {
            let mut corruption = Some((
                random.usize(..),
                random.choice([0, 1, 0xfb, 0xfc, 0xfe, 0xff]),
            ));
            mock::rewrite_replies(&proxy, "needle", Fault::Pass, move |bytes| {
                if let Some((position, Some(byte))) = corruption.take() {
                    let length = bytes.len();
                    bytes[position % length] = byte;
                }
            });
            pool.run(if round % 2 == 0 {
                create_target_job()
            } else {
                create_target_job().binary()
            });
            expect_next_job_succeeds(&pool);
            // A corrupted column definition may stay cached for this connection, which is correct.
            proxy.disconnect_all();
        }
        assert!(proxy.fault_count() >= 60);
    });
}

fn malformed_handshake_fails_the_connection(mode: PipelineMode) {
    let db = Database::new(mode, "DO 0");
    let proxy = FaultProxy::start(db.server.port);
    let handshakes = [
        encode_packet(0, &[]),
        encode_packet(0, &[10]),
        encode_packet(0, b"\x0a8.4\0\x01"),
        encode_packet(3, &[10; 80]),
        encode_error_packet(0, 1040),
        b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(),
        b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(),
    ];
    for handshake in handshakes {
        let is_error = handshake == encode_error_packet(0, 1040);
        mock::rewrite_replies(&proxy, "_password", Fault::Disconnect, move |bytes| {
            bytes.clone_from(&handshake)
        });
        let error = Pool::open(&db.format_url(&[proxy.port], "")).err().unwrap();
        assert_eq!(error.status, ASYNCPOOL_ERR_CONNECTION, "{error:?}");
        assert_eq!(error.errno == 1040, is_error, "{error:?}");
    }
}

#[test]
fn rejects_oversized_handshake_before_reading_it() {
    let db = Database::new(PipelineMode::Pipelined, "DO 0");
    let proxy = FaultProxy::start_passthrough(db.server.port);
    mock::rewrite_replies(&proxy, "_password", Fault::Pass, |bytes| bytes[2] = 0x20);
    let error = Pool::open(&db.format_url(&[proxy.port], "")).err().unwrap();
    assert!(error.message.contains("invalid packet length"), "{error:?}");
}

#[test]
fn rejects_plaintext_received_before_the_tls_handshake() {
    let db = Database::new(PipelineMode::NonPipelined, "DO 0");
    let proxy = FaultProxy::start_passthrough(db.server.port);
    mock::rewrite_replies(&proxy, "_password", Fault::Pass, |bytes| {
        bytes.extend(encode_error_packet(3, 1040));
    });
    let error = Pool::open(&db.format_url(&[proxy.port], "ssl_mode=REQUIRED"))
        .err()
        .unwrap();
    const CR_SSL_CONNECTION_ERROR: u32 = 2026;
    assert_eq!(error.errno, CR_SSL_CONNECTION_ERROR, "{error:?}");
}

fn unsolicited_reply_is_not_matched_to_the_next_command(mode: PipelineMode) {
    let db = Database::new(mode, "DO 0");
    let (proxy, pool) = db.open_proxied_pool("");
    // The packet arrives once directly after a reply, and once while the connection is idle.
    for delay in [0, 20] {
        let mut has_injected = false;
        proxy.set_filter(move |_, bytes| {
            memchr::memmem::find(bytes, b"needle").filter(|_| !has_injected)?;
            has_injected = true;
            let end = bytes.len();
            bytes.extend(encode_error_packet(1, 1927));
            Some(if delay == 0 {
                (0, Fault::Pass)
            } else {
                (end, Fault::Delay(ms(delay)))
            })
        });
        pool.run(create_target_job());
        sleep_ms(200);
        expect_next_job_succeeds(&pool);
        expect_next_job_succeeds(&pool);
    }
}

fn rejects_local_infile_request(mode: PipelineMode) {
    let db = Database::new(mode, "DO 0");
    let (proxy, pool) = db.open_proxied_pool("");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "contents").unwrap();
    let request = encode_packet(
        1,
        &[&[0xfb], file.path().as_os_str().as_encoded_bytes()].concat(),
    );
    proxy.set_filter(move |_, bytes| {
        if memchr::memmem::find(bytes, b"needle").is_some() {
            bytes.clone_from(&request);
        }
        memchr::memmem::find(bytes, b"contents").map(|position| (position, Fault::Disconnect))
    });
    assert!(!pool.run(create_target_job().timeout_ms(2000)).is_ok());
    expect_next_job_succeeds(&pool);
    assert_eq!(proxy.fault_count(), 0, "the file was sent");
}

fn inconsistent_result_set_returns_no_rows(mode: PipelineMode) {
    let proxied_pool = open_pool_with_eof_packets(mode);
    let one: &[u8] = &[1, 1];
    let text: [&[&[u8]]; 11] = [
        &[EOF],
        &[one, COLUMN, b"\x01a", b"\x01b", EOF],
        &[one, COLUMN, b"\x01a", EOF],
        &[one, COLUMN, COLUMN, b"\x01a\x01b", EOF],
        &[one, COLUMN, EOF, b"\x01a\x01b", EOF],
        &[one, COLUMN, EOF, b"\x03needle", EOF],
        &[one, COLUMN, EOF, OK, EOF],
        &[&[1, 0], EOF, EOF],
        // SERVER_MORE_RESULTS_EXISTS is set, so a client that ignored the error would block.
        &[OK_AND_MORE, one, COLUMN, EOF, &[9]],
        &[OK_AND_MORE, one, COLUMN, EOF, &[0xfe]],
        &[OK_AND_MORE, &[0]],
    ];
    let binary: [&[&[u8]]; 2] = [
        &[one, COLUMN, EOF, b"\0\0\x03needle", EOF],
        &[&[1, 0], EOF, EOF],
    ];
    let jobs = (text.map(|reply| (reply, create_target_job())).into_iter())
        .chain(binary.map(|reply| (reply, create_target_job().binary())));
    for (reply, job) in jobs {
        println!("{reply:?}");
        expect_malformed(
            &run_with_reply(encode_packets(reply), job, &proxied_pool),
            "malformed",
        );
    }
}

fn inconsistent_result_set_without_eof_packets_returns_no_rows(mode: PipelineMode) {
    let proxied_pool = Database::new(mode, "DO 0").open_proxied_pool("");
    let run =
        |reply: &[&[u8]]| run_with_reply(encode_packets(reply), create_target_job(), &proxied_pool);
    let (one, end): (&[u8], &[u8]) = (&[1, 1], &[0xfe, 0, 0, 2, 0, 0, 0]);
    assert_eq!(run(&[one, COLUMN, b"\x01a", end]).text(), "a");
    let replies: [&[&[u8]]; 4] = [
        &[one, end],
        &[one, COLUMN, b"\x01a", EOF],
        &[one, COLUMN, COLUMN, b"\x01a\x01b", end],
        &[one, COLUMN, OK, end],
    ];
    for reply in replies {
        expect_malformed(&run(reply), "malformed");
    }
}

fn malformed_table_metadata_fails_the_job(mode: PipelineMode) {
    let db = Database::new(mode, "CREATE TABLE t (tag_column INT)");
    let (proxy, pool) = db.open_proxied_pool("");
    mock::rewrite_replies(&proxy, "\x0atag_column", Fault::Pass, |bytes| {
        let length = memchr::memmem::find(bytes, b"\x0atag_column").unwrap();
        bytes[length] = 0xf0;
    });
    expect_malformed(&pool.run(sql!("INSERT INTO t VALUES (1)")), "malformed");
    expect_next_job_succeeds(&pool);
}
