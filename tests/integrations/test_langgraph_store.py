"""A thread as an agent: what people see, and what kills, restores, prunes and copies leave."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from gitstate import Store
from gitstate.errors import (
    ConflictError,
    InvalidInputError,
    PrunedError,
    UnsupportedFormatError,
)
from gitstate.integrations.langgraph import GitSaver
from gitstate.integrations.langgraph.internals import drop_exactly
from gitstate.transcripts import check_history
from tests.integrations import langgraph_graphs as graphs
from tests.integrations.langgraph_graphs import THREAD, ask, chain, history_of, question, say
from tests.support import fsck, git, invoke

COPY = {"configurable": {"thread_id": "copy"}}
CHATS = pytest.mark.parametrize("schema", [graphs.MessagesState, graphs.DeltaMessages])


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", durable=False)


@pytest.fixture
def saver(store):
    return GitSaver(store)


@pytest.fixture
def agent(store):
    return store.agent("t")


def steps(agent):
    return [checkpoint.step for checkpoint in agent.log()][::-1]


def command(store, *arguments):
    result = invoke("--dir", store.path, *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def in_run(run):
    return {**THREAD, "metadata": {"run_id": run}}


def put(saver, config, **values):
    return saver.put(config, generate_checkpoint(channel_values=values), {}, {})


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
    child = graphs.in_new_process(graphs.pause_then_die_in_a_parallel_step, store.path)
    assert child.wait(120) == -signal.SIGKILL
    graph = graphs.parallel(saver, quick=say("quick ran twice"), slow=say("slow"))
    assert graph.invoke(None, THREAD) == {"log": ["quick", "slow", "join"]}
    fsck(store.agent("t").path)

    resumed = graphs.nested(saver).invoke(
        Command(resume="yes"), {"configurable": {"thread_id": "paused"}}
    )
    assert resumed == {"log": ["a", "a", "one", "check=yes", "two", "z"]}


def test_processes_that_share_a_thread_lose_nothing(store, saver):
    children = [graphs.in_new_process(graphs.take_turns, store.path, name, 4) for name in "xy"]
    while not all(store.path.with_name(f"store-{name}").exists() for name in "xy"):
        assert [child.poll() for child in children] == [None, None]
        time.sleep(0.01)
    store.path.with_name("store-go").touch()
    assert [child.wait(120) for child in children] == [0, 0]
    states = list(graphs.abc(saver).get_state_history(THREAD))
    assert len(states) == 2 * 4 * 5
    assert all(task.result for state in states for task in state.tasks)
    assert store.agent("t").verify().ok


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


@pytest.mark.parametrize("schema", [graphs.Log, graphs.DeltaLog])
def test_after_a_restore_the_graph_runs_on_from_there(store, saver, agent, schema):
    answers = ["second", "first"]
    graph = chain(saver, schema, a=say("a"), b=lambda state: {"log": [answers.pop()]}, c=say("c"))
    graph.invoke({"log": []}, THREAD)

    def states():
        # Less the tasks' results: one that is reported after the last checkpoint is in no commit.
        return [state._replace(tasks=()) for state in graph.get_state_history(THREAD)]

    end, before = graph.get_state(THREAD), states()
    command(store, "restore", "t", "a")
    assert graph.get_state(THREAD).next == ("b",)
    assert graph.invoke(None, THREAD) == {"log": ["a", "second", "c"]}
    assert "first" not in repr(history_of(graph))
    assert graph.get_state(end.config).values == {"log": ["a", "first", "c"]}
    agent.restore(5)
    assert states() == before


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_restore_undoes_a_subgraph_and_its_answers(saver, agent, durability):
    graph = graphs.nested(saver)
    graph.invoke({"log": []}, THREAD, durability=durability)
    graph.invoke(Command(resume="yes"), THREAD)
    agent.restore("a")
    assert graph.invoke(None, THREAD)["__interrupt__"][0].value == "check?"
    assert "check=no" in graph.invoke(Command(resume="no"), THREAD)["log"]
    agent.restore("inner:__interrupt__")
    assert "check=maybe" in graph.invoke(Command(resume="maybe"), THREAD)["log"]


def test_a_restore_undoes_a_subgraph_that_was_saved_ahead_of_its_parent(saver, agent):
    first, inner = put(saver, generate_config("t")), generate_config("t", checkpoint_ns="sub:1")
    second = generate_checkpoint()
    saver.put(inner, generate_checkpoint(), {"parents": {"": second["id"]}}, {})
    config = saver.put(first, second, {}, {})
    agent.prune(keep_last=1)
    assert saver.get_tuple(inner)
    put(saver, config)
    agent.restore("HEAD~1")
    assert saver.get_tuple(inner) is None


def test_a_restore_undoes_writes_that_no_commit_has_taken(saver, agent):
    first = put(saver, generate_config("t"))
    put(saver, first)
    saver.put_writes(first, [("x", "late")], "task")
    agent.restore(1)
    assert saver.get_tuple(first).pending_writes == []
    put(saver, first)
    assert saver.get_tuple(first).pending_writes == []


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("by", ["saver", "command"])
def test_a_delta_channel_survives_a_prune_after_every_turn(store, saver, agent, by, durability):
    graph, peer = (graphs.chat(each, graphs.DeltaMessages) for each in (saver, InMemorySaver()))
    for n in range(5):
        expected = peer.invoke(question(n), THREAD, durability=durability)
        assert graph.invoke(question(n), THREAD, durability=durability) == expected
        if by == "saver":
            saver.prune(["t"])
        else:
            command(store, "prune", "t", "--keep-last", 1)
        assert len(steps(agent)) <= 9
        assert history_of(graph) == history_of(peer)[: len(steps(agent))]
    fsck(agent.path)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("by", ["saver", "agent"])
def test_a_prune_keeps_what_subgraphs_need(saver, agent, by, durability):
    def prune():
        return saver.prune(["t"]) if by == "saver" else agent.prune(keep_last=1)

    ran = []
    inner = chain(None, one=lambda state: ran.append("one"), check=ask("check"))
    graph = chain(saver, a=say("a"), inner=inner)
    graph.invoke({"log": []}, THREAD, durability=durability)
    prune()
    assert graph.get_state(THREAD).interrupts[0].value == "check?"
    assert graph.invoke(Command(resume="yes"), THREAD)["log"][-1] == "check=yes"
    assert ran == ["one"]

    saver.delete_thread("t")
    graph = graphs.remembering(saver)
    for _ in range(3):
        result = graph.invoke({"log": []}, THREAD, durability=durability)
        prune()
    assert result["log"][-1] == [0, 1, 2]


def test_a_broken_delta_chain_is_an_error_not_an_empty_list(saver, agent):
    graph = graphs.abc(saver, graphs.DeltaLog)
    graph.invoke({"log": []}, THREAD)
    drop_exactly(agent, {3})
    with pytest.raises(PrunedError, match="'log' of thread 't' can't be rebuilt"):
        graph.get_state(THREAD)


def busy_thread(saver):
    """Has a delta channel, a fork and a subgraph, and rests at an interrupt."""
    inner = chain(None, check=ask("check"))
    graph = chain(saver, graphs.DeltaLog, a=say("a"), inner=inner, z=say("z"))
    for input in ({"log": ["1"]}, Command(resume="yes"), {"log": ["2"]}):
        graph.invoke(input, THREAD)
    graph.invoke(None, list(graph.get_state_history(THREAD))[1].config)
    return graph


def test_a_copy_has_every_fork_and_goes_its_own_way(saver):
    graph = busy_thread(saver)
    saver.copy_thread("t", "copy")
    with pytest.raises(ConflictError, match="already a thread 'copy'"):
        saver.copy_thread("t", "copy")
    before = history_of(graph)
    assert history_of(graph, COPY) == before
    result = graph.invoke(Command(resume="no"), COPY)
    assert history_of(graph) == before
    assert graph.invoke(Command(resume="no"), THREAD) == result


def test_a_copy_keeps_classes_that_its_serializer_would_not_load(store, saver):
    first = put(saver, generate_config("t"))
    put(saver, first)
    saver.put_writes(put(saver, first, best=graphs.Step("s")), [("best", graphs.Step("w"))], "1")
    GitSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None)).copy_thread("t", "copy")
    found = saver.get_tuple(COPY)
    assert found.checkpoint["channel_values"] == {"best": graphs.Step("s")}
    assert found.pending_writes == [("1", "best", graphs.Step("w"))]


def test_a_fork_and_a_clone_resume_from_an_interrupt(store, saver, agent, tmp_path):
    graph = busy_thread(saver)
    command(store, "fork", "t", "HEAD", "copy")
    git(agent.path, "clone", "--bare", "--quiet", agent.path, tmp_path / "elsewhere" / "t.git")
    result = graph.invoke(Command(resume="no"), THREAD)
    assert graph.invoke(Command(resume="no"), COPY) == result
    graph.checkpointer = GitSaver(tmp_path / "elsewhere")
    assert graph.invoke(Command(resume="no"), THREAD) == result


def test_threads_come_over_from_sqlite_and_go_on(saver, agent, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db", check_same_thread=False)) as connection:
        old = SqliteSaver(connection)
        peer, graph = busy_thread(old), busy_thread(InMemorySaver())
        graphs.chat(old).invoke(question(0), COPY)
        graph.checkpointer = saver
        assert saver.import_threads(old, ["copy"]) == {"copy": 5}
        assert saver.import_threads(old) == {"copy": 0, "t": len(list(old.list(THREAD)))}
        head = agent.head
        assert saver.import_threads(old) == {"copy": 0, "t": 0}
        assert agent.head == head
        assert history_of(graph) == history_of(peer)
        assert steps(saver.store.agent("copy"))[2:] == ["agent", "tools", "agent"]
        for input in (Command(resume="no"), {"log": ["3"]}):
            results = [graphs.anonymous(each.invoke(input, THREAD)) for each in (graph, peer)]
            assert results[0] == results[1]


@pytest.mark.parametrize("change", ["prune", "restore"])
def test_importing_again_does_not_move_a_thread(saver, agent, change, caplog):
    old, graph = InMemorySaver(), graphs.abc(saver)
    graphs.abc(old).invoke({"log": []}, THREAD)
    saver.import_threads(old)
    graph.invoke({"log": ["later"]}, THREAD)
    saver.prune(["t"]) if change == "prune" else agent.restore(3)
    state = graph.get_state(THREAD)
    assert saver.import_threads(old) == {"t": 0}
    assert graph.get_state(THREAD) == state
    assert "were not imported" in caplog.text


def test_threads_come_over_from_an_async_saver(saver, tmp_path):
    async def move():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "old.db")) as old:
            await graphs.abc(old).ainvoke({"log": []}, THREAD)
            return await saver.aimport_threads(old)

    assert asyncio.run(move()) == {"t": 5}
    assert graphs.abc(saver).get_state(THREAD).values == {"log": ["a", "b", "c"]}


def test_deleting_the_last_run_takes_it_off_the_disk(saver, agent):
    graph = graphs.abc(saver)
    graph.invoke({"log": ["kept"]}, in_run("one"))
    before = history_of(graph)
    graph.invoke({"log": ["secret"]}, in_run("two"))
    saver.delete_for_runs(["two"])
    assert history_of(graph) == before
    assert "secret" not in git(agent.path, "cat-file", "--batch-all-objects", "--batch")
    assert b"secret" not in (agent.path / "gitstate" / "langgraph-writes").read_bytes()


def test_deleting_a_run_keeps_the_late_writes_of_the_one_before(saver):
    def put_in(run, config):
        return saver.put(config, generate_checkpoint(), {"run_id": run}, {})

    first = put_in("one", generate_config("t"))
    last = put_in("one", first)
    saver.put_writes(first, [("log", "late")], "task")
    saver.put_writes(last, [("log", "doomed")], "task")
    put_in("two", last)
    saver.delete_for_runs(["two"])
    assert [found.pending_writes for found in saver.list(THREAD)] == [[], [("task", "log", "late")]]


def test_a_subgraph_commit_that_outlives_its_parent_lends_it_no_state(saver):
    first = put(saver, generate_config("t"), log=["kept"])
    second = generate_checkpoint(channel_values={"log": ["kept", "deleted"]})
    saver.put(first, second, {"run_id": "two"}, {})
    put(saver, generate_config("t", checkpoint_ns="sub:1"))
    saver.delete_for_runs(["two"])
    third = generate_checkpoint(channel_values={"log": ["kept"]}, channel_versions={})
    config = saver.put(first, third, {}, {"log": 1})
    assert saver.get(config)["channel_values"] == {"log": ["kept"]}


def test_deleting_the_run_that_forked_keeps_the_other_line(saver):
    graph = graphs.abc(saver)
    graph.invoke({"log": []}, in_run("one"))
    middle = list(graph.get_state_history(THREAD))[2].config
    graph.invoke(None, {**middle, "metadata": {"run_id": "two"}})
    graph.invoke({"log": []}, in_run("three"))
    saver.delete_for_runs(["two"])
    runs = [found.metadata["run_id"] for found in GitSaver(saver.store).list(THREAD)]
    assert runs == ["three"] * 5 + ["one"] * 5


def test_deleting_a_run_keeps_what_a_delta_channel_replays(saver, caplog):
    graph = chain(saver, graphs.DeltaLog, a=say("a"))
    graph.invoke({"log": ["1"]}, in_run("one"))
    result = graph.invoke({"log": ["2"]}, in_run("two"))
    saver.delete_for_runs(["one"])
    assert graph.get_state(THREAD).values == result
    assert "stay in thread 't'" in caplog.text


def test_the_latest_checkpoint_is_found_without_reading_the_history(saver, monkeypatch):
    from gitstate.integrations.langgraph.history import Entry

    configs = [generate_config("t")]
    for n in range(60):
        configs.append(put(saver, configs[-1], n=n))
    read, original = [], Entry.read
    monkeypatch.setattr(Entry, "read", lambda commit: read.append(1) or original(commit))
    fresh = GitSaver(saver.store)
    assert fresh.get(THREAD)["channel_values"] == {"n": 59}
    assert len(read) < 5
    for config in configs[1:] * 2:
        assert fresh.get_tuple(config).config == config
    assert len(read) < 65


def test_an_async_save_leaves_the_loop_free_and_is_whole_when_cancelled(saver, monkeypatch):
    started, release, original = threading.Event(), threading.Event(), saver.serde.dumps_typed

    def slowly(value):
        started.set()
        assert release.wait(60)
        return original(value)

    async def cancel():
        checkpoint = generate_checkpoint(channel_values={"x": 1})
        saving = asyncio.create_task(saver.aput(generate_config("t"), checkpoint, {}, {}))
        await asyncio.to_thread(started.wait)
        saving.cancel()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await saving

    monkeypatch.setattr(saver.serde, "dumps_typed", slowly)
    asyncio.run(cancel())
    assert saver.get(THREAD)["channel_values"] == {"x": 1}


def test_a_running_saver_does_not_bring_back_what_was_purged(store, saver):
    graph = graphs.abc(saver)
    graph.invoke({"log": ["hunter2-secret"]}, THREAD)
    Store(store.path).agent("t").purge("hunter2-secret")
    assert "hunter2" not in repr(graph.get_state(THREAD).values)
    assert "hunter2" not in repr(graph.invoke({"log": []}, THREAD))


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
    graph.checkpointer = GitSaver(store.path)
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


@pytest.mark.parametrize("memory", [["log"], {"other": 1}])
def test_a_save_that_is_only_named_repair_is_refused(saver, agent, memory):
    graph = graphs.abc(saver)
    graph.invoke({"log": []}, THREAD)
    agent.save("repair", memory)
    with pytest.raises(ConflictError, match="not saved by a graph"):
        graph.get_state(THREAD)


def test_deleting_a_run_takes_its_repair_too(saver, agent):
    graphs.chat(saver).invoke(question(1), in_run("first"))
    before = agent.head
    broken_and_waiting(saver, graphs.MessagesState, in_run("second"))
    agent.repair()
    saver.delete_for_runs(["second"])
    assert [found.number for found in agent.log(all=True)] == [*range(before.number, 0, -1)]


def test_an_agent_that_is_no_thread_is_left_alone(saver, agent):
    agent.save("mine", {"log": ["precious"]})
    for action in (
        lambda: graphs.abc(saver).invoke({"log": []}, THREAD),
        lambda: saver.delete_thread("t"),
        lambda: saver.prune(["t"]),
    ):
        with pytest.raises(ConflictError, match="not saved by a graph"):
            action()
    assert list(saver.list(None)) == []
    assert steps(agent) == ["mine"]


def test_mistakes_are_explained_and_create_nothing(store, saver):
    with pytest.raises(InvalidInputError, match="needs a thread_id"):
        saver.get_tuple({"configurable": {}})
    with pytest.raises(InvalidInputError, match=r"Pass \['t'\]"):
        saver.prune("t")
    with pytest.raises(InvalidInputError, match="Use 'keep_latest'"):
        saver.prune(["t"], strategy="oldest")
    assert saver.get_tuple(THREAD) is None
    assert not store.path.exists()


def test_a_database_left_in_the_call_is_refused_before_a_node_runs(tmp_path):
    (tmp_path / "checkpoints.db").touch()
    for given in (tmp_path / "checkpoints.db", ":memory:"):
        with pytest.raises(InvalidInputError, match="a folder"):
            GitSaver(given)


def test_a_transcript_channel_is_refused(saver):
    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    with pytest.raises(InvalidInputError, match="'messages' is a TranscriptChannel"):
        graphs.chat(saver, State).invoke(question(0), THREAD)


def test_a_newer_layout_is_refused(saver, agent):
    agent.save("future", {}, meta={"langgraph": {"format": 2}})
    with pytest.raises(UnsupportedFormatError, match="Upgrade gitstate"):
        saver.get_tuple(THREAD)


def test_importing_without_langgraph_says_what_to_install():
    code = "import sys; sys.modules['langgraph'] = None; import gitstate.integrations.langgraph"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install langgraph" in result.stderr
