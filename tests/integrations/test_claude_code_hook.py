"""The installed command, run as Claude Code runs it: with the event on its input."""

import json
import os
import re
import shlex
import subprocess
import sys
import venv

import pytest

from gitstate import SessionManager, Store
from gitstate.sessions.manager import session_store
from tests.sessions.samples import put
from tests.support import ROOT, fsck, invoke, needs_shell

AWKWARD = "it's a %PATH% $(touch ran) `touch ran` é #" + '"' * (os.name == "posix")
CASES = ROOT / "tests" / "transcripts" / "cases"
HEALTHY = (CASES / "claude-code--healthy--parallel-calls-fan-out.jsonl").read_bytes()
FIELDS = {
    "Stop": {"stop_hook_active": False, "last_assistant_message": "Done."},
    "StopFailure": {"error": "invalid_request", "last_assistant_message": "API Error: 400"},
    "PreCompact": {"trigger": "auto", "custom_instructions": None},
    "SessionEnd": {"reason": "prompt_input_exit"},
}


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / AWKWARD / "0b9a6c1e-52d1-4f0e-9d55-0c6b1f1b7a10.jsonl"
    path.parent.mkdir()
    return path


def install(*options):
    assert invoke("hooks", "install", "claude-code", *options).exit_code == 0


def payload(event, transcript):
    fields = {"session_id": transcript.stem, "transcript_path": str(transcript), "cwd": os.getcwd()}
    return json.dumps({**fields, "hook_event_name": event, **FIELDS[event]}).encode()


def fire(home, event, input, **variables):
    """Whatever happens, the host must see nothing."""
    [group] = json.loads((home / ".claude" / "settings.json").read_bytes())["hooks"][event]
    environment = {"HOME": str(home), "PATH": str(home / "nothing"), **variables}
    if sys.platform == "win32":
        environment = {**os.environ, **variables}
    [hook] = group["hooks"]
    command = (
        [hook["command"], *hook["args"]] if "args" in hook else ["/bin/sh", "-c", hook["command"]]
    )
    result = subprocess.run(command, input=input, env=environment, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert not os.path.exists("ran")


def test_a_session_is_kept_and_a_compaction_and_a_deletion_are_undone(home, transcript):
    install()
    first_turn = b"".join(HEALTHY.splitlines(keepends=True)[:2])
    compacted = HEALTHY + b'{"type":"system","subtype":"compact_boundary","uuid":"c"}\n'
    history = [
        ("Stop", first_turn),
        ("StopFailure", HEALTHY),
        ("Stop", HEALTHY),
        ("PreCompact", HEALTHY),
        ("SessionEnd", compacted),
    ]
    for event, content in history:
        transcript.write_bytes(content)
        fire(home, event, payload(event, transcript))

    session = SessionManager(transcript)
    assert home in session.store.path.parents
    assert [(found.step, session.read(found)) for found in session.agent.log()] == [
        ("end", compacted),
        ("before-compact", HEALTHY),
        ("failed-turn", HEALTHY),
        ("turn", first_turn),
    ]
    assert list(session.store.events()) == []
    fsck(session.agent.path)

    assert invoke("restore", transcript, "before-compact").exit_code == 0
    assert transcript.read_bytes() == HEALTHY
    transcript.unlink()
    assert invoke("recover", transcript).exit_code == 0
    assert transcript.read_bytes() == HEALTHY


def test_a_subagents_transcript_is_kept_as_a_file_of_its_own(home, transcript):
    install()
    side = transcript.with_suffix("") / "subagents" / "agent-a1b2c3d.jsonl"
    fields = json.loads(payload("Stop", transcript)) | {"hook_event_name": "SubagentStop"}
    stop = json.dumps(fields | {"agent_id": "a1b2c3d", "agent_transcript_path": str(side)}).encode()
    transcript.write_bytes(HEALTHY)
    fire(home, "SubagentStop", stop)
    assert not session_store().path.exists()

    entries = [json.loads(line) | {"isSidechain": True} for line in HEALTHY.splitlines()]
    content = "".join(json.dumps(entry) + "\n" for entry in entries)
    side.parent.mkdir(parents=True)
    side.write_text(content)
    fire(home, "SubagentStop", stop)
    side.unlink()
    assert invoke("recover", side).exit_code == 0
    assert side.read_text() == content


def test_the_hosts_folder_and_variables_do_not_reach_the_hook(home, transcript):
    store = transcript.parent / "store"
    install("--dir", store)
    for module in ("gitstate", "json", "runpy"):
        with open(f"{module}.py", "w") as file:
            file.write("open('ran', 'w')")
    transcript.write_bytes(b"not a transcript \xff")
    hostile = {"PYTHONPATH": ".", "PYTHONHOME": "/nowhere", "GITSTATE_DIR": "other", "LC_ALL": "C"}
    fire(home, "Stop", payload("Stop", transcript), **hostile)
    assert SessionManager(transcript, store).read() == b"not a transcript \xff"


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        (b"\xff{", "is not JSON"),
        (b"[]", "has no transcript_path"),
        (b'{"transcript_path": "gone.jsonl"}', "There is no file"),
        (b'{"transcript_path": "."}', "is a folder"),
    ],
)
def test_failures_go_to_the_events(home, input, cause):
    install()
    fire(home, "Stop", input)
    [event] = session_store().events()
    assert event.kind == "hook-failed"
    assert cause in event.cause
    assert cause in invoke("events").stdout


def test_a_session_with_no_message_is_no_failure(home, transcript, tmp_path):
    install("--dir", tmp_path / "store")
    fire(home, "SessionEnd", payload("SessionEnd", transcript))
    assert not (tmp_path / "store").exists()


def test_the_script_itself_is_silent_where_the_store_is_unusable(transcript, tmp_path):
    (tmp_path / "file").touch()
    transcript.write_bytes(HEALTHY)
    command = [sys.executable, ROOT / "hooks" / "claude_code.py", tmp_path / "file" / "store"]
    result = subprocess.run(command, input=payload("Stop", transcript), capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@needs_shell
def test_a_gitstate_that_is_only_on_the_path_and_then_is_gone(home, transcript, monkeypatch):
    folder = transcript.parent / "venv"
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        install("--dir", folder / "store")
    transcript.write_bytes(HEALTHY)
    fire(home, "Stop", payload("Stop", transcript))
    assert Store(folder / "store").agents() == [os.path.realpath(transcript)]
    assert "Problem" not in invoke("hooks", "list").stdout

    settings = home / ".claude" / "settings.json"
    settings.write_text(re.sub(r"= \[.*\]", "= []", settings.read_text()))  # It finds no gitstate.
    fire(home, "PreCompact", payload("PreCompact", transcript))
    assert SessionManager(transcript, folder / "store").agent.head.step == "turn"
    python.unlink()
    assert "is gone" in invoke("hooks", "list").stdout


@needs_shell
def test_the_first_releases_hook_still_works_and_is_upgraded(home, transcript):
    words = shlex.join([sys.executable, "-P", "-m", "gitstate.integrations.hooks", "claude-code"])
    command = f"{{ PYTHONPATH={shlex.quote(str(ROOT))} {words}; }} >/dev/null 2>&1 || true"
    groups = [{"hooks": [{"type": "command", "command": command, "timeout": 99}]}]
    events = dict.fromkeys(("Stop", "SubagentStop", "PreCompact", "SessionEnd"), groups)
    settings = put(home / ".claude" / "settings.json", json.dumps({"hooks": events}).encode())
    transcript.write_bytes(HEALTHY)
    fire(home, "Stop", payload("Stop", transcript))
    assert SessionManager(transcript).read() == HEALTHY
    assert "missing from StopFailure" in invoke("hooks", "list").stdout

    install()
    [[hook]] = [group["hooks"] for group in json.loads(settings.read_text())["hooks"]["Stop"]]
    assert (hook["command"], hook["timeout"]) == (sys.executable, 99)
    assert "Problem" not in invoke("hooks", "list").stdout
    fire(home, "PreCompact", payload("PreCompact", transcript))
    assert SessionManager(transcript).agent.head.step == "before-compact"
