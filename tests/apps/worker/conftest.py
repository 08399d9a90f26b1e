import pytest

from tests.apps.worker import sample
from tests.apps.worker.support import Site


@pytest.fixture
def site(server, tmp_path):
    with Site(server.url, tmp_path) as site:
        yield site


@pytest.fixture
def queue(site):
    return sample.app.client
