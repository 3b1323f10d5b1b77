"""A graph goes on from a repair of its messages."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, question
from tests.integrations.langgraph.support import CHATS, command, in_run, steps


def broken_and_waiting(saver, schema, config=THREAD):
    def lose_a_result(state):
        call = AIMessage("", id="call", tool_calls=[{"name": "f", "args": {}, "id": "lost"}])
        return {"messages": [call, HumanMessage("Well?", id="next")]}

    def reply(state):
        return {"messages": [AIMessage(graphs.interrupt("send?"), id="reply")]}

    graph = chain(saver, schema, lose=lose_a_result, reply=reply)
    graph.invoke(question(0), config)
    return graph


@CHATS
@pytest.mark.parametrize("prune", ["", "saver", "command"])
def test_a_graph_goes_on_from_a_repair(store, saver, agent, schema, prune):
    graph = broken_and_waiting(saver, schema)
    command(store, "repair", "t")
    if prune == "saver":
        saver.prune(["t"])
    state = graph.get_state(THREAD)
    kinds = [HumanMessage, AIMessage, ToolMessage, HumanMessage]
    assert [type(message) for message in state.values["messages"]] == kinds
    assert [found.value for found in state.interrupts] == ["send?"]
    if prune == "command":
        command(store, "prune", "t", "--keep-last", "1")
    graph.checkpointer = GitSaver(store.address)
    assert graph.get_state(THREAD) == state
    messages = graph.invoke(Command(resume="yes"), THREAD)["messages"]
    assert (messages[:-1], messages[-1].content) == (state.values["messages"], "yes")
    assert graph.get_state(THREAD).values["messages"] == messages
    assert steps(agent).count("__repair__") == 1
    assert agent.check().ok


def test_a_subgraph_resumes_in_place_after_a_repair(saver, agent):
    ran = []
    inner = chain(None, graphs.MessagesState, one=lambda state: ran.append(1), two=ask("two"))
    graph = chain(saver, graphs.MessagesState, inner=inner)
    graph.invoke({"messages": [HumanMessage("Hi"), ToolMessage("?", tool_call_id="x")]}, THREAD)
    assert agent.repair().checkpoint
    assert "__interrupt__" not in graph.invoke(Command(resume="yes"), THREAD)
    assert ran == [1]


def test_deleting_a_run_takes_its_repair_too(saver, agent):
    graphs.chat(saver).invoke(question(1), in_run("first"))
    before = agent.head
    broken_and_waiting(saver, graphs.MessagesState, in_run("second"))
    agent.repair()
    saver.delete_for_runs(["second"])
    assert [found.number for found in agent.log(all=True)] == [*range(before.number, 0, -1)]
