use super::*;
use TestArgument::{Int, List, Name};

#[derive(Clone)]
enum TestArgument {
    Int(i64),
    List(Vec<TestArgument>),
    Name(&'static str),
}

impl ToArgument for TestArgument {
    fn to_argument(&self) -> Result<Argument<'_, Self>> {
        Ok(match self {
            Int(value) => Argument::Value(Param::Int(*value)),
            List(items) => Argument::List(items),
            Name(name) => Argument::Name(name.as_bytes()),
        })
    }
}

fn create_list(values: impl IntoIterator<Item = i64>) -> TestArgument {
    List(values.into_iter().map(Int).collect())
}

/// The expanded SQL followed by its values, or the error message.
fn format_expansion(sql: &str, arguments: &[TestArgument]) -> String {
    let expansion = match expand(
        sql.as_bytes(),
        &Placeholders::find(sql.as_bytes()),
        arguments,
    ) {
        Ok(expansion) => expansion,
        Err(error) => return error.to_string(),
    };
    let values = expansion.params.iter().map(|param| match param {
        Param::Int(value) => format!(" {value}"),
        _ => unreachable!(),
    });
    String::from_utf8(expansion.sql).unwrap() + " |" + &values.collect::<String>()
}

#[test]
fn binds_names() {
    let arguments = [
        Name("a"),
        Int(1),
        Name("@b"),
        Int(2),
        Name(":unused"),
        Int(3),
    ];
    for (sql, expected) in [
        ("SELECT :b, :a, :b", "SELECT ?, ?, ? | 2 1 2"),
        ("SELECT @a+@b, @@a, @`a`", "SELECT ?+?, @@a, @`a` | 1 2"),
        (
            "SELECT ':a', `@a` /* :a */ -- @a",
            "SELECT ':a', `@a` /* :a */ -- @a |",
        ),
        ("SET @a = :a", "SET @a = ? | 1"),
        ("SET @a = @b", "SET @a = ? | 2"),
        ("SELECT @n:=@n+@a", "SELECT @n:=@n+? | 1"),
        ("SELECT @a INTO @n", "SELECT ? INTO @n | 1"),
        ("CALL p(:a, @a, @b, @out)", "CALL p(?, @a, ?, @out) | 1 2"),
        ("l:BEGIN DO :a; END", "l:BEGIN DO ?; END | 1"),
        (r"SELECT 'a\' :b', :a", r"SELECT 'a\' :b', ? | 1"),
        (r"SELECT 'a\', :a, 'b\'", r"SELECT 'a\', ?, 'b\' | 1"),
        ("SELECT :A", "parameter :A is missing"),
        ("SELECT @a, @c", "parameter @c is missing"),
        (
            "SELECT :a, ?",
            "the statement has a ? placeholder, but the parameters are given by name",
        ),
    ] {
        assert_eq!(format_expansion(sql, &arguments), expected);
    }
}

#[test]
fn expands_lists_and_rows() {
    let (list, rows) = (
        create_list(1..4),
        List(vec![
            create_list(1..3),
            create_list(3..5),
            create_list(5..7),
        ]),
    );
    for (sql, argument, expected) in [
        ("a IN (?)", &list, "a IN (?,?,?,?) | 1 2 3 3"),
        (
            "a not in ? OR @b",
            &list,
            "a not in (?,?,?,?) OR @b | 1 2 3 3",
        ),
        (
            "(a, b) IN ( ? )",
            &rows,
            "(a, b) IN ((?,?),(?,?),(?,?),(?,?)) | 1 2 3 4 5 6 5 6",
        ),
        (
            "VALUES ? ON",
            &rows,
            "VALUES (?,?),(?,?),(?,?) ON | 1 2 3 4 5 6",
        ),
        ("VALUES (?)", &list, "VALUES (?,?,?) | 1 2 3"),
    ] {
        assert_eq!(
            format_expansion(sql, std::slice::from_ref(argument)),
            expected
        );
    }
}

#[test]
fn replaces_an_empty_list_with_a_subquery() {
    for (operand, expected) in [
        (
            "t.`a` IN",
            " (FALSE AND t.`a` IN (SELECT NULL FROM DUAL WHERE FALSE))",
        ),
        (
            "f(a, b) IN",
            " (FALSE AND f(a, b) IN (SELECT NULL FROM DUAL WHERE FALSE))",
        ),
        (
            "(a, f(b, c)) NOT IN",
            "(a, f(b, c)) NOT IN (SELECT NULL,NULL FROM DUAL WHERE FALSE)",
        ),
        ("a + b IN", "a + b IN (SELECT NULL FROM DUAL WHERE FALSE)"),
        (
            "CASE WHEN a THEN b END IN",
            "CASE WHEN a THEN b END IN (SELECT NULL FROM DUAL WHERE FALSE)",
        ),
    ] {
        let actual = format_expansion(&format!("WHERE {operand} (?)"), &[List(vec![])]);
        assert_eq!(actual, format!("WHERE {expected} |"));
    }
}

#[test]
fn omits_padding_that_would_exceed_the_protocol_limit() {
    let count_params = |length| {
        let (sql, arguments) = (b"a IN (?)", [create_list(0..length)]);
        expand(sql, &Placeholders::find(sql), &arguments).map(|expansion| expansion.params.len())
    };
    assert_eq!(
        (count_params(20_000), count_params(40_000)),
        (Ok(32_768), Ok(40_000))
    );
    assert_eq!(
        count_params(70_000).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
}

#[test]
fn rejects_malformed_arguments() {
    let list = create_list(1..3);
    for (sql, arguments, expected) in [
        (
            "LIMIT ?",
            vec![list.clone()],
            "parameter 1 of 1: a list is allowed only in",
        ),
        (
            "a IN (?, 1)",
            vec![list.clone()],
            "a list is allowed only in",
        ),
        (
            "a IN (?) OR ?",
            vec![list.clone()],
            "2 placeholder(s), but 1",
        ),
        ("VALUES ?", vec![List(vec![])], "at least one row"),
        (
            "VALUES :r",
            vec![Name("r"), List(vec![list.clone(), create_list(0..1)])],
            "parameter :r: row 2: it has 1 value(s), but row 1 has 2",
        ),
        (
            "VALUES ?",
            vec![List(vec![list.clone(), Int(1)])],
            "row 2: expected a list",
        ),
        (
            "a IN ?",
            vec![List(vec![Int(1), list])],
            "element 2: expected a value",
        ),
        (":a", vec![Name("a")], "parameter a has no value"),
        (
            ":a",
            vec![Name("a"), Int(1), Name("@a"), Int(2)],
            "a is given twice",
        ),
        (
            ":a",
            vec![Name("a"), Int(1), Int(2)],
            "every parameter has a name",
        ),
    ] {
        let actual = format_expansion(sql, &arguments);
        assert!(actual.contains(expected), "{sql}: {actual}");
    }
}
