"""Real shards behind passwords, ACL users, IPv6, host names and TLS."""

import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.native.links.topologies import clusterset, join, link_errors, tube_of
from tests.support.cluster import Cluster
from tests.support.servers import SERVER, Server, free_ports, wait_until


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *options, **client: stack.enter_context(Server(*options, **client))


def test_a_password_and_a_wrong_one(start):
    servers = [start("--requirepass", "s3cret", password="s3cret") for _ in range(2)]
    for password, error in [
        ("", "it refused HELLO: NOAUTH Authentication required."),
        ("wrong", "it refused the password: WRONGPASS"),
        ("s3cret", None),
    ]:
        join(*servers, password=password)
        assert link_errors(servers[0]) == [error]


def test_a_password_that_the_peer_does_not_need(pair):
    join(*pair, password="unneeded")
    assert link_errors(pair[0]) == [None]


def test_an_acl_user_and_what_it_lacks(start):
    first = start("--mymod.link-user", "linker")
    second = start("--requirepass", "other", password="other")

    def grant(*rules):
        second.redis.execute_command("ACL", "SETUSER", "linker", *rules)

    grant("on", ">pw", "+mymod.hello", "+mymod.innercommunication")
    first("CLUSTERSET", *clusterset(1, first, second, password="pw"))
    assert link_errors(first) == ["it refused the topology: NOPERM"]
    grant("+mymod.clustersetfromshard", "~*")
    wait_until(lambda: link_errors(first) == [None])


def test_a_server_without_the_module(server, start):
    server("CLUSTERSET", *clusterset(1, server, start(modules=())))
    assert link_errors(server) == ["it refused HELLO: ERR unknown command 'MYMOD.HELLO'"]


def test_a_host_name(pair):
    join(*pair, host="localhost")
    assert [link_errors(server) for server in pair] == [[None], [None]]


@pytest.mark.skipif(not has_ipv6(), reason="no IPv6 loopback")
def test_ipv6(start):
    first, second = (start("--bind", "127.0.0.1", "::1") for _ in range(2))
    join(first, second, host="[::1]")
    assert link_errors(first) == [None]
    assert any(client["addr"].startswith("[::1]") for client in second.redis.client_list())


class TlsServer(Server):
    """Listens with TLS only, and demands a client certificate."""

    def __init__(self, *options, identity, trusts=None, **client):
        key, cert = identity
        super().__init__(
            *options,
            ssl=True,
            ssl_cert_reqs="none",
            ssl_keyfile=(trusts or identity)[0],
            ssl_certfile=(trusts or identity)[1],
            **client,
        )
        self.options += ["--port", "0", "--tls-port", str(self.port), "--tls-key-file", key]
        self.options += ["--tls-cert-file", cert, "--tls-ca-cert-file", (trusts or identity)[1]]


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """Two unrelated self-signed (key, certificate) pairs."""
    without_files = [SERVER, "--port", "0", "--bind", "127.0.0.1", "--tls-port", str(free_ports())]
    if "tls-cert-file" not in subprocess.run(without_files, capture_output=True, text=True).stdout:
        pytest.skip("this server was built without TLS")
    directory = tmp_path_factory.mktemp("tls")
    made = [(str(directory / f"{n}.key"), str(directory / f"{n}.crt")) for n in "ab"]
    for key, cert in made:
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += " -subj /CN=shard"
        subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True)
    return made


def test_joined_servers_with_tls_only(identities):
    with TlsServer(identity=identities[0]) as first, TlsServer(identity=identities[0]) as second:
        join(first, second, host="localhost")
        body = b"x" * 3_000_000
        job = first("PUT", tube_of(2), body)
        assert first("PEEK", tube_of(2), job) == [job, body]
        second.restart()
        wait_until(lambda: link_errors(first) == [None])
        first.process.terminate()
        assert first.process.wait(15) == 0


def test_a_redis_cluster_with_tls_only_and_a_password(identities, monkeypatch):
    monkeypatch.setattr("tests.support.cluster.Server", TlsServer)
    options = "--tls-cluster", "yes", "--requirepass", "pw"
    with Cluster(*options, shards=2, identity=identities[0], password="pw") as cluster:
        assert [link_errors(node) for node in cluster.nodes] == [[None], [None]]


def test_tls_failures_name_their_cause(identities, server):
    ours, theirs = identities
    with (
        TlsServer(identity=ours) as first,
        TlsServer(identity=theirs, trusts=ours) as untrusted,
        TlsServer(identity=ours, trusts=theirs) as distrustful,
    ):
        first.redis.config_set("mymod.link-timeout-ms", 1000)
        first("CLUSTERSET", *clusterset(1, first, untrusted, distrustful, server))
        not_trusted, not_accepted, plain = link_errors(first)
        assert not_trusted.startswith("its TLS certificate is not trusted: self")
        assert "TLS" in not_accepted
        assert "TLS" in plain

        server("CLUSTERSET", *clusterset(1, server, first))
        assert "does it expect TLS?" in link_errors(server)[0]
