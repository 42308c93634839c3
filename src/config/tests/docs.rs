use super::{
    super::table::{TABLE, ValueKind},
    parse, parse_file,
};

const PAGE: &str = include_str!("../../../docs/options.md");

fn get_samples(language: &str) -> Vec<&'static str> {
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks.filter_map(|b| b.strip_prefix(language)).collect()
}

/// The rows of the tables that have a column of defaults.
fn get_option_rows() -> Vec<&'static str> {
    let tables = PAGE.split("\n\n").filter(|t| t.starts_with("| Option |"));
    tables.flat_map(|table| table.lines().skip(2)).collect()
}

#[test]
fn the_page_lists_exactly_the_options_defaults_and_limits() {
    let mut rows = get_option_rows();
    for spec in TABLE {
        let names: Vec<_> = spec.names.iter().map(|name| format!("`{name}`")).collect();
        if let ValueKind::Unsupported(_) | ValueKind::Ignored | ValueKind::Fixed(..) = spec.kind {
            assert!(names.iter().all(|name| PAGE.contains(name)), "{names:?}");
            continue;
        }
        let start = match spec.default {
            "" => format!("| {} | |", names.join(", ")),
            default => format!("| {} | `{default}` |", names.join(", ")),
        };
        let row = rows.iter().position(|row| row.starts_with(&start));
        let row = rows.remove(row.unwrap_or_else(|| panic!("no row starts with {start}")));
        if let ValueKind::Count(min, max, _) = spec.kind {
            assert!(row.contains(&format!(" {min} to {max}.")), "{row}");
        }
    }
    assert!(rows.is_empty(), "not options: {rows:?}");
}

#[test]
fn every_sample_parses() {
    let (strings, files) = (get_samples("text\n"), get_samples("ini\n"));
    assert!(!strings.is_empty() && !files.is_empty());
    assert_eq!(
        (strings.len() + files.len()) * 2,
        PAGE.matches("```").count()
    );
    for line in strings.iter().flat_map(|block| block.lines()) {
        assert_eq!(parse(line).err(), None, "{line}");
    }
    for file in files {
        assert_eq!(parse_file(file).err(), None, "{file}");
    }
}
