//! Logs in to one endpoint with the `mysql` crate, the driver, and takes over its stream.

use std::{
    any::Any,
    io,
    net::{IpAddr, TcpStream, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use driver_stream::{LoginFilter, Packet};
use mysql::{Conn, DriverError, OptsBuilder, SslOpts, consts::CapabilityFlags};
use rustls::{ClientConnection, StreamOwned};

use super::{
    Credentials, PipelineMode, Stream,
    auth::{AuthExchange, AuthSettings, Route, Transport, get_rsa_key_bytes},
    commands::CommandChannel,
    socket::SocketStream,
    tls::{self, TlsStream, Verifier},
};
use crate::{
    config::{Config, Endpoint, SslMode},
    error::{Error, ErrorKind, Result, client_errno},
    job::MAX_PACKET,
    os::{Socket, memory::can_allocate},
    server_error::{ACCESS_DENIED, is_login_denied},
};

type DriverTlsStream = Box<StreamOwned<ClientConnection, TcpStream>>;

/// The driver allocates two buffers of 4 MiB for each login, and aborts if that fails. The third
/// size covers the session's other buffers.
const LOGIN_BUFFER_SIZES: [usize; 3] = [4 << 20, 4 << 20, 1 << 20];
/// Detects a dead peer after about 30 s; the kernel's default is two hours.
const KEEPALIVE_IDLE_MS: u32 = 15_000;
#[cfg(any(target_os = "linux", target_os = "macos"))]
const KEEPALIVE_PROBE_COUNT: u32 = 3;
#[cfg(any(target_os = "linux", target_os = "macos"))]
const KEEPALIVE_PROBE_INTERVAL_SECONDS: u32 = 5;

/// An authenticated connection on which no command has been sent.
pub struct LoginStream {
    pub socket: Arc<Socket>,
    tls_session: Option<ClientConnection>,
    /// Why `PREFERRED` did not use the TLS that the server offers.
    pub tls_failure: Option<String>,
}

impl LoginStream {
    /// Fails unless the driver handed over a stream that is encrypted if and only if `uses_tls`,
    /// as with a driver version that bypasses `driver_stream`.
    fn from_driver_stream(stream: Option<Box<dyn Any>>, uses_tls: bool) -> io::Result<Self> {
        let make_error =
            || io::Error::other("the mysql crate did not hand over a supported stream");
        let stream = stream.ok_or_else(make_error)?;
        let (socket, tls_session) = if uses_tls {
            let stream = stream
                .downcast::<DriverTlsStream>()
                .map_err(|_| make_error())?;
            let (session, stream) = stream.into_parts();
            (Socket::from_tcp(stream)?, Some(session))
        } else {
            match stream.downcast::<TcpStream>() {
                Ok(stream) => (Socket::from_tcp(*stream)?, None),
                Err(stream) => (Socket::from_local(stream).ok_or_else(make_error)??, None),
            }
        };
        Ok(Self {
            socket: Arc::new(socket),
            tls_session,
            tls_failure: None,
        })
    }

    pub(super) fn into_stream(self) -> Box<dyn Stream> {
        let stream = SocketStream::new(self.socket);
        match self.tls_session {
            Some(session) => Box::new(TlsStream::new(session, stream)),
            None => Box::new(stream),
        }
    }

    /// Sends COM_QUIT without blocking.
    pub fn close(self) {
        drop(CommandChannel::new(
            self.into_stream(),
            PipelineMode::OneAtATime,
        ));
    }
}

/// Whether a login failed without a reply from the server.
pub fn is_unreachable(error: &Error) -> bool {
    use client_errno::{CONNECTION_LOST, HOST_REFUSED, SOCKET_REFUSED};
    matches!(
        error.errno(),
        HOST_REFUSED | SOCKET_REFUSED | CONNECTION_LOST
    )
}

/// Fails if a certificate or key that `config` names is unreadable or invalid.
pub fn check_tls_files(config: &Config) -> Result<()> {
    if config.tls.mode != Some(SslMode::Disabled) {
        tls::check_files(&config.tls)?;
    }
    read_public_key(config).map(drop)
}

fn read_public_key(config: &Config) -> Result<Option<Vec<u8>>> {
    let Some(path) = &config.server_public_key_path else {
        return Ok(None);
    };
    let cause = match std::fs::read(path) {
        Ok(pem) if get_rsa_key_bytes(&pem).is_some() => return Ok(Some(pem)),
        Ok(_) => "expected an RSA public key in PEM".into(),
        Err(error) => error.to_string(),
    };
    let message = format!(
        "cannot read server_public_key_path {}: {cause}",
        path.display()
    );
    Err(Error::new(ErrorKind::Option, message))
}

/// Blocks, also in name resolution, cannot be interrupted, and can raise SIGPIPE: call it on a
/// thread from [`crate::os::spawn`].
pub fn log_in(
    config: &Config,
    credentials: &Credentials,
    endpoint: &Endpoint,
) -> Result<LoginStream> {
    let log_in_with_current_password = || {
        let password = credentials.get_password(config.connect_timeout)?;
        match log_in_to_endpoint(config, &password, endpoint) {
            Err(error) if is_login_denied(&error) => match credentials.reload_password(&password) {
                Ok(Some(password)) => log_in_to_endpoint(config, &password, endpoint),
                Ok(None) => Err(error),
                Err(file_error) => Err(error.with_context(error.kind(), file_error.message())),
            },
            result => result,
        }
    };
    log_in_with_current_password().map_err(|error| {
        error.with_context(
            ErrorKind::Connection,
            &format!("cannot connect to {endpoint}"),
        )
    })
}

fn log_in_to_endpoint(config: &Config, password: &str, endpoint: &Endpoint) -> Result<LoginStream> {
    if !can_allocate(LOGIN_BUFFER_SIZES) {
        return Err(Error::new(
            ErrorKind::Connection,
            "not enough memory for a login",
        ));
    }
    let builder = build_options(config).pass(Some(password).filter(|text| !text.is_empty()));
    let run_login = |builder, ssl_mode| {
        Login {
            config,
            password,
            endpoint,
            builder,
            ssl_mode,
            resumed_switch_index: None,
        }
        .run()
    };
    let (host, port) = match endpoint {
        Endpoint::Socket(path) => return run_login(builder.socket(Some(path)), SslMode::Disabled),
        Endpoint::Tcp { host, port } => (host.as_str(), *port),
    };
    let make_unknown_host_error = |cause: &dyn ToString| {
        Error::with_errno(
            ErrorKind::Connection,
            client_errno::UNKNOWN_HOST,
            cause.to_string(),
        )
    };
    let addresses = (host, port)
        .to_socket_addrs()
        .map_err(|error| make_unknown_host_error(&error))?;
    let mut last_error = make_unknown_host_error(&"the host name resolves to no address");
    // The driver would try only the first address.
    for address in addresses {
        let ip = address.ip().to_canonical();
        let default_mode = match ip.is_loopback() && !config.allows_cleartext {
            true => SslMode::Disabled,
            false => SslMode::Preferred,
        };
        let target = match ip {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        let builder = builder.clone().ip_or_hostname(Some(target)).tcp_port(port);
        match run_login(builder, config.tls.mode.unwrap_or(default_mode)) {
            Err(error) if is_unreachable(&error) => last_error = error,
            result => return result,
        }
    }
    Err(last_error)
}

fn build_options(config: &Config) -> OptsBuilder {
    // With EOF packets, MySQL Router loses the end of the reply to a CALL with OUT parameters.
    let mut capabilities =
        CapabilityFlags::CLIENT_SESSION_TRACK | CapabilityFlags::CLIENT_DEPRECATE_EOF;
    capabilities.set(CapabilityFlags::CLIENT_FOUND_ROWS, config.found_rows);
    let builder = OptsBuilder::new()
        .user(Some(&config.user))
        .db_name(config.database.as_ref())
        .enable_cleartext_plugin(config.allows_cleartext)
        .server_key_path(config.server_public_key_path.clone())
        // Through a tunnel, the socket that the server names may belong to another server.
        .prefer_socket(false)
        // Otherwise the driver queries the limit, and trusts the column count of the reply.
        .max_allowed_packet(Some(MAX_PACKET))
        .additional_capabilities(capabilities)
        .tcp_connect_timeout(Some(config.connect_timeout.max(Duration::from_millis(1))))
        .read_timeout(Some(config.connect_timeout))
        .write_timeout(Some(config.connect_timeout))
        .tcp_keepalive_time_ms(Some(KEEPALIVE_IDLE_MS));
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    let builder = builder
        .tcp_keepalive_probe_count(Some(KEEPALIVE_PROBE_COUNT))
        .tcp_keepalive_probe_interval_secs(Some(KEEPALIVE_PROBE_INTERVAL_SECONDS));
    builder
}

/// Replaces the driver's TLS session, and passes its packets to an [`AuthExchange`].
struct Filter {
    exchange: AuthExchange,
    /// Taken when the driver starts TLS. The driver's own session trusts every public authority.
    tls_session: Option<ClientConnection>,
    verifier: Option<Arc<Verifier>>,
    driver_packet_count: usize,
    failure: Option<Error>,
}

impl LoginFilter for Filter {
    fn configure_stream(&mut self, stream: &mut dyn Any) {
        if let Some(stream) = stream.downcast_mut::<DriverTlsStream>()
            && let Some(session) = self.tls_session.take()
        {
            stream.conn = session;
        }
    }

    fn filter_packet(&mut self, packet: Packet) -> io::Result<Packet> {
        let route = match packet {
            // Only the SSLRequest, which contains no credentials, may precede the replacement.
            Packet::ToServer(_) if self.tls_session.is_some() && self.driver_packet_count > 0 => {
                return Err(io::Error::other(
                    "the mysql crate did not use the configured TLS session",
                ));
            }
            Packet::ToServer(payload) => {
                self.driver_packet_count += 1;
                self.exchange.filter_driver_packet(payload)
            }
            Packet::ToDriver(payload) => {
                let fingerprint = self
                    .verifier
                    .as_ref()
                    .and_then(|v| v.get_unproven_fingerprint());
                self.exchange.unproven_fingerprint = fingerprint.map(Vec::from);
                self.exchange.filter_server_packet(payload)
            }
        };
        match route.map_err(|error| self.failure = Some(error)) {
            Ok(Route::ToDriver(payload)) => Ok(Packet::ToDriver(payload)),
            Ok(Route::ToServer(payload)) => Ok(Packet::ToServer(payload)),
            Err(()) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

/// A login to one address.
struct Login<'a> {
    config: &'a Config,
    password: &'a str,
    endpoint: &'a Endpoint,
    builder: OptsBuilder,
    ssl_mode: SslMode,
    /// See [`AuthSettings::resumed_switch_index`].
    resumed_switch_index: Option<usize>,
}

impl Login<'_> {
    fn create_filter(&self) -> Result<Filter> {
        let (transport, tls) = match self.endpoint {
            Endpoint::Socket(_) => (Transport::Socket, None),
            Endpoint::Tcp { .. } if self.ssl_mode == SslMode::Disabled => (Transport::Tcp, None),
            Endpoint::Tcp { host, .. } => (
                Transport::Tls,
                Some(tls::create_session(&self.config.tls, self.ssl_mode, host)?),
            ),
        };
        let (tls_session, verifier) = tls.unzip();
        Ok(Filter {
            exchange: AuthExchange::new(AuthSettings {
                password: self.password.into(),
                transport,
                allows_cleartext: self.config.allows_cleartext,
                public_key: read_public_key(self.config)?,
                resumed_switch_index: self.resumed_switch_index,
            }),
            tls_session,
            verifier,
            driver_packet_count: 0,
            failure: None,
        })
    }

    /// Connects again to fall back from TLS, and for each further plugin of the account.
    fn run(self) -> Result<LoginStream> {
        let uses_tls = self.ssl_mode != SslMode::Disabled;
        let options = self
            .builder
            .clone()
            .ssl_opts(uses_tls.then(SslOpts::default));
        let (result, filter) =
            driver_stream::capture_stream(self.create_filter()?, || Conn::new(options));
        let error = match result
            .and_then(|stream| Ok(LoginStream::from_driver_stream(stream, uses_tls)?))
        {
            Ok(login) => return Ok(login),
            Err(error) => error,
        };
        if let Some(error) = filter.failure {
            return Err(error);
        }
        // The user has chosen these, so a failure to negotiate them is a configuration error.
        let tls = &self.config.tls;
        let has_tls_settings = tls.cipher_suites.is_some() || tls.certificate_file.is_some();
        let tls_failure = find_tls_error(&error)
            .filter(|error| tls::is_negotiation_failure(error) && !has_tls_settings)
            .map(tls::describe_error);
        let is_tls_unsupported = matches!(
            error,
            mysql::Error::DriverError(DriverError::TlsNotSupported)
        );
        if self.ssl_mode == SslMode::Preferred && (is_tls_unsupported || tls_failure.is_some()) {
            let login = Self {
                ssl_mode: SslMode::Disabled,
                ..self
            }
            .run()?;
            return Ok(LoginStream {
                tls_failure,
                ..login
            });
        }
        let error = map_driver_error(error, self.config, self.endpoint);
        match filter.exchange.next_switch_index {
            // Under TLS, MariaDB can drop the connection after a failed PARSEC signature.
            resumed_switch_index @ Some(_)
                if matches!(error.errno(), ACCESS_DENIED | client_errno::CONNECTION_LOST) =>
            {
                Self {
                    resumed_switch_index,
                    ..self
                }
                .run()
            }
            _ => Err(filter.exchange.explain_failure(error)),
        }
    }
}

fn find_io_error(error: &mysql::Error) -> Option<&io::Error> {
    match error {
        mysql::Error::IoError(error) => Some(error),
        mysql::Error::CodecError(error) => std::error::Error::source(error)?.downcast_ref(),
        _ => None,
    }
}

fn find_tls_error(error: &mysql::Error) -> Option<&rustls::Error> {
    find_io_error(error)?.get_ref()?.downcast_ref()
}

fn map_driver_error(error: mysql::Error, config: &Config, endpoint: &Endpoint) -> Error {
    use client_errno::{CONNECTION_LOST, TLS};
    use io::ErrorKind::{TimedOut, UnexpectedEof, WouldBlock};
    use mysql::Error::{DriverError as Driver, MySqlError};
    let timeout = config.connect_timeout;
    let unreachable_errno = match endpoint {
        Endpoint::Socket(_) => client_errno::SOCKET_REFUSED,
        Endpoint::Tcp { .. } => client_errno::HOST_REFUSED,
    };
    let (errno, message) = match &error {
        MySqlError(error) => return Error::from_server(error.code, &error.state, &error.message),
        Driver(DriverError::CouldNotConnect(Some((_, cause, _)))) => {
            (unreachable_errno, cause.clone())
        }
        Driver(DriverError::ConnectTimeout | DriverError::CouldNotConnect(None)) => (
            unreachable_errno,
            format!("no response within connect_timeout ({timeout:?})"),
        ),
        Driver(DriverError::TlsNotSupported) => (
            TLS,
            "ssl_mode requires TLS, but the server does not support it".into(),
        ),
        _ if let Some(error) = find_tls_error(&error) => (TLS, tls::describe_error(error)),
        _ if let Some(error) = find_io_error(&error) => match error.kind() {
            WouldBlock | TimedOut => (
                CONNECTION_LOST,
                format!("the handshake exceeded connect_timeout ({timeout:?})"),
            ),
            UnexpectedEof => (
                CONNECTION_LOST,
                "the server closed the connection during the handshake".into(),
            ),
            _ => (CONNECTION_LOST, format!("the handshake failed: {error}")),
        },
        error => (CONNECTION_LOST, format!("the handshake failed: {error}")),
    };
    Error::with_errno(ErrorKind::Connection, errno, message)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use driver_stream::capture_stream;

    use super::*;
    use crate::config::Options;

    fn create_filter(ssl_mode: SslMode) -> Filter {
        let mut options = Options::default();
        options.parse("mysql://game@localhost").unwrap();
        let config = &options.build().unwrap();
        let (endpoint, builder) = (&config.endpoints[0], OptsBuilder::new());
        let login = Login {
            config,
            password: "",
            endpoint,
            builder,
            ssl_mode,
            resumed_switch_index: None,
        };
        login.create_filter().unwrap()
    }

    #[test]
    fn login_fails_if_the_driver_bypasses_the_stream_replacement() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = || TcpStream::connect(listener.local_addr().unwrap());
        let connect_wrapped = || connect().map(driver_stream::BufStream::new);
        let take_over = |(stream, _): (io::Result<_>, Filter), uses_tls| {
            LoginStream::from_driver_stream(stream.unwrap(), uses_tls).is_ok()
        };
        let create_filter = || create_filter(SslMode::Disabled);
        assert!(take_over(
            capture_stream(create_filter(), connect_wrapped),
            false
        ));
        assert!(!take_over(
            capture_stream(create_filter(), connect_wrapped),
            true
        ));
        assert!(!take_over(capture_stream(create_filter(), connect), false));
    }

    #[test]
    fn credentials_are_not_sent_if_the_tls_session_was_not_replaced() {
        let mut filter = create_filter(SslMode::VerifyIdentity);
        filter.configure_stream(&mut "a stream of an unknown type");
        assert!(
            filter
                .filter_packet(Packet::ToServer(b"SSLRequest".into()))
                .is_ok()
        );
        assert!(
            filter
                .filter_packet(Packet::ToServer(b"credentials".into()))
                .is_err()
        );
    }
}
