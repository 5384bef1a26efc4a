import pytest
from hubs import Network


@pytest.fixture
def net(tmp_path):
    with Network(tmp_path) as network:
        yield network
