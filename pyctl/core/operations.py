"""The job commands as plans. Drivers take their methods, signatures and help from here."""

import math
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict, Unpack

from pyctl.core import codec
from pyctl.core.codec import Body, Word, durations, options
from pyctl.core.errors import Error, NotFoundError, UnknownOutcomeError
from pyctl.core.models import Held, Job, Peeked, Stats, UniquePut
from pyctl.core.session import Session
from pyctl.core.steps import Plan
from pyctl.core.tokens import SpentTokens
from pyctl.spec.limits import MAX_BATCH

# A longer wait is made of several, because only a reply shows that the server is still there.
LONGEST_BLOCK = 5.0
TOKEN_BYTES = 12


class Terms(TypedDict, total=False):
    """The options of every put. One that is missing or None has the server's default."""

    priority: int | None
    delay: float | None
    ttr: float | None
    retries: int | None
    backoff: float | None
    token: str | None


def _term_words(
    *,
    priority: int | None = None,
    delay: float | None = None,
    ttr: float | None = None,
    retries: int | None = None,
    backoff: float | None = None,
    token: str | None = None,
) -> tuple[list[Word], str]:
    words = options(PRIORITY=priority, RETRIES=retries)
    words += durations(DELAY=delay, TTR=ttr, BACKOFF=backoff)
    return words, token or secrets.token_hex(TOKEN_BYTES)


class Operations:
    def __init__(self, session: Session) -> None:
        self._call = session.call
        self._put = session.put
        self._put_options = session.put_options
        self._clock = session.clock
        self._spent = SpentTokens()

    def put(
        self,
        tube: str,
        body: Body,
        *,
        unique: str | bytes | None = None,
        unique_for: float | None = None,
        **terms: Unpack[Terms],
    ) -> Plan[int]:
        """Add a job and return its id, or the id of the job that already has the `unique` key."""
        extra = options(UNIQUE=unique) + durations(UNIQUEFOR=unique_for)
        job_id: int = yield from self._put_one(tube, body, extra, terms)
        return job_id

    def put_unique(
        self,
        tube: str,
        body: Body,
        unique: str | bytes,
        *,
        unique_for: float | None = None,
        **terms: Unpack[Terms],
    ) -> Plan[UniquePut]:
        """Like `put` with `unique`, but also tell whether the job is new."""
        extra = ["UNIQUE", unique, *durations(UNIQUEFOR=unique_for), "WITHSTATUS"]
        job_id, status = yield from self._put_one(tube, body, extra, terms)
        return UniquePut(job_id, status == b"created")

    def _put_one(self, tube: str, body: Body, extra: Sequence[Word], terms: Terms) -> Plan[Any]:
        words, token = _term_words(**terms)
        args = [codec.body_bytes(body), *words, *extra, *self._put_options, "TOKEN", token]
        try:
            reply, settled = yield from self._put("PUT", tube, args + self._spent.take_option(tube))
        except UnknownOutcomeError as error:
            error.token = token
            raise
        if settled and not terms.get("token"):
            self._spent.add(tube, token)
        return reply

    def put_many(
        self, tube: str, bodies: Iterable[Body], **terms: Unpack[Terms]
    ) -> Plan[list[int]]:
        """Add jobs and return their ids. Each batch of up to 1,000 jobs or 1 MiB is atomic."""
        if isinstance(bodies, Body):
            raise TypeError("put_many takes several bodies; for one, use put.")
        words, token = _term_words(**terms)
        ids: list[int] = []
        settled = False
        for batch in codec.batches([codec.body_bytes(body) for body in bodies]):
            args = [*words, *self._put_options, "TOKEN", f"{token}/{len(ids)}" if ids else token]
            args += [*self._spent.take_option(tube), "BODIES", *batch]
            try:
                added, batch_settled = yield from self._put("MPUT", tube, args)
            except Error as error:
                error.completed = ids
                if isinstance(error, UnknownOutcomeError):
                    error.token = token
                raise
            settled = settled if ids else batch_settled
            ids += added
        if settled and not terms.get("token"):
            self._spent.add(tube, token)
        return ids

    def reserve(
        self, *tubes: str, timeout: float | None = 0, worker: str | bytes | None = None
    ) -> Plan[Job | None]:
        """Take the most urgent ready job, waiting up to `timeout` seconds, or for ever if None."""
        jobs = yield from self.reserve_many(*tubes, count=1, timeout=timeout, worker=worker)
        return jobs[0] if jobs else None

    def reserve_many(
        self, *tubes: str, count: int, timeout: float | None = 0, worker: str | bytes | None = None
    ) -> Plan[list[Job]]:
        """Take up to `count` ready jobs, waiting as `reserve` does for the first."""
        if not tubes:
            raise ValueError("Name at least one tube.")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"The timeout must be 0 or more seconds, not {timeout}.")
        tubes = tuple(dict.fromkeys(tubes))
        left = math.inf if timeout is None else timeout
        end = self._clock() + left
        while True:
            jobs = yield from self._reserve(tubes, count, worker, min(left, LONGEST_BLOCK))
            left = end - self._clock()
            if jobs or left <= 0:
                break
        batch = jobs
        while len(batch) == MAX_BATCH and len(jobs) < count:
            try:
                batch = yield from self._reserve(tubes, count - len(jobs), worker, 0)
            except Error:
                break  # The caller must get the jobs that it already holds.
            jobs = jobs + batch
        return jobs

    def _reserve(
        self, tubes: Sequence[str], count: int, worker: Word | None, wait: float
    ) -> Plan[list[Job]]:
        args = options(COUNT=None if count == 1 else min(count, MAX_BATCH), WORKER=worker)
        rows = yield from self._call("RESERVE", tubes, args, wait)
        return list(map(codec.job, rows))

    def reserve_job(self, tube: str, id: int, *, worker: str | bytes | None = None) -> Plan[Job]:
        """Take one ready, delayed or buried job."""
        row = yield from self._call("RESERVEJOB", (tube,), [id, *options(WORKER=worker)])
        return codec.job(row)

    def ack(self, *jobs: Held) -> Plan[list[bool]]:
        """Finish jobs. For each, return whether it was still held."""
        return self._for_held("ACK", jobs)

    def touch(self, *jobs: Held) -> Plan[list[bool]]:
        """Restart the TTR of jobs. For each, return whether it was still held."""
        return self._for_held("TOUCH", jobs)

    def _for_held(self, verb: str, jobs: Sequence[Held]) -> Plan[list[bool]]:
        groups: dict[tuple[str, str], list[int]] = {}
        for index, job in enumerate(jobs):
            groups.setdefault((job.tube, job.lease), []).append(index)
        results = [False] * len(jobs)
        for (tube, lease), indexes in groups.items():
            flags = yield from self._for_ids(verb, tube, [lease], [jobs[i].id for i in indexes])
            for index, flag in zip(indexes, flags, strict=True):
                results[index] = flag
        return results

    def _for_ids(
        self, verb: str, tube: str, head: Sequence[Word], ids: Sequence[int]
    ) -> Plan[list[bool]]:
        flags: list[int] = []
        for start in range(0, len(ids), MAX_BATCH):
            flags += yield from self._call(verb, (tube,), [*head, *ids[start : start + MAX_BATCH]])
        return list(map(bool, flags))

    def release(
        self, job: Held, *, priority: int | None = None, delay: float | None = None
    ) -> Plan[None]:
        """Give a job back without using an attempt."""
        args = [job.lease, job.id, *options(PRIORITY=priority), *durations(DELAY=delay)]
        yield from self._call("RELEASE", (job.tube,), args)

    def bury(self, job: Held, *, priority: int | None = None) -> Plan[None]:
        """Set a job aside until it is kicked."""
        yield from self._call("BURY", (job.tube,), [job.lease, job.id, *options(PRIORITY=priority)])

    def fail(
        self,
        job: Held,
        *,
        exception: str | bytes | None = None,
        error: str | bytes | None = None,
        backtrace: str | bytes | None = None,
    ) -> Plan[Literal["delayed", "buried"]]:
        """Record a failure, and return the job's new state."""
        record = options(EXCEPTION=exception, ERROR=error, BACKTRACE=backtrace)
        status = yield from self._call("FAIL", (job.tube,), [job.lease, job.id, *record])
        state: Literal["delayed", "buried"] = status.decode()
        return state

    def delete(self, tube: str, *ids: int) -> Plan[list[bool]]:
        """Remove jobs that nobody holds. For each, return whether it was removed."""
        return self._for_ids("DELETE", tube, (), ids)

    def kick(self, tube: str, count: int) -> Plan[int]:
        """Make up to `count` buried jobs ready, or delayed ones if none is buried."""
        if count > MAX_BATCH:
            # One batch too many would go on from the buried jobs to the delayed ones.
            try:
                stats = yield from self.stats_tube(tube)
            except NotFoundError:
                return 0
            count = min(count, int(stats["current-jobs-buried"] or count))
        kicked = 0
        while True:
            batch: int = yield from self._call("KICK", (tube,), [min(count - kicked, MAX_BATCH)])
            kicked += batch
            if batch < MAX_BATCH or kicked >= count:
                return kicked

    def kick_job(self, tube: str, id: int) -> Plan[None]:
        """Make one buried or delayed job ready."""
        yield from self._call("KICKJOB", (tube,), [id])

    def peek(
        self, tube: str, which: int | Literal["ready", "delayed", "buried"] = "ready"
    ) -> Plan[Peeked | None]:
        """Return a job by id, or the next one in a state, without changing it."""
        row = yield from self._call("PEEK", (tube,), [which])
        return Peeked(row[0], row[1]) if row else None

    def pause(self, tube: str, seconds: float | None = None) -> Plan[None]:
        """Stop a tube from handing out jobs, for some seconds or until it is resumed."""
        yield from self._call("PAUSE", (tube,), [] if seconds is None else [codec.seconds(seconds)])

    def resume(self, tube: str) -> Plan[None]:
        """End a pause."""
        yield from self._call("RESUME", (tube,))

    def drop(self, tube: str) -> Plan[int]:
        """Remove a tube with its jobs and counters, and return how many jobs it had."""
        count: int = yield from self._call("DROP", (tube,))
        return count

    def stats_job(self, tube: str, id: int) -> Plan[Stats]:
        """Describe a job."""
        return codec.stats((yield from self._call("STATSJOB", (tube,), [id])))

    def stats_tube(self, tube: str) -> Plan[Stats]:
        """Describe a tube."""
        return codec.stats((yield from self._call("STATSTUBE", (tube,))))

    def stats(self) -> Plan[Stats]:
        """Return totals over all shards."""
        return codec.stats((yield from self._call("STATS", ())))

    def tubes(self, *, nonempty: bool = False) -> Plan[list[str]]:
        """Return the sorted names of the tubes on all shards, or of those that have jobs."""
        names = yield from self._call("TUBES", (), ["NONEMPTY"] if nonempty else [])
        return [name.decode() for name in names]

    def find(self, id: int) -> Plan[str]:
        """Return the name of the tube that has a job."""
        name: bytes = yield from self._call("FIND", (), [id])
        return name.decode()
