"""PEP 249: the public compliance suite, which is installed and not kept here, and what it omits."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import dbapi20
import pytest

import asyncpool

INSERT = "INSERT INTO t (id) VALUES (?)"


@pytest.fixture(scope="module", autouse=True)
def procedures(observer):
    observer.query("CREATE PROCEDURE to_lower(word TEXT) SELECT LOWER(word)")
    observer.query("CREATE PROCEDURE `two sets`() BEGIN SELECT 1; SELECT 2 AS a, 3 AS b; END")
    yield
    observer.query("DROP PROCEDURE to_lower")
    observer.query("DROP PROCEDURE `two sets`")


class TestCompliance(dbapi20.DatabaseAPI20Test):
    """The suite leaves these two tests to each driver."""

    driver = asyncpool
    connect_args = (os.environ["ASYNCPOOL_TEST_URL"],)
    lower_func = "to_lower"

    def test_nextset(self):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.callproc("two sets")
            assert (cursor.fetchall(), cursor.nextset()) == ([(1,)], True)
            assert [column[0] for column in cursor.description] == ["a", "b"]
            assert (cursor.fetchall(), cursor.nextset()) == ([(2, 3)], None)

    def test_setoutputsize(self):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.setoutputsize(1)
            assert cursor.execute("SELECT 'whole'").fetchone() == ("whole",)


def test_only_committed_writes_are_stored(pool, read_ids):
    connection = pool.connection()
    connection.query(INSERT, [1])
    connection.rollback()
    connection.query(INSERT, [2])
    assert read_ids() == []
    connection.commit()
    connection.query(INSERT, [3])
    connection.close()
    assert read_ids() == [2]


def test_a_block_commits_unless_it_raises(pool, read_ids):
    with pool.connection() as connection:
        connection.query(INSERT, [1])
    with pytest.raises(ZeroDivisionError), pool.connection() as connection:
        connection.query(INSERT, [2])
        raise ZeroDivisionError
    assert read_ids() == [1]


def test_autocommit_needs_no_commit(pool, read_ids):
    with pool.connection(autocommit=True) as connection:
        connection.query(INSERT, [1])
        assert read_ids() == [1]


def test_the_autocommit_attribute_sets_the_mode_of_the_session(pool, read_ids):
    connection = pool.connection()
    assert connection.autocommit is False
    connection.autocommit = True
    assert connection.autocommit is True
    connection.query(INSERT, [1])
    connection.autocommit = False
    connection.query(INSERT, [2])
    connection.close()
    assert read_ids() == [1]


def test_enabling_autocommit_commits_the_open_transaction(pool, read_ids):
    with pool.connection() as connection:
        connection.query(INSERT, [1])
        connection.autocommit = True
        assert read_ids() == [1]
        connection.query("SET autocommit = 0")
        assert connection.autocommit is False


def test_autocommit_accepts_only_a_bool(pool):
    with pytest.raises(asyncpool.ProgrammingError, match="autocommit must be True or False"):
        pool.connection(autocommit="off")
    with pool.connection() as connection:
        with pytest.raises(asyncpool.ProgrammingError, match="autocommit must be True or False"):
            connection.autocommit = "off"
        with pytest.raises(TypeError, match="not callable"):
            connection.autocommit(True)


def test_a_collected_connection_is_reset_and_released(url, read_ids):
    with asyncpool.Pool(url, max_connections=1) as pool:
        connection = pool.connection()
        connection.query("SET @mine = 1")
        connection.query(INSERT, [1])
        del connection
        with pool.connection(autocommit=True) as same:
            assert same.query("SELECT @mine, @@autocommit").rows == [(None, 1)]
            assert same.query("SELECT id FROM t").rows == []


def test_a_cursor_reports_counts_ids_and_types(pool):
    with pool.connection() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE v (id SERIAL, t TEXT, b BLOB, d DATE)")
        cursor.executemany("INSERT INTO v (t) VALUES (?)", [["a"], ["b"]])
        assert (cursor.rowcount, cursor.lastrowid) == (2, 2)
        assert [row[:2] for row in cursor.execute("SELECT * FROM v")] == [(1, "a"), (2, "b")]
        types = [asyncpool.NUMBER, asyncpool.STRING, asyncpool.BINARY, asyncpool.DATETIME]
        assert [column[1] for column in cursor.description] == types
        assert cursor.description[1][1] != asyncpool.BINARY
    with pytest.raises(asyncpool.InterfaceError, match="cursor is closed"):
        cursor.fetchone()


def test_a_dict_cursor_returns_dicts_for_every_result_set(pool):
    with pool.connection() as connection, connection.cursor(asyncpool.DictCursor) as cursor:
        cursor.callproc("two sets")
        assert (cursor.fetchone(), cursor.fetchone(), cursor.nextset()) == ({"1": 1}, None, True)
        assert cursor.fetchall() == [{"a": 2, "b": 3}]


def test_ping_keeps_the_transaction_and_detects_an_ended_session(pool, observer, read_ids):
    connection = pool.connection()
    connection.query(INSERT, [1])
    connection.ping()
    assert (read_ids(), connection.query("SELECT id FROM t").rows) == ([], [(1,)])
    observer.query(f"KILL {connection.query('SELECT CONNECTION_ID()').scalar()}")
    with pytest.raises(asyncpool.OperationalError):
        connection.ping()
    connection.close()


async def test_async_ping_detects_an_ended_session(url, observer):
    async with asyncpool.AsyncPool(url) as pool, pool.connection() as connection:
        await connection.ping()
        observer.query(f"KILL {(await connection.query('SELECT CONNECTION_ID()')).scalar()}")
        with pytest.raises(asyncpool.OperationalError):
            await connection.ping()
        await connection.rollback()


def test_error_args_are_the_number_and_the_message(pool):
    with pytest.raises(asyncpool.ProgrammingError) as caught:
        pool.query("SELECT * FROM missing_table")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.args == (1146, str(error))
        assert "missing_table" in str(error)


def test_callproc_quotes_the_procedure_name(pool):
    with pool.connection() as connection, pytest.raises(asyncpool.ProgrammingError) as caught:
        connection.cursor().callproc("to_lower`('x') -- x")
    assert caught.value.errno == 1305


def test_calls_from_threads_are_serialized_on_a_connection(pool):
    with pool.connection() as connection, ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: connection.query("SELECT ?", [n]).scalar(), range(400))
        assert list(results) == list(range(400))


def test_a_checkout_with_one_read_sends_two_statements(url):
    sql = "SHOW SESSION STATUS LIKE 'Questions'"
    counts = []
    with asyncpool.Pool(url, max_connections=1) as pool:
        for _ in range(3):
            with pool.connection() as connection:
                counts.append(int(connection.query(sql).first()[1]))
    assert counts[2] - counts[1] == 2


def test_closing_releases_the_locks_of_a_failed_first_statement(pool, observer, read_ids):
    observer.query(INSERT, [1])
    connection = pool.connection()
    with pytest.raises(asyncpool.IntegrityError):
        connection.query(INSERT, [1])
    connection.close()
    observer.query("DELETE FROM t", timeout=10)


def test_blocking_calls_commit_on_a_connection_that_had_no_autocommit(url, read_ids):
    with asyncpool.Pool(url, max_connections=1) as pool:
        for id, sql in enumerate([INSERT, "INSERT /*!50000 INTO */ t (id) VALUES (?)"]):
            pool.connection().close()
            pool.query(sql, [id])
            assert id in read_ids()
        pool.connection().close()
        assert pool.query("SELECT COUNT(*) FROM t").scalar() == 2
        with pool.connection(autocommit=True) as connection:
            assert connection.query("SELECT @@autocommit").scalar() == 1
