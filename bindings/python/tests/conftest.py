"""Fixtures over the throwaway server that scripts/with-server.sh names in the environment."""

import asyncio
import inspect
import os
import subprocess
import sys
import textwrap
import time

import pytest

import asyncpool

TEST_TIMEOUT = 30
# A suite that was started in the background would pass an ignored SIGINT to its children.
PRELUDE = """
import asyncpool, os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
URL = os.environ["ASYNCPOOL_TEST_URL"]
"""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test in a new event loop."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), TEST_TIMEOUT))
    return True


@pytest.fixture(scope="session")
def url():
    return os.environ["ASYNCPOOL_TEST_URL"]


@pytest.fixture(scope="session")
def observer(url):
    """A pool that sees only what the pools under test have committed."""
    with asyncpool.Pool(url) as pool:
        yield pool


@pytest.fixture
def pool(url):
    pool = asyncpool.Pool(url)
    yield pool
    pool.close(TEST_TIMEOUT)


@pytest.fixture
def read_ids(observer):
    """Creates an empty table `t`, and returns a function that reads its ids."""
    observer.query("DROP TABLE IF EXISTS t")
    observer.query("CREATE TABLE t (id BIGINT PRIMARY KEY, v VARCHAR(20))")
    return lambda: [id for (id,) in observer.query("SELECT id FROM t ORDER BY id")]


@pytest.fixture
def wait_until():
    """Waits for a condition, polling a pool meanwhile if one is given."""

    def wait(condition, pool=None):
        end = time.monotonic() + TEST_TIMEOUT
        while not condition():
            assert time.monotonic() < end, "timed out waiting for the condition"
            if pool:
                pool.wait(0.01)
                pool.poll()
            else:
                time.sleep(0.01)

    return wait


@pytest.fixture
def is_running(observer):
    """Whether the server is running SQL that starts with some text."""
    sql = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE ?"
    return lambda start: observer.query(sql, [start + "%"]).scalar() > 0


class WorkerBlocker:
    """Blocks the connection that runs `sql` until release() is called."""

    sql = "SELECT GET_LOCK('blocker', 60) + RELEASE_LOCK('blocker')"

    def __init__(self, connection, is_running, wait_until):
        connection.query("DO GET_LOCK('blocker', 60)")
        self.release = lambda: connection.query("DO RELEASE_LOCK('blocker')")
        self.wait_until_blocked = lambda: wait_until(lambda: is_running(self.sql))
        self.wait_until_unblocked = lambda: wait_until(lambda: not is_running(self.sql))


@pytest.fixture
def blocker(observer, is_running, wait_until):
    with observer.connection(autocommit=True) as connection:
        blocker = WorkerBlocker(connection, is_running, wait_until)
        yield blocker
        blocker.release()
        blocker.wait_until_unblocked()


@pytest.fixture
def spawn():
    """Starts a Python program with `asyncpool`, `os` and `URL` defined."""
    children = []

    def start(program):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        pipe = subprocess.PIPE
        children.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


@pytest.fixture
def run(spawn):
    """Runs such a program, checks its exit code and empty stderr, and returns its stdout."""

    def finish(program):
        child = spawn(program)
        output, errors = child.communicate(timeout=TEST_TIMEOUT)
        assert (child.returncode, errors) == (0, "")
        return output

    return finish
