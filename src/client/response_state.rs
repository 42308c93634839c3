//! The state machine that says which packet of a reply may come next. No I/O.

use mysql_common::constants::MAX_PAYLOAD_LEN;

/// For any packet but a row.
pub const MAX_METADATA_BYTES: usize = 1 << 20;
/// For one list of column or placeholder definitions.
const MAX_DEFINITION_LIST_BYTES: usize = 4 << 20;

const OK: u8 = 0x00;
const LOCAL_INFILE: u8 = 0xFB;
pub const EOF: u8 = 0xFE;
pub const ERR: u8 = 0xFF;
/// The length of the catalog name "def", with which each column definition begins.
const DEFINITION: u8 = 3;
/// `SERVER_PS_OUT_PARAMS`, in the second byte of the status flags.
const OUT_PARAMS: u8 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResponseState {
    Complete,
    /// Expects the first packet of the reply to COM_STMT_PREPARE.
    PrepareHeader,
    /// Expects the first packet of a result.
    Result,
    /// Expects `remaining_count` definitions, then an EOF packet unless those are deprecated.
    Definitions {
        remaining_count: usize,
        total_bytes: usize,
        next: AfterDefinitions,
    },
    /// Expects rows, then an EOF packet or the OK packet that replaces it.
    Rows {
        /// An EOF packet of MySQL does not announce the OK packet that follows a procedure's OUT
        /// parameters.
        are_out_params: bool,
    },
}

/// Each variant holds the result's column count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AfterDefinitions {
    Rows(usize),
    /// The column definitions of a prepared statement, which may have none.
    Definitions(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid column count")]
    ColumnCount,
    #[error("unterminated column definitions")]
    Definitions,
    #[error("a packet is truncated or too long")]
    PacketLength,
    #[error("the server requested a local file, but LOAD DATA LOCAL is not supported")]
    LocalInfile,
    #[error("unexpected packet after the end of the reply")]
    UnexpectedPacket,
}

/// Whether a payload that arrives in the state [`ResponseState::Rows`] is a row.
#[inline]
pub fn is_row(payload: &[u8]) -> bool {
    match payload {
        // In a row, this byte precedes a cell that is longer than one packet.
        [EOF, ..] => payload.len() >= MAX_PAYLOAD_LEN,
        [ERR, ..] => false,
        _ => true,
    }
}

impl ResponseState {
    /// Returns the state after a list of definitions that no EOF packet follows.
    pub fn skip_eof_packet(self) -> Result<Self, ProtocolError> {
        self.advance(&[EOF, 0, 0, 0, 0])
    }

    /// Returns the state after `payload`, which is not a row.
    pub fn advance(self, payload: &[u8]) -> Result<Self, ProtocolError> {
        if payload.is_empty() || payload.len() > MAX_METADATA_BYTES {
            return Err(ProtocolError::PacketLength);
        }
        match (self, payload) {
            (Self::Complete, _) => Err(ProtocolError::UnexpectedPacket),
            (_, [ERR, ..]) => Ok(Self::Complete),
            (Self::PrepareHeader, &[OK, _, _, _, _, c0, c1, p0, p1, ..]) => Ok(
                Self::expect_prepare_definitions(parse_count(p0, p1), parse_count(c0, c1)),
            ),
            (Self::PrepareHeader, _) => Err(ProtocolError::PacketLength),
            (Self::Result, [OK, ..]) | (Self::Rows { .. }, _) => Ok(Self::Result),
            (Self::Result, [LOCAL_INFILE, ..]) => Err(ProtocolError::LocalInfile),
            (Self::Result, _) => parse_result_header(payload),
            (
                Self::Definitions {
                    remaining_count: 0,
                    next,
                    ..
                },
                &[EOF, _, _, _, flags],
            ) => Ok(match next {
                AfterDefinitions::Definitions(column_count) => {
                    Self::expect_prepare_definitions(0, column_count)
                }
                AfterDefinitions::Rows(_) => Self::Rows {
                    are_out_params: flags & OUT_PARAMS != 0,
                },
            }),
            (
                Self::Definitions {
                    remaining_count: count @ 1..,
                    total_bytes,
                    next,
                },
                [DEFINITION, ..],
            ) if total_bytes + payload.len() <= MAX_DEFINITION_LIST_BYTES => {
                Ok(Self::Definitions {
                    remaining_count: count - 1,
                    total_bytes: total_bytes + payload.len(),
                    next,
                })
            }
            (Self::Definitions { .. }, _) => Err(ProtocolError::Definitions),
        }
    }

    fn expect_prepare_definitions(placeholder_count: usize, column_count: usize) -> Self {
        match (placeholder_count, column_count) {
            (0, 0) => Self::Complete,
            (0, _) => Self::expect_prepare_definitions(column_count, 0),
            _ => Self::Definitions {
                remaining_count: placeholder_count,
                total_bytes: 0,
                next: AfterDefinitions::Definitions(column_count),
            },
        }
    }
}

fn parse_count(low_byte: u8, high_byte: u8) -> usize {
    u16::from_le_bytes([low_byte, high_byte]).into()
}

/// Parses the column count, and MariaDB's flag that says whether the definitions follow.
fn parse_result_header(payload: &[u8]) -> Result<ResponseState, ProtocolError> {
    let (column_count, rest) = match *payload {
        [count @ 1..=0xFA, ref rest @ ..] => (count.into(), rest),
        [0xFC, low, high, ref rest @ ..] if low | high != 0 => (parse_count(low, high), rest),
        _ => return Err(ProtocolError::ColumnCount),
    };
    let are_omitted = rest.first() == Some(&0);
    Ok(ResponseState::Definitions {
        remaining_count: if are_omitted { 0 } else { column_count },
        total_bytes: 0,
        next: AfterDefinitions::Rows(column_count),
    })
}

#[cfg(test)]
mod tests {
    use super::{ResponseState::*, *};

    const EOF_PACKET: &[u8] = &[EOF, 0, 0, 2, 0];
    const COLUMN: &[u8] = b"\x03def";

    fn advance_all(
        state: ResponseState,
        payloads: &[&[u8]],
    ) -> std::result::Result<ResponseState, ProtocolError> {
        (payloads.iter()).try_fold(state, |state, payload| state.advance(payload))
    }

    #[test]
    fn accepts_column_counts_from_1_to_65535() {
        for (header, count) in [
            (&[1, 0][..], 1),
            (&[250, 0], 250),
            (&[0xFC, 255, 255, 0], 65_535),
        ] {
            let next = AfterDefinitions::Rows(count);
            assert_eq!(
                Result.advance(header),
                Ok(Definitions {
                    remaining_count: 0,
                    total_bytes: 0,
                    next
                })
            );
        }
        for header in [
            &[0xFC, 0, 0][..],
            &[0xFC, 1],
            &[0xFD, 0, 0, 1],
            &[0xFE; 9],
            EOF_PACKET,
        ] {
            assert_eq!(
                Result.advance(header),
                Err(ProtocolError::ColumnCount),
                "{header:?}"
            );
        }
    }

    #[test]
    fn requires_exactly_the_announced_definitions() {
        assert_eq!(
            advance_all(Result, &[&[2], COLUMN, COLUMN, EOF_PACKET]),
            Ok(Rows {
                are_out_params: false
            })
        );
        for payloads in [
            [&[2], COLUMN, EOF_PACKET],
            [&[1], COLUMN, COLUMN],
            [&[1], COLUMN, &[EOF]],
        ] {
            assert_eq!(
                advance_all(Result, &payloads),
                Err(ProtocolError::Definitions),
                "{payloads:?}"
            );
        }
    }

    #[test]
    fn prepare_reply_has_placeholders_then_columns() {
        let header = &[OK, 1, 0, 0, 0, 1, 0, 2, 0, 0, 0, 0][..];
        let payloads = [header, COLUMN, COLUMN, EOF_PACKET, COLUMN, EOF_PACKET];
        assert_eq!(advance_all(PrepareHeader, &payloads), Ok(Complete));
        assert_eq!(
            advance_all(PrepareHeader, &[header, COLUMN, EOF_PACKET]),
            Err(ProtocolError::Definitions)
        );
    }
}
