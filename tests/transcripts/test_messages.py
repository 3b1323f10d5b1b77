"""Lists of messages: faults, look-alikes, and SDK objects."""

import copy
from types import SimpleNamespace

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from langchain_core.load import dumpd, load
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from openai.types.chat import ChatCompletionMessage

from gitstate.errors import CorruptedSessionError, InvalidInputError
from gitstate.transcripts import check_history, repair_history, validate_session
from tests.transcripts.histories import HOSTS, LISTS, build, codes

ASK, MORE = ("user", "said-1", []), ("user", "said-9", [])
CALL, RESULT = ("assistant", "said-2", ["a"]), ("tool", "real output", ["a"])
REPLY = ("assistant", "said-3", [])

every_format = pytest.mark.parametrize("format", LISTS + HOSTS)


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


def use(id, **input):
    return {"type": "tool_use", "id": id, "name": "look", "input": input}


def result(id, content="output", **extra):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **extra}


SIGNED = {"type": "thinking", "thinking": "", "signature": "s"}


# Codex adds a missing output itself.
needs_results = pytest.mark.parametrize("format", [*LISTS, "claude-code", "pi"])


@needs_results
def test_a_lost_result_becomes_outcome_unknown(format):
    history = build(format, [ASK, CALL, MORE, REPLY])
    assert codes(check_history(history)) == ["missing-result"]
    assert str(repair_history(history).messages).count("outcome unknown") == 1


@needs_results
def test_a_pending_call_is_healthy_at_rest_but_not_ready(format):
    history = build(format, [ASK, CALL])
    report = check_history(history)
    assert (report.ok, report.pending) == (True, ("look" if format == "gemini" else "a",))
    assert codes(check_history(history, ready=True)) == ["missing-result"]
    assert check_history(repair_history(history, ready=True).messages, ready=True).ok


@pytest.mark.parametrize("format", sorted({*LISTS, "pi"} - {"openai-responses"}))
@pytest.mark.parametrize("turns", [[ASK, CALL, MORE, RESULT, REPLY], [ASK, RESULT, CALL, MORE]])
def test_a_result_out_of_place_is_one_fault_and_is_moved(format, turns):
    history = build(format, turns)
    assert codes(check_history(history)) == ["misplaced-result"]
    repaired = str(repair_history(history).messages)
    assert "outcome unknown" not in repaired
    assert repaired.index("said-2") < repaired.index("real output") < repaired.index("said-9")


@pytest.mark.parametrize("format", [*LISTS, "pi", "codex"])
def test_real_output_is_preferred_to_a_stub(format):
    history = build(format, [ASK, CALL, ("tool", "Cancelled", ["a"]), RESULT, REPLY])
    assert codes(check_history(history)) == ["duplicate-result"]
    repaired = str(repair_history(history).messages)
    assert "real output" in repaired and "Cancelled" not in repaired


@pytest.mark.parametrize("format", LISTS)
def test_reused_ids_pair_by_occurrence(format):
    second = ("assistant", "said-4", ["a"])
    history = build(format, [ASK, CALL, MORE, second, RESULT, REPLY])
    (finding,) = check_history(history).errors
    assert finding.code == "missing-result" and finding.index <= 3


def test_calls_that_share_an_id_are_renamed_with_their_results():
    history = [user(text("q")), assistant(use("a", n=1), use("a", n=2))]
    history.append(user(result("a", "one"), result("a", "two")))
    assert codes(check_history(history)) == ["duplicate-call-id"]
    assert repair_history(history).messages[1:] == [
        assistant(use("a", n=1), use("a_1", n=2)),
        user(result("a", "one"), result("a_1", "two")),
    ]


def test_a_copied_call_is_dropped():
    history = [user(text("q")), assistant(use("a"), use("a")), user(result("a"))]
    assert codes(check_history(history)) == ["duplicate-call-id"]
    assert repair_history(history).messages[1:] == [assistant(use("a")), user(result("a"))]


def test_renaming_avoids_collisions():
    ids = ["a.b", "a:b", "a_b", ""]
    history = [user(text("q")), assistant(*map(use, ids)), user(*(result(i, i) for i in ids))]
    calls, results = (m["content"] for m in repair_history(history).messages[1:])
    assert len({call["id"] for call in calls}) == 4
    assert [call["id"] for call in calls] == [each["tool_use_id"] for each in results]


def test_bad_input_is_wrapped_and_an_empty_error_is_filled():
    history = [assistant(use("a") | {"input": '{"pa'}), user(result("a", "", is_error=True))]
    assert codes(check_history(history)) == ["malformed-call", "empty-content"]
    call, answer = (m["content"][0] for m in repair_history(history).messages)
    assert call["input"] == {"malformed_input": '{"pa'} and answer["content"]


def test_half_a_pair_is_replaced_but_a_signed_block_goes():
    history = [user(text("\ud83c!")), assistant(SIGNED | {"thinking": "\ud83c"}, text("a"))]
    assert codes(check_history(history)) == ["invalid-unicode"] * 2
    assert repair_history(history).messages == [user(text("\ufffd!")), assistant(text("a"))]


def test_a_blank_between_signed_blocks_only_warns():
    report = check_history([user(text("q")), assistant(SIGNED, text(""), SIGNED, text("a"))])
    assert [(f.code, f.severity) for f in report.findings] == [("empty-content", "warning")]


def test_only_thinking_after_an_edit_is_stale():
    history = [user(text("q")), assistant(SIGNED, use("a")), user(text("next"))]
    assert not repair_history(history).invalidates_thinking
    history.append(assistant(SIGNED, text("later")))
    assert repair_history(history).invalidates_thinking
    repair = repair_history(history, drop_thinking=True)
    assert not repair.invalidates_thinking
    assert repair.messages[1::2] == [history[1], assistant(text("later"))]


def test_bedrock_opens_with_a_user_turn_and_groups_results():
    assert codes(check_history(build("bedrock", [REPLY, ASK]))) == ["bad-turn-order"]
    split = [ASK, ("assistant", "said-2", ["a", "b"]), RESULT, ("tool", "second", ["b"])]
    assert len(repair_history(build("bedrock", split)).messages) == 3
    assert check_history(build("anthropic", split)).ok


def test_gemini_reads_neighbouring_model_turns_as_one():
    turns = [ASK, REPLY, CALL, ("assistant", "said-4", ["b"]), ("tool", "output", ["a", "b"])]
    assert check_history(build("gemini", turns)).findings == ()


def test_a_continued_request_may_open_with_an_output():
    items = build("openai-responses", [RESULT])
    assert codes(check_history({"input": items})) == ["orphan-result"]
    assert check_history({"input": items, "previous_response_id": "resp_1"}).ok


def test_a_call_that_needs_a_screenshot_goes_with_its_reasoning():
    ask = {"role": "user", "content": "q"}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "computer_call", "call_id": "a", "action": {}}
    assert repair_history([ask, reasoning, call, ask]).messages == [ask, ask]


@pytest.mark.parametrize(
    "history",
    [
        [],
        [{"role": "assistant", "content": "Hi"}, {"role": "assistant", "content": ""}],
        [{"role": "system", "content": "Be brief"}, user(text("Hi")), {"role": "narrator"}],
        [user(text("Hi")), assistant()],
        [user(text("Hi")), {"role": "developer", "type": "additional_tools", "tools": []}],
        [("system", "Be brief"), ("human", "Hi"), "and a bare string"],
    ],
)
def test_plain_conversations_raise_no_alarm(history):
    assert check_history(history).findings == ()
    assert repair_history(history).messages == history


@pytest.mark.parametrize(
    "value",
    [
        None,
        7,
        "text",
        {},
        [1, 2],
        ["a"],
        [{}],
        [{"role": "admin", "name": "x"}],
        {"input": [1]},
        [assistant({"type": "tool-call", "toolCallId": "a"})],
        [{"type": "tool", "name": "saw"}],
        [{"type": "text", "label": "Your name"}],
    ],
)
def test_what_is_no_conversation_is_never_ok(value):
    report = check_history(value)
    assert (report.ok, report.recognised, report.format) == (False, False, None)
    with pytest.raises(CorruptedSessionError, match="not recognised"):
        repair_history(value)


def test_a_named_format_settles_doubt_but_does_not_misread():
    history = [{"role": "user", "content": ""}, {"role": "user", "content": "q"}]
    assert codes(check_history(history, format="anthropic")) == ["empty-content"]
    assert not check_history(build("openai-chat", [ASK, CALL]), format="anthropic").recognised
    with pytest.raises(InvalidInputError, match="openai-chat"):
        check_history([], format="openai")


@pytest.mark.parametrize("block", [dict, SimpleNamespace])
def test_validate_session_takes_a_flat_list_of_blocks(block):
    call, words = block(type="tool_use", id="a"), block(type="text")
    assert validate_session([call, words, block(type="tool_result", tool_use_id="a")]) is True
    with pytest.raises(CorruptedSessionError, match="toolu_lost") as caught:
        validate_session([call, block(type="tool_result", tool_use_id="toolu_lost")])
    assert [(f.code, f.index, f.ids) for f in caught.value.findings] == [
        ("orphan-result", 1, ("toolu_lost",))
    ]


def test_an_id_cannot_drive_the_terminal():
    (finding,) = check_history([user(result("\x1b[2J\n"))]).findings
    assert str(finding).isprintable()


def test_sdk_objects_keep_their_identity_or_their_class():
    words = TextBlock(type="text", text="a")
    call = ToolUseBlock(type="tool_use", id="a.b", name="look", input={})
    history = [user(text("q")), assistant(words, call), user(result("a.b"))]
    repaired = repair_history(history).messages
    assert repaired[0] is history[0] and repaired[1]["content"][0] is words
    assert repaired[1]["content"][1] == call.model_copy(update={"id": "a_b"})
    assert call.id == "a.b"

    reply = ChatCompletionMessage(role="assistant", content="a", tool_calls=[])
    (mended,) = repair_history([reply]).messages
    assert mended.model_dump(exclude_unset=True) == {"role": "assistant", "content": "a"}
    assert "tool_calls" in reply.model_fields_set


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dump", "restore"),
    [
        (list, list),
        (messages_to_dict, messages_from_dict),
        (lambda messages: [m.model_dump() for m in messages], convert_to_messages),
        (dumpd, load),
    ],
)
def test_every_langchain_form_repairs_to_what_langchain_loads(dump, restore):
    calls = [{"name": "look", "args": {"n": n}, "id": "a"} for n in (1, 2)]
    reply = AIMessage([use("a", n=1), use("a", n=2)], tool_calls=calls)
    history = dump(
        [HumanMessage("q"), reply, ToolMessage("one", tool_call_id="a"), HumanMessage("z")]
    )
    before = copy.deepcopy(history)
    repair = repair_history(history)
    assert history == before and repair.messages[0] is history[0]
    assert {type(message) for message in repair.messages} <= {type(each) for each in history}
    _, reply, first, second, _ = restore(repair.messages)
    assert [c["id"] for c in reply.tool_calls] == [b["id"] for b in reply.content] == ["a", "a_1"]
    assert (first.content, second.tool_call_id, second.status) == ("one", "a_1", "error")
