//! A database for one test. It opens pools, and queries the stored data through the `mysql` crate.

use std::path::PathBuf;
use std::sync::Arc;

use mysql::Conn;
use mysql::prelude::{FromRow, Queryable};

use super::{FaultProxy, PipelineMode, Pool, Server, tls::is_tls_enabled, wait_until};

#[derive(Clone)]
pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
    pub mode: PipelineMode,
    user: String,
}

impl Database {
    /// Creates a database on the shared server.
    pub fn new(mode: PipelineMode, schema: &str) -> Self {
        Self::create_on(Server::shared(), mode, schema)
    }

    pub fn create_on(server: Arc<Server>, mode: PipelineMode, schema: &str) -> Self {
        let database = Self {
            name: format!("test{:x}", fastrand::u64(..)),
            user: server.user.clone(),
            server,
            mode,
        };
        database.create(schema);
        database
    }

    /// Returns the database of the same name on `server`, without creating it.
    pub fn with_server(&self, server: &Arc<Server>) -> Self {
        Self {
            server: server.clone(),
            ..self.clone()
        }
    }

    pub fn create(&self, schema: &str) {
        let name = &self.name;
        let sql = format!("CREATE DATABASE {name} CHARACTER SET utf8mb4; USE {name}; {schema}");
        execute(&mut self.server.connect(None), &sql);
    }

    /// Makes pools that are opened later log in with only `privileges` on this database.
    pub fn restrict_privileges(&mut self, privileges: &str) {
        let (name, password) = (&self.name, &self.server.password);
        self.execute(&format!(
            "CREATE USER {name} IDENTIFIED BY '{password}'; GRANT {privileges} ON {name}.* TO {name}"
        ));
        self.user = self.name.clone();
    }

    pub fn get_journal_directory(&self) -> PathBuf {
        self.server.directory.join("journals").join(&self.name)
    }

    pub fn list_journals(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.get_journal_directory()).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// `options` is a URL query string, such as `workers=2&marker=off`.
    pub fn format_url(&self, ports: &[u16], options: &str) -> String {
        let hosts: Vec<_> = ports
            .iter()
            .map(|port| format!("127.0.0.1:{port}"))
            .collect();
        let pipeline = self.mode == PipelineMode::Pipelined;
        let tls = if is_tls_enabled() {
            "ssl_mode=REQUIRED&"
        } else {
            ""
        };
        let url = format!(
            "mysql://{}:{}@{}/{}?pipeline={pipeline}&journal={}&{tls}{options}",
            self.user,
            self.server.password,
            hosts.join(","),
            self.name,
            self.get_journal_directory().display(),
        );
        url.trim_end_matches('&').into()
    }

    pub fn open_pool(&self, options: &str) -> Pool {
        self.open_pool_at(&[self.server.port], options)
    }

    #[track_caller]
    pub fn open_pool_at(&self, ports: &[u16], options: &str) -> Pool {
        Pool::open(&self.format_url(ports, options)).unwrap()
    }

    /// Opens a pool whose connections all go through a new [`FaultProxy`].
    pub fn open_proxied_pool(&self, options: &str) -> (FaultProxy, Pool) {
        let proxy = match options.contains("ssl_mode") {
            true => FaultProxy::start_passthrough(self.server.port),
            false => FaultProxy::start(self.server.port),
        };
        let pool = self.open_pool_at(&[proxy.port], options);
        (proxy, pool)
    }

    pub fn connect(&self) -> Conn {
        self.server.connect(Some(&self.name))
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        execute(&mut self.connect(), sql);
    }

    /// Runs `sql` in a transaction, which holds its locks until the connection is dropped.
    pub fn acquire_lock(&self, sql: &str) -> Conn {
        let mut connection = self.connect();
        execute(&mut connection, &format!("BEGIN; {sql}"));
        // The server replies before it removes a statement from the process list, where a test
        // could mistake this statement for the pool's.
        connection.ping().unwrap();
        connection
    }

    #[track_caller]
    pub fn query_rows<T: FromRow>(&self, sql: &str) -> Vec<T> {
        self.connect().query(sql).unwrap()
    }

    #[track_caller]
    pub fn query_value<T: FromRow>(&self, sql: &str) -> T {
        self.query_rows(sql)
            .pop()
            .expect("the query returned no row")
    }

    /// `table_expression` is a table name with an optional WHERE clause.
    #[track_caller]
    pub fn count_rows(&self, table_expression: &str) -> usize {
        self.query_value(&format!("SELECT COUNT(*) FROM {table_expression}"))
    }

    pub fn get_server_status(&self, name: &str) -> String {
        let (_, value): (String, String) =
            self.query_value(&format!("SHOW GLOBAL STATUS LIKE '{name}'"));
        value
    }

    /// Returns the ids of the sessions on this database whose statement is LIKE `pattern`.
    pub fn find_sessions(&self, pattern: &str) -> Vec<u64> {
        self.server
            .connect(None)
            .query(format!(
                "SELECT id FROM information_schema.processlist
             WHERE db = '{}' AND IFNULL(info, '') LIKE '{pattern}'",
                self.name
            ))
            .unwrap()
    }

    #[track_caller]
    pub fn wait_for_statement(&self, pattern: &str) -> u64 {
        let mut session_id = None;
        wait_until(&format!("the server runs {pattern}"), || {
            session_id = self.find_sessions(pattern).pop();
            session_id.is_some()
        });
        session_id.unwrap()
    }

    /// Kills every session on this database, and waits until they have ended.
    pub fn kill_sessions(&self) {
        let session_ids = self.find_sessions("%");
        let mut connection = self.server.connect(None);
        for id in &session_ids {
            // The session may have ended already.
            let _ = connection.query_drop(format!("KILL {id}"));
        }
        wait_until("the killed sessions have ended", || {
            !self
                .find_sessions("%")
                .iter()
                .any(|id| session_ids.contains(id))
        });
    }
}

/// Executes one or more statements. Unlike `query_drop`, it checks each of them for an error.
#[track_caller]
pub fn execute(connection: &mut Conn, sql: &str) {
    let mut result = connection.query_iter(sql).expect(sql);
    while let Some(set) = result.iter() {
        for row in set {
            row.expect(sql);
        }
    }
}
