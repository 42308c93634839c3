//! A [`Stream`] that continues the TLS session of the login.

use std::{
    io::{self, Read, Write},
    ops::Range,
};

use rustls::ClientConnection;

use crate::client::{Stream, make_connection_lost_error};
use crate::error::Result;

/// rustls would read the socket 4 KiB at a time.
const RECEIVE_BUFFER_BYTES: usize = 128 << 10;

pub struct TlsStream<S> {
    session: ClientConnection,
    /// `inner` and both buffers carry encrypted records.
    inner: S,
    send_buffer: Vec<u8>,
    receive_buffer: Vec<u8>,
    unread: Range<usize>,
}

impl<S: Stream> TlsStream<S> {
    pub fn new(session: ClientConnection, inner: S) -> Self {
        Self {
            session,
            inner,
            send_buffer: Vec::new(),
            receive_buffer: vec![0; RECEIVE_BUFFER_BYTES],
            unread: 0..0,
        }
    }

    /// Sends without blocking, and returns whether records remain queued.
    fn send_records(&mut self) -> Result<bool> {
        while self.session.wants_write() {
            self.session
                .write_tls(&mut self.send_buffer)
                .map_err(make_connection_lost_error)?;
        }
        if !self.send_buffer.is_empty() {
            let sent_bytes = self.inner.send(&self.send_buffer)?;
            self.send_buffer.drain(..sent_bytes);
        }
        Ok(!self.send_buffer.is_empty())
    }

    /// Fills `buffer` from the records that have arrived.
    fn decrypt(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut byte_count = 0;
        loop {
            match self.session.reader().read(&mut buffer[byte_count..]) {
                Ok(0) if byte_count == 0 => {
                    return Err(make_connection_lost_error(
                        "the server closed the connection",
                    ));
                }
                Ok(0) => return Ok(byte_count),
                Ok(read_bytes) => byte_count += read_bytes,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(make_connection_lost_error(error));
                }
                Err(_) if self.unread.is_empty() => return Ok(byte_count),
                Err(_) => {
                    let mut records = &self.receive_buffer[self.unread.clone()];
                    self.unread.start += self
                        .session
                        .read_tls(&mut records)
                        .map_err(make_connection_lost_error)?;
                    self.session
                        .process_new_packets()
                        .map_err(make_connection_lost_error)?;
                }
            }
        }
    }
}

impl<S: Stream> Stream for TlsStream<S> {
    /// The accepted bytes may stay queued until the next `receive`.
    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.send_records()? {
            return Ok(0);
        }
        let byte_count = self
            .session
            .writer()
            .write(bytes)
            .map_err(make_connection_lost_error)?;
        self.send_records().map(|_| byte_count)
    }

    fn receive(
        &mut self,
        buffer: &mut [u8],
        expected_bytes: usize,
        wake_if_writable: bool,
    ) -> Result<usize> {
        let byte_count = self.decrypt(buffer)?;
        if byte_count > 0 {
            return Ok(byte_count);
        }
        let wake_if_writable = self.send_records()? || wake_if_writable;
        self.unread =
            0..self
                .inner
                .receive(&mut self.receive_buffer, expected_bytes, wake_if_writable)?;
        self.decrypt(buffer)
    }

    fn get_buffered_byte_count(&mut self) -> usize {
        let decrypted = self.session.reader().into_first_chunk();
        self.unread.len() + self.send_buffer.len() + decrypted.map_or(0, <[u8]>::len)
    }
}
