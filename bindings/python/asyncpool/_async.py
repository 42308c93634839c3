"""The pool and its connections for asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, Self, TypeVar

from ._base import CLOSE_STEP_INTERVAL, BasePool
from ._blocking import Checkout
from ._deadline import Deadline
from ._errors import Error, Status, make_error
from ._jobs import Job, NativeJob, build_native_job, build_native_script, build_native_statement
from ._native import lib
from ._options import Option
from ._params import Params
from ._results import Result, to_result_list, to_single_result
from ._statements import Statement
from ._threads import run_cancellably
from ._transactions import AsyncTransaction
from ._waiters import ErrorCallback

T = TypeVar("T")

# Results converted per loop iteration. A small number keeps other tasks running, so that they
# submit their next queries while the server is still answering the rest.
_PULL_CAPACITY = 64
# Each task that waits in the library for a connection occupies a thread. Further tasks wait on a
# semaphore.
_MAX_WAITING_CHECKOUTS = 64


class AsyncPool(BasePool):
    """A pool for one event loop, which also runs its callbacks. Open it with `async with`.

    `url`, `options` and `on_failure` are as for Pool.
    """

    __slots__ = ("_checkouts", "_closing", "_loop", "_opening", "_watcher")

    def __init__(
        self, url: str | None = None, *, on_failure: ErrorCallback | None = None, **options: Option
    ) -> None:
        super().__init__(url, on_failure, options)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._checkouts = asyncio.Semaphore(_MAX_WAITING_CHECKOUTS)
        self._opening = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    async def open(self) -> Self:
        """Connects, unless the pool is already open."""
        async with self._opening:
            if not self._native.pointer:
                self._attach_native(await run_cancellably(self._connect))
                self._loop = asyncio.get_running_loop()
                try:
                    self._loop.add_reader(lib.pool_fd(self._native.pointer), self._on_ready)
                except NotImplementedError:  # The Windows event loop cannot watch descriptors.
                    self._watcher = asyncio.create_task(self._watch())
        return self

    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        key: Hashable = None,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> Result:
        """Queues a statement and awaits its result.

        Cancelling the task stops a read. It cancels any other job only if no worker has taken it.
        """
        future = self._new_future()
        job_id = self._submit(
            build_native_statement(sql, params, key, timeout, binary, label), future
        )
        try:
            return Result(*(await future)[0])
        except asyncio.CancelledError:
            self._cancel_job(job_id, future)
            raise

    async def run(self, job: Job) -> list[Result]:
        """Like query(), for a batch or a transaction. Returns one result per statement."""
        return to_result_list(await self._await_job(build_native_job(job)))

    async def run_script(
        self, script: str | bytes, *, timeout: float | None = None, label: str | None = None
    ) -> Result:
        """Runs the contents of a schema file or a dump, up to its first error."""
        return to_single_result(await self._await_job(build_native_script(script, timeout, label)))

    def transaction(self, *, label: str | None = None) -> AsyncTransaction:
        """Begins a transaction for `async with`, which commits unless the block raises."""
        return _LoopTransaction(self, label)

    async def run_transaction(
        self, body: Callable[[AsyncTransaction], Awaitable[T]], *, label: str | None = None
    ) -> T:
        """Awaits `body` in a transaction, commits, and returns its value.

        After a deadlock, or a connection lost before the commit, `body` is called again.
        """
        return await self.transaction(label=label)._run_body(body)

    async def prepare(self, sql: str) -> Statement:
        """Validates SQL on the server, so that errors are detected at start-up."""
        return await run_cancellably(lambda: self._prepare(sql))

    @contextlib.asynccontextmanager
    async def connection(self, *, autocommit: bool = False) -> AsyncIterator["AsyncConnection"]:
        """Checks out a connection for a block, and commits unless the block raises."""
        self._get_handle()
        async with self._checkouts:
            checkout = await run_cancellably(lambda: Checkout(self._native, autocommit))
        connection = AsyncConnection(checkout)
        try:
            yield connection
            if not checkout.has_session_ended:
                await connection.commit()
        finally:
            await run_cancellably(checkout.release)

    @contextlib.asynccontextmanager
    async def stream(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> AsyncIterator[AsyncIterator[Result]]:
        """Like Pool.stream(). It uses a separate connection, and bypasses the queue."""
        native = build_native_statement(sql, params, None, timeout, binary, label)
        with self._open_stream(native) as stream:
            yield aiter(stream)

    async def close(self, timeout: float | None = None) -> None:
        """Drains the queue, even if this call is cancelled.

        Meanwhile query() and run() are rejected, and callbacks may still submit jobs. After
        `timeout` every unfinished job fails, and DeadlineError is raised.
        """
        deadline = Deadline(timeout)
        if self._is_open():
            if self._closing is None or self._closing.cancelled():
                self._closing = asyncio.create_task(self._close(deadline))
            await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _new_future(self) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if loop is not self._loop or self._closing:
            self._get_handle()
            if self._closing:
                raise make_error(Status.CLOSED, "the pool is closed")
            raise make_error(Status.MISUSE, "the pool belongs to another event loop")
        return loop.create_future()

    async def _await_job(self, native: NativeJob) -> Any:
        future = self._new_future()
        job_id = self._submit(native, future)
        try:
            return await future
        except asyncio.CancelledError:
            self._cancel_job(job_id, future)
            raise

    def _cancel_job(self, job_id: int, future: asyncio.Future[Any]) -> None:
        if future.cancel() or future.cancelled():
            lib.pool_cancel(self._native.pointer, job_id)
        elif isinstance(error := future.exception(), Error):  # Failed just before the cancellation.
            self._report_unhandled(error)

    def _on_ready(self) -> None:
        try:
            self._dispatch(_PULL_CAPACITY)
        finally:
            if self._ready and self._loop:  # Left by Ctrl-C; the descriptor does not signal them.
                self._loop.call_soon(self._on_ready)

    async def _watch(self) -> None:
        while await run_cancellably(lambda: lib.pool_wait(self._native.pointer, 0)) == Status.OK:
            self._on_ready()

    async def _close(self, deadline: Deadline) -> None:
        while not self._advance_close() and not deadline.is_expired():
            await asyncio.sleep(CLOSE_STEP_INTERVAL)
        try:
            await run_cancellably(lambda: self._shut_down(deadline))
        except Error:
            self._finish_close()
            raise
        self._finish_close()

    def _finish_close(self) -> None:
        if self._watcher is None:
            asyncio.get_running_loop().remove_reader(lib.pool_fd(self._native.pointer))
        self._dispatch()
        self._closed = True

    def _close_implicitly(self) -> None:
        # The loop has stopped, so no task can receive a result.
        self._waiters = {
            ticket: waiter if isinstance(waiter, tuple) else (to_single_result, None, None)
            for ticket, waiter in self._waiters.items()
        }
        super()._close_implicitly()


class _LoopTransaction(AsyncTransaction):
    __slots__ = ()

    _pool: AsyncPool

    def _await_job(self, native: NativeJob) -> Awaitable[Any]:
        return self._pool._await_job(native)


class AsyncConnection:
    """A connection for the caller's exclusive use: nothing on it is batched or retried.

    Cancelling a call stops its statement by ending the session, which rolls its transaction back.
    """

    __slots__ = ("__weakref__", "_checkout", "_lock")

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._lock = asyncio.Lock()

    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> Result:
        """Runs a statement."""
        call = self._checkout.run(build_native_statement(sql, params, None, timeout, binary, label))
        async with self._lock:
            return to_single_result(await call.wait_async())

    async def run(self, job: Job) -> list[Result]:
        """Runs a batch or, if no transaction is open, a transaction."""
        call = self._checkout.run(build_native_job(job))
        async with self._lock:
            return to_result_list(await call.wait_async())

    async def run_script(
        self, script: str | bytes, *, timeout: float | None = None, label: str | None = None
    ) -> Result:
        """Runs the contents of a schema file or a dump, up to its first error."""
        call = self._checkout.run(build_native_script(script, timeout, label))
        async with self._lock:
            return to_single_result(await call.wait_async())

    async def ping(self) -> None:
        """Raises OperationalError if the session has ended."""
        await self.query("SELECT 1")

    async def commit(self) -> None:
        await self._end_transaction("COMMIT")

    async def rollback(self) -> None:
        """Also succeeds if the session has ended, because the server has then rolled back."""
        with self._checkout.ignore_ended_session():
            await self._end_transaction("ROLLBACK")

    async def _end_transaction(self, sql: str) -> None:
        async with self._lock:
            if call := self._checkout.end_transaction(sql):
                await call.wait_async()
