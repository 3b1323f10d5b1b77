"""A graph goes on from a restore."""

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.types import Command

from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, chain, history_of, say
from tests.integrations.langgraph.support import command, put
from tests.postgres.servers import wait_until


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


@pytest.mark.parametrize("schema", [graphs.Log, graphs.DeltaLog])
def test_a_step_that_outlives_a_restore_keeps_its_finished_tasks(saver, agent, schema):
    def slow(state):
        wait_until(lambda: "['quick']" in repr(agent.side_log("langgraph").read()))
        agent.restore(1)
        return {"log": ["slow"]}

    graph = graphs.parallel(saver, schema, quick=say("quick"), slow=slow)
    result = graph.invoke({"log": []}, THREAD, durability="sync")
    assert result == graph.get_state(THREAD).values == {"log": ["quick", "slow", "join"]}


def test_a_run_that_outlives_a_restore_keeps_the_writes_that_ran_ahead(saver, agent):
    first, second, ahead = checkpoints = [generate_checkpoint() for _ in range(3)]
    configs = [generate_config("t", checkpoint_id=each["id"]) for each in checkpoints]
    saver.put(saver.put(THREAD, first, {}, {}), second, {"source": "loop"}, {})
    for config in configs[1:]:
        saver.put_writes(config, [("log", "old")], "kept")
        saver.put_writes(config, [("log", "old")], "rerun")
    agent.restore(1)
    saver.put_writes(configs[1], [("log", "new")], "rerun")
    saver.put(configs[1], ahead, {"source": "loop"}, {})
    assert [[value for *_, value in saver.get_tuple(c).pending_writes] for c in configs[1:]] == [
        ["old", "new"],
        ["old", "old"],
    ]


def test_a_run_that_starts_from_an_undone_checkpoint_gets_none_of_its_writes(saver, agent):
    first, second, third = (generate_checkpoint() for _ in range(3))
    undone = saver.put(saver.put(THREAD, first, {}, {}), second, {"source": "loop"}, {})
    saver.put_writes(undone, [("log", "stale")], "1")
    agent.restore(1)
    assert saver.get_tuple(undone).pending_writes == []
    saver.put(undone, third, {"source": "loop"}, {})
    assert saver.get_tuple(undone).pending_writes == []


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
