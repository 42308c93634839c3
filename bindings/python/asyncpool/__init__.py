"""A MySQL and MariaDB connection pool for asyncio, game loops and blocking code.

AsyncPool is for asyncio, Pool is for game loops and blocking code, and the module implements PEP
249.
"""

from . import _native
from ._async import AsyncConnection, AsyncPool
from ._cursors import Cursor, DictCursor, SSCursor
from ._dbapi import Connection
from ._dbapi_types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
    apilevel,
    paramstyle,
    threadsafety,
)
from ._errors import (
    DatabaseError,
    DataError,
    DeadlineError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    QueueFullError,
    RowCountError,
    Status,
    UnknownOutcomeError,
    Warning,
)
from ._jobs import Batch, Job, Transaction
from ._observe import Event, State, StatementCost
from ._options import Option
from ._params import Param, Params
from ._pool import Pool, connect
from ._results import Column, Result, Row, ValueType
from ._statements import Statement
from ._transactions import AsyncTransaction, InteractiveTransaction

__version__ = _native.decode_c_string(_native.lib.pool_version())

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "AsyncConnection",
    "AsyncPool",
    "AsyncTransaction",
    "Batch",
    "Binary",
    "Column",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "DeadlineError",
    "DictCursor",
    "Error",
    "Event",
    "IntegrityError",
    "InteractiveTransaction",
    "InterfaceError",
    "InternalError",
    "Job",
    "NotSupportedError",
    "OperationalError",
    "Option",
    "Param",
    "Params",
    "Pool",
    "ProgrammingError",
    "QueueFullError",
    "Result",
    "Row",
    "RowCountError",
    "SSCursor",
    "State",
    "Statement",
    "StatementCost",
    "Status",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Transaction",
    "UnknownOutcomeError",
    "ValueType",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]
