"""Stock git at work in the repository, and repositories that we did not make."""

import os
import shutil
import zlib

import pytest

from gitstate import (
    AgentNotFoundError,
    ConflictError,
    GitStateError,
    StorageError,
    Store,
    UnsupportedFormatError,
)
from gitstate.agent import handle_of
from gitstate.repo import commits, journal, upgrading
from gitstate.repo.disk import Disk
from tests.faults.interception import intercepting
from tests.faults.scenarios import memory
from tests.support import fsck, git, run_git

pytestmark = pytest.mark.folder


@pytest.fixture
def agent(agent):
    for number in (1, 2, 3):
        agent.save(f"step-{number}", memory(number))
    return agent


def reopened(agent):
    return Store(agent.store.address).agent(agent.name)


def numbers(agent, **options):
    return [checkpoint.number for checkpoint in reopened(agent).log(**options)]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def commit_by_hand(agent, message="by hand"):
    return git(agent.path, "commit-tree", "main^{tree}", "-p", "main", "-m", message)


def test_git_upkeep_between_the_saves_of_an_open_process(agent):
    chores = [["gc", "--prune=now"], ["pack-refs", "--all"], ["repack", "-adb", "--write-midx"]]
    for number, chore in enumerate(chores * 2, start=4):
        git(agent.path, *chore)
        saved = agent.save("step-1", memory(number))
        assert git(agent.path, "rev-parse", "main", "step-1").split() == [saved.commit] * 2
        fsck(agent.path)
    git(agent.path, "gc")
    agent.prune(2)
    fsck(agent.path)
    assert reopened(agent).load(8).memory == memory(8)


@pytest.mark.parametrize("is_open", [True, False])
def test_main_moved_back_by_hand_is_reported_once_and_loses_nothing(agent, is_open):
    if not is_open:
        agent.store.close()
    git(agent.path, "update-ref", "refs/heads/main", "main~2")
    with pytest.raises(ConflictError, match="Nothing is lost.*gitstate restore"):
        agent.save("next")
    agent.save("next")
    assert numbers(agent) == [4, 3, 2, 1]
    fsck(agent.path)


def test_a_commit_made_by_hand_is_kept_on_a_branch_through_a_prune(agent):
    foreign = commit_by_hand(agent)
    git(agent.path, "update-ref", "refs/heads/main", foreign)
    assert reopened(agent).load().memory == memory(3)
    with pytest.raises(ConflictError, match=f"moved/{foreign[:12]}"):
        agent.save("next")
    agent.save("next")
    assert agent.prune(1).held_by == (f"refs/heads/moved/{foreign[:12]}",)
    assert git(agent.path, "log", "-1", "--format=%s", foreign) == "by hand"
    fsck(agent.path)


def test_a_commit_made_by_hand_in_a_clone_is_set_aside_by_a_fix(agent):
    git(".", "clone", "--bare", agent.path, agent.store.path / "clone.git")
    clone = agent.store.agent("clone")
    git(clone.path, "update-ref", "refs/heads/main", foreign := commit_by_hand(clone))
    with pytest.raises(UnsupportedFormatError, match="verify --fix"):
        clone.load()
    assert clone.verify(fix=True).ok
    assert numbers(clone) == [3, 2, 1]
    assert git(clone.path, "rev-parse", f"moved/{foreign[:12]}") == foreign


def test_checkpoints_that_git_pushes_on_top_are_taken_up(agent):
    fork = agent.fork(None, "elsewhere")
    fork.save("step-4", memory(4))
    git(fork.path, "push", agent.path, "main")
    assert reopened(agent).load("step-4").memory == memory(4)
    pytest.raises(ConflictError, agent.append, "unaware")
    assert agent.save("step-5").number == 5
    assert agent.verify().ok


def test_a_users_tags_outlive_gitstates_upkeep(agent):
    git(agent.path, "tag", "--annotate", "-m", "a release", "v1", "main~1")
    git(agent.path, "pack-refs", "--all")
    wanted = git(agent.path, "rev-parse", "v1", "v1^{commit}")
    agent.prune(1)
    assert agent.verify(fix=True).ok
    assert git(agent.path, "rev-parse", "v1", "v1^{commit}") == wanted
    fsck(agent.path)


def test_a_local_clone_is_not_changed_through_the_files_that_it_links_to(agent):
    git(".", "clone", "--bare", agent.path, "clone.git")
    for number in range(12):
        agent.save("more", number)
    agent.prune(1)
    fsck("clone.git")


def test_a_clone_with_another_default_branch_and_no_tags_is_valid(agent):
    clone = agent.store.agent("clone")
    git(".", "clone", "--bare", "--no-tags", agent.path, clone.path)
    git(clone.path, "symbolic-ref", "HEAD", "refs/heads/master")
    assert clone.verify().ok
    saved = clone.save("next")
    assert git(clone.path, "rev-parse", "HEAD", "step-3").split() == [
        saved.commit,
        agent.head.commit,
    ]


def test_git_bisect_runs_on_a_repository(agent):
    git(agent.path, "bisect", "start", "--no-checkout", "main", "step-1")
    judge = "git cat-file -e BISECT_HEAD:memory.json 2>/dev/null || exit 1"
    found = run_git(agent.path, "bisect", "run", "sh", "-c", judge).stdout
    assert f"{agent.checkpoint(2).commit} is the first bad commit" in found.replace("'", "")
    assert agent.save("next").number == 4


def test_reading_writes_nothing_so_a_read_only_copy_works(agent, tmp_path):
    for path in agent.path.glob("objects/??/*"):
        path.write_bytes(b"")  # As after a power cut.

    def refuse(name, path, arguments, proceed):
        raise OSError(30, "Read-only file system")

    with intercepting(tmp_path, refuse), Store(agent.store.address) as store:
        copy = store.agent(agent.name)
        assert copy.load("step-2").memory == memory(2)
        assert len(copy.diff()) == 2
        assert copy.verify().damaged == ()
        assert copy.prune(1, dry_run=True).dropped == (1, 2)
        with pytest.raises(StorageError, match="Read-only.*writable"):
            copy.save("next")


@pytest.mark.parametrize("made_by", ["mkdir", "git init"])
def test_an_empty_folder_is_an_agent_with_no_checkpoints(agent, made_by):
    empty = agent.store.agent("empty")
    empty.path.mkdir() if made_by == "mkdir" else git(empty.path, "init", "--bare", "-b", "main")
    assert agent.store.agents() == [agent.name]
    pytest.raises(AgentNotFoundError, empty.load)
    assert empty.save("first").number == 1
    fsck(empty.path)


def test_a_project_that_is_no_agent_is_left_alone(agent):
    other = agent.store.agent("project")
    git(other.path, "init", "--bare", "-b", "main")
    commit = git(other.path, "commit-tree", git(other.path, "mktree", input=""), "-m", "work")
    git(other.path, "update-ref", "refs/heads/main", commit)
    for attempt in (other.load, other.gc, lambda: other.save("x"), lambda: other.verify(fix=True)):
        pytest.raises(UnsupportedFormatError, attempt)
    assert git(other.path, "for-each-ref").split() == [commit, "commit", "refs/heads/main"]


@pytest.mark.parametrize("where", ["journal", "clone"])
def test_a_newer_format_is_refused_untouched(tmp_path, monkeypatch, where):
    with monkeypatch.context() as future:
        future.setattr(commits, "FORMAT_VERSION", 99)
        future.setattr(journal, "FORMAT_VERSION", 99)
        agent = Store(tmp_path).agent("agent")
        agent.save("first")
        with handle_of(agent).writing("raise") as (repository, view):
            upgrading.raise_format(repository, view, 99)
    if where == "clone":
        (agent.path / "gitstate/journal").unlink()
    agent, before = reopened(agent), snapshot(tmp_path)
    for attempt in (agent.load, lambda: agent.save("x"), lambda: agent.verify(fix=True)):
        with pytest.raises(UnsupportedFormatError, match="Upgrade gitstate"):
            attempt()
    assert snapshot(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("option", [["--depth", "1", "--no-local"], ["--shared"]])
def test_a_partial_clone_is_refused(agent, option):
    git(".", "clone", "--bare", *option, agent.path, agent.store.path / "part.git")
    with pytest.raises(UnsupportedFormatError, match="git clone --bare"):
        agent.store.agent("part").load()


@pytest.mark.parametrize(
    "name",
    ["gitstate", "gitstate/journal", "gitstate/lock", "refs/tags", "refs/heads/main", "objects"],
)
def test_links_in_a_strangers_repository_lead_no_write_outside(agent, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    shutil.move(agent.path / name, outside / "target")
    (agent.path / name).symlink_to(outside / "target")
    before = snapshot(outside)
    for attempt in (lambda a: a.save("x"), lambda a: a.prune(1), lambda a: a.verify(fix=True)):
        with pytest.raises(GitStateError, match="link"):
            attempt(reopened(agent))
    agent.store.delete(agent.name) if name != "gitstate/lock" else None
    assert snapshot(outside) == before


@pytest.mark.parametrize("name", ["logs", "worktrees", "worktrees/tree", "worktrees/tree/logs"])
def test_a_fix_sets_aside_no_reflog_that_a_link_leads_to(agent, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    log = outside / ("worktrees/tree/logs/HEAD".partition(name + "/")[2])
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"{'0' * 40} {'1' * 40} someone\n")
    (agent.path / name).parent.mkdir(parents=True, exist_ok=True)
    (agent.path / name).symlink_to(outside)
    with pytest.raises(GitStateError, match="link"):
        reopened(agent).verify(fix=True)
    assert log.exists()


def test_a_strangers_journal_hooks_and_config_do_nothing(agent, tmp_path):
    marker = tmp_path / "marker"
    (agent.path / "hooks").mkdir()
    for hook in ("pre-save", "post-save", "post-commit", "reference-transaction"):
        (agent.path / "hooks" / hook).write_text(f"#!/bin/sh\ntouch {marker}\n")
        (agent.path / "hooks" / hook).chmod(0o755)
    with open(agent.path / "config", "a") as config:
        config.write(f"[core]\n\tfsmonitor = touch {marker}\n")
    main = bytes.fromhex(agent.head.commit)
    escapes = {"refs/heads/main": main, "refs/tags/../../../../marker": main}
    journal.start(Disk(str(agent.path)), escapes, 3, version=1)
    assert reopened(agent).save("next").number == 4
    assert not marker.exists()


def test_a_pipe_or_a_bomb_in_place_of_an_object_fails_clearly(agent):
    (agent.path / "gitstate/journal").unlink()
    commit = agent.head.commit
    path = agent.path / "objects" / commit[:2] / commit[2:]
    path.write_bytes(zlib.compress(b"commit 1\0" + bytes(10_000_000)))
    pytest.raises(GitStateError, reopened(agent).load)
    path.unlink()
    os.mkfifo(path)
    pytest.raises(GitStateError, reopened(agent).load)
