//! The journal: what is recorded, what the next pool replays, and what it must not.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::*;

const SCHEMA: &str = "
    CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT UNIQUE);
    CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0);
    CREATE PROCEDURE sleep_and_count() BEGIN UPDATE counter SET n = n + 1; DO SLEEP(30); END";

fn insert(n: usize) -> Job {
    sql!("INSERT INTO t (n) VALUES (?)", n)
}

struct Fixture {
    db: Database,
    proxy: FaultProxy,
}

impl Fixture {
    fn new() -> Self {
        let db = Database::new(PipelineMode::Pipelined, SCHEMA);
        Self {
            proxy: FaultProxy::start(db.server.port),
            db,
        }
    }

    fn format_url(&self, options: &str) -> String {
        self.db.format_url(&[self.proxy.port], options)
    }

    fn open_pool(&self, options: &str) -> Pool {
        Pool::open(&self.format_url(options)).unwrap()
    }

    /// Commits the row 0, and then leaves `jobs` in a journal by closing while the server is unreachable.
    fn leave_journal(&self, jobs: impl IntoIterator<Item = Job>) -> PathBuf {
        let pool = self.open_pool("");
        pool.run(insert(0)).expect_ok();
        pool.remove_failure_callback();
        self.proxy.pause();
        // The worker waits for this read, and so starts none of the jobs.
        pool.fire_and_forget(&sql!("SELECT 1")).unwrap();
        jobs.into_iter()
            .for_each(|job| pool.fire_and_forget(&job).unwrap());
        assert_eq!(pool.close(1).0, ASYNCPOOL_ERR_TIMEOUT);
        self.proxy.resume();
        self.db.list_journals().pop().unwrap()
    }

    /// Returns the values that a new pool's first blocking read finds, and that pool's log.
    fn recover(&self, options: &str) -> (Vec<usize>, String, Pool) {
        let pool = self.open_pool(options);
        let outcome = pool
            .run_blocking(sql!("SELECT n FROM t ORDER BY id"))
            .unwrap();
        let parse_row = |row: &Row| {
            str::from_utf8(row[0].as_ref().unwrap())
                .unwrap()
                .parse()
                .unwrap()
        };
        let values = outcome.expect_ok().sets[0]
            .rows
            .iter()
            .map(parse_row)
            .collect();
        pool.poll();
        (values, take_log_text(&pool), pool)
    }

    /// Runs the current test's host, and kills it when it has submitted its jobs and `wait` has returned.
    fn kill_host(&self, options: &str, wait: impl FnOnce()) {
        let mut child = process::spawn_child(&[("POOL_URL", &self.format_url(options))]);
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("submitted")));
        wait();
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

/// In the child process, calls `submit` and waits to be killed.
fn run_host_if_child(submit: impl FnOnce(&Pool)) {
    if process::is_child() {
        let pool = Pool::open(&env::var("POOL_URL").unwrap()).unwrap();
        submit(&pool);
        println!("submitted");
        std::thread::sleep(TEST_TIMEOUT);
        panic!("the host was not killed");
    }
}

fn take_log_text(pool: &Pool) -> String {
    pool.take_log()
        .into_iter()
        .map(|entry| entry.message + "\n")
        .collect()
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
}

fn find_text(journal: &Path, text: &str) -> Option<(PathBuf, usize)> {
    list_files(journal).into_iter().find_map(|path| {
        let offset = memchr::memmem::find(&fs::read(&path).ok()?, text.as_bytes())?;
        Some((path, offset))
    })
}

fn run_command(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_asyncpool-journal"))
        .args(arguments)
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn only_queued_writes_create_files_which_are_private_and_soon_erased() {
    let fixture = Fixture::new();
    let pool = fixture.open_pool("");
    pool.run(sql!("SELECT COUNT(*) FROM t")).expect_ok();
    pool.run_blocking(insert(1)).unwrap().expect_ok();
    assert!(fixture.db.list_journals().is_empty());

    let lock = fixture.db.acquire_lock("UPDATE counter SET n = 1");
    pool.submit(sql!("UPDATE counter SET n = LENGTH(?)", "a private value"));
    let journal = fixture.db.list_journals().pop().unwrap();
    assert!(find_text(&journal, "a private value").is_some());
    assert_eq!(find_text(&journal, &fixture.db.server.password), None);
    for path in list_files(&journal) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    // The journal of a live pool is left alone.
    assert_eq!(fixture.recover("").2.get_metric("jobs_recovered_total"), 0);
    assert!(!run_command(&["discard", journal.to_str().unwrap()]).0);
    drop(lock);
    pool.drain()[0].expect_ok();
    wait_until("the value is erased", || {
        find_text(&journal, "a private value").is_none()
    });
    pool.close(10_000);
    assert!(fixture.db.list_journals().is_empty());
}

#[test]
fn the_next_pool_runs_the_jobs_first_and_reports_their_failures() {
    let fixture = Fixture::new();
    let needs_earlier_id = sql!("INSERT INTO t (n) VALUES (100 + LAST_INSERT_ID())");
    fixture.leave_journal([needs_earlier_id, insert(1), insert(0), insert(2)]);
    assert_eq!(
        fixture.recover("init_sql=DO+1").0,
        [0],
        "another setup must not take the journal"
    );

    let pool = fixture.open_pool("workers=3");
    pool.run(insert(3)).expect_ok();
    assert_eq!(
        fixture
            .db
            .query_rows::<usize>("SELECT n FROM t ORDER BY id"),
        [0, 1, 2, 3]
    );
    pool.poll();
    let failures = pool.take_failure_reports();
    assert_eq!(
        Vec::from_iter(failures.iter().map(|failure| failure.status)),
        [ASYNCPOOL_ERR_ARGUMENT, ASYNCPOOL_ERR_SQL]
    );
    assert_eq!(failures[1].failed_job, Some(insert(0)));
    assert!(
        take_log_text(&pool).contains("2 job(s) executed, 2 failed, 0 with an unknown outcome")
    );
    pool.close(10_000);
    assert!(fixture.db.list_journals().is_empty());
    assert_eq!(fixture.db.count_rows("asyncpool_marker"), 0);
}

#[test]
fn a_recovered_job_keeps_its_expected_row_count_and_label() {
    let fixture = Fixture::new();
    let create_job = |n, row_count| {
        Job::transaction([insert(n)])
            .expect_rows(0, row_count)
            .label("shop")
    };
    let journal = fixture.leave_journal([create_job(1, 2), create_job(2, 1)]);
    let (_, script) = run_command(&["export", journal.to_str().unwrap()]);
    assert!(
        script.contains("-- INSERT") && !script.contains("\nINSERT"),
        "{script}"
    );
    let (values, _, pool) = fixture.recover("");
    assert_eq!(values, [0, 2]);
    let [report] = pool.take_failure_reports().try_into().unwrap();
    report.expect_status(ASYNCPOOL_ERR_ROW_COUNT);
    assert_eq!(report.failed_job, Some(create_job(1, 2)));
}

#[test]
fn jobs_that_the_host_got_back_or_that_expired_are_not_replayed() {
    let fixture = Fixture::new();
    let pool = fixture.open_pool("");
    pool.remove_failure_callback();
    fixture.proxy.pause();
    pool.submit(insert(1));
    pool.fire_and_forget(&insert(2)).unwrap();
    pool.fire_and_forget(&insert(3).timeout_ms(300)).unwrap();
    assert!(pool.submit_and_cancel(&insert(4).timeout_ms(60_000)));
    pool.close(1).1[0].expect_status(ASYNCPOOL_ERR_CLOSED);
    let pool = fixture.open_pool("start_offline=on");
    pool.fire_and_forget(&insert(5)).unwrap();
    // This pool hands its own job to the failure callback, but not those that it is recovering.
    pool.close(1);
    assert_eq!(pool.take_failure_reports().len(), 1);
    sleep_ms(300);
    fixture.proxy.resume();
    assert_eq!(fixture.recover("").0, [2]);
}

#[test]
fn a_commit_in_doubt_is_resolved_by_the_next_pool() {
    run_host_if_child(|pool| {
        pool.run(insert(0)).expect_ok();
        pool.fire_and_forget(&sql!("UPDATE counter SET n = n + 1"))
            .unwrap();
    });
    for (fault, is_purged, executed_count) in [
        (Fault::Stall, false, 1),
        (Fault::Pass, false, 0),
        (Fault::Pass, true, 0),
    ] {
        let fixture = Fixture::new();
        let (mut has_seen_update, mut has_seen_commit) = (false, false);
        let (sender, receiver) = std::sync::mpsc::channel();
        // Stalls either the COMMIT or its reply.
        fixture.proxy.set_filter(move |direction, bytes| {
            let contains = |text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
            has_seen_update |= contains("n = n + 1");
            has_seen_commit |= has_seen_update && contains("COMMIT");
            let is_due = has_seen_commit
                && (matches!(fault, Fault::Stall) || matches!(direction, Direction::Reply));
            is_due.then(|| sender.send(())).map(|_| (0, Fault::Stall))
        });
        fixture.kill_host("", || receiver.recv_timeout(TEST_TIMEOUT).unwrap());
        fixture.proxy.clear_filter();
        if is_purged {
            fixture.db.execute("DELETE FROM asyncpool_marker");
        }
        let (_, log, pool) = fixture.recover("");
        assert_eq!(log.contains("set aside"), is_purged, "{log}");
        assert_eq!(
            fixture.db.query_value::<usize>("SELECT n FROM counter"),
            1,
            "{log}"
        );
        assert_eq!(pool.get_metric("jobs_recovered_total"), executed_count);
    }
}

#[test]
fn a_started_call_is_unknown_and_an_undelivered_failure_is_reported() {
    run_host_if_child(|pool| {
        pool.submit_all([
            insert(0),
            insert(0),
            sql!("CALL sleep_and_count()"),
            insert(1),
        ])
    });
    let fixture = Fixture::new();
    fixture.kill_host("", || _ = fixture.db.wait_for_statement("DO SLEEP%"));
    let (values, _, pool) = fixture.recover("");
    assert_eq!(
        (values, fixture.db.query_value("SELECT n FROM counter")),
        (vec![0, 1], 1)
    );
    let failures = pool.take_failure_reports();
    assert_eq!(
        Vec::from_iter(
            failures
                .iter()
                .map(|failure| (failure.status, failure.errno))
        ),
        [(ASYNCPOOL_ERR_SQL, 1062), (ASYNCPOOL_ERR_UNKNOWN, 0)]
    );
}

/// The host's next start must not fail in the same way forever, so there is one repetition.
#[test]
#[allow(unsafe_code)]
fn a_failure_whose_callback_did_not_return_is_reported_once_more_as_unknown() {
    extern "C" fn block_forever(_: *mut asyncpool_result, _: *mut std::ffi::c_void) {
        println!("submitted");
        std::thread::sleep(TEST_TIMEOUT);
    }
    run_host_if_child(|pool| {
        unsafe { pool_on_failure(pool.raw(), Some(block_forever), std::ptr::null_mut()) };
        if pool
            .run_blocking(sql!("SELECT COUNT(*) FROM t"))
            .unwrap()
            .text()
            == "0"
        {
            let job = Job::batch([insert(0), insert(0), insert(1)]);
            pool.fire_and_forget(&job).unwrap();
        }
        wait_until("the host is killed", || !pool.poll().is_empty());
    });
    let expected = (ASYNCPOOL_ERR_UNKNOWN, Some(insert(0)));
    for (kill_count, expected) in [(1, vec![expected]), (2, vec![])] {
        let fixture = Fixture::new();
        (0..kill_count).for_each(|_| fixture.kill_host("", || ()));
        let (values, _, pool) = fixture.recover("");
        let failures = pool.take_failure_reports();
        assert!(
            failures
                .iter()
                .all(|failure| failure.message.contains("error 1062"))
        );
        let failures = failures
            .into_iter()
            .map(|failure| (failure.status, failure.failed_job));
        assert_eq!((values, Vec::from_iter(failures)), (vec![0, 1], expected));
    }
}

#[test]
#[allow(unsafe_code)]
fn a_failure_that_the_host_has_handled_is_not_reported_again() {
    run_host_if_child(|pool| {
        pool.run(insert(0)).expect_ok();
        pool.run(insert(0)).expect_status(ASYNCPOOL_ERR_SQL);
        let (job, mut future) = (insert(0).to_c().unwrap(), std::ptr::null_mut());
        unsafe {
            pool_submit_future(
                pool.raw(),
                job.0.as_mut(),
                &mut future,
                std::ptr::null_mut(),
            );
            pool_future_wait(future.as_ref(), 0);
            pool_future_take(future.as_ref(), &mut std::ptr::null_mut());
        }
    });
    let fixture = Fixture::new();
    let directory = fixture.db.get_journal_directory();
    fixture.kill_host("", || {
        wait_until("the future's failure counts as received", || {
            run_command(&["list", directory.to_str().unwrap()])
                .1
                .contains("\t0 unfinished")
        })
    });
    assert_eq!(fixture.recover("").2.get_metric("jobs_recovered_total"), 0);
}

#[test]
fn a_restore_is_detected_without_a_commit() {
    for (sql, is_set_aside) in [
        (
            format!("DROP TABLE t, counter; DROP PROCEDURE sleep_and_count; {SCHEMA}"),
            true,
        ),
        (
            "DROP TABLE counter; CREATE TABLE counter (n INT)".to_owned(),
            false,
        ),
    ] {
        let fixture = Fixture::new();
        let pool = fixture.open_pool("");
        pool.remove_failure_callback();
        fixture.proxy.pause();
        pool.fire_and_forget(&insert(1)).unwrap();
        pool.close(1);
        fixture.proxy.resume();
        // The server stores creation times in whole seconds.
        sleep_ms(1100);
        fixture.db.execute(&sql);
        let (values, log, _) = fixture.recover("");
        assert_eq!(
            (values.is_empty(), log.contains("was restored")),
            (is_set_aside, is_set_aside),
            "{log}"
        );
    }
}

#[test]
fn the_marker_row_is_enough_if_the_tail_is_lost() {
    for workers in [1, 2] {
        let fixture = Fixture::new();
        let pool = fixture.open_pool(&format!("workers={workers}"));
        fixture.proxy.pause();
        pool.submit_all((0..20).map(|_| sql!("UPDATE counter SET n = n + 1")));
        let journal = fixture.db.list_journals().pop().unwrap();
        let files = ["owner.lock", "recovery.lock", "0000000000.segment"]
            .map(|name| (journal.join(name), fs::read(journal.join(name)).unwrap()));
        fixture.proxy.resume();
        pool.drain();
        // An unfinished job keeps the marker rows.
        fixture.proxy.pause();
        pool.submit(insert(0));
        pool.close(1);
        fixture.proxy.resume();
        fs::create_dir(&journal).unwrap();
        files
            .iter()
            .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

        let (_, _, pool) = fixture.recover("");
        assert_eq!(fixture.db.query_value::<usize>("SELECT n FROM counter"), 20);
        assert_eq!(
            pool.take_failure_reports().len(),
            if workers == 1 { 0 } else { 20 }
        );
    }
}

#[test]
fn a_restored_or_old_journal_is_set_aside_until_the_command_replays_it() {
    for (sql, options, reason) in [
        ("UPDATE asyncpool_marker SET number = 3", "", "was restored"),
        ("DROP TABLE asyncpool_marker", "", "was restored"),
        // Version 0.1.0 purges the rows of all but 100 ended sessions.
        ("DELETE FROM asyncpool_marker", "", "was restored"),
        ("DO 0", "journal_max_age=1ms", "journal_max_age"),
    ] {
        let fixture = Fixture::new();
        let journal = fixture.leave_journal([insert(1), insert(2)]);
        let segment = fs::read(journal.join("0000000000.segment")).unwrap();
        fixture.db.execute(sql);
        for options in [options, ""] {
            let (values, log, _) = fixture.recover(options);
            assert!(
                values == [0] && log.contains(reason) && log.contains("asyncpool-journal show"),
                "{log}"
            );
        }
        assert!(fs::read(journal.join("0000000000.segment")).unwrap() == segment);
        let (_, list) =
            run_command(&["list", fixture.db.get_journal_directory().to_str().unwrap()]);
        assert!(
            list.contains("2 unfinished") && list.contains(reason),
            "{list}"
        );
        let (is_success, output) =
            run_command(&["replay", journal.to_str().unwrap(), &fixture.format_url("")]);
        assert!(is_success && !journal.exists(), "{output}");
        assert_eq!(fixture.recover("").0, [0, 1, 2]);
    }
}

#[test]
fn a_call_is_not_replayed_if_records_could_not_be_written() {
    let fixture = Fixture::new();
    fixture
        .db
        .execute("CREATE PROCEDURE increment() UPDATE counter SET n = n + 1");
    let journal = fixture.leave_journal([insert(1), sql!("CALL increment()")]);
    // What a pool leaves on a full disk, after which it may have executed the CALL.
    fs::write(journal.join("set-aside"), "").unwrap();
    let (is_success, output) =
        run_command(&["replay", journal.to_str().unwrap(), &fixture.format_url("")]);
    assert!(!is_success, "{output}");
    assert_eq!(
        (
            fixture.recover("").0,
            fixture.db.query_value("SELECT n FROM counter")
        ),
        (vec![0, 1], 0)
    );
}

#[test]
fn damage_stops_the_replay_and_deletes_nothing() {
    let fixture = Fixture::new();
    let journal = fixture.leave_journal([
        insert(1),
        sql!("INSERT INTO t (n) VALUES (2222)"),
        insert(3),
    ]);
    let (path, offset) = find_text(&journal, "2222").unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[offset] = b'9';
    fs::write(&path, &bytes).unwrap();
    let (values, log, _) = fixture.recover("");
    assert!(
        values == [0, 1] && log.contains("damaged at position 2"),
        "{log}"
    );
    assert!(fs::read(&path).unwrap() == bytes);
    let (_, output) = run_command(&["show", journal.to_str().unwrap()]);
    assert!(
        output.contains("VALUES (3);") && !output.contains("VALUES (1)"),
        "{output}"
    );
    assert!(run_command(&["discard", journal.to_str().unwrap()]).0 && !journal.exists());
}

#[test]
fn an_exported_script_stores_the_same_values() {
    let fixture = Fixture::new();
    fixture
        .db
        .execute("CREATE TABLE v (id SERIAL, t TEXT, b BLOB, d DOUBLE, n BIGINT)");
    let texts = [
        "",
        "it's \"é\" ? -- ;",
        "back\\slash'\n\0",
        "'); DROP TABLE v; --",
    ];
    let create_job = |text: &str| {
        Job::transaction([sql!(
            "INSERT INTO v VALUES (NULL, CONCAT('?',?), ?, ?, 1-?) -- ?",
            text,
            vec![0, 0xff, b'\''],
            0.1,
            -5
        )])
    };
    let journal = fixture.leave_journal(texts.map(create_job));
    let (_, script) = run_command(&["export", journal.to_str().unwrap()]);
    fixture.db.execute(&script);
    fixture.recover("");
    let rows: Vec<(String, Vec<u8>, f64, i64)> = fixture
        .db
        .query_rows("SELECT t, b, d, n FROM v ORDER BY id");
    assert_eq!(rows[..texts.len()], rows[texts.len()..], "{script}");
}

#[test]
fn other_pools_do_not_purge_the_marker_row_of_a_journal() {
    let fixture = Fixture::new();
    fixture.leave_journal([insert(1)]);
    let rows: Vec<_> = (0..150)
        .map(|index| format!("('{index:032x}', 2)"))
        .collect();
    fixture.db.execute(&format!(
        "INSERT INTO asyncpool_marker (id, number) VALUES {}",
        rows.join(",")
    ));
    fixture.db.kill_sessions();
    fixture
        .db
        .open_pool("journal=off")
        .run(insert(7))
        .expect_ok();
    assert!(fixture.db.count_rows("asyncpool_marker") < 110);
    assert_eq!(fixture.recover("").0, [0, 7, 1]);
}

#[test]
fn an_unusable_directory_fails_only_if_it_is_named() {
    let db = Database::new(PipelineMode::Pipelined, SCHEMA);
    if process::is_child() {
        let pool = db.open_pool("journal=on");
        pool.run(insert(1)).expect_ok();
        assert!(take_log_text(&pool).contains("there is no journal"));
        return assert_eq!(pool.get_metric("journal_up"), 0);
    }
    let error = Pool::open(&db.format_url(&[db.server.port], "journal=/dev/null/journal"))
        .err()
        .unwrap();
    assert!(error.status == ASYNCPOOL_ERR_OPTION && error.message.contains("/dev/null/journal"));
    let output = process::rerun(&["env", "XDG_STATE_HOME=/dev/null"]);
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_pool_that_cannot_allocate_a_segment_runs_from_memory() {
    if !process::is_child() {
        let output = process::rerun(&["prlimit", "--fsize=100000"]);
        return assert!(output.status.success(), "{output:?}");
    }
    let pool = Database::new(PipelineMode::Pipelined, SCHEMA).open_pool("");
    expect_ok_in_order(&pool.run_batched((0..100).map(insert)), 100);
    wait_until("the error is logged", || {
        take_log_text(&pool).contains("cannot write to the journal")
    });
    assert_eq!(pool.get_metric("journal_up"), 0);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_does_not_keep_the_journal_locked() {
    run_host_if_child(|pool| {
        pool.fire_and_forget(&insert(1)).unwrap();
        // The child lives until the test closes its standard input.
        if unsafe { libc::fork() } == 0 {
            unsafe { libc::read(0, [0u8].as_mut_ptr().cast(), 1) };
            unsafe { libc::_exit(0) };
        }
    });
    let fixture = Fixture::new();
    fixture.proxy.pause();
    let mut child = process::spawn_child(&[("POOL_URL", &fixture.format_url("start_offline=on"))]);
    let _input = child.stdin.take();
    assert!(
        BufReader::new(child.stdout.take().unwrap())
            .lines()
            .any(|line| line.unwrap().ends_with("submitted"))
    );
    child.kill().unwrap();
    child.wait().unwrap();
    fixture.proxy.resume();
    let directory = fixture.db.get_journal_directory();
    wait_until("the forked child has started", || {
        run_command(&["list", directory.to_str().unwrap()])
            .1
            .contains("awaiting recovery")
    });
    assert_eq!(fixture.recover("").0, [1]);
}

#[test]
fn a_long_queue_spills_to_the_journal_and_keeps_its_order() {
    for options in ["workers=1", "workers=3"] {
        let fixture = Fixture::new();
        let pool = fixture.open_pool(&format!("max_queue_bytes=64KiB&{options}"));
        fixture.proxy.pause();
        for n in 1..=5000 {
            match n % 500 {
                0 => pool.submit_all([
                    insert(n).keys(1, 0),
                    sql!("SELECT COUNT(*) FROM t").keys(1, 0),
                ]),
                _ => pool.fire_and_forget(&insert(n).keys(1, 0)).unwrap(),
            }
        }
        assert!(pool.submit_and_cancel(&insert(0).timeout_ms(60_000)));
        let stats = pool.stats();
        assert!(stats.queue_depth == 5010 && stats.queue_bytes <= 64 << 10);
        fixture.proxy.resume();
        let outcomes = pool.drain();
        let counts = outcomes
            .iter()
            .skip(1)
            .step_by(2)
            .map(|outcome| outcome.text().parse::<usize>().unwrap());
        assert!(counts.eq((500..=5000).step_by(500)));
        assert!(fixture.recover("").0.into_iter().eq(1..=5000));
        assert_eq!(pool.stats().queue_bytes, 0);
    }
}

#[test]
fn a_full_journal_rejects_writes_and_closing_keeps_the_spilled_ones() {
    let fixture = Fixture::new();
    let pool = fixture.open_pool("max_queue_bytes=64KiB&max_journal_bytes=512KiB");
    fixture.proxy.pause();
    (1..=1000).for_each(|n| pool.fire_and_forget(&insert(n)).unwrap());
    pool.submit(insert(0));
    let error = (1001..100_000).find_map(|n| Some((n, pool.fire_and_forget(&insert(n)).err()?)));
    let (end, error) = error.unwrap();
    assert!(
        error.status == ASYNCPOOL_ERR_FULL && error.message.contains("max_journal_bytes"),
        "{error:?}"
    );
    let (_, outcomes) = pool.close(1);
    assert_eq!(
        (outcomes[0].status, &outcomes[0].failed_job),
        (ASYNCPOOL_ERR_CLOSED, &Some(insert(0)))
    );
    // The older jobs stay too, although there is a failure callback.
    fixture.proxy.resume();
    assert!(fixture.recover("").0.into_iter().eq(1..end));
}
