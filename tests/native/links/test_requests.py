"""Requests and responses, through job commands that are forwarded to another shard."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import ResponseError

from tests.native.links.peer import HELLO
from tests.native.links.topologies import padded, tube_of, wait_for_info
from tests.support.jobs import info

REMOTE = tube_of(2)


def shard_down(peer, cause):
    return pytest.raises(
        ResponseError,
        match=f"^SHARDDOWN shard {padded(2).decode()} at 127.0.0.1:{peer.port}: {cause}",
    )


def acknowledged_request(server, peer, background):
    waiter = background(server, "PEEK", REMOTE, "READY")
    talk = peer.accept().greet()
    talk.message()
    talk.reply("+OK")
    wait_for_info(server, "messages_pending", 0)
    return waiter, talk


def test_the_largest_body_passes_both_ways_whatever_the_cap(pair):
    first, second = pair
    for server in pair:
        server.redis.config_set("mymod.link-max-pending-bytes", "1mb")
    body = bytes(range(256)) * 65536
    job = first("PUT", REMOTE, body)
    assert first("PEEK", REMOTE, job) == second("PEEK", REMOTE, job) == [job, body]


def test_each_request_runs_once_while_links_are_cut(pair):
    first, second = pair

    def put(number):
        if number % 100 == 50:
            for server in pair:
                for client in server.redis.client_list():
                    if client["cmd"] == "mymod.innercommunication":
                        server.redis.client_kill_filter(_id=client["id"])
        return first("PUT", REMOTE, number)

    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(put, range(400)))
    reserved = second("RESERVE", REMOTE, "COUNT", 1000)
    assert {row[1]: int(row[3]) for row in reserved} == dict(zip(jobs, range(400), strict=True))
    assert info(first, "link_connects") > 1
    assert info(first, "requests_open") == 0


def test_a_dead_shard_is_named_and_gets_nothing_late(pair):
    first, second = pair
    second.kill()
    with shard_down(second, "cannot connect: Connection refused"):
        first("PUT", REMOTE, "refused")
    second.start()
    job = first("PUT", REMOTE, "accepted")
    assert [row[1] for row in second("RESERVE", REMOTE, "COUNT", 10)] == [job]


def test_a_restart_fails_an_acknowledged_request(server, peer, background):
    waiter, talk = acknowledged_request(server, peer, background)
    talk.close()
    peer.accept().greet("b" * 40)
    with shard_down(peer, "it restarted"):
        waiter.result()


def test_a_peer_that_falls_silent_after_acknowledging_is_noticed(server, peer, background):
    server.redis.config_set("mymod.link-timeout-ms", 300)
    waiter, talk = acknowledged_request(server, peer, background)
    assert talk.read() == HELLO
    with shard_down(peer, "no reply within 300 ms"):
        waiter.result()


def test_a_frozen_shard_is_noticed_and_used_again(pair):
    first, second = pair
    first("PUT", REMOTE, "before")
    wait_for_info(first, "messages_pending", 0)
    first.redis.config_set("mymod.link-timeout-ms", 300)
    second.process.send_signal(signal.SIGSTOP)
    with shard_down(second, "no reply within 300 ms"):
        first("PEEK", REMOTE, "READY")
    first.redis.config_set("mymod.link-timeout-ms", 5000)
    second.process.send_signal(signal.SIGCONT)
    wait_for_info(first, "links_connected", 1)
    assert first("PEEK", REMOTE, "READY")[1] == b"before"


def test_a_refused_request_fails_with_the_refusal(server, peer, background):
    waiter = background(server, "PUT", REMOTE, "body")
    talk = peer.accept().greet()
    talk.message()
    talk.reply("-ERR unknown command 'x', with args beginning with: 'body'")
    with shard_down(peer, "it refused a message: ERR unknown command 'x'$"):
        waiter.result()


def test_a_request_that_finds_no_room_fails(server, peer):
    server.redis.config_set("mymod.link-max-pending", 1)
    server("NETWORKTEST")
    with shard_down(peer, "too many messages"):
        server("PUT", REMOTE, "body")


def test_leaving_the_topology_fails_open_requests(server, peer, background):
    waiter, _ = acknowledged_request(server, peer, background)
    server("REFRESHCLUSTER")
    with pytest.raises(ResponseError, match=r"^SHARDDOWN .* it left the topology"):
        waiter.result()
