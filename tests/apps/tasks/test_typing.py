"""A task keeps its signature. Strict mypy also fails on an ignore that is not needed."""

import subprocess
import sys

from tests.apps.worker.support import ROOT

PROGRAM = """
from typing import assert_type

import pyctl

app = pyctl.App()


@app.task(tube="emails", retries=5)
def send(to: str, *, copies: int = 1) -> int:
    return copies


@app.task
async def fetch(url: str) -> bytes:
    return b""


async def main() -> None:
    assert_type(send("a"), int)
    assert_type(await fetch("a"), bytes)
    assert_type(send.result(send.options(delay=1).put("a", copies=2)), int)
    assert_type(fetch.result(1), bytes)
    assert_type(await fetch.aresult(await fetch.aput("a")), bytes)
    send(1)  # type: ignore[arg-type]
    send.put()  # type: ignore[call-arg]
    send.options(priority=1).put("a", copies="2")  # type: ignore[arg-type]
    send.options(dealy=1)  # type: ignore[call-arg]
    await fetch.aput(1)  # type: ignore[arg-type]
"""


def test_mypy_sees_parameters_and_results(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
