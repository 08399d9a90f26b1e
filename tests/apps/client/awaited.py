"""Lets one suite call both clients."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

one_loop = pytest.mark.parametrize("connect", ["sync", "uvloop"], indirect=True)
"""For slow tests of what does not depend on the loop."""


@contextmanager
def loop_in_thread(new_loop):
    loop, complaints = new_loop(), []
    loop.set_exception_handler(lambda _, context: complaints.append(context))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert not complaints


class Awaited:
    def __init__(self, loop, client):
        self._loop, self._client = loop, client

    def __getattr__(self, name):
        def call(*args, **options):
            coroutine = getattr(self._client, name)(*args, **options)
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

        return call

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
