"""Interactive transactions, with blocking calls, `await` or callbacks."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ._deadline import MAX_WAIT_SECONDS
from ._errors import Error, ProgrammingError, Status, make_error
from ._jobs import Batch, Job, NativeJob, build_native_job, job_cache
from ._native import (
    FUTURE_OUT,
    NULL,
    RESULT_OUT,
    TRANSACTION_OUT,
    Owned,
    check_status,
    encode_utf8,
    ffi,
    lib,
    to_milliseconds,
)
from ._params import Params
from ._results import Result, build_job_error, read_outcome, to_result_list, to_single_result
from ._waiters import ErrorCallback, create_waiter, log_callback_error

if TYPE_CHECKING:
    from ._base import BasePool
    from ._pool import Pool

T = TypeVar("T")

_WAIT_MILLISECONDS = to_milliseconds(MAX_WAIT_SECONDS)


class BaseTransaction:
    """An asyncpool_transaction, which is rolled back if a statement fails or it is collected."""

    __slots__ = ("__weakref__", "_has_ended", "_label", "_native", "_pool", "_rejection")

    def __init__(self, pool: BasePool, label: str | None) -> None:
        if label is not None:
            encode_utf8(label, "the label")
        out = ffi.new(TRANSACTION_OUT)
        check_status(lib.pool_begin_transaction(pool._get_handle(), 0, out))
        self._native = Owned(out[0], lib.pool_transaction_free)
        self._pool = pool
        self._label = label
        self._has_ended = False
        self._rejection: str | None = None

    def submit(
        self,
        sql: str,
        params: Params = (),
        *,
        callback: Callable[[Result], object] | None = None,
        error_callback: ErrorCallback | None = None,
        expect_rows: int | None = None,
        timeout: float | None = None,
    ) -> int:
        """Like the pool's submit(), inside the transaction. If it fails, so does the commit."""
        native = self._build_statement(sql, params, expect_rows, timeout)
        return self._pool._submit(native, create_waiter(to_single_result, callback, error_callback))

    def submit_commit(
        self,
        *,
        callback: Callable[[Result], object] | None = None,
        error_callback: ErrorCallback | None = None,
    ) -> int:
        """Commits after the submitted statements. Its outcome is that of the transaction."""
        waiter = create_waiter(to_single_result, callback, error_callback)
        return self._pool._submit(self._build_end("COMMIT"), waiter)

    def submit_rollback(self) -> None:
        """Rolls back without waiting for the server."""
        if not self._has_ended:
            self._abort("the transaction was rolled back")

    def _build_statement(
        self, sql: str, params: Params, expect_rows: int | None = None, timeout: float | None = None
    ) -> NativeJob:
        return self._build_job(
            lambda: Batch(timeout=timeout).add(sql, params, expect_rows=expect_rows)
        )

    def _build_job(self, get_job: Callable[[], Job]) -> NativeJob:
        if self._rejection:
            raise make_error(Status.ROLLED_BACK, self._rejection)
        try:
            job = get_job()
            native = build_native_job(job)
            if self._label is not None and job.label is None:
                native.configure(0, None, None, None, self._label)
        except BaseException as error:
            # The transaction must not commit without this statement.
            if not self._has_ended:
                self._abort(f"the transaction was rolled back after a rejected statement: {error}")
            raise
        transaction = self._native
        check_status(lib.pool_job_set_transaction(native.pointer, transaction.pointer))
        return native

    def _build_end(self, sql: str) -> NativeJob:
        native = self._build_statement(sql, ())
        self._has_ended = True
        return native

    def _abort(self, reason: str) -> None:
        """Rolls back, unless COMMIT has been submitted."""
        self._rejection = self._rejection or reason
        # Not free(), because a call on another thread may be using it.
        self._native = Owned(NULL, lib.pool_transaction_free)

    def _close(self) -> None:
        self._abort("the transaction has ended")

    def _needs_rollback(self) -> bool:
        return not self._has_ended and not self._rejection

    def _restart(self) -> bool:
        """Returns whether the transaction failed for a transient cause, and is now empty."""
        transaction = self._native
        if self._rejection or not lib.pool_transaction_restart(transaction.pointer):
            return False
        self._has_ended = False
        return True


class InteractiveTransaction(BaseTransaction):
    """A Pool's transaction. The submit methods return at once, and the others block.

    As a context manager it commits unless the block raises.
    """

    __slots__ = ()

    _pool: Pool

    def query(
        self,
        sql: str,
        params: Params = (),
        *,
        expect_rows: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a statement. If it fails, the transaction is rolled back."""
        native = self._build_statement(sql, params, expect_rows, timeout)
        return to_single_result(self._wait_for_job(native))

    def run(self, job: Job) -> list[Result]:
        """Runs the job's statements, and returns one result for each."""
        return to_result_list(self._wait_for_job(self._build_job(lambda: job)))

    def commit(self) -> None:
        self._wait_for_job(self._build_end("COMMIT"))

    def rollback(self) -> None:
        """Returns when the locks are released. Does nothing after the transaction has ended."""
        if self._needs_rollback():
            with contextlib.suppress(Error):  # Every failure leaves it rolled back.
                self._wait_for_job(self._build_end("ROLLBACK"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, Exception):
                self.rollback()
            elif error is None and not self._has_ended:
                self.commit()
        finally:
            self._close()

    def _run_body(self, body: Callable[[Self], T]) -> T:
        with self:
            while True:
                try:
                    value = body(self)
                    if isinstance(value, Coroutine):
                        value.close()
                        raise ProgrammingError("pass an async function to submit_transaction()")
                    if not self._has_ended:
                        self.commit()
                    return value
                except Exception:
                    if not self._restart():
                        raise

    def _wait_for_job(self, native: NativeJob) -> Any:
        pool, future, result = self._pool, ffi.new(FUTURE_OUT), ffi.new(RESULT_OUT)
        pool._before_blocking()
        try:
            check_status(
                lib.pool_submit_future(pool._get_handle(), native.pointer, future, native.id)
            )
            while lib.pool_future_wait(future[0], _WAIT_MILLISECONDS) == Status.TIMEOUT:
                pass  # Signal handlers run here.
            check_status(lib.pool_future_take(future[0], result))
            _, failure, statements, _ = read_outcome(result[0])
        except BaseException:
            if future[0]:
                lib.pool_cancel(pool._native.pointer, native.id[0])
            raise
        finally:
            lib.result_free(result[0])
            lib.pool_future_free(future[0])
            pool._after_blocking()
        job_cache.append(native)
        if failure:
            raise build_job_error(failure, statements)
        return statements


class AsyncTransaction(BaseTransaction):
    """A transaction whose statements are awaited. `async with` commits unless the block raises."""

    __slots__ = ()

    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        expect_rows: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a statement. If it fails or is cancelled, the transaction is rolled back."""
        native = self._build_statement(sql, params, expect_rows, timeout)
        return to_single_result(await self._await_job(native))

    async def run(self, job: Job) -> list[Result]:
        """Runs the job's statements, and returns one result for each."""
        return to_result_list(await self._await_job(self._build_job(lambda: job)))

    async def commit(self) -> None:
        await self._await_job(self._build_end("COMMIT"))

    async def rollback(self) -> None:
        """Returns when the locks are released. Does nothing after the transaction has ended."""
        if self._needs_rollback():
            with contextlib.suppress(Error):  # Every failure leaves it rolled back.
                await self._await_job(self._build_end("ROLLBACK"))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, Exception):
                await self.rollback()
            elif error is None and not self._has_ended:
                await self.commit()
        finally:
            self._close()

    async def _run_body(self, body: Callable[[Self], Awaitable[T]]) -> T:
        async with self:
            while True:
                try:
                    value = await body(self)
                    if not self._has_ended:
                        await self.commit()
                    return value
                except Exception:
                    if not self._restart():
                        raise

    def _await_job(self, native: NativeJob) -> Awaitable[Any]:
        raise NotImplementedError


class PolledTransaction(AsyncTransaction):
    """Runs its body as a coroutine, which the callback of each of its jobs resumes."""

    __slots__ = ("_callback", "_error_callback")

    def __init__(
        self,
        pool: BasePool,
        label: str | None,
        callback: Callable[[Any], object] | None,
        error_callback: Callable[[Exception], object] | None,
    ) -> None:
        super().__init__(pool, label)
        self._callback = callback
        self._error_callback = error_callback

    def start(self, body: Callable[[AsyncTransaction], Awaitable[Any]]) -> None:
        self._resume(self._run_body(body), None, None)

    @types.coroutine
    def _await_job(self, native: NativeJob) -> Generator[NativeJob, Any, Any]:
        return (yield native)

    def _resume(self, coroutine: Coroutine[Any, Any, Any], value: Any, error: Any) -> None:
        waiter = (
            tuple,
            lambda statements: self._resume(coroutine, statements, None),
            lambda failure: self._resume(coroutine, None, failure),
        )
        while True:
            try:
                native = coroutine.throw(error) if error else coroutine.send(value)
            except StopIteration as end:
                value = end.value
                break
            except Exception as failure:
                return self._report_failure(failure)
            # Submitted only after the coroutine is suspended, because another thread may poll.
            try:
                if not isinstance(native, NativeJob):
                    raise ProgrammingError(
                        "the body of submit_transaction() may await only its transaction"
                    )
                self._pool._submit(native, waiter)
                return
            except Error as rejection:
                error = rejection
        if self._callback:
            self._callback(value)

    def _report_failure(self, error: Exception) -> None:
        """Call while handling `error`."""
        if self._error_callback:
            self._error_callback(error)
        elif isinstance(error, Error):
            self._pool._report_unhandled(error)
        else:
            log_callback_error()
