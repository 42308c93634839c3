use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{
    super::{Options, table::TABLE},
    parse, parse_file,
};

/// Mostly separators. No message contains `Z` or `é`, so either one reveals a leak.
const SPECIAL_CHARACTERS: &str = r#"[Zé@#;=%\\/?&:,'" \[\]]{1,10}"#;

fn create_seeded_config() -> ProptestConfig {
    ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn any_password_can_be_written(password in prop_oneof![SPECIAL_CHARACTERS, "[^\0\u{fffd}]{0,20}"]) {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        let escaped = password.replace('\\', r"\\").replace('"', "\\\"");
        let escaped = escaped.replace('\n', r"\n").replace('\r', r"\r");
        for result in [
            parse(&format!("mysql://u:{encoded}@db/d")),
            parse(&format!("mysql://u@db/d?password={encoded}")),
            parse(&format!("user=u;password='{}';host=db", password.replace('\'', "''"))),
            parse_file(format!("[client]\nuser=u\npassword=\"{escaped}\" # note\n")),
        ] {
            prop_assert_eq!(&result?.password, &password);
        }
    }

    #[test]
    fn an_unescaped_password_is_parsed_or_rejected_without_leaking(password in SPECIAL_CHARACTERS) {
        for text in [
            format!("mysql://u:{password}@db/d"),
            format!("db;3306;u;{password};d"),
            format!("tcp://db;u;{password}"),
        ] {
            match parse(&text) {
                Ok(config) => prop_assert_eq!(&config.password, &password),
                Err(error) => prop_assert!(!error.to_string().contains(['Z', 'é']), "{error}"),
            }
        }
    }

    #[test]
    fn no_error_about_pairs_shows_the_password(password in SPECIAL_CHARACTERS) {
        if let Err(error) = parse(&format!("user=u;password={password};host=db")) {
            prop_assert!(!error.to_string().contains(['Z', 'é']), "{error}");
        }
    }

    #[test]
    fn no_error_about_a_file_shows_the_password(
        header in select(&["", "[client]"][..]),
        separator in select(&["=", " ", ":", "=\n", ""][..]),
        password in SPECIAL_CHARACTERS,
    ) {
        if let Err(error) = parse_file(format!("{header}\nuser=u\npassword{separator}{password}")) {
            let message = error.to_string();
            let (_, after_path) = message.split_once("my.cnf").unwrap();
            prop_assert!(!after_path.contains(['Z', 'é']), "{message}");
        }
    }

    #[test]
    fn a_rejected_value_names_its_option_and_changes_nothing(
        spec in 0..TABLE.len(),
        value in prop_oneof![SPECIAL_CHARACTERS, "[0-9.]{0,22}(ms|s|y|K|EiB|e99)?"],
    ) {
        let name = TABLE[spec].names[0];
        let mut options = Options::default();
        options.set("user", "u")?;
        let before = options.build();
        if name != "defaults_file" && let Err(error) = options.set(name, &value) {
            prop_assert!(error.to_string().starts_with(name));
            prop_assert!(options.build() == before);
        }
    }
}
