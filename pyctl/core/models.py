"""What the client returns."""

from typing import NamedTuple, TypeAlias

Stats: TypeAlias = dict[str, int | float | str | bytes | None]


class Job(NamedTuple):
    """A reserved job."""

    tube: str
    id: int
    lease: str
    body: bytes
    ttr: float
    reserves: int
    attempt: int


class Claim(NamedTuple):
    """Enough of a `Job` to finish it, for a process that did not reserve it."""

    tube: str
    id: int
    lease: str


Held: TypeAlias = Job | Claim


class Peeked(NamedTuple):
    id: int
    body: bytes


class UniquePut(NamedTuple):
    """`created` is false if `id` is an earlier job with the same key."""

    id: int
    created: bool
