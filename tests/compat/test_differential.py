"""Random operations through a real beanstalkd and through us give the same answers."""

import random
import socket

import pytest

from tests.support.beanstalkd import Beanstalkd
from tests.support.jobs import Wire, as_map, jobs_of
from tests.support.servers import wait_until

TUBES = "a", "b", "c"
JOB_COUNTERS = "reserves", "timeouts", "releases", "buries", "kicks"
JOB_KEYS = "tube", "state", "pri", "delay", "ttr", "file", *JOB_COUNTERS
STATES = "urgent", "ready", "reserved", "delayed", "buried"
TUBE_KEYS = [
    *(f"current-jobs-{s}" for s in STATES),
    "total-jobs",
    "cmd-delete",
    "cmd-pause-tube",
    "pause",
]
LONG = 1000


class Theirs:
    def __init__(self, port):
        self._file = socket.create_connection(("127.0.0.1", port), timeout=20).makefile("rwb")
        for tube in TUBES:
            self("watch", tube)

    def __call__(self, *words, body=None):
        """Returns the reply's words, and its data if it has any."""
        self._file.write(" ".join(map(str, words)).encode() + b"\r\n")
        self._file.write(b"" if body is None else body + b"\r\n")
        self._file.flush()
        reply = self._file.readline().decode().split()
        has_data = reply[0] in ("OK", "FOUND", "RESERVED")
        return reply, self._file.read(int(reply[-1]) + 2)[:-2] if has_data else None

    def did(self, *words):
        return self(*words)[0][0] != "NOT_FOUND"

    def job(self, *words):
        reply, body = self(*words)
        return None if body is None else (int(reply[1]), body)

    def stats(self, *words):
        data = self(*words)[1]
        return data and dict(line.split(": ") for line in data.decode().splitlines()[1:])


def ok(reply):
    assert not isinstance(reply, str) or reply.startswith(("NOTFOUND", "NOLEASE")), reply
    return not isinstance(reply, str) and reply != [0]


def pick(stats, keys):
    texts = (
        stats[key].decode() if isinstance(stats[key], bytes) else str(stats[key]) for key in keys
    )
    return dict(zip(keys, (text.strip('"') for text in texts), strict=True))


class Both:
    """Jobs are known by beanstalkd's id. Each `do_` method is one random operation."""

    def __init__(self, theirs, ours, seed):
        self.theirs, self.ours, self.rng = theirs, ours, random.Random(seed)
        self.known, self.numbers, self.leases = {}, {}, {}
        for tube in TUBES:
            self.put(tube)

    def some_job(self):
        number = self.rng.choice(list(self.known)[-25:])
        return number, *self.known[number], self.leases.get(number, "none")

    def some_delay(self):
        # Far enough apart that the time the test takes cannot reorder them.
        return self.rng.choice([0, 0, LONG, 2 * LONG])

    def some_priority(self):
        return self.rng.choice([0, 5, 1023, 1024, 1024, 2**32 - 1])

    def put(self, tube, delay=0, ttr=LONG):
        body, pri = self.rng.randbytes(self.rng.choice([0, 5, 5, 2000])), self.some_priority()
        self.theirs("use", tube)
        number = int(self.theirs("put", pri, delay, ttr, len(body), body=body)[0][1])
        job_id = self.ours("PUT", tube, body, "PRIORITY", pri, "DELAY", delay, "TTR", ttr)
        self.known[number], self.numbers[job_id] = (tube, job_id), number
        return number

    def reserved(self, theirs, rows):
        jobs = jobs_of(rows)
        assert [(self.numbers[job.id], job.body) for job in jobs] == [theirs] * bool(theirs)
        self.leases |= {self.numbers[job.id]: job.lease for job in jobs}

    def reserve_job(self, number):
        reply = self.ours("RESERVEJOB", *self.known[number])
        self.reserved(self.theirs.job("reserve-job", number), [reply] * ok(reply))

    def do_put(self):
        self.put(self.rng.choice(TUBES), self.some_delay())

    def do_reserve(self):
        first, *others = self.rng.sample(TUBES, len(TUBES))
        theirs = self.theirs.job("reserve-with-timeout", 0)
        self.reserved(theirs, self.ours("RESERVE", first, "WATCH", *others))

    def do_reserve_job(self):
        self.reserve_job(self.some_job()[0])

    def do_delete(self):
        number, tube, job_id, lease = self.some_job()
        gone = ok(self.ours("ACK", tube, lease, job_id)) or ok(self.ours("DELETE", tube, job_id))
        assert self.theirs.did("delete", number) == gone

    def do_release(self):
        (number, tube, job_id, lease), pri, delay = (
            self.some_job(),
            self.some_priority(),
            self.some_delay(),
        )
        reply = self.ours("RELEASE", tube, lease, job_id, "PRIORITY", pri, "DELAY", delay)
        assert self.theirs.did("release", number, pri, delay) == ok(reply)

    def do_bury(self):
        (number, tube, job_id, lease), pri = self.some_job(), self.some_priority()
        reply = self.ours("BURY", tube, lease, job_id, "PRIORITY", pri)
        assert self.theirs.did("bury", number, pri) == ok(reply)

    def do_touch(self):
        number, tube, job_id, lease = self.some_job()
        assert self.theirs.did("touch", number) == ok(self.ours("TOUCH", tube, lease, job_id))

    def do_kick(self):
        tube, most = self.rng.choice(TUBES), self.rng.randint(0, 3)
        self.theirs("use", tube)
        assert int(self.theirs("kick", most)[0][1]) == self.ours("KICK", tube, most)

    def do_kick_job(self):
        number, tube, job_id, _ = self.some_job()
        assert self.theirs.did("kick-job", number) == ok(self.ours("KICKJOB", tube, job_id))

    def do_peek(self):
        number, tube, job_id, _ = self.some_job()
        self.theirs("use", tube)
        peeks = [(("peek", number), job_id)]
        peeks += [((f"peek-{state}",), state) for state in ("ready", "delayed", "buried")]
        for words, which in peeks:
            ours = self.ours("PEEK", tube, which)
            assert self.theirs.job(*words) == (ours and (self.numbers[ours[0]], ours[1]))

    def do_pause(self):
        tube, seconds = self.rng.choice(TUBES), self.rng.choice([0, 0, 0, LONG])
        self.theirs("pause-tube", tube, seconds)
        self.ours("PAUSE", tube, seconds)

    def compare_job(self, number):
        theirs, ours = (
            self.theirs.stats("stats-job", number),
            self.ours("STATSJOB", *self.known[number]),
        )
        assert bool(theirs) == ok(ours)
        if theirs:
            assert pick(theirs, JOB_KEYS) == pick(as_map(ours), JOB_KEYS)
            assert set(theirs) <= set(as_map(ours))

    def tubes_agree(self):
        pairs = [
            (self.theirs.stats("stats-tube", t), as_map(self.ours("STATSTUBE", t))) for t in TUBES
        ]
        return all(set(a) <= set(b) and pick(a, TUBE_KEYS) == pick(b, TUBE_KEYS) for a, b in pairs)


@pytest.fixture
def theirs():
    with Beanstalkd() as beanstalkd:
        yield Theirs(beanstalkd.port)


@pytest.mark.parametrize("seed", range(4))
def test_random_operations_agree(server, theirs, seed):
    both = Both(theirs, Wire(server), seed)
    operations = [name for name in vars(Both) if name.startswith("do_")] + ["do_put", "do_reserve"]
    for name in both.rng.choices(operations, k=1500):
        getattr(both, name)()
        both.compare_job(both.some_job()[0])
        assert both.tubes_agree(), name


def test_delays_and_timeouts_agree(server, theirs):
    both = Both(theirs, Wire(server), seed=9)
    for n in range(60):
        number = both.put(TUBES[n % 3], delay=n % 2, ttr=n % 4 // 2)
        if n % 5 == 0:
            both.reserve_job(number)
    wait_until(lambda: int(theirs.stats("stats")["current-jobs-ready"]) == len(both.known))
    wait_until(both.tubes_agree)
    for number in both.known:
        both.compare_job(number)
    assert (
        as_map(server("STATS"))["job-timeouts"] == int(theirs.stats("stats")["job-timeouts"]) == 12
    )
