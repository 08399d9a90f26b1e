"""Carries one command to its server, through redirections and failures, until a deadline."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyctl.core.codec import Word, pack, seconds
from pyctl.core.confirm import Confirmer, UnconfirmedError
from pyctl.core.errors import (
    ConnectionFailedError,
    Error,
    ModuleMissingError,
    ReplyError,
    ShardDownError,
    TryAgainError,
    UnknownOutcomeError,
    is_unknown_command,
)
from pyctl.core.router import Router
from pyctl.core.steps import Exchange, Hangup, LinkError, Plan, Sleep
from pyctl.core.topology import redirection
from pyctl.core.url import DEFAULT_DEADLINE, Address, Url
from pyctl.spec.commands import COMMANDS, REPEAT_IS_ZERO, Access
from pyctl.spec.limits import TOKEN_SECONDS
from pyctl.spec.name import ModuleName

# The last resend of a put must still find its token.
MAX_DEADLINE = TOKEN_SECONDS - 60
FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.25
# A server that asks other shards needs time to give up on one, and to name it.
OTHER_SHARDS_SECONDS = 3

_ASKING = pack("ASKING")
_TABLE = {command.name: command for command in COMMANDS}
_NEVER_RESENT = {name for name, row in _TABLE.items() if not row.retry.startswith("Safe")}
_REPEAT_IS_ZERO = {name for name, row in _TABLE.items() if row.retry == REPEAT_IS_ZERO}
_PUTS = {name for name, row in _TABLE.items() if row.access is Access.ADD}
# A lost RESERVE undoes itself when its leases lapse.
_LASTING = {name for name, row in _TABLE.items() if row.writes} - {"RESERVE"}
_MAY_HAVE_RUN = ("SHARDDOWN", "UNBLOCKED")


@dataclass(slots=True)
class _Call:
    """One command, and what has happened to it so far."""

    verb: str
    tubes: Sequence[str]
    args: Sequence[Word]
    wait_until: float
    deadline: float
    address: Address | None = None
    redirect: Address | None = None
    asking: bool = False
    doubt: Exception | None = None
    """The latest failure after which the command may have taken effect."""
    failures: int = 0


class Session:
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
        self.clock = clock
        # A server cannot confirm a put that it has forwarded to another.
        self.put_options: list[Word] = ["DIRECT"] if confirm else []
        self._name = name
        self._prefix = name.command("")
        self._deadline = deadline
        self._router = Router(url, name, clock)
        self._confirmer = Confirmer(self._router, clock) if confirm else None

    def call(
        self, verb: str, tubes: Sequence[str], args: Sequence[Word] = (), wait: float = 0
    ) -> Plan[Any]:
        """Return the reply to `verb tube args... [TIMEOUT wait] [WATCH other tubes...]`."""
        return self._carry(self._new_call(verb, tubes, args, wait))

    def put(self, verb: str, tube: str, args: Sequence[Word]) -> Plan[tuple[Any, bool]]:
        """Return the reply, and whether no other copy of the command can still arrive."""
        call = self._new_call(verb, (tube,), args, 0)
        reply = yield from self._carry(call)
        return reply, call.doubt is None

    def _new_call(
        self, verb: str, tubes: Sequence[str], args: Sequence[Word], wait: float
    ) -> _Call:
        now = self.clock()
        return _Call(verb, tubes, args, now + wait, now + wait + self._deadline)

    def _carry(self, call: _Call) -> Plan[Any]:
        while True:
            try:
                reply = yield from self._attempt(call)
            except (LinkError, Error) as failure:
                yield from self._recover(call, failure)
                continue
            if call.doubt and call.verb in _REPEAT_IS_ZERO and 0 in reply:
                raise _unknown(call, "A repeat found a job gone.")
            return reply

    def _attempt(self, call: _Call) -> Plan[Any]:
        router, tubes = self._router, call.tubes
        call.address = None
        if not call.redirect:
            if self.clock() >= router.fresh_until:
                yield from router.refresh(call.deadline)
            if len(tubes) > 1:
                lead = router.lead(tubes)
                tubes = call.tubes = [lead, *(tube for tube in tubes if tube != lead)]
        address = call.address = call.redirect or router.owner(tubes[0] if tubes else None)
        asking, call.redirect, call.asking = call.asking, None, False

        confirmer = self._confirmer if call.verb in _PUTS else None
        question = b""
        if confirmer:
            question = confirmer.questions.get(address) or (yield from confirmer.prepare(address))
        command, blocks_for = self._encode(call)
        payload = _ASKING + command + question if asking else command + question
        try:
            replies = yield Exchange(address, payload, 1 + asking + bool(question), blocks_for)
        except LinkError as failure:
            if failure.sent:
                call.doubt = failure
            raise
        reply = replies[asking]
        if isinstance(reply, ReplyError):
            if reply.code in _MAY_HAVE_RUN:
                call.doubt = reply
            raise reply
        if confirmer:
            try:
                yield from confirmer.confirm(address, tubes[0], replies[-1], call.deadline)
            except (LinkError, Error) as failure:
                call.doubt = failure
                raise
        return reply

    def _encode(self, call: _Call) -> tuple[bytes, float]:
        """Return the command, and how long the server may take over it."""
        words = [self._prefix + call.verb, *call.tubes[:1], *call.args]
        wait = max(0, call.wait_until - self.clock())
        if wait:
            words += ("TIMEOUT", seconds(wait))
        if len(call.tubes) > 1:
            words += ("WATCH", *call.tubes[1:])
        if len(call.tubes) != 1 and self._router.topology.ranges:
            wait += OTHER_SHARDS_SECONDS
        return pack(*words), wait

    def _recover(self, call: _Call, failure: Exception) -> Plan[None]:
        """Get ready for another attempt, or raise."""
        if not _is_passing(call, failure) or (call.doubt and call.verb in _NEVER_RESENT):
            raise self._final(call, failure) from None
        code = failure.code if isinstance(failure, ReplyError) else None
        if call.address and code in ("MOVED", "ASK"):
            slot, call.redirect = redirection(call.address, str(failure))
            call.asking = code == "ASK"
            if code == "MOVED":
                self._router.note_moved(slot, call.redirect)
        elif call.address and not (code == "TRYAGAIN" and self._router.topology.is_cluster):
            self._router.note_failure(call.address)
            if code == "READONLY":
                yield Hangup(call.address)
        left = call.deadline - self.clock()
        if left <= 0:
            raise self._final(call, failure) from None
        if call.failures or not call.redirect:
            pause = min(FIRST_PAUSE * 2 ** min(call.failures, 10), LONGEST_PAUSE, left)
            yield Sleep(pause * random.uniform(0.5, 1))
        call.failures += 1

    def _final(self, call: _Call, failure: Exception) -> Exception:
        if call.doubt and call.verb in _LASTING:
            return _unknown(call, "" if failure is call.doubt else f"Then: {failure}")
        if isinstance(failure, LinkError):
            return ConnectionFailedError(str(failure))
        if is_unknown_command(failure):
            return ModuleMissingError(
                f"The server at {call.address} has no command {self._prefix}{call.verb}: start it "
                f"with --loadmodule {self._name.file}, or give the name of the module that it has."
            )
        return failure


def _is_passing(call: _Call, failure: Exception) -> bool:
    if isinstance(failure, ShardDownError) and not call.tubes:
        return failure.code == "CLUSTERDOWN"
    return isinstance(failure, LinkError | UnconfirmedError | TryAgainError | ShardDownError)


def _unknown(call: _Call, sequel: str) -> UnknownOutcomeError:
    cause = str(call.doubt).rstrip(".")
    return UnknownOutcomeError(f"The outcome of {call.verb} is unknown: {cause}. {sequel}".strip())
