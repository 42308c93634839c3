"""The save, login and mixed workloads of benches/, from a Python main loop and from C."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from matrix import INTERFACE_TARGET
from report import Row
from timing import ROUND_COUNT, URL, Side, compare

import asyncpool

JOB_COUNTS = {"save": 400, "login": 1000, "mixed": 2048}
FRAME_SECONDS = 0.001


def run_program(name: str, *arguments: object) -> str:
    program = Path(os.environ["BENCH_PROGRAMS"], name)
    return subprocess.check_output([program, *map(str, arguments)], text=True)


def run_main_loop(pool: asyncpool.Pool, jobs: list[Any]) -> int:
    """As in benches/, only reads have a callback. Returns the number of rows that they received."""
    row_count = 0
    barrier_results: list[asyncpool.Result] = []

    def count_rows(result: asyncpool.Result) -> None:
        nonlocal row_count
        row_count += len(result.rows)

    def count_all_rows(results: list[asyncpool.Result]) -> None:
        nonlocal row_count
        for result in results:
            row_count += len(result.rows)

    for is_read, is_transaction, _, statements in jobs:
        if len(statements) == 1:
            pool.submit(*statements[0], callback=count_rows if is_read else None)
        else:
            job = (asyncpool.Transaction if is_transaction else asyncpool.Batch)(statements)
            pool.submit_job(job, callback=count_all_rows if is_read else None)
    pool.submit("SELECT 1", callback=barrier_results.append)
    while not barrier_results:
        time.sleep(FRAME_SECONDS)
        pool.poll()
    return row_count


def load_jobs(workload: str, count: int) -> list[Any]:
    jobs = [json.loads(line) for line in run_program("export_jobs", workload, count).splitlines()]
    sql_texts: dict[str, str] = {}
    for *_, statements in jobs:
        # In a program, each SQL text is one object.
        statements[:] = [(sql_texts.setdefault(sql, sql), tuple(row)) for sql, row in statements]
    return jobs


def measure_workload(workload: str) -> list[Row]:
    count = JOB_COUNTS[workload]
    warm_up_count = count // 8
    jobs = load_jobs(workload, warm_up_count + count)
    subject, peer = Side("asyncpool"), Side("C")
    for _ in range(ROUND_COUNT):
        # This also creates the tables, and overwrites the rows of Python's previous round.
        figures = json.loads(run_program("c", URL, workload, "--count", count))
        peer.rates.append(figures["rate"])
        peer.client_cpu_us.append(figures["client_cpu_us"])
        peer.server_cpu_us.append(figures["server_cpu_us"])

        failures: list[asyncpool.Error] = []
        with asyncpool.Pool(URL, on_failure=failures.append) as pool:
            pool.query("TRUNCATE bench_events")
            run_main_loop(pool, jobs[:warm_up_count])
            with subject.measure(count):
                row_count = run_main_loop(pool, jobs[warm_up_count:])
        expected_row_count = sum(job[2] for job in jobs[warm_up_count:])
        subject.require_correct_data(row_count == expected_row_count and not failures)
    return [compare(workload, "jobs/s", subject, peer, INTERFACE_TARGET)]
