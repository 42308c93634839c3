//! A MySQL and MariaDB connection pool for programs with a main loop.
//!
//! The product is the C ABI in [`ffi`]; docs/architecture.md maps the modules behind it.

pub mod ffi;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[doc(hidden)]
pub mod journal_command;

mod client;
mod config;
mod context;
mod error;
mod executor;
mod fault_injection;
mod job;
mod journal;
mod observe;
mod os;
mod plan;
mod pool;
mod result;
mod server_error;
mod session;
mod sql;
mod time;
