"""A job runs the function that it was put for, or none."""

import os
import subprocess
import sys

import pytest

from tests.apps.worker.support import count, stats

TASKS = """
from hub import app

@app.task
def purge() -> None:
    print("purged by", __name__)

if __name__ == "__main__":
    import {package}.tasks
    print(purge.put())
"""


@pytest.fixture
def project(site):
    root = site.directory
    (root / "hub.py").write_text("import pyctl\napp = pyctl.App()\n")
    (root / "both.py").write_text("import billing.tasks, users.tasks\nfrom hub import app\n")
    for package in ("billing", "users"):
        (root / package).mkdir()
        (root / package / "__init__.py").touch()
        (root / package / "tasks.py").write_text(TASKS.format(package=package))
    return root


def put_by(site, *arguments):
    environment = os.environ | {"PYCTL_URL": site.url, "PYTHONPATH": str(site.directory)}
    command = [sys.executable, *arguments]
    return int(subprocess.check_output(command, cwd=site.directory, env=environment, timeout=30))


def test_a_worker_that_lacks_a_module_does_not_run_a_namesake(site, project):
    id = put_by(site, "-c", "from billing.tasks import purge; print(purge.put())")
    worker = site.start("--burst", target="users.tasks:app", cwd=project)
    assert worker.wait() == 0 and "purged by" not in worker.log
    assert stats(id)["error"] == (
        b"The app has no task 'billing.tasks.purge', though it has users.tasks.purge."
    )


def test_a_script_names_its_tasks_as_the_worker_does(site, project):
    put_by(site, "billing/tasks.py")
    put_by(site, "-m", "users.tasks")
    worker = site.start("--burst", "--concurrency", 1, target="both:app", cwd=project)
    assert worker.wait() == 0 and count("buried") == 0
    assert "purged by billing.tasks\npurged by users.tasks\n" in worker.log


def test_a_name_without_a_module_must_fit_only_one_task(site, project, queue):
    queue.put("default", '{"task": "purge"}')
    worker = site.start("--burst", target="users.tasks:app", cwd=project)
    assert worker.wait() == 0 and "purged by users.tasks" in worker.log
    id = queue.put("default", '{"task": "purge"}')
    assert site.start("--burst", target="both:app", cwd=project).wait() == 0
    assert stats(id)["error"].endswith(b"it has billing.tasks.purge, users.tasks.purge.")
