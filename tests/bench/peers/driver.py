"""What the Python drivers share. `with_bullmq.js` does the same in JavaScript.

A driver's task passes its one argument to `started`. Its program calls `produce` or
`produce_async` with a function that puts one argument and one that puts a list of them.
"""

import asyncio
import json
import os
import sys
import time
from itertools import count
from pathlib import Path

PORT = int(os.environ["BENCH_PORT"])
URL = f"redis://127.0.0.1:{PORT}"
JOBS = int(os.environ["BENCH_JOBS"])
OUT = Path(os.environ["BENCH_OUT"])

SIZE = 100
ARGUMENT = "x" * SIZE
WARM_UP = "warm".ljust(SIZE)
CHUNK = 1000
PROBE_GAP = 0.005
PATIENCE = 60

_numbers = count(1)
_first = None
_delays = []


def started(argument):
    """Count a job, and report after the last."""
    global _first
    if argument != ARGUMENT:
        if argument == WARM_UP:
            (OUT / "warm").touch()
            return
        _delays.append((time.monotonic_ns() - int(argument)) / 1e9)
    number = next(_numbers)
    if number == 1:
        _first = time.monotonic()
    elif number == JOBS:
        report = {"seconds": time.monotonic() - _first, "delays": _delays}
        (OUT / "draft").write_text(json.dumps(report))
        (OUT / "draft").rename(OUT / "report")


def _arguments(mode):
    """Yield what to put: an argument, or a list. At the end, print how long that took."""
    yield WARM_UP if mode == "probe" else None
    start = time.perf_counter()
    if mode == "put":
        yield from [ARGUMENT] * JOBS
    elif mode == "bulk":
        for done in range(0, JOBS, CHUNK):
            yield [ARGUMENT] * min(CHUNK, JOBS - done)
    else:
        while not (OUT / "warm").exists():
            assert time.perf_counter() < start + PATIENCE, "the worker did not start"
            time.sleep(PROBE_GAP)
        for _ in range(JOBS):
            time.sleep(PROBE_GAP)
            yield str(time.monotonic_ns()).ljust(SIZE)
    print(time.perf_counter() - start)


def produce(put, put_many=None, connect=lambda: None):
    """Without `put_many`, the queue has no bulk put. `connect` runs before the clock starts."""
    for argument in _arguments(sys.argv[1]):
        if type(argument) is str:
            put(argument)
        elif argument is None:
            connect()
        elif put_many:
            put_many(argument)
        else:
            for each in argument:
                put(each)


async def produce_async(put, put_many=None, connect=lambda: asyncio.sleep(0)):
    """Without `put_many`, a bulk put is that many concurrent ones."""
    for argument in _arguments(sys.argv[1]):
        if type(argument) is str:
            await put(argument)
        elif argument is None:
            await connect()
        elif put_many:
            await put_many(argument)
        else:
            await asyncio.gather(*map(put, argument))
