//! The commit marker: a table that records whether a group committed, for the case that the reply
//! to its COMMIT is lost.
//!
//! Each connection that writes has one row, and each of its groups sets that row to the group's
//! number. This is stored data: docs/promises.md describes its format (1).
//!
//! A dump that contains the table can be restored at any time. So a row id is inserted only once,
//! the table is not created between the dump's DROP and CREATE, and an old value proves nothing.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use super::{COMMIT, Proxy, ROLLBACK, Session, make_no_writable_host_error, setup::LOCK_PREFIX};
use crate::{
    client::Request,
    config::Config,
    error::{CommandError, Error, ErrorKind, Result},
    fault_injection,
    observe::{Event, Level},
    plan::group::single_round::MAX_RESULT_CODE,
    result::Reply,
    server_error::{ErrorClass, NO_SUCH_TABLE, UNKNOWN_DATABASE, classify_error},
    sql::text::{quote_identifier, to_string_literal},
    time::to_optional_timeout,
};

/// A row id is the connection's id, followed by eight digits that count the connection's rows.
pub const CONNECTION_ID_DIGITS: usize = 24;

/// The rows of a crashed process cannot be told from those of a process that is reconnecting and
/// needs them. The latter are recent, so the purge retains the newest rows.
const RETAINED_ROW_COUNT: usize = 100;
const RETENTION_DAYS: u32 = 7;
/// A row with a position is dated this long after its journal would become too old to replay.
const RETENTION_MARGIN: Duration = Duration::from_hours(24);
const RETENTION_RENEWAL_INTERVAL: Duration = Duration::from_hours(1);
/// Stands in for an unlimited `journal_max_age`.
const MAX_JOURNAL_AGE: Duration = Duration::from_hours(365 * 24);

/// How long the table must be missing before a connection that never used it creates it.
const CREATE_DELAY: Duration = Duration::from_millis(200);
/// The same for a table that was dropped while in use, most likely by a restore.
const RECREATE_DELAY: Duration = Duration::from_secs(2);
const TABLE_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A row is renumbered before a group if its value is older than this. A dump that is older than
/// this therefore never contains the value that proves that a group did not commit.
const MAX_VALUE_AGE: Duration = Duration::from_secs(5);
/// In a row that stores a position, this many low bits of the number count its changes.
const COUNTER_BITS: u32 = 16;
const COUNTER_MASK: u64 = (1 << COUNTER_BITS) - 1;
/// A group may add twice its result code to its number, which then stays below the number plus this.
const NUMBER_RANGE: u64 = 2 * (MAX_RESULT_CODE + 1);
pub const RESULT_CODE_VARIABLE: &str = "@asyncpool_code";
const UNAVAILABLE_DURATION: Duration = Duration::from_secs(5);
const MAX_CONSECUTIVE_FAILURES: u32 = 3;

pub struct Marker {
    table: String,
    connection_id: String,
    /// The row that was last inserted in `commit_domain_id`. It may have been deleted since.
    row_id: Option<String>,
    commit_domain_id: String,
    inserted_row_count: u32,
    /// Even. A group writes this number; a renumbering or a fence writes the odd one after it.
    next_number: u64,
    /// The position of the last group that is known to have committed, if groups have positions.
    position: Option<u64>,
    next_position: Option<u64>,
    retention: Duration,
    renewed_at: Instant,
    state: RowState,
    has_used_table: bool,
    table_missing_since: Option<Instant>,
    consecutive_failure_count: u32,
}

#[derive(Clone, Copy)]
enum RowState {
    Unverified,
    /// The current session committed `number` to the row.
    Known {
        number: u64,
        written_at: Instant,
    },
    Unavailable {
        since: Instant,
    },
}

/// The statement that writes one group's number to the marker row.
pub struct MarkerUpdate {
    /// Runs inside the group's transaction. Its reply must pass [`Self::check_reply`] before COMMIT.
    pub sql: String,
    pub number: u64,
    pub previous_number: u64,
    /// Set by the caller, once it is known.
    pub result_code: u64,
    pub row_id: String,
    pub commit_domain_id: String,
    has_position: bool,
}

/// The journal position in the `number` of a row that has one.
pub fn get_position(number: u64) -> u64 {
    number >> COUNTER_BITS
}

impl MarkerUpdate {
    /// An update that another process executed, for [`Marker::query_commit_status`].
    pub fn from_journal(
        row_id: String,
        commit_domain_id: String,
        previous_number: u64,
        number: u64,
    ) -> Self {
        Self {
            sql: String::new(),
            number,
            previous_number,
            result_code: 0,
            row_id,
            commit_domain_id,
            has_position: true,
        }
    }

    /// The same update with the result code, which changes no row if there is none.
    pub fn to_result_code_sql(&self) -> String {
        let sum = format!(" SET number = 2 * {RESULT_CODE_VARIABLE} +");
        let (table, rest) = self.sql.rsplit_once(" SET number =").unwrap_or_default();
        format!("{table}{sum}{rest} AND {RESULT_CODE_VARIABLE} IS NOT NULL")
    }

    pub fn check_reply(reply: Reply) -> Result<()> {
        match reply.into_result()?.summary.affected_rows {
            1 => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Sql,
                "the connection's marker row was deleted or changed by another client",
            )),
        }
    }
}

impl Marker {
    pub fn new(config: &Config, connection_id: &str) -> Self {
        let (schema, table) = &config.marker_table;
        let parts: Vec<_> = schema
            .iter()
            .chain([table])
            .map(|name| quote_identifier(name))
            .collect();
        Self {
            table: parts.join("."),
            connection_id: connection_id.to_owned(),
            row_id: None,
            commit_domain_id: String::new(),
            inserted_row_count: 0,
            next_number: 2,
            position: None,
            renewed_at: Instant::now(),
            retention: to_optional_timeout(config.journal_max_age).unwrap_or(MAX_JOURNAL_AGE)
                + RETENTION_MARGIN,
            next_position: None,
            state: RowState::Unverified,
            has_used_table: false,
            table_missing_since: None,
            consecutive_failure_count: 0,
        }
    }

    /// A new session may have other privileges, or be on another server. There it uses a new row: a
    /// promoted replica may still be applying earlier groups, and would stop at a changed row.
    pub fn attach_session(&mut self, session: &Session) {
        let commit_domain_id = session.server_info.get_commit_domain_id();
        if self.commit_domain_id != commit_domain_id {
            (self.commit_domain_id, self.row_id) = (commit_domain_id.to_owned(), None);
        }
        self.state = RowState::Unverified;
        self.next_number += NUMBER_RANGE;
    }

    /// Makes the next group store `position`, which the row then keeps until another group does.
    /// It is raised if necessary, so that each commit increases it.
    pub fn set_next_position(&mut self, position: Option<u64>) {
        if position.is_some() && self.position.is_none() {
            // The row's current number is no position.
            (self.position, self.state) = (Some(0), RowState::Unverified);
        }
        self.next_position = position
            .zip(self.position)
            .map(|(next, last)| next.max(last + 1));
    }

    /// Returns the update for the next group, or `None` if the group must run without a marker. A
    /// statement error is a transient one that would fail the group too.
    pub fn prepare_update(
        &mut self,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<Option<MarkerUpdate>, CommandError> {
        let needs_write = match self.state {
            RowState::Unverified => session.context.config.marker,
            RowState::Known { written_at, .. } => written_at.elapsed() > MAX_VALUE_AGE,
            RowState::Unavailable { since } => since.elapsed() > UNAVAILABLE_DURATION,
        };
        if needs_write {
            self.state = RowState::Unverified;
            match self.ensure_table_and_row(session, deadline) {
                Err(CommandError::Statement(error))
                    if classify_error(&error) == ErrorClass::Final =>
                {
                    self.mark_unavailable(session, &error)
                }
                result => result?,
            }
        }
        let number = self.allocate_number(self.next_position.or(self.position));
        let (
            RowState::Known {
                number: previous_number,
                ..
            },
            Some(row_id),
        ) = (self.state, &self.row_id)
        else {
            return Ok(None);
        };
        Ok(Some(MarkerUpdate {
            sql: format!(
                "UPDATE {} SET number = {number}{} WHERE id = '{row_id}' AND number = {previous_number}",
                self.table,
                // Computing the date costs the server more than the rest of the update.
                self.position.map_or("", |_| ", touched = touched")
            ),
            number,
            previous_number,
            result_code: 0,
            row_id: row_id.clone(),
            commit_domain_id: self.commit_domain_id.clone(),
            has_position: self.position.is_some(),
        }))
    }

    /// Call after the server has acknowledged the COMMIT of the group that executed `update`.
    pub fn record_commit(&mut self, update: &MarkerUpdate) {
        self.consecutive_failure_count = 0;
        self.next_number += update.result_code * 2;
        self.position = self.next_position.or(self.position);
        // It was resolved on another server, where the connection needs a new row.
        if self.row_id.as_ref() != Some(&update.row_id) {
            return;
        }
        self.state = RowState::Known {
            number: update.number + update.result_code * 2,
            written_at: Instant::now(),
        };
    }

    /// Call after a group's update failed, for example because the table was dropped.
    pub fn record_failure(&mut self, session: &Session, error: &Error) {
        self.state = RowState::Unverified;
        self.consecutive_failure_count += 1;
        if self.consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES {
            self.mark_unavailable(session, error);
        }
    }

    /// On a new session, returns true if the group of `update` committed, and false if it did not
    /// and no longer can. Without proof of either, the error has the kind `Unknown`.
    pub fn query_commit_status(
        &self,
        update: &MarkerUpdate,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<bool, CommandError> {
        Ok(self.query_result_code(update, session, deadline)?.is_some())
    }

    /// Like [`Self::query_commit_status`], with the result code of a group that committed.
    pub fn query_result_code(
        &self,
        update: &MarkerUpdate,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<Option<u64>, CommandError> {
        if fault_injection::is_safeguard_disabled("marker") {
            return Ok(None);
        }
        let (
            table,
            MarkerUpdate {
                row_id,
                number,
                previous_number,
                ..
            },
        ) = (&self.table, update);
        // It keeps the position from before the group.
        let fenced_number = match update.has_position {
            true => previous_number & !COUNTER_MASK | (number + 1) & COUNTER_MASK,
            false => number + 1,
        };
        let is_same_domain = session.server_info.get_commit_domain_id() == update.commit_domain_id;
        let is_read_only = session.server_info.is_read_only;
        // The fence waits for the group's transaction on this server. It always changes the row, so
        // that on any other node of a cluster one of the two fails certification. It is idempotent.
        let fence_sql = format!(
            "UPDATE {table} SET number = IF(number = {previous_number}, {fenced_number}, number), \
             touched = touched + INTERVAL 1 MICROSECOND WHERE id = '{row_id}'"
        );
        // A proxy sends a locking read to the primary. A read-only server rejects one.
        let lock_clause = if is_read_only { "" } else { " FOR UPDATE" };
        let select_sql =
            format!("SELECT number FROM {table} WHERE id = '{row_id}' LIMIT 1{lock_clause}");
        let statements: &[&str] = if is_same_domain {
            &[&fence_sql, &select_sql]
        } else {
            &[&select_sql]
        };
        let stored_number = execute_transaction(session, statements, deadline)?.get_scalar();
        let reason = match stored_number.parse::<u64>() {
            Ok(stored) if stored % 2 == 0 && (*number..number + NUMBER_RANGE).contains(&stored) => {
                return Ok(Some((stored - number) / 2));
            }
            Ok(stored) if stored == fenced_number && is_same_domain => return Ok(None),
            Ok(stored) if is_same_domain => {
                format!(
                    "the marker row in {table} has the number {stored}, not {previous_number} or {number}"
                )
            }
            _ if is_same_domain => format!("the connection's marker row in {table} is missing"),
            // The original server may come back, and no write can run until then.
            _ if is_read_only => {
                return Err(CommandError::Statement(make_no_writable_host_error()));
            }
            _ => "the pool is now on another server, which may lag behind".to_owned(),
        };
        Err(CommandError::Statement(Error::new(
            ErrorKind::Unknown,
            reason,
        )))
    }

    /// Deletes the row of a connection that closes. Only a connection error is returned.
    pub fn delete_row(&mut self, session: &mut Session, deadline: Option<Instant>) -> Result<()> {
        let Some(row_id) = self.row_id.take().filter(|_| self.has_used_table) else {
            return Ok(());
        };
        let sql = format!("DELETE FROM {} WHERE id = '{row_id}'", self.table);
        ignore_statement_error(execute_transaction(session, &[&sql], deadline))
    }

    /// The id and the number of each row of another connection.
    pub fn query_rows(
        &self,
        connection_id: &str,
        session: &mut Session,
    ) -> Result<Vec<(String, u64)>, CommandError> {
        let lock_clause = if session.server_info.is_read_only {
            ""
        } else {
            " FOR UPDATE"
        };
        let sql = format!(
            "SELECT id, number FROM {} WHERE id LIKE '{connection_id}%' LIMIT 10000{lock_clause}",
            self.table
        );
        let rows = match execute_transaction(session, &[&sql], session.get_control_deadline()) {
            Err(CommandError::Statement(error))
                if matches!(error.errno(), NO_SUCH_TABLE | UNKNOWN_DATABASE) =>
            {
                Vec::new()
            }
            reply => reply?.into_text_rows(),
        };
        let parse_row = |row: Vec<String>| Some((row.first()?.clone(), row.get(1)?.parse().ok()?));
        Ok(rows.into_iter().filter_map(parse_row).collect())
    }

    /// Deletes the rows of another connection. Only a connection error is returned.
    pub fn delete_rows(&self, connection_id: &str, session: &mut Session) -> Result<()> {
        let sql = format!(
            "DELETE FROM {} WHERE id LIKE '{connection_id}%'",
            self.table
        );
        ignore_statement_error(execute_transaction(
            session,
            &[&sql],
            session.get_control_deadline(),
        ))
    }

    /// A journal needs its rows after their session has ended. A date in the future protects them
    /// from the purge, also from that of older versions, which retains the newest rows.
    fn get_retention_clause(&self) -> String {
        let seconds = self.retention.as_secs();
        // NOW() plus an interval could be a local time that daylight saving skips, which is an error.
        self.position
            .map_or_default(|_| format!(", touched = FROM_UNIXTIME(UNIX_TIMESTAMP() + {seconds})"))
    }

    /// Call between jobs, so that the row stays protected.
    pub fn renew_retention(&mut self, session: &mut Session) -> Result<()> {
        let Some(row_id) = self.row_id.as_ref().filter(|_| self.position.is_some()) else {
            return Ok(());
        };
        if self.renewed_at.elapsed() < RETENTION_RENEWAL_INTERVAL {
            return Ok(());
        }
        self.renewed_at = Instant::now();
        let sql = format!(
            "UPDATE {} SET number = number{} WHERE id = '{row_id}'",
            self.table,
            self.get_retention_clause()
        );
        ignore_statement_error(execute_transaction(
            session,
            &[&sql],
            session.get_control_deadline(),
        ))
    }

    fn allocate_number(&mut self, position: Option<u64>) -> u64 {
        // A result code must not carry into the position.
        if (self.next_number & COUNTER_MASK) + NUMBER_RANGE > COUNTER_MASK {
            self.next_number = self.next_number.next_multiple_of(COUNTER_MASK + 1);
        }
        self.next_number += 2;
        let count = self.next_number - 2;
        position.map_or(count, |position| {
            position << COUNTER_BITS | count & COUNTER_MASK
        })
    }

    /// Leaves the state `Unverified` if `deadline` is too near to wait for a missing table.
    fn ensure_table_and_row(
        &mut self,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<(), CommandError> {
        if session.server_info.proxy == Some(Proxy::Vitess) {
            let reason = "Vitess may keep its rows on another shard than the data, and commits each shard separately";
            return Err(CommandError::Statement(Error::new(ErrorKind::Sql, reason)));
        }
        let delay = if self.has_used_table {
            RECREATE_DELAY
        } else {
            CREATE_DELAY
        };
        loop {
            match self.write_row(session, deadline) {
                Err(CommandError::Statement(error))
                    if matches!(error.errno(), NO_SUCH_TABLE | UNKNOWN_DATABASE) => {}
                result => return result,
            }
            let now = Instant::now();
            let remaining = (*self.table_missing_since.get_or_insert(now) + delay) - now;
            if remaining.is_zero() {
                break;
            }
            if deadline.is_some_and(|deadline| deadline < now + remaining * 2) {
                return Ok(());
            }
            session
                .context
                .shutdown
                .sleep_interruptibly(TABLE_POLL_INTERVAL, None)?;
        }
        let create_sql = format!(
            "CREATE TABLE IF NOT EXISTS {} (\
             id CHAR(32) CHARACTER SET ascii NOT NULL PRIMARY KEY, \
             number BIGINT UNSIGNED NOT NULL, \
             touched TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)\
             ) ENGINE=InnoDB COMMENT='asyncpool marker, format 1'",
            self.table
        );
        session.execute_all(&[&create_sql], deadline)?;
        self.write_row(session, deadline)
    }

    /// Commits a new odd number to the connection's row, or to a new row if that is missing.
    fn write_row(
        &mut self,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<(), CommandError> {
        let number = self.allocate_number(self.position) + 1;
        let (table, retention) = (&self.table, self.get_retention_clause());
        *session.status_mut() = Default::default();
        let mut row_exists = false;
        if let Some(row_id) = &self.row_id {
            let sql =
                format!("UPDATE {table} SET number = {number}{retention} WHERE id = '{row_id}'");
            row_exists = execute_transaction(session, &[&sql], deadline)?
                .summary
                .affected_rows
                == 1;
        }
        if !row_exists {
            self.inserted_row_count = self.inserted_row_count.wrapping_add(1);
            let row_id = self.row_id.insert(format!(
                "{}{:08x}",
                self.connection_id, self.inserted_row_count
            ));
            // The update clause makes the server check the UPDATE privilege, which groups need.
            let sql = format!(
                "INSERT INTO {table} SET id = '{row_id}', number = {number}{retention} \
                 ON DUPLICATE KEY UPDATE number = {number}"
            );
            execute_transaction(session, &[&sql], deadline)?;
        }
        self.table_missing_since = None;
        let is_first_use = !std::mem::replace(&mut self.has_used_table, true);
        if session.status_mut().wrote_non_transactional {
            let error = Error::new(
                ErrorKind::Sql,
                "its engine is not transactional; it must be InnoDB",
            );
            return Err(CommandError::Statement(error));
        }
        if is_first_use {
            ignore_statement_error(self.purge_orphan_rows(session, deadline))?;
        }
        self.state = RowState::Known {
            number,
            written_at: Instant::now(),
        };
        Ok(())
    }

    /// Deletes old rows of connections that have no session.
    fn purge_orphan_rows(
        &self,
        session: &mut Session,
        deadline: Option<Instant>,
    ) -> Result<(), CommandError> {
        let table = &self.table;
        let is_orphan =
            format!("IS_FREE_LOCK(CONCAT('{LOCK_PREFIX}', LEFT(id, {CONNECTION_ID_DIGITS})))");
        let is_expired = format!("touched < NOW() - INTERVAL {RETENTION_DAYS} DAY");
        // Named locks are local to a node, so in a cluster only its age shows that a row is unused.
        let is_candidate = match session.server_info.cluster {
            Some(_) => &is_expired,
            None => "touched <= NOW(6)",
        };
        let condition = format!("{is_candidate} AND {is_orphan}");
        let select_sql = format!(
            "SELECT id, {is_expired} FROM {table} WHERE {condition} ORDER BY touched DESC LIMIT 2000"
        );
        let rows = execute_transaction(session, &[&select_sql], deadline)?.into_text_rows();
        let expired_ids: Vec<_> = rows
            .iter()
            .enumerate()
            .filter(|(rank, row)| *rank >= RETAINED_ROW_COUNT || row[1] == "1")
            .map(|(_, row)| to_string_literal(&row[0]))
            .collect();
        if !expired_ids.is_empty() {
            // A proxy may have sent the SELECT to a replica, where every lock is free.
            let sql = format!(
                "DELETE FROM {table} WHERE id IN ({}) AND {condition}",
                expired_ids.join(",")
            );
            execute_transaction(session, &[&sql], deadline)?;
        }
        Ok(())
    }

    fn mark_unavailable(&mut self, session: &Session, error: &Error) {
        self.state = RowState::Unavailable {
            since: Instant::now(),
        };
        let context = &session.context;
        if !context
            .has_logged_marker_warning
            .swap(true, Ordering::Relaxed)
        {
            let message = format!(
                "the marker table {} cannot be used, so a write whose COMMIT gets no reply will be \
                 reported as unknown: {error}",
                self.table
            );
            context
                .log
                .write_entry(Level::Warning, Event::Notice, message);
        }
    }
}

/// Returns the reply to the last of `statements`, or the first error. COMMIT is sent even after an
/// error, so at most one of them may write.
fn execute_transaction(
    session: &mut Session,
    statements: &[&str],
    deadline: Option<Instant>,
) -> Result<Reply, CommandError> {
    let statements = [&["START TRANSACTION"], statements, &[COMMIT]].concat();
    let requests: Vec<_> = statements.into_iter().map(Request::text).collect();
    let mut replies = session.query_all(&requests, deadline)?;
    if let Some(error) = replies.iter().find_map(|reply| reply.error.clone()) {
        session.execute_required(&[ROLLBACK], deadline)?;
        return Err(CommandError::Statement(error));
    }
    Ok(replies.swap_remove(requests.len() - 2))
}

fn ignore_statement_error<T>(result: Result<T, CommandError>) -> Result<()> {
    match result {
        Err(CommandError::Connection(error)) => Err(error),
        _ => Ok(()),
    }
}
