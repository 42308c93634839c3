//! The sessions of a pool with the option `read_only`.

use crate::{
    client::{Flow, ReplyHandler, ResultLimit},
    error::{Error, Result},
    result::{Reply, RowSet},
    server_error::{ErrorClass, READ_ONLY_TRANSACTION, classify_error},
};

/// Makes the server reject every write, whatever its own `read_only` and the account's privileges.
pub const SET_READ_ONLY: &str = "SET SESSION TRANSACTION READ ONLY";

/// A replica checks its own `read_only` first, and the pool would wait for that error to clear.
/// This handler reports every rejected write with the final error of a read-only transaction.
pub struct ReadOnlyReplyHandler<'a>(pub &'a mut dyn ReplyHandler);

impl ReplyHandler for ReadOnlyReplyHandler<'_> {
    fn get_result_limit(&self) -> ResultLimit {
        self.0.get_result_limit()
    }

    fn record_progress(&self) {
        self.0.record_progress();
    }

    fn handle_partial_rows(&self, set: &mut RowSet) -> Result<()> {
        self.0.handle_partial_rows(set)
    }

    fn handle_reply(&mut self, mut reply: Reply) -> Flow {
        if let Some(error) = &mut reply.error
            && (error.errno() == READ_ONLY_TRANSACTION
                || classify_error(error) == ErrorClass::ReadOnly)
        {
            *error = Error::from_server(
                READ_ONLY_TRANSACTION,
                "25006",
                "cannot write or lock rows: the pool has the option read_only=on",
            );
        }
        self.0.handle_reply(reply)
    }
}
