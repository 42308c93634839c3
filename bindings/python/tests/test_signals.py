"""What a signal handler may do, at any point in the package where it can run."""

import asyncio
import contextlib
import textwrap

import pytest

import asyncpool

# Python runs a handler when a function starts or a C call returns. A profiler observes both.
SIGNAL_POINT_PRELUDE = """
import contextlib, itertools, sys, threading, time

class SignalPoint(contextlib.suppress):
    # Runs a handler at the nth such point in the package, and ends the block if it exits.
    def __init__(self, n, handler):
        super().__init__(KeyboardInterrupt, SystemExit)
        self.remaining, self.handler = n, handler

    def __enter__(self):
        sys.setprofile(self.on_profile_event)

    def __exit__(self, *error):
        sys.setprofile(None)
        return super().__exit__(*error)

    def on_profile_event(self, frame, event, _):
        if event in ("call", "c_return") and frame.f_globals.get("__package__") == "asyncpool":
            self.remaining -= 1
            if self.remaining == 0:
                self.handler()

def iterate_signal_points(handler):
    for n in itertools.count(1):
        yield (signal_point := SignalPoint(n, handler))
        if signal_point.remaining > 0:
            assert n > 10
            return

def raise_keyboard_interrupt():
    raise KeyboardInterrupt

def wait_until(condition):
    while not condition():
        time.sleep(0.001)
"""


@pytest.fixture
def run_with_signal_points(run):
    """Runs a program after SIGNAL_POINT_PRELUDE."""
    return lambda program: run(SIGNAL_POINT_PRELUDE + textwrap.dedent(program))


def test_no_call_takes_the_lock_of_cffi_which_ctrl_c_could_leak(run):
    program = """
        asyncpool._native.ffi._lock = None
        with asyncpool.Pool(URL) as pool, pool.connection() as connection:
            connection.query(pool.prepare("SELECT ?"), ["text"])
            pool.submit("SELECT 1", callback=id)
            pool.escape("'"), pool.stats(), pool.top_statements(), pool.metrics()
    """
    run(program)


@pytest.mark.parametrize("helper", ["idle", "new"])
def test_ctrl_c_during_submission_stops_the_work_and_leaks_no_helper(
    run_with_signal_points, helper
):
    run_with_signal_points(f"""
        from asyncpool import _threads
        _threads._IDLE_TIMEOUT = 0.02
        def work():
            stopped.wait()
        def end_unless_interrupted():
            stopped.set()
            return False
        for signal_point in iterate_signal_points(raise_keyboard_interrupt):
            stopped = threading.Event()
            if {helper == "idle"}:
                _threads.run_interruptibly(int)
            with signal_point:
                _threads.run_interruptibly(work, stopped.set, end_unless_interrupted)
            wait_until(lambda: len(sys._current_frames()) == 1)
    """)


def test_a_pool_may_lose_its_last_reference_on_a_helper(run_with_signal_points, read_ids):
    run_with_signal_points("""
        from asyncpool import _threads
        dropped = threading.Event()
        pool = asyncpool.Pool(URL)
        pool.submit("INSERT INTO t (id) VALUES (1)", callback=lambda _: None)
        native = pool._native
        _threads.Call(lambda pool=pool: dropped.wait()).start()
        del pool
        dropped.set()
        get_state = asyncpool._native.lib.pool_state
        wait_until(lambda: get_state(native.pointer) == asyncpool.State.CLOSED)
    """)
    assert read_ids() == [1]


def test_a_finalizer_on_an_idle_helper_does_not_submit_to_itself(run_with_signal_points):
    run_with_signal_points("""
        from asyncpool import _threads
        ended = threading.Event()
        def finalizer():
            _threads._idle_helpers.append(task_queue)
            _threads.Call(ended.set).start()
            ended.wait()
        _threads.run_interruptibly(int)
        wait_until(lambda: _threads._idle_helpers)
        task_queue = _threads._idle_helpers.pop()
        task_queue.put(finalizer)
        ended.wait()
    """)


@pytest.mark.parametrize("use", ["connection.close()", "connection.rollback()", "pool.close()"])
def test_a_handler_during_a_preview_may_wait_for_that_call(run_with_signal_points, use):
    run_with_signal_points(f"""
        from asyncpool._previews import Previews
        advance = Previews.advance
        with asyncpool.Pool(URL) as pool, pool.connection(autocommit=True) as holder:
            holder.query("DO GET_LOCK('rows', 60)")
            connection = pool.connection()
            def handler(*arguments):
                Previews.advance = advance
                holder.close()
                {use}
                return advance(*arguments)
            Previews.advance = handler
            assert connection.query("SELECT GET_LOCK('rows', 60)").scalar() == 1
            assert Previews.advance is advance
    """)


# One job for each delivery path, and a result whose first rows were previewed.
JOBS = """
import logging
logging.getLogger("asyncpool").addHandler(logging.NullHandler())

def create_pool_with_finished_jobs():
    received = []
    pool = asyncpool.Pool(URL, on_failure=received.append)
    pool.submit("SELECT 0", callback=received.append)
    pool.submit("SELECT 'rest'", callback=received.append)
    pool.submit("SELECT a", error_callback=received.append)
    pool.submit("SELECT b", callback=received.append)
    pool.submit("SELECT c")
    wait_until(lambda: not pool.queue_depth and not pool.stats()["workers_busy"])
    return pool, received

def add_preview(pool):
    while len(pool._ready) < 5:
        pool._pull(5)
    ticket, failure, statements, _ = pool._ready[1]
    pool._ready[1] = ticket, failure, statements, 2
    pool._previews._parts.extend([(ticket, 0, [(1,)]), (ticket, 1, [(2,)])])

def check(pool, received, preview_rows):
    seen = [x.job.statements[0][0] if isinstance(x, Exception) else x.rows for x in received]
    assert seen == [[(0,)], [*preview_rows, ("rest",)], "SELECT a", "SELECT b", "SELECT c"], seen
    assert not pool._waiters and not pool._previews.rows

def run_at_each_signal_point(call, handler, preview_rows):
    for signal_point in iterate_signal_points(lambda: handler(pool, received)):
        pool, received = create_pool_with_finished_jobs()
        if preview_rows:
            add_preview(pool)
        with signal_point:
            call(pool)
        pool.close()
        check(pool, received, preview_rows)
"""
with_and_without_previews = pytest.mark.parametrize(
    "preview_rows", [[], [(1,), (2,)]], ids=["whole", "previewed"]
)


@with_and_without_previews
@pytest.mark.parametrize("call", ["poll()", "close()"])
def test_ctrl_c_loses_no_callback_and_repeats_none(run_with_signal_points, call, preview_rows):
    handler = "lambda *_: raise_keyboard_interrupt()"
    program = f"run_at_each_signal_point(lambda pool: pool.{call}, {handler}, {preview_rows})"
    run_with_signal_points(JOBS + program)


def test_a_result_that_cannot_be_built_does_not_block_others(pool, wait_until, monkeypatch):
    def raise_memory_error(*_):
        monkeypatch.undo()
        raise MemoryError

    received = []
    monkeypatch.setattr("asyncpool._base.Result", raise_memory_error)
    for _ in range(2):
        pool.submit("SELECT 1", callback=received.append, error_callback=received.append)
    wait_until(lambda: len(received) == 2, pool)
    assert [type(each).__name__ for each in received] == ["InternalError", "Result"]


def test_a_loop_that_runs_again_after_ctrl_c_delivers_the_rest(run_with_signal_points):
    run_with_signal_points("""
        import asyncio
        received = []
        with asyncio.Runner() as runner:
            pool = runner.run(asyncpool.AsyncPool(URL).open())
            pool.submit("SELECT 1", callback=lambda _: raise_keyboard_interrupt())
            pool.submit("SELECT 2", callback=received.append)
            wait_until(lambda: not pool.queue_depth and not pool.stats()["workers_busy"])
            with contextlib.suppress(KeyboardInterrupt):
                runner.get_loop().run_forever()
            runner.run(pool.close())
        assert len(received) == 1
    """)


@with_and_without_previews
@pytest.mark.parametrize("after_close", ["sys.exit()", "pass"])
@pytest.mark.parametrize("call", ["poll()", "poll(60)", "close()"])
def test_a_handler_may_close_the_pool(run_with_signal_points, call, after_close, preview_rows):
    program = f"""
def handler(pool, received):
    pool.close()
    if {call != "close()"}:
        assert pool.state == asyncpool.State.CLOSED and not pool._waiters
    {after_close}
run_at_each_signal_point(lambda pool: pool.{call}, handler, {preview_rows})
"""
    run_with_signal_points(JOBS + program)


@pytest.mark.parametrize("call", ["while True: pool.poll()", "pool.close()"])
def test_a_handler_during_a_callback_closes_and_loses_no_write(run, read_ids, call):
    run(f"""
        def leave(*_):
            pool.close()
            os._exit(0)
        signal.signal(signal.SIGTERM, leave)
        pool = asyncpool.Pool(URL)
        def callback(_):
            pool.submit("DO SLEEP(0.1)")
            pool.submit("INSERT INTO t (id) VALUES (1)")
            signal.raise_signal(signal.SIGTERM)
        pool.submit("DO 1", callback=callback)
        {call}
        os._exit(1)
    """)
    assert read_ids() == [1]


@pytest.mark.parametrize("end", ["raise", "rollback and raise", "rollback", "commit"])
def test_ctrl_c_ends_the_session_of_a_connection(pool, blocker, read_ids, monkeypatch, end):
    def raise_keyboard_interrupt(*_):
        monkeypatch.undo()
        blocker.wait_until_blocked()
        raise KeyboardInterrupt

    expected = KeyboardInterrupt if "raise" in end else asyncpool.OperationalError
    outcome = contextlib.nullcontext() if end == "rollback" else pytest.raises(expected)
    with outcome, pool.connection() as connection:
        connection.query("INSERT INTO t (id) VALUES (1)")
        try:
            monkeypatch.setattr("asyncpool._threads._run_idle_task", raise_keyboard_interrupt)
            connection.query(blocker.sql)
        except KeyboardInterrupt:
            if "rollback" in end:
                connection.rollback()
            with pytest.raises(asyncpool.OperationalError):
                connection.commit()
            if "raise" in end:
                raise
    assert read_ids() == []
    with pytest.raises(asyncpool.InterfaceError):
        connection.rollback()


async def test_cancelling_ends_the_session_of_a_connection(url, blocker, read_ids):
    async with asyncpool.AsyncPool(url) as pool, pool.connection() as connection:
        await connection.query("INSERT INTO t (id) VALUES (1)")
        task = asyncio.create_task(connection.query(blocker.sql))
        await asyncio.to_thread(blocker.wait_until_blocked)
        task.cancel()
        await asyncio.wait([task])
        await connection.rollback()
        with pytest.raises(asyncpool.OperationalError):
            await connection.commit()
    assert read_ids() == []
    with pytest.raises(asyncpool.InterfaceError):
        await connection.rollback()


def test_rollback_succeeds_after_a_handler_has_closed_the_pool(pool):
    with pool.connection() as connection:
        pool.close()
        connection.rollback()
