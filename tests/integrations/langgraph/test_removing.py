"""Pruning threads, and deleting runs."""

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from gitstate.errors import (
    PrunedError,
)
from gitstate.integrations.langgraph import GitSaver
from tests.formats.sample import GraphState
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, history_of, question, say
from tests.integrations.langgraph.support import command, in_run, needs_deltas, put, steps
from tests.support import fsck, git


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


@needs_deltas
def test_a_broken_delta_chain_is_an_error_not_an_empty_list(saver, agent):
    graph = graphs.abc(saver, graphs.DeltaLog)
    graph.invoke({"log": []}, THREAD)
    agent.prune(drop={3}, force=True)
    with pytest.raises(PrunedError, match="'log' of thread 't' can't be rebuilt"):
        graph.get_state(THREAD)


def test_deleting_the_last_run_takes_it_off_the_disk(saver, agent):
    graph = graphs.abc(saver)
    graph.invoke({"log": ["kept"]}, in_run("one"))
    before = history_of(graph)
    graph.invoke({"log": ["secret"]}, in_run("two"))
    saver.delete_for_runs(["two"])
    assert history_of(graph) == before
    assert "secret" not in git(agent.path, "cat-file", "--batch-all-objects", "--batch")
    assert not any(b"secret" in file.read_bytes() for file in agent.path.glob("gitstate/*"))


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


@needs_deltas
def test_deleting_a_run_keeps_what_a_delta_channel_replays(saver, caplog):
    graph = chain(saver, graphs.DeltaLog, a=say("a"))
    graph.invoke({"log": ["1"]}, in_run("one"))
    result = graph.invoke({"log": ["2"]}, in_run("two"))
    saver.delete_for_runs(["one"])
    assert graph.get_state(THREAD).values == result
    assert "stay in thread 't'" in caplog.text


def test_deleting_a_threads_only_run_keeps_its_effects(saver, agent):
    charges = []

    def pay(state):
        return {"log": [agent.once("charge", lambda: charges.append(1) or "ch_1")]}

    graph = StateGraph(GraphState).add_node(pay).add_edge(START, "pay").compile(checkpointer=saver)
    for run in ("rolled back", "again"):
        config = THREAD | {"metadata": {"run_id": run}}
        assert graph.invoke({"log": []}, config) == {"log": ["ch_1"]}
        saver.delete_for_runs([run])
        assert saver.get_tuple(THREAD) is None
    assert charges == [1]
