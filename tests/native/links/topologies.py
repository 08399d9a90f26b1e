"""Writing topologies, and reading what a server says about its links."""

from itertools import count

from redis.crc import key_slot

from tests.support.jobs import as_map, info
from tests.support.servers import SLOTS, wait_until


def padded(shard):
    return str(shard).rjust(40, "0").encode()


def clusterset(my_id, *servers, password="", host="127.0.0.1"):
    """The long form, for shards 1, 2, ... with equal slot ranges."""
    words = ["HASHFUNC", "CRC16", "NUMSLOTS", SLOTS, "MYID", my_id, "RANGES", len(servers)]
    for index, server in enumerate(servers):
        first, end = index * SLOTS // len(servers), (index + 1) * SLOTS // len(servers)
        words += ["SHARD", index + 1, "SLOTRANGE", first, end - 1]
        words += ["ADDR", f"{password}@{host}:{server.port}", "MASTER"]
    return words


def join(*servers, **address):
    for index, server in enumerate(servers):
        assert server("CLUSTERSET", *clusterset(index + 1, *servers, **address)) == b"OK"


def tube_of(shard, shards=2):
    names = (f"tube{n}" for n in count())
    return next(name for name in names if key_slot(name.encode()) * shards // SLOTS == shard - 1)


def nodes(server):
    return [as_map(node) for node in server("INFOCLUSTER")[4]]


def node(server, shard):
    return next(entry for entry in nodes(server) if entry["id"] == padded(shard))


def wait_for_info(server, field, value):
    wait_until(lambda: info(server, field) == value)


def round_trips(server, timeout=10):
    return [as_map(peer) for peer in server("NETWORKTEST", "TIMEOUT", timeout)]


def link_errors(server, timeout=10):
    """For each peer, why the link does not work, or None."""
    return [peer.get("error", b"").decode() or None for peer in round_trips(server, timeout)]
