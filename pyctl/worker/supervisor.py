"""The process that `pyctl worker` starts. It reserves jobs for the crew, and stops in stages."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from pyctl.client.aio import AsyncClient
from pyctl.core.errors import Error
from pyctl.core.models import Job, Order
from pyctl.spec.limits import MAX_BATCH
from pyctl.tasks.app import App
from pyctl.worker import logs
from pyctl.worker.crew import Crew
from pyctl.worker.ledger import PASSING, RETRY_PAUSE, Ledger
from pyctl.worker.logs import Trouble, log
from pyctl.worker.presence import Presence, Report, new_name
from pyctl.worker.settings import Settings
from pyctl.worker.suspects import Suspects
from pyctl.worker.watch import Watch

# A silent server is noticed within this and the socket timeout.
WAIT_SECONDS = 1.0
BURST_WAIT_SECONDS = 0.05
LOOK_INTERVAL = 0.025
MAX_UNSETTLED = 5000
# How long a stopping worker waits for the server: for the outcomes of jobs, and for anything else.
SETTLE_SECONDS = 30.0
FAREWELL_SECONDS = 2.0


def run(app: App, settings: Settings) -> None:
    """Work until told to stop. Raise if the worker cannot start, or had to stop running jobs."""
    tubes = list(dict.fromkeys(settings.tubes)) or app.tubes
    if not app.tasks:
        raise Error(f"{settings.target} has no tasks: import them in the module of the app.")
    name = new_name(settings.prefix)
    logs.set_up(settings, name)
    gc.freeze()
    uvloop.run(Supervisor(app, settings, name, tubes).run())


class Supervisor:
    def __init__(self, app: App, settings: Settings, name: str, tubes: list[str]) -> None:
        self._settings = settings
        self._name = name
        self._tubes = tubes
        self._client = client = AsyncClient(app.client.url, app.module_name, deadline=app.deadline)
        self._changed, self._busy = asyncio.Event(), asyncio.Event()
        self._stopping, self._hurrying = asyncio.Event(), asyncio.Event()
        self._ledger = Ledger(client, self._changed.set)
        self._suspects = Suspects(client, self._ledger)
        self._crew = Crew(app, settings, name, self._ledger, self._suspects, self._changed.set)
        self._watch = Watch(client, settings.grace, self._spawn)
        self._presence = Presence(client, app, settings, name, tubes, self._report, self._obey)
        self._chores: set[asyncio.Task[None]] = set()
        self._fetching: asyncio.Task[None] | None = None
        self._is_paused = False
        self._has_reserved = False
        self._signals = 0
        self._fatal: BaseException | None = None

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        try:
            await self._presence.join()
            await self._work()
        finally:
            await self._say_farewell()
        if self._fatal:
            raise self._fatal
        log.info("Stopped after %d jobs, %d failed", self._ledger.processed, self._ledger.failed)

    async def _work(self) -> None:
        settings, crew = self._settings, self._crew
        keepers = [self._spawn(crew.keep_one()) for _ in range(settings.processes)]
        self._spawn(self._presence.stay())
        self._spawn(self._keep_watch())
        self._set_fetching()
        shape = settings.processes, settings.concurrency, ", ".join(self._tubes)
        log.info("Started %s (processes %d, concurrency %d) on %s", self._name, *shape)
        await self._stopping.wait()
        crew.wind_down()
        while crew.holds_jobs and not self._hurrying.is_set():
            self._changed.clear()
            await self._changed.wait()
        await crew.dismiss()
        await asyncio.wait(keepers)
        await self._settle_last()

    async def _settle_last(self) -> None:
        flush, hurry = map(asyncio.ensure_future, (self._ledger.flush(), self._hurrying.wait()))
        await asyncio.wait([flush, hurry], timeout=SETTLE_SECONDS, return_when="FIRST_COMPLETED")
        await asyncio.wait([flush], timeout=FAREWELL_SECONDS)
        if unsettled := self._ledger.unsettled:
            self._fatal = Error(
                f"The server was not told of {unsettled} jobs, which will run again."
            )

    async def _say_farewell(self) -> None:
        for chore in self._chores:
            chore.cancel()
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(FAREWELL_SECONDS):
                await self._client.close()  # Gives back what a cancelled RESERVE had found.
                await self._presence.leave()
                await self._client.close()

    def _spawn(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._on_chore_end)
        return task

    def _on_chore_end(self, task: asyncio.Task[None]) -> None:
        self._chores.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._hurry(error)

    def _on_signal(self) -> None:
        self._signals += 1
        if self._signals == 1:
            self._stop("on a signal; a second one ends the running jobs")
        elif self._crew.holds_jobs:
            self._hurry(Error("Stopped at once; the jobs that were running have gone back."))
        else:
            self._hurry(None)

    def _stop(self, why: str) -> None:
        if not self._stopping.is_set():
            log.info("Stopping %s", why)
            self._stopping.set()
            self._set_fetching()

    def _hurry(self, error: BaseException | None) -> None:
        self._fatal = self._fatal or error
        self._stopping.set()
        self._hurrying.set()
        self._changed.set()
        self._set_fetching()
        self._crew.wind_down()
        self._crew.kill()

    def _obey(self, order: Order) -> None:
        if order == "stop":
            self._stop("by order")
        elif self._is_paused != (order == "pause"):
            self._is_paused = not self._is_paused
            log.info("Paused by order" if self._is_paused else "Resumed by order")
            self._set_fetching()

    def _report(self) -> Report:
        jobs = [h.job.id for process in self._crew.processes for h in process.running().values()]
        return Report(
            "paused" if self._is_paused else "working" if self._busy.is_set() else "idle",
            jobs,
            self._ledger.processed,
            self._ledger.failed,
        )

    def _set_fetching(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        if self._is_paused or self._stopping.is_set():
            self._suspects.withdraw()
        else:
            self._fetching = self._spawn(self._fetch())

    async def _keep_watch(self) -> None:
        while True:
            await self._busy.wait()
            await asyncio.sleep(LOOK_INTERVAL)
            self._watch.look(self._crew.processes, self._suspects.waiting)
            self._suspects.advance()
            self._changed.set()
            if not (self._crew.holds_jobs or self._suspects.waiting):
                self._busy.clear()

    async def _fetch(self) -> None:
        trouble, has_backlog = Trouble("reserve jobs"), False
        while True:
            lanes, room = await self._wait_for_room()
            # What a waiter is given later is not known to be quick, so it asks for no queue.
            count = min(room if has_backlog else max(lanes, 1), MAX_BATCH)
            was_idle = not (self._crew.holds_jobs or self._ledger.unsettled)
            wait = BURST_WAIT_SECONDS if self._settings.burst else WAIT_SECONDS
            try:
                jobs = await self._client.reserve_many(
                    *self._tubes, count=count, timeout=0 if has_backlog else wait, worker=self._name
                )
            except Error as error:
                if not self._has_reserved and not isinstance(error, PASSING):
                    raise
                trouble.note(error)
                await asyncio.sleep(RETRY_PAUSE)
                continue
            trouble.clear()
            if jobs:
                await self._dispatch(jobs)
            elif self._settings.burst and was_idle and not has_backlog:
                self._stop("because no job is ready")
            self._has_reserved, has_backlog = True, len(jobs) == count

    async def _wait_for_room(self) -> tuple[int, int]:
        while True:
            await self._ledger.wait_for_returns()
            self._suspects.advance()
            lanes, room = self._crew.demand()
            if room and self._ledger.unsettled < MAX_UNSETTLED:
                return lanes, room
            self._changed.clear()
            await self._changed.wait()

    async def _dispatch(self, jobs: list[Job]) -> None:
        try:
            suspects = await self._suspects.among(jobs)
        except asyncio.CancelledError:
            self._ledger.unreserve(jobs)
            raise
        for suspect in suspects:
            jobs.remove(suspect)
            self._suspects.admit(suspect, self._crew.processes)
        self._ledger.unreserve(self._crew.share_out(jobs))
        self._busy.set()
