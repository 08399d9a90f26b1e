"""Reads that may take long. They go on in a thread, while pages show how far they have come."""

import math
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from threading import Event, Lock, Thread
from typing import Any, Generic, TypeVar

from pyctl.admin import Page

T = TypeVar("T")

PATIENCE = 0.12
"""How long a page waits for a search."""
REST = 10
"""A slow search is repeated only after this many times as long as it took."""
ABANDONED_SECONDS = 15
OLD_SECONDS = 5
MOST_RUNNING, MOST_KEPT = 8, 64


@dataclass(frozen=True)
class Found(Generic[T]):
    """Until `is_whole`, `page` has what was found so far."""

    page: Page[T]
    is_whole: bool
    at: float = 0
    """When a whole search ended, in Unix seconds."""

    @property
    def old_at_ms(self) -> int | None:
        """That time, if it is long enough ago for the reader to be told."""
        return (
            int(self.at * 1000) if self.is_whole and time.time() - self.at > OLD_SECONDS else None
        )


class Search(Generic[T]):
    def __init__(self, steps: Iterator[Page[T]], earlier: Found[T] | None) -> None:
        self.found = earlier or Found(Page[T]([], None), False)
        self.error: Exception | None = None
        self.ended = Event()
        self.is_seen = False
        self.began = self.asked = self.fresh_until = time.monotonic()
        Thread(target=self._run, args=(steps,), name="pyctl-search", daemon=True).start()

    def _run(self, steps: Iterator[Page[T]]) -> None:
        try:
            page = Page[T]([], None)
            for page in steps:
                if time.monotonic() - self.asked > ABANDONED_SECONDS:
                    return
                if not self.found.is_whole:
                    self.found = Found(page, False)
            took = time.monotonic() - self.began
            self.found = Found(page, True, time.time())
            if took > PATIENCE:
                self.fresh_until = time.monotonic() + REST * took
        except Exception as error:
            self.error = error
        finally:
            self.ended.set()

    def result(self) -> Found[T]:
        """Wait a moment if it has only just begun, and return what is known."""
        self.is_seen = self.ended.wait(max(self.began + PATIENCE - time.monotonic(), 0))
        if self.error:
            raise self.error
        return self.found

    def abandon(self) -> None:
        self.asked = -math.inf


class Searches:
    def __init__(self) -> None:
        self._searches: dict[Hashable, Search[Any]] = {}
        self._lock = Lock()

    def begin(self, key: Hashable, steps: Iterator[Page[T]]) -> Search[T]:
        """Start a search, or join one with that key. `steps` yields all it has found so far."""
        with self._lock:
            search = self._searches[key] = self._current(key, steps)
            search.asked = time.monotonic()
        return search

    def forget(self) -> None:
        """After a change, no result from before it may be shown."""
        with self._lock:
            for search in self._searches.values():
                search.abandon()
            self._searches.clear()

    def _current(self, key: Hashable, steps: Iterator[Page[Any]]) -> Search[Any]:
        now, earlier = time.monotonic(), None
        if (search := self._searches.pop(key, None)) and now - search.asked < ABANDONED_SECONDS:
            if not search.is_seen or now < search.fresh_until:
                return search
            earlier = None if search.error else search.found
        self._make_room()
        return Search(steps, earlier)

    def _make_room(self) -> None:
        running = [key for key, search in self._searches.items() if not search.ended.is_set()]
        if len(running) >= MOST_RUNNING:
            self._searches.pop(running[0]).abandon()
        if len(self._searches) >= MOST_KEPT:
            self._searches.pop(next(iter(self._searches))).abandon()
