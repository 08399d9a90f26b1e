"""Tokens of finished puts. The next put frees one, so that they do not pile up in Redis."""

from contextlib import suppress

from pyctl.core.codec import Word

MOST_TUBES = 10_000


class SpentTokens:
    """Each step is a single list or dict operation, so threads may share it without a lock."""

    def __init__(self) -> None:
        self._by_tube: dict[str, list[str]] = {}

    def add(self, tube: str, token: str) -> None:
        if len(self._by_tube) > MOST_TUBES:
            self._by_tube = {}
        self._by_tube.setdefault(tube, []).append(token)

    def take_option(self, tube: str) -> list[Word]:
        """The words that free one spent token of this tube, if it has one."""
        with suppress(LookupError):
            return ["FORGET", self._by_tube[tube].pop()]
        return []
