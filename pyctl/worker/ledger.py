"""Tells the server how jobs ended, and keeps trying while it is away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pyctl.client.aio import AsyncClient
from pyctl.core import codec
from pyctl.core.errors import (
    ConnectionFailedError,
    Error,
    NoLeaseError,
    ShardDownError,
    TryAgainError,
    UnknownOutcomeError,
)
from pyctl.core.models import Job
from pyctl.worker.channel import Failure
from pyctl.worker.logs import Trouble, log

RETRY_PAUSE = 0.25

PASSING = (ConnectionFailedError, UnknownOutcomeError, TryAgainError, ShardDownError)


class Ledger:
    def __init__(self, client: AsyncClient, on_change: Callable[[], None]) -> None:
        self.processed = 0
        """Runs that have ended, failed ones included."""
        self.failed = 0
        self.unsettled = 0
        self._client = client
        self._on_change = on_change
        self._sending: set[asyncio.Task[None]] = set()
        self._trouble = Trouble("settle jobs")

    def ack(self, jobs: Sequence[Job]) -> None:
        self.processed += len(jobs)
        self._submit(partial(self._ack, jobs), jobs)

    def finish(self, job: Job, result: bytes) -> None:
        self.processed += 1
        self._submit(partial(self._client.finish, job, result), [job])

    def retry_later(self, job: Job, delay: float) -> None:
        self.processed += 1
        self._submit(partial(self._client.release, job, delay=delay), [job])

    def fail(self, job: Job, failure: Failure, delay: float | None = None) -> None:
        self.processed += 1
        self.failed += 1
        self._submit(partial(self._fail, job, failure, delay), [job])

    def give_back(self, job: Job, delay: float | None = None) -> None:
        """Return a job that is not to blame, at no cost in attempts."""
        self._submit(partial(self._client.release, job, delay=delay, quiet=True), [job])

    def unreserve(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self._submit(partial(self._client.unreserve, *jobs), jobs)

    async def flush(self) -> None:
        while self._sending:
            await asyncio.wait(self._sending)

    async def _ack(self, jobs: Sequence[Job]) -> None:
        if not all(held := await self._client.ack(*jobs)):
            _log_lost(jobs[held.index(False)], held.count(False))

    async def _fail(self, job: Job, failure: Failure, delay: float | None) -> None:
        fate, level = "could not be recorded", logging.WARNING
        try:
            state = await self._client.fail(
                job,
                exception=failure.exception,
                error=failure.error,
                backtrace=failure.backtrace,
                delay=delay,
                final=failure.final,
            )
            fate = "will be retried"
            if state == "buried":
                fate, level = "is buried", logging.ERROR
        finally:
            backtrace = codec.text(failure.backtrace or b"")
            extra = about(job) | {"task": failure.task, "backtrace": backtrace}
            reason = codec.text(failure.exception), codec.text(failure.error)
            log.log(level, "Failed and %s: %s: %s", fate, *reason, extra=extra)

    def _submit(self, send: Callable[[], Awaitable[object]], jobs: Sequence[Job]) -> None:
        self.unsettled += len(jobs)
        task = asyncio.create_task(self._deliver(send, jobs))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def _deliver(self, send: Callable[[], Awaitable[object]], jobs: Sequence[Job]) -> None:
        while True:
            try:
                await send()
                self._trouble.clear()
            except NoLeaseError:
                _log_lost(jobs[0], 1)
            except Error as error:
                if isinstance(error, PASSING):
                    self._trouble.note(error)
                    await asyncio.sleep(RETRY_PAUSE)
                    continue
                log.error("Gave up settling %d jobs: %s", len(jobs), error, extra=about(jobs[0]))
            self.unsettled -= len(jobs)
            self._on_change()
            return


def about(job: Job) -> dict[str, object]:
    return {"job": job.id, "tube": job.tube, "attempt": job.attempt}


def _log_lost(job: Job, count: int) -> None:
    others = f", and so did {count - 1} more" if count > 1 else ""
    log.warning("Ended after it was cancelled or its lease was lost%s", others, extra=about(job))
