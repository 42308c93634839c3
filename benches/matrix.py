"""The scenarios, the comparisons in each of them, and the target of each comparison."""

from collections.abc import Iterator
from dataclasses import dataclass

LOAD_ROWS = 200_000
PACED_JOBS = 640


@dataclass(frozen=True)
class Scenario:
    """The conditions under which a comparison runs."""

    title: str
    is_pinned: bool = False
    is_delayed: bool = False
    uses_tls: bool = False
    url_query: str = ""
    # The default duration of a timed run.
    seconds: float = 0.25


SCENARIOS = {
    "one-core": Scenario("one core", is_pinned=True, seconds=0.5),
    "tls": Scenario("one core, TLS", is_pinned=True, uses_tls=True),
    "non-pipelined": Scenario("one core, pipeline=off", is_pinned=True, url_query="?pipeline=off"),
    "loopback": Scenario("all cores"),
    "+1ms": Scenario("all cores, 1 ms added", is_delayed=True),
}

# The minimum throughput ratio of each main workload on one core, with MariaDB.
ONE_CORE_TARGETS = {
    "save": 9,
    "login": 10,
    "mixed": 8,
    "point": 15,
    "update": 35,
    "read-own-write": 8,
    "respawn": 30,
    "text": 30,
    "string-key": 25,
    "write": 50,
}
# The fractions of those targets that apply to other servers and scenarios.
SERVER_FACTORS = {"mariadb": 1, "mysql": 0.7}
SCENARIO_FACTORS = {"one-core": 1, "tls": 0.9, "non-pipelined": 0.5}

# The minimum throughput ratio on all cores, by scenario and server.
ALL_CORE_TARGETS: dict[tuple[str, str], dict[str, float]] = {
    ("loopback", "mariadb"): {"save": 7, "login": 3.5, "mixed": 3, "point": 6, "write": 35},
    ("loopback", "mysql"): {"save": 4, "login": 3, "mixed": 3, "point": 5, "write": 40},
    ("+1ms", "mariadb"): {"save": 60, "login": 20, "mixed": 3, "point": 50, "write": 40},
    ("+1ms", "mysql"): {},
}
GAME_WORKLOADS = ("save", "login", "mixed")
WORST_CASE_WORKLOADS = ("conflicting", "unrewritable", "new-sql")
WORST_CASE_TARGET = 0.9
# The minimum throughput of another interface, as a fraction of the C API's.
INTERFACE_TARGET = 0.8


@dataclass(frozen=True)
class Side:
    """One invocation of a benchmark program. Without `count`, the run has a fixed duration."""

    program: str
    workload: str
    count: int | None = None
    thread_count: int = 1
    # If set, the directory of the libasyncpool.so.0 to load.
    library_directory: str | None = None
    # An option for the pool's URL.
    url_option: str = ""


@dataclass(frozen=True)
class Comparison:
    """A row of the report: a figure of `subject`, divided by the best one of `peers`."""

    name: str
    subject: Side
    peers: list[Side]
    target: float | None
    figure: str = "rate"
    unit: str = "jobs/s"
    peer_name: str = "baseline"
    # Without peers, the figure is divided by this constant.
    limit: float = 0


@dataclass(frozen=True)
class Group:
    """Comparisons whose sides run alternately, and are selected together by `name`."""

    name: str
    comparisons: list[Comparison]

    def list_sides(self) -> list[Side]:
        sides = (side for each in self.comparisons for side in (*each.peers, each.subject))
        return list(dict.fromkeys(sides))


def compare_with_baseline(
    workload: str, target: float | None, figure: str = "rate", unit: str = "jobs/s"
) -> Group:
    subject, baseline = Side("c", workload), Side("baseline", workload)
    return Group(workload, [Comparison(workload, subject, [baseline], target, figure, unit)])


def compare_latency(workload: str, target: float | None) -> Group:
    return compare_with_baseline(workload, target, "latency_us", "µs")


def compare_at_fixed_rate() -> Group:
    subject, baseline = Side("c", "paced", PACED_JOBS), Side("baseline", "paced", PACED_JOBS)
    comparisons = [
        Comparison(f"paced, {label}", subject, [baseline], 1, figure, "µs")
        for label, figure in (("server CPU", "server_cpu_us"), ("p99", "p99_us"))
    ]
    return Group("paced", comparisons)


def compare_journal_cost() -> Group:
    comparisons = [
        Comparison(
            f"{workload}, journal",
            Side("c", workload),
            [Side("c", workload, url_option="journal=off")],
            0.85,
            peer_name="journal=off",
        )
        for workload in ("save", "write")
    ]
    return Group("journal", comparisons)


def list_one_core_groups(server: str, scenario: str) -> Iterator[Group]:
    factor = SERVER_FACTORS[server] * SCENARIO_FACTORS[scenario]
    workloads = ONE_CORE_TARGETS if scenario == "one-core" else (*GAME_WORKLOADS, "point", "write")
    for workload in workloads:
        group = compare_with_baseline(workload, ONE_CORE_TARGETS[workload] * factor)
        # The C++ layer adds the same work in every scenario, so it is measured in one.
        if (server, scenario) == ("mariadb", "one-core") and workload in GAME_WORKLOADS:
            cpp, c = Side("cpp", workload), Side("c", workload)
            group.comparisons.append(
                Comparison(workload, cpp, [c], INTERFACE_TARGET, peer_name="C API")
            )
        yield group
    if scenario == "one-core":
        for workload in WORST_CASE_WORKLOADS:
            yield compare_with_baseline(workload, WORST_CASE_TARGET)
        yield compare_latency("lone-save", 1 / 4)
        yield compare_latency("lone-write", None)
        yield compare_at_fixed_rate()
        yield compare_journal_cost()


def compare_connection_counts(workload: str) -> Iterator[Comparison]:
    counts = (1, 4, 16)
    peers = [Side("baseline", workload, thread_count=count) for count in counts]
    for count in counts:
        subject = Side("c", workload, thread_count=count)
        name = f"{workload}, workers={count}"
        yield Comparison(name, subject, peers, 2, peer_name="best baseline")


def compare_loads(server: str) -> Group:
    text_target, prepared_target = (1.35, 3) if server == "mariadb" else (1.25, None)
    targets = {"load": text_target, "load-streamed": text_target, "load-prepared": prepared_target}
    peers = [Side("baseline", "load", LOAD_ROWS)]
    comparisons = [
        Comparison(workload, Side("c", workload, LOAD_ROWS), peers, target, unit="rows/s")
        for workload, target in targets.items()
    ]
    return Group("load", comparisons)


def list_calling_thread_groups() -> Iterator[Group]:
    def compare_with_limit(name: str, side: Side, figure: str, unit: str, limit: int) -> Comparison:
        return Comparison(name, side, [], 1, figure, unit, "limit", limit)

    submit = Side("c", "submit", 20_000)
    mean = compare_with_limit("submit, mean", submit, "submit_ns", "ns", 1000)
    tail = compare_with_limit("submit, p99.9", submit, "submit_p999_ns", "ns", 50_000)
    yield Group("submit", [mean, tail])
    subject, baseline = (Side(program, "poll", 2000) for program in ("c", "baseline"))
    yield Group("poll", [Comparison("poll", subject, [baseline], 0.05, "poll_ns", "ns")])
    yield Group("idle", [compare_with_limit("idle", Side("c", "idle"), "idle_cpu_us", "µs/s", 100)])


def list_scaling_groups() -> Iterator[Group]:
    for name, workload, count, thread_count in (
        ("queue", "write", 10_000, 1),
        ("rows", "load", LOAD_ROWS // 10, 1),
        ("transaction", "transaction", 5_000, 1),
        ("keys", "keys", 2_000, 4),
        ("sql-texts", "new-sql", 2_000, 1),
    ):
        small, large = (Side("c", workload, size, thread_count) for size in (count, 10 * count))
        comparisons = [
            Comparison(f"10x {name}, {label}", large, [small], 10, figure, unit, f"size {count:,}")
            for label, figure, unit in (("time", "seconds", "s"), ("memory", "peak_mb", "MB"))
        ]
        yield Group(f"10x-{name}", comparisons)


def list_all_core_groups(server: str, scenario: str) -> Iterator[Group]:
    for workload in (*GAME_WORKLOADS, "point", "write"):
        group = compare_with_baseline(workload, ALL_CORE_TARGETS[scenario, server].get(workload))
        if scenario == "loopback" and workload != "write":
            group.comparisons.extend(compare_connection_counts(workload))
        yield group
    if scenario == "+1ms":
        for workload in WORST_CASE_WORKLOADS:
            yield compare_with_baseline(workload, WORST_CASE_TARGET)
        yield compare_latency("lone-write", 1.15)
        return
    yield compare_with_baseline("blocking", 2)
    yield compare_with_baseline("checkout", None)
    yield compare_loads(server)
    # These measure the client, so one server is enough.
    if server == "mariadb":
        yield from list_calling_thread_groups()
        yield from list_scaling_groups()


def list_groups(server: str, scenario: str) -> Iterator[Group]:
    if SCENARIOS[scenario].is_pinned:
        return list_one_core_groups(server, scenario)
    return list_all_core_groups(server, scenario)
