"""Splits a stream into lists of modest size."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pyctl.core.codec import BATCH_BYTES

T = TypeVar("T")


def chunks(
    items: Iterable[T],
    size_of: Callable[[T], int],
    most_bytes: int = BATCH_BYTES,
    most_items: int = sys.maxsize,
) -> Iterator[list[T]]:
    """Yield the items in order. One that is over `most_bytes` comes alone."""
    chunk: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if chunk and (total + size > most_bytes or len(chunk) == most_items):
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += size
    if chunk:
        yield chunk
