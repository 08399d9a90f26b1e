"""The libevent thread beside the rest of a server's life."""

import pytest
from redis import ResponseError

from tests.native.links.topologies import clusterset, link_errors
from tests.support.jobs import info
from tests.support.servers import Server, module, wait_until


def test_shutdown_with_live_links_is_clean(pair):
    assert [link_errors(server) for server in pair] == [[None], [None]]
    for server in pair:
        server("NETWORKTEST")
        server.process.terminate()
        assert server.process.wait(15) == 0


def test_links_work_across_a_fork(pair):
    first, _ = pair
    assert link_errors(first) == [None]
    first.redis.bgsave()
    while first.redis.info("persistence")["rdb_bgsave_in_progress"]:
        assert link_errors(first) == [None]
    assert first.redis.info("persistence")["rdb_last_bgsave_status"] == "ok"
    assert link_errors(first) == [None]
    assert info(first, "link_connects") == 1


def test_unloading_is_refused():
    with Server("--enable-module-command", "yes") as server:
        with pytest.raises(ResponseError, match="unloading"):
            server.redis.module_unload("mymod")
        assert server("INFOCLUSTER") == b"no cluster mode"


def test_a_failed_load_leaves_nothing_running():
    # Redis fires events only while some module is loaded.
    with Server("--enable-module-command", "yes", modules=("ACME",)) as server:
        load = "MODULE", "LOADEX", str(module()), "CONFIG", "mymod.link-timeout-ms"
        with pytest.raises(ResponseError):
            server.redis.execute_command(*load, "soon")
        assert server.redis.ping()
        server.redis.execute_command(*load, 1000)
        assert server("INFOCLUSTER") == b"no cluster mode"


def test_two_modules_have_separate_topologies_and_links():
    names = ("MYMOD", "ACME")
    with Server(modules=names) as first, Server(modules=names) as second:
        first.redis.execute_command("ACME.CLUSTERSET", *clusterset(1, first, second))
        first.redis.execute_command("ACME.NETWORKTEST")
        wait_until(lambda: second.redis.info("acme")["acme_network_tests_received"])
        assert first("INFOCLUSTER") == second("INFOCLUSTER") == b"no cluster mode"
        first.process.terminate()
        assert first.process.wait(15) == 0
