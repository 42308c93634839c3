//! The [`Backend`] of a real connection.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use lru::LruCache;

use super::{
    backend::{Backend, ReplyCallback, Round, RoundStatus, SequentialJob, SequentialResult},
    delivery::RowDelivery,
    round::execute_round,
    sequential::execute_on_shared_connection,
};
use crate::{
    client::{PinnedStatement, Request, SessionStatus, make_not_sent_error},
    context::Context,
    error::{CommandError, Error, ErrorKind, Result},
    observe::{Counter, Event, Level, PoolState},
    plan::{
        ServerProfile,
        batch::Batch,
        catalog::{MAX_TABLE_COUNT, TableInfo, TableRequest},
        group::{GroupOptions, single_round::ResultEncoding},
        insert_id::InsertIdTracker,
        recovery::KillSample,
    },
    session::{
        Connection, ROLLBACK, Session,
        catalog_loader::{ReferenceCache, load_table_info},
        map_timeout_to_connection_error,
        marker::MarkerUpdate,
    },
    time::ExpiringFlag,
};

/// Of several hosts, how long reads go to one before it is asked again whether it is writable.
const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A host that answers no login within this time is considered unreachable.
const LOGIN_PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_WAIT_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const LOCK_PROBE_DURATION: Duration = Duration::from_secs(30);
const PREPARED_LIMIT_DURATION: Duration = Duration::from_secs(30);

/// What plans refer to, but only the session can use.
pub struct SessionCache {
    table_checks: LruCache<TableRequest, (u64, PinnedStatement)>,
    next_check_id: u64,
    references: ReferenceCache,
    /// The latest value of the server's `Innodb_row_lock_waits`, and when it was read.
    lock_wait_sample: Option<(u64, Instant)>,
    recent_lock_wait: ExpiringFlag,
    /// That of the latest group.
    pub marker_update: Option<MarkerUpdate>,
}

impl Default for SessionCache {
    fn default() -> Self {
        Self {
            table_checks: LruCache::new(MAX_TABLE_COUNT),
            next_check_id: 0,
            references: ReferenceCache::default(),
            lock_wait_sample: None,
            recent_lock_wait: ExpiringFlag::default(),
            marker_update: None,
        }
    }
}

impl SessionCache {
    /// Whether any session of the server has waited for a row lock recently.
    fn has_lock_waits(&mut self, session: &mut Session) -> Result<bool> {
        if self
            .lock_wait_sample
            .is_none_or(|(_, time)| time.elapsed() > LOCK_WAIT_SAMPLE_INTERVAL)
        {
            let [count] = query_global_status(session, ["Innodb_row_lock_waits"])?;
            let previous = self.lock_wait_sample.replace((count, Instant::now()));
            if previous.is_some_and(|(previous_count, _)| previous_count < count) {
                self.recent_lock_wait.set_for(LOCK_PROBE_DURATION);
            }
        }
        Ok(self.recent_lock_wait.is_set())
    }

    pub fn get_table_check(&self, table: &TableInfo) -> Option<PinnedStatement> {
        let (check_id, statement) = self.table_checks.peek(&table.request)?;
        (table.check_id == Some(*check_id)).then_some(*statement)
    }
}

pub struct ServerBackend<'a> {
    pub context: &'a Context,
    pub connection: &'a mut Connection,
    pub cache: &'a mut SessionCache,
}

impl ServerBackend<'_> {
    fn check_host_role(&self) -> Result<(), CommandError> {
        self.connection
            .get_replica_write_error()
            .map_or(Ok(()), |error| Err(CommandError::Statement(error)))
    }
}

impl Backend for ServerBackend<'_> {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn add_to_counter(&self, counter: Counter, amount: usize) {
        self.context.stats.add(counter, amount);
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.context.monitors.is_aborted() {
            return Err(Error::new(
                ErrorKind::Closed,
                "the pool closed before the job took effect",
            ));
        }
        self.connection.monitor.check_interrupt()
    }

    fn sleep(&mut self, delay: Duration, deadline: Option<Instant>) -> Result<()> {
        self.context.shutdown.sleep_interruptibly(delay, deadline)
    }

    fn get_server(&mut self, deadline: Option<Instant>) -> Option<ServerProfile> {
        self.connection
            .disconnect_if_demoted(ROLE_CHECK_INTERVAL, deadline);
        let session = self.connection.session.as_ref()?;
        Some(ServerProfile {
            // The nodes of a cluster do not share their locks.
            allows_locking_reads: session.server_info.cluster.is_none()
                && !self.cache.recent_lock_wait.is_set(),
            session_number: self.connection.session_count,
            schema_epoch: self.context.schema_epoch.load(Ordering::Relaxed),
            ..session.get_profile()
        })
    }

    fn connect(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.connection.connect(deadline).map(drop)
    }

    fn is_connected(&self) -> bool {
        self.connection.session.is_some()
    }

    fn disconnect(&mut self) {
        self.connection.discard();
    }

    fn disconnect_from_read_only_host(&mut self, error: &Error) {
        self.connection.disconnect_from_read_only_host(error);
    }

    fn is_host_responsive(&self) -> bool {
        self.connection
            .is_host_responsive(Instant::now() + LOGIN_PROBE_TIMEOUT)
    }

    fn sample_kills(&mut self) -> Option<KillSample> {
        let session = self.connection.session.as_mut()?;
        let [kill_count, uptime_seconds] =
            query_global_status(session, ["Com_kill", "Uptime"]).ok()?;
        let own_kill_count = session.get_fence_kill_count();
        Some(KillSample {
            server_id: session.server_info.server_id.clone(),
            uptime_seconds,
            kill_count: kill_count.cast_signed() - own_kill_count.cast_signed(),
        })
    }

    fn record_prepared_limit(&self) {
        record_prepared_limit(self.context);
    }

    fn get_setup_variables(&self) -> &[String] {
        self.connection
            .session
            .as_ref()
            .map_or(&[], |session| &session.server_info.setup_variables)
    }

    fn load_setup_variable(&mut self, name: &str) -> bool {
        self.connection.load_setup_variable(name)
    }

    fn load_table(
        &mut self,
        request: TableRequest,
        deadline: Option<Instant>,
    ) -> Result<TableInfo, CommandError> {
        if request.trigger_events != 0 {
            self.check_host_role()?;
        }
        let version = (
            self.connection.session_count,
            self.context.schema_epoch.load(Ordering::Relaxed),
        );
        self.cache.references.remove_outdated(version);
        let session = self.connection.get_session()?;
        let (mut table, check) =
            load_table_info(session, request, &mut self.cache.references, deadline)?;
        if let Some(check) = check {
            self.cache.next_check_id += 1;
            table.check_id = Some(self.cache.next_check_id);
            let entry = (self.cache.next_check_id, check);
            if let Some((_, (_, replaced))) =
                self.cache.table_checks.push(table.request.clone(), entry)
            {
                session.close_pinned(replaced);
            }
        }
        Ok(table)
    }

    fn begin_group(
        &mut self,
        has_writes: bool,
        is_shared: bool,
        single_round: Option<ResultEncoding>,
        deadline: Option<Instant>,
    ) -> Result<GroupOptions, CommandError> {
        self.cache.marker_update = None;
        if has_writes {
            self.check_host_role()?;
        }
        let Connection {
            session, marker, ..
        } = self.connection;
        let session = session.as_mut().ok_or_else(make_not_sent_error)?;
        if has_writes {
            self.cache.marker_update = marker.prepare_update(session, deadline)?;
        }
        let needs_nowait = is_shared && !session.server_info.is_mariadb;
        // MySQL 5 has no NOWAIT.
        let probes_locks =
            needs_nowait && self.cache.has_lock_waits(session)? && !session.server_info.is_mysql_5;
        *session.status_mut() = SessionStatus::default();
        let checks_writable = has_writes && self.context.config.selects_writable_host();
        // A write on a dead connection would be in doubt, which no other host could resolve.
        let single_round = single_round.filter(|_| {
            self.cache.marker_update.is_some()
                && !checks_writable
                && !session.server_info.restore_lock_waits_sql.is_empty()
                && !session.is_closed_by_server()
        });
        Ok(GroupOptions {
            single_round,
            updates_marker: self.cache.marker_update.is_some(),
            probes_locks,
            checks_writable,
        })
    }

    fn set_marker_position(&mut self, position: Option<u64>) {
        self.connection.marker.set_next_position(position);
    }

    fn get_marker_update(&self) -> Option<&MarkerUpdate> {
        self.cache.marker_update.as_ref()
    }

    fn execute_round(
        &mut self,
        round: Round,
        batch: &mut Batch,
        callback: &mut ReplyCallback,
    ) -> Result<()> {
        let Connection {
            session,
            monitor,
            role,
            ..
        } = self.connection;
        let session = session.as_mut().ok_or_else(make_not_sent_error)?;
        let delivery = RowDelivery {
            context: self.context,
            monitor,
            role: *role,
        };
        execute_round(session, self.cache, delivery, round, batch, callback)
    }

    fn get_round_status(&mut self) -> RoundStatus {
        self.connection
            .session
            .as_mut()
            .map_or_default(|session| RoundStatus {
                wrote_non_transactional: session.status_mut().wrote_non_transactional,
                autocommit: session.status_mut().autocommit,
                failed_during_prepare: session.failed_during_prepare(),
            })
    }

    fn record_marker_result(&mut self, result: Result<u64, &Error>) {
        let Connection {
            session, marker, ..
        } = self.connection;
        let health = &self.context.health;
        match (result, session, &mut self.cache.marker_update) {
            (Err(error), Some(session), _) => marker.record_failure(session, error),
            (Ok(code), _, Some(update)) => {
                update.result_code = code;
                marker.record_commit(update);
            }
            _ => {}
        }
        if result.is_ok() && health.state() != PoolState::Up {
            health.set_state(PoolState::Up, None, &self.context.log);
        }
    }

    fn query_result_code(
        &mut self,
        deadline: Option<Instant>,
    ) -> Result<Option<u64>, CommandError> {
        let Connection {
            session, marker, ..
        } = self.connection;
        let session = session.as_mut().ok_or_else(make_not_sent_error)?;
        let update = self
            .cache
            .marker_update
            .as_ref()
            .expect("the group updated the marker");
        marker.query_result_code(update, session, deadline)
    }

    fn execute_sequentially(
        &mut self,
        job: SequentialJob,
        insert_id: &mut InsertIdTracker,
    ) -> Result<SequentialResult, CommandError> {
        execute_on_shared_connection(self.connection, job, insert_id)
    }
}

/// A variable that the server or a proxy does not report is 0.
fn query_global_status<const N: usize>(
    session: &mut Session,
    names: [&str; N],
) -> Result<[u64; N]> {
    let statements = names.map(|name| format!("SHOW GLOBAL STATUS LIKE '{name}'"));
    // In a transaction, a read/write-splitting proxy sends them to the primary.
    let statements = ["START TRANSACTION"]
        .into_iter()
        .chain(statements.iter().map(String::as_str))
        .chain([ROLLBACK]);
    let requests: Vec<_> = statements.map(Request::text).collect();
    let replies = session.query_all(&requests, session.get_control_deadline());
    let mut replies = replies
        .map_err(map_timeout_to_connection_error)?
        .into_iter()
        .skip(1);
    Ok(names.map(|_| {
        let value = replies
            .next()
            .and_then(|reply| reply.into_text_rows().concat().pop());
        value.and_then(|value| value.parse().ok()).unwrap_or(0)
    }))
}

pub fn record_prepared_limit(context: &Context) {
    if context
        .prepared_limit_reached
        .set_for(PREPARED_LIMIT_DURATION)
    {
        let message = format!(
            "the server's max_prepared_stmt_count is reached; for {PREPARED_LIMIT_DURATION:?}, no statement stays \
             prepared and writes are not grouped"
        );
        context
            .log
            .write_entry(Level::Warning, Event::Notice, message);
    }
    // The watchdog makes the idle connections close their statements.
    context.monitors.wake_watchdog(Some(Instant::now()));
}
