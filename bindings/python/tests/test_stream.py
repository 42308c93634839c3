"""Pool.stream(), AsyncPool.stream() and SSCursor."""

import asyncio

import pytest

import asyncpool


def build_select(row_count):
    """SQL for `row_count` rows, a multiple of 10,000, whose first column counts from 0."""
    numbers = " UNION ALL ".join(f"SELECT {n} n" for n in range(200))
    return (
        f"WITH d AS ({numbers}) SELECT a.n * 10000 + b.n * 100 + c.n AS id, REPEAT('x', 50) AS v "
        f"FROM d a, d b, d c WHERE a.n < {row_count // 10_000} AND b.n < 100 AND c.n < 100"
    )


@pytest.mark.parametrize("binary", [False, True])
def test_every_row_is_delivered_once(pool, binary):
    with pool.stream(build_select(100_000), binary=binary) as stream:
        chunks = list(stream)
    assert len(chunks) > 1
    assert sorted(id for chunk in chunks for id, _ in chunk) == list(range(100_000))
    assert [column.name for column in chunks[-1].columns] == ["id", "v"]


@pytest.mark.parametrize(
    "get_rows",
    [
        "itertools.chain.from_iterable(stack.enter_context(pool.stream(sql)))",
        "stack.enter_context(pool.connection()).cursor(asyncpool.SSCursor).execute(sql)",
    ],
    ids=["stream", "SSCursor"],
)
def test_two_million_rows_use_less_than_50_mb(run, get_rows):
    output = run(f"""
        import contextlib, itertools, logging, re, time
        logging.disable()  # The statement is a slow query.
        sql = {build_select(2_000_000)!r}
        with asyncpool.Pool(URL) as pool, contextlib.ExitStack() as stack:
            rows = {get_rows}
            time.sleep(0.5)  # Without backpressure, chunks would accumulate meanwhile.
            print(sum(1 for _ in rows))
        with open("/proc/self/status") as status:
            print(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
    """)
    row_count, peak_kib = map(int, output.split())
    assert row_count == 2_000_000
    assert peak_kib * 1024 < 50_000_000


def test_an_empty_result_has_columns(pool):
    with pool.stream("SELECT %s AS n FROM DUAL WHERE FALSE", [1]) as chunks:
        assert [(chunk.rows, chunk.columns[0].name) for chunk in chunks] == [([], "n")]


def test_a_failure_is_raised_by_the_iterator(pool):
    with (
        pool.stream("SELECT * FROM missing_table") as chunks,
        pytest.raises(asyncpool.ProgrammingError, match="missing_table"),
    ):
        next(chunks)


def test_a_connection_lost_after_the_first_chunk_is_raised(pool, observer):
    sql = f"SELECT CONNECTION_ID(), r.* FROM ({build_select(2_000_000)}) r"
    with pool.stream(sql) as chunks:
        observer.query(f"KILL {next(chunks).scalar()}")
        with pytest.raises(asyncpool.OperationalError):
            list(chunks)


def test_leaving_the_block_releases_the_connection(url):
    with asyncpool.Pool(url, max_connections=1) as pool:
        with pool.stream(build_select(2_000_000)) as chunks:
            next(chunks)
        assert pool.query("SELECT 1").scalar() == 1
        with pytest.raises(asyncpool.InterfaceError, match="stream is closed"):
            next(chunks)


def test_closing_the_pool_ends_an_open_stream(pool):
    with pool.stream(build_select(2_000_000)) as chunks:
        next(chunks)
        pool.close(20)
        with pytest.raises(asyncpool.InterfaceError, match="before the last row"):
            list(chunks)


def test_an_open_stream_does_not_delay_exit(run):
    run(f"""
        pool = asyncpool.Pool(URL)
        manager = pool.stream({build_select(2_000_000)!r})
        next(manager.__enter__())
    """)


async def test_an_async_stream_delivers_every_row(url):
    async with asyncpool.AsyncPool(url) as pool, pool.stream(build_select(100_000)) as chunks:
        assert sorted([id async for chunk in chunks for id, _ in chunk]) == list(range(100_000))


async def test_cancelling_the_task_stops_the_statement(url, blocker):
    async def consume(pool):
        async with pool.stream(blocker.sql) as chunks:
            await anext(chunks)

    async with asyncpool.AsyncPool(url) as pool:
        task = asyncio.create_task(consume(pool))
        await asyncio.to_thread(blocker.wait_until_blocked)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(blocker.wait_until_unblocked)


@pytest.fixture
def cursor(pool):
    with pool.connection() as connection:
        yield connection.cursor(asyncpool.SSCursor)


def test_an_sscursor_keeps_its_rows_while_other_statements_run(cursor, read_ids):
    assert cursor.execute("INSERT INTO t (id) VALUES (1), (2)").rowcount == 2
    cursor.execute(build_select(50_000))
    assert (cursor.rowcount, cursor.description[1][0]) == (-1, "v")
    rows = cursor.fetchmany(3)
    assert cursor.connection.query("SELECT COUNT(*) FROM t").scalar() == 2
    assert sorted(id for id, _ in rows + cursor.fetchall()) == list(range(50_000))


def test_an_sscursor_that_stops_early_keeps_the_transaction(cursor, read_ids):
    cursor.execute("INSERT INTO t (id) VALUES (1)")
    cursor.execute(build_select(50_000)).fetchone()
    assert cursor.execute("SELECT id FROM t").fetchall() == [(1,)]
    cursor.execute(build_select(50_000)).close()
    cursor.connection.commit()
    assert read_ids() == [1]


@pytest.mark.parametrize("cause", ["rollback", "KILL"])
def test_an_sscursor_never_reports_the_end_of_incomplete_rows(cursor, observer, cause):
    connection_id = cursor.execute("SELECT CONNECTION_ID()").fetchone()[0]
    cursor.execute(build_select(50_000 if cause == "rollback" else 2_000_000))
    if cause == "KILL":
        observer.query(f"KILL {connection_id}")
        with pytest.raises(asyncpool.OperationalError):
            cursor.fetchall()
    cursor.connection.rollback()
    with pytest.raises(asyncpool.InterfaceError, match="discarded"):
        cursor.fetchone()


def test_a_collected_connection_stops_its_sscursor(url):
    with asyncpool.Pool(url, max_connections=1) as pool:
        pool.connection().cursor(asyncpool.SSCursor).execute(build_select(2_000_000))
        assert pool.query("SELECT 1").scalar() == 1
