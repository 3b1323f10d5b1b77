"""The Claude Code hook with `--files`: one restore takes back a conversation and its project."""

import io
import json
import os
import re
import runpy
import shlex
import sys
import time
from pathlib import Path

import pytest

from gitstate import SessionManager
from gitstate.integrations.hooks import script
from gitstate.sessions.manager import session_store
from tests.integrations.test_claude_code_hook import AWKWARD, HEALTHY, fire, install, payload
from tests.support import invoke, needs_signals

FIRST = b"".join(HEALTHY.splitlines(keepends=True)[:2])
TORN = HEALTHY + b'{"type":"us'


@pytest.fixture
def session(tmp_path):
    return SessionManager(tmp_path / "0b9a6c1e-52d1-4f0e-9d55-0c6b1f1b7a10.jsonl")


@pytest.fixture
def two_turns(session):
    for transcript, text in [(FIRST, "1"), (HEALTHY, "2")]:
        session.path.write_bytes(transcript)
        Path("a").write_text(text)
        session.snapshot("turn", workdir=".")


def folder(path="."):
    return {file.name: file.read_text() for file in Path(path).iterdir() if file.is_file()}


def run(*arguments):
    """Returns what the command printed, and any restore that it suggests."""
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    undo = re.search(r": gitstate (restore .*)", result.stdout + result.stderr)
    return result.stdout, undo and shlex.split(undo[1], posix=os.name == "posix")


def test_one_restore_takes_back_both_and_one_undo_brings_both_back(home, session, tmp_path):
    install()
    install("--files")
    [group] = json.loads((home / ".claude/settings.json").read_bytes())["hooks"]["Stop"]
    assert group["hooks"][0]["timeout"] > runpy.run_path(script("claude-code"))["FILES_SECONDS"]
    project = tmp_path / AWKWARD
    project.mkdir()
    for transcript, name in [(FIRST, "a"), (HEALTHY, "b"), (HEALTHY, "c"), (HEALTHY, "c")]:
        session.path.write_bytes(transcript)
        (project / name).write_text(name)
        fire(home, "Stop", payload("Stop", session.path), CLAUDE_PROJECT_DIR=str(project))
    held = ["".join(session.agent.load(found).files) for found in session.agent.log()]
    assert (held, list(session.store.events())) == (["abc", "ab", "a"], [])

    session.path.write_bytes(TORN)
    (project / "a").write_text("mine")
    now = folder(project)
    assert invoke("restore", session.path, "@1").exit_code == 2
    assert invoke("restore", session.path, "@1", "--workdir", home).exit_code != 0
    run("restore", session.path, "@1", "--workdir", project, "--dry-run")
    assert (session.path.read_bytes(), folder(project), session.agent.head.number) == (TORN, now, 3)
    printed, undo = run("restore", session.path, "@1", "--workdir", project)
    assert (session.path.read_bytes(), folder(project)) == (FIRST, {"a": "a"})
    assert "are in @4 before-restore" in printed
    run(*undo)
    assert (session.path.read_bytes(), folder(project)) == (TORN, now)


@pytest.mark.parametrize("gone", ["unlink", "reset"])
def test_a_restore_of_a_missing_transcript_keeps_the_folders_edits(session, two_turns, gone):
    session.reset() if gone == "reset" else session.path.unlink()
    Path("a").write_text("mine")
    undo = run("restore", session.path, "@1", "--workdir", ".")[1]
    assert (session.path.read_bytes(), folder()) == (FIRST, {"a": "1"})
    run(*undo)
    assert (folder(), session.path.exists()) == ({"a": "mine"}, gone != "reset")


def test_a_restore_of_the_newest_turn_refills_an_emptied_folder(session, two_turns):
    Path("a").unlink()
    session.restore("HEAD", workdir=".")
    assert folder() == {"a": "2"}


@pytest.mark.parametrize("command", ["recover", "repair", "reset", "snapshot"])
def test_other_commands_keep_the_files_and_their_undo_touches_none(session, two_turns, command):
    transcript = HEALTHY + b'{"type":"tag"}\n' if command == "snapshot" else TORN
    session.path.write_bytes(transcript)
    Path("a").write_text("mine")
    undo = run(command, session.path)[1]
    assert dict(session.agent.load().files) == {"a": b"2"}
    if command != "snapshot":
        run(*undo)
    assert (session.path.read_bytes(), folder()) == (transcript, {"a": "mine"})


def test_the_undo_holds_for_a_transcript_that_is_inside_the_folder():
    session = SessionManager("chat.jsonl")
    session.path.write_bytes(FIRST)
    session.snapshot(workdir=".")
    session.path.write_bytes(HEALTHY)
    undo = run("restore", session.path, "@1", "--workdir", ".")[1]
    assert session.path.read_bytes() == FIRST
    run(*undo)
    assert session.path.read_bytes() == HEALTHY


@pytest.mark.parametrize("cause", ["your home folder", "GITSTATE_MAX_WORKDIR_BYTES"])
def test_a_refused_project_does_not_cost_the_transcript(home, session, two_turns, cause):
    install("--files")
    session.path.write_bytes(TORN)
    variables = {cause: "0"} if cause.isupper() else {"CLAUDE_PROJECT_DIR": str(home)}
    fire(home, "Stop", payload("Stop", session.path), **variables)
    [event] = session.store.events()
    assert (event.kind, event.checkpoint, session.read()) == ("hook-failed", 3, TORN)
    assert cause in event.cause
    assert "older files" in run("restore", session.path, "@3", "--workdir", ".")[0]


@needs_signals
def test_a_slow_project_does_not_cost_the_transcript(session, monkeypatch):
    snapshot = runpy.run_path(script("claude-code"))["snapshot"]
    snapshot.__globals__["FILES_SECONDS"] = 0.05
    monkeypatch.setattr("gitstate.core.snapshots.scan", lambda *_: time.sleep(60))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(payload("Stop", session.path))))
    session.path.write_bytes(HEALTHY)
    snapshot(session_store(), True)
    assert session.read() == HEALTHY
    assert ["took over" in event.cause for event in session.store.events()] == [True]


def test_a_subagent_and_a_hook_without_the_flag_take_no_files(home, session):
    Path("a").touch()
    session.path.write_bytes(HEALTHY)
    install("--files")
    stop = {"hook_event_name": "SubagentStop", "agent_transcript_path": str(session.path)}
    fire(home, "SubagentStop", json.dumps(stop | {"cwd": os.getcwd()}).encode())
    install()
    fire(home, "PreCompact", payload("PreCompact", session.path))
    assert [session.agent.load(found).files.tree for found in session.agent.log()] == [None, None]
    assert invoke("hooks", "install", "check-history", "--files").exit_code == 2
