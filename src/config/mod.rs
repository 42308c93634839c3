//! A pool's options: collected in [`Options`], then validated together into a [`Config`].

mod charset;
mod ciphers;
mod endpoint;
mod error;
mod file;
mod password;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod tls;
mod value;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use charset::Charset;
pub use endpoint::Endpoint;
pub use error::OptionError;
pub use password::{PasswordProvider, read_password_from_file};
pub use tls::{SslMode, TlsConfig, parse_fingerprint};

#[derive(Clone, Debug, PartialEq)]
pub enum JournalLocation {
    /// Under the user's state directory.
    Default,
    Off,
    Directory(PathBuf),
}

/// Validated options. `docs/options.md` describes each one.
///
/// A zero duration means off or no limit, and `usize::MAX` bytes means no limit.
/// There is no `Debug`, since it would print the password.
#[derive(Clone)]
#[cfg_attr(test, derive(PartialEq))]
pub struct Config {
    /// Never empty.
    pub endpoints: Vec<Endpoint>,
    pub user: String,
    /// The initial password. Logins take theirs from `client::Credentials`.
    pub password: String,
    /// The absolute path of the option file that set `password`.
    pub password_source: Option<PathBuf>,
    pub password_provider: Option<PasswordProvider>,
    pub database: Option<String>,
    pub charset: Charset,
    /// The prefix of log lines and the `pool` label of metrics. Contains no control character.
    pub name: String,

    pub tls: TlsConfig,
    pub allows_cleartext: bool,
    pub server_public_key_path: Option<PathBuf>,

    pub init_sql: Vec<String>,
    /// Affected row counts are those of matched rows, not of changed rows.
    pub found_rows: bool,
    /// Implies `marker` off and no journal.
    pub read_only: bool,
    pub workers: usize,
    pub pipeline: bool,
    pub batching: bool,
    pub rewriting: bool,
    pub start_offline: bool,
    pub marker: bool,
    /// The schema, if any, and the table. Neither contains a backtick.
    pub marker_table: (Option<String>, String),
    pub journal: JournalLocation,
    pub journal_max_age: Duration,
    pub max_journal_bytes: usize,

    pub initial_connections: usize,
    pub max_connections: usize,
    pub max_idle_time: Duration,
    pub checkout_timeout: Duration,
    pub checkout_warning: Duration,
    pub max_transactions: usize,
    pub transaction_idle_timeout: Duration,
    pub keepalive: Duration,
    pub max_lifetime: Duration,

    /// Never zero.
    pub connect_timeout: Duration,
    pub job_timeout: Duration,
    pub ddl_timeout: Duration,
    pub stall_timeout: Duration,
    pub outage_timeout: Duration,
    /// Zero means that a deadlock is not retried.
    pub retry_timeout: Duration,
    pub slow_query_time: Duration,

    pub max_queue_bytes: usize,
    pub max_undelivered_bytes: usize,
    pub max_result_bytes: usize,
    pub max_statement_bytes: usize,
    pub statement_cache: usize,
    pub log_values: bool,
}

impl Config {
    /// Whether the pool chooses among its hosts by their `read_only` variable.
    pub fn selects_writable_host(&self) -> bool {
        self.endpoints.len() > 1 && !self.read_only
    }

    /// The value to which the table's defaults are applied.
    fn create_empty() -> Self {
        Self {
            endpoints: Vec::new(),
            user: String::new(),
            password: String::new(),
            password_source: None,
            password_provider: None,
            database: None,
            charset: Charset::default(),
            name: String::new(),
            tls: TlsConfig::default(),
            allows_cleartext: false,
            server_public_key_path: None,
            init_sql: Vec::new(),
            found_rows: false,
            read_only: false,
            workers: 0,
            pipeline: false,
            batching: false,
            rewriting: false,
            start_offline: false,
            marker: false,
            marker_table: (None, String::new()),
            journal: JournalLocation::Default,
            journal_max_age: Duration::ZERO,
            max_journal_bytes: 0,
            initial_connections: 0,
            max_connections: 0,
            max_idle_time: Duration::ZERO,
            checkout_timeout: Duration::ZERO,
            checkout_warning: Duration::ZERO,
            max_transactions: 0,
            transaction_idle_timeout: Duration::ZERO,
            keepalive: Duration::ZERO,
            max_lifetime: Duration::ZERO,
            connect_timeout: Duration::ZERO,
            job_timeout: Duration::ZERO,
            ddl_timeout: Duration::ZERO,
            stall_timeout: Duration::ZERO,
            outage_timeout: Duration::ZERO,
            retry_timeout: Duration::ZERO,
            slow_query_time: Duration::ZERO,
            max_queue_bytes: 0,
            max_undelivered_bytes: 0,
            max_result_bytes: 0,
            max_statement_bytes: 0,
            statement_cache: 0,
            log_values: false,
        }
    }
}

/// An options builder. A later setting replaces an earlier one, and a call that fails changes
/// nothing.
#[derive(Clone)]
pub struct Options {
    /// The settings that do not depend on one another. `build` fills in the rest.
    config: Config,
    address: endpoint::Address,
    tls: tls::TlsOptions,
    /// As given by the user; the default is the one in `config`.
    max_connections: Option<usize>,
    /// The names of the size limits that the user has set.
    explicit_sizes: Vec<&'static str>,
}

impl Default for Options {
    fn default() -> Self {
        let mut options = Self {
            config: Config::create_empty(),
            address: endpoint::Address::default(),
            tls: tls::TlsOptions::default(),
            max_connections: None,
            explicit_sizes: Vec::new(),
        };
        table::apply_defaults(&mut options);
        options.config.max_connections = options.max_connections.take().unwrap_or_default();
        options
    }
}

impl Options {
    /// Sets one option. Letter case, spaces, `-` and `_` in its name do not matter.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), OptionError> {
        let option =
            table::find_option(name).ok_or_else(|| table::make_unknown_error(name, true))?;
        option.apply(self, Some(value))
    }

    /// Reads a URL, a `name=value;`, TrinityCore or `tcp://` string, or the path of an option file.
    pub fn parse(&mut self, text: &str) -> Result<(), OptionError> {
        self.apply_atomically(|options| text::parse(options, text))
    }

    /// Reads a `my.cnf`, or a flat file of `name=value` lines.
    pub fn read_file(&mut self, path: &Path) -> Result<(), OptionError> {
        self.apply_atomically(|options| file::read(options, path))
    }

    /// The provider replaces the `password` option.
    pub fn set_password_provider(&mut self, provider: Option<PasswordProvider>) {
        self.config.password_provider = provider;
    }

    /// A copy in which the default size limits are lowered to fit `memory_cap` bytes.
    pub fn with_memory_cap(&self, memory_cap: usize) -> Self {
        let mut options = self.clone();
        table::lower_default_sizes(&mut options.config, memory_cap, &self.explicit_sizes);
        options
    }

    /// Validates the combination of options.
    pub fn build(&self) -> Result<Config, OptionError> {
        let mut config = self.config.clone();
        config.endpoints = self.address.endpoints()?;
        self.tls.resolve(&mut config.tls, &config.endpoints)?;
        if config.user.is_empty() {
            return Err(OptionError::new("no user is set"));
        }
        // The pool's own statements contain these names in UTF-8.
        let (marker_schema, marker_table) = &config.marker_table;
        let names = [
            config.database.as_ref(),
            marker_schema.as_ref(),
            Some(marker_table),
        ];
        if !config.charset.is_utf8() && !names.iter().flatten().all(|name| name.is_ascii()) {
            return Err(OptionError::new(format!(
                "with charset={}, database and marker_table must be ASCII",
                config.charset.name
            )));
        }
        if config.name.is_empty() {
            config.name = config.database.as_deref().unwrap_or("asyncpool").into();
        }
        if config.read_only {
            (config.marker, config.journal) = (false, JournalLocation::Off);
        }
        let initial = config.initial_connections;
        config.max_connections = match self.max_connections {
            None => config.max_connections.max(initial),
            Some(max) if max >= initial => max,
            Some(max) => {
                return Err(OptionError::new(format!(
                    "initial_connections ({initial}) is above max_connections ({max})"
                )));
            }
        };
        Ok(config)
    }

    fn apply_atomically(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<(), OptionError>,
    ) -> Result<(), OptionError> {
        let mut changed = self.clone();
        change(&mut changed)?;
        *self = changed;
        Ok(())
    }
}
