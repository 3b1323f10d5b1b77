"""A cache can be lost or damaged at any moment, and keeps nothing that was removed."""

import os
import random
import shutil
import stat
import sys
import threading
from itertools import count

import pytest

from gitstate import (
    AgentNotFoundError,
    CorruptedStoreError,
    GitStateError,
    InvalidInputError,
    StorageError,
    Store,
)
from gitstate.core.postgres import cache
from gitstate.core.postgres import history as rows
from gitstate.repo import removals
from gitstate.repo.disk import Disk
from tests.postgres.support import TABLES, every_row, history, table
from tests.remotes.support import every_byte
from tests.support import fsck, git

SECRET = "correct-horse-battery"


def test_a_cache_that_is_deleted_again_and_again_loses_nothing(a, b):
    def remove():
        while not done.wait(rng.uniform(0, 0.02)):
            shutil.rmtree(a.store.path, ignore_errors=True)

    done, rng, saved = threading.Event(), random.Random(1), []
    (thread := threading.Thread(target=remove)).start()
    try:
        for n in range(80):
            try:
                a.append("step", {"items": [n]})
                saved.append(n)
                assert a.get("items") == saved
            except GitStateError:
                pass
    finally:
        done.set()
        thread.join()
    assert len(saved) > 40 and a.get("items") == b.get("items") == saved


def test_gits_own_files_are_written_only_once_a_path_is_asked_for(a, b):
    for n, agent in enumerate([a, b, a] * 2):
        agent.append("step", {"items": [n]}, expect=n)
    a.store.close()
    assert not list(a.store.path.glob("*.git/objects/??/*"))
    a.append("after closing", {"items": [6]})
    path = a.path
    assert git(path, "rev-list", "--count", "main").strip() == "7"
    a.store.close()
    a.append("step", {"items": [7]})
    a.store.close()
    assert git(path, "rev-list", "--count", "main").strip() == "8"
    fsck(path)


def test_verify_fetches_an_agent_once_and_leaves_no_folder_for_a_missing_one(a, b, monkeypatch):
    a.save("step", {"n": 1})
    fetches, since = [], rows.History.since
    monkeypatch.setattr(rows.History, "since", lambda *given: fetches.append(1) or since(*given))
    assert b.verify().ok and len(fetches) == 1
    with pytest.raises(AgentNotFoundError):
        b.store.agent("missing").verify()
    assert len(list(b.store.path.glob("*.git"))) == 1


def test_a_cache_that_goes_in_the_middle_of_a_save_costs_only_time(machine, b, tmp_path):
    left = [1]
    store = machine("a", pre_save=lambda save: left and left.pop() and shutil.rmtree(store.path))
    (work := tmp_path / "work").mkdir()
    (work / "notes.md").write_text("kept")
    b.save("one", {"items": [1]})
    store.agent("x", workdir=work).append("two", {"items": [2]})
    state = store.agent("x").load()
    store.agent("x").gc()
    shutil.rmtree(store.path)
    assert (state.files["notes.md"], b.get("items"), b.head.number) == (b"kept", [1, 2], 2)


ACTIONS = {
    "gc": lambda x: x.gc(),
    "prune": lambda x: x.prune(keep_last=1),
    "purge": lambda x: x.purge(SECRET),
    "once": lambda x: x.once("other", int),
    "fork": lambda x: x.fork(None, x.name + "-twin"),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_a_cache_that_goes_at_any_point_of_a_write_takes_nothing_from_the_database(
    machine, monkeypatch, request, action
):
    def prepared(name):
        agent = here.agent(name)
        for n in range(3):
            agent.save("step", {"n": n, "password": SECRET})
        agent.prune(drop=1)
        agent.once("k", int)
        agent.restore(2)
        return agent

    def facts(name):
        agent = there.agent(name + "-twin" * (action == "fork"))
        record = agent._handle.read(lambda _, view: removals.read(view.objects, view.removals))
        states = [(c.number, agent.load(c).memory) for c in agent.log(all=True)]
        return states, [effect.key for effect in agent.effects()], len(list(record))

    def opening(disk, *args):
        if threading.current_thread() is threading.main_thread() and next(calls) == point:
            shutil.rmtree(here.path, ignore_errors=True)
        return real(disk, *args)

    here, there, real = machine("here"), machine("there"), Disk.open
    ACTIONS[action](prepared("model"))
    for point in count(step=1 if request.config.getoption("all_faults") else 4):
        agent, calls = prepared(f"x{point}"), count()
        with monkeypatch.context() as patch:
            patch.setattr(Disk, "open", opening)
            try:
                ACTIONS[action](agent)
            except StorageError as error:
                assert "is in the database" in str(error)
        assert facts(agent.name) == facts("model"), point
        if next(calls) <= point:
            break


@pytest.mark.parametrize("damage", ["flip", "empty", "remove"])
def test_damage_to_any_file_of_the_cache_is_mended(machine, a, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(rows, "MAX_UNPACKED", 4 * rows._MIN_WEIGHT)
    a.once("k", int)
    for n in range(4):
        a.append("step", {"items": [n]})
    folder = machine("template").agent("x").path
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    for index, file in enumerate(sorted(files)):
        agent = machine(f"m{index}").agent("x")
        agent.store.path.mkdir(0o700, parents=True)
        path = shutil.copytree(folder, agent.store.path / folder.name) / file
        content = bytearray(path.read_bytes() or b"0")
        content[len(content.rstrip(b"\0")) // 2] ^= 1
        path.unlink() if damage == "remove" else path.write_bytes(content * (damage == "flip"))
        if index % 2:
            assert history(agent) == history(a)
        agent.append("step", {"items": [a.head.number]})
        assert agent.once("k", pytest.fail) == 0 and history(agent) == history(a)
        assert agent.verify().ok
    assert a.get("items") == list(range(4 + len(files)))


def test_what_stock_git_does_in_the_cache_reaches_no_other_machine(a, b, tmp_path):
    a.save("one", 1)
    a.save("two", 2)
    git(a.path, "update-ref", "refs/heads/main", "one")
    assert a.save("three", 3).number == 3
    # A save must send what it needs, even if git has already put it in the cache.
    (work := tmp_path / "work").mkdir()
    (work / "notes.md").write_text("only here")
    blob = git(a.path, "hash-object", "-w", work / "notes.md")
    git(a.path, "pack-objects", "-q", a.path / "objects/pack/pack", input=blob + "\n")
    a.store.agent("x", workdir=work).save("four")
    assert b.load().files["notes.md"] == b"only here" and b.load("two").memory == 2


def test_a_damaged_row_is_reported_and_left_and_the_agent_can_be_deleted(
    machine, a, postgres, database
):
    a.save("one", 1)
    a.gc()
    postgres.sql(f"UPDATE {table(database, 'updates')} SET record = substr(record, 1, 30)")
    with pytest.raises(CorruptedStoreError, match="row of the database is damaged.*backup"):
        machine("empty").agent("x").load()
    pytest.raises(CorruptedStoreError, a.verify, fix=True)
    a.store.delete("x")
    assert a.store.agents() == []


def test_a_database_that_is_put_back_from_a_backup_is_not_confused(
    machine, a, b, postgres, database
):
    a.save("one", 1)
    a.side_log("notes").append("old")
    for name in TABLES:
        postgres.sql(f"CREATE TABLE {table(database, name)}_copy AS TABLE {table(database, name)}")
    a.save("lost", "lost")
    a.side_log("notes").append("lost")
    assert machine("c").agent("x").load().memory == "lost"
    postgres.sql(f"DELETE FROM {table(database, 'agents')}")
    for name in TABLES[:5]:
        postgres.sql(f"INSERT INTO {table(database, name)} TABLE {table(database, name)}_copy")
    assert machine("c").agent("x").load().memory == 1
    b.save("two", 2)  # The same number as the lost one.
    b.side_log("notes").append("new")
    assert (a.load().memory, a.side_log("notes").read()) == (2, ["old", "new"])


def test_two_stores_share_a_cache_folder_and_nothing_else(machine, postgres):
    one, two = (machine("same", postgres.new_store()).agent("x") for _ in range(2))
    one.save("step", 1)
    two.save("step", 2)
    assert (one.load().memory, two.load().memory) == (1, 2) and one.path != two.path


def test_the_cache_is_private_and_is_no_store(machine, a, monkeypatch):
    monkeypatch.setenv("GITSTATE_SHARED", "group")
    a.save("step", 1)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (a.store.path, *a.path.rglob("*"))}
    assert modes == {0o700, 0o600}
    pytest.raises(InvalidInputError, Store, a.store.path).match("its `address`")
    a.store.path.chmod(0o755)
    pytest.raises(StorageError, machine, "a", a.store.address).match("open to other users")


def test_a_read_ends_though_each_other_read_evicts_it(machine, a, monkeypatch):
    def evicting(disk, name, *args):
        if threading.current_thread() is threading.main_thread():
            cache.drop(Disk(str(folder)))
        return real(disk, name, *args)

    a.save("one", 1)
    a.once("k", int)
    a.gc()
    folder, real = a.path, Disk.read
    monkeypatch.setattr(Disk, "read", evicting)
    assert a.load().memory == 1 and a.verify().checkpoints == 1
    assert [effect.key for effect in a.effects()] == ["k"]
    assert [len(entry.effects) for entry in a.log_entries()] == [1]
    assert a.fork(None, "twin").once("k", pytest.fail) == 0


def test_a_store_that_is_larger_than_the_cache_is_pushed_and_pulled(
    machine, postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv("GITSTATE_CACHE_MB", "0")
    git(remote := tmp_path / "remote.git", "init", "--bare")
    one, two = machine("a"), machine("b", postgres.new_store())
    for n in range(2):
        for name in "xyz":
            one.agent(name).save("step", [name, n])
            one.agent(name).gc()
        one.push(remote)
        two.pull(remote)
    assert [two.agent(name).load().memory for name in "xyz"] == [["x", 1], ["y", 1], ["z", 1]]


@pytest.mark.parametrize("meanwhile", ["gc", "delete"])
def test_a_restore_that_was_cut_short_outlasts_its_cache(a, b, tmp_path, monkeypatch, meanwhile):
    (work := tmp_path / "work").mkdir()
    agent = a.store.agent("x", workdir=work)
    for text in ("old", "new"):
        (work / "notes.md").write_text(text)
        agent.save(text, {})
    with monkeypatch.context() as patch:
        patch.setattr("gitstate.workdir.writing.carry_out", lambda *_, **__: sys.exit())
        pytest.raises(SystemExit, agent.restore, "old")
    b.gc() if meanwhile == "gc" else b.store.delete("x")
    agent.save("next", {})
    assert b.load().files["notes.md"] == (b"old" if meanwhile == "gc" else b"new")


def test_the_cache_stays_within_its_limit(machine, monkeypatch):
    monkeypatch.setenv("GITSTATE_CACHE_MB", "1")
    writer, reader = machine("a"), machine("b")
    states = {f"t{n}": os.urandom(100_000).hex() for n in range(20)}
    for name, state in states.items():
        writer.agent(name).save("step", state)
    for store in (reader, writer):
        assert {name: store.agent(name).load().memory for name in states} == states
        assert sum(path.stat().st_size for path in store.path.rglob("*")) < 1.25 * (1 << 20)


@pytest.mark.parametrize("use", ["read", "write", "list"])
@pytest.mark.parametrize("removal", ["prune", "purge", "delete"])
def test_what_is_removed_is_in_no_row_and_leaves_every_cache(
    a, b, postgres, database, monkeypatch, removal, use
):
    monkeypatch.setattr(rows, "MAX_UNPACKED", 3 * rows._MIN_WEIGHT)
    for n in range(4):  # Some are packed, and some are not.
        a.save("login", {"password": SECRET, "n": n}, meta={"token": SECRET})
    a.save("later", {}, meta={"token": "none"})
    if removal != "prune":
        a.side_log("notes").append(SECRET)
        a.once("k", lambda: SECRET)
        a.store.record_event("note", f"saw {SECRET}", "x")
    other = b.store.agent("other")
    other.save("step")
    kept = other.path / "description"
    kept.touch()
    fsck(b.path)
    assert SECRET.encode() in every_byte(b.store.path) and SECRET.encode() in every_row(
        postgres, database
    )

    if removal == "delete":
        a.store.delete("x", everywhere=True)
    else:
        a.prune(keep_last=1) if removal == "prune" else a.purge(SECRET)
    {"read": other.load, "write": lambda: other.save("step"), "list": b.store.agents}[use]()
    for content in (
        every_row(postgres, database),
        every_byte(a.store.path),
        every_byte(b.store.path),
    ):
        assert SECRET.encode() not in content
    assert kept.exists()
