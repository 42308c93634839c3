//! Checks the import rules of docs/architecture.md.

use std::{collections::BTreeSet, fs, path::Path};

/// Every module may import these.
const BASE_MODULES: &[&str] = &[
    "config",
    "error",
    "fault_injection",
    "job",
    "result",
    "server_error",
    "time",
];

/// What else each module may import.
const LAYERS: &[(&str, &[&str])] = &[
    ("os", &[]),
    ("sql", &[]),
    ("plan", &["sql"]),
    ("observe", &["os"]),
    ("client", &["os"]),
    ("journal", &["os"]),
    ("context", &["client", "observe", "os"]),
    (
        "session",
        &["client", "context", "observe", "os", "plan", "sql"],
    ),
    (
        "executor",
        &[
            "client", "context", "observe", "os", "plan", "session", "sql",
        ],
    ),
    (
        "pool",
        &[
            "client", "context", "executor", "journal", "observe", "os", "plan", "session", "sql",
        ],
    ),
    ("journal_command", &["journal", "observe", "pool", "sql"]),
    ("ffi", &["observe", "os", "pool", "sql"]),
];

/// The module's source, without comments and unit tests.
fn read_source(path: &Path) -> String {
    let is_test = ["tests", "fixtures", "simulation"]
        .iter()
        .any(|name| path.file_stem() == Some(name.as_ref()));
    if is_test {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path)
            .unwrap()
            .map(|entry| read_source(&entry.unwrap().path()))
            .collect()
    } else {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        code.lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| [line, "\n"])
            .collect()
    }
}

/// The first segment of each path that starts with `crate::`.
fn find_imports(source: &str) -> BTreeSet<&str> {
    let mut modules = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        let mut depth = 0;
        let mut starts = Vec::from_iter((!path.starts_with('{')).then_some(0));
        for (index, character) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match character {
                _ if depth == 0 => break,
                '{' | ',' if depth == 1 => starts.push(index + 1),
                _ => {}
            }
        }
        let names = starts.into_iter().filter_map(|start| {
            path[start..]
                .trim_start()
                .split(|c: char| c != '_' && !c.is_alphanumeric())
                .next()
        });
        modules.extend(names.filter(|name| !name.is_empty()));
    }
    modules
}

#[test]
fn modules_import_only_lower_layers() {
    let mut violations = Vec::new();
    for entry in fs::read_dir("src").unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        let allowed = match LAYERS.iter().find(|(name, _)| *name == module) {
            Some((_, allowed)) => *allowed,
            None if ["lib", "bin", "fuzzing"].contains(&module) => continue,
            None if BASE_MODULES.contains(&module) => &[],
            None => panic!("{module} has no row in LAYERS"),
        };
        for import in find_imports(&read_source(&path)) {
            if import != module && !allowed.contains(&import) && !BASE_MODULES.contains(&import) {
                violations.push(format!("{module} imports {import}"));
            }
        }
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn finds_nested_imports() {
    let source = "use crate::{a::{b, c}, d,\n};\nuse crate::e::{f, g};";
    assert_eq!(find_imports(source), BTreeSet::from(["a", "d", "e"]));
}

#[test]
fn plans_use_no_clock_lock_or_io() {
    let source = read_source(Path::new("src/plan")) + &read_source(Path::new("src/sql"));
    for name in [
        "Instant::now",
        ".elapsed()",
        "time::is_expired",
        "Mutex",
        "std::io",
        "std::net",
        "std::fs",
        "thread::",
    ] {
        assert!(!source.contains(name), "{name}");
    }
}

#[test]
fn only_the_login_imports_the_driver() {
    let count_uses = |path: &str| {
        let source = read_source(Path::new(path));
        source.matches(" mysql::").count() + source.matches("driver_stream::").count()
    };
    assert_eq!(count_uses("src"), count_uses("src/client/login.rs"));
    assert!(count_uses("src") > 0);
}
