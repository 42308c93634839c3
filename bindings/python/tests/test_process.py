"""Signals, fork, exit and garbage collection, mostly in child processes."""

import os
import signal
import socket

import pytest

import asyncpool

QUEUE_WRITES = """
def queue_writes(pool):
    pool.submit("DO SLEEP(0.2)")
    for n in range(100):
        pool.submit("INSERT INTO t (id) VALUES (?)", [n])
"""


def interrupt(child):
    child.send_signal(signal.SIGINT)
    return child.communicate(timeout=20)


@pytest.mark.parametrize("target", ["pool", "pool.connection()"])
def test_ctrl_c_stops_a_blocking_call_and_its_statement(spawn, blocker, target):
    child = spawn(f"""
        with asyncpool.Pool(URL) as pool:
            try:
                {target}.query({blocker.sql!r})
            except KeyboardInterrupt:
                print(pool.query("SELECT 'usable'").scalar())
    """)
    blocker.wait_until_blocked()
    assert interrupt(child)[0] == "usable\n"
    blocker.wait_until_unblocked()


def test_a_write_interrupted_while_it_waits_for_a_connection_never_runs(run, read_ids):
    program = """
        import signal, threading
        with asyncpool.Pool(URL, max_connections=1) as pool, pool.connection():
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                pool.query("INSERT INTO t (id) VALUES (1)")
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert (run(program), read_ids()) == ("interrupted\n", [])


@pytest.mark.parametrize("call", ["wait()", "connection()", "close()"])
def test_ctrl_c_ends_every_other_wait(spawn, blocker, call):
    child = spawn(f"""
        import signal, threading
        pool = asyncpool.Pool(URL, max_connections=1, checkout_timeout="60s")
        held = pool.connection()
        pool.submit({blocker.sql!r})
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            pool.{call}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    """)
    assert child.stdout.readline() == "interrupted\n"
    blocker.release()
    assert child.wait(20) == 0


def test_ctrl_c_while_results_are_converted_loses_none(run):
    program = """
        import signal, time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        results = []
        with asyncpool.Pool(URL) as pool:
            for _ in range(200):
                pool.submit("SELECT REPEAT('é', 100000)", callback=results.append)
            while pool.queue_depth:
                time.sleep(0.01)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.005)
                pool.poll()
                time.sleep(20)
            except KeyboardInterrupt:
                pass
        print(len(results))
    """
    assert run(program) == "200\n"


def test_ctrl_c_ends_a_connect_to_an_unresponsive_server(spawn):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        child = spawn(f"asyncpool.Pool(URL, port={server.getsockname()[1]}, connect_timeout='60s')")
        with server.accept()[0]:
            assert "KeyboardInterrupt" in interrupt(child)[1]


def test_a_signal_whose_handler_returns_does_not_interrupt_the_call(run):
    program = """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: print("handled"))
        with asyncpool.Pool(URL) as pool:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            print(pool.query("SELECT SLEEP(0.5)").scalar())
    """
    assert run(program) == "handled\n0\n"


@pytest.mark.parametrize(
    "program",
    [
        "pool = asyncpool.Pool(URL); queue_writes(pool)",
        "queue_writes(asyncpool.Pool(URL)); os._exit(0)",
        "import asyncio; pool = asyncio.run(asyncpool.AsyncPool(URL).open()); queue_writes(pool)",
        """
import multiprocessing
def work():
    global pool
    queue_writes(pool := asyncpool.Pool(URL))
multiprocessing.get_context("fork").Process(target=work).start()
""",
    ],
    ids=["exit", "collected", "exit after the loop", "multiprocessing"],
)
def test_writes_commit_if_the_pool_is_never_closed(run, read_ids, program):
    run(QUEUE_WRITES + program)
    assert read_ids() == list(range(100))


def test_exit_is_clean_while_a_daemon_thread_uses_the_pool(run):
    program = """
        import contextlib, threading, time
        pool = asyncpool.Pool(URL)
        def work():
            with contextlib.suppress(asyncpool.Error):
                while True:
                    pool.submit("SELECT 1")
                    pool.query("SELECT 1")
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """
    assert run(program) == ""


def test_a_forked_child_is_rejected_and_does_not_affect_the_parent(run, read_ids):
    program = """
import sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
pool = asyncpool.Pool(URL)
connection = pool.connection()
connection.query("INSERT INTO t (id) VALUES (100)")
def session_ids():
    ids = [pool.query("SELECT CONNECTION_ID()").scalar()]
    return ids + [connection.query("SELECT CONNECTION_ID()").scalar()]
before = session_ids()
queue_writes(pool)
if os.fork() == 0:
    for call in (
        lambda: pool.submit("DO 1"), lambda: pool.query("DO 1"), connection.commit,
        pool.connection, pool.poll, pool.wait, pool.stats,
    ):
        try:
            call()
            sys.exit("a call was accepted")
        except asyncpool.InterfaceError as error:
            assert error.status == asyncpool.Status.FORKED
    connection.close()
    pool.close()
    with asyncpool.Pool(URL) as own:
        assert own.query("SELECT 1").scalar() == 1
    sys.exit()
assert os.wait()[1] == 0
assert session_ids() == before
connection.commit()
pool.close()
"""
    run(QUEUE_WRITES + program)
    assert read_ids() == list(range(101))


def test_a_forked_child_does_not_affect_the_parent_loop(run):
    program = """
        import asyncio, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async def main():
            async with asyncpool.AsyncPool(URL) as pool:
                if os.fork() == 0:
                    await pool.close()
                    os._exit(0)
                assert os.wait()[1] == 0
                print((await pool.query("SELECT 'alive'")).scalar())
        asyncio.run(main())
    """
    assert run(program) == "alive\n"


@pytest.mark.parametrize("end", ["del player; gc.collect()", "pass"], ids=["collected", "exit"])
def test_a_finalizer_may_use_what_was_finalized_before_it(run, read_ids, end):
    program = """
import contextlib, gc
class Player:
    def __del__(self):
        for use in self.pool.submit, self.pool.query, self.connection.query:
            with contextlib.suppress(asyncpool.Error):
                use(self.statement)
def make_player():
    pool = asyncpool.Pool(URL)
    connection, statement = pool.connection(), pool.prepare("SELECT 1")
    queue_writes(pool)
    player = Player()
    vars(player).update(pool=pool, connection=connection, statement=statement, cycle=player)
    return player
player = make_player()
"""
    run(QUEUE_WRITES + program + end)
    assert read_ids() == list(range(100))


def test_a_collected_pool_warns(url, wait_until, recwarn):
    asyncpool.Pool(url)
    wait_until(lambda: any(warning.category is ResourceWarning for warning in recwarn))


def test_closed_pools_leak_no_descriptors(url, wait_until):
    def count_descriptors():
        return len(os.listdir("/dev/fd"))

    before = count_descriptors()
    for _ in range(20):
        with asyncpool.connect(url) as connection, pytest.raises(asyncpool.ProgrammingError):
            connection.query("SELECT nothing")
    wait_until(lambda: count_descriptors() <= before + 2)
