"""What a thread looks like as an agent, and what kills and other processes leave."""

import asyncio
import os
import signal
import threading
import time
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from gitstate import Store
from gitstate.integrations.langgraph import GitSaver
from gitstate.transcripts import check_history
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, chain, question, say
from tests.integrations.langgraph.support import CHATS, command, needs_deltas, put, steps
from tests.support import fsck, git


@CHATS
def test_the_log_is_the_nodes_and_a_diff_is_their_messages(saver, agent, schema):
    graph = graphs.chat(saver, schema)
    for n in range(3):
        messages = graph.invoke(question(n), THREAD)["messages"]
    assert steps(agent) == ["__input__", "__start__", "agent", "tools", "agent"] * 3
    assert [(change.op, change.path) for change in agent.diff()] == [
        ("add", ("memory", "messages", 11))
    ]
    assert agent.load().memory == {"messages": [message.model_dump() for message in messages]}
    assert "answer 11" in command(saver.store, "diff", "t")
    assert '"content": "answer 11"' in git(agent.path, "show", "main")
    report = check_history(agent.load().memory["messages"])
    assert (report.ok, report.format, bool(report.pending)) == (True, "langchain", False)
    assert check_history(agent.load("HEAD~2").memory["messages"]).pending


def test_a_delta_channel_shows_messages_however_they_were_given(saver, agent):
    graph = chain(saver, graphs.DeltaMessages, idle=lambda state: None)
    edits = [RemoveMessage("1"), AIMessage("edited", id="2")]
    for given in (
        [{"role": "user", "content": "a", "id": "1"}, {"type": "ai", "content": "b", "id": "2"}],
        [("user", "c"), "d"],
        edits,
        [RemoveMessage("__remove_all__"), ("ai", "e")],
    ):
        messages = graph.invoke({"messages": given}, THREAD)["messages"]
        shown = [(message["type"], message["content"]) for message in agent.get("messages")]
        assert shown == [(message.type, message.content) for message in messages]


@needs_deltas
def test_a_delta_channel_of_other_things_shows_its_updates(saver, agent):
    graphs.abc(saver, graphs.DeltaLog).invoke({"log": ["in"]}, THREAD)
    updates = [["in"], ["a"], ["b"], ["c"]]
    assert agent.load().memory == {"log": {"snapshot": None, "updates": updates}}


def test_step_names_of_parallel_nodes_sends_subgraphs_and_stops(store, saver):
    def steps_of(graph, *inputs):
        saver.delete_thread("t")
        for input in ({"log": []}, *inputs):
            graph.invoke(input, THREAD, durability="sync")
        return steps(store.agent("t"))

    assert steps_of(graphs.parallel(saver, x=say("x"), y=say("y")))[2:] == ["x+y", "join"]
    assert steps_of(graphs.fan_out(saver))[2:] == ["work"]
    names = steps_of(graphs.nested(saver), Command(resume="yes"))
    assert names[names.index("inner:one") :] == [
        *("inner:one", "inner:check:__interrupt__", "inner:__interrupt__"),
        *("inner:check", "inner:two", "inner", "z"),
    ]


def test_a_new_process_resumes_after_an_interrupt_and_after_a_kill(store, saver):
    child = graphs.in_new_process(graphs.pause_then_die_in_a_parallel_step, store.address)
    assert child.wait(120) == -signal.SIGKILL
    graph = graphs.parallel(saver, quick=say("quick ran twice"), slow=say("slow"))
    assert graph.invoke(None, THREAD) == {"log": ["quick", "slow", "join"]}
    fsck(store.agent("t").path)

    resumed = graphs.nested(saver).invoke(
        Command(resume="yes"), {"configurable": {"thread_id": "paused"}}
    )
    assert resumed == {"log": ["a", "a", "one", "check=yes", "two", "z"]}


def test_processes_that_share_a_thread_lose_nothing(store, saver):
    children = [graphs.in_new_process(graphs.take_turns, store.address, name, 4) for name in "xy"]
    while not all(os.path.exists(name) for name in "xy"):
        assert [child.poll() for child in children] == [None, None]
        time.sleep(0.01)
    open("go", "w").close()
    assert [child.wait(120) for child in children] == [0, 0]
    states = list(graphs.abc(saver).get_state_history(THREAD))
    assert len(states) == 2 * 4 * 5
    assert all(task.result for state in states for task in state.tasks)
    assert store.agent("t").verify().ok


@pytest.mark.folder
def test_a_torn_write_is_ignored_and_later_ones_are_kept(saver, agent):
    config = put(saver, generate_config("t"))
    saver.put_writes(config, [("x", "whole")], "1")
    saver.put_writes(config, [("x", "torn")], "2")
    file = agent.path / "gitstate" / "langgraph-writes"
    content = file.read_bytes()
    for end in range(content.index(b"\n") + 1, len(content) - 1, 17):
        file.write_bytes(content[:end])
        saver.put_writes(config, [("x", "later")], "3")
        found = GitSaver(saver.store).get_tuple(config).pending_writes
        assert found == [("1", "x", "whole"), ("3", "x", "later")]


@pytest.mark.folder
def test_writes_may_come_before_their_checkpoint_or_after_its_child(saver, agent):
    checkpoints = [generate_checkpoint() for _ in range(6)]
    configs = [generate_config("t", checkpoint_id=checkpoint["id"]) for checkpoint in checkpoints]
    for config in configs[1:5]:
        saver.put_writes(config, [("x", "early" * 20_000)], "1")
    for place, checkpoint in enumerate(checkpoints):
        saver.put(configs[place - 1] if place else generate_config("t"), checkpoint, {}, {})
        if place == 2:
            saver.put_writes(configs[0], [("x", "late")], "1")
        fresh = GitSaver(saver.store)
        assert place < 1 or len(fresh.get_tuple(configs[min(place, 4)]).pending_writes) == 1
    assert [len(fresh.get_tuple(config).pending_writes) for config in configs] == [1] * 5 + [0]
    assert (agent.path / "gitstate" / "langgraph-writes").read_bytes() == b""


def test_the_latest_checkpoint_is_found_without_reading_the_history(saver, monkeypatch):
    from gitstate.integrations.langgraph.history import CommitInfo

    configs = [generate_config("t")]
    for n in range(60):
        configs.append(put(saver, configs[-1], n=n))
    read, original = [], CommitInfo.read
    monkeypatch.setattr(CommitInfo, "read", lambda commit: read.append(1) or original(commit))
    fresh = GitSaver(saver.store)
    assert fresh.get(THREAD)["channel_values"] == {"n": 59}
    assert len(read) < 5
    for config in configs[1:] * 2:
        assert fresh.get_tuple(config).config == config
    assert len(read) < 65


def test_an_async_save_leaves_the_loop_free_and_is_whole_when_cancelled(store):
    started, release = threading.Event(), threading.Event()

    def slowly(save):
        started.set()
        assert release.wait(60)

    async def cancel():
        checkpoint = generate_checkpoint(channel_values={"x": 1})
        saving = asyncio.create_task(saver.aput(generate_config("t"), checkpoint, {}, {}))
        await asyncio.to_thread(started.wait)
        saving.cancel()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await saving

    saver = GitSaver(Store(store.address, pre_save=[slowly]))
    asyncio.run(cancel())
    assert saver.get(THREAD)["channel_values"] == {"x": 1}


def test_a_running_saver_does_not_bring_back_what_was_purged(store, saver):
    graph = graphs.abc(saver)
    graph.invoke({"log": ["hunter2-secret"]}, THREAD)
    Store(store.address).agent("t").purge("hunter2-secret")
    assert "hunter2" not in repr(graph.get_state(THREAD).values)
    assert "hunter2" not in repr(graph.invoke({"log": []}, THREAD))


def test_an_async_method_calls_a_subclasss_override(tmp_path):
    class Audited(GitSaver):
        def delete_thread(self, thread_id):
            deleted.append(thread_id)

    deleted = []
    asyncio.run(Audited(tmp_path).adelete_thread(thread_id="chat"))
    assert deleted == ["chat"]


def test_a_value_changed_in_place_and_not_returned_is_not_saved(saver):
    class State(TypedDict):
        plan: dict

    def change(state):
        state["plan"]["done"] = True

    for each in (saver, InMemorySaver()):
        graph = graphs.chain(each, State, change=change)
        assert graph.invoke({"plan": {}}, THREAD, durability="sync") == {"plan": {"done": True}}
        assert graph.get_state(THREAD).values == {"plan": {}}
