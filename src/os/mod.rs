//! Everything that depends on the operating system.

use std::{
    cell::Cell,
    io,
    panic::{self, AssertUnwindSafe},
    sync::Once,
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::error::{Error, ErrorKind, Result};

pub mod file;
pub mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;
#[cfg(windows)]
mod windows_security;

pub use platform::Socket;

/// The readiness that ends [`Socket::wait_until_ready`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Read,
    ReadOrWrite,
}

/// A socket that is readable between `set_readable` and `clear`, which must alternate.
pub struct WakePair {
    reader: Socket,
    writer: Socket,
}

impl WakePair {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = Socket::create_pair()?;
        Ok(Self { reader, writer })
    }

    pub fn get_descriptor(&self) -> i32 {
        self.reader.get_descriptor()
    }

    pub fn set_readable(&self) {
        let _ = self.writer.try_send(&[1]);
    }

    pub fn clear(&self) {
        // Over loopback TCP the byte may still be in transit, and would leave the socket readable.
        if cfg!(windows) {
            let timeout = Duration::from_millis(100);
            self.reader.wait_until_ready(Interest::Read, Some(timeout));
        }
        let _ = self.reader.try_receive(&mut [0; 8]);
    }
}

/// Distinguishes the process that created a pool from its forked children.
#[derive(Clone, Copy)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        platform::initialize_process();
        Self(platform::get_fork_count())
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == platform::get_fork_count()
    }

    /// Call this before taking any lock: in a child, its holder may not exist.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forked,
            "the pool was created before fork(); create a new one in this process",
        ))
    }
}

/// Starts a named thread with the host's signals blocked.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.to_owned());
    platform::with_signals_blocked(|| builder.spawn(|| drop(catch_panic(body)))).map_err(|error| {
        Error::new(
            ErrorKind::Internal,
            format!("cannot start a thread: {error}"),
        )
    })
}

thread_local! {
    static IS_CATCHING_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic into an error, without the usual message on stderr. The `mysql` crate panics
/// on some malformed login packets.
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Result<T> {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        // A Rust host may share this library's panic hook, and must still see its own panics.
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING_PANIC.get() {
                previous(info);
            }
        }));
    });
    let was_catching = IS_CATCHING_PANIC.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING_PANIC.set(was_catching);
    result.map_err(|panic| Error::from_panic(&*panic))
}

/// Returns a nonzero id that no other running thread has.
#[inline]
pub fn get_thread_id() -> usize {
    IS_CATCHING_PANIC.with(|flag| std::ptr::from_ref(flag).addr())
}
