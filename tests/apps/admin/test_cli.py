import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyctl.admin import FAILURES
from pyctl.cli import main
from tests.apps.admin.support import HOSTILE, bury, envelope, fail_ready
from tests.support.servers import wait_until


def start(url, *args, **options):
    command = [sys.executable, "-m", "pyctl", *args, "--url", url]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "text": True} | options)


def test_a_bad_deploy_is_triaged(cluster, cli, queue):
    for tube in cluster.tubes:
        bury(queue, tube, 400, exception="ImportError")
    bury(queue, "t", 2, task="bill")
    _, first, second = cli("failures").splitlines()
    assert first.split()[:3] == ["1200", "send", "ImportError"] and "bill" in second
    cause = "--exception", "ImportError", "--since", "1h"
    assert cli("failures", "retry", *cause, "--dry-run").startswith("Would retry 1,200 jobs in")
    assert cli("failures", "retry", *cause, "--limit", 10) == "Retried 10 of 10 jobs. Finished.\n"
    report = cli("failures", "retry", *cause, "--json")
    assert (report["phase"], report["done"]) == ("finished", 1190)
    assert cli("failures", "move", "--to", "parked").startswith("Moved 2 of 2")
    assert cli("failures", "count", "--tube", "parked") == "2\n"
    assert cli("jobs", "count", "--state", "READY", "--json") == {"count": 1200}


def test_failures_are_paged_shown_and_retried_by_id(cli, queue):
    a, b, c = bury(queue, "t", 3)
    page = cli("failures", "list", "--limit", 2, "--json")
    assert [job["id"] for job in page["jobs"]] == [a, b]
    assert page["jobs"][0]["body"] == envelope("send", "t", 0).decode()
    assert str(c) in cli("failures", "list", "--after", page["cursor"])
    assert "  line 1\n  line 2" in cli("failures", "show", b)
    assert cli("jobs", "show", b, "--json")["failed-worker"] == "w1"
    cli("failures", "retry", page["jobs"][1]["ref"])
    assert "changed" in cli("failures", "retry", b, status=1)
    assert "changed" in cli("failures", "delete", b, "--yes", status=1)
    assert [job["state"] for job in cli("jobs", "--json")["jobs"]] == ["buried", "ready", "buried"]


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_deleting_asks_first(cli, admin, queue, answer):
    bury(queue, "t", 3)
    assert "--yes" in cli("failures", "delete", stdin=answer, status=1)
    assert "Delete 3 jobs in t (3)?" in cli.last.stderr and admin.count() == 3
    cli("failures", "delete", stdin="y\n")
    assert admin.count() == 0


def test_an_interrupted_retry_says_how_to_go_on(cli, admin, queue, url):
    bury(queue, "t", 5)
    with start(url, "failures", "retry", "--rate", "0.01", stderr=subprocess.PIPE) as process:
        wait_until(lambda: admin.tube("t").ready)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out) == (130, "Retried 1 of 5 jobs.\n")
    fail_ready(queue, "t")
    assert cli("failures", "retry", *err.split()[-2:]).startswith("Retried 4 of 4")


def test_going_on_keeps_to_the_first_limit(cli, admin, queue, url):
    bury(queue, "t", 9)
    words = "failures", "retry", "--limit", "3"
    with start(url, *words, "--rate", "0.01", stderr=subprocess.PIPE) as process:
        wait_until(lambda: admin.tube("t").ready)
        process.terminate()
        advice = process.communicate()[1].partition(" with ")[2]
    cli(*words, *advice.split())
    assert admin.tube("t").ready == 3


def test_a_terminal_gets_a_progress_bar_and_wait_reports_the_end(admin, queue, url):
    bury(queue, "t", 3)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with start(url, "failures", "retry", "--wait", stderr=terminal, env=environment) as process:
        os.close(terminal)
        queue.ack(queue.reserve("t", timeout=15))
        fail_ready(queue, "t")
        drawn = b""
        with suppress(OSError):
            while data := os.read(screen, 65536):
                drawn += data
        assert "1 ended and 2 failed again" in process.stdout.read()
    os.close(screen)
    assert process.returncode == 1 and b"3/3" in drawn and admin.count(FAILURES) == 2


def test_users_text_cannot_steer_a_terminal(cli, queue):
    job_id = queue.put("t", f'{{"task": "\x1b[2J", "x": "{HOSTILE}"}}', unique=HOSTILE)
    job = queue.reserve("t", worker=HOSTILE)
    queue.fail(job, exception=HOSTILE, error=HOSTILE, backtrace=HOSTILE, final=True)
    queue.heartbeat("w", host=HOSTILE, ttl=60)
    queue.schedule("t", HOSTILE, "x", every=3600)
    (block,) = cli("keys", "*:jobs:*", "--json")["keys"]
    for words in (
        *(["jobs"], ["jobs", "show", job_id], ["failures"], ["failures", "list"]),
        *(["workers"], ["workers", "hosts"], ["workers", "show", "w"], ["schedules"]),
        ["keys", "show", block["key"]],
    ):
        text = cli(*words)
        assert "\\x1b]0;title" in text and text.replace("\n", "").isprintable(), words
    assert cli("failures", "--json")[0]["exception"] == HOSTILE


def test_tubes_workers_schedules_and_servers(cluster, cli, queue):
    queue.put_many("b", ["x", "y"])
    queue.schedule("a", "tick", "x", every=3600)
    assert cli("tubes", "--names") == "a\nb\n"
    assert cli("tubes", "--nonempty", "--json")[0]["ready"] == 2
    assert cli("tubes", "--sort", "oldest", "--desc").splitlines()[1].split()[:2] == ["b", "2"]
    assert cli("tubes", "--totals", "--json")["pending"] == 2

    assert queue.find(int(cli("schedules", "run", "a", "tick"))) == "a"
    cli("schedules", "remove", "a", "tick")
    assert cli("schedules", "--json") == []

    queue.heartbeat("w", host="h", ttl=60)
    assert "no worker ghost" in cli("workers", "pause", "ghost", "w", status=1)
    assert cli("workers", "--host", "h", "--json")[0]["order"] == "pause"
    cli("workers", "remove", "w")
    assert cli("workers", "count", "--json")["total"] == 0

    assert len(cli("info").splitlines()) == 4
    ports = cli("info", "tcp_port").splitlines()[1].split()
    assert ports == ["tcp_port", *(str(node.port) for node in cluster.nodes)]
    assert "persistence" in cli("doctor", status=1) and "Remedy: " in cli.last.stdout


def test_export_and_import_through_files_and_pipes(cli, queue, url, tmp_path):
    queue.put_many("t", [b"\xff", b"text"])
    file = tmp_path / "jobs.jsonl"
    cli("export", file, "--tube", "t")
    assert file.read_text() == cli("export") and os.listdir(tmp_path) == [file.name]
    cli("export", file, "--url", url.replace("//", "//nobody:wrong@"), status=1)
    assert file.read_text().count("\n") == 2 and os.listdir(tmp_path) == [file.name]
    with start(url, "import", "--to", "u", "--json", stdin=subprocess.PIPE) as process:
        assert json.loads(process.communicate(file.read_text())[0])["created"] == 2
    assert "skipped 2" in cli("import", file, "--to", "u")
    assert "Line 3" in cli("import", stdin=file.read_text() + "oops\n", status=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["jobs", "--since", "15"], "15m"),
        (["jobs", "--after", "nonsense"], "cursor"),
        (["jobs", "delete", "--tube", "", "--yes"], "empty"),
        (["jobs", "delete", "--body", "a", "--body", "b", "--yes"], "--body only once"),
        (["failures", "retry", "--rate", "1e-320"], "rate must be"),
        (["gateway", "--listen", "11300"], "not HOST:PORT"),
        (["failures", "retry", "emails"], "id or ref"),
        (["failures", "move", "--to", "a b"], "tube name"),
        (["tubes", "--sort", "colour"], "sorted by"),
        (["import", "/no/such/file"], "No such file"),
    ],
)
def test_bad_input_gets_one_line(url, words, cause):
    result = CliRunner().invoke(main, [*words, "--url", url])
    assert result.exit_code and cause in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("login", ["user:s3cr@t@host", "host?password=s3cr@t"])
@pytest.mark.parametrize("command", ["doctor", "import-beanstalkd"])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(cli, command, login):
    complaint = cli(command, f"redis://{login}", status=2)
    assert "redis://" in complaint and "s3cr" not in complaint


def test_every_command_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/admin.md").read_text()
    assert [name for name in main.commands if not re.search(f"`{name}[ `]", manual)] == []
