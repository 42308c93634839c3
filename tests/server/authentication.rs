//! Authentication plugins, and logins that the server denies.

use memchr::memmem;
use mysql::prelude::Queryable;

use crate::support::{login::*, *};

#[test]
fn an_expired_password_is_reported_as_such() {
    let server = &Server::shared();
    let user = create_user(server, "IDENTIFIED BY 'secret' PASSWORD EXPIRE");
    let errno = if server.is_mysql { 1862 } else { 1820 };
    expect_login_error(
        log_in(server, &format!("user={user}&password=secret")),
        errno,
        "expired",
    );
}

/// MySQL answers an unknown user with a plugin that depends on the name.
#[test]
fn an_unknown_user_is_denied_access() {
    for index in 0..12 {
        let error = log_in(&Server::shared(), &format!("user=unknown{index}"))
            .err()
            .unwrap();
        assert!(
            matches!(error.errno, ACCESS_DENIED_ERRNO | 1698),
            "{error:?}"
        );
    }
}

#[test]
fn each_plugin_of_the_server_logs_in() {
    let server = &Server::shared();
    match server.is_mysql {
        true => check_sha2_plugins(server),
        false => check_account_with_several_plugins(server),
    }
}

fn check_sha2_plugins(server: &Server) {
    let plugins = ["sha256_password", "caching_sha2_password"];
    // With the server's 2,048-bit key, RSA encrypts up to 213 bytes.
    for (plugin, length) in plugins
        .into_iter()
        .flat_map(|plugin| [0, 213, 214].map(|n| (plugin, n)))
    {
        let password = "p".repeat(length);
        let user = create_user(server, &format!("IDENTIFIED WITH {plugin} BY '{password}'"));
        let account = format!("user={user}&password={password}");
        println!("{plugin}, {length} bytes");
        match length {
            214 => expect_login_error(log_in(server, &account), PLUGIN_ERRNO, "to 213 bytes"),
            _ => drop(log_in(server, &account).unwrap()),
        }
        expect_encrypted(log_in(server, &format!("{account}&ssl")));
        let result = log_in(server, &format!("{account}&password=wrong"));
        expect_login_error(result, ACCESS_DENIED_ERRNO, "Access denied");
    }

    let user = create_user(server, "IDENTIFIED WITH sha256_password BY 'secret'");
    let (account, directory) = (
        // A proxy has its own RSA key.
        format!("user={user}&password=secret&port={}", server.direct_port),
        server.directory.display(),
    );
    let key_file = tempfile::NamedTempFile::new().unwrap();
    let key: Option<(String, String)> = server
        .connect(None)
        .query_first("SHOW STATUS LIKE 'Rsa_public_key'")
        .unwrap();
    std::fs::write(&key_file, key.unwrap().1).unwrap();
    log_in(
        server,
        &format!(
            "{account}&server-public-key-path={}",
            key_file.path().display()
        ),
    )
    .unwrap();
    let result = log_in(server, &format!("{account}&socket={directory}/socket"));
    expect_login_error(result, ACCESS_DENIED_ERRNO, "not supported on a socket");
}

fn check_account_with_several_plugins(server: &Server) {
    let plugins = ["ed25519", "mysql_native_password", "ed25519"];
    let passwords = ["first", "second", "third"];
    let clauses = [0, 1, 2].map(|i| format!("{} USING PASSWORD('{}')", plugins[i], passwords[i]));
    let user = create_user(server, &format!("IDENTIFIED VIA {}", clauses.join(" OR ")));
    for password in passwords {
        log_in(server, &format!("user={user}&password={password}")).unwrap();
    }
    let result = log_in(server, &format!("user={user}&password=wrong"));
    expect_login_error(result, ACCESS_DENIED_ERRNO, "Access denied");
}

/// Each denied attempt counts towards the server's limit that locks an account.
#[test]
fn a_wrong_password_is_sent_once() {
    let server = &Server::shared();
    let proxy = FaultProxy::start_passthrough(server.port);
    let result = log_in(server, &format!("port={}&password=wrong", proxy.port));
    expect_login_error(result, ACCESS_DENIED_ERRNO, "Access denied");
    assert_eq!(proxy.accepted_count(), 1);
}

#[test]
fn the_cleartext_plugin_needs_its_option_and_tls() {
    let server = &Server::shared();
    let directory = server.directory.join("tls");
    let mock_server = UntrustedServer {
        certificate: &directory.join("server.pem"),
        key: &directory.join("server.key"),
        plugin: "mysql_clear_password",
    };
    let has_password =
        |bytes: &[u8]| memmem::find(bytes, UntrustedServer::PASSWORD.as_bytes()).is_some();
    assert!(has_password(
        &mock_server.receive_login("enable_cleartext_plugin").1
    ));
    let (error, received) = mock_server.receive_login("ssl");
    assert!(
        error.message.contains("set enable_cleartext_plugin") && !has_password(&received),
        "{error:?}"
    );

    let proxy = FaultProxy::start_passthrough(server.port);
    proxy.set_filter(|direction, bytes| {
        (direction == Direction::Reply && bytes[3] == 2).then_some(())?;
        *bytes = mock::encode_packet(2, b"\xfemysql_clear_password\0");
        Some((0, Fault::Pass))
    });
    let result = log_in(
        server,
        &format!("port={}&enable_cleartext_plugin&skip-ssl", proxy.port),
    );
    expect_login_error(result, PLUGIN_ERRNO, "needs TLS or a socket");
}
