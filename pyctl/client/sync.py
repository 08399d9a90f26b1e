"""The blocking client."""

import functools
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from pyctl.client.links import Link, Pool
from pyctl.core.errors import Error
from pyctl.core.operations import Operations
from pyctl.core.session import Session
from pyctl.core.steps import Exchange, LinkError, Plan, Sleep, Step
from pyctl.core.url import DEFAULT_DEADLINE, DEFAULT_URL, Address, Url, parse_url
from pyctl.spec.name import DEFAULT_NAME, ModuleName

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    operation: Callable[Concatenate[Operations, P], Plan[T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(operation(self._operations, *args, **kwargs))

    return method


class Client:
    """A queue on one server, a cluster or behind Sentinel. Threads and forks may share it.

    It connects on first use. Each command is retried for up to `deadline` seconds. With `confirm`,
    a put returns only once the replicas have it. `socket_timeout` overrides the URL's.
    """

    def __init__(
        self,
        url: str | Url = DEFAULT_URL,
        name: str = DEFAULT_NAME,
        *,
        deadline: float = DEFAULT_DEADLINE,
        confirm: bool = True,
        socket_timeout: float | None = None,
    ) -> None:
        url = parse_url(url) if isinstance(url, str) else url
        if socket_timeout is not None:
            url = url.with_socket_timeout(socket_timeout)
        self._operations = Operations(Session(url, ModuleName(name), deadline, confirm))
        self._pool = Pool(url)

    put = _blocking(Operations.put)
    put_unique = _blocking(Operations.put_unique)
    put_many = _blocking(Operations.put_many)
    reserve = _blocking(Operations.reserve)
    reserve_many = _blocking(Operations.reserve_many)
    reserve_job = _blocking(Operations.reserve_job)
    ack = _blocking(Operations.ack)
    touch = _blocking(Operations.touch)
    release = _blocking(Operations.release)
    bury = _blocking(Operations.bury)
    fail = _blocking(Operations.fail)
    delete = _blocking(Operations.delete)
    kick = _blocking(Operations.kick)
    kick_job = _blocking(Operations.kick_job)
    peek = _blocking(Operations.peek)
    pause = _blocking(Operations.pause)
    resume = _blocking(Operations.resume)
    drop = _blocking(Operations.drop)
    stats_job = _blocking(Operations.stats_job)
    stats_tube = _blocking(Operations.stats_tube)
    stats = _blocking(Operations.stats)
    tubes = _blocking(Operations.tubes)
    find = _blocking(Operations.find)

    def close(self) -> None:
        """Close the idle connections. A later call connects again."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, plan: Plan[T]) -> T:
        held: dict[Address, Link] = {}
        try:
            step = next(plan)
            while True:
                try:
                    replies = self._perform(step, held)
                except (LinkError, Error) as failure:
                    step = plan.throw(failure)
                else:
                    step = plan.send(replies)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            for address, link in held.items():
                self._pool.give(address, link)

    def _perform(self, step: Step, held: dict[Address, Link]) -> list[Any]:
        if isinstance(step, Sleep):
            time.sleep(step.seconds)
            return []
        link = held.pop(step.address, None)
        if link and not (isinstance(step, Exchange) and step.same_connection):
            self._pool.give(step.address, link)
            link = None
        if not isinstance(step, Exchange):
            self._pool.hang_up(step.address)
            return []
        if link is None:
            if step.same_connection:
                raise LinkError(step.address, "the connection was closed", sent=True)
            link = self._pool.take(step.address, step.sentinel)
        try:
            replies = link.exchange(step)
        except BaseException as failure:
            # A reply may still come, and the next command would take it for its own.
            link.close()
            if isinstance(failure, LinkError):
                self._pool.hang_up(step.address)
            raise
        held[step.address] = link
        return replies
