"""A store of each format version opens whole, and can be written to."""

import tarfile

import pytest

from gitstate import ConflictError, OutcomeUnknownError, PrunedError, Store, UnstorableValueError
from tests.formats import sample
from tests.support import HAS_GIT, HAS_MODES, fsck, git, import_or_skip


def unpacked(version, folder):
    with tarfile.open(sample.FOLDER / f"version-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return Store(folder / "store")


@pytest.fixture
def old(tmp_path):
    return unpacked(1, tmp_path)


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


def test_the_files_of_format_2_are_there(tmp_path):
    agent = unpacked(2, tmp_path).agent("coder")
    assert dict(agent.load("plan").files) == sample.FILES | {"link": b"src/a.py"}
    assert agent.load("edit").files["src/a.py"] == b"print(2)\n"
    if HAS_MODES:
        agent.export_files("edit", tmp_path / "out")
        assert (tmp_path / "out/link").read_bytes() == b"print(2)\n"
        assert (tmp_path / "out/run.sh").stat().st_mode & 0o100
    assert agent.verify().ok
    assert agent.load(agent.save("next")).files["src/a.py"] == b"print(2)\n"
    fsck(agent.path)


def test_the_effects_of_format_2_are_there_and_do_not_run_again(tmp_path):
    agent = unpacked(2, tmp_path).agent("coder")
    assert [(effect.key[:12], effect.status, effect.number) for effect in agent.effects()] == [
        *(("early", "done", None), ("mail:PURGED-", "done", 1)),
        *(("unstorable", "done", 2), ("unknown", "unknown", 2)),
    ]
    assert repr(agent.once("early", pytest.fail, "ada", copies={2, 1})) == repr(sample.TYPES)
    pytest.raises(ConflictError, agent.once, "early", pytest.fail, "bob", copies={1, 2})
    assert "PURGED" in agent.once("mail:ada@example.com", pytest.fail, "sent to ada@example.com")
    pytest.raises(UnstorableValueError, agent.once, "unstorable", pytest.fail)
    pytest.raises(OutcomeUnknownError, agent.once, "unknown", pytest.fail, "x")
    assert [agent.once(key, lambda: "ran") for key in ("dropped", "forgotten")] == ["ran"] * 2
    assert agent.verify().ok
    fsck(agent.path)


def test_the_values_of_format_3_are_there(tmp_path):
    numpy, agent = pytest.importorskip("numpy"), unpacked(3, tmp_path).agent("analyst")
    for found, saved in zip(agent.load().memory, sample.newer_values(), strict=True):
        assert repr(found) == repr(saved) and numpy.array_equal(found, saved)
    assert agent.verify().ok
