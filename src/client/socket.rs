//! A socket as a [`Stream`], and the choice between sleeping and spinning for a reply.

use std::{
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::{framing::Stream, make_connection_lost_error};
use crate::{
    error::Result,
    os::{Interest, Socket},
};

/// The server writes each reply separately, and each write that wakes this thread costs the server
/// CPU time. When this many bytes are expected, the thread sleeps until all have arrived...
const MIN_COALESCED_BYTES: usize = 32;
/// ...or for this long, so that a slow statement does not delay the replies before it.
const MAX_COALESCING_DELAY: Duration = Duration::from_millis(1);
/// A wake-up costs tens of microseconds, which matters only for round trips this short.
const MAX_SPIN_DURATION: Duration = Duration::from_micros(150);

pub struct SocketStream {
    socket: Arc<Socket>,
    low_water_mark: usize,
    average_wait: Duration,
}

impl SocketStream {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self {
            socket,
            low_water_mark: 1,
            average_wait: MAX_SPIN_DURATION,
        }
    }

    fn try_receive(&self, buffer: &mut [u8]) -> Result<usize> {
        match self.socket.try_receive(buffer) {
            Ok(0) => Err(make_connection_lost_error(
                "the server closed the connection",
            )),
            result => map_io_result(result),
        }
    }

    fn set_low_water_mark(&mut self, bytes: usize) {
        if self.low_water_mark != bytes {
            self.socket.set_low_water_mark(bytes);
            self.low_water_mark = bytes;
        }
    }

    fn sleep_and_receive(&mut self, buffer: &mut [u8], wake_if_writable: bool) -> Result<usize> {
        self.set_low_water_mark(1);
        self.socket
            .wait_until_ready(get_interest(wake_if_writable), None);
        self.try_receive(buffer)
    }

    fn spin_and_receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let start = Instant::now();
        let mut byte_count = 0;
        if self.average_wait < MAX_SPIN_DURATION
            && let Some(_permit) = SpinPermit::try_acquire()
        {
            self.set_low_water_mark(1);
            // The server may run on this core, and a receive would contend for the socket lock.
            while !self
                .socket
                .wait_until_ready(Interest::Read, Some(Duration::ZERO))
                && start.elapsed() < MAX_SPIN_DURATION
            {
                thread::yield_now();
            }
            byte_count = self.try_receive(buffer)?;
        }
        if byte_count == 0 {
            byte_count = self.sleep_and_receive(buffer, false)?;
        }
        self.average_wait =
            (self.average_wait * 7 + start.elapsed().min(4 * MAX_SPIN_DURATION)) / 8;
        Ok(byte_count)
    }
}

impl Stream for SocketStream {
    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        map_io_result(self.socket.try_send(bytes))
    }

    fn receive(
        &mut self,
        buffer: &mut [u8],
        expected_bytes: usize,
        wake_if_writable: bool,
    ) -> Result<usize> {
        if expected_bytes >= MIN_COALESCED_BYTES {
            self.set_low_water_mark(expected_bytes);
            self.socket
                .wait_until_ready(get_interest(wake_if_writable), Some(MAX_COALESCING_DELAY));
            let byte_count = self.try_receive(buffer)?;
            if byte_count > 0 || wake_if_writable {
                return Ok(byte_count);
            }
        } else if !wake_if_writable {
            return self.spin_and_receive(buffer);
        }
        self.sleep_and_receive(buffer, wake_if_writable)
    }
}

fn get_interest(wake_if_writable: bool) -> Interest {
    if wake_if_writable {
        Interest::ReadOrWrite
    } else {
        Interest::Read
    }
}

/// Maps an operation that would block to a byte count of 0.
fn map_io_result(byte_count: io::Result<usize>) -> Result<usize> {
    match byte_count {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
            ) =>
        {
            Ok(0)
        }
        byte_count => byte_count.map_err(make_connection_lost_error),
    }
}

/// Permission to spin. At most half the cores spin, as the server may need the others.
struct SpinPermit;

static SPINNING_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

impl SpinPermit {
    fn try_acquire() -> Option<Self> {
        static MAX_THREAD_COUNT: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(0, |cores| cores.get() / 2));
        // Dropping the permit undoes the increment, also when it is not granted.
        let permit = Self;
        (SPINNING_THREAD_COUNT.fetch_add(1, Ordering::Relaxed) < *MAX_THREAD_COUNT)
            .then_some(permit)
    }
}

impl Drop for SpinPermit {
    fn drop(&mut self) {
        SPINNING_THREAD_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
