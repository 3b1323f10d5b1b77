"""Restores among many abandoned branches, and the files under `refs/`, against stock git."""

import random

import pytest

from gitstate import Store
from gitstate.repo import refs
from gitstate.repo.disk import Disk
from gitstate.repo.objectstore import ObjectStore
from tests.support import fsck, git, run_git


def listed(path, *patterns):
    rows = git(path, "for-each-ref", "--format=%(refname) %(objectname)", *patterns).splitlines()
    return {name: bytes.fromhex(id) for name, id in map(str.split, rows)}


def test_restores_keep_a_branch_for_each_tip_and_no_other(tmp_path):
    chance, agent = random.Random(0), Store(tmp_path, durable=False).agent("agent")
    head, parents = agent.save("start", 0).number, {1: None}
    for _ in range(60):
        target, action = chance.choice(list(parents)), chance.random()
        if action < 0.55:
            head = agent.restore(target).checkpoint.number
        else:
            parent = target if action < 0.8 else head
            head = agent.save("step", action, parent=parent).number
            parents[head] = parent
        tips = parents.keys() - parents.values() - {head}
        found = listed(agent.path, refs.ABANDONED)
        assert found.keys() == {f"{refs.ABANDONED}{tip}" for tip in tips}
        if chance.random() < 0.1:
            agent = Store(tmp_path, durable=False).agent("agent")
    assert agent.verify().ok


@pytest.mark.parametrize("meddling", ["deleted", "moved", "no-packed-refs"])
def test_a_restore_puts_back_a_branch_that_it_did_not_change(agent, meddling):
    first = agent.save("start", 0)
    for number in range(3):
        agent.save("try", number)
        agent.restore(first)
    before = listed(agent.path, refs.ABANDONED)
    if meddling == "no-packed-refs":
        (agent.path / "packed-refs").unlink()
    else:
        how = ["-d", "refs/heads/abandoned/3"]
        git(agent.path, "update-ref", *(how if meddling == "deleted" else [how[1], first.commit]))
    agent.save("try", 3)
    agent.restore(first)
    assert before.items() < listed(agent.path, refs.ABANDONED).items()


@pytest.mark.parametrize("way", ["retry", "revisit"])
def test_a_restore_touches_no_more_with_more_branches(tmp_path, monkeypatch, way):
    touched = []
    for owner, name in ((ObjectStore, "commit"), (Disk, "open"), (Disk, "remove")):
        original = getattr(owner, name)

        def counted(*arguments, real=original, **options):
            touched.append(arguments)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    def work(branches):
        agent = Store(tmp_path, durable=False).agent(f"with-{branches}")
        agent.save("start", 0)
        for number in range(branches + 1):
            agent.save("try", number, parent=1)
        agent.restore(2)
        if way == "retry":
            agent.save("try", -1)
        agent.gc()
        touched.clear()
        agent.restore("HEAD~1" if way == "retry" else branches)
        return len(touched)

    assert work(60) <= work(5) + 5


STRAYS = [".DS_Store", "._main", ".hidden/ref", "old.lock", "older.lock/ref"]
BAD_NAMES = ["main 2", "main~", "a..b", "a@{1}", "a[1]", "a^"]
FOLDERS = ["refs", "refs/heads", "refs/heads/abandoned", "refs/tags"]


def scatter(agent, names, content):
    paths = [agent.path / folder / name for folder in FOLDERS for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return paths


def test_the_loose_refs_are_those_that_git_lists(agent):
    saved = agent.save("plan", 1)
    scatter(agent, [*STRAYS, *BAD_NAMES, "a.b", "a@b", "lock", "x.locks"], saved.commit.encode())
    assert refs.read_all(Disk(str(agent.path))) == listed(agent.path)


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.folder
def test_files_that_git_ignores_stop_nothing_and_stay(agent, has_journal):
    for number in range(4):
        agent.save(f"step-{number}", {"key": "hunter2-hunter2", "number": number})
    agent.restore(3)
    agent.gc()
    if not has_journal:
        (agent.path / "gitstate/journal").unlink()
    paths = scatter(agent, STRAYS, b"\0\0\0\1Bud1")
    assert run_git(agent.path, "fsck").returncode == 0

    agent = Store(agent.store.address).agent(agent.name)
    assert agent.verify().ok
    agent.save("more")
    agent.prune(2)
    agent.purge("hunter2-hunter2")
    agent.gc()
    assert agent.verify(fix=True).ok
    assert [found.number for found in agent.log()] == [5, 3]
    assert "hunter2" not in agent.load().memory["key"]
    assert all(path.exists() for path in paths)
    fsck(agent.path)
