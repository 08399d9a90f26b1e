import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from redis.crc import key_slot

from tests.support.servers import Server
from tests.unit.base.seeded import seeded

keys = st.lists(st.sampled_from([b"{", b"}"]) | st.binary(max_size=8), max_size=8).map(b"".join)


@pytest.fixture(scope="module")
def cluster_node():
    with Server("--cluster-enabled", "yes", modules=()) as server:
        yield server.redis


@seeded
@given(keys)
@example(b"")
@example(b"{}{a}")
@example(b"a{{b}}")
@example(bytes(range(256)))
def test_the_slot_is_the_one_that_redis_and_its_client_find(base, cluster_node, key):
    expected = cluster_node.execute_command("CLUSTER", "KEYSLOT", key)
    assert base.slot_of(key) == key_slot(key) == expected
