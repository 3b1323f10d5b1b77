"""Writes while another process has the file open, which on Windows blocks a replace."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gitstate import ConflictError, SessionManager
from gitstate._util import files
from tests.sessions.samples import GOOD, ORPHAN, TORN, put
from tests.support import fsck

HOLDER = """
import sys
with open(sys.argv[1], sys.argv[2]) as file:
    print("open", flush=True)
    if late := sys.stdin.buffer.read():
        file.write(late)
"""


@pytest.fixture
def held_open(monkeypatch):
    """Another process keeps the file open until it has blocked a replace. Then it writes `late`."""

    @contextmanager
    def held_open(path, late=b""):
        command = [sys.executable, "-c", HOLDER, path, "ab" if late else "rb"]
        replace, refusals = os.replace, []

        def release_when_refused(source, target):
            try:
                replace(source, target)
            except PermissionError as error:
                refusals.append(error)
                holder.communicate(late)
                raise

        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline().strip() == b"open"
            monkeypatch.setattr(os, "replace", release_when_refused)
            yield
        assert len(refusals) == (sys.platform == "win32")

    return held_open


def test_a_replace_waits_for_a_reader(tmp_path, held_open):
    old, new = put(tmp_path / "old", b"old"), put(tmp_path / "new", b"new")
    with held_open(old):
        files.replace(new, old)
    assert (old.read_bytes(), new.exists()) == (b"new", False)


def test_a_reader_that_never_lets_go_leaves_both_files_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    old, new = put(tmp_path / "old", b"old"), put(tmp_path / "new", b"new")
    with old.open("rb") as reader:
        if sys.platform == "win32":
            pytest.raises(PermissionError, files.replace, new, old)
            assert new.read_bytes() == b"new"
        else:
            files.replace(new, old)
        assert reader.read() == b"old"


def test_a_prune_waits_for_a_reader_of_the_journal(agent, held_open):
    for number in range(3):
        agent.save("step", number)
    with held_open(agent.path / "gitstate/journal"):
        assert agent.prune(1).kept == (3,)
    assert (agent.load().memory, agent.verify().ok) == (2, True)
    fsck(agent.path)


@pytest.mark.folder
def test_a_repair_waits_for_a_reader(tmp_path, store, held_open):
    session = SessionManager(put(tmp_path / "work" / "chat.jsonl", GOOD + TORN), store)
    with held_open(session.path):
        session.repair()
    assert session.path.read_bytes() == GOOD
    assert os.listdir(session.path.parent) == ["chat.jsonl"]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows makes a replace wait")
def test_what_a_writer_adds_while_a_repair_waits_is_kept(tmp_path, store, held_open, monkeypatch):
    # As if the writer opened the file just after the repair had looked for one.
    monkeypatch.setattr("gitstate.sessions.processes.writer_of", lambda path: None)
    session = SessionManager(put(tmp_path / "work" / "chat.jsonl", GOOD + ORPHAN), store)
    with held_open(session.path, late=GOOD), pytest.raises(ConflictError, match="newest check"):
        session.repair()
    assert session.read() == GOOD + ORPHAN + GOOD
    assert os.listdir(session.path.parent) == ["chat.jsonl"]
