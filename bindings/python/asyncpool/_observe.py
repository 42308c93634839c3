"""Forwards the library's log entries to `logging`, and defines the types of its statistics."""

import enum
import functools
import logging
from typing import NamedTuple

from . import _header
from ._errors import Status
from ._native import LOG_ENTRY_OUT, Handle, copy_string, ffi, lib

logger = logging.getLogger("asyncpool")

_LEVELS = {
    _header.LOG_INFO: logging.INFO,
    _header.LOG_WARNING: logging.WARNING,
    _header.LOG_ERROR: logging.ERROR,
}


class State(enum.IntEnum):
    """The availability of the server."""

    UP = _header.STATE_UP
    DOWN = _header.STATE_DOWN
    READ_ONLY = _header.STATE_READ_ONLY
    CLOSED = _header.STATE_CLOSED


class Event(enum.IntEnum):
    """The type of a log record, in its `event` attribute."""

    NOTICE = _header.EVENT_NOTICE
    JOB_FAILED = _header.EVENT_JOB_FAILED
    UP = _header.EVENT_UP
    DOWN = _header.EVENT_DOWN
    READ_ONLY = _header.EVENT_READ_ONLY
    SLOW_QUERY = _header.EVENT_SLOW_QUERY
    QUEUE_HIGH = _header.EVENT_QUEUE_HIGH
    BLOCKING_ON_POLL_THREAD = _header.EVENT_BLOCKING_ON_POLL_THREAD
    CHECKOUT_HELD = _header.EVENT_CHECKOUT_HELD
    CLOSE_PROGRESS = _header.EVENT_CLOSE_PROGRESS


class StatementCost(NamedTuple):
    """The accumulated cost of statements with the same `sql`, which has `?` for each literal."""

    sql: str
    calls: int
    errors: int
    total_us: int
    max_us: int
    merged: int
    """The executions that were merged with others."""
    unmerged_reason: str | None
    """Why it cannot be merged."""


def log(
    level: int, event: Event, message: str, status: int = 0, errno: int = 0, traceback: bool = False
) -> None:
    details = {"event": event, "status": Status(status), "errno": errno}
    logger.log(level, "%s", message, extra=details, exc_info=traceback)


def forward_log(pool: Handle) -> None:
    entry = ffi.new(LOG_ENTRY_OUT)
    # No signal handler runs between a step of this loop and the copy. One that used the pool
    # would free the message.
    for _ in iter(functools.partial(lib.pool_next_log, pool, entry), False):
        message = str(copy_string(entry.message), "utf-8", "replace")
        level, event = _LEVELS[entry.level], Event(entry.event)
        log(level, event, message, entry.status, entry.mysql_errno)
