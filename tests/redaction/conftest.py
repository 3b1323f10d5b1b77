import pytest

from gitstate import Store
from tests.remotes.conftest import remote, there

__all__ = ["remote", "there"]


@pytest.fixture
def here(tmp_path):
    return Store(tmp_path / "here", durable=False).agent("researcher")
