from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.native.links.peer import FakePeer
from tests.native.links.topologies import clusterset, join
from tests.support.servers import Server


@pytest.fixture
def server():
    """A server of the test's own, since a topology outlives FLUSHALL."""
    with Server() as started:
        yield started


@pytest.fixture
def peer(server):
    """Shard 2, in a topology where `server` is shard 1."""
    with FakePeer() as fake:
        server("CLUSTERSET", *clusterset(1, server, fake))
        yield fake


@pytest.fixture
def pair(server):
    """Two real servers, joined."""
    with Server() as second:
        join(server, second)
        yield server, second


@pytest.fixture
def background():
    """Runs a blocking call in a thread, and returns its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)
