"""Ranges of hash slots."""

from collections.abc import Iterable
from typing import NamedTuple

from pyctl.spec.limits import SLOTS


class SlotRange(NamedTuple):
    first: int
    last: int

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"

    def holds(self, slot: int) -> bool:
        return self.first <= slot <= self.last


def equal_shares(count: int) -> list[SlotRange]:
    """Divide all slots among `count` shards."""
    return [SlotRange(n * SLOTS // count, (n + 1) * SLOTS // count - 1) for n in range(count)]


def merged(ranges: Iterable[SlotRange]) -> tuple[SlotRange, ...]:
    """Sort the ranges and join those that touch, so that equal sets of slots compare equal."""
    result: list[SlotRange] = []
    for item in sorted(ranges):
        if result and item.first <= result[-1].last + 1:
            result[-1] = SlotRange(result[-1].first, max(result[-1].last, item.last))
        else:
            result.append(item)
    return tuple(result)


def unassigned(ranges: Iterable[SlotRange]) -> list[SlotRange]:
    """Return the slots that are in none of the ranges."""
    gaps, start = [], 0
    for first, last in [*merged(ranges), (SLOTS, SLOTS)]:
        if first > start:
            gaps.append(SlotRange(start, first - 1))
        start = last + 1
    return gaps


def describe(ranges: Iterable[SlotRange]) -> str:
    return ",".join(map(str, ranges))
