"""What a checkpoint takes of a folder, and that every operation carries it exactly."""

import copy
import errno
import io
import os
import pickle
import random
import subprocess
import tarfile
import time

import pytest

from gitstate import (
    InvalidInputError,
    NotFoundError,
    PrunedError,
    SaveRefusedError,
    StorageError,
    Store,
    UnstorableValueError,
)
from gitstate.agent import handle_of
from gitstate.core.snapshots import Preview, root_of
from gitstate.repo import deltas, layout
from gitstate.workdir import folders, scanning
from tests.formats.test_format_2 import formats
from tests.support import fsck, git, needs_git, needs_modes
from tests.workdir.support import Link, Program, become, needs_any_name, read, stats, write

AWKWARD = {
    "run.sh": Program(b"#!/bin/sh\n"),
    "link": Link("run.sh"),
    "dangling": Link("/no/such/place"),
    "caf\udce9/na\udcffme": b"\xff\0",
    "line\nbreak": b"",
    "a-b": b"1",
    "a/b": b"2",
    "a.b": b'{"$": "str", "bytes"',
    "a0": b"crlf\r\n",
    ".gitattributes": b"* -text\n",
}


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are read from a working folder."""
    names, real = [], folders.Folder.read

    def noting(folder, name):
        names.append(name.decode())
        return real(folder, name)

    monkeypatch.setattr(folders.Folder, "read", noting)
    return names


def test_every_save_and_append_holds_the_folder(agent, work):
    write(work, {"src/a.py": b"one"})
    first = agent.save("plan", {"notes": []})
    write(work, {"src/a.py": b"two", "b": b""})
    agent.append("execute", {"notes": ["x"]})
    assert agent.load("plan").files == {"src/a.py": b"one"}
    assert agent.load().files == {"b": b"", "src/a.py": b"two"}
    assert agent.load().files["src/a.py"] == b"two"
    assert not any(path in agent.load().files for path in ("src", "b/c", "", "/b", 7, "\ud800"))
    assert first.size == agent.store.agent("plain").save("plan", {"notes": []}).size


def test_an_agent_with_no_workdir_carries_the_files_forward(agent, work):
    write(work, {"a": b"one", ".env": b"x"})
    agent.save("plan")
    write(work, {"a": b"two"})
    plain = agent.store.agent("coder")
    plain.save("think", {"n": 1})
    assert (plain.load().files, plain.load().files.skipped) == ({"a": b"one"}, {".env": "secret"})
    plain.restore("plan")
    assert read(work)["a"] == b"two"


def test_the_paths_files_and_skipped_are_still_in_the_memory(agent, work):
    write(work, {"a": b"on disk"})
    agent.save("plan", {"files": {"a": "in memory"}, "skipped": 3})
    assert (agent.get("files"), agent.get("skipped")) == ({"a": "in memory"}, 3)


def test_a_state_can_still_be_copied_and_pickled(agent, work):
    assert agent.resume().files == {}
    write(work, {"a": b"1"})
    state = agent.load(agent.save("plan", [1]))
    for twin in (copy.deepcopy(state), pickle.loads(pickle.dumps(state))):
        assert (twin, twin.files) == (state, {"a": b"1"})
    assert pickle.loads(pickle.dumps(agent)).save("again").number == 2


def test_reading_the_files_of_a_checkpoint_that_was_pruned_since_says_so(agent, work):
    write(work, {"a": b"old"})
    agent.save("plan")
    agent.gc()
    files = agent.load().files
    write(work, {"a": b"new"})
    agent.save("execute")
    agent.prune(1)
    pytest.raises(PrunedError, lambda: files["a"])


@needs_git
@needs_any_name
def test_the_tree_is_the_one_that_git_makes(agent, work, tmp_path):
    write(work, AWKWARD)
    (work / "empty/folder").mkdir(parents=True)
    git(tmp_path / "peer", "init", "--bare")
    git(tmp_path / "peer", "--work-tree", work, "add", "-A")
    write(work, {".env": b"x"})
    agent.save("plan")
    assert git(agent.path, "rev-parse", "plan:files") == git(tmp_path / "peer", "write-tree")
    command = ["git", "--git-dir", agent.path, "archive", "plan"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        names = {m.name for m in archive if m.name.startswith("files/") and not m.isdir()}
    assert names == {f"files/{name}" for name in AWKWARD}
    write(work, {"a/b": b"3\n"})
    agent.save("execute")
    assert git(agent.path, "diff", "--name-only", "plan", "execute") == "files/a/b"
    fsck(agent.path)


def through_a_remote(agent, tmp_path):
    git(tmp_path / "remote.git", "init", "--bare", "-b", "main")
    agent.push(tmp_path / "remote.git")
    other = Store(tmp_path / "other").agent("coder")
    other.pull(tmp_path / "remote.git")
    return other


def through_a_clone(agent, tmp_path):
    git(".", "clone", "--bare", agent.path, tmp_path / "other/coder.git")
    other = Store(tmp_path / "other").agent("coder")
    other.save("on")
    return other


@needs_git
@needs_any_name
@pytest.mark.parametrize(
    "carry",
    [
        lambda agent, _: agent.prune(1) and agent,
        lambda agent, _: agent.gc() and agent,
        lambda agent, _: agent.verify(fix=True) and agent,
        lambda agent, _: agent.fork(None, "fork"),
        through_a_remote,
        through_a_clone,
    ],
)
def test_the_files_are_carried_exactly(agent, work, tmp_path, carry):
    agent.store.agent("coder").save("before files")
    write(work, {"a/b": b"old", "k\udcff.pem": b"x"})
    agent.save("plan")
    write(work, AWKWARD)
    agent.save("execute")
    other = carry(agent, tmp_path)
    other.export_files("HEAD", tmp_path / "copy")
    assert read(tmp_path / "copy") == AWKWARD
    assert other.load().files.skipped == {"k\udcff.pem": "secret"}
    assert other.verify().ok
    assert formats(other.path) == {2}
    fsck(other.path)


@needs_git
def test_the_first_files_raise_the_format_and_a_refused_save_does_not(agent, work, monkeypatch):
    first = agent.store.agent("coder").save("before", {"n": 1})
    write(work, {"a": b"1", "b": b"2"})
    pytest.raises(UnstorableValueError, agent.save, "bad", object())
    with monkeypatch.context() as patch:
        patch.setenv("GITSTATE_MAX_WORKDIR_FILES", "1")
        pytest.raises(InvalidInputError, agent.save, "large")
    assert formats(agent.path) == {1}
    agent.save("files", parent=first.commit, expect=first)
    assert formats(agent.path) == {2}
    assert [checkpoint.step for checkpoint in agent.log(all=True)] == ["files", "before"]


@needs_git
def test_the_last_release_refuses_an_agent_with_files(agent, work, first_release):
    write(work, {"a": b"1"})
    agent.save("plan")
    first_release(
        "import gitstate, pytest\n"
        f"agent = gitstate.Store({agent.store.address!r}).agent('coder')\n"
        "pytest.raises(gitstate.UnsupportedFormatError, agent.save, 'drops them')"
    )


@needs_git
def test_a_snapshot_only_reads_and_takes_a_nested_repositorys_files(agent, work):
    write(work, {"a": b"1", "lib/b": b"2", "linked/.git": b"gitdir: elsewhere", "linked/c": b"3"})
    for project in (work, work / "lib"):
        git(project / ".git", "init")
    before = stats(work)
    agent.save("plan")
    assert stats(work) == before
    assert list(agent.load().files) == ["a", "lib/b", "linked/c"]


@pytest.mark.parametrize("place", ["state", "deep/state", ".gitstate"])
def test_the_store_never_captures_itself(work, place):
    write(work, {"a": b"1", ".gitstateignore": b"!*\n", f"{place}/notes.txt": b"mine"})
    agent = Store(work / place).agent("coder", workdir=work)
    agent.save("one")
    agent.save("two")
    assert list(agent.load().files) == [".gitstateignore", "a"]


def test_a_link_that_leads_to_the_store_is_left_out(work, tmp_path):
    (tmp_path / "disk").mkdir()
    write(work, {"a": b"1", "data": Link(str(tmp_path / "disk"))})
    agent = Store(work / "data/state").agent("coder", workdir=work)
    assert list(agent.load(agent.save("one")).files) == ["a"]


def test_what_is_skipped_is_recorded_with_its_reason(agent, work, monkeypatch):
    monkeypatch.setenv("GITSTATE_MAX_FILE_BYTES", "40")
    skipped = {
        ".env": "secret",
        "app/.env.local": "secret",
        "Server.PEM": "secret",
        "id_rsa": "secret",
        "big": "too large",
        "x.log": "ignored",
    }
    write(work, dict.fromkeys(skipped, b"x" * 41))
    write(work, {".gitignore": b"*.log\n!.env\nout/\n", ".env.example": b"x" * 40})
    write(work, dict.fromkeys(["out/a", "node_modules/a/b", "py/pyvenv.cfg", "py/bin/a"], b""))
    files = agent.load(agent.save("plan")).files
    assert list(files) == [".env.example", ".gitignore"]
    folders = {"out/": "ignored", "node_modules/": "dependencies", "py/": "dependencies"}
    assert files.skipped == skipped | folders

    write(work, {".gitstateignore": b"!.env\n!big\n!py\n!*.log\n.env.example\n"})
    taken = {".gitignore", ".gitstateignore", ".env", "big", "x.log", "py/pyvenv.cfg", "py/bin/a"}
    assert set(agent.load(agent.save("more")).files) == taken


@needs_git
@needs_any_name
def test_names_that_git_refuses_and_pipes_are_skipped(agent, work):
    unsafe = [".GIT", "git~1", ".git.", ".g\u200cit", "a\\.git", ".git::$DATA"]
    write(work, {**dict.fromkeys(unsafe, b""), ".gitmodules": Link("a"), "...": b"", "aux": b""})
    os.mkfifo(work / "pipe")
    files = agent.load(agent.save("plan")).files
    assert list(files) == ["...", "aux"]
    expected = dict.fromkeys([*unsafe, ".gitmodules"], "unsafe name")
    assert files.skipped == expected | {"pipe": "not a file"}
    fsck(agent.path)


def test_an_unfit_folder_is_refused_before_anything_is_written(store, home, work, tmp_path):
    write(work, {"file": b"", ".git/hooks/a": b""})
    unfit = {
        home: "your home folder",
        home.parent: "above your home",
        home.anchor: "root of a disk",
        work / "missing": "does not exist",
        work / "file": "is not a folder",
        work / ".git/hooks": "git repository's own",
        store.path: "is the store",
        store.path / "coder.git/objects": "part of the store",
    }
    for folder, message in unfit.items():
        with pytest.raises(InvalidInputError, match=message):
            store.agent("coder", workdir=folder).save("plan")
    for bad in ("", "a\0", 7, b"work"):
        pytest.raises(InvalidInputError, store.agent, "coder", workdir=bad)
    assert not store.path.exists()


@pytest.mark.parametrize(("limit", "value"), [("FILES", "9"), ("BYTES", "99"), ("BYTES", "2GB")])
def test_a_tree_past_a_limit_is_refused_unread(agent, work, monkeypatch, opened, limit, value):
    write(work, {f"{number}/a": b"0123456789" for number in range(10)})
    monkeypatch.setenv(f"GITSTATE_MAX_WORKDIR_{limit}", value)
    with pytest.raises(InvalidInputError, match=f"GITSTATE_MAX_WORKDIR_{limit}"):
        agent.save("plan")
    assert (opened, agent.store.path.exists()) == ([], False)


def test_a_first_save_from_an_empty_folder_is_refused(agent, work):
    agent.save("nothing yet")
    agent.store.agent("coder", workdir=work).save("still nothing")
    write(work, {"a": b"1"})
    agent.save("plan")
    become(work, {})
    with pytest.raises(InvalidInputError, match=r"resume\(files=True\)"):
        agent.store.agent("coder", workdir=work).save("new disk")
    assert agent.load(agent.save("removed them")).files == {}
    assert agent.verify().ok
    fsck(agent.path)


@pytest.mark.parametrize("call", ["read", "names", "enter"])
def test_a_snapshot_that_fails_is_an_error_and_not_an_old_tree(agent, work, monkeypatch, call):
    def failing(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    write(work, {"src/a": b"old"})
    head = agent.save("plan")
    write(work, {"src/a": b"new!"})
    with monkeypatch.context() as patch:
        patch.setattr(folders.Folder, call, failing)
        with pytest.raises(StorageError, match=r"work.*Input/output error. Nothing was saved"):
            agent.save("execute")
    assert agent.head == head
    assert agent.load(agent.save("execute")).files == {"src/a": b"new!"}


def test_a_refused_save_leaves_no_pack_and_a_hook_sees_the_files(tmp_path, work):
    def refuse(save):
        if save.load().files["large"].startswith(b"no"):
            raise SaveRefusedError("no")

    agent = Store(tmp_path / "store", pre_save=refuse).agent("coder", workdir=work)
    write(work, {"large": b"no" + random.randbytes(2 << 20)})
    pytest.raises(SaveRefusedError, agent.save, "plan")
    assert sum(path.stat().st_size for path in agent.path.rglob("*") if path.is_file()) < 1 << 16
    write(work, {"large": (content := b"yes" + random.randbytes(2 << 20))})
    assert agent.load(agent.save("plan")).files["large"] == content


def test_many_files_go_into_one_pack_that_git_reads(agent, work):
    files = {f"{number % 7}/{number}": b"%d" % (number % 400) for number in range(450)}
    write(work, files)
    assert agent.load(agent.save("plan")).files == files
    assert len(list(agent.path.glob("objects/pack/*.pack"))) == 1
    assert agent.verify().ok
    fsck(agent.path)


def test_another_process_reads_only_what_changed(agent, work, settled, opened, monkeypatch):
    write(work, {"a": b"1", "src/b": b"2", "src/c": b"3", "node_modules/x/y": b""})
    agent.save("plan")
    write(work, {"src/b": b"22"})
    opened.clear()
    entered, real = [], folders.Folder.enter
    monkeypatch.setattr(folders.Folder, "enter", lambda f, n: entered.append(n) or real(f, n))
    Store(agent.store.address).agent("coder", workdir=work).save("execute")
    assert (opened, set(entered)) == (["b"], {b"src"})
    assert agent.load().files == {"a": b"1", "src/b": b"22", "src/c": b"3"}


def test_a_second_write_in_the_same_tick_is_seen(agent, work, monkeypatch):
    monkeypatch.setattr(scanning, "_stamped", lambda status: (status.st_mode, status.st_size))
    monkeypatch.setattr(scanning, "_TICK_NS", 3600 * 10**9)
    write(work, {"a": b"one"})
    agent.save("plan")
    agent.save("the cache is written again")
    write(work, {"a": b"two"})
    assert agent.load(agent.save("execute")).files == {"a": b"two"}


@needs_modes
def test_an_edit_that_keeps_the_size_and_the_time_is_seen(agent, work, settled):
    write(work, {"a": b"one"})
    agent.save("plan")
    before = (work / "a").stat()
    time.sleep(0.02)
    (work / "a").write_bytes(b"two")
    os.utime(work / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert agent.load(agent.save("execute")).files == {"a": b"two"}


def test_the_cache_vouches_for_no_object_that_was_pruned(agent, work, settled):
    write(work, {"kept": b"0"})
    agent.save("plan")
    write(work, {"src/deep/a": b"pruned", "b": b"too"})
    agent.save("execute")
    agent.restore("plan", files=False)
    agent.prune(abandoned=True)
    agent.gc()
    agent.save("again")
    assert Store(agent.store.address).agent("coder").load().files == read(work)
    assert agent.verify().ok


def test_a_purge_leaves_no_name_in_the_cache(agent, work, settled):
    write(work, {"kept": b"0"})
    agent.save("plan")
    write(work, {"hunter2-hunter2/a": b""})
    agent.save("execute")
    agent.restore("plan", files=False)
    agent.prune(abandoned=True)
    assert b"hunter2-hunter2" in (agent.path / layout.STAT_CACHE).read_bytes()
    assert agent.purge("hunter2-hunter2").left_in == ()
    assert not any(b"hunter2" in content for content in read(agent.path).values())


@pytest.mark.parametrize("damage", [lambda _: b"", lambda d: d[:-3], lambda d: d[:-1] + b"?"])
def test_a_damaged_cache_is_passed_over(agent, work, settled, damage):
    write(work, {"a": b"1", "src/b": b"2"})
    agent.save("plan")
    cache = agent.path / layout.STAT_CACHE
    cache.write_bytes(damage(cache.read_bytes()))
    assert agent.load(agent.save("again")).files == read(work)


def test_a_folder_can_be_compared_without_writing(agent, work):
    write(work, {"a": b"1", "b": b"2"})
    agent.save("plan")
    write(work, {"a": b"changed", "b": None, "c/d": b"new", ".env": b""})
    handle, before = handle_of(agent), stats(agent.path)
    now = handle.read(lambda repo, view: Preview(repo, root_of(handle), view.head)).files
    changed = [change.path for change in now.changes_since(agent.load().files)]
    assert (changed, now.skipped) == (["a", "b", "c/d"], {".env": "secret"})
    assert now == {"a": b"changed", "c/d": b"new"}
    assert stats(agent.path) == before


def test_export_takes_only_a_new_or_empty_folder(agent, work, tmp_path):
    agent.store.agent("coder").save("before")
    write(work, {"src/a": b"1"})
    head = agent.save("plan")
    agent.export_files("plan", tmp_path / "new/deep")
    assert read(tmp_path / "new/deep") == {"src/a": b"1"}
    for taken in (tmp_path / "new", work / "src/a"):
        with pytest.raises(InvalidInputError, match="not an empty folder"):
            agent.export_files("plan", taken)
    with pytest.raises(NotFoundError, match="has no files"):
        agent.export_files("before", tmp_path / "none")
    assert (agent.head, (tmp_path / "none").exists()) == (head, False)


@pytest.mark.parametrize("cache", [0, 1 << 20])
def test_gc_stores_a_growing_file_once(agent, work, monkeypatch, cache):
    monkeypatch.setattr(deltas, "MAX_DEPTH", 2)
    monkeypatch.setattr(deltas, "MAX_CACHED_BYTES", cache)
    content = random.Random(1).randbytes(300_000)
    sizes = range(len(content) - 7000, len(content), 1000)
    for size in sizes:
        write(work, {"log": content[:size]})
        agent.save("append")
    assert agent.gc().bytes_after < 1.1 * len(content)
    assert [agent.load(c).files["log"] for c in agent.log()] == [content[:n] for n in sizes[::-1]]
    fsck(agent.path)
