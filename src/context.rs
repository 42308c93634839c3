//! State shared by all connections of one pool.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize},
};

use crate::{
    client::{Credentials, MonitorRegistry},
    config::Config,
    observe::{Health, Log, Notifier, StatementStatsTable, Stats},
    os::Process,
    time::{ExpiringFlag, ShutdownSignal},
};

pub struct Context {
    pub config: Config,
    pub credentials: Credentials,
    pub process: Process,
    pub notifier: Arc<Notifier>,
    pub log: Log,
    pub stats: Stats,
    pub statement_stats: StatementStatsTable,
    pub health: Health,
    pub monitors: MonitorRegistry,
    pub shutdown: ShutdownSignal,
    /// The memory used by results that the host has not taken yet.
    pub undelivered_bytes: AtomicUsize,
    pub pipelined_connections: AtomicUsize,

    /// The index of the endpoint to try first.
    pub preferred_endpoint: AtomicUsize,
    /// The index of the writable endpoint that last accepted a connection.
    pub endpoint_in_use: AtomicUsize,
    pub has_seen_writable: AtomicBool,
    /// Whether any connection was to a server other than MariaDB.
    pub has_seen_mysql: AtomicBool,
    pub has_logged_marker_warning: AtomicBool,
    pub has_logged_tls_fallback: AtomicBool,
    pub has_logged_login_denial: ExpiringFlag,
    /// Incremented whenever this pool may have changed the schema.
    pub schema_epoch: AtomicU64,
    /// An [`Escaping`].
    pub escaping: AtomicU8,
    /// The server or proxy failed the pipelining probe.
    pub pipelining_unsupported: ExpiringFlag,
    /// The server has reached `max_prepared_stmt_count`.
    pub prepared_limit_reached: ExpiringFlag,
}

/// How the server parses string literals.
pub enum Escaping {
    NotYetKnown,
    Backslashes,
    DoubledQuotes,
    /// In a character set such as GBK, 0x5C (backslash) can be the second byte of a character.
    Unsafe,
}

impl Context {
    pub fn new(mut config: Config) -> Self {
        let notifier = Arc::new(Notifier::default());
        Self {
            credentials: Credentials::new(&mut config),
            process: Process::current(),
            log: Log::new(config.name.clone(), notifier.clone()),
            notifier,
            config,
            stats: Stats::default(),
            statement_stats: StatementStatsTable::default(),
            health: Health::default(),
            monitors: MonitorRegistry::default(),
            shutdown: ShutdownSignal::default(),
            undelivered_bytes: AtomicUsize::new(0),
            pipelined_connections: AtomicUsize::new(0),
            preferred_endpoint: AtomicUsize::new(0),
            endpoint_in_use: AtomicUsize::new(0),
            has_seen_mysql: AtomicBool::new(false),
            has_seen_writable: AtomicBool::new(false),
            has_logged_marker_warning: AtomicBool::new(false),
            has_logged_tls_fallback: AtomicBool::new(false),
            has_logged_login_denial: ExpiringFlag::default(),
            schema_epoch: AtomicU64::new(0),
            escaping: AtomicU8::new(Escaping::NotYetKnown as u8),
            pipelining_unsupported: ExpiringFlag::default(),
            prepared_limit_reached: ExpiringFlag::default(),
        }
    }
}
