"""Callbacks from poll(), closing, statistics and the log."""

import logging
import os
import select
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

import asyncpool
from asyncpool import Batch, Event, Pool, State, Status, Transaction

INSERT = "INSERT INTO t (id) VALUES (?)"
SERVER = Path(__file__).parents[3] / "scripts" / "server.sh"


def get_events(caplog):
    return [record.event for record in caplog.records]


def is_idle(pool):
    """A job leaves the queue just before its result can be polled."""
    return pool.queue_depth == 0 and pool.stats()["workers_busy"] == 0


def test_callbacks_run_only_in_poll_in_order_and_on_its_thread(pool, wait_until):
    seen = []
    for n in range(500):
        pool.submit(
            "SELECT ?", [n], callback=lambda r: seen.append((r.scalar(), threading.get_ident()))
        )
    wait_until(lambda: is_idle(pool))
    assert seen == []
    assert select.select([pool], [], [], 10)[0] == [pool]
    wait_until(lambda: len(seen) == 500, pool)
    assert seen == [(n, threading.get_ident()) for n in range(500)]
    assert (pool.poll(), pool.wait(0.01)) == (0, False)


def test_100_000_queries_in_flight(pool, wait_until):
    results = []
    for n in range(100_000):
        pool.submit("SELECT ?", (n,), callback=results.append)
    pool.close()
    assert [result.scalar() for result in results] == list(range(100_000))


def test_a_spent_budget_delivers_one_job_and_keeps_the_rest(pool, wait_until):
    results = []
    for n in range(100):
        pool.submit("SELECT ?", [n], callback=results.append)
    wait_until(lambda: is_idle(pool))
    assert (pool.poll(0), len(results), pool.wait(0)) == (1, 1, True)
    wait_until(lambda: pool.poll(60) == 0 and len(results) == 100)
    assert [result.scalar() for result in results] == list(range(100))


def test_a_callback_that_raises_is_logged_and_stops_no_other(pool, caplog):
    results = []
    pool.submit("SELECT 1", callback=lambda _: 1 / 0)
    pool.submit("SELECT 2", callback=results.append)
    pool.close()
    assert [result.rows for result in results] == [[(2,)]]
    assert "Traceback" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_an_exit_from_a_callback_leaves_the_others_for_the_next_poll(pool, wait_until):
    def exit_process(_):
        raise SystemExit

    results = []
    pool.submit("SELECT 1", callback=exit_process)
    pool.submit("SELECT 2", callback=results.append)
    wait_until(lambda: is_idle(pool))
    with pytest.raises(SystemExit):
        pool.poll()
    wait_until(lambda: results, pool)


def test_a_callback_cannot_poll(pool, wait_until, caplog):
    pool.submit("SELECT 1", callback=lambda _: pool.poll())
    wait_until(lambda: "inside a callback" in caplog.text, pool)
    assert pool.state == State.UP


def test_every_callback_may_close(pool, wait_until, read_ids, caplog):
    def close(result):
        seen.append(result.scalar())
        pool.close()

    seen = []
    for n in range(2000):
        pool.submit("SELECT ?", [n], callback=close)
    pool.submit(INSERT, [1])
    wait_until(lambda: pool.state == State.CLOSED, pool)
    assert (seen, read_ids()) == (list(range(2000)), [1])
    assert "raised" not in caplog.text


def test_a_job_returns_one_result_per_statement(pool, read_ids):
    done = []
    pool.submit_job(Transaction([(INSERT, [1]), (INSERT, [2])]), callback=done.append)
    pool.submit_job(Batch().add("SELECT SUM(id) FROM t").add("SELECT 7"), callback=done.append)
    pool.close()
    assert [result.affected_rows for result in done[0]] == [1, 1]
    assert [result.scalar() for result in done[1]] == [3, 7]


@pytest.mark.parametrize("key", [0, -1, 2**70, "alice", ("guild", 7)])
def test_a_key_blocks_only_jobs_with_that_key(url, blocker, wait_until, key):
    done = []
    with Pool(url, workers=3) as pool:
        pool.submit(blocker.sql, key=key, callback=lambda _: done.append("first"))
        blocker.wait_until_blocked()
        second = Batch([("SELECT 1", ())], key="other", second_key=key)
        pool.submit_job(second, callback=lambda _: done.append("second"))
        pool.submit("SELECT 1", key=12345, callback=lambda _: done.append("free"))
        wait_until(lambda: done, pool)
        blocker.release()
    assert done == ["free", "first", "second"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["Ada", b"Ada", 4619822508347499], 4619822508347499),
        ([7, 7.0, "7"], 7),
        ([("Ada", 7), ("Ada", 7.0)], 7644740808403144),
    ],
)
def test_a_key_converts_to_the_same_integer_in_every_process(pool, keys, expected):
    for key in keys:
        with pytest.raises(asyncpool.ProgrammingError) as caught:
            pool.run(Batch([("DO missing", ())], key=key))
        assert caught.value.job.key == expected


def test_a_queued_job_can_be_cancelled(pool, blocker, read_ids):
    errors = []
    taken = pool.submit(blocker.sql)
    blocker.wait_until_blocked()
    queued = pool.submit(INSERT, [1], error_callback=errors.append)
    assert (pool.cancel(queued), pool.cancel(taken)) == (True, False)
    blocker.release()
    pool.close()
    assert ([error.status for error in errors], read_ids()) == ([Status.CANCELLED], [])


def test_a_timeout_fails_only_its_job(pool, blocker):
    with pytest.raises(asyncpool.DeadlineError):
        pool.query("SELECT SLEEP(20), 'a'", timeout=0.1)
    assert pool.query("SELECT 'b'").scalar() == "b"


def test_writes_that_closing_left_are_executed_by_the_next_pool(url, blocker, read_ids, tmp_path):
    pool = Pool(url, journal=str(tmp_path))
    pool.submit(blocker.sql)
    for n in range(100):
        pool.submit(INSERT, [n])
    with pytest.raises(asyncpool.DeadlineError):
        pool.close(timeout=0.05)
    blocker.release()
    assert read_ids() == []
    Pool(url, journal=str(tmp_path)).close()
    assert read_ids() == list(range(100))


def test_a_full_queue_rejects_jobs_and_every_accepted_job_commits(url, blocker, read_ids):
    accepted = []
    with Pool(url, max_queue_bytes="64KiB", journal=False) as pool:
        pool.submit(blocker.sql)
        with pytest.raises(asyncpool.QueueFullError):
            for n in range(100_000):
                pool.submit(INSERT, [n], callback=lambda _: None)
                accepted.append(n)
        blocker.release()
    assert read_ids() == accepted != []


@pytest.mark.parametrize("callback", [None, print])
def test_an_unhandled_failure_is_logged_and_can_be_resubmitted(url, observer, caplog, callback):
    observer.query("DROP TABLE IF EXISTS later")
    params = (-1, 2**64 - 1, 0.5, "secret", b"\xff", Decimal("1.25"), None)
    sql = "INSERT INTO later VALUES (?, ?, ?, ?, ?, ?, ?)"
    errors = []
    with Pool(url, on_failure=errors.append) as pool:
        pool.submit_job(Transaction([(sql, params)], key=7), callback=callback)
    [error] = errors
    assert (type(error.job), error.job.key, error.job.statements) == (
        Transaction,
        7,
        [(sql, params)],
    )
    assert [r.errno for r in caplog.records if r.event == Event.JOB_FAILED] == [1146]
    assert "secret" not in caplog.text

    observer.query(
        "CREATE TABLE later (a INT, b SERIAL, c REAL, d TEXT, e BLOB, f DEC(3,2), g INT)"
    )
    observer.run(error.job)
    assert observer.query("SELECT * FROM later").rows == [params]


def test_close_drains_the_queue_including_jobs_submitted_by_callbacks(pool, read_ids):
    pool.submit("DO SLEEP(0.2)")
    for n in range(5000):
        pool.submit(INSERT, [n])
    pool.submit("SELECT 5000", callback=lambda result: pool.submit(INSERT, result.first()))
    pool.close()
    assert read_ids() == list(range(5001))


def test_close_follows_a_chain_of_callbacks_to_its_end(pool):
    def submit_next(_):
        if sleep_seconds:
            pool.submit("DO SLEEP(?)", [sleep_seconds.pop()], callback=submit_next)

    # Some of these jobs finish exactly when close() checks the queue.
    sleep_seconds = [0.004 + n / 200_000 for n in range(300)]
    submit_next(None)
    pool.close()
    assert sleep_seconds == []


def test_close_at_its_timeout_reports_every_job(url, blocker, read_ids):
    errors = []
    pool = Pool(url, on_failure=errors.append)
    pool.submit(blocker.sql, error_callback=errors.append)
    blocker.wait_until_blocked()
    pool.submit(INSERT, [1])
    with pytest.raises(asyncpool.DeadlineError):
        pool.close(0.2)
    statuses = {error.job.statements[0][0]: error.status for error in errors}
    assert (len(errors), statuses[INSERT], read_ids()) == (2, Status.CLOSED, [])


def test_threads_share_a_pool(pool, wait_until):
    def work(base):
        for n in range(base, base + 200):
            assert pool.query("SELECT ?", [n]).scalar() == n
            pool.submit("SELECT ?", [n], callback=lambda r, n=n: pairs.append((n, r.scalar())))

    pairs = []
    with ThreadPoolExecutor(4) as threads:
        finished = threads.map(work, range(0, 800, 200))
        wait_until(lambda: len(pairs) == 800, pool)
        list(finished)
    assert sorted(pairs) == [(n, n) for n in range(800)]


def test_a_blocking_call_lets_other_threads_run(pool, blocker):
    with ThreadPoolExecutor(1) as threads:
        blocked = threads.submit(pool.query, blocker.sql)
        blocker.wait_until_blocked()
        blocker.release()
        assert blocked.result().scalar() == 2


def test_statistics_count_what_ran(pool):
    for n in range(3):
        pool.query(f"SELECT {n}")
    pool.query("DO SLEEP(0.2)")
    assert pool.stats()["jobs_completed"] == 4
    assert pool.top_statements(1, by="count")[0][:3] == ("SELECT ?", 3, 0)
    times = {cost.sql: cost.total_us for cost in pool.top_statements()}
    assert set(times) == {"DO SLEEP(?)", "SELECT ?"}
    assert times["DO SLEEP(?)"] >= 190_000
    assert list(times.values()) == sorted(times.values(), reverse=True)
    assert pool.metrics().startswith("# ")
    assert pool.metrics().endswith("\n")

    pool.query("CREATE TABLE merged_rows (id INT PRIMARY KEY)")
    insert = "INSERT INTO merged_rows (id) VALUES (?)"
    delete = "DELETE FROM merged_rows WHERE id < ?"
    job = asyncpool.Transaction()
    for row_id in range(16):
        job.add(insert, [row_id])
    pool.run(job.add(delete, [0]))
    costs = {cost.sql: cost for cost in pool.top_statements()}
    assert (costs[insert].merged, costs[insert].unmerged_reason) == (16, None)
    assert costs[delete].merged == 0
    assert "WHERE clause" in costs[delete].unmerged_reason


def test_a_program_that_only_blocks_gets_the_log(url, caplog):
    with Pool(url, slow_query_time="10ms") as pool:
        pool.query("DO SLEEP(0.05)")
        assert Event.SLOW_QUERY in get_events(caplog)


def test_blocking_on_the_polling_thread_is_reported_once(pool, caplog):
    pool.query("DO 1")
    assert Event.BLOCKING_ON_POLL_THREAD not in get_events(caplog)
    pool.poll()
    pool.query("DO 1")
    pool.query("DO 1")
    assert get_events(caplog).count(Event.BLOCKING_ON_POLL_THREAD) == 1


def test_close_logs_its_progress_while_it_waits(pool, blocker, caplog, wait_until):
    def release_after_progress():
        try:
            wait_until(lambda: Event.CLOSE_PROGRESS in get_events(caplog))
        finally:
            blocker.release()

    caplog.set_level(logging.INFO, "asyncpool")
    pool.submit(blocker.sql)
    with ThreadPoolExecutor(1) as threads:
        opened = threads.submit(release_after_progress)
        pool.close()
        opened.result()


def test_queued_writes_commit_after_a_server_restart(pool, read_ids, caplog, wait_until):
    caplog.set_level(logging.INFO, "asyncpool")
    subprocess.run([SERVER, "kill", os.environ["ASYNCPOOL_TEST_DIR"]], check=True)
    try:
        pool.submit(INSERT, [1])
        wait_until(lambda: Event.DOWN in get_events(caplog), pool)
        assert pool.state == State.DOWN
    finally:
        subprocess.run([SERVER, "restart", os.environ["ASYNCPOOL_TEST_DIR"]], check=True)
    pool.close()
    assert Event.UP in get_events(caplog)
    assert read_ids() == [1]


def test_escaped_text_round_trips(pool):
    text = "'; DO 1; -- \\ \0 \U0001f600"
    assert pool.query(f"SELECT '{pool.escape(text)}'").scalar() == text


def test_on_failure_may_submit_while_the_pool_closes(url, read_ids):
    pool = asyncpool.Pool(url, on_failure=lambda _: pool.submit("INSERT INTO t (id) VALUES (1)"))
    pool.submit("DO SLEEP(0.2)")
    pool.submit("INSERT INTO missing VALUES (1)")
    pool.close()
    assert read_ids() == [1]
