"""Connections on an event loop, and the driver that carries wires over them."""

import asyncio
from typing import Any, TypeVar

import hiredis
import redis.asyncio

from pyctl.client.login import INCOMPLETE, connecting, new_reader
from pyctl.client.pool import Pool
from pyctl.core.codec import pack
from pyctl.core.errors import Error
from pyctl.core.steps import Exchange, LinkError, Sleep, Step, Wire
from pyctl.core.url import Address, Url

T = TypeVar("T")

# A loop that was held up may run a timer before it reads the reply that came in time.
LAST_LOOK_SECONDS = 0.01


class AsyncLink(asyncio.Protocol):
    """One connection, with one exchange at a time."""

    def __init__(self, writer: asyncio.StreamWriter, timeout: float) -> None:
        self.client_id: Any = None
        """The reply to CLIENT ID, once it has been asked."""
        self.is_retired = False
        self._writer = writer  # It closes the transport when it is collected.
        self._transport: Any = writer.transport
        self._transport.set_protocol(self)
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._reader = new_reader()
        self._answer: asyncio.Future[list[Any]] | None = None
        self._replies: list[Any] = []
        self._reads = 0

    def is_usable(self) -> bool:
        return not (self.is_retired or self._transport.is_closing())

    async def exchange(self, step: Exchange) -> list[Any]:
        if self._transport.is_closing():
            raise LinkError(step.address, "the connection was closed", sent=True)
        self._step, self._replies = step, []
        self._answer = self._loop.create_future()
        self._transport.write(step.payload)
        self._watch(self._timeout + step.blocks_for, is_last_look=False)
        try:
            return await self._answer
        finally:
            self._answer, self._replies = None, []
            self._timer.cancel()
            del self._step

    def _progress(self) -> tuple[int, int]:
        return self._reads, self._transport.get_write_buffer_size()

    def _watch(self, seconds: float, is_last_look: bool) -> None:
        self._timer = self._loop.call_later(seconds, self._look, self._progress(), is_last_look)

    def _look(self, before: tuple[int, int], is_last_look: bool) -> None:
        if self._transport.is_closing() or (is_last_look and self._progress() == before):
            self._break("timed out")
        elif self._progress() != before:
            self._watch(self._timeout + self._step.blocks_for, is_last_look=False)
        else:
            self._watch(LAST_LOOK_SECONDS, is_last_look=True)

    def data_received(self, data: bytes) -> None:
        answer, replies, read = self._answer, self._replies, self._reader.gets
        if answer is None or answer.done():
            self.close()  # An idle server is silent.
            return
        self._reads += 1
        self._reader.feed(data)
        try:
            while (reply := read()) is not INCOMPLETE:
                replies.append(reply)
        except hiredis.ProtocolError as error:
            self._break(error)
            return
        if len(replies) >= self._step.replies:
            answer.set_result(replies)

    def connection_lost(self, exc: Exception | None) -> None:
        self._break(exc or "the connection was closed")

    def _break(self, reason: object) -> None:
        self.is_retired = True
        if self._answer and not self._answer.done():
            self._answer.set_exception(LinkError(self._step.address, reason, sent=True))

    def close(self) -> None:
        self.is_retired = True
        if not self._transport.is_closing():
            self._transport.abort()


class Driver:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._pool = Pool[AsyncLink]()
        self._unblocking = asyncio.Lock()

    async def drive(self, wire: Wire[T], shown: dict[Address, AsyncLink] | None = None) -> T:
        """With `shown`, keep the links in use there, so that `unblock` can end their waits."""
        held = {} if shown is None else shown
        try:
            step = next(wire)
            while True:
                try:
                    replies = await self._perform(step, held, shown is not None)
                except (LinkError, Error) as failure:
                    step = wire.throw(failure)
                else:
                    step = wire.send(replies)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            self._pool.give_back(held)
            held.clear()

    async def _perform(
        self, step: Step, held: dict[Address, AsyncLink], identify: bool
    ) -> list[Any]:
        if isinstance(step, Sleep):
            await asyncio.sleep(step.seconds)
            return []
        if not isinstance(step, Exchange):
            self._pool.hang_up(step.address, held)
            return []
        link = held[step.address] = self._pool.take(step, held) or await self._connect(step)
        try:
            if identify and step.blocks_for and link.client_id is None:
                (link.client_id,) = await link.exchange(
                    Exchange(step.address, pack("CLIENT", "ID"))
                )
            return await link.exchange(step)
        except BaseException as failure:
            self._pool.discard(step.address, held, failure)
            raise

    async def _connect(self, step: Exchange) -> AsyncLink:
        with connecting(redis.asyncio, self._url, step) as connection:
            try:
                await connection.connect()
            except BaseException:
                await connection.disconnect(nowait=True)
                raise
        writer, connection._writer = connection._writer, None
        return AsyncLink(writer, self._url.socket_timeout)

    async def unblock(self, shown: dict[Address, AsyncLink]) -> bool:
        """Ask the server to end a wait now. Return whether it is worth asking again."""
        async with self._unblocking:
            for address, link in shown.copy().items():
                if isinstance(link.client_id, Error):
                    return False
                if link.client_id is not None:
                    link.is_retired = True  # Or the request could meet its next command.
                    return await self.drive(_unblock(address, link.client_id))
        return True

    def close(self) -> None:
        self._pool.close()


def _unblock(address: Address, client_id: int) -> Wire[bool]:
    try:
        (reply,) = yield Exchange(address, pack("CLIENT", "UNBLOCK", client_id))
    except (LinkError, Error):
        return False
    return not isinstance(reply, Error)
