//! Decodes the server's replies, which are untrusted input.
//!
//! The format follows the capabilities that the login negotiates: session tracking, OK packets in
//! place of EOF packets if the peer supports that, and, on MariaDB, column definitions that are
//! omitted when they have not changed.

use std::sync::Arc;

use mysql_common::{
    constants::{CapabilityFlags, SessionStateType, StatusFlags},
    io::{BufMutExt, ParseBuf},
    packets::{ErrPacket, SessionStateInfo, StmtPacket},
};

use super::{
    ReplyHandler, ResultLimit,
    commands::PreparedStatement,
    error::{make_malformed_error, map_control_error},
    framing::PacketStream,
    response_state::{
        AfterDefinitions, EOF, ERR, MAX_METADATA_BYTES, ProtocolError, ResponseState, is_row,
    },
    row_collector::RowCollector,
};
use crate::{
    error::{CommandError, Error, ErrorKind, Result},
    result::{ColumnCache, Columns, Reply, RowSet, Summary},
};

/// For packets other than rows.
pub const METADATA_LIMIT: ResultLimit = ResultLimit {
    max_bytes: MAX_METADATA_BYTES,
    error_kind: ErrorKind::TooLarge,
};

/// What the server's status flags and its session tracker have reported. Every field but
/// the first two stays set until the caller clears it.
#[derive(Clone, Copy, Default)]
pub struct SessionStatus {
    /// From the status flags: MySQL's tracker misses a transaction that creates a temporary table.
    pub in_transaction: bool,
    pub autocommit: bool,
    pub has_tracker: bool,
    pub read_transactional: bool,
    pub wrote_transactional: bool,
    pub wrote_non_transactional: bool,
    pub session_changed: bool,
}

impl SessionStatus {
    fn record_change(&mut self, change: &SessionStateInfo) {
        let has_flag = |letter| change.data_ref().contains(&letter);
        match change.data_type() {
            SessionStateType::SESSION_TRACK_TRANSACTION_STATE => {
                self.has_tracker = true;
                self.read_transactional |= has_flag(b'R');
                self.wrote_transactional |= has_flag(b'W');
                self.wrote_non_transactional |= has_flag(b'w');
                self.session_changed |= has_flag(b'L');
            }
            SessionStateType::SESSION_TRACK_STATE_CHANGE => self.session_changed = true,
            _ => {}
        }
    }
}

/// The state that persists from one reply to the next.
#[derive(Default)]
pub struct DecoderState {
    pub status: SessionStatus,
    /// `CLIENT_DEPRECATE_EOF` was negotiated.
    pub is_eof_deprecated: bool,
    column_cache: ColumnCache,
    definition_buffer: Vec<u8>,
}

/// A prepared statement's latest result columns, if it has any.
pub type CachedColumns = Option<Arc<Columns>>;

pub struct PrepareReply {
    pub statement: PreparedStatement,
    pub placeholders: Option<Arc<Columns>>,
    pub columns: CachedColumns,
}

/// Reads one reply.
pub struct ResponseReader<'a> {
    packets: &'a mut PacketStream,
    decoder: &'a mut DecoderState,
    handler: &'a dyn ReplyHandler,
}

impl<'a> ResponseReader<'a> {
    pub fn new(
        packets: &'a mut PacketStream,
        decoder: &'a mut DecoderState,
        handler: &'a dyn ReplyHandler,
    ) -> Self {
        Self {
            packets,
            decoder,
            handler,
        }
    }

    /// Reads the reply to COM_QUERY or, with `cached_columns`, to COM_STMT_EXECUTE.
    pub fn read_result(&mut self, cached_columns: Option<&mut CachedColumns>) -> Result<Reply> {
        let limit = self.handler.get_result_limit();
        let mut collector = RowCollector::new(self.handler, limit);
        match self.read_result_sets(cached_columns, limit, &mut collector) {
            Ok(()) => Ok(collector.finish(None)),
            Err(CommandError::Statement(error)) => Ok(collector.finish(Some(error))),
            Err(CommandError::Connection(error)) => Err(error),
        }
    }

    fn read_result_sets(
        &mut self,
        mut cached_columns: Option<&mut CachedColumns>,
        limit: ResultLimit,
        collector: &mut RowCollector,
    ) -> Result<(), CommandError> {
        let is_binary = cached_columns.is_some();
        loop {
            let mut state = ResponseState::Result;
            let packet = read_metadata_packet(self.packets, &mut state, self.handler)?;
            let (summary, flags) = match state {
                ResponseState::Definitions {
                    remaining_count,
                    next: AfterDefinitions::Rows(column_count),
                    ..
                } => {
                    let columns = self.read_columns(
                        &mut state,
                        column_count,
                        remaining_count == 0,
                        cached_columns.take(),
                    )?;
                    self.read_rows(state, RowSet::new(columns, is_binary), limit, collector)?
                }
                _ => parse_ok_packet(packet, &mut self.decoder.status)
                    .ok_or_else(make_truncated_error)?,
            };
            let status = &mut self.decoder.status;
            status.in_transaction = flags.contains(StatusFlags::SERVER_STATUS_IN_TRANS);
            status.autocommit = flags.contains(StatusFlags::SERVER_STATUS_AUTOCOMMIT);
            collector.reply.summary = summary;
            if !flags.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS) {
                return Ok(());
            }
        }
    }

    /// Reads the reply to COM_SET_OPTION, which is an EOF or an OK packet on success.
    pub fn read_option_reply(&mut self) -> Result<()> {
        match self.packets.read_payload(METADATA_LIMIT, self.handler)? {
            packet @ [ERR, ..] => Err(parse_error_packet(packet)?
                .with_context(ErrorKind::Connection, "cannot disable multi-statements")),
            _ => Ok(()),
        }
    }

    /// Reads the reply to a SELECT of one value, and returns its row. The driver does not reveal the
    /// negotiated capabilities, so this also sets [`DecoderState::is_eof_deprecated`].
    pub fn read_probe_reply(&mut self) -> Result<Vec<u8>> {
        let mut read_packet = || match self.packets.read_payload(METADATA_LIMIT, self.handler)? {
            packet @ [ERR, ..] => Err(map_control_error(parse_error_packet(packet)?)),
            packet => Ok(packet.to_vec()),
        };
        if !read_packet()?.starts_with(&[1]) {
            return Err(make_malformed_error(ProtocolError::ColumnCount));
        }
        let (_definition, mut row) = (read_packet()?, read_packet()?);
        let is_eof_deprecated = is_row(&row);
        if !is_eof_deprecated {
            row = read_packet()?;
        }
        if !read_packet()?.starts_with(&[EOF]) {
            return Err(make_malformed_error(ProtocolError::UnexpectedPacket));
        }
        self.decoder.is_eof_deprecated = is_eof_deprecated;
        Ok(row)
    }

    pub fn read_prepare_reply(&mut self) -> Result<PrepareReply, CommandError> {
        let mut state = ResponseState::PrepareHeader;
        let packet = read_metadata_packet(self.packets, &mut state, self.handler)?;
        let header: StmtPacket = ParseBuf(packet)
            .parse(())
            .map_err(|_| make_truncated_error())?;
        let mut read_definitions = |count: u16| {
            (count > 0)
                .then(|| self.read_columns(&mut state, count.into(), false, None))
                .transpose()
        };
        Ok(PrepareReply {
            statement: PreparedStatement {
                id: header.statement_id(),
                placeholder_count: header.num_params().into(),
            },
            placeholders: read_definitions(header.num_params())?,
            columns: read_definitions(header.num_columns())?,
        })
    }

    /// Reads the column definitions, unless they `are_omitted`, and any EOF packet after them.
    fn read_columns(
        &mut self,
        state: &mut ResponseState,
        column_count: usize,
        are_omitted: bool,
        cached_columns: Option<&mut CachedColumns>,
    ) -> Result<Arc<Columns>, CommandError> {
        let definitions = &mut self.decoder.definition_buffer;
        definitions.clear();
        definitions.shrink_to(MAX_METADATA_BYTES);
        while !matches!(
            state,
            ResponseState::Definitions {
                remaining_count: 0,
                ..
            }
        ) {
            definitions.put_lenenc_str(read_metadata_packet(self.packets, state, self.handler)?);
        }
        if self.decoder.is_eof_deprecated {
            *state = state.skip_eof_packet().map_err(make_malformed_error)?;
        } else {
            read_metadata_packet(self.packets, state, self.handler)?;
        }
        let columns = match cached_columns {
            Some(cached) if are_omitted => cached.clone(),
            Some(cached) => {
                *cached = self.decoder.column_cache.columns(definitions);
                cached.clone()
            }
            None => self.decoder.column_cache.columns(definitions),
        };
        let columns = columns.filter(|columns| columns.list.len() == column_count);
        Ok(columns.ok_or_else(|| make_malformed_error("invalid column definitions"))?)
    }

    fn read_rows(
        &mut self,
        state: ResponseState,
        mut set: RowSet,
        limit: ResultLimit,
        collector: &mut RowCollector,
    ) -> Result<(Summary, StatusFlags), CommandError> {
        loop {
            let packet = self.packets.read_payload(limit, self.handler)?;
            if is_row(packet) {
                collector.add_row(&mut set, packet)?;
                continue;
            }
            // After an error packet the set is incomplete, so its rows are dropped.
            validate_packet(state, packet)?;
            collector.finish_set(set)?;
            let status = &mut self.decoder.status;
            let parsed = match self.decoder.is_eof_deprecated {
                true => parse_ok_packet(packet, status),
                false => parse_eof_packet(packet, status),
            };
            let (Summary { warnings, .. }, mut flags) = parsed.ok_or_else(make_truncated_error)?;
            let summary = Summary {
                warnings,
                ..Summary::default()
            };
            if state
                == (ResponseState::Rows {
                    are_out_params: true,
                })
            {
                flags |= StatusFlags::SERVER_MORE_RESULTS_EXISTS;
            }
            return Ok((summary, flags));
        }
    }
}

/// Reads a packet where no row is allowed, and advances `state`.
fn read_metadata_packet<'p>(
    packets: &'p mut PacketStream,
    state: &mut ResponseState,
    handler: &dyn ReplyHandler,
) -> Result<&'p [u8], CommandError> {
    let packet = packets
        .read_payload(METADATA_LIMIT, handler)
        .map_err(|error| match error.kind() {
            ErrorKind::TooLarge => make_malformed_error(ProtocolError::PacketLength),
            _ => error,
        })?;
    *state = validate_packet(*state, packet)?;
    Ok(packet)
}

/// Returns the next state, or the statement's error if `packet` is an error packet.
fn validate_packet(state: ResponseState, packet: &[u8]) -> Result<ResponseState, CommandError> {
    match state.advance(packet) {
        Ok(_) if packet[0] == ERR => Err(CommandError::Statement(parse_error_packet(packet)?)),
        Ok(next_state) => Ok(next_state),
        // The server would read the next commands as the file, so the connection cannot continue.
        Err(error @ ProtocolError::LocalInfile) => Err(Error::argument(error.to_string()).into()),
        Err(error) => Err(make_malformed_error(error).into()),
    }
}

fn make_truncated_error() -> Error {
    make_malformed_error("truncated packet")
}

fn parse_eof_packet(packet: &[u8], status: &mut SessionStatus) -> Option<(Summary, StatusFlags)> {
    let [_, warnings_low, warnings_high, flags_low, flags_high] = *packet else {
        return None;
    };
    let summary = Summary {
        warnings: u16::from_le_bytes([warnings_low, warnings_high]),
        ..Summary::default()
    };
    let flags = StatusFlags::from_bits_truncate(u16::from_le_bytes([flags_low, flags_high]));
    // An EOF packet cannot say what changed, for example after a stored function.
    status.session_changed |= flags.contains(StatusFlags::SERVER_SESSION_STATE_CHANGED);
    Some((summary, flags))
}

fn parse_ok_packet(packet: &[u8], status: &mut SessionStatus) -> Option<(Summary, StatusFlags)> {
    let mut fields = ParseBuf(&packet[1..]);
    // `ParseBuf` reads these two prefixes, which no integer has, as 0.
    let mut parse_integer = || match fields.0.first()? {
        0xFB | 0xFF => None,
        _ => fields.checked_eat_lenenc_int(),
    };
    let (affected_rows, insert_id) = (parse_integer()?, parse_integer()?);
    let flags = StatusFlags::from_bits_truncate(fields.checked_eat_u16_le()?);
    let warnings = fields.checked_eat_u16_le()?;
    if flags.contains(StatusFlags::SERVER_SESSION_STATE_CHANGED) {
        let _info = fields.checked_eat_lenenc_str();
        let mut changes = ParseBuf(fields.checked_eat_lenenc_str().unwrap_or_default());
        while let Ok(change) = changes.parse(()) {
            status.record_change(&change);
        }
    }
    Some((
        Summary {
            affected_rows,
            insert_id,
            warnings,
        },
        flags,
    ))
}

fn parse_error_packet(packet: &[u8]) -> Result<Error> {
    let Ok(ErrPacket::Error(error)) = ParseBuf(packet).parse(CapabilityFlags::CLIENT_PROTOCOL_41)
    else {
        return Err(make_truncated_error());
    };
    let sqlstate = error
        .sql_state_ref()
        .map_or("HY000".into(), |state| state.as_str());
    Ok(Error::from_server(
        error.error_code(),
        &sqlstate,
        &error.message_str(),
    ))
}
