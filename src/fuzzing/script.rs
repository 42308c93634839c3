//! Splits arbitrary bytes as a SQL script.

use crate::sql::{
    lexer::Dialect,
    script::{ScriptReader, normalize_script},
};

/// Asserts that no statement is empty, so that the reader always advances.
pub fn split_script(script: &[u8]) {
    let script = normalize_script(script);
    for dialect in Dialect::ALL {
        let mut reader = ScriptReader::new(&script);
        while let Ok(Some(sql)) = reader.read_statement(dialect) {
            assert!(!sql.is_empty() && reader.get_line_number() <= script.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    const PIECES: &[&str] = &[
        "DELIMITER ",
        "USE ",
        "DROP ",
        "a",
        ";",
        "$$",
        "//",
        "*",
        "/*",
        "/*!",
        "/*M!999999\\-",
        "*/",
        "--",
        "#",
        " ",
        "\n",
        "\r",
        "'",
        "\"",
        "`",
        "\\",
        "g",
        "\u{feff}",
        "(",
        ")",
        " IN ",
        "VALUES",
        ":t",
        "@t",
        "?",
        ",",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn splits_and_expands_arbitrary_text(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..24)) {
            let text = pieces.concat();
            super::split_script(text.as_bytes());
            crate::fuzzing::parameters::expand_with_sample_arguments(text.as_bytes());
        }
    }
}
