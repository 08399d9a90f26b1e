"""Runs jobs inside a process: `def` tasks on threads, `async def` tasks on its event loop.

A lane is the right to run one job. When a job ends, its lane takes the next in the queue without
a visit to the event loop, whichever kind that is.
"""

import asyncio
import ctypes
import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any, TypeAlias

from pyctl.core.errors import Error
from pyctl.tasks.app import App
from pyctl.tasks.errors import Interrupted, TaskTimeoutError, retry_delay
from pyctl.tasks.running import Run
from pyctl.tasks.task import Task
from pyctl.worker import channel, failures
from pyctl.worker.board import DECLINED, DONE, RUNNING, Board
from pyctl.worker.logs import log
from pyctl.worker.settings import Settings

# Slot, time to start by, task, run.
Item: TypeAlias = tuple[int, float, Task[..., Any], Run]


class Lanes:
    def __init__(
        self, app: App, settings: Settings, board: Board, send: Callable[[channel.Message], None]
    ) -> None:
        self._app = app
        self._board = board
        self._send = send
        self._timeout = settings.timeout or math.inf
        self._most_threads = self._free = settings.concurrency
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._is_verbose = log.isEnabledFor(logging.DEBUG)
        self._lock = threading.Lock()
        self._queue: deque[Item] = deque()
        self._for_threads: SimpleQueue[Item] = SimpleQueue()
        self._threads = 0
        self._runners: dict[tuple[int, float], int | asyncio.Task[None]] = {}
        """The thread or asyncio task of each job. Whoever removes it, the job's end or an
        interruption, has come first."""
        self._quiet_until = 0.0

    def add(self, work: channel.Work) -> None:
        self._enqueue(work)
        with self._lock:
            while item := self._claim():
                self._start(item)

    def add_and_run(self, work: channel.Work) -> None:
        """Take one job, and let the calling thread be its lane."""
        self._enqueue(work)
        with self._lock:
            item = self._claim()
        self._run_lane(item)

    def _enqueue(self, work: channel.Work) -> None:
        note, find_task = self._note, self._app.find_task
        for slot, job in zip(work.slots, work.jobs, strict=True):
            try:
                task, envelope = find_task(job)
            except Error as error:
                self._send(failures.describe(slot, None, error, final=True))
            else:
                self._queue.append((slot, work.start_by, task, Run(task, envelope, job, note)))

    def _claim(self) -> Item | None:
        """Take a free lane for the next job. Hold the lock."""
        item = self._pop() if self._free else None
        self._free -= item is not None
        return item

    def withdraw(self) -> None:
        while item := self._pop():
            self._board.states[item[0]] = DECLINED
        self._send(channel.Ring())

    def interrupt(self, slot: int, start_by: float) -> None:
        with self._lock:
            runner = self._runners.pop((slot, start_by), None)
            if isinstance(runner, asyncio.Task):
                runner.cancel()
            elif runner:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(runner), ctypes.py_object(Interrupted)
                )

    def _pop(self) -> Item | None:
        try:
            return self._queue.popleft()
        except IndexError:
            return None

    def _next(self) -> Item | None:
        """Return a lane's next job, or give the lane up."""
        if self._queue and (item := self._pop()):
            return item
        with self._lock:
            item = self._pop()
            self._free += item is None
        return item

    def _start(self, item: Item) -> None:
        """Only on the event loop's thread."""
        if item[2].is_async:
            runner = self._loop.create_task(self._run_async(item), context=self._context.copy())
            self._runners[item[:2]] = runner
            return
        if self._threads < self._most_threads:
            self._add_thread()
        self._for_threads.put(item)

    def _add_thread(self) -> None:
        name = f"pyctl-{self._threads + 1}"
        try:
            threading.Thread(target=self._serve, name=name, daemon=True).start()
            self._threads += 1
        except RuntimeError as error:
            log.warning("Going on with %d threads: %s", self._threads, error)
            self._most_threads = max(self._threads, 1)

    def _serve(self) -> None:
        while True:
            self._run_lane(self._for_threads.get())

    def _run_lane(self, item: Item | None) -> None:
        thread = threading.get_ident()
        while item and not item[2].is_async:
            self._context.copy().run(self._run_sync, item, thread)
            item = self._next()
        if item:
            self._loop.call_soon_threadsafe(self._start, item)

    def _run_sync(self, item: Item, thread: int) -> None:
        key, run = item[:2], item[3]
        if not self._begin(item):
            return
        try:
            try:
                self._runners[key] = thread
                result = run.run()
            finally:
                if not self._runners.pop(key, None):
                    self._await_interruption()
        except BaseException as error:
            self._fail(item, error, isinstance(error, Interrupted))
        else:
            self._finish(item, result)

    def _await_interruption(self) -> None:
        """Let an exception that is on its way land here, and not in the thread's next job."""
        with self._lock:
            sleep(0)

    async def _run_async(self, item: Item) -> None:
        key, run = item[:2], item[3]
        if self._begin(item):
            try:
                result = await run.arun()
            except BaseException as error:
                self._fail(item, error, not self._runners.pop(key, None))
            else:
                self._runners.pop(key, None)
                self._finish(item, result)
        if following := self._next():
            self._start(following)

    def _begin(self, item: Item) -> bool:
        slot, start_by, task, run = item
        board = self._board
        board.started[slot] = monotonic()
        board.timeouts[slot] = task.timeout or self._timeout
        board.states[slot] = RUNNING
        if monotonic() > start_by:
            self._runners.pop((slot, start_by), None)
            board.states[slot] = DECLINED
            self.withdraw()  # Those behind it must not pass it.
            return False
        if self._is_verbose:
            log.debug("Started", extra={"job": run.job.id, "task": task.name})
        return True

    def _finish(self, item: Item, result: bytes | None) -> None:
        slot = item[0]
        started = self._board.started[slot]
        if result is None:
            self._mark_done(slot)
        else:
            self._send(channel.Result(slot, result))
        if self._is_verbose:
            log.debug("Finished in %.3f s", monotonic() - started)

    def _fail(self, item: Item, error: BaseException, was_interrupted: bool) -> None:
        slot, _, task, run = item
        if (delay := retry_delay(error)) is not None:
            self._send(channel.Later(slot, delay))
            return
        timeout = self._board.timeouts[slot]
        if was_interrupted and monotonic() - self._board.started[slot] >= timeout:
            error = TaskTimeoutError(failures.overran(timeout)).with_traceback(error.__traceback__)
            was_interrupted = False
        if not was_interrupted:
            run.note_failure(error)
        self._send(failures.describe(slot, task.name, error, run.is_hopeless))

    def _mark_done(self, slot: int) -> None:
        self._board.states[slot] = DONE
        if (now := monotonic()) >= self._quiet_until:
            self._quiet_until = now + channel.RING_INTERVAL
            self._send(channel.Ring())

    def _note(self, id: int, text: str) -> None:
        self._send(channel.Progress(id, text))
