"""The programs in docs/examples, against a real cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from redis.crc import key_slot

from tests.apps.client.support import calls
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "docs" / "examples"
RUNNERS = {"redis_cli.sh": "sh", "redis_py.py": sys.executable, "ioredis.js": "node"}


@pytest.fixture(scope="session")
def node_modules():
    home = ROOT / "build" / "examples"
    home.mkdir(parents=True, exist_ok=True)
    shutil.copy(EXAMPLES / "package.json", home)
    install = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=home, check=True, timeout=120)
    return home / "node_modules"


@pytest.fixture
def run(request, cluster, example):
    environment = dict(os.environ)
    if example.endswith(".js"):
        environment["NODE_PATH"] = str(request.getfixturevalue("node_modules"))
    stranger = next(node for node in cluster.nodes if node is not cluster.owner("emails"))
    command = [RUNNERS[example], EXAMPLES / example, "127.0.0.1", str(stranger.port)]
    return lambda: subprocess.check_output(command, env=environment, text=True, timeout=60)


@pytest.mark.parametrize("example", RUNNERS)
def test_an_example_finishes_its_job(cluster, run):
    assert run() == "hello 1\n"
    assert cluster.owner("emails")("DROP", "emails") == 0


@pytest.mark.parametrize("example", ["redis_py.py", "ioredis.js"])
def test_an_example_retries_through_a_slot_move(cluster, run, background):
    source = cluster.owner("emails")
    target = next(node for node in cluster.nodes if node is not source)
    move = key_slot(b"emails"), source, target
    cluster.begin_move(*move)
    try:
        output = background(run)
        wait_until(lambda: calls(source, "mymod.put")[1] > 1 or output.done())
    finally:
        cluster.finish_move(*move)
    assert output.result(60) == "hello 1\n"
    assert target("DROP", "emails") == 0
