"""Samples the memory of the servers, the worker and the gateway, and says whether it is level."""

import time
from collections import defaultdict
from statistics import median
from typing import NamedTuple

import psutil

MIB = 2**20
# Until then kept results, caches and the replication backlog are still filling.
SHORTEST_SECONDS = 300
ALLOWED_SHARE, ALLOWED_BYTES = 0.05, MIB


class Trend(NamedTuple):
    """Median bytes in the second and last quarters of a run. The first is for warming up."""

    name: str
    early: float
    late: float
    peak: int

    @classmethod
    def of(cls, name, samples):
        quarter = len(samples) // 4
        early, late = samples[quarter : 2 * quarter], samples[-quarter:]
        return cls(name, median(early), median(late), max(samples))

    @property
    def grows(self):
        return self.late > self.early * (1 + ALLOWED_SHARE) + ALLOWED_BYTES

    def __str__(self):
        early, late, peak = (f"{size / MIB:.1f}" for size in self[1:])
        verdict = "grows" if self.grows else "level"
        return f"{self.name}: {verdict}, from {early} to {late} MiB (peak {peak})"


class Memory:
    def __init__(self, nodes, **processes):
        self._nodes, self._processes = list(nodes), processes
        self._samples = defaultdict(list)
        self._start = time.monotonic()

    def sample(self):
        """Call this while the cluster is whole."""
        for node in self._nodes:
            memory = node.redis.info("memory")
            self._samples[f"Redis {node.port} used"].append(memory["used_memory"])
            # The module's own allocations show only here.
            self._samples[f"Redis {node.port} resident"].append(memory["used_memory_rss"])
        for name, process in self._processes.items():
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            self._samples[f"{name} resident"].append(sum(p.memory_info().rss for p in family))

    def trends(self):
        """None at all, if the run was too short to tell."""
        if time.monotonic() - self._start < SHORTEST_SECONDS:
            return []
        return [Trend.of(name, samples) for name, samples in self._samples.items()]
