//! How `host`, `port`, `socket` and `protocol` combine into a list of endpoints.

use std::fmt;
use std::net::Ipv6Addr;

use super::{
    error::{Result, reject},
    table::normalize_name,
};

/// One server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    /// An IPv6 `host` has no brackets.
    Tcp { host: String, port: u16 },
    /// The path of a Unix socket.
    Socket(String),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Socket(path) => f.write_str(path),
        }
    }
}

const LOCALHOST: &str = "localhost";
const DEFAULT_PORT: u16 = 3306;

#[derive(Clone)]
struct Host {
    name: String,
    port: Option<u16>,
}

impl Host {
    fn localhost() -> Self {
        Self {
            name: LOCALHOST.into(),
            port: None,
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let is_ipv6 = |name: &str| name.parse::<Ipv6Addr>().is_ok();
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !is_ipv6(text) && !text.ends_with(']') => (name, Some(port)),
            _ => (text, None),
        };
        let name = match name.strip_prefix('[').and_then(|n| n.strip_suffix(']')) {
            Some(address) if is_ipv6(address) => address,
            None if port.is_none() && is_ipv6(name) => name,
            None if name.chars().all(is_name_char) && name.contains(char::is_alphanumeric) => name,
            _ => {
                return reject(
                    "expected name, name:port or [IPv6]:port, or a comma-separated list",
                );
            }
        };
        let port = match port.map(str::parse) {
            None => None,
            Some(Ok(port @ 1..)) => Some(port),
            Some(_) => return reject("expected a port from 1 to 65535 after the colon"),
        };
        Ok(Self {
            name: name.into(),
            port,
        })
    }

    fn is_localhost(&self) -> bool {
        self.name.eq_ignore_ascii_case(LOCALHOST)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Protocol {
    #[default]
    ByHost,
    Tcp,
    Socket,
}

#[derive(Clone, Default)]
pub(super) struct Address {
    hosts: Vec<Host>,
    /// The port of hosts without an explicit one.
    port: u16,
    pub socket: Option<String>,
    protocol: Protocol,
}

impl Address {
    pub fn set_hosts(&mut self, list: &str) -> Result {
        self.hosts = if list.is_empty() {
            vec![Host::localhost()]
        } else {
            let hosts = list.split(',').map(|host| Host::parse(host.trim()));
            hosts.collect::<Result<_>>()?
        };
        Ok(())
    }

    pub fn set_port(&mut self, port: u16) {
        // As in MySQL's tools, 0 selects the default.
        if port == 0 {
            self.port = DEFAULT_PORT;
            return;
        }
        self.port = port;
        // The later setting overrides the `name:port` of a single host.
        if let [
            Host {
                port: host_port, ..
            },
        ] = &mut self.hosts[..]
        {
            *host_port = host_port.and(Some(port));
        }
    }

    pub fn set_protocol(&mut self, text: &str) -> Result {
        self.protocol = match normalize_name(text).as_str() {
            "" => Protocol::ByHost,
            "tcp" => Protocol::Tcp,
            "socket" | "unix" | "unixsocket" => Protocol::Socket,
            _ => return reject("expected TCP or SOCKET"),
        };
        Ok(())
    }

    pub fn is_localhost(&self) -> bool {
        matches!(&self.hosts[..], [host] if host.is_localhost())
    }

    /// Makes the socket the only endpoint, overriding earlier settings.
    pub fn select_socket(&mut self) {
        self.hosts = vec![Host::localhost()];
        self.protocol = Protocol::ByHost;
    }

    /// As in MySQL's tools, the socket applies to `localhost` only: a `my.cnf` often names both the
    /// local socket and a remote host.
    pub fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let endpoint = |host: &Host| match (&self.socket, self.protocol) {
            (Some(path), Protocol::Socket) if host.is_localhost() => {
                Ok(Endpoint::Socket(path.clone()))
            }
            (_, Protocol::Socket) => {
                reject("protocol=SOCKET needs the socket option, and no host but localhost")
            }
            (Some(path), Protocol::ByHost) if host.is_localhost() && host.port.is_none() => {
                Ok(Endpoint::Socket(path.clone()))
            }
            _ => Ok(Endpoint::Tcp {
                host: host.name.clone(),
                port: host.port.unwrap_or(self.port),
            }),
        };
        self.hosts.iter().map(endpoint).collect()
    }
}
