"""The README's loop, with the real SDK against a scripted server, killed and started again."""

import json
import multiprocessing
import os
import random
import re
import runpy
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest

from gitstate import OutcomeUnknownError, Store
from tests.support import ROOT, fsck, invoke, needs_signals

README = (ROOT / "README.md").read_text(encoding="utf-8")
NOTES, KILLED, UNKNOWN = 5, -9, 7


@pytest.fixture
def model():
    """The settings that lead to it. Like a real model, it never gives the same answer twice."""
    replies = count()

    def reply_to(messages):
        turn, id = len(messages) // 2, next(replies)
        block = {"type": "tool_use", "id": f"call_{id}", "name": "mail_notes", "input": {}}
        if turn < NOTES:
            block |= {"name": "add_note", "input": {"text": f"Note {id}."}}
        return {
            "id": f"msg_{id}",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": [block if turn <= NOTES else {"type": "text", "text": "Mailed."}],
            "usage": {"input_tokens": 1, "output_tokens": 7},
        }

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply_to(messages)).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none", "no_proxy": "127.0.0.1"}
        server.shutdown()


def run_agent(environment, file, opens):
    """Dies as it is about to open `file`, or that many files later. Unlike time, that repeats."""
    left = None

    def watch(event, arguments):
        nonlocal left
        if event == "open" and not re.search(r"\.pyc?\b", str(arguments[0])):
            left = left - 1 if left else opens if str(arguments[0]).endswith(file) else None
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    os.environ.clear()
    os.environ.update(environment)
    sys.addaudithook(watch)
    try:
        runpy.run_path("agent.py")
    except OutcomeUnknownError:
        sys.exit(UNKNOWN)


def start(model, file="never", opens=0):
    # Forked from a process that has imported the SDK, which takes far longer than a run.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["anthropic", "httpcore", __name__])
    process = context.Process(target=run_agent, args=(os.environ | model, file, opens), daemon=True)
    process.start()
    process.join(120)
    return process.exitcode


def mails():
    return Path("outbox.txt").read_text().count("To:") if os.path.exists("outbox.txt") else 0


def command(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def noted(state):
    """What the conversation says that the file holds: each note whose call has its result."""
    blocks = [block for message in state.memory["messages"][1:] for block in message["content"]]
    done = {block.get("tool_use_id") for block in blocks}
    calls = [block for block in blocks if block.get("name") == "add_note" and block["id"] in done]
    return "".join(call["input"]["text"] + "\n" for call in calls)


@needs_signals
@pytest.mark.parametrize("has_mailed", [False, True])
def test_the_agent_is_killed_restored_and_finishes(model, has_mailed):
    Path("agent.py").write_text(re.search(r'(?s)title="agent.py"\n(.*?)```', README)[1])
    agent, chance = Store().agent("writer"), random.Random(has_mailed)

    assert start(model, "work/notes.md", 1) == KILLED
    assert Path("work/notes.md").read_text() != noted(agent.load())
    while agent.head.number < 8:  # Well before the mail, wherever the last of these kills falls.
        assert start(model, "work/notes.md", chance.randrange(1, 30)) == KILLED

    assert start(model, "outbox.txt", int(has_mailed)) == KILLED
    assert (start(model), mails()) == (UNKNOWN, has_mailed)
    verdict = ["--resolve", "mail-notes", "--result", '"Sent."']
    command("effects", "writer", *(verdict if mails() else ["--forget", "mail-notes"]))
    assert start(model) == 0
    first = Path("work/notes.md").read_text()

    restore = re.search(r"`gitstate (restore writer .*?)`", README)[1]
    assert "not undone:\n  mail-notes" in command(*restore.split())
    assert first != Path("work/notes.md").read_text() == noted(agent.load())
    assert start(model, "work/notes.md", chance.randrange(1, 30)) == KILLED
    assert start(model) == 0

    assert first != Path("work/notes.md").read_text() == noted(agent.load())
    assert (os.listdir("work"), mails()) == (["notes.md"], 1)
    assert [found.step for found in agent.log()] == ["think", *["act", "think"] * (NOTES + 1)]
    for state in map(agent.load, agent.log()):
        assert state.files.get("notes.md", b"").decode() == noted(state)
    fsck(agent.path)


def test_ci_runs_the_test_command():
    (command,) = re.findall(r"(?m)^.*pytest.*$", README)
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")
