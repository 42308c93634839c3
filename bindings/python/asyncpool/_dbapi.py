"""PEP 249's connection, over a checked-out connection."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from . import _errors
from ._blocking import BlockingCall, BlockingRunner, Checkout, require_autocommit_mode
from ._cursors import BaseCursor, ChunkReader, Cursor, SSCursor
from ._errors import InterfaceError
from ._jobs import NativeJob
from ._params import convert_value
from ._stream import Stream
from ._threads import run_interruptibly

if TYPE_CHECKING:
    from ._pool import Pool

CursorT = TypeVar("CursorT", bound=BaseCursor[Any])


class Connection(BlockingRunner):
    """A connection for the caller's exclusive use: nothing on it is batched or retried.

    As a context manager it commits unless the block raises, and then closes. run() rejects a
    Transaction while a transaction is open.
    """

    __slots__ = ("__weakref__", "_checkout", "_closed", "_owns_pool", "_pool", "_reader")

    Warning = _errors.Warning
    Error = _errors.Error
    InterfaceError = _errors.InterfaceError
    DatabaseError = _errors.DatabaseError
    DataError = _errors.DataError
    OperationalError = _errors.OperationalError
    IntegrityError = _errors.IntegrityError
    InternalError = _errors.InternalError
    ProgrammingError = _errors.ProgrammingError
    NotSupportedError = _errors.NotSupportedError

    # What SQLAlchemy's connections override.
    _convert_value = staticmethod(convert_value)
    _run_blocking = staticmethod(run_interruptibly)
    _wait = staticmethod(BlockingCall.wait)
    _wait_for_chunk = staticmethod(Stream.wait_for_chunk)

    def __init__(self, pool: Pool, autocommit: bool, owns_pool: bool = False) -> None:
        self._reader: ChunkReader | None = None
        self._pool = pool
        self._owns_pool = owns_pool
        pool._before_blocking()
        self._checkout = self._run_blocking(lambda: Checkout(pool._native, autocommit))
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def autocommit(self) -> bool:
        """The session's mode, read from the server. Enabling it commits an open transaction."""
        return bool(self.query("SELECT @@autocommit").scalar())

    @autocommit.setter
    def autocommit(self, autocommit: bool) -> None:
        self.query(f"SET autocommit = {require_autocommit_mode(autocommit):d}")

    @overload
    def cursor(self, cursorclass: None = None) -> Cursor: ...
    @overload
    def cursor(self, cursorclass: type[CursorT]) -> CursorT: ...
    def cursor(self, cursorclass: type[BaseCursor[Any]] | None = None) -> BaseCursor[Any]:
        """Creates a Cursor, or an instance of `cursorclass`, such as DictCursor."""
        self._require_open()
        return (cursorclass or Cursor)(self)

    def ping(self) -> None:
        """Raises OperationalError if the session has ended. It never reconnects."""
        self.query("SELECT 1")

    def commit(self) -> None:
        self._end_transaction("COMMIT")

    def rollback(self) -> None:
        """Also succeeds if the session has ended, because the server has then rolled back."""
        self._require_open()
        with self._checkout.ignore_ended_session():
            self._roll_back()

    def close(self) -> None:
        """Rolls back an open transaction, and returns the connection to the pool."""
        self._require_open()
        self._closed = True
        self._stop_stream()
        self._run_blocking(self._checkout.release)
        if self._owns_pool:
            self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._closed:
            return
        try:
            if error_type is None and not self._checkout.has_session_ended:
                self.commit()
        finally:
            self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InterfaceError("the connection is closed")

    def _run(self, native: NativeJob, is_many: bool = False) -> Any:
        if self._closed or self._reader:
            self._require_open()
            self._drain_stream(discard=False)
        return self._wait(self._checkout.run(native, is_many))

    def _roll_back(self) -> None:
        # The ROLLBACK reports whether the session has survived the error.
        with contextlib.suppress(_errors.Error):
            self._drain_stream(discard=True)
        self._end_transaction("ROLLBACK")

    def _end_transaction(self, sql: str) -> None:
        self._require_open()
        self._drain_stream(discard=False)
        if call := self._checkout.end_transaction(sql):
            self._wait(call)

    def _start_stream(self, native: NativeJob, cursor: SSCursor) -> ChunkReader:
        self._drain_stream(discard=False)
        stream = self._checkout.start_stream(native, self._pool._shutdown)
        self._reader = ChunkReader(stream, cursor)
        return self._reader

    def _drain_stream(self, discard: bool) -> None:
        if self._reader:
            self._reader.drain(self._wait_for_chunk, discard)
            self._reader = None

    def _stop_stream(self) -> None:
        # The attribute is missing if __init__ was interrupted.
        if reader := getattr(self, "_reader", None):
            reader.stream.close()

    # Otherwise the stream's thread would keep the connection checked out.
    __del__ = _stop_stream
