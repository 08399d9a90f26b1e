"""Standalone servers stay joined, or know that they are lost."""

import pytest
from redis import ResponseError

from tests.native.links.topologies import (
    clusterset,
    join,
    link_errors,
    padded,
    tube_of,
    wait_for_info,
)
from tests.support.jobs import info
from tests.support.servers import Server, wait_until


def topology_file(server):
    return server.directory / f"mymod-{server.port}.topology"


def wait_for_mark(server):
    wait_until(lambda: server.redis.exists("mymod:member"))


def test_all_members_restart_at_once_without_persistence(pair):
    for server in pair:
        assert topology_file(server).stat().st_mode & 0o777 == 0o600
        server.kill()
    for server in pair:
        server.start()
    for shard, server in enumerate(pair, 1):
        assert info(server, "membership") == "joined"
        assert server("INFOCLUSTER")[1] == padded(shard)
        assert link_errors(server) == [None]


@pytest.mark.parametrize("damage", ["deleted", "cut", "newer"])
def test_a_lost_member_refuses_jobs_until_a_peer_helps(pair, damage):
    first, second = pair
    file = topology_file(second)
    if damage == "deleted":
        wait_for_mark(second)
        second.redis.save()
        file.unlink()
    elif damage == "cut":
        file.write_bytes(file.read_bytes()[:-10])
    else:
        file.write_bytes(file.read_bytes().replace(b"format 1", b"format 2"))
    second.restart()
    assert info(second, "membership") == "lost"
    for command in [("HELLO",), ("NETWORKTEST",), ("PUT", tube_of(2), "body")]:
        with pytest.raises(ResponseError, match=r"^ERRCLUSTER"):
            second(*command)
    assert link_errors(first) == [None]
    assert info(second, "membership") == "joined"
    assert second("INFOCLUSTER")[1] == padded(2)


def test_a_promoted_replica_is_lost_until_it_takes_its_place(pair):
    first, second = pair
    with Server() as replica:
        assert info(replica, "membership") == "alone"
        replica.redis.replicaof("127.0.0.1", second.port)
        wait_for_mark(replica)
        assert link_errors(first) == [None]
        second.kill()
        replica.redis.replicaof("NO", "ONE")
        assert info(replica, "membership") == "lost"
        first("CLUSTERSET", *clusterset(1, first, replica))
        assert link_errors(first) == link_errors(replica) == [None]


def test_refreshcluster_leaves_for_good(server):
    join(server)
    wait_for_mark(server)
    assert server("REFRESHCLUSTER") == b"OK"
    assert info(server, "membership") == "alone"
    wait_until(lambda: server.redis.dbsize() == 0)
    server.redis.save()
    server.restart()
    assert info(server, "membership") == "alone"


def test_joining_during_a_write_pause_marks_the_data_afterwards(server):
    with Server("--replicaof", "127.0.0.1", server.port) as replica:
        wait_until(lambda: replica.redis.info("replication")["master_link_status"] == "up")
        server.redis.client_pause(60000, all=False)
        join(server)
        assert server.redis.dbsize() == 0
        server.redis.client_unpause()
        wait_for_info(replica, "membership", "lost")


def test_a_file_that_cannot_be_written_is_reported(server):
    topology_file(server).mkdir()
    join(server)
    assert info(server, "topology_save_failed") == 1
    wait_until(lambda: "a restart will not bring back this topology" in server.log)
    topology_file(server).rmdir()
    join(server)
    assert info(server, "topology_save_failed") == 0
