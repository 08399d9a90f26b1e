import pytest

from tests.contract.library import LIBRARY, Library
from tests.support.servers import Server


@pytest.fixture(scope="session")
def bare_server():
    with Server(modules=()) as server:
        yield server


@pytest.fixture
def queue(bare_server):
    clocked = LIBRARY.source.replace('redis.call("TIME")', 'redis.call("MGET", "s", "us")')
    bare_server.redis.flushall()
    bare_server.redis.function_load(clocked, replace=True)
    library = Library(bare_server.redis)
    library.set_clock(0)
    return library
