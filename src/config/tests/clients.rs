//! Connection strings and files that were written for other clients.

use super::{
    super::SslMode, BuildResult, assert_rejected, create_socket_endpoint, create_tcp_endpoint,
    parse, parse_file, parse_query,
};

const URL: &str = "mysql://game:secret@db:3307/world";

/// Asserts that `actual` equals [`URL`] with the options in `query`.
#[track_caller]
fn assert_equivalent(actual: BuildResult, query: &str, context: &str) {
    assert_eq!(actual.as_ref().err(), None, "{context}");
    assert!(actual == parse(&format!("{URL}?{query}")), "{context}");
}

#[test]
fn connection_strings_equal_their_url() {
    for (text, query) in [
        (
            "user=game;password=secret;host=db;port=3307;database=world;charset=utf8mb4",
            "",
        ),
        (
            " Server = db ; Port=3307;;Uid=game;\r\nPwd='secret' ;Database=world;\n",
            "",
        ),
        (
            "Data Source=db:3307;User ID=game;Password=secret;Initial Catalog=world;SSL Mode=None;\
             Min Pool Size=2;Maximum Pool Size=40;connection timeout=15;ConnectionLifeTime=300;\
             Default Command Timeout=30;Allow User Variables=True;Pooling=true;Character Set=utf8",
            "skip-ssl&initSize=2&maxSize=40&checkout_timeout=15s&max_lifetime=5m&job_timeout=30s",
        ),
        (
            "server=db:3307;userid=game;password=secret;db=world;connectTimeout=500",
            "connect_timeout=500ms",
        ),
        (
            "jdbc:mysql://db:3307/world?user=game&password=secret&useSSL=false&useUnicode=true\
             &characterEncoding=UTF-8&serverTimezone=Europe/Paris&allowPublicKeyRetrieval=true",
            "skip-ssl",
        ),
        ("JDBC:mariadb://db:3307/world?user=game&password=secret", ""),
        ("jdbc:mariadb:sequential://game:secret@db:3307/world", ""),
        (
            "mysql://game:secret@db:3307/world?charset=utf8&waitForConnections=true&queueLimit=0\
             &multipleStatements=true&connectionLimit=5&idleTimeout=60000&acquireTimeout=250&debug",
            "max_connections=5&max_idle_time=1m&checkout_timeout=250ms",
        ),
    ] {
        assert_equivalent(parse(text), query, text);
    }
}

#[test]
fn pair_values_are_quoted_as_in_dotnet() {
    for (raw_value, expected) in [
        ("a=b#c'd\\", "a=b#c'd\\"),
        ("tcp://x.cnf", "tcp://x.cnf"),
        ("\" a;b \"", " a;b "),
        ("'a''b\"'", "a'b\""),
        ("''", ""),
        ("", ""),
    ] {
        for text in [
            format!("pwd={raw_value};uid=u"),
            format!("uid=u;pwd={raw_value}"),
        ] {
            assert_eq!(parse(&text).unwrap().password, expected, "{text}");
        }
    }
}

#[test]
fn pairs_select_a_socket() {
    for text in [
        "Protocol=Unix;Server=/s;Uid=u",
        "socketPath=/s;host=localhost:3306;user=u",
    ] {
        assert_eq!(
            parse(text).unwrap().endpoints,
            [create_socket_endpoint("/s")],
            "{text}"
        );
    }
    assert_rejected(parse("socket=/s;host=db"), "both a host and a socket");
}

#[test]
fn pairs_override_their_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "user=a\nhost=db").unwrap();
    let config = parse(&format!("user=b;defaults_file={}", file.path().display())).unwrap();
    assert_eq!(config.user, "b");
    assert_eq!(config.endpoints, [create_tcp_endpoint("db", 3306)]);
}

#[test]
fn errors_name_the_cause_and_not_the_password() {
    for (text, cause) in [
        ("colour=1;pwd=QQ", "setting 1: unknown option \"colour\""),
        ("uid=u;pwd=QQ;QQ;db=d", "setting 3, after the password"),
        (
            "uid=u;pwd=QQ;QQ=QQ",
            "needs quotes if it contains ;: unknown",
        ),
        ("uid=u;pwd='QQ", "does not end with it"),
        ("uid=u;pwd='QQ'QQ;db=d", "does not end with it"),
        ("user=u password=QQ", "separate settings with ;"),
        (
            "pwd=QQ;charset=gbk",
            "charset: expected one of utf8mb4, latin1",
        ),
        (
            "pwd=QQ;Load Balance=RoundRobin",
            "LoadBalance: only FailOver",
        ),
        ("pwd=QQ;queueLimit=10", "queueLimit: only 0"),
        ("pwd=QQ;timezone=Z", "timezone: only local"),
        ("uid=u;pwd=QQ;SslMode=VerifyCA", "VERIFY_CA needs ssl_ca"),
        (
            "Certificate Password=QQ",
            "CertificatePassword: not supported",
        ),
        (
            "jdbc:mysql://db?sessionVariables=a=QQ",
            "sessionVariables: not supported",
        ),
        (
            "jdbc:mysql://db/d;password=QQ",
            "settings in its database name",
        ),
        ("jdbc:mysql:loadbalance://u:QQ@db", "loadbalance"),
        ("jdbc:postgresql://u:QQ@db", "unknown URL scheme"),
        (
            "mysql://u@db?ssl={\"key\":\"QQ\"}",
            "ssl: an object may contain only",
        ),
    ] {
        assert_rejected(parse(text), cause);
        let message = parse(text).err().unwrap().to_string();
        assert!(!message.contains("QQ"), "{message}");
    }
}

#[test]
fn tls_spellings_select_a_mode() {
    use SslMode::{Disabled, Required, VerifyIdentity};
    for (query, expected) in [
        ("sslMode=verify-full", VerifyIdentity),
        ("sslMode=trust", Required),
        (
            "useSSL=true&requireSSL=false&verifyServerCertificate=false",
            Required,
        ),
        ("useSSL=false&requireSSL=false", Disabled),
        ("requireSSL=true", Required),
        (
            "useSSL=true&trustServerCertificate=true&serverSslCert=ca",
            Required,
        ),
        (
            "sslMode=verify-full&trustServerCertificate=true",
            VerifyIdentity,
        ),
        ("verifyServerCertificate=true&useSSL=true", VerifyIdentity),
        (
            "sslMode=VERIFY_IDENTITY&useSSL=false&verifyServerCertificate=false",
            VerifyIdentity,
        ),
        ("sslMode=DISABLED&useSSL=true", Required),
        (r#"ssl={"rejectUnauthorized": true}"#, VerifyIdentity),
        (r#"ssl={"rejectUnauthorized":false}"#, Required),
    ] {
        assert_eq!(
            parse_query(query).unwrap().tls.mode,
            Some(expected),
            "{query}"
        );
    }
}

#[test]
fn samp_file_parses_with_or_without_a_mysql_header() {
    const FILE: &str = "hostname = db\nusername = game\npassword = secret\ndatabase = world\n\
        auto_reconnect = true\nmulti_statements = false\npool_size = 2 ; threads\n\
        server_port = 3307\nssl_enable = false\nssl_ca_path =\nssl_cipher =\n";
    for header in ["", "[mysql]\n", "\u{feff}[log]\nlevel=1\n[MySQL]\n"] {
        for line_ending in ["\n", "\r\n"] {
            let content = format!("{header}{FILE}").replace('\n', line_ending);
            assert_equivalent(parse_file(&content), "maxSize=2&skip-ssl", &content);
        }
    }
    let config = parse_file(format!("{FILE}pool_size=0")).unwrap();
    assert_eq!((config.max_connections, config.workers), (1, 1));
}

#[test]
fn the_mysql_section_is_ignored_if_another_section_applies() {
    let config = parse_file("[mysql]\ndatabase=other\nssl-cipher=x\n[client]\nuser=u").unwrap();
    assert_eq!(config.database, None);
    let config = parse_file("[mysql]\nuser=u\npassword\nno-auto-rehash\nprompt=\\t").unwrap();
    assert_eq!(config.user, "u");
}

#[test]
fn my_cnf_lines_of_the_stock_client_are_accepted() {
    for lines in [
        "user=game\npass=secret\nhost=db:3307\nport=0\ndatabase=world",
        "us=game\npasswo=secret\nhos=db\npor=3307\ndata=world",
    ] {
        let content = format!(
            "[client]\n{lines}\nconnect_timeout=1\nconnect_timeout=0\n\
             compress\ndebug=d:t:o\nautocommit=0\nlocal-infile=1\nskip-reconnect"
        );
        assert_equivalent(parse_file(content), "", lines);
    }
    let config = parse_file("[client]\nuser=u\nport=1\nport=0").unwrap();
    assert_eq!(config.endpoints, [create_tcp_endpoint("localhost", 3306)]);

    let config = parse_file("[client]\nuser=u\nssl\nsocket=/s\nhost=localhost,db").unwrap();
    assert_eq!(
        config.endpoints,
        [
            create_socket_endpoint("/s"),
            create_tcp_endpoint("db", 3306)
        ]
    );
    assert_eq!(config.tls.mode, Some(SslMode::Required));
}
