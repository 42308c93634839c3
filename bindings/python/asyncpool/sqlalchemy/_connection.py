"""The PEP 249 connections of an engine, which are checked out of one Pool."""

from __future__ import annotations

import datetime
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sqlalchemy.util.concurrency import await_, in_greenlet

from .._blocking import BlockingCall
from .._cursors import BaseCursor, Cursor, SSCursor
from .._dbapi import Connection
from .._options import Option
from .._params import convert_value
from .._pool import Pool
from .._results import Result
from .._stream import Stream
from .._threads import Call, run_cancellably

T = TypeVar("T")

_ZONED_TYPES = datetime.datetime, datetime.time
_DEFAULT_OPTIONS: dict[str, Option] = {
    # The ORM compares the row count of an UPDATE with the number of rows that it expects to match.
    "found_rows": True,
    # SQLAlchemy's pool limits the number of connections, and keeps them checked out.
    "max_connections": 4096,
    "checkout_warning": 0,
    # No job is queued.
    "journal": False,
    "marker": False,
}


class _EnginePool(Pool):
    __slots__ = ("connections",)

    def __init__(self, options: Mapping[str, Option]) -> None:
        super().__init__(None, on_failure=None, **{**_DEFAULT_OPTIONS, **options})
        self.connections: weakref.WeakSet[EngineConnection] = weakref.WeakSet()

    def __del__(self) -> None:
        # An engine need not be disposed of, so there is no warning.
        if not getattr(self, "_closed", True):
            self._close_implicitly()


class SharedPools:
    """A Pool for each set of options, which is open while a connection uses it. Its methods block.

    An engine has several only if an event listener changes its options, as for a new password.
    """

    def __init__(self) -> None:
        self._pools: weakref.WeakValueDictionary[object, _EnginePool] = (
            weakref.WeakValueDictionary()
        )
        self._locks: dict[int, threading.Lock] = {}

    def acquire(self, connection: EngineConnection, options: Mapping[str, Option]) -> _EnginePool:
        key = os.getpid(), repr(options)
        with self._get_lock():
            pool = self._pools.get(key)
            if pool is None or not pool._is_open():
                pool = self._pools[key] = _EnginePool(options)
            pool.connections.add(connection)
            return pool

    def release(self, connection: EngineConnection, pool: _EnginePool) -> None:
        with self._get_lock():
            pool.connections.discard(connection)
            if not pool.connections:
                pool.close()

    def _get_lock(self) -> threading.Lock:
        # The parent's lock may have been held at a fork.
        return self._locks.setdefault(os.getpid(), threading.Lock())


class _EngineCursorMixin:
    __slots__ = ()

    async def _async_soft_close(self) -> None:
        """SQLAlchemy calls it for a buffered result. There is nothing to release."""


class EngineCursor(_EngineCursorMixin, Cursor):
    __slots__ = ()


class EngineSSCursor(_EngineCursorMixin, SSCursor):
    __slots__ = ()


class EngineConnection(Connection):
    __slots__ = ("_engine_pool", "_pools")

    def __init__(self, pools: SharedPools, options: Mapping[str, Option]) -> None:
        self._pools = pools
        self._engine_pool = self._run_blocking(lambda: pools.acquire(self, options))
        try:
            super().__init__(self._engine_pool, autocommit=False)
        except Exception:
            self._run_blocking(lambda: pools.release(self, self._engine_pool))
            raise

    def cursor(self, cursorclass: type[BaseCursor[Any]] | None = None) -> Any:
        return (cursorclass or EngineCursor)(self)

    def rollback(self) -> None:
        """Fails if the session has ended, so that SQLAlchemy discards the connection."""
        self._roll_back()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._stop_stream()
            self._run_blocking(self._release)

    def _release(self) -> None:
        self._checkout.release()
        self._pools.release(self, self._engine_pool)

    @staticmethod
    def _convert_value(value: Any) -> object:
        # SQLAlchemy's MySQL types ignore the time zone, whichever the driver.
        if isinstance(value, _ZONED_TYPES) and value.tzinfo is not None:
            value = value.replace(tzinfo=None)
        return convert_value(value)


class GreenletConnection(EngineConnection):
    """Instead of blocking, each call suspends the greenlet in which an AsyncEngine runs it."""

    __slots__ = ()

    def close(self) -> None:
        if in_greenlet():
            super().close()
        elif not self._closed:  # The garbage collector found a connection that was not returned.
            self._closed = True
            self._stop_stream()
            Call(self._release).start()

    @staticmethod
    def _run_blocking(work: Callable[[], T], *_: Any) -> T:
        return await_(run_cancellably(work))

    @staticmethod
    def _wait(call: BlockingCall) -> Any:
        return await_(call.wait_async())

    @staticmethod
    def _wait_for_chunk(stream: Stream) -> Result | None:
        return await_(run_cancellably(stream.wait_for_chunk))
