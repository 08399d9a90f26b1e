"""Passwords, TLS, and users who lack commands."""

import subprocess

import pytest

import pyctl
from tests.apps.client.support import replica_of
from tests.support.servers import Server, free_ports

DOCUMENTED = ["+cluster|slots", "+mymod.infocluster", "+role", "+wait"]


def user(server, *rules):
    server.redis.execute_command("ACL", "SETUSER", "ann", "reset", "on", ">secret", *rules)
    return f"redis://ann:secret@127.0.0.1:{server.port}"


@pytest.fixture(scope="module")
def primary():
    with Server() as server, replica_of(server):
        yield server


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("login", ["", ":hunter2@", "ann:hunter2@"])
def test_a_bad_login_fails_at_once(connect, login, protocol):
    with Server("--requirepass", "right", password="right") as server:
        queue = connect(f"redis://{login}127.0.0.1:{server.port}?protocol={protocol}")
        with pytest.raises(pyctl.AccessError) as caught:
            queue.put("t", b"")
        assert "hunter2" not in str(caught.value)


def test_the_documented_commands_are_all_that_it_tries(connect, primary):
    primary.redis.acl_log_reset()
    with connect(user(primary, "~emails*", "+mymod.put", *DOCUMENTED)) as queue:
        assert queue.put("emails", b"")
        assert primary.redis.execute_command("ACL", "LOG") == []
        with pytest.raises(pyctl.AccessError):
            queue.put("other", b"")


def test_info_stands_in_for_role(connect, primary):
    with connect(user(primary, "~*", "+mymod.put", "+info", "+wait")) as queue:
        assert queue.put("t", b"")


@pytest.mark.parametrize("granted", ["+role", "+wait"])
def test_a_put_that_could_not_be_confirmed_is_not_made(connect, primary, granted):
    url = user(primary, "~*", "+mymod.put", granted)
    with pytest.raises(pyctl.AccessError, match="Nothing was put"):
        connect(url).put("unconfirmed", b"")
    assert connect(url, confirm=False).put("unconfirmed", b"")
    assert primary("DROP", "unconfirmed") == 1


def test_tls(connect, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_ports()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    with Server("--tls-port", port, *files, "--tls-ca-cert-file", certificate) as server:
        url = f"rediss://127.0.0.1:{port}?ssl_certfile={certificate}&ssl_keyfile={key}"
        with pytest.raises(pyctl.ConnectionFailedError, match="certificate"):
            connect(url).put("t", b"")
        with connect(f"{url}&ssl_ca_certs={certificate}") as queue:
            queue.put("t", bytes(300_000))
            connections = server.redis.info("stats")["total_connections_received"]
            assert queue.reserve("t").body == bytes(300_000)
            assert server.redis.info("stats")["total_connections_received"] == connections
