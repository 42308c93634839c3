"""Errors follow PEP 249's hierarchy, and invalid input raises one and leaves the pool usable."""

import enum
import pickle
from datetime import timedelta
from pathlib import Path

import pytest

import asyncpool
from asyncpool import (
    Batch,
    DataError,
    IntegrityError,
    InterfaceError,
    OperationalError,
    Pool,
    ProgrammingError,
    Status,
    Transaction,
    _header,
)


@pytest.mark.parametrize(
    ("sql", "kind", "errno", "sqlstate"),
    [
        ("SELECT FROM", ProgrammingError, 1064, "42000"),
        ("SELECT * FROM missing", ProgrammingError, 1146, "42S02"),
        ("INSERT INTO t VALUES (1, ''), (1, '')", IntegrityError, 1062, "23000"),
        ("INSERT INTO t (v) VALUES ('')", IntegrityError, 1364, "HY000"),
        ("INSERT INTO t VALUES (1, REPEAT('x', 21))", DataError, 1406, "22001"),
        ("SIGNAL SQLSTATE '45000'", OperationalError, 1644, "45000"),
    ],
)
def test_a_server_error_has_its_class_and_numbers(observer, read_ids, sql, kind, errno, sqlstate):
    with pytest.raises(kind) as caught:
        observer.query(sql)
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (type(error), error.errno, error.sqlstate) == (kind, errno, sqlstate)
        assert error.job.statements == [(sql, ())]


def test_a_failed_transaction_names_its_statement_and_stores_nothing(pool, read_ids):
    with pytest.raises(IntegrityError) as caught:
        pool.run(Transaction(("INSERT INTO t (id) VALUES (?)", [id]) for id in (1, 1, 2)))
    statuses = [outcome.status for outcome in caught.value.results]
    assert statuses == [Status.ROLLED_BACK, Status.SQL, Status.ROLLED_BACK]
    assert (caught.value.index, read_ids()) == (1, [])


def test_a_failed_batch_keeps_its_other_results(pool):
    with pytest.raises(ProgrammingError) as caught:
        pool.run(Batch().add("SELECT 1").add("SELECT nothing").add("SELECT 3"))
    first, second, third = caught.value.results
    assert (first.rows, second.errno, third.rows) == ([(1,)], 1054, [(3,)])


def test_an_invalid_parameter_rejects_the_transaction(pool, read_ids):
    job = Transaction().add("INSERT INTO t (id) VALUES (1)").add("DO ?", [object()])
    with pytest.raises(ProgrammingError):
        pool.submit_job(job)
    pool.submit("INSERT INTO t (id) VALUES (2)")
    pool.close()
    assert read_ids() == [2]


def test_a_registered_statement_is_checked(pool):
    with pytest.raises(ProgrammingError) as caught:
        pool.prepare("SELECT * FROM missing WHERE id = ?")
    assert caught.value.errno == 1146
    statement = pool.prepare("SELECT ? + ?")
    assert (statement.param_count, pool.query(statement, [1, 2]).scalar()) == (2, 3)
    with pytest.raises(ProgrammingError, match="2"):
        pool.submit(statement, [1])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda pool: pool.query(None), "SQL must be a str"),
        (lambda pool: pool.submit(b"DO 1"), "SQL must be a str"),
        (lambda pool: pool.submit("DO ?, '?', ?", [1]), "2 placeholders, but got 1"),
        (lambda pool: pool.submit("DO ?"), "1 placeholders, but got 0"),
        (lambda pool: pool.run("DO 1"), "Batch or a Transaction"),
        (lambda pool: pool.submit("DO 1", callback=5), "callable"),
        (lambda pool: pool.submit("DO 1", key=[]), "hashable"),
        (lambda pool: pool.submit("DO 1", timeout=-1), "seconds"),
        (lambda pool: pool.query("DO 1", timeout=float("nan")), "seconds"),
        (lambda pool: pool.poll("soon"), "seconds"),
        (lambda pool: pool.close(-1), "seconds"),
        (lambda pool: pool.cancel(-1), "not an id"),
        (lambda pool: pool.top_statements(by="size"), "count"),
    ],
)
def test_a_bad_argument_is_named(pool, call, cause):
    with pytest.raises(ProgrammingError, match=cause):
        call(pool)
    assert pool.query("SELECT 1").scalar() == 1


@pytest.mark.parametrize("method", ["query", "submit", "prepare"])
def test_a_closed_pool_rejects_jobs(pool, method):
    pool.close()
    with pytest.raises(InterfaceError, match="closed"):
        getattr(pool, method)("SELECT 1")
    with pytest.raises(InterfaceError, match="closed"):
        pool.connection()
    assert (pool.poll(), pool.wait(), pool.state) == (0, False, asyncpool.State.CLOSED)


async def test_unknown_attributes_are_rejected(url, pool):
    async with asyncpool.AsyncPool(url) as async_pool, async_pool.connection() as async_connection:
        with pool.connection() as connection:
            objects = [pool, async_pool, async_connection, connection.cursor(), Batch()]
            objects += [Transaction(), pool.prepare("DO 1"), pool.query("DO 1")]
            for instance in objects:
                with pytest.raises(AttributeError, match="autocommit"):
                    instance.autocommit = True
            for name in "isolation_level", "closed":
                with pytest.raises(AttributeError, match=name):
                    setattr(connection, name, True)


def test_a_job_pickled_by_version_0_1_loads():
    pickled = (
        b"casyncpool._jobs\nBatch\n)\x81}(Vstatements\n](VDO 1\n)\x86eVkey\nK\x07"
        b"Vsecond_key\nNVtimeout\nNVbinary\n\x89ub."
    )
    job = pickle.loads(pickle.dumps(pickle.loads(pickled), protocol=0))
    assert (type(job), job.statements, job.key) == (Batch, [("DO 1", ())], 7)


def test_a_failure_whose_job_was_not_retained_is_delivered(url, wait_until):
    errors = []
    with Pool(url, max_queue_bytes="64KiB", max_undelivered_bytes="64KiB") as pool:
        for _ in range(20):
            pool.submit("DO missing, ?", ["x" * 20_000], error_callback=errors.append)
            wait_until(lambda: pool.queue_depth == 0)
    assert [error.errno for error in errors] == [1054] * 20
    assert (type(errors[0].job), errors[-1].job) == (Batch, None)


def test_a_str_enum_option_is_passed_by_value(url):
    name = enum.Enum("Name", {"MAIN": "characters"}, type=str)
    with Pool(url, name=name.MAIN) as pool:
        assert '"characters"' in pool.metrics()


def test_options_take_python_values(url):
    setup = ["SET @a = 1", "SET @b = 2"]
    options = {"workers": 3, "pipeline": False, "keepalive": timedelta(seconds=5), "name": None}
    with Pool(url, init_sql=setup, **options) as pool:
        assert pool.query("SELECT @a, @b").rows == [(1, 2)]
        stats = pool.stats()
    assert stats["connections_pipelined"] == 0
    assert stats["workers_idle"] + stats["workers_busy"] + stats["workers_disconnected"] == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"wokers": 2}, "did you mean workers"),
        ({"workers": 0}, "workers"),
        ({"workers": object()}, "cannot be object"),
        ({"password": "a\0b"}, "NUL"),
        ({"defaults_file": Path("/no/such.cnf")}, "such.cnf"),
    ],
)
def test_a_bad_option_is_named(url, options, cause):
    with pytest.raises(ProgrammingError, match=cause):
        Pool(url, **options)


def test_a_wrong_password_reports_its_errno(url):
    with pytest.raises(OperationalError) as caught:
        Pool(url, password="wrong")
    assert caught.value.errno == 1045


@pytest.mark.parametrize(
    ("prefix", "enum_type", "omitted_names"),
    [
        ("ERR_", Status, {"NULL", "RANGE", "NOT_READY"}),
        ("EVENT_", asyncpool.Event, set()),
        ("STATE_", asyncpool.State, set()),
        ("TYPE_", asyncpool.ValueType, {"LIST", "NAME"}),
    ],
)
def test_the_enums_cover_the_header(prefix, enum_type, omitted_names):
    names = {name.removeprefix(prefix) for name in vars(_header) if name.startswith(prefix)}
    assert names - set(enum_type.__members__) == omitted_names
