//! The reconnect loop for an operation that is safe to repeat.

use std::time::{Duration, Instant};

use super::backend::Backend;
use crate::{
    error::{CommandError, ErrorKind, Result},
    server_error::{ErrorClass, classify_error},
    time::get_reconnect_delay,
};

/// Even a job whose deadline has passed waits this long to learn its outcome.
pub const MIN_RESOLUTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Repeats an idempotent `operation` after a transient error, and after a connection error unless
/// there have been `max_loss_count`.
pub fn retry_until<B: Backend + ?Sized, T>(
    backend: &mut B,
    deadline: Option<Instant>,
    max_loss_count: Option<u32>,
    mut operation: impl FnMut(&mut B) -> Result<T, CommandError>,
) -> Result<T> {
    let (mut failure_count, mut loss_count) = (0, 0);
    loop {
        backend.connect(deadline)?;
        let error = match operation(backend) {
            Ok(value) => return Ok(value),
            Err(CommandError::Statement(error)) => match classify_error(&error) {
                _ if error.kind() == ErrorKind::Unknown => return Err(error),
                ErrorClass::Final => return Err(error),
                ErrorClass::ReadOnly => {
                    backend.disconnect_from_read_only_host(&error);
                    error
                }
                _ => error,
            },
            Err(CommandError::Connection(error)) => {
                backend.disconnect();
                loss_count += 1;
                if max_loss_count == Some(loss_count) {
                    return Err(error);
                }
                error
            }
        };
        backend.check_interrupt()?;
        if failure_count > 0 {
            backend.sleep(get_reconnect_delay(failure_count), deadline)?;
        }
        failure_count += 1;
        if deadline.is_some_and(|deadline| deadline <= backend.now()) {
            return Err(error.with_context(ErrorKind::Timeout, "timed out waiting for a server"));
        }
    }
}
