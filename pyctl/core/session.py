"""Carries calls to their servers, through redirections and failures, until a deadline."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from pyctl.core import resend
from pyctl.core.calls import Call
from pyctl.core.codec import Word, pack, pack_words, seconds
from pyctl.core.confirm import Confirmer, UnconfirmedError
from pyctl.core.errors import (
    CommandError,
    ConnectionFailedError,
    Error,
    ModuleMissingError,
    ReplyError,
    ShardDownError,
    TryAgainError,
    is_unknown_command,
)
from pyctl.core.resend import ADDING
from pyctl.core.router import Router
from pyctl.core.steps import Exchange, Hangup, LinkError, Sleep, Wire
from pyctl.core.tokens import SpentTokens, new_token
from pyctl.core.topology import redirection
from pyctl.core.url import DEFAULT_DEADLINE, Address, Url
from pyctl.spec.limits import TOKEN_SECONDS
from pyctl.spec.name import ModuleName

# The last resend of a put must still find its token.
MAX_DEADLINE = TOKEN_SECONDS - 60
FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.25
# A longer wait is made of several, because only a reply shows that the server is still there.
LONGEST_BLOCK = 5.0
# Between questions to a server that answers at once when it is asked to wait.
POLL_SECONDS = 0.05
# A server that asks other shards needs time to give up on one, and to name it.
OTHER_SHARDS_SECONDS = 3
LONGEST_PIPELINE = 1000

_ASKING = pack("ASKING")
_MAY_HAVE_RUN = ("SHARDDOWN", "UNBLOCKED")


class Session:
    """`carry` does everything. A driver may instead `locate`, `route`, `attempt` and `review`."""

    def __init__(
        self,
        url: Url,
        name: ModuleName,
        deadline: float = DEFAULT_DEADLINE,
        confirm: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not 0 < deadline <= MAX_DEADLINE:
            raise ValueError(f"The deadline must be above 0 and at most {MAX_DEADLINE} seconds.")
        self._clock = clock
        self._name = name
        self._prefix = name.command("")
        self._deadline = deadline
        self._router = Router(url, name, clock)
        self._confirmer = Confirmer(self._router, clock) if confirm else None
        # A server cannot confirm a put that it has forwarded to another.
        self._direct: tuple[Word, ...] = ("DIRECT",) if confirm else ()
        self._spent = SpentTokens()

    def carry(self, calls: Sequence[Call]) -> Wire[None]:
        """Give each call its final `outcome`."""
        while True:
            if self.begin(calls) or (yield from self.locate(calls)):
                if len(calls) == 1:
                    yield from self.attempt(self.route(calls[0]), calls)
                else:
                    yield from self._attempt_by_server(calls)
            unfinished, longest = [], 0.0
            for call in calls:
                if (pause := self.review(call)) is not None:
                    unfinished.append(call)
                    longest = max(longest, pause)
            if not unfinished:
                return
            calls = unfinished
            if longest:
                yield Sleep(longest)

    def _attempt_by_server(self, calls: Sequence[Call]) -> Wire[None]:
        by_server: dict[Address, list[Call]] = {}
        for call in calls:
            by_server.setdefault(self.route(call), []).append(call)
        for address, group in by_server.items():
            failure = None
            for start in range(0, len(group), LONGEST_PIPELINE):
                part = group[start : start + LONGEST_PIPELINE]
                if failure:
                    _fail(part, failure)
                    continue
                for call in part:
                    if not call.failures:  # The time spent on the calls before it is not its own.
                        call.deadline = max(call.deadline, self._clock() + self._deadline)
                yield from self.attempt(address, part)
                failure = part[-1].outcome if isinstance(part[-1].outcome, LinkError) else None

    def primaries(self) -> Wire[list[Address]]:
        """Ask afresh which servers own slots."""
        self._router.forget()
        yield from self._router.refresh(self._clock() + self._deadline)
        return self._router.topology.primaries or [self._router.topology.home]

    def begin(self, calls: Sequence[Call]) -> bool:
        """Start the clocks of new calls. Return whether they can be routed without `locate`."""
        now = self._clock()
        for call in calls:
            if not call.deadline:
                call.deadline = now + self._deadline
                if call.wait:
                    call.wait_until = now + call.wait
        return now < self._router.fresh_until

    def locate(self, calls: Sequence[Call]) -> Wire[bool]:
        """Bring the routes up to date. If that fails, so has this attempt at the calls."""
        if all(call.redirect for call in calls):
            return True
        try:
            yield from self._router.refresh(calls[0].deadline)
        except (LinkError, Error) as failure:
            for call in calls:
                call.address, call.outcome = None, failure
            return False
        return True

    def route(self, call: Call) -> Address:
        tubes = call.tubes
        address = call.redirect or call.node
        if address is None:
            if len(tubes) > 1:
                lead = self._router.lead(tubes)
                tubes = call.tubes = [lead, *(tube for tube in tubes if tube != lead)]
            address = self._router.owner(tubes[0] if tubes else None)
        call.address = address
        return address

    def replicated(self) -> set[Address]:
        """The servers on which a put waits for replicas."""
        counts = self._router.replica_counts.copy() if self._confirmer else {}
        return {address for address, count in counts.items() if count}

    def attempt(self, address: Address, calls: Sequence[Call]) -> Wire[None]:
        """Send calls in one write, confirm the puts among them, and note each `outcome`."""
        confirmer = self._confirmer
        puts = [call for call in calls if call.verb in ADDING] if confirmer else ()
        question = b""
        if confirmer and puts:
            try:
                question = confirmer.questions.get(address) or (
                    yield from confirmer.prepare(address)
                )
            except (LinkError, Error) as failure:
                _fail(puts, failure)
                calls, puts = [call for call in calls if call.verb not in ADDING], ()
                if not calls:
                    return
        try:
            exchange = self._exchange(address, calls, question)
        except (TypeError, ValueError):
            if calls := [call for call in calls if self._can_encode(address, call)]:
                yield from self.attempt(address, calls)
            return
        try:
            replies = yield exchange
        except (LinkError, Error) as failure:
            _fail(calls, failure, doubt=isinstance(failure, LinkError) and failure.sent)
            return
        if _note_replies(calls, replies):
            puts = [call for call in puts if not isinstance(call.outcome, Exception)]
            if any(isinstance(r, ReplyError) and r.code == "READONLY" for r in replies):
                _fail(puts, UnconfirmedError(f"{address} is no longer a primary."), doubt=True)
                yield Hangup(address)
                return
        if confirmer and puts and not confirmer.is_alone(address, replies[-1]):
            try:
                yield from confirmer.confirm(
                    address, puts[0].tubes[0], replies[-1], puts[0].deadline
                )
            except (LinkError, Error) as failure:
                _fail(puts, failure, doubt=True)

    def _can_encode(self, address: Address, call: Call) -> bool:
        try:
            self._exchange(address, (call,), b"")
        except (TypeError, ValueError) as error:
            call.outcome = CommandError(f"ERR an argument of {call.verb} cannot be sent: {error}")
            return False
        return True

    def _exchange(self, address: Address, calls: Sequence[Call], question: bytes) -> Exchange:
        commands, blocks_for = [], 0.0
        for call in calls:
            if call.asking:
                commands.append(_ASKING)
            if call.items and call.verb in ADDING:
                commands.append(self._encode_put(call))
            elif call.wait or call.patience or len(call.tubes) != 1:
                command, takes = self._encode_slow(call)
                commands.append(command)
                blocks_for += takes
            else:
                words = (self._prefix + call.verb, call.tubes[0], *call.args, *call.items)
                commands.append(pack_words(words))
        if question:
            commands.append(question)
        return Exchange(address, b"".join(commands), len(commands), blocks_for)

    def _encode_put(self, call: Call) -> bytes:
        verb, tube = call.verb, call.tubes[0]
        words = call.put_words or self._make_put_words(call)
        if verb == "MPUT":
            return pack_words((self._prefix + verb, tube, *words, "BODIES", *call.items))
        return pack_words((self._prefix + verb, tube, call.items[0], *words))

    def _make_put_words(self, call: Call) -> Sequence[Word]:
        words = (*call.args, *self._direct)
        if call.verb != "RESTORE":
            if not call.token:
                call.token, call.spends_token = new_token(), True
            words += ("TOKEN", call.token)
            if spent := self._spent.take(call.tubes[0]):
                words += ("FORGET", spent)
            call.has_guard = True
        call.put_words = words
        return words

    def _encode_slow(self, call: Call) -> tuple[bytes, float]:
        """Return the command, and how long the server may take over it."""
        words = (self._prefix + call.verb, *call.tubes[:1], *call.args, *call.items)
        now = self._clock()
        wait = min(max(0, call.wait_until - now), LONGEST_BLOCK) if call.may_block else 0
        if wait:
            words += ("TIMEOUT", seconds(wait))
            call.answer_due = now + wait
            if not call.failures:
                call.deadline = call.answer_due + self._deadline
        if len(call.tubes) > 1:
            words += ("WATCH", *call.tubes[1:])
        if len(call.tubes) != 1 and self._router.topology.ranges:
            wait += OTHER_SHARDS_SECONDS
        return pack_words(words), wait + call.patience

    def review(self, call: Call) -> float | None:
        """Return None if the call's `outcome` is final, and else the pause before it goes again."""
        if isinstance(call.outcome, Exception):
            return self._recover(call, call.outcome)
        if call.wait and not call.is_awaited(call.outcome):
            now = self._clock()
            if now < call.wait_until:
                call.failures, call.doubt, call.deadline = 0, None, now + self._deadline
                return min(POLL_SECONDS, max(0, call.answer_due - now))
        if call.doubt:
            resend.discount_echo(call)
        elif call.spends_token and call.token:
            # No other copy of the command can still arrive.
            self._spent.add(call.tubes[0], call.token)
        return None

    def _recover(self, call: Call, failure: Exception) -> float | None:
        call.redirect, call.asking = None, False
        if _is_passing(call, failure):
            self._learn(call, failure)
            left = call.deadline - self._clock()
            if left > 0 and resend.may_resend(call) and not call.node:
                pause = min(FIRST_PAUSE * 2 ** min(call.failures, 10), LONGEST_PAUSE, left)
                is_first_redirection = call.redirect and not call.failures
                call.failures += 1
                return 0 if is_first_redirection else pause * random.uniform(0.5, 1)
        call.outcome = self._final(call, failure)
        return None

    def _learn(self, call: Call, failure: Exception) -> None:
        code = failure.code if isinstance(failure, ReplyError) else None
        if call.address and code in ("MOVED", "ASK"):
            slot, call.redirect = redirection(call.address, str(failure))
            call.asking = code == "ASK"
            if code == "MOVED":
                self._router.note_moved(slot, call.redirect)
        elif call.address and not (code == "TRYAGAIN" and self._router.topology.is_cluster):
            self._router.note_failure(call.address)

    def _final(self, call: Call, failure: Exception) -> Exception:
        if resend.is_in_doubt(call):
            return resend.unknown(call, "" if failure is call.doubt else f"Then: {failure}")
        if isinstance(failure, LinkError):
            return ConnectionFailedError(str(failure))
        if is_unknown_command(failure):
            return ModuleMissingError(
                f"The server at {call.address} has no command {self._prefix}{call.verb}: start it "
                f"with --loadmodule {self._name.file}, or give the name of the module that it has."
            )
        # Several calls may have met one failure, and each caller adds its own traceback.
        return type(failure)(*failure.args)


def _note_replies(calls: Sequence[Call], replies: list[Any]) -> bool:
    """Return whether any call was refused."""
    index, refused = 0, False
    for call in calls:
        if call.redirect:
            index += call.asking
            call.redirect, call.asking = None, False
        reply = call.outcome = replies[index]
        index += 1
        if isinstance(reply, ReplyError):
            refused = True
            if reply.code in _MAY_HAVE_RUN:
                call.doubt = reply
    return refused


def _fail(calls: Sequence[Call], failure: Exception, doubt: bool = False) -> None:
    for call in calls:
        call.outcome = failure
        if doubt:
            call.doubt = failure


def _is_passing(call: Call, failure: Exception) -> bool:
    if isinstance(failure, ShardDownError) and not call.tubes:
        return failure.code == "CLUSTERDOWN"
    return isinstance(failure, LinkError | UnconfirmedError | TryAgainError | ShardDownError)
