"""Session files and scripted agents for these tests."""

import json
import os
import time
from pathlib import Path

from tests.transcripts.histories import build, lines, row, script

ID = "3f2b8c1e-5a47-4d09-9c66-0e1d2a3b4c5d"
CASES = Path(__file__).parent.parent / "transcripts" / "cases"
MANIFEST = json.loads((CASES / "manifest.json").read_bytes())

TORN = b'{"role": "assistant", "cont'
ORPHAN = b'{"role": "tool", "tool_call_id": "gone", "content": "42"}\n'


def chat(*texts):
    roles = ("user", "assistant")
    return lines({"role": roles[n % 2], "content": text} for n, text in enumerate(texts))


GOOD = chat("Hello", "Hi")


def hosted(format="claude-code", rounds=2):
    return lines(build(format, script(0, rounds)))


def claude_row(data, role, text, **extra):
    """`data` with one more row."""
    parent = json.loads(data.splitlines()[-1])["uuid"]
    message = {"role": role, "content": [{"type": "text", "text": text}]}
    return data + lines([row(f"{parent}+", parent, message, **extra)])


def refused(data):
    notice = "API Error: 400 messages.3.content.0: unexpected tool_use_id"
    return claude_row(data, "assistant", notice, isApiErrorMessage=True)


def put(path, data, age=60):
    """Writes a file that has long been at rest."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (time.time() - age,) * 2)
    return path


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
