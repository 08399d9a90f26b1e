"""Whether the copies would outlive the server that they are put on."""

from contextlib import suppress

from redis import RedisError

from pyctl.client.plain import open_redis
from pyctl.client.sync import Client
from pyctl.core.url import Address


def unprotected_primaries(client: Client) -> list[Address]:
    """Those with neither an append-only file nor a replica, as far as this user may know."""
    found = []
    for address in client.primaries():
        with suppress(RedisError), open_redis(client.url, address) as server:
            info = server.info("persistence", "replication")
            if not (info["aof_enabled"] or info["connected_slaves"]):
                found.append(address)
    return found
