"""Confirms that a put would survive a failover.

The replicas are counted by a command sent right behind the put, in the same packet. So the count
is never stale, and a server without replicas costs no second round trip.
"""

from collections.abc import Callable
from contextlib import suppress

from pyctl.core import sentinel
from pyctl.core.census import QUESTIONS, Census, read_census
from pyctl.core.codec import pack
from pyctl.core.errors import AccessError, Error, ReplyError, is_forbidden
from pyctl.core.router import CLUSTER_SLOTS, Router
from pyctl.core.steps import Exchange, LinkError, Wire
from pyctl.core.topology import from_cluster_slots, parse_endpoint, slot_of
from pyctl.core.url import Address

WAIT_MILLISECONDS = 200
OTHER_WITNESSES = 2


class UnconfirmedError(Error):
    """The put was stored, but a failover could lose it."""


class Confirmer:
    def __init__(self, router: Router, clock: Callable[[], float]) -> None:
        self.questions: dict[Address, bytes] = {}
        """For each prepared server, the command to send behind a put."""
        self._router = router
        self._clock = clock

    def prepare(self, address: Address) -> Wire[bytes]:
        """Find out, before anything is stored, whether this user can confirm a put."""
        for question in QUESTIONS:
            answer, waited = yield Exchange(address, question + pack("WAIT", 0, 1), 2)
            if is_forbidden(answer):
                continue
            if isinstance(answer, ReplyError):
                raise answer
            census = read_census(answer)
            if census and census.replicas and is_forbidden(waited):
                break
            self.questions[address] = question
            return question
        raise AccessError(
            f"NOPERM Nothing was put, because confirming a put needs ROLE and WAIT on {address}: "
            "grant +role +wait, or turn confirmation off."
        )

    def is_alone(self, address: Address, answer: object) -> bool:
        """The quick way out of `confirm`: a primary that has no replica, and has lost none."""
        return (
            type(answer) is list
            and answer[0] == b"master"
            and not answer[2]
            and not self._router.replica_counts.get(address)
        )

    def confirm(self, address: Address, tube: str, answer: object, deadline: float) -> Wire[None]:
        """Return once the put just sent is safe. `answer` is the reply to the question."""
        census = self._read(address, answer)
        counts = self._router.replica_counts
        expected = counts[address] = max(len(census.replicas), counts.get(address, 0))
        if census.replicas:
            census = yield from self._wait(address, census, deadline)
        if len(census.replicas) < expected:
            # A replica also leaves by being promoted, and the old primary is the last to know.
            if not (yield from self._is_still_primary(address, tube)):
                raise UnconfirmedError(f"{address} may have been replaced as primary.")
            counts[address] = len(census.replicas)

    def _read(self, address: Address, answer: object) -> Census:
        if census := read_census(answer):
            return census
        self.questions.pop(address, None)
        reason = answer if isinstance(answer, ReplyError) else "it is no longer a primary"
        raise UnconfirmedError(f"{address} did not confirm the put: {reason}.")

    def _wait(self, address: Address, census: Census, deadline: float) -> Wire[Census]:
        """Wait in short turns, and count again after each, because replicas come and go."""
        written = census.offset
        exempt: set[Address] | None = None
        while True:
            wanted = len(census.replicas)
            payload = pack("WAIT", wanted, WAIT_MILLISECONDS)
            payload += self.questions.get(address, QUESTIONS[0])
            acknowledged, answer = yield Exchange(
                address, payload, 2, WAIT_MILLISECONDS / 1000, same_connection=True
            )
            refusal = acknowledged if isinstance(acknowledged, ReplyError) else None
            census = self._read(address, refusal or answer)
            if acknowledged >= max(wanted, len(census.replicas)):
                return census
            # Without a port it is a tool that follows the stream, not a server.
            behind = {who for who, offset in census.replicas if offset < written and who.port}
            if behind and exempt is None:
                exempt = yield from self._never_promoted(address)
            behind -= exempt or set()
            if not behind:
                return census
            if self._clock() >= deadline:
                names = ", ".join(map(str, sorted(behind)))
                raise UnconfirmedError(f"{address} has the put, but its replica {names} does not.")

    def _never_promoted(self, primary: Address) -> Wire[set[Address]]:
        url = self._router.url
        if url.service:
            with suppress(LinkError):
                asked = self._router.by_health(url.seeds)[0]
                return (yield from sentinel.ask_never_promoted(asked, url.service))
        elif self._router.topology.is_cluster:
            (table,) = yield Exchange(primary, pack("CLUSTER", "NODES"), same_connection=True)
            rows = map(str.split, table.decode().splitlines()) if isinstance(table, bytes) else ()
            endpoints = [row[1].partition("@")[0] for row in rows if "nofailover" in row[2]]
            return {parse_endpoint(endpoint, primary) for endpoint in endpoints}
        return set()

    def _is_still_primary(self, address: Address, tube: str) -> Wire[bool]:
        url, topology = self._router.url, self._router.topology
        if url.service and address == topology.home:
            named = set()
            for seed in url.seeds:
                with suppress(LinkError):
                    named.add((yield from sentinel.ask_primary(seed, url.service)).primary)
            return named == {address}
        if url.service:
            return address in topology.primaries
        if not topology.is_cluster:
            return True
        others = self._router.by_health(p for p in topology.primaries if p != address)
        for witness in [*topology.replicas.get(address, ()), *others[:OTHER_WITNESSES]]:
            with suppress(LinkError):
                (slots,) = yield Exchange(witness, CLUSTER_SLOTS)
                if isinstance(slots, list):
                    owner = from_cluster_slots(witness, slots).owner(slot_of(tube))
                    if owner != address:
                        return False
        return True
