import pytest

from gitstate import Store
from tests.remotes.servers import bare


@pytest.fixture
def remote(tmp_path):
    return bare(tmp_path / "served" / "remote.git")


@pytest.fixture
def here(address_of):
    return Store(address_of("here")).agent("researcher")


@pytest.fixture
def there(address_of):
    return Store(address_of("there")).agent("researcher")
