"""A repair leaves a paused thread's calls, and a recovery drops the input that broke one."""

import asyncio
import json
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from gitstate.integrations.langgraph.recording import Recorder
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, chain
from tests.integrations.langgraph.support import CHATS, command
from tests.support import invoke


@pytest.fixture(params=[True, False], ids=["declared", "as the first release wrote it"])
def declares(request, monkeypatch):
    if not request.param:
        commit = Recorder._commit
        monkeypatch.setattr(Recorder, "_commit", lambda *a, declared=None, **k: commit(*a, **k))
    return request.param


def bot(saver, schema, tool, approve=lambda state: None):
    def model(state):
        id = f"call{len(state['messages'])}"
        return {
            "messages": [AIMessage("", id=id, tool_calls=[{"name": "f", "args": {}, "id": id}])]
        }

    def tools(state):
        if isinstance(last := state["messages"][-1], AIMessage):
            return {"messages": [ToolMessage(tool(), tool_call_id=last.id, id=f"{last.id}+")]}
        return None

    return chain(saver, schema, model=model, approve=approve, tools=tools)


def approval(state):
    interrupt("refund?")


def fail():
    raise TimeoutError


def say(graph, text, *before):
    with suppress(TimeoutError):
        graph.invoke({"messages": [*before, HumanMessage(text, id=text)]}, THREAD)


@CHATS
@pytest.mark.parametrize("situation", ["plain", "in a subgraph", "after a repair"])
def test_the_tool_runs_once_it_is_approved(store, saver, agent, schema, declares, situation):
    inner = chain(None, graphs.MessagesState, approval=approval)
    graph = bot(saver, schema, lambda: "refunded", inner if "subgraph" in situation else approval)
    orphans = [ToolMessage("?", tool_call_id="x", id="x")] * ("repair" in situation)
    say(graph, "refund", *orphans)
    assert agent.head.meta.get("waiting") == ("refund?" if declares else None)
    for expected in (bool(orphans), False):
        assert json.loads(command(store, "repair", "t", "--ready", "--json"))["changed"] == expected
        assert graph.get_state(THREAD).interrupts
    awaited = "refund?" if declares else "an answer"
    assert awaited in command(store, "check", "t", "--ready")
    assert graph.invoke(Command(resume="yes"), THREAD)["messages"][-1].content == "refunded"
    assert agent.check(ready=True).findings == ()


@pytest.mark.parametrize("route", ["tools", [Send("tools", {})]], ids=["edge", "send"])
@pytest.mark.parametrize("ending", ["paused", "cancelled", "finished"])
def test_ready_warns_of_a_step_that_is_still_to_run(store, saver, agent, route, ending):
    call = AIMessage("", id="a", tool_calls=[{"name": "f", "args": {}, "id": "c"}])

    async def tools(state):
        if ending == "cancelled":
            runs[0].cancel()
            await asyncio.Event().wait()

    async def run():
        runs.append(asyncio.current_task())
        pauses = ["tools"] * (ending == "paused")
        await graph.ainvoke({"messages": "refund"}, THREAD, interrupt_before=pauses)

    builder = StateGraph(graphs.MessagesState).add_node(tools).add_edge(START, "model")
    builder.add_node("model", lambda state: {"messages": [call]})
    graph, runs = builder.add_conditional_edges("model", lambda state: route).compile(saver), []
    with suppress(asyncio.CancelledError):
        asyncio.run(run())
    is_warned = "may only be paused" in str(agent.check(ready=True).findings)
    assert is_warned == (ending != "finished")
    said = invoke("--dir", store.address, "repair", "t", "--ready").stderr
    assert ("may only be paused" in said) == is_warned
    assert graph.get_state(THREAD).values["messages"][-1].type == "tool"


@CHATS
def test_a_call_that_fails_after_its_approval_is_answered(saver, agent, schema):
    graph = bot(saver, schema, fail, approval)
    say(graph, "refund")
    with pytest.raises(TimeoutError):
        graph.invoke(Command(resume="yes"), THREAD)
    assert [change.code for change in agent.repair(ready=True).changes] == ["missing-result"]


@CHATS
def test_a_recovered_thread_does_not_break_again(store, saver, agent, schema, declares):
    outcomes = [fail]
    graph = bot(saver, schema, lambda: outcomes[-1]())
    say(graph, "order")
    say(graph, "hello?")
    assert not agent.check().ok
    assert "__error__" in command(store, "recover", "t", "--dry-run")
    command(store, "recover", "t")
    outcomes.append(lambda: "shipped")
    assert [m.content for m in graph.invoke(None, THREAD)["messages"]] == ["order", "", "shipped"]
    assert agent.check(ready=True).ok


@CHATS
def test_input_that_is_itself_broken_is_not_applied_again(saver, agent, schema, declares):
    graph = bot(saver, schema, lambda: "done")
    say(graph, "one")
    before = graph.get_state(THREAD)
    say(graph, "two", ToolMessage("?", tool_call_id="x", id="x"))
    agent.recover()
    assert graph.get_state(THREAD) == before


def test_any_agent_can_say_that_it_waits(agent):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [{"role": "user", "content": "Pay"}, {"role": "assistant", "tool_calls": [call]}]
    agent.save("ask", {"messages": messages}, meta={"waiting": "the manager"})
    assert "waits for the manager" in str(agent.check(ready=True).findings[0])
    agent.save("timed-out", meta={"waiting": ""})
    assert agent.repair(ready=True).checkpoint
