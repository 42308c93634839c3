//! Policy: which statements are sent together and in what form, and what follows a failure.
//!
//! Nothing here performs I/O or reads a clock. A *unit* is what succeeds or fails as a whole: a
//! transaction job, or one statement of any other job.

mod access;
pub mod auto_increment;
pub mod batch;
pub mod catalog;
pub mod classify;
mod column_type;
pub mod command;
pub mod cost;
#[cfg(test)]
pub mod fixtures;
pub mod group;
pub mod insert_id;
pub mod interactive;
mod key;
pub mod planner;
pub mod reads;
pub mod recovery;
pub mod rejection;
pub mod rewrite;
mod schedule;
pub mod task;
pub mod template;

use crate::sql::lexer::Dialect;

/// The properties of a session that plans depend on.
#[derive(Clone, Copy, Default)]
pub struct ServerProfile {
    /// Changes with each new session of the connection.
    pub session_number: u64,
    /// Changes whenever the pool may have changed the schema.
    pub schema_epoch: u64,
    pub dialect: Dialect,
    pub is_mariadb: bool,
    /// Its `sql_mode` makes an invalid value an error instead of a warning.
    pub is_strict: bool,
    pub is_pipelined: bool,
    pub autocommit: bool,
    pub allows_grouping: bool,
    /// Its shared locks exclude every other writer, and are unlikely to cause one a deadlock.
    pub allows_locking_reads: bool,
    /// The pool cannot set LAST_INSERT_ID(), so it does not carry over from job to job.
    pub ignores_insert_id_restore: bool,
    /// The difference between consecutive generated ids, if it is constant.
    pub auto_increment_step: Option<u64>,
    pub max_packet_bytes: usize,
}
