"""AsyncPool: awaiting, cancelling and closing."""

import asyncio

import pytest

import asyncpool
from asyncpool import AsyncPool, Batch, InterfaceError, Transaction

INSERT = "INSERT INTO t (id) VALUES (?)"


async def start_task(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_each_task_gets_its_own_result_or_error(url):
    async with AsyncPool(url, workers=4) as pool:
        queries = [pool.query("SELECT ?" if n % 7 else "SELECT no, ?", [n]) for n in range(2000)]
        outcomes = await asyncio.gather(*queries, return_exceptions=True)
    seen = [
        o.scalar() if n % 7 else (o.errno, o.job.statements[0][1]) for n, o in enumerate(outcomes)
    ]
    assert seen == [n if n % 7 else (1054, (n,)) for n in range(2000)]


async def test_jobs_statements_and_callbacks(url, read_ids):
    async with AsyncPool(url) as pool:
        insert = await pool.prepare(INSERT)
        results = await pool.run(Transaction([(insert, [1]), (insert, [2])]))
        assert ([result.affected_rows for result in results], read_ids()) == ([1, 1], [1, 2])
        called = asyncio.Queue()
        pool.submit(insert, [3], callback=called.put_nowait)
        assert (await called.get()).affected_rows == 1


async def test_cancelling_a_task_cancels_its_queued_job(url, blocker, read_ids, caplog):
    async with AsyncPool(url) as pool:
        pool.submit(blocker.sql)
        blocker.wait_until_blocked()
        await cancel(await start_task(pool.query(INSERT, [1])))
        await cancel(await start_task(pool.run(Transaction([(INSERT, [2])]))))
        blocker.release()
        await pool.query(INSERT, [3])
    assert read_ids() == [3]
    assert asyncpool.Event.JOB_FAILED not in [record.event for record in caplog.records]


async def test_a_running_job_ignores_cancellation_and_its_failure_is_reported(
    url, blocker, read_ids
):
    errors = []
    async with AsyncPool(url, on_failure=errors.append) as pool:
        task = await start_task(pool.run(Batch([(blocker.sql, ()), (INSERT, [1]), (INSERT, [1])])))
        blocker.wait_until_blocked()
        await cancel(task)
        blocker.release()
        assert (await pool.query("SELECT 'next'")).scalar() == "next"
    assert ([error.errno for error in errors], read_ids()) == ([1062], [1])


async def test_close_drains_the_queue_without_blocking_the_loop(url, blocker, read_ids):
    pool = await AsyncPool(url).open()
    pool.submit(blocker.sql)
    write = await start_task(pool.query(INSERT, [1]))
    await cancel(await start_task(pool.close()))
    closing = await start_task(pool.close())
    blocker.release()
    await closing
    assert ((await write).affected_rows, read_ids()) == (1, [1])
    with pytest.raises(InterfaceError, match="closed"):
        await pool.query("SELECT 1")


async def test_close_finishes_while_tasks_keep_querying(url, read_ids):
    async def query_until_closed():
        with pytest.raises(InterfaceError):
            while True:
                await pool.query("SELECT 1")

    async with AsyncPool(url) as pool:
        tasks = [await start_task(query_until_closed()) for _ in range(500)]
        pool.submit("DO SLEEP(0.1)", callback=lambda _: pool.submit(INSERT, [1]))
    await asyncio.gather(*tasks)
    assert read_ids() == [1]


async def test_close_at_its_timeout_wakes_every_task(url, blocker):
    pool = await AsyncPool(url).open()
    tasks = [await start_task(pool.query(blocker.sql)) for _ in range(2)]
    with pytest.raises(asyncpool.DeadlineError):
        await pool.close(0.1)
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(outcome, asyncpool.Error)


async def test_a_pool_must_be_opened(url):
    pool = AsyncPool(url)
    with pytest.raises(InterfaceError, match="not open"):
        await pool.query("SELECT 1")
    with pytest.raises(InterfaceError, match="not open"):
        pool.submit("SELECT 1")
    await pool.close()


async def test_another_loop_is_rejected(url):
    async with AsyncPool(url) as pool:
        with pytest.raises(asyncpool.ProgrammingError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, pool.query("SELECT 1"))


async def test_a_loop_without_add_reader(url, monkeypatch):
    def raise_not_implemented(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", raise_not_implemented)
    async with AsyncPool(url) as pool:
        assert [(await pool.query("SELECT ?", [n])).scalar() for n in range(3)] == [0, 1, 2]


async def test_a_connection_commits_unless_its_block_raises(url, read_ids):
    async with AsyncPool(url) as pool:
        with pytest.raises(ZeroDivisionError):
            async with pool.connection() as connection:
                await connection.query(INSERT, [1])
                raise ZeroDivisionError
        async with pool.connection() as connection:
            await connection.run(Batch([(INSERT, [2])]))
            assert read_ids() == []
        assert read_ids() == [2]
        with pytest.raises(InterfaceError, match="closed"):
            await connection.query("SELECT 1")


async def test_cancelling_stops_a_statement_on_a_connection(url, blocker, read_ids):
    async def work():
        async with pool.connection() as connection:
            await connection.query(INSERT, [1])
            await connection.query(blocker.sql)

    async with AsyncPool(url, max_connections=1) as pool:
        task = await start_task(work())
        await asyncio.to_thread(blocker.wait_until_blocked)
        await cancel(task)
        await asyncio.to_thread(blocker.wait_until_unblocked)
        async with pool.connection() as connection:
            assert (await connection.query("SELECT COUNT(*) FROM t")).scalar() == 0


async def test_a_cancelled_checkout_leaks_no_connection(url):
    async def check_out():
        async with pool.connection() as connection:
            return (await connection.query("SELECT 1")).scalar()

    async with AsyncPool(url, max_connections=1) as pool:
        async with pool.connection():
            await cancel(await start_task(check_out()))
        assert await asyncio.gather(*(check_out() for _ in range(100))) == [1] * 100


async def test_cancelled_error_in_a_callback_does_not_block_other_jobs(url):
    def cancelled(_):
        raise asyncio.CancelledError

    async with AsyncPool(url) as pool:
        pool.submit("DO SLEEP(0.1)")
        pool.submit("SELECT 1", callback=cancelled)
        assert (await pool.query("SELECT 2")).scalar() == 2


async def test_a_checkout_that_timed_out_leaks_no_connection(url):
    async with AsyncPool(url, max_connections=1) as pool:
        async with pool.connection():
            with pytest.raises(TimeoutError) as kept:
                async with asyncio.timeout(0.1), pool.connection():
                    pass
        async with pool.connection() as connection:
            assert (await connection.query("SELECT 1")).scalar() == 1
        assert kept.value
