"""A checkpoint holds the values that it had when it was handed over, however slow the disk is."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypedDict
from unittest.mock import Mock

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import Topic
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config

from gitstate import ANY, ConflictError, SaveRefusedError, SideLog, Store
from gitstate.integrations.langgraph import GitSaver
from gitstate.integrations.langgraph.backlog import Backlog
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, Driver, chain, question, say
from tests.integrations.langgraph.support import steps

BOTH = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


class Live(TypedDict):
    log: Annotated[list, Topic(str, accumulate=True)]


@pytest.fixture
def disk():
    """Saves wait until it is set."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def slow_saver(store, disk):
    return GitSaver(Store(store.address, durable=False, pre_save=[lambda save: disk.wait(60)]))


@pytest.fixture
def handed_over(monkeypatch):
    """Waits until the saver has been given so many checkpoints, or so many tasks' writes."""
    jobs, changed, add = [], threading.Condition(), Backlog._add

    def noting(self, job):
        with changed:
            jobs.append(job)
            changed.notify_all()
            return add(self, job)

    def wait(checkpoints, writes=0):
        def is_reached():
            count = sum(bool(job.parent) for job in jobs)
            return count >= checkpoints and len(jobs) - count >= writes

        with changed:
            assert changed.wait_for(is_reached, 30)

    monkeypatch.setattr(Backlog, "_add", noting)
    return wait


@BOTH
def test_what_changes_while_a_save_waits_is_not_in_it(slow_saver, disk, handed_over, is_async):
    values = {"log": [AIMessage("a", id="1")], "plan": {"steps": ["one"]}, "seen": {"x"}}
    versions, written = dict.fromkeys(values, 1), {"notes": ["w"]}
    checkpoint = generate_checkpoint(channel_values=values, channel_versions=versions)
    config, call = generate_config("t", checkpoint_id=checkpoint["id"]), Driver(is_async).call
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(call, slow_saver, "put", THREAD, checkpoint, {}, versions)]
        handed_over(1)
        calls.append(pool.submit(call, slow_saver, "put_writes", config, [("x", written)], "1"))
        handed_over(1, 1)
        values["log"][0].content = "later"
        for changed in values["log"], values["plan"]["steps"], written["notes"]:
            changed.append("later")
        values["seen"].add("later")
        assert not calls[1].done()
        disk.set()
    assert [each.exception() for each in calls] == [None, None]
    found = slow_saver.get_tuple(THREAD)
    assert found.checkpoint["channel_values"] == {
        "log": [AIMessage("a", id="1")],
        "plan": {"steps": ["one"]},
        "seen": {"x"},
    }
    assert found.pending_writes == [("1", "x", {"notes": ["w"]})]


@BOTH
def test_a_run_that_is_steps_ahead_of_the_disk_has_a_true_history(
    slow_saver, agent, disk, handed_over, is_async
):
    def node(name, checkpoints):
        def run(state):
            handed_over(checkpoints)
            if name == "c":
                assert agent.head is None
                disk.set()
            return {"log": name}

        return run

    graph = chain(slow_saver, Live, a=node("a", 2), b=node("b", 3), c=node("c", 4))
    Driver(is_async).call(graph, "invoke", {"log": "0"}, {**THREAD, "max_concurrency": 16})
    assert steps(agent) == ["__input__", "__start__", "a", "b", "c"]
    history = ["".join(each.values.get("log", [])) for each in graph.get_state_history(THREAD)]
    assert history == ["0abc", "0ab", "0a", "0", ""]
    assert all(task.result for each in graph.get_state_history(THREAD) for task in each.tasks)


@BOTH
def test_a_save_that_fails_late_fails_the_run_and_leaves_no_gap(
    store, agent, disk, handed_over, is_async
):
    def refuse(save):
        disk.wait(60)
        if save.checkpoint.step == "a":
            raise SaveRefusedError("Not a.")

    def last(state):
        handed_over(4)
        disk.set()

    saver = GitSaver(Store(store.address, durable=False, pre_save=[refuse]))
    graph = chain(saver, a=say("a"), b=say("b"), c=last)
    with pytest.raises(SaveRefusedError, match="Not a"):
        Driver(is_async).call(graph, "invoke", {"log": []}, {**THREAD, "max_concurrency": 16})
    assert steps(agent) == ["__input__", "__start__"]
    graph = chain(GitSaver(store), a=say("a ran twice"), b=say("b"), c=say("c"))
    assert graph.invoke(None, THREAD) == {"log": ["a", "b", "c"]}


def test_a_read_finds_a_checkpoint_whose_call_has_returned(saver, monkeypatch):
    put, found = saver.put, []

    class Wrapper(BaseCheckpointSaver):
        get_tuple, put_writes = saver.get_tuple, saver.put_writes

        def put(self, *arguments):
            found.append(saver.get_tuple(config := put(*arguments)))
            return config

    save = Backlog._save
    monkeypatch.setattr(Backlog, "_save", lambda *arguments: time.sleep(0.02) or save(*arguments))
    chain(Wrapper(), a=say("a"), b=say("b"), c=say("c")).invoke({"log": []}, THREAD)
    assert len(found) == 5
    assert all(found)


def test_the_child_of_a_checkpoint_that_was_refused_is_refused_too(store, agent):
    hook = Mock(side_effect=[SaveRefusedError("No."), SaveRefusedError("No."), None, None])
    saver, checkpoint = GitSaver(Store(store.address, pre_save=hook)), generate_checkpoint()
    first = partial(saver.put, THREAD, checkpoint, {}, {})
    config = generate_config("t", checkpoint_id=checkpoint["id"])
    second = partial(saver.put, config, generate_checkpoint(), {}, {})
    for put in (first, second, first):
        pytest.raises(SaveRefusedError, put)
    assert not agent.head
    first(), second()
    assert agent.head.number == 2


def test_an_interrupt_between_two_saves_blocks_no_later_one(saver, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Backlog, "_finish", Mock(side_effect=KeyboardInterrupt))
        saver.put_writes(generate_config("t", checkpoint_id="1"), [("x", 1)], "1")
    config = saver.put(THREAD, generate_checkpoint(), {}, {})
    assert saver.get_tuple(config)


def test_the_first_saves_of_a_backlog_share_a_lock(slow_saver, disk, handed_over, monkeypatch):
    locks, lock, configs = [], SideLog._lock, [THREAD]
    monkeypatch.setattr(SideLog, "_lock", lambda *arguments: locks.append(lock(*arguments)))
    with ThreadPoolExecutor(11) as pool:
        calls = []
        for count in range(1, 12):
            checkpoint = generate_checkpoint()
            calls.append(pool.submit(slow_saver.put, configs[-1], checkpoint, {}, {}))
            configs.append(generate_config("t", checkpoint_id=checkpoint["id"]))
            handed_over(count)
        disk.set()
    assert [call.result() for call in calls] == [c.config for c in slow_saver.list(THREAD)][::-1]
    assert len(locks) == 1 + 3  # After the first eight, other processes get their turns.


@pytest.mark.folder  # On a database, the lease keeps the edit out.
def test_an_edit_before_a_waiting_interrupt_is_not_passed_over(store, agent, handed_over):
    def edit(save):
        if save.checkpoint.step == "a":
            handed_over(3, 3)
            agent.save("edit", {"log": ["edited"]}, expect=ANY)

    graph = chain(GitSaver(Store(store.address, post_save=edit)), a=say("a"), pay=graphs.ask("pay"))
    with pytest.raises(ConflictError):
        graph.invoke({"log": []}, THREAD)
    assert graph.get_state(THREAD).values == {"log": ["edited"]}


def test_an_interrupt_is_not_committed_over_an_edit_that_it_raced(saver, agent, monkeypatch):
    config, append = saver.put(THREAD, generate_checkpoint(), {}, {}), SideLog.append

    def late(*arguments):
        agent.save("edit", {"log": ["edited"]}, expect=ANY)
        return append(*arguments)

    monkeypatch.setattr(SideLog, "append", late)
    with pytest.raises(ConflictError):
        saver.put_writes(config, [("__interrupt__", "pay?")], "1")
    assert agent.head.step == "edit"


@pytest.mark.folder
def test_a_delete_between_two_waiting_saves_is_named(store, handed_over, disk):
    hooks = {"pre_save": lambda save: disk.wait(60), "post_save": lambda save: store.delete("t")}
    saver, checkpoint = GitSaver(Store(store.address, **hooks)), generate_checkpoint()
    config = generate_config("t", checkpoint_id=checkpoint["id"])
    with ThreadPoolExecutor() as pool:
        pool.submit(saver.put, THREAD, checkpoint, {}, {})
        handed_over(1)
        late = pool.submit(saver.put_writes, config, [("x", 1)], "1")
        handed_over(1, 1)
        disk.set()
    with pytest.raises(ConflictError, match="deleted"):
        late.result()


def test_a_step_serializes_only_what_it_added(saver, monkeypatch):
    sizes, dumps, graph = [], saver.serde.dumps_typed, graphs.chat(saver)

    def counting(value):
        found = dumps(value)
        sizes[-1] += len(found[1])
        return found

    monkeypatch.setattr(saver.serde, "dumps_typed", counting)
    for n in range(12):
        sizes.append(0)
        graph.invoke(question(n), THREAD)
    assert sizes[-1] < 1.1 * sizes[1]


def test_an_async_save_goes_through_a_subclasss_put(store):
    class Watched(GitSaver):
        def put(self, config, checkpoint, metadata, new_versions):
            saved = super().put(config, checkpoint, metadata, new_versions)
            found.append(bool(self.get_tuple(saved)))
            return saved

    found = []
    asyncio.run(graphs.abc(Watched(store)).ainvoke({"log": []}, THREAD))
    assert found == [True] * 5


def test_more_runs_at_once_than_the_saver_caches_threads(saver, monkeypatch):
    for limit in "_MAX_THREADS", "_MAX_BUSY_THREADS":
        monkeypatch.setattr(f"gitstate.integrations.langgraph.thread_cache.{limit}", 4)
    saver.close()
    graph = graphs.chat(saver)
    configs = [{"configurable": {"thread_id": f"t{n}"}} for n in range(24)]

    async def serve():
        runs = (graph.ainvoke(question(n), config) for n, config in enumerate(configs))
        return await asyncio.gather(*runs)

    results = asyncio.run(serve())
    graph.checkpointer = GitSaver(saver.store.address)
    for config, result in zip(configs, results, strict=True):
        states = list(graph.get_state_history(config))
        assert states[0].values == result
        assert [len(state.values["messages"]) for state in states] == [4, 3, 2, 1, 0]
