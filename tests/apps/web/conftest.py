import httpx
import pytest

import pyctl
from tests.apps.web.support import SAME_ORIGIN, chromium, dashboard
from tests.support.cluster import Cluster
from tests.support.commands import refresh_libraries

WATCHFUL = """
  addEventListener("securitypolicyviolation", (event) => console.error(event.violatedDirective));
  // The pauses between live updates, ten times shorter.
  const wait = setTimeout;
  window.setTimeout = (then, ms, ...rest) => wait(then, ms / 10, ...rest);
"""


@pytest.fixture(scope="package")
def shared_cluster():
    with Cluster("--cluster-node-timeout", 15000) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster.primaries:
        node.redis.flushall()
    return shared_cluster


@pytest.fixture
def queue(cluster):
    refresh_libraries()
    with pyctl.Client(cluster.primaries[0].url) as client:
        yield client


@pytest.fixture
def url(cluster):
    # Patient, so that neither a busy machine nor a shard that a test freezes counts as an outage.
    with dashboard(f"{cluster.primaries[0].url}?socket_timeout=30") as url:
        yield url


@pytest.fixture
def web(url):
    """A client that sends what a browser on one of the dashboard's pages does."""
    with httpx.Client(
        base_url=url, headers=SAME_ORIGIN, follow_redirects=True, trust_env=False, timeout=30
    ) as client:
        yield client


def _is_fault(line):
    return line.type == "error" and not line.text.startswith("Failed to load resource")


# Playwright keeps an event loop running in this thread, which other files' tests cannot have.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a dialog, a refused source or a foreign request."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    context, faults = browser.new_context(), []
    context.add_init_script(WATCHFUL)
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: _is_fault(line) and faults.append(line.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield page
    context.close()
    assert faults == []
