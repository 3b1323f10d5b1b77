"""`delete --everywhere`: the agent leaves every copy, and its name leaves the store."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime
from unittest import mock

import pytest

from gitstate import AgentNotFoundError, ConflictError, RemoteError, Store, UnsupportedFormatError
from gitstate.core import events
from gitstate.remotes.transport import Remote
from gitstate.repo import journal
from gitstate.repo.disk import Disk
from gitstate.repo.fetched_objects import FetchedObjects
from tests.remotes.servers import bare
from tests.remotes.support import every_byte, save, steps
from tests.support import fsck, git, invoke

NAME = "ada@example.com"
whole_store = pytest.mark.parametrize("stores", ["whole store"], indirect=True)


@pytest.fixture(params=["one agent", "whole store"])
def stores(request, tmp_path, remote):
    """Two stores that share the agent through either kind of remote."""
    here, there = Store(tmp_path / "here"), Store(tmp_path / "there")
    here.agent(NAME).save("first", {"note": "private words", "steps": []})
    save(here.agent(NAME), "second", "third")
    here.agent(NAME).restore("second")
    (here if request.param == "whole store" else here.agent(NAME)).push(remote)
    there.agent(NAME).pull(remote)
    return here, there


def assert_no_trace(*folders):
    for folder in folders:
        found = every_byte(folder)
        assert [word for word in (b"ada@", b"ada%40", b"private words") if word in found] == []


def collected(remote):
    git(remote, "gc", "--quiet", "--prune=now")
    fsck(remote)
    return remote.parent


def test_a_plain_delete_is_undone_by_a_pull_and_says_so(stores, remote):
    here, _ = stores
    done = invoke("--dir", here.path, "delete", NAME, "--yes")
    assert "a pull brings it back" in done.stderr
    assert here.agent(NAME).pull(remote).received == 3


@pytest.mark.parametrize("by_name", [False, True])
def test_an_empty_store_pushes_the_deletion_and_others_follow(stores, remote, by_name):
    here, there = stores
    (here.path / "push.log").write_text(f"Pushed {NAME} to a remote.\nanother line\n")
    here.record_event("note", f"forked from {NAME}", "other")
    here.delete(NAME, everywhere=True)
    assert_no_trace(here.path)
    assert "another line" in (here.path / "push.log").read_text()
    assert [event.kind for event in here.events()] == ["note", "delete"]

    assert here.agent(NAME).pull(remote).head is None  # The remote still has it.
    [report] = [here.agent(NAME).push()] if by_name else here.push()
    assert (report.deleted, report.changed, report.head, report.dropped) == (True, True, None, 3)
    assert str(remote).encode() not in every_byte(here.path / ".work" / "deleted")
    with pytest.raises(ConflictError, match="deleted everywhere"):
        there.agent(NAME).push()
    [report] = [there.agent(NAME).pull()] if by_name else there.pull(remote)
    assert (report.deleted, report.head, there.agents()) == (True, None, [])
    assert_no_trace(here.path, there.path, collected(remote))
    assert not here.agent(NAME).push(remote).changed
    with pytest.raises(AgentNotFoundError):
        there.agent(NAME).pull(remote)


@pytest.mark.parametrize("pushes_first", [False, True])
def test_a_copy_that_saved_since_keeps_it_and_never_pushes_it(stores, remote, pushes_first):
    here, there = stores
    here.delete(NAME, everywhere=True)
    save(there.agent(NAME), "since")
    there.agent(NAME).prune(1, abandoned=True)
    if pushes_first:
        there.agent(NAME).push()
    here.push()
    done = invoke("--dir", there.path, "pull", NAME)
    assert "newer saves here, so it is kept" in done.stdout
    assert steps(there.agent(NAME)) == ["since"]
    for url in (remote, bare(remote.parent.with_name("elsewhere.git"))):
        with pytest.raises(ConflictError, match="deleted everywhere"):
            there.agent(NAME).push(url)
    save(there.agent("other"), "a")
    assert [(r.agent, r.deleted, r.changed) for r in there.push(remote)] == [
        (NAME, True, False),
        ("other", False, True),
    ]
    assert_no_trace(collected(remote))


def test_saves_that_were_pushed_before_the_deletion_go_with_it(stores, remote):
    here, there = stores
    save(there.agent(NAME), "before")
    there.agent(NAME).push()
    here.delete(NAME, everywhere=True)
    here.push()
    assert there.agent(NAME).pull().head is None
    assert_no_trace(there.path, collected(remote))


@pytest.mark.parametrize("made_by", ["save", "fork"])
def test_a_new_agent_of_the_same_name_is_another_agent(stores, remote, made_by):
    here, there = stores
    fork = here.agent(NAME).fork(None, "fork")
    here.delete(NAME, everywhere=True)
    new = fork.fork(None, NAME) if made_by == "fork" else here.agent(NAME)
    new.save("new", {})
    assert new.push(remote).head.step == "new"
    assert there.agent(NAME).pull().head.step == "new"
    assert steps(there.agent(NAME)) == steps(new) and "third" not in steps(new)
    assert not new.pull().deleted
    assert steps(fork) == ["first", "second"]


def test_a_namesake_that_another_store_pushed_is_left_on_the_remote(tmp_path, remote):
    here, there = Store(tmp_path / "here"), Store(tmp_path / "there")
    for store in (here, there):
        store.agent(NAME).save("first", store.path.name, time=datetime(2026, 1, 1, tzinfo=UTC))
    there.push(remote)
    here.delete(NAME, everywhere=True)
    assert here.push(remote) == []
    assert [report.deleted for report in there.pull()] == [False]
    assert here.agent(NAME).pull(remote).received == 1


def test_a_copy_under_another_name_follows_its_remote(here, there, remote):
    save(here, "a")
    here.push(remote)
    copy = there.store.agent("copy")
    copy.pull(remote)
    here.store.delete(here.name, everywhere=True)
    here.push()
    assert git(remote, "log", "--format=%s", "main").startswith("Deleted 20")
    assert (copy.pull().deleted, copy.head) == (True, None)


def test_a_deletion_reaches_a_second_remote_through_another_store(stores, remote):
    here, there = stores
    there.push(second := bare(remote.parent.with_name("second") / "r.git"))
    here.delete(NAME, everywhere=True)
    here.push()
    there.pull(remote)
    assert [report.agent for report in there.push(second)] == [NAME]
    assert_no_trace(collected(second))


def test_a_deletion_that_was_killed_after_its_record_still_holds(stores):
    here, _ = stores
    with mock.patch.object(events, "erase", side_effect=KeyboardInterrupt):
        pytest.raises(KeyboardInterrupt, here.delete, NAME, everywhere=True)
    assert NAME in here
    assert here.agent(NAME).pull().deleted and NAME not in here


def test_the_command_names_the_push_that_spreads_it(stores, remote):
    here, _ = stores
    done = invoke("--dir", here.path, "delete", NAME, "--everywhere", "--yes")
    assert f"push {NAME}" in done.stderr
    assert invoke("--dir", here.path, "push", NAME).stdout == f"Deleted {NAME} from {remote}.\n"


@pytest.mark.parametrize("pushes_first", [False, True])
def test_a_fork_that_takes_over_the_remote_is_another_agent(here, there, remote, pushes_first):
    save(here, "a", "b")
    here.push(remote)
    fork = here.fork(None, "renamed")
    if pushes_first:
        fork.push(remote)
    here.store.delete(here.name, everywhere=True)
    assert here.push().changed is not pushes_first
    fork.push(remote)
    assert not here.push(remote).changed
    for agent in (fork, there.store.agent("renamed")) * 2:
        assert not agent.pull(remote).deleted
        assert steps(agent) == ["a", "b"]


def test_deleting_a_fork_spares_its_source_on_a_shared_remote(here, remote):
    save(here, "a")
    here.push(remote)
    here.fork(None, "fork").push(remote)
    here.store.delete("fork", everywhere=True)
    assert here.store.agent("fork").push().changed
    assert not here.pull(missing_ok=True).deleted
    assert here.push().sent == 1


@whole_store
def test_an_agent_that_took_in_its_forks_saves_is_still_deleted(stores):
    here, there = stores
    there.agent(NAME).pull(there.agent(NAME).fork(None, "fork").path)
    there.push(url := here.push()[0].url)
    here.delete(NAME, everywhere=True)
    assert [report.agent for report in here.push()] == [NAME]
    there.pull(url)
    assert there.agents() == ["fork"]


@pytest.mark.folder
def test_a_plain_clone_of_a_fork_can_delete_it(here, there, remote):
    save(here, "a")
    (fork := here.fork(None, "fork")).push(remote)
    git(remote, "clone", "--quiet", "--bare", remote, there.path)
    there.store.delete(there.name, everywhere=True)
    assert there.push().changed
    assert fork.pull().deleted and here.head


def test_a_copy_under_another_name_stays_deleted(here, there, remote):
    save(here, "a")
    here.push(remote)
    (copy := there.store.agent("copy")).pull(remote)
    copy.push(second := bare(remote.with_name("second.git")))
    here.store.delete(here.name, everywhere=True)
    here.push()
    for file in copy.path.glob("gitstate/seen-*"):
        file.unlink()
    with pytest.raises(ConflictError, match="deleted everywhere"):
        copy.push(remote)
    assert copy.pull(remote).deleted
    assert copy.pull(second).head is None


@whole_store
def test_a_new_namesake_is_never_merged_with_the_deleted_agent(stores, remote, tmp_path):
    here, there = stores
    there.agent(NAME).push(second := bare(remote.with_name("second.git")))
    here.delete(NAME, everywhere=True)
    save(here.agent(NAME), "new")
    here.agent(NAME).push(remote)
    third = Store(tmp_path / "third").agent(NAME)
    third.pull(remote)
    third.pull(second)
    assert steps(third) == ["new"]


@pytest.mark.parametrize("by_name", [False, True])
@whole_store
def test_a_push_that_crossed_the_deletion_is_taken_off_again(stores, tmp_path, by_name):
    here, there = (store.agent(NAME) if by_name else store for store in stores)
    second, real = bare(tmp_path / "second" / "r.git"), Remote.push
    stores[0].delete(NAME, everywhere=True)

    def overtaken(*arguments):
        with mock.patch.object(Remote, "push", real):
            here.push(second)
        real(*arguments)

    with mock.patch.object(Remote, "push", overtaken):
        there.push(second)
    save(stores[0].agent(NAME), "new")
    here.push(second)
    assert b"private words" not in every_byte(collected(second))


def test_a_remote_that_is_gone_holds_up_no_other_push(here, remote):
    save(here, "a")
    here.push(gone := bare(remote.with_name("gone.git")))
    here.store.delete(here.name, everywhere=True)
    save(other := here.store.agent("other"), "a")
    here.store.push(remote)
    save(other, "b")
    shutil.rmtree(gone)
    with pytest.raises(RemoteError, match=r"(?s)gone\.git.*give the URL"):
        here.store.push()
    assert not other.push().changed


@pytest.mark.parametrize("verb", ["push", "pull"])
@whole_store
def test_a_deletion_during_a_transfer_leaves_no_name(stores, verb):
    here, there = stores
    save(there.agent(NAME), "more")
    if verb == "pull":
        there.agent(NAME).push()
    store, point = (
        (here, (FetchedObjects, "stage")) if verb == "pull" else (there, (Remote, "push"))
    )
    real = getattr(*point)

    def then_delete(*arguments):
        result = real(*arguments)
        Store(store.address).delete(NAME, everywhere=True)
        return result

    with mock.patch.object(*point, then_delete):
        getattr(store.agent(NAME), verb)()
    assert_no_trace(store.path)


@whole_store
def test_deleting_again_finishes_a_deletion_that_was_killed(stores):
    here, _ = stores
    with mock.patch.object(Disk, "remove_tree", side_effect=[None, KeyboardInterrupt]):
        pytest.raises(KeyboardInterrupt, here.delete, NAME, everywhere=True)
    pytest.raises(AgentNotFoundError, here.delete, NAME, everywhere=True)
    assert list(here.path.rglob("objects")) == []


@pytest.mark.parametrize("name", ["bo@x.io", "bo", "Ada Lovelace", "ada@example.com" * 9])
def test_no_event_or_log_keeps_the_name(tmp_path, name):
    store = Store(tmp_path / "store")
    save(agent := store.agent(name), "a")
    agent.fork(None, "fork")
    store.agent("fork").fork(None, "second")
    (store.path / "push.log").write_text(f"{agent.path} is locked.\n")
    store.record_event("note", f"handed over by {name!r}", "fork", source=name)
    store.delete(name, everywhere=True)
    text = (store.path / "events.jsonl").read_text() + (store.path / "push.log").read_text()
    assert name not in text and agent.path.name not in text
    assert "note" in [event.kind for event in store.events()]


@pytest.mark.parametrize("link", [".work/deleted", ".work/deleted/" + "0" * 32])
@pytest.mark.folder
def test_a_deletion_is_not_written_through_a_link(here, tmp_path, link):
    save(here, "a")
    (outside := tmp_path / "outside").mkdir()
    (here.store.path / link).parent.mkdir(exist_ok=True)
    (here.store.path / link).symlink_to(outside)
    with pytest.raises(UnsupportedFormatError, match="is a link"):
        here.store.delete(here.name, everywhere=True)
    assert here.head and list(outside.iterdir()) == []


@whole_store
def test_a_deletion_that_cannot_be_read_is_not_kept_in_place_of_the_real_one(stores, remote):
    here, there = stores
    here.delete(NAME, everywhere=True)
    here.push()
    good, ref = git(remote, "show-ref", "--", *deletion_refs(remote)).split()
    git(remote, "update-ref", ref, git(remote, "rev-parse", good + "^{tree}"))
    with suppress(AgentNotFoundError, RemoteError):
        there.pull(remote)
    assert NAME in there
    git(remote, "update-ref", ref, good)
    assert there.agent(NAME).pull(remote).deleted


@pytest.mark.folder
def test_an_agent_that_lost_every_checkpoint_must_be_pulled_first(here, remote):
    save(here, "a")
    here.push(remote)
    here.store.close()
    shutil.rmtree(here.path / "objects")
    (here.path / "objects").mkdir()
    (here.path / journal.FILE).write_bytes(b"")
    here.verify(fix=True)
    with pytest.raises(ConflictError, match="Pull it"):
        here.store.delete(here.name, everywhere=True)
    here.pull()
    here.store.delete(here.name, everywhere=True)
    assert here.push().changed


def deletion_refs(remote):
    return git(remote, "for-each-ref", "--format=%(refname)", "refs/notes/gitstate/deleted").split()
