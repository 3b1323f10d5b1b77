"""What `run` and `revive` do to a file before they start the agent."""

import pytest

from gitstate import SessionManager, Store
from gitstate.sessions import remedies
from tests.sessions.samples import put
from tests.transcripts.histories import build, lines, script


def make_usable(path):
    said = []
    remedies.make_usable(SessionManager(path, Store()), "repair", said.append)
    return said


def test_it_says_how_much_output_a_repair_removed():
    messages = build("openai-chat", script(0))
    orphan = {"role": "tool", "tool_call_id": "gone", "content": "é" * 1000}
    path = put("s.jsonl", lines([orphan, *messages]))
    assert "removed the result for 'gone' (2,000 bytes removed)" in make_usable(path)[-1]
    assert path.read_bytes() == lines(messages)


@pytest.mark.parametrize("was_recognised", [False, True])
def test_a_look_alike_is_left_alone(was_recognised):
    data = lines(build("anthropic", script(0))).replace(b"tool_use_id", b"toolUseID")
    path = put("s.jsonl", data.splitlines(keepends=True)[0])
    if was_recognised:
        assert SessionManager(path, Store()).checkpoint().meta["health"] == "healthy"
    assert (make_usable(put(path, data)), path.read_bytes()) == ([], data)
