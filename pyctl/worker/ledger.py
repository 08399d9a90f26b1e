"""Tells the server how jobs ended, and keeps trying while it is away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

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
RETURN_SECONDS = 0.25

PASSING = (ConnectionFailedError, UnknownOutcomeError, TryAgainError, ShardDownError)

T = TypeVar("T")


class Ledger:
    def __init__(self, client: AsyncClient, on_change: Callable[[], None]) -> None:
        self.processed = 0
        """Runs that have ended, failed ones included."""
        self.failed = 0
        self.unsettled = 0
        self._client = client
        self._on_change = on_change
        self._sending: set[asyncio.Task[Any]] = set()
        self._returning: set[asyncio.Task[Any]] = set()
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
        send = partial(
            self._client.fail,
            job,
            exception=failure.exception,
            error=failure.error,
            backtrace=failure.backtrace,
            delay=delay,
            final=failure.final,
        )
        self._submit(send, [job]).add_done_callback(partial(_log_failure, job, failure))

    def give_back(self, job: Job, delay: float | None = None) -> None:
        """Return a job that is not to blame, at no cost in attempts."""
        self._submit(partial(self._client.release, job, delay=delay, quiet=True), [job])

    def unreserve(self, jobs: Sequence[Job]) -> None:
        if jobs:
            task = self._submit(partial(self._client.unreserve, *jobs), jobs)
            self._returning.add(task)
            task.add_done_callback(self._returning.discard)

    async def wait_for_returns(self) -> None:
        """Let unreserved jobs get back to their places, or the next RESERVE would pass them."""
        if self._returning:
            await asyncio.wait(self._returning, timeout=RETURN_SECONDS)
            self._returning.clear()

    async def flush(self) -> None:
        while self._sending:
            await asyncio.wait(self._sending)

    async def _ack(self, jobs: Sequence[Job]) -> None:
        if not all(held := await self._client.ack(*jobs)):
            _log_lost(jobs[held.index(False)], held.count(False))

    def _submit(
        self, send: Callable[[], Awaitable[T]], jobs: Sequence[Job]
    ) -> asyncio.Task[T | None]:
        self.unsettled += len(jobs)
        task = asyncio.create_task(self._deliver(send, jobs))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
        return task

    async def _deliver(self, send: Callable[[], Awaitable[T]], jobs: Sequence[Job]) -> T | None:
        """Return the reply, or None after a refusal."""
        reply = None
        while True:
            try:
                reply = await send()
                self._trouble.clear()
            except PASSING as error:
                self._trouble.note(error)
                await asyncio.sleep(RETRY_PAUSE)
                continue
            except NoLeaseError:
                _log_lost(jobs[0], 1)
            except Error as error:
                log.error("Gave up settling %d jobs: %s", len(jobs), error, extra=about(jobs[0]))
            self.unsettled -= len(jobs)
            self._on_change()
            return reply


def about(job: Job) -> dict[str, object]:
    return {"job": job.id, "tube": job.tube, "attempt": job.attempt}


def _log_lost(job: Job, count: int) -> None:
    others = f", and so did {count - 1} more" if count > 1 else ""
    log.warning("Ended after it was cancelled or its lease was lost%s", others, extra=about(job))


def _log_failure(job: Job, failure: Failure, sending: asyncio.Task[Any]) -> None:
    state = None if sending.cancelled() else sending.result()
    fate = {"buried": " and is buried", None: ""}.get(state, " and will be retried")
    log.log(
        logging.ERROR if state == "buried" else logging.WARNING,
        "Failed%s: %s: %s",
        *(fate, codec.text(failure.exception), codec.text(failure.error)),
        extra=about(job)
        | {"task": failure.task, "backtrace": codec.text(failure.backtrace or b"")},
    )
