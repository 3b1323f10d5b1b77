"""A repair leaves a file as its writer wrote it."""

import json

import pytest

from gitstate.errors import CorruptedSessionError, InvalidInputError
from gitstate.transcripts import check_bytes, repair_bytes
from tests.transcripts.histories import build, codes, lines, script

ASK = b'{ "role":"user", "content":"caf\\u00e9 \xe2\x80\xa8", "n":NaN, "m":1.50 }'
ORPHAN = b'{"role":"tool","tool_call_id":"a","content":"x"}'


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_encoding_line_ends_and_blank_lines_stay(newline, mark, encoding):
    def file(*stored):
        return (mark + b"".join(line + newline for line in stored).decode()).encode(encoding)

    data = file(ASK, b"", ORPHAN, b"  ", ASK)
    assert [(f.code, f.line) for f in check_bytes(data).findings] == [("orphan-result", 3)]
    assert repair_bytes(data).data == file(ASK, b"", b"  ", ASK)
    assert repair_bytes(file(ASK, ASK)[:-7]).data == file(ASK)


def test_an_edited_line_keeps_its_numbers():
    line = b'{"role":"assistant","content":"a",%s"n":[123456789012345678901234567890,1e999,1.10]}\n'
    assert repair_bytes(line % b'"tool_calls":[],').data == line % b""


@pytest.mark.parametrize("indent", [None, 1, 4, "\t"])
@pytest.mark.parametrize("wrap", [list, lambda messages: {"messages": messages, "n": 10**30}])
def test_a_json_file_keeps_its_layout(indent, wrap):
    healthy = build("openai-chat", script(0))
    broken = [*healthy[:-1], json.loads(ORPHAN), healthy[-1] | {"tool_calls": []}]
    repaired = repair_bytes(json.dumps(wrap(broken), indent=indent).encode())
    assert repaired.data == json.dumps(wrap(healthy), indent=indent).encode()
    assert [change.index for change in repaired.changes] == [len(broken) - 2, len(broken) - 1]


def test_fused_records_are_parted():
    assert repair_bytes(ASK + ASK + b"\n" + ASK + b"\n").data == (ASK + b"\n") * 3


def test_a_record_is_told_from_a_field_of_the_torn_one_before_it():
    whole = b'{"type":"human","data":{"type":"human","content":"q"}}'
    for end in range(1, len(whole)):
        assert codes(check_bytes(whole + b"\n" + whole[:end])) == ["truncated-line"]
        fused = whole + b"\n" + whole[:end] + whole + b"\n"
        assert codes(check_bytes(fused)) == ["corrupt-line"]
        assert repair_bytes(fused).data == (whole + b"\n") * 2


def test_bytes_that_are_not_utf8_do_not_cost_the_message():
    data = b'{"role":"user","content":"a\xffb"}\n'
    assert codes(check_bytes(data)) == ["invalid-unicode"]
    assert json.loads(repair_bytes(data).data)["content"] == "a\ufffdb"


def test_damage_inside_a_json_list_is_not_repaired_by_cutting_off_the_rest():
    data = b"[" + ASK + b",\0\0\0" + ASK + b"," + ASK + b"]"
    assert codes(check_bytes(data)) == ["corrupt-line"]
    with pytest.raises(CorruptedSessionError, match="earlier version"):
        repair_bytes(data)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\0" * 50,
        b"# Notes\nSend this:\n" + ASK + b"\n",
        b'{\n  "example":\n' + ASK + b"\n}\n",
        b'{"level":"info","message":"up"}\n',
        b"[" * 5000,
        bytes(range(256)),
        lines([{"messages": [json.loads(ORPHAN)]}] * 2),
    ],
    ids=lambda data: repr(data[:12]),
)
def test_other_files_are_never_ok_and_never_mended(data):
    assert codes(check_bytes(data)) == ["unrecognised"]
    with pytest.raises(CorruptedSessionError):
        repair_bytes(data)


def test_text_is_refused_with_advice():
    with pytest.raises(InvalidInputError, match="binary mode"):
        check_bytes("[]")
