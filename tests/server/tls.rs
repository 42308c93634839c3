//! Certificate verification and the other TLS options.

use std::fs;
use std::path::Path;

use memchr::memmem;

use crate::support::{login::*, *};

const LEAF: &str = "-addext basicConstraints=critical,CA:FALSE";
const LOCAL_NAMES: &str = "-addext subjectAltName=DNS:localhost,IP:127.0.0.1";

fn format_issuer(name: &str) -> String {
    format!("-CA {name}.pem -CAkey {name}.key")
}

/// Plain `openssl x509 -req` writes X.509 v1 before OpenSSL 3.2, and `req` has a flag for it since.
fn create_v1_certificate(directory: &Path, name: &str, issuer: &str) {
    let files = format!("-keyout {name}.key -out {name}.csr");
    run_openssl(
        directory,
        &format!("req {NEW_KEY} -subj /CN=localhost {files}"),
    );
    let issuer = format_issuer(issuer);
    let command = match run_openssl(directory, "version").as_str() < "OpenSSL 3.2" {
        true => "x509 -req",
        false => "req -x509v1 -config /dev/null",
    };
    run_openssl(
        directory,
        &format!("{command} -in {name}.csr {issuer} -out {name}.pem"),
    );
    let text = run_openssl(directory, &format!("x509 -in {name}.pem -noout -text"));
    assert!(text.contains("Version: 1"), "{text}");
}

/// Returns the start of an `openssl ca` command of `issuer`, with an empty database.
fn prepare_ca_command(directory: &Path, issuer: &str) -> String {
    let settings = "[ca]\ndefault_ca=test\n[test]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n\
        default_md=sha256\ndefault_crl_days=1\npolicy=names\n[names]\ncommonName=supplied";
    fs::write(directory.join("ca.cnf"), settings).unwrap();
    fs::write(directory.join("index"), "").unwrap();
    format!("ca -batch -config ca.cnf -cert {issuer}.pem -keyfile {issuer}.key")
}

/// Writes `name.crl`, in which `issuer` revokes the certificates `revoked`.
fn create_crl(directory: &Path, name: &str, issuer: &str, revoked: &[&str], arguments: &str) {
    let command = prepare_ca_command(directory, issuer);
    for certificate in revoked {
        run_openssl(directory, &format!("{command} -revoke {certificate}.pem"));
    }
    run_openssl(
        directory,
        &format!("{command} -gencrl -out {name}.crl {arguments}"),
    );
}

fn get_fingerprint(directory: &Path, name: &str, digest: &str) -> String {
    run_openssl(
        directory,
        &format!("x509 -in {name}.pem -noout -fingerprint -{digest}"),
    )
}

/// Makes `server` present the certificates `chain`, and trust `ca.pem` for clients.
fn install_certificate(server: &Server, directory: &Path, chain: &[&str]) {
    let read = |name: &str| fs::read(directory.join(name)).unwrap();
    let write =
        |name, bytes: Vec<u8>| fs::write(server.directory.join("tls").join(name), bytes).unwrap();
    write(
        "server.pem",
        chain
            .iter()
            .flat_map(|name| read(&format!("{name}.pem")))
            .collect(),
    );
    write("server.key", read(&format!("{}.key", chain[0])));
    // MySQL verifies its own certificate against this file alone.
    write(
        "ca.pem",
        ["ca"]
            .iter()
            .chain(&chain[1..])
            .flat_map(|name| read(&format!("{name}.pem")))
            .collect(),
    );
    let sql = match server.is_mysql {
        true => "ALTER INSTANCE RELOAD TLS",
        false => "FLUSH SSL",
    };
    execute(&mut server.connect(None), sql);
}

/// One test, since each kind of certificate needs the same private server.
#[test]
fn each_mode_accepts_only_the_right_certificate() {
    let server = &Server::start(&[]);
    let directory = &server.directory.join("certificates");
    fs::create_dir_all(directory.join("trusted")).unwrap();
    let log_in = |options: &str| {
        log_in(
            server,
            &options.replace('$', &format!("{}/", directory.display())),
        )
    };
    let accept = |options: &str| {
        println!("accept {options}");
        expect_encrypted(log_in(options));
    };
    let reject = |options: &str, text| {
        println!("reject {options}");
        expect_login_error(log_in(options), TLS_ERRNO, text);
    };
    let issuer = format_issuer("ca");
    // The two authorities have the same name, so that only the signature distinguishes them.
    create_certificate(directory, "ca", "-subj /CN=authority");
    create_certificate(directory, "other", "-subj /CN=authority");

    println!("a certificate for another name, as behind a tunnel");
    let names = "-subj /CN=localhost -addext subjectAltName=DNS:db.example.test";
    create_certificate(directory, "named", &format!("{issuer} {LEAF} {names}"));
    install_certificate(server, directory, &["named"]);
    for options in [
        "ssl-ca=$ca.pem",
        "ssl&ssl-ca=$ca.pem",
        "ssl-mode=VERIFY_CA&ssl-ca=$ca.pem",
    ] {
        accept(options);
        reject(&options.replace("ca.pem", "other.pem"), "against ssl_ca");
    }
    accept("ssl-mode=REQUIRED&ssl-ca=$other.pem");
    reject("ssl-mode=VERIFY_IDENTITY", "the public authorities");
    for mode in ["ssl-mode=VERIFY_IDENTITY", "ssl-verify-server-cert"] {
        let options = format!("{mode}&ssl-ca=$ca.pem");
        reject(&options, "does not name 127.0.0.1");
        // The common name does not count beside a subjectAltName.
        reject(
            &format!("{options}&tls_server_name=localhost"),
            "does not name localhost",
        );
        reject(
            &format!("{options}&tls_sni_servername=db.example.test"),
            "does not name",
        );
        accept(&format!("{options}&tls_server_name=db.example.test"));
    }

    fs::copy(
        directory.join("other.pem"),
        directory.join("trusted/other.pem"),
    )
    .unwrap();
    fs::copy(directory.join("ca.key"), directory.join("trusted/ca.key")).unwrap();
    reject("ssl-capath=$trusted", "against ssl_ca");
    run_openssl(
        directory,
        "x509 -in ca.pem -outform DER -out trusted/ca.der",
    );
    accept("ssl-capath=$trusted");

    for digest in ["sha1", "sha256", "sha512"] {
        accept(&format!(
            "ssl-fp={}",
            get_fingerprint(directory, "named", digest)
        ));
        reject(
            &format!("ssl-fp={}", get_fingerprint(directory, "ca", digest)),
            "not in ssl_fp",
        );
    }
    let fingerprints = ["other", "named"].map(|name| get_fingerprint(directory, name, "sha256"));
    fs::write(
        directory.join("list"),
        format!("# pins\r\n{}", fingerprints.join("\r\n")),
    )
    .unwrap();
    accept("ssl-fplist=$list");
    reject("ssl-fplist=$list&ssl-ca=$other.pem", "against ssl_ca");

    println!("a chain, and revocation");
    create_certificate(
        directory,
        "middle",
        &format!("{issuer} -subj /CN=intermediate"),
    );
    let arguments = format!(
        "{} {LEAF} {LOCAL_NAMES} -subj /CN=db",
        format_issuer("middle")
    );
    create_certificate(directory, "leaf", &arguments);
    install_certificate(server, directory, &["leaf", "middle"]);
    let verify = "ssl-mode=VERIFY_IDENTITY&ssl-ca=$ca.pem";
    create_crl(directory, "empty", "middle", &[], "");
    create_crl(directory, "leaf", "middle", &["leaf"], "");
    create_crl(directory, "trusted/root", "ca", &["middle"], "");
    let past_dates = "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z";
    create_crl(directory, "expired", "middle", &[], past_dates);
    accept(&format!("{verify}&ssl-crl=$empty.crl"));
    reject(
        &format!("{verify}&ssl-crl=$leaf.crl"),
        "db\", which is revoked",
    );
    reject(
        &format!("{verify}&ssl-crl=$empty.crl&ssl-crlpath=$trusted"),
        "intermediate\", which is revoked",
    );
    reject(
        &format!("{verify}&ssl-crl=$expired.crl"),
        "no unexpired list",
    );
    reject(
        &format!("{verify}&ssl-crlpath=$trusted"),
        "no unexpired list",
    );

    println!("X.509 v1, on both sides");
    create_v1_certificate(directory, "v1", "ca");
    install_certificate(server, directory, &["v1"]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        accept(&format!(
            "{verify}&tls_server_name=LOCALHOST&tls-version={version}"
        ));
    }
    reject(verify, "names \"CN=localhost\", not 127.0.0.1");
    reject("ssl-ca=$other.pem", "against ssl_ca");
    reject(
        "ssl-mode=VERIFY_IDENTITY&tls_server_name=localhost",
        "the public authorities",
    );
    create_crl(directory, "v1", "ca", &["v1"], "");
    reject("ssl-ca=$ca.pem&ssl-crl=$v1.crl", "revoked");
    let account = format!("user={}&password=&ssl", create_user(server, "REQUIRE X509"));
    expect_login_error(log_in(&account), ACCESS_DENIED_ERRNO, "Access denied");
    accept(&format!("{account}&ssl-cert=$v1.pem&ssl-key=$v1.key"));
    expect_login_error(
        log_in("ssl-cert=$v1.pem&ssl-key=$ca.key"),
        0,
        "does not belong",
    );

    println!("a self-signed certificate that is its own authority");
    create_certificate(directory, "ca", &format!("-subj /CN=db {LOCAL_NAMES}"));
    install_certificate(server, directory, &["ca"]);
    accept(verify);
    reject("ssl-ca=$other.pem", "against ssl_ca");
    reject("ssl-mode=VERIFY_IDENTITY", "self-signed");
}

#[test]
fn versions_and_cipher_lists_restrict_the_handshake() {
    let server = &Server::shared();
    for (options, name, expected) in [
        (
            "tls-version=TLSv1,TLSv1.1,TLSv1.2",
            "Ssl_version",
            "TLSv1.2",
        ),
        ("tls-version=TLSv1.3", "Ssl_version", "TLSv1.3"),
        (
            "tls-ciphersuites=TLS_AES_128_GCM_SHA256",
            "Ssl_cipher",
            "TLS_AES_128_GCM_SHA256",
        ),
        (
            "tls-version=TLSv1.2&ssl-cipher=RC4-MD5:ECDHE+AESGCM:!AES256",
            "Ssl_cipher",
            "ECDHE-RSA-AES128-GCM-SHA256",
        ),
    ] {
        assert_eq!(get_session_status(log_in(server, options), name), expected);
    }
    // The server's key is RSA. PREFERRED does not fall back from a restriction that the user set.
    let options = "ssl-mode=PREFERRED&tls-version=TLSv1.2&ssl-cipher=ECDHE-ECDSA-AES128-GCM-SHA256";
    expect_login_error(log_in(server, options), TLS_ERRNO, "no common TLS version");
}

#[test]
fn an_invalid_file_is_rejected_with_its_option() {
    let server = &Server::shared();
    let directory = server.directory.join("tls");
    for (options, expected_text) in [
        ("ssl-ca=$/missing", "cannot read ssl_ca"),
        ("ssl-ca=$/server.key", "expected a certificate"),
        (
            "ssl-ca=$/ca.pem&ssl-crl=$/ca.pem",
            "expected a revocation list",
        ),
        (
            "ssl-ca=$/ca.pem&ssl-crlpath=$",
            "contains no revocation list",
        ),
        ("ssl-fplist=$/ca.pem", "line 1: expected a SHA-256"),
        (
            "ssl-cert=$/server.pem&ssl-key=$/ca.pem",
            "expected a private key",
        ),
        (
            "server-public-key-path=$/ca.pem",
            "expected an RSA public key",
        ),
    ] {
        let options = options.replace('$', directory.to_str().unwrap());
        expect_login_error(
            log_in(server, &format!("start_offline&{options}")),
            0,
            expected_text,
        );
    }
}

#[test]
fn an_untrusted_server_does_not_receive_the_password() {
    const CLEARTEXT: &str = "mysql_clear_password";
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let (issuer, names) = (
        format_issuer("ca"),
        format!("{LEAF} {LOCAL_NAMES} -subj /CN=db"),
    );
    create_certificate(directory, "ca", "-subj /CN=authority");
    create_certificate(directory, "genuine", &format!("{issuer} {names}"));
    create_certificate(directory, "untrusted", &names);
    run_openssl(
        directory,
        "req -new -key genuine.key -subj /CN=127.0.0.1 -out expired.csr",
    );
    let past_dates = "-startdate 20200101000000Z -enddate 20200102000000Z";
    let command = prepare_ca_command(directory, "ca");
    run_openssl(
        directory,
        &format!("{command} {past_dates} -in expired.csr -out expired.pem"),
    );
    let receive_login = |certificate: &str, key: &str, plugin, options: &str| {
        let server = UntrustedServer {
            certificate: &directory.join(format!("{certificate}.pem")),
            key: &directory.join(format!("{key}.key")),
            plugin,
        };
        server.receive_login(&format!("enable_cleartext_plugin&{options}"))
    };
    let contains = |received: &[u8], text: &str| memmem::find(received, text.as_bytes()).is_some();
    let ca = format!("ssl-ca={}/ca.pem", directory.display());
    let strict_options = [
        ca.clone(),
        format!("{ca}&ssl-mode=VERIFY_IDENTITY"),
        format!("{ca}&ssl-verify-server-cert"),
        format!("ssl-fp={}", get_fingerprint(directory, "genuine", "sha256")),
    ];
    for options in strict_options.iter().flat_map(|options| {
        ["1.2", "1.3"].map(|version| format!("{options}&tls-version=TLSv{version}"))
    }) {
        let (_, received) = receive_login("genuine", "genuine", CLEARTEXT, &options);
        assert!(contains(&received, UntrustedServer::PASSWORD), "{options}");
        assert!(
            contains(&received, UntrustedServer::COMMAND_MARKER),
            "{options}"
        );
        // The second server has the right certificate, but lacks its key.
        for (certificate, key) in [
            ("untrusted", "untrusted"),
            ("genuine", "untrusted"),
            ("expired", "genuine"),
        ] {
            let (error, received) = receive_login(certificate, key, CLEARTEXT, &options);
            assert_eq!(
                (error.errno, received.len()),
                (TLS_ERRNO, 0),
                "{options}: {error:?}"
            );
        }
    }
    let (error, received) = receive_login(
        "untrusted",
        "untrusted",
        CLEARTEXT,
        "ssl-mode=VERIFY_IDENTITY",
    );
    assert_eq!((error.errno, received.len()), (TLS_ERRNO, 0), "{error:?}");

    // MariaDB's flag checks a self-signed certificate at the end of the login.
    for plugin in [
        CLEARTEXT,
        "caching_sha2_password",
        "sha256_password",
        "client_ed25519",
    ] {
        let (error, received) =
            receive_login("untrusted", "untrusted", plugin, "ssl-verify-server-cert");
        assert_eq!(error.errno, TLS_ERRNO, "{error:?}");
        assert!(!contains(&received, UntrustedServer::PASSWORD), "{plugin}");
        assert!(
            !contains(&received, UntrustedServer::COMMAND_MARKER),
            "{plugin}"
        );
    }
}
