"""Placeholder styles, lists and rows."""

import datetime

import numpy
import pytest

import asyncpool


@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("SELECT %s, %s", (1, "' OR %s ?"), (1, "' OR %s ?")),
        ("SELECT %(b)s, %(a)s, %(b)s", {"a": 1, "b": None, "unused": object()}, (None, 1, None)),
        ("SELECT '100%%', '%%s', '?', 7 %% %s", [4], ("100%", "%s", "?", 3)),
        ("SELECT 'a%', %s", [1], ("a%", 1)),
        ("SELECT /*!50000 1, */ %s", [2], (1, 2)),
        ("SELECT '%%'", {}, ("%",)),
        ("SELECT '%s %% %(a)s', ?", [1], ("%s %% %(a)s", 1)),
        ("SELECT /*!50000 '%s', */ ?", [1], ("%s", 1)),
        ("SELECT '%s %%'", (), ("%s %%",)),
        ("SELECT :b, :a, :b", {"a": 1, "b": "x", "unused": object(), 7: 7}, ("x", 1, "x")),
        ("SELECT @a, '%%'", {"a": datetime.date(2024, 1, 2)}, ("2024-01-02", "%%")),
        ("SELECT :a, '%s %%'", {"a": 1}, (1, "%s %%")),
        ("SELECT 2 IN (?), 2 IN (?), 2 NOT IN (?)", [[1, 2, 3], set(), ()], (1, 0, 1)),
        ("SELECT 2 IN %s, 9 IN %s", [(1, 2), range(5)], (1, 0)),
        (
            "SELECT 2 IN (:ids), (1, 'a') IN (:rows)",
            {"ids": numpy.arange(3), "rows": [(1, "a")]},
            (1, 1),
        ),
    ],
)
def test_parameters_are_bound(observer, sql, params, expected):
    assert observer.query(sql, params).rows == [expected]
    assert observer.run(asyncpool.Batch().add(sql, params))[0].rows == [expected]


@pytest.mark.parametrize(
    ("sql", "params", "message"),
    [
        ("SELECT %(a)s, %(b)s", {"a": 1}, "no key 'b'"),
        ("SELECT %(a)s", [1], "need a mapping, not list"),
        ("SELECT %s, %(a)s", {"a": 1}, "list or a tuple, not dict"),
        ("SELECT ?, '%(a)s'", {"a": 1}, "given by name"),
        ("SELECT :a, :b", {"a": 1}, ":b is missing"),
        ("SELECT :a", {}, ":a is missing"),
        ("SELECT :a", {"a": object()}, "parameter a: SQL has no type for object"),
        ("SELECT 1 IN (?)", [{"a": 1}], "no type for dict"),
        ("SELECT %s, %s", [1], "2 placeholders, but got 1"),
        ("SELECT '%s', %s", [1], "inside quotes"),
        ("SELECT /*!50000 1, */ '%s', %s", [1], "2 placeholders, but got 1"),
        ("SELECT '%(a)s'", {"a": 1}, "inside quotes"),
        (None, {"a": 1}, "the SQL must be a str"),
    ],
)
def test_mismatched_parameters_are_rejected(observer, sql, params, message):
    with pytest.raises(asyncpool.ProgrammingError, match=message):
        observer.query(sql, params)


async def test_queued_statements_accept_named_parameters(url):
    async with asyncpool.AsyncPool(url) as pool:
        assert (await pool.query("SELECT %(a)s", {"a": 1})).scalar() == 1


def test_a_prepared_statement_accepts_names_and_rows(observer, read_ids):
    observer.query("INSERT INTO t VALUES ?", [[(1, "a"), (2, None), (3, "c")]])
    statement = observer.prepare("SELECT id FROM t WHERE id IN (:ids) AND v <> :v")
    assert observer.query(statement, {"ids": [1, 2, 3], "v": "a"}).rows == [(3,)]


def test_the_statements_of_a_job_are_converted_and_checked(observer):
    statements = [("SELECT ?", (1,)), ("SELECT %s", (2,)), (observer.prepare("SELECT ?"), (3,))]
    assert [each.scalar() for each in observer.run(asyncpool.Batch(statements))] == [1, 2, 3]
    with pytest.raises(asyncpool.ProgrammingError, match="1 placeholders, but got 2"):
        observer.run(asyncpool.Batch([statements[0], ("SELECT ?", (1, 2))]))
