"""Writes the C API's results into a Markdown page, and their chart into an SVG file beside it.

For each server, the text between `<!-- SERVER -->` and `<!-- end -->` is replaced.
"""

import argparse
import re
from pathlib import Path
from statistics import median

from chart import draw_chart
from matrix import ONE_CORE_TARGETS, SCENARIOS, WORST_CASE_WORKLOADS, list_groups
from report import SERVER_NAMES, Row, format_number, format_table, read_rows

WORKLOADS = (
    *ONE_CORE_TARGETS,
    *WORST_CASE_WORKLOADS,
    "lone-save",
    "lone-write",
    "blocking",
    "load",
)
CHART_TITLE = "Throughput on one core, as a multiple of the baseline's (logarithmic scale)"

# The rows of one server, by scenario and workload.
Results = dict[tuple[str, str], Row]


def get_speedup(row: Row | None) -> float | None:
    if row is None or not row.ratio:
        return None
    return row.ratio if row.better == "higher" else 1 / row.ratio


def format_server_table(results: Results) -> str:
    body = []
    for workload in WORKLOADS:
        rows = [results.get((scenario, workload)) for scenario in SCENARIOS]
        if first := next(filter(None, rows), None):
            values = (
                format_number(median(samples)) for samples in (first.samples, first.peer_samples)
            )
            speedups = (format_number(get_speedup(row), 2) for row in rows)
            cells = (speedup and f"{speedup}x" for speedup in speedups)
            body.append([workload, f"{' / '.join(values)} {first.unit}", *cells])
    titles = (each.title[0].upper() + each.title[1:] for each in SCENARIOS.values())
    return format_table(["Workload", "asyncpool / baseline", *titles], body) if body else ""


def list_missing(server: str, results: Results) -> list[str]:
    return [
        f"{group.name} ({scenario})"
        for scenario in SCENARIOS
        for group in list_groups(server, scenario)
        if group.name in WORKLOADS and (scenario, group.name) not in results
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a directory of result files")
    parser.add_argument("page", type=Path)
    parser.add_argument("--allow-missing", action="store_true", help="accept incomplete results")
    args = parser.parse_args()
    rows = [row for row in read_rows(args.results) if row.interface == "c"]
    page = args.page.read_text(encoding="utf-8")
    panels = {}
    for server, server_name in SERVER_NAMES.items():
        results = {(row.scenario, row.workload): row for row in rows if row.server == server}
        if (missing := list_missing(server, results)) and not args.allow_missing:
            parser.error(f"run `make bench-{server}`; no results for: {', '.join(missing)}")
        if not results:
            continue
        section = re.search(f"<!-- {server} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not section:
            parser.error(f"{args.page} has no section <!-- {server} -->")
        environment = (args.results / f"environment-{server}.txt").read_text()
        text = f"{environment}\n\n{format_server_table(results)}\n"
        page = page[: section.start(1)] + text + page[section.end(1) :]
        panels[server_name] = [
            get_speedup(results.get(("one-core", workload))) for workload in ONE_CORE_TARGETS
        ]
    args.page.write_text(page, encoding="utf-8")
    args.page.with_suffix(".svg").write_text(draw_chart(CHART_TITLE, [*ONE_CORE_TARGETS], panels))


if __name__ == "__main__":
    main()
