"""Moves jobs between tubes, which may be on different shards.

Copying first would let workers run both copies, and removing first would lose a job with the
process. So a batch is written to a journal, then removed by ref, which only one of any rivals can
do, and only what was removed is delivered. A journal entry is itself a job, held under a lease:
if its mover dies, the next one gets it and finishes it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Any

import msgspec

from pyctl import plans
from pyctl.admin import portable, tubes
from pyctl.admin.portable import Portable
from pyctl.admin.reading import unless_missing
from pyctl.client.sync import Client
from pyctl.core import codec
from pyctl.core.calls import Plan
from pyctl.core.chunks import chunks
from pyctl.core.errors import Error, FullError, NotFoundError, UnknownOutcomeError
from pyctl.core.models import Job, Verdict

Fields = dict[str, Any]

JOURNAL = "pyctl.moving"
LEASE_SECONDS = 10
POLL_SECONDS = 0.05


class Entry(msgspec.Struct):
    target: str
    jobs: dict[str, Portable]
    """By ref. All are of one tube."""


@dataclass(frozen=True)
class Mover:
    client: Client
    target: str

    def __post_init__(self) -> None:
        if self.target == JOURNAL:
            raise ValueError(f"The tube {JOURNAL} is kept for moves that are under way.")

    def check_room(self, count: int) -> None:
        """Fail while no job has left its tube, if the target has a bad name or is too full."""
        with suppress(NotFoundError):
            tube = tubes.from_stats(self.client.stats_tube(self.target))
            room = tube.maxlen - tube.ready - tube.delayed - tube.reserved - tube.buried
            if tube.maxlen and room < count:
                raise FullError(f"FULL {self.target} has room for {max(room, 0)} more jobs.")

    def move(self, source: str, refs: Sequence[str]) -> Iterator[Verdict]:
        """Yield a verdict for each job, in no particular order."""
        unchanged = []
        found = unless_missing(self.client, (_describe(source, ref) for ref in refs))
        for ref, job in zip(refs, found, strict=True):
            if job is None:
                yield "gone"
            elif job["ref"].decode() != ref or job["state"] == b"reserved":
                yield "changed"
            else:
                unchanged.append(job)
        for part in chunks(unchanged, _size):
            self.check_room(len(part))
            peeks = unless_missing(self.client, (plans.peek(source, job["id"]) for job in part))
            entry = Entry(self.target, {})
            for job, peeked in zip(part, peeks, strict=True):
                if peeked is None:
                    yield "gone"
                else:
                    job["body"] = peeked.body
                    entry.jobs[job["ref"].decode()] = portable.from_fields(job)
            if entry.jobs:
                yield from _carry_out(self.client, _journal(self.client, entry), entry, is_new=True)


def _journal(client: Client, entry: Entry) -> Job:
    # The delay keeps other movers off it until it is reserved.
    body = msgspec.msgpack.encode(entry)
    entry_id = client.put(JOURNAL, body, delay=LEASE_SECONDS, ttr=LEASE_SECONDS)
    return client.reserve_job(JOURNAL, entry_id)


def _strike(client: Client, held: Job) -> None:
    with suppress(UnknownOutcomeError):  # If it stays, the next mover finds it done.
        client.ack(held)


def finish_abandoned(client: Client, stop: Event) -> int:
    """See the journal's present entries finished. Return how many jobs that left to deliver."""
    delivered = 0
    for row in client.jobs(JOURNAL, fields=["id"]).jobs:
        while not stop.is_set() and client.peek(JOURNAL, int(row["id"] or 0)):
            if held := client.reserve(JOURNAL):
                delivered += _carry_out(client, held, _read(held), is_new=False).count("done")
            else:
                stop.wait(POLL_SECONDS)
    return delivered


def _read(held: Job) -> Entry:
    try:
        return msgspec.msgpack.decode(held.body, type=Entry)
    except msgspec.DecodeError:
        raise Error(f"Job {held.id} of {JOURNAL} is not part of a move; delete it.") from None


def _carry_out(client: Client, held: Job, entry: Entry, is_new: bool) -> list[Verdict]:
    try:
        verdicts = _remove(client, held, entry, is_new)
        judged = zip(entry.jobs.items(), verdicts, strict=True)
        owed = Entry(entry.target, dict(item for item, verdict in judged if verdict == "done"))
        if owed.jobs and owed != entry:
            # A later mover could not tell the jobs that rivals took from those that are owed.
            outdated, held = held, _journal(client, owed)
            _strike(client, outdated)
        unless_missing(client, (_deliver(job, entry.target) for job in owed.jobs.values()))
    except Error as error:
        with suppress(Error):
            client.release(held)
            error.add_note(f"A batch of jobs is kept in the tube {JOURNAL} until the next move.")
        raise
    _strike(client, held)
    return verdicts


def _remove(client: Client, held: Job, entry: Entry, is_new: bool) -> list[Verdict]:
    source = next(iter(entry.jobs.values())).tube
    if is_new:
        try:
            return client.remove(source, *entry.jobs)
        except UnknownOutcomeError:
            pass
        except Error:
            _strike(client, held)  # Nothing was removed, so nothing is owed.
            raise
    # An earlier try may have removed them. To deliver one too many is better than to lose one.
    return ["done" if found == "gone" else found for found in client.remove(source, *entry.jobs)]


def _deliver(job: Portable, target: str) -> Plan[None]:
    origin = f"move:{job.id}:{job.created_at_ms}"
    put = yield from portable.restore(job, target, origin)
    if job.unique is not None and not put.created:
        # If another job there holds its key, it arrives without. If it is there, this does nothing.
        yield from portable.restore(msgspec.structs.replace(job, unique=None), target, origin)


def _describe(tube: str, ref: str) -> Plan[Fields]:
    reply = yield from plans.command("STATSJOB", tube, ref.partition(":")[0])
    return {name.replace("-", "_"): value for name, value in codec.pairs(reply)}


def _size(job: Fields) -> int:
    """About how much of a journal entry the job takes."""
    return int(job["size"]) + len(job["error"] or "") + len(job["backtrace"] or "")
