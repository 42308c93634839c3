"""What receives a job's outcome: a future, or callbacks."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, TypeAlias

from ._errors import Error, ProgrammingError
from ._observe import Event, log

ErrorCallback: TypeAlias = Callable[[Error], object]
Callbacks: TypeAlias = tuple[
    Callable[[Any], Any], Callable[[Any], object] | None, ErrorCallback | None
]
Waiter: TypeAlias = "asyncio.Future[Any] | Callbacks"


def require_callable(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise ProgrammingError(f"a callback must be callable, not {type(callback).__name__}")


def create_waiter(
    convert: Callable[[Any], Any],
    callback: Callable[[Any], object] | None,
    error_callback: ErrorCallback | None,
) -> Callbacks | None:
    if callback is None and error_callback is None:
        return None
    require_callable(callback)
    require_callable(error_callback)
    return convert, callback, error_callback


def log_unhandled(error: Error) -> None:
    # The server's message is omitted, because it may contain a parameter value.
    message = f"unhandled job failure: {error.status.name} {error.errno}"
    with contextlib.suppress(Exception):  # A failing log handler must not stop the delivery.
        log(logging.ERROR, Event.JOB_FAILED, message, error.status, error.errno)


def log_callback_error() -> None:
    log(logging.ERROR, Event.NOTICE, "a callback raised an exception", traceback=True)
