//! Packet framing over a byte stream.
//!
//! `mysql_common`'s codec cannot pipeline: it has one sequence counter for both directions. It also
//! copies every packet.

use std::{collections::VecDeque, ops::Range};

use mysql_common::constants::MAX_PAYLOAD_LEN;

use super::{ReplyHandler, ResultLimit, error::make_malformed_error, make_connection_lost_error};
use crate::{error::Result, os::memory::can_grow};

/// A byte stream whose sends never block.
pub trait Stream: Send {
    /// Returns 0 if the send buffer is full.
    fn send(&mut self, bytes: &[u8]) -> Result<usize>;
    /// Blocks until the stream is readable or, with `wake_if_writable`, writable, and may then
    /// return 0. May wait briefly to receive `expected_bytes` in one call.
    fn receive(
        &mut self,
        buffer: &mut [u8],
        expected_bytes: usize,
        wake_if_writable: bool,
    ) -> Result<usize>;
    /// The bytes that the stream itself holds, in either direction.
    fn get_buffered_byte_count(&mut self) -> usize {
        0
    }
}

const HEADER_BYTES: usize = 4;
const RECEIVE_BUFFER_BYTES: usize = 256 << 10;
/// The send buffer shrinks to this capacity after a large command.
const RETAINED_SEND_BUFFER_BYTES: usize = 2 << 20;
/// The size of an OK packet.
const MIN_REPLY_BYTES: usize = 11;

pub struct PacketStream {
    stream: Box<dyn Stream>,
    send_buffer: Vec<u8>,
    sent_bytes: usize,
    receive_buffer: Vec<u8>,
    unread: Range<usize>,
    /// A payload that spans several packets, or is larger than `receive_buffer`.
    large_payload: Vec<u8>,
    /// The first sequence id of each reply that is not yet finished.
    pending_replies: VecDeque<u8>,
    /// The packets read of the current reply, modulo 256.
    reply_packet_count: u8,
    /// The bytes received since the current reply began.
    reply_bytes: usize,
}

impl PacketStream {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            send_buffer: Vec::new(),
            sent_bytes: 0,
            receive_buffer: vec![0; RECEIVE_BUFFER_BYTES],
            unread: 0..0,
            large_payload: Vec::new(),
            pending_replies: VecDeque::new(),
            reply_packet_count: 0,
            reply_bytes: 0,
        }
    }

    /// Queues a command that has a reply.
    pub fn queue_command(&mut self, write_payload: impl FnOnce(&mut Vec<u8>)) {
        let sequence_id = self.queue_packet(write_payload);
        self.pending_replies.push_back(sequence_id);
    }

    /// Queues a payload, split into packets if necessary, and returns the next sequence id.
    pub fn queue_packet(&mut self, write_payload: impl FnOnce(&mut Vec<u8>)) -> u8 {
        let start = self.send_buffer.len();
        self.send_buffer.extend([0; HEADER_BYTES]);
        write_payload(&mut self.send_buffer);
        let length = self.send_buffer.len() - start - HEADER_BYTES;
        if length < MAX_PAYLOAD_LEN {
            self.send_buffer[start..][..HEADER_BYTES]
                .copy_from_slice(&(length as u32).to_le_bytes());
            return 1;
        }
        let payload = self.send_buffer.split_off(start + HEADER_BYTES);
        self.send_buffer.truncate(start);
        // A payload that ends with a full packet is terminated by an empty one.
        let terminator = length.is_multiple_of(MAX_PAYLOAD_LEN).then_some(&[][..]);
        let mut sequence_id = 0;
        for chunk in payload.chunks(MAX_PAYLOAD_LEN).chain(terminator) {
            self.send_buffer
                .extend((chunk.len() as u32 | u32::from(sequence_id) << 24).to_le_bytes());
            self.send_buffer.extend_from_slice(chunk);
            sequence_id += 1;
        }
        sequence_id
    }

    pub fn has_pending_replies(&self) -> bool {
        !self.pending_replies.is_empty()
    }

    /// Returns the next payload of the current reply. One that is larger than the receive buffer
    /// must fit `limit`.
    #[inline]
    pub fn read_payload(
        &mut self,
        limit: ResultLimit,
        handler: &dyn ReplyHandler,
    ) -> Result<&[u8]> {
        let length = self.read_header(handler)?;
        if length > RECEIVE_BUFFER_BYTES {
            return self.read_large_payload(length, limit, handler);
        }
        self.fill_buffer(length, handler)?;
        self.unread.start += length;
        Ok(&self.receive_buffer[self.unread.start - length..self.unread.start])
    }

    /// Checks the sequence id, and returns the payload length.
    #[inline]
    fn read_header(&mut self, handler: &dyn ReplyHandler) -> Result<usize> {
        self.fill_buffer(HEADER_BYTES, handler)?;
        let header = &self.receive_buffer[self.unread.start..][..HEADER_BYTES];
        let length = u32::from_le_bytes([header[0], header[1], header[2], 0]);
        let sequence_id = header[3];
        self.unread.start += HEADER_BYTES;
        let expected_id = self.pending_replies[0].wrapping_add(self.reply_packet_count);
        if sequence_id != expected_id {
            // A server that ends a session sends an unsolicited error packet.
            let is_disconnect_error = length > 0
                && self.fill_buffer(1, handler).is_ok()
                && self.receive_buffer[self.unread.start] == 0xFF;
            return Err(if is_disconnect_error {
                make_connection_lost_error("the server ended the session")
            } else {
                make_malformed_error(format!("sequence id {sequence_id}, expected {expected_id}"))
            });
        }
        self.reply_packet_count = self.reply_packet_count.wrapping_add(1);
        Ok(length as usize)
    }

    #[cold]
    fn read_large_payload(
        &mut self,
        mut length: usize,
        limit: ResultLimit,
        handler: &dyn ReplyHandler,
    ) -> Result<&[u8]> {
        self.large_payload.clear();
        loop {
            let end = self.large_payload.len() + length;
            if end > limit.max_bytes
                || !can_grow(end - length, length)
                || self.large_payload.try_reserve(length).is_err()
            {
                return Err(limit.make_error());
            }
            while self.large_payload.len() < end {
                self.fill_buffer(1, handler)?;
                let byte_count = self.unread.len().min(end - self.large_payload.len());
                self.large_payload
                    .extend_from_slice(&self.receive_buffer[self.unread.start..][..byte_count]);
                self.unread.start += byte_count;
            }
            if length < MAX_PAYLOAD_LEN {
                return Ok(&self.large_payload);
            }
            length = self.read_header(handler)?;
        }
    }

    #[inline]
    fn fill_buffer(&mut self, min_bytes: usize, handler: &dyn ReplyHandler) -> Result<()> {
        while self.unread.len() < min_bytes {
            self.transfer_bytes()?;
            handler.record_progress();
        }
        Ok(())
    }

    /// Sends while it receives: a server that cannot write its replies stops reading commands.
    fn transfer_bytes(&mut self) -> Result<()> {
        self.receive_buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let has_unsent_bytes = self.send_queued()?;
        // A long result is likely to continue.
        let expected_bytes = if self.reply_bytes > 4 * RECEIVE_BUFFER_BYTES {
            RECEIVE_BUFFER_BYTES / 2
        } else {
            self.pending_replies.len().saturating_sub(1) * MIN_REPLY_BYTES
        };
        let free_space = &mut self.receive_buffer[self.unread.end..];
        let byte_count = self
            .stream
            .receive(free_space, expected_bytes, has_unsent_bytes)?;
        self.unread.end += byte_count;
        self.reply_bytes += byte_count;
        Ok(())
    }

    /// Sends without blocking, and returns whether bytes remain queued.
    pub fn send_queued(&mut self) -> Result<bool> {
        if self.sent_bytes < self.send_buffer.len() {
            self.sent_bytes += self.stream.send(&self.send_buffer[self.sent_bytes..])?;
        }
        if self.sent_bytes == self.send_buffer.len() {
            self.send_buffer.clear();
            self.sent_bytes = 0;
        }
        Ok(!self.send_buffer.is_empty())
    }

    /// Call after each reply. Bytes after the last pending reply invalidate that reply, and would
    /// be read as the reply to the next command.
    #[inline]
    pub fn finish_reply(&mut self) -> Result<()> {
        if self.pending_replies.len() == 1 {
            self.send_buffer.shrink_to(RETAINED_SEND_BUFFER_BYTES);
            self.large_payload = Vec::new();
            let byte_count =
                self.unread.len() + self.send_buffer.len() + self.stream.get_buffered_byte_count();
            if byte_count > 0 {
                return Err(make_connection_lost_error(format!(
                    "{byte_count} unexpected bytes remain after the last reply"
                )));
            }
        }
        self.pending_replies.pop_front();
        (self.reply_packet_count, self.reply_bytes) = (0, 0);
        Ok(())
    }
}
