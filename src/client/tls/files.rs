//! Reads the certificates, keys, revocation lists and fingerprints that the TLS options name.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use crate::{
    config::{TlsConfig, parse_fingerprint},
    error::{Error, ErrorKind, Result},
};

#[derive(Debug)]
pub struct TlsFiles {
    /// Empty only if no option names any, and likewise the next two fields.
    pub authorities: Vec<CertificateDer<'static>>,
    pub crls: Vec<CertificateRevocationListDer<'static>>,
    pub fingerprints: Vec<Vec<u8>>,
    pub identity: Option<CertifiedKey>,
}

/// A path, and the option that names it.
#[derive(Clone, Copy)]
struct Source<'a>(&'static str, &'a Path);

impl<'a> Source<'a> {
    fn new(option: &'static str, path: &'a Option<PathBuf>) -> Option<Self> {
        Some(Self(option, path.as_deref()?))
    }

    fn make_error(self, cause: impl Display) -> Error {
        let message = format!("cannot read {} {}: {cause}", self.0, self.1.display());
        Error::new(ErrorKind::Option, message)
    }

    fn read_bytes(self) -> Result<Vec<u8>> {
        fs::read(self.1).map_err(|error| self.make_error(error))
    }

    /// Decodes UTF-16 and removes a byte-order mark, which Windows tools write.
    fn read_text(self) -> Result<String> {
        Ok(encoding_rs::UTF_8.decode(&self.read_bytes()?).0.into())
    }

    /// Reads a PEM file, or a DER file of one object.
    fn read_file<T: X509Object>(self) -> Result<Vec<T>> {
        let objects: Result<Vec<_>, _> = T::pem_slice_iter(self.read_text()?.as_bytes()).collect();
        let mut objects = objects.map_err(|_| self.make_error("invalid PEM data"))?;
        if objects.is_empty() {
            objects.push(self.read_bytes()?.into());
        }
        match objects.iter().all(T::is_valid) {
            true => Ok(objects),
            false => Err(self.make_error(format_args!("expected a {} in PEM or DER", T::NAME))),
        }
    }

    /// Skips the directory's other files, such as keys.
    fn read_directory<T: X509Object>(self) -> Result<Vec<T>> {
        let mut objects = Vec::new();
        for entry in fs::read_dir(self.1).map_err(|error| self.make_error(error))? {
            let path = entry.map_err(|error| self.make_error(error))?.path();
            if path.is_file() {
                objects.extend(Source(self.0, &path).read_file().unwrap_or_default());
            }
        }
        if objects.is_empty() {
            return Err(self.make_error(format_args!("the directory contains no {}", T::NAME)));
        }
        Ok(objects)
    }

    fn read_fingerprints(self) -> Result<Vec<Vec<u8>>> {
        let mut fingerprints = Vec::new();
        for (number, line) in (1..).zip(self.read_text()?.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                let make_error = |error| self.make_error(format_args!("line {number}: {error}"));
                fingerprints.push(parse_fingerprint(line).map_err(make_error)?);
            }
        }
        if fingerprints.is_empty() {
            return Err(self.make_error("the file contains no fingerprint"));
        }
        Ok(fingerprints)
    }

    fn read_private_key(self) -> Result<PrivateKeyDer<'static>> {
        let (text, bytes) = (self.read_text()?, self.read_bytes()?);
        if text.contains("ENCRYPTED") {
            return Err(self.make_error("the key is encrypted; decrypt it with openssl pkey"));
        }
        (PrivateKeyDer::from_pem_slice(text.as_bytes()).ok())
            .or_else(|| bytes.try_into().ok())
            .ok_or_else(|| self.make_error("expected a private key in PEM or DER"))
    }
}

trait X509Object: PemObject + From<Vec<u8>> {
    const NAME: &str;
    fn is_valid(&self) -> bool;
}

impl X509Object for CertificateDer<'static> {
    const NAME: &str = "certificate";

    fn is_valid(&self) -> bool {
        parse_x509_certificate(self).is_ok()
    }
}

impl X509Object for CertificateRevocationListDer<'static> {
    const NAME: &str = "revocation list";

    fn is_valid(&self) -> bool {
        parse_x509_crl(self).is_ok()
    }
}

fn read_objects<T: X509Object>(file: Option<Source>, directory: Option<Source>) -> Result<Vec<T>> {
    let mut objects = file.map_or(Ok(Vec::new()), Source::read_file)?;
    objects.extend(directory.map_or(Ok(Vec::new()), Source::read_directory)?);
    Ok(objects)
}

/// rustls would compare the keys itself, but cannot parse an X.509 v1 certificate.
fn read_identity(chain: Source, key: Source, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let certificates: Vec<CertificateDer> = chain.read_file()?;
    let signing_key = (provider
        .key_provider
        .load_private_key(key.read_private_key()?))
    .map_err(|_| key.make_error("expected RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"))?;
    if let Ok((_, certificate)) = parse_x509_certificate(&certificates[0])
        && (signing_key.public_key()).is_some_and(|key| *key != *certificate.public_key().raw)
    {
        return Err(key.make_error("the key does not belong to the certificate in ssl_cert"));
    }
    Ok(CertifiedKey::new(certificates, signing_key))
}

impl TlsFiles {
    pub fn load(config: &TlsConfig, provider: &CryptoProvider) -> Result<Self> {
        let mut fingerprints = Vec::from_iter(config.fingerprint.clone());
        if let Some(source) = Source::new("ssl_fplist", &config.fingerprint_file) {
            fingerprints.extend(source.read_fingerprints()?);
        }
        let identity = Source::new("ssl_cert", &config.certificate_file)
            .zip(Source::new("ssl_key", &config.key_file))
            .map(|(chain, key)| read_identity(chain, key, provider));
        Ok(Self {
            authorities: read_objects(
                Source::new("ssl_ca", &config.ca_file),
                Source::new("ssl_capath", &config.ca_directory),
            )?,
            crls: read_objects(
                Source::new("ssl_crl", &config.crl_file),
                Source::new("ssl_crlpath", &config.crl_directory),
            )?,
            fingerprints,
            identity: identity.transpose()?,
        })
    }
}
