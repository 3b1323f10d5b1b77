"""The formats that are read by translation: what they show, and the rules of those with any."""

import copy
import io
import json
import random
from datetime import datetime

import pytest

from gitstate import Store, import_run
from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import (
    check_bytes,
    check_history,
    repair_bytes,
    repair_history,
    summarize_bytes,
)
from gitstate.transcripts.display import show_record
from gitstate.transcripts.excerpts import excerpts
from gitstate.transcripts.messages import MessageInfo
from tests.support import DATA, needs_data
from tests.transcripts.histories import TIME, codes, lines, script
from tests.transcripts.stuck import CLAUDE, encoded, pdf, png
from tests.transcripts.test_dialects import harms
from tests.transcripts.translated import CHECKED, INPUT, READ_ONLY, build, chained, completed, reply

ASK, PROMPT = ("user", "q", []), ("user.message", {"content": "q"})
EXCHANGE = [ASK, ("assistant", "a", ["a", "b"]), ("tool", "output", ["a", "b"])]
PAIRED = ("copilot-cli", "vercel-model", "pydantic-ai")


def shown(records, kind):
    return [p for r in records for p in show_record(r).get("parts", ()) if p["kind"] == kind]


def outputs(records):
    return [(part["id"], part["text"]) for part in shown(records, "result")]


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("format", CHECKED + READ_ONLY)
def test_words_calls_and_results_are_shown(format):
    turns = script(3)
    records, ids = build(format, turns), [id for r, _, ids in turns if r == "tool" for id in ids]
    calls = [(p["id"], p["name"], p["input"]) for p in shown(records, "call")]
    assert calls == [(id, "look", [["path", "a.txt"]]) for id in ids]
    assert outputs(records) == [(id, "output") for id in ids]
    said = [(show_record(r)["role"], p["text"]) for r in records for p in shown([r], "text")]
    assert said == [(role, text) for role, text, _ in turns if role != "tool"]
    assert shown(records, "data") == []


@pytest.mark.parametrize("format", CHECKED + READ_ONLY)
def test_an_import_has_names_times_and_tokens(format, tmp_path):
    source = io.BytesIO(lines(build(format, [*EXCHANGE, ("assistant", "a", [])])))
    added = import_run(Store(tmp_path).agent("a"), source).added
    steps = [c.step for c in added if c.step.split(".")[0] not in ("session", "tool")]
    results = ["result-look"] * (format in (*PAIRED, "qwen-code"))
    assert list(dict.fromkeys(steps)) == ["user", "call-look", *results, "assistant"]
    if format != "vercel-model":  # which records neither
        assert {c.time for c in added} == {datetime.fromisoformat(TIME)}
        given = {} if format == "copilot-cli" else {"input_tokens": 30}
        assert added[-1].meta == given | {"output_tokens": 7}


@pytest.mark.parametrize("format", CHECKED + READ_ONLY)
def test_any_field_may_be_spoiled(format):
    chance, healthy = random.Random(0), json.dumps(build(format, EXCHANGE))
    for _ in range(150):
        records = json.loads(healthy)
        holder, key = chance.choice(list(places(records)))
        holder[key] = chance.choice([None, 0, True, "", "x", [], [None], [[1]], {}, {"a": {}}])
        for record in records:
            info = MessageInfo(record)
            assert isinstance(show_record(record).get("role", ""), str)
            assert all(isinstance(tool.name, str) for tool in info.calls + info.results)
            assert all(isinstance(words, str) for words in excerpts(record))
            assert all(amount > 0 for amount in info.usage.values())
        if check_history(records).format == format:
            try:
                assert repair_history(records).report.ok
            except CorruptedSessionError as error:
                assert [finding.code for finding in error.findings] == ["missing-header"]


@pytest.mark.parametrize("format", READ_ONLY)
def test_a_format_that_is_only_read_gets_no_verdict_and_no_repair(format):
    data = lines(build(format, script(0)))
    assert format in check_bytes(data).errors[0].message
    for damaged in (data, data[:-9]):
        for name in (None, "claude-code", "gemini"):
            assert codes(check_bytes(damaged, format=name)) == ["unrecognised"]
        with pytest.raises(CorruptedSessionError):
            repair_bytes(damaged)


@pytest.mark.parametrize("format", CHECKED)
def test_a_healthy_history_is_left_alone(format):
    data = lines(build(format, script(1)))
    report = check_bytes(data)
    assert (report.format, report.findings, repair_bytes(data).data) == (format, (), data)
    assert codes(check_bytes(data, format="openai-chat")) == ["unrecognised"]


@pytest.mark.parametrize("format", CHECKED)
@pytest.mark.parametrize("ends_on", [-1, None], ids=["a result", "a reply"])
def test_a_look_alike_loses_nothing(format, ends_on):
    assert list(harms(build(format, script(5, rounds=2)[:ends_on]))) == []


def test_a_trajectory_is_found_under_its_steps():
    data = json.dumps({"agent": {}, "steps": build("atif", EXCHANGE)}, indent=1).encode()
    assert "atif" in check_bytes(data).errors[0].message
    with pytest.raises(CorruptedSessionError, match="atif"):
        repair_bytes(data)


@pytest.mark.parametrize("format", PAIRED)
def test_a_removed_result_is_reported_with_its_size(format):
    history = build(format, [ASK, ("assistant", "a", ["a"]), ("tool", "x" * 5000, ["a"]), ASK])
    history = [record for record in history if not MessageInfo(record).calls]
    (change,) = repair_history(history).changes
    assert change.code == "orphan-result" and 5000 <= change.removed_bytes < 5100


@pytest.mark.parametrize("format", PAIRED)
def test_a_lost_result_is_answered_beside_the_others(format):
    partial = [*EXCHANGE[:2], ("tool", "output", ["b"])]
    assert check_history(build(format, partial)).pending == ("a",)
    broken = build(format, [*partial, ASK])
    before = copy.deepcopy(broken)
    assert codes(check_history(broken)) == ["missing-result"]
    (_, real), (id, note) = outputs(repair_history(broken).messages)
    assert (real, id, "outcome unknown" in note, broken) == ("output", "a", True, before)


@pytest.mark.parametrize("format", PAIRED)
def test_a_late_result_is_moved_and_a_shared_id_is_renamed(format):
    late = build(format, [*EXCHANGE[:2], ASK, ("assistant", "b", []), EXCHANGE[2]])
    assert set(codes(check_history(late))) == {"misplaced-result"}
    assert outputs(repair_history(late).messages[:-1]) == [("a", "output"), ("b", "output")]
    shared = json.loads(json.dumps(build(format, EXCHANGE)).replace('"b"', '"a"'))
    holder, key = [(h, k) for h, k in places(shared) if h[k] == INPUT][1]
    holder[key] = {"path": "b.txt"}
    mended = repair_history([*shared]).messages
    assert [part["id"] for part in shown(mended, "call")] == ["a", "a_1"]
    assert outputs(mended) == [("a", "output"), ("a_1", "output")]


@pytest.mark.parametrize("format", PAIRED[1:])
def test_of_two_results_the_real_one_is_kept(format):
    turns = [ASK, ("assistant", "a", ["a"]), ("tool", "Cancelled", ["a"]), ("tool", "real", ["a"])]
    assert outputs(repair_history(build(format, turns)).messages) == [("a", "real")]


def ui(*parts, then=True):
    ask = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "q"}]}
    tools = [{"type": "tool-look", "toolCallId": "a", "input": {}} | part for part in parts]
    return [ask, {"id": "m", "role": "assistant", "parts": tools}, *[ask] * then]


@pytest.mark.parametrize(
    ("state", "approval", "ending"),
    [
        ("input-available", None, "output-error"),
        ("approval-requested", {"id": "p"}, "output-denied"),
        ("approval-responded", {"id": "p", "approved": True}, "output-error"),
        ("approval-responded", {"id": "p", "approved": False, "reason": "No"}, "output-denied"),
    ],
)
def test_an_open_ui_part_is_closed_once_the_user_has_moved_on(state, approval, ending):
    part = {"state": state} | ({"approval": approval} if approval else {})
    (closed,) = repair_history(ui(part)).messages[1]["parts"]
    assert closed["state"] == ending
    assert closed.get("approval", {}).items() >= (approval or {}).items()
    waiting = ui(part, then=False)
    assert check_history(waiting).pending == ("a",)
    assert bool(repair_history(waiting, ready=True).changes) == (approval is None)


def test_ui_parts_need_an_input_and_an_id_of_their_own():
    done = {"state": "output-available", "output": "x"}
    step = {"type": "step-start", "toolCallId": None}
    assert check_history(ui({"state": "input-streaming"}, done, step, done)).findings == ()
    history = ui(done, done)
    del history[1]["parts"][0]["input"]
    assert codes(check_history(history)) == ["malformed-call", "duplicate-call-id"]
    parts = repair_history(history).messages[1]["parts"]
    assert [(part["toolCallId"], part["input"]) for part in parts] == [("a", {}), ("a_1", {})]


def test_a_model_call_that_waits_for_approval_is_not_answered():
    history = build("vercel-model", [ASK, ("assistant", "a", ["a"])])
    history[1]["content"].append({"type": "tool-approval-request", "toolCallId": "a"})
    history.append({"role": "tool", "content": [{"type": "tool-approval-response"}]})
    assert repair_history(history, ready=True).changes == ()
    assert codes(check_history([*history, history[0]])) == ["missing-result"]


def test_version_4_is_answered_in_its_own_words_or_declined():
    call = {"type": "tool-call", "toolCallId": "a", "toolName": "look", "args": {}}
    ask = {"role": "user", "content": "q"}
    mended = repair_history([ask, {"role": "assistant", "content": [call]}, ask]).messages
    assert mended[2]["content"][0].keys() == {"type", "toolCallId", "toolName", "result", "isError"}
    done = call | {"result": "output", "state": "result"}
    nested = {"role": "assistant", "parts": [{"type": "tool-invocation", "toolInvocation": done}]}
    for other in ({"role": "assistant", "content": [done]}, nested | {"content": ""}):
        assert codes(check_history([ask, other, ask])) == ["unrecognised"]
    assert outputs([nested]) == [("a", "output")]


SUMMARY = ("session.compaction_complete", {"success": True, "summaryContent": "s"})
STARTS = ("session.compaction_start", {})


@pytest.mark.parametrize(
    "events",
    [
        [reply("a", "a"), ("abort", {}), PROMPT],
        [reply("a", "a", "b"), completed("a"), ("session.resume", {}), PROMPT, completed("b")],
        [reply("a", "a"), completed("a"), completed("a", "again")],
        [completed("a", isUserRequested=True)],
        [reply("a", "a"), (*reply("b", "b"), {"agentId": "x"}), completed("a"), PROMPT],
        [reply("a", "a"), completed("b", parentToolCallId="a"), completed("a")],
        [reply("a", "a"), ("system.message", {"content": "s"}), completed("a")],
        [reply("a", "a"), PROMPT, STARTS, SUMMARY, PROMPT],
        [reply("a", "a"), STARTS, completed("a"), SUMMARY, PROMPT],
    ],
)
def test_what_copilot_heals_or_never_sends_is_healthy(events):
    report = check_history(chained(PROMPT, *events), ready=True)
    assert (report.format, report.findings) == ("copilot-cli", ())
    assert list(harms(chained(PROMPT, *events))) == []


@pytest.mark.parametrize(
    "events",
    [
        [reply("a", "a"), PROMPT, ("abort", {})],
        [reply("a", "a"), ("system.notification", {"content": "done"})],
        [STARTS, reply("a", "a"), PROMPT, SUMMARY],
        [reply("a", "a"), PROMPT, (SUMMARY[0], {"success": False})],
    ],
)
def test_what_copilot_does_not_heal_is_broken(events):
    assert codes(check_history(chained(PROMPT, *events))) == ["missing-result"]


def test_a_copilot_repair_keeps_the_chain_and_clears_the_refusal():
    error = ("session.error", {"statusCode": 400, "message": "tool_use ids without tool_result"})
    start = ("tool.execution_start", {"toolCallId": "a"})
    data = lines(chained(PROMPT, reply("a", "a"), start, PROMPT, error, ("session.shutdown", {})))
    repaired = repair_bytes(data).data
    events = [json.loads(line) for line in repaired.splitlines()]
    kinds = ["tool.execution_complete", "user.message", "session.shutdown"]
    assert [event["type"] for event in events[4:]] == kinds
    assert [e["parentId"] for e in events] == [None, *(e["id"] for e in events[:-1])]
    assert repaired.splitlines()[:4] == data.splitlines()[:4]
    assert codes(check_history(chained(PROMPT, error))) == ["provider-refused"]
    summary = summarize_bytes(data)
    assert (summary.session_id, summary.cwd, summary.first_prompt) == ("s1", "/srv/demo", "q")


def test_a_copilot_result_goes_only_if_its_call_was_lost():
    events = chained(PROMPT, reply("a", "a"), completed("a"), PROMPT)
    assert codes(check_history(events[:2] + events[3:])) == ["orphan-result"]
    assert codes(check_history(chained(PROMPT, completed("a")))) == ["unrecognised"]
    assert codes(check_history(events[1:])) == ["missing-header"]


def test_a_torn_copilot_event_before_its_whole_copy_costs_nothing():
    rows = lines(build("copilot-cli", EXCHANGE)).splitlines(keepends=True)
    for n in range(1, len(rows)):
        for cut in (30, len(rows[n]) - 30):
            fused = [*rows[:n], rows[n][:cut], *rows[n:]]
            assert repair_bytes(b"".join(fused)).data == b"".join(rows)


@needs_data
@pytest.mark.parametrize(
    ("name", "step", "output"),
    [
        ("atif.json", "call-shell-delegate", "README.md\npackage.json"),
        ("copilot-cli.jsonl", "call-read_file", "Current landing page"),
        ("copilot-cli-long.jsonl", "result-shell", "a.txt\nb.txt\n"),
        ("gemini-cli.json", "call-read_file", "Project overview"),
        ("gemini-cli.jsonl", "call-run_shell_command", "Output: AgentSessions/"),
        ("opencode.json", "call-glob", "notes/plan.md"),
        ("qwen-code.jsonl", "result-read_file", "Synthetic file contents."),
    ],
)
def test_public_samples_are_read_and_none_is_called_broken(name, step, output, tmp_path):
    path, agent = DATA / "other-formats" / name, Store(tmp_path).agent("a")
    assert step in [checkpoint.step for checkpoint in import_run(agent, path).added]
    assert outputs(agent.get("messages"))[0][1].startswith(output)
    verdict = [] if name == "copilot-cli.jsonl" else ["unrecognised"]
    assert codes(check_bytes(path.read_bytes())) == verdict


def with_output(format, output):
    records = build(format, [ASK, ("assistant", "a", ["a"]), ("tool", "output", ["a"])])
    holder, key = next((h, k) for h, k in places(records) if h[k] == "output")
    holder[key] = output
    return records


@pytest.mark.parametrize(
    ("data", "type", "code"),
    [
        (png(8001, 1), "image/png", "invalid-image"),
        (pdf(101), "application/pdf", "invalid-document"),
    ],
    ids=["image", "pdf"],
)
@pytest.mark.parametrize("place", ["ui", "base64", "url", "result"])
def test_vercel_attachments_are_judged(place, data, type, code):
    url, file = f"data:{type};base64,{encoded(data)}", {"type": "file", "mediaType": type}
    records = build("vercel-ui" if place == "ui" else "vercel-model", EXCHANGE)
    if place == "ui":
        records.append({"id": "u", "role": "user", "parts": [file | {"url": url}]})
    elif place == "result":
        value = [file | {"type": "media", "data": encoded(data)}]
        records[-1]["content"][0]["output"] = {"type": "json", "value": value}
        assert check_history(records, model=CLAUDE).ok
        records[-1]["content"][0]["output"]["type"] = "content"
    else:
        held = url if place == "url" else encoded(data)
        records.append({"role": "user", "content": [file | {"data": held}]})
    assert check_history(records).ok
    repair = repair_history(records, model=CLAUDE)
    assert [change.code for change in repair.changes] == [code]
    assert encoded(data) not in str(repair.messages)


def test_a_vercel_image_needs_no_label():
    prompt = {"role": "user", "content": [{"type": "image", "image": encoded(png(9, 9))}]}
    assert check_history([*build("vercel-model", EXCHANGE), prompt], model=CLAUDE).findings == ()


@pytest.mark.parametrize("format", CHECKED)
def test_a_long_output_is_shortened(format):
    records = with_output(format, "head" + "x" * 200_000 + "tail")
    if format == "copilot-cli":
        assert repair_history(records, shorten=True).changes == ()
        error = {"statusCode": 400, "message": "prompt is too long"}
        links = {"id": "error", "parentId": records[-1]["id"]}
        records.append({"type": "session.error", "data": error, **links})
    elif format == "vercel-ui":
        records.append({"id": "u", "role": "user", "parts": [{"type": "text", "text": "q"}]})
    [(_, output)] = outputs(repair_history(records, shorten=True).messages)
    assert output.startswith("head") and output.endswith("tail") and len(output) < 5000


@pytest.mark.parametrize("format", ["vercel-model", "pydantic-ai"])
@pytest.mark.parametrize("label", ["mediaType", "media_type", "mime_type"])
def test_encoded_output_is_never_shortened(format, label):
    records = with_output(format, [{label: "audio/wav", "data": encoded(bytes(99_000))}])
    assert repair_history(records, shorten=True).changes == ()


@pytest.mark.parametrize("format", READ_ONLY)
def test_a_format_that_is_only_read_is_not_to_be_named(format):
    with pytest.raises(CorruptedSessionError, match="Only a conversation that can be checked"):
        repair_history(build(format, EXCHANGE))
