"""Keeps the processes running, shares jobs among them, and settles the jobs of one that dies."""

import asyncio
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from pyctl.core.errors import Error
from pyctl.core.models import Job
from pyctl.tasks.app import App
from pyctl.tasks.errors import TaskTimeoutError
from pyctl.tasks.task import Task
from pyctl.worker import channel, failures
from pyctl.worker.ledger import Ledger
from pyctl.worker.logs import log
from pyctl.worker.process import EXPRESS_BYTES, Process
from pyctl.worker.settings import Settings
from pyctl.worker.suspects import Suspects

# If a process takes longer than this to load the app, a loaded spare is kept.
SLOW_LOAD = 0.5
FAILED_START_PAUSE = 1.0
FIRST_START_TRIES = 2


class Crew:
    def __init__(
        self,
        app: App,
        settings: Settings,
        worker: str,
        ledger: Ledger,
        suspects: Suspects,
        on_change: Callable[[], None],
    ) -> None:
        self.processes: list[Process] = []
        self._app = app
        self._settings = settings
        self._worker = worker
        self._ledger = ledger
        self._suspects = suspects
        self._on_change = on_change
        self._spare: asyncio.Task[Process] | None = None
        self._is_hiring = True
        self._has_loaded = False

    @property
    def holds_jobs(self) -> bool:
        return any(process.held for process in self.processes)

    def demand(self) -> tuple[int, int]:
        """Return how many jobs could start at once, and how many soon."""
        now, takers = monotonic(), [process for process in self.processes if process.takes_jobs]
        return sum([p.free_lanes for p in takers]), sum([p.room(now) for p in takers])

    def share_out(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Fill free lanes evenly, and then queues. Return the jobs for which there is no room."""
        now, takers = monotonic(), [process for process in self.processes if process.takes_jobs]
        if len(jobs) == 1 and self._suits_express(jobs[0]):
            idlest = min(takers, key=lambda process: len(process.held), default=None)
            if idlest and not idlest.held:
                idlest.hand_express(jobs[0])
                return ()
        if len(takers) > 1:
            lanes = sorted(
                (len(process.held) + lane, index)
                for index, process in enumerate(takers)
                for lane in range(min(process.free_lanes, len(jobs)))
            )
            for index, count in Counter(index for _, index in lanes[: len(jobs)]).items():
                takers[index].hand(jobs[:count])
                jobs = jobs[count:]
            takers.sort(key=lambda process: len(process.held))
        for process in takers:
            if jobs and (room := process.room(now)):
                process.hand(jobs[:room])
                jobs = jobs[room:]
        return jobs

    def _suits_express(self, job: Job) -> bool:
        # At concurrency 1, tasks may count on always having the same thread.
        if self._settings.concurrency == 1 or len(job.body) > EXPRESS_BYTES:
            return False
        task = self._task_of(job)
        return task is not None and not task.is_async

    def _task_of(self, job: Job) -> Task[..., Any] | None:
        try:
            return self._app.find_task(job)[0]
        except Error:
            return None

    async def keep_one(self) -> None:
        """Keep one process running, until the crew is told to stop. Raise if none ever starts."""
        failed_starts = 0
        while self._is_hiring:
            spare, self._spare = self._spare, None
            try:
                process = await (spare or self._hire())
            except OSError as error:
                log.error("Cannot start a process: %s", error)
            else:
                await self._employ(process)
                if process.load_seconds is not None:
                    continue
            if self._is_hiring:
                failed_starts += 1
                if failed_starts >= FIRST_START_TRIES and not self._has_loaded:
                    raise Error(
                        f"No process could load {self._settings.target}, which the supervisor "
                        "and each process must be able to import at the same time."
                    )
                await asyncio.sleep(FAILED_START_PAUSE)

    async def _hire(self) -> Process:
        process = Process(self._settings, self._ledger, self._on_change)
        await process.start(self._worker)
        return process

    async def _employ(self, process: Process) -> None:
        self.processes.append(process)
        self._on_change()
        if not self._is_hiring:
            process.kill()
        end = asyncio.create_task(process.wait())
        await process.ready_or_gone.wait()
        self._has_loaded |= process.load_seconds is not None
        if self._is_hiring and not self._spare and (process.load_seconds or 0) > SLOW_LOAD:
            self._spare = asyncio.create_task(self._hire())
        status = await end
        self.processes.remove(process)
        self._settle_remains(process, status)
        self._on_change()

    def _settle_remains(self, process: Process, status: int) -> None:
        running = process.running()
        self._ledger.unreserve([h.job for slot, h in process.held.items() if slot not in running])
        end = _describe_end(status)
        if process.was_killed and running:
            log.warning("Killed process %d, with %d jobs running", process.pid, len(running))
        elif not process.was_killed and (self._is_hiring or running):
            log.warning("Process %d %s, with %d jobs running", process.pid, end, len(running))
        for slot, holding in running.items():
            job = holding.job
            if holding.is_lost:
                continue
            if holding.is_overdue:
                error = failures.overran(process.board.timeouts[slot])
                self._fail(slot, job, TaskTimeoutError.__name__, error, delay=None)
                continue
            if not process.was_killed:
                self._suspects.note_death(job)
            if process.was_killed or len(running) > 1:
                self._ledger.give_back(job)
            else:
                self._fail(slot, job, "WorkerLost", f"Its process {end}.", delay=0)

    def _fail(self, slot: int, job: Job, exception: str, error: str, delay: float | None) -> None:
        task = self._task_of(job)
        self._ledger.fail(
            job,
            channel.Failure(slot, task.name if task else None, exception.encode(), error.encode()),
            delay,
        )

    def wind_down(self) -> None:
        """Start no more processes, and no more jobs."""
        self._is_hiring = False
        for process in self.processes:
            process.send(channel.Withdraw())

    async def dismiss(self) -> None:
        """Let the idle processes exit in their own way, and kill the others."""
        everyone = list(self.processes)
        if self._spare:
            with suppress(OSError):
                everyone.append(await self._spare)
        for process in everyone:
            if process.is_ready and not process.held:
                process.dismiss()
            else:
                process.kill()
        await asyncio.gather(*(process.wait() for process in everyone))

    def kill(self) -> None:
        for process in self.processes:
            process.kill()


def _describe_end(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"
