"""A thread reads like what happened, and what programs read of it stays as it is stored."""

import json
import pickle
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command, interrupt

from gitstate import PrunedError, bad_if_contains
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import MessagesState, chain, say
from tests.integrations.langgraph.support import command, needs_deltas
from tests.integrations.langgraph.test_reading import TIMED_OUT, Desk, fail, run
from tests.support import ROOT

CALL = {"name": "research", "args": {"topic": "returns", "pages": 2}, "id": "c1"}


def adding(message):
    return lambda state: {"messages": [message]}


def bot(saver, schema=MessagesState, then=fail):
    """Its tool is a sub-agent, whose answer comes back as the tool's result."""
    inner = chain(
        None,
        schema,
        fetch=adding(AIMessage("within 90 days", id="s2")),
        check=lambda state: interrupt({"question": "Trust the page?"}) and None,
    )

    def tools(state):
        answer = inner.invoke({"messages": [HumanMessage("look it up", id="s1")]})["messages"][-1]
        return {"messages": [ToolMessage(answer.content, tool_call_id="c1", id="m3")]}

    model = adding(AIMessage("", tool_calls=[CALL], id="m2"))
    return chain(saver, schema, model=model, tools=tools, then=then)


def ask(graph):
    run(graph, {"messages": [HumanMessage("the policy?", id="m1")]}, durability="sync")
    return graph


def finish(graph):
    run(graph, Command(resume="yes"), durability="sync")


def rows(agent, **filters):
    return [(e.checkpoint.step, e.description) for e in agent.log_entries(**filters)][::-1]


@pytest.mark.parametrize("schema", [MessagesState, graphs.DeltaMessages])
def test_the_log_says_what_happened(saver, agent, schema):
    finish(ask(bot(saver, schema)))
    assert rows(agent) == [
        ("__input__", "no change"),
        ("__start__", "messages +1: the policy?"),
        ("model", 'research(topic="returns", pages=2)'),
        ("tools:__input__", "no change"),
        ("tools:__start__", "messages +1: look it up"),
        ("tools:fetch", "messages +1: within 90 days"),
        ("tools:check:__interrupt__", "waiting: Trust the page?"),
        ("tools:__interrupt__", "waiting: Trust the page?"),
        ("tools:check", "resumed with yes"),
        ("tools", "messages +1: within 90 days"),
        ("then:__error__", f"error: {TIMED_OUT}"),
    ]


def test_the_detail_is_in_fields_of_its_own(store, saver, agent):
    finish(ask(bot(saver)))
    listed = {row["step"]: row for row in json.loads(command(store, "log", "t", "--json"))}
    steps = ("model", "tools:fetch", "then:__error__")
    assert [listed[step]["summary"] for step in steps] == ["messages +1", "no change", "no change"]
    assert listed["tools:fetch"]["subgraph"] == ["tools"]
    (stop,) = listed["then:__error__"]["stops"]
    assert (stop["kind"], stop["node"], stop["text"]) == ("error", "then", TIMED_OUT)
    for step in steps[1:]:
        assert agent.diff(step) == json.loads(command(store, "diff", "t", step, "--json")) == []
    shown = json.loads(command(store, "diff", "t", "tools:fetch", "--json", "--details"))
    (change,) = shown["changes"]
    assert (change["path_text"], change["subgraph"]) == ("memory.messages[1]", ["tools"])


def test_a_diff_shows_the_error_and_the_subgraph(store, saver, agent):
    graph = ask(bot(saver))
    inside = command(store, "diff", "t", "tools:__start__", "HEAD").splitlines()
    assert inside[1:4] == [
        "! waiting in tools:check: Trust the page?",
        "In the subgraph tools:",
        "+ memory.messages[1]",
    ]
    finish(graph)
    assert command(store, "diff", "t").splitlines()[1:] == [f"! error in then: {TIMED_OUT}"]
    assert agent.diff("model").stops == ()
    assert agent.diff("tools:fetch", ignore="messages").details == ()


def test_blame_and_bisect_name_the_step_behind_a_result(store, saver, agent):
    finish(ask(bot(saver)))
    origins = agent.blame_entries("messages", details=True)
    assert [(o.checkpoint.step, o.via and o.via.step) for o in origins] == [
        ("__start__", None),
        ("model", None),
        ("tools", "tools:fetch"),
    ]
    assert "(via @6 tools:fetch)" in command(store, "blame", "t", "messages")
    inside = agent.blame_entries("messages", "tools:check", details=True)
    assert [origin.checkpoint.step for origin in inside] == ["tools:__start__", "tools:fetch"]
    assert len(agent.blame_entries("messages", "tools:check")) == 2
    assert agent.blame_entries("messages", "tools:check")[1].checkpoint.step == "model"

    found = agent.bisect(bad_if_contains("90 days"))
    assert (found.first_bad.step, found.first_seen.step) == ("tools", "tools:fetch")
    found = agent.bisect(bad_if_contains("timed out"))
    assert (found.outcome, found.first_seen.step) == ("never-bad", "then:__error__")
    assert agent.bisect(bad_if_contains("the policy")).first_seen is None


def test_the_chat_goes_on_inside_the_subgraph(store, saver):
    ask(bot(saver))
    assert command(store, "show", "t", "--chat").splitlines() == [
        "user: the policy?",
        "assistant: → research(topic=returns, pages=2)",
        "In the subgraph tools, at @6:",
        "│ user: look it up",
        "│ assistant: within 90 days",
        "! waiting in tools:check: Trust the page?",
    ]


@needs_deltas
def test_a_dict_of_deltas_is_read_by_key_across_snapshots(store, saver, agent):
    updates = [{"a": "1"}, {"b": "1"}, {"a": "2"}, {"c": "1"}, {"b": None}, {"d": "1"}, {"c": "2"}]
    nodes = {f"n{at}": lambda state, u=update: {"files": u} for at, update in enumerate(updates)}
    graph = chain(saver, Desk, **nodes)
    run(graph, {"messages": []})
    forms = [list(agent.get("files", step)) == ["snapshot", "updates"] for step in nodes]
    assert (forms[0], all(forms), forms[-1]) == (True, False, True)

    ops = ["add", "add", "change", "add", "remove", "add", "change"]
    for step, op, update in zip(nodes, ops, updates, strict=True):
        (change,) = agent.diff(step).details
        assert (change.op, change.path[2:], change.is_guess) == (op, (*update,), True)
    assert agent.diff("n1")[0].path == ("memory", "files", "updates", 1)
    assert [change.new for change in agent.diff("n2", path="files.a").details] == ["2"]

    origins = agent.blame_entries("files", details=True)
    assert {o.path[-1]: o.value for o in origins} == graph.get_state(graphs.THREAD).values["files"]
    assert [origin.checkpoint.step for origin in origins] == ["n2", "n6", "n5"]
    assert [o.path[-1] for o in agent.blame_entries("files")] == ["snapshot", "updates"]
    revisions = agent.blame("files.b", details=True)
    assert [(each.checkpoint.step, each.op) for each in revisions] == [
        ("n4", "remove"),
        ("n1", "add"),
    ]
    assert rows(agent, path="files.b") == [("n1", 'files.b = "1"'), ("n4", "files.b removed")]
    assert rows(agent, step="n4") == [("n4", "files.b removed (guessed)")]
    for question in (["blame", "t", "files"], ["diff", "t"]):
        assert "memory.files is a guess" in command(store, *question)


def test_a_pruned_subgraph_still_reads(store, saver, agent):
    inner = chain(None, graphs.DeltaLog, a=say("a"), b=say("b"), c=fail)
    run(chain(saver, outer=inner), durability="sync")
    earlier, copied = agent.diff("outer:b"), pickle.loads(pickle.dumps(agent.diff("outer:b")))
    agent.prune(drop=["outer:a"], force=True)
    assert [change.new for change in copied.details] == ["b"]
    with suppress(PrunedError):  # Unless its objects are still in memory.
        assert earlier.details == copied.details
    assert rows(agent)[-1] == ("outer:__error__", f"error: {TIMED_OUT}")
    assert agent.diff("outer:b").stops == ()


@pytest.mark.slow
def test_a_thread_of_the_first_release_reads_the_same(store, agent, first_release):
    first_release(
        f"""
import sys, gitstate
from gitstate.integrations.langgraph import GitSaver
sys.path.append({str(ROOT)!r})
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from tests.integrations.langgraph.graphs import THREAD, Log, chain, say
builder = StateGraph(Log).add_node("tools", chain(None, fetch=say("a page"), read=lambda s: 1 / 0))
builder.add_conditional_edges(START, lambda state: [Send("tools", state)])
graph = builder.compile(checkpointer=GitSaver(gitstate.Store({store.address!r})))
try:
    graph.invoke({{"log": []}}, THREAD, durability="sync")
except ZeroDivisionError:
    pass
"""
    )
    assert rows(agent)[-3:] == [
        ("tools:fetch", "log +1: a page"),
        ("tools:read:__error__", "error: ZeroDivisionError: division by zero"),
        ("__error__", "error in tools: ZeroDivisionError: division by zero"),
    ]
