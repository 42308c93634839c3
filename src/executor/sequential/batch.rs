//! A batch job, one statement at a time. It may start and end transactions of its own.

use std::sync::Arc;

use super::{SequentialExecutor, make_transaction_ended_error, transaction::CHECK_SAVEPOINT};
use crate::{
    error::{Error, ErrorKind, Result},
    result::{Outcome, Replies, Reply},
    server_error::{ErrorClass, classify_error},
    session::ROLLBACK,
    sql::analysis::{StatementInfo, StatementKind},
};

impl SequentialExecutor<'_, '_> {
    pub(super) fn execute_batch(&mut self) -> Outcome {
        let first_index = self.shared.as_ref().map_or(0, |shared| shared.first_index);
        let reply_count = self.infos.len() - first_index;
        let mut replies = Replies::with_capacity(reply_count);
        self.changes.transaction_start = self.changes.transaction_start.map(|_| first_index);
        let mut savepoint_index = None;
        for index in first_index..self.infos.len() {
            // The transactions on a checked-out connection are the caller's concern.
            let transaction_start = self
                .changes
                .transaction_start
                .filter(|_| self.shared.is_some());
            let mut reply = match self.execute_batch_statement(index, &mut savepoint_index) {
                Ok(reply) => reply,
                Err(error) => {
                    // This statement may even have committed the open transaction.
                    replies.truncate(self.changes.transaction_start.unwrap_or(index) - first_index);
                    let sent_error = self.map_connection_error(&error, &self.infos[index..=index]);
                    replies.resize_with(index + 1 - first_index, || sent_error.clone().into());
                    let unsent_error = error.with_context(error.kind(), "not run");
                    replies.resize_with(reply_count, || unsent_error.clone().into());
                    break;
                }
            };
            let is_read_only =
                reply.error.as_ref().map(classify_error) == Some(ErrorClass::ReadOnly);
            if is_read_only
                && self.can_resume_in_new_session(index)
                && let Some(shared) = &mut self.shared
            {
                shared.read_only_error = reply.error;
                break;
            }
            let info = &self.infos[index];
            if let (Some(start), None) = (transaction_start, self.changes.transaction_start)
                && (info.may_hide_rollback()
                    || (info.kind == StatementKind::Call && self.has_nested_call(start)))
            {
                reply.error.get_or_insert_with(make_transaction_ended_error);
            }
            let error = reply.error.clone();
            replies.push(reply);
            // The remaining statements were meant for that transaction, and would commit without it.
            if let (Some(start), Some(cause)) = (transaction_start, error)
                && (classify_error(&cause) == ErrorClass::Conflict
                    || !self
                        .session
                        .is_in_transaction(self.deadline)
                        .unwrap_or(false))
            {
                let error =
                    cause.with_context(ErrorKind::RolledBack, "the batch's transaction ended");
                mark_rolled_back(
                    &mut replies[start - first_index..],
                    &self.infos[start..=index],
                    &error,
                );
                replies.resize_with(reply_count, || error.clone().into());
                (self.changes.transaction_start, self.changes.needs_reset) = (None, true);
                break;
            }
        }
        Outcome::from_replies(replies)
    }

    /// Uses [`CHECK_SAVEPOINT`] to detect a procedure that replaces the batch's transaction by another.
    /// `savepoint_index` is the statement after which that savepoint was set.
    fn execute_batch_statement(
        &mut self,
        index: usize,
        savepoint_index: &mut Option<usize>,
    ) -> Result<Reply> {
        let info = &self.infos[index];
        if !info.is_transaction_boundary() {
            // The savepoint does not survive an implicit commit that is evident from the SQL text.
            savepoint_index
                .take_if(|_| info.may_end_transaction() && info.kind != StatementKind::Call);
            return self.execute_statement(index);
        }
        if let Some(start) = savepoint_index.take()
            && self.changes.transaction_start == Some(start)
            && !self.release_check_savepoint()?
        {
            self.session.execute_required(&[ROLLBACK], self.deadline)?;
            return Ok(make_transaction_ended_error().into());
        }
        let reply = self.execute_statement(index)?;
        if self.shared.is_some()
            && self.changes.transaction_start == Some(index)
            && self.has_nested_call(index)
            && self.try_control(CHECK_SAVEPOINT)?.error.is_none()
        {
            *savepoint_index = Some(index);
        }
        Ok(reply)
    }

    /// Whether a CALL shares the transaction that the statement at `start` opened with another
    /// statement. A transaction that a procedure opened is for procedures to end.
    fn has_nested_call(&self, start: usize) -> bool {
        let first = &self.infos[start];
        let mut body = self.infos[start + 1..]
            .iter()
            .take_while(|info| !info.is_transaction_boundary());
        let is_shared = first.trigger_events != 0
            || (first.is_transaction_boundary() && body.clone().nth(1).is_some());
        is_shared && body.any(|info| info.kind == StatementKind::Call)
    }

    /// Whether the statement had no effect if it was rejected, and needs nothing of this session.
    fn can_resume_in_new_session(&self, index: usize) -> bool {
        let changes = &self.changes;
        let needs_session = changes.needs_reset
            || changes.has_called_procedure
            || changes.transaction_start.is_some()
            || self
                .infos
                .iter()
                .any(|info| info.reads_last_insert_id || info.reads_diagnostics);
        !self.infos[index].may_run_nested_code && (index == 0 || !needs_session)
    }
}

/// Gives `error` to the statements that succeeded in a transaction that was then rolled back, unless
/// a later statement may have committed them.
pub fn mark_rolled_back(replies: &mut [Reply], infos: &[Arc<StatementInfo>], error: &Error) {
    let mut reported_error = error.clone();
    for (reply, info) in replies.iter_mut().zip(infos).rev() {
        if reply.error.is_none() {
            *reply = reported_error.clone().into();
        }
        if info.may_end_transaction() {
            let context = "the outcome is unknown, as a later statement may have committed";
            reported_error = error.with_context(ErrorKind::Unknown, context);
        }
    }
}
