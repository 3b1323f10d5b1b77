"""A real process, killed at each file operation of a restore or of a large save."""

import itertools
import os
import random
import shutil
import signal
from unittest import mock

import pytest

from gitstate import InvalidInputError, Store
from gitstate.repo import writer
from tests.support import fsck, needs_signals
from tests.workdir.support import Link, Program, become, read, write

pytestmark = [needs_signals, pytest.mark.slow]

CHANGING = ["write", "mkdir", "rmdir", "unlink", "replace", "symlink", "fchmod", "ftruncate"]
OPERATIONS = [name for name in ["open", *CHANGING, "fsync", "fdatasync"] if hasattr(os, name)]

OLD = {
    ".gitignore": b"added\n",
    "a": b"old" * 9,
    "was-a-file": b"1",
    "was-a-folder/deep/x": b"2",
    "link": Link("a"),
    "z/run": Program(b"old"),
}
NEW = {
    "a": b"new" * 9,
    "was-a-file/x": b"3",
    "was-a-folder": Link("a"),
    "added": b"4",
    "z/run": b"",
}
UNSAVED = {**NEW, "a": b"never saved"}
KEY = {".env": b"key"}


def killed_at(point, action):
    """The number of the operations that it made, or None if it was killed."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        counter = itertools.count()

        def dying(name, real):
            def call(*arguments, **options):
                changes = name != "open" or arguments[1] & os.O_CREAT
                if changes and next(counter) == point:
                    if name == "write":
                        real(arguments[0], arguments[1][: len(arguments[1]) // 3])
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return call

        try:
            with mock.patch.multiple(os, **{n: dying(n, getattr(os, n)) for n in OPERATIONS}):
                action()
            os.write(writing, b"%d" % next(counter))
        finally:
            os._exit(0)
    os.close(writing)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(reading, "rb") as count:
        return int(count.read()) if status == 0 else None


def coder(place):
    return Store(place / "store").agent("coder", workdir=place / "work")


@pytest.fixture
def trials(tmp_path, request):
    """Yields a copy of `start` after a kill at each of some points, or with --all-faults all."""

    def run(action, count):
        def copy(name):
            return shutil.copytree(tmp_path / "start", tmp_path / name, symlinks=True)

        whole = copy("whole")
        total = killed_at(-1, lambda: action(coder(whole)))
        points = range(total)
        if not request.config.getoption("--all-faults"):
            first = random.Random(request.node.name).randrange(total // count)
            points = points[first :: total // count]
        for point in points:
            place = copy(str(point))
            # The count varies a little with the ids, which decide which folders exist.
            killed_at(point, lambda place=place: action(coder(place)))
            yield place

    (tmp_path / "start/work").mkdir(parents=True)
    return run


@pytest.fixture
def history(tmp_path, trials):
    agent, work = coder(tmp_path / "start"), tmp_path / "start/work"
    write(work, OLD | KEY)
    agent.save("old", "old")
    become(work, NEW | KEY)
    agent.save("new", "new")
    write(work, UNSAVED)


def contents(files):
    return {
        path: os.fsencode(held[0]) if isinstance(held, tuple) else held
        for path, held in files.items()
    }


def assert_no_checkpoint_is_half_restored(agent):
    held = [(state.memory, dict(state.files)) for state in map(agent.load, agent.log(all=True))]
    whole = [("old", contents(OLD)), ("new", contents(NEW)), ("new", contents(UNSAVED))]
    assert [state for state in held if state not in whole] == []
    assert whole[2] in held
    assert agent.verify().ok


def test_the_next_save_finishes_a_restore(history, trials):
    halves = 0
    for place in trials(lambda agent: agent.restore("old"), 10):
        halves += read(place / "work") not in (OLD | KEY, UNSAVED | KEY)
        agent = coder(place)
        state = agent.load(agent.save("next"))
        assert read(place / "work") == (OLD if state.memory == "old" else UNSAVED) | KEY
        assert_no_checkpoint_is_half_restored(agent)
        assert not list(agent.path.glob("gitstate/restoring-*"))
    assert halves


@pytest.mark.parametrize("between", ["nothing", "gc", "purge"])
def test_the_next_restore_finishes_one(history, trials, between):
    for place in trials(lambda agent: agent.restore("old"), 5):
        agent = coder(place)
        if between != "nothing":
            agent.gc() if between == "gc" else agent.purge("in no checkpoint")
        agent.restore(2)
        assert read(place / "work") == NEW | KEY
        assert_no_checkpoint_is_half_restored(agent)


def test_an_edit_after_the_kill_is_kept(history, trials):
    for place in trials(lambda agent: agent.restore("old"), 5):
        write(place / "work", {"a": b"after the kill"})
        agent = coder(place)
        state = agent.load(agent.save("next"))
        expected = (OLD if state.memory == "old" else UNSAVED) | {"a": b"after the kill"}
        assert (read(place / "work"), state.files) == (expected | KEY, contents(expected))


def test_a_save_says_how_if_a_prune_took_what_finishing_needs(history, trials):
    refusals = 0
    for place in trials(lambda agent: agent.restore("old"), 6):
        agent = coder(place)
        agent.prune(abandoned=True)
        if agent.head.step == "old" and list(agent.path.glob("gitstate/restoring-*")):
            refusals += 1
            with pytest.raises(InvalidInputError, match=r"cut short.*resume\(files=True\)"):
                agent.save("next")
            agent.resume(files=True)
            assert agent.load(agent.save("next")).files == contents(OLD)
    assert refusals


def test_a_killed_resume_never_makes_the_unsaved_edits_the_newest_checkpoint(history, trials):
    for place in trials(lambda agent: agent.resume(files=True), 10):
        assert coder(place).resume(files=True).checkpoint.step == "new"
        assert read(place / "work") == NEW | KEY
        assert_no_checkpoint_is_half_restored(coder(place))


def test_a_resume_on_a_new_disk_is_finished(history, trials, tmp_path):
    shutil.rmtree(tmp_path / "start/work")
    for place in trials(lambda agent: agent.resume(files=True), 5):
        coder(place).resume(files=True)
        assert read(place / "work") == NEW
        assert len(list(coder(place).log(all=True))) == 2


def test_a_first_large_save_leaves_nothing_behind(trials, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_RECORD_OBJECTS", 2)
    Store(tmp_path / "start/store").agent("coder").save("in format 1", "old")
    write(tmp_path / "start/work", OLD)
    for place in trials(lambda agent: agent.save("files"), 6):
        agent = coder(place)
        assert agent.load(agent.save("again")).files == contents(OLD)
        assert [checkpoint.step for checkpoint in agent.log(all=True)].count("in format 1") == 1
        blob, indexes = agent.load().files.entries["a"].id, agent.path.glob("objects/pack/*.idx")
        assert sum(blob in index.read_bytes() for index in indexes) == 1
        assert not list(agent.path.glob("gitstate/tmp*"))
        assert agent.verify().ok
        fsck(agent.path)
