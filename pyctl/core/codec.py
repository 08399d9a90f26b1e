"""Python values to words of a command, and replies of either protocol to Python values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import hiredis

from pyctl.core.models import Job, Stats
from pyctl.spec.limits import MAX_BATCH

Word: TypeAlias = bytes | str | int
Body: TypeAlias = bytes | bytearray | memoryview | str

BATCH_BYTES = 1024 * 1024

_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_DURATIONS = {"ttr", "delay", "backoff", "pause"}
_USER_TEXTS = {"error", "backtrace", "exception", "unique", "worker", "failed-worker"}


def pack(*words: Word) -> bytes:
    return _pack_command(words)


def body_bytes(body: Body) -> bytes:
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    raise TypeError(f"A body is bytes or str, not {type(body).__name__}.")


def seconds(value: float) -> str:
    """Return a plain decimal, to the server's millisecond. What is not zero stays so."""
    if 0 < value < 0.001:
        return "0.001"
    return f"{value:.3f}".rstrip("0").rstrip(".")


def options(**values: Word | None) -> list[Word]:
    """Return each keyword that has a value, and its value."""
    return [word for key, value in values.items() if value is not None for word in (key, value)]


def durations(**values: float | None) -> list[Word]:
    return [w for key, value in values.items() if value is not None for w in (key, seconds(value))]


def batches(bodies: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """Split bodies, in order, into runs that one command can take without holding Redis up."""
    start = size = 0
    for index, body in enumerate(bodies):
        if index > start and (index - start == MAX_BATCH or size + len(body) > BATCH_BYTES):
            yield bodies[start:index]
            start, size = index, 0
        size += len(body)
    if bodies:
        yield bodies[start:]


def job(row: Sequence[Any]) -> Job:
    ttr = row[4] if isinstance(row[4], int) else float(row[4])
    return Job(row[0].decode(), row[1], row[2].decode(), row[3], ttr, row[5], row[6])


def pairs(reply: Any) -> list[tuple[str, Any]]:
    """Return the entries of a RESP3 map or a flat RESP2 array."""
    items = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return [(key.decode(), value) for key, value in items]


def stats(reply: Any) -> Stats:
    values = dict(pairs(reply))
    for key, value in values.items():
        if isinstance(value, bytes) and key not in _USER_TEXTS:
            text = value.decode(errors="backslashreplace")
            values[key] = float(text) if key in _DURATIONS else text
    return values
