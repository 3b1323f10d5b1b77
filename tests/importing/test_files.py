import codecs
import io
import json

import pytest

from gitstate import InvalidInputError
from gitstate.importing import files

RECORDS = [{"text": "Zoë 😀 a\u2028b\x85c", "big": 2**80, "nan": float("nan")}, {"n": -0.0}]
FORMS = {
    "clean": lambda text: text.encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: codecs.BOM_UTF8 + text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be with a mark": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-le with none": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
}


def read(data):
    return files.read_stream(io.BytesIO(data), "run.json")


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_values(form):
    document = json.dumps(RECORDS, indent=2, ensure_ascii=False) + "\n"
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
    assert repr(read(FORMS[form](document)).value()) == repr(RECORDS)
    assert repr(read(FORMS[form](lines)).values()) == repr(RECORDS)


def test_joined_files_and_indented_records_are_read():
    joined = '{"a": 1}\n'.encode("utf-8-sig") + '{\n "a": 2\n}'.encode("utf-8-sig")
    assert read(joined).values() == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b'{\n  "a": 1,\n  "b": oops\n}', "line 3, column 8: expecting value"),
        (b'{\r  "a": 1\r  "b": 2}', "line 3, column 3"),
        (codecs.BOM_UTF8 + b"[1, ?]", "line 1, column 5"),
        (b"[1, 2,]", "no comma before"),
        (b"{'a': 1}", "double quotes"),
        (b"// note\n{}", "no comments"),
        (b"```json\n{}\n```", "code fence"),
        (b'{"a": 1}\n{"a": "cut', "line 2, column 11: it ends in the middle"),
        (b'{"a": 1}\n{"a":\n{"a": 3}\n{"a": 4}\n', "record that starts on line 2"),
        (b'{"a": 1}\n\0\0\0\0', "line 2, column 1: this is a NUL"),
        (b'["ok",\n "caf\xe9"]', "line 2, column 6: the byte 0xe9 is not valid UTF-8"),
        (codecs.BOM_UTF8 + b'"caf\xe9"', "line 1, column 5: the byte 0xe9"),
        (b'["1e999",\n 1e999]', "line 2, column 2: this number is too large"),
        (b"[" + b"9" * 4001 + b"]", "column 2: this integer has more than 4,000 digits"),
        (b"[" * 100_000, "nested more than 240"),
        (b" \n", "nothing in run.json"),
        (b"\x1f\x8b\x08\x00", "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_says_where_and_why(data, said):
    with pytest.raises(InvalidInputError, match=said):
        read(data).values()


def test_one_value_means_one():
    with pytest.raises(InvalidInputError, match=r"line 2, column 1.*gitstate import"):
        read(b"{}\n{}").value()


def test_too_much_is_refused_without_reading_it_all(tmp_path, monkeypatch):
    with open(tmp_path / "sparse.json", "wb") as file:
        file.truncate(files.MAX_SIZE + 1)
    with pytest.raises(InvalidInputError, match="more than 1 GiB"):
        files.read_file(tmp_path / "sparse.json")
    monkeypatch.setattr(files, "MAX_SIZE", 100)
    stream = io.BytesIO(b" " * (3 << 20))
    with pytest.raises(InvalidInputError, match="limit for one state"):
        files.read_stream(stream, "the input")
    assert stream.read(1)
