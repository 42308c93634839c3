//! Sockets on Windows, which has no fork and no signals.

#![allow(unsafe_code)]

use std::{
    any::Any,
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    os::windows::io::AsRawSocket,
    ptr,
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use windows_sys::Win32::{
    Networking::WinSock::{POLLRDNORM, POLLWRNORM, WSAPOLLFD, WSAPoll},
    System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    },
};

use super::Interest;

/// `shutdown` does not reliably wake a thread that waits for the socket, so a wait checks for an
/// abort this often.
const ABORT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Keeps `FreeLibrary` from unloading this code, in which an abandoned login may still be running.
pub fn initialize_process() {
    static PIN_MODULE: Once = Once::new();
    PIN_MODULE.call_once(|| {
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        let address = ptr::from_ref(&PIN_MODULE).cast();
        unsafe { GetModuleHandleExW(flags, address, &mut ptr::null_mut()) };
    });
}

pub fn get_fork_count() -> u32 {
    0
}

pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// A non-blocking TCP socket.
pub struct Socket {
    stream: TcpStream,
    is_aborted: AtomicBool,
}

impl Socket {
    pub fn from_tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            is_aborted: AtomicBool::new(false),
        })
    }

    pub fn from_local(_: Box<dyn Any>) -> Option<io::Result<Self>> {
        let message = "the option socket names a pipe, and only TCP is supported on Windows";
        Some(Err(io::Error::other(message)))
    }

    /// Connects two sockets over loopback, since Windows has no `socketpair`.
    pub(super) fn create_pair() -> io::Result<(Self, Self)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let writer = TcpStream::connect(listener.local_addr()?)?;
        writer.set_nodelay(true)?;
        loop {
            // Another process may have connected first.
            let (reader, peer_address) = listener.accept()?;
            if peer_address == writer.local_addr()? {
                return Ok((Self::from_tcp(reader)?, Self::from_tcp(writer)?));
            }
        }
    }

    /// A handle has 32 significant bits, also in a 64-bit process.
    pub(super) fn get_descriptor(&self) -> i32 {
        self.stream.as_raw_socket() as i32
    }

    fn get_stream(&self) -> io::Result<&TcpStream> {
        if self.is_aborted.load(Ordering::SeqCst) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(&self.stream)
    }

    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.get_stream()?.write(bytes)
    }

    pub fn try_receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.get_stream()?.read(buffer)
    }

    /// Returns whether the socket is ready or closed.
    pub fn wait_until_ready(&self, interest: Interest, timeout: Option<Duration>) -> bool {
        let mut poll_fd = WSAPOLLFD {
            fd: self.stream.as_raw_socket() as _,
            events: match interest {
                Interest::Read => POLLRDNORM,
                Interest::ReadOrWrite => POLLRDNORM | POLLWRNORM,
            },
            revents: 0,
        };
        let (start_time, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        let mut remaining = timeout;
        while !self.is_aborted.load(Ordering::SeqCst) {
            let timeout_ms = remaining.min(ABORT_CHECK_INTERVAL).as_millis() as i32;
            match unsafe { WSAPoll(&mut poll_fd, 1, timeout_ms) } {
                0 => remaining = timeout.saturating_sub(start_time.elapsed()),
                1 => return true,
                _ => self.abort_io(),
            }
            if remaining < Duration::from_millis(1) {
                break;
            }
        }
        self.is_aborted.load(Ordering::SeqCst)
    }

    /// Windows does not support `SO_RCVLOWAT`.
    pub fn set_low_water_mark(&self, _byte_count: usize) {}

    /// Ends every current and future wait, read and write, on any thread.
    pub fn abort_io(&self) {
        self.is_aborted.store(true, Ordering::SeqCst);
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
