"""Measures the Python package in one scenario, and writes a result file for benches/report.py.

It needs scripts/with-server.sh, benches/ in PYTHONPATH, and its programs' directory in
BENCH_PROGRAMS. The drivers alternate in each round, and every run's data is checked.
"""

import argparse
import functools
import json
import logging
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import dbapi
import game
import queries
import uvloop
from compare import set_affinity
from matrix import GAME_WORKLOADS, SCENARIOS
from report import Row, format_rows
from timing import URL

import asyncpool


def run_in_loop(measure: Callable[[asyncpool.Pool], Coroutine[Any, Any, list[Row]]]) -> list[Row]:
    with asyncpool.Pool(URL) as admin:
        return list(uvloop.run(measure(admin)))


WORKLOADS: dict[str, Callable[[], list[Row]]] = {
    **{name: functools.partial(game.measure_workload, name) for name in GAME_WORKLOADS},
    "executemany": dbapi.measure_executemany,
    "orm": dbapi.measure_orm,
    "point": lambda: run_in_loop(queries.measure_point),
    "write": lambda: run_in_loop(queries.measure_write),
    "load": lambda: run_in_loop(queries.measure_load),
}
DEFAULT_WORKLOADS = {
    "one-core": [*GAME_WORKLOADS, "executemany", "orm", "load"],
    "loopback": ["executemany", "orm", "point", "write", "load"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the output directory")
    parser.add_argument("scenario", choices=DEFAULT_WORKLOADS)
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, help="default: by scenario")
    args = parser.parse_args()

    logging.getLogger("asyncpool").setLevel(logging.ERROR)
    cores = os.sched_getaffinity(0)
    set_affinity({max(cores)} if SCENARIOS[args.scenario].is_pinned else cores)
    rows = []
    try:
        for name in args.workload or DEFAULT_WORKLOADS[args.scenario]:
            rows += WORKLOADS[name]()
    finally:
        set_affinity(cores)
    for row in rows:
        row.scenario = args.scenario
    print(format_rows(rows))
    args.results.mkdir(parents=True, exist_ok=True)
    file_name = f"python-{os.environ['ASYNCPOOL_TEST_FLAVOR']}-{args.scenario}.json"
    (args.results / file_name).write_text(json.dumps([vars(row) for row in rows], indent=1))


if __name__ == "__main__":
    main()
