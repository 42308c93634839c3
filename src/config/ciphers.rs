//! Translates `tls_version` and OpenSSL's cipher lists into the cipher suites that rustls implements.

use rustls::CipherSuite::{self, *};

use super::error::{Result, reject};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TlsVersion {
    V1_2,
    V1_3,
}
use TlsVersion::{V1_2, V1_3};

/// Each suite, its version, its OpenSSL name, and the OpenSSL keywords that select it besides
/// [`TLS_1_2_KEYWORDS`].
#[rustfmt::skip]
const SUITES: [(CipherSuite, TlsVersion, &str, &str); 9] = [
    (TLS13_AES_256_GCM_SHA384, V1_3, "TLS_AES_256_GCM_SHA384", ""),
    (TLS13_AES_128_GCM_SHA256, V1_3, "TLS_AES_128_GCM_SHA256", ""),
    (TLS13_CHACHA20_POLY1305_SHA256, V1_3, "TLS_CHACHA20_POLY1305_SHA256", ""),
    (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, V1_2, "ECDHE-ECDSA-AES256-GCM-SHA384", "ECDSA aECDSA AES AESGCM AES256"),
    (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, V1_2, "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDSA aECDSA AES AESGCM AES128"),
    (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, V1_2, "ECDHE-ECDSA-CHACHA20-POLY1305", "ECDSA aECDSA CHACHA20"),
    (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, V1_2, "ECDHE-RSA-AES256-GCM-SHA384", "aRSA AES AESGCM AES256"),
    (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, V1_2, "ECDHE-RSA-AES128-GCM-SHA256", "aRSA AES AESGCM AES128"),
    (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, V1_2, "ECDHE-RSA-CHACHA20-POLY1305", "aRSA CHACHA20"),
];
const TLS_1_2_KEYWORDS: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

/// Each field is the suites that one option allows, or `None` if that option is unset.
#[derive(Clone, Default)]
pub(super) struct CipherOptions {
    by_version: Option<Vec<CipherSuite>>,
    by_tls_1_2_list: Option<Vec<CipherSuite>>,
    by_tls_1_3_list: Option<Vec<CipherSuite>>,
}

fn find_suites(is_selected: impl Fn(CipherSuite, TlsVersion) -> bool) -> Vec<CipherSuite> {
    let selected = SUITES.iter().filter(|row| is_selected(row.0, row.1));
    selected.map(|row| row.0).collect()
}

/// `element` is a suite's OpenSSL or IANA name, or keywords joined by `+` that must all apply.
fn match_element(element: &str) -> Vec<CipherSuite> {
    let selected = SUITES.iter().filter(|(suite, version, name, keywords)| {
        let keywords = keywords.split(' ').chain(TLS_1_2_KEYWORDS.split(' '));
        let has_keyword = |keyword| keywords.clone().any(|known| known == keyword);
        element.eq_ignore_ascii_case(name)
            || suite.as_str() == Some(element)
            || (*version == V1_2 && element.split('+').all(has_keyword))
    });
    selected.map(|row| row.0).collect()
}

impl CipherOptions {
    /// Versions before 1.2 may be listed, and are never used.
    pub fn set_versions(&mut self, list: &str) -> Result {
        let mut versions = Vec::new();
        for name in list.split(',').filter(|_| !list.is_empty()) {
            let name = name.to_ascii_lowercase().replace([' ', '.', 'v'], "");
            match name.strip_prefix("tls") {
                Some("" | "1" | "10" | "11") => {}
                Some("12") => versions.push(V1_2),
                Some("13") => versions.push(V1_3),
                _ => return reject("expected TLSv1.2, TLSv1.3 or both, separated by a comma"),
            }
        }
        if versions.is_empty() && !list.is_empty() {
            return reject("TLS 1.0 and 1.1 are not supported; add TLSv1.2 or TLSv1.3");
        }
        self.by_version =
            (!list.is_empty()).then(|| find_suites(|_, version| versions.contains(&version)));
        Ok(())
    }

    /// The list restricts `list_version`, and the other version too if it names one of its suites.
    /// As in OpenSSL, an element that matches no implemented suite is skipped.
    pub fn set_cipher_list(&mut self, list_version: TlsVersion, list: &str) -> Result {
        let (mut listed, mut excluded) = (Vec::new(), Vec::new());
        for element in list.split([':', ',', ' ']).filter(|text| !text.is_empty()) {
            if let Some(element) = element.strip_prefix('!') {
                excluded.extend(match_element(element));
            } else if let Some(element) = element.strip_prefix('-') {
                listed.retain(|suite| !match_element(element).contains(suite));
            } else {
                listed.extend(match_element(element));
            }
        }
        listed.retain(|suite| !excluded.contains(suite));
        if listed.is_empty() && !list.is_empty() {
            let supported = SUITES.iter().filter(|row| row.1 == list_version);
            let names: Vec<_> = supported.map(|row| row.2).collect();
            return reject(format!(
                "the list selects no supported cipher suite; add one of {}",
                names.join(":")
            ));
        }
        let restricts_both =
            (SUITES.iter()).any(|row| row.1 != list_version && listed.contains(&row.0));
        let allowed = find_suites(|suite, version| {
            listed.contains(&suite) || (version != list_version && !restricts_both)
        });
        *match list_version {
            V1_2 => &mut self.by_tls_1_2_list,
            V1_3 => &mut self.by_tls_1_3_list,
        } = (!list.is_empty()).then_some(allowed);
        Ok(())
    }

    /// The suites that every option allows, or `None` if no option is set.
    pub fn resolve(&self) -> Result<Option<Vec<CipherSuite>>> {
        let restrictions = [
            &self.by_version,
            &self.by_tls_1_2_list,
            &self.by_tls_1_3_list,
        ];
        let restrictions: Vec<_> = restrictions.into_iter().flatten().collect();
        let suites = find_suites(|suite, _| restrictions.iter().all(|list| list.contains(&suite)));
        if suites.is_empty() {
            return reject(
                "no cipher suite satisfies tls_version, ssl_cipher and tls_ciphersuites",
            );
        }
        Ok((!restrictions.is_empty()).then_some(suites))
    }
}
