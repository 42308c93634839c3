"""Compares the drop-in with the C API on the benchmarks' workloads.

usage: bench.py PROGRAMS RESULTS, through scripts/with-server.sh
"""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benches"))

from compare import Runner, to_row
from matrix import INTERFACE_TARGET, LOAD_ROWS, Comparison, Group, Side
from report import format_rows

WORKLOADS = ("write", "save", "login", "mixed", "point", "blocking", "load")


def main() -> None:
    programs, results = Path(sys.argv[1]), Path(sys.argv[2])
    server = os.environ["ASYNCPOOL_TEST_FLAVOR"]
    url = os.environ["ASYNCPOOL_TEST_URL"]
    runner = Runner(programs, url, tls=False, seconds=0.25, rounds=7, seed=1, smoke=False)

    rows = []
    for workload in WORKLOADS:
        count = LOAD_ROWS if workload == "load" else None
        dropin, peer = Side("trinitycore", workload, count), Side("c", workload, count)
        comparison = Comparison(workload, dropin, [peer], INTERFACE_TARGET, peer_name="C API")
        samples = runner.measure_group(Group(workload, [comparison]))
        rows.append(to_row(comparison, samples, server, "loopback"))

    results.mkdir(parents=True, exist_ok=True)
    (results / f"trinitycore-{server}.json").write_text(json.dumps([vars(row) for row in rows]))
    print(format_rows(rows))


if __name__ == "__main__":
    main()
