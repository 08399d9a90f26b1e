"""What the clients saw during a fault run. Times are time.monotonic() in one process."""

import math
from dataclasses import dataclass, field

from pyctl import Job


@dataclass(kw_only=True)
class Event:
    """A call, recorded as it starts. Its effect, if any, lies between `start` and `end`."""

    start: float
    end: float = math.inf
    error: str | None = None


@dataclass
class Put(Event):
    """Bodies never repeat. `id` is set once the client has confirmed the put."""

    tube: str
    body: bytes
    id: int | None = None
    delay: float = 0


@dataclass
class Reserve(Event):
    tubes: tuple[str, ...]
    timeout: float
    jobs: list[Job] = field(default_factory=list)


@dataclass
class Use(Event):
    """ack, touch, release or fail. `accepted` is None if the outcome is unknown."""

    verb: str
    job: Job
    accepted: bool | None = None


@dataclass
class Fault(Event):
    """Lasts until the cluster is whole again. `tubes` are those that it could disturb."""

    kind: str
    tubes: frozenset[str] = frozenset()
    failover: bool = False
