import pytest

from gitstate import Store
from gitstate.integrations.langgraph import GitSaver


@pytest.fixture
def store(address):
    return Store(address, durable=False)


@pytest.fixture
def saver(store):
    return GitSaver(store)


@pytest.fixture
def agent(store):
    return store.agent("t")
