//! Temporary servers, controlled through `scripts/server.sh`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use mysql::{Conn, OptsBuilder, consts::CapabilityFlags};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server.sh");

const PROXY_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/proxy.sh");

/// A proxy of `scripts/proxy.sh`.
pub struct ExternalProxy {
    pub port: u16,
    directory: TempDir,
}

impl ExternalProxy {
    pub fn start(kind: &str, server: &Server) -> Self {
        let directory = TempDir::with_prefix("asyncpool.").unwrap();
        let mut command = Command::new(PROXY_SCRIPT);
        command.arg("start").arg(directory.path()).arg(kind);
        let output = command.arg(&server.directory).output().unwrap();
        let port = String::from_utf8_lossy(&output.stdout).trim().parse();
        let port = port.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        Self { port, directory }
    }
}

impl Drop for ExternalProxy {
    fn drop(&mut self) {
        let mut command = Command::new(PROXY_SCRIPT);
        command
            .arg("stop")
            .arg(self.directory.path())
            .status()
            .unwrap();
    }
}

pub struct Server {
    /// The port for pools, which is the proxy's if the tests run through one.
    pub port: u16,
    pub direct_port: u16,
    pub user: String,
    pub password: String,
    pub is_mysql: bool,
    pub is_mysql_5: bool,
    pub directory: PathBuf,
    /// Set if the test started this server, which is then removed on drop.
    owned_directory: Option<TempDir>,
}

impl Server {
    /// Returns the server of `scripts/with-server.sh`. Tests share it and must not reconfigure it.
    pub fn shared() -> Arc<Self> {
        let directory = std::env::var("ASYNCPOOL_TEST_DIR")
            .expect("ASYNCPOOL_TEST_DIR is not set; run these tests with make test-faults");
        Self::from_directory(directory.into(), None)
    }

    /// Starts a server for one test, which may stop or reconfigure it.
    pub fn start(arguments: &[&str]) -> Arc<Self> {
        Self::start_with_options(&[], arguments)
    }

    /// For a feature that only MariaDB has, whatever flavor the other tests use.
    pub fn start_mariadb(arguments: &[&str]) -> Arc<Self> {
        Self::start_with_options(&["--flavor", "mariadb", "--proxy", "none"], arguments)
    }

    /// `flavor` is one of `scripts/server.sh`, such as `mysql-9.7`.
    pub fn start_flavor(flavor: &str, arguments: &[&str]) -> Arc<Self> {
        Self::start_with_options(&["--flavor", flavor], arguments)
    }

    /// `script_options` are those of `server.sh start`.
    pub fn start_with_options(script_options: &[&str], arguments: &[&str]) -> Arc<Self> {
        let directory = TempDir::with_prefix("asyncpool.").unwrap();
        // Flushing to disk protects only against an operating system crash, which no test causes.
        let fast_options = [
            "--",
            "--performance-schema=OFF",
            "--innodb-flush-log-at-trx-commit=2",
            "--sync-binlog=0",
        ];
        run_script(
            "start",
            directory.path(),
            &[script_options, &fast_options, arguments].concat(),
        );
        Self::from_directory(directory.path().into(), Some(directory))
    }

    fn from_directory(directory: PathBuf, owned_directory: Option<TempDir>) -> Arc<Self> {
        let text = std::fs::read_to_string(directory.join("env")).unwrap();
        let variables: HashMap<_, _> = text.lines().filter_map(|l| l.split_once('=')).collect();
        Arc::new(Self {
            port: variables["ASYNCPOOL_TEST_PORT"].parse().unwrap(),
            direct_port: variables["ASYNCPOOL_TEST_SERVER_PORT"].parse().unwrap(),
            user: variables["ASYNCPOOL_TEST_USER"].into(),
            password: variables["ASYNCPOOL_TEST_PASSWORD"].into(),
            is_mysql: variables["ASYNCPOOL_TEST_FLAVOR"] == "mysql",
            is_mysql_5: variables["ASYNCPOOL_TEST_VERSION"] == "5.7",
            directory,
            owned_directory,
        })
    }

    pub fn connect(&self, database: Option<&str>) -> Conn {
        self.connect_with_capabilities(database, CapabilityFlags::empty())
    }

    pub fn connect_with_capabilities(
        &self,
        database: Option<&str>,
        capabilities: CapabilityFlags,
    ) -> Conn {
        let options = OptsBuilder::new()
            .ip_or_hostname(Some("127.0.0.1"))
            .tcp_port(self.direct_port)
            .prefer_socket(false)
            .user(Some(&self.user))
            .pass(Some(&self.password))
            .additional_capabilities(capabilities)
            .db_name(database);
        let mut connection = Conn::new(options).unwrap();
        if !self.is_mysql {
            // Otherwise a Galera node may reply before it has applied another node's commit.
            super::execute(&mut connection, "SET wsrep_sync_wait = 1");
        }
        connection
    }

    pub fn stop(&self) {
        self.run_action("stop");
    }

    /// Terminates the server with SIGKILL.
    pub fn kill(&self) {
        self.run_action("kill");
    }

    pub fn restart(&self) {
        self.run_action("restart");
    }

    /// Restarts the server with additional `arguments`.
    pub fn restart_with(&self, arguments: &[&str]) {
        self.stop();
        run_script("restart", &self.directory, arguments);
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(self.directory.join("error.log")).unwrap()
    }

    fn run_action(&self, action: &str) {
        assert!(
            self.owned_directory.is_some(),
            "the shared server must not be stopped or restarted"
        );
        run_script(action, &self.directory, &[]);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.owned_directory.is_some() {
            self.run_action("remove");
        }
    }
}

fn run_script(action: &str, directory: &Path, arguments: &[&str]) {
    let mut command = Command::new(SCRIPT);
    let output = command
        .arg(action)
        .arg(directory)
        .args(arguments)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "server.sh {action}: {stderr}");
}
