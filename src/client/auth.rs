//! Supervises the driver's authentication exchange, packet by packet and without I/O.
//!
//! The driver computes every response. This filter decides which requests of the server it may
//! answer, rejects those on which it would panic, and rewrites those that it would misread.

use mysql_common::{
    constants::CapabilityFlags,
    crypto::{der::pem_to_der, rsa::PublicKey},
    io::ParseBuf,
    packets::{CommonOkPacket, HandshakePacket, OkPacketDeserializer},
};

use super::password_proof::{PasswordHash, is_proof_valid};
use crate::{
    error::{Error, ErrorKind, Result, client_errno},
    server_error::ACCESS_DENIED,
};

const OK: u8 = 0x00;
const MORE_DATA: u8 = 0x01;
const SWITCH_PLUGIN: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// The statuses of `caching_sha2_password`.
const FAST_AUTHENTICATION: u8 = 3;
const FULL_AUTHENTICATION: u8 = 4;

const NONCE_BYTES: usize = 20;
const SIGNATURE_NONCE_BYTES: usize = 32;
/// Far above the longest exchange. Bounds a server that never concludes.
const MAX_SERVER_PACKETS: usize = 32;
/// Fits a 16,384-bit RSA key. The driver would compute for hours with a much longer one.
const MAX_PUBLIC_KEY_BYTES: usize = 4 << 10;
/// OAEP padding with SHA-1, and the password's terminator.
const RSA_OVERHEAD_BYTES: usize = 43;
/// PARSEC hashes the password `1024 << exponent` times, which no timeout interrupts.
const MAX_PARSEC_EXPONENT: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    NativePassword,
    CachingSha2,
    Sha256,
    Ed25519,
    Parsec,
    ClearPassword,
}

/// By the name of the client-side plugin.
const PLUGINS: [(&str, Plugin); 6] = [
    ("mysql_native_password", Plugin::NativePassword),
    ("caching_sha2_password", Plugin::CachingSha2),
    ("sha256_password", Plugin::Sha256),
    ("client_ed25519", Plugin::Ed25519),
    ("parsec", Plugin::Parsec),
    ("mysql_clear_password", Plugin::ClearPassword),
];

fn find_plugin(name: &[u8]) -> Option<Plugin> {
    let entry = PLUGINS.iter().find(|(known, _)| known.as_bytes() == name);
    entry.map(|(_, plugin)| *plugin)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Tls,
    Socket,
}

/// A packet's payload, and its receiver.
#[derive(Debug, PartialEq)]
pub enum Route {
    ToDriver(Vec<u8>),
    ToServer(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Greeting,
    /// The driver is answering the plugin.
    Answering(Plugin),
    /// `sha256_password` is the full authentication of `caching_sha2_password`, which the driver
    /// implements. Its first response, a scramble, is not sent.
    StartingSha256,
    /// The driver's next packet requests the RSA key.
    RequestingSha256Key,
    AwaitingPublicKey,
    /// The driver has sent the password, and expects OK or an error.
    AwaitingResult,
    /// The filter sends empty responses, until the server moves to the account's next plugin.
    Declining,
}

pub struct AuthSettings {
    pub password: String,
    pub transport: Transport,
    pub allows_cleartext: bool,
    /// The content of `server_public_key_path`.
    pub public_key: Option<Vec<u8>>,
    /// The driver answers one plugin switch per login, and none after a full authentication. A
    /// MariaDB account can have several plugins, and MySQL Router requests the password before it
    /// forwards a switch. If set, this login answers the switch that an earlier one had to decline.
    pub resumed_switch_index: Option<usize>,
}

pub struct AuthExchange {
    settings: AuthSettings,
    /// Set while the server has yet to prove that its self-signed certificate is genuine.
    pub unproven_fingerprint: Option<Vec<u8>>,
    /// The index of a later plugin switch that another login could answer.
    pub next_switch_index: Option<usize>,
    phase: Phase,
    greeting_nonce: Vec<u8>,
    capabilities: CapabilityFlags,
    packet_count: usize,
    switch_count: usize,
    can_answer_switch: bool,
    password_hash: PasswordHash,
    /// Why a plugin was declined for good.
    decline_reason: Option<String>,
}

fn make_plugin_error(message: impl AsRef<str>) -> Error {
    Error::with_errno(ErrorKind::Connection, client_errno::AUTH_PLUGIN, message)
}

fn make_packet_error() -> Error {
    let message = "the handshake failed: unexpected packet from the server";
    Error::with_errno(
        ErrorKind::Connection,
        client_errno::CONNECTION_LOST,
        message,
    )
}

fn make_unproven_error(cause: &str) -> Error {
    let message = format!(
        "the server's certificate is self-signed, and {cause}; name the certificate with ssl_ca or \
         ssl_fp"
    );
    Error::with_errno(ErrorKind::Connection, client_errno::TLS, message)
}

/// The length of the modulus, if `pem` is an RSA public key that the driver can use.
pub fn get_rsa_key_bytes(pem: &[u8]) -> Option<usize> {
    let (der, _) = pem_to_der(pem)
        .ok()
        .filter(|_| pem.len() <= MAX_PUBLIC_KEY_BYTES)?;
    // `PublicKey` does not check the lengths in the encoding.
    x509_parser::der_parser::parse_der(&der).ok()?;
    Some(PublicKey::from_pem(pem).ok()?.num_octets())
}

impl AuthExchange {
    pub fn new(settings: AuthSettings) -> Self {
        Self {
            settings,
            unproven_fingerprint: None,
            next_switch_index: None,
            phase: Phase::Greeting,
            greeting_nonce: Vec::new(),
            capabilities: CapabilityFlags::empty(),
            packet_count: 0,
            switch_count: 0,
            can_answer_switch: true,
            password_hash: PasswordHash::Native,
            decline_reason: None,
        }
    }

    /// Adds to the login's `error` the reason why a plugin was declined, if one was.
    pub fn explain_failure(&self, error: Error) -> Error {
        match &self.decline_reason {
            // Another of the account's plugins may have denied the password.
            Some(reason) if error.errno() == ACCESS_DENIED => {
                error.with_context(error.kind(), reason)
            }
            Some(reason) if error.kind() != ErrorKind::Sql => make_plugin_error(reason),
            _ => error,
        }
    }

    pub fn filter_driver_packet(&mut self, payload: Vec<u8>) -> Result<Route> {
        match self.phase {
            Phase::StartingSha256 if self.settings.password.is_empty() => {
                self.phase = Phase::AwaitingResult;
                Ok(Route::ToServer(vec![0]))
            }
            Phase::StartingSha256 => {
                self.start_full_authentication()?;
                if self.phase == Phase::AwaitingPublicKey {
                    self.phase = Phase::RequestingSha256Key;
                }
                Ok(Route::ToDriver(vec![MORE_DATA, FULL_AUTHENTICATION]))
            }
            Phase::RequestingSha256Key => {
                self.phase = Phase::AwaitingPublicKey;
                Ok(Route::ToServer(vec![1]))
            }
            _ => Ok(Route::ToServer(payload)),
        }
    }

    pub fn filter_server_packet(&mut self, payload: Vec<u8>) -> Result<Route> {
        use {Phase::*, Plugin::*};
        self.packet_count += 1;
        match (self.phase, &payload[..]) {
            (_, []) => return Err(make_packet_error()),
            _ if self.packet_count > MAX_SERVER_PACKETS => return Err(make_packet_error()),
            (_, [ERROR, ..]) => {}
            (Greeting, _) => return self.read_greeting(payload).map(Route::ToDriver),
            (AwaitingPublicKey, [MORE_DATA, key @ ..]) => {
                self.check_public_key(key)?;
                self.phase = AwaitingResult;
            }
            (AwaitingPublicKey, _) => return Err(make_packet_error()),
            (_, [OK, ..]) => self.check_proof(&payload)?,
            (_, [SWITCH_PLUGIN, request @ ..]) => return self.switch_plugin(request),
            (Declining, _) => return Ok(Route::ToServer(Vec::new())),
            (Answering(CachingSha2), [MORE_DATA, FAST_AUTHENTICATION]) => {
                (self.phase, self.can_answer_switch) = (AwaitingResult, false)
            }
            (Answering(CachingSha2), [MORE_DATA, FULL_AUTHENTICATION]) => {
                self.start_full_authentication()?
            }
            // The first implementations of PARSEC omit the marker.
            (Answering(Parsec), [MORE_DATA, salt @ ..] | salt) => self.read_parsec_salt(salt)?,
            _ => return Err(make_packet_error()),
        }
        Ok(Route::ToDriver(payload))
    }

    fn read_greeting(&mut self, mut payload: Vec<u8>) -> Result<Vec<u8>> {
        let greeting: HandshakePacket = ParseBuf(&payload)
            .parse(())
            .map_err(|_| make_packet_error())?;
        self.greeting_nonce = greeting.nonce();
        self.greeting_nonce.truncate(NONCE_BYTES);
        self.capabilities = greeting.capabilities();
        // The driver starts with one of these two, whatever the server's default.
        let name = greeting.auth_plugin_name_ref().unwrap_or_default();
        self.phase = Phase::Answering(Plugin::NativePassword);
        if find_plugin(name) == Some(Plugin::CachingSha2) {
            if self.settings.resumed_switch_index.is_none() {
                self.phase = Phase::Answering(Plugin::CachingSha2);
            } else {
                // Only this plugin has a full authentication, which would precede the switch again.
                let name_start = payload.len() - name.len() - usize::from(payload.ends_with(&[0]));
                payload.splice(name_start.., *b"mysql_native_password\0");
            }
        }
        Ok(payload)
    }

    fn switch_plugin(&mut self, request: &[u8]) -> Result<Route> {
        let (name, data) = match memchr::memchr(0, request) {
            Some(end) => (&request[..end], &request[end + 1..]),
            None => (&b"mysql_old_password"[..], &[][..]),
        };
        let index = self.switch_count;
        self.switch_count += 1;
        match self.select_plugin(name) {
            Err(reason) => self.decline_reason = Some(reason),
            Ok(_) if Some(index) < self.settings.resumed_switch_index => {}
            Ok(_) if !self.can_answer_switch => {
                self.next_switch_index.get_or_insert(index);
            }
            Ok(plugin) => return self.answer_switch(plugin, name, data),
        }
        self.phase = Phase::Declining;
        Ok(Route::ToServer(Vec::new()))
    }

    /// Fails with the reason if the driver cannot answer the plugin.
    fn select_plugin(&self, name: &[u8]) -> Result<Plugin, String> {
        let problem = match find_plugin(name) {
            None => &format!(
                "is not supported; change the account to one of {}",
                PLUGINS
                    .map(|(name, _)| name.trim_start_matches("client_"))
                    .join(", ")
            ),
            Some(Plugin::Ed25519 | Plugin::Parsec) if self.settings.password.is_empty() => {
                "needs a password that is not empty"
            }
            // The driver would send the password itself, where the server expects it encrypted.
            Some(Plugin::Sha256) if self.settings.transport == Transport::Socket => {
                "is not supported on a socket; set protocol=TCP, or use caching_sha2_password"
            }
            Some(plugin) => return Ok(plugin),
        };
        let name = name[..name.len().min(64)].escape_ascii();
        Err(format!(
            "the server requested the authentication plugin `{name}`, which {problem}"
        ))
    }

    fn answer_switch(&mut self, plugin: Plugin, mut name: &[u8], data: &[u8]) -> Result<Route> {
        self.can_answer_switch = false;
        self.phase = Phase::Answering(plugin);
        let mut nonce_bytes = NONCE_BYTES;
        match plugin {
            Plugin::NativePassword | Plugin::CachingSha2 => {}
            Plugin::Sha256 => {
                (name, self.phase) = (b"caching_sha2_password", Phase::StartingSha256)
            }
            Plugin::Ed25519 | Plugin::Parsec => {
                (nonce_bytes, self.password_hash) = (SIGNATURE_NONCE_BYTES, PasswordHash::Ed25519)
            }
            Plugin::ClearPassword => {
                self.check_cleartext()?;
                nonce_bytes = 0;
            }
        }
        let nonce = data.get(..nonce_bytes).ok_or_else(make_packet_error)?;
        // The driver strips a final zero byte, even from a random nonce that has no terminator.
        Ok(Route::ToDriver(
            [&[SWITCH_PLUGIN], name, &[0], nonce, &[0]].concat(),
        ))
    }

    /// Fails instead of declining: PAM or LDAP would count an empty password as a failed attempt.
    fn check_cleartext(&self) -> Result<()> {
        let remedy = match self.settings.transport {
            _ if !self.settings.allows_cleartext => "set enable_cleartext_plugin to allow that",
            Transport::Tcp => "that needs TLS or a socket; set ssl_mode=VERIFY_IDENTITY",
            Transport::Tls | Transport::Socket => return self.require_authenticated_server(),
        };
        Err(make_plugin_error(format!(
            "the server requested the authentication plugin `mysql_clear_password`, which sends \
             the password itself; {remedy}"
        )))
    }

    fn require_authenticated_server(&self) -> Result<()> {
        match self.unproven_fingerprint {
            Some(_) => Err(make_unproven_error(
                "the account's plugin would send it the password",
            )),
            None => Ok(()),
        }
    }

    fn start_full_authentication(&mut self) -> Result<()> {
        self.require_authenticated_server()?;
        (self.phase, self.can_answer_switch) = (Phase::AwaitingResult, false);
        match (self.settings.transport, &self.settings.public_key) {
            (Transport::Tcp, Some(key)) => self.check_public_key(key)?,
            (Transport::Tcp, None) => self.phase = Phase::AwaitingPublicKey,
            (Transport::Tls | Transport::Socket, _) => {}
        }
        Ok(())
    }

    fn check_public_key(&self, pem: &[u8]) -> Result<()> {
        let Some(key_bytes) = get_rsa_key_bytes(pem) else {
            return Err(make_plugin_error(
                "the server has no valid RSA key to encrypt the password with; set ssl_mode=REQUIRED",
            ));
        };
        if self.settings.password.len() + RSA_OVERHEAD_BYTES > key_bytes {
            return Err(make_plugin_error(format!(
                "without TLS, the server's RSA key limits the password to {} bytes; \
                 set ssl_mode=REQUIRED, or shorten the password",
                key_bytes.saturating_sub(RSA_OVERHEAD_BYTES)
            )));
        }
        Ok(())
    }

    fn read_parsec_salt(&mut self, salt: &[u8]) -> Result<()> {
        let Ok(salt @ [b'P', 0..=MAX_PARSEC_EXPONENT, ..]) = <[u8; 20]>::try_from(salt) else {
            return Err(make_plugin_error(format!(
                "the account's parsec parameters are not supported; expected PBKDF2 with at most {} \
                 iterations",
                1024 << MAX_PARSEC_EXPONENT
            )));
        };
        self.password_hash = PasswordHash::Parsec(salt);
        Ok(())
    }

    fn check_proof(&self, ok_packet: &[u8]) -> Result<()> {
        let Some(fingerprint) = &self.unproven_fingerprint else {
            return Ok(());
        };
        let password = &self.settings.password;
        if password.is_empty() {
            return Err(make_unproven_error("an empty password cannot verify it"));
        }
        let packet =
            ParseBuf(ok_packet).parse::<OkPacketDeserializer<CommonOkPacket>>(self.capabilities);
        let packet = packet.map_err(|_| make_packet_error())?.into_inner();
        let proof = packet.info_ref().unwrap_or_default();
        if is_proof_valid(
            proof,
            self.password_hash,
            password,
            &self.greeting_nonce,
            fingerprint,
        ) {
            return Ok(());
        }
        Err(make_unproven_error(
            "the server did not prove that it knows the password hash",
        ))
    }
}
