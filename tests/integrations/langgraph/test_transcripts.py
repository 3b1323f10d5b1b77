"""`TranscriptChannel`, which hands a saver only its new messages."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command, interrupt

from gitstate import ConflictError
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, Driver, question
from tests.integrations.langgraph.support import ReversingCipher

transcript = pytest.importorskip("langgraph.channels.transcript")


class State(TypedDict):
    messages: Annotated[list, transcript.TranscriptChannel(list)]


def writes(*messages):
    return lambda state: {"messages": list(messages)}


def editing(saver):
    inner = graphs.chain(None, State, think=writes(AIMessage("inner", id="i")))
    return graphs.chain(
        saver,
        State,
        add=writes(AIMessage("one", id="1"), AIMessage("two", id="2")),
        idle=lambda state: {},
        edit=writes(AIMessage("uno", id="1")),
        inner=inner,
        remove=writes(RemoveMessage("2")),
        ask=lambda state: {"messages": [AIMessage(interrupt("more?"), id="3")]},
    )


@pytest.mark.parametrize(
    ("durability", "is_encrypted"), [("sync", True), ("async", False), ("exit", False)]
)
def test_every_state_is_as_in_memory(store, durability, is_encrypted):
    def seen(saver):
        graph, driver = editing(saver), Driver(durability=durability)
        for given in (question(0), Command(resume="yes"), question(1)):
            driver.invoke(graph, given)
        driver.history(graph)
        return driver.seen

    serde = EncryptedSerializer(ReversingCipher()) if is_encrypted else None
    assert seen(GitSaver(store, serde=serde)) == seen(InMemorySaver())


def test_it_is_imported_and_reads_as_a_conversation(saver, agent):
    old = graphs.chat(InMemorySaver(), State)
    old.invoke(question(0), THREAD)
    saver.import_threads(old.checkpointer)
    assert graphs.history_of(graphs.chat(saver, State)) == graphs.history_of(old)
    assert [message["id"] for message in agent.get("messages")] == ["q0", "m1", "m2", "m3"]


def test_a_thread_that_is_deleted_under_its_run_gets_no_partial_list(saver):
    def delete(state):
        saver.delete_thread("t")
        return {"messages": [AIMessage("late")]}

    with pytest.raises(ConflictError, match="earlier messages of 'messages'"):
        graphs.chain(saver, State, delete=delete).invoke(question(0), THREAD, durability="sync")
