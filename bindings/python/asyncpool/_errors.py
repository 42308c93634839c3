"""PEP 249's exception hierarchy, and the mapping from failures to exception classes."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _header

if TYPE_CHECKING:
    from ._jobs import Job
    from ._results import Result


class Status(enum.IntEnum):
    """The kind of a failure; include/asyncpool.h describes each value."""

    OK = _header.OK
    ARGUMENT = _header.ERR_ARGUMENT
    OPTION = _header.ERR_OPTION
    CONNECTION = _header.ERR_CONNECTION
    SQL = _header.ERR_SQL
    FULL = _header.ERR_FULL
    TOO_LARGE = _header.ERR_TOO_LARGE
    TIMEOUT = _header.ERR_TIMEOUT
    CLOSED = _header.ERR_CLOSED
    UNKNOWN = _header.ERR_UNKNOWN
    PARTIAL = _header.ERR_PARTIAL
    CANCELLED = _header.ERR_CANCELLED
    ROLLED_BACK = _header.ERR_ROLLED_BACK
    MISUSE = _header.ERR_MISUSE
    FORKED = _header.ERR_FORKED
    INTERNAL = _header.ERR_INTERNAL
    ROW_COUNT = _header.ERR_ROW_COUNT


class Warning(Exception):
    """Required by PEP 249, and never raised: see Result.warning_count."""


class Error(Exception):
    """The base of every error that asyncpool raises.

    With a MySQL error number, `args` is (errno, message), as in other MySQL drivers.
    """

    status: Status = Status.ARGUMENT
    errno: int = 0
    """The MySQL error number, or 0."""
    sqlstate: str | None = None
    """The SQLSTATE of a job that failed; None if the call was rejected."""
    job: Job | None = None
    """The job that failed, to store or to resubmit; None if the call was rejected."""
    index: int | None = None
    """The job's first statement that failed; None if it failed as a whole."""
    results: Sequence[Result | Error] = ()
    """The outcome of each of the job's statements."""

    def __str__(self) -> str:
        return str(self.args[1]) if self.errno and len(self.args) == 2 else super().__str__()


class InterfaceError(Error):
    """The pool, connection or cursor is closed, or belongs to another process."""

    status = Status.CLOSED


class DatabaseError(Error):
    """The base of the errors about SQL, its data and the server."""


class DataError(DatabaseError):
    """A value is out of range, too long or malformed."""


class OperationalError(DatabaseError):
    """An error of the server or the connection, or an exceeded limit."""


class IntegrityError(DatabaseError):
    """A key or a constraint rejected the write."""


class InternalError(DatabaseError):
    """An internal error in asyncpool or its driver, such as a caught panic."""


class ProgrammingError(DatabaseError):
    """Invalid SQL, an invalid argument or option, or a call that is not allowed in this context."""


class NotSupportedError(DatabaseError):
    """The server lacks the feature."""


class QueueFullError(OperationalError):
    """The queue is full, or the limit for undelivered results is reached."""


class DeadlineError(OperationalError):
    """A timeout expired."""


class UnknownOutcomeError(OperationalError):
    """The write was sent, and whether it took effect cannot be known."""


class RowCountError(DatabaseError):
    """A statement's row count was not `expect_rows`, so its transaction was rolled back."""


_BY_STATUS: dict[int, type[Error]] = {
    Status.ARGUMENT: ProgrammingError,
    Status.OPTION: ProgrammingError,
    Status.MISUSE: ProgrammingError,
    Status.CLOSED: InterfaceError,
    Status.FORKED: InterfaceError,
    Status.TOO_LARGE: DataError,
    Status.FULL: QueueFullError,
    Status.TIMEOUT: DeadlineError,
    Status.UNKNOWN: UnknownOutcomeError,
    Status.INTERNAL: InternalError,
    Status.ROW_COUNT: RowCountError,
}

_BY_SQLSTATE_CLASS: dict[str, type[Error]] = {
    "01": DataError,
    "0A": NotSupportedError,
    "21": ProgrammingError,
    "22": DataError,
    "23": IntegrityError,
    "3D": ProgrammingError,
    "42": ProgrammingError,
}

# The errors whose SQLSTATE is misleading, or differs between MySQL and MariaDB.
_BY_ERRNO: dict[int, type[Error]] = {
    1044: OperationalError,  # no access to the database
    1049: OperationalError,  # no such database
    1052: ProgrammingError,  # ambiguous column
    1142: OperationalError,  # no access to the table
    1143: OperationalError,  # no access to the column
    1235: NotSupportedError,
    1364: IntegrityError,  # no default value
    1366: DataError,  # wrong value for the column
    3819: IntegrityError,  # CHECK constraint
}


def make_error(status: int, message: str, errno: int = 0, sqlstate: str | None = None) -> Error:
    kind = _BY_STATUS.get(status, OperationalError)
    if status in (Status.SQL, Status.PARTIAL):
        # Only pool_prepare() reports an SQL error without a SQLSTATE; the SQL is then invalid.
        by_class = _BY_SQLSTATE_CLASS.get(sqlstate[:2], kind) if sqlstate else ProgrammingError
        kind = _BY_ERRNO.get(errno, by_class)
    error = kind(errno, message) if errno else kind(message)
    error.status = Status(status)
    error.errno = errno
    error.sqlstate = sqlstate
    return error
