"""A thread's checkpoints hold its folder, and each holds the one that goes with its state."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from gitstate import InvalidInputError
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, chain
from tests.integrations.langgraph.support import COPY, command, in_run, steps

SYNC = {"durability": "sync"}
NOTES = Path("work/notes")


@pytest.fixture
def saver(store):
    NOTES.parent.mkdir()
    NOTES.touch()
    return GitSaver(store, workdir="work")


def edit(name):
    def node(state):
        with NOTES.open("a") as notes:
            notes.write(name)
        return {"log": [name]}

    return node


def abc(saver, schema=graphs.Log):
    return chain(saver, schema, a=edit("a"), b=edit("b"), c=edit("c"))


def notes(agent, ref=None):
    return agent.load(ref).files["notes"].decode()


def before(graph, node):
    return next(past.config for past in graph.get_state_history(THREAD) if past.next == (node,))


@pytest.mark.parametrize("schema", [graphs.Log, graphs.DeltaLog])
def test_run_restore_and_go_on(store, saver, agent, schema):
    graph = abc(saver, schema)
    graph.invoke({"log": []}, THREAD, **SYNC)
    assert [notes(agent, step) for step in steps(agent)] == ["", "", "a", "ab", "abc"]
    command(store, "restore", "t", "a", "--workdir", "work")
    assert NOTES.read_text() == "a"
    assert graph.invoke(None, THREAD, **SYNC)["log"] == list(NOTES.read_text()) == list("abc")


@pytest.mark.parametrize("build", [abc, graphs.nested])
def test_the_graph_goes_on_from_an_undo_that_brings_back_unsaved_edits(store, saver, agent, build):
    graph = build(saver)
    graph.invoke({"log": []}, THREAD, **SYNC)
    state = graph.get_state(THREAD)
    NOTES.write_text("mine")
    undo = command(store, "restore", "t", "a", "--workdir", "work").split("To undo: gitstate ")[1]
    command(store, *undo.replace("'", "").split())
    assert (agent.head.step, NOTES.read_text()) == ("unsaved", "mine")
    assert graph.get_state(THREAD)[:2] == state[:2]
    assert (agent.head.step, notes(agent)) == ("__unsaved__", "mine")
    if state.next:
        assert "check=yes" in graph.invoke(Command(resume="yes"), THREAD, **SYNC)["log"]


@pytest.mark.parametrize("stop", ["__interrupt__", "__error__"])
def test_a_stop_holds_the_folder_as_the_node_left_it(saver, agent, stop):
    def node(state):
        edit("b")(state)
        return interrupt("go on?") if stop == "__interrupt__" else 1 / 0

    try:
        chain(saver, a=edit("a"), b=node).invoke({"log": []}, THREAD, **SYNC)
    except ZeroDivisionError:
        assert stop == "__error__"
    assert (agent.head.step, notes(agent), notes(agent, "a")) == (f"b:{stop}", "ab", "a")


@pytest.mark.parametrize("restores", [0, 1, 2], ids=["kept", "restored", "undone"])
def test_a_finished_task_runs_again_only_if_its_edits_were_taken_back(store, saver, restores):
    paused = threading.Event()
    store = type(store)(
        store.address, post_save=lambda s: ":" in s.checkpoint.step and paused.set()
    )

    def late(state):
        assert paused.wait(60)
        return edit("b")(state)

    graph = graphs.parallel(GitSaver(store, workdir="work"), ask=graphs.ask("ask"), late=late)
    graph.invoke({"log": []}, THREAD, **SYNC)
    stop = store.agent("t").head.number
    for number in range(stop, stop + restores):
        command(store, "restore", "t", number, "--workdir", "work")
    assert NOTES.read_text() == ("" if restores == 1 else "b")
    assert graph.invoke(Command(resume="yes"), THREAD, **SYNC)["log"].count("b") == 1
    assert NOTES.read_text() == "b"


def test_a_fork_starts_with_its_parents_files_and_touches_no_folder(store, saver, agent, caplog):
    graph = abc(saver)
    graph.invoke({"log": []}, THREAD, **SYNC)
    graph.update_state(before(graph, "b"), {"log": ["!"]})
    assert (notes(agent), NOTES.read_text()) == ("a", "abc")
    assert "still has the files of a later step" in caplog.text
    command(store, "restore", "t", "HEAD", "--workdir", "work")
    log = "".join(graph.invoke(None, THREAD, **SYNC)["log"])
    # With any saver, LangGraph 1.0 gives the fork what b wrote before, and does not run b again.
    assert (log, NOTES.read_text()) in {("a!bc", "abc"), ("ab!c", "ac")}


@pytest.mark.parametrize("last", [edit("c"), lambda state: NOTES.unlink(missing_ok=True)])
def test_a_copy_has_the_files_of_every_branch(store, saver, agent, last):
    graph = chain(saver, a=edit("a"), b=edit("b"), c=last)
    graph.invoke({"log": []}, THREAD, **SYNC)
    graph.invoke(None, before(graph, "b"), **SYNC)
    NOTES.write_text("later")
    saver.copy_thread("t", "copy")

    def files(agent):
        return [(found.step, dict(agent.load(found).files)) for found in agent.log(all=True)]

    assert files(store.agent("copy")) == files(agent)
    assert graph.get_state(COPY).values == graph.get_state(THREAD).values


@pytest.mark.parametrize("durability", [None, "async", "sync", "exit"])
def test_saving_in_the_background_is_warned_of(saver, agent, caplog, durability):
    abc(saver).invoke({"log": []}, THREAD, durability=durability)
    assert caplog.text.count("saved in the background") == (durability in (None, "async"))
    assert notes(agent) == "abc"


def test_an_import_takes_no_folder(saver, agent):
    old = InMemorySaver()
    graphs.nested(old).invoke({"log": []}, THREAD)
    saver.import_threads(old)
    assert {agent.load(found).files.tree for found in agent.log()} == {None}
    graphs.nested(saver).invoke(Command(resume="yes"), THREAD, **SYNC)
    assert list(agent.load().files) == ["notes"]


def test_upkeep_keeps_the_files_and_needs_no_folder(saver, agent):
    graph = abc(saver)
    for run in "12":
        graph.invoke({"log": []}, in_run(run), **SYNC)
    shutil.rmtree("work")
    saver.delete_for_runs(["2"])
    agent.save("repair", {"log": ["mended"]})
    assert graph.get_state(THREAD).values == {"log": ["mended"]}
    saver.prune(["t"])
    assert (notes(agent), os.path.exists("work")) == ("abc", False)
    with pytest.raises(InvalidInputError, match="does not exist"):
        graph.invoke({"log": []}, THREAD, **SYNC)


def test_a_function_gives_each_thread_its_folder_and_is_not_asked_by_a_read(store):
    for name in ("t", "copy"):
        Path(name).mkdir()
        Path(name, "notes").write_text(name)
    for config in (THREAD, COPY):
        graphs.abc(GitSaver(store, workdir=Path)).invoke({"log": []}, config, **SYNC)
    assert [notes(store.agent(name)) for name in ("t", "copy")] == ["t", "copy"]
    assert len(list(GitSaver(store, workdir=lambda id: 1 / 0).list(None))) == 10


def test_a_folder_outlasts_a_chdir(saver, agent, tmp_path):
    os.chdir(tmp_path)
    graphs.abc(saver).invoke({"log": []}, THREAD, **SYNC)
    assert list(agent.load().files) == ["notes"]


@pytest.mark.parametrize("workdir", [7, "", lambda id: 7])
def test_what_is_no_folder_is_refused(store, workdir):
    with pytest.raises(InvalidInputError, match="As workdir, give a folder"):
        graphs.abc(GitSaver(store, workdir=workdir)).invoke({"log": []}, THREAD)
    assert store.agents() == []
