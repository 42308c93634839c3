//! Sets up a new or reset session, and fences the connection's previous session.
//!
//! The queries here end in FOR UPDATE although they read no table. A proxy that splits reads from
//! writes then sends them to the primary, whose locks, identity and `read_only` are the relevant ones.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::Mutex;

use super::{Proxy, Session, read_only::SET_READ_ONLY};
use crate::{
    client::{Request, make_connection_lost_error},
    error::{ErrorKind, Result},
    fault_injection,
    server_error::is_lock_wait_aborted,
    sql::{
        session_access::{SessionAccess, SessionObject, find_session_accesses},
        text::quote_identifier,
    },
    time::{min_deadline, to_optional_timeout},
};

/// The name of a connection's lock is this prefix followed by the connection's id.
pub const LOCK_PREFIX: &str = "asyncpool:";

/// By endpoint, the KILL statements that the pools of this process have sent to end their own sessions.
static FENCE_KILL_COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

impl Session {
    pub(super) fn get_setup_deadline(&self, deadline: Option<Instant>) -> Option<Instant> {
        min_deadline(deadline, self.get_control_deadline())
    }

    /// Kills the connection's previous session, which may still be executing buffered commands, and
    /// waits until it has ended. Each session holds a named lock for this purpose: after a server
    /// restart, a remembered session id could belong to another client.
    pub(super) fn fence_previous_session(
        &mut self,
        connection_id: &str,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if fault_injection::is_safeguard_disabled("fence") {
            return Ok(());
        }
        let lock_name = format!("{LOCK_PREFIX}{connection_id}");
        let timeout_seconds = (self.context.config.connect_timeout.as_secs() / 2).max(1);
        let deadline = self.get_setup_deadline(deadline);
        let get_lock_sql = |timeout_seconds| {
            format!("SELECT GET_LOCK('{lock_name}', {timeout_seconds}) LIMIT 1 FOR UPDATE")
        };
        let mut replies = self.query_all(&[Request::text(&get_lock_sql(0))], deadline)?;
        // A needless KILL would look like an operator's to other processes: see `KillSample`.
        if replies.swap_remove(0).get_scalar() == "1" {
            return Ok(());
        }
        // KILL fails if the previous session has ended since.
        let (kill_sql, lock_sql) = (
            format!("KILL IS_USED_LOCK('{lock_name}')"),
            get_lock_sql(timeout_seconds),
        );
        let endpoint = self.context.config.endpoints[self.endpoint].to_string();
        *FENCE_KILL_COUNTS.lock().entry(endpoint).or_default() += 1;
        let mut replies = self.query_all(
            &[Request::text(&kill_sql), Request::text(&lock_sql)],
            deadline,
        )?;
        // On a server without named locks, only the marker prevents a late COMMIT.
        let is_still_locked = match replies.pop().unwrap_or_default().into_result() {
            Ok(reply) => reply
                .into_text_rows()
                .first()
                .is_some_and(|row| row[..] != ["1"]),
            Err(error) => is_lock_wait_aborted(&error),
        };
        if is_still_locked {
            return Err(make_connection_lost_error(format_args!(
                "the previous session did not end on the server within {timeout_seconds} s"
            )));
        }
        Ok(())
    }

    /// Ends the session of a connection whose process has died.
    pub fn fence_orphaned_session(&mut self, connection_id: &str) -> Result<()> {
        self.fence_previous_session(connection_id, None)?;
        let sql = format!("SELECT RELEASE_LOCK('{LOCK_PREFIX}{connection_id}') LIMIT 1 FOR UPDATE");
        self.query_all(&[Request::text(&sql)], self.get_control_deadline())
            .map(drop)
    }

    pub fn get_fence_kill_count(&self) -> u64 {
        let endpoint = self.context.config.endpoints[self.endpoint].to_string();
        FENCE_KILL_COUNTS
            .lock()
            .get(&endpoint)
            .copied()
            .unwrap_or(0)
    }

    /// Runs `init_sql` and loads [`Session::server_info`]. Those of `candidate_variables` that then
    /// have a value become setup variables.
    pub(super) fn set_up(
        &mut self,
        connection_id: &str,
        candidate_variables: &[String],
        deadline: Option<Instant>,
    ) -> Result<()> {
        let context = self.context.clone();
        let requests = [
            &*format!("SET NAMES {}", context.config.charset),
            Proxy::QUERY,
            "SELECT @@global.init_connect /*M! , NULLIF(@@max_statement_time, @@global.max_statement_time) */ \
             LIMIT 1 FOR UPDATE",
        ];
        let mut replies = self.query_all(
            &requests.map(Request::text),
            self.get_setup_deadline(deadline),
        )?;
        let login_settings = replies.pop().unwrap_or_default().into_result();
        let login_settings = login_settings.map(|reply| reply.into_text_rows().concat().concat());
        let proxy = Proxy::from_version_comment(&replies.pop().unwrap_or_default().get_scalar());
        replies.pop().unwrap_or_default().into_result()?;
        for sql in &context.config.init_sql {
            let timeout = to_optional_timeout(context.config.job_timeout);
            let deadline = min_deadline(deadline, timeout.map(|timeout| Instant::now() + timeout));
            if let Some(error) = self
                .query_all(&[Request::text(sql)], deadline)?
                .swap_remove(0)
                .error
            {
                return Err(error.with_context(ErrorKind::Connection, "init_sql failed"));
            }
        }
        self.load_server_info(connection_id, proxy, deadline)?;
        if context.config.read_only {
            self.execute_control(SET_READ_ONLY, deadline)?;
        }

        let mut setup_variables = self.query_assigned_variables(candidate_variables, deadline)?;
        let info = &mut self.server_info;
        for sql in &context.config.init_sql {
            for access in find_session_accesses(sql.as_bytes(), info.dialect) {
                if let SessionAccess::Create(SessionObject::Variable(name)) = access {
                    setup_variables.push(name);
                }
            }
        }
        info.setup_variables = setup_variables;
        info.has_login_settings = !login_settings.as_ref().is_ok_and(String::is_empty);
        let mut setup_sql = context.config.init_sql.iter().chain(&login_settings);
        info.setup_acquires_lock =
            setup_sql.any(|sql| sql.to_ascii_uppercase().contains("GET_LOCK"));
        Ok(())
    }

    fn query_assigned_variables(
        &mut self,
        names: &[String],
        deadline: Option<Instant>,
    ) -> Result<Vec<String>> {
        let mut assigned_names = Vec::new();
        for name in names {
            let sql = format!(
                "SELECT @{} IS NOT NULL LIMIT 1 FOR UPDATE",
                quote_identifier(name)
            );
            let mut replies =
                self.query_all(&[Request::text(&sql)], self.get_setup_deadline(deadline))?;
            if replies.swap_remove(0).get_scalar() == "1" {
                assigned_names.push(name.clone());
            }
        }
        Ok(assigned_names)
    }

    /// Discards the session state with `COM_RESET_CONNECTION`. Returns whether the session now equals
    /// a new one; if not, the caller must replace it.
    pub(super) fn reset(
        &mut self,
        connection_id: &str,
        candidate_variables: &[String],
    ) -> Result<bool> {
        if self.server_info.has_login_settings {
            return Ok(false);
        }
        self.run_monitored(self.get_control_deadline(), |client| client.reset())?;
        // The reset keeps the current database, and releases the connection's lock.
        let sql = match &self.context.config.database {
            Some(database) => format!("USE {}", quote_identifier(database)),
            None => "SELECT DATABASE() LIMIT 1".to_owned(),
        };
        // No statement deselects a database.
        if !self
            .execute_required(&[&sql], self.get_control_deadline())?
            .get_scalar()
            .is_empty()
        {
            return Ok(false);
        }
        self.fence_previous_session(connection_id, None)?;
        self.set_up(connection_id, candidate_variables, None)?;
        // `init_connect` may have been set since the login.
        Ok(!self.server_info.has_login_settings)
    }
}
