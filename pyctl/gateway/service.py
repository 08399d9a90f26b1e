"""What the connections of one gateway share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from pyctl import plans
from pyctl.core.errors import Error, NoLeaseError
from pyctl.core.models import Claim
from pyctl.gateway.actions import Actions
from pyctl.gateway.backend import Backend, Batcher
from pyctl.gateway.parser import Terms
from pyctl.gateway.presence import Presence
from pyctl.gateway.reserving import Reserver
from pyctl.gateway.statistics import Statistics, Status

Answer: TypeAlias = Callable[[bytes], None]

RELEASES_AT_ONCE = 200


class Service:
    def __init__(self, backend: Backend, max_body: int) -> None:
        self.backend = backend
        self.status = Status(max_body)
        self.presence = Presence(backend)
        self.actions = Actions(backend.worker, backend.warn)
        self.reserver = Reserver(backend, self.presence.waiting)
        self.statistics = Statistics(backend, self.presence, self.actions.directory)
        self.put = Batcher(backend, self._put).add
        self.finish = Batcher(backend, self._finish).add

    async def _put(self, key: tuple[str, Terms], batch: list[tuple[Answer, list[bytes]]]) -> None:
        bodies = [body for _, part in batch for body in part]
        _deal(await self.backend.client.run(self.actions.put(*key, bodies)), batch)

    async def _finish(self, _tube: str, batch: list[tuple[Answer, list[Claim]]]) -> None:
        claims = [claim for _, part in batch for claim in part]
        ids = [claim.id for claim in claims]
        try:
            answers = await self.backend.client.run(self.actions.delete(ids, claims))
        except Error as error:
            answers = [self.actions.word_for(error)] * len(claims)
        _deal(answers, batch)

    async def abandon(self, claims: Sequence[Claim]) -> None:
        """Make the jobs of a closed connection ready."""
        for start in range(0, len(claims), RELEASES_AT_ONCE):
            part = claims[start : start + RELEASES_AT_ONCE]
            releases = [plans.release(claim, quiet=True) for claim in part]
            for outcome in await self.backend.client.pipeline(releases):
                if outcome and not isinstance(outcome, NoLeaseError):
                    self.backend.warn(str(outcome))


def _deal(answers: list[bytes], batch: Sequence[tuple[Answer, Sequence[object]]]) -> None:
    start = 0
    for answer, part in batch:
        answer(b"".join(answers[start : start + len(part)]))
        start += len(part)
