import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

import pyctl
from tests.apps.client.awaited import Awaited, loop_in_thread
from tests.support.cluster import Cluster


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three empty shards. A test may move slots, but starts its own cluster to stop a node."""
    for node in shared_cluster.nodes:
        node.redis.flushall()
        node.redis.config_resetstat()
    return shared_cluster


@pytest.fixture(params=["sync", "asyncio", "uvloop"])
def connect(request):
    """Makes a Client, or an AsyncClient that can be called like one."""
    if request.param == "sync":
        yield pyctl.Client
        return
    new_loop = {"asyncio": asyncio, "uvloop": uvloop}[request.param].new_event_loop
    with loop_in_thread(new_loop) as loop:
        made = []

        def make(*args, **options):
            made.append(Awaited(loop, pyctl.AsyncClient(*args, **options)))
            return made[-1]

        yield make
        for client in made:
            client.close()


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def queue(request, connect, server):
    with connect(f"{server.url}?protocol={request.param}") as client:
        yield client
