import pytest

from tests.support.rpc import channel_to
from tests.support.servers import shared_server


@pytest.fixture(scope="module")
def node():
    return shared_server()


@pytest.fixture
def channel(node):
    with channel_to(node.target) as channel:
        yield channel
