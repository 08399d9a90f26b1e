""".ci/install, on a PATH that has no package manager."""

import shutil
import subprocess
import sys

import pytest

from tests.support.commands import ROOT


@pytest.fixture
def install(tmp_path):
    """Run it with programs that do nothing but print the given lines."""
    for tool in ("sed", "sort"):
        (tmp_path / tool).symlink_to(shutil.which(tool))

    def run(goal, **programs):
        for name, line in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\necho {line}\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": str(tmp_path), "PYTHON": sys.executable, "REDIS_SERVER": "server"}
        command = ["/bin/sh", ROOT / ".ci/install", goal]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_what_is_missing_is_named(install):
    result = install("bench", cc="")
    assert result.returncode == 1
    assert result.stderr.split(":")[-1].split() == ["make", "beanstalkd", "nodejs", "npm"]


def test_redis_must_be_7_or_later(install):
    old = install("run", cc="", make="", server="Redis server v=6.0.16 sha=0")
    assert old.returncode == 1
    assert "is Redis 6.0.16, and pyctl needs 7.0.6 or later" in old.stderr
    assert install("run", server="Valkey server v=10.0.0 sha=0").returncode == 0
