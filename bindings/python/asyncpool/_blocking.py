"""The library's blocking calls, for both synchronous and asyncio callers."""

import contextlib
import os
import pickle
import threading
from collections.abc import Iterator
from typing import Any

from ._errors import Error, InterfaceError, ProgrammingError, Status, make_error
from ._jobs import (
    Job,
    NativeJob,
    build_native_job,
    build_native_script,
    build_native_statement,
    job_cache,
)
from ._native import (
    CONNECTION_OUT,
    NULL,
    Handle,
    Owned,
    check_status,
    ffi,
    get_last_error,
    lib,
)
from ._observe import forward_log
from ._params import Params
from ._previews import Previews
from ._results import (
    Outcome,
    Result,
    build_job_error,
    read_outcome,
    to_result_list,
    to_single_result,
)
from ._stream import Stream
from ._threads import run_cancellably, run_interruptibly

# If ROLLBACK fails with one of these, the session or its pool has ended, and nothing can commit.
_SESSION_ENDED_STATUSES = {Status.CONNECTION, Status.UNKNOWN, Status.CLOSED}


def require_autocommit_mode(autocommit: bool) -> bool:
    if autocommit not in (True, False):  # A string such as "off" would count as true.
        raise ProgrammingError(f"autocommit must be True or False, not {autocommit!r}")
    return bool(autocommit)


class BlockingRunner:
    """The blocking query() and run() of Pool and Connection."""

    __slots__ = ()

    def query(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: float | None = None,
        binary: bool = False,
        label: str | None = None,
    ) -> Result:
        """Runs a statement and waits for its result."""
        return to_single_result(
            self._run(build_native_statement(sql, params, None, timeout, binary, label))
        )

    def run(self, job: Job) -> list[Result]:
        """Runs a batch or a transaction, and returns one result per statement."""
        return to_result_list(self._run(build_native_job(job)))

    def run_script(
        self, script: str | bytes, *, timeout: float | None = None, label: str | None = None
    ) -> Result:
        """Runs the contents of a schema file or a dump, up to its first error."""
        return to_single_result(self._run(build_native_script(script, timeout, label)))

    def _run(self, native: NativeJob) -> Any:
        raise NotImplementedError


class BlockingCall:
    """One blocking call. The waiting thread builds the preview rows of a large result.

    The helper thread shares no lock with it, because a signal handler there may wait for the
    helper.
    """

    _previews: Previews | None = None
    _abandoned = False

    def __init__(
        self,
        pool: Owned,
        native: NativeJob,
        checkout: "Checkout | None" = None,
        is_many: bool = False,
        ends_transaction: bool = False,
    ) -> None:
        self._pool = pool
        self._native = native
        self._reply, self._pickle = native.reply or native.create_reply()
        self._checkout = checkout
        self._is_many = is_many
        self._ends_transaction = ends_transaction

    def wait(self) -> Any:
        """Returns the job's pickled statements, or raises its error."""
        return self._finish(run_interruptibly(self._work, self._stop, self._preview))

    async def wait_async(self) -> Any:
        return self._finish(await run_cancellably(self._work, self._stop, self._preview))

    def _work(self) -> Outcome:
        checkout = self._checkout
        if checkout is None:
            return self._run(NULL)
        with checkout._lock:
            if not checkout._connection.pointer or self._abandoned:
                raise InterfaceError("the connection is closed")
            checkout._may_have_transaction = True
            outcome = self._run(checkout._connection.pointer)
            if self._ends_transaction and not outcome[1]:
                checkout._may_have_transaction = False
            return outcome

    def _run(self, connection: Handle) -> Outcome:
        pool, job, reply = self._pool.pointer, self._native.pointer, self._reply
        if status := lib.pool_run_pickled(pool, connection, job, self._is_many, reply):
            raise get_last_error(status)
        if not reply.result:
            outcome: Outcome = pickle.loads(self._pickle)[0]  # It ignores the bytes after the end.
            return outcome
        result, reply.result = reply.result, NULL
        try:
            return read_outcome(result)
        finally:
            lib.result_free(result)

    def _stop(self) -> None:
        self._abandoned = True
        lib.pool_interrupt(self._pool.pointer, self._native.pointer)

    def _preview(self) -> bool:
        self._previews = self._previews or Previews()
        return self._previews.advance(self._pool.pointer, self._native.pointer)

    def _finish(self, outcome: Outcome) -> Any:
        ticket, failure, statements, previewed_count = outcome
        # For programs that make only blocking calls, and never poll.
        if self._reply.has_log_entries:
            forward_log(self._pool.pointer)
        if self._previews:
            statements = self._previews.complete(ticket, previewed_count, statements)
        if failure:
            raise build_job_error(failure, statements)
        job_cache.append(self._native)
        return statements


class Checkout:
    """An asyncpool_connection with a lock that prevents concurrent use and use after release.

    The constructor and release() block.
    """

    def __init__(self, pool: Owned, autocommit: bool) -> None:
        autocommit = require_autocommit_mode(autocommit)
        out = ffi.new(CONNECTION_OUT)
        check_status(lib.pool_checkout_with_autocommit(pool.pointer, autocommit, out))
        self._connection = Owned(out[0], lib.pool_connection_return)
        self._pool = pool
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._may_have_transaction = False
        self.has_session_ended = False
        """Whether rollback() found the session ended, so that there is nothing to commit."""

    def run(self, native: NativeJob, is_many: bool = False) -> BlockingCall:
        self._require_own_process()
        return BlockingCall(self._pool, native, self, is_many)

    def end_transaction(self, sql: str) -> BlockingCall | None:
        """Returns the call for COMMIT or ROLLBACK, unless nothing has run since the last one."""
        self._require_own_process()
        if not self._may_have_transaction and self._connection.pointer:
            return None
        return BlockingCall(self._pool, build_native_statement(sql), self, ends_transaction=True)

    def start_stream(self, native: NativeJob, pool_shutdown: threading.Event) -> Stream:
        """Other calls wait until the stream has ended."""

        def run(*arguments: Handle) -> int:
            with self._lock:
                self._may_have_transaction = True
                return int(lib.pool_connection_stream(self._connection.pointer, *arguments))

        self._require_own_process()
        stream = Stream(self._pool, native, pool_shutdown, run)
        stream.start()
        return stream

    def _require_own_process(self) -> None:
        if self._pid != os.getpid():  # The lock may have been held at the fork.
            raise make_error(Status.FORKED, "the connection belongs to the parent of this process")

    @contextlib.contextmanager
    def ignore_ended_session(self) -> Iterator[None]:
        """Suppresses the error of a ROLLBACK whose session has ended and so was rolled back."""
        try:
            yield
        except Error as error:
            if error.status not in _SESSION_ENDED_STATUSES or not self._connection.pointer:
                raise
            self.has_session_ended = True

    def release(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                self._connection.free()
