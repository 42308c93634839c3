"""PEP 249's cursors."""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from ._errors import InterfaceError, ProgrammingError
from ._jobs import NativeJob, build_encoded_job
from ._params import Converter, Param, Params, require_sequence
from ._results import Result, Row, ValueType, unpickle_columns
from ._statements import encode_statement
from ._stream import Stream

if TYPE_CHECKING:
    from ._dbapi import Connection

Description: TypeAlias = tuple[str, ValueType, None, int, int, int, bool]
RowT = TypeVar("RowT")

# executemany() passes this much to the library in each call.
_CHUNK_BYTES = 1 << 20


@functools.lru_cache(maxsize=1024)
def _describe_columns(pickled: bytes) -> tuple[Description, ...]:
    return tuple(
        (c.name, c.type, None, c.length, c.length, c.decimals, c.nullable)
        for c in unpickle_columns(pickled)
    )


def _encode_in_chunks(sql: str, rows: Iterable[Params], convert: Converter) -> Iterator[bytes]:
    chunk = bytearray()
    for params in rows:
        chunk += encode_statement(sql, params, convert)
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


class BaseCursor(Generic[RowT]):
    """Runs statements on its connection, and buffers the complete result of the last one."""

    __slots__ = (
        "__weakref__",
        "_closed",
        "_rows",
        "_sets",
        "arraysize",
        "connection",
        "lastrowid",
        "rowcount",
    )

    rowcount: int
    lastrowid: int | None
    _sets: list[Result]
    _rows: Iterator[RowT]

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self._closed = False
        self.rowcount = -1
        self.lastrowid = None
        self._sets = []

    @property
    def description(self) -> tuple[Description, ...] | None:
        return _describe_columns(self._sets[0]._columns) if self._sets else None

    def execute(self, operation: str, parameters: Params | None = None) -> Self:
        native = self._start_statement(operation, parameters)
        self._set_result(Result(*self.connection._run(native)[0]))
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Params]) -> None:
        """Merges the rows of an INSERT or REPLACE. Stops at the first statement that fails."""
        self._require_open()
        self._reset_result()
        connection, row_count = self.connection, 0
        for statements in _encode_in_chunks(
            operation, seq_of_parameters, connection._convert_value
        ):
            self._reset_result()
            native = build_encoded_job(statements)
            result = Result(*connection._run(native, is_many=True)[0])
            self._set_result(result)
            row_count += result.affected_rows
        self.rowcount = row_count

    def callproc(self, procname: str, parameters: Sequence[Param] = ()) -> Sequence[Param]:
        """Calls "name" or "database.name". OUT parameters are returned as the last result set."""
        require_sequence(parameters)
        name = ".".join("`" + part.replace("`", "``") + "`" for part in procname.split(".", 1))
        self.execute(f"CALL {name}({', '.join('?' * len(parameters))})", parameters)
        return parameters

    def fetchone(self) -> RowT | None:
        return next(self._get_unread_rows(), None)

    def fetchmany(self, size: int | None = None) -> list[RowT]:
        return list(
            itertools.islice(self._get_unread_rows(), self.arraysize if size is None else size)
        )

    def fetchall(self) -> list[RowT]:
        return list(self._get_unread_rows())

    def nextset(self) -> bool | None:
        self._get_unread_rows()
        if len(self._sets) == 1:
            return None
        self._select_result_sets(self._sets[1:])
        return True

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""

    def close(self) -> None:
        """Keeps `rowcount` and `lastrowid`, which SQLAlchemy reads afterwards."""
        self._closed = True
        self._discard_rows()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RowT:
        return next(self._get_unread_rows())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_statement(self, operation: str, parameters: Params | None) -> NativeJob:
        self._require_open()
        if self._sets or self.rowcount != -1:
            self._reset_result()
        params = () if parameters is None else parameters
        return build_encoded_job(
            encode_statement(operation, params, self.connection._convert_value)
        )

    def _reset_result(self) -> None:
        self.rowcount = -1
        self.lastrowid = None
        self._discard_rows()

    def _discard_rows(self) -> None:
        self._sets = []
        self._rows = iter(())

    def _set_result(self, result: Result) -> None:
        self.rowcount = result.affected_rows
        self.lastrowid = result.insert_id or None
        if result._columns:
            self._select_result_sets(result.sets if result._more else [result])

    def _select_result_sets(self, sets: list[Result]) -> None:
        self._sets = sets
        self.rowcount = len(sets[0].rows)
        self._rows = iter(self._convert_rows(sets[0]))

    def _convert_rows(self, result: Result) -> list[RowT]:
        raise NotImplementedError

    def _require_open(self) -> None:
        if self._closed:
            raise InterfaceError("the cursor is closed")
        if self.connection._closed:
            raise InterfaceError("the connection is closed")

    def _get_unread_rows(self) -> Iterator[RowT]:
        self._require_open()
        if not self._sets:
            raise ProgrammingError("there is no result set to fetch from")
        return self._rows


class Cursor(BaseCursor[Row]):
    """A cursor whose rows are tuples."""

    __slots__ = ()

    def _convert_rows(self, result: Result) -> list[Row]:
        return result.rows


class DictCursor(BaseCursor[dict[str, Any]]):
    """A cursor whose rows are dicts, with the keys of Result.dicts()."""

    __slots__ = ()

    def _convert_rows(self, result: Result) -> list[dict[str, Any]]:
        return result.dicts()


class ChunkReader:
    """The unread rows of an SSCursor. Its connection keeps it until the statement has ended."""

    def __init__(self, stream: Stream, cursor: SSCursor) -> None:
        self.stream = stream
        self.has_ended = False
        self.is_incomplete = False
        self._cursor = weakref.ref(cursor)
        self._chunks: collections.deque[Result] = collections.deque()

    def read(self, wait: Callable[[Stream], Result | None]) -> Result | None:
        """Returns None after the last chunk."""
        if not self._chunks and not self.has_ended:
            self._receive(wait)
        return self._chunks.popleft() if self._chunks else None

    def drain(self, wait: Callable[[Stream], Result | None], discard: bool) -> None:
        """Receives the rest, so that the connection can run another statement."""
        discard = discard or self._cursor() is None
        while not self.has_ended:
            self._receive(wait)
            if discard:
                self.is_incomplete = True
                self._chunks.clear()

    def _receive(self, wait: Callable[[Stream], Result | None]) -> None:
        try:
            chunk = wait(self.stream)
            self.has_ended = chunk is None
            self._chunks.append(chunk or self.stream.get_final_result())
        except BaseException:
            self.has_ended = self.is_incomplete = True
            self.stream.close()
            raise


class SSCursor(Cursor):
    """A cursor that reads the rows of a SELECT from the server only as fast as they are fetched."""

    __slots__ = ("_reader",)

    def __init__(self, connection: Connection) -> None:
        self._reader: ChunkReader | None = None
        super().__init__(connection)

    def execute(self, operation: str, parameters: Params | None = None) -> Self:
        native = self._start_statement(operation, parameters)
        self._reader = reader = self.connection._start_stream(native, self)
        read = functools.partial(reader.read, self.connection._wait_for_chunk)
        if first := read():
            self._set_result(first)
        if not reader.has_ended:
            self.rowcount = -1
            self._rows = itertools.chain(
                self._rows, itertools.chain.from_iterable(iter(read, None))
            )
        return self

    def _discard_rows(self) -> None:
        super()._discard_rows()
        reader, self._reader = self._reader, None
        if reader and not self.connection.closed:
            reader.drain(self.connection._wait_for_chunk, discard=True)

    def _get_unread_rows(self) -> Iterator[Row]:
        if self._reader and self._reader.is_incomplete:
            raise InterfaceError("the remaining rows were discarded by an error or a rollback")
        return super()._get_unread_rows()
