//! Checks the server's certificate.
//!
//! webpki validates the chain and the names. Database servers often have certificates that it cannot
//! parse and OpenSSL accepts: X.509 v1, self-signed, or without a subjectAltName. Those are accepted
//! only under the configured authorities, never under the public ones.

use std::sync::{Arc, OnceLock};

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, SHA512};
use rustls::{
    CertificateError, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{
        CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
        UnixTime,
    },
    server::ParsedCertificate,
};
use webpki::RawPublicKeyEntity;
use x509_parser::{
    certificate::X509Certificate, parse_x509_certificate, parse_x509_crl, x509::X509Version,
};

use super::files::TlsFiles;
use crate::config::SslMode;

type Result<T = ()> = std::result::Result<T, rustls::Error>;

/// Offered only when no signature is verified, since ring does not implement them: ECDSA with
/// P-521, Ed448, RSA-PSS keys, and ML-DSA.
const UNVERIFIABLE_SCHEMES: [u16; 8] = [0x603, 0x808, 0x809, 0x80a, 0x80b, 0x904, 0x905, 0x906];

#[derive(Debug)]
pub struct Verifier {
    mode: SslMode,
    name: ServerName<'static>,
    files: TlsFiles,
    algorithms: WebPkiSupportedAlgorithms,
    unproven_fingerprint: OnceLock<Vec<u8>>,
}

/// `predicate` continues the sentence "the server's certificate ...".
fn make_error(predicate: impl Into<String>) -> rustls::Error {
    let cause: Box<dyn std::error::Error + Send + Sync> = predicate.into().into();
    CertificateError::Other(OtherError(Arc::from(cause))).into()
}

fn parse_certificate<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>> {
    let parsed = parse_x509_certificate(der).map_err(|_| make_error("cannot be parsed"))?;
    Ok(parsed.1)
}

fn is_self_issued(certificate: &X509Certificate) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

fn has_name_constraints(der: &CertificateDer) -> bool {
    !parse_certificate(der)
        .is_ok_and(|certificate| matches!(certificate.name_constraints(), Ok(None)))
}

fn is_signature_valid(
    signer: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        (algorithms.iter())
            .any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

impl Verifier {
    pub(super) fn new(
        mode: SslMode,
        name: ServerName<'static>,
        files: TlsFiles,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        Self {
            mode,
            name,
            files,
            algorithms,
            unproven_fingerprint: OnceLock::new(),
        }
    }

    /// The SHA-256 fingerprint of a self-signed certificate that the handshake accepted provisionally.
    /// The server is not authenticated until it proves that it knows the password hash.
    pub fn get_unproven_fingerprint(&self) -> Option<&[u8]> {
        self.unproven_fingerprint.get().map(Vec::as_slice)
    }

    fn is_enabled(&self) -> bool {
        self.mode >= SslMode::VerifyCa || !self.files.fingerprints.is_empty()
    }

    fn check_fingerprint(&self, der: &CertificateDer) -> Result {
        let digests = [&SHA256, &SHA384, &SHA512, &SHA1_FOR_LEGACY_USE_ONLY]
            .map(|algorithm| digest::digest(algorithm, der).as_ref().to_vec());
        let expected = &self.files.fingerprints;
        if expected.is_empty() || digests.iter().any(|digest| expected.contains(digest)) {
            return Ok(());
        }
        Err(make_error(format!(
            "has the SHA-256 fingerprint {}, which is not in ssl_fp or ssl_fplist",
            hex::encode(&digests[0])
        )))
    }

    fn check_chain(
        &self,
        certificate: &X509Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result {
        let (authorities, der) = (&self.files.authorities, certificate.as_raw().into());
        if authorities.contains(&der) {
            return Ok(());
        }
        if certificate.version() == X509Version::V1 {
            let issuers = authorities.iter().filter(|der| !has_name_constraints(der));
            let is_signed = issuers.flat_map(parse_certificate).any(|issuer| {
                let (message, signature) =
                    (&certificate.tbs_certificate, &certificate.signature_value);
                issuer.subject().as_raw() == certificate.issuer().as_raw()
                    && is_signature_valid(
                        &issuer,
                        self.algorithms.all,
                        message.as_ref(),
                        &signature.data,
                    )
            });
            return (is_signed.then_some(())).ok_or(CertificateError::UnknownIssuer.into());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        if authorities.is_empty() {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        let parsed = ParsedCertificate::try_from(&der)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &roots,
            intermediates,
            now,
            self.algorithms.all,
        )
    }

    fn describe_chain_error(&self, certificate: &X509Certificate, error: rustls::Error) -> String {
        let (issuer, is_public) = (
            certificate.issuer().to_string(),
            self.files.authorities.is_empty(),
        );
        let problem = match error {
            _ if is_public && is_self_issued(certificate) => {
                return format!(
                    "is self-signed by {issuer:?}; name it with ssl_ca or ssl_fp, or for MariaDB's \
                     automatic certificate set ssl_verify_server_cert instead of ssl_mode"
                );
            }
            rustls::Error::InvalidCertificate(problem) => problem.to_string(),
            error => error.to_string(),
        };
        let trusted = match is_public {
            true => "the public authorities; set ssl_ca to its authority",
            false => "ssl_ca and ssl_capath",
        };
        format!("was issued by {issuer:?}, and fails verification ({problem}) against {trusted}")
    }

    /// The lists are local files, trusted like the authorities, so their signatures are not checked.
    fn check_revocation(&self, chain: &[X509Certificate], now_seconds: i64) -> Result {
        let crls: Vec<_> = (self.files.crls.iter().flat_map(|der| parse_x509_crl(der))).collect();
        for (index, certificate) in chain.iter().enumerate() {
            let issuer = certificate.issuer();
            let crls = crls.iter().map(|(_, crl)| crl);
            let mut crls = crls.filter(|crl| crl.issuer().as_raw() == issuer.as_raw());
            let mut revoked = crls.clone().flat_map(|crl| crl.iter_revoked_certificates());
            if revoked.any(|entry| *entry.serial() == certificate.serial) {
                let subject = certificate.subject().to_string();
                return Err(make_error(format!(
                    "chain contains {subject:?}, which is revoked"
                )));
            }
            if index == 0
                && !crls.any(|crl| {
                    crl.next_update()
                        .is_none_or(|end| end.timestamp() >= now_seconds)
                })
            {
                return Err(make_error(format!(
                    "has an unknown revocation status: ssl_crl and ssl_crlpath contain no unexpired \
                     list of {:?}",
                    issuer.to_string()
                )));
            }
        }
        Ok(())
    }

    fn check_name(
        &self,
        certificate: &X509Certificate,
        intermediates: &[CertificateDer],
    ) -> Result {
        const REMEDY: &str = "set tls_server_name to the certificate's name, or ssl_mode=VERIFY_CA";
        let (der, authorities) = (certificate.as_raw().into(), &self.files.authorities);
        // webpki does not apply name constraints to the common name.
        let uses_common_name = matches!(certificate.subject_alternative_name(), Ok(None))
            && !authorities.is_empty()
            && !authorities
                .iter()
                .chain(intermediates)
                .any(has_name_constraints);
        let name = self.name.to_str();
        let mut common_names = certificate
            .subject()
            .iter_common_name()
            .flat_map(|name| name.as_str());
        if !uses_common_name {
            return verify_server_name(&ParsedCertificate::try_from(&der)?, &self.name)
                .map_err(|error| make_error(format!("does not name {name} ({error}); {REMEDY}")));
        }
        if common_names.any(|common_name| common_name.eq_ignore_ascii_case(&name)) {
            return Ok(());
        }
        let subject = certificate.subject().to_string();
        Err(make_error(format!(
            "names {subject:?}, not {name}; {REMEDY}"
        )))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        _sni_name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified> {
        self.check_fingerprint(der)?;
        if self.mode < SslMode::VerifyCa {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = parse_certificate(der)?;
        if self.mode == SslMode::VerifyIdentityOrPassword && is_self_issued(&certificate) {
            let fingerprint = digest::digest(&SHA256, der);
            self.unproven_fingerprint
                .get_or_init(|| fingerprint.as_ref().to_vec());
            return Ok(ServerCertVerified::assertion());
        }
        let now_seconds = now.as_secs() as i64;
        let (start, end) = (
            certificate.validity().not_before,
            certificate.validity().not_after,
        );
        if !(start.timestamp()..=end.timestamp()).contains(&now_seconds) {
            return Err(make_error(format!("is valid only from {start} to {end}")));
        }
        self.check_chain(&certificate, intermediates, now)
            .map_err(|error| make_error(self.describe_chain_error(&certificate, error)))?;
        if self.mode != SslMode::VerifyCa {
            self.check_name(&certificate, intermediates)?;
        }
        if !self.files.crls.is_empty() {
            let chain = std::iter::once(der)
                .chain(intermediates)
                .map(parse_certificate);
            self.check_revocation(&chain.collect::<Result<Vec<_>>>()?, now_seconds)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid> {
        if self.is_enabled() {
            let entry =
                (self.algorithms.mapping.iter()).find(|(scheme, _)| *scheme == signed.scheme);
            let algorithms = entry.map_or(&[][..], |(_, algorithms)| algorithms);
            if !is_signature_valid(
                &parse_certificate(der)?,
                algorithms,
                message,
                signed.signature(),
            ) {
                return Err(CertificateError::BadSignature.into());
            }
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid> {
        if !self.is_enabled() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let key = parse_certificate(der)?.subject_pki.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        if !self.is_enabled() {
            schemes.extend(UNVERIFIABLE_SCHEMES.map(SignatureScheme::from));
        }
        schemes
    }
}
