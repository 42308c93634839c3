"""The base of Pool and AsyncPool: the C pool, submission, delivery of results, and closing."""

from __future__ import annotations

import asyncio
import atexit
import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Any, Literal, TypeVar

from . import _header
from ._deadline import Deadline
from ._errors import Error, ProgrammingError, Status, make_error
from ._jobs import Job, NativeJob, build_native_job, build_native_statement, job_cache
from ._native import (
    CHARS,
    NULL,
    POOL_OUT,
    SIZE_OUT,
    STATEMENT_DETAILS,
    STATEMENT_OUT,
    STATS_OUT,
    Handle,
    Owned,
    check_status,
    decode_c_string,
    encode_c_string,
    encode_utf8,
    ffi,
    get_last_error,
    lib,
    to_milliseconds,
)
from ._observe import State, StatementCost, forward_log
from ._options import Option, build_native_options
from ._params import Params
from ._pickles import unpickle
from ._previews import Previews
from ._results import Outcome, Result, build_job_error, to_result_list, to_single_result
from ._statements import Statement
from ._stream import Stream
from ._threads import run_interruptibly
from ._transactions import AsyncTransaction, PolledTransaction
from ._waiters import (
    ErrorCallback,
    Waiter,
    create_waiter,
    log_callback_error,
    log_unhandled,
    require_callable,
)

T = TypeVar("T")

IMPLICIT_CLOSE_TIMEOUT = 30.0
"""The close timeout, in seconds, of a pool that is garbage-collected or still open at exit."""

CLOSE_STEP_INTERVAL = 0.001

_FAILURES_TICKET = 0
_MAX_STATEMENT_COSTS = 10_000
_ORDERS = {"time": _header.BY_TIME, "count": _header.BY_COUNT}


class BasePool:
    __slots__ = (
        "__weakref__",
        "_closed",
        "_native",
        "_on_failure",
        "_options",
        "_pid",
        "_previews",
        "_ready",
        "_shutdown",
        "_tickets",
        "_waiters",
    )

    def __init__(
        self, url: str | None, on_failure: ErrorCallback | None, options: dict[str, Option]
    ) -> None:
        self._closed = True
        # close() only shuts the C pool down. It is freed with its last reference, so a call in
        # progress on another thread never accesses freed memory.
        self._native = Owned(NULL, lib.pool_close)
        require_callable(on_failure)
        self._options = build_native_options(url, options)
        self._on_failure = on_failure
        self._pid = os.getpid()
        self._tickets = itertools.count(_FAILURES_TICKET + 1)
        self._waiters: dict[int, Waiter] = {}
        self._ready: collections.deque[Outcome] = collections.deque()
        self._previews = Previews()
        self._shutdown = threading.Event()

    def submit(
        self,
        sql: str,
        params: Params = (),
        *,
        callback: Callable[[Result], object] | None = None,
        error_callback: ErrorCallback | None = None,
        key: Hashable = None,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> int:
        """Queues a statement and returns its job id immediately.

        A failure is passed to `error_callback` or, without one, logged and passed to `on_failure`.
        """
        native = build_native_statement(sql, params, key, timeout, binary, label)
        return self._submit(native, create_waiter(to_single_result, callback, error_callback))

    def submit_job(
        self,
        job: Job,
        *,
        callback: Callable[[list[Result]], object] | None = None,
        error_callback: ErrorCallback | None = None,
    ) -> int:
        """Like submit(), for a batch or a transaction."""
        return self._submit(
            build_native_job(job), create_waiter(to_result_list, callback, error_callback)
        )

    def submit_transaction(
        self,
        body: Callable[[AsyncTransaction], Awaitable[T]],
        *,
        callback: Callable[[T], object] | None = None,
        error_callback: Callable[[Exception], object] | None = None,
        label: str | None = None,
    ) -> None:
        """Like run_transaction(), but `body` is resumed wherever callbacks run, with no event loop.

        It may await only its transaction. `callback` receives its value after the commit.
        """
        for function in body, callback, error_callback:
            require_callable(function)
        PolledTransaction(self, label, callback, error_callback).start(body)

    def cancel(self, job_id: int) -> bool:
        """Cancels a read, or a job that no worker has taken, with Status.CANCELLED."""
        if not isinstance(job_id, int) or not 0 <= job_id < 2**64:
            raise ProgrammingError(f"{job_id!r} is not an id from submit()")
        return bool(lib.pool_cancel(self._get_handle(), job_id))

    def set_password(self, password: str) -> None:
        """Sets the password of later logins. Open connections stay open."""
        encoded = encode_c_string(password, "the password")
        check_status(lib.pool_set_password(self._get_handle(), encoded))

    def escape(self, value: str) -> str:
        """Escapes text for use between single quotes in SQL. Prefer parameters."""
        raw = encode_utf8(value, "the text")
        escaped = ffi.new(CHARS, 2 * len(raw) + 1)
        length = ffi.new(SIZE_OUT)
        check_status(
            lib.pool_escape(self._get_handle(), raw, len(raw), escaped, len(escaped), length)
        )
        return str(ffi.unpack(escaped, length[0]), "utf-8")

    @property
    def state(self) -> State:
        """The availability of the server."""
        return State(lib.pool_state(self._native.pointer)) if self._is_open() else State.CLOSED

    @property
    def queue_depth(self) -> int:
        """The number of jobs accepted and not finished."""
        return int(lib.pool_queue_depth(self._get_handle()))

    def stats(self) -> dict[str, int]:
        """The members of the header's asyncpool_stats, by name."""
        stats = ffi.new(STATS_OUT)
        check_status(lib.pool_stats(self._get_handle(), stats, ffi.sizeof(stats[0])))
        return {name: getattr(stats, name) for name, _ in ffi.typeof(stats[0]).fields}

    def top_statements(
        self, limit: int = 10, *, by: Literal["time", "count"] = "time"
    ) -> list[StatementCost]:
        """The most expensive statements, in descending order."""
        if by not in _ORDERS or not isinstance(limit, int) or limit < 0:
            raise ProgrammingError('top_statements() needs limit >= 0, and by="time" or "count"')
        details = ffi.new(STATEMENT_DETAILS, min(limit, _MAX_STATEMENT_COSTS))
        handle = self._get_handle()
        count = lib.pool_top_statement_details(handle, _ORDERS[by], details, len(details))
        return [
            StatementCost(
                decode_c_string(entry.cost.sql),
                entry.cost.count,
                entry.cost.errors,
                entry.cost.total_us,
                entry.cost.max_us,
                entry.merged,
                decode_c_string(entry.unmerged_reason) or None,
            )
            for entry in details[0:count]
        ]

    def metrics(self) -> str:
        """All statistics in the Prometheus text format."""
        buffer = ffi.new(CHARS, 1 << 14)
        while (length := lib.pool_metrics(self._get_handle(), buffer, len(buffer))) >= len(buffer):
            buffer = ffi.new(CHARS, 2 * length)
        return decode_c_string(buffer)

    def _connect(self) -> Owned:
        """Blocks. The returned pool is freed if the caller has stopped waiting."""
        out = ffi.new(POOL_OUT)
        check_status(lib.pool_open(self._options.pointer, out))
        native = Owned(out[0], _free_pool)
        native.dependency = self._options.dependency
        return native

    def _attach_native(self, native: Owned) -> None:
        if self._on_failure:
            check_status(lib.pool_pull_failures(native.pointer, _FAILURES_TICKET))
        self._previews.advance(native.pointer, NULL)  # The first call enables previews.
        self._native = native
        self._pid = os.getpid()
        self._closed = False
        _open_pools[self] = native
        _close_when_worker_process_ends(self._pid)
        forward_log(native.pointer)

    def _is_open(self) -> bool:
        return not self._closed and self._pid == os.getpid()

    def _get_handle(self) -> Handle:
        if not self._native.pointer:
            raise make_error(Status.CLOSED, "the pool is not open: use `async with` or open()")
        if self._pid != os.getpid():
            raise make_error(Status.FORKED, "the pool belongs to the parent of this process")
        return self._native.pointer

    def _submit(self, native: NativeJob, waiter: Waiter | None) -> int:
        if waiter is None:
            status = lib.pool_submit(self._native.pointer, native.pointer, NULL, NULL, native.id)
        else:
            # Registered first, because another thread may pull the result before the call returns.
            ticket = next(self._tickets)
            self._waiters[ticket] = waiter
            status = lib.pool_submit_pull(self._native.pointer, native.pointer, ticket, native.id)
            if status:
                del self._waiters[ticket]
        if status:
            self._get_handle()
            raise get_last_error(status)
        job_id: int = native.id[0]
        job_cache.append(native)
        return job_id

    def _prepare(self, sql: str) -> Statement:
        """Blocks."""
        raw = encode_utf8(sql, "the SQL")
        out = ffi.new(STATEMENT_OUT)
        check_status(lib.pool_prepare(self._get_handle(), raw, len(raw), out))
        try:
            return Statement(sql, lib.pool_statement_param_count(out[0]))
        finally:
            lib.pool_statement_free(out[0])

    @contextlib.contextmanager
    def _open_stream(self, native: NativeJob) -> Iterator[Stream]:
        self._get_handle()
        stream = Stream(self._native, native, self._shutdown, self._run_stream)
        try:
            stream.start()
            yield stream
        finally:
            stream.close()

    def _run_stream(self, *arguments: Handle) -> int:
        return int(lib.pool_stream(self._native.pointer, *arguments))

    def _advance_close(self) -> bool:
        """Returns whether the queue is drained, after which it rejects new jobs."""
        if self._ready:  # The callbacks of these results may still submit jobs.
            return False
        return bool(lib.pool_advance_close(self._native.pointer) != _header.ERR_NOT_READY)

    def _shut_down(self, deadline: Deadline) -> None:
        """Blocks."""
        self._shutdown.set()
        check_status(
            lib.pool_shutdown(
                self._native.pointer, to_milliseconds(deadline.get_remaining_seconds())
            )
        )

    def _dispatch(self, capacity: int = sys.maxsize) -> int:
        """Delivers up to `capacity` finished jobs and the log, and returns the number of jobs."""
        self._pull(capacity)
        forward_log(self._native.pointer)
        return self._deliver()

    def _pull(self, capacity: int) -> None:
        if self._waiters:
            self._previews.advance(self._native.pointer, NULL)
        unpickle(self._ready, lib.pool_pull_pickled, self._native.pointer, capacity)

    def _deliver(self, deadline: Deadline | None = None) -> int:
        """Delivers the pulled results to their waiters, and returns the number of jobs."""
        ready, waiters, previews = self._ready, self._waiters, self._previews
        previewed = previews.rows
        delivered = 0
        callback: Callable[[Any], object] | None
        argument: Any
        waiter: Any
        while True:
            # A job stays in `ready` during conversion, so that Ctrl-C does not lose it.
            if not ready:
                return delivered
            ticket, failure, statements, previewed_count = outcome = ready[0]
            waiter = waiters.get(ticket)
            try:
                if previewed_count or previewed:
                    statements = previews.complete(ticket, previewed_count, statements)
                if failure:
                    argument = build_job_error(failure, statements)
                    callback = self._get_error_handler(argument, waiter)
                elif type(waiter) is tuple:
                    convert, callback, _ = waiter
                    if convert is to_single_result:  # Saves a call.
                        argument = Result(*statements[0])
                    else:
                        argument = convert(statements)
                else:
                    callback = None
                    if waiter is not None and not waiter.done():  # Makes this step idempotent.
                        waiter.set_result(statements)
            except MemoryError as error:  # Retrying would block all later jobs.
                argument = make_error(Status.INTERNAL, f"the result could not be built: {error}")
                callback = self._get_error_handler(argument, waiter)

            # Signal handlers run only at calls and loop iterations, so none runs between here and
            # the callback. One that ran earlier may have delivered the job.
            if waiter is not None:
                try:
                    del waiters[ticket]
                except KeyError:
                    continue
            elif not ready or ready[0] is not outcome:
                continue
            if previewed and ticket in previewed:
                del previewed[ticket]
            del ready[0]
            if callback is not None:
                try:
                    callback(argument)
                except (Exception, asyncio.CancelledError):
                    log_callback_error()
            delivered += 1
            if deadline and deadline.is_expired():
                return delivered

    def _get_error_handler(self, error: Error, waiter: Waiter | None) -> ErrorCallback | None:
        """Returns the handler for `error`, and logs the error unless its waiter handles it."""
        if waiter is None:  # No callback; the library has logged the failure.
            return self._on_failure
        if isinstance(waiter, tuple):
            if waiter[2] is not None:
                return waiter[2]
        elif not waiter.done():
            return waiter.set_exception
        elif error.status == Status.CANCELLED:
            return None
        log_unhandled(error)
        return self._on_failure

    def _report_unhandled(self, error: Error) -> None:
        log_unhandled(error)
        try:
            if self._on_failure:
                self._on_failure(error)
        except (Exception, asyncio.CancelledError):
            log_callback_error()

    def _close_implicitly(self) -> None:
        """Closes a pool that its owner left open. A timeout is only logged."""
        if not self._is_open():
            return
        self._closed = True
        with contextlib.suppress(Error):
            run_interruptibly(lambda: self._shut_down(Deadline(IMPLICIT_CLOSE_TIMEOUT)))
        self._dispatch()

    def __del__(self) -> None:
        # The attribute is missing if __init__ was not called or was interrupted.
        if not getattr(self, "_closed", True) and self._is_open():
            self._close_implicitly()
            warnings.warn(f"unclosed {self!r}", ResourceWarning, stacklevel=1, source=self)


def _free_pool(pool: Handle, close: Handle = lib.pool_close) -> None:  # `lib` may be None at exit.
    close(pool, 1)


# This reference keeps the C pool out of garbage cycles, so that it outlives the pool's __del__.
_open_pools: weakref.WeakKeyDictionary[BasePool, Owned] = weakref.WeakKeyDictionary()


@atexit.register
def _close_open_pools() -> None:
    for pool in list(_open_pools):
        pool._close_implicitly()


@functools.cache
def _close_when_worker_process_ends(pid: int) -> None:
    """A child of multiprocessing ends in os._exit(), which skips atexit. Runs once per pid."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _close_open_pools, exitpriority=0)
