"""Pydantic AI's own objects and JSON, with the library as the judge of a repair."""

import asyncio
import dataclasses
import pkgutil

import pytest

from gitstate import Store
from gitstate.transcripts import check_bytes, check_history, repair_bytes, repair_history, step_name
from gitstate.transcripts.display import show_record
from tests.transcripts.histories import codes
from tests.transcripts.stuck import CLAUDE, png
from tests.transcripts.test_dialects import harms

ai = pytest.importorskip("pydantic_ai")
JSON = ai.ModelMessagesTypeAdapter


def run(history=None):
    """The messages after a scripted run in which one tool asks for a retry."""
    from pydantic_ai.models.test import TestModel

    agent = ai.Agent(TestModel(), system_prompt="Be brief.")

    @agent.tool
    def count(context: ai.RunContext) -> int:
        if not context.retry:
            raise ai.ModelRetry("Once more")
        return 4

    @agent.tool_plain
    def look() -> str:
        return "trays"

    return asyncio.run(agent.run("Count the trays.", message_history=history)).all_messages()


@pytest.fixture(scope="module")
def healthy():
    return run()


@pytest.fixture(params=["whole request", "one part"])
def broken(request, healthy):
    rest = [dataclasses.replace(healthy[2], parts=healthy[2].parts[:1]), *healthy[3:]]
    return [*healthy[:2], *(rest if request.param == "one part" else healthy[3:])]


def needs_no_repair(messages):
    """Whether the library's own repair would add or remove no part."""
    mended = ai.messages.repair_messages(messages)
    return sum(len(m.parts) for m in mended) == sum(len(m.parts) for m in messages)


def test_a_real_run_is_healthy_and_shown(healthy):
    for report in (check_history(healthy), check_bytes(JSON.dump_json(healthy))):
        assert (report.format, report.findings) == ("pydantic-ai", ())
    results = [(p["name"], p["text"], p["failed"]) for p in show_record(healthy[2])["parts"]]
    assert results == [("count", "Once more", True), ("look", "trays", False)]


def test_no_dialect_of_a_real_run_loses_anything(healthy):
    assert list(harms(JSON.dump_python(healthy, mode="json"))) == []


def test_a_retry_that_names_no_tool_is_no_result(healthy):
    part = {"part_kind": "retry-prompt", "content": "No", "tool_name": None, "tool_call_id": "x"}
    retry = {"kind": "request", "parts": [part]}
    assert check_history([*healthy, retry]).findings == ()


def test_an_object_whose_property_raises_is_still_read():
    image = ai.ImageUrl("https://example.com/no-extension")
    request = ai.ModelRequest([ai.UserPromptPart(["See", image])])
    assert step_name([request]) == "user"


def test_objects_and_json_are_repaired_alike(broken):
    assert set(codes(check_history(broken))) == {"missing-result"}
    mended = repair_history(broken).messages
    assert not needs_no_repair(broken) and needs_no_repair(mended)
    assert JSON.validate_json(repair_bytes(JSON.dump_json(broken)).data) == mended


def test_ready_lets_the_library_take_a_new_prompt(healthy):
    with pytest.raises(ai.UserError, match="unprocessed tool calls"):
        run(healthy[:2])
    assert check_history(healthy[:2]).ok
    assert len(run(repair_history(healthy[:2], ready=True).messages)) > 3


def test_a_stored_repair_keeps_every_class(broken, tmp_path):
    agent = Store(tmp_path).agent("a")
    agent.save("crashed", {"messages": broken})
    agent.repair()

    def rebuilt(record):
        return record.build(pkgutil.resolve_name(record.name))

    assert agent.get("messages", unknown=rebuilt) == repair_history(broken).messages
    assert JSON.validate_python(agent.get("messages")) == repair_history(broken).messages
    assert agent.head.number == 2 and agent.check().ok


@pytest.mark.parametrize("form", ["objects", "json", "stored"])
def test_images_are_mended_in_prompts_and_results(healthy, form, tmp_path):
    def history(bad, label):
        small = ai.BinaryContent(png(9, 9), media_type=label)
        prompt = ai.UserPromptPart(["q", bad, small], timestamp=healthy[1].timestamp)
        result = dataclasses.replace(healthy[2].parts[1], content=bad)
        results = dataclasses.replace(healthy[2], parts=[healthy[2].parts[0], result, prompt])
        return [healthy[0], dataclasses.replace(healthy[1], model_name=CLAUDE), results]

    broken = history(ai.BinaryContent(png(8001, 1), media_type="image/png"), "image/gif")
    if form == "objects":
        repaired = repair_history(broken).messages
    elif form == "json":
        repaired = JSON.validate_json(repair_bytes(JSON.dump_json(broken)).data)
    else:
        agent = Store(tmp_path).agent("a")
        agent.save("run", {"messages": broken})
        agent.repair()
        repaired = agent.get("messages", unknown=lambda r: r.build(pkgutil.resolve_name(r.name)))
    note = "[gitstate] An image was removed here, as it is 8001x1 px, over the limit of 8000."
    assert JSON.dump_json(repaired) == JSON.dump_json(history(note, "image/png"))
    assert isinstance(repaired[-1].parts[-1].content[-1], ai.BinaryContent)
