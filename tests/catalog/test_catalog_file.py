"""Whatever happens to the catalog's file, the answers stay right, and it keeps no secret."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gitstate import Store
from gitstate.core import catalog, summaries
from gitstate.repo.disk import Disk
from gitstate.repo.lock import locked
from tests.support import git, link_or_skip, needs_git, needs_modes

pytestmark = pytest.mark.folder

EMAIL = "ann@example.com"


def failed(store):
    return sorted(i.name for i in Store(store.address).find(status="error", where={"email": EMAIL}))


@pytest.fixture
def file(store):
    for name in ("thread-a", "thread-b", "thread-c"):
        meta = {"email": EMAIL, "error": "" if name == "thread-c" else "timed out"}
        store.agent(name).save("s", {}, meta=meta)
    assert failed(store) == ["thread-a", "thread-b"]
    return store.path / catalog.FILE


@pytest.fixture
def opened(monkeypatch):
    """The agents whose repositories are read."""
    names, read = [], summaries.read
    monkeypatch.setattr(
        summaries,
        "read",
        lambda handle, *a, **k: names.append(handle.name) or read(handle, *a, **k),
    )
    return names


def row_of(store, name):
    return catalog.read(Disk(str(store.path))).get(catalog.key_of(f"{name}.git"))


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_only_agents_that_changed_or_are_shown_are_read(store, file, opened):
    before = file.read_bytes()
    store.agent("thread-a").save("s", {})
    assert file.read_bytes() == before
    assert failed(store) == ["thread-b"]
    assert opened == ["thread-a", "thread-b"]
    assert len(list(store.find(limit=1))) == 1
    assert opened[2:] == ["thread-a"]


def test_a_save_that_leaves_every_mtime_and_ref_alone_is_seen(store, file):
    agent = store.agent("thread-c")
    journal, main = agent.path / "gitstate/journal", agent.path / "refs/heads/main"
    before, tip = journal.stat(), main.read_bytes()
    agent.save("s", {}, meta={"error": "now"})
    main.write_bytes(tip)  # As after a kill, just past the commit point.
    os.utime(journal, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert journal.stat().st_size == before.st_size
    assert failed(store) == ["thread-a", "thread-b", "thread-c"]


@needs_git
def test_a_push_by_stock_git_is_seen_after_its_gc(store, file, tmp_path):
    agent = store.agent("thread-c")
    git(agent.path, "clone", "--quiet", "--bare", agent.path, tmp_path / "other/thread-c.git")
    clone = Store(tmp_path / "other").agent("thread-c")
    clone.save("s", {}, meta={"error": "there"})
    git(clone.path, "push", "--quiet", agent.path, "main")
    git(agent.path, "gc", "--quiet")
    assert failed(store) == ["thread-a", "thread-b", "thread-c"]


def sql(file, *statements):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(b"no database" * 999),
        lambda file: file.write_bytes(file.read_bytes()[:5000]),
        lambda file: (file.unlink(), file.mkdir()),
        lambda file: file.with_name(file.name + "-journal").write_bytes(b"left by a kill"),
        lambda file: sql(file, "PRAGMA user_version = 99"),
        lambda file: sql(file, "PRAGMA journal_mode = WAL"),
        lambda file: sql(file, "UPDATE agents SET summary = 5"),
        lambda file: sql(file, "UPDATE agents SET key = hex(key)"),
        lambda file: sql(file, "UPDATE agents SET summary = (SELECT max(summary) FROM agents)"),
        lambda file: sql(file, "CREATE TRIGGER t BEFORE DELETE ON agents BEGIN SELECT 1; END"),
    ],
)
def test_a_harmed_catalog_changes_no_answer_and_is_made_again(store, file, opened, harm):
    harm(file)
    store.agent("thread-a").save("s", {})
    assert failed(store) == failed(store) == ["thread-b"]
    opened.clear()
    assert failed(store) == opened == ["thread-b"]


def test_no_flipped_bit_in_a_row_changes_an_answer(store, file):
    whole, row, chance = file.read_bytes(), row_of(store, "thread-a"), random.Random(1)
    start = whole.index(row)
    for offset in range(start - 20, start + len(row)):
        rotten = bytearray(whole)
        rotten[offset] ^= 1 << chance.randrange(8)
        file.write_bytes(rotten)
        assert failed(store) == ["thread-a", "thread-b"]


@pytest.mark.parametrize("trouble", [None, "locked by SQLite", "locked by us", "newer"])
@pytest.mark.parametrize("removal", ["delete", "delete everywhere", "purge"])
def test_no_trace_stays(store, file, monkeypatch, request, removal, trouble):
    row, key = row_of(store, "thread-a"), catalog.key_of("thread-a.git")
    held = everything_in(file.parent)
    assert row in held
    assert not any(text.encode() in held for text in (EMAIL, "email", "thread-a", "timed out"))
    if trouble == "newer":
        sql(file, "PRAGMA user_version = 99")
    elif trouble == "locked by us":
        monkeypatch.setattr(catalog, "_SECONDS_TO_WAIT", 0)
        lock = locked(Disk(str(store.path)), ".work/catalog-lock", 0)
        lock.__enter__()
        request.addfinalizer(lambda: lock.__exit__(None, None, None))
    elif trouble:
        if sys.platform == "win32":
            pytest.skip("an open file can't be removed there")
        request.addfinalizer((database := sqlite3.connect(file, isolation_level=None)).close)
        database.execute("BEGIN EXCLUSIVE")
    if removal == "purge":
        store.agent("thread-a").purge(EMAIL)
    else:
        store.delete("thread-a", everywhere=removal != "delete")
    held = everything_in(file.parent)
    assert not any(part in held for part in (key, row[-8:], row[-16:-8]))
    assert failed(store) == ["thread-b"]


def test_a_delete_during_a_query_is_not_written_back(store, file, monkeypatch):
    file.unlink()
    update = catalog.update
    monkeypatch.setattr(catalog, "update", lambda *a: (store.delete("thread-a"), update(*a)))
    assert failed(store) == ["thread-b"]
    assert row_of(store, "thread-b") and not row_of(store, "thread-a")


def test_an_earlier_releases_delete_is_caught_up_with(store, file, first_release):
    first_release(f"import gitstate; gitstate.Store({store.address!r}).delete('thread-a')")
    assert failed(store) == ["thread-b"]
    assert catalog.key_of("thread-a.git") not in everything_in(file.parent)


@pytest.mark.parametrize("linked", ["catalog.sqlite", "catalog.sqlite-journal", "catalog-lock", ""])
def test_no_link_leads_out_of_the_store(store, file, tmp_path, linked):
    outside, place = tmp_path / "outside", file.parent / linked
    outside.mkdir()
    if not place.exists():
        place.write_bytes(b"the user's")
    link_or_skip(place, place.rename(outside / "target"))
    before = sorted(outside.rglob("*")), everything_in(outside)
    store.agent("thread-a").save("s", {})
    assert failed(store) == ["thread-b"]
    assert (sorted(outside.rglob("*")), everything_in(outside)) == before


def test_a_store_that_refuses_writes_is_answered(store, file, monkeypatch):
    store.agent("thread-a").save("s", {})
    before, real = everything_in(store.path), os.open

    def read_only(path, flags, *mode):
        if flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(30, "Read-only file system")
        return real(path, flags, *mode)

    monkeypatch.setattr(os, "open", read_only)
    assert failed(store) == ["thread-b"]
    assert everything_in(store.path) == before
    file.unlink()
    assert failed(store) == ["thread-b"]


@needs_modes
@pytest.mark.parametrize(("shared", "mode"), [("", 0o600), ("group", 0o660)])
def test_it_has_the_stores_permissions(store, monkeypatch, shared, mode):
    monkeypatch.setenv("GITSTATE_SHARED", shared)
    store.agent("a").save("s", {})
    monkeypatch.delenv("GITSTATE_SHARED")
    list(store.find())
    assert [path.stat().st_mode & 0o777 for path in store.path.glob(".work/catalog*")] == [mode] * 2


def test_processes_that_write_delete_and_ask_at_once_each_see_their_own(store, file):
    script = f"""
import gitstate, sys
store, name = gitstate.Store({store.address!r}, durable=False), sys.argv[1]
for turn in range(12):
    store.agent(name).save("s", {{}}, meta={{"turn": name + str(turn)}})
    assert [i.name for i in store.find(where={{"turn": name + str(turn)}})] == [name]
    assert len(list(store.find(status="error"))) == 2
    if turn % 4 == 3:
        store.delete(name)
"""
    runs = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "pqr"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert not any(row_of(store, name) for name in "pqr")


def test_a_save_does_not_import_sqlite(store):
    script = (
        f"import gitstate, sys; gitstate.Store({store.address!r}).agent('a').save('s', {{}});"
        "assert 'sqlite3' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
