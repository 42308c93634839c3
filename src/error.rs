//! The error type of rejected calls and failed jobs.

use std::{
    any::Any,
    ffi::{CStr, CString},
    fmt,
    sync::{Arc, LazyLock},
};

use crate::config::OptionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        /// The `ASYNCPOOL_ERR_*` constants of the C header document each kind.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorKind { $($kind,)* }

        impl ErrorKind {
            pub const ALL: &[ErrorKind] = &[$(ErrorKind::$kind,)*];

            pub fn name(self) -> &'static CStr {
                match self { $(ErrorKind::$kind => $name,)* }
            }
        }
    };
}

kinds! {
    Argument c"bad argument",
    Option c"bad option",
    Connection c"no connection",
    Sql c"SQL error",
    Full c"full",
    TooLarge c"too large",
    Timeout c"timeout",
    Closed c"closed",
    Unknown c"outcome unknown",
    Partial c"partly applied",
    Cancelled c"cancelled",
    RolledBack c"rolled back",
    Misuse c"misuse",
    Forked c"forked",
    Internal c"internal error",
    Null c"SQL NULL",
    Range c"out of range",
    NotReady c"not ready",
    RowCount c"unexpected row count",
}

/// The client-side error numbers (`CR_*`) of MySQL's client library.
pub mod client_errno {
    pub const SOCKET_REFUSED: u16 = 2002;
    pub const HOST_REFUSED: u16 = 2003;
    pub const UNKNOWN_HOST: u16 = 2005;
    pub const CONNECTION_LOST: u16 = 2013;
    pub const PACKET_TOO_LARGE: u16 = 2020;
    pub const TLS: u16 = 2026;
    pub const MALFORMED_PACKET: u16 = 2027;
    pub const AUTH_PLUGIN: u16 = 2059;
}

/// Cheap to clone, since one failure often applies to many statements.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Arc<Details>);

#[derive(Debug, PartialEq)]
struct Details {
    kind: ErrorKind,
    errno: u16,
    sqlstate: CString,
    message: CString,
}

impl Error {
    #[cold]
    pub fn from_parts(kind: ErrorKind, errno: u16, sqlstate: &str, message: &str) -> Self {
        let (sqlstate, message) = (c_string(sqlstate), c_string(message));
        Self(Arc::new(Details {
            kind,
            errno,
            sqlstate,
            message,
        }))
    }

    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self::with_errno(kind, 0, message)
    }

    pub fn with_errno(kind: ErrorKind, errno: u16, message: impl AsRef<str>) -> Self {
        Self::from_parts(kind, errno, "HY000", message.as_ref())
    }

    pub fn from_server(errno: u16, sqlstate: &str, message: &str) -> Self {
        Self::from_parts(ErrorKind::Sql, errno, sqlstate, message)
    }

    pub fn argument(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    #[cold]
    pub fn out_of_bounds(item_name: &str, index: usize, count: usize) -> Self {
        Self::argument(format!(
            "{item_name} index {index} is out of range: the count is {count}"
        ))
    }

    pub fn param_count(placeholder_count: usize, param_count: usize) -> Self {
        Self::argument(format!(
            "wrong parameter count: the statement has {placeholder_count} placeholder(s), \
             but {param_count} parameter(s) were given"
        ))
    }

    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the pool is closed")
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Cancelled, "the call was interrupted")
    }

    /// Allocated once, since a loop over a table may read millions of NULLs.
    pub fn null() -> Self {
        static NULL: LazyLock<Error> =
            LazyLock::new(|| Error::new(ErrorKind::Null, "the value is NULL"));
        NULL.clone()
    }

    pub fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::new(
            ErrorKind::Internal,
            format!("a panic was caught: {}", text.unwrap_or("no message")),
        )
    }

    /// An error of `kind` with `context` before this one's message, and the same errno and
    /// SQLSTATE.
    pub fn with_context(&self, kind: ErrorKind, context: &str) -> Self {
        let sqlstate = self.0.sqlstate.to_string_lossy();
        Self::from_parts(kind, self.errno(), &sqlstate, &format!("{context}: {self}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn errno(&self) -> u16 {
        self.0.errno
    }

    pub fn message(&self) -> &str {
        self.0.message.to_str().unwrap_or_default()
    }

    pub fn c_message(&self) -> &CStr {
        &self.0.message
    }

    pub fn c_sqlstate(&self) -> &CStr {
        &self.0.sqlstate
    }
}

/// The failure of a command, by whether its connection is still usable.
#[derive(Clone, Debug, PartialEq)]
pub enum CommandError {
    /// The statement failed, and the connection is usable.
    Statement(Error),
    /// The connection is broken, and must be discarded.
    Connection(Error),
}

/// A function that returns a plain [`Error`] from a connection fails only if that is broken.
impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Connection(error)
    }
}

impl CommandError {
    pub fn into_inner(self) -> Error {
        match self {
            Self::Statement(error) | Self::Connection(error) => error,
        }
    }
}

/// Converts `text` to a C string, with each NUL written as `\0`.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::new(ErrorKind::Option, error.to_string())
    }
}
