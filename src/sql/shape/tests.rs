use super::*;
use crate::sql::lexer::Dialect;

fn parse(sql: &str) -> Option<StatementShape> {
    StatementShape::parse(sql.as_bytes(), Dialect::default())
}

#[test]
fn finds_only_top_level_equalities() {
    for (condition, expected) in [
        ("a = ? and t.`B` = 7 AND c > ? AND (d = ? OR e = 1)", "a b"),
        ("a = ? AND b = ? OR c = ?", ""),
        ("a BETWEEN 1 AND b = ?", ""),
        ("a = ? || b = ?", ""),
        (
            "NOT a = ? AND b <= ? AND c = ? + 1 AND d = e AND CURRENT_USER = 'x'",
            "",
        ),
        ("CASE WHEN x AND a = 1 AND y THEN 1 END", ""),
    ] {
        let shape = parse(&format!("DELETE FROM t WHERE {condition}")).unwrap();
        let columns = shape
            .predicates
            .into_iter()
            .filter_map(|predicate| Some(predicate.equality?.0.name));
        assert_eq!(
            columns.collect::<Vec<_>>().join(" "),
            expected,
            "{condition}"
        );
    }
}

#[test]
fn finds_every_table_of_a_join() {
    let sql = "SELECT a.x, b.* FROM db.a, b AS y LEFT OUTER JOIN c z ON z.k = IF(a.left, 1, 2) JOIN d WHERE k = ?;";
    let shape = parse(sql).unwrap();
    let tables = shape
        .tables
        .iter()
        .map(|table| (&sql[table.name.clone()], &*table.qualifier_name));
    assert_eq!(
        tables.collect::<Vec<_>>(),
        [("db.a", "a"), ("b", "y"), ("c", "z"), ("d", "d")]
    );
}

#[test]
fn rejects_everything_outside_the_whitelist() {
    for sql in [
        "SELECT 1",
        "SELECT a FROM t WHERE b IN (SELECT b FROM u)",
        "SELECT a FROM t WHERE b IN (TABLE u)",
        "SELECT a FROM t UNION SELECT a FROM u",
        "SELECT a FROM t NATURAL JOIN u",
        "SELECT a FROM t RIGHT JOIN u ON 1",
        "SELECT a FROM t FOR SYSTEM_TIME ALL",
        "SELECT a FROM t USE INDEX (b)",
        "SELECT SQL_CALC_FOUND_ROWS a FROM t",
        "SELECT /*+ MAX_EXECUTION_TIME(1) */ a FROM t",
        "SELECT SUM(a) OVER w FROM t",
        "SELECT RAND(), @a FROM t",
        "SELECT a FROM t LIMIT 1, 2",
        "UPDATE IGNORE t SET a = 1",
        "UPDATE LOW_PRIORITY t SET a = 1",
        "UPDATE t, u SET a = 1",
        "UPDATE t SET a = 1 /*M! , b = 2 */",
        "UPDATE t SET a = 1 WHERE b = 2 LIMIT 1",
        "DELETE FROM t WHERE a = 1 RETURNING a",
        "DELETE FROM t WHERE a = 1; DELETE FROM u",
        "INSERT t VALUES (1), (2)",
        "INSERT t (a, b) VALUES (1, a)",
        "INSERT t VALUES (UUID())",
        "INSERT t VALUES (1) AS new ON DUPLICATE KEY UPDATE a = new.a",
    ] {
        assert!(parse(sql).is_none(), "{sql}");
    }
    assert!(parse(&format!("DELETE FROM t WHERE {}", "(".repeat(200_000))).is_none());
}

proptest::proptest! {
    /// Random tokens rarely get past the first clause, so this mutates valid statements.
    #[test]
    fn parses_mutated_statements_without_panicking(
        sql in proptest::sample::select(&[
            "SELECT a , b . * FROM t x LEFT JOIN u ON x . a = u . a , v WHERE a = - 1 AND b = 'c' ORDER BY a DESC LIMIT 1",
            "INSERT INTO t ( a , b ) VALUES ( 1 , NOW ( ) ) ON DUPLICATE KEY UPDATE a = a + 2 , b = NULL",
            "UPDATE t SET a = a - 1 , b = 'c' WHERE ( a = 1 OR b ) AND c = 2 ;",
            "DELETE FROM d . t WHERE a = ? AND b IN ( ? , ? )",
        ]),
        replacements in proptest::collection::vec((0..64usize, 0..64usize, proptest::bool::ANY), 0..4),
    ) {
        let mut words: Vec<_> = sql.split(' ').collect();
        let word_count = words.len();
        for (target, source, is_deletion) in replacements {
            words[target % word_count] = if is_deletion { "" } else { words[source % word_count] };
        }
        crate::fuzzing::scan_sql(words.join(" ").as_bytes());
    }
}
