"""Prints the result files of a directory as Markdown tables of each ratio against its target.

A result file contains a JSON array of objects with the fields of `Row`.
"""

import argparse
import json
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import median

from matrix import SCENARIOS

DETAILS = {
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "client_cpu_us": "client CPU µs/job",
    "server_cpu_us": "server CPU µs/job",
    "peak_mb": "peak MB",
    "count": "jobs",
}
SERVER_NAMES = {"mariadb": "MariaDB", "mysql": "MySQL"}
INTERFACE_NAMES = {
    "c": "C",
    "cpp": "C++",
    "lua": "Lua",
    "python": "Python",
    "trinitycore": "Drop-in",
}


@dataclass
class Row:
    """One comparison, with one sample for each round."""

    # A key of INTERFACE_NAMES.
    interface: str
    workload: str
    server: str
    # A key of SCENARIOS.
    scenario: str
    unit: str
    # With "higher", `target` is the minimum ratio to the peer; with "lower", the maximum.
    better: str
    samples: list[float]
    peer_samples: list[float]
    peer_name: str
    target: float | None
    # The medians of further figures, with the keys of DETAILS.
    details: dict[str, float] = field(default_factory=dict)
    peer_details: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return (
            median(self.samples) / median(self.peer_samples) if median(self.peer_samples) else None
        )

    @property
    def meets_target(self) -> bool | None:
        if self.target is None or self.ratio is None:
            return None
        return self.ratio >= self.target if self.better == "higher" else self.ratio <= self.target

    @property
    def title(self) -> str:
        interface = INTERFACE_NAMES.get(self.interface, self.interface)
        return f"{interface}, {SERVER_NAMES[self.server]}, {SCENARIOS[self.scenario].title}"


def format_number(value: float | None, digit_count: int = 3) -> str:
    """Rounds `value` to `digit_count` significant digits."""
    if value is None:
        return ""
    rounded = float(f"{value:.{digit_count}g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def format_result_cells(row: Row) -> list[str]:
    operator = ">=" if row.better == "higher" else "<="
    ratios = [
        value / peer for value, peer in zip(row.samples, row.peer_samples, strict=False) if peer
    ]
    return [
        row.workload,
        row.unit,
        format_number(median(row.samples)),
        format_number(median(row.peer_samples)),
        row.peer_name,
        format_number(row.ratio),
        f"{format_number(min(ratios))} to {format_number(max(ratios))}" if ratios[1:] else "",
        "" if row.target is None else f"{operator} {format_number(row.target)}",
        {True: "met", False: "MISSED", None: ""}[row.meets_target],
    ]


def format_detail_cells(row: Row) -> list[str]:
    pairs = ((row.details.get(key), row.peer_details.get(key)) for key in DETAILS)
    return [row.workload] + [
        "" if value is None else f"{format_number(value)} / {format_number(peer)}"
        for value, peer in pairs
    ]


def format_rows(rows: list[Row]) -> str:
    """Returns one progress line for each row."""
    lines = (f"{row.title}: {'  '.join(format_result_cells(row))}" for row in rows)
    return "\n".join(map(str.rstrip, lines))


def format_table(header: list[str], body: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join("| " + " | ".join(map(str.ljust, cells, widths)) + " |" for cells in lines)


def read_rows(directory: Path) -> list[Row]:
    paths = sorted(directory.glob("*.json"))
    return [Row(**fields) for path in paths for fields in json.loads(path.read_text())]


def print_report(rows: list[Row]) -> None:
    rows = sorted(
        rows, key=lambda row: (row.interface, row.server, list(SCENARIOS).index(row.scenario))
    )
    for title, section in groupby((row for row in rows if row.details), lambda row: row.title):
        header = ["asyncpool / peer", *DETAILS.values()]
        table = format_table(header, list(map(format_detail_cells, section)))
        print(f"### Latency and cost: {title}\n\n{table}\n")
    header = ["workload", "unit", "asyncpool", "peer", "peer is", "ratio", "by round", "target", ""]
    for title, section in groupby(rows, lambda row: row.title):
        print(f"### {title}\n\n{format_table(header, list(map(format_result_cells, section)))}\n")
    if outcomes := [row.meets_target for row in rows if row.meets_target is not None]:
        print(f"{sum(outcomes)} of {len(outcomes)} targets met.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a directory of result files")
    args = parser.parse_args()
    rows = read_rows(args.results)
    if not rows:
        parser.error(f"no results in {args.results}")
    print_report(rows)


if __name__ == "__main__":
    main()
