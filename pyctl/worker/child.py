"""A process that runs tasks: `python -m pyctl.worker.child CHANNEL_FD EXPRESS_FD BOARD_FD`."""

import asyncio
import gc
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Coroutine
from typing import Any

import uvloop

from pyctl.tasks.app import App
from pyctl.worker import channel, logs
from pyctl.worker.board import Board
from pyctl.worker.lanes import Lanes
from pyctl.worker.settings import Settings, load_app

READ_BYTES = 64 * 1024
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Line:
    """This end of the channel. Any thread may send, and has sent by the time that it returns."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self._reader = channel.Reader(channel.Downward)
        self._lock = threading.Lock()

    def send(self, message: channel.Message) -> None:
        data = channel.frame(message)
        with self._lock:
            self.socket.sendall(data)

    def receive(self) -> list[channel.Downward] | None:
        """Return the messages that one read completes, or None at the end."""
        data = self.socket.recv(READ_BYTES)
        return list(self._reader.feed(data)) if data else None


async def serve(app: App, settings: Settings, board: Board, line: Line, express: Line) -> None:
    lanes = Lanes(app, settings, board, line.send)
    loop, closed = asyncio.get_running_loop(), asyncio.Event()

    def read() -> None:
        messages = line.receive()
        if messages is None:
            loop.remove_reader(line.socket.fileno())
            closed.set()
        for message in messages or ():
            match message:
                case channel.Work():
                    lanes.add(message)
                case channel.Interrupt(slot, start_by):
                    lanes.interrupt(slot, start_by)
                case channel.Withdraw():
                    lanes.withdraw()

    def read_express() -> None:
        while (messages := express.receive()) is not None:
            for message in messages:
                assert isinstance(message, channel.Work)
                lanes.add_and_run(message)

    threading.Thread(target=read_express, name="pyctl-0", daemon=True).start()
    loop.add_reader(line.socket.fileno(), read)
    line.socket.setblocking(True)
    line.send(channel.Ready())
    await closed.wait()


def _leave_stopping_to_the_supervisor() -> None:
    """A service manager may signal every process. Those that tasks start must still obey."""

    def restore() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore)


def _run_or_die(serving: Coroutine[Any, Any, None]) -> None:
    """SystemExit in a task's own asyncio task stops the loop. An orderly exit would then cancel
    the other jobs, and so fail them; after a death they are not charged."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        try:
            runner.run(serving)
        except BaseException:
            try:
                logs.log.exception("The event loop was stopped")
            finally:
                os._exit(1)


def main(channel_fd: int, express_fd: int, board_fd: int) -> None:
    _leave_stopping_to_the_supervisor()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    line, express, board = Line(channel_fd), Line(express_fd), Board(board_fd)
    os.close(board_fd)
    while (messages := line.receive()) == []:
        pass
    if messages and isinstance(start := messages[0], channel.Start):
        app = load_app(start.settings)
        logs.set_up(start.settings, start.worker)
        gc.freeze()
        _run_or_die(serve(app, start.settings, board, line, express))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
