use super::{
    super::{Options, SslMode},
    assert_rejected, create_socket_endpoint, create_tcp_endpoint, parse, parse_query,
};

#[test]
fn every_form_parses_to_the_same_options() {
    let expected = parse("mysql://game:p@#=%:+@db:3307/world").unwrap();
    assert_eq!(expected.endpoints, [create_tcp_endpoint("db", 3307)]);
    assert_eq!((&*expected.user, &*expected.password), ("game", "p@#=%:+"));
    assert_eq!(expected.database.as_deref(), Some("world"));
    assert_eq!(expected.name, "world");
    for text in [
        " MariaDB://g%61me:p%40%23%3D%25%3A%2B@db:3307/world?\r\n",
        "mysql://db:1?port=3307&user=game&password=p@#=%:+&database=world",
        "db;3307;game;p@#=%:+;world",
        "db; 3307; game;p@#=%:+;world;\n",
        "tcp://db:3307/world;game;p@#=%:+\n",
    ] {
        assert!(parse(text).unwrap() == expected, "{text}");
    }
}

#[test]
fn a_host_list_parses_to_endpoints() {
    let endpoints = parse("mysql://u@a:1,b,[::1],[::2]:2?port=9")
        .unwrap()
        .endpoints;
    assert_eq!(
        endpoints,
        [
            create_tcp_endpoint("a", 1),
            create_tcp_endpoint("b", 9),
            create_tcp_endpoint("::1", 9),
            create_tcp_endpoint("::2", 2)
        ]
    );
    assert_eq!(endpoints[3].to_string(), "[::2]:2");
    assert_eq!(
        parse("::1;7;u;;").unwrap().endpoints,
        [create_tcp_endpoint("::1", 7)]
    );
    for hosts in [
        "a,", "a:0", "a:65536", "a:", ":1", "[::1", "[a]", "a b", ".",
    ] {
        assert_rejected(parse(&format!("mysql://u@{hosts}/d")), "host: expected");
    }
}

#[test]
fn a_string_overrides_the_endpoint_set_before() {
    for (text, endpoint) in [
        (
            "mysql://u@localhost:3306/d?socket=%2Fs",
            create_socket_endpoint("/s"),
        ),
        ("mysql://u@/d?socket=/s", create_socket_endpoint("/s")),
        (".;/s;u;p;d", create_socket_endpoint("/s")),
        ("localhost;7;u;p;d", create_tcp_endpoint("localhost", 7)),
        (
            "tcp://localhost;u;p",
            create_tcp_endpoint("localhost", 3306),
        ),
    ] {
        let mut options = Options::default();
        options.set("host", "old").unwrap();
        options.set("socket", "/old").unwrap();
        options.parse(text).unwrap();
        assert_eq!(options.build().unwrap().endpoints, [endpoint], "{text}");
    }
    assert_rejected(parse("mysql://u@db?socket=/s"), "both a host and a socket");
}

#[test]
fn init_sql_accumulates_and_keeps_plus_signs() {
    let config = parse_query("init_sql=SET @a='+1'&init-command=SET%20b=2").unwrap();
    assert_eq!(config.init_sql, ["SET @a='+1'", "SET b=2"]);
}

#[test]
fn the_sixth_trinitycore_field_sets_the_tls_mode() {
    let parse_mode = |field| parse(&format!("db;1;u;p;d{field}")).unwrap().tls.mode;
    assert_eq!(parse_mode(""), None);
    assert_eq!(parse_mode(";ssl"), Some(SslMode::Required));
    assert_eq!(parse_mode(";nossl"), Some(SslMode::Disabled));
    assert_eq!(parse_mode(";off"), Some(SslMode::Disabled));
}

#[test]
fn a_password_does_not_affect_format_detection() {
    assert_eq!(parse("db;1;u;tcp://x;d.cnf").unwrap().password, "tcp://x");
    assert_eq!(parse("tcp://db;u; a;b.cnf ").unwrap().password, " a;b.cnf ");
    assert_eq!(parse("mysql://u:a;b@db").unwrap().password, "a;b");
}

#[test]
fn malformed_strings_name_the_cause_and_not_the_password() {
    for (text, cause) in [
        ("mysql://u:QQ/QQ@db/d", "%2F"),
        ("mysql://u:QQ?QQ@db/d", "%3F"),
        ("mysql://u:QQ@QQ?QQ=QQ@db/d", "%3F"),
        ("mysql://u:QQ%41%QQ@db", "%25"),
        ("mysql://u:QQ%ff@db", "%25"),
        ("mysql://u:QQ", "port"),
        ("mysql://u@db?password=QQ&QQ", "%26"),
        ("mysql://u@db?password:QQ", "unknown option"),
        ("postgres://u:QQ@db", "unknown URL scheme"),
        ("u:QQ@db/d", "expected mysql://"),
        ("u:QQ@db/d.ini", "cannot read"),
        ("", "expected mysql://"),
        ("db;1;u;QQ", "found 4"),
        ("db;1;u;QQ;QQ;d", "a password that contains ;"),
        ("db;QQ;u;1;d", "port"),
        (".;;u;QQ;d", "socket"),
        ("tcp://db;QQ", "expected tcp://"),
    ] {
        assert_rejected(parse(text), cause);
        assert!(
            !parse(text).err().unwrap().to_string().contains("QQ"),
            "{text}"
        );
    }
}
