//! The journal on a file system that fills up: a small tmpfs in a new user and mount namespace.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::{fs, iter};

use crate::support::*;

/// Returns the file that occupies the free space of the file system at `directory`.
fn fill_disk(directory: &Path) -> std::path::PathBuf {
    let path = directory.join("filler");
    let mut file = fs::File::options()
        .create(true)
        .append(true)
        .open(&path)
        .unwrap();
    let error = iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err);
    assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
    path
}

#[test]
#[ignore = "make chaos"]
fn no_write_is_lost_or_repeated() {
    if !process::is_child() {
        let output = process::rerun(&["unshare", "--map-root-user", "--mount"]);
        return assert!(output.status.success(), "{output:?}");
    }
    let db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (id SERIAL, n INT, padding TEXT)",
    );
    let directory = db.get_journal_directory();
    fs::create_dir_all(&directory).unwrap();
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", "size=3m", "tmpfs"]);
    assert!(mount.arg(&directory).status().unwrap().success());

    let padding = "x".repeat(1000);
    let mut next_value = 0;
    let mut submit = |pool: &Pool, job_count: usize| {
        for _ in 0..job_count {
            let job = sql!(
                "INSERT INTO t (n, padding) VALUES (?, ?)",
                next_value,
                padding.as_str()
            );
            pool.fire_and_forget(&job).unwrap();
            next_value += 1;
        }
    };
    let (proxy, pool) = db.open_proxied_pool("");
    let wait_for_metric = |expected| {
        wait_until("journal_up changes", || {
            pool.get_metric("journal_up") == expected
        })
    };

    // Full before the first job, then full during an outage, then filled by the journal itself.
    for (is_filled, job_count) in [(true, 10), (true, 2000), (false, 4000)] {
        let filler = is_filled.then(|| fill_disk(&directory));
        proxy.pause();
        submit(&pool, job_count);
        wait_for_metric(0);
        proxy.resume();
        pool.run(sql!("SELECT 1")).expect_ok();
        filler
            .iter()
            .for_each(|path| fs::remove_file(path).unwrap());
        wait_for_metric(1);
    }
    let log = pool.take_log();
    for text in ["cannot write to the journal", "records queued writes again"] {
        assert!(
            log.iter().any(|entry| entry.message.contains(text)),
            "{log:#?}"
        );
    }

    // A recovery on a full disk uses the space that the journal reserved.
    pool.remove_failure_callback();
    proxy.pause();
    submit(&pool, 100);
    fill_disk(&directory);
    assert_eq!(pool.close(1).0, ASYNCPOOL_ERR_TIMEOUT);
    fill_disk(&directory);
    proxy.resume();
    let pool = db.open_pool_at(&[proxy.port], "");
    pool.run(sql!("SELECT 1")).expect_ok();
    let values = db.query_rows::<usize>("SELECT n FROM t ORDER BY id");
    assert!(
        values.iter().copied().eq(0..6110),
        "{} rows: {:#?}",
        values.len(),
        pool.take_log()
    );
    pool.close(10_000);
    assert!(
        Command::new("umount")
            .arg("--lazy")
            .arg(&directory)
            .status()
            .unwrap()
            .success()
    );
}
