"""Real agents through `GitConversationStore.run`, and the commands on what they saved."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("pydantic_ai", minversion="2.82", exc_type=ImportError)

from pydantic_ai import Agent, BinaryContent, UserError
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.test import TestModel

from tests.integrations.keys import (
    ATTACHMENT,
    assert_purge_leaves_no_part,
    assert_purge_reaches_attachment,
    with_long_errors,
)
from tests.integrations.pydantic_ai import shop as program
from tests.integrations.pydantic_ai.shop import shop
from tests.support import invoke


def run(conversations, agent, prompt=None, **options):
    return asyncio.run(conversations.run(agent, prompt, conversation_id="c", **options))


def load(conversations):
    return asyncio.run(conversations.load("c"))


def steps(store):
    return [checkpoint.step for checkpoint in store.agent("c").log()][::-1]


def as_json(messages):
    return ModelMessagesTypeAdapter.dump_python(messages, mode="json")


def failing_at(fatal, calls):
    def note(what):
        calls.append(what)
        if what == fatal and calls.count(what) == 1:
            raise TimeoutError("no answer")

    return note


def test_a_killed_run_resumes_and_goes_on_from_a_restore(conversations, store, address):
    killed = subprocess.run([sys.executable, program.__file__, address, "look ship", "ship"])
    assert killed.returncode != 0
    assert Path("calls").read_text().split() == ["model-0", "look", "model-1", "ship"]
    assert steps(store) == ["user", "tool:look", "tool-result", "tool:ship"]

    calls = []
    result = run(conversations, shop(calls.append), "look ship")
    assert (result.output, calls) == ("Done.", ["ship", "model-2"])
    assert steps(store)[4:] == ["tool-result", "assistant"]
    finished = load(conversations)
    assert (finished.usage.requests, finished.usage.tool_calls) == (3, 2)

    assert invoke("--dir", address, "restore", "c", "tool-result").exit_code == 0
    with pytest.raises(ConversationConflict):
        asyncio.run(conversations.save(finished))
    run(conversations, shop(calls.append))
    assert calls[2:] == ["model-2"]
    run(conversations, shop(), "look ship")  # The last run finished, so this is a new turn.
    assert len(load(conversations).messages) == 12
    assert store.agent("c").check(ready=True).ok and store.agent("c").verify().ok


def test_a_new_prompt_closes_the_calls_of_an_unfinished_run(conversations, store):
    calls = []
    run(conversations, shop(), "ship")
    store.agent("c").restore("tool:ship")
    run(conversations, shop(calls.append), "look")
    assert calls == ["model-0", "look", "model-1"]
    parts = [part for message in load(conversations).messages for part in message.parts]
    assert [part.outcome for part in parts if part.part_kind == "tool-return"] == [
        "interrupted",
        "success",
    ]
    assert store.agent("c").check(ready=True).ok


def test_a_failed_run_keeps_its_finished_calls_and_its_error(conversations, store):
    calls = []
    with pytest.raises(ConnectionError):
        run(conversations, shop(calls.append), "ship+bill")
    asyncio.run(conversations.update("c", title="Order 7"))
    assert [(i.name, i.reason) for i in store.find(status="error")] == [
        ("c", "ConnectionError: the bank is down")
    ]
    assert run(conversations, shop(calls.append), "ship+bill").output == "Done."
    assert calls == ["model-0", "ship", "model-1"]
    assert store.agent("c").check(ready=True).ok and not list(store.find(status="error"))


def test_a_purge_reaches_an_attachment(conversations, store):
    run(
        conversations,
        Agent(TestModel()),
        ["hi", BinaryContent(ATTACHMENT, media_type="text/plain")],
    )
    assert "hi" in invoke("--dir", store.address, "show", "c", "--chat").stdout
    assert_purge_reaches_attachment(
        store.agent("c"), lambda: load(conversations).messages[0].parts[0].content[1].data
    )


def test_a_tools_binary_result_is_shown_by_its_size(conversations, store):
    def scan():
        return {"pages": [BinaryContent(bytes(range(256)) * 100, media_type="application/pdf")]}

    run(conversations, Agent(TestModel(custom_output_text="Done."), tools=[scan]), "scan it")
    for command in (("show", "c", "--chat"), ("diff", "c", "@2", "@3")):
        shown = invoke("--dir", store.address, *command).stdout
        assert "25,600 bytes" in shown and len(shown) < 2000


@with_long_errors
def test_a_long_error_is_not_cut_through_a_key(conversations, store, text):
    def fail(what):
        raise OSError(text)

    with pytest.raises(OSError):
        run(conversations, shop(fail), "look")
    assert_purge_leaves_no_part(store.agent("c"))


def test_a_cancelled_run_is_saved(conversations, store):
    async def main():
        async def hang(ctx, *, call, tool_def, args):
            task.cancel()
            await asyncio.Event().wait()

        agent = shop(capabilities=[Hooks(before_tool_execute=hang)])
        task = asyncio.create_task(conversations.run(agent, "look", conversation_id="c"))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert store.agent("c").head.meta["error"] == "CancelledError"
    assert run(conversations, shop(), "look").output == "Done."


def test_an_approval_outlives_a_refusal_and_is_used_once(conversations, store):
    calls = []
    agent = shop(failing_at("model-1", calls))
    asked = run(conversations, agent, "look+refund").output
    assert [info.reason for info in store.find(status="waiting")] == ["approval of refund"]
    for wrong in ({"prompt": "ship"}, {"deferred_tool_results": type(asked.build_results())()}):
        with pytest.raises(UserError):
            run(conversations, agent, **wrong)
    assert load(conversations).deferred_tool_requests == asked

    approval = asked.build_results(approve_all=True)
    with pytest.raises(TimeoutError):
        run(conversations, agent, deferred_tool_results=approval)
    assert run(conversations, agent, deferred_tool_results=approval).output == "Done."
    assert calls == ["model-0", "look", "refund", "model-1", "model-1"]
    assert load(conversations).deferred_tool_requests is None


def test_an_approved_tool_that_fails_leaves_its_trace(conversations, store):
    def note(what):
        if what == "refund":
            while_running.append((steps(store)[-1], [info.status for info in store.find()]))
            raise TimeoutError

    while_running = []
    approval = run(conversations, shop(), "refund").output.build_results(approve_all=True)
    with pytest.raises(TimeoutError):
        run(conversations, shop(note), deferred_tool_results=approval)
    assert while_running == [("answered", ["ok"])]
    assert [info.reason for info in store.find(status="error")] == ["TimeoutError"]
    failed = store.agent("c").head
    for number in (failed.number, failed.number - 1):  # The second is what a kill leaves.
        for options in ({"prompt": "look"}, {"deferred_tool_results": approval}):
            store.agent("c").restore(number)
            assert run(conversations, shop(), **options).output == "Done."
            assert store.agent("c").check(ready=True).ok


def test_an_approver_sees_what_an_edit_made_of_the_call(conversations, store):
    def waiting_after(*edit):
        invoke("--dir", store.address, "edit", "c", *edit)
        return load(conversations).deferred_tool_requests

    asked = run(conversations, shop(), "look+refund").output
    assert waiting_after("messages[0].parts[0].content", "refund it") == asked
    copy = "record.deferred_tool_requests.approvals[0].args.order"
    assert waiting_after(copy, "1").approvals == asked.approvals
    edited = waiting_after("messages[1].parts[1].args.order", "8")
    assert [call.args for call in edited.approvals] == [{"order": 8}] and not edited.validated_args
    store.agent("c").restore("HEAD~3")
    assert not waiting_after("messages[1].parts[1].args", "--remove").validated_args
    assert waiting_after("messages[1].parts[1]", "--remove") is None


def test_a_label_ends_when_its_key_leaves_the_metadata(conversations, store):
    run(conversations, shop(), "look")
    for metadata in ({"trial": True}, {"plan": "pro"}):
        asyncio.run(conversations.update("c", metadata=metadata))
    assert not list(store.find(where={"trial": True}))
    assert list(store.find(where={"plan": "pro"}))


def rewriting(ctx, request_context):
    for message in ctx.messages:
        message.metadata = {"seen": ctx.run_step}
    return request_context


async def listening(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize(
    "options",
    [
        {"output_type": list[int]},
        {"event_stream_handler": listening},
        {"capabilities": [ProcessHistory(lambda messages: messages[-2:])]},
        {"capabilities": [ProcessHistory(lambda messages: list(map(replace, messages)))]},
        {"capabilities": [Hooks(before_model_request=rewriting)]},
    ],
    ids=["output-tool", "streamed", "trimmed", "copied", "changed-in-place"],
)
def test_steps_store_what_one_save_of_the_result_would(conversations, options):
    expected = []
    for prompt in ("One", "Two"):
        agent = Agent(TestModel(), system_prompt="Be brief.", tools=[lambda: (1, 2)])
        result = run(conversations, agent, prompt, **options)
        expected += as_json(result.conversation.messages[len(expected) :])
        assert as_json(load(conversations).messages) == expected
    assert len(expected) >= 6
    assert asyncio.run(conversations.read_record("c")).branches == []
    # The result carries the stored revision, so a plain run and save go on from it.
    later = agent.run_sync("Three", conversation=result.conversation)
    assert len(asyncio.run(conversations.save(later))) == len(later.new_messages())


def test_a_run_stops_at_anothers_save_but_not_at_a_new_title(conversations, store):
    def meanwhile(change):
        async def hook(ctx, *, call, tool_def, args):
            await change()
            return args

        return shop(capabilities=[Hooks(before_tool_execute=hook)])

    run(conversations, meanwhile(lambda: conversations.update("c", title="Stock")), "look")
    assert asyncio.run(conversations.read_record("c")).title == "Stock"
    other = meanwhile(lambda: conversations.run(shop(), "ship", conversation_id="c"))
    with pytest.raises(ConversationConflict):
        run(conversations, other, "look")
    assert steps(store)[-3:] == ["tool:ship", "tool-result", "assistant"]


def test_another_scope_never_reaches_the_model(conversations):
    calls = []
    run(conversations, shop(), "look", scope="team-1")
    with pytest.raises(ConversationConflict):
        run(conversations, shop(calls.append), "look", scope="team-2")
    assert calls == []


def test_the_commands_read_a_conversation(conversations, store, address):
    def printed(*arguments):
        return invoke("--dir", address, *arguments).stdout

    run(conversations, shop(), "look typo ship", scope="team-1")
    asyncio.run(conversations.update("c", metadata={"plan": "pro", "error": "no status"}))
    assert printed("agents", "--where", "plan=pro", "--where", "model=script").split()[:1] == ["c"]
    assert "framework=pydantic-ai input_tokens=" in printed("agents", "--labels")
    assert printed("agents", "--status", "error", "--json").strip() == "[]"
    with pytest.raises(ConnectionError):
        run(conversations, shop(), "bill")

    log = printed("log", "c")
    assert 'messages +1: {"stock": 7}' in log
    assert "look(order=7)" in log and "error: ConnectionError: the bank is down" in log
    spent = [checkpoint.meta.get("input_tokens", 0) for checkpoint in store.agent("c").log()]
    assert (max(spent), sum(spent)) == (10, load(conversations).usage.input_tokens)
    diff = printed("diff", "c", "@1", "@2")
    assert "1 change" in diff and '"look"' in diff and "null" not in diff
    assert "healthy (pydantic-ai" in printed("check", "c")
    found = json.loads(printed("bisect", "c", "--contains", "no such order", "--json"))
    assert found["first_bad"]["number"] == 5
