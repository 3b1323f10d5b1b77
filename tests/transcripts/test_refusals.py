"""Stored errors, overflow, and the rules that only some providers have."""

import json
import re

import pytest
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import check_history, repair_history
from tests.support import DATA, needs_data
from tests.transcripts.histories import HOSTS, LISTS, TIME, build, codes, row, script
from tests.transcripts.stuck import CLAUDE, session, with_blocks
from tests.transcripts.test_dialects import changed
from tests.transcripts.test_messages import assistant, result, text, use, user

ASKED = [*script(0), ("user", "said-last", [])]
TOOL_TURN = [("user", "q", []), ("assistant", "said-1", ["a"]), ("tool", "out", ["a"])]


def with_value(records, key, value):
    return changed(records, (None, key), lambda key, _: (key, value))


@pytest.mark.parametrize("format", HOSTS)
@pytest.mark.parametrize(
    "error",
    [
        "Prompt is too long",
        "PDF too large. Please double press esc to edit your message and try again.",
        "Image was too large. Double press esc to go back and try again with a smaller image.",
        'API Error: 413 {"error":{"type":"request_too_large"}}',
        "Request too large (max 20MB). Double press esc to go back.",
        "API Error: 400 due to tool use concurrency issues. Run /rewind to recover.",
        "Item 'rs_1' of type 'reasoning' was provided without its required following item.",
        "Your input exceeds the context window of this model.",
        "Codex ran out of room in the model's context window. Start a new thread.",
        "This model's maximum context length is 128000 tokens.",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)",
        "ValidationException: Input is too long for requested model.",
        "No tool output found for function call call_1.",
        "400 Something that nobody has seen before is wrong with it",
    ],
)
def test_a_session_that_ends_on_a_refusal_is_not_healthy(format, error):
    records = session(build(format, ASKED), error, format)
    report = check_history(records)
    assert (report.ok, report.refused_at) == (False, len(records) - 1)
    with pytest.raises(CorruptedSessionError, match="before the refusal"):
        repair_history(records)


@pytest.mark.parametrize("format", HOSTS)
@pytest.mark.parametrize(
    "error",
    [
        "429 Request too large for gpt-4o on tokens per min (TPM)",
        "API Error: 529 overloaded",
        "API Error: 500 Internal server error",
        "401 invalid_request_error: Incorrect API key provided",
        "403 The request signature we calculated does not match",
        "400 invalid_request_error: Your credit balance is too low",
        "400 invalid_request_error: Third-party apps now draw from your extra usage",
        "400 tools.3.custom.input_schema: JSON schema is invalid",
        "400 Invalid 'tools[0].function.name': string does not match pattern",
        "400 `clear_thinking_20251015` strategy requires `thinking` to be enabled",
        "400 A maximum of 4 blocks with cache_control may be provided. Found 5.",
        "400 The 'gpt-9' model is not supported",
        "400 `max_tokens` must be greater than `thinking.budget_tokens`",
        "stream disconnected before completion",
        "Request was aborted.",
    ],
)
def test_an_error_about_something_else_is_no_fault(format, error):
    assert check_history(session(build(format, ASKED), error, format)).findings == ()


def test_a_refusal_is_over_after_an_answer_or_a_compaction():
    codex = session(build("codex", ASKED), "Prompt is too long", "codex")
    answer = build("codex", [("assistant", "said-later", [])])[1:]
    assert check_history(codex + answer).ok
    assert check_history([*codex, {"type": "compacted", "payload": {"message": "s"}}]).ok
    pi = session(build("pi", ASKED), "Prompt is too long", "pi")
    links = {"id": "c", "parentId": "x", "timestamp": TIME, "firstKeptEntryId": pi[-2]["id"]}
    assert check_history([*pi, {"type": "compaction", **links}]).ok


def test_codex_is_mended_where_it_did_not_heal_a_call_itself():
    records = build("codex", [TOOL_TURN[0], ("assistant", "a", ["call_1"]), ASKED[-1]])
    stuck = session(records, "No tool output found for function call call_1.", "codex")
    assert "outcome unknown" in str(repair_history(stuck).messages)


def test_pi_loses_the_item_ids_that_depend_on_dropped_reasoning():
    records = build("pi", [TOOL_TURN[0], *((r, t, ["c|fc_1"]) for r, t, _ in TOOL_TURN[1:])])
    reply = records[2]["message"]
    reply["content"].insert(0, {"type": "thinking", "thinking": "", "thinkingSignature": "{}"})
    reply["api"] = "openai-responses"
    stuck = session(records, "400 The encrypted content could not be verified.", "pi")
    assert not re.search("fc_1|thinking", str(repair_history(stuck, drop_thinking=True).messages))


def test_mending_another_fault_does_not_hide_a_refusal():
    rows = session(build("claude-code", [*TOOL_TURN[:2], ASKED[-1]]), "Prompt is too long")
    assert codes(check_history(rows)) == ["missing-result", "context-overflow"]
    with pytest.raises(CorruptedSessionError):
        repair_history(rows)


@pytest.mark.parametrize("format", LISTS + HOSTS)
def test_shortening_keeps_the_head_and_tail_of_the_largest_results(format):
    def turn(id, size):
        return [("assistant", f"said-{id}", [id]), ("tool", f"head{id}{'x' * size}tail{id}", [id])]

    records = build(format, [TOOL_TURN[0], *turn("a", 10_000), *turn("b", 200_000)])
    if format in HOSTS:
        records = session(records, "prompt is too long: 210000 tokens > 200000 maximum", format)
        assert check_history(records).repair_needs == ("shorten",)
    repair = repair_history(records, shorten=True)
    kept = str(repair.messages)
    assert f"heada{'x' * 10_000}taila" in kept
    assert re.search(
        r"headbx{1995}\\n\[gitstate\] 196,010 characters [^x]+x[^x]+x{1995}tailb", kept
    )
    assert 195_000 < repair.changes[0].removed_bytes < 196_010
    assert repair_history(repair.messages, shorten=True).changes == ()


def test_shortening_cuts_long_lists_and_never_encoded_data():
    rows = [{"tray": n} for n in range(9000)]
    history = with_value(build("gemini", TOOL_TURN), "out", rows)
    short = repair_history(history, shorten=True).messages[-1]["parts"][0]["functionResponse"]
    assert short["response"]["out"][:20] + short["response"]["out"][21:] == rows[:20] + rows[-20:]
    document = {"type": "document", "source": {"type": "text", "data": "x" * 90_000}}
    history = [user(text("q")), assistant(use("a")), user(result("a") | {"content": [document]})]
    assert repair_history(history, shorten=True).changes == ()


@pytest.mark.parametrize("format", LISTS + HOSTS)
def test_the_options_leave_an_answered_history_alone(format):
    records = build(format, script(0, padding="x" * 50_000))
    assert repair_history(records, shorten=True, drop_thinking=True).changes == ()


def test_codex_may_not_have_stored_the_refusal_of_its_reasoning():
    repair = repair_history(build("codex", ASKED), drop_thinking=True)
    assert not re.search("reasoning|'msg_", str(repair.messages))
    assert repair_history(build("openai-responses", ASKED), drop_thinking=True).changes == ()


@pytest.mark.parametrize("format", [f for f in LISTS + HOSTS if f != "gemini"])
def test_a_tool_name_that_is_too_long(format):
    records = build(format, TOOL_TURN)
    for name, found in (("n" * 64, []), ("n" * 201, ["invalid-tool-name"])):
        assert codes(check_history(with_value(records, "name", name), model=CLAUDE)) == found
    repair = repair_history(with_value(records, "name", "n" * 201), model=CLAUDE)
    assert repair.messages == with_value(records, "name", "unknown_tool")


def test_bedrocks_names_and_results():
    records = build("bedrock", TOOL_TURN)
    repair = repair_history(with_value(records, "name", "files.read all"))
    assert repair.messages == with_value(records, "name", "files_read_all")
    assert "status" not in str(repair_history(records[:2], ready=True).messages)


def test_langchains_copies_of_a_call_are_renamed_too():
    reply = {
        "type": "ai",
        "content": [use("a")],
        "tool_calls": [{"name": "", "args": {}, "id": "a"}],
    }
    history = with_value([{"type": "human", "content": "q"}, reply], "name", "n" * 201)
    assert repair_history(history, model=CLAUDE).messages == with_value(
        history, "name", "unknown_tool"
    )


def test_a_foreign_server_call_becomes_text():
    call = use("call_1") | {"type": "server_tool_use"}
    history = [
        user(text("q")),
        assistant(call, result("call_1") | {"content": "seen"}),
        user(text("q")),
    ]
    assert check_history(history).ok
    blocks = repair_history(history, model=CLAUDE).messages[1]["content"]
    assert [block["type"] for block in blocks] == ["text"] * 2
    assert blocks[1]["text"].endswith("seen")


def test_an_added_result_echoes_the_toolset():
    history = [user(text("q")), assistant(use("a") | {"toolset_name": "browser"})]
    assert (
        repair_history(history, ready=True).messages[-1]["content"][0]["toolset_name"] == "browser"
    )


@pytest.mark.parametrize("format", ["anthropic", "bedrock", "gemini"])
def test_a_call_in_a_user_message_becomes_text_with_its_result(format):
    history = build(format, [*TOOL_TURN, ("assistant", "said-3", [])])
    history[1]["role"] = "user"
    assert codes(check_history(history)) == ["misplaced-call"]
    kept = str(repair_history(history).messages)
    assert (kept.count("[gitstate] A tool"), "look" in kept, "out" in kept) == (2, True, True)


def test_a_call_in_a_users_row_of_claude_code():
    rows = [row("a", None, user(text("q"), use("a"))), row("b", "a", assistant(text("a")))]
    assert codes(check_history(rows)) == ["misplaced-call"]
    blocks = repair_history(rows).messages[0]["message"]["content"]
    assert [block["type"] for block in blocks] == ["text", "text"]


@pytest.mark.parametrize("format", ["openai-responses", "codex"])
def test_openais_limits_on_items(format):
    records = build(format, TOOL_TURN)
    for arguments in (json.dumps({"a": [{"k" * 257: 1}]}), json.dumps({"a": "v" * (1 << 20)})):
        long = with_value(records, "arguments", arguments)
        assert check_history(long, model="qwen3").ok
        call = repair_history(long).messages[-2]
        call = call.get("payload", call)
        assert (call["call_id"], list(json.loads(call["arguments"]))) == ("a", ["malformed_input"])
    long = json.loads(json.dumps(records).replace('"msg_', '"msg_' + "i" * 64))
    assert re.search(r"'msg_\w{32}'", str(repair_history(long, model="gpt-5").messages))


def test_plain_reasoning_is_refused_only_by_openai():
    items = build("openai-responses", [*TOOL_TURN[:1], ("assistant", "said-1", []), ASKED[-1]])
    items[1]["content"] = [{"type": "reasoning_text", "text": "hm"}]
    assert check_history(items).ok and check_history(items, model="gpt-oss-20b").ok
    reply = {key: value for key, value in items[2].items() if key != "id"}
    assert repair_history(items, model="gpt-5").messages == [items[0], reply, items[3]]


@pytest.mark.parametrize(
    ("call", "is_answered"),
    [
        ({"type": "clock_call", "id": "i", "call_id": "a"}, True),
        ({"type": "video_read_call", "id": "i", "call_id": "a", "execution": "client"}, False),
        ({"type": "mcp_approval_request", "id": "a", "name": "look"}, True),
    ],
)
def test_the_newer_pairs_of_responses(call, is_answered):
    (ask,) = build("openai-responses", TOOL_TURN[:1])
    assert check_history([ask, call]).pending == ("a",)
    assert codes(check_history([ask, call, ask])) == ["missing-result"]
    _, *middle, _ = repair_history([ask, call, ask]).messages
    assert len(middle) == 2 * is_answered
    for answer in middle[1:]:
        assert TypeAdapter(ResponseInputItemParam).validate_python(answer) == answer
        assert codes(check_history([ask, answer])) == ["orphan-result"]


@pytest.mark.parametrize("format", ["gemini", "openai-chat"])
def test_gemini_3_wants_the_first_call_of_each_current_step_signed(format):
    steps = [("assistant", "a", ["b", "c"]), ("tool", "out", ["b", "c"])]
    history = build(format, [*TOOL_TURN, ("assistant", "a", []), *TOOL_TURN, *steps])
    assert check_history(history).ok and check_history(history, model="gemini-2.5-pro").ok
    repair = repair_history(history, model="gemini-3-pro")
    assert [change.index for change in repair.changes] == [5, 7]
    assert str(repair.messages).count("skip_thought_signature_validator") == 2


def test_deepseek_wants_reasoning_in_the_turns_that_call_tools():
    messages = build(
        "openai-chat", [ASKED[-1], ("assistant", "a", []), *TOOL_TURN, ("assistant", "b", [])]
    )
    messages[3]["reasoning"] = "stored"
    body = {"model": "deepseek-v4-pro", "messages": messages}
    assert check_history(body).ok
    repair = repair_history(body | {"thinking": {"type": "enabled"}})
    assert [m.get("reasoning_content") for m in repair.messages[1::2]] == [None, "stored", ""]


@pytest.mark.parametrize("format", ["openai-chat", "langchain"])
def test_mistral_takes_only_ids_of_nine_characters(format):
    history = build(format, script(0))
    assert check_history(history, model="mistral:7b").ok
    mended = json.dumps(repair_history(history, model="mistral-large-latest").messages)
    ids = re.findall(r'"(?:tool_call_)?id": "(.*?)"', mended)
    assert ids and all(re.fullmatch("[a-zA-Z0-9]{9}", id) and ids.count(id) == 2 for id in ids)


def test_a_gemini_turn_that_answers_only_some_calls():
    history = build("gemini", [TOOL_TURN[0], ("assistant", "a", ["a", "b"]), TOOL_TURN[2]])
    assert codes(check_history(history)) == ["missing-result"]
    assert len(repair_history(history).messages[-1]["parts"]) == 2


def test_pis_last_two_lines_swapped():
    records = build("pi", script(0))
    swapped = [*records[:-2], records[-1], records[-2]]
    assert codes(check_history(swapped)) == ["misplaced-entry"]
    assert repair_history(swapped).messages == records


@pytest.mark.parametrize("has_own_row", [False, True])
def test_the_user_may_type_during_parallel_calls(has_own_row):
    typed = (
        [user(result("a")), user(text("also"))]
        if has_own_row
        else [user(result("a"), text("also"))]
    )
    messages = [user(text("q")), assistant(use("a"), use("b")), *typed, user(result("b"))]
    rows = [row(f"u{n}", f"u{n - 1}" if n else None, each) for n, each in enumerate(messages)]
    assert check_history(rows).findings == ()
    assert has_own_row or check_history(rows[:-1]).pending == ("b",)


@needs_data
def test_accepted_requests_are_healthy_for_their_own_models():
    index = (DATA / "requests" / "index.tsv").read_text().splitlines()[1:]
    assert len(index) >= 133
    for name, model, *_ in (line.split("\t") for line in index):
        messages = json.loads((DATA / "requests" / name).read_bytes())
        assert check_history(messages, model=model, ready=True).errors == (), name


@pytest.mark.parametrize("format", ["langchain", "openai-responses", "codex"])
def test_a_call_among_a_users_words_becomes_text(format):
    call = {"type": "function_call", "call_id": "z", "name": "look", "arguments": "{}"}
    records = with_blocks(format, [use("z") if format == "langchain" else call])
    assert codes(check_history(records)) == ["misplaced-call"]
    assert re.search(
        r"said-4.*A tool call, as text: .*\"z\"", str(repair_history(records).messages)
    )


@pytest.mark.parametrize(
    "markup", ["<tool_call>", "<function=look>", "[TOOL_CALLS]", "<|tool_call|>"]
)
def test_the_output_of_a_call_written_as_text_is_kept(markup):
    def history(words):
        output = {"role": "tool", "tool_call_id": "a", "content": "real"}
        return [{"role": "user", "content": "q"}, {"role": "assistant", "content": words}, output]

    assert check_history(history(markup + '{"name": "look"}')).resembles == "openai-chat"
    assert codes(check_history(history("I call a tool."))) == ["orphan-result"]


@pytest.mark.parametrize("format", HOSTS)
@pytest.mark.parametrize(
    "error",
    [
        "400 Function call is missing a thought_signature in functionCall parts.",
        "400 The reasoning_content in the thinking mode must be passed back to the API.",
        "400 thinking is enabled but reasoning_content is missing in assistant tool call message",
    ],
)
def test_thinking_is_not_dropped_where_the_provider_wants_more(format, error):
    records = session(build(format, TOOL_TURN), error, format)
    assert check_history(records).repair_needs == ()
    with pytest.raises(CorruptedSessionError, match="before the refusal"):
        repair_history(records, drop_thinking=True)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("400 Bad Request", "provider-refused"),
        ("400 invalid image", "provider-refused"),
        ("400 messages.1.content.0: Invalid `signature` in `thinking` block", "unsigned-thinking"),
    ],
)
def test_a_gateways_refusal_does_not_blame_its_own_unsigned_thinking(error, code):
    records = with_value(
        with_value(build("claude-code", TOOL_TURN), "signature", ""), "model", "glm-5"
    )
    assert codes(check_history(session(records, error))) == [code]
