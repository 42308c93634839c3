"""PEP 249 and SQLAlchemy's ORM on the main thread, against mysqlclient."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import MySQLdb
import sqlalchemy as sa
from drivers import LOGIN, Mysqlclient
from report import Row
from sqlalchemy import orm
from timing import ROUND_COUNT, URL, Side, compare

import asyncpool

BULK_ROW_COUNT = 20_000
ACCOUNT_COUNT = 5000
START_TIME = datetime.datetime(2024, 1, 1)


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(sa.String(40))
    gold: orm.Mapped[int]
    rating: orm.Mapped[float] = orm.mapped_column(sa.Double)
    balance: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(12, 2))
    created: orm.Mapped[datetime.datetime]


def create_row(id: int) -> tuple[Any, ...]:
    created = START_TIME + datetime.timedelta(seconds=id)
    return id, f"Player {id}", id % 1000, id / 8, Decimal(id) / 100, created


def create_accounts(driver: str) -> sa.Engine:
    connect_args = {"ssl_mode": "DISABLED"}
    engine = sa.create_engine(URL.replace("mysql", f"mysql+{driver}", 1), connect_args=connect_args)
    Base.metadata.create_all(engine)
    return engine


def measure_executemany() -> list[Row]:
    create_accounts("asyncpool").dispose()
    rows = [create_row(id) for id in range(1, BULK_ROW_COUNT + 1)]
    subject, peer = Side("asyncpool"), Side(Mysqlclient.name)
    peer_connection = MySQLdb.connect(**LOGIN | {"autocommit": False}, ssl_mode="DISABLED")
    with asyncpool.connect(URL) as subject_connection, peer_connection:
        sides = [(subject, subject_connection), (peer, peer_connection)]
        for side, connection in sides * ROUND_COUNT:
            cursor = connection.cursor()
            cursor.execute("TRUNCATE accounts")
            with side.measure(len(rows)):
                cursor.executemany("INSERT INTO accounts VALUES (%s, %s, %s, %s, %s, %s)", rows)
                connection.commit()
            cursor.execute("SELECT * FROM accounts ORDER BY id")
            side.require_correct_data(list(cursor.fetchall()) == rows)
            connection.rollback()
    return [compare("executemany", "rows/s", subject, peer, 1)]


# Each of these returns the total gold of the accounts that it has seen.
def insert_accounts(engine: sa.Engine, count: int) -> int:
    names = Account.__table__.columns.keys()
    with orm.Session(engine) as session, session.begin():
        for id in range(1, count + 1):
            session.add(Account(**dict(zip(names, create_row(id), strict=True))))
        return int(session.scalar(sa.func.sum(Account.gold).select()) or 0)


def load_accounts(engine: sa.Engine, count: int) -> int:
    with orm.Session(engine) as session:
        accounts = session.scalars(sa.select(Account).where(Account.id <= count))
        return sum(account.gold for account in accounts)


def get_accounts(engine: sa.Engine, count: int) -> int:
    with orm.Session(engine) as session:
        return sum(session.get_one(Account, id).gold for id in range(1, count + 1))


def update_accounts(engine: sa.Engine, count: int) -> int:
    """One session for each account, as in a web request."""
    total_gold = 0
    for id in range(1, count + 1):
        with orm.Session(engine) as session, session.begin():
            account = session.get_one(Account, id)
            account.rating += 1
            total_gold += account.gold
    return total_gold


ORM_STEPS: dict[str, tuple[Callable[[sa.Engine, int], int], int]] = {
    "insert": (insert_accounts, ACCOUNT_COUNT),
    "load": (load_accounts, ACCOUNT_COUNT),
    "get": (get_accounts, 1000),
    "update": (update_accounts, 300),
}


def measure_orm() -> list[Row]:
    engines = [create_accounts("asyncpool"), create_accounts("mysqldb")]
    sides = {step: (Side("asyncpool"), Side(Mysqlclient.name)) for step in ORM_STEPS}
    for index, engine in [*enumerate(engines)] * ROUND_COUNT:
        with engine.begin() as connection:
            connection.exec_driver_sql("TRUNCATE accounts")
        for step, (run, count) in ORM_STEPS.items():
            side = sides[step][index]
            with side.measure(count):
                total_gold = run(engine, count)
            side.require_correct_data(total_gold == sum(id % 1000 for id in range(1, count + 1)))
    for engine in engines:
        engine.dispose()
    return [compare(f"ORM, {step}", "objects/s", *sides[step], 1) for step in ORM_STEPS]
