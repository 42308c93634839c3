//! TLS: the session that a login uses, and the stream that continues it.

mod files;
mod stream;
mod verifier;

use std::sync::Arc;

use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, InvalidMessage, OtherError,
    client::Resumption, crypto::CryptoProvider, pki_types::ServerName, sign::SingleCertAndKey,
};

use crate::{
    config::{SslMode, TlsConfig},
    error::{Error, ErrorKind, Result},
};
use files::TlsFiles;
pub use stream::TlsStream;
pub use verifier::Verifier;

fn create_provider(config: &TlsConfig) -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "the other provider, aws-lc, is a fork of OpenSSL"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    if let Some(allowed) = &config.cipher_suites {
        (provider.cipher_suites).retain(|suite| allowed.contains(&suite.suite()));
    }
    provider
}

/// Fails if a file that `config` names is unreadable or invalid.
pub fn check_files(config: &TlsConfig) -> Result<()> {
    TlsFiles::load(config, &create_provider(config)).map(drop)
}

/// Reads the files again, so that each login uses the current certificates.
pub fn create_session(
    config: &TlsConfig,
    mode: SslMode,
    host: &str,
) -> Result<(ClientConnection, Arc<Verifier>)> {
    let make_error = |cause: &dyn ToString| Error::new(ErrorKind::Option, cause.to_string());
    let name = match (&config.server_name, ServerName::try_from(host)) {
        (Some(name), _) => name.clone(),
        (None, Ok(name)) => name.to_owned(),
        // Only SNI would use it, and rustls sends none for an IP address.
        (None, Err(_)) if mode <= SslMode::VerifyCa => std::net::Ipv4Addr::UNSPECIFIED.into(),
        (None, Err(_)) => return Err(make_error(&"the host is no DNS name; set tls_server_name")),
    };
    let provider = Arc::new(create_provider(config));
    let mut files = TlsFiles::load(config, &provider)?;
    let identity = files.identity.take();
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier::new(mode, name.clone(), files, algorithms));
    // rustls offers only the versions for which the provider has a cipher suite.
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| make_error(&error))?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone());
    let mut client_config = match identity {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    client_config.resumption = Resumption::disabled();
    let sni_name = config.sni_name.clone().unwrap_or(name);
    let session = ClientConnection::new(Arc::new(client_config), sni_name);
    Ok((session.map_err(|error| make_error(&error))?, verifier))
}

/// Whether the handshake failed because the server shares no version or cipher suite with rustls.
pub fn is_negotiation_failure(error: &rustls::Error) -> bool {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    matches!(
        error,
        rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion)
            // A server built with yaSSL replies with an unencrypted error packet.
            | rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion)
    )
}

/// The cause of a failed handshake, and the remedy where there is one.
pub fn describe_error(error: &rustls::Error) -> String {
    use AlertDescription::*;
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
            format!("the server's certificate {cause}")
        }
        rustls::Error::AlertReceived(
            BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | DecryptError
            | UnknownCA
            | UnsupportedCertificate,
        ) => format!("the server rejected the client certificate ({error}); check ssl_cert"),
        _ if is_negotiation_failure(error) => format!(
            "no common TLS version and cipher suite ({error}); the server must offer TLS 1.3, or \
             TLS 1.2 with ECDHE and AES-GCM or ChaCha20, as far as tls_version, ssl_cipher and \
             tls_ciphersuites allow them"
        ),
        _ => format!("the TLS handshake failed: {error}"),
    }
}
