"""One fault run: a cluster, load, faults, and the checker's verdict."""

import time
from contextlib import ExitStack

from tests.faults.checker import Checker
from tests.faults.load import Load
from tests.faults.nemesis import Nemesis, schedule
from tests.support.cluster import Cluster

# kill -9 leaves the page cache alone, so the AOF needs no fsync.
OPTIONS = ("--appendonly", "yes", "--appendfsync", "no")
CALM_SECONDS = 0.5
VIOLATIONS_SHOWN = 5


def run(seed, rounds, evidence):
    """Return the checker, or raise AssertionError with the history and logs kept in `evidence`.

    The seed fixes the faults, their victims and the clients' choices, but not the threads' timing.
    """
    events = []
    with Cluster(*OPTIONS, replicas=1) as cluster, ExitStack() as on_failure:
        on_failure.callback(_keep, evidence, events, cluster)
        nemesis = Nemesis(cluster, seed, events)
        with Load(cluster.nodes[0].url, seed, events) as load:
            for kind in schedule(seed, rounds):
                time.sleep(CALM_SECONDS)
                fault = nemesis.inflict(kind)
                print(f"{kind}: whole again after {fault.end - fault.start:.1f} s", flush=True)
                load.wake_quiet_waiters()
            load.drain()
        nemesis.note_unplanned_failover()
        checker = Checker(events)
        violations = checker.violations()
        shown = "\n".join(map(str, violations[:VIOLATIONS_SHOWN]))
        assert not violations, f"seed {seed}: {len(violations)} violations; see {evidence}\n{shown}"
        on_failure.pop_all()
    return checker


def _keep(directory, events, cluster):
    directory.mkdir(parents=True, exist_ok=True)
    clocks = f"Add {time.time() - time.monotonic():.3f} to a time here for Unix time.\n"
    (directory / "history.txt").write_text(clocks + "".join(f"{event}\n" for event in events))
    for node in cluster.nodes:
        (directory / f"{node.port}.log").write_text(node.log)
