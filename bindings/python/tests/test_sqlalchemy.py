"""The SQLAlchemy dialects. `make test-sqlalchemy` runs SQLAlchemy's own suite on them."""

import asyncio
import datetime
import os
from decimal import Decimal

import pandas
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

CONNECTION_ID = sa.text("SELECT CONNECTION_ID()")


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "t"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    v: orm.Mapped[str | None]


@pytest.fixture
def engine_url(url):
    return url.replace("mysql://", "mysql+asyncpool://")


@pytest.fixture
def engine(engine_url):
    engine = sa.create_engine(engine_url)
    yield engine
    engine.dispose()


def test_the_orm_counts_matched_rows(engine, read_ids):
    with orm.Session(engine) as session:
        session.add_all(Item(id=id, v="100%") for id in range(5))
        session.commit()
        assert session.execute(sa.update(Item).values(v="100%")).rowcount == 5
        session.add(Item(id=9))
        session.flush()
    assert read_ids() == list(range(5))


def test_the_scheme_of_the_server_flavor_connects(engine_url):
    flavor = os.environ["ASYNCPOOL_TEST_FLAVOR"]
    url = sa.make_url(engine_url.replace("mysql", flavor, 1)).update_query_dict(
        {"charset": "utf8mb4", "init_command": ["SET @a = 1", "SET @b = 2"]}
    )
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        assert (connection.dialect.name, connection.scalar(sa.text("SELECT @a + @b"))) == (
            flavor,
            3,
        )


def test_connections_share_a_pool_that_closes_with_the_last(engine):
    with engine.connect() as first, engine.connect() as second:
        [pool] = {each.connection.dbapi_connection._pool for each in (first, second)}
    assert pool.state.name == "UP"
    engine.dispose()
    assert pool.state.name == "CLOSED"


@pytest.mark.parametrize("pre_ping", [False, True])
def test_a_lost_connection_is_replaced(engine_url, observer, pre_ping):
    engine = sa.create_engine(engine_url, pool_pre_ping=pre_ping)
    with engine.connect() as connection:
        lost_id = connection.scalar(CONNECTION_ID)
    observer.query(f"KILL {lost_id}")
    if not pre_ping:
        with pytest.raises(sa.exc.OperationalError) as caught, engine.connect() as connection:
            connection.scalar(CONNECTION_ID)
        assert caught.value.connection_invalidated
    with engine.connect() as connection:
        assert connection.scalar(CONNECTION_ID) != lost_id


def test_a_two_phase_transaction_commits(engine, read_ids):
    with orm.Session(engine, twophase=True) as session, session.begin():
        session.add(Item(id=1))
    assert read_ids() == [1]


def test_expressions_with_parameters_can_be_grouped_and_ordered(engine, observer, read_ids):
    observer.query("INSERT INTO t VALUES (1, 'ab'), (2, 'ac'), (3, 'bc')")
    with orm.Session(engine) as session:
        session.execute(sa.text("SET sql_mode = 'ONLY_FULL_GROUP_BY'"))
        for length, expected in (1, [("a", 2), ("b", 1)]), (0, [("", 3)]):
            prefix = sa.func.left(Item.v, length)
            query = sa.select(prefix, sa.func.count()).where(Item.id > 0)
            query = query.group_by(sa.func.left(Item.v, length)).order_by(prefix)
            assert session.execute(query).all() == expected
            distinct = sa.select(prefix).distinct().order_by(sa.func.left(Item.v, length))
            assert len(session.execute(distinct).all()) == len(expected)


def test_a_time_zone_is_ignored_as_by_other_dialects(engine):
    value = datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.timezone(datetime.timedelta(hours=5)))
    with engine.connect() as connection:
        stored = connection.scalar(sa.select(sa.cast(value, sa.DateTime)))
    assert stored == value.replace(tzinfo=None)


@pytest.mark.parametrize("method", [None, "multi"])
def test_a_data_frame_round_trips(engine, method):
    frame = pandas.DataFrame(
        {
            "number": range(600),
            "real": [0.1, None, 3.0] * 200,
            "text %": ["a", None, "%s ?"] * 200,
            "time": pandas.to_datetime(["2024-01-02 03:04:05", None, "2025-01-01 00:00:00"] * 200),
        }
    )
    assert frame.to_sql("frames", engine, index=False, if_exists="replace", method=method) == 600
    pandas.testing.assert_frame_equal(pandas.read_sql_table("frames", engine), frame)


async def test_an_async_engine_runs_and_streams(engine_url, read_ids):
    engine = create_async_engine(engine_url)
    async with AsyncSession(engine) as session:
        await session.execute(sa.insert(Item), [{"id": id, "v": "x" * 20} for id in range(9000)])
        assert await session.scalar(sa.select(sa.literal(Decimal("1.5")))) == Decimal("1.5")
        ids = [item.id async for item in await session.stream_scalars(sa.select(Item))]
        assert (ids, read_ids()) == (list(range(9000)), [])
        await session.commit()
    await engine.dispose()
    assert len(read_ids()) == 9000


async def test_an_async_engine_does_not_block_the_loop_and_can_be_cancelled(engine_url, blocker):
    async def run(sql):
        async with engine.connect() as connection:
            return await connection.scalar(sa.text(sql))

    engine = create_async_engine(engine_url)
    task = asyncio.create_task(run(blocker.sql))
    await asyncio.to_thread(blocker.wait_until_blocked)
    assert await run("SELECT 1") == 1
    task.cancel()
    await asyncio.to_thread(blocker.wait_until_unblocked)
    await asyncio.wait([task])
    assert task.cancelled()
    await engine.dispose()
