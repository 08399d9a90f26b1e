"""Producers and consumers that record everything they do."""

import queue
import random
import threading
import time
from contextlib import contextmanager
from itertools import count

import pyctl
from tests.faults.history import Put, Reserve, Use

# Each three are on three different shards at the start.
BUSY = ("b", "c", "a", "f", "g", "e")
# These get a job only after a fault, and have one waiter, so nobody covers up for it.
QUIET = ("quiet-2", "quiet-3", "quiet-4")
WATCHED = ("watched-1", "watched-2", "watched-3")
TUBES = BUSY + QUIET + WATCHED

TTR = 1.0
WAIT = 5.0
PUTS_A_SECOND = 25
SETTLE_SECONDS = 30
HABITS = {
    ("ack",): 80,
    ("touch", "ack"): 5,
    ("ack", "ack"): 2,
    ("release",): 3,
    ("release", "ack"): 3,
    ("fail", "touch"): 3,
    (): 4,  # Hold it until the lease lapses, and try to finish it then.
}


class Load:
    def __init__(self, url, seed, events):
        self._url, self._seed, self._events = url, seed, events
        self._serial = count()
        self._producing, self._consuming = threading.Event(), threading.Event()
        self._abandoned = queue.SimpleQueue()
        self._delivered = set()
        self._client = pyctl.Client(url)

    def __enter__(self):
        self._producing.set()
        self._consuming.set()
        self._producers = [self._spawn(self._produce, tube) for tube in BUSY]
        groups = [*zip(BUSY + QUIET), BUSY, BUSY[::-1], WATCHED]
        self._consumers = [self._spawn(self._consume, tubes) for tubes in groups]
        self._consumers.append(self._spawn(self._finish_late, None))
        return self

    def __exit__(self, *_):
        self._producing.clear()
        self._consuming.clear()
        deadline = time.monotonic() + WAIT + SETTLE_SECONDS
        for thread in self._producers + self._consumers:
            thread.join(max(0, deadline - time.monotonic()))
        self._client.close()

    def _spawn(self, work, subject):
        def run():
            with pyctl.Client(self._url) as client:
                work(client, random.Random(f"{self._seed} {subject}"), subject)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    @contextmanager
    def _recorded(self, kind, *fields):
        event = kind(*fields, start=time.monotonic())
        self._events.append(event)
        try:
            yield event
        except Exception as error:
            event.error = f"{type(error).__name__}: {error}"
        event.end = time.monotonic()

    def _put(self, client, tube, priority=0, delay=0):
        with self._recorded(Put, tube, b"%d" % next(self._serial), None, delay) as put:
            terms = {"priority": priority, "ttr": TTR, "retries": 1000, "backoff": 0.01}
            put.id = client.put(tube, put.body, delay=delay, **terms)
        return put

    def _use(self, client, verb, job):
        with self._recorded(Use, verb, job) as use:
            try:
                use.accepted = getattr(client, verb)(job) != [False]
            except pyctl.NoLeaseError:
                use.accepted = False

    def _produce(self, client, chance, tube):
        while self._producing.is_set():
            # Without delays, jobs would be finished before any fault could lose them.
            self._put(client, tube, chance.randrange(3), chance.choice([0, 0, 0.3, 1.5]))
            time.sleep(chance.expovariate(PUTS_A_SECOND))

    def _consume(self, client, chance, tubes):
        while self._consuming.is_set():
            with self._recorded(Reserve, tubes, WAIT) as reserve:
                batch = chance.choice([1, 1, 5])
                reserve.jobs = client.reserve_many(*tubes, count=batch, timeout=WAIT)
            if reserve.error:
                time.sleep(0.05)
            for job in reserve.jobs:
                self._delivered.add(job.body)
                [habit] = chance.choices(list(HABITS), HABITS.values())
                for verb in habit:
                    self._use(client, verb, job)
                if not habit:
                    self._abandoned.put((time.monotonic() + TTR * chance.uniform(0.9, 1.3), job))

    def _finish_late(self, client, chance, _):
        while self._consuming.is_set():
            try:
                due, job = self._abandoned.get(timeout=0.1)
            except queue.Empty:
                continue
            time.sleep(max(0, due - time.monotonic()))
            self._use(client, chance.choice(["ack", "touch", "release"]), job)

    def wake_quiet_waiters(self):
        """Give a job to each waiter that sat through the last fault."""
        puts = [self._put(self._client, tube) for tube in QUIET + WATCHED]
        _settle(lambda: all(put.body in self._delivered for put in puts if put.id))

    def drain(self):
        """Stop putting, and let the consumers finish every job that the cluster still has."""
        self._producing.clear()
        _settle(lambda: not any(thread.is_alive() for thread in self._producers))
        _settle(lambda: not self._client.tubes(nonempty=True))


def _settle(condition):
    """Giving up is no failure here: the checker finds what was left undone, with evidence."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
