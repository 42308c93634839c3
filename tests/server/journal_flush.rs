//! What waits for a flush of the journal, and what must not.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::support::*;

static IS_FLUSH_BLOCKED: AtomicBool = AtomicBool::new(false);
static FLUSH_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Replaces the C library's function in the test program, into which the pool is linked.
#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: libc::c_int) -> libc::c_int {
    FLUSH_COUNT.fetch_add(1, SeqCst);
    let deadline = std::time::Instant::now() + 2 * TEST_TIMEOUT;
    while IS_FLUSH_BLOCKED.load(SeqCst) && std::time::Instant::now() < deadline {
        sleep_ms(1);
    }
    unsafe { libc::syscall(libc::SYS_fdatasync, descriptor) as _ }
}

/// Runs `test` in a child process in which every flush blocks.
fn run_with_blocked_flush(test: impl FnOnce(&Database)) {
    if !process::is_child() {
        let output = process::rerun(&["env"]);
        return assert!(output.status.success(), "{output:?}");
    }
    let db = Database::new(PipelineMode::Pipelined, "CREATE TABLE t (v MEDIUMTEXT)");
    // Unwinding would close the pool, which waits for the flush.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    IS_FLUSH_BLOCKED.store(true, SeqCst);
    test(&db);
}

#[test]
fn segments_are_preallocated_during_a_slow_flush() {
    run_with_blocked_flush(|db| {
        let (proxy, pool) = db.open_proxied_pool("");
        proxy.pause();
        let job = sql!("INSERT INTO t VALUES (?)", "x".repeat(50_000).as_str());
        pool.fire_and_forget(&job).unwrap();
        wait_until("a flush has started", || FLUSH_COUNT.load(SeqCst) > 0);
        let journal = db.list_journals().pop().unwrap();
        let has_unused_segment = || {
            let paths = journal
                .read_dir()
                .unwrap()
                .flatten()
                .map(|entry| entry.path());
            let last = paths
                .filter(|path| path.extension() == Some("segment".as_ref()))
                .max();
            std::fs::read(last.unwrap()).unwrap().get(24..28) == Some(&[0; 4])
        };
        for _ in 0..30 {
            wait_until("the next segment exists", has_unused_segment);
            pool.fire_and_forget(&job).unwrap();
        }
        IS_FLUSH_BLOCKED.store(false, SeqCst);
        proxy.resume();
    });
}

/// Otherwise a journal could lose the row in a power failure, and not notice that it was purged.
#[test]
fn only_the_first_commit_of_a_marker_row_waits_for_a_flush() {
    run_with_blocked_flush(|db| {
        let pool = db.open_pool("");
        pool.submit(sql!("INSERT INTO t VALUES ('first')"));
        wait_until("a flush has started", || FLUSH_COUNT.load(SeqCst) > 0);
        sleep_ms(600);
        assert_eq!(db.count_rows("t"), 0);
        IS_FLUSH_BLOCKED.store(false, SeqCst);
        pool.drain()[0].expect_ok();

        IS_FLUSH_BLOCKED.store(true, SeqCst);
        pool.run(sql!("INSERT INTO t VALUES ('second')"))
            .expect_ok();
        IS_FLUSH_BLOCKED.store(false, SeqCst);
    });
}
