"""Point reads, writes and large results, against asyncmy, aiomysql and mysqlclient."""

import math
import random
from collections.abc import Awaitable, Callable

import drivers
from drivers import Driver, Values
from report import Row
from timing import ROUND_COUNT, Side, compare

import asyncpool

POINT_ROWS = 10_000
LOAD_ROWS = 100_000
# The columns of the load workload in benches/, after the key: INT, TINYINT, FLOAT and VARCHAR.
LOAD_COLUMNS = "iiibbiiffffiifbitit"
COLUMN_SQL = {
    "b": ("TINYINT UNSIGNED", "{0} % 100"),
    "i": ("INT UNSIGNED", "{0} % 100000"),
    "f": ("FLOAT", "{0} % 1000000 / 100"),
    "t": ("VARCHAR(255)", "LEFT(SHA2({0}, 256), {0} % 33)"),
}

Sides = dict[Driver, Side]


def create_table(admin: asyncpool.Pool, name: str, types: str, rows: int) -> None:
    columns = [COLUMN_SQL[kind] for kind in types]
    definitions = ", ".join(f"c{n} {kind} NOT NULL" for n, (kind, _) in enumerate(columns))
    values = ", ".join(
        sql.format(f"CRC32(CONCAT(id, 'c{n}'))") for n, (_, sql) in enumerate(columns)
    )
    number_selects = " UNION ".join(f"SELECT {n} n" for n in range(100))
    admin.query(f"DROP TABLE IF EXISTS {name}")
    admin.query(f"CREATE TABLE {name} (id INT UNSIGNED PRIMARY KEY, {definitions})")
    admin.query(
        f"INSERT INTO {name} WITH h AS ({number_selects}) SELECT id, {values}"
        f" FROM (SELECT a.n * 10000 + b.n * 100 + c.n AS id FROM h a, h b, h c) ids"
        f" WHERE id < {rows} ORDER BY id"
    )


async def measure_alternately(
    sql: str, counts: dict[Driver, int], measure: Callable[[Driver, Side, int], Awaitable[None]]
) -> Sides:
    """`counts` has each driver's statement count, chosen for similar run times."""
    sides = {driver: Side(driver.name) for driver in counts}
    for driver in counts:
        await driver.open(sql)
    for _ in range(ROUND_COUNT):
        for driver, count in counts.items():
            await measure(driver, sides[driver], count)
    for driver in counts:
        await driver.close()
    return sides


def compare_all(
    workload: str, unit: str, sides: Sides, subject: Driver, targets: dict[Driver, float | None]
) -> list[Row]:
    return [compare(workload, unit, sides[subject], sides[peer], targets[peer]) for peer in targets]


async def measure_point(admin: asyncpool.Pool) -> list[Row]:
    create_table(admin, "points", "tib", POINT_ROWS)
    table = admin.query("SELECT c0, c1, c2 FROM points ORDER BY id").rows

    async def measure(driver: Driver, side: Side, count: int) -> None:
        params = [(random.randrange(POINT_ROWS),) for _ in range(count)]
        with side.measure(count):
            rows = await driver.read(params)
        side.require_correct_data(sorted(rows) == sorted(table[n] for (n,) in params))

    subject, ten_workers = drivers.Asyncpool(), drivers.Asyncpool(workers=10)
    blocking, mysqlclient = drivers.AsyncpoolBlocking(), drivers.Mysqlclient()
    one_connection = {
        drivers.asyncmy_text(): 5.0,
        drivers.AsyncmyPrepared(): 5.0,
        drivers.aiomysql_text(): None,
        mysqlclient: None,
    }
    ten_connections = {
        drivers.asyncmy_text(10): 1.5,
        drivers.AsyncmyPrepared(10): 1.5,
        drivers.aiomysql_text(10): None,
    }
    counts = {subject: 20_000, ten_workers: 20_000} | dict.fromkeys(
        [*one_connection, blocking], 1500
    )
    counts |= dict.fromkeys(ten_connections, 4000)
    sides = await measure_alternately("SELECT c0, c1, c2 FROM points WHERE id = ?", counts, measure)
    return [
        *compare_all("point, 1 connection each", "jobs/s", sides, subject, one_connection),
        *compare_all("point, 1 connection against 10", "jobs/s", sides, subject, ten_connections),
        *compare_all("point, 10 connections each", "jobs/s", sides, ten_workers, ten_connections),
        *compare_all("blocking, main thread", "jobs/s", sides, blocking, {mysqlclient: None}),
    ]


async def measure_write(admin: asyncpool.Pool) -> list[Row]:
    create_table(admin, "events", "iiiii", 0)

    async def measure(driver: Driver, side: Side, count: int) -> None:
        admin.query("TRUNCATE events")
        params = [(n, *random.choices(range(100_000), k=5)) for n in range(count)]
        with side.measure(count):
            await driver.write(params)
        side.require_correct_data(admin.query("SELECT * FROM events ORDER BY id").rows == params)

    subject = drivers.Asyncpool()
    peers = {
        drivers.asyncmy_text(): 15.0,
        drivers.AsyncmyPrepared(): 15.0,
        drivers.aiomysql_text(): None,
        drivers.Mysqlclient(): None,
    }
    counts = {subject: 20_000} | dict.fromkeys(peers, 300)
    sql = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)"
    sides = await measure_alternately(sql, counts, measure)
    return compare_all("write", "jobs/s", sides, subject, peers)


def are_rows_equal(row: Values, other: Values) -> bool:
    """Drivers differ in how they widen a FLOAT."""
    return all(a == b or math.isclose(a, b, rel_tol=1e-6) for a, b in zip(row, other, strict=True))


async def measure_load(admin: asyncpool.Pool) -> list[Row]:
    create_table(admin, "world", LOAD_COLUMNS, LOAD_ROWS)
    stride = 97
    sample = admin.query(f"SELECT * FROM world WHERE id % {stride} = 0 ORDER BY id").rows

    async def measure(driver: Driver, side: Side, count: int) -> None:
        with side.measure(count):
            rows = await driver.read([()])
        side.require_correct_data(
            len(rows) == count and all(map(are_rows_equal, rows[::stride], sample))
        )

    text, binary = drivers.Asyncpool(tasks=1), drivers.Asyncpool(tasks=1, binary=True)
    blocking, prepared = drivers.AsyncpoolBlocking(), drivers.AsyncmyPrepared()
    peers: dict[Driver, float | None] = {drivers.Mysqlclient(): 1.5, drivers.asyncmy_text(): 1}
    counts = dict.fromkeys([blocking, text, binary, *peers, prepared], LOAD_ROWS)
    sides = await measure_alternately("SELECT * FROM world", counts, measure)
    return [
        *compare_all("load, blocking", "rows/s", sides, blocking, peers),
        *compare_all("load, awaited", "rows/s", sides, text, peers),
        *compare_all("load, awaited, prepared", "rows/s", sides, binary, {prepared: 1}),
    ]
