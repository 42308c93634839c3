//! The TLS options: how MySQL's `ssl-mode`, MariaDB's flags and the certificate files combine.

use std::path::PathBuf;

use rustls::{CipherSuite, pki_types::ServerName};

use super::{
    Endpoint,
    ciphers::CipherOptions,
    error::{Result, reject},
    table::normalize_name,
};

/// MySQL's `ssl-mode`, and MariaDB's flag. The order is by strictness up to `VerifyCa`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum SslMode {
    Disabled,
    /// Encrypted if the server offers it; the certificate chain is not checked.
    Preferred,
    /// Encrypted; the certificate chain is not checked.
    Required,
    /// The certificate must be signed by a configured authority.
    VerifyCa,
    /// The certificate must be signed by a trusted authority, and name the host.
    VerifyIdentity,
    /// As `VerifyIdentity`, but a self-signed certificate is accepted if the server proves, at the
    /// end of the login, that it knows the account's password hash.
    VerifyIdentityOrPassword,
}

/// Validated TLS options.
#[derive(Clone, Default, PartialEq)]
pub struct TlsConfig {
    /// `None` is unencrypted on loopback, and `Preferred` elsewhere. A socket is never encrypted.
    pub mode: Option<SslMode>,
    pub ca_file: Option<PathBuf>,
    pub ca_directory: Option<PathBuf>,
    pub crl_file: Option<PathBuf>,
    pub crl_directory: Option<PathBuf>,
    /// Set together with `key_file` or not at all.
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub fingerprint: Option<Vec<u8>>,
    pub fingerprint_file: Option<PathBuf>,
    /// Replaces the host in the certificate check, and in SNI unless `sni_name` is set.
    pub server_name: Option<ServerName<'static>>,
    pub sni_name: Option<ServerName<'static>>,
    /// The allowed suites, which also determine the protocol versions. `None` allows all.
    pub cipher_suites: Option<Vec<CipherSuite>>,
}

impl TlsConfig {
    pub fn has_authorities(&self) -> bool {
        self.ca_file.is_some() || self.ca_directory.is_some()
    }

    pub fn has_crls(&self) -> bool {
        self.crl_file.is_some() || self.crl_directory.is_some()
    }

    fn has_fingerprints(&self) -> bool {
        self.fingerprint.is_some() || self.fingerprint_file.is_some()
    }
}

/// The `ssl_mode` for the JSON object that Node.js clients take as the value of `ssl`.
pub(super) fn parse_node_object(text: &str) -> Result<&'static str> {
    match text.replace(' ', "").as_str() {
        "{}" | r#"{"rejectUnauthorized":true}"# => Ok("VERIFY_IDENTITY"),
        r#"{"rejectUnauthorized":false}"# => Ok("REQUIRED"),
        _ => reject(
            "an object may contain only \"rejectUnauthorized\"; \
             set ssl_mode, ssl_ca, ssl_cert and ssl_key",
        ),
    }
}

/// Parses a certificate's digest, also with the label that `openssl x509 -fingerprint` prints.
pub fn parse_fingerprint(text: &str) -> Result<Vec<u8>> {
    let digits = text.rsplit_once('=').map_or(text, |(_, digits)| digits);
    match hex::decode(digits.trim().replace(':', "")) {
        Ok(digest) if matches!(digest.len(), 20 | 32 | 48 | 64) => Ok(digest),
        _ => reject("expected a SHA-256, SHA-384, SHA-512 or SHA-1 fingerprint in hexadecimal"),
    }
}

pub(super) fn parse_server_name(text: &str) -> Result<Option<ServerName<'static>>> {
    match ServerName::try_from(text) {
        _ if text.is_empty() => Ok(None),
        Ok(name) => Ok(Some(name.to_owned())),
        Err(_) => reject("expected a host name or an IP address"),
    }
}

#[derive(Clone, Default)]
pub(super) struct TlsOptions {
    mode: Option<SslMode>,
    /// The last value of `ssl_mode`, which the flags do not change.
    explicit_mode: Option<SslMode>,
    /// Whether certificate verification was set explicitly. Otherwise `ssl-ca` implies it.
    is_verification_explicit: bool,
    pub ciphers: CipherOptions,
}

impl TlsOptions {
    pub fn set_mode(&mut self, text: &str) -> Result {
        self.mode = match normalize_name(text).as_str() {
            "" => None,
            "disabled" | "disable" | "none" => Some(SslMode::Disabled),
            "preferred" => Some(SslMode::Preferred),
            "required" | "trust" => Some(SslMode::Required),
            "verifyca" => Some(SslMode::VerifyCa),
            "verifyidentity" | "verifyfull" => Some(SslMode::VerifyIdentity),
            _ => {
                return reject(
                    "expected DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY",
                );
            }
        };
        self.is_verification_explicit = self.mode.is_some();
        self.explicit_mode = self.mode;
        Ok(())
    }

    /// Connector/J's older flags cannot weaken an explicit mode, in any order.
    pub fn has_explicit_mode(&self) -> bool {
        self.explicit_mode.is_some()
    }

    pub fn set_encrypted(&mut self, on: bool) {
        if !on {
            self.mode = Some(SslMode::Disabled);
        } else if self.mode < Some(SslMode::Required) {
            self.mode = Some(SslMode::Required);
        }
    }

    /// `verifying_mode` is what the flag selects when it is on.
    pub fn set_verified(&mut self, on: bool, verifying_mode: SslMode) {
        self.is_verification_explicit = true;
        self.mode = match self.mode {
            Some(SslMode::VerifyIdentity) if on => self.mode,
            _ if on => Some(verifying_mode),
            mode if mode > Some(SslMode::VerifyCa) => Some(SslMode::Required),
            mode => mode,
        };
    }

    /// Validates the combination of options, and sets the mode and the cipher suites of `config`.
    pub fn resolve(&self, config: &mut TlsConfig, endpoints: &[Endpoint]) -> Result {
        use SslMode::*;
        if config.certificate_file.is_some() != config.key_file.is_some() {
            return reject("ssl_cert and ssl_key must be set together");
        }
        config.cipher_suites = self.ciphers.resolve()?;
        let has_authorities = config.has_authorities();
        config.mode = match self.mode {
            Some(Disabled) => self.mode,
            _ if has_authorities && !self.is_verification_explicit => Some(VerifyCa),
            Some(VerifyIdentityOrPassword) if has_authorities => Some(VerifyIdentity),
            // As in MariaDB's tools, a fingerprint replaces the check against the public authorities.
            None | Some(Preferred | VerifyIdentityOrPassword) if config.has_fingerprints() => {
                Some(Required)
            }
            Some(VerifyCa) if !has_authorities => {
                return reject(
                    "ssl_mode=VERIFY_CA needs ssl_ca or ssl_capath; \
                     for a public authority set ssl_mode=VERIFY_IDENTITY",
                );
            }
            Some(VerifyIdentityOrPassword) if config.has_crls() => Some(VerifyIdentity),
            None if has_authorities => Some(Required),
            // The default on loopback is unencrypted, which would ignore these options.
            None if config.certificate_file.is_some() || config.cipher_suites.is_some() => {
                Some(Preferred)
            }
            mode => mode,
        };
        if config.has_crls() && config.mode != Some(Disabled) && config.mode < Some(VerifyCa) {
            return reject("ssl_crl and ssl_crlpath need ssl_mode=VERIFY_CA or VERIFY_IDENTITY");
        }
        // The other options apply to TCP only: a `my.cnf` often has them beside the local socket.
        let is_required = self.explicit_mode >= Some(Required) && config.mode >= Some(Required);
        if is_required && endpoints.iter().any(|e| matches!(e, Endpoint::Socket(_))) {
            return reject(
                "ssl_mode requires TLS, but the driver cannot encrypt a socket; \
                 set protocol=TCP, or ssl_mode=DISABLED",
            );
        }
        Ok(())
    }
}
