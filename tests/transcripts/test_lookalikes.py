"""Shapes that a repair must not take for damage, and damage that must cost no text."""

import json

import pytest

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import check_bytes, check_history, repair_bytes, repair_history
from tests.transcripts.histories import HOSTS, LISTS, TIME, build, codes, lines, script
from tests.transcripts.test_messages import assistant, result, text, use, user

ASK, REPLY = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}


@pytest.mark.parametrize(
    "body",
    [
        {"text": "words"},
        {"message": {"content": [text("words")]}},
        {"parts": [text("words")]},
    ],
    ids=lambda body: next(iter(body)),
)
def test_another_dialect_is_not_a_list_of_empty_messages(body):
    history = [{"role": role, **body} for role in ("user", "assistant")]
    assert codes(check_history(history)) == ["unrecognised"]
    with pytest.raises(CorruptedSessionError):
        repair_history(history)


@pytest.mark.parametrize(
    ("format", "odd"),
    [
        ("openai-chat", {"role": "user", "contnet": "words"}),
        ("openai-chat", {"role": "function", "name": "look", "content": None}),
        ("anthropic", {"role": "user", "text": "words"}),
        ("anthropic", user({"type": "text", "content": "words"})),
        ("anthropic", user({"type": "text", "text": {"value": "words"}})),
        ("bedrock", {"role": "user", "content": {"text": "words"}}),
        ("gemini", "words"),
    ],
)
def test_words_in_an_unusual_place_are_kept(format, odd):
    history = [*build(format, script(0)), odd, *build(format, [("assistant", "said-last", [])])]
    assert check_history(history).format == format
    assert repair_history(history).messages == history


def test_a_reply_of_reasoning_alone_keeps_it():
    reply = {"role": "assistant", "content": None, "reasoning_content": "words"}
    mended = repair_history([ASK, reply, ASK]).messages[1]
    assert mended["reasoning_content"] == "words"
    assert mended["content"].startswith("[gitstate]")


def test_flat_calls_and_logged_tool_output_are_healthy():
    flat = REPLY | {"tool_calls": [{"name": "look", "args": {}, "id": "a"}]}
    output = {"role": "tool", "content": "42"}
    assert check_history([ASK, flat, output | {"tool_call_id": "a"}]).findings == ()
    report = check_history([ASK, REPLY, output, REPLY])
    assert [(f.code, f.severity) for f in report.findings] == [("orphan-result", "warning")]


def test_a_server_call_is_answered_on_the_models_side_only():
    call = use("s") | {"type": "server_tool_use"}
    assert check_history([ASK, assistant(call, result("s"), text("a")), ASK]).ok
    broken = [ASK, assistant(text("a"), call), user(result("s"), text("q")), REPLY]
    assert "orphan-result" in codes(check_history(broken))
    assert repair_history(broken).messages == [ASK, assistant(text("a")), user(text("q")), REPLY]


def test_a_running_result_may_not_have_is_error():
    running = result("a") | {"status": "running"}
    start = [ASK, assistant(use("a"))]
    mended = repair_history([*start, user(running | {"is_error": False})])
    assert mended.messages == [*start, user(running)]


def test_unsettled_shapes_are_warnings():
    mixed = build("gemini", [("user", "q", []), ("assistant", "a", ["a"]), ("tool", "r", ["a"])])
    mixed[-1]["parts"].append({"text": "more"})
    nameless = [ASK, {"type": "function_call_output", "output": "r"}]
    for history in (mixed, nameless):
        assert [finding.severity for finding in check_history(history).findings] == ["warning"]


def test_googles_objects_stay_googles():
    types = pytest.importorskip("google.genai.types")
    call = types.Part(function_call=types.FunctionCall(name="look"), thought_signature=b"\xff")
    answer = types.Part.from_function_response(name="look", response={})
    history = ["q", types.ModelContent([call, call]), types.UserContent([answer])]
    assert codes(check_history(history)) == ["missing-result"]
    mended = repair_history(history).messages
    assert mended[:2] == history[:2]
    assert [type(part) for part in mended[2].parts] == [types.Part] * 2
    assert "outcome unknown" in mended[2].parts[1].function_response.response["error"]
    assert codes(check_history([*history[:2], answer, answer, "q"])) == ["unrecognised"]


@pytest.mark.parametrize("format", HOSTS)
def test_a_session_whose_messages_all_have_unknown_types_is_not_healthy(format):
    records = build(format, script(0))
    misspelt = [
        records[0] | {"type": "summary", "leafUuid": "x"} if format == "claude-code" else records[0]
    ]
    misspelt += [record | {"type": record["type"] + "z"} for record in records[1:8]]
    assert codes(check_bytes(lines(misspelt))) == ["unrecognised"]


@pytest.mark.parametrize("format", LISTS + HOSTS)
@pytest.mark.parametrize(
    "slip",
    [
        lambda line: line[:-2] + b",}\n",
        lambda line: line.replace(b"\\n", b"\n"),
        lambda line: line.replace(b"\\t", b"\t"),
    ],
    ids=["comma", "newline", "tab"],
)
@pytest.mark.parametrize("after", [[], [("assistant", "said-last", [])]], ids=["last", "inside"])
def test_a_whole_record_with_a_slip_in_it_is_corrected(format, slip, after):
    turns = [*script(0), ("user", 'keep ",}" [1,]\n\n\tand {this}\nends', []), *after]
    stored = lines(build(format, turns)).splitlines(keepends=True)
    at = next(n for n, line in enumerate(stored) if b"keep" in line)
    damaged = b"".join([*stored[:at], slip(stored[at]), *stored[at + 1 :]])
    assert [(f.code, f.line) for f in check_bytes(damaged).errors] == [("corrupt-line", at + 1)]
    assert repair_bytes(damaged).data == b"".join(stored)


def test_a_json_list_with_a_stray_comma_is_corrected():
    data = json.dumps([ASK, REPLY | {"content": "[1,]"}], indent=2).encode()
    for damaged in (data[:-2] + b",\n]", data.replace(b'"q"', b'"q",')):
        assert codes(check_bytes(damaged)) == ["corrupt-line"]
        assert repair_bytes(damaged).data == data


def test_a_fenced_list_is_named_as_one():
    (finding,) = check_bytes(b"```json\n%s\n```\n" % json.dumps([ASK]).encode()).findings
    assert finding.code == "unrecognised"
    assert "code fence" in finding.message


def test_a_torn_call_at_the_start_of_a_turn_is_one_fault():
    turns = [("user", "q", []), ("assistant", "a", ["a", "b"]), ("tool", "r", ["a", "b"])]
    header, ask, _, _, *rest = lines(build("codex", turns)).splitlines(keepends=True)
    damaged = b"".join([header, ask, rest[0][:30] + b"\n", *rest[1:]])
    assert codes(check_bytes(damaged)) == ["corrupt-line"]


@pytest.mark.parametrize("lost", [1, 3])
def test_losing_the_first_entry_that_pi_kept_does_not_lose_the_rest(lost):
    records = build("pi", [(("user", "assistant")[n % 2], f"said-{n}", []) for n in range(6)])
    links = {"id": "c", "parentId": "e6", "timestamp": TIME}
    records.append({"type": "compaction", **links, "summary": "s", "firstKeptEntryId": f"e{lost}"})
    before = check_history(records).message_count
    del records[lost]
    assert codes(check_history(records)) == ["broken-parent"]
    repaired = repair_history(records).messages
    assert repaired[-1]["firstKeptEntryId"] == f"e{lost + 1}"
    assert check_history(repaired).message_count == before - 1


@pytest.mark.parametrize("start", [-1, -3])
def test_a_loop_through_the_newest_row_is_not_an_abandoned_branch(start):
    rows = build("claude-code", [("user", f"said-{n}", []) for n in range(6)])
    looped = list(rows)
    looped[start] = rows[start] | {"parentUuid": rows[-1]["uuid"]}
    assert codes(check_history(looped)) == ["parent-cycle"]
    assert repair_history(looped).messages == rows
