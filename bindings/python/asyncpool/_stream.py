"""A result that is delivered in chunks while the server sends it."""

import contextlib
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable, Iterator

from ._deadline import MAX_WAIT_SECONDS
from ._errors import InterfaceError, Status, make_error
from ._jobs import NativeJob
from ._native import NULL, RESULT_OUT, ROWS_CALLBACK, Handle, Owned, check_status, ffi, lib
from ._results import Result, build_job_error, read_outcome, to_single_result
from ._threads import Call, run_cancellably

_MAX_BUFFERED_CHUNKS = 2


class Stream:
    """Runs a streaming call on a helper thread, which waits while the consumer is behind.

    `run` is called with the arguments of pool_stream() that follow the pool.

    The threads share only SimpleQueues, because Ctrl-C can leak a lock that Python code holds.
    """

    def __init__(
        self,
        pool: Owned,
        native: NativeJob,
        pool_shutdown: threading.Event,
        run: Callable[..., int],
    ) -> None:
        self._run_native = run
        self._pool = pool
        self._native = native
        self._pool_shutdown = pool_shutdown
        self._pid = os.getpid()
        self._consumer_thread = threading.get_ident()
        self._is_closed = False
        self._callback_error: BaseException | None = None
        self._chunks: queue.SimpleQueue[Result | None] = queue.SimpleQueue()
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(_MAX_BUFFERED_CHUNKS):
            self._permits.put(None)
        self._call = Call(self._run, lambda: self._chunks.put(None))

    def start(self) -> None:
        self._call.start()

    def close(self) -> None:
        """Stops the statement if it is still running. Does not block."""
        self._is_closed = True
        if self._pid == os.getpid() and not self._call.wait(0):
            self._permits.put(None)
            self._call.abandon(lambda: lib.pool_interrupt(self._pool.pointer, self._native.pointer))

    def __iter__(self) -> Iterator[Result]:
        while (chunk := self.wait_for_chunk()) is not None:
            yield chunk
        self._call.result()

    async def __aiter__(self) -> AsyncIterator[Result]:
        while (chunk := await run_cancellably(self.wait_for_chunk)) is not None:
            yield chunk
        self._call.result()

    def get_final_result(self) -> Result:
        """Call after the last chunk. Raises the statement's error."""
        return self._call.result()

    def wait_for_chunk(self) -> Result | None:
        """Returns None after the last chunk."""
        if self._pid != os.getpid():
            raise make_error(Status.FORKED, "the stream belongs to the parent of this process")
        while not self._is_closed:
            with contextlib.suppress(queue.Empty):
                chunk = self._chunks.get(timeout=MAX_WAIT_SECONDS)
                self._permits.put(None)
                return chunk
        raise InterfaceError("the stream is closed")

    def _run(self) -> Result:
        callback = ffi.callback(ROWS_CALLBACK, self._receive_chunk)
        result = ffi.new(RESULT_OUT)
        try:
            check_status(self._run_native(self._native.pointer, callback, NULL, result))
            _, failure, statements, _ = read_outcome(result[0])
        finally:
            lib.result_free(result[0])
        # A finished statement succeeds even if the callback rejected its chunks.
        if self._callback_error:
            raise self._callback_error
        if failure:
            raise build_job_error(failure, statements)
        return to_single_result(statements)

    def _receive_chunk(self, rows: Handle, _user_data: Handle) -> bool:
        try:
            self._wait_for_permit()
            self._chunks.put(to_single_result(read_outcome(rows)[2]))
        except BaseException as error:  # It must not unwind through the library.
            self._callback_error = error.with_traceback(None)
            return False
        return True

    def _wait_for_permit(self) -> None:
        # At exit, Call runs on the consumer's thread, which cannot wait for itself.
        if threading.get_ident() == self._consumer_thread:
            return
        # A pool's close() waits for this call, possibly on the consumer's thread.
        while not self._is_closed and not self._pool_shutdown.is_set():
            with contextlib.suppress(queue.Empty):
                return self._permits.get(timeout=MAX_WAIT_SECONDS)
        raise InterfaceError("the stream or its pool was closed before the last row")
