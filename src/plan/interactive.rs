//! The policy of interactive transactions: which statements they accept, and when they may restart.

use std::time::{Duration, Instant};

use super::recovery::{LOSSES_WITHOUT_BACKOFF, MAX_CONNECTION_LOSSES, RetryBudget};
use crate::{
    error::{Error, Result},
    job::{Job, Statement},
    server_error::ErrorClass,
    sql::{
        analysis::{StatementInfo, StatementKind},
        lexer::{Dialect, Lexer},
        script::get_script,
    },
    time::get_reconnect_delay,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionEnd {
    Commit,
    Rollback,
}

impl TransactionEnd {
    /// Recognizes a job whose last statement is COMMIT or ROLLBACK, with no clause but WORK.
    pub fn from_job(job: &Job) -> Option<Self> {
        let mut lexer = Lexer::new(job.statements().last()?.sql, Dialect::default());
        let end = match lexer.next()? {
            word if word.is_keyword("COMMIT") => Self::Commit,
            word if word.is_keyword("ROLLBACK") => Self::Rollback,
            _ => return None,
        };
        lexer.next_if(|token| token.is_keyword("WORK"));
        lexer.all(|token| token.is_punctuation(b';')).then_some(end)
    }
}

/// Rejects a statement that would end the transaction without the marker.
pub fn check_transaction_statement(statement: Statement, info: &StatementInfo) -> Result<()> {
    let is_table_lock = || {
        let first = Lexer::new(statement.sql, info.dialect).next();
        first.is_some_and(|word| word.is_keyword("LOCK"))
    };
    if info.is_transaction_boundary() {
        Err(Error::argument(
            "an interactive transaction accepts no BEGIN, and only a plain COMMIT or ROLLBACK as \
             the last statement of a job",
        ))
    } else if info.kind == StatementKind::Ddl || is_table_lock() || get_script(statement).is_some()
    {
        Err(Error::argument(
            "an interactive transaction accepts no DDL, LOCK TABLES or script, which may commit implicitly",
        ))
    } else {
        Ok(())
    }
}

/// A cause of failure after which a transaction has had no effect, and may succeed if it runs again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestartCause {
    Conflict,
    ConnectionLost,
}

/// Bounds the attempts of one transaction as those of a queued job are.
#[derive(Default)]
pub struct RestartBudget {
    conflicts: RetryBudget,
    loss_count: u32,
}

impl RestartBudget {
    /// The delay before the next attempt, or `None` if there must be none.
    pub fn take_delay(
        &mut self,
        cause: RestartCause,
        retry_timeout: Duration,
        now: Instant,
    ) -> Option<Duration> {
        if cause == RestartCause::Conflict {
            return (self.conflicts).take_delay(ErrorClass::Conflict, retry_timeout, None, now);
        }
        self.loss_count += 1;
        match self.loss_count {
            0..=LOSSES_WITHOUT_BACKOFF => Some(Duration::ZERO),
            MAX_CONNECTION_LOSSES.. => None,
            count => Some(get_reconnect_delay(count - LOSSES_WITHOUT_BACKOFF)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Param;

    #[test]
    fn restarts_after_lost_connections_are_bounded() {
        let (mut budget, now) = (RestartBudget::default(), Instant::now());
        let take_delay = || budget.take_delay(RestartCause::ConnectionLost, Duration::ZERO, now);
        assert_eq!(std::iter::from_fn(take_delay).take(100).count(), 24);
    }

    #[test]
    fn only_a_plain_commit_or_rollback_ends_a_transaction() {
        for (sql, expected) in [
            ("commit", Some(TransactionEnd::Commit)),
            ("/* c */ COMMIT WORK;", Some(TransactionEnd::Commit)),
            ("ROLLBACK", Some(TransactionEnd::Rollback)),
            ("ROLLBACK TO a", None),
            ("COMMIT AND CHAIN", None),
            ("COMMIT /*! RELEASE */", None),
            ("SELECT 1", None),
        ] {
            let mut job = Job::default();
            job.add(sql.as_bytes(), &[], |()| Ok(Param::Null), false)
                .unwrap();
            assert_eq!(TransactionEnd::from_job(&job), expected, "{sql}");
        }
    }
}
