"""Seeded damage to healthy histories of every format."""

import copy
import json
import random
import re

import pytest

from gitstate.errors import CorruptedSessionError
from gitstate.transcripts import check_bytes, check_history, repair_bytes, repair_history
from tests.support import DATA, needs_data
from tests.transcripts.histories import HOSTS, LISTS, build, lines, script

every_format = pytest.mark.parametrize("format", LISTS + HOSTS)


def said(data):
    return set(re.findall(rb"said-\d+", data))


def damaged(records, rng, blows):
    records = list(records)
    for _ in range(blows):
        a, b = rng.randrange(len(records)), rng.randrange(len(records))
        match rng.choice(["drop", "repeat", "repeat later", "swap", "swap neighbours"]):
            case "drop":
                del records[a]
            case "repeat":
                records.insert(a, records[a])
            case "repeat later":
                records.insert(b, records[a])
            case "swap":
                records[a], records[b] = records[b], records[a]
            case _:
                records[a], records[a - 1] = records[a - 1], records[a]
    return records


def assert_mended(data, surviving):
    repair = repair_bytes(data)
    assert check_bytes(repair.data).ok
    assert said(repair.data) >= said(surviving)
    assert bool(repair.changes) == (repair.data != data) == (not check_bytes(data).ok)
    again = repair_bytes(repair.data)
    assert (again.data, again.changes) == (repair.data, ())
    return repair.data


@every_format
def test_the_undamaged_history_is_healthy(format):
    for seed in range(10):
        report = check_history(build(format, script(seed)))
        assert (report.format, report.findings, report.pending) == (format, (), ())


@every_format
def test_dropped_repeated_and_swapped_entries(format):
    for seed in range(60):
        records = damaged(build(format, script(seed)), random.Random(seed), 1 + seed % 5)
        before = copy.deepcopy(records)
        repaired = assert_mended(lines(records), lines(records))
        assert repair_history(records).messages == list(map(json.loads, repaired.splitlines()))
        assert check_history(repair_history(records, ready=True).messages).pending == ()
        assert records == before


@every_format
def test_damage_within_messages(format):
    def lists_in(value):
        children = value.values() if isinstance(value, dict) else value
        for child in children:
            if isinstance(child, list) and child:
                yield child
            if isinstance(child, (dict, list)):
                yield from lists_in(child)

    for seed in range(40):
        rng, records = random.Random(seed), build(format, script(seed))
        for blocks in rng.sample(list(lists_in(records)), 1):
            blocks[:] = damaged(blocks, rng, 1)
        assert_mended(lines(records), lines(records))


@every_format
def test_lines_cut_at_every_byte(format):
    data = lines(build(format, script(1, rounds=1)))
    for cut in range(data.index(b"\n"), min(len(data), 1200)):
        whole_lines = data[: data.rfind(b"\n", 0, cut + 1) + 1]
        repaired = repair_bytes(data[:cut]).data
        assert repaired.rstrip() == whole_lines.rstrip(), cut


@pytest.mark.parametrize("format", LISTS)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_request_body_cut_at_any_byte(format, indent):
    messages = build(format, script(1, rounds=1))
    body = {"model": "m", "messages": messages, "max_tokens": 1024, "stream": True}
    data = json.dumps(body, indent=indent, ensure_ascii=False).encode()
    most = 0
    for cut in [*range(0, len(data) - 60, 3), *range(len(data) - 60, len(data))]:
        try:
            kept = json.loads(repair_bytes(data[:cut]).data)
        except CorruptedSessionError:
            assert most == 0
            continue
        assert kept["messages"] == messages[: len(kept["messages"])]
        assert kept.get("max_tokens", 1024) == 1024
        assert len(kept["messages"]) >= most
        most = len(kept["messages"])
    assert most == len(messages)


@every_format
def test_a_write_that_was_torn_and_then_appended_to(format):
    for seed in range(60):
        rng = random.Random(seed)
        stored = lines(build(format, script(seed))).splitlines(keepends=True)
        n = rng.randrange(len(stored) - 1)
        torn = stored[n][: rng.randrange(1, len(stored[n]) - 2)]
        before, after = b"".join(stored[:n]), b"".join(stored[n + 1 :])
        data = before + torn + rng.choice([b"", b"\n", b"\0\0\0"]) + after
        assert_mended(data, before + after)
        assert check_bytes(data).errors[0].code == "corrupt-line"


@every_format
def test_a_field_of_the_wrong_type_never_crashes(format):
    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], (dict, list)):
                yield from slots(value[key])

    for seed in range(60):
        rng = random.Random(seed)
        records = json.loads(json.dumps(build(format, script(seed, rounds=2))))
        for holder, key in rng.sample(list(slots(records)), 3):
            holder[key] = rng.choice([None, 7, "", "x", [], [1], {}, {"a": []}, True])
        try:
            repaired = repair_history(records).messages
        except CorruptedSessionError:
            assert not check_history(records).ok
        else:
            assert check_history(repaired).ok


@needs_data
@pytest.mark.parametrize("name", ["claude-code-small", "openclaw-v3", "pi-v3-compacted", "codex"])
def test_damaged_real_sessions(name):
    stored = (DATA / "transcripts" / f"{name}.jsonl").read_bytes().splitlines(keepends=True)[:60]
    for seed in range(8):
        kept = damaged(stored, random.Random(seed), 3)
        repaired = assert_mended(b"".join(kept), b"")
        for line in kept:
            record = json.loads(line)
            message = record.get("message") or record.get("payload") or {}
            if message.get("role") in ("user", "assistant") and b"tool_result" not in line:
                assert json.dumps(message["content"]) in json.dumps(
                    [json.loads(each) for each in repaired.splitlines()]
                )
