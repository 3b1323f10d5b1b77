"""What is read from a thread's commits without LangGraph agrees with what the graph says."""

from contextlib import suppress
from copy import deepcopy
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph import types
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from gitstate.agent import handle_of
from gitstate.core.graphs import Subgraphs, config_metadata
from gitstate.core.stops import open_stops
from gitstate.integrations.langgraph import GitSaver, display
from tests.history.test_tracing import first_hit
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, delta_channel, parallel, say
from tests.integrations.langgraph.support import needs_deltas

TIMED_OUT = "TimeoutError: the orders DB timed out"


def fail(state):
    raise TimeoutError("the orders DB timed out")


def run(graph, given=None, config=THREAD, **options):
    with suppress(TimeoutError):
        graph.invoke({"log": []} if given is None else given, config, **options)


def at_head(agent, read):
    return handle_of(agent).read(lambda _, view: read(view.objects, view.objects.commit(view.main)))


def still_open(agent):
    return [str(stop) for stop in at_head(agent, open_stops)]


def sending(saver):
    builder = StateGraph(graphs.Log).add_node("fine", say("fine")).add_node("tools", fail)
    builder.add_conditional_edges(START, lambda state: [Send("fine", {}), Send("tools", {})])
    return builder.compile(checkpointer=saver)


class Flipping:
    def encrypt(self, plain):
        return "flip", bytes(byte ^ 85 for byte in plain)

    def decrypt(self, name, data):
        return self.encrypt(data)[1]


def merge_files(files, updates):
    merged = dict(files or {})
    for update in updates:
        merged |= update
    return {name: text for name, text in merged.items() if text is not None}


class Desk(TypedDict):
    messages: Annotated[list, delta_channel(graphs.merge_messages, 3)]
    files: Annotated[dict, delta_channel(merge_files, 4)]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_stop_is_given_once_at_the_node_where_it_began(saver, agent, durability):
    inner = chain(None, one=ask("one"), two=ask("two"), three=fail)
    graph = chain(saver, outer=chain(None, inner=inner))
    run(graph, durability=durability)
    assert still_open(agent) == ["waiting in outer:inner:one: one?"]
    run(graph, Command(resume="yes"), durability=durability)
    assert still_open(agent) == ["waiting in outer:inner:two: two?"]
    run(graph, Command(resume="yes"), durability=durability)
    assert still_open(agent) == [f"error in outer:inner:three: {TIMED_OUT}"]


def test_a_stop_is_over_when_the_run_goes_on(saver, agent):
    graph = parallel(saver, a=ask("a"), b=ask("b"))
    run(graph)
    assert sorted(still_open(agent)) == ["waiting in a: a?", "waiting in b: b?"]
    run(graph, Command(resume={each.id: "yes" for each in graph.get_state(THREAD).interrupts}))
    assert still_open(agent) == []


def test_a_sent_task_is_named_though_its_step_is_not(saver, agent, monkeypatch):
    monkeypatch.setattr(display, "stop_step", lambda *_, **__: "__error__")
    run(sending(saver))
    assert agent.head.step == "__error__"
    assert still_open(agent) == [f"error in tools: {TIMED_OUT}"]


def test_an_approval_names_its_calls(saver, agent):
    request = {"action_requests": [{"name": "refund", "args": {"amount": 5000, "to": "Zoë"}}]}
    run(chain(saver, review=lambda state: interrupt(request)))
    (stop,) = at_head(agent, open_stops)
    assert (stop.text, stop.value) == ('approval of refund(amount=5000, to="Zoë")', request)


def test_ciphertext_is_still_a_stop(store, agent):
    run(chain(GitSaver(store, serde=EncryptedSerializer(Flipping())), tools=fail))
    assert still_open(agent) == ["error in tools: (encrypted)"]
    assert at_head(agent, config_metadata) == ({}, True)


def test_any_agent_may_declare_a_stop(agent):
    agent.save("ask", {"n": 1}, meta={"waiting": "a manager", "error": 0.25})
    agent.save("idle")
    assert still_open(agent) == ["waiting: a manager"]
    agent.save("call", {"n": 2}, meta={"error": "no route"})
    assert still_open(agent) == ["error: no route"]
    agent.save("retry")
    assert still_open(agent) == []
    assert at_head(agent, config_metadata) == ({}, False)


def test_the_metadata_is_the_callers(saver, agent):
    run(chain(saver, tools=fail), config={**THREAD, "metadata": {"customer": "c7"}})
    values = at_head(agent, config_metadata).values
    assert values.pop("thread_id", "t") == "t"  # LangGraph 1.0 adds it.
    assert values == {"customer": "c7"}


@needs_deltas
def test_a_subgraphs_state_is_what_its_nodes_saw(saver, agent):
    updates = [
        {"messages": [AIMessage("one", id="1")], "files": {"a": "1", "b": "2"}},
        {"messages": AIMessage("two", id="2"), "files": {"a": None}},
        {"messages": [AIMessage("again", id="1")], "files": {"b": "long " * 5000}},
        {"messages": [RemoveMessage(id="2")], "files": {"c": "3"}},
        {"files": types.Overwrite({"d": "4"})},
        {"messages": [AIMessage("three", id="3")], "files": {"e": "5"}},
        {},
    ]
    seen = []

    def node(update):
        def work(state):
            seen.append(([message.content for message in state["messages"]], state["files"]))
            return update

        return work

    inner = chain(None, Desk, **{f"n{at}": node(update) for at, update in enumerate(updates)})
    run(chain(saver, Desk, inner=inner), {"messages": []})

    def read(source, tip):
        subgraphs = Subgraphs(source)
        states = [subgraphs.state(commit) for commit in source.ancestry(tip.id)]
        return [state.value(plain=True) for state in states if state][::-1]

    states = at_head(agent, read)[1:-1]
    assert seen == [
        ([message["content"] for message in state.get("messages", [])], state.get("files", {}))
        for state in states
    ]


def grepped(agent, text, **filters):
    return [(e.checkpoint.step, e.grep) for e in agent.log_entries(grep=text, **filters)][::-1]


@pytest.mark.parametrize("schema", [graphs.Log, graphs.DeltaLog])
def test_a_search_finds_the_subgraphs_step_and_the_error(saver, agent, schema):
    inner = chain(None, schema, fetch=say("returns in 90 days"), rest=say("rest"))
    run(chain(saver, outer=inner, tools=fail), {"log": ["the policy?"]})
    assert grepped(agent, "90 days") == [("outer:fetch", "entered"), ("outer", "entered")]
    assert grepped(agent, "90 days", path="memory") == [("outer", "entered")]
    assert grepped(agent, "the policy") == [("__start__", "entered")]
    assert grepped(agent, "timed out") == [("tools:__error__", "entered")]
    assert first_hit(agent, "90 days") == ("outer:fetch", ("memory", "log", 1), ("outer",), None)
    assert first_hit(agent, "timed out") == ("tools:__error__", (), (), TIMED_OUT)


def test_a_search_finds_what_a_subgraph_forgot(saver, agent):
    forget = {"messages": [RemoveMessage(id="1")]}
    inner = chain(None, graphs.DeltaMessages, compact=lambda state: forget)
    given = {"messages": [AIMessage("never call me", id="1")]}
    run(chain(saver, call=lambda state: inner.invoke(given) and None))
    assert grepped(agent, "never call") == [("call:__start__", "entered"), ("call:compact", "left")]


def test_a_subgraph_that_was_saved_ahead_of_its_graph_is_still_found(saver, agent):
    """With async durability, a graph's checkpoints may be saved several steps late."""
    held, put = [], saver.put

    class Lagging(GitSaver):
        def put(self, config, checkpoint, metadata, versions):
            if config["configurable"]["checkpoint_ns"] or metadata["source"] == "input":
                return put(config, checkpoint, metadata, versions)
            held.append((config, deepcopy(checkpoint), metadata, versions))
            return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

    inner = chain(None, fetch=say("a page"), check=ask("check"))
    run(chain(Lagging(agent.store), a=say("a"), b=say("b"), outer=inner), durability="sync")
    for arguments in held:
        put(*arguments)
    assert [found.step for found in agent.log(limit=3)] == ["outer:__interrupt__", "b", "a"]
    assert still_open(agent) == ["waiting in outer:check: check?"]
    running = at_head(agent, lambda source, tip: Subgraphs(source).running(tip))
    assert [commit.step for commit in running] == ["outer:fetch"]
