"""Put, reserve and delete, in beanstalkd's protocol and in ours. Every reply is checked."""

import random
import re
import time
from dataclasses import dataclass
from itertools import cycle

VARIANTS = 101


@dataclass(frozen=True)
class Workload:
    batch: int = 1
    body_size: int = 100
    random_priorities: bool = False
    random_delays: bool = False

    @property
    def is_mixed(self):
        return self.random_priorities or self.random_delays

    def jobs(self, rng):
        """One batch of `(priority, delay, body)`. Bodies differ, as Lua would share equal ones."""
        return [
            (
                rng.randrange(100_000) if self.random_priorities else 1024,
                rng.randint(1, 3) if self.random_delays else 0,
                rng.randbytes(self.body_size // 2).hex().encode(),
            )
            for _ in range(self.batch)
        ]


def resp(*words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


class Beanstalk:
    """A batch is that many commands, pipelined."""

    RESERVED = re.compile(rb"RESERVED (\d+)")

    def __init__(self, workload, rng, _tubes):
        put = b"put %d %d 60 %d\r\n%s\r\n"
        batches = [workload.jobs(rng) for _ in range(VARIANTS // workload.batch + 2)]
        self.puts = cycle(b"".join(put % (p, d, len(b), b) for p, d, b in jobs) for jobs in batches)
        self.batch = workload.batch

    def put(self):
        reply = yield next(self.puts), self.batch
        assert reply.count(b"INSERTED") == self.batch, reply[:200]

    def take(self):
        reply = yield b"reserve\r\n" * self.batch, 2 * self.batch
        deletes = b"".join([b"delete %s\r\n" % id_ for id_ in self.RESERVED.findall(reply)])
        reply = yield deletes, self.batch
        assert reply == b"DELETED\r\n" * self.batch, reply[:200]


class Ours:
    """A batch is one command."""

    ROW = re.compile(rb"\n:(\d+)\r\n(\$\d+\r\n\w+\r\n)\$")
    ROW_LINES = 11
    ANY_TUBE = resp("?")[4:]

    def __init__(self, workload, rng, tubes):
        self.workload, self.rng = workload, rng
        self.tubes = [resp(tube)[4:] for tube in tubes]
        self.tube = self.tubes[0]
        batches = [workload.jobs(rng) for _ in range(VARIANTS // workload.batch + 2)]
        self.puts = cycle([self._put(jobs).split(self.ANY_TUBE) for jobs in batches])
        self.reserves = [
            resp("MYMOD.RESERVE", "?", "COUNT", count, "TIMEOUT", 60).split(self.ANY_TUBE)
            for count in range(workload.batch + 1)
        ]
        self.put_lines = workload.batch + (workload.batch > 1)

    def _put(self, jobs):
        priorities, delays, bodies = zip(*jobs, strict=True)
        if len(bodies) == 1:
            terms = ("PRIORITY", *priorities, "DELAY", *delays) * self.workload.is_mixed
            return resp("MYMOD.PUT", "?", *bodies, *terms)
        terms = ("PRIORITIES", ",".join(map(str, priorities))) * self.workload.random_priorities
        terms += ("DELAYS", ",".join(map(str, delays))) * self.workload.random_delays
        return resp("MYMOD.MPUT", "?", *terms, "BODIES", *bodies)

    def put(self):
        if len(self.tubes) > 1:
            self.tube = self.rng.choice(self.tubes)
        reply = yield self.tube.join(next(self.puts)), self._lines_of_put
        assert reply.count(b":") == self.workload.batch, reply[:200]

    def _lines_of_put(self, start):
        assert start[0] != ord("-"), start
        return self.put_lines

    def _lines_of_jobs(self, start):
        return 1 + self.ROW_LINES * int(start[1 : start.index(b"\r")])

    def take(self):
        wanted = self.workload.batch
        while wanted:
            reply = yield self.tube.join(self.reserves[wanted]), self._lines_of_jobs
            rows = self.ROW.findall(reply)
            assert rows, reply[:200]
            ids = b"".join([b"$%d\r\n%s\r\n" % (len(id_), id_) for id_, _ in rows])
            ack = b"*%d\r\n$9\r\nMYMOD.ACK\r\n%s%s%s" % (3 + len(rows), self.tube, rows[0][1], ids)
            reply = yield ack, 1 + len(rows)
            assert reply.count(b":1\r\n") == len(rows), reply[:200]
            wanted -= len(rows)


def speaker(dialect, workload, seed, tubes=("bench",)):
    return dialect(workload, random.Random(seed), tubes)


def cycles(talker, batch, seconds):
    """Put a batch, reserve a batch and delete it, for this long."""
    deadline, jobs = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        yield from talker.put()
        yield from talker.take()
        jobs += batch
    return jobs


def fill(talker, batch, batches, *, then_drain=False):
    for _ in range(batches):
        yield from talker.put()
    for _ in range(batches if then_drain else 0):
        yield from talker.take()
    return batch * batches
