//! A transaction job, one statement at a time. Some of its statements may not be transactional.

use super::{SequentialExecutor, make_transaction_ended_error};
use crate::{
    error::{CommandError, Error, ErrorKind, Result},
    plan::recovery::make_partial_rollback_error,
    result::{Outcome, Replies, Reply},
    server_error::{ErrorClass, classify_error},
    session::{COMMIT, ROLLBACK},
    sql::analysis::StatementKind,
};

/// A rollback to it fails if anything has committed, and warns of changes that it cannot undo.
const ROLLBACK_SAVEPOINT: &str = "SAVEPOINT asyncpool_job";
/// Releasing it fails if the transaction has ended.
pub(super) const CHECK_SAVEPOINT: &str = "SAVEPOINT asyncpool_check";

impl SequentialExecutor<'_, '_> {
    pub(super) fn execute_transaction(&mut self) -> Outcome {
        let mut sent_count = 0;
        self.try_transaction(&mut sent_count)
            .unwrap_or_else(|error| {
                self.changes.transaction_start = None;
                Outcome::failed(
                    self.task.job,
                    None,
                    self.map_connection_error(&error, &self.infos[..sent_count]),
                )
            })
    }

    fn try_transaction(&mut self, sent_count: &mut usize) -> Result<Outcome> {
        let job = self.task.job;
        if self.changes.transaction_start.is_some()
            && self.session.is_in_transaction(self.deadline)?
        {
            let error = Error::new(
                ErrorKind::Misuse,
                "a transaction is already open on this connection",
            );
            return Ok(Outcome::failed(job, None, error));
        }
        self.session.status_mut().wrote_non_transactional = false;
        self.session.execute_required(
            &["START TRANSACTION", ROLLBACK_SAVEPOINT, CHECK_SAVEPOINT],
            self.deadline,
        )?;
        let mut replies = Replies::with_capacity(job.len());
        let mut unverified_index = None;
        for index in 0..job.len() {
            *sent_count = index + 1;
            // DDL or LOCK TABLES may have ended it, as their author would expect.
            let was_open = self.session.status_mut().in_transaction;
            let mut reply = self.execute_statement(index)?;
            if was_open && reply.error.is_none() && self.may_end_transaction_silently(index) {
                unverified_index = Some(index);
                reply.error = self
                    .changes
                    .transaction_start
                    .is_none()
                    .then(make_transaction_ended_error);
            }
            if let Some(error) = reply
                .error
                .clone()
                .filter(|error| error.kind() != ErrorKind::Partial)
            {
                return Ok(Outcome::failed(
                    job,
                    Some(index),
                    self.roll_back(index, error)?,
                ));
            }
            replies.push(reply);
        }
        // A procedure may have started another transaction in its place.
        if unverified_index.is_some()
            && self.changes.transaction_start.is_some()
            && !self.release_check_savepoint()?
        {
            let error = self.roll_back(job.len() - 1, make_transaction_ended_error())?;
            return Ok(Outcome::failed(job, unverified_index, error));
        }
        self.changes.transaction_start = None;
        match self.try_control(COMMIT)?.error {
            None => Ok(Outcome::from_replies(replies)),
            Some(error)
                if matches!(
                    classify_error(&error),
                    ErrorClass::Conflict | ErrorClass::ReadOnly
                ) =>
            {
                Ok(Outcome::failed(
                    job,
                    None,
                    self.roll_back(job.len() - 1, error)?,
                ))
            }
            Some(error) => Err(error),
        }
    }

    /// Returns false if the transaction that set [`CHECK_SAVEPOINT`] has ended.
    pub(super) fn release_check_savepoint(&mut self) -> Result<bool> {
        let reply = self.try_control(&format!("RELEASE {CHECK_SAVEPOINT}"))?;
        Ok(reply.error.is_none())
    }

    /// Returns the statement's own error in its reply.
    pub(super) fn try_control(&mut self, sql: &str) -> Result<Reply> {
        match self.session.execute_all(&[sql], self.deadline) {
            Err(CommandError::Statement(error)) => Ok(error.into()),
            result => result.map_err(CommandError::into_inner),
        }
    }

    /// Whether the statement can end the transaction and still succeed, as a procedure does that
    /// handles an error with ROLLBACK. A CALL that is the whole job may run its own transactions.
    fn may_end_transaction_silently(&self, index: usize) -> bool {
        let info = &self.infos[index];
        info.may_hide_rollback()
            || (self.infos.len() > 1
                && matches!(info.kind, StatementKind::Call | StatementKind::Unknown))
    }

    /// Rolls back after the statement at `index` failed. The returned error says if anything remains.
    fn roll_back(&mut self, index: usize, error: Error) -> Result<Error> {
        let reply = self.try_control(&format!("ROLLBACK TO {ROLLBACK_SAVEPOINT}"))?;
        self.session.execute_required(&[ROLLBACK], self.deadline)?;
        self.changes.transaction_start = None;
        let is_complete = match reply.error {
            None => reply.summary.warnings == 0,
            Some(_) => {
                self.session.server_info.has_transaction_tracker
                    && !self.infos[..=index]
                        .iter()
                        .any(|info| info.may_end_transaction())
            }
        };
        if is_complete && !self.session.status_mut().wrote_non_transactional {
            return Ok(error);
        }
        Ok(make_partial_rollback_error(&error))
    }
}
