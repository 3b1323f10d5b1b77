"""What every format's messages say, and what is built on that."""

import gc
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from gitstate.history.summary import gist_of
from gitstate.transcripts import (
    check_bytes,
    check_history,
    last_messages,
    repair_bytes,
    repair_history,
    step_name,
)
from gitstate.transcripts.messages import MessageInfo
from gitstate.viewer import build_page
from tests.transcripts.histories import HOSTS, LISTS, build, lines, script

LS = {"command": "ls -l"}
CALLS = {
    "anthropic": {"content": [{"type": "tool_use", "id": "a", "name": "sh", "input": LS}]},
    "bedrock": {"content": [{"toolUse": {"toolUseId": "a", "name": "sh", "input": LS}}]},
    "gemini": {"parts": [{"functionCall": {"id": "a", "name": "sh", "args": LS}}]},
}
RESULTS = {
    "anthropic": {"content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
    "bedrock": {"content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "ok"}]}}]},
    "gemini": {"parts": [{"functionResponse": {"id": "a", "response": {"output": "ok"}}}]},
}


@pytest.mark.parametrize("format", CALLS)
def test_a_call_and_its_result_read_and_are_quoted_alike(format):
    call, result = {"role": "assistant", **CALLS[format]}, {"role": "user", **RESULTS[format]}
    assert [(c.id, c.name, c.input) for c in MessageInfo(call).calls] == [("a", "sh", LS)]
    assert [found.id for found in MessageInfo(result).results] == ["a"]
    assert (gist_of(call), gist_of(result)) == ("ls -l", "ok")
    assert (step_name([call], format), step_name([result], format)) == ("tool:sh", "tool-result")


def test_sdk_objects_are_read():
    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    calls = [{"id": "a", "name": "sh", "args": LS}]
    reply = AIMessage("Looking.", tool_calls=calls, usage_metadata=usage)
    info = MessageInfo(reply)
    assert (info.role, info.texts) == ("assistant", ["Looking."])
    assert info.usage == {"input_tokens": 3, "output_tokens": 1}
    assert step_name([reply]) == "tool:sh"
    assert step_name([ToolMessage("ok", tool_call_id="a")]) == "tool-result"


@pytest.mark.parametrize("format", [*LISTS, *HOSTS])
def test_steps_of_every_format_are_named(format):
    records = build(format, script(3))
    names = {step_name([record], format).partition(":")[0] for record in records}
    assert names >= {"user", "assistant", "tool", "tool-result"}
    assert step_name(records) == step_name(records, format)


def test_a_step_names_three_tools_and_counts_the_rest():
    calls = [{"type": "function_call", "call_id": name, "name": name} for name in "abacde"]
    assert step_name(calls) == "tool:a,b,c,+2"
    assert step_name([]) == step_name([7]) == "message"


@pytest.mark.parametrize("format", LISTS)
def test_the_last_messages_never_part_a_result_from_its_call(format):
    def orphans(messages):
        return [f for f in check_history(messages, format=format).errors if "orphan" in f.code]

    messages = build(format, script(3))
    counts = range(len(messages) + 2)
    assert any(orphans(messages[-count:]) for count in counts)
    assert len(last_messages(messages, 1, format)) < len(messages) / 2
    for count in counts:
        last = last_messages(messages, count, format)
        assert last == messages[len(messages) - len(last) :]
        assert min(count, len(messages)) <= len(last)
        assert not orphans(last)


def test_the_library_leaves_the_garbage_collector_alone(agent, monkeypatch):
    broken = [{"role": "user", "content": "Hi"}, {"role": "user", **RESULTS["anthropic"]}]
    agent.save("trim", {"messages": broken})
    calls = []
    for name in ("disable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *args, name=name: calls.append(name))
    assert not check_history(broken).ok and not check_bytes(lines(broken)).ok
    assert repair_history(broken).changes and repair_bytes(lines(broken)).changes
    assert build_page(agent)
    assert calls == []


def test_quoting_a_message_imports_no_check_repair_or_format():
    script = (
        "import sys; from gitstate.history.summary import gist_of;"
        "print(gist_of({'role': 'user', 'content': 'Hello'}), *sys.modules)"
    )
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert words[0] == "Hello"
    unwanted = {f"gitstate.transcripts.{name}" for name in ("checking", "repairing", "formats")}
    assert unwanted.isdisjoint(words)
