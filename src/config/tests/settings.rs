use std::collections::HashSet;
use std::time::Duration;

use super::{
    super::{
        Options,
        table::{TABLE, normalize_name},
    },
    assert_rejected, create_socket_endpoint, create_tcp_endpoint, parse, parse_file, parse_query,
};

#[test]
fn unset_options_have_their_defaults() {
    let config = parse_query("").unwrap();
    assert_eq!(config.endpoints, [create_tcp_endpoint("localhost", 3306)]);
    assert_eq!((config.name.as_str(), config.database), ("asyncpool", None));
    assert_eq!(config.tls.mode, None);
    assert_eq!(config.marker_table, (None, "asyncpool_marker".into()));
    assert!(
        config.pipeline
            && config.batching
            && config.marker
            && !config.start_offline
            && !config.log_values
    );
    assert_eq!((config.workers, config.statement_cache), (1, 1024));
    assert_eq!((config.initial_connections, config.max_connections), (1, 8));
    for (time, seconds) in [
        (config.max_idle_time, 600),
        (config.checkout_timeout, 10),
        (config.checkout_warning, 30),
        (config.keepalive, 60),
        (config.max_lifetime, 1800),
        (config.connect_timeout, 10),
        (config.job_timeout, 3600),
        (config.ddl_timeout, 86400),
        (config.stall_timeout, 10),
        (config.outage_timeout, 0),
        (config.retry_timeout, 60),
        (config.slow_query_time, 1),
    ] {
        assert_eq!(time, Duration::from_secs(seconds));
    }
    assert_eq!(
        (config.max_queue_bytes, config.max_statement_bytes),
        (256 << 20, 128 << 20)
    );
    assert_eq!(
        (config.max_undelivered_bytes, config.max_result_bytes),
        (1 << 30, 1 << 30)
    );
    assert_rejected(Options::default().build(), "no user");
}

#[test]
fn options_with_equal_defaults_set_their_own_fields() {
    let config = parse_query(
        "checkout_timeout=1s&stall_timeout=2s&connect_timeout=3s&keepalive=4s&retry_timeout=5s\
         &outage_timeout=6s&max_undelivered_bytes=7&max_result_bytes=8&batching=off&start_offline\
         &ssl_cert=c&ssl_key=k&server_public_key_path=p",
    )
    .unwrap();
    let times = [
        config.checkout_timeout,
        config.stall_timeout,
        config.connect_timeout,
    ];
    assert_eq!(times.map(|time| time.as_secs()), [1, 2, 3]);
    let times = [
        config.keepalive,
        config.retry_timeout,
        config.outage_timeout,
    ];
    assert_eq!(times.map(|time| time.as_secs()), [4, 5, 6]);
    assert_eq!(
        (config.max_undelivered_bytes, config.max_result_bytes),
        (7, 8)
    );
    assert!(
        config.pipeline
            && !config.batching
            && config.marker
            && config.start_offline
            && !config.log_values
    );
    let files = [
        config.tls.certificate_file,
        config.tls.key_file,
        config.server_public_key_path,
    ];
    assert_eq!(files, ["c", "k", "p"].map(|path| Some(path.into())));
}

#[test]
fn no_two_options_share_a_name() {
    let mut unique_names = HashSet::new();
    for name in TABLE.iter().flat_map(|spec| spec.names) {
        assert!(unique_names.insert(normalize_name(name)), "{name}");
    }
}

#[test]
fn names_ignore_case_and_separators() {
    for name in ["MAX_CONNECTIONS", "max-connections", "maxSize", "MAXSIZE"] {
        assert_eq!(
            parse_query(&format!("{name}=3")).unwrap().max_connections,
            3
        );
    }
}

#[test]
fn an_unknown_name_gets_a_suggestion() {
    let get_error = |name| Options::default().set(name, "1").unwrap_err().to_string();
    assert_eq!(
        get_error("wrokers"),
        r#"unknown option "wrokers"; did you mean workers?"#
    );
    assert_eq!(get_error("colour"), r#"unknown option "colour""#);
    assert_eq!(get_error("password=hunter2"), "unknown option");
    assert_eq!(get_error(&"w".repeat(1 << 20)), "unknown option");
    assert_rejected(parse_query("skip-workers"), "unknown option");
}

#[test]
fn flags_accept_each_spelling() {
    for (text, on) in [
        ("log_values", true),
        ("log_values=TRUE", true),
        ("enable-log-values", true),
        ("skip-log-values=0", true),
        ("log_values&skip-log-values", false),
        ("log_values&disable-log-values=", false),
        ("log_values&log_values=no", false),
    ] {
        assert_eq!(parse_query(text).unwrap().log_values, on, "{text}");
    }
    assert_rejected(parse_query("log_values="), "log_values: expected on or off");
}

#[test]
fn counts_are_range_checked() {
    assert_eq!(parse_query("workers=64").unwrap().workers, 64);
    for text in ["0", "65", "-1", "4x", "", "18446744073709551617"] {
        assert_rejected(parse_query(&format!("workers={text}")), "from 1 to 64");
    }
    assert_rejected(parse_query("workers"), "workers: requires a value");
    assert_eq!(parse_query("initSize=0").unwrap().initial_connections, 0);
    assert_eq!(parse_query("initSize=20").unwrap().max_connections, 20);
    assert_rejected(
        parse_query("initSize=20&maxSize=8"),
        "above max_connections (8)",
    );
}

#[test]
fn durations_parse_with_their_unit() {
    for (text, millis) in [
        ("250ms", 250),
        ("1.5s", 1500),
        ("5M", 300_000),
        ("1h30m", 5_400_000),
        ("365d", 31_536_000_000),
        ("0", 0),
        ("0s", 0),
        ("off", 0),
    ] {
        let config = parse_query(&format!("job_timeout={text}")).unwrap();
        assert_eq!(config.job_timeout.as_millis(), millis, "{text}");
    }
    let overflow = format!("{}s1000ms", u64::MAX);
    for text in [
        "30",
        "-1s",
        "2y",
        "1ns",
        "",
        "99999999999999999999s",
        &overflow,
    ] {
        assert_rejected(
            parse_query(&format!("job_timeout={text}")),
            "expected a time",
        );
    }
    let config = parse_query("connect-timeout=3&maxIdleTime=60&connectionTimeOut=100").unwrap();
    let times = [
        config.connect_timeout,
        config.max_idle_time,
        config.checkout_timeout,
    ];
    assert_eq!(times.map(|time| time.as_millis()), [3000, 60_000, 100]);
}

#[test]
fn the_spelling_of_a_name_selects_the_implicit_unit() {
    for (name, expected_millis) in [
        ("connect_timeout", 500_000),
        ("connect-timeout", 500_000),
        ("CONNECT_TIMEOUT", 500_000),
        ("connectTimeout", 500),
    ] {
        for config in [
            parse_query(&format!("{name}=500")),
            parse_file(format!("[client]\nuser=u\nloose-{name}=500")),
        ] {
            assert_eq!(
                config.unwrap().connect_timeout.as_millis(),
                expected_millis,
                "{name}"
            );
        }
    }
    for name in [
        "ConnectTimeout",
        "ConnectionTimeout",
        "connection_timeout",
        "Keepalive",
        "maxLifetime",
    ] {
        assert_rejected(parse_query(&format!("{name}=15")), "with a unit");
        assert!(parse_query(&format!("{name}=15s")).is_ok(), "{name}");
    }
}

#[test]
fn sizes_parse_as_powers_of_1024() {
    for (text, bytes) in [
        ("1000", 1000),
        ("16M", 16 << 20),
        ("1.5kb", 1536),
        ("2GiB", 2 << 30),
        ("0", usize::MAX),
    ] {
        let config = parse_query(&format!("max_queue_bytes={text}")).unwrap();
        assert_eq!(config.max_queue_bytes, bytes, "{text}");
    }
    for text in ["0.1", "-1", "", "lots", "99999999999999999999"] {
        assert_rejected(
            parse_query(&format!("max_queue_bytes={text}")),
            "expected a size",
        );
    }
}

#[test]
fn a_memory_cap_lowers_only_the_default_sizes() {
    let get_sizes_in_mib = |query: &str, cap_mib: usize| {
        let mut options = Options::default();
        options.parse(&format!("mysql://game@?{query}")).unwrap();
        let config = options.with_memory_cap(cap_mib << 20).build().unwrap();
        [
            config.max_queue_bytes,
            config.max_undelivered_bytes,
            config.max_result_bytes,
            config.max_statement_bytes,
        ]
        .map(|bytes| bytes >> 20)
    };
    assert_eq!(get_sizes_in_mib("", 512), [64, 128, 128, 32]);
    assert_eq!(get_sizes_in_mib("", 8192), [256, 1024, 1024, 128]);
    assert_eq!(
        get_sizes_in_mib("maxResultBytes=1GiB", 512),
        [64, 128, 1024, 32]
    );
}

#[test]
fn text_that_reaches_sql_or_the_log_is_checked() {
    let table = parse_query("marker_table=`my-ops`.marks")
        .unwrap()
        .marker_table;
    assert_eq!(table, (Some("my-ops".into()), "marks".into()));
    for text in ["", "a.b.c", "a`b", "a b", ".a", &"a".repeat(65)] {
        assert_rejected(parse_query(&format!("marker_table={text}")), "schema.table");
    }
    assert_rejected(parse_query("name=a%0Ab"), "control character");
    assert_rejected(parse_query("password=a%00b"), "NUL");
    assert_rejected(parse_query("collation=utf8mb4_bin;DO 1"), "or a collation");
    assert_rejected(
        parse_query("charset=latin1&database=wörld"),
        "must be ASCII",
    );
}

#[test]
fn charset_and_collation_combine_in_any_order() {
    for (text, expected) in [
        ("charset=UTF-8", "utf8mb4"),
        ("characterEncoding=ISO-8859-1", "latin1"),
        (
            "charset=UTF8_GENERAL_CI",
            "utf8mb4 COLLATE utf8mb4_general_ci",
        ),
        (
            "collation=latin1_bin&charset=latin1",
            "latin1 COLLATE latin1_bin",
        ),
        (
            "charset=latin1&collation=latin1_bin",
            "latin1 COLLATE latin1_bin",
        ),
        ("collation=latin1_bin&charset=utf8", "utf8mb4"),
    ] {
        assert_eq!(
            parse_query(text).unwrap().charset.to_string(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn the_socket_applies_to_localhost_only() {
    let build_endpoints = |settings: &[(&str, &str)]| {
        let mut options = Options::default();
        for (name, value) in [("user", "game"), ("socket", "/s")].iter().chain(settings) {
            options.set(name, value).unwrap();
        }
        options.build().map(|config| config.endpoints)
    };
    assert_eq!(
        build_endpoints(&[("port", "1")]),
        Ok(vec![create_socket_endpoint("/s")])
    );
    assert_eq!(
        build_endpoints(&[("host", "db")]),
        Ok(vec![create_tcp_endpoint("db", 3306)])
    );
    assert_eq!(
        build_endpoints(&[("host", "localhost:1")]),
        Ok(vec![create_tcp_endpoint("localhost", 1)])
    );
    assert_eq!(
        build_endpoints(&[("protocol", "TCP")]),
        Ok(vec![create_tcp_endpoint("localhost", 3306)])
    );
    assert_rejected(
        build_endpoints(&[("host", "db"), ("protocol", "socket")]),
        "SOCKET",
    );
    assert_rejected(parse_query("protocol=socket"), "needs the socket option");
}

#[test]
fn a_failed_call_changes_nothing() {
    let mut options = Options::default();
    options.parse("mysql://game@db/world").unwrap();
    assert_rejected(
        options.parse("mysql://other@db2?init_sql=x&workers=0"),
        "workers",
    );
    assert_rejected(options.set("host", "db3,:"), "host");
    assert!(options.build() == parse("mysql://game@db/world"));
}
