use std::fmt::Display;

/// Why options were rejected.
///
/// In malformed input any value may be a fragment of the password, so messages never quote a value.
/// They name the option and its location instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OptionError(String);

impl OptionError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Prefixes the message with the option, file or line that caused it.
    pub(super) fn with_location(self, location: impl Display) -> Self {
        Self(format!("{location}: {}", self.0))
    }
}

pub(super) type Result<T = ()> = std::result::Result<T, OptionError>;

pub(super) fn reject<T>(message: impl Into<String>) -> Result<T> {
    Err(OptionError::new(message))
}
