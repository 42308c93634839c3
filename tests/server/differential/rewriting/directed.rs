//! Fixed batches, which show that each rewrite is applied, uses an index, and needs its safeguards.

use super::comparison::{Comparison, MISMATCH_MESSAGE, Submission};
use crate::{
    differential::{STRICT, generator::create_statement},
    support::*,
};

/// Each table's name, its definition, and the query that fills it from the table `source`.
const TABLES: [(&str, &str, &str); 11] = [
    (
        "item",
        "id INT PRIMARY KEY, amount INT NOT NULL, tag INT",
        ROW_PER_KEY,
    ),
    (
        "tagged",
        "id INT PRIMARY KEY, amount INT NOT NULL, tag INT UNIQUE",
        ROW_PER_KEY,
    ),
    (
        "pair",
        "owner INT, slot INT, amount INT, PRIMARY KEY (owner, slot)",
        ROW_PER_SLOT,
    ),
    (
        "named",
        "name VARCHAR(9), slot INT, amount INT, PRIMARY KEY (name, slot)",
        ROW_PER_SLOT,
    ),
    (
        "latin",
        "name VARCHAR(9) CHARACTER SET latin1, slot INT, amount INT, PRIMARY KEY (name, slot)",
        ROW_PER_SLOT,
    ),
    (
        "mail",
        "id INT PRIMARY KEY, owner INT, priority INT, amount INT, KEY (owner, priority)",
        "SELECT k * 3 + slot, k, slot < 1, k + slot FROM source",
    ),
    (
        "reversed",
        "id INT, owner INT, amount INT, PRIMARY KEY (id DESC), KEY (owner)",
        "SELECT k * 3 + slot, k, 0 FROM source",
    ),
    (
        "log",
        "id INT AUTO_INCREMENT PRIMARY KEY, amount INT",
        "SELECT 1, 0",
    ),
    ("period", "day INT, amount INT", "SELECT 0, 0"),
    ("parent", "id INT PRIMARY KEY", "SELECT 0"),
    (
        "child",
        "id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id)",
        "SELECT 0, NULL",
    ),
];
const ROW_PER_KEY: &str = "SELECT k, k, k FROM source WHERE slot = 0";
const ROW_PER_SLOT: &str = "SELECT k, slot, k + slot FROM source";

fn find_tables(statements: &[&str]) -> Vec<(&'static str, &'static str, &'static str)> {
    let is_used = |name: &str| {
        statements
            .iter()
            .any(|sql| sql.split(' ').any(|word| word == name))
    };
    TABLES
        .into_iter()
        .filter(|(name, ..)| is_used(name))
        .collect()
}

/// Creates the tables that `statements` name.
fn create_comparison(statements: &[&str], key_count: usize, sql_mode: &str) -> Comparison {
    let definitions = find_tables(statements)
        .into_iter()
        .map(|(name, items, _)| format!("CREATE TABLE {name} ({items})"));
    let comparison = Comparison::new(
        PipelineMode::Pipelined,
        &Vec::from_iter(definitions).join(";"),
        sql_mode,
    );
    reset_tables(&comparison, statements, key_count);
    comparison
}

/// Fills the tables that `statements` name with the keys from 0 to `key_count` - 1.
fn reset_tables(comparison: &Comparison, statements: &[&str], key_count: usize) {
    let rows =
        Vec::from_iter((0..3 * key_count).map(|index| format!("({}, {})", index / 3, index % 3)))
            .join(",");
    let mut sql = format!(
        "SET foreign_key_checks = 0; CREATE TEMPORARY TABLE source (k INT, slot INT); INSERT source VALUES {rows}"
    );
    for (name, _, query) in find_tables(statements) {
        sql += &format!("; DELETE FROM {name}; INSERT {name} {query}; ANALYZE TABLE {name}");
    }
    comparison.execute(&sql);
}

/// Replaces each `?` with `key`, and each `'?'` with `key` as a string.
fn bind_key(sql: &str, key: usize, as_text: bool) -> Job {
    let params = sql
        .match_indices('?')
        .map(|(offset, _)| match sql[..offset].ends_with('\'') {
            true => Param::Text(key.to_string()),
            false => key.into(),
        });
    create_statement(&sql.replace("'?'", "?"), params.collect(), as_text)
}

const EXECUTION_COUNT: usize = 32;
/// On a busy machine, a statement's measured cost can be too high for it to be merged or deferred.
const MAX_ATTEMPT_COUNT: usize = 12;

/// Executes `sql` for distinct keys from `first_key`, after a batch that loads its tables and
/// measures its cost. Returns how much each of the session's `status_names` increased.
fn measure_batch<const N: usize>(
    comparison: &Comparison,
    sql: &str,
    first_key: usize,
    as_text: bool,
    status_names: [&str; N],
) -> [usize; N] {
    let run_batch = |first_key| {
        let jobs = (first_key..first_key + EXECUTION_COUNT).map(|key| bind_key(sql, key, as_text));
        let has_callback = !sql.ends_with("-- no callback");
        comparison.compare_batch(&Vec::from_iter(
            jobs.map(|job| Submission { job, has_callback }),
        ));
        status_names.map(|name| comparison.get_session_status(name))
    };
    let (before, after) = (run_batch(first_key), run_batch(first_key + EXECUTION_COUNT));
    std::array::from_fn(|index| after[index] - before[index])
}

/// Asserts that each statement is merged, both prepared and as text, without a table scan.
fn expect_merging(counter_name: &str, statements: &[&str]) {
    const KEY_COUNT: usize = 1000;
    let comparison = create_comparison(statements, KEY_COUNT, STRICT);
    let mut first_keys = (1..KEY_COUNT - 2 * EXECUTION_COUNT)
        .step_by(2 * EXECUTION_COUNT)
        .cycle();
    let mut failures = Vec::new();
    for (sql, as_text) in statements
        .iter()
        .flat_map(|sql| [(sql, false), (sql, true)])
    {
        let names = [counter_name, "Handler_read_rnd_next", "Handler_read_next"];
        let mut measurements = Vec::new();
        let is_merged = (0..MAX_ATTEMPT_COUNT).any(|attempt| {
            if attempt > 0 {
                reset_tables(&comparison, statements, KEY_COUNT);
            }
            let counts =
                measure_batch(&comparison, sql, first_keys.next().unwrap(), as_text, names);
            measurements.push(counts);
            let [command_count, scanned_count, index_read_count] = counts;
            command_count <= EXECUTION_COUNT / 2 && scanned_count + index_read_count < KEY_COUNT
        });
        if !is_merged {
            failures.push(format!(
                "{sql}, as_text={as_text}: {names:?} increased by {measurements:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn merges_inserts() {
    expect_merging(
        "Com_insert",
        &[
            "INSERT INTO period VALUES (?, ?)",
            "INSERT INTO log (amount) VALUES (?)",
            "INSERT INTO pair VALUES (?, 7, ?)",
            "INSERT INTO tagged VALUES (?, 1, NULL) ON DUPLICATE KEY UPDATE amount = amount + VALUES(amount) -- no callback",
        ],
    );
}

#[test]
fn merges_replaces() {
    expect_merging(
        "Com_replace",
        &[
            "REPLACE INTO item VALUES (?, -1, ?)",
            "REPLACE INTO tagged VALUES (?, -1, ?) -- no callback",
        ],
    );
}

#[test]
fn merges_updates_and_uses_an_index() {
    expect_merging(
        "Com_update",
        &[
            "UPDATE item SET amount = amount + ? WHERE id = '?'",
            "UPDATE tagged SET amount = amount - ? WHERE tag = ?",
            "UPDATE tagged SET tag = tag + 5000 WHERE id = ?",
            "UPDATE pair SET amount = amount + ? WHERE owner = ? AND slot = 1",
            "UPDATE named SET amount = amount + ? WHERE name = '?' AND slot = 1",
            "UPDATE latin SET amount = amount + ? WHERE name = '?' AND slot = 1",
        ],
    );
}

#[test]
fn merges_deletes_and_uses_an_index() {
    expect_merging(
        "Com_delete",
        &[
            "DELETE FROM tagged WHERE id = ?",
            "DELETE FROM pair WHERE owner = ? AND slot = 1",
            "DELETE FROM pair WHERE owner = ? -- no callback",
            "DELETE FROM pair WHERE owner = 1 AND slot = ? -- no callback",
            "DELETE FROM named WHERE name = '?' AND slot = 1",
            "DELETE FROM latin WHERE name = '?' AND slot = 1",
        ],
    );
}

#[test]
fn merges_selects_and_uses_an_index() {
    expect_merging(
        "Com_select",
        &[
            "SELECT * FROM item WHERE id = '?'",
            "SELECT * FROM pair WHERE owner = ? AND slot = 1",
            "SELECT amount FROM pair WHERE owner = ? AND amount > 0 ORDER BY slot DESC LIMIT 3",
            "SELECT * FROM latin WHERE name = '?' AND slot = 1",
            "SELECT * FROM mail WHERE owner = ?",
            "SELECT * FROM pair p LEFT JOIN item i ON i.id = p.amount WHERE p.owner = ?",
            "SELECT * FROM item i JOIN mail m ON m.owner = i.id WHERE i.id = ?",
        ],
    );
}

/// All sources have one composite key, so a list of row constructors would have one distinct item.
#[test]
fn uses_an_index_for_one_composite_key() {
    const KEY_COUNT: usize = 1000;
    let comparison = create_comparison(&["pair"], KEY_COUNT, STRICT);
    for (verb, counter_name, has_callback) in [
        ("SELECT *", "Com_select", true),
        ("DELETE", "Com_delete", false),
    ] {
        for as_text in [false, true] {
            let job = create_statement(
                &format!("{verb} FROM pair WHERE owner = ? AND slot = ?"),
                vec![7.into(), 1.into()],
                as_text,
            );
            let batch = vec![Submission { job, has_callback }; 200];
            let get_counts = || {
                [counter_name, "Handler_read_rnd_next"]
                    .map(|name| comparison.get_session_status(name))
            };
            comparison.compare_batch(&batch);
            let is_merged = (0..MAX_ATTEMPT_COUNT).any(|_| {
                let before = get_counts();
                comparison.compare_batch(&batch);
                let after = get_counts();
                assert!(
                    after[1] - before[1] < 3 * KEY_COUNT,
                    "{verb} scanned the table"
                );
                after[0] - before[0] < batch.len() / 2
            });
            assert!(is_merged, "{verb}, as_text={as_text}");
        }
    }
}

/// The order of these rows follows only from the index that the unchanged statement uses.
#[test]
fn keeps_the_index_order() {
    let statements = [
        "SELECT * FROM reversed WHERE owner = ?",
        "SELECT * FROM mail WHERE owner = ? ORDER BY priority",
        "SELECT * FROM mail WHERE owner = ? ORDER BY priority DESC",
        "SELECT * FROM item i JOIN mail m ON m.owner = i.id WHERE i.id = ?",
        "SELECT * FROM item i LEFT JOIN mail m ON m.owner = i.amount WHERE i.id = ?",
        "SELECT * FROM mail m JOIN item i ON m.owner = i.amount WHERE i.id = ?",
        "SELECT * FROM mail m JOIN pair p ON p.owner = m.amount WHERE m.owner = ?",
        "SELECT * FROM mail m JOIN pair p ON p.owner = m.amount WHERE m.owner = ? ORDER BY priority",
        "SELECT * FROM mail m JOIN item i ON i.id = m.amount WHERE m.owner = ? ORDER BY priority",
        "SELECT * FROM mail m JOIN item i ON i.id = m.amount WHERE m.owner = ?",
    ];
    for key_count in [20, 400] {
        let comparison = create_comparison(&statements, key_count, STRICT);
        for sql in statements {
            let jobs = (0..2 * EXECUTION_COUNT).map(|key| bind_key(sql, key, false));
            comparison.compare_batch(&Vec::from_iter(jobs.map(Submission::with_callback)));
        }
    }
}

/// MariaDB marks the columns of `item` NOT NULL for the first keys, which have a row in it.
#[test]
fn returns_no_null_in_a_not_null_column() {
    let sql = "SELECT i.amount FROM mail m LEFT JOIN item i ON i.id = m.id WHERE m.id = ?";
    let comparison = create_comparison(&[sql], 20, STRICT);
    let jobs = (0..60).map(|key| bind_key(sql, key, true));
    comparison.compare_batch(&Vec::from_iter(jobs.map(Submission::with_callback)));
}

/// Runs `statements` as text SQL, in a pool that has loaded their tables and measured their cost.
fn compare_statements(statements: &[&str], create_submission: fn(Job) -> Submission) {
    const KEY_COUNT: usize = 40;
    let comparison = create_comparison(statements, KEY_COUNT, "");
    let batch = Vec::from_iter(
        statements
            .iter()
            .map(|sql| match sql.starts_with("SELECT") {
                true => Submission::with_callback(sql!(*sql)),
                false => create_submission(sql!(*sql)),
            }),
    );
    // Statements that run individually cannot cause a rewrite backoff.
    for submission in batch.iter().cycle().take(24) {
        comparison.run_individually(submission);
    }
    for _ in 0..3 {
        reset_tables(&comparison, statements, KEY_COUNT);
        comparison.compare_batch(&batch);
    }
}

#[test]
fn detects_a_key_change_through_the_rowid_alias() {
    let statements = [
        "DELETE FROM item WHERE id = 1",
        "UPDATE item SET _rowid = 50 WHERE id = 2",
        "DELETE FROM item WHERE id = 50",
    ];
    compare_statements(&statements, Submission::without_callback);
}

/// Expects `statements` to equal the serial run, and to differ from it without `safeguard`.
fn expect_mismatch_without(
    safeguard: &str,
    statements: &[&str],
    create_submission: fn(Job) -> Submission,
) {
    if process::is_child() {
        return (0..MAX_ATTEMPT_COUNT)
            .for_each(|_| compare_statements(statements, create_submission));
    }
    compare_statements(statements, create_submission);
    let output = process::rerun(&["env", &format!("ASYNCPOOL_DISABLE_SAFEGUARD={safeguard}")]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        stderr.contains(MISMATCH_MESSAGE),
        "expected a mismatch without {safeguard}: {stderr}"
    );
}

/// Defines a test for each safeguard, with the statements whose result it protects.
macro_rules! safeguard_tests {
    ($($safeguard:ident, $create_submission:ident: $statements:expr;)+) => {
        mod fails_without {
            use super::*;
            $(
                #[test]
                fn $safeguard() {
                    expect_mismatch_without(stringify!($safeguard), &$statements, Submission::$create_submission);
                }
            )+
        }
    };
}

safeguard_tests! {
    conflict_order, without_callback: [
        "INSERT INTO item VALUES (50, 0, 0)",
        "DELETE FROM item WHERE id = '51'",
        "INSERT INTO item VALUES (51, 0, 0)",
    ];
    key_change, without_callback: [
        "DELETE FROM item WHERE id = 1",
        "UPDATE item SET id = 50 WHERE id = 2",
        "DELETE FROM item WHERE id = 50",
    ];
    unique_key_order, without_callback: [
        "DELETE FROM tagged WHERE id = 1",
        "INSERT INTO tagged VALUES (50, 0, 2)",
        "DELETE FROM tagged WHERE id = 2",
    ];
    foreign_key_order, without_callback: [
        "INSERT INTO parent VALUES (1)",
        "INSERT INTO child VALUES (1, 2)",
        "INSERT INTO parent VALUES (2)",
    ];
    shared_arguments, without_callback: [
        "DELETE FROM item WHERE id = 1 AND amount > 0",
        "DELETE FROM item WHERE id = 2 AND amount > 9",
    ];
    distinct_keys, without_callback: ["UPDATE item SET amount = amount + 1 WHERE id = 1"; 2];
    update_order, without_callback: [
        "UPDATE tagged SET tag = 1 WHERE id = 2",
        "UPDATE tagged SET tag = 50 WHERE id = 1",
    ];
    warning_check, without_callback: [
        "INSERT INTO item VALUES (50, 0, 0)",
        "INSERT INTO item VALUES (51, NULL, 0)",
    ];
    row_count_check, with_callback: ["DELETE FROM item WHERE id = 1", "DELETE FROM item WHERE id = 50"];
    read_order, with_callback: [
        "SELECT * FROM mail WHERE owner = 1 ORDER BY priority DESC",
        "SELECT * FROM mail WHERE owner = 2 ORDER BY priority DESC",
    ].repeat(8);
    read_limit, with_callback: ["SELECT * FROM pair WHERE owner = 1 LIMIT 2"; 16];
    deferred_read_conflict, without_callback: [
        "UPDATE item SET amount = 50 WHERE id = 1",
        "SELECT amount FROM item WHERE id = 2",
        "UPDATE item SET amount = 50 WHERE id = 2",
    ];
}
