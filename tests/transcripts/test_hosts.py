"""The session files of Claude Code, pi and Codex."""

import json
import random

import pytest
from claude_agent_sdk._internal.sessions import _build_conversation_chain

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import (
    SessionSummary,
    check_bytes,
    check_history,
    repair_bytes,
    repair_history,
    summarize_bytes,
)
from tests.transcripts.histories import HOSTS, build, codes, lines, row, script
from tests.transcripts.test_messages import (
    ASK,
    CALL,
    MORE,
    REPLY,
    RESULT,
    assistant,
    result,
    text,
    use,
    user,
)


def refused(rows, error):
    notice = assistant(text(f"API Error: {error}")) | {"model": "<synthetic>"}
    return [*rows, row(f"x{len(rows)}", rows[-1]["uuid"], notice, isApiErrorMessage=True)]


def test_anthropics_own_reader_loads_a_repaired_session_whole():
    for seed in range(150):
        rng, rows = random.Random(seed), build("claude-code", script(seed))
        for _ in range(1 + seed % 3):
            del rows[rng.randrange(len(rows))]
        loaded = [r["message"] for r in _build_conversation_chain(repair_history(rows).messages)]
        assert check_history(loaded, format="anthropic").errors == (), seed
        texts = [b["text"] for r in rows for b in r["message"]["content"] if "text" in b]
        assert [words for words in texts if words not in str(loaded)] == [], seed


def test_a_destroyed_line_is_one_finding():
    stored = lines(build("claude-code", [ASK, CALL, RESULT, REPLY])).splitlines(keepends=True)
    stored[3] = b"\0" * 40 + b"\n"
    data = b"".join(stored)
    assert [(f.code, f.line) for f in check_bytes(data).findings] == [("corrupt-line", 4)]
    assert {change.code for change in repair_bytes(data).changes} > {"corrupt-line"}


def test_results_and_notes_may_interleave_with_one_response():
    messages = [user(text("q")), assistant(use("a")), assistant(use("b")), user(result("a"))]
    messages += [user(text("skill")), assistant(use("c")), user(result("b")), user(result("c"))]
    rows = [
        row(f"u{n}", f"u{n - 1}" if n else None, message | {"id": "msg"}, isMeta=n == 4)
        for n, message in enumerate(messages)
    ]
    assert check_history(rows).findings == ()


@pytest.mark.parametrize(
    "metadata",
    [
        {"preservedSegment": {"headUuid": "u1", "anchorUuid": "sum", "tailUuid": "u3"}},
        {"preservedMessages": {"anchorUuid": "sum", "uuids": ["u1", "u2", "u3"]}},
    ],
)
def test_a_compaction_splices_preserved_rows_back_in(metadata):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "cut", "parentUuid": None}
    summary = row("sum", "cut", user(text("summary")), isCompactSummary=True)
    old, answer = build("claude-code", [ASK, CALL]), row("z", "sum", user(result("a")))
    assert codes(check_history([*old, boundary, summary, answer])) == ["orphan-result"]
    compacted = [*old, boundary | {"compactMetadata": metadata}, summary]
    assert check_history([*compacted, answer]).findings == ()
    repair = repair_history([*compacted, row("z", "sum", user(text("next")))])
    assert [change.code for change in repair.changes] == ["missing-result"]
    assert repair.report.message_count == 6


def test_a_refusal_that_a_fault_explains_goes_with_the_fault():
    error = "400 messages.1: tool_use ids were found without tool_result blocks"
    rows = build("claude-code", [ASK, CALL, MORE])
    data = lines(refused(refused(rows, error), error))
    report = check_bytes(data)
    assert (codes(report), report.refused_at) == (["missing-result"], len(rows) + 1)
    assert repair_bytes(data).report.refused_at is None


def test_an_unexplained_refusal_is_found_and_not_hidden():
    rows = build("claude-code", [ASK, REPLY, MORE])
    assert check_history(refused(rows, "529 overloaded")).ok
    assert check_history(refused(rows, "400 Your credit balance is too low")).ok
    stuck = refused(rows, "400 messages.1.content.0: Invalid signature in thinking block")
    assert codes(check_history(stuck)) == ["provider-refused"]
    assert check_history([*stuck, row("z", stuck[-1]["uuid"], assistant(text("a")))]).ok
    with pytest.raises(CorruptedSessionError, match="thinking dropped"):
        repair_history(stuck)
    assert "signature" not in str(repair_history(stuck, drop_thinking=True).messages)


def test_removing_the_leaf_does_not_revive_an_abandoned_branch():
    rows = [row("a", None, user(text("q"))), row("b", "a", assistant(text("live")))]
    rows += [row("c", "b", user(text("abandoned"))), row("d", "b", user(result("lost")))]
    assert "abandoned" not in str(_build_conversation_chain(repair_history(rows).messages))


def test_a_pi_compaction_keeps_its_first_entry_and_hides_older_damage():
    records = build("pi", [ASK, CALL, RESULT, REPLY])
    records[2]["parentId"] = "lost"
    links = {"id": "c", "parentId": "e4", "timestamp": "t"}
    compaction = {"type": "compaction", **links, "summary": "s"}
    assert check_history([*records, compaction | {"firstKeptEntryId": "e4"}]).findings == ()
    repair = repair_history([*records, compaction | {"firstKeptEntryId": "e3"}])
    assert [change.code for change in repair.changes] == ["orphan-result"]
    assert (repair.report.findings, repair.report.message_count) == ((), 2)


def test_a_version_1_compaction_follows_its_first_kept_entry():
    records = build("pi", [ASK, RESULT, REPLY])
    records[1:] = [{"type": "message", "message": record["message"]} for record in records[1:]]
    repair = repair_history([*records, {"type": "compaction", "firstKeptEntryIndex": 2}])
    assert repair.messages[repair.messages[-1]["firstKeptEntryIndex"]] is records[3]


def test_codex_is_mended_inside_a_replacement_history():
    items = build("openai-responses", [ASK, CALL, RESULT, RESULT])
    compacted = {"type": "compacted", "payload": {"replacement_history": items}}
    repaired = repair_history([*build("codex", []), compacted]).messages
    assert repaired[1]["payload"]["replacement_history"] == items[:-1]


@pytest.mark.parametrize("ready", [False, True])
def test_what_codex_mends_itself_is_only_a_warning(ready):
    for turns, code in (([ASK, CALL, ASK], "missing-result"), ([ASK, RESULT], "orphan-result")):
        repair = repair_history(build("codex", turns), ready=ready)
        found = [(finding.code, finding.severity) for finding in repair.report.findings]
        assert (repair.changes, found) == ((), [(code, "warning")])


@pytest.mark.parametrize("format", ["pi", "codex"])
def test_a_header_takes_its_id_from_the_file_name(format):
    id = "019e1625-789d-76c0-80ab-3724b5ddb799"
    data = lines(build(format, [ASK, REPLY])[1:])
    header, rest = repair_bytes(data, file_name=f"2026-01-02_{id}.jsonl").data.split(b"\n", 1)
    assert rest == data
    assert json.loads(header).get("payload", json.loads(header))["id"] == id


@pytest.mark.parametrize("format", HOSTS)
def test_a_summary_skips_the_hosts_own_context(format):
    context = ("user", "<environment>" + "x" * 100_000, [])
    data = lines(build(format, [context, ASK, REPLY]))
    assert summarize_bytes(data[:-9]) == SessionSummary(format, "s1", "/srv/demo", "said-1")
    assert summarize_bytes(b"not a session") == SessionSummary()
