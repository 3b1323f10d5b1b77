"""A file that is one JSON value: a list of messages, or a request body around one."""

import json
import re
from typing import Any

import orjson

from gitstate.transcripts.documents import exact, lenient_json
from gitstate.transcripts.documents.document import LIST_KEYS, Document, from_value, list_key
from gitstate.transcripts.model import Entry, Fault

_SPACE = re.compile(r"[ \t\r\n]*")
_OPENS_LIST = re.compile(rb'\s*\[\s*([\[\]{"]|\Z)')
_OPENS_OBJECT = re.compile(rb"\s*\{[^\n]*")
_OPENS_FENCE = re.compile(rb"\s*(```|~~~)[^\n]*\n\s*[\[{]")
_CUT_TOKEN = re.compile(r"[\w.+\\-]{0,16}")


def read_json(data: bytes, keep_sources: bool) -> Document | None:
    """None where the file is not a single JSON list or request body."""
    if _OPENS_FENCE.match(data):
        return Document("its JSON is inside a Markdown code fence. Remove the fence's lines")
    if not _OPENS_LIST.match(data):
        first_line = _OPENS_OBJECT.match(data)
        if first_line is None or _is_a_record(first_line[0], data):
            return None
    try:
        parsed = from_value(orjson.loads(data), valid_unicode=True)
        if parsed.unreadable or not keep_sources:
            return parsed
    except orjson.JSONDecodeError:
        pass
    document = JsonFile(data)
    if document.has_list:
        return _read_leniently(document, data)
    # The lines of an indented file are not records, whatever they look like.
    return from_value({}) if re.match(rb"\s*\{\s*\n\s+\"", data) else None


def _read_leniently(document: "JsonFile", data: bytes) -> Document:
    if all(fault.remedy for fault in document.faults):
        return document
    corrected = JsonFile(exact.encode(lenient_json.corrected(exact.decode(data))))
    if corrected.faults or corrected.unreadable:
        return document
    corrected.faults = document.faults
    corrected.faults[0].remedy = lenient_json.REMEDY
    return corrected


def _is_a_record(first_line: bytes, data: bytes) -> bool:
    try:
        value = exact.decoder.decode(exact.decode(first_line))
    except exact.UNPARSEABLE:
        return False
    return not list_key(value) or _OPENS_OBJECT.match(data, len(first_line)) is not None


class JsonFile(Document):
    """Finds where each item of the list lies in the text."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self._source = exact.decode(data)
        self._ascii = data.isascii()
        self._spaced = exact.is_spaced(data)
        self._head = self._tail = self._lead = ""
        self._fields: dict[str, Any] = {}
        self._at = 0
        self._complete_to = 0  # the end of the last complete field after the list
        self._list_end = 0
        self.body = self._fields
        self.has_list = False
        try:
            self._read()
        except json.JSONDecodeError as error:
            self._report(error)
        except RecursionError:
            self.unreadable = "it is nested too deeply"

    def _skip_space(self) -> str:
        self._at = _SPACE.match(self._source, self._at).end()  # type: ignore[union-attr]
        return self._source[self._at : self._at + 1]

    def _take(self, choices: str) -> str:
        found = self._skip_space()
        if not found or found not in choices:
            raise json.JSONDecodeError(f"Expecting one of {choices}", self._source, self._at)
        self._at += 1
        return found

    def _value(self) -> Any:
        self._skip_space()
        value, self._at = exact.decoder.raw_decode(self._source, self._at)
        return value

    def _read(self) -> None:
        if self._skip_space() == "[":
            self._read_list()
        else:
            self._read_body()
        if self._skip_space():
            raise json.JSONDecodeError("Extra data", self._source, self._at)
        self._tail = self._source[self._list_end :]

    def _read_body(self) -> None:
        self._take("{")
        while True:
            key = str(self._value())
            self._take(":")
            is_list = self._skip_space() == "[" and key in LIST_KEYS
            if is_list and not self.has_list and "role" not in self._fields:
                self._fields[key] = []
                self._read_list()
            else:
                self._fields[key] = self._value()
                if self.has_list and self._at < len(self._source):  # a number may be cut short
                    self._complete_to = self._at
            if self._take(",}") == "}":
                return

    def _read_list(self) -> None:
        self._take("[")
        self.has_list = True
        self._head = self._source[: self._at]
        self._list_end = start = self._at
        is_closed = self._skip_space() == "]" and self._take("]") == "]"
        while not is_closed:
            self._skip_space()
            self._lead = self._source[start : self._at] if len(self.entries) < 2 else self._lead
            value = self._value()
            written = exact.encode(self._source[start : self._at])
            self.entries.append(Entry(value, len(self.entries), written))
            self._list_end = self._at
            is_closed = self._take(",]") == "]"
            start = self._at
        self._complete_to = self._at

    def _report(self, error: json.JSONDecodeError) -> None:
        rest = self._source[error.pos :].rstrip("\0 \t\r\n")
        is_cut = error.msg.startswith("Unterminated string") or _CUT_TOKEN.fullmatch(rest)
        if not is_cut or (error.msg == "Extra data" and rest):
            problem = f"the JSON is damaged at line {error.lineno}, column {error.colno}"
            self.faults.append(Fault("corrupt-line", len(self.entries), problem))
            return
        newline = "\r\n" if "\r\n" in self._lead else "\n" if "\n" in self._lead else ""
        closed = self._source[self._list_end : self._complete_to] or newline + "]"
        self._tail = closed + (newline + "}" if self._fields else "") + newline
        problem = "the file ends before its JSON does"
        remedy = "closed it after the last whole item"
        lost = self._source[max(self._list_end, self._complete_to) :].strip(", \t\r\n")
        self.faults.append(
            Fault("truncated-line", len(self.entries), problem, remedy, removes=lost)
        )
        if not self.entries:
            self.unreadable = "it holds no complete message"

    def render(self, entries: list[Entry]) -> bytes:
        written = (entry.source or exact.encode(self._dump(entry.value)) for entry in entries)
        return exact.encode(self._head) + b",".join(written) + exact.encode(self._tail)

    def _dump(self, value: Any) -> str:
        """An item in the layout of its neighbours."""
        first = exact.decode(self.entries[0].source or b"") if self.entries else ""
        inner = re.match(r"\s*[{\[]\r?\n([ \t]*)", first)
        margin = self._lead.rpartition("\n")[2]
        indent = inner[1].removeprefix(margin) if inner else None
        newline = "\r\n" if "\r\n" in self._lead else "\n"
        source = exact.dump(value, indent, self._spaced, self._ascii)
        return self._lead + source.replace("\n", newline + margin)
