"""Labels outlive their checkpoints, in every copy, until a purge."""

import pytest

from gitstate import SecretsFoundError, Store
from tests.support import fsck, git, import_or_skip, needs_git

EMAIL = "ann@example.com"


def labels(agent):
    (info,) = agent.store.find(agent.name)
    return info.labels


def stored(agent):
    return git(agent.path, "cat-file", "--batch-all-objects", "--batch")


@pytest.fixture
def agent(store):
    agent = store.agent("a")
    agent.save("s1", {}, meta={"email": EMAIL, "tier": "replaced-tier"})
    agent.save("s2", {}, meta={"tier": "gold", "score": float("inf")})
    for step in ("s3", "s4", "s5"):
        agent.save(step, {"step": step}, meta={"tokens": 1})
    return agent


LABELS = {"email": EMAIL, "score": float("inf"), "tier": "gold", "tokens": 1}


@pytest.fixture
def remote(tmp_path):
    git(tmp_path / "remote.git", "init", "--bare")
    return tmp_path / "remote.git"


@pytest.fixture
def other(agent, remote, tmp_path):
    agent.push(remote)
    other = Store(tmp_path / "other").agent("a")
    other.pull(remote)
    return other


def test_numpys_numbers_are_labels_as_pythons_are(store):
    numpy, agent = import_or_skip("numpy"), store.agent("a")
    numbers = {"loss": numpy.float32(0.1), "seed": numpy.int64(7), "won": numpy.True_}
    agent.save("train", meta=numbers | {"weights": numpy.ones(2)})
    assert repr(labels(agent)) == "{'loss': 0.1, 'seed': 7, 'won': True}"
    assert [info.name for info in store.find(where=numbers | {"seed": 7})] == ["a"]


@needs_git
def test_they_outlive_prunes_and_restores(store, agent):
    agent.prune(3)
    assert labels(agent.fork("s3", "fork")) == LABELS
    assert "replaced-tier" not in stored(agent)
    agent.save("s6", {}, meta={"tier": "silver"})
    for change in (
        lambda: agent.restore("s4"),
        lambda: agent.prune(abandoned=True),
        lambda: agent.prune(1),
        lambda: agent.once("raises the format", int),
        agent.gc,
    ):
        change()
        assert labels(agent) == LABELS | {"tier": "silver"}
    assert [(c.step, c.meta) for c in agent.log(all=True)] == [("s4", {"tokens": 1})]
    assert [info.name for info in store.find("a", where={"email": EMAIL})] == ["a"]
    fsck(agent.path)


@needs_git
def test_a_prune_keeps_nothing_for_keys_that_every_save_gives(store):
    agent = store.agent("a")
    for tokens in range(4):
        agent.save("s", {}, meta={"tokens": tokens, "user": "ann", "error": f"e{tokens}"})
        agent.prune(2)
    assert "Labels" not in stored(agent)


def test_the_first_release_opens_an_agent_that_keeps_some(store, agent, first_release):
    agent.prune(1)
    first_release(
        f"import gitstate; a = gitstate.Store({store.address!r}).agent('a');"
        "assert a.load().memory == {'step': 's5'} and a.verify().ok; a.save('s6', {})"
    )
    assert labels(agent) == LABELS


@needs_git
@pytest.mark.parametrize("kept_there", [None, 1, 2, 4])
def test_copies_agree_however_each_was_pruned(agent, other, kept_there):
    agent.prune(2)
    agent.push()
    if kept_there:
        other.prune(kept_there)
    other.pull()
    other.push()
    agent.pull()
    assert labels(agent) == labels(other) == LABELS
    assert agent.head == other.head
    assert not (agent.push().changed or other.pull().changed)


@needs_git
@pytest.mark.parametrize(
    "purger", ["the copy that pruned", "the other, before", "the other, after"]
)
def test_a_purge_reaches_them_in_every_copy(agent, other, purger):
    agent.prune(1)
    agent.push()
    if purger == "the other, after":
        other.pull()
    first, second = (agent, other) if purger == "the copy that pruned" else (other, agent)
    replacement = first.purge(EMAIL).replacement
    first.pull()
    first.push()
    second.pull()
    for copy in (agent, other):
        assert labels(copy) == LABELS | {"email": replacement}
        assert EMAIL not in stored(copy)


@needs_git
@pytest.mark.parametrize("heir_was_pushed", [False, True])
def test_the_secret_gate_reads_them(agent, remote, heir_was_pushed):
    agent.push(remote)
    agent.save("leak", {}, meta={"token": "ghp_" + "aB3dE6gH9" * 4})
    agent.restore("s5") if heir_was_pushed else agent.save("next", {})
    agent.prune(1, abandoned=True)
    with pytest.raises(SecretsFoundError, match=r"meta\.token"):
        agent.push()
