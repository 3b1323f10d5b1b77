"""What a prune or a purge removed stays removed, whatever a copy remembers of the remote."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest

from gitstate import ConflictError, SecretsFoundError, Store
from gitstate.remotes import copies, process
from gitstate.repo import refs, rewriting
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.removals import Removals
from tests.remotes.servers import bare
from tests.remotes.support import assert_same, every_byte, hook, live, save, steps
from tests.support import fsck, git

SECRET, OTHER = "correct-horse-battery", 'another "secret" tëxt'


def record_of(agent):
    files = git(agent.path, "ls-tree", "--object-only", refs.REMOVALS).split()
    return "\n".join(git(agent.path, "cat-file", "blob", id) for id in files)


def test_ranges_of_uids_join_and_are_found():
    writer = "0123456789abcdef"
    record = Removals([f"{writer}.{n}" for n in (5, 1, 2, "3-4", 9)] + ["f" * 16, "a later kind"])
    assert list(record) == [f"{writer}.1-5", f"{writer}.9", "f" * 16, "a later kind"]
    assert [n for n in range(1, 12) if f"{writer}.{n}" in record] == [1, 2, 3, 4, 5, 9]
    assert f"{writer}.2-4" in record and f"{writer}.4-9" not in record and writer not in record


def test_the_record_stays_small_under_a_prune_after_every_save(here, there, remote):
    here.store.durable = False
    for number in range(150):
        here.save("step", number)
        here.prune(3)
        if number == 20:
            here.push(remote)
            there.pull(remote)
            early = len(record_of(here))
    assert len(record_of(here)) <= early + 1 < 100
    here.push()
    assert there.pull().dropped == 3
    assert_same(here, there)
    assert git(here.path, "rev-list", "--all", "--count") == "3"


def test_a_copied_folder_does_not_lose_its_saves_to_the_originals_prune(here, there, remote):
    save(here, "a", "b")
    here.prune(1)
    save(here, "c")
    shutil.copytree(here.store.path, there.store.path)
    save(here, "d", "e")
    save(there, "theirs")
    here.prune(1)
    here.push(remote)
    there.pull(remote)
    assert steps(there) == ["e", "theirs"]


@pytest.mark.parametrize("prunes", [False, True])
@pytest.mark.folder
def test_a_backup_copied_over_the_agent_is_not_taken_for_a_prune(here, remote, tmp_path, prunes):
    save(here, "a", "b")
    shutil.copytree(here.path, tmp_path / "backup")
    save(here, "c")
    here.push(remote)
    shutil.copytree(tmp_path / "backup", here.path, dirs_exist_ok=True)
    here = Store(here.store.address).agent(here.name)
    here.verify(fix=True)
    save(here, "d", "e")
    if prunes:
        here.prune(3)
    with pytest.raises(ConflictError, match="1 checkpoint that this copy lacks"):
        here.push()
    here.pull()
    assert steps(here) == list("bcde" if prunes else "abcde")


def test_a_prune_spares_another_save_with_the_same_number_and_time(here, there, remote):
    for agent, value in ((here, "ours"), (there, "theirs")):
        agent.save(value, value, time=datetime(2026, 1, 1, tzinfo=UTC))
    here.save("later", 1)
    here.prune(1)
    here.push(remote)
    there.pull(remote)
    assert steps(there) == ["later", "theirs"]


@pytest.mark.parametrize("remove", [lambda a: a.prune(1), lambda a: a.purge(SECRET)])
def test_a_push_that_was_killed_after_it_landed(here, there, remote, remove):
    here.save("one", {})
    here.push(remote)
    here.save("two", {"key": SECRET})
    hook(remote, "post-receive", "kill -9 $(cat pusher)")
    script = f"import os; print(os.getpid(), file=open({str(remote / 'pusher')!r}, 'w'));"
    script += f"import gitstate; gitstate.Store({here.store.address!r}).agent('researcher').push()"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    hook(remote, "post-receive", "")
    here.save("three", {})
    remove(here)
    assert here.push().changed
    there.pull(remote)
    assert_same(here, there)
    assert SECRET.encode() not in every_byte(here.store.path) + every_byte(there.store.path)


def test_of_two_pushes_that_change_different_branches_only_one_lands(here, there, remote):
    """The second is on its way, past git's own look at the remote, when the first lands."""
    here.save("a", {})
    here.save("b", {"key": SECRET})
    here.push(remote)
    there.pull(remote)
    there.save("dead end")
    there.restore("b")
    here.purge(SECRET)
    command = f"{sys.executable} -m gitstate --dir '{here.store.address}' push researcher"
    hook(remote, "pre-receive", f"cat >/dev/null; rm hooks/pre-receive; {command}")
    with pytest.raises(ConflictError, match="purged"):
        there.push()
    git(remote, "gc", "--quiet", "--prune=now")
    assert SECRET.encode() not in every_byte(remote.parent)


@pytest.mark.parametrize("second", [OTHER, SECRET, SECRET + "-and-more"])
def test_two_machines_purge_different_texts(here, there, remote, second):
    here.save("one", {"x": SECRET + "-and-more", "y": json.dumps(OTHER), "steps": []})
    save(here, "two")
    here.push(remote)
    there.pull(remote)
    here.purge(SECRET)
    here.push()
    there.purge(second)
    there.pull()
    there.push()
    here.pull()
    assert_same(here, there)
    assert steps(here) == ["one", "two"]
    for text in (SECRET, second):
        assert here.purge(text, dry_run=True).checkpoints == ()


def test_a_push_after_a_killed_pull_takes_the_purged_text_off_the_disk(here, there, remote):
    here.save("leak", SECRET)
    here.push(remote)
    there.pull(remote)
    here.purge(SECRET)
    here.push()
    with mock.patch.object(rewriting, "drop_unreachable", side_effect=KeyboardInterrupt):
        pytest.raises(KeyboardInterrupt, there.pull)
    there.push()
    assert SECRET.encode() not in every_byte(there.store.path)


def test_a_purge_reaches_a_save_whose_every_ancestor_was_pruned(here, there, remote):
    here.save("a", {"key": json.dumps(OTHER), "steps": []})
    here.push(remote)
    there.pull(remote)
    save(there, "new")
    there.prune(1)
    there.side_log("tasks").append({"output": OTHER})
    marker = here.purge(OTHER).replacement
    here.push()
    there.pull()
    assert there.load().memory == {"key": f'"{marker}"', "steps": ["new"]}
    assert there.side_log("tasks").read() == [{"output": marker}]


def test_the_record_holds_no_text_and_each_digest_is_salted(here, there):
    for agent in (here, there):
        agent.save("a", SECRET)
        agent.purge(SECRET)
    ours, theirs = record_of(here).split(), record_of(there).split()
    assert set(ours) & set(theirs) <= {"purge", str(len(SECRET)), ours[3]}


def test_a_purged_text_that_is_saved_again_is_not_pushed(here, there, remote):
    here.save("a", SECRET)
    here.purge(SECRET)
    here.save("again", {"note": f"it was {SECRET}"})
    with pytest.raises(SecretsFoundError, match=r"@2 memory.note: text that was purged \*+\n"):
        here.push(remote)
    here.push(remote, allow_secrets=True)
    there.pull(remote)
    assert there.load().memory == {"note": f"it was {SECRET}"}


def test_a_copy_that_cannot_repeat_a_purge_says_so_and_does_not_push(here, there, remote):
    here.save("a", {"key": SECRET, "steps": []})
    here.push(remote)
    there.pull(remote)
    git(there.path, "tag", "-a", "-m", "note", "mine", "main")
    save(there, "b")
    here.purge(SECRET)
    here.push()
    with pytest.raises(ConflictError, match="can't be purged here. refs/tags/mine"):
        there.pull()
    with pytest.raises(ConflictError, match="purged"):
        there.push()
    git(there.path, "tag", "-d", "mine")
    there.pull()
    there.push()
    assert SECRET.encode() not in every_byte(there.store.path)


def test_a_pruned_checkpoint_that_a_new_save_needs_stays_here_alone(here, there, remote, caplog):
    save(here, "a", "b")
    here.push(remote)
    there.pull(remote)
    here.prune(1)
    here.push()
    there.save("delta", meta={"gitstate.needs": [1]})
    assert there.pull().unremoved == (1,)
    assert "@1 of 'researcher' was pruned" in caplog.text
    with pytest.raises(ConflictError, match="@1 of 'researcher' was pruned in another copy"):
        there.push()
    save(there, "snapshot")
    there.prune(drop="delta")
    assert (there.pull().dropped, there.push().sent) == (1, 1)
    here.pull()
    assert live(here) == ["b", "snapshot"]


def test_a_forced_prune_is_followed_though_a_shared_checkpoint_needs_it(here, there, remote):
    save(here, "a")
    here.save("b", meta={"gitstate.needs": [1]})
    here.push(remote)
    there.pull(remote)
    here.prune(drop=1, force=True)
    here.push()
    assert (there.pull().unremoved, steps(there)) == ((), ["b"])


def test_the_record_outlives_a_lost_journal_and_stock_gc(here, there, remote):
    save(here, "a", "b")
    here.push(remote)
    there.pull(remote)
    here.prune(1)
    git(here.path, "gc", "--quiet", "--prune=now")
    for file in ("journal", *(path.name for path in here.path.glob("gitstate/seen-*"))):
        (here.path / "gitstate" / file).unlink()
    here = Store(here.store.address).agent(here.name)
    assert here.verify(fix=True).ok
    assert here.pull(remote).received == 0
    here.push()
    there.pull()
    assert steps(here) == steps(there) == ["b"]


@pytest.mark.folder
def test_a_clone_of_a_pruned_remote_pushes_and_keeps_its_record(here, there, remote):
    save(here, "a", "b")
    here.prune(1)
    here.push(remote)
    git(".", "clone", "--quiet", "--bare", remote, there.store.path / "researcher.git")
    save(there, "c")
    assert there.push().sent == 1
    assert record_of(there) == record_of(here)


@pytest.mark.folder
def test_a_pull_of_new_saves_reads_only_those(here, there, remote):
    save(here, *map(str, range(60)))
    here.push(remote)
    there.pull(remote)
    save(there, "ours")
    there.push()
    there.store.close()
    here.pull()
    here.save("large", {"texts": [f"{number:05}" * 4000 for number in range(100)]})
    here.push()
    there.pull()
    here.append("new", {"texts": ["one more"]})
    here.push()
    with mock.patch.object(
        ObjectStore, "read", autospec=True, side_effect=ObjectStore.read
    ) as read:
        assert there.pull().received == 1
    assert read.call_count < 40
    assert_same(here, there)


def test_many_agents_travel_on_a_command_line_that_does_not_grow(here, there, remote, monkeypatch):
    monkeypatch.setattr(copies, "_MAX_BORROWED", 2)
    lengths, run = [], process.run
    monkeypatch.setattr(
        process, "run", lambda c, *a, **k: lengths.append(len(c)) or run(c, *a, **k)
    )
    agents = [here.store.agent(f"thread-{number}") for number in range(20)]
    for change in (lambda a: save(a, "a", "b"), lambda a: a.prune(1), lambda a: save(a, "c")):
        for agent in agents:
            change(agent)
        assert all(report.changed for report in here.store.push(remote))
        assert all(report.changed for report in there.store.pull(remote))
    assert max(lengths) < 15
    fsck(remote)
    for agent in agents[::7]:
        assert_same(agent, there.store.agent(agent.name))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs modes")
def test_a_read_only_store_can_be_pushed():
    with tempfile.TemporaryDirectory() as folder:
        agent, remote = Store(f"{folder}/store").agent("researcher"), f"{folder}/remote.git"
        save(agent, "a", "b")
        agent.prune(1)
        git(remote, "init", "--bare", "-b", "main")
        agent.push(bare(Path(folder, "first.git")))  # Imports what the other user can't read.
        subprocess.run(["chmod", "-R", "a+rX,a-w", agent.store.path], check=True)
        os.chmod(folder, stat.S_IRWXU | 0o055)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "65534", remote], check=True)
        if (child := os.fork()) == 0:
            try:
                if os.geteuid() == 0:
                    os.setuid(65534)
                os.chdir(folder)
                os.environ["HOME"] = folder
                os._exit(Store(agent.store.address).agent("researcher").push(remote).sent)
            finally:
                os._exit(99)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        assert git(remote, "-c", "safe.directory=*", "log", "--format=%s", "main") == "@2 b"
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
