"""Interactive transactions in each of their forms, expected row counts and labels."""

import asyncio
import pickle
import signal

import pytest

import asyncpool
from asyncpool import IntegrityError, ProgrammingError, RowCountError, Status, Transaction

INSERT = "INSERT INTO t (id) VALUES (?)"
CONNECTION_ID = "SELECT CONNECTION_ID()"


def test_a_block_commits_unless_it_raises_or_rolls_back(pool, read_ids):
    pool.submit(INSERT, [1])
    with pool.transaction() as transaction:
        assert transaction.query("SELECT id FROM t FOR UPDATE").rows == [(1,)]
        transaction.run(asyncpool.Batch([(INSERT, [2]), (INSERT, [3])]))
        assert read_ids() == [1]
    with pytest.raises(ZeroDivisionError), pool.transaction() as transaction:
        transaction.query(INSERT, [4])
        raise ZeroDivisionError
    with pool.transaction() as transaction:
        transaction.query(INSERT, [5])
        transaction.rollback()
    assert read_ids() == [1, 2, 3]
    with pytest.raises(asyncpool.Error, match="has ended"):
        transaction.query(INSERT, [6])


@pytest.mark.parametrize("params", [[1], [object()], [], {"id": 2}])
def test_a_caught_failure_prevents_the_commit(pool, read_ids, params):
    with pytest.raises(asyncpool.DatabaseError), pool.transaction() as transaction:
        transaction.query(INSERT, [1])
        with pytest.raises((IntegrityError, ProgrammingError)) as caught:
            transaction.query(INSERT, params)
    assert (read_ids(), caught.value.job) == ([], None)


def test_callbacks_continue_a_transaction(pool, read_ids, wait_until):
    transaction, commits = pool.transaction(), []

    def insert_next(result):
        transaction.submit(INSERT, [result.scalar()], expect_rows=1)
        transaction.submit_commit(callback=commits.append)

    transaction.submit("SELECT 7", callback=insert_next)
    wait_until(lambda: commits, pool)
    assert read_ids() == [7]


@pytest.mark.parametrize("end", ["collect", "submit_rollback"])
def test_an_abandoned_transaction_releases_its_locks(pool, observer, read_ids, end):
    transaction = pool.transaction()
    transaction.query(INSERT, [1])
    if end == "collect":
        del transaction
    else:
        transaction.submit_rollback()
    observer.query(INSERT, [1], timeout=20)


def test_run_transaction_reruns_its_body_after_a_lost_connection(pool, observer, read_ids):
    attempts = []

    def body(transaction):
        attempts.append(transaction.query(CONNECTION_ID).scalar())
        transaction.query(INSERT, [len(attempts)])
        if len(attempts) == 1:
            observer.query(f"KILL {attempts[0]}")
        return transaction.query("SELECT id FROM t").rows

    assert pool.run_transaction(body) == [(2,)]
    assert read_ids() == [2]


def test_run_transaction_rejects_an_async_body(pool):
    async def body(_transaction):
        pass

    with pytest.raises(ProgrammingError, match="submit_transaction"):
        pool.run_transaction(body)


def test_a_signal_stops_a_statement_of_a_transaction(pool, blocker, read_ids):
    def interrupt(*_):
        blocker.wait_until_blocked()
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGALRM, interrupt)
    with pytest.raises(KeyboardInterrupt), pool.transaction() as transaction:
        transaction.query(INSERT, [1])
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        transaction.query(blocker.sql)
    signal.signal(signal.SIGALRM, previous_handler)
    blocker.wait_until_unblocked()
    assert read_ids() == []


async def test_an_async_block_commits_unless_it_is_cancelled(url, read_ids, blocker):
    async def insert(id, sql):
        async with pool.transaction() as transaction:
            await transaction.query(INSERT, [id])
            await transaction.query(sql)

    async with asyncpool.AsyncPool(url) as pool:
        task = asyncio.create_task(insert(1, blocker.sql))
        await asyncio.to_thread(blocker.wait_until_blocked)
        task.cancel()
        await asyncio.to_thread(blocker.wait_until_unblocked)
        await insert(2, "DO 1")
    assert (task.cancelled(), read_ids()) == (True, [2])


async def test_run_transaction_reruns_the_victim_of_a_deadlock(url, observer, read_ids):
    observer.query("INSERT INTO t VALUES (1, ''), (2, '')")
    barrier, attempts = asyncio.Barrier(2), []

    async def append(first, second):
        async def body(transaction):
            attempts.append(first)
            sql = "UPDATE t SET v = CONCAT(v, 'x') WHERE id = ?"
            await transaction.query(sql, [first])
            if len(attempts) <= 2:
                await barrier.wait()
            await transaction.query(sql, [second])

        await pool.run_transaction(body)

    async with asyncpool.AsyncPool(url) as pool:
        await asyncio.gather(append(1, 2), append(2, 1))
    assert len(attempts) >= 3
    assert observer.query("SELECT v FROM t").rows == [("xx",), ("xx",)]


def test_concurrent_polled_trades_conserve_gold_under_connection_loss(url, observer):
    observer.query("CREATE TABLE purses (id INT PRIMARY KEY, gold INT)")
    observer.query("INSERT INTO purses VALUES ?", [[(id, 1000) for id in range(10)]])
    outcomes, kill_count = [], 0

    def submit_trade(number):
        payer, payee = number % 10, (number + 1 + number // 10 % 9) % 10

        async def trade(transaction):
            nonlocal kill_count
            sql = "SELECT id, gold FROM purses WHERE id IN (?) ORDER BY id FOR UPDATE"
            gold = dict(await transaction.query(sql, [[payer, payee]]))
            update = "UPDATE purses SET gold = ? WHERE id = ?"
            await transaction.query(update, [gold[payer] - 5, payer])
            if number >= 40 * (kill_count + 1):
                kill_count += 1
                observer.query(f"KILL {(await transaction.query(CONNECTION_ID)).scalar()}")
            await transaction.query(update, [gold[payee] + 5, payee])
            return number

        pool.submit_transaction(trade, callback=outcomes.append, error_callback=outcomes.append)

    with asyncpool.Pool(url) as pool:
        for number in range(200):
            submit_trade(number)
    assert (sorted(outcomes), kill_count) == (list(range(200)), 4)
    assert observer.query("SELECT DISTINCT gold FROM purses").rows == [(1000,)]
    observer.query("DROP TABLE purses")


@pytest.mark.parametrize(
    ("fail", "expected"),
    [
        (lambda transaction: 1 / 0, ZeroDivisionError),
        (lambda transaction: asyncio.sleep(0), ProgrammingError),
        (lambda transaction: transaction.query("SELECT 1", expect_rows=2), RowCountError),
    ],
)
def test_a_polled_body_that_fails_is_rolled_back(pool, read_ids, wait_until, fail, expected):
    async def body(transaction):
        await transaction.query(INSERT, [1])
        await fail(transaction)

    errors = []
    pool.submit_transaction(body, error_callback=errors.append)
    wait_until(lambda: errors, pool)
    assert ([type(error) for error in errors], read_ids()) == ([expected], [])


def test_a_failed_job_keeps_its_expected_row_count_and_label(url, read_ids):
    job = Transaction(label="shop").add(INSERT, [1])
    job.add("DELETE FROM t WHERE id = :id", {"id": 2}, expect_rows=1)
    errors = []
    with asyncpool.Pool(url, on_failure=errors.append) as pool:
        pool.submit_job(job)
    [error] = errors
    assert (type(error), error.status, error.index) == (RowCountError, Status.ROW_COUNT, 1)
    stored = pickle.loads(pickle.dumps(error.job))
    assert (stored.label, read_ids()) == ("shop", [])
    with asyncpool.Pool(url) as pool:
        with pytest.raises(RowCountError):
            pool.run(Transaction(stored.statements))
        pool.query(INSERT, [2])
        pool.run(stored)
    assert read_ids() == [1]


@pytest.mark.parametrize("row_count", [-1, True, 1.0, 2**31])
def test_an_invalid_expected_row_count_is_rejected(pool, row_count):
    with pytest.raises(ProgrammingError, match="expect_rows must be an int"):
        pool.run(Transaction().add("SELECT 1", expect_rows=row_count))


def test_labels_appear_in_the_log(url, caplog):
    with asyncpool.Pool(url, slow_query_time="1ms") as pool:
        pool.submit("SELECT missing", label="quests.py")
        with pool.transaction(label="bank.py") as transaction:
            transaction.query("DO SLEEP(0.01)")
    assert "quests.py" in caplog.text
    assert "bank.py" in caplog.text


async def test_cancelling_a_running_read_frees_its_worker(url, observer, is_running, wait_until):
    sql = "SELECT SLEEP(25)"
    async with asyncpool.AsyncPool(url) as pool:
        task = asyncio.create_task(pool.query(sql))
        await asyncio.to_thread(wait_until, lambda: is_running(sql))
        task.cancel()
        assert (await pool.query("SELECT 1", timeout=15)).scalar() == 1
        assert not is_running(sql)
