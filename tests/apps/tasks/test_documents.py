"""The tutorial and the recipes, run from their own code blocks."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.apps.worker.support import ROOT, Worker
from tests.support.servers import free_ports, wait_until


class Reader:
    """Somebody who follows a document in an empty directory."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.stack = stack
        self.environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def blocks(self, document, url, heading=""):
        """Save the blocks that name a file, and return the others."""
        self.environment["PYCTL_URL"] = url
        text = (ROOT / "docs" / document).read_text().replace("redis://127.0.0.1:6379", url)
        if heading:
            text = text.split(f"## {heading}\n")[1].split("\n## ")[0]
        others = []
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
            if language == "python":
                self.save(re.match(r"# (\S+)", code)[1], code)
            else:
                others.append(code)
        return others

    def save(self, name, code):
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(code)

    @property
    def process_options(self):
        return {"cwd": self.directory, "env": os.environ | self.environment, "text": True}

    def run(self, command):
        return subprocess.check_output(shlex.split(command), timeout=60, **self.process_options)

    def start_worker(self, command):
        assert command.startswith("pyctl worker ")
        worker = Worker(
            command.split()[2:], self.environment, self.directory / "log", self.directory
        )
        self.stack.callback(worker.kill)
        return worker


@pytest.fixture
def reader(tmp_path):
    with ExitStack() as stack:
        yield Reader(tmp_path, stack)


def test_the_readme(reader, server):
    *_, session = reader.blocks("../README.md", server.url)
    *lines, _dashboard = session.replace("redis-cli", f"redis-cli -p {server.port}").splitlines()
    output = "".join(map(reader.run, lines))
    assert sorted(re.findall(r"Sent to (.)@", output)) == ["a", "b"]


def test_the_tutorial(reader):
    port = free_ports()
    up, work, *sessions = reader.blocks("tutorial.md", f"redis://127.0.0.1:{port}")
    command = [*up.split(), "--port", str(port), "--dir", "data"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, **reader.process_options)
    reader.stack.enter_context(server)
    reader.stack.callback(server.terminate)
    assert any(line.startswith("ready") for line in server.stdout) and len(sessions) == 4
    worker = reader.start_worker(work)
    for session in sessions:
        command, _, output = session.partition("\n")
        assert reader.run(command.removeprefix("$ ")) == output
    wait_until(lambda: worker.log.count("Sent to ") == 3)
    assert worker.stop() == 0


DJANGO_SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "accounts"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
"""
DJANGO_VISITS = """
from mysite.worker import app
from django.core.management import call_command
from django.db import transaction
from django.test import RequestFactory
from accounts.views import sign_up

def visit(name):
    sign_up(RequestFactory().post("/", {"name": name, "email": f"{name}@example.com"}))

call_command("migrate", verbosity=0)
with transaction.atomic():
    visit("rolled-back")
    transaction.set_rollback(True)
with transaction.atomic():
    visit("committed")
    assert "emails" not in app.client.tubes()
assert app.client.stats_tube("emails")["total-jobs"] == 1
with app.inline():
    visit("inline")
"""


def test_the_django_recipe(reader, server):
    (work,) = reader.blocks("recipes.md", server.url, "Django")
    reader.save("mysite/settings.py", DJANGO_SETTINGS)
    reader.save("visits.py", DJANGO_VISITS)
    assert "To: inline@example.com" in reader.run("python visits.py")
    worker = reader.start_worker(f"{work} --burst")
    assert worker.wait() == 0
    assert re.findall(r"^To: (.*)", worker.log, re.M) == ["committed@example.com"]


FASTAPI_VISITS = """
import sqlite3
from contextlib import suppress
from fastapi.testclient import TestClient
from shop import api, jobs

sqlite3.connect("shop.db").execute("CREATE TABLE orders (item, count CHECK (count > 0))")
with TestClient(api) as web:
    with suppress(sqlite3.IntegrityError):
        web.post("/orders", json={"item": "tea", "count": 0})
    job = web.post("/orders", json={"item": "tea", "count": 2}).json()["job"]
    print(web.get(f"/invoices/{job}").json(), jobs.client.stats_tube("default")["total-jobs"])
    print(web.get(f"/invoices/{job + 1000}").status_code)
    print(web.post("/quotes", json={"item": "tea", "count": 2}).json())
"""


def test_the_fastapi_recipe(reader, server):
    (work,) = reader.blocks("recipes.md", server.url, "FastAPI")
    reader.save("visits.py", FASTAPI_VISITS)
    reader.start_worker(work)
    assert reader.run("python visits.py").splitlines() == [
        "{'invoice': 'Invoice for 2 x tea'} 1",
        "404",
        "{'cents': 500}",
    ]
