"""A healthy conversation in a dialect that nobody has seen must lose nothing to a repair."""

import json
from collections import Counter

import pytest

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import check_history, repair_history
from tests.support import DATA, needs_data
from tests.transcripts.histories import HOSTS, LISTS, build, codes, script
from tests.transcripts.stuck import image, png, with_blocks
from tests.transcripts.test_cases import CASES, FOLDER

OTHER_TYPES = {
    "text": lambda value: value if isinstance(value, str) else json.dumps(value),
    "list": lambda value: [value],
    "object": lambda value: {"value": value},
    "number": lambda value: len(json.dumps(value)),
    "null": lambda value: None,
}


def places(value, parent=""):
    """Each key by itself, and each with the key that it is under."""
    for item in value if isinstance(value, list) else ():
        yield from places(item, parent)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from ((None, key), (parent, key))
        if key not in ("input", "arguments", "args", "usage", "toolUseResult", "details"):
            yield from places(item, key)


def changed(value, place, change, parent=""):
    if isinstance(value, list):
        return [changed(item, place, change, parent) for item in value]
    if not isinstance(value, dict):
        return value
    pairs = ((key, changed(item, place, change, key)) for key, item in value.items())
    return dict(change(*p) if place in ((None, p[0]), (parent, p[0])) else p for p in pairs)


def dialects(records):
    for place in dict.fromkeys(places(records)):
        yield (place, "renamed"), changed(records, place, lambda _, item: ("other", item))
        for name, retype in OTHER_TYPES.items():
            yield (place, name), changed(records, place, lambda k, v, to=retype: (k, to(v)))


def strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)
    elif isinstance(value, str) and value:
        yield value


def harms(records):
    """The dialects of the records from which a repair removes something."""
    assert check_history(records).ok
    for name, dialect in dialects(records):
        try:
            repair = repair_history(dialect)
        except CorruptedSessionError:
            continue
        if repair.changes:
            lost = Counter(strings(dialect)) - Counter(strings(repair.messages))
            # Arguments that are written out as JSON are still there, inside a longer string.
            kept = "".join(strings(repair.messages))
            gone = [each for each in lost if json.dumps(each)[1:-1] not in kept]
            removals = [c for c in repair.changes if c.removed_bytes or "removed" in c.message]
            if gone or removals or len(repair.messages) < len(dialect):
                yield name, str(repair.changes[0])


def records_of(path):
    data = path.read_bytes()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in data.split(b"\n") if line.strip()]
    found = json.loads(data)
    if isinstance(found, list):
        return found
    return next(found[key] for key in ("messages", "input", "contents", "history") if key in found)


@pytest.mark.parametrize("format", LISTS + HOSTS)
@pytest.mark.parametrize("ends_on", [-1, None], ids=["a result", "a reply"])
def test_no_dialect_of_a_format_loses_anything(format, ends_on):
    assert list(harms(build(format, script(5, rounds=1)[:ends_on]))) == []


@pytest.mark.parametrize("name", [c["file"] for c in CASES if c["verdict"] == "healthy"])
def test_no_dialect_of_a_healthy_case_loses_anything(name):
    assert list(harms(records_of(FOLDER / name))) == []


@needs_data
@pytest.mark.slow
def test_no_dialect_of_a_real_transcript_loses_anything():
    paths = sorted((DATA / "transcripts").iterdir())
    assert [(p.name, harm) for p in paths for harm in harms(records_of(p)[:16])] == []


@pytest.mark.parametrize("format", LISTS + HOSTS)
def test_calls_or_results_that_are_not_read_leave_it_unrecognised(format):
    records = build(format, script(5, rounds=1))
    keys = {"tool_calls", "tool_call_id", "tool_use_id", "toolCallId", "call_id", "toolUse"}
    keys |= {"toolResult", "toolUseId", "functionCall", "functionResponse"}
    used = [place for place in set(places(records)) if place[0] is None and place[1] in keys]
    assert used
    for place in used:
        report = check_history(changed(records, place, lambda _, item: ("other", item)))
        assert (codes(report), report.format) == (["unrecognised"], None), place


@pytest.mark.parametrize("format", LISTS + HOSTS)
def test_no_dialect_loses_an_attachment(format):
    assert list(harms(with_blocks(format, [image(png(9, 9), format=format)]))) == []


def test_calls_in_a_string_of_json_are_not_lost_calls():
    rows = changed(build("openai-chat", script(0)), (None, "tool_calls"), lambda k, v: (k, str(v)))
    report = check_history(rows)
    assert (codes(report), report.resembles) == (["unrecognised"], "openai-chat")
    assert "at index 1 'tool_calls'" in report.errors[0].message


def test_a_session_of_which_only_the_last_exchange_is_linked_is_not_healthy():
    rows = build("claude-code", script(0, rounds=4))
    prompts = [row for row in rows if row["type"] == "user" and "said" in str(row)]
    assert check_history([row | {"parentUuid": None} if row is prompts[1] else row for row in rows])
    pieces = [row | {"parentUuid": None} if row in prompts else row for row in rows]
    assert codes(check_history(pieces)) == ["unrecognised"]


def test_a_file_with_another_programs_header_gets_none_of_pis():
    _, *entries = build("pi", [("user", "q", []), ("assistant", "a", [])])
    assert codes(check_history(entries)) == ["missing-header"]
    assert codes(check_history([{"type": "start", "id": "s"}, *entries])) == ["unrecognised"]
