"""Blocking connections. redis-py connects and logs in; after that, bytes go straight to hiredis."""

import os
import select
import socket
from typing import Any

import hiredis
import redis

from pyctl.core.errors import AccessError, Error, reply_error
from pyctl.core.steps import Exchange, LinkError
from pyctl.core.url import Address, Url

READ_BYTES = 64 * 1024
# A timeout covers one whole write, so a large body goes in pieces.
WRITE_BYTES = 256 * 1024

_INCOMPLETE = object()


class Link:
    """One connection, used by one thread at a time."""

    def __init__(self, url: Url, address: Address, sentinel: bool) -> None:
        self.pid = os.getpid()
        self._connection = _connect(url, address, sentinel)
        self._socket: socket.socket = self._connection._sock
        self._timeout = url.socket_timeout
        self._reader = hiredis.Reader(replyError=reply_error, notEnoughData=_INCOMPLETE)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def is_usable(self) -> bool:
        """Whether this idle connection is our own and still open: an idle server is silent."""
        return self.pid == os.getpid() and not self._poll.poll(0)

    def exchange(self, step: Exchange) -> list[Any]:
        try:
            self._send(step.payload)
            if step.blocks_for:
                self._socket.settimeout(self._timeout + step.blocks_for)
            replies = [self._read() for _ in range(step.replies)]
            if step.blocks_for:
                self._socket.settimeout(self._timeout)
        except (OSError, hiredis.ProtocolError) as error:
            raise LinkError(step.address, error, sent=True) from None
        return replies

    def _send(self, payload: bytes) -> None:
        for start in range(0, len(payload), WRITE_BYTES):
            self._socket.sendall(payload[start : start + WRITE_BYTES])

    def _read(self) -> Any:
        while (reply := self._reader.gets()) is _INCOMPLETE:
            data = self._socket.recv(READ_BYTES)
            if not data:
                raise ConnectionResetError("the connection was closed")
            self._reader.feed(data)
        return reply

    def close(self) -> None:
        # In a forked child, redis-py leaves the parent's end of the connection alone.
        self._connection.disconnect()


def _connect(url: Url, address: Address, sentinel: bool) -> Any:
    kind: Any = redis.SSLConnection if url.tls else redis.Connection
    if not address.port:
        kind = redis.UnixDomainSocketConnection
    connection = kind(**url.options_for(address, sentinel), driver_info=None)
    try:
        connection.connect()
    except redis.AuthenticationError as error:
        code = error.status_code if error.status_code in AccessError.codes else "WRONGPASS"
        raise AccessError(f"{code} {address} refused the login: {error}") from None
    except redis.ResponseError as error:
        raise _refusal(error) from None
    except (redis.RedisError, OSError) as error:
        raise LinkError(address, error.__cause__ or error, sent=False) from None
    return connection


def _refusal(error: redis.ResponseError) -> Error:
    code = error.status_code or "ERR"
    return reply_error(f"{code} {str(error).removeprefix(f'{code} ')}")


class Pool:
    """Idle links. Taking and giving are single list operations, so there is no lock to fork."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._idle: dict[Address, list[Link]] = {}

    def take(self, address: Address, sentinel: bool) -> Link:
        while link := self._pop(address):
            if link.is_usable():
                return link
            link.close()
        return Link(self._url, address, sentinel)

    def give(self, address: Address, link: Link) -> None:
        self._idle.setdefault(address, []).append(link)

    def hang_up(self, address: Address) -> None:
        while link := self._pop(address):
            link.close()

    def close(self) -> None:
        for address in self._idle.copy():
            self.hang_up(address)

    def _pop(self, address: Address) -> Link | None:
        try:
            return self._idle[address].pop()
        except LookupError:
            return None
