//! What a session learns about its server and its own settings. As in `setup`, the queries end in
//! FOR UPDATE or run in a transaction, so that a proxy sends them to the primary.

use std::{sync::atomic::Ordering, time::Instant};

use super::{COMMIT, Session, setup::LOCK_PREFIX};
use crate::{
    client::{Peer, Request, SessionStatus},
    context::Escaping,
    error::{CommandError, Error, ErrorKind, Result},
    plan::ServerProfile,
    result::Reply,
    sql::lexer::{AMBIGUOUS_CHARSETS, Dialect},
};

/// The proxies that need other statements than a server does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    ProxySql,
    Vitess,
}

impl Proxy {
    /// ProxySQL answers only this spelling itself.
    pub(super) const QUERY: &str = "select @@version_comment limit 1";

    pub(super) fn from_version_comment(comment: &str) -> Option<Self> {
        if comment.contains("ProxySQL") {
            Some(Self::ProxySql)
        } else if comment.contains("(Git revision ") {
            Some(Self::Vitess)
        } else {
            None
        }
    }
}

/// A cluster whose nodes certify each transaction against those of the other nodes, and its UUID.
pub enum Cluster {
    Galera(String),
    GroupReplication(String),
}

/// The properties of the server, and the settings of the session after its setup.
#[derive(Default)]
pub struct ServerInfo {
    pub dialect: Dialect,
    pub is_mariadb: bool,
    pub is_mysql_5: bool,
    /// An account that may write to a table sees its triggers without the TRIGGER privilege.
    pub shows_all_triggers: bool,
    pub is_strict: bool,
    pub is_read_only: bool,
    /// The server reports which kinds of table each transaction has written.
    pub has_transaction_tracker: bool,
    /// With both unique and foreign key checks off, MariaDB can discard a transaction's earlier
    /// inserts when a later one fails, and still commit. Vitess can commit a part of a group.
    pub allows_grouping: bool,
    pub wait_timeout_seconds: u64,
    /// Equal for two sessions of one server, also across its restart.
    pub server_id: String,
    pub cluster: Option<Cluster>,
    pub proxy: Option<Proxy>,
    /// The server's id for the session.
    pub session_id: u64,
    /// 0 if generated ids are not evenly spaced.
    pub auto_increment_step: u64,
    /// Sets the lock wait timeouts to their values after the setup.
    pub restore_lock_waits_sql: String,
    /// The user variables that `init_sql` or `init_connect` is known to assign, in lower case.
    pub setup_variables: Vec<String>,
    /// A login applies settings that `COM_RESET_CONNECTION` does not: `init_connect`, or the
    /// `MAX_STATEMENT_TIME` of a MariaDB account.
    pub(super) has_login_settings: bool,
    /// `init_sql` or `init_connect` calls `GET_LOCK`.
    pub(super) setup_acquires_lock: bool,
}

impl ServerInfo {
    /// Equal for servers that are guaranteed to have each other's commits.
    pub fn get_commit_domain_id(&self) -> &str {
        match &self.cluster {
            Some(Cluster::Galera(uuid) | Cluster::GroupReplication(uuid)) => uuid,
            None => &self.server_id,
        }
    }
}

/// A `SELECT` expression for [`ServerInfo::server_id`].
pub const SERVER_IDENTITY: &str = "CONCAT_WS(' ', @@server_id, @@hostname, @@port, @@datadir)";

/// Parses the value of a boolean system variable.
pub fn is_on(value: &str) -> bool {
    !matches!(value, "0" | "OFF")
}

/// True from the releases of MariaDB on which it is known to hold. 10.5.23 hides them.
fn shows_all_triggers(version: &str) -> bool {
    let numbers: Vec<u32> = (version.split(['.', '-']))
        .map_while(|number| number.parse().ok())
        .collect();
    let version = &numbers[..];
    ([10, 11, 19].as_slice()..[11].as_slice()).contains(&version)
        || version >= [11, 8, 9].as_slice()
}

impl Session {
    /// Commits what `init_sql` left open, enables the session trackers and reads the settings.
    pub(super) fn load_server_info(
        &mut self,
        connection_id: &str,
        proxy: Option<Proxy>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let settings_sql = format!(
            "SELECT CONNECTION_ID(), {SERVER_IDENTITY}, @@version, @@sql_mode, @@character_set_client, \
             IF(@@innodb_read_only, 1, @@read_only), @@max_allowed_packet, \
             @@auto_increment_increment * (@@auto_increment_offset <= @@auto_increment_increment), \
             @@wait_timeout, @@unique_checks OR @@foreign_key_checks, @@completion_type LIMIT 1 FOR UPDATE"
        );
        let requests = [
            "SET autocommit=1",
            &settings_sql,
            // Some servers and proxies reject the next two. LAST_INSERT_ID(0) hides the id of a row
            // that the setup inserted, such as an audit row.
            "SELECT CONCAT('SET innodb_lock_wait_timeout=', @@innodb_lock_wait_timeout, \
             ',lock_wait_timeout=', @@lock_wait_timeout), LAST_INSERT_ID(0) LIMIT 1 FOR UPDATE",
            match proxy {
                // Vitess ignores the SET. After it, ProxySQL rejects what its rules route to a replica.
                Some(_) => "DO 0",
                None => "SET session_track_transaction_info='STATE', session_track_state_change=ON",
            },
            "START TRANSACTION",
        ];
        *self.status_mut() = SessionStatus::default();
        let deadline = self.get_setup_deadline(deadline);
        let mut replies = self.query_all(&requests.map(Request::text), deadline)?;
        replies.pop().unwrap_or_default().into_result()?;
        // MySQL reports the start of a transaction even while its tracker is off.
        let has_transaction_tracker = replies.pop().is_some_and(|reply| reply.error.is_none())
            && proxy.is_none()
            && self.status_mut().has_tracker;
        let restore_lock_waits_sql = replies.pop().unwrap_or_default().get_scalar();
        let settings = replies
            .into_iter()
            .try_fold(Reply::default(), |_, reply| reply.into_result())?;
        // SHOW STATUS costs more than all the rest of a reset, so only a new session runs it.
        let cluster = match self.server_info.server_id.is_empty() {
            true => self.query_cluster(deadline)?,
            false => self.server_info.cluster.take(),
        };

        let make_error = || {
            Error::new(
                ErrorKind::Connection,
                "unexpected reply to the query for the session's settings",
            )
        };
        let parse_number = |text: String| text.parse::<u64>().map_err(|_| make_error());
        let [
            session_id,
            server_id,
            version,
            sql_mode,
            charset,
            read_only,
            max_allowed_packet,
            auto_increment_step,
            wait_timeout,
            has_constraint_checks,
            completion_type,
        ] = settings
            .into_text_rows()
            .concat()
            .try_into()
            .map_err(|_| make_error())?;
        self.client.has_default_completion_type = completion_type == "NO_CHAIN";
        self.execute_required(&[COMMIT], deadline)?;
        self.autocommit = true;
        let session_id = parse_number(session_id)?;
        let has_mode = |name| sql_mode.split(',').any(|mode| mode == name);
        let dialect = Dialect::from_sql_mode(&sql_mode);
        let escaping = match charset.as_str() {
            name if AMBIGUOUS_CHARSETS.contains(&name) => Escaping::Unsafe,
            _ if dialect.no_backslash_escapes => Escaping::DoubledQuotes,
            _ => Escaping::Backslashes,
        };
        self.context
            .escaping
            .store(escaping as u8, Ordering::Relaxed);
        let is_mariadb = version.contains("MariaDB");
        self.context
            .has_seen_mysql
            .fetch_or(!is_mariadb, Ordering::Relaxed);
        self.client
            .configure(is_mariadb, parse_number(max_allowed_packet)? as usize);
        self.monitor.set_peer(Peer {
            endpoint: self.endpoint,
            server: server_id.clone(),
            connection_id: session_id,
            lock: format!("{LOCK_PREFIX}{connection_id}"),
        });
        self.server_info = ServerInfo {
            dialect,
            is_mariadb,
            shows_all_triggers: is_mariadb && shows_all_triggers(&version),
            is_mysql_5: !is_mariadb && version.starts_with("5."),
            is_strict: has_mode("STRICT_TRANS_TABLES") || has_mode("STRICT_ALL_TABLES"),
            is_read_only: is_on(&read_only),
            has_transaction_tracker,
            allows_grouping: is_on(&has_constraint_checks) && proxy != Some(Proxy::Vitess),
            wait_timeout_seconds: parse_number(wait_timeout)?,
            server_id,
            cluster,
            proxy,
            session_id,
            restore_lock_waits_sql,
            auto_increment_step: parse_number(auto_increment_step)?,
            ..ServerInfo::default()
        };
        Ok(())
    }

    /// Call in a transaction. A server that is configured for a group may not be a member of it.
    fn query_cluster(&mut self, deadline: Option<Instant>) -> Result<Option<Cluster>> {
        let requests = [
            "SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'",
            "SHOW GLOBAL VARIABLES LIKE 'group_replication_group_name'",
        ];
        let replies = self.query_all(&requests.map(Request::text), deadline)?;
        let mut uuids = (replies.into_iter()).map(|reply| {
            reply
                .into_text_rows()
                .pop()?
                .pop()
                .filter(|uuid| !uuid.is_empty())
        });
        if let Some(uuid) = uuids.next().flatten() {
            // This node may not have applied the previous session's commits, which the next read must see.
            let sql = "/*M! SET STATEMENT wsrep_sync_wait=1 FOR */ SELECT 1 LIMIT 1 FOR UPDATE";
            self.query_all(&[Request::text(sql)], self.get_setup_deadline(deadline))?;
            return Ok(Some(Cluster::Galera(uuid)));
        }
        let Some(uuid) = uuids.next().flatten() else {
            return Ok(None);
        };
        // This fails unless the member is online. Unlike the member list, it needs no privilege.
        let sql = "SELECT group_replication_get_communication_protocol() LIMIT 1 FOR UPDATE";
        match self.execute_all(&[sql], deadline) {
            Ok(_) => Ok(Some(Cluster::GroupReplication(uuid))),
            Err(CommandError::Statement(_)) => Ok(None),
            Err(CommandError::Connection(error)) => Err(error),
        }
    }

    /// The caller supplies the fields that identify the session and the schema.
    pub fn get_profile(&self) -> ServerProfile {
        let info = &self.server_info;
        ServerProfile {
            dialect: info.dialect,
            is_mariadb: info.is_mariadb,
            is_strict: info.is_strict,
            is_pipelined: self.is_pipelined(),
            autocommit: self.autocommit,
            allows_grouping: info.allows_grouping,
            // It keeps the value itself, and passes a DO to a shard without parsing it.
            ignores_insert_id_restore: info.proxy == Some(Proxy::Vitess),
            // Galera changes the step whenever a node joins or leaves.
            auto_increment_step: Some(info.auto_increment_step)
                .filter(|step| *step > 0 && !matches!(info.cluster, Some(Cluster::Galera(_)))),
            max_packet_bytes: self.client.get_max_packet_size(),
            ..ServerProfile::default()
        }
    }
}
