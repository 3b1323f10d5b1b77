"""Real Strands agents, and what the commands make of their snapshots."""

import asyncio
import json

import pytest

pytest.importorskip("strands.storage")

from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.multiagent import GraphBuilder
from strands.session import SnapshotSessionManager
from strands.types.exceptions import StorageError
from strands.types.session import decode_bytes_values

from gitstate.integrations.strands import GitStorage
from tests.integrations.keys import (
    ATTACHMENT,
    assert_purge_leaves_no_part,
    assert_purge_reaches_attachment,
    with_long_errors,
)
from tests.integrations.killing import is_killed
from tests.integrations.pages import data_of
from tests.integrations.strands.shop import KEY, NAME, clerk
from tests.support import gitstate, invoke, needs_signals


@pytest.fixture
def storage(store):
    return GitStorage(store)


@pytest.fixture
def run(address):
    return lambda *arguments: invoke("--dir", address, *arguments).stdout


def say(agent, *prompts):
    return str([agent(prompt) for prompt in prompts][-1]).strip()


@needs_signals
def test_an_agent_is_killed_resumes_is_restored_and_goes_on(storage, address, run):
    def doomed():
        say(clerk(GitStorage(address), save_latest_on="message"), "add milk", "add poison")

    say(clerk(storage), "add tea")
    assert is_killed(doomed)
    assert "1 call pending" in run("check", NAME)
    resumed = clerk(storage)
    say(resumed, "add jam")
    assert resumed.state.get("cart") == ["tea", "milk", "jam"]
    assert storage.store.agent(NAME).check().ok

    assert gitstate("--dir", address, "restore", NAME, "@1").returncode == 0
    restored = clerk(storage)
    assert say(restored, "add rice") == "Reply 2."
    assert clerk(storage).state.get("cart") == ["tea", "rice"]


def test_the_commands_read_well(storage, run):
    agent = clerk(storage, save_latest_on="message")
    say(agent, "add tea", "add rust", "add unicorn")
    log = [line.split(None, 6) for line in run("log", NAME).splitlines()]
    assert [(line[1], line[6]) for line in log[-5:-1]] == [
        ("snapshot", "no change"),
        ("assistant", "messages +1: Reply 1."),
        ("tool-result", "state.cart +1, messages +1: added tea"),
        ("tool:add", 'add(item="tea")'),
    ]
    assert log[2][6].startswith("error: Error: LookupError - no such item")
    assert '+ memory.state.cart[1]: "rust"' in run("diff", NAME, "@7", "@8")
    found = run("bisect", NAME, "--good-if", "length(memory.state.cart || '') < `2`", "--json")
    assert json.loads(found)["first_bad"]["number"] == 8
    assert "healthy (bedrock, 12 messages)" in run("check", NAME)
    page = data_of(storage.store.agent(NAME).view())
    assert all(word in page for word in ("tool:add", "input_tokens", '"failed":true'))

    (asked,) = agent("refund tea").interrupts
    (row,) = run("agents", "--where", "session_id=42", "--status", "waiting").splitlines()
    assert row.startswith(NAME) and row.endswith("approval: refund tea?")
    clerk(storage)([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])
    assert [info.status for info in storage.store.find()] == ["ok"]


@pytest.mark.parametrize("which", ["latest", "immutable"])
def test_a_purge_reaches_an_attachment(storage, run, which):
    def read():
        return decode_bytes_values(json.loads(asyncio.run(storage.read(key))))["data"]["messages"]

    document = {"name": "notes", "format": "txt", "source": {"bytes": ATTACHMENT}}
    clerk(storage, snapshot_trigger=lambda **_: True)([{"text": "hi"}, {"document": document}])
    (key,) = (key for key in asyncio.run(storage.list()) if which in key)
    name = NAME if which == "latest" else f"strands/{key.rpartition('/')[0]}/"
    assert "hi" in run("show", NAME, "--chat")
    assert_purge_reaches_attachment(
        storage.store.agent(name), lambda: read()[0]["content"][1]["document"]["source"]["bytes"]
    )


def test_the_documented_erasure_takes_one_session_and_no_other(storage, run):
    for session_id, agent_id in (("42", "default"), ("7", "42")):
        clerk(storage, session_id, {"agent_id": agent_id}, snapshot_trigger=lambda **_: True)("hi")
    others = asyncio.run(storage.list("session/7/"))
    run("delete", "--match", "strands/session/42/*", "--yes")
    assert asyncio.run(storage.list()) == others and len(others) == 2


def test_a_snapshot_that_an_edit_broke_is_named(storage, run):
    say(clerk(storage), "hi")
    run("edit", NAME, "snapshot.created_at", "--remove")
    with pytest.raises(StorageError, match=f"gitstate restore {NAME}"):
        asyncio.run(storage.read(KEY))


@with_long_errors
def test_a_long_error_is_not_cut_through_a_key(storage, text):
    say(clerk(storage), "add unicorn")
    snapshot = json.loads(asyncio.run(storage.read(KEY)))
    *_, result, _ = messages = snapshot["data"]["messages"]
    result["content"][0]["toolResult"]["content"] = [{"text": text}]
    messages.pop()
    asyncio.run(storage.write(KEY, json.dumps(snapshot).encode()))
    assert_purge_leaves_no_part(storage.store.agent(NAME))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_token_counts_once_as_a_window_slides_and_a_snapshot_is_restored(storage):
    manager = SnapshotSessionManager("42", storage=storage)
    window = {"conversation_manager": SlidingWindowConversationManager(window_size=6)}
    agent = clerk(storage, options=window)
    say(agent, "add tea")
    first = asyncio.run(manager.save_snapshot(agent, is_latest=False))
    say(agent, "hello")
    assert asyncio.run(manager.restore_snapshot(agent, snapshot_id=first))
    say(agent, "hello", "add jam", "hello")
    log = [(c.step, c.meta["input_tokens"]) for c in storage.store.agent(NAME).log()][::-1]
    call, reply = ("tool:add", 200), ("assistant", 100)
    assert log == [call, reply, reply, call, reply]

    asyncio.run(manager.delete_session())
    assert asyncio.run(storage.list("")) == [] and clerk(storage).messages == []
    storage.store.agent(NAME).restore("HEAD~1")
    assert clerk(storage).messages == agent.messages


def test_a_repaired_snapshot_is_one_that_strands_loads(storage):
    picture = {"image": {"format": "png", "source": {"bytes": b"not a picture"}}}
    say(clerk(storage), "add tea", [{"text": "hello"}, picture])
    assert clerk(storage).messages[4]["content"][1] == picture
    assert storage.store.agent(NAME).repair().changes
    repaired = clerk(storage)
    assert "image" not in repaired.messages[4]["content"][1]
    assert say(repaired, "hello") == "Reply 3."


def test_a_graph_names_its_steps_after_its_nodes_and_says_what_it_waits_for(storage):
    def graph(id):
        builder = GraphBuilder()
        builder.add_node(clerk(), "first")
        builder.add_node(clerk(), "second")
        builder.add_edge("first", "second")
        builder.set_max_node_executions(5)
        builder.set_session_manager(SnapshotSessionManager(id, storage=storage))
        return builder.build()

    graph("1")("hello")
    (name,) = storage.store.agents()
    steps = [checkpoint.step for checkpoint in storage.store.agent(name).log()]
    assert steps == ["node:second", "node:second", "node:first"]
    graph("2")("refund tea")
    assert [i.reason for i in storage.store.find(status="waiting")] == ["approval: refund tea?"]


@pytest.mark.filterwarnings("ignore:context_window_limit")
def test_namespaces_keep_sessions_and_their_archives_apart(storage):
    say(clerk(storage.namespace("acme")), "add tea")
    say(clerk(storage, options={"storage": storage, "context_manager": "auto"}), "look jam")
    assert clerk(storage.namespace("acme")).state.get() == {"cart": ["tea"]}
    names = ["strands/acme/42/agent/default", "strands/context/42/scopes/agent/default/", NAME]
    assert storage.store.agents() == names
    archived = [asyncio.run(storage.read(key)) for key in asyncio.run(storage.list("context/42/"))]
    assert any(b"jam is in stock" in data for data in archived)
