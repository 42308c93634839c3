//! The statements of one job inside an interactive transaction, up to the first that fails.

use std::sync::Arc;

use super::{
    SequentialExecutor, SessionChanges, make_transaction_ended_error, transaction::CHECK_SAVEPOINT,
};
use crate::{
    error::{CommandError, ErrorKind},
    plan::{interactive::check_transaction_statement, task::Task},
    result::{Replies, Reply},
    session::Connection,
    sql::analysis::{StatementInfo, StatementKind},
};

/// Executes one statement for each of `infos`, and appends the successful replies. A statement that
/// may have committed the transaction fails with the kind `Partial`.
pub fn execute_in_open_transaction(
    connection: &mut Connection,
    task: &Task,
    infos: &[Arc<StatementInfo>],
    changes: &mut SessionChanges,
    replies: &mut Replies,
) -> Result<(), CommandError> {
    let mut executor =
        SequentialExecutor::new(connection, task, infos, task.get_deadline(), changes, None)?;
    for index in 0..infos.len() {
        replies.push(executor.execute_transaction_statement(index)?);
    }
    Ok(())
}

impl SequentialExecutor<'_, '_> {
    fn execute_transaction_statement(&mut self, index: usize) -> Result<Reply, CommandError> {
        let info = &self.infos[index];
        check_transaction_statement(self.task.job.statement(index), info)
            .map_err(CommandError::Statement)?;
        // A procedure can end the transaction and start another, which the status does not show.
        let may_replace_transaction = info.may_hide_rollback()
            || matches!(info.kind, StatementKind::Call | StatementKind::Unknown);
        if may_replace_transaction {
            self.session
                .execute_required(&[CHECK_SAVEPOINT], self.deadline)?;
        }
        let reply = self.execute_statement(index)?;
        let has_ended = match may_replace_transaction {
            true => !self.release_check_savepoint()?,
            false => reply.error.is_none() && !self.session.status_mut().in_transaction,
        };
        if has_ended {
            let cause = reply.error.unwrap_or_else(make_transaction_ended_error);
            let context = "the transaction ended early, and some of it may have been committed";
            return Err(CommandError::Statement(
                cause.with_context(ErrorKind::Partial, context),
            ));
        }
        reply.into_result().map_err(CommandError::Statement)
    }
}
