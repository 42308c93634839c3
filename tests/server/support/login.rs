//! Logins with explicit options, certificates for them, and a mock of an untrusted server.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{ApiError, Pool, Server, execute, mock::encode_packet, sql};

pub const TLS_ERRNO: u32 = 2026;
pub const PLUGIN_ERRNO: u32 = 2059;
pub const ACCESS_DENIED_ERRNO: u32 = 1045;

/// Opens a pool of one connection as the server's test account. `options` can override each part.
pub fn log_in(server: &Server, options: &str) -> Result<Pool, ApiError> {
    Pool::open(&format!(
        "mysql://{}:{}@?host=127.0.0.1&port={}&journal=off&marker=off&initial_connections=0&{options}",
        server.user, server.password, server.port
    ))
}

/// Returns the value of a session status variable, such as `Ssl_cipher`.
#[track_caller]
pub fn get_session_status(pool: Result<Pool, ApiError>, name: &str) -> String {
    let outcome = pool
        .unwrap()
        .run(sql!(format!("SHOW SESSION STATUS LIKE '{name}'")));
    String::from_utf8(outcome.expect_ok().sets[0].rows[0][1].clone().unwrap()).unwrap()
}

#[track_caller]
pub fn expect_encrypted(pool: Result<Pool, ApiError>) {
    assert_ne!(get_session_status(pool, "Ssl_cipher"), "");
}

#[track_caller]
pub fn expect_login_error(pool: Result<Pool, ApiError>, errno: u32, expected_text: &str) {
    let error = pool.err().expect("the login succeeded");
    assert!(
        error.errno == errno && error.message.contains(expected_text),
        "{error:?}"
    );
    assert!(!error.message.contains("panic"), "{error:?}");
}

/// Creates an account with a random name, and returns that. `clause` follows the name.
pub fn create_user(server: &Server, clause: &str) -> String {
    let name = format!("user{:x}", fastrand::u64(..));
    execute(
        &mut server.connect(None),
        &format!("CREATE USER {name} {clause}"),
    );
    name
}

/// Runs `openssl` in `directory`, and returns its output. `arguments` are separated by spaces.
#[track_caller]
pub fn run_openssl(directory: &Path, arguments: &str) -> String {
    let mut command = Command::new("openssl");
    let output = command
        .current_dir(directory)
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Writes `name.pem` and `name.key`: an X.509 v3 certificate, by default a self-signed authority.
pub fn create_certificate(directory: &Path, name: &str, arguments: &str) {
    let files = format!("-keyout {name}.key -out {name}.pem");
    run_openssl(
        directory,
        &format!("req -x509 {NEW_KEY} {files} {arguments}"),
    );
}

/// A mock server with any certificate. It requests `plugin`, and accepts any response.
pub struct UntrustedServer<'a> {
    pub certificate: &'a Path,
    /// It need not belong to the certificate.
    pub key: &'a Path,
    pub plugin: &'a str,
}

fn read_payload(stream: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut payload = vec![0; usize::from(u16::from_le_bytes([header[0], header[1]]))];
    stream
        .read_exact(&mut payload)
        .map(|()| (header[3], payload))
}

impl UntrustedServer<'_> {
    pub const PASSWORD: &'static str = "correct-horse";
    /// Recorded if the pool sends a command after the login.
    pub const COMMAND_MARKER: &'static str = "<command>";

    /// Returns the pool's error, and all that the server received inside TLS.
    pub fn receive_login(&self, options: &str) -> (ApiError, Vec<u8>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!(
            "mysql://game:{}@{address}?journal=off&pipeline=off&{options}",
            Self::PASSWORD
        );
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let mut received = Vec::new();
                let _ = self.serve(&listener, &mut received);
                received
            });
            let error = Pool::open(&url)
                .err()
                .expect("the mock executes no statement");
            // Ends the server's wait if the pool never connected.
            drop(std::net::TcpStream::connect(address));
            (error, server.join().unwrap())
        })
    }

    fn serve(&self, listener: &TcpListener, received: &mut Vec<u8>) -> io::Result<()> {
        const GREETING: &[u8] = b"\x0a11.8.0-MariaDB\0\x01\0\0\0abcdefgh\0\xfe\xff\x2d\x02\0\
            \xbf\x01\x15\0\0\0\0\0\0\0\0\0\0abcdefghijkl\0mysql_native_password\0";
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        socket.write_all(&encode_packet(0, GREETING))?;
        read_payload(&mut socket)?;
        let mut stream = StreamOwned::new(self.create_session(), socket);
        let switch = [b"\xfe", self.plugin.as_bytes(), b"\0", &[b'n'; 32]].concat();
        let full_authentication = (self.plugin == "caching_sha2_password").then_some(&[1, 4][..]);
        let ok: &[u8] = &[0, 0, 0, 2, 0, 0, 0];
        for reply in [Some(&switch[..]), full_authentication, Some(ok)]
            .into_iter()
            .flatten()
        {
            let (sequence, payload) = read_payload(&mut stream)?;
            received.extend(payload);
            stream.write_all(&encode_packet(sequence + 1, reply))?;
        }
        read_payload(&mut stream)?;
        received.extend(Self::COMMAND_MARKER.bytes());
        Ok(())
    }

    fn create_session(&self) -> ServerConnection {
        #[expect(
            deprecated,
            reason = "this builder selects the crypto provider that the pool uses"
        )]
        let builder = ServerConfig::builder().with_no_client_auth();
        let key = PrivateKeyDer::from_pem_file(self.key).unwrap();
        let key = builder
            .crypto_provider()
            .key_provider
            .load_private_key(key)
            .unwrap();
        let chain = vec![CertificateDer::from_pem_file(self.certificate).unwrap()];
        let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        ServerConnection::new(Arc::new(builder.with_cert_resolver(resolver))).unwrap()
    }
}
