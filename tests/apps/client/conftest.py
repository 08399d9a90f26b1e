from concurrent.futures import ThreadPoolExecutor

import pytest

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
