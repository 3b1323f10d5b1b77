import pytest

from gitstate import Store
from gitstate.integrations.langgraph import GitSaver


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", durable=False)


@pytest.fixture
def saver(store):
    return GitSaver(store)


@pytest.fixture
def agent(store):
    return store.agent("t")
