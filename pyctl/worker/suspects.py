"""Finds the job that kills its process, at no cost to the jobs that ran beside it.

A death is charged only to a job that was running alone. Jobs that were running together go back
free of charge, and one that has been present at two deaths runs alone from then on.
"""

import asyncio
import random
from collections.abc import Sequence
from time import monotonic

from pyctl.client.aio import AsyncClient
from pyctl.core.errors import Error
from pyctl.core.models import Job
from pyctl.worker.ledger import Ledger
from pyctl.worker.process import Holding, Process

DEATHS_TO_SUSPECT = 2
REMEMBERED_JOBS = 10_000
SHORTEST_DELAY, LONGEST_DELAY = 0.05, 5.0


class Suspects:
    def __init__(self, client: AsyncClient, ledger: Ledger) -> None:
        self._client = client
        self._ledger = ledger
        self._deaths: dict[int, int] = {}
        self.waiting: Holding | None = None
        """The suspect that is to run next, once its process is empty."""
        self._cell: Process | None = None
        self._since = 0.0

    def note_death(self, job: Job) -> None:
        self._deaths[job.id] = self._deaths.pop(job.id, 0) + 1
        if len(self._deaths) > REMEMBERED_JOBS:
            del self._deaths[next(iter(self._deaths))]

    async def among(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that must run alone."""
        returned = [job for job in jobs if job.reserves > 1]
        if not returned:
            return []
        verdicts = await asyncio.gather(*map(self._is_suspect, returned))
        return [job for job, is_suspect in zip(returned, verdicts, strict=True) if is_suspect]

    async def _is_suspect(self, job: Job) -> bool:
        if self._deaths.get(job.id, 0) >= DEATHS_TO_SUSPECT:
            return True
        if job.reserves <= job.attempt:
            return False
        # It may have been lost with a whole worker, and the server charges for a second loss.
        try:
            stats = await self._client.stats_job(job.tube, job.id)
        except Error:
            return False
        losses, retries = int(stats["losses"] or 0), int(stats["retries"] or 0)
        return losses >= DEATHS_TO_SUSPECT or (losses > 0 and job.attempt > retries)

    def admit(self, job: Job, processes: Sequence[Process]) -> None:
        """Set a process aside for a suspect. Others wait on the server, out of harm's way."""
        now = monotonic()
        ready = [process for process in processes if process.takes_jobs]
        if self._cell or not ready:
            longest = min(SHORTEST_DELAY + (now - self._since if self._cell else 0), LONGEST_DELAY)
            self._ledger.give_back(job, delay=random.uniform(SHORTEST_DELAY, 2 * longest))
            return
        self._cell = min(ready, key=lambda process: len(process.held))
        self._cell.is_isolated = True
        self.waiting, self._since = Holding(job, now, now, now), now
        self.advance()

    def advance(self) -> None:
        """Once the process is empty, start the suspect in it, or free it for other jobs."""
        cell = self._cell
        if not cell or (cell.held and cell.is_ready):
            return
        if self.waiting and cell.is_ready and not self.waiting.is_lost:
            cell.hand([self.waiting.job])
            cell.held[next(iter(cell.held))].touched_at = self.waiting.touched_at
            self.waiting = None
        else:
            self.withdraw()
            cell.is_isolated, self._cell = False, None

    def withdraw(self) -> None:
        if self.waiting:
            self._ledger.unreserve([self.waiting.job])
            self.waiting = None
