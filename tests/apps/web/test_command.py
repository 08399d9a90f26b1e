"""`pyctl dashboard` as a process."""

import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tests.apps.web.support import SAME_ORIGIN, settled
from tests.support.commands import PYCTL, Up, environment, refusal


@contextmanager
def running(cluster, *words, **variables):
    command = [*PYCTL, "dashboard", "--listen", "127.0.0.1:0", *map(str, words)]
    env = environment(PYCTL_URL=cluster.primaries[0].url, **variables)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as process:
        try:
            word, url = Up.next_line(process.stdout).split()
            assert word == "ready"
            with httpx.Client(base_url=url, headers=SAME_ORIGIN, trust_env=False) as web:
                yield process, web
        finally:
            process.kill()


def test_it_serves_until_stopped_and_owns_up_to_unfinished_work(cluster, queue):
    queue.put_many("emails", ["x"] * 10)
    with running(cluster) as (process, web):
        taken = f"127.0.0.1:{web.base_url.port}"
        assert f"Cannot listen on {taken}" in refusal("dashboard", "--listen", taken)
        place = web.post("/operation/begin?action=delete&rate=0.01").headers["location"]
        assert "10 jobs to delete" in settled(web, place)
        web.post(place.replace("?", "/confirm?"))
        process.send_signal(signal.SIGTERM)
        assert "cut short" in process.communicate(timeout=30)[1]
        assert process.returncode == 0


def test_the_password_comes_from_a_file_as_an_editor_saves_it(cluster, queue, tmp_path):
    (tmp_path / "password").write_bytes("\ufeffsésame ouvre\r\n\r\n".encode())
    options = "--password-file", tmp_path / "password", "--allow-host", "queue.example.com"
    with running(cluster, *options, "--read-only", PYCTL_METRICS_TOKEN="token") as (process, web):
        assert web.get("/metrics", headers={"Authorization": "Bearer token"}).status_code == 200
        assert web.get("/tubes", headers={"Host": "queue.example.com"}).status_code == 303
        assert web.post("/login", data={"password": "sésame ouvre"}).status_code == 303
        assert web.get("/tubes").status_code == 200
        assert web.post("/tube/pause?name=emails").text == "This dashboard is read-only."
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30) == ("", "")


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        (["--listen", "0.0.0.0:0"], {}, "needs a login"),
        (["--listen", "127.0.0.1:0", "--allow-host", "queue.example.com"], {}, "needs a login"),
        (["--listen", "127.0.0.1:0"], {"PYCTL_DASHBOARD_PASSWORD": ""}, "password is empty"),
        (["--listen", ":80"], {}, "not HOST:PORT"),
    ],
)
def test_it_refuses_to_start_unsafely(words, variables, cause):
    assert cause in refusal("dashboard", *words, **variables)
