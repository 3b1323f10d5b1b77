"""A restore never destroys, writes only what differs, and trusts no stranger's tree."""

import errno
import os
import random
import shutil
import time
from datetime import UTC, datetime

import pytest

from gitstate import CorruptedStoreError, InvalidInputError, StorageError, Store
from gitstate.agent import handle_of
from gitstate.core import restoring
from gitstate.repo import refs, writer
from gitstate.repo.commits import Commit, write_commit
from gitstate.repo.gitobjects import BLOB, TREE, Batch
from gitstate.workdir import folders, planning, writing
from tests.support import fsck, git, needs_git, needs_modes
from tests.workdir.support import Link, Program, become, needs_any_name, read, stats, write


def restore(agent, ref):
    """Also checks that a dry run says the same, and writes nothing."""
    handle = handle_of(agent)
    before = stats(agent.path.parent.parent)
    rehearsed = restoring.rehearse(handle, ref)
    assert stats(agent.path.parent.parent) == before
    report = restoring.restore_reporting(handle, ref, None)[1]
    assert rehearsed == report._replace(unsaved=None)
    return report


def test_memory_and_folder_go_back_together(agent, work):
    write(work, {"a": b"one\r\n", "gone/deep/b": b"2"})
    agent.save("plan", {"n": 1})
    become(work, {"a": b"two\n", "new/deep/c": b"3"})
    agent.save("execute", {"n": 2})
    assert agent.restore("plan").memory == {"n": 1}
    assert read(work) == {"a": b"one\r\n", "gone/deep/b": b"2"}
    assert not (work / "new").exists()
    assert agent.restore(2, files=False).memory == {"n": 2}
    assert read(work)["a"] == b"one\r\n"
    assert len(list(agent.log(all=True))) == 2


def test_unsaved_changes_become_a_checkpoint_first(agent, work):
    write(work, {"a": b"one"})
    agent.save("plan", {"n": 1})
    agent.save("execute", {"n": 2}, extra="bookkeeping")
    write(work, {"a": b"edited", "never saved": b"precious"})
    report = restore(agent, "plan")
    assert read(work) == {"a": b"one"}
    assert [event.details["left"] for event in agent.store.events()] == [report.unsaved.number]
    undone = agent.restore(report.unsaved)
    assert (undone.memory, undone.extra) == ({"n": 2}, "bookkeeping")
    assert read(work) == {"a": b"edited", "never saved": b"precious"}
    assert agent.append("on", set={"n": 3}).number == 4


def test_resume_puts_the_folder_back(agent, work):
    assert agent.resume({"n": 0}, files=True).memory == {"n": 0}
    write(work, {"src/a": b"one"})
    head = agent.save("plan", {"n": 1})
    shutil.rmtree(work)
    with pytest.raises(InvalidInputError, match="does not exist"):
        agent.restore("plan")
    assert (agent.resume(files=True).checkpoint, read(work)) == (head, {"src/a": b"one"})
    assert len(list(agent.log(all=True))) == 1
    write(work, {"src/a": b"half a step"})
    agent.resume()
    assert read(work) == {"src/a": b"half a step"}
    assert (agent.resume(files=True).checkpoint, read(work)) == (head, {"src/a": b"one"})
    assert agent.load(2).files == {"src/a": b"half a step"}


def test_files_need_a_workdir(agent):
    agent.save("plan")
    plain = agent.store.agent("coder")
    for attempt in (lambda: plain.restore("plan", files=True), lambda: plain.resume(files=True)):
        with pytest.raises(InvalidInputError, match="workdir="):
            attempt()
    pytest.raises(InvalidInputError, agent.restore, "plan", files="work")


def test_a_checkpoint_with_no_files_part_leaves_the_folder_alone(agent, work):
    agent.store.agent("coder").save("before")
    agent.save("empty")
    write(work, {"a": b"1"})
    agent.save("plan")
    agent.restore("before")
    assert read(work) == {"a": b"1"}
    agent.restore(2)
    assert read(work) == {}


def test_recover_takes_the_folder_back_only_if_it_goes_back(agent, work):
    ask, orphan = {"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "x"}
    write(work, {"a": b"one"})
    agent.save("healthy", {"messages": [ask]})
    write(work, {"a": b"two"})
    agent.recover()
    assert read(work) == {"a": b"two"}
    agent.append("broken", {"messages": [{**orphan, "content": "1"}]})
    agent.recover()
    assert read(work) == {"a": b"one"}


def test_only_what_differs_is_written(agent, work):
    write(work, {"same": b"1", "src/same": b"2", "other/a": b"3"})
    agent.save("plan")
    write(work, {"other/a": b"changed"})
    before = stats(work)
    assert [change.path for change in restore(agent, "plan").changes] == ["other/a"]
    after = stats(work)
    assert {path for path in before if before[path] != after[path]} <= {
        work / "other",
        work / "other/a",
    }


def test_a_file_that_the_checkpoint_skipped_is_not_removed(agent, work):
    write(work, {".gitignore": b"data\nout/\n", "data": b"1", "out/a": b"2"})
    agent.save("plan")
    write(work, {".gitignore": b"", "data": b"newer"})
    agent.save("execute")
    assert restore(agent, "plan").left_alone == dict.fromkeys(
        ["data", "out/a"], planning.WAS_SKIPPED
    )
    assert read(work) == {".gitignore": b"data\nout/\n", "data": b"newer", "out/a": b"2"}


def test_reverting_gitignore_exposes_nothing_to_removal_nor_does_the_undo(agent, work):
    write(work, {"a": b"1"})
    agent.save("plan")
    write(work, {".gitignore": b"*.db\n"})
    agent.save("execute")
    write(work, {"only-copy.db": b"precious"})
    report = restore(agent, "plan")
    assert read(work) == {"a": b"1", "only-copy.db": b"precious"}
    restore(agent, report.unsaved)
    assert read(work) == {"a": b"1", "only-copy.db": b"precious", ".gitignore": b"*.db\n"}


def test_what_no_checkpoint_holds_is_never_touched(agent, work, monkeypatch, caplog):
    monkeypatch.setenv("GITSTATE_MAX_FILE_BYTES", "20")
    write(work, {"grown": b"small", "now-ignored": b"1", "folder": b"2", "file/a": b"3", "z": b"4"})
    agent.save("plan")
    kept = {"grown": b"x" * 21, "now-ignored": b"mine", "folder/.env": b"key", "file": b"y" * 21}
    become(work, {**kept, ".gitignore": b"now-ignored", "folder/saved": b""})
    blocked = dict.fromkeys(["file/a", "folder", "grown", "now-ignored"], planning.NOT_HELD)
    assert restore(agent, "plan").left_alone == blocked
    assert read(work) == {**kept, "z": b"4"}
    agent.restore("plan")
    assert "'grown' (no checkpoint holds" in caplog.text


@needs_git
def test_the_users_repository_is_never_written(agent, work):
    write(work, {"a": b"one", "lib": b"a file"})
    agent.save("plan")
    become(work, {"a": b"two", "lib/b": b"nested"})
    for project in (work / "lib", work):
        git(project / ".git", "init")
    git(work / ".git", "--work-tree", work, "add", work / "a")
    before = stats(work / ".git") | stats(work / "lib/.git")
    assert list(restore(agent, "plan").left_alone) == ["lib"]
    assert stats(work / ".git") | stats(work / "lib/.git") == before
    assert (work / "a").read_bytes() == b"one"


@needs_modes
def test_a_folder_that_became_a_link_is_not_written_through(agent, work, tmp_path):
    write(tmp_path / "outside", {"a": b"theirs"})
    write(work, {"src/a": b"ours"})
    agent.save("plan")
    become(work, {"src": Link(str(tmp_path / "outside"))})
    assert agent.load(agent.save("linked")).files == {"src": os.fsencode(tmp_path / "outside")}
    restore(agent, "plan")
    assert (read(work), read(tmp_path / "outside")) == ({"src/a": b"ours"}, {"a": b"theirs"})
    become(work, {"src": Link(str(tmp_path / "outside")), ".gitignore": b"src"})
    assert list(restore(agent, "plan").left_alone) == ["src/a"]
    assert read(tmp_path / "outside") == {"a": b"theirs"}


@needs_modes
def test_permissions_stay_and_other_hard_links_do_not_change(agent, work, tmp_path):
    write(work, {"private": b"one", "script": Program(b"run"), "twin-1": b"1", "twin-2": b"2"})
    agent.save("plan")
    write(work, {"private": b"two", "script": b"run", "twin-1": b"same", "twin-2": None})
    (work / "private").chmod(0o600)
    (work / "script").chmod(0o640)
    for link in (work / "twin-2", tmp_path / "outside"):
        link.hardlink_to(work / "twin-1")
    assert restore(agent, "plan").left_alone == {}
    assert [(work / name).stat().st_mode & 0o777 for name in ("private", "script")] == [
        0o600,
        0o750,
    ]
    assert (tmp_path / "outside").read_bytes() == b"same"


def test_a_rename_that_changes_only_case(agent, work):
    write(work, {"Readme": b"1", "Src/a": b"2"})
    agent.save("plan")
    become(work, {"README": b"1", "src/a": b"2"})
    restore(agent, "plan")
    assert read(work) == {"Readme": b"1", "Src/a": b"2"}


def test_a_file_that_changes_during_the_restore_is_left(agent, work, monkeypatch):
    def interfering(*arguments, **options):
        write(work, {"a": b"typed just now", "b": b"and here", "c": b"and here too"})
        return real(*arguments, **options)

    write(work, {"a": b"one", "c": b"3"})
    agent.save("plan")
    write(work, {"a": b"two", "b": b"2", "c": None})
    real = writing.carry_out
    monkeypatch.setattr(writing, "carry_out", interfering)
    report = restoring.restore_reporting(handle_of(agent), "plan", True)[1]
    assert (report.changes, sorted(report.left_alone)) == ([], ["a", "b", "c"])
    assert read(work) == {"a": b"typed just now", "b": b"and here", "c": b"and here too"}


def test_a_stat_cache_that_is_wrong_destroys_nothing(agent, work, settled, monkeypatch):
    monkeypatch.setattr("gitstate.workdir.scanning._stamped", lambda status: (status.st_mode,))
    agent.save("plan")
    write(work, {"a": b"one"})
    agent.save("execute")
    write(work, {"a": b"unseen"})
    agent.restore("plan")
    assert read(work) == {"a": b"unseen"}


@pytest.mark.parametrize("damaged", [b"wanted", b"to be replaced"])
@pytest.mark.folder
def test_damage_stops_a_restore_before_it_writes(agent, work, settled, damaged):
    write(work, {"a": b"1", "b": b"wanted"})
    agent.save("plan")
    write(work, {"a": b"2", "b": b"to be replaced"})
    head = agent.save("execute")
    agent.gc()
    (pack,) = agent.path.glob("objects/pack/*.pack")
    pack.write_bytes(pack.read_bytes().replace(damaged, damaged.upper()))
    agent, before = Store(agent.store.address).agent("coder", workdir=work), stats(work)
    pytest.raises(CorruptedStoreError, agent.restore, "plan")
    assert (agent.head, stats(work)) == (head, before)


def test_a_folder_that_is_not_writable_stops_a_restore_before_it_writes(agent, work, monkeypatch):
    write(work, {"src/a": b"one"})
    head = agent.save("plan")
    write(work, {"src/a": b"two"})
    monkeypatch.setattr(os, "access", lambda *arguments, **options: False)  # Even for root.
    with pytest.raises(StorageError, match=r"src. is not writable, so nothing was changed"):
        agent.restore("plan")
    assert (agent.head, read(work)) == (head, {"src/a": b"two"})


def test_a_full_disk_is_an_error_that_says_how_to_go_on(agent, work, monkeypatch):
    def filling(folder, name, flags, mode=0o666):
        if flags & os.O_CREAT and read(work)["a"] == b"one":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(folder, name, flags, mode)

    write(work, {"a": b"one", "b": b"one"})
    agent.save("plan")
    write(work, {"a": b"two", "b": b"two"})
    real = folders.Folder.open
    with monkeypatch.context() as patch:
        patch.setattr(folders.Folder, "open", filling)
        with pytest.raises(StorageError, match=r"b: No space.*next save or restore"):
            agent.restore("plan")
    assert read(work) == {"a": b"one", "b": b"two"}
    assert agent.load(agent.save("on")).files == read(work) == {"a": b"one", "b": b"one"}


@pytest.mark.slow
@needs_any_name
@pytest.mark.parametrize("seed", range(2))
def test_any_folder_becomes_any_other(agent, work, seed, monkeypatch, request):
    monkeypatch.setattr("gitstate.workdir.scanning._TICK_NS", 11_000_000)
    generator, saved = random.Random(seed), {}
    for _ in range(60 if request.config.getoption("--all-faults") else 16):
        path = "/".join(generator.choices(["a", "b", "a.\udcff"], k=generator.randint(1, 3)))
        content = generator.choice([b"", b"1", b"2", Program(b"1"), Link("a"), Link(".."), None])
        apart = [
            p for p in read(work) if f"{path}/".startswith(f"{p}/") or p.startswith(path + "/")
        ]
        write(work, dict.fromkeys(apart))
        shutil.rmtree(work / path, ignore_errors=True)
        write(work, {path: content})
        time.sleep(generator.choice([0, 0.012]))
        now = read(work)
        if generator.random() < 0.6 or not saved:
            saved[agent.save("step").number] = now
            continue
        number, head = generator.choice(list(saved)), agent.head
        report = restore(agent, number)
        assert (read(work), report.left_alone) == (saved[number], {})
        if report.unsaved:
            saved[report.unsaved.number] = now
        elif report.changes and now:
            assert saved[head.number] == now
    for number, files in saved.items():
        agent.restore(number)
        assert read(work) == files
    fsck(agent.path)


def plant(agent, build):
    """Commits a files tree that gitstate would never write. `build` makes it from rows."""
    batch = Batch()

    def folder(*rows):
        def stored(content):
            is_id = isinstance(content, bytearray)
            return bytes(content) if is_id else batch.add(BLOB, content)

        data = b"".join(b"%s %s\0%s" % (mode, name, stored(held)) for mode, name, held in rows)
        return bytearray(batch.add(TREE, data))

    parts = [(b"100644", b"decisions.json", b"[]"), (b"40000", b"files", build(folder))]
    tree = bytes(folder(*parts, (b"100644", b"memory.json", b"{}")))
    with handle_of(agent).writing("plant") as (repository, view):
        number, now = view.highest + 1, datetime.now(UTC)
        commit = Commit(b"", tree, view.main, number, "planted", now, {"files": 1}, version=2)
        writer.commit(
            repository, batch.objects, {refs.MAIN: write_commit(batch, commit).id}, number
        )


def named(name):
    inside = (b"100644", b"config", b"x")
    return lambda folder: folder((b"100644", b" first", b"x"), (b"40000", name, folder(inside)))


def multiplied(folder, leaf, levels):
    tree = folder(*leaf)
    for _ in range(levels):
        tree = folder(*[(b"40000", b"%d" % number, tree) for number in range(10)])
    return tree


def nested(folder):
    tree = folder((b"100644", b"a", b""))
    for _ in range(2000):
        tree = folder((b"40000", b"a", tree))
    return tree


UNSAFE_NAMES = [b"..", b".", b"../x", b"/tmp", b"a/b", b"x" * 256, b".git", b".GiT", b"git~1"]
UNSAFE_NAMES += [
    b".git. ",
    b".git::$INDEX_ALLOCATION",
    b".g\xe2\x80\x8cit",
    b"a\\.git",
    b".gitstate",
]
UNSAFE = {
    **{repr(name[:12]): named(name) for name in UNSAFE_NAMES},
    "deep .git": lambda folder: folder((b"40000", b"src", named(b".git")(folder))),
    "link and folder": lambda folder: folder(
        (b"120000", b"a", b".."), (b"40000", b"a", folder((b"100644", b"x", b"x")))
    ),
    "twice": lambda folder: folder((b"100644", b"a", b"1"), (b"100644", b"a", b"2")),
    "linked modules": lambda folder: folder((b"120000", b".gitmodules", b"x")),
    "setuid": lambda folder: folder((b"104755", b"a", b"x")),
    "submodule": lambda folder: folder((b"160000", b"a", b"x")),
    "link with a NUL": lambda folder: folder((b"120000", b"a", b"x\0")),
    "many files": lambda folder: multiplied(folder, [(b"100644", b"a", b"")], 12),
    "many folders": lambda folder: multiplied(folder, [], 12),
    "many bytes": lambda folder: multiplied(folder, [(b"100644", b"a", b"x" * 999)], 2),
    "too deep": nested,
}


@pytest.mark.parametrize("case", UNSAFE)
def test_a_strangers_tree_is_refused_whole(agent, work, tmp_path, monkeypatch, case):
    monkeypatch.setenv("GITSTATE_MAX_WORKDIR_FILES", "500")
    monkeypatch.setenv("GITSTATE_MAX_WORKDIR_BYTES", "9999")
    write(work, {"mine": b"1"})
    agent.save("plan")
    plant(agent, UNSAFE[case])
    head, before = agent.restore("plan", files=False).checkpoint, stats(work)
    for attempt in (lambda: agent.restore(2), lambda: agent.export_files(2, tmp_path / "copy")):
        with pytest.raises(InvalidInputError, match="can't be written safely"):
            attempt()
    assert (agent.head, stats(work)) == (head, before)
    assert set(os.listdir(tmp_path)) - {"store"} == {"work"}


def test_a_strangers_tree_can_not_reach_a_store_inside_the_folder(work):
    agent = Store(work / "state").agent("coder", workdir=work)
    agent.save("plan")
    plant(agent, named(b"state"))
    with pytest.raises(InvalidInputError, match="would be in the store"):
        agent.restore("planted")
    assert not (work / "state/config").exists()
    assert os.listdir(work) == ["state"]


def test_names_that_the_disk_can_not_tell_apart_are_refused(agent, work, monkeypatch):
    agent.save("plan")
    names = [(b"100644", "E\u0301".encode(), b"1"), (b"100644", "é".encode(), b"2")]
    plant(agent, lambda folder: folder(*names))
    monkeypatch.setattr(folders.Root, "ignores_case", True)
    with pytest.raises(InvalidInputError, match="there twice"):
        agent.restore("planted")
    assert read(work) == {}
