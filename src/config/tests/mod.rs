mod clients;
mod docs;
mod files;
mod properties;
mod settings;
mod strings;
mod tls;

use std::fs;

use super::{Config, Endpoint, OptionError, Options};

type BuildResult = Result<Config, OptionError>;

fn parse(text: &str) -> BuildResult {
    let mut options = Options::default();
    options.parse(text)?;
    options.build()
}

/// The options of a URL that has only a user and this query.
fn parse_query(query: &str) -> BuildResult {
    parse(&format!("mysql://game@?{query}"))
}

fn parse_file(content: impl AsRef<[u8]>) -> BuildResult {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("my.cnf");
    fs::write(&path, content).unwrap();
    // The temporary path would make the result differ from that of an equivalent string.
    parse(path.to_str().unwrap()).map(|config| Config {
        password_source: None,
        ..config
    })
}

fn create_tcp_endpoint(host: &str, port: u16) -> Endpoint {
    let host = host.into();
    Endpoint::Tcp { host, port }
}

fn create_socket_endpoint(path: &str) -> Endpoint {
    Endpoint::Socket(path.into())
}

#[track_caller]
fn assert_rejected<T>(result: Result<T, OptionError>, expected: &str) {
    let Err(error) = result else {
        panic!("accepted, but expected: {expected}");
    };
    assert!(
        error.to_string().contains(expected),
        "{error}\ndoes not contain: {expected}"
    );
}
