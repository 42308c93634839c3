use std::fs;

use super::{
    super::SslMode, assert_rejected, create_socket_endpoint, create_tcp_endpoint, parse, parse_file,
};

const FLAT: &str = "# pool\nip=db\nport=3307\nusername=game\npassword=p@#;=%\\s\ndbname=wörld\n\
    initSize=10\nmaxSize=1024\nmaxIdleTime=60\nconnectionTimeOut=100\n";

#[test]
fn a_flat_file_parses_in_every_encoding_and_layout() {
    let expected = parse(
        "mysql://game:p@#;=%\\s@db:3307/wörld?initial_connections=10&max_connections=1024\
         &max_idle_time=1m&checkout_timeout=100ms",
    );
    let format_lines = |change: fn(&str, &str) -> String| -> Vec<u8> {
        let settings = FLAT.lines().filter_map(|line| line.split_once('='));
        let text: String = settings.map(|(name, value)| change(name, value)).collect();
        text.into()
    };
    let with_bom = format!("\u{feff}{FLAT}");
    let variants: [Vec<u8>; 9] = [
        FLAT.into(),
        FLAT.replace('\n', "\r\n").into(),
        FLAT.replace('\n', "\r").into(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.into(),
        [b"#\xca\xfd\xbe\xdd\xbf\xe2\n", FLAT.as_bytes()].concat(),
        format_lines(|name, value| format!("\t{} = {value} \n\n", name.to_uppercase())),
        format_lines(|name, value| format!("{name}={value} # note\n  ; note\n")),
        format_lines(|name, value| format!("{name}='{value}' ; note\n")),
    ];
    for (number, content) in variants.iter().enumerate() {
        assert!(
            parse_file(content).unwrap() == *expected.as_ref().unwrap(),
            "{number}"
        );
    }
}

#[test]
fn sections_of_other_programs_are_ignored() {
    let config = parse_file(
        "[client-server]\nsocket = /s\n\
         [mysqld]\nuser = mysql\nssl-cipher = x\nnot a setting\n\
         [Client] # tools\nuser = game\npassword\nno-auto-rehash\npager = \"less\n\
         default-character-set = latin1\nloose-skip-ssl # local = safe\n\
         [mysql]\ndatabase = other\n\
         [asyncpool]\nworkers = 4 ; cores\nloose-later-option = 1\n",
    )
    .unwrap();
    assert_eq!(config.endpoints, [create_socket_endpoint("/s")]);
    assert_eq!((&*config.user, &*config.password), ("game", ""));
    assert_eq!((config.database, config.workers), (None, 4));
    assert_eq!(config.tls.mode, Some(SslMode::Disabled));
}

/// The expected values are those that `my_print_defaults` prints.
#[test]
fn passwords_parse_as_in_the_mysql_client() {
    for (raw_value, password) in [
        ("p;x=%@", "p;x=%@"),
        ("p # note", "p"),
        (r#""p#x" # note"#, "p#x"),
        (r#"'p"x'"#, r#"p"x"#),
        (r"p\sx\tb\\c\qd\", "p x\tb\\c\\qd\\"),
        ("it's#x", "it's#x"),
        (r#""a"b""#, r#"a"b"#),
        (r##""a\"#b""##, "a\"#b"),
        (r#"" a ""#, " a "),
        (r#""a\""#, "a\\"),
        ("", ""),
        ("\"abc", "\"abc"),
        ("'abc\"", "'abc\""),
        ("\"a\"bc", "\"a\"bc"),
        ("\"abc # note", "\"abc # note"),
        ("\"a\"b # note", "\"a\"b"),
        ("\"", "\""),
    ] {
        let config = parse_file(format!("[client]\nuser=u\npassword={raw_value}\n")).unwrap();
        assert_eq!(config.password, password, "{raw_value}");
    }
}

#[test]
fn an_error_contains_the_line_number_and_not_the_value() {
    for (header, line, cause) in [
        ("[client]", "password=QQ#QQ", "put the value in quotes"),
        ("[client]", "password=#QQ", "put the value in quotes"),
        ("[client]", "password=QQ ;QQ", "put the value in quotes"),
        ("[client]", "host=\"QQ", "does not end with it"),
        ("", "password=\"QQ", "does not end with it"),
        (
            "[mysql]",
            "password=QQ\\tQQ",
            "may or may not start an escape",
        ),
        ("[mysql]", "autocommit=QQ", "only on is supported"),
        ("[client]", "password=“QQ”", "curly quotes"),
        ("[client]", "password QQ", "expected name=value"),
        ("[client]", "pasword=QQ", "did you mean password?"),
        ("[client]", "ssl-mod=REQUIRED", "did you mean ssl_mode?"),
        ("[client]", "ssl-passphrase=QQ", "unknown option"),
        ("[client]", "loose-tls-version=QQ", "expected TLSv1.2"),
        ("[client]", "ssl-fips-mode=ON", "only off"),
        ("[client]", "[QQ", "has no ]"),
        ("[client]", "!QQ", "expected !include"),
        ("[asyncpool]", "QQ", "unknown option"),
        ("[asyncpool]", "init_sql=SET a=1 ; SET b=2", "in quotes"),
        ("", "password=QQ #QQ", "put the value in quotes"),
        ("", "user=u;password=QQ", "one name=value on each line"),
        ("", "password: QQ", "expected name=value"),
        ("", "password", "requires a value"),
        ("", "maxSise=QQ", "did you mean maxSize?"),
        ("", "port=QQ", "port: expected"),
        ("", "defaults-file=QQ", "!include"),
    ] {
        let result = parse_file(format!("{header}\r\nuser=u\r\n{line}\r\n"));
        assert_rejected(result.clone(), cause);
        let message = result.err().unwrap().to_string();
        let (_, after_location) = message.split_once("my.cnf, line 3: ").expect(&message);
        assert!(!after_location.contains("QQ"), "{message}");
    }
}

#[test]
fn invalid_files_are_rejected() {
    assert_rejected(parse("no/such/my.cnf"), "no/such/my.cnf: cannot read");
    assert_rejected(
        parse_file(b"user=u\npassword=p\xe4ss"),
        "save the file as UTF-8",
    );
    assert_rejected(parse_file("u\0s\0e\0r\0"), "not a text file");
    assert_rejected(parse_file("[database]\nuser=u"), "no options");
    assert_rejected(parse_file("#".repeat((1 << 20) + 1)), "larger than 1 MiB");
}

#[test]
fn includes_are_read_in_order_and_a_url_overrides_its_file() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().display();
    let write = |name, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write("2.cnf", "[client]\ninit-command=second\n[mysqld]");
    write("1.cnf", "[client]\ninit-command=first");
    write("1.cnf.bak", "[client]\ninit-command=never");
    write(
        "main",
        &format!("[client]\n!includedir {root}\nhost=db\nuser=a\nport=1"),
    );
    let config = parse(&format!("mysql://b@?port=2&defaults-file={root}/main")).unwrap();
    assert_eq!(config.init_sql, ["first", "second"]);
    assert_eq!(
        (&*config.user, config.endpoints),
        ("b", vec![create_tcp_endpoint("db", 2)])
    );

    write(
        "loop",
        &format!("!include {root}/loop\n!include {root}/loop"),
    );
    assert_rejected(
        parse_file(format!("!include {root}/loop")),
        "include itself",
    );
    assert_rejected(
        parse_file(format!("!include {root}/none")),
        "none: cannot read",
    );
}
