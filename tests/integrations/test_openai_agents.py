import asyncio
import json
import random
import subprocess
import sys
import threading
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

pytest.importorskip("agents")

from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, function_tool
from agents.memory import OpenAIResponsesCompactionSession, Session, SessionSettings
from agents.testing import ScriptedModel, assistant_message, function_call

from gitstate import InvalidInputError, Store, UnstorableValueError, check_history
from gitstate.agent import handle_of
from gitstate.encoding.reading import Reader
from gitstate.integrations.openai_agents import GitSession
from gitstate.repo import writer
from tests.support import fsck

pytestmark = pytest.mark.anyio

OFFLINE = RunConfig(tracing_disabled=True)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def call(id, name="weather"):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}"}


def output(id):
    return {"type": "function_call_output", "call_id": id, "output": f"result of {id}"}


def reasoning(id):
    return {"type": "reasoning", "id": id, "summary": []}


def steps(session):
    return [checkpoint.step for checkpoint in session.agent.log()][::-1]


@function_tool
def weather(city: str) -> str:
    return f"Rain in {city}"


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}"


def scripted(*turns):
    model = ScriptedModel(turns)
    return Agent(name="helper", model=model, tools=[weather, pay]), model


def says(text):
    return [assistant_message(text, item_id=f"msg_{text}")]


@pytest.mark.parametrize("seed", range(6))
async def test_seeded_calls_match_sqlite(store, seed):
    chance = random.Random(seed)
    settings = SessionSettings(limit=3) if seed % 2 else None
    ours = GitSession("chat", store, session_settings=settings)
    peer = SQLiteSession("chat", session_settings=settings)
    texts = ["", "plain", "é\u2028😀", "\ud83d", "long " * 3000]
    for number in range(80):
        kinds = [user(chance.choice(texts)), call(f"c{number}"), output(f"c{number}")]
        method, *arguments = chance.choice(
            [("add_items", chance.choices(kinds, k=chance.randrange(5)))] * 5
            + [("get_items", chance.choice([None, -1, 0, 1, 2, 7, 1000]))] * 4
            + [("pop_item",)] * 3
            + [("clear_session",)]
        )
        assert await getattr(ours, method)(*arguments) == await getattr(peer, method)(*arguments)
    assert await GitSession("chat", store.address).get_items() == await peer.get_items(10_000)
    peer.close()
    fsck(ours.agent.path)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("limit", "repair"), [(None, False), (None, True), (2, False)])
async def test_the_runner_sends_and_stores_what_it_does_with_sqlite(store, streamed, limit, repair):
    async def converse(session):
        calls = [function_call("weather", {"city": city}, call_id=city) for city in ("Oslo", "Rio")]
        agent, model = scripted(calls, says("wet"), says("welcome"))
        for prompt in ("Weather?", "Thanks"):
            if streamed:
                result = Runner.run_streamed(agent, prompt, session=session, run_config=OFFLINE)
                async for _ in result.stream_events():
                    pass
            else:
                await Runner.run(agent, prompt, session=session, run_config=OFFLINE)
        return [made.input for made in model.calls], await session.get_items(100)

    ours = GitSession("chat", store, repair=repair, session_settings={"limit": limit})
    peer = SQLiteSession("chat", session_settings={"limit": limit})
    assert isinstance(ours, Session)
    assert await converse(ours) == await converse(peer)
    peer.close()
    assert steps(ours) == ["user", "tool:weather", "assistant", "user", "assistant"]
    assert check_history(ours.agent.load().memory).ok


@pytest.mark.parametrize(("limit", "repair"), [(None, False), (None, True), (1, True)])
async def test_a_call_that_awaits_approval_is_resumed_by_another_session(store, limit, repair):
    calls = [
        function_call("pay", {"amount": 5}, call_id="p"),
        function_call("weather", {"city": "Oslo"}, call_id="w"),
    ]
    agent, _ = scripted(calls, says("done"))
    first = GitSession("chat", store, repair=repair)
    paused = await Runner.run(agent, "Pay", session=first, run_config=OFFLINE)
    state = await RunState.from_json(agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])

    second = GitSession("chat", store.address, repair=repair, session_settings={"limit": limit})
    await second.get_items()
    await Runner.run(agent, state, session=second, run_config=OFFLINE)

    items = await first.get_items()
    assert [item["output"] for item in items if "output" in item] == ["Rain in Oslo", "Paid 5"]
    assert "repair" not in steps(second)


async def test_pop_and_clear_can_be_undone_and_keep_other_state(store):
    session = GitSession("chat", store)
    session.agent.save("setup", {"customer": 7})
    await session.add_items([user("a"), reply("b")])
    assert await session.pop_item() == reply("b")
    await session.clear_session()
    await session.clear_session()
    assert steps(session) == ["setup", "assistant", "pop", "clear"]
    assert session.agent.load().memory == {"customer": 7, "messages": []}

    Store(store.address).agent("chat").restore("assistant")
    await session.add_items([user("c")])
    assert await session.get_items() == [user("a"), reply("b"), user("c")]


async def test_a_limit_reads_only_the_end_of_a_long_history(store, monkeypatch):
    items = [user(f"{number} " * (30_000 if number % 400 == 0 else 100)) for number in range(2002)]
    session = GitSession("chat", store)
    await session.add_items(items)
    for limit in (1, 2, 3, 150, 403, 10**30):
        assert await session.get_items(limit) == items[-limit:]

    files, read = [], Reader.file
    monkeypatch.setattr(Reader, "file", lambda *given: files.append(given) or read(*given))
    await session.get_items(1)
    few = len(files)
    await session.pop_item()
    popping = len(files) - few
    await session.get_items()
    assert 0 < few < len(files) / 10
    assert popping < len(files) / 3


async def test_nothing_is_created_until_there_is_an_item(tmp_path):
    session = GitSession("chat", tmp_path / "new", repair=True)
    await session.add_items([])
    await session.clear_session()
    assert (await session.get_items(), await session.pop_item()) == ([], None)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("items", "step"),
    [
        ([reasoning("r"), call("1", "a"), call("2", "b"), call("3", "a")], "tool:a,b"),
        ([call(name, name) for name in "abcde"], "tool:a,b,c,+2"),
        ([{"type": "web_search_call", "id": "w"}, reply("found")], "tool:web_search"),
        ([output("1")], "tool-result"),
        ([call("1", "x" * 100_000)], "tool:" + "x" * 64),
        ([{"role": 5}], "message"),
    ],
)
async def test_step_names(store, items, step):
    session = GitSession("chat", store)
    await session.add_items(items)
    assert steps(session) == [step]


@pytest.mark.parametrize("repair", [False, True])
async def test_only_repair_keeps_damage_from_the_model(store, repair):
    damaged = [output("trimmed"), user("a"), call("crashed"), user("b"), reply("c")]
    session = GitSession("chat", store, repair=repair)
    await session.add_items(damaged)
    agent, model = scripted(says("one"), says("two"))
    for prompt in ("Go on", "Again"):
        await Runner.run(agent, prompt, session=session, run_config=OFFLINE)

    assert [check_history(made.input, ready=True).ok for made in model.calls] == [repair] * 2
    assert steps(session).count("repair") == repair
    assert session.agent.load(1).memory["messages"] == damaged
    told = [(event.kind, event.cause, event.checkpoint) for event in store.events()]
    assert told == [("repair", "missing-result, orphan-result", 2)] * repair


async def test_repair_leaves_items_that_it_does_not_know(store):
    session = GitSession("chat", store, repair=True)
    items = [{"type": "compaction", "encrypted_content": "x"}]
    await session.add_items(items)
    assert await session.get_items() == items


async def test_with_repair_a_limit_stretches_to_the_start_of_a_response(store):
    approval = {"type": "mcp_approval_request", "id": "m", "name": "n", "arguments": "{}"}
    approved = {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True}
    wholes = [
        [user("a")],
        [reasoning("r1"), call("1"), call("2"), output("2"), output("1")],
        [call("1"), output("1")],
        [reasoning("r2"), reply("b")],
        [user("c")],
        [approval, approved],
        [reply("d")],
        [reply("e")],
    ]
    tails = [sum(wholes[start:], []) for start in range(len(wholes), -1, -1)]  # noqa: RUF017
    session = GitSession("chat", store, repair=True)
    await session.add_items(tails[-1])
    for limit in range(len(tails[-1]) + 1):
        assert await session.get_items(limit) == next(t for t in tails if len(t) >= limit)


WORKER = """
import asyncio, json, sys
from gitstate.encoding.reading import Reader
from gitstate.integrations.openai_agents import GitSession

async def main(path, name):
    session = GitSession("chat", path)
    print(flush=True)
    input()
    popped = []
    for number in range(15):
        await session.add_items([{"role": "user", "content": f"{name}{number}{c}"} for c in "xy"])
        popped.append(await session.pop_item())
    print(json.dumps(popped))

asyncio.run(main(*sys.argv[1:]))
"""


async def test_processes_lose_no_item_and_pop_none_twice(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, store.address, n], **pipes) for n in "ab"
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    popped = [item for worker in workers for item in json.loads(worker.communicate()[0])]
    items = popped + await GitSession("chat", store).get_items()
    expected = [f"{name}{number}{c}" for name in "ab" for number in range(15) for c in "xy"]
    assert sorted(item["content"] for item in items) == sorted(expected)


async def test_a_waiting_write_leaves_the_loop_free_and_a_cancelled_one_is_whole(store):
    session = GitSession("chat", store.address)
    await session.add_items([user("a")])
    locked, release = threading.Event(), threading.Event()

    def hold():
        with writer.writing(handle_of(store.agent("chat")).repository, 30):
            locked.set()
            release.wait()

    threading.Thread(target=hold, daemon=True).start()
    locked.wait()
    adding = asyncio.ensure_future(session.add_items([call("1"), output("1")]))
    assert await session.get_items() == [user("a")]
    adding.cancel()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await session.get_items() == [user("a"), call("1"), output("1")]


async def test_bad_input_is_explained_and_changes_nothing(store):
    with pytest.raises(InvalidInputError, match="Give it a folder"):
        GitSession("chat", ":memory:")
    session = GitSession("chat", store)
    await session.add_items([user("a")])
    with pytest.raises(UnstorableValueError, match="content"):
        await session.add_items([user("b"), user(object())])
    assert await session.get_items() == [user("a")]

    store.agent("other").save("plan", {"messages": "text"})
    other = GitSession("other", store)
    for use in (other.clear_session, other.pop_item, lambda: other.get_items(1)):
        with pytest.raises(InvalidInputError, match="not a session"):
            await use()
    assert store.agent("other").head.step == "plan"


def test_a_database_left_in_the_call_is_not_taken_for_an_empty_store(tmp_path):
    SQLiteSession("s", tmp_path / "sessions.db").close()
    with pytest.raises(InvalidInputError, match="needs a folder"):
        GitSession("s", tmp_path / "sessions.db")


def test_without_the_sdk_it_says_what_to_install():
    code = "import sys; sys.modules['agents'] = None; import gitstate.integrations.openai_agents"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install -U openai-agents" in result.stderr.splitlines()[-1]


SUMMARY = {"type": "compaction", "id": "c", "encrypted_content": "summary"}
EARLIER = [user("a"), reply("b"), user("c"), call("1"), output("1"), reply("d")]


def compacting(inner, trigger=True, meanwhile=None):
    async def compact(**_):
        if meanwhile:
            await meanwhile()
        return SimpleNamespace(output=[SUMMARY])

    client = Mock(responses=Mock(compact=AsyncMock(side_effect=compact)))
    return OpenAIResponsesCompactionSession(
        "chat",
        inner,
        client=client,
        compaction_mode="input",
        should_trigger_compaction=lambda _: trigger,
    )


def encrypted(inner, key="right"):
    pytest.importorskip("cryptography")
    from agents.extensions.memory.encrypt_session import EncryptedSession

    return EncryptedSession("chat", inner, key)


async def sent_to_model(session):
    agent, model = scripted(says("ok"))
    await Runner.run(agent, "next", session=session, run_config=OFFLINE)
    return model.calls[0].input


@pytest.mark.parametrize("limit", [None, 0, 2, 4])
@pytest.mark.parametrize(
    "wrap",
    [compacting, lambda s: compacting(s, False), lambda s: encrypted(compacting(s))],
    ids=["compacting", "declining", "encrypted"],
)
async def test_under_the_sdks_wrappers_it_does_what_sqlite_does(store, wrap, limit):
    async def converse(inner):
        session = wrap(inner)
        await session.add_items(EARLIER)
        return await sent_to_model(session), await session.get_items(100)

    ours = GitSession("chat", store, session_settings={"limit": limit})
    peer = SQLiteSession("chat", session_settings={"limit": limit})
    sent, kept = await converse(ours)
    assert (sent, kept) == await converse(peer)
    peer.close()
    assert steps(ours)[3:] == ["compact"] * (SUMMARY in kept)
    assert (SUMMARY in kept) == (wrap(ours).should_trigger_compaction(None))
    if hasattr(SQLiteSession, "_take_history_window"):
        assert check_history(sent).ok


async def test_a_compaction_by_hand_is_one_checkpoint(store):
    session = GitSession("chat", store)
    await session.add_items(EARLIER)
    await compacting(session).run_compaction({"force": True})
    assert (steps(session)[1:], await session.get_items()) == (["compact"], [SUMMARY])


async def test_a_compaction_gives_way_to_another_writer(store):
    session, other = GitSession("chat", store), GitSession("chat", store)
    await session.add_items(EARLIER)
    await sent_to_model(compacting(session, meanwhile=lambda: other.add_items([user("late")])))
    assert "compact" not in steps(session)
    assert await session.get_items(1) == [user("late")]


async def test_a_compaction_does_not_bypass_a_subclass(store):
    class Marking(GitSession):
        async def add_items(self, items):
            await super().add_items([item | {"marked": True} for item in items])

    session = Marking("chat", store)
    await session.add_items(EARLIER)
    await compacting(session).run_compaction({"force": True})
    assert await session.get_items() == [SUMMARY | {"marked": True}]


async def test_a_compaction_takes_out_what_has_expired(store, monkeypatch):
    inner = GitSession("chat", store, session_settings={"limit": 2})
    session, long_ago = encrypted(compacting(inner)), time.time() - 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: long_ago)
        await session.add_items([user("expired")] * 20)
    await session.add_items(EARLIER)
    await sent_to_model(session)
    kept = await session.get_items(100)
    assert (kept[0], kept[-1]) == (EARLIER[0], SUMMARY)
    assert len(await inner.get_items(100)) == len(kept)


async def test_a_pop_with_the_wrong_key_loses_nothing(store):
    inner = GitSession("chat", store)
    await encrypted(inner).add_items(EARLIER)
    if hasattr(SQLiteSession, "_validatable_pop"):
        from cryptography.fernet import InvalidToken

        with pytest.raises(InvalidToken):
            await encrypted(inner, "wrong").pop_item()
    else:
        assert await encrypted(inner, "wrong").pop_item() is None
        inner.agent.restore(next(each for each in inner.agent.log() if each.step != "pop"))
    assert await encrypted(inner).pop_item() == EARLIER[-1]
    assert await encrypted(inner).get_items() == EARLIER[:-1]


async def test_none_is_not_stored_and_a_stored_one_is_passed_over(store):
    session = GitSession("chat", store)
    await session.add_items([None, user("a")])
    assert session.agent.get("messages") == [user("a")]
    session.agent.save("old", {"messages": [None, user("a"), None, user("b"), None, None]})
    assert await session.get_items(2) == await session.get_items() == [user("a"), user("b")]
    assert [await session.pop_item() for _ in range(3)] == [user("b"), user("a"), None]
