use rustls::CipherSuite::*;

use super::{super::SslMode::*, assert_rejected, parse_query};

const FINGERPRINT: &str = "0123456789abcdef0123456789ABCDEF01234567";

#[test]
fn flags_and_files_select_the_mode() {
    for (text, mode) in [
        ("ssl-mode=disabled", Disabled),
        ("ssl-mode=PREFERRED", Preferred),
        ("ssl-mode=REQUIRED&ssl-ca=ca", Required),
        ("ssl-ca=ca&ssl-mode=verify-identity", VerifyIdentity),
        ("ssl", Required),
        ("ssl-ca=ca", VerifyCa),
        ("ssl&ssl-capath=directory", VerifyCa),
        (
            "ssl-mode=VERIFY_CA&ssl-ca=ca&ssl&ssl-verify-server-cert=0",
            VerifyCa,
        ),
        ("ssl-ca=ca&skip-ssl", Disabled),
        ("ssl-verify-server-cert", VerifyIdentityOrPassword),
        (
            "ssl-mode=VERIFY_IDENTITY&ssl-verify-server-cert",
            VerifyIdentity,
        ),
        ("ssl-verify-server-cert&ssl-ca=ca&ssl", VerifyIdentity),
        ("ssl-verify-server-cert&ssl-crl=crl", VerifyIdentity),
        ("ssl-verify-server-cert&ssl-verify-server-cert=0", Required),
        ("ssl-ca=ca&disable-ssl-verify-server-cert", Required),
        ("ssl-cert=c&ssl-key=k", Preferred),
        ("tls-version=TLSv1.3", Preferred),
        (&format!("ssl-fp={FINGERPRINT}"), Required),
        ("ssl-mode=PREFERRED&ssl-fplist=list", Required),
        ("ssl-verify-server-cert&ssl-fplist=list", Required),
        ("ssl-verify-server-cert&ssl-ca=ca&socket=/s", VerifyIdentity),
    ] {
        assert_eq!(parse_query(text).unwrap().tls.mode, Some(mode), "{text}");
    }
}

#[test]
fn a_setting_that_cannot_take_effect_is_rejected() {
    for (text, expected) in [
        ("ssl-mode=VERIFY_CA", "needs ssl_ca or ssl_capath"),
        ("ssl&ssl-crl=crl", "need ssl_mode=VERIFY_CA"),
        ("ssl-cert=c", "set together"),
        ("ssl-mode=REQUIRED&ssl&socket=/s", "cannot encrypt a socket"),
        ("ssl-fp=0123", "expected a SHA-256"),
        ("tls_server_name=a b", "expected a host name"),
        ("tls-version=TLSv1,TLSv1.1", "not supported; add TLSv1.2"),
        ("tls-version=SSLv3", "expected TLSv1.2"),
        ("ssl-cipher=DHE-RSA-AES256-SHA", "add one of ECDHE-ECDSA"),
        ("ssl-cipher=!AES:AESGCM", "no supported cipher suite"),
        (
            "ssl-cipher=TLS_AES_128_GCM_SHA256&tls-version=TLSv1.2",
            "no cipher suite satisfies",
        ),
        ("ssl-fips-mode=STRICT", "only off"),
    ] {
        assert_rejected(parse_query(text), expected);
    }
}

#[test]
fn cipher_lists_select_suites() {
    let get_suites = |text| parse_query(text).unwrap().tls.cipher_suites;
    assert_eq!(get_suites("ssl-cipher=HIGH&ssl-cipher=&tls-version="), None);
    assert_eq!(get_suites("ssl-cipher=HIGH:!aNULL").unwrap().len(), 9);
    assert_eq!(
        get_suites("ssl-cipher=ECDHE-RSA-AES128-GCM-SHA256")
            .unwrap()
            .len(),
        4
    );
    assert_eq!(
        get_suites("TlsVersion=Tls12&ssl-cipher=ALL:-AES:-ECDSA").unwrap(),
        [TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]
    );
    assert_eq!(
        get_suites("TlsCipherSuites=TLS_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
            .unwrap(),
        [
            TLS13_AES_256_GCM_SHA384,
            TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
        ]
    );
}
