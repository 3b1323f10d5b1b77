"""Real ADK agents, and what the commands make of their sessions."""

import asyncio
import json
import math

import pytest

pytest.importorskip("google.adk")

from google.adk.agents import ParallelAgent
from google.adk.apps.app import App, EventsCompactionConfig, ResumabilityConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import BufferedSessionService, InMemorySessionService
from google.genai import types

from gitstate import InvalidInputError, check_history, repair_history
from gitstate.integrations.adk import GitSessionService
from tests.integrations.adk.shop import IDS, NAME, Scripted, clerk, runner, say, session_of, turn
from tests.integrations.keys import (
    ATTACHMENT,
    assert_purge_leaves_no_part,
    assert_purge_reaches_attachment,
    with_long_errors,
)
from tests.integrations.killing import is_killed
from tests.integrations.pages import data_of
from tests.support import gitstate, invoke, needs_signals

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def service(store):
    return GitSessionService(store)


@pytest.fixture
def run(address):
    return lambda *arguments: invoke("--dir", address, *arguments).stdout


def answer(events, **response):
    call = [call for event in events for call in event.get_function_calls()][-1]
    body = types.FunctionResponse(id=call.id, name=call.name, response=response)
    return [types.Part(function_response=body)]


@needs_signals
def test_an_agent_is_killed_resumes_is_restored_and_goes_on(service, address, run):
    say(service, "add tea")
    assert is_killed(lambda: say(GitSessionService(address), "add milk", "add poison"))
    assert "1 call pending" in run("check", NAME)
    assert say(service, "add jam")[-1].content.parts[0].text == "Reply 4."
    assert session_of(service).state["cart"] == ["tea", "milk", "jam"]
    (finding,) = service.store.agent(NAME).check().findings
    assert (finding.code, finding.severity) == ("missing-result", "warning")

    assert gitstate("--dir", address, "restore", NAME, "@5").returncode == 0
    assert say(service, "add rice")[-1].content.parts[0].text == "Reply 2."
    session = session_of(service)
    assert session.state == {"cart": ["tea", "rice"], "user:last": "rice", "app:sold": 4}
    assert session.events[1].content.parts[0].thought_signature == b"\xff\x00signed"
    assert list(service.store.grep("not to be kept")) == []


def test_the_commands_read_well(service, run, tmp_path):
    say(service, "look tea", "add tea", "add rust")
    log = [line.split(None, 6) for line in run("log", NAME).splitlines()]
    assert [(line[1], line[6]) for line in log[-5:-1]] == [
        ("assistant", "messages +1: Reply 1."),
        ("tool-result", "messages +1: " + ("tea is in stock. " * 5)[:79] + "…"),
        ("tool:look", 'look(item="tea")'),
        ("user", "messages +1: look tea"),
    ]
    meta = service.store.agent(NAME).head.meta
    assert (meta["input_tokens"], meta["output_tokens"]) == (100, 10)
    assert '+ memory.state.cart[1]: "rust"' in run("diff", NAME, "@11", "@12")
    found = run("bisect", NAME, "--good-if", "length(memory.state.cart || '') < `2`", "--json")
    assert json.loads(found)["first_bad"]["number"] == 12
    assert "healthy (adk, 12 messages)" in run("check", NAME)
    assert NAME in run("blame", "adk/shop/ann", "last")
    assert 'tool add: {"added":"tea"}' in run("show", NAME, "--chat")
    page = data_of(service.store.agent(NAME).view())
    assert all(word in page for word in ("tool:look", "input_tokens", '"kind":"call"'))

    with pytest.raises(RuntimeError):
        say(service, "fail")
    (row,) = run("agents", "--where", "user_id=ann", "--where", "agent=clerk").splitlines()
    assert row.split()[:2] == [NAME, "error"]
    assert row.endswith("RuntimeError: the model is overloaded")
    run("delete", "--match", "adk/*", "--yes")
    assert service.store.agents() == ["adk/shop", "adk/shop/ann"]


def test_a_purge_reaches_an_attachment(service, run):
    say(
        service,
        [types.Part(text="hi"), types.Part.from_bytes(data=ATTACHMENT, mime_type="text/plain")],
    )
    assert "hi" in run("show", NAME, "--chat")
    assert_purge_reaches_attachment(
        service.store.agent(NAME),
        lambda: session_of(service).events[0].content.parts[1].inline_data.data,
    )


def test_state_keeps_an_infinity(service):
    state = {"best": [math.inf, None], "user:worst": {"n": -math.inf}}
    session = asyncio.run(service.create_session(**IDS, state={"first": math.inf}))
    asyncio.run(service.append_event(session, Event(author="user", state=state)))
    assert session_of(service).state == {"first": math.inf, **state}
    assert session_of(service).events[0].actions.state_delta == state


def test_a_fork_takes_its_own_ids_at_its_next_event(service):
    say(service, "look tea")
    service.store.agent(NAME).fork(2, "adk/shop/bob/43")
    session = asyncio.run(service.get_session(app_name="shop", user_id="bob", session_id="43"))
    asyncio.run(service.append_event(session, Event(author="user")))
    assert [info.name for info in service.store.find(where={"user_id": "ann"})] == [NAME]


def test_what_is_no_session_is_named_and_hides_no_other(service, run, caplog):
    say(service, "add tea")
    service.store.agent("adk/shop/ann").fork(1, "adk/shop/ann/backup")
    assert [s.id for s in asyncio.run(service.list_sessions(app_name="shop")).sessions] == ["42"]
    assert "adk/shop/ann/backup" in caplog.text
    run("edit", NAME, "messages[0].timestamp", "soon", "--as", "text")
    with pytest.raises(InvalidInputError, match=f"{NAME}.*gitstate restore"):
        session_of(service)


@with_long_errors
def test_a_long_error_is_not_cut_through_a_key(service, text):
    say(service, "look tea")
    failure = Event(author="clerk", error_code="Refused", error_message=text)
    asyncio.run(service.append_event(session_of(service), failure))
    assert_purge_leaves_no_part(service.store.agent(NAME))


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [("refund tea", "approval of refund"), ("order tea", "the result of order")],
)
def test_a_session_waits_until_the_client_answers(service, prompt, reason):
    events = say(service, prompt)
    asyncio.run(service.append_event(session_of(service), Event(author="user", state={"n": 1})))
    assert [info.reason for info in service.store.find(status="waiting")] == [reason]
    say(service, answer(events, confirmed=True))
    assert list(service.store.find(status="waiting")) == []
    report = service.store.agent(NAME).check()
    assert (report.format, report.findings, report.pending) == ("adk", (), ())


def test_a_session_waits_behind_a_buffer_too(service):
    async def main(buffered):
        for event in await turn(runner(InMemorySessionService()), "refund tea"):
            await buffered.append_event(session, event)
            await buffered.flush()

    session = asyncio.run(service.create_session(**IDS))
    asyncio.run(main(BufferedSessionService(service)))
    assert [info.reason for info in service.store.find(status="waiting")] == ["approval of refund"]


def test_steps_are_named_for_a_summary_an_agents_end_and_a_batch(service, run):
    summarizer = LlmEventSummarizer(llm=Scripted())
    app = App(
        name="shop",
        root_agent=clerk(),
        resumability_config=ResumabilityConfig(is_resumable=True),
        events_compaction_config=EventsCompactionConfig(
            summarizer=summarizer, compaction_interval=1, overlap_size=0
        ),
    )
    asyncio.run(turn(Runner(app=app, session_service=service, auto_create_session=True), "hello"))
    batch = [Event(author="user", message="thanks"), Event(state={"n": 1})]
    asyncio.run(service.append_events(session_of(service), batch))
    steps = [checkpoint.step for checkpoint in service.store.agent(NAME).log()][::-1]
    assert steps == ["create", "user", "assistant", "end", "compact", "user"]
    assert "compaction: Reply 1." in run("show", NAME, "--chat")


def test_a_rewind_is_a_checkpoint_that_a_restore_undoes(service):
    wrong = say(service, "add tea", "add rust")[0].invocation_id
    ids = {"user_id": "ann", "session_id": "42"}
    asyncio.run(runner(service).rewind_async(**ids, rewind_before_invocation_id=wrong))
    agent = service.store.agent(NAME)
    assert (agent.head.step, agent.check().message_count) == ("rewind", 4)
    assert session_of(service).state == {"cart": ["tea"], "user:last": "rust", "app:sold": 2}
    assert say(service, "hello")[-1].content.parts[0].text == "Reply 2."
    agent.restore("@9")
    assert session_of(service).state["cart"] == ["tea", "rust"]


def test_parallel_agents_are_healthy_in_every_spelling(service):
    say(service, "look tea", agent=ParallelAgent(name="team", sub_agents=[clerk("a"), clerk("b")]))
    events = session_of(service).events
    dumps = ([e.model_dump(mode="json", by_alias=alias) for e in events] for alias in (False, True))
    for history in (events, *dumps):
        report = check_history(history)
        assert (report.format, report.findings, report.message_count) == ("adk", (), 7)
        assert [f.code for f in check_history(history[:1] + history[2:]).findings] == [
            "orphan-result"
        ]


def test_a_repair_keeps_the_events_and_the_session_goes_on(service):
    picture = types.Part.from_bytes(data=b"not a picture", mime_type="image/png")
    say(service, "add tea", [types.Part(text="hello"), picture])
    agent, before = service.store.agent(NAME), session_of(service)
    strict = {"model": "claude-sonnet-4-5"}
    assert not agent.check(**strict).ok
    repaired = repair_history(before.events, **strict).messages
    agent.repair(**strict)
    after = session_of(service)
    assert [event.id for event in after.events] == [event.id for event in before.events]
    assert after.events == repaired
    assert after.events[4].content.parts[1].inline_data is None
    say(service, "add jam")
    assert agent.check(**strict).ok and session_of(service).state["cart"] == ["tea", "jam"]
