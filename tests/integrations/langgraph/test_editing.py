"""A graph goes on from an edit of its state, and from anyone's save."""

import json
import operator
from datetime import UTC, datetime
from enum import Enum
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import StateGraph
from langgraph.types import Command, Send

from gitstate import ConflictError
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, question, say
from tests.integrations.langgraph.support import (
    CHATS,
    COPY,
    ReversingCipher,
    command,
    in_run,
    needs_deltas,
    steps,
)
from tests.support import git, invoke


class Mood(Enum):
    CALM, RUSHED = "calm", "rushed"


class Job(TypedDict, total=False):
    log: Annotated[list, operator.add]
    budget: int
    note: str
    best: graphs.Source
    plan: list[graphs.Step]
    mood: Mood
    due: datetime


START = {
    "log": [],
    "budget": 1,
    "best": graphs.Source(url="a"),
    "plan": [graphs.Step("one")],
    "mood": Mood.CALM,
    "due": datetime(2030, 1, 1, tzinfo=UTC),
}


@pytest.fixture
def waiting(saver):
    graph = chain(saver, Job, a=say("a"), check=ask("check"), z=say("z"))
    graph.invoke(START, THREAD)
    return graph


def refusal(store, *arguments, **options):
    head = store.agent("t").head
    result = invoke("--dir", store.address, *arguments, **options)
    assert result.exit_code and store.agent("t").head == head
    return result.stderr


@pytest.mark.parametrize("then", ["", "prune", "fork", "copy", "restore"])
def test_a_waiting_thread_takes_in_several_edits(store, saver, agent, waiting, then):
    edits = ("note", "new"), ("best.score", "1"), ("mood", "rushed"), ("budget", "--remove")
    for edit in edits:
        command(store, "edit", "t", *edit)
    assert [(found.status, found.reason) for found in store.find()] == [("waiting", "check?")]
    if then == "prune":
        command(store, "prune", "t", "--keep-last", "1")
    elif then == "fork":
        command(store, "fork", "t", "HEAD", "copy")
    elif then == "copy":
        saver.copy_thread("t", "copy")
    elif then == "restore":
        edited = agent.head
        waiting.invoke(Command(resume="no"), THREAD)
        agent.restore(edited)
    config = COPY if then in ("fork", "copy") else THREAD
    assert [each.value for each in waiting.get_state(config).interrupts] == ["check?"]
    expected = {key: value for key, value in START.items() if key != "budget"} | {
        "log": ["a", "check=yes", "z"],
        "note": "new",
        "best": graphs.Source(url="a", score=1),
        "mood": Mood.RUSHED,
    }
    assert waiting.invoke(Command(resume="yes"), config) == expected
    assert waiting.get_state(config).values == expected


@pytest.mark.parametrize("way", ["python", "command"])
def test_a_save_of_plain_data_keeps_the_graphs_classes(store, agent, waiting, way):
    memory = agent.load().memory if way == "python" else json.loads(command(store, "show", "t"))
    memory["plan"].append({"name": "two"})
    if way == "python":
        agent.save("mine", memory)
    else:
        assert invoke("--dir", store.address, "save", "t", "mine", input=json.dumps(memory)).stdout
    agent.prune(1)
    plan = [graphs.Step("one"), graphs.Step("two")]
    assert next(waiting.get_state_history(THREAD)).values == START | {"log": ["a"], "plan": plan}
    assert steps(agent)[-2:] == ["mine", "__edit__"]


@CHATS
def test_messages_may_be_changed_and_added_as_dicts(store, saver, agent, schema):
    graph = graphs.chat(saver, schema)
    before = graph.invoke(question(0), THREAD)["messages"]
    memory = agent.load().memory
    del memory["messages"][1:3]
    memory["messages"] += [{"role": "user", "content": "b"}, {"type": "ai", "content": "c"}]
    agent.save("mine", memory)
    command(store, "edit", "t", "messages[0].content", "42")
    messages = graph.invoke(question(1), THREAD)["messages"]
    assert messages[:2] == [HumanMessage("42", id="q0"), before[3]]
    assert [(type(m), m.content) for m in messages[2:4]] == [(HumanMessage, "b"), (AIMessage, "c")]
    graph.checkpointer = GitSaver(store)
    assert graph.get_state(THREAD).values["messages"] == messages


@needs_deltas
@pytest.mark.parametrize(("edit", "start"), [('["new"]', ["new"]), ("--remove", [])])
def test_a_delta_channel_takes_a_whole_value_and_no_changed_update(store, saver, edit, start):
    graph = chain(saver, graphs.DeltaLog, a=say("a"))
    graph.invoke({"log": ["in"]}, THREAD)
    assert "is a DeltaChannel" in refusal(store, "edit", "t", "log.updates[0][0]", "x")
    for path in "log[0]", "log.key.inner":
        assert "is a DeltaChannel" in refusal(store, "edit", "t", path, "x")
    grown = json.dumps({"log": store.agent("t").get("log") | {"key": 1}})
    assert "is a DeltaChannel" in refusal(store, "save", "t", "mine", input=grown)
    command(store, "edit", "t", "log", edit)
    assert graph.invoke({"log": ["b"]}, THREAD) == {"log": [*start, "b", "a"]}
    assert graph.get_state(THREAD).values == {"log": [*start, "b", "a"]}


@needs_deltas
def test_a_save_that_adds_a_key_beside_a_delta_channels_updates_is_not_taken_in(saver, agent):
    (graph := chain(saver, graphs.DeltaLog, a=say("a"))).invoke({"log": ["in"]}, THREAD)
    agent.save("mine", {"log": agent.get("log") | {"key": 1}})
    with pytest.raises(ConflictError, match="is a DeltaChannel"):
        graph.get_state(THREAD)


@pytest.mark.parametrize(
    ("memory", "cause"),
    [(["log"], "not a dict"), ({"branch:to:z": None}, "can't be a key"), ({"mood": "x"}, "Mood")],
)
def test_a_save_that_the_graph_cant_use_is_explained(agent, waiting, memory, cause):
    last = agent.head
    agent.save("mine", memory)
    with pytest.raises(ConflictError, match=f"{cause}.*go back to @{last.number}"):
        waiting.get_state(THREAD)
    agent.restore(last)
    assert waiting.invoke(Command(resume="yes"), THREAD)["log"] == ["a", "check=yes", "z"]


def test_the_command_refuses_a_memory_that_is_no_state(store, waiting):
    assert "LangGraph thread" in refusal(store, "save", "t", "mine", input="[1]")


@CHATS
def test_messages_stay_a_list(store, saver, schema):
    graphs.chat(saver, schema).invoke(question(0), THREAD)
    assert "a list of messages" in refusal(store, "edit", "t", "messages", "5")
    assert "a list of messages" in refusal(store, "save", "t", "mine", input='{"messages": "hi"}')


@pytest.mark.parametrize("start", ["node", "send", "subgraph"])
def test_an_edit_says_when_the_next_task_will_not_see_it(store, saver, start):
    def check(state):
        graphs.interrupt("?")
        return {"log": [state["note"]]}

    builder = StateGraph(Job)
    builder.add_node("check", chain(None, Job, check=check) if start == "subgraph" else check)
    builder.set_conditional_entry_point(lambda s: Send("check", s) if start == "send" else "check")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"note": "old"}, THREAD)
    said = invoke("--dir", store.address, "edit", "t", "note", "new").stderr
    seen = graph.invoke(Command(resume="yes"), THREAD)["log"]
    assert (seen, "own copy" in said) == ((["new"], False) if start == "node" else (["old"], True))


def test_commands_say_that_a_thread_is_encrypted(store):
    saver = GitSaver(store, serde=EncryptedSerializer(ReversingCipher()))
    graphs.chat(saver, graphs.MessagesState).invoke(question(0), THREAD)
    assert "are encrypted" in refusal(store, "compare", "t", "t")
    assert "are encrypted" in command(store, "show", "t", "--chat")
    assert "is encrypted" in invoke("--dir", store.address, "log", "t", "--grep", "absent").stderr


def test_an_encrypted_value_can_be_replaced_and_not_changed(store, agent):
    saver = GitSaver(store, serde=EncryptedSerializer(ReversingCipher()))
    graph = graphs.abc(saver)
    graph.invoke({"log": []}, THREAD)
    assert "is encrypted" in refusal(store, "edit", "t", "log[0]", "x")
    command(store, "edit", "t", "log", '["replaced"]')
    assert graph.get_state(THREAD).values == {"log": ["replaced"]}
    assert "replaced" not in git(agent.path, "show", "main:memory.json")


def test_a_save_during_a_run_stops_the_run_and_is_kept(saver, agent):
    graph = chain(saver, Job, a=lambda state: agent.append("mine", set={"note": "x"}) and None)
    with pytest.raises(ConflictError, match="while the graph was running"):
        graph.invoke({"log": []}, THREAD, durability="sync")
    assert chain(saver, Job, a=say("a")).invoke(None, THREAD) == {"log": ["a"], "note": "x"}


def test_deleting_a_run_takes_its_edits_too(store, saver, agent):
    for run in "first", "second":
        before = agent.head
        graphs.abc(saver).invoke({"log": []}, in_run(run))
    agent.save("mine", {"log": ["edited"]})
    saver.delete_for_runs(["second"])
    assert next(iter(agent.log(all=True))).number == before.number


@needs_deltas  # As the first release does.
def test_an_earlier_release_and_this_one_continue_each_others_threads(store, saver, first_release):
    script = f"""
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from gitstate.integrations.langgraph import GitSaver
builder = StateGraph(MessagesState).add_node("ask", lambda state: {{"messages": interrupt("?")}})
graph = builder.add_edge(START, "ask").compile(checkpointer=GitSaver({store.address!r}))
graph.invoke(Command(resume="b"), {THREAD})
graph.invoke({{"messages": "c"}}, {THREAD})
"""
    graph = chain(saver, graphs.MessagesState, ask=lambda _: {"messages": graphs.interrupt("?")})
    graph.invoke({"messages": "typo"}, THREAD)
    command(store, "edit", "t", "messages[0].content", "a")
    assert graph.get_state(THREAD).interrupts
    first_release(f"import sys; sys.path.remove('')\n{script}")  # Not the checkout's package.
    messages = graph.invoke(Command(resume="d"), THREAD)["messages"]
    assert [message.content for message in messages] == [*"abcd"]
