//! The errors of a broken connection.

use std::fmt::Display;

use crate::{
    config::Endpoint,
    error::{Error, ErrorKind, client_errno},
    server_error::PASSWORD_EXPIRED,
};

const CONNECTION_LOST_PREFIX: &str = "connection lost: ";

/// [`add_endpoint`] completes the message.
pub fn make_connection_lost_error(cause: impl Display) -> Error {
    let message = format!("{CONNECTION_LOST_PREFIX}{cause}");
    Error::with_errno(
        ErrorKind::Connection,
        client_errno::CONNECTION_LOST,
        message,
    )
}

/// Maps the server's error for a command that succeeds on any usable connection.
pub(super) fn map_control_error(error: Error) -> Error {
    match error.errno() {
        PASSWORD_EXPIRED => error,
        _ => make_connection_lost_error(error),
    }
}

pub fn make_not_sent_error() -> Error {
    make_connection_lost_error("the statement was not sent, as the connection was already broken")
}

pub(super) fn make_malformed_error(cause: impl Display) -> Error {
    let message = format!("{CONNECTION_LOST_PREFIX}malformed reply: {cause}");
    Error::with_errno(
        ErrorKind::Connection,
        client_errno::MALFORMED_PACKET,
        message,
    )
}

/// Names `endpoint` in an error of this module. Returns any other error unchanged.
pub fn add_endpoint(error: Error, endpoint: &Endpoint) -> Error {
    match error.message().strip_prefix(CONNECTION_LOST_PREFIX) {
        Some(cause) if error.kind() == ErrorKind::Connection => {
            let message = format!("connection to {endpoint} lost: {cause}");
            Error::with_errno(error.kind(), error.errno(), message)
        }
        _ => error,
    }
}

/// Whether a connection broke for a reason other than the statement that it was executing.
pub fn is_connection_lost(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection && error.errno() != client_errno::MALFORMED_PACKET
}
