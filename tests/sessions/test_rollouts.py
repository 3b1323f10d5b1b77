"""No command moves a byte of a paginated Codex rollout."""

import io
import json
import re
import shlex
from pathlib import Path

import pytest

from gitstate import CorruptedSessionError, GitStateError, SessionManager
from gitstate.sessions import remedies
from gitstate.transcripts import check_bytes, repair_bytes
from tests.sessions.samples import CASES, ID, put
from tests.support import invoke

NAME = f".codex/sessions/2026/03/02/rollout-2026-03-02T09-00-00-{ID}.jsonl"


def line(ordinal, kind, **payload):
    record = {"timestamp": "2026-03-02T09:00:00.000Z", "ordinal": ordinal, "type": kind}
    return json.dumps(record | {"payload": payload}, separators=(",", ":")).encode() + b"\n"


def said(ordinal, text, role="user"):
    content = [{"type": "input_text" if role == "user" else "output_text", "text": text}]
    return line(ordinal, "response_item", type="message", role=role, content=content)


def output(ordinal):
    return line(ordinal, "response_item", type="function_call_output", call_id="c", output="4 mm")


HEADER = line(0, "session_meta", id=ID, session_id=ID, cwd="/srv", history_mode="paginated")
CALL = line(2, "response_item", type="function_call", name="ls", arguments="{}", call_id="c")
START = HEADER + said(1, "Rain?") + CALL + output(3)
TAIL = b"".join(said(n, f"kept {n}") for n in range(4, 10))
GOOD = START + TAIL
LAST = said(10, "kept last", "assistant")

IN_PLACE = {
    "torn": GOOD + LAST[:60],
    "zeroed": START + b"\0" * (len(said(4, "lost")) - 1) + b"\n" + said(5, "kept"),
    "retried": START + said(4, "kept")[:30] + b"\n" + said(4, "kept"),
    "second output": START + output(4) + said(5, "kept"),
    "second output, last": START + output(4),
    "half an emoji": START + said(4, "kept \ud83d") + said(5, "kept"),
    "written twice": GOOD + TAIL + LAST,
    "restated": GOOD + line(9, "event_msg", type="thread_settings_applied") + LAST,
    "renumbered": START + line(3, "event_msg", type="task_started") + said(4, "kept"),
}
NO_ROOM = {
    "a digit more": START + line(3, "event_msg", type="task_started") + TAIL,
    "fused": START + said(4, "kept")[:-1] + said(5, "kept too"),
    "no ordinal": START + said(4, "kept").replace(b'"ordinal":4,', b""),
    "header second": said(1, "Rain?") + GOOD.replace(said(1, "Rain?"), b""),
    "no header": GOOD.removeprefix(HEADER),
}


def spans(data):
    return [len(each) for each in io.BytesIO(data)]


def ordinals(data):
    """Codex's index skips blank lines, and wants each ordinal after the one before."""
    return [json.loads(each)["ordinal"] for each in io.BytesIO(data) if each.strip()]


def assert_healed(before, after):
    assert ordinals(after) == list(range(len(ordinals(after))))
    assert check_bytes(after).ok
    assert set(re.findall(rb"kept[ \w]*", before)) <= set(re.findall(rb"kept[ \w]*", after))


def follow(result, lead):
    text = next(each for each in result.output.splitlines() if lead in each)
    result = invoke(*shlex.split(text.partition(": gitstate ")[2].replace("\\", "/")))
    assert result.exit_code == 0, result.output
    return result


def new_session(path, result):
    """The one other file, which the output says how to resume."""
    [other] = set(path.parent.iterdir()) - {path}
    header = json.loads(other.read_bytes().splitlines()[0])["payload"]
    assert other.name == f"rollout-2026-03-02T09-00-00-{header['id']}.jsonl"
    assert (header["history_mode"], header.get("session_id", header["id"])) == (
        "paginated",
        header["id"],
    )
    assert f"codex resume {header['id']}" in result.output
    return other.read_bytes()


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_fix_keeps_every_line_in_place_and_is_undone(home, name):
    path = put(home / NAME, broken := IN_PLACE[name])
    result = follow(invoke("check", path), "To fix it")
    assert spans(path.read_bytes()) == spans(broken)
    assert_healed(broken, path.read_bytes())
    put(path, path.read_bytes())
    follow(result, "To undo")
    assert path.read_bytes() == broken


def test_a_gap_is_a_warning_unless_a_line_stands_for_it():
    report = check_bytes(START + said(5, "kept"))
    assert (report.ok, [finding.code for finding in report.findings]) == (True, ["skipped-ordinal"])
    assert check_bytes(START + b"{}\n" + said(5, "kept")).findings == ()


def test_a_fragment_too_short_for_a_note_still_stands_for_its_ordinal():
    rest = b"\n" + said(5, "kept")
    assert repair_bytes(START + b'{"time' + rest).data == START + b"{}    " + rest


def test_an_ordinal_that_codex_may_have_counted_is_not_given_out_again():
    assert ordinals(repair_bytes(IN_PLACE["second output, last"]).data) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", NO_ROOM)
def test_a_repair_that_has_no_room_is_a_new_session(home, name):
    path = put(home / NAME, broken := NO_ROOM[name])
    planned = json.loads(invoke("repair", path, "--dry-run", "--json").stdout)["new_session"]
    assert not Path(planned).exists()
    result = follow(invoke("check", path), "To fix it")
    assert_healed(broken, new_session(path, result))
    assert (path.read_bytes(), Path(planned).exists()) == (broken, True)
    with pytest.raises(CorruptedSessionError, match="byte offsets"):
        repair_bytes(broken)


def test_a_new_session_is_made_once_and_never_overwritten(home):
    session = SessionManager(put(home / NAME, NO_ROOM["fused"]))
    first = session.repair().new_session
    assert session.repair().new_session == first
    put(first, used := first.read_bytes() + said(6, "more"))
    assert (session.repair().new_session != first, first.read_bytes()) == (True, used)


def test_a_recovery_that_loses_records_is_a_new_session(home):
    SessionManager(path := put(home / NAME, START)).checkpoint()
    put(path, GOOD + b"junk\n" + LAST)
    recovered = new_session(path, invoke("recover", path))
    assert recovered.splitlines()[1:] == START.splitlines()[1:]
    assert path.read_bytes() == GOOD + b"junk\n" + LAST


@pytest.mark.parametrize("damaged", [GOOD + LAST[:60], GOOD[:-200], b""], ids=len)
@pytest.mark.parametrize("remedy", ["repair", "recover"])
def test_a_torn_or_shortened_file_is_recovered_in_place(home, damaged, remedy):
    (session := SessionManager(put(home / NAME, GOOD))).checkpoint()
    put(session.path, damaged)
    remedies.make_usable(session, remedy, [].append)
    assert session.path.read_bytes() == GOOD.ljust(len(damaged))


def test_a_restore_is_refused_and_says_how_to_get_a_new_session(home):
    SessionManager(path := put(home / NAME, START)).checkpoint()
    put(path, GOOD)
    refused = invoke("restore", path, "@1")
    assert (refused.exit_code, path.read_bytes()) == (3, GOOD)
    other = re.search("`--to ['\"]?(.*?)['\"]?`", refused.stderr)[1]
    assert invoke("restore", path, "@1", "--to", other).exit_code == 0
    assert new_session(path, refused).splitlines()[1:] == START.splitlines()[1:]
    assert invoke("restore", other, "@1", "--to", path).exit_code == 3
    assert (invoke("reset", path).exit_code, path.read_bytes()) == (3, GOOD)


@pytest.mark.parametrize("remedy", ["repair", "recover", "reset"])
def test_nothing_unattended_moves_a_byte(home, remedy):
    (session := SessionManager(put(home / NAME, START))).checkpoint()
    put(session.path, NO_ROOM["a digit more"])
    with pytest.raises(GitStateError, match="byte offsets"):
        remedies.make_usable(session, remedy, pytest.fail)
    assert session.path.read_bytes() == NO_ROOM["a digit more"]


def test_a_fork_counts_on_from_its_parent(home):
    base = {"thread_id": "parent", "end_ordinal_exclusive": 98, "end_byte_offset": 5000}
    header = line(98, "session_meta", id=ID, history_mode="paginated", history_base=base)
    session = SessionManager(put(home / NAME, header + said(99, "one") + said(99, "two")))
    data = session.repair().new_session.read_bytes()
    assert ordinals(data) == [98, 99, 100]
    assert json.loads(data.splitlines()[0])["payload"]["history_base"] == base


def test_an_older_rollout_is_edited_like_any_file():
    legacy = re.sub(rb'"ordinal":\d+,|,"history_mode":"paginated"', b"", GOOD)
    assert repair_bytes(legacy + LAST[:60]).data == legacy


REFUSALS = json.loads((CASES / "refusals" / "manifest.json").read_bytes())


@pytest.mark.parametrize(
    "case", [c for c in REFUSALS if c["file"].startswith("codex--broken")], ids=lambda c: c["file"]
)
def test_the_fix_heals_each_refusal_in_a_paginated_rollout(home, case):
    records = map(json.loads, (CASES / "refusals" / case["file"]).read_bytes().splitlines()[1:])
    broken = HEADER + b"".join(line(n, r["type"], **r["payload"]) for n, r in enumerate(records, 1))
    path = put(home / NAME, broken)
    result = follow(invoke("check", path), "To fix it")
    healed = path.read_bytes()
    assert spans(healed) == spans(broken)
    if healed == broken:
        healed = new_session(path, result)
    else:
        follow(result, "To undo")
    assert_healed(broken, healed)
    assert all(kept.encode() in healed for kept in case["keep"])
    assert (re.search(case["must_not_match"].encode(), healed), path.read_bytes()) == (None, broken)
