"""Other queues at their best settings, each behind a small driver in its own processes.

A driver is a program that takes `put`, `bulk` or `probe`, and a command that starts one worker
process. Both are told the rest by BENCH_* variables: see `driver.py`, which does the timing.
"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.bench.report import QUICK
from tests.support.beanstalkd import Beanstalkd
from tests.support.servers import Server, wait_until

ROOT = Path(__file__).parents[3]
NODE_MODULES = ROOT / "build" / "peers" / "node_modules"
PATIENCE = 300


class Latency(NamedTuple):
    p50_ms: float
    p99_ms: float


def python(module, *args):
    return (sys.executable, "-m", module, *args)


def stock_redis():
    return Server(modules=())


@dataclass(frozen=True)
class Peer:
    """Each measure starts a fresh server. Rates are jobs a second."""

    name: str
    producer: tuple
    worker: tuple = ()
    server: Callable = stock_redis
    environment: dict = field(default_factory=dict)
    is_installed: Callable = lambda: True

    def puts(self, jobs):
        with self.server() as server:
            return jobs / self._produce(server, "put", jobs)

    def bulk_puts(self, jobs):
        with self.server() as server:
            return jobs / self._produce(server, "bulk", jobs)

    def drain(self, jobs):
        """From the start of the first job of a full queue to the start of the last."""
        with self.server() as server:
            self._produce(server, "bulk", jobs)
            with self.working(server, jobs) as report:
                return (jobs - 1) / report()["seconds"]

    def latency(self, jobs):
        """From before a put to the start of its task, on an idle worker."""
        with self.server() as server, self.working(server, jobs) as report:
            self._produce(server, "probe", jobs)
            cuts = statistics.quantiles(report()["delays"], n=100, method="inclusive")
            return Latency(cuts[49] * 1000, cuts[98] * 1000)

    def _environment(self, server, jobs):
        given = {"BENCH_PORT": str(server.port), "BENCH_JOBS": str(jobs)}
        return os.environ | given | {"BENCH_OUT": self._out(server)} | self.environment

    def _out(self, server):
        return os.path.join(tempfile.gettempdir(), f"pyctl-peer-{server.process.pid}")

    def _produce(self, server, mode, jobs):
        environment = self._environment(server, jobs)
        command = [*self.producer, mode]
        return float(subprocess.check_output(command, cwd=ROOT, env=environment, timeout=PATIENCE))

    @contextmanager
    def working(self, server, jobs):
        out = Path(self._out(server))
        out.mkdir()
        with (out / "log").open("w") as log:
            environment = self._environment(server, jobs)
            worker = subprocess.Popen(
                self.worker, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0
            )

        def report():
            wait_until(lambda: (out / "report").exists() or worker.poll() is not None, PATIENCE)
            assert (out / "report").exists(), (out / "log").read_text()
            return json.loads((out / "report").read_text())

        try:
            yield report
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
            shutil.rmtree(out)


_NODE = ("node", str(Path(__file__).with_name("with_bullmq.js")))

GREENSTALK = Peer(
    "greenstalk on beanstalkd",
    python(f"{__name__}.with_greenstalk"),
    python(f"{__name__}.with_greenstalk", "work"),
    server=Beanstalkd,
    is_installed=lambda: find_spec("greenstalk") and shutil.which("beanstalkd"),
)
BULLMQ = Peer(
    "BullMQ on Node",
    _NODE,
    (*_NODE, "work"),
    environment={"NODE_PATH": str(NODE_MODULES)},
    is_installed=(NODE_MODULES / "bullmq").exists,
)
TASKIQ = Peer(
    "taskiq",
    python(f"{__name__}.with_taskiq"),
    (
        *python("taskiq", "worker", f"{__name__}.with_taskiq:broker", "--workers", "1"),
        *("--max-async-tasks", "90", "--max-prefetch", "500", "--log-level", "WARNING"),
    ),
    is_installed=lambda: find_spec("taskiq_redis"),
)
DRAMATIQ = Peer(
    "Dramatiq",
    python(f"{__name__}.with_dramatiq"),
    python("dramatiq", f"{__name__}.with_dramatiq", "-p", "1", "-t", "1"),
    environment={"dramatiq_queue_prefetch": "1000"},
    is_installed=lambda: find_spec("dramatiq"),
)
PEERS = (GREENSTALK, BULLMQ, TASKIQ, DRAMATIQ)


def installed(effort, peers=PEERS):
    """The peers to run. Only a quick run may go without one."""
    missing = [peer.name for peer in peers if not peer.is_installed()]
    if missing:
        message = f"Not installed: {', '.join(missing)}. `make bench` installs every peer."
        assert effort == QUICK, message
        print(message)
    return [peer for peer in peers if peer.name not in missing]


def medians(effort, measures):
    """The median of each measure in a dict. They take turns, so a slow moment hits them alike."""
    rounds = [[measure() for measure in measures.values()] for _ in range(effort.rounds)]
    return dict(zip(measures, map(statistics.median_low, zip(*rounds, strict=True)), strict=True))
