//! Encodes protocol commands, and pairs each with its reply.

use foldhash::HashMap;
use mysql_common::constants::Command as CommandCode;

use super::{
    Flow, PipelineMode, ReplyHandler, ResultLimit, SessionStatus,
    error::{make_malformed_error, map_control_error},
    framing::{PacketStream, Stream},
    make_connection_lost_error,
    response::{CachedColumns, DecoderState, METADATA_LIMIT, PrepareReply, ResponseReader},
};
use crate::{
    error::{CommandError, Error, Result},
    job::{Params, param},
    result::Reply,
    server_error::{ErrorClass, are_prepared_statements_disabled, classify_error},
};

#[derive(Clone, Copy)]
pub enum Command<'a> {
    Query(&'a [u8]),
    Execute(u32, Params<'a>),
    Prepare(&'a [u8]),
    DisableMultiStatements,
    ResetConnection,
}

#[derive(Clone, Copy)]
pub struct PreparedStatement {
    pub id: u32,
    pub placeholder_count: usize,
}

impl PreparedStatement {
    pub fn bind(self, params: Params<'_>) -> Result<Command<'_>> {
        if self.placeholder_count != params.len() {
            return Err(Error::param_count(self.placeholder_count, params.len()));
        }
        Ok(Command::Execute(self.id, params))
    }
}

pub struct CommandChannel {
    pub mode: PipelineMode,
    packets: PacketStream,
    decoder: DecoderState,
    columns_by_statement: HashMap<u32, CachedColumns>,
}

impl CommandChannel {
    pub fn new(stream: Box<dyn Stream>, mode: PipelineMode) -> Self {
        Self {
            mode,
            packets: PacketStream::new(stream),
            decoder: DecoderState::default(),
            columns_by_statement: HashMap::default(),
        }
    }

    pub fn status_mut(&mut self) -> &mut SessionStatus {
        &mut self.decoder.status
    }

    /// Disables multi-statements, which the login always enables. The queries test whether the peer
    /// supports the pipeline mode: some proxies hang or disconnect on a pipeline. Without TLS, MySQL
    /// Router truncates or skips commands, depending on their lengths.
    pub fn initialize(&mut self) -> Result<()> {
        const QUERIES: [&[u8]; 5] = [
            b"SELECT 1",
            b"SELECT 22222222",
            b"SELECT 3",
            b"SELECT 444444444444444444",
            b"SELECT 555",
        ];
        // Without a pipeline, one query suffices to learn the format of result sets.
        let queries = match self.mode {
            PipelineMode::Pipelined => &QUERIES[..],
            PipelineMode::OneAtATime => &QUERIES[..1],
        };
        let mut commands = vec![Command::DisableMultiStatements];
        commands.extend(queries.iter().copied().map(Command::Query));
        for (index, command) in commands.iter().enumerate() {
            self.queue_commands(&commands, index);
            let mut reader = ResponseReader::new(&mut self.packets, &mut self.decoder, &NoHandler);
            match command {
                // The row is a length byte, followed by the value.
                Command::Query(sql)
                    if reader.read_probe_reply()?.get(1..) != sql.strip_prefix(b"SELECT ") =>
                {
                    return Err(make_malformed_error("wrong result of a test query"));
                }
                Command::Query(_) => {}
                _ => reader.read_option_reply()?,
            }
            self.packets.finish_reply()?;
        }
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        self.columns_by_statement.clear();
        self.queue_commands(&[Command::ResetConnection], 0);
        ResponseReader::new(&mut self.packets, &mut self.decoder, &NoHandler)
            .read_result(None)?
            .into_result()
            .map_err(map_control_error)?;
        self.packets.finish_reply()
    }

    #[cfg(any(test, fuzzing))]
    pub fn deprecate_eof_packets(&mut self) {
        self.decoder.is_eof_deprecated = true;
    }

    /// Returns the reply or the server's error for each of `sql_texts`.
    pub fn prepare(&mut self, sql_texts: &[&[u8]]) -> Result<Vec<Result<PrepareReply>>> {
        let commands: Vec<_> = sql_texts.iter().copied().map(Command::Prepare).collect();
        let mut replies = Vec::with_capacity(commands.len());
        for index in 0..commands.len() {
            self.queue_commands(&commands, index);
            let mut reader = ResponseReader::new(&mut self.packets, &mut self.decoder, &NoHandler);
            replies.push(match reader.read_prepare_reply() {
                Ok(reply) => {
                    self.columns_by_statement
                        .insert(reply.statement.id, reply.columns.clone());
                    Ok(reply)
                }
                Err(CommandError::Statement(error))
                    if classify_error(&error) == ErrorClass::Fatal =>
                {
                    return Err(make_connection_lost_error(error));
                }
                Err(CommandError::Statement(error)) if are_prepared_statements_disabled(&error) => {
                    Err(error.with_context(
                        error.kind(),
                        "a statement with parameters must be prepared, which the server has disabled; \
                         set max_prepared_stmt_count above 0",
                    ))
                }
                Err(CommandError::Statement(error)) => Err(error),
                Err(CommandError::Connection(error)) => return Err(error),
            });
            self.packets.finish_reply()?;
        }
        Ok(replies)
    }

    /// COM_STMT_CLOSE has no reply. What the socket cannot take now is sent with the next command.
    pub fn close_statements(&mut self, ids: impl IntoIterator<Item = u32>) -> Result<()> {
        for id in ids {
            self.columns_by_statement.remove(&id);
            self.packets.queue_packet(|payload| {
                payload.push(CommandCode::COM_STMT_CLOSE as u8);
                payload.extend(id.to_le_bytes());
            });
        }
        self.packets.send_queued().map(drop)
    }

    /// Sends queries and executions, and passes their replies to `handler`.
    pub fn execute(&mut self, commands: &[Command], handler: &mut dyn ReplyHandler) -> Result<()> {
        let mut flow = Flow::Continue;
        for (index, command) in commands.iter().enumerate() {
            self.queue_commands(commands, index);
            let columns = match command {
                Command::Execute(id, _) => Some(self.columns_by_statement.entry(*id).or_default()),
                _ => None,
            };
            let reply = ResponseReader::new(&mut self.packets, &mut self.decoder, handler)
                .read_result(columns)?;
            self.packets.finish_reply()?;
            if flow == Flow::Continue {
                flow = handler.handle_reply(reply);
            }
            match (flow, self.packets.has_pending_replies()) {
                (Flow::Stop | Flow::Abandon, false) => break,
                (Flow::Abandon, true) => {
                    return Err(make_connection_lost_error(
                        "closed to abort the transaction after a lock wait timeout",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Queues the commands that are due before the reply to `commands[index]` is read.
    #[inline]
    fn queue_commands(&mut self, commands: &[Command], index: usize) {
        let due_commands = match self.mode {
            PipelineMode::Pipelined if index == 0 => commands,
            PipelineMode::Pipelined => return,
            PipelineMode::OneAtATime => &commands[index..=index],
        };
        for command in due_commands {
            self.packets
                .queue_command(|payload| encode_command(payload, *command));
        }
    }
}

/// Without COM_QUIT, the server counts and logs an aborted connection.
impl Drop for CommandChannel {
    fn drop(&mut self) {
        // With replies pending, this would also send commands that were abandoned.
        if !self.packets.has_pending_replies() {
            self.packets
                .queue_packet(|payload| payload.push(CommandCode::COM_QUIT as u8));
            let _ = self.packets.send_queued();
        }
    }
}

/// For the replies that the channel consumes itself.
struct NoHandler;

impl ReplyHandler for NoHandler {
    fn get_result_limit(&self) -> ResultLimit {
        METADATA_LIMIT
    }

    fn handle_reply(&mut self, _: Reply) -> Flow {
        Flow::Continue
    }
}

fn encode_command(payload: &mut Vec<u8>, command: Command) {
    const MULTI_STATEMENTS_OFF: &[u8] = &[1, 0];
    let (code, argument) = match command {
        Command::Execute(id, params) => return encode_execute(payload, id, params),
        Command::Query(sql) => (CommandCode::COM_QUERY, sql),
        Command::Prepare(sql) => (CommandCode::COM_STMT_PREPARE, sql),
        Command::DisableMultiStatements => (CommandCode::COM_SET_OPTION, MULTI_STATEMENTS_OFF),
        Command::ResetConnection => (CommandCode::COM_RESET_CONNECTION, &[][..]),
    };
    payload.push(code as u8);
    payload.extend_from_slice(argument);
}

/// `params` are already in wire format; `mysql_common`'s builder would allocate each value.
fn encode_execute(payload: &mut Vec<u8>, id: u32, params: Params) {
    const NO_CURSOR_ONE_ITERATION: [u8; 5] = [0, 1, 0, 0, 0];
    const NEW_PARAMS_BOUND: u8 = 1;
    payload.push(CommandCode::COM_STMT_EXECUTE as u8);
    payload.extend(id.to_le_bytes());
    payload.extend(NO_CURSOR_ONE_ITERATION);
    if params.len() > 0 {
        let encode_null_bits = |types: &[param::WireType]| {
            (types.iter()).rfold(0, |bits, wire_type| {
                bits << 1 | u8::from(*wire_type == param::NULL)
            })
        };
        payload.extend(params.types.chunks(8).map(encode_null_bits));
        payload.push(NEW_PARAMS_BOUND);
        payload.extend_from_slice(params.types.as_flattened());
        payload.extend_from_slice(params.values);
    }
}
