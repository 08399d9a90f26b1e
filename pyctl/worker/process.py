"""The supervisor's side of one process: what it holds, and what has become of that."""

import asyncio
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

import msgspec

from pyctl.cluster.process import tie_to_this_process
from pyctl.core.models import Job
from pyctl.worker import channel
from pyctl.worker.board import DECLINED, DONE, FREE, RUNNING, WAITING, Board
from pyctl.worker.ledger import Ledger
from pyctl.worker.settings import Settings

# A process may queue as many jobs as it has finished in this long, counting only quicker ones.
HORIZON = 0.02
MAX_PREFETCH = 2000
# How long a job may wait to start before it goes back: in the queue, and for a lane that is free.
QUEUE_PATIENCE = 0.1
LANE_PATIENCE = 0.5
SLOWEST_COPY = 10e6  # bytes a second
# Far longer than a write to the board can take to reach another core.
RECALL_MARGIN = 0.005
LAST_WORDS_SECONDS = 0.1
EXIT_SECONDS = 5.0
# An empty socket takes this much in one write.
EXPRESS_BYTES = 2048


class Holding(msgspec.Struct, gc=False):
    """A job that a process has been handed."""

    job: Job
    handed_at: float
    start_by: float
    touched_at: float
    is_touching: bool = False
    is_lost: bool = False
    """It was cancelled, or its lease has lapsed."""
    interrupted_at: float | None = None
    is_overdue: bool = False


class Process(asyncio.Protocol):
    def __init__(self, settings: Settings, ledger: Ledger, on_change: Callable[[], None]) -> None:
        self.pid = 0
        self.held: dict[int, Holding] = {}
        self.progress: dict[int, str] = {}
        self.is_ready = False
        self.was_killed = False
        self.is_draining = False
        """It is to be killed once its sound jobs have ended."""
        self.is_isolated = False
        """It is set aside for a suspect."""
        self.load_seconds: float | None = None
        self._settings = settings
        self._ledger = ledger
        self._on_change = on_change
        self._free = list(reversed(range(settings.concurrency + MAX_PREFETCH)))
        self._recalled: set[int] = set()
        """Slots whose jobs have gone back, but which the process has yet to decline."""
        self._finishes: deque[tuple[float, int]] = deque()
        self._recent = 0
        self._reader = channel.Reader(channel.Upward)
        self._second_look: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self.ready_or_gone = asyncio.Event()
        self._hung_up = asyncio.Event()

    async def start(self, worker: str) -> None:
        self._born = monotonic()
        ours, theirs = socket.socketpair()
        self._express, their_express = socket.socketpair()
        self._express.setblocking(False)
        board_fd = Board.create(len(self._free))
        try:
            self.board = Board(board_fd)
            fds = theirs.fileno(), their_express.fileno(), board_fd
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "pyctl.worker.child", *map(str, fds)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=fds,
                start_new_session=True,
                preexec_fn=tie_to_this_process(),
            )
        finally:
            theirs.close()
            their_express.close()
            os.close(board_fd)
        self.pid, self._fd = self._process.pid, ours.fileno()
        self._transport, _ = await self._loop.create_unix_connection(lambda: self, sock=ours)
        self.send(channel.Start(self._settings, worker))

    def send(self, message: channel.Message) -> None:
        if self._transport.is_closing():
            return
        data = channel.frame(message)
        # The transport would not write before the end of this turn of the loop.
        if not self._transport.get_write_buffer_size():
            with suppress(OSError):
                data = data[os.write(self._fd, data) :]
        if data:
            self._transport.write(data)

    def dismiss(self) -> None:
        """Let an idle process exit in its own way."""
        self.is_ready = False
        if not self._transport.is_closing():
            self._transport.write_eof()
        self._loop.call_later(EXIT_SECONDS, self._kill_if_alive)

    def kill(self) -> None:
        """End the process, and those that its tasks have started."""
        self.is_ready, self.was_killed = False, True
        self._kill_if_alive()

    def _kill_if_alive(self) -> None:
        if self._process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    async def wait(self) -> int:
        """Return the exit status, once all that the process reported has been acted on."""
        status = await self._process.wait()
        self.is_ready = False
        if status or self.held:
            self._kill_group()
        # A process that a task has forked may keep the channel open.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hung_up.wait(), LAST_WORDS_SECONDS)
        self._transport.abort()
        self._express.close()
        self.sweep()
        self.ready_or_gone.set()
        return status

    @property
    def takes_jobs(self) -> bool:
        return self.is_ready and not (self._recalled or self.is_draining or self.is_isolated)

    @property
    def free_lanes(self) -> int:
        return max(0, self._settings.concurrency - len(self.held))

    def room(self, now: float) -> int:
        """How many more jobs it could start within about HORIZON."""
        while self._finishes and self._finishes[0][0] < now - HORIZON:
            self._recent -= self._finishes.popleft()[1]
        return max(0, self._settings.concurrency + min(self._recent, MAX_PREFETCH) - len(self.held))

    def hand(self, jobs: Sequence[Job]) -> None:
        lanes = self.free_lanes
        if lanes:
            self.send(self._assign(jobs[:lanes], LANE_PATIENCE))
        if len(jobs) > lanes:
            self.send(self._assign(jobs[lanes:], QUEUE_PATIENCE))

    def hand_express(self, job: Job) -> None:
        """Give an idle process one small job on a socket that a thread reads, saving a wake-up."""
        work = self._assign([job], LANE_PATIENCE)
        with suppress(OSError):  # The process is dead, and its end will return the job.
            self._express.send(channel.frame(work))

    def _assign(self, jobs: Sequence[Job], patience: float) -> channel.Work:
        now, states, held = monotonic(), self.board.states, self.held
        # A reply is small unless its one body is large.
        start_by = now + patience + len(jobs[0].body) / SLOWEST_COPY
        slots = self._free[-len(jobs) :]
        del self._free[-len(jobs) :]
        for slot, job in zip(slots, jobs, strict=True):
            states[slot] = WAITING
            held[slot] = Holding(job, now, start_by, now)
        return channel.Work(start_by, slots, list(jobs))

    def running(self) -> dict[int, Holding]:
        return {slot: self.held[slot] for slot in self.board.slots_in(RUNNING) if slot in self.held}

    def recall_late(self, now: float) -> None:
        """Give back the jobs that did not start in time. `now` is from before this call."""
        waiting = [slot for slot in self.board.slots_in(WAITING) if slot in self.held]
        late = [slot for slot in waiting if self.held[slot].start_by + RECALL_MARGIN < now]
        self._recalled.update(late)
        self._ledger.unreserve([self.held.pop(slot).job for slot in late])

    def sweep(self) -> None:
        """Settle the jobs that the board shows as ended."""
        done, declined = self.board.slots_in(DONE), self.board.slots_in(DECLINED)
        if done:
            self._count_quick(done)
            self._ledger.ack([holding.job for holding in self._vacate(done)])
        if declined:
            self._ledger.unreserve([holding.job for holding in self._vacate(declined)])

    def _count_quick(self, slots: Sequence[int]) -> None:
        now, started = monotonic(), self.board.started
        since = now - HORIZON
        quick = sum([started[slot] > since for slot in slots])
        self._finishes.append((now, quick))
        self._recent += quick

    def _vacate(self, slots: Sequence[int]) -> list[Holding]:
        states, pop = self.board.states, self.held.pop
        for slot in slots:
            states[slot] = FREE
        self._free += slots
        self._recalled.difference_update(slots if self._recalled else ())
        self._on_change()
        return [holding for slot in slots if (holding := pop(slot, None))]

    def data_received(self, data: bytes) -> None:
        for message in self._reader.feed(data):
            match message:
                case channel.Ring():
                    self._answer_ring()
                case channel.Progress(id, text):
                    self.progress[id] = text
                case channel.Ready():
                    self.is_ready = not self.was_killed
                    self.load_seconds = monotonic() - self._born
                    self.ready_or_gone.set()
                    self._on_change()
                case _:
                    self._settle(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_ready = False
        self._hung_up.set()
        self._loop.call_later(EXIT_SECONDS, self._kill_if_alive)

    def _answer_ring(self) -> None:
        self.sweep()
        if self._second_look:
            self._second_look.cancel()
        self._second_look = self._loop.call_later(2 * channel.RING_INTERVAL, self.sweep)

    def _settle(self, outcome: channel.Result | channel.Later | channel.Failure) -> None:
        if isinstance(outcome, channel.Result):
            self._count_quick([outcome.slot])
        for holding in self._vacate([outcome.slot]):
            match outcome:
                case channel.Result():
                    self._ledger.finish(holding.job, outcome.value)
                case channel.Later():
                    self._ledger.retry_later(holding.job, outcome.delay)
                case channel.Failure() if not holding.is_lost:
                    self._ledger.fail(holding.job, outcome)
