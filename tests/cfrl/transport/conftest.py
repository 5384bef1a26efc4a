import pytest
from relay import free_address

from cfrl.transport.folder import ROUNDS, HubFolder


@pytest.fixture
def make_hub(tmp_path):
    def make(address=None, sites=("north", "south"), **keywords):
        return HubFolder.create(tmp_path / "hub", address or free_address(), sites, ROUNDS, {}, **keywords)

    return make
