import pytest

from tests.support.servers import NO_HISTORY, Server


@pytest.fixture(scope="session")
def shared_server():
    with Server(*NO_HISTORY) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """An empty server with default settings. A test that changes settings starts its own."""
    shared_server.redis.flushall()
    return shared_server
