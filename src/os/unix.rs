//! Signals, fork and sockets on Unix.

#![allow(unsafe_code)]

use std::{
    any::Any,
    io::{self, Read},
    mem::MaybeUninit,
    net::{Shutdown, TcpStream},
    os::{fd::AsRawFd, unix::net::UnixStream},
    ptr,
    sync::{
        Once,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use libc::{c_int, sigset_t};
use socket2::{Domain, Type};

use super::Interest;

static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Every API call checks for a fork. A counter is cheaper than the system call `getpid`.
pub fn initialize_process() {
    extern "C" fn count_fork() {
        FORK_COUNT.fetch_add(1, Ordering::Relaxed);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(count_fork));
    });
}

#[inline]
pub fn get_fork_count() -> u32 {
    FORK_COUNT.load(Ordering::Relaxed)
}

/// Blocks signals on this thread until dropped.
struct SignalMaskGuard(sigset_t);

impl SignalMaskGuard {
    fn new(signals: &sigset_t) -> Self {
        let mut previous_mask = create_signal_set(libc::sigemptyset);
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut previous_mask) };
        Self(previous_mask)
    }
}

impl Drop for SignalMaskGuard {
    fn drop(&mut self) {
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

fn create_signal_set(initialize: unsafe extern "C" fn(*mut sigset_t) -> c_int) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    unsafe {
        initialize(set.as_mut_ptr());
        set.assume_init()
    }
}

/// A thread inherits its creator's mask, so blocking around its creation leaves no gap.
pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    let mut signals = create_signal_set(libc::sigfillset);
    // These stay deliverable for the host's crash reporter.
    for fault in [
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGABRT,
    ] {
        unsafe { libc::sigdelset(&mut signals, fault) };
    }
    let _guard = SignalMaskGuard::new(&signals);
    body()
}

/// A non-blocking stream socket.
pub struct Socket(socket2::Socket);

impl Socket {
    fn new(socket: socket2::Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    pub fn from_tcp(stream: TcpStream) -> io::Result<Self> {
        Self::new(stream.into())
    }

    /// Returns `None` unless `stream` is a [`UnixStream`].
    pub fn from_local(stream: Box<dyn Any>) -> Option<io::Result<Self>> {
        Some(Self::new((*stream.downcast::<UnixStream>().ok()?).into()))
    }

    pub(super) fn create_pair() -> io::Result<(Self, Self)> {
        let (reader, writer) = socket2::Socket::pair(Domain::UNIX, Type::STREAM, None)?;
        Ok((Self::new(reader)?, Self::new(writer)?))
    }

    pub(super) fn get_descriptor(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// Never raises SIGPIPE, whose disposition belongs to the host.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    pub fn try_receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }

    /// Returns whether the socket is ready or closed. A signal ends the wait early.
    pub fn wait_until_ready(&self, interest: Interest, timeout: Option<Duration>) -> bool {
        let events = match interest {
            Interest::Read => libc::POLLIN,
            Interest::ReadOrWrite => libc::POLLIN | libc::POLLOUT,
        };
        let mut poll_fd = libc::pollfd {
            fd: self.0.as_raw_fd(),
            events,
            revents: 0,
        };
        let timeout_ms = timeout.map_or(-1, |timeout| timeout.as_millis() as c_int);
        unsafe { libc::poll(&mut poll_fd, 1, timeout_ms) > 0 }
    }

    /// Makes the socket readable only once `byte_count` bytes have arrived.
    pub fn set_low_water_mark(&self, byte_count: usize) {
        let byte_count = byte_count as c_int;
        let value = ptr::from_ref(&byte_count).cast();
        let size = size_of::<c_int>() as libc::socklen_t;
        unsafe {
            libc::setsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                value,
                size,
            )
        };
    }

    /// Ends every current and future wait, read and write, on any thread.
    pub fn abort_io(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
