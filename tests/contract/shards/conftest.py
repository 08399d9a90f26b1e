import pytest

from tests.support.cluster import Cluster
from tests.support.jobs import info
from tests.support.servers import NO_HISTORY, wait_until


def settled(cluster):
    for node in cluster.nodes:
        wait_until(lambda n=node: info(n, "shards") == len(cluster.primaries))
    return cluster


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster("--cluster-node-timeout", 60000, *NO_HISTORY) as cluster:
        yield settled(cluster)


@pytest.fixture
def cluster(shared_cluster):
    """Three empty shards that stay as they are."""
    for node in shared_cluster.nodes:
        node.redis.flushall()
    return shared_cluster


@pytest.fixture
def own_cluster():
    with Cluster("--mymod.shard-timeout-ms", 1000) as cluster:
        yield settled(cluster)
