"""What the saver refuses, and what it then says."""

import subprocess
import sys

import pytest

from gitstate.errors import (
    ConflictError,
    InvalidInputError,
    UnsupportedFormatError,
)
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD
from tests.integrations.langgraph.support import steps


def test_an_agent_that_is_no_thread_is_left_alone(saver, agent):
    agent.save("mine", {"log": ["precious"]})
    for action in (
        lambda: graphs.abc(saver).invoke({"log": []}, THREAD),
        lambda: saver.delete_thread("t"),
        lambda: saver.prune(["t"]),
    ):
        with pytest.raises(ConflictError, match="not saved by a graph"):
            action()
    assert list(saver.list(None)) == []
    assert steps(agent) == ["mine"]


def test_mistakes_are_explained_and_create_nothing(store, saver):
    with pytest.raises(InvalidInputError, match="needs a thread_id"):
        saver.get_tuple({"configurable": {}})
    with pytest.raises(InvalidInputError, match=r"Pass \['t'\]"):
        saver.prune("t")
    with pytest.raises(InvalidInputError, match="Use 'keep_latest'"):
        saver.prune(["t"], strategy="oldest")
    assert saver.get_tuple(THREAD) is None
    assert not store.path.exists()


def test_a_database_left_in_the_call_is_refused_before_a_node_runs(tmp_path):
    (tmp_path / "checkpoints.db").touch()
    for given in (tmp_path / "checkpoints.db", ":memory:"):
        with pytest.raises(InvalidInputError, match="a folder"):
            GitSaver(given)


def test_a_newer_layout_is_refused(saver, agent):
    agent.save("future", {}, meta={"langgraph": {"format": 2}})
    with pytest.raises(UnsupportedFormatError, match="Upgrade gitstate"):
        saver.get_tuple(THREAD)


def test_importing_without_langgraph_says_what_to_install():
    code = "import sys; sys.modules['langgraph'] = None; import gitstate.integrations.langgraph"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install -U langgraph" in result.stderr
