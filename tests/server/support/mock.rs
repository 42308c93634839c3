//! Mocked replies that a real server does not send. A real server behind the proxy handles the
//! rest.

use std::iter;
use std::ops::Range;

use memchr::memmem;

use super::{Direction, Fault, FaultProxy};

const HEADER_BYTES: usize = 4;
pub const COM_QUERY: u8 = 0x03;
pub const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_CLOSE: u8 = 0x19;
const ER_UNKNOWN_STMT_HANDLER: u16 = 1243;

pub fn encode_packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [
        &(payload.len() as u32).to_le_bytes()[..3],
        &[sequence],
        payload,
    ]
    .concat()
}

/// Encodes a complete reply, with sequence numbers starting at 1.
pub fn encode_packets(payloads: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let numbered = payloads.into_iter().zip(1_usize..);
    numbered
        .flat_map(|(payload, sequence)| encode_packet(sequence as u8, payload.as_ref()))
        .collect()
}

pub fn encode_error_packet(sequence: u8, errno: u16) -> Vec<u8> {
    encode_packet(
        sequence,
        &[&[0xff][..], &errno.to_le_bytes(), b"#HY000mock"].concat(),
    )
}

/// Returns the payload ranges of the complete packets at the start of `bytes`.
fn find_payloads(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut end = 0;
    iter::from_fn(|| {
        let header = bytes.get(end..end + HEADER_BYTES)?;
        let start = end + HEADER_BYTES;
        end = start + u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize;
        (start < end && end <= bytes.len()).then_some(start..end)
    })
    .collect()
}

/// Fails the next `remaining_count` executions whose parameters contain `param` with `errno`. The
/// server does not run them, because their statement id is replaced by an unknown one.
pub fn reject_executions(
    proxy: &FaultProxy,
    param: &'static str,
    errno: u16,
    mut remaining_count: usize,
) {
    proxy.set_filter(move |direction, bytes| {
        let mut is_rejected = false;
        for range in find_payloads(bytes) {
            let payload = &mut bytes[range];
            if direction == Direction::Reply {
                if payload[0] == 0xff
                    && payload[1..].starts_with(&ER_UNKNOWN_STMT_HANDLER.to_le_bytes())
                {
                    payload[1..3].copy_from_slice(&errno.to_le_bytes());
                    is_rejected = true;
                }
            } else if payload[0] == COM_STMT_EXECUTE
                && remaining_count > 0
                && memmem::find(payload, param.as_bytes()).is_some()
            {
                remaining_count -= 1;
                payload[1..5].copy_from_slice(&0x7fff_fff0_u32.to_le_bytes());
            }
        }
        is_rejected.then_some((0, Fault::Pass))
    });
}

/// Replaces the SQL of each query or prepare for which `rewrite` returns other text. The pool must
/// not be pipelined.
pub fn rewrite_statements(
    proxy: &FaultProxy,
    mut rewrite: impl FnMut(u8, &str) -> Option<String> + Send + 'static,
) {
    proxy.set_filter(move |direction, bytes| {
        // COM_STMT_CLOSE can precede the command.
        let range = find_payloads(bytes)
            .pop()
            .filter(|_| direction == Direction::Request)?;
        if let [0, command @ (COM_QUERY | COM_STMT_PREPARE), ref sql @ ..] =
            bytes[range.start - 1..range.end]
        {
            let sql = rewrite(command, str::from_utf8(sql).ok()?)?;
            bytes.truncate(range.start - HEADER_BYTES);
            bytes.extend(encode_packet(0, &[&[command], sql.as_bytes()].concat()));
        }
        None
    });
}

/// Corrupts one packet of `reply`. The packet headers of the result are valid.
pub fn corrupt_reply(reply: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut payloads = Vec::from_iter(
        find_payloads(reply)
            .into_iter()
            .map(|range| reply[range].to_vec()),
    );
    let (index, other_index) = (
        random.usize(..payloads.len()),
        random.usize(..payloads.len()),
    );
    let byte_offset = random.usize(..payloads[index].len());
    match random.u8(..6) {
        0 => drop(payloads.remove(index)),
        1 => payloads.insert(index, payloads[other_index].clone()),
        2 => payloads.swap(index, other_index),
        3 => payloads[index].truncate(byte_offset),
        4 => payloads[index].push(random.u8(..)),
        _ => {
            payloads[index][byte_offset] = random.choice([0, 1, 3, 0xfb, 0xfc, 0xfe, 0xff]).unwrap()
        }
    }
    encode_packets(payloads)
}

/// Applies `rewrite` to each reply that contains `text`, and injects `fault` after that reply.
pub fn rewrite_replies(
    proxy: &FaultProxy,
    text: &'static str,
    fault: Fault,
    mut rewrite: impl FnMut(&mut Vec<u8>) + Send + 'static,
) {
    proxy.set_filter(move |direction, bytes| {
        if direction == Direction::Request {
            return None;
        }
        memmem::find(bytes, text.as_bytes())?;
        rewrite(bytes);
        Some((bytes.len(), fault))
    });
}

/// How a proxy handles a command that arrives before the reply to the previous one.
#[derive(Clone, Copy, Debug)]
pub enum PipeliningReaction {
    /// The behaviour of ProxySQL.
    Disconnect,
    /// The behaviour of Aurora 2.
    Ignore,
}

pub fn reject_pipelining(proxy: &FaultProxy, reaction: PipeliningReaction) {
    proxy.set_filter(move |direction, bytes| {
        if direction == Direction::Reply {
            return None;
        }
        let mut commands_with_reply = find_payloads(bytes)
            .into_iter()
            .filter(|p| bytes[p.start] != COM_STMT_CLOSE);
        let second_offset = commands_with_reply.nth(1)?.start - HEADER_BYTES;
        match reaction {
            PipeliningReaction::Disconnect => Some((0, Fault::Disconnect)),
            PipeliningReaction::Ignore => {
                bytes.truncate(second_offset);
                Some((0, Fault::Pass))
            }
        }
    });
}
