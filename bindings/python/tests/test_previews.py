"""A large result is built while it arrives, and contains each row once despite failures."""

import contextlib
import os
import select
import socket
import threading

import pytest

import asyncpool
from asyncpool._previews import Previews

LONG = "SELECT id, REPEAT('x', 5000) FROM t ORDER BY id"
ROWS = [(n, "x" * 5000) for n in range(2000)]
PORT = os.environ["ASYNCPOOL_TEST_PORT"]


class FaultProxy:
    """Throttles a large reply until rows are previewed, and then calls `after_preview`."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.has_previewed = False
        self.after_preview = lambda: None
        self.sockets = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", PORT))
                self.sockets += ends
                threading.Thread(target=self.forward, args=ends, daemon=True).start()

    def forward(self, client, server):
        with client, server, contextlib.suppress(OSError, ValueError):
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 14)
                if not data:
                    return
                (client if source is server else server).sendall(data)
                if not self.has_previewed and len(data) == 1 << 14:
                    select.select([], [], [], 0.02)

    def disconnect(self):
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(observer, read_ids, monkeypatch):
    observer.query("INSERT INTO t (id) VALUES " + ",".join(f"({n})" for n, _ in ROWS))
    proxy, advance = FaultProxy(), Previews.advance

    def spy(*arguments):
        has_new_rows = advance(*arguments)
        if has_new_rows and not proxy.has_previewed:
            proxy.after_preview()
            proxy.has_previewed = True
        return has_new_rows

    monkeypatch.setattr(Previews, "advance", spy)
    with proxy.listener:
        yield proxy
        proxy.listener.shutdown(socket.SHUT_RDWR)
    assert proxy.has_previewed


@pytest.fixture(params=["on", "off"])
def proxy_url(url, proxy, request):
    port = proxy.listener.getsockname()[1]
    return f"{url.replace(f':{PORT}/', f':{port}/')}?pipeline={request.param}"


@pytest.mark.parametrize("should_disconnect", [False, True])
def test_blocking(proxy_url, proxy, should_disconnect):
    if should_disconnect:
        proxy.after_preview = proxy.disconnect
    with asyncpool.Pool(proxy_url) as pool:
        assert pool.query(LONG).rows == ROWS
        assert pool.stats()["replays"] == should_disconnect


@pytest.mark.parametrize("should_disconnect", [False, True])
async def test_awaited(proxy_url, proxy, should_disconnect):
    if should_disconnect:
        proxy.after_preview = proxy.disconnect
    async with asyncpool.AsyncPool(proxy_url) as pool:
        assert (await pool.query(LONG, binary=True)).rows == ROWS
        assert pool.stats()["replays"] == should_disconnect


def test_polled_with_concurrent_jobs(proxy_url, wait_until):
    results = []
    with asyncpool.Pool(proxy_url, workers=3) as pool:
        for offset in range(6):
            sql = f"{LONG} LIMIT 2000 OFFSET {offset}"
            pool.submit(sql, callback=lambda result: results.append(result.rows))
        wait_until(lambda: len(results) == 6, pool)
    assert sorted(results) == [ROWS[offset:] for offset in range(6)]


def test_on_a_checked_out_connection(proxy_url):
    with asyncpool.Pool(proxy_url) as pool, pool.connection() as connection:
        assert connection.cursor().execute(LONG).fetchall() == ROWS


async def test_on_an_awaited_connection(proxy_url):
    async with asyncpool.AsyncPool(proxy_url) as pool, pool.connection() as connection:
        assert (await connection.query(LONG)).rows == ROWS


async def test_in_a_batch_that_fails_later(proxy_url):
    async with asyncpool.AsyncPool(proxy_url) as pool:
        with pytest.raises(asyncpool.Error) as caught:
            await pool.run(asyncpool.Batch().add(LONG).add(LONG).add("SELECT nothing"))
    assert [result.rows for result in caught.value.results[:2]] == [ROWS, ROWS]


async def test_rows_of_a_failed_attempt_are_discarded(proxy_url, proxy, observer):
    def delete_rows_and_disconnect():
        observer.query("DELETE FROM t WHERE id <> 7")
        proxy.disconnect()

    proxy.after_preview = delete_rows_and_disconnect
    async with asyncpool.AsyncPool(proxy_url) as pool:
        assert (await pool.query(LONG)).rows == [ROWS[7]]
        assert not pool._previews.rows


async def test_rows_of_a_failed_read_are_not_kept(proxy_url):
    async with asyncpool.AsyncPool(proxy_url, max_result_bytes="9MB") as pool:
        with pytest.raises(asyncpool.Error, match="max_result_bytes"):
            await pool.query(LONG)
        assert not pool._previews.rows
