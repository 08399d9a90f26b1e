import pytest

from tests.support.beanstalkd import Gateway


@pytest.fixture
def gateway(server):
    with Gateway(server.url) as gateway:
        yield gateway
