"""Blocking connections."""

import os
import select
import socket
from typing import Any

import hiredis
import redis

from pyctl.client.login import INCOMPLETE, connecting, new_reader
from pyctl.core.steps import Exchange, LinkError
from pyctl.core.url import Url

READ_BYTES = 32 * 1024
# A timeout covers one whole write, so a large body goes in pieces.
WRITE_BYTES = 256 * 1024


class Link:
    """One connection, used by one thread at a time."""

    def __init__(self, url: Url, step: Exchange) -> None:
        self.pid = os.getpid()
        with connecting(redis, url, step) as self._connection:
            self._connection.connect()
        self._socket: socket.socket = self._connection._sock
        self._timeout = url.socket_timeout
        self._descriptor = None if url.tls else self._socket.fileno()
        self._reader = new_reader()
        self._buffer = bytearray(READ_BYTES)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def is_usable(self) -> bool:
        """Whether this idle connection is our own and still open: an idle server is silent."""
        return self.pid == os.getpid() and not self._poll.poll(0)

    def exchange(self, step: Exchange) -> list[Any]:
        _, payload, count, blocks_for, _, _ = step
        connection, reader, buffer = self._socket, self._reader, self._buffer
        replies: list[Any] = []
        try:
            self._send(payload)
            if blocks_for:
                connection.settimeout(self._timeout + blocks_for)
            while len(replies) < count:
                size = connection.recv_into(buffer)
                if not size:
                    raise ConnectionResetError("the connection was closed")
                reader.feed(buffer, 0, size)
                while (reply := reader.gets()) is not INCOMPLETE:
                    replies.append(reply)
            if blocks_for:
                connection.settimeout(self._timeout)
        except (OSError, hiredis.ProtocolError) as error:
            raise LinkError(step.address, error, sent=True) from None
        return replies

    def _send(self, payload: bytes) -> None:
        try:
            # A socket with a timeout never blocks, but Python would first ask whether it might.
            sent = 0 if self._descriptor is None else os.write(self._descriptor, payload)
        except BlockingIOError:
            sent = 0
        while sent < len(payload):
            self._socket.sendall(payload[sent : sent + WRITE_BYTES])
            sent += WRITE_BYTES

    def close(self) -> None:
        # In a forked child, redis-py leaves the parent's end of the connection alone.
        self._connection.disconnect()
