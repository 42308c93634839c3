//! Logins that need a particular server version. `make test-logins` runs them.

use crate::support::{login::*, *};

#[test]
#[ignore = "needs MariaDB 11.8"]
fn parsec_and_the_automatic_certificate_of_mariadb() {
    let arguments = ["--ssl", "--plugin-load-add=auth_parsec"];
    let server = &Server::start_with_options(&["--flavor", "mariadb-11.8", "--no-tls"], &arguments);
    for plugin in ["mysql_native_password", "ed25519", "parsec"] {
        let user = create_user(
            server,
            &format!("IDENTIFIED VIA {plugin} USING PASSWORD('secret')"),
        );
        let log_in = |options| log_in(server, &format!("user={user}&password=secret&{options}"));
        expect_encrypted(log_in("ssl-verify-server-cert"));
        expect_login_error(
            log_in("ssl-mode=VERIFY_IDENTITY"),
            TLS_ERRNO,
            "set ssl_verify_server_cert",
        );
        expect_login_error(
            log_in("password=wrong"),
            ACCESS_DENIED_ERRNO,
            "Access denied",
        );
        expect_login_error(log_in("password="), ACCESS_DENIED_ERRNO, "Access denied");
        if plugin == "parsec" {
            // One in 256 nonces ends in a zero byte, which the driver would strip.
            (0..16).for_each(|_| drop(log_in("initial_connections=48").unwrap()));
        }
    }
    let account = format!("user={}&password=", create_user(server, ""));
    let result = log_in(server, &format!("{account}&ssl-verify-server-cert"));
    expect_login_error(result, TLS_ERRNO, "an empty password");

    let plugins = "parsec USING PASSWORD('first') OR ed25519 USING PASSWORD('second')";
    let user = create_user(server, &format!("IDENTIFIED VIA {plugins}"));
    expect_encrypted(log_in(
        server,
        &format!("user={user}&password=second&ssl-verify-server-cert"),
    ));
}

#[test]
#[ignore = "needs MySQL 8.4"]
fn the_generated_certificate_of_mysql_is_verified() {
    let arguments = ["--tls-version=TLSv1.3", "--auto-generate-certs=ON"];
    let server = &Server::start_with_options(&["--flavor", "mysql-8.4", "--no-tls"], &arguments);
    let log_in = |options: &str| {
        log_in(
            server,
            &options.replace('$', server.directory.to_str().unwrap()),
        )
    };
    expect_encrypted(log_in(
        "ssl-ca=$/data/ca.pem&ssl-cert=$/data/client-cert.pem&ssl-key=$/data/client-key.pem",
    ));
    expect_login_error(log_in("ssl-ca=$/tls/ca.pem"), TLS_ERRNO, "against ssl_ca");
    let result = log_in("ssl-ca=$/data/ca.pem&ssl-mode=VERIFY_IDENTITY");
    expect_login_error(result, TLS_ERRNO, "or ssl_mode=VERIFY_CA");
}

#[test]
#[ignore = "needs MySQL 5.7"]
fn only_preferred_falls_back_from_a_server_without_tls_1_2() {
    let server =
        &Server::start_with_options(&["--flavor", "mysql-5.7"], &["--tls-version=TLSv1,TLSv1.1"]);
    expect_login_error(
        log_in(server, "ssl-mode=REQUIRED"),
        TLS_ERRNO,
        "must offer TLS 1.3",
    );
    let pool = log_in(server, "ssl-mode=PREFERRED&workers=2").unwrap();
    let log = pool.take_log();
    assert_eq!(
        log.iter()
            .filter(|entry| entry.message.contains("not encrypted"))
            .count(),
        1,
        "{log:?}"
    );
    assert_eq!(get_session_status(Ok(pool), "Ssl_cipher"), "");
}
