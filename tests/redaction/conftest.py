import pytest

from gitstate import Store
from tests.remotes.conftest import remote, there

__all__ = ["remote", "there"]


@pytest.fixture
def here(address_of):
    return Store(address_of("here"), durable=False).agent("researcher")
