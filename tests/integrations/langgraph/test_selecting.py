"""A thread's status and labels, as selectors see them."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command, interrupt

from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, ask, chain, parallel, say
from tests.integrations.langgraph.support import ReversingCipher, needs_deltas
from tests.support import invoke

LABELLED = {**THREAD, "metadata": {"customer_id": "cust-7", "run_id": "first"}}


def fail(state):
    raise RuntimeError("timed out")


def state_of(store, **filters):
    return [(info.status, info.reason) for info in store.find(**filters)]


def test_a_thread_waits_while_its_subgraph_does(store, saver):
    graph = graphs.nested(saver)
    graph.invoke({"log": []}, THREAD)
    assert state_of(store, status="waiting") == [("waiting", "check?")]
    graph.invoke(Command(resume="yes"), THREAD)
    assert state_of(store) == [("ok", "")]
    assert state_of(store, status="waiting", ever=True) == [("ok", "check?")]


@pytest.mark.parametrize("other", [say("fine"), ask("asks"), chain(None, inner=say("inner"))])
def test_one_failed_task_fails_a_parallel_step(store, saver, other):
    with suppress(RuntimeError):
        parallel(saver, fails=fail, other=other).invoke({"log": []}, THREAD)
    assert state_of(store, status="error") == [("error", "RuntimeError: timed out")]
    assert [hit.stop for hit in store.grep("timed out")] == ["error"]


def test_the_first_runs_labels_outlive_the_savers_prune(store, saver):
    graph = graphs.abc(saver)
    graph.invoke({"log": []}, LABELLED)
    graph.invoke({"log": []}, {**THREAD, "metadata": {"run_id": "second"}})
    assert state_of(store, where={"run_id": "first"}) == []
    assert state_of(store, where={"run_id": "first"}, ever=True) == [("ok", "")]
    saver.prune(["t"])
    (info,) = store.find(where={"customer_id": "cust-7"})
    assert (info.labels["run_id"], len(list(store.agent("t").log()))) == ("second", 1)


def test_encrypted_labels_are_named_and_never_copied(store):
    graphs.abc(GitSaver(store)).invoke(
        {"log": []}, {**LABELLED, "configurable": {"thread_id": "p"}}
    )
    saver = GitSaver(store, serde=EncryptedSerializer(ReversingCipher()))
    chain(saver, asks=ask("secret")).invoke({"log": []}, LABELLED)
    assert state_of(store, match="t", where={"run_id": "first"}) == [("waiting", "(encrypted)")]
    result = invoke("--dir", store.address, "delete", "--where", "customer_id=cust-7", "--yes")
    assert (result.exit_code, store.agents()) == (3, ["t"])
    assert "Left out t: Its labels are encrypted" in result.stderr
    assert invoke("--dir", store.address, "grep", "secret").exit_code == 3
    result = invoke("--dir", store.address, "purge", "--all", "--yes", input="a long secret")
    assert (result.exit_code, "Left out t: It is encrypted" in result.stderr) == (3, True)
    result = invoke("--dir", store.address, "purge", "t", input="a long secret")
    assert "may still be in t. It is encrypted" in result.stderr
    store.agent("t").prune(1)
    files = [path for path in store.path.rglob("*") if path.is_file()]
    assert not any(b"cust-7" in path.read_bytes() for path in files)


def test_a_thread_that_was_resumed_is_not_idle_though_it_has_no_new_checkpoint(store, saver):
    def approved(state):
        interrupt("Refund?")
        results.append(invoke("--dir", store.address, "delete", "--idle", cutoff, "--yes"))

    graph, results = chain(saver, before=say("a"), approved=approved), []
    graph.invoke({"log": []}, LABELLED)
    time.sleep(0.03)
    cutoff = datetime.now(UTC).isoformat()
    time.sleep(0.03)
    graph.invoke(Command(resume="yes"), LABELLED, durability="sync")
    assert results[0].stdout == "Deleted 0 agents.\n"
    assert store.agent("t").has("before")


@needs_deltas  # As the first release does.
def test_a_thread_of_the_first_release(store, first_release):
    first_release(f"""
import time
from contextlib import suppress
from datetime import UTC, datetime
from langgraph.graph import START, StateGraph
from gitstate.integrations.langgraph import GitSaver

def fail(state):
    raise RuntimeError("timed out")

builder = StateGraph(dict).add_node(fail).add_edge(START, "fail")
with suppress(RuntimeError):
    builder.compile(checkpointer=GitSaver({store.address!r})).invoke({{"a": 1}}, {LABELLED!r})
""")
    found = state_of(store, status="error", where={"customer_id": "cust-7"})
    assert found == [("error", "RuntimeError: timed out")]
