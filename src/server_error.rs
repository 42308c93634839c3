//! Classifies the errors of statements. This is the only table of server error numbers.

use crate::error::{Error, ErrorKind, client_errno};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The statement's own outcome.
    Final,
    /// The statement's own outcome only if its unit was the only one in its transaction.
    FinalIfIsolated,
    /// The transaction lost a conflict and was rolled back.
    Conflict,
    /// The statement did not run, as its prepared form was out of date.
    Stale,
    /// The statement did not run, as `max_prepared_stmt_count` was reached.
    PreparedStatementLimit,
    /// The server accepts no writes.
    ReadOnly,
    /// The statement was stopped by KILL QUERY or KILL CONNECTION.
    Interrupted,
    /// The session has ended, and the statement may or may not have run.
    Fatal,
}

impl ErrorClass {
    /// Whether the error says nothing about the statement, which may succeed if it is sent again.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::Conflict | Self::Stale | Self::PreparedStatementLimit | Self::ReadOnly
        )
    }
}

pub const ACCESS_DENIED: u16 = 1045;
pub const UNKNOWN_DATABASE: u16 = 1049;
pub const SYNTAX: u16 = 1064;
pub const NO_SUCH_TABLE: u16 = 1146;
pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub const UNKNOWN_STATEMENT: u16 = 1243;
pub const QUERY_INTERRUPTED: u16 = 1317;
pub const READ_ONLY_TRANSACTION: u16 = 1792;
pub const PASSWORD_EXPIRED: u16 = 1820;
pub const MAX_EXECUTION_TIME_EXCEEDED: u16 = 3024;
pub const LOCK_NOWAIT: u16 = 3572;

pub fn classify_error(error: &Error) -> ErrorClass {
    match (error.kind(), error.errno()) {
        (ErrorKind::Sql, _) => {}
        // The client did not send the statement.
        (ErrorKind::Argument, _) | (_, client_errno::PACKET_TOO_LARGE) => return ErrorClass::Final,
        (ErrorKind::RowCount, _) => return ErrorClass::Final,
        // The statement ran and its rows were dropped, so it has to be rolled back.
        _ => return ErrorClass::FinalIfIsolated,
    }
    match error.errno() {
        // Deadlock; MariaDB's snapshot conflict; Group Replication's certification.
        1213 | 1020 | 3101 => ErrorClass::Conflict,
        // Lock table full; binary log cache full; table rebuilt after the snapshot; Group Replication
        // with several primaries rejects SERIALIZABLE.
        LOCK_WAIT_TIMEOUT | LOCK_NOWAIT | 1206 | 1197 | 1412 | 3098 => ErrorClass::FinalIfIsolated,
        UNKNOWN_STATEMENT | 1615 => ErrorClass::Stale,
        1461 if !are_prepared_statements_disabled(error) => ErrorClass::PreparedStatementLimit,
        // 1290 has other causes too. The option's name in its message is never translated.
        1290 if error.message().contains("read-only") || error.message().contains("read_only") => {
            ErrorClass::ReadOnly
        }
        // Read-only mode; `innodb_read_only`.
        1836 | 1874 => ErrorClass::ReadOnly,
        QUERY_INTERRUPTED => ErrorClass::Interrupted,
        // Cluster node not ready; shutdown; network errors; killed; a proxy that lost its server.
        1047 | 1053 | 1152..=1161 | 1184 | 1927 | 2006 | 2013 => ErrorClass::Fatal,
        // MySQL's killed session and idle timeout. On MariaDB, 4031 is a different error.
        3169 => ErrorClass::Fatal,
        4031 if error.message().contains("wait_timeout") => ErrorClass::Fatal,
        // ProxySQL has no backend for the statement. A SIGNAL may use these numbers too.
        9001 | 9002 if error.message().contains("hostgroup") => ErrorClass::Fatal,
        9004 if error.message().to_lowercase().contains("offline") => ErrorClass::Fatal,
        _ => ErrorClass::Final,
    }
}

/// Whether `max_prepared_stmt_count` is 0, so that a retry cannot succeed.
pub fn are_prepared_statements_disabled(error: &Error) -> bool {
    error.errno() == 1461 && error.message().ends_with(" 0)")
}

/// Whether a wait for a named lock was ended by KILL, a deadlock or a statement timeout.
pub fn is_lock_wait_aborted(error: &Error) -> bool {
    matches!(
        error.errno(),
        QUERY_INTERRUPTED | 1213 | 3058 | LOCK_WAIT_TIMEOUT | 1969 | MAX_EXECUTION_TIME_EXCEEDED
    )
}

/// Whether the server rejected the account's password: wrong (1045, 1698) or expired (1820, 1862).
pub fn is_login_denied(error: &Error) -> bool {
    matches!(
        error.errno(),
        ACCESS_DENIED | 1698 | PASSWORD_EXPIRED | 1862
    )
}

/// Whether a login failed only because the server or the account is at its connection limit.
pub fn is_connection_limit_error(error: &Error) -> bool {
    matches!(error.errno(), 1040 | 1203 | 1226)
}
