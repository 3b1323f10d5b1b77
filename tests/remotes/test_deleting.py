"""`delete --everywhere`: the agent leaves every copy, and its name leaves the store."""

from datetime import UTC, datetime
from unittest import mock

import pytest

from gitstate import AgentNotFoundError, ConflictError, Store
from gitstate.core import events
from tests.remotes.servers import bare
from tests.remotes.support import every_byte, save, steps
from tests.support import fsck, git, invoke

NAME = "ada@example.com"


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
