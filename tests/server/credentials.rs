//! Passwords that change while a pool is open.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, ptr};

use parking_lot::Mutex;

use crate::support::{login::ACCESS_DENIED_ERRNO, *};

/// Pools log in to the database with an account of the same name.
fn create_database() -> Database {
    let mut db = Database::new(
        PipelineMode::Pipelined,
        "CREATE TABLE t (id INT PRIMARY KEY)",
    );
    db.restrict_privileges("ALL");
    db
}

fn change_password(db: &Database, password: &str) {
    db.execute(&format!(
        "ALTER USER {} IDENTIFIED BY '{password}'",
        db.name
    ));
}

fn create_insert(id: usize) -> Job {
    sql!("INSERT INTO t VALUES (?)", id)
}

/// Also checks that no entry shows the new password, or reports the server as down.
#[track_caller]
fn wait_for_log_entry(pool: &Pool, text: &str) -> LogEntry {
    let mut found = None;
    wait_until(&format!("the log contains {text}"), || {
        let entries = pool.take_log();
        let log = format!("{entries:?}");
        assert!(
            !log.contains("rotated") && !log.contains("is down"),
            "{log}"
        );
        found = entries
            .into_iter()
            .find(|entry| entry.message.contains(text));
        found.is_some()
    });
    found.unwrap()
}

fn set_password(pool: *mut asyncpool, password: &CStr) -> asyncpool_status {
    unsafe { pool_set_password(pool, password.as_ptr()) }
}

#[test]
fn connections_outlive_max_lifetime_until_their_replacement_logs_in() {
    let db = create_database();
    let pool = db.open_pool("max_lifetime=100ms&max_connections=1");
    let get_session_ids = || {
        let select = || sql!("SELECT CONNECTION_ID()");
        [pool.run(select()), pool.run_blocking(select()).unwrap()]
            .map(|outcome| outcome.text().to_owned())
    };
    change_password(&db, "rotated");
    let entry = wait_for_log_entry(&pool, "login denied; set the current password");
    assert_eq!(entry.errno, ACCESS_DENIED_ERRNO);
    let (mut row_count, initial_errors) = (0, pool.stats().connect_errors);
    wait_until("replacements have failed repeatedly", || {
        row_count += 2;
        pool.run(create_insert(row_count)).expect_ok();
        pool.run_blocking(create_insert(row_count + 1))
            .unwrap()
            .expect_ok();
        pool.stats().connect_errors > initial_errors + 20
    });
    assert_eq!(
        (pool.state(), db.count_rows("t")),
        (ASYNCPOOL_STATE_UP, row_count)
    );

    let old_ids = get_session_ids();
    assert_eq!(set_password(pool.raw(), c"rotated"), ASYNCPOOL_OK);
    wait_until("both sessions are replaced", || {
        get_session_ids().iter().all(|id| !old_ids.contains(id))
    });
    assert_eq!(pool.stats().reconnects, 0);
}

/// MariaDB accepts the login of such an account, and rejects its commands.
#[test]
fn a_connection_outlives_max_lifetime_if_the_password_expires() {
    let db = create_database();
    let pool = db.open_pool("max_lifetime=100ms&initial_connections=0");
    db.execute(&format!("ALTER USER {} PASSWORD EXPIRE", db.name));
    wait_for_log_entry(&pool, "has expired");
    pool.run(create_insert(1)).expect_ok();
}

#[test]
fn queued_jobs_resume_when_the_password_is_set() {
    let db = create_database();
    let pool = db.open_pool("");
    change_password(&db, "rotated");
    db.kill_sessions();
    pool.submit_all((0..20).map(create_insert));
    let entry = wait_for_log_entry(&pool, "the server denies the login");
    assert_eq!(
        (entry.event, entry.errno),
        (ASYNCPOOL_EVENT_DOWN, ACCESS_DENIED_ERRNO)
    );
    assert_eq!(set_password(pool.raw(), c"rotated"), ASYNCPOOL_OK);
    expect_ok_in_order(&pool.drain(), 20);
}

#[test]
fn the_option_file_is_read_again_after_a_denial() {
    let (db, file) = (create_database(), tempfile::NamedTempFile::new().unwrap());
    let write_password =
        |password| fs::write(&file, format!("[client]\npassword={password}")).unwrap();
    write_password(db.server.password.as_str());
    let url = db.format_url(
        &[db.server.port],
        &format!("defaults_file={}", file.path().display()),
    );
    let pool = Pool::open(&url.replace(&format!(":{}@", db.server.password), "@")).unwrap();

    change_password(&db, "rotated");
    write_password("rotated");
    db.kill_sessions();
    pool.run(create_insert(1)).expect_ok();
    assert_eq!(pool.take_state_changes(), [0; 0]);

    change_password(&db, "rotated-again");
    fs::write(&file, "[client]").unwrap();
    db.kill_sessions();
    pool.submit(create_insert(2));
    wait_for_log_entry(&pool, "no longer contains a password");
    write_password("rotated-again");
    pool.drain()[0].expect_ok();
}

#[test]
fn a_journal_is_replayed_after_a_password_change() {
    let db = create_database();
    let pool = db.open_pool("");
    pool.remove_failure_callback();
    change_password(&db, "rotated");
    db.kill_sessions();
    (0..5).for_each(|id| pool.fire_and_forget(&create_insert(id)).unwrap());
    assert_eq!(
        (pool.close(100).0, db.count_rows("t")),
        (ASYNCPOOL_ERR_TIMEOUT, 0)
    );
    db.open_pool("password=rotated")
        .run(create_insert(5))
        .expect_ok();
    assert_eq!(db.count_rows("t"), 6);
}

#[derive(Default)]
struct Provider {
    /// `None` makes the provider fail.
    password: Mutex<Option<CString>>,
    is_slow: AtomicBool,
    is_running: AtomicBool,
    release_count: AtomicUsize,
}

unsafe extern "C" fn provide_password(
    buffer: *mut c_char,
    _: usize,
    provider: *mut c_void,
) -> bool {
    let provider = unsafe { &*provider.cast::<Provider>() };
    if provider.is_slow.load(SeqCst) {
        assert!(!provider.is_running.swap(true, SeqCst), "two calls overlap");
        sleep_ms(500);
        provider.is_running.store(false, SeqCst);
    }
    let password = provider.password.lock();
    let copy = |text: &CString| unsafe { buffer.copy_from(text.as_ptr(), text.count_bytes() + 1) };
    password.as_ref().map(copy).is_some()
}

unsafe extern "C" fn release_provider(provider: *mut c_void) {
    unsafe { &*provider.cast::<Provider>() }
        .release_count
        .fetch_add(1, SeqCst);
}

#[test]
fn a_provider_supplies_each_login_and_ends_with_the_pool() {
    let (db, provider) = (create_database(), Provider::default());
    let url = CString::new(db.format_url(&[db.server.port], "workers=2")).unwrap();
    let rotate = |password| {
        change_password(&db, password);
        *provider.password.lock() = CString::new(password).ok();
        db.kill_sessions();
    };
    let (options, mut pool) = (pool_options_new(), ptr::null_mut());
    unsafe {
        let user_data = ptr::from_ref(&provider).cast_mut().cast();
        pool_options_parse(options.as_mut(), url.as_ptr());
        pool_options_set_password_provider(
            options.as_mut(),
            Some(provide_password),
            user_data,
            Some(release_provider),
        );
        let error = ApiError::check(pool_open(options.as_ref(), &mut pool)).unwrap_err();
        assert!(
            error.message.contains("the password provider failed"),
            "{error:?}"
        );
        rotate("first");
        ApiError::check(pool_open(options.as_ref(), &mut pool)).unwrap();
        pool_options_free(options);
    }
    assert_eq!(set_password(pool, c"unused"), ASYNCPOOL_ERR_MISUSE);
    let submit = |sql: &CStr| {
        let status =
            unsafe { pool_async_query(pool, sql.as_ptr(), ptr::null(), 0, None, ptr::null_mut()) };
        assert_eq!(status, ASYNCPOOL_OK);
    };
    rotate("second");
    submit(c"INSERT INTO t VALUES (1)");
    wait_until("the row is stored", || db.count_rows("t") == 1);

    provider.is_slow.store(true, SeqCst);
    rotate("third");
    submit(c"INSERT INTO t VALUES (2)");
    wait_until("the provider is running", || {
        provider.is_running.load(SeqCst)
    });
    assert_eq!(provider.release_count.load(SeqCst), 0);
    unsafe { pool_close(pool, 1) };
    assert_eq!(
        (
            provider.is_running.load(SeqCst),
            provider.release_count.load(SeqCst)
        ),
        (false, 1)
    );
}
