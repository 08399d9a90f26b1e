"""The messages between the supervisor and a process."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pyctl.core.models import Job
from pyctl.worker.settings import Settings

LENGTH_BYTES = 4
# A process rings at most this often, so the supervisor looks once more a little after each ring.
RING_INTERVAL = 0.001


class Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Start(Message):
    settings: Settings
    worker: str


class Work(Message):
    start_by: float
    slots: list[int]
    jobs: list[Job]


class Interrupt(Message):
    """Slots are used again, so `start_by` tells which job is meant. A repeat does nothing."""

    slot: int
    start_by: float


class Withdraw(Message):
    """Decline every job that has not started."""


class Ready(Message):
    """The app is loaded."""


class Ring(Message):
    """The board has news."""


class Progress(Message):
    id: int
    text: str


class Result(Message):
    slot: int
    value: bytes


class Later(Message):
    slot: int
    delay: float


class Failure(Message):
    slot: int
    task: str | None
    exception: bytes
    error: bytes
    backtrace: bytes | None = None
    final: bool = False


Downward = Start | Work | Interrupt | Withdraw
Upward = Ready | Ring | Progress | Result | Later | Failure

_encode = msgspec.msgpack.Encoder().encode


def frame(message: Message) -> bytes:
    data = _encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


class Reader:
    """Cuts a stream into messages of one direction."""

    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            message = self._decode(buffer[LENGTH_BYTES:end])
            del buffer[:end]
            yield message
