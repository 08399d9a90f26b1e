"""A wheel and a git URL each install outside the checkout, with the module inside."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, Up, connect, run
from tests.support.servers import free_ports


def check(*command, cwd):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, without what was built in it."""
    copy = tmp_path / "source"
    copy.mkdir()
    for name in ("pyctl", "native"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pyc*"))
    for file in [ROOT / "pyproject.toml", ROOT / ".gitignore", ROOT / "README.md"]:
        shutil.copy(file, copy)
    return copy


def wheel(source):
    """Built from the source distribution, which proves that too."""
    check(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    [path] = source.glob("dist/redis_pyctl-*-py3-none-linux_*.whl")
    return str(path)


def git_url(source):
    check("git", "init", "-q", cwd=source)
    check("git", "add", ".", cwd=source)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    check("git", *identity, "commit", "-q", "--no-gpg-sign", "-m", "Copy", cwd=source)
    return f"git+file://{source}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_install_runs_jobs_without_the_checkout(tmp_path, source, requirement):
    venv = tmp_path / "venv"
    check(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "--python", venv / "bin" / "python"
    check(*pip, "install", "--no-compile", requirement(source), cwd=tmp_path)
    shutil.rmtree(source)
    installed = {"program": [venv / "bin" / "pyctl"], "PYTHONPATH": ""}

    module = Path(run("module-path", **installed).stdout.strip())
    assert module.is_relative_to(venv.resolve())
    assert (module.parent / "py.typed").exists()

    port = free_ports()
    with Up("--port", port, "--dir", tmp_path / "data", **installed):
        job = connect(port).execute_command("MYMOD.PUT", "t", "hello")
        assert connect(port).execute_command("MYMOD.PEEK", "t", job) == [job, b"hello"]

    file = tmp_path / "queue.toml"
    file.write_text(f'[[shard]]\nid = 1\naddress = "127.0.0.1:{port}"\n')
    assert "0-16383" in run("set-cluster", "--check", file, **installed).stdout
    if requirement is wheel:
        built = run("build", "--name", "ACME", cwd=tmp_path, **installed)
        assert (tmp_path / "acme.so").exists(), built.stderr
