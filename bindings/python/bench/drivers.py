"""Each driver behind one interface, used in the fastest way that runs one statement per call."""

import asyncio
import os
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import aiomysql
import asyncmy
import MySQLdb

import asyncpool

Values = tuple[Any, ...]
Rows = list[Values]

IN_FLIGHT = 1000
LOGIN: dict[str, Any] = {
    "host": os.environ["ASYNCPOOL_TEST_HOST"],
    "port": int(os.environ["ASYNCPOOL_TEST_PORT"]),
    "user": os.environ["ASYNCPOOL_TEST_USER"],
    "password": os.environ["ASYNCPOOL_TEST_PASSWORD"],
    "db": os.environ["ASYNCPOOL_TEST_DATABASE"],
    "autocommit": True,
}


class Driver:
    """Connected by open() for one statement, which has `?` placeholders."""

    name: str

    async def open(self, sql: str) -> None:
        raise NotImplementedError

    async def read(self, params: Iterable[Values]) -> Rows:
        """Runs the statement for each of `params`, and returns all rows, in any order."""
        raise NotImplementedError

    async def write(self, params: Iterable[Values]) -> None:
        """Returns once all are committed."""
        await self.read(params)

    async def close(self) -> None:
        raise NotImplementedError


class Asyncpool(Driver):
    """Many tasks awaiting a pool, by default of one worker and so one connection."""

    name = "asyncpool"

    def __init__(self, tasks: int = IN_FLIGHT, binary: bool = False, workers: int = 1) -> None:
        self.workers = workers
        self.tasks = tasks
        self.binary = binary

    async def open(self, sql: str) -> None:
        self.sql = sql
        url = os.environ["ASYNCPOOL_TEST_URL"]
        self.pool = await asyncpool.AsyncPool(url, workers=self.workers).open()

    async def read(self, params: Iterable[Values]) -> Rows:
        results: Rows = []
        remaining_params, pool, sql, binary = iter(params), self.pool, self.sql, self.binary

        async def task() -> None:
            for values in remaining_params:
                results.extend((await pool.query(sql, values, binary=binary)).rows)

        await asyncio.gather(*(task() for _ in range(self.tasks)))
        return results

    async def write(self, params: Iterable[Values]) -> None:
        for values in params:
            self.pool.submit(self.sql, values)
        await self.pool.query("DO 0")

    async def close(self) -> None:
        await self.pool.close()


class AsyncCursors(Driver):
    """aiomysql or asyncmy on the text protocol, with a task for each connection."""

    def __init__(self, module: Any, connections: int = 1) -> None:
        self.module = module
        self.count = connections
        self.name = f"{module.__name__} {version(module.__name__)}, text"

    async def open(self, sql: str) -> None:
        self.sql = sql.replace("?", "%s")
        self.connections = [await self.module.connect(**LOGIN) for _ in range(self.count)]

    async def read(self, params: Iterable[Values]) -> Rows:
        results: Rows = []
        remaining_params, sql = iter(params), self.sql

        async def task(connection: Any) -> None:
            async with connection.cursor() as cursor:
                for values in remaining_params:
                    await cursor.execute(sql, values)
                    results.extend(await cursor.fetchall())

        await asyncio.gather(*map(task, self.connections))
        return results

    async def close(self) -> None:
        for connection in self.connections:
            await connection.ensure_closed()


class AsyncmyPrepared(AsyncCursors):
    def __init__(self, connections: int = 1) -> None:
        super().__init__(asyncmy, connections)
        self.name = f"asyncmy {version('asyncmy')}, prepared"

    async def open(self, sql: str) -> None:
        await super().open(sql)
        self.statements = [await connection.prepare(sql) for connection in self.connections]

    async def read(self, params: Iterable[Values]) -> Rows:
        results: Rows = []
        remaining_params = iter(params)

        async def task(statement: Any) -> None:
            for values in remaining_params:
                results.extend((await statement.execute(values)).rows or ())

        await asyncio.gather(*map(task, self.statements))
        return results


def asyncmy_text(connections: int = 1) -> Driver:
    return AsyncCursors(asyncmy, connections)


def aiomysql_text(connections: int = 1) -> Driver:
    return AsyncCursors(aiomysql, connections)


class AsyncpoolBlocking(Driver):
    """Pool.query() on the main thread, where signals can interrupt it."""

    name = "asyncpool"

    async def open(self, sql: str) -> None:
        self.sql = sql
        self.pool = asyncpool.Pool(os.environ["ASYNCPOOL_TEST_URL"])

    async def read(self, params: Iterable[Values]) -> Rows:
        return [row for values in params for row in self.pool.query(self.sql, values).rows]

    async def close(self) -> None:
        self.pool.close()


class Mysqlclient(Driver):
    name = f"mysqlclient {version('mysqlclient')}, text"

    async def open(self, sql: str) -> None:
        self.sql = sql.replace("?", "%s")
        self.connection = MySQLdb.connect(**LOGIN, ssl_mode="DISABLED")

    async def read(self, params: Iterable[Values]) -> Rows:
        results: Rows = []
        cursor = self.connection.cursor()
        for values in params:
            cursor.execute(self.sql, values)
            results.extend(cursor.fetchall())
        return results

    async def close(self) -> None:
        self.connection.close()
