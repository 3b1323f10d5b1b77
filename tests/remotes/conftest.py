import pytest

from gitstate import Store
from tests.remotes.servers import bare


@pytest.fixture
def remote(tmp_path):
    return bare(tmp_path / "served" / "remote.git")


@pytest.fixture
def here(tmp_path):
    return Store(tmp_path / "here").agent("researcher")


@pytest.fixture
def there(tmp_path):
    return Store(tmp_path / "there").agent("researcher")
