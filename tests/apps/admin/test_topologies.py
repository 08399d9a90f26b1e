"""The same tools on other kinds of deployment, and on one that changes."""

from concurrent.futures import ThreadPoolExecutor

from pyctl.admin import FAILURES, Admin, JobFilter
from tests.apps.admin.support import bodies_in, bury
from tests.apps.client.support import Sentinel
from tests.contract.shards.test_joined import HERE, THERE, join
from tests.support.servers import Server


def test_joined_servers():
    with Server() as a, Server() as b:
        join(a, b)
        admin = Admin(b.url)
        bury(admin.client, HERE, 3)
        bury(admin.client, THERE, 2)
        assert [shard.link.status for shard in admin.shards()] == ["connected", "self"]
        assert admin.move(FAILURES, THERE).run().done == 3 and admin.retry().run().done == 5
        assert not [f for f in admin.doctor() if f.check == "links" and f.level != "ok"]
        a.kill()
        assert [shard.address for shard in admin.totals().unreachable] == [f"127.0.0.1:{a.port}"]


def test_behind_sentinel(server):
    with Sentinel(server) as sentinel:
        admin = Admin(sentinel.url)
        bury(admin.client, "t", 2)
        assert admin.retry().run().done == 2
        assert admin.shards()[0].info["tcp_port"] == server.port


def test_a_move_and_a_retry_while_their_slots_move(cluster, admin, queue):
    source, target, _ = cluster.tubes
    bury(queue, source, 1500)
    expected, homes = bodies_in(admin, source), dict(zip(cluster.tubes, cluster.nodes, strict=True))

    def triage():
        return admin.move(JobFilter(tube=source), target).run().done, admin.retry().run().done

    with ThreadPoolExecutor() as pool:
        work = pool.submit(triage)
        for _ in range(5):
            for tube in source, target:
                cluster.move(tube, cluster.nodes[2])
                cluster.move(tube, homes[tube])
        assert work.result() == (1500, 1500)
    assert bodies_in(admin, target) == expected and admin.totals().ready == 1500


def test_a_tube_is_found_just_after_its_slot_has_moved(cluster, admin, queue):
    tube = cluster.tubes[0]
    bury(queue, tube, 3)
    for node in [cluster.nodes[2], cluster.nodes[0]] * 3:
        cluster.move(tube, node)
        assert admin.count(JobFilter(tube=tube)) == 3
