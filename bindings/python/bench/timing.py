"""Times the sides of a comparison in alternation, and builds the rows of benches/report.py."""

import contextlib
import gc
import os
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from report import Row

ROUND_COUNT = 3
URL = os.environ["ASYNCPOOL_TEST_URL"]


def get_server_cpu_seconds() -> float:
    process_id = int(Path(os.environ["ASYNCPOOL_TEST_DIR"], "pid").read_text())
    # What Linux's clock_getcpuclockid() returns, which Python does not expose.
    return time.clock_gettime(~process_id << 3 | 2)


@dataclass
class Side:
    """One driver's figures for one workload, with an item for each round."""

    name: str
    rates: list[float] = field(default_factory=list)
    client_cpu_us: list[float] = field(default_factory=list)
    server_cpu_us: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def measure(self, count: int) -> Iterator[None]:
        """Times a block that processes `count` jobs or rows."""
        gc.collect()
        server, client, start = get_server_cpu_seconds(), time.process_time(), time.perf_counter()
        yield
        self.rates.append(count / (time.perf_counter() - start))
        self.client_cpu_us.append((time.process_time() - client) * 1e6 / count)
        self.server_cpu_us.append((get_server_cpu_seconds() - server) * 1e6 / count)

    def require_correct_data(self, is_correct: bool) -> None:
        if not is_correct:
            sys.exit(f"{self.name} read or stored the wrong data")

    def get_details(self) -> dict[str, float]:
        return {
            "client_cpu_us": statistics.median(self.client_cpu_us),
            "server_cpu_us": statistics.median(self.server_cpu_us),
        }


def compare(workload: str, unit: str, subject: Side, peer: Side, target: float | None) -> Row:
    """The caller sets the row's scenario."""
    return Row(
        interface="python",
        workload=workload,
        server=os.environ["ASYNCPOOL_TEST_FLAVOR"],
        scenario="",
        unit=unit,
        better="higher",
        samples=subject.rates,
        peer_samples=peer.rates,
        peer_name=peer.name,
        target=target,
        details=subject.get_details(),
        peer_details=peer.get_details(),
    )
