"""Copies and subclasses of the public classes."""

import copy
import pickle

import pytest

from gitstate import Agent, ConflictError, Store


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_copy_of_an_agent_is_another_writer(tmp_path, clone):
    agent = Store(tmp_path).agent("a")
    agent.save("start", [])
    clone(agent).append("theirs", [1])
    with pytest.raises(ConflictError):
        agent.append("ours", [2])


def test_a_subclass_of_store_makes_every_agent(tmp_path):
    class Traced(Agent):
        pass

    class Tenant(Store):
        def agent(self, name):
            return Traced(self, f"tenant/{name}")

    store = Tenant(tmp_path)
    store.agent("a").save("start")
    fork = store.agent("a").fork(None, "b")
    assert (type(fork), fork.name) == (Traced, "tenant/b")
    assert "a" in store


def test_a_subclass_of_store_may_have_a_cache_of_its_own(tmp_path):
    class Caching(Store):
        def __init__(self, path):
            super().__init__(path)
            self._cache = {}

    assert Caching(tmp_path).agent("a").save("start").number == 1
