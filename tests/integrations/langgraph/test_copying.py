"""Copying threads, within a store and from another saver."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.conformance.test_utils import generate_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from gitstate.errors import (
    ConflictError,
    CorruptedStoreError,
)
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, history_of, question, say
from tests.integrations.langgraph.support import COPY, command, needs_allowlist, put, steps
from tests.support import git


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


@needs_allowlist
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


@pytest.mark.folder
def test_a_damaged_thread_is_not_left_out_of_an_import_in_silence(saver, agent, tmp_path):
    busy_thread(saver)
    agent.gc()
    next(agent.path.glob("objects/pack/*.pack")).write_bytes(b"")
    with pytest.raises(CorruptedStoreError):
        GitSaver(tmp_path / "new").import_threads(GitSaver(saver.store.address))


def test_threads_come_over_from_an_async_saver(saver, tmp_path):
    async def move():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "old.db")) as old:
            await graphs.abc(old).ainvoke({"log": []}, THREAD)
            return await saver.aimport_threads(old)

    assert asyncio.run(move()) == {"t": 5}
    assert graphs.abc(saver).get_state(THREAD).values == {"log": ["a", "b", "c"]}
