//! The stream under the `mysql` crate during a login.
//!
//! That crate, the driver, neither accepts nor exposes a stream, but wraps each one in
//! `bufstream::BufStream`, above TLS. This crate is patched in under that name, to pass the login's
//! packets through a [`LoginFilter`] and to take the stream over afterwards. Outside
//! [`capture_stream`], bytes pass through unchanged.

use std::{
    any::Any,
    cell::RefCell,
    io::{self, BufRead, Cursor, Read, Write},
};

const HEADER_BYTES: usize = 4;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const ERROR_PACKET_MARKER: u8 = 0xff;

/// The payload of a login packet, and its receiver.
pub enum Packet {
    ToDriver(Vec<u8>),
    ToServer(Vec<u8>),
}

pub trait LoginFilter: Any {
    /// Called for each stream that the driver creates, before any I/O on it.
    fn configure_stream(&mut self, stream: &mut dyn Any);

    /// Returns the packet to deliver instead of `packet`, to either side. An error ends the login.
    fn filter_packet(&mut self, packet: Packet) -> io::Result<Packet>;
}

/// Outlives a [`BufStream`], since the driver creates a second one for TLS.
struct Login {
    filter: Box<dyn LoginFilter>,
    /// The two sides count separately, since the filter can answer a packet itself.
    server_sequence: u8,
    driver_sequence: u8,
    /// The packet that the driver has not read yet.
    pending_packet: Cursor<Vec<u8>>,
    dropped_stream: Option<Box<dyn Any>>,
}

// The driver does its I/O on the calling thread.
thread_local! {
    static LOGIN: RefCell<Option<Login>> = const { RefCell::new(None) };
}

/// The stream of the connection that logged in, or `None` if it held no [`BufStream`].
pub type CapturedStream = Option<Box<dyn Any>>;

/// Calls `log_in` under `filter`, and drops the connection that it returns without sending COM_QUIT.
/// Returns that connection's stream, and the filter.
pub fn capture_stream<F: LoginFilter, C, E>(
    filter: F,
    log_in: impl FnOnce() -> Result<C, E>,
) -> (Result<CapturedStream, E>, F) {
    struct LoginGuard;
    impl Drop for LoginGuard {
        fn drop(&mut self) {
            LOGIN.take();
        }
    }
    let _guard = LoginGuard;
    LOGIN.set(Some(Login {
        filter: Box::new(filter),
        server_sequence: 0,
        driver_sequence: 0,
        pending_packet: Cursor::default(),
        dropped_stream: None,
    }));
    let result = log_in().map(drop);
    let login = LOGIN.take().expect("set above");
    let filter = (login.filter as Box<dyn Any>)
        .downcast()
        .expect("set above");
    (result.map(|()| login.dropped_stream), *filter)
}

fn encode_packet(sequence: &mut u8, payload: &[u8]) -> Vec<u8> {
    let packet = [&payload.len().to_le_bytes()[..3], &[*sequence], payload].concat();
    *sequence = sequence.wrapping_add(1);
    packet
}

/// Never reads beyond the packet, so no byte is lost when the stream is handed over, and none that
/// arrived before the TLS handshake is mistaken for decrypted data.
fn read_payload(stream: &mut impl Read, sequence: &mut u8) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header)?;
    let length = u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize;
    if length > MAX_PAYLOAD_BYTES {
        return Err(io::Error::other(format!("invalid packet length {length}")));
    }
    let mut payload = vec![0; length];
    stream.read_exact(&mut payload)?;
    // A server numbers an error that interrupts the exchange inconsistently.
    if header[3] != *sequence && payload.first() != Some(&ERROR_PACKET_MARKER) {
        return Err(io::Error::other(format!(
            "invalid sequence number {}",
            header[3]
        )));
    }
    *sequence = sequence.wrapping_add(1);
    Ok(payload)
}

impl Login {
    fn deliver(&mut self, packet: Packet, stream: &mut impl Write) -> io::Result<()> {
        match self.filter.filter_packet(packet)? {
            Packet::ToDriver(payload) => {
                self.pending_packet =
                    Cursor::new(encode_packet(&mut self.driver_sequence, &payload));
                Ok(())
            }
            Packet::ToServer(payload) => {
                stream.write_all(&encode_packet(&mut self.server_sequence, &payload))?;
                stream.flush()
            }
        }
    }

    fn read(&mut self, stream: &mut (impl Read + Write), buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending_packet.fill_buf()?.is_empty() {
            let payload = read_payload(stream, &mut self.server_sequence)?;
            self.deliver(Packet::ToDriver(payload), stream)?;
        }
        self.pending_packet.read(buffer)
    }

    /// The driver writes whole packets. A command, such as COM_QUIT, fails the sequence check.
    fn write(&mut self, stream: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
        let mut unread = bytes;
        let payload = read_payload(&mut unread, &mut self.driver_sequence)?;
        self.deliver(Packet::ToServer(payload), stream)?;
        Ok(bytes.len() - unread.len())
    }
}

#[derive(Debug)]
pub struct BufStream<S: 'static> {
    /// An `Option` only so that `drop` can move the stream out.
    stream: Option<S>,
}

impl<S: Read + Write> BufStream<S> {
    pub fn new(mut stream: S) -> Self {
        LOGIN.with_borrow_mut(|login| {
            if let Some(login) = login {
                login.filter.configure_stream(&mut stream);
            }
        });
        Self {
            stream: Some(stream),
        }
    }

    pub fn get_ref(&self) -> &S {
        self.stream.as_ref().expect("present until drop")
    }

    /// The driver calls this to start TLS.
    pub fn into_inner(mut self) -> io::Result<S> {
        Ok(self.stream.take().expect("present until drop"))
    }

    fn get_mut(&mut self) -> &mut S {
        self.stream.as_mut().expect("present until drop")
    }
}

impl<S: Read + Write> Read for BufStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        LOGIN.with_borrow_mut(|login| match login {
            Some(login) => login.read(self.get_mut(), buffer),
            None => self.get_mut().read(buffer),
        })
    }
}

/// Unbuffered, as the driver assembles each packet itself.
impl<S: Read + Write> Write for BufStream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGIN.with_borrow_mut(|login| match login {
            Some(login) => login.write(self.get_mut(), bytes),
            None => self.get_mut().write(bytes),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.get_mut().flush()
    }
}

impl<S> Drop for BufStream<S> {
    fn drop(&mut self) {
        let _ = LOGIN.try_with(|login| {
            if let (Some(login), Some(stream)) = (&mut *login.borrow_mut(), self.stream.take()) {
                login.dropped_stream = Some(Box::new(stream));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct PassThrough;

    impl LoginFilter for PassThrough {
        fn configure_stream(&mut self, _: &mut dyn Any) {}

        fn filter_packet(&mut self, packet: Packet) -> io::Result<Packet> {
            Ok(packet)
        }
    }

    /// Reads once from `bytes` as in a login, and returns the position of the captured stream.
    fn read_in_login(bytes: Vec<u8>) -> io::Result<u64> {
        let (stream, _) = capture_stream(PassThrough, || {
            let mut stream = BufStream::new(Cursor::new(bytes));
            stream.read(&mut [0; 64]).map(|_| stream)
        });
        let stream = stream?.unwrap().downcast::<Cursor<Vec<u8>>>();
        Ok(stream.unwrap().position())
    }

    #[test]
    fn bytes_after_the_last_login_packet_stay_in_the_stream() {
        let packets = [
            encode_packet(&mut 0, b"first"),
            encode_packet(&mut 1, b"second"),
        ];
        assert_eq!(read_in_login(packets.concat()).unwrap(), 9);
    }

    #[test]
    fn rejects_an_oversized_or_misnumbered_packet() {
        assert!(read_in_login(encode_packet(&mut 0, &vec![0; MAX_PAYLOAD_BYTES + 1])).is_err());
        assert!(read_in_login(encode_packet(&mut 1, b"second")).is_err());
        assert!(read_in_login(encode_packet(&mut 1, &[ERROR_PACKET_MARKER])).is_ok());
    }
}
