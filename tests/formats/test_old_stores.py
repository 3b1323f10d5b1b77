"""A store of each format version opens whole, and can be written to."""

import tarfile

import pytest

from gitstate import PrunedError, Store
from tests.formats import sample
from tests.support import HAS_GIT, fsck, git, import_or_skip


@pytest.fixture(params=[1])
def old(request, tmp_path):
    with tarfile.open(sample.FOLDER / f"version-{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Store(tmp_path / "store")


def test_everything_is_there(old):
    assert old.agents() == ["researcher", "thread", sample.LONG_NAME]
    assert old.agent(sample.LONG_NAME).load().memory == "named by a hash"
    agent = old.agent("researcher")
    assert [checkpoint.number for checkpoint in agent.log(all=True)] == [6, 4, 3, 2]
    assert repr(agent.load("types").memory) == repr(sample.TYPES)
    assert repr(agent.checkpoint("types").meta) == "{'cost': Decimal('0.5')}"
    large = agent.load("Large: state")
    assert (large.memory, large.decisions, large.extra) == (sample.LARGE, ["first"], {"cursor": 3})
    assert agent.get("messages[-1]", 4) == "more"
    assert agent.load().memory == {"budget": 9}
    pytest.raises(PrunedError, agent.load, 5)
    assert [event.kind for event in old.events()] == ["restore", "prune"]
    assert all(old.agent(name).verify().ok for name in old.agents())


def test_an_equal_state_still_gets_the_same_tree(old):
    agent = old.agent("researcher")
    again = agent.save("again", sample.LARGE)
    assert again.number == 7
    if HAS_GIT:
        commits = (again.commit, agent.checkpoint(3).commit)
        assert len({git(agent.path, "rev-parse", f"{commit}:memory") for commit in commits}) == 1
    fsck(agent.path)


def test_an_interrupted_graph_resumes(old):
    resume = import_or_skip("langgraph.types").Command(resume="Ada")
    assert sample.graph(old).invoke(resume, sample.THREAD) == {"log": ["hello", "Ada"]}
