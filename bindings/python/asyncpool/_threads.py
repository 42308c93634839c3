"""Runs the library's blocking calls on helper threads, for callers that must stay responsive.

Python runs signal handlers only on the main thread, and only between C calls. So the main thread,
like an event loop, submits the call to a helper thread and waits interruptibly.
"""

import _thread
import asyncio
import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

from ._deadline import MAX_WAIT_SECONDS
from ._native import lib

T = TypeVar("T")
Stop: TypeAlias = Callable[[], object]
IdleTask: TypeAlias = Callable[[], bool]
"""A function to call while waiting. It returns whether it did any work."""
_TaskQueue: TypeAlias = queue.SimpleQueue[Callable[[], bool]]

_IDLE_TIMEOUT = 10.0
_STOP_INTERVAL = 0.01
_INITIAL_DELAY = 0.002
# How long an interrupted caller waits for the statement to be stopped, in case the process exits.
_STOP_TIMEOUT = 0.5
# Waking a thread can take longer than a query on a local server. So while calls are this short, the
# main thread spins until each ends, and its helper then spins briefly for the next.
_SHORT_CALL_SPIN_US = 400
_NEXT_CALL_SPIN_US = 100
_are_calls_short = False

_idle_helpers: list[_TaskQueue] = []
_idle_helper_iterator = iter(_idle_helpers.pop, None)
_main_thread_id = threading.main_thread().ident


def _reset_after_fork() -> None:
    global _main_thread_id
    _idle_helpers.clear()
    _main_thread_id = threading.get_ident()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)


class _ThreadState(threading.local):
    is_helper = False


_thread_state = _ThreadState()


def _run_helper(task_queue: _TaskQueue) -> None:
    _thread_state.is_helper = True
    while True:
        try:
            has_spinner = task_queue.get(timeout=_IDLE_TIMEOUT)()
        except queue.Empty:
            # If the queue is no longer in the list, a caller has just acquired it.
            with contextlib.suppress(ValueError):
                _idle_helpers.remove(task_queue)
                return
        else:
            # Added last, because dropping the call may run a slow finalizer, such as a pool's.
            _idle_helpers.append(task_queue)
            if has_spinner:
                lib.pool_pass_turn(_NEXT_CALL_SPIN_US)


def _submit_to_thread(run: Callable[[], bool]) -> bool:
    """Returns whether a helper accepted `run`. Each path is one C call, so Ctrl-C cannot split
    it.
    """
    # The collector can run a finalizer on an idle helper, which must not submit to itself.
    if not _thread_state.is_helper:
        try:
            next(map(queue.SimpleQueue.put, _idle_helper_iterator, [run]))
            return True
        except IndexError:
            pass
    task_queue: _TaskQueue = queue.SimpleQueue()
    task_queue.put(run)
    try:
        # Ctrl-C in Thread.start() can leak a lock that the new thread then waits for.
        _thread.start_new_thread(_run_helper, (task_queue,))
    except RuntimeError:  # Python 3.12 starts no thread during atexit.
        return False
    return True


class Call(Generic[T]):
    """A function running on a helper thread."""

    _value: T

    def __init__(self, work: Callable[[], T], on_end: Callable[[], object] | None = None) -> None:
        self._work = work
        self._on_end = on_end
        self._error: BaseException | None = None
        self._started = False
        self._abandoned = False
        self._ended = False
        self._has_spinner = False
        self._running = threading.Lock()
        self._running.acquire()

    def start(self) -> "Call[T]":
        if sys.is_finalizing() or not _submit_to_thread(self._run):
            self._run()
        return self

    def _run(self) -> bool:
        """Returns whether the caller is spinning."""
        if self._started:  # A signal handler's error can look like a failed submission.
            return False
        self._started = True
        try:
            if not self._abandoned:
                self._value = self._work()
        except BaseException as error:
            self._error = error
        self._ended = True
        self._running.release()
        if self._on_end:
            self._on_end()
        return self._has_spinner

    def spin(self) -> None:
        """Spins for the duration of a short call, without the GIL."""
        if not self._ended:
            self._has_spinner = True
            lib.pool_pass_turn(_SHORT_CALL_SPIN_US)

    def wait(self, seconds: float) -> bool:
        """Whether the call has ended."""
        return self._ended or self._running.acquire(timeout=seconds)

    def result(self) -> T:
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None  # Breaks the reference cycle through the traceback.

    def abandon(self, stop: Stop) -> bool:
        """Returns whether the work has started; if not, it never will.

        It calls `stop` until the work ends, because the work may not have entered the library yet.
        """

        def stop_until_ended() -> None:
            while not self._ended:
                stop()
                time.sleep(_STOP_INTERVAL)

        self._abandoned = True
        if not self._started:
            return False
        Call(stop_until_ended).start()
        return True


def _run_idle_task(idle_task: IdleTask | None, delay: float) -> float:
    """Returns the delay before the next call."""
    return 0 if idle_task and idle_task() else min(2 * delay or _INITIAL_DELAY, MAX_WAIT_SECONDS)


def run_interruptibly(
    work: Callable[[], T], stop: Stop | None = None, idle_task: IdleTask | None = None
) -> T:
    """Runs `work`. If a signal handler raises meanwhile, as for Ctrl-C, `stop` ends it early."""
    global _are_calls_short
    if threading.get_ident() != _main_thread_id:
        return work()
    started = time.perf_counter()
    call = Call(work)
    try:
        call.start()
        if _are_calls_short:
            call.spin()
        # A signal that arrives just before a wait, or on another thread, does not end the wait.
        delay = _INITIAL_DELAY
        while not call.wait(delay):
            delay = _run_idle_task(idle_task, delay)
    except BaseException:
        if stop and call.abandon(stop):
            call.wait(_STOP_TIMEOUT)
        del call  # The traceback would keep its value, which may be a connection.
        raise
    _are_calls_short = (time.perf_counter() - started) * 1e6 < _SHORT_CALL_SPIN_US
    return call.result()


async def run_cancellably(
    work: Callable[[], T], stop: Stop | None = None, idle_task: IdleTask | None = None
) -> T:
    """Awaits `work`. If the task is cancelled meanwhile, `stop` ends it early.

    The loop's executor is unsuitable: callers that wait for a connection could occupy all its
    threads and starve the callers that hold one.
    """
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended.set)

    timer: asyncio.TimerHandle | None = None

    def tick(delay: float) -> None:
        nonlocal timer
        delay = _run_idle_task(idle_task, delay)
        timer = loop.call_later(delay, tick, delay)

    call = Call(work, wake).start()
    if idle_task:
        timer = loop.call_later(_INITIAL_DELAY, tick, _INITIAL_DELAY)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        if stop:
            call.abandon(stop)
        del call  # The traceback would keep its value, which may be a connection.
        raise
    finally:
        if timer:
            timer.cancel()
    return call.result()
