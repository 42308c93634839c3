"""The pool for programs with a main loop, and for blocking code."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from ._base import CLOSE_STEP_INTERVAL, IMPLICIT_CLOSE_TIMEOUT, BasePool
from ._blocking import BlockingCall, BlockingRunner
from ._dbapi import Connection
from ._deadline import MAX_WAIT_SECONDS, Deadline
from ._errors import Error, Status, make_error
from ._jobs import NativeJob, build_native_statement
from ._native import get_last_error, lib, to_milliseconds
from ._observe import Event, forward_log, log
from ._options import Option
from ._params import Params
from ._results import Result
from ._statements import Statement
from ._threads import Call, run_interruptibly
from ._transactions import InteractiveTransaction
from ._waiters import ErrorCallback

T = TypeVar("T")

# The number of results converted between two checks of a poll's budget.
_BUDGETED_PULL_CAPACITY = 32


class Pool(BasePool, BlockingRunner):
    """A pool whose callbacks run in poll(), and whose other calls block. Threads may share it.

    query() and run() are not ordered with queued jobs.

    It connects before it returns. `url` and `options` are as in docs/options.md. `on_failure`
    receives each unhandled error, with the failed job in its `job` attribute.
    """

    __slots__ = (
        "_closing_threads",
        "_is_polling",
        "_main_thread_polls",
        "_poll_lock",
        "_warned_of_blocking",
    )

    def __init__(
        self, url: str | None = None, *, on_failure: ErrorCallback | None = None, **options: Option
    ) -> None:
        super().__init__(url, on_failure, options)
        # A signal handler can close the pool during a poll, so the lock is reentrant and every step
        # of a poll leaves the pool consistent.
        self._poll_lock = threading.RLock()
        self._is_polling = False
        self._closing_threads: set[int] = set()
        self._main_thread_polls = False
        self._warned_of_blocking = False
        self._attach_native(run_interruptibly(self._connect))

    def prepare(self, sql: str) -> Statement:
        """Validates SQL on the server, so that errors are detected at start-up."""
        return run_interruptibly(lambda: self._prepare(sql))

    def connection(self, *, autocommit: bool = False) -> Connection:
        """Checks out a PEP 249 connection, which its close() returns to the pool."""
        return Connection(self, autocommit)

    def transaction(self, *, label: str | None = None) -> InteractiveTransaction:
        """Begins a transaction, for a `with` block or for callbacks. It does not block."""
        return InteractiveTransaction(self, label)

    def run_transaction(
        self, body: Callable[[InteractiveTransaction], T], *, label: str | None = None
    ) -> T:
        """Calls `body` in a transaction, commits, and returns its value.

        After a deadlock, or a connection lost before the commit, `body` is called again.
        """
        return self.transaction(label=label)._run_body(body)

    @contextlib.contextmanager
    def stream(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> Iterator[Iterator[Result]]:
        """Runs a read, and provides its rows in chunks. Leaving the block stops the statement."""
        native = build_native_statement(sql, params, None, timeout, binary, label)
        self._before_blocking()
        try:
            with self._open_stream(native) as stream:
                yield iter(stream)
        finally:
            self._after_blocking()

    def poll(self, budget: float | None = None) -> int:
        """Runs the callbacks of finished jobs, and returns the number of jobs. Never blocks.

        It stops early once `budget` seconds are spent, but delivers at least one job.
        """
        deadline = None if budget is None else Deadline(budget)
        self._main_thread_polls = threading.current_thread() is threading.main_thread()
        if self._is_polling:
            self._get_handle()
            possible_causes = "inside a callback or a signal handler, or on another thread"
            raise make_error(Status.MISUSE, f"poll() was called during a poll: {possible_causes}")
        return self._poll(deadline)

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until poll() has something to deliver. Returns False on timeout or if closed."""
        deadline = Deadline(timeout)
        while not self._ready:
            status = lib.pool_wait(
                self._native.pointer, to_milliseconds(deadline.get_next_wait_seconds())
            )
            if status == Status.OK:
                break
            if status not in (Status.TIMEOUT, Status.CLOSED):
                raise get_last_error(status)
            if status == Status.CLOSED or deadline.is_expired():
                return False
        return True

    def fileno(self) -> int:
        """A descriptor for select(), readable while the library has something for poll()."""
        return int(lib.pool_fd(self._get_handle()))

    def close(self, timeout: float | None = None) -> None:
        """Drains the queue and runs the remaining callbacks, which may still submit jobs.

        After `timeout` every unfinished job fails, and DeadlineError is raised. It may be called
        from a signal handler or a callback.
        """
        deadline = Deadline(timeout)
        if not self._is_open():
            return
        thread = threading.get_ident()
        if thread in self._closing_threads:
            return self._wait_for_empty_queue(deadline)
        try:
            self._closing_threads.add(thread)
            self._close(deadline)
        finally:
            self._closing_threads.discard(thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait_for_empty_queue(self, deadline: Deadline) -> None:
        """A nested close() runs no callbacks, because each might call close() and recurse."""
        while self.queue_depth:
            if deadline.is_expired():
                return run_interruptibly(lambda: self._shut_down(deadline))
            time.sleep(CLOSE_STEP_INTERVAL)

    def _close(self, deadline: Deadline) -> None:
        while True:
            with self._poll_lock:  # A callback on another thread may still submit jobs.
                self._poll()
                if self._advance_close() or deadline.is_expired():
                    break
            self.wait(CLOSE_STEP_INTERVAL)
        shutdown = Call(lambda: self._shut_down(deadline)).start()
        while not shutdown.wait(MAX_WAIT_SECONDS):
            self._poll()
        self._poll()
        self._closed = True  # Set last, so that after Ctrl-C another close() can finish.
        shutdown.result()

    def _run(self, native: NativeJob) -> Any:
        self._before_blocking()
        try:
            return BlockingCall(self._native, native).wait()
        except Error:
            self._after_blocking()
            raise

    def _before_blocking(self) -> None:
        # The library logs this for other threads; the main thread's calls run on a helper thread.
        if (
            self._main_thread_polls
            and not self._warned_of_blocking
            and threading.current_thread() is threading.main_thread()
        ):
            self._warned_of_blocking = True
            message = "blocking call on the polling thread"
            log(logging.WARNING, Event.BLOCKING_ON_POLL_THREAD, message)

    def _after_blocking(self) -> None:
        """Forwards the log, for programs that make only blocking calls and never poll."""
        forward_log(self._native.pointer)

    def _poll(self, deadline: Deadline | None = None) -> int:
        with self._poll_lock:
            was_polling = self._is_polling
            try:
                self._is_polling = True
                return self._dispatch() if deadline is None else self._dispatch_until(deadline)
            finally:
                self._is_polling = was_polling

    def _dispatch_until(self, deadline: Deadline) -> int:
        forward_log(self._native.pointer)
        delivered = 0
        while True:
            drained = False
            if not self._ready:
                self._pull(_BUDGETED_PULL_CAPACITY)
                drained = len(self._ready) < _BUDGETED_PULL_CAPACITY
            delivered += self._deliver(deadline)
            if drained or deadline.is_expired():
                return delivered

    def _close_implicitly(self) -> None:
        try:
            with contextlib.suppress(Error):
                self.close(IMPLICIT_CLOSE_TIMEOUT)
        finally:
            self._closed = True  # After a Ctrl-C here, __del__ must not wait again.


def connect(url: str | None = None, *, autocommit: bool = False, **options: Option) -> Connection:
    """PEP 249's constructor: a connection with a private pool, which closes with it."""
    pool = Pool(url, on_failure=None, **options)
    try:
        return Connection(pool, autocommit, owns_pool=True)
    except BaseException:
        pool.close()
        raise
