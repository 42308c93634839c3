"""Results, loaded from the pickles that the library writes; see result_pickle() for the format.

A result contains only Python objects, so it outlives its pool.
"""

import enum
import functools
import itertools
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from . import _header
from ._errors import Error, make_error
from ._jobs import Batch, Transaction
from ._native import PICKLE_OUT, Handle, check_status, ffi, lib

Row: TypeAlias = tuple[Any, ...]
Outcome: TypeAlias = tuple[int, Any, Any, int]
"""A pickled job: its ticket, its failure or None, its statements, and its previewed row count."""

_NOT_NULL_FLAG = 1


class ValueType(enum.IntEnum):
    """The type of a column's values."""

    NULL = _header.TYPE_NULL
    INT = _header.TYPE_INT
    UINT = _header.TYPE_UINT
    DOUBLE = _header.TYPE_DOUBLE
    FLOAT = _header.TYPE_FLOAT
    DECIMAL = _header.TYPE_DECIMAL
    TEXT = _header.TYPE_TEXT
    BLOB = _header.TYPE_BLOB
    DATE = _header.TYPE_DATE
    DATETIME = _header.TYPE_DATETIME
    TIME = _header.TYPE_TIME


class Column(NamedTuple):
    """A column of a result set. The fields from mysql_type on are the server's definition."""

    type: ValueType
    name: str
    original_name: str
    table: str
    original_table: str
    database: str
    mysql_type: int
    flags: int
    collation: int
    length: int
    decimals: int

    @property
    def nullable(self) -> bool:
        return not self.flags & _NOT_NULL_FLAG


@functools.lru_cache(maxsize=1024)
def unpickle_columns(pickled: bytes) -> tuple[Column, ...]:
    return tuple(Column(ValueType(kind), *rest) for kind, *rest in pickle.loads(pickled))


class Result:
    """The result of one statement. Iterating over it yields its rows."""

    __slots__ = ("_columns", "_more", "affected_rows", "insert_id", "rows", "warning_count")

    def __init__(
        self,
        affected_rows: int,
        insert_id: int,
        warning_count: int,
        columns: bytes | None,
        rows: list[Row],
        more: tuple[tuple[bytes, list[Row]], ...],
    ) -> None:
        self.affected_rows = affected_rows
        self.insert_id = insert_id
        self.warning_count = warning_count
        self.rows = rows
        self._columns = columns
        self._more = more

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns of `rows`; none for a write."""
        return unpickle_columns(self._columns) if self._columns else ()

    @property
    def sets(self) -> list["Result"]:
        """Every result set: none for a write, any number for a CALL. `rows` is the first."""
        counts = self.affected_rows, self.insert_id, self.warning_count
        sets = [(self._columns, self.rows), *self._more] if self._columns else []
        return [Result(*counts, columns, rows, ()) for columns, rows in sets]

    def first(self) -> Row | None:
        """The first row, if there is one."""
        return self.rows[0] if self.rows else None

    def scalar(self) -> Any:
        """The first cell of the first row; None if there is no row."""
        return self.rows[0][0] if self.rows else None

    def dicts(self) -> list[dict[str, Any]]:
        """The rows as dicts by column name. A duplicate name becomes "table.name"."""
        names: dict[str, None] = {}
        for index, column in enumerate(self.columns):
            name = column.name
            if name in names:
                name = f"{column.table}.{name}"
            while name in names:
                name = f"{name}.{index}"
            names[name] = None
        return [dict(zip(names, row, strict=True)) for row in self.rows]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __repr__(self) -> str:
        return f"<Result of {len(self.rows)} rows, {self.affected_rows} affected>"


def read_outcome(result: Handle) -> Outcome:
    """Like unpickle(), for a blocking call, whose result is discarded if it is interrupted."""
    written = ffi.new(PICKLE_OUT)
    try:
        check_status(lib.result_pickle(result, written))
        outcome: Outcome = pickle.loads(ffi.buffer(written.data, written.length))[0]
        return outcome
    finally:
        lib.result_pickle_free(written)


def build_job_error(failure: Any, statements: Any) -> Error:
    """Builds the exception of a failed job, with its per-statement results and a job copy."""
    fields, index, statement_errors, job = failure
    error = make_error(*fields)
    error.index = index
    error.results = [
        make_error(*statement_error) if statement_error else Result(*statement)
        for statement_error, statement in zip(statement_errors, statements, strict=True)
    ]
    if (
        job is None
    ):  # Part of an interactive transaction, or beyond the limit for undelivered results.
        return error
    transaction, binary, key, second_key, label, job_statements = job
    error.job = (Transaction if transaction else Batch)(
        key=key or None, second_key=second_key or None, binary=bool(binary), label=label or None
    )
    for sql, params, expected_row_count in job_statements:
        error.job.add(sql, params, expect_rows=expected_row_count)
    return error


def to_single_result(statements: Any) -> Result:
    return Result(*statements[0])


def to_result_list(statements: Any) -> list[Result]:
    return list(itertools.starmap(Result, statements))
