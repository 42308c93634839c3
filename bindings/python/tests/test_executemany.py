"""Cursor.executemany(), which merges the rows of an INSERT."""

import pytest

import asyncpool

INSERT = "INSERT INTO t (id, v) VALUES (?, ?)"


@pytest.fixture
def cursor(pool, read_ids):
    with pool.connection() as connection:
        yield connection.cursor()


def count_inserts(cursor):
    sql = "SHOW SESSION STATUS WHERE variable_name IN ('Com_insert', 'Com_replace')"
    return sum(int(count) for _, count in cursor.connection.query(sql))


@pytest.mark.parametrize(
    "sql",
    [
        INSERT,
        "insert ignore t values(%s,%s);",
        "\n REPLACE INTO `t`(`id`, `v`)\n VALUE ( %(id)s, %(v)s )\n",
        INSERT + " ON DUPLICATE KEY UPDATE v = VALUES(v)",
    ],
)
def test_rows_are_merged_in_the_open_transaction(cursor, read_ids, sql):
    rows = [(id, [None, "text", "?'"][id % 3]) for id in range(1000)]
    initial_count = count_inserts(cursor)
    cursor.executemany(sql, ({"id": id, "v": v} if "%(" in sql else (id, v) for id, v in rows))
    assert cursor.rowcount == 1000
    assert 0 < count_inserts(cursor) - initial_count <= 10
    assert cursor.execute("SELECT * FROM t ORDER BY id").fetchall() == rows
    assert read_ids() == []
    cursor.connection.rollback()
    assert cursor.execute("SELECT * FROM t").fetchall() == []


@pytest.mark.parametrize("row_count", [1, 2, 3, 256, 257, 258])
def test_lastrowid_is_the_id_of_the_last_row(cursor, row_count):
    cursor.execute("CREATE TEMPORARY TABLE serials (id SERIAL, n INT)")
    cursor.executemany("INSERT INTO serials (n) VALUES (?)", [[n] for n in range(row_count)])
    assert (cursor.rowcount, cursor.lastrowid) == (row_count, row_count)
    assert cursor.execute("SELECT LAST_INSERT_ID()").fetchone() == (row_count,)


def test_a_failed_statement_keeps_the_transaction_and_skips_later_rows(cursor, read_ids):
    cursor.execute(INSERT, [-1, None])
    with pytest.raises(asyncpool.IntegrityError):
        cursor.executemany(INSERT, [[id, None] for id in [*range(300), 0, *range(300, 900)]])
    cursor.connection.commit()
    assert read_ids() == list(range(-1, 256))


def test_a_row_of_the_wrong_length_does_not_shift_values(cursor):
    with pytest.raises(asyncpool.ProgrammingError, match="2 placeholders, but got 1"):
        cursor.executemany(INSERT, [[1, "a"], [2], [3, 4, "b"], [5, "c"], [6, "d"]])
    assert cursor.execute("SELECT * FROM t").fetchall() == []


def test_an_iterator_may_reuse_its_row(cursor):
    def generate_rows():
        row = [0, bytearray(1)]
        for row[0], row[1][0] in enumerate(b"abc"):
            yield row

    cursor.executemany(INSERT, generate_rows())
    assert cursor.execute("SELECT v FROM t ORDER BY id").fetchall() == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize(
    ("sql", "rows", "expected"),
    [
        (INSERT, [], []),
        (INSERT + " ON DUPLICATE KEY UPDATE v = ?", [[1, "a", "b"]] * 3, [(1, "b")]),
        (INSERT + ", (9, 'z') ON DUPLICATE KEY UPDATE v = 0", [[9, "a"]] * 3, [(9, "0")]),
        ("INSERT INTO t SELECT COUNT(*), ? FROM t", [["a"], ["b"]], [(0, "a"), (1, "b")]),
    ],
)
def test_other_statements_run_once_per_row(pool, cursor, sql, rows, expected):
    initial_count = pool.stats()["statements"]
    cursor.executemany(sql, rows)
    assert pool.stats()["statements"] - initial_count == len(rows)
    assert cursor.execute("SELECT * FROM t ORDER BY id").fetchall() == expected


def test_merged_statements_are_limited_in_size(url):
    with asyncpool.connect(url, max_statement_bytes="256KiB") as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE TEMPORARY TABLE blobs (v MEDIUMBLOB)")
        sizes = [20_000] * 40 + [200_000] * 3
        cursor.executemany("INSERT INTO blobs VALUES (?)", [[bytes(size)] for size in sizes])
        assert cursor.execute("SELECT SUM(LENGTH(v)) FROM blobs").fetchone() == (sum(sizes),)
