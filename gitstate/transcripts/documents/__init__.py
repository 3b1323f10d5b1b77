"""A list or a file's bytes as entries, and back, leaving untouched entries as they were written."""

import codecs
import re
from collections.abc import Iterable, Mapping
from typing import Any

from gitstate.errors import InvalidInputError
from gitstate.transcripts.documents.document import Document, from_value
from gitstate.transcripts.documents.json_file import read_json
from gitstate.transcripts.documents.json_lines import JsonLines

__all__ = ["Document", "open_bytes", "open_history"]

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def open_history(history: Any) -> Document:
    if isinstance(history, Iterable) and not isinstance(history, (str, bytes, bytearray, Mapping)):
        history = list(history)
    return from_value(history)


def open_bytes(data: bytes, exact: bool = False) -> Document:
    """With `exact`, slower, but numbers keep every digit and the document can be written."""
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise InvalidInputError(
            f"Expected a file's bytes, got {type(data).__name__}. Read the file in binary mode."
        )
    data = bytes(data)
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
    wide, body = _BYTE_ORDER_MARKS.get(mark, ""), data[len(mark) :]
    if not mark and re.match(rb"[\[{]\0[^\0]\0|\0[\[{]\0[^\0]", data):
        wide = "utf-16-le" if data[0] else "utf-16-be"
    if wide:
        even = len(body) & ~1
        torn = b"\0" if even < len(body) else b""
        body = body[:even].decode(wide, "surrogatepass").encode("utf-8", "surrogatepass") + torn
    document = read_json(body, exact) or JsonLines(body, exact)
    document.mark, document.wide_encoding = mark, wide
    return document
