//! A SQL script, whose statements execute in order up to the first that fails.

use std::{sync::Arc, time::Instant};

use super::{SequentialExecutor, SessionChanges};
use crate::{
    error::{CommandError, Error, ErrorKind, Result},
    job::{Job, Param},
    plan::{
        batch::get_reply_deadline,
        rejection::check_statement,
        task::{PartialRowMode, Task},
    },
    result::{Reply, Summary},
    server_error::SYNTAX,
    sql::{
        analysis::{StatementInfo, StatementKind},
        lexer::{AMBIGUOUS_CHARSETS, Dialect},
        script::{ScriptReader, normalize_script},
    },
};

#[derive(Default)]
struct ScriptState {
    dialect: Dialect,
    charset: String,
    summary: Summary,
    /// A statement that may have written has been executed.
    may_have_written: bool,
}

impl SequentialExecutor<'_, '_> {
    /// The reply has the sum of the statements' counts, and no rows.
    pub(super) fn execute_script(&mut self, script: &[u8]) -> Result<Reply> {
        if self.task.job.transaction || self.task.job.open_transaction_id != 0 {
            return Ok(Error::argument("a script cannot be part of a transaction").into());
        }
        let script = normalize_script(script);
        // A failed export leaves such a file.
        if script.trim_ascii().is_empty() {
            return Ok(Error::argument("the script is empty").into());
        }
        let (mut reader, mut state) = (ScriptReader::new(&script), ScriptState::default());
        let was_in_transaction = self.session.status_mut().in_transaction;
        let result = self.execute_script_statements(&mut reader, &mut state);
        let error = match result {
            Ok(())
                if self.shared.is_some()
                    && !was_in_transaction
                    && self.session.status_mut().in_transaction =>
            {
                let message = "the script ends without the COMMIT of its last transaction, which is rolled back";
                Error::new(ErrorKind::Sql, message)
            }
            Ok(()) => return Ok(state.summary.into()),
            Err(CommandError::Statement(error)) => {
                add_line_number(&error, reader.get_line_number())
            }
            Err(CommandError::Connection(error)) => {
                return Err(add_line_number(&error, reader.get_line_number()));
            }
        };
        let kind = if state.may_have_written {
            ErrorKind::Partial
        } else {
            error.kind()
        };
        Ok(replace_message(&error, kind, error.message()).into())
    }

    fn execute_script_statements(
        &mut self,
        reader: &mut ScriptReader,
        state: &mut ScriptState,
    ) -> Result<(), CommandError> {
        self.load_script_settings(state)?;
        while let Some(sql) =
            (reader.read_statement(state.dialect)).map_err(CommandError::Statement)?
        {
            check_charset(sql, &state.charset).map_err(CommandError::Statement)?;
            let info = Arc::new(StatementInfo::from_sql(sql, state.dialect));
            let reply = self.execute_script_statement(sql, &info)?;
            let summary = reply
                .into_result()
                .map_err(CommandError::Statement)?
                .summary;
            state.summary.affected_rows += summary.affected_rows;
            state.summary.warnings = state.summary.warnings.saturating_add(summary.warnings);
            state.may_have_written |= info.may_run_nested_code
                || !matches!(
                    info.kind,
                    StatementKind::Select | StatementKind::Show | StatementKind::SessionState
                );
            self.changes.has_role |= info.sets_role;
            // A statement in a version comment is of the unknown kind.
            if matches!(
                info.kind,
                StatementKind::SessionState | StatementKind::Unknown
            ) {
                self.load_script_settings(state)?;
            }
        }
        Ok(())
    }

    fn execute_script_statement(&mut self, sql: &[u8], info: &Arc<StatementInfo>) -> Result<Reply> {
        let mut job = Job::default();
        let added = job.add(sql, &[] as &[Param], |param| Ok(*param), false);
        if let Err(error) = added.and_then(|()| check_statement(job.statement(0), info)) {
            return Ok(error.into());
        }
        job.set_label(self.task.job.get_label().as_bytes());
        // The job's own timeout covers the whole script, and the pool's timeouts each statement.
        if self.task.job.timeout.is_none() {
            let config = &self.delivery.context.config;
            let timeout = match info.kind {
                StatementKind::Ddl | StatementKind::Unknown => config.ddl_timeout,
                _ => config.job_timeout,
            };
            self.deadline = get_reply_deadline(None, timeout, Instant::now());
        }
        let task = Task {
            job: &job,
            partial_row_mode: PartialRowMode::Wait,
            ..*self.task
        };
        let mut executor = SequentialExecutor {
            delivery: self.delivery,
            session: self.session,
            task: &task,
            infos: std::slice::from_ref(info),
            deadline: self.deadline,
            changes: &mut SessionChanges::default(),
            shared: None,
            row_bytes: 0,
            is_broken: false,
        };
        executor.send_with_retries(0)
    }

    /// Loads the settings that determine where a quoted token ends.
    fn load_script_settings(&mut self, state: &mut ScriptState) -> Result<()> {
        let sql = "SELECT @@sql_mode, @@character_set_client LIMIT 1 FOR UPDATE";
        let mut row = self
            .session
            .execute_control(sql, self.deadline)?
            .into_text_rows()
            .concat();
        state.charset = row.pop().unwrap_or_default();
        state.dialect = Dialect::from_sql_mode(&row.pop().unwrap_or_default());
        Ok(())
    }
}

fn check_charset(sql: &[u8], charset: &str) -> Result<()> {
    let is_ambiguous = AMBIGUOUS_CHARSETS.contains(&charset)
        && sql
            .array_windows()
            .any(|pair| matches!(pair, [0x80..=0xFF, b'\\' | b'`']));
    if is_ambiguous {
        return Err(Error::argument(format!(
            "the end of the statement cannot be determined in the character set {charset}; convert the script to utf8mb4"
        )));
    }
    Ok(())
}

/// A syntax error has a line number that is relative to its statement.
fn add_line_number(error: &Error, first_line: usize) -> Error {
    let (message, line) = (error.message().rsplit_once(" at line "))
        .filter(|_| error.errno() == SYNTAX)
        .and_then(|(message, line)| Some((message, line.parse::<usize>().ok()?)))
        .unwrap_or((error.message(), 1));
    let line = first_line.saturating_add(line.saturating_sub(1));
    replace_message(error, error.kind(), &format!("line {line}: {message}"))
}

fn replace_message(error: &Error, kind: ErrorKind, message: &str) -> Error {
    Error::from_parts(
        kind,
        error.errno(),
        &error.c_sqlstate().to_string_lossy(),
        message,
    )
}
