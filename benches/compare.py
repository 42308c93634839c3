"""Runs the benchmarks against the server of scripts/with-server.sh, and writes a result file for
each group of comparisons.

A complete run replaces all earlier results for its server. A slice replaces only its own files.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from matrix import SCENARIOS, Comparison, Group, Scenario, Side, list_groups
from report import DETAILS, Row, format_rows, print_report

Figures = dict[str, float]

SONAME = "libasyncpool.so.0"
# With several workers, these workloads read and store data that depends on timing.
ORDER_DEPENDENT_WORKLOADS = ("save", "mixed")
# The baseline has no different implementation of these.
REFERENCE_WORKLOADS = {"load-prepared": "load", "load-streamed": "load"}
SMOKE_COUNT = 2
# A smoke test runs each workload in one scenario, and only `point` in the others.
SMOKE_PATTERNS = {
    "one-core": ["*"],
    "loopback": ["point", "blocking", "checkout", "load", "submit", "poll", "idle", "10x-[tk]*"],
}


def run_program(programs: Path, url: str, side: Side, *options: str) -> Any:
    if side.url_option:
        url += ("&" if "?" in url else "?") + side.url_option
    command = [str(programs / side.program), url, side.workload, *options]
    environment = dict(os.environ)
    if side.library_directory:
        environment["LD_LIBRARY_PATH"] = side.library_directory
    process = subprocess.run(
        command, stdout=subprocess.PIPE, env=environment, timeout=300, check=False
    )
    if process.returncode != 0:
        sys.exit(f"{side} exited with status {process.returncode}")
    return json.loads(process.stdout)


@cache
def get_reference_hashes(programs: Path, workload: str, seed: int) -> Any:
    """The hashes of the baseline's check run, which do not depend on the scenario."""
    side = Side("baseline", REFERENCE_WORKLOADS.get(workload, workload))
    url = os.environ["ASYNCPOOL_TEST_URL"]
    return run_program(programs, url, side, "--check", "--seed", str(seed))


@dataclass(frozen=True)
class Runner:
    """Runs the benchmark programs in one scenario."""

    programs: Path
    url: str
    tls: bool
    seconds: float
    rounds: int
    seed: int
    smoke: bool

    def run_side(self, side: Side, seed: int, *options: str) -> Any:
        options += ("--threads", str(side.thread_count), "--seed", str(seed))
        if self.tls:
            options += ("--tls",)
        return run_program(self.programs, self.url, side, *options)

    def check_data(self, side: Side) -> None:
        """Exits unless `side` reads and stores the same data as the baseline, for the same jobs."""
        if side.thread_count > 1 and side.workload in ORDER_DEPENDENT_WORKLOADS:
            return
        expected = get_reference_hashes(self.programs, side.workload, self.seed)
        actual = self.run_side(side, self.seed, "--check")
        if actual != expected:
            sys.exit(f"{side}, seed {self.seed}: data hashes are {actual}, expected {expected}")

    def measure_group(self, group: Group) -> dict[Side, list[Figures]]:
        sides = group.list_sides()
        for side in dict.fromkeys(replace(side, count=None) for side in sides):
            if side.program != "baseline" and side.workload not in ("poll", "idle"):
                self.check_data(side)
        rate_options = []
        if group.name == "paced" and not self.smoke:
            figures = self.run_side(Side("baseline", "mixed"), self.seed, "--seconds", "1")
            rate_options = ["--rate", str(figures["rate"] / 2)]
        samples: dict[Side, list[Figures]] = {side: [] for side in sides}
        for seed in range(self.seed, self.seed + self.rounds):
            for side in sides:
                count = SMOKE_COUNT if self.smoke else side.count
                options = ["--seconds", str(self.seconds), *rate_options]
                if count:
                    options += ["--count", str(count)]
                samples[side].append(self.run_side(side, seed, *options))
            # So that no side always inherits the server's state from the same other side.
            sides.reverse()
        return samples


def to_row(
    comparison: Comparison, samples: dict[Side, list[Figures]], server: str, scenario: str
) -> Row:
    def get_values(side: Side) -> list[float]:
        return [figures[comparison.figure] for figures in samples[side]]

    def get_details(side: Side | None) -> Figures:
        if side is None or comparison.figure != "rate":
            return {}
        names = (name for name in DETAILS if name in samples[side][0])
        return {name: statistics.median(each[name] for each in samples[side]) for name in names}

    is_higher_better = comparison.figure == "rate"
    peers = sorted(comparison.peers, key=lambda side: statistics.median(get_values(side)))
    peer = peers[-1 if is_higher_better else 0] if peers else None
    return Row(
        interface=comparison.subject.program,
        workload=comparison.name,
        server=server,
        scenario=scenario,
        unit=comparison.unit,
        better="higher" if is_higher_better else "lower",
        samples=get_values(comparison.subject),
        peer_samples=get_values(peer) if peer else [comparison.limit],
        peer_name=comparison.peer_name + (f" ({peer.thread_count})" if peer and peers[1:] else ""),
        target=comparison.target,
        details=get_details(comparison.subject),
        peer_details=get_details(peer),
    )


def replace_peers_with_library(group: Group, library_directory: Path) -> Group:
    """Compares each C subject of `group` with itself on another build of the library."""
    comparisons = [
        replace(
            each,
            peers=[replace(each.subject, library_directory=str(library_directory))],
            peer_name="other build",
            target=None,
        )
        for each in group.comparisons
        if each.subject.program == "c"
    ]
    return Group(group.name, comparisons)


def set_affinity(cores: set[int]) -> None:
    """Restricts this process and the server to `cores`. New threads and processes inherit that."""
    server_id = Path(os.environ["ASYNCPOOL_TEST_DIR"], "pid").read_text().strip()
    os.sched_setaffinity(0, cores)
    # The second pass covers threads that were created during the first.
    for _ in range(2):
        for thread in Path("/proc", server_id, "task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)


@contextmanager
def enter_scenario(scenario: Scenario, programs: Path) -> Iterator[str]:
    """Sets up `scenario`, and yields its URL."""
    url = os.environ["ASYNCPOOL_TEST_URL"] + scenario.url_query
    if scenario.is_delayed:
        port, pipe = os.environ["ASYNCPOOL_TEST_PORT"], subprocess.PIPE
        with subprocess.Popen([programs / "delay_proxy", port], stdin=pipe, stdout=pipe) as proxy:
            assert proxy.stdout
            yield url.replace(f":{port}/", f":{int(proxy.stdout.readline())}/")
        return
    all_cores = os.sched_getaffinity(0)
    set_affinity({max(all_cores)} if scenario.is_pinned else all_cores)
    yield url
    set_affinity(all_cores)


def describe_environment() -> str:
    script = str(Path(__file__).parents[1] / "scripts/server.sh")
    query = [script, "sql", os.environ["ASYNCPOOL_TEST_DIR"], "-Ne", "SELECT VERSION()"]
    version = subprocess.check_output(query, text=True).strip().split("-")[0]
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu = model[1] if model else os.uname().machine
    return f"Server version {version}, on {len(os.sched_getaffinity(0))} cores of: {cpu}."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--programs", type=Path, default=Path("target/bench"), help="the build directory")
    add("--results", type=Path, default=Path("target/bench/results"), help="the output directory")
    add("--scenario", nargs="+", choices=SCENARIOS, help="default: all")
    add("--workload", nargs="+", help="names or patterns, such as 'lone-*'; default: all")
    add("--seconds", type=float, help="the duration of a timed run; default: by scenario")
    add("--rounds", type=int, default=3, help="the number of timed runs of each side")
    add("--seed", type=int, default=1, help="the first round's seed; each round adds 1")
    add(
        "--against-library",
        type=Path,
        metavar="DIRECTORY",
        help=f"compare with the {SONAME} in DIRECTORY instead of the baseline; writes no results",
    )
    add("--smoke", action="store_true", help="check the data, and time only a few jobs")
    arguments = parser.parse_args()
    if "ASYNCPOOL_TEST_URL" not in os.environ:
        parser.error("ASYNCPOOL_TEST_URL is not set: run this under scripts/with-server.sh")
    if (
        min(1 if arguments.seconds is None else arguments.seconds, arguments.rounds, arguments.seed)
        <= 0
    ):
        parser.error("--seconds, --rounds and --seed must be positive")
    if arguments.against_library and not (arguments.against_library / SONAME).exists():
        parser.error(f"--against-library: {arguments.against_library / SONAME} does not exist")
    server, scenarios = os.environ["ASYNCPOOL_TEST_FLAVOR"], arguments.scenario or SCENARIOS
    names = {group.name for scenario in scenarios for group in list_groups(server, scenario)}
    for pattern in arguments.workload or []:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"--workload {pattern!r} matches none of: {', '.join(sorted(names))}")
    return arguments


def select_groups(args: argparse.Namespace, server: str, scenario: str) -> list[tuple[int, Group]]:
    patterns = args.workload or ["*"]
    if args.smoke and not args.workload:
        patterns = SMOKE_PATTERNS.get(scenario, ["point"])
    groups = enumerate(list_groups(server, scenario))
    return [each for each in groups if any(fnmatch(each[1].name, p) for p in patterns)]


def main() -> None:
    args = parse_arguments()
    server = os.environ["ASYNCPOOL_TEST_FLAVOR"]
    dependencies = subprocess.check_output(["ldd", args.programs / "c"], text=True)
    print(*re.findall(rf"{SONAME} => \S+", dependencies), flush=True)
    if not args.against_library:
        args.results.mkdir(parents=True, exist_ok=True)
        if not (args.scenario or args.workload):
            for path in args.results.glob(f"core-{server}-*.json"):
                path.unlink()
        (args.results / f"environment-{server}.txt").write_text(describe_environment())

    rounds = 1 if args.smoke else args.rounds
    all_rows = []
    for name in args.scenario or SCENARIOS:
        with enter_scenario(SCENARIOS[name], args.programs) as url:
            tls = SCENARIOS[name].uses_tls
            seconds = 0.01 if args.smoke else args.seconds or SCENARIOS[name].seconds
            runner = Runner(args.programs, url, tls, seconds, rounds, args.seed, args.smoke)
            for index, group in select_groups(args, server, name):
                if args.against_library:
                    group = replace_peers_with_library(group, args.against_library)
                samples = runner.measure_group(group)
                rows = [to_row(each, samples, server, name) for each in group.comparisons]
                all_rows += rows
                if not args.against_library:
                    path = args.results / f"core-{server}-{name}-{index:02}-{group.name}.json"
                    path.write_text(json.dumps([vars(row) for row in rows]))
                if not args.smoke:
                    print(format_rows(rows), flush=True)
    if args.against_library:
        print_report(all_rows)


if __name__ == "__main__":
    main()
