"""Values round-trip exactly as native Python types, on both protocols."""

import enum
import pickle
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy
import pandas
import pytest

from asyncpool import Batch, DataError, Pool, ProgrammingError, ValueType

INTEGER_EDGES = [
    sign * 2**bits + d for bits in (8, 16, 31, 32) for sign in (1, -1) for d in (-1, 0)
]
ROUND_TRIPS = {
    "BIGINT": [0, -1, *INTEGER_EDGES, 9007199254740993, -(2**63), 2**63 - 1],
    "BIGINT UNSIGNED": [0, 2**63, 2**64 - 1],
    "TINYINT(1)": [2, -128],
    "BIT(12)": [0xA05],
    "BIT(64)": [2**64 - 1],
    "YEAR": [2024],
    "DOUBLE": [0.1, -1.7976931348623157e308, 1e-300, 3.0],
    "FLOAT": [1.5, 0.1, -1234.56, 1e30],
    "DECIMAL(30,10)": [Decimal("12345678901234567890.0123456789"), Decimal("-0.0000000001")],
    "MEDIUMTEXT": ["", "\U0001f600'\\\0?", "x" * 255, "x" * 256, "é" * 70_000],
    "MEDIUMBLOB": [b"", bytes(range(255)), bytes(range(256)) * 300],
    "ENUM('a','b')": ["b"],
    "JSON": ['{"a": 1}'],
    "DATE": [date(1000, 1, 1), date(2024, 2, 29), date(9999, 12, 31)],
    "DATETIME": [datetime(2024, 2, 29), datetime(2024, 12, 31, 23, 59, 59)],
    "DATETIME(2)": [datetime(2024, 1, 2, 3, 4, 5, 60_000)],
    "TIMESTAMP(6) NULL": [datetime(2024, 1, 2, 3, 4, 5, 6)],
    "TIME(6)": [
        timedelta(),
        -timedelta(hours=838, minutes=59, seconds=59),
        timedelta(days=2, microseconds=1),
        -timedelta(microseconds=500),
    ],
}


@pytest.fixture(params=[False, True], ids=["text", "binary"])
def binary(request):
    return request.param


@pytest.fixture
def connection(observer):
    with observer.connection() as connection:
        yield connection


@pytest.mark.parametrize("column", ROUND_TRIPS)
def test_a_value_round_trips(connection, column, binary):
    values = [*ROUND_TRIPS[column], None]
    connection.query(f"CREATE TEMPORARY TABLE v (id SERIAL, v {column})")
    connection.run(Batch(("INSERT INTO v (v) VALUES (?)", [value]) for value in values))
    rows = connection.query("SELECT v FROM v ORDER BY id", binary=binary).rows
    assert [(type(value), value) for (value,) in rows] == [(type(v), v) for v in values]


def test_dates_that_python_cannot_represent_are_returned_as_str(connection, binary):
    dates = ["0000-00-00", "2020-05-00", "2020-00-01", "2023-02-29", "1900-02-29", "0000-01-01"]
    connection.query("SET sql_mode = 'ALLOW_INVALID_DATES'")
    connection.query("CREATE TEMPORARY TABLE v (id SERIAL, d DATE, t DATETIME)")
    connection.run(Batch(("INSERT INTO v (d, t) VALUES (?, ?)", [d, d]) for d in dates))
    rows = connection.query("SELECT d, t FROM v ORDER BY id", binary=binary).rows
    assert rows == [(d, f"{d} 00:00:00") for d in dates]


def test_invalid_utf8_is_returned_as_bytes(connection):
    connection.query("SET character_set_results = latin1")
    assert connection.query("SELECT 'é', 'e'").rows == [(b"\xe9", "e")]


def test_an_insert_id_above_2_to_the_63_is_exact(connection):
    connection.query(f"CREATE TEMPORARY TABLE v (id SERIAL) AUTO_INCREMENT = {2**63 + 1}")
    assert connection.query("INSERT INTO v VALUES ()").insert_id == 2**63 + 1


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, 2**127, -(2**127) - 1, 1 - 10**65])
def test_an_int_beyond_64_bits_is_sent_as_a_decimal(observer, value):
    assert observer.query("SELECT ?", [value]).scalar() == value


def test_compatible_types_are_accepted_as_parameters(observer):
    level = enum.IntEnum("Level", {"HIGH": 3})
    colour = enum.StrEnum("Colour", {"RED": "red"})
    params = [True, level.HIGH, colour.RED, 10**30, time(1, 2, 3)]
    assert observer.query("SELECT ?, ?, ?, ?, ?", params).first() == (
        1,
        3,
        "red",
        10**30,
        "01:02:03",
    )
    scientific = [numpy.uint64(2**63), pandas.Timestamp(2024, 1, 2), pandas.Timedelta(hours=-25)]
    expected = (2**63, "2024-01-02 00:00:00", "-25:00:00")
    assert observer.query("SELECT ?, ?, ?", scientific).first() == expected
    buffers = [bytearray(b"\xff\0"), memoryview(b"abcd")[::2]]
    assert observer.query("SELECT HEX(?), HEX(?)", buffers).first() == ("FF00", "6163")


@pytest.mark.parametrize(
    ("params", "error", "cause"),
    [
        ([object()], ProgrammingError, "parameter 1 of 1: SQL has no type for object"),
        ([[1, 2]], ProgrammingError, "a list is allowed only in"),
        (["\ud800"], ProgrammingError, "surrogate"),
        ([float("inf")], ProgrammingError, "infinity"),
        ([Decimal("Infinity")], DataError, "infinity"),
        ([Decimal("1e999999999")], DataError, "65 digits"),
        ([10**65], DataError, "65 digits"),
        ([datetime(2024, 1, 1, tzinfo=UTC)], DataError, "time zone"),
        ([numpy.timedelta64(5, "M")], DataError, "no fixed duration"),
        ([numpy.datetime64("10000-01-01")], DataError, "out of range"),
        ([numpy.complex64(1)], ProgrammingError, "no type for complex64"),
        ([numpy.array(1.5)], ProgrammingError, "no type for ndarray"),
        ("a", ProgrammingError, "list or a tuple, not str"),
        ({"a": 1}, ProgrammingError, "1 placeholder"),
        (7, ProgrammingError, "not int"),
        ([1, 2], ProgrammingError, "2"),
    ],
)
def test_a_bad_parameter_is_named(observer, params, error, cause):
    with pytest.raises(error, match=cause):
        observer.query("SELECT ?", params)
    assert observer.query("SELECT ?", [1]).rows == [(1,)]


def test_missing_values_are_sent_as_null(observer):
    values = [pandas.NaT, pandas.NA, numpy.nan, numpy.float64("nan"), numpy.float32("nan")]
    values += [numpy.datetime64("NaT", "ns"), numpy.timedelta64("NaT", "s"), numpy.ma.masked]
    for value in values:
        assert observer.query("SELECT ? IS NULL", [value]).scalar() == 1, repr(value)


@pytest.mark.parametrize(
    ("column_type", "value", "expected"),
    [
        ("BOOL", numpy.True_, 1),
        ("DOUBLE", numpy.float32(1.5), 1.5),
        ("DATE", numpy.datetime64("2024-01-02"), date(2024, 1, 2)),
        (
            "DATETIME(6)",
            numpy.datetime64("2024-01-02T03:04:05.000006789"),
            datetime(2024, 1, 2, 3, 4, 5, 6),
        ),
        (
            "DATETIME(6)",
            pandas.Timestamp("2024-01-02T03:04:05.000006789"),
            datetime(2024, 1, 2, 3, 4, 5, 6),
        ),
        ("TIME(6)", numpy.timedelta64(5000, "ns"), timedelta(microseconds=5)),
        ("TIME", numpy.timedelta64(-25, "h"), timedelta(hours=-25)),
        ("CHAR(36)", uuid.UUID(int=255), "00000000-0000-0000-0000-0000000000ff"),
        ("TEXT", enum.Enum("Color", {"RED": "red"}).RED, "red"),
        ("INT", enum.Flag("Permission", "READ WRITE")(3), 3),
    ],
)
def test_a_scalar_is_stored_as_its_standard_equivalent(observer, column_type, value, expected):
    with observer.connection() as connection:
        connection.query(f"CREATE TEMPORARY TABLE scalars (v {column_type})")
        connection.query("INSERT INTO scalars VALUES (?)", [value])
        assert connection.query("SELECT v FROM scalars").rows == [(expected,)]


def test_columns_are_described(observer, read_ids):
    id, name = observer.query("SELECT id, v AS name FROM t AS alias").columns
    assert (id.name, id.type, id.nullable) == ("id", ValueType.INT, False)
    assert name[:5] == (ValueType.TEXT, "name", "v", "alias", "t")
    assert name.nullable


def test_dicts_keep_columns_with_duplicate_names(observer, read_ids):
    observer.query("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    result = observer.query("SELECT a.id, b.id, b.id FROM t a JOIN t b ON a.id < b.id")
    assert result.dicts() == [{"id": 1, "b.id": 2, "b.id.2": 2}]


def test_a_large_result_is_complete(observer, binary):
    digits = " UNION ".join(f"SELECT {n} n" for n in range(40))
    sql = f"WITH d AS ({digits}) SELECT a.n, b.n, c.n, CONCAT('é', c.n) FROM d a, d b, d c"
    expected = [(a, b, c, f"é{c}") for a in range(40) for b in range(40) for c in range(40)]
    assert sorted(observer.query(sql, binary=binary)) == expected


def test_a_result_outlives_its_pool(pool):
    result = pool.query("SELECT 'kept' AS word")
    pool.close()
    assert pickle.loads(pickle.dumps(result)).dicts() == [{"word": "kept"}]


@pytest.mark.parametrize("binary", [False, True])
def test_an_expression_over_a_bit_column_keeps_its_value(pool, binary):
    pool.query("DROP TABLE IF EXISTS bits")
    pool.query("CREATE TABLE bits (flag BIT(1), wide BIT(16), digit BIT(8))")
    pool.query("INSERT INTO bits VALUES (0, 300, 49)")
    sql = "SELECT COALESCE(flag, flag), COALESCE(wide, wide), flag, wide, digit FROM bits"
    assert pool.query(sql, binary=binary).rows == [(0, 300, 0, 300, 49)]


def test_a_str_reaches_a_latin1_column_whatever_the_charset_option(url):
    with Pool(url, charset="latin1") as pool:
        sql = "SELECT HEX(CONVERT(? USING latin1)), _latin1 x'80'"
        assert tuple(pool.query(sql, ["é"]).rows[0]) == ("E9", "€")
