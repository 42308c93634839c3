//! Terminates TLS in front of the fault proxy, so that its filters can read and modify the traffic.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};
use std::thread;

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, Stream};

use super::Server;

const SEQUENCE_OFFSET: usize = 3;
const TLS_REQUEST_BYTES: usize = 36;
/// The byte offset and mask of CLIENT_SSL in the handshake response.
const TLS_FLAG: (usize, u8) = (5, 0x08);

/// Whether pools require TLS in this run, which ASYNCPOOL_TEST_TLS enables.
pub fn is_tls_enabled() -> bool {
    std::env::var_os("ASYNCPOOL_TEST_TLS").is_some()
}

static CONFIG: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| {
    let tls_directory = Server::shared().directory.join("tls");
    let certificate = CertificateDer::from_pem_file(tls_directory.join("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(tls_directory.join("server.key")).unwrap();
    #[expect(
        deprecated,
        reason = "this builder selects the crypto provider that the driver uses"
    )]
    let builder = ServerConfig::builder().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![certificate], key).unwrap())
});

/// Returns a plaintext stream that is connected to the TLS connection `client`.
pub fn terminate_tls(client: TcpStream) -> TcpStream {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let plain = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _ = (client.set_nodelay(true), plain.set_nodelay(true));
    thread::spawn(move || {
        let close = |outcome: io::Result<()>| {
            let _ = (outcome, client.shutdown(Shutdown::Both));
            let _ = plain.shutdown(Shutdown::Both);
        };
        match forward_login(&client, &plain).map(Mutex::new) {
            Ok(session) => thread::scope(|scope| {
                scope.spawn(|| close(forward_encrypting(&session, &plain, &client)));
                close(forward_decrypting(&session, &client, &plain));
            }),
            Err(error) => close(Err(error)),
        }
    });
    listener.accept().unwrap().0
}

fn read_packet(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    from.read_exact(&mut packet)?;
    let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    packet.resize(4 + length as usize, 0);
    from.read_exact(&mut packet[4..]).map(|()| packet)
}

/// The SSLRequest packet is not forwarded, so the server's sequence numbers are lower by one.
fn forward_login(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<ServerConnection> {
    client.write_all(&read_packet(&mut server)?)?;
    assert_eq!(read_packet(&mut client)?.len(), TLS_REQUEST_BYTES);
    let mut session = ServerConnection::new(CONFIG.clone()).unwrap();
    let mut client = Stream::new(&mut session, &mut client);
    let mut request = read_packet(&mut client)?;
    request[TLS_FLAG.0] &= !TLS_FLAG.1;
    loop {
        if !request.is_empty() {
            request[SEQUENCE_OFFSET] -= 1;
            server.write_all(&request)?;
        }
        let mut reply = read_packet(&mut server)?;
        reply[SEQUENCE_OFFSET] += 1;
        client.write_all(&reply)?;
        request = match reply[4..] {
            [0x00 | 0xff, ..] => return Ok(session),
            // caching_sha2_password has found the password in its cache, and an OK follows.
            [1, 3] => Vec::new(),
            _ => read_packet(&mut client)?,
        };
    }
}

fn forward_encrypting(
    session: &Mutex<ServerConnection>,
    mut from: &TcpStream,
    mut to: &TcpStream,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 15];
    while let count @ 1.. = from.read(&mut buffer)? {
        let (mut session, mut records) = (session.lock(), Vec::new());
        session.writer().write_all(&buffer[..count])?;
        while session.write_tls(&mut records)? > 0 {}
        drop(session);
        to.write_all(&records)?;
    }
    Ok(())
}

fn forward_decrypting(
    session: &Mutex<ServerConnection>,
    mut from: &TcpStream,
    mut to: &TcpStream,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = from.read(&mut buffer)? {
        let (mut session, mut records, mut bytes) = (session.lock(), &buffer[..count], Vec::new());
        while !records.is_empty() {
            session.read_tls(&mut records)?;
            session.process_new_packets().map_err(io::Error::other)?;
            // This always ends with `WouldBlock`.
            let _ = session.reader().read_to_end(&mut bytes);
        }
        drop(session);
        to.write_all(&bytes)?;
    }
    Ok(())
}
