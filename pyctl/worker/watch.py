"""Looks after jobs while processes hold them: leases, progress, cancellation and timeouts."""

from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

from pyctl.client.aio import AsyncClient
from pyctl.core.errors import Error, NoLeaseError
from pyctl.core.models import Job
from pyctl.worker import channel
from pyctl.worker.ledger import about
from pyctl.worker.logs import Trouble, log
from pyctl.worker.process import Holding, Process

# A renewal is also how a cancellation is noticed, so it comes long before most leases need it.
LONGEST_UNTOUCHED = 0.5
TOUCHES_PER_TTR = 4


class Watch:
    def __init__(
        self,
        client: AsyncClient,
        grace: float,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._client = client
        self._grace = grace
        self._spawn = spawn
        self._noting: set[int] = set()
        self._trouble = Trouble("renew leases")

    def look(self, processes: Iterable[Process], unassigned: Holding | None) -> None:
        holdings = [unassigned] if unassigned else []
        for process in processes:
            process.sweep()
            now = monotonic()
            process.recall_late(now)
            running = process.running()
            self._enforce(process, running, now)
            self._pass_on_progress(process, running.values())
            holdings += process.held.values()
        # By tube, so that a dead shard delays no other's leases.
        due: dict[str, list[Holding]] = {}
        for holding in _due_for_touch(holdings, now := monotonic()):
            holding.is_touching, holding.touched_at = True, now
            due.setdefault(holding.job.tube, []).append(holding)
        for of_tube in due.values():
            self._spawn(self._touch(of_tube))

    def _enforce(self, process: Process, running: dict[int, Holding], now: float) -> None:
        is_stuck = False
        for slot, holding in running.items():
            started = max(process.board.started[slot], holding.handed_at)
            timeout_at = started + process.board.timeouts[slot]
            holding.is_overdue = now > timeout_at
            if not (holding.is_overdue or holding.is_lost):
                continue
            process.send(channel.Interrupt(slot, holding.start_by))
            if holding.interrupted_at is None:
                holding.interrupted_at = now
                if holding.is_lost:
                    log.info("Cancelled, or its lease was lost", extra=about(holding.job))
            elif now > holding.interrupted_at + self._grace:
                is_stuck = True
                if holding.is_overdue:
                    process.kill()
        # A cancellation is not worth the restart of other jobs, so they may end first.
        process.is_draining = is_stuck
        if is_stuck and all(holding.is_lost for holding in running.values()):
            process.kill()

    async def _touch(self, holdings: list[Holding]) -> None:
        try:
            flags = await self._client.touch(*(holding.job for holding in holdings))
            self._trouble.clear()
        except Error as error:
            self._trouble.note(error)
            flags = [True] * len(holdings)
        for holding, is_held in zip(holdings, flags, strict=True):
            holding.is_touching, holding.is_lost = False, not is_held

    def _pass_on_progress(self, process: Process, running: Iterable[Holding]) -> None:
        """Send each job's latest text, with one command at a time under way for a job."""
        texts, process.progress = process.progress, {}
        for job in [holding.job for holding in running if holding.job.id in texts]:
            if job.id in self._noting:
                process.progress[job.id] = texts[job.id]
            else:
                self._noting.add(job.id)
                self._spawn(self._note(job, texts[job.id]))

    async def _note(self, job: Job, text: str) -> None:
        try:
            with suppress(NoLeaseError):
                await self._client.progress(job, text)
        except Error as error:
            log.warning("Cannot note the progress: %s", error, extra=about(job))
        self._noting.discard(job.id)


def _due_for_touch(holdings: Iterable[Holding], now: float) -> list[Holding]:
    return [
        holding
        for holding in holdings
        if (age := now - holding.touched_at) > LONGEST_UNTOUCHED
        or age > holding.job.ttr / TOUCHES_PER_TTR
        if not (holding.is_touching or holding.is_lost)
    ]
