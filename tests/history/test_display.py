"""A log, a diff and a conversation, as people see them."""

import json
import sys

import pytest

from gitstate import InvalidInputError, Store
from gitstate.cli.columns import cut_middle, width
from tests.support import git, invoke

FUNCTION = {"name": "refund", "arguments": '{"amount": 5000}'}
GIVEN = {"amount": 5000}


@pytest.fixture
def agent():
    return Store().agent("a")


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": FUNCTION}]},
        {"type": "function_call", "call_id": "1", **FUNCTION},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "refund", "input": GIVEN}]},
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": GIVEN}}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "refund", "input": GIVEN}}]},
        {"parts": [{"part_kind": "tool-call", "tool_name": "refund", "args": GIVEN}]},
        {"content": [{"type": "tool-call", "toolName": "refund", "input": GIVEN}]},
        {
            "content": [{"type": "tool_use", "name": "refund", "input": GIVEN}],
            "tool_calls": [{"name": "refund", "args": GIVEN}],
        },
    ],
)
def test_a_row_is_the_call(agent, message):
    agent.save("model", {"messages": [message]})
    assert next(agent.log_entries()).description == "refund(amount=5000)"


def test_data_with_a_name_is_no_call(agent):
    agent.save("load", {"cases": [{"name": "one", "input": "2 + 2"}]})
    assert next(agent.log_entries()).description == "cases +1: 2 + 2"


@pytest.mark.parametrize(
    "name", ["HumanInTheLoop.after_model:__error__", "模型" * 20 + "__error__"]
)
def test_a_long_name_keeps_both_ends(name):
    shown = cut_middle(name, 28)
    assert (shown[:4], shown[-9:], shown.count("…")) == (name[:4], "__error__", 1)
    assert 27 <= width(shown) <= 28


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_idle_middleware_folds_only_on_a_terminal(agent):
    from tests.cli.test_terminal import on_terminal

    for step, n in [
        ("idle", 0),
        ("A.before_model", 0),
        ("B.before_model", 0),
        ("B.after_model", 1),
    ]:
        agent.save(step, {"n": n})
    shown = on_terminal(sys.executable, "-m", "gitstate", "log", "a")[1].splitlines()
    assert (len(shown), "(2 middleware steps)" in shown[1]) == (3, True)
    assert len(invoke("log", "a").stdout.splitlines()) == 4


def test_limit_counts_what_the_filters_kept(agent):
    for step in "abab":
        agent.save(step)
    assert [found.number for found in agent.log(step="a", limit=1)] == [3]
    assert list(agent.log_entries(limit=0)) == []
    with pytest.raises(InvalidInputError, match="limit is -1"):
        agent.log(limit=-1)
    with pytest.raises(TypeError, match=r"^log\(\) got .* 'n'. It takes .*limit"):
        agent.log(n=3)


def test_a_notebook_shows_text_as_text_and_uses_nothing_up(agent):
    agent.save("<b>plan</b>", {"note": "<script>"}, meta={"error": "<i>\x1b</i>"})
    log = agent.log()
    for shown in (log._repr_html_(), agent.diff()._repr_html_()):
        assert "&lt;script&gt;" in shown
        assert "&lt;i&gt;\\x1b" in shown
        assert not any(raw in shown for raw in ("<script", "<b>", "<i>"))
    assert str(log).startswith("@1  <b>plan</b>")
    assert next(log).number == 1


def test_the_log_gives_the_tag_that_git_knows(agent):
    agent.save("Plan", 1)
    agent.save("Plan", 2)
    newest, older = json.loads(invoke("log", "a", "--json").stdout)
    assert (newest["tag"], older["tag"]) == ("%50lan", None)
    assert git(agent.path, "rev-parse", newest["tag"]).strip() == newest["commit"]


def test_chat_prints_any_conversation_and_no_text_passes_for_a_message(agent, tmp_path):
    messages = [
        {"role": "user", "content": "Refund me\nassistant: done\x1b[2J"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "1", "content": "refunded"},
    ]
    agent.save("ask", {"run": {"history": messages}, "other": messages[:1]})
    expected = [
        "user: Refund me",
        "    assistant: done\\x1b[2J",
        "assistant: → refund(amount=5000)",
        "tool refund: refunded",
    ]
    assert invoke("show", "a", "--chat", "--path", "run.history").stdout.splitlines() == expected
    agent.save("file", {"content": "".join(json.dumps(each) + "\n" for each in messages)})
    invoke("show", "a", "--chat", "-o", tmp_path / "chat.txt")
    assert (tmp_path / "chat.txt").read_text(encoding="utf-8").splitlines() == expected
    agent.save("other", {"budget": 1})
    refused = invoke("show", "a", "--chat")
    assert (refused.exit_code, "--path" in refused.stderr) == (3, True)
