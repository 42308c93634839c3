//! Every option, with its aliases, its default and its range.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{
    Config, Options,
    SslMode::{VerifyIdentity, VerifyIdentityOrPassword},
    ciphers::TlsVersion,
    error::{OptionError, Result, reject},
    tls, value,
};

type Field<T> = fn(&mut Config) -> &mut T;

/// How an option's value is parsed, and where it is stored.
pub(super) enum ValueKind {
    Flag(fn(&mut Options, bool)),
    /// An integer in the inclusive range of the two bounds.
    Count(usize, usize, fn(&mut Options, usize)),
    /// A duration. It needs a unit, except as listed in [`IMPLICIT_UNITS`].
    Time(Field<Duration>),
    NonZeroTime(Field<Duration>),
    /// A size limit. Under a memory cap, its default is at most the cap divided by the number,
    /// unless that is 0.
    Bytes(usize, Field<usize>),
    File(Field<Option<PathBuf>>),
    /// One line of text.
    Text(fn(&mut Options, &str) -> Result),
    /// Text that may contain any character, including comment characters.
    FreeText(fn(&mut Options, &str)),
    /// Another client's option that is not implemented, and is unsafe to ignore.
    Unsupported(&'static str),
    /// Another client's option that is safe to ignore, whatever its value.
    Ignored,
    /// Another client's option, the one value that describes the pool, and the error for any other.
    Fixed(&'static str, &'static str),
}
use ValueKind::{
    Bytes, Count, File, Fixed, Flag, FreeText, Ignored, NonZeroTime, Text, Time, Unsupported,
};

pub(super) struct OptionSpec {
    /// The option's name, then its aliases.
    pub names: &'static [&'static str],
    /// In option syntax. Empty for an option that is unset by default.
    pub default: &'static str,
    pub kind: ValueKind,
}

const fn spec(
    names: &'static [&'static str],
    default: &'static str,
    kind: ValueKind,
) -> OptionSpec {
    OptionSpec {
        names,
        default,
        kind,
    }
}

const MAX_CONNECTIONS: usize = 4096;
const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// The spellings under which a number without a unit is accepted. Clients disagree on the unit of
/// names that differ only in case or separators, so these must match exactly, or in upper case.
/// Any other spelling needs a unit, such as `ConnectionTimeout` (seconds in .NET) and
/// `connection_timeout` (seconds in Connector/Python).
const IMPLICIT_UNITS: &[(&str, Duration)] = &[
    // The MySQL and MariaDB command-line clients and C libraries.
    ("connect_timeout", SECOND),
    // mysql and mysql2 for Node.js, Connector/J, and MariaDB's connectors for both.
    ("connectTimeout", MILLISECOND),
    ("max_idle_time", SECOND),
    // Flat option files, and MariaDB's Connector/J and Connector/C++.
    ("maxIdleTime", SECOND),
    // Flat option files.
    ("connectionTimeOut", MILLISECOND),
    // HikariCP.
    ("connectionTimeout", MILLISECOND),
    // mysql and mysql2 for Node.js.
    ("acquireTimeout", MILLISECOND),
    ("idleTimeout", MILLISECOND),
];

fn find_implicit_unit(spelling: &str) -> Option<Duration> {
    let spelling = spelling.trim().replace('-', "_");
    let is_match = |name: &str| spelling == name || spelling == name.to_ascii_uppercase();
    IMPLICIT_UNITS
        .iter()
        .find_map(|(name, unit)| is_match(name).then_some(*unit))
}

#[rustfmt::skip]
pub(super) static TABLE: &[OptionSpec] = &[
    spec(&["host", "ip", "hostname", "server", "DataSource", "address", "addr", "NetworkAddress"], "localhost", Text(|o, v| o.address.set_hosts(v))),
    spec(&["port", "server_port"], "3306", Count(0, 65535, |o, n| o.address.set_port(n as u16))),
    spec(&["socket", "socketPath", "localSocket"], "", Text(|o, v| store(&mut o.address.socket, value::parse_optional(v)))),
    spec(&["protocol", "ConnectionProtocol"], "", Text(|o, v| o.address.set_protocol(v))),
    spec(&["user", "username", "UserID", "uid"], "", Text(|o, v| store(&mut o.config.user, v.into()))),
    spec(&["password", "password1", "pass", "passwd", "pwd"], "", FreeText(|o, v| (o.config.password, o.config.password_source) = (v.into(), None))),
    spec(&["database", "dbname", "db", "InitialCatalog"], "", Text(|o, v| store(&mut o.config.database, value::parse_optional(v)))),
    spec(&["name"], "", Text(|o, v| store(&mut o.config.name, v.into()))),
    spec(&["charset", "CharacterSet", "characterEncoding"], "utf8mb4", Text(|o, v| o.config.charset.update(v))),
    spec(&["collation", "connectionCollation"], "", Text(|o, v| if v.is_empty() { Ok(()) } else { o.config.charset.update(v) })),
    spec(&["init_sql", "init_command", "init_command_add"], "", FreeText(add_init_sql)),
    spec(&["found_rows"], "off", Flag(|o, on| o.config.found_rows = on)),
    spec(&["read_only"], "off", Flag(|o, on| o.config.read_only = on)),
    spec(&["defaults_file"], "", Text(|o, v| o.read_file(Path::new(v)))),

    spec(&["ssl_mode"], "", Text(|o, v| o.tls.set_mode(v))),
    spec(&["ssl", "ssl_enable", "encrypt"], "", Flag(|o, on| o.tls.set_encrypted(on))),
    spec(&["ssl_verify_server_cert"], "", Flag(|o, on| o.tls.set_verified(on, VerifyIdentityOrPassword))),
    spec(&["ssl_ca", "ssl_ca_file", "CACertificateFile", "serverSslCert"], "", File(|c| &mut c.tls.ca_file)),
    spec(&["ssl_capath"], "", File(|c| &mut c.tls.ca_directory)),
    spec(&["ssl_crl"], "", File(|c| &mut c.tls.crl_file)),
    spec(&["ssl_crlpath"], "", File(|c| &mut c.tls.crl_directory)),
    spec(&["ssl_fp"], "", Text(|o, v| store(&mut o.config.tls.fingerprint, (!v.is_empty()).then(|| tls::parse_fingerprint(v)).transpose()?))),
    spec(&["ssl_fplist"], "", File(|c| &mut c.tls.fingerprint_file)),
    spec(&["tls_server_name"], "", Text(|o, v| store(&mut o.config.tls.server_name, tls::parse_server_name(v)?))),
    spec(&["tls_sni_servername"], "", Text(|o, v| store(&mut o.config.tls.sni_name, tls::parse_server_name(v)?))),
    spec(&["tls_version", "tlsVersions", "enabledTLSProtocols", "enabledSslProtocolSuites"], "", Text(|o, v| o.tls.ciphers.set_versions(v))),
    spec(&["ssl_cipher", "enabledSSLCipherSuites"], "", Text(|o, v| o.tls.ciphers.set_cipher_list(TlsVersion::V1_2, v))),
    spec(&["tls_ciphersuites"], "", Text(|o, v| o.tls.ciphers.set_cipher_list(TlsVersion::V1_3, v))),
    spec(&["ssl_cert", "ssl_cert_file"], "", File(|c| &mut c.tls.certificate_file)),
    spec(&["ssl_key", "ssl_key_file"], "", File(|c| &mut c.tls.key_file)),
    spec(&["enable_cleartext_plugin", "allowCleartextPasswords"], "off", Flag(|o, on| o.config.allows_cleartext = on)),
    spec(&["server_public_key_path", "ServerRSAPublicKeyFile"], "", File(|c| &mut c.server_public_key_path)),

    spec(&["workers"], "1", Count(1, 64, |o, n| o.config.workers = n)),
    spec(&["pipeline", "pipelining"], "on", Flag(|o, on| o.config.pipeline = on)),
    spec(&["batching"], "on", Flag(|o, on| o.config.batching = on)),
    spec(&["rewriting"], "on", Flag(|o, on| o.config.rewriting = on)),
    spec(&["start_offline"], "off", Flag(|o, on| o.config.start_offline = on)),
    spec(&["marker"], "on", Flag(|o, on| o.config.marker = on)),
    spec(&["marker_table"], "asyncpool_marker", Text(|o, v| store(&mut o.config.marker_table, value::parse_table_name(v)?))),
    spec(&["journal"], "", Text(|o, v| store(&mut o.config.journal, value::parse_journal_location(v)))),
    spec(&["journal_max_age"], "24h", Time(|c| &mut c.journal_max_age)),
    spec(&["max_journal_bytes"], "4GiB", Bytes(0, |c| &mut c.max_journal_bytes)),

    spec(&["initial_connections", "initSize", "MinPoolSize", "MinimumPoolSize"], "1", Count(0, MAX_CONNECTIONS, |o, n| o.config.initial_connections = n)),
    spec(&["max_connections", "maxSize", "MaxPoolSize", "MaximumPoolSize", "connectionLimit"], "8", Count(1, MAX_CONNECTIONS, |o, n| o.max_connections = Some(n))),
    spec(&["max_idle_time", "idleTimeout", "ConnectionIdleTimeout"], "10m", Time(|c| &mut c.max_idle_time)),
    spec(&["checkout_timeout", "acquireTimeout"], "10s", Time(|c| &mut c.checkout_timeout)),
    spec(&["connectionTimeOut"], "", Time(|c| &mut c.checkout_timeout)),
    spec(&["checkout_warning"], "30s", Time(|c| &mut c.checkout_warning)),
    spec(&["max_transactions"], "8", Count(1, MAX_CONNECTIONS, |o, n| o.config.max_transactions = n)),
    spec(&["transaction_idle_timeout"], "10s", Time(|c| &mut c.transaction_idle_timeout)),
    spec(&["keepalive"], "60s", Time(|c| &mut c.keepalive)),
    spec(&["max_lifetime", "ConnectionLifetime"], "30m", Time(|c| &mut c.max_lifetime)),

    spec(&["connect_timeout"], "10s", NonZeroTime(|c| &mut c.connect_timeout)),
    spec(&["job_timeout", "DefaultCommandTimeout", "CommandTimeout"], "1h", Time(|c| &mut c.job_timeout)),
    spec(&["ddl_timeout"], "24h", Time(|c| &mut c.ddl_timeout)),
    spec(&["stall_timeout"], "10s", Time(|c| &mut c.stall_timeout)),
    spec(&["outage_timeout"], "0", Time(|c| &mut c.outage_timeout)),
    spec(&["retry_timeout"], "60s", Time(|c| &mut c.retry_timeout)),
    spec(&["slow_query_time"], "1s", Time(|c| &mut c.slow_query_time)),

    spec(&["max_queue_bytes"], "256MiB", Bytes(8, |c| &mut c.max_queue_bytes)),
    spec(&["max_undelivered_bytes"], "1GiB", Bytes(4, |c| &mut c.max_undelivered_bytes)),
    spec(&["max_result_bytes"], "1GiB", Bytes(4, |c| &mut c.max_result_bytes)),
    spec(&["max_statement_bytes"], "128MiB", Bytes(16, |c| &mut c.max_statement_bytes)),
    spec(&["statement_cache"], "1024", Count(1, 65536, |o, n| o.config.statement_cache = n)),
    spec(&["log_values"], "off", Flag(|o, on| o.config.log_values = on)),

    spec(&["dns_srv_name"], "", Unsupported("not supported: list the servers in host")),
    spec(&["CertificateFile", "CertificatePassword", "trustCertificateKeyStoreUrl", "clientCertificateKeyStoreUrl"],
        "", Unsupported("not supported: name PEM files with ssl_ca, ssl_cert and ssl_key")),

    // Other clients' options that are not plain aliases.
    spec(&["useSSL"], "", Flag(|o, on| if on || !o.tls.has_explicit_mode() { o.tls.set_encrypted(on) })),
    spec(&["requireSSL"], "", Flag(|o, on| if on { o.tls.set_encrypted(true) })),
    spec(&["verifyServerCertificate"], "", Flag(|o, on| if on || !o.tls.has_explicit_mode() { o.tls.set_verified(on, VerifyIdentity) })),
    spec(&["trustServerCertificate"], "", Flag(|o, on| if !on || !o.tls.has_explicit_mode() { o.tls.set_verified(!on, VerifyIdentity) })),
    spec(&["useAffectedRows"], "", Flag(|o, on| o.config.found_rows = !on)),
    // Not `workers`: SA-MP runs its threaded queries in order whatever its pool size.
    spec(&["pool_size"], "", Count(0, MAX_CONNECTIONS, |o, n| o.max_connections = Some(n.max(1)))),

    spec(&["autoReconnect", "maxReconnects", "failOverReadOnly", "pooling", "ConnectionReset", "maxIdle",
            "enableKeepAlive", "keepAliveInitialDelay", "tcpKeepAlive", "tcpNoDelay", "DnsCheckInterval",
            "interactiveClient", "InteractiveSession", "CancellationTimeout"], "", Ignored),
    spec(&["compress", "useCompression", "cachePrepStmts", "prepStmtCacheSize", "prepStmtCacheSqlLimit",
            "useServerPrepStmts", "maxPreparedStatements", "IgnorePrepare", "rewriteBatchedStatements",
            "useLocalSessionState", "cacheResultSetMetadata", "cacheServerConfiguration", "CacheServerProperties",
            "elideSetAutoCommits"], "", Ignored),
    spec(&["supportBigNumbers", "bigNumberStrings", "decimalNumbers", "dateStrings", "typeCast", "useUnicode",
            "tinyInt1isBit", "TreatTinyAsBoolean", "zeroDateTimeBehavior", "AllowZeroDateTime", "ConvertZeroDateTime",
            "serverTimezone", "connectionTimeZone", "useLegacyDatetimeCode", "useJDBCCompliantTimezoneShift",
            "DateTimeKind", "GuidFormat", "OldGuids", "stringifyObjects", "NoBackslashEscapes"], "", Ignored),
    spec(&["multipleStatements", "multi_statements", "allowMultiQueries", "AllowBatch", "AllowUserVariables"], "", Ignored),
    spec(&["namedPlaceholders"], "", Ignored),
    spec(&["debug", "trace", "ApplicationName", "PersistSecurityInfo", "maintainTimeStats"], "", Ignored),
    spec(&["AutoEnlist", "UseXaTransactions", "IgnoreCommandTransaction"], "", Ignored),

    spec(&["ssl_fips_mode"], "", Fixed("off", "the TLS library has no FIPS mode")),
    spec(&["waitForConnections"], "", Fixed("on", "a call waits for a connection; set checkout_timeout")),
    spec(&["queueLimit"], "", Fixed("0", "the queue is limited by size; set max_queue_bytes")),
    spec(&["socketTimeout"], "", Fixed("0", "set job_timeout or stall_timeout")),
    spec(&["autocommit"], "", Fixed("on", "each job is committed; start a transaction explicitly")),
    spec(&["allowPublicKeyRetrieval"], "", Fixed("on", "set server_public_key_path or ssl_mode to prevent the retrieval")),
    spec(&["allowLoadLocalInfile"], "", Fixed("off", "the pool sends no local files")),
    spec(&["createDatabaseIfNotExist"], "", Fixed("off", "create the database first")),
    spec(&["LoadBalance"], "", Fixed("FailOver", "the pool stays with one host until it fails")),
    spec(&["DeferCertificateValidation"], "", Fixed("off", "set ssl_verify_server_cert instead of ssl_mode")),
    spec(&["forceConnectionTimeZoneToSession"], "", Fixed("off", "set time_zone in init_sql")),
    spec(&["timezone"], "", Fixed("local", "the pool converts no times; set the session's time_zone in init_sql")),
    spec(&["sessionVariables"], "", Fixed("", "write a SET statement in init_sql")),
];

fn store<T>(field: &mut T, value: T) -> Result {
    *field = value;
    Ok(())
}

fn add_init_sql(options: &mut Options, sql: &str) {
    if !sql.trim().is_empty() {
        options.config.init_sql.push(sql.into());
    }
}

pub(super) fn apply_defaults(options: &mut Options) {
    for spec in TABLE.iter().filter(|spec| !spec.default.is_empty()) {
        let result = spec.kind.apply(options, spec.default, None);
        debug_assert_eq!(result, Ok(()));
    }
}

pub(super) fn lower_default_sizes(config: &mut Config, memory_cap: usize, explicit_sizes: &[&str]) {
    for spec in TABLE
        .iter()
        .filter(|spec| !explicit_sizes.contains(&spec.names[0]))
    {
        if let Bytes(divisor @ 1.., field) = spec.kind {
            *field(config) = (*field(config)).min(memory_cap / divisor);
        }
    }
}

impl ValueKind {
    fn apply(&self, options: &mut Options, text: &str, implicit_unit: Option<Duration>) -> Result {
        // The protocol terminates names and passwords with a NUL.
        if text.contains('\0') {
            return reject("the value contains a NUL character");
        }
        let line = text.trim();
        match self {
            FreeText(set) => set(options, text),
            _ if line.contains(char::is_control) => {
                return reject("the value contains a control character");
            }
            Flag(set) => set(options, value::parse_flag(line)?),
            Count(min, max, set) => set(options, value::parse_count(line, *min, *max)?),
            Time(field) => {
                *field(&mut options.config) = value::parse_duration(line, implicit_unit)?
            }
            NonZeroTime(field) => match value::parse_duration(line, implicit_unit)? {
                // Without a timeout, an unresponsive server would block the connection forever.
                Duration::ZERO => {
                    *field(&mut options.config) = *field(&mut Options::default().config)
                }
                duration => *field(&mut options.config) = duration,
            },
            Bytes(_, field) => *field(&mut options.config) = value::parse_bytes(line)?,
            File(field) => *field(&mut options.config) = value::parse_optional(line),
            Text(set) => set(options, line)?,
            Unsupported(_) if line.is_empty() => {}
            Unsupported(reason) => return reject(*reason),
            Ignored => {}
            Fixed(expected, _) if value::is_equivalent(line, expected) => {}
            Fixed("", reason) => return reject(format!("not supported: {reason}")),
            Fixed(expected, reason) => {
                return reject(format!("only {expected} is supported: {reason}"));
            }
        }
        Ok(())
    }

    fn has_no_effect(&self) -> bool {
        matches!(self, Ignored | Fixed(..))
    }
}

/// An option under one of its names.
pub(super) struct NamedOption {
    spec: &'static OptionSpec,
    pub name: &'static str,
    /// A flag written as `skip-name` or `disable-name`.
    negated: bool,
    implicit_unit: Option<Duration>,
}

impl NamedOption {
    pub fn is(&self, name: &str) -> bool {
        self.spec.names[0] == name
    }

    pub fn is_free_text(&self) -> bool {
        matches!(self.spec.kind, FreeText(_))
    }

    pub fn has_no_effect(&self) -> bool {
        self.spec.kind.has_no_effect()
    }

    /// Reads a number without a unit as seconds, unless the spelling implies another unit.
    pub fn default_to_seconds(&mut self) {
        self.implicit_unit.get_or_insert(SECOND);
    }

    /// `text` is `None` for a name without `=`.
    pub fn apply(&self, options: &mut Options, text: Option<&str>) -> Result {
        match (&self.spec.kind, text) {
            (Flag(set), None) => {
                set(options, !self.negated);
                Ok(())
            }
            (Flag(_), Some("")) if self.negated => return self.apply(options, None),
            (Flag(set), Some(text)) if self.negated => {
                value::parse_flag(text.trim()).map(|on| set(options, !on))
            }
            (_, Some(text)) if self.is("ssl") && text.starts_with('{') => {
                tls::parse_node_object(text).and_then(|mode| options.tls.set_mode(mode))
            }
            (kind, None) if kind.has_no_effect() => kind.apply(options, "on", None),
            (kind, Some(text)) => kind.apply(options, text, self.implicit_unit),
            (_, None) => reject("requires a value"),
        }
        .map_err(|error| error.with_location(self.name))?;
        if matches!(self.spec.kind, Bytes(..)) {
            options.explicit_sizes.push(self.spec.names[0]);
        }
        Ok(())
    }
}

/// The form in which names and keywords are compared.
pub(super) fn normalize_name(name: &str) -> String {
    normalize_chars(name).collect()
}

fn normalize_chars(name: &str) -> impl Iterator<Item = char> {
    let kept = name
        .trim()
        .chars()
        .filter(|c| !matches!(c, '-' | '_' | ' '));
    kept.map(|c| c.to_ascii_lowercase())
}

fn iterate_names() -> impl Iterator<Item = (&'static OptionSpec, &'static str)> {
    TABLE
        .iter()
        .flat_map(|spec| spec.names.iter().map(move |name| (spec, *name)))
}

/// Looks up an option. A flag also accepts the prefixes of MySQL's tools.
pub(super) fn find_option(name: &str) -> Option<NamedOption> {
    let (normalized, implicit_unit) = (normalize_name(name), find_implicit_unit(name));
    let prefixes = [
        ("", false),
        ("enable", false),
        ("skip", true),
        ("disable", true),
    ];
    prefixes.into_iter().find_map(|(prefix, negated)| {
        let unprefixed = normalized.strip_prefix(prefix)?;
        let (spec, name) =
            iterate_names().find(|(_, name)| normalize_chars(name).eq(unprefixed.chars()))?;
        (prefix.is_empty() || matches!(spec.kind, Flag(_))).then_some(NamedOption {
            spec,
            name,
            negated,
            implicit_unit,
        })
    })
}

/// Looks up a connection option by a prefix of its name, as MariaDB's tools do.
pub(super) fn find_by_prefix(prefix: &str) -> Option<NamedOption> {
    // Two letters distinguish these names.
    let prefix = Some(normalize_name(prefix)).filter(|prefix| prefix.len() >= 2)?;
    let names = [
        "host", "port", "socket", "protocol", "user", "password", "database",
    ];
    find_option(names.into_iter().find(|name| name.starts_with(&prefix))?)
}

/// Far above the longest name. Bounds the edit distance computation and the error message.
const MAX_NAME_BYTES: usize = 64;

/// The option name closest to `name`, if it is within `max_distance` edits.
pub(super) fn find_nearest(name: &str, max_distance: usize) -> Option<&'static str> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let normalized = normalize_name(name);
    iterate_names()
        .filter(|(spec, _)| !spec.kind.has_no_effect())
        .map(|(_, known)| {
            (
                strsim::osa_distance(&normalized, &normalize_name(known)),
                known,
            )
        })
        .filter(|(distance, _)| *distance <= max_distance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, known)| known)
}

/// The error for a name that is not in the table. `may_quote` is true if its position rules out
/// that it is a fragment of the password.
pub(super) fn make_unknown_error(name: &str, may_quote: bool) -> OptionError {
    let is_name = name.len() <= MAX_NAME_BYTES
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let mut message = String::from("unknown option");
    if may_quote && is_name {
        message += &format!(" \"{name}\"");
    }
    if let Some(known) = find_nearest(name, name.len().div_ceil(4).min(3)) {
        message += &format!("; did you mean {known}?");
    }
    OptionError::new(message)
}
