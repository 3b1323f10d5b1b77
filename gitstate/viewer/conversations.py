"""Finds the conversation in each state, and keeps its versions as edits to a list of records."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gitstate._util.paths import format_path
from gitstate.core.conversation import as_message
from gitstate.encoding import LazyValue
from gitstate.transcripts import formats
from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.documents.document import LIST_KEYS
from gitstate.transcripts.values import scrubbed
from gitstate.viewer.edits import Comparer, line_edits, lines_of, sequence_edits
from gitstate.viewer.messages import Shown, show_record, show_unreadable

Splice = tuple[int, int, list[int]]
Form = Literal["list", "lines", "document"]
"""A list of messages, or a session file's text: a record to a line, or one JSON document."""

_SAMPLE = 50
_DEEPEST_SEARCH = 3
_WIDEST_SEARCH = 64
_SNAPSHOT_EVERY = 64


class Record(NamedTuple):
    value: Any
    """In a file of lines, the line's bytes."""
    is_unicode: bool
    shown: Shown


class Found(NamedTuple):
    """The conversation in one state."""

    path: tuple[Any, ...]
    form: Form
    view: LazyValue
    version: int = -1


@dataclass
class Version:
    base: int | None
    splices: list[Splice]
    path: str
    form: Form
    depth: int
    snapshot: list[int] | None = None


class Conversations:
    def __init__(self, comparer: Comparer) -> None:
        self.records: list[Record] = []
        self.versions: list[Version] = []
        self._comparer = comparer
        self._known: dict[tuple[Form, bytes], int] = {}
        self._searched: set[object] = set()

    def add(self, memory: LazyValue, before: Found | None) -> Found | None:
        """Notes the conversation in a state's memory, given the one in its parent's."""
        found = (before and self._again(memory, before)) or self._search(memory, ())
        if found is None:
            return None
        if before and (before.path, before.form) != (found.path, found.form):
            before = None
        if before and before.view.fingerprint == found.view.fingerprint:
            return before
        base = before.version if before else None
        depth = 0 if base is None else self.versions[base].depth + 1
        splices = list(self._splices(before.view if before else None, found))
        version = Version(base, splices, format_path(("memory", *found.path)), found.form, depth)
        self.versions.append(version)
        if depth % _SNAPSHOT_EVERY == 0:
            version.snapshot = self.record_ids(len(self.versions) - 1)
        return found._replace(version=len(self.versions) - 1)

    def record_ids(self, number: int) -> list[int]:
        version, later = self.versions[number], []
        while version.snapshot is None:
            later.append(version)
            if version.base is None:
                break
            version = self.versions[version.base]
        ids = list(version.snapshot or ())
        for version in reversed(later):
            for start, count, new in reversed(version.splices):
                ids[start : start + count] = new
        return ids

    def _again(self, memory: LazyValue, before: Found) -> Found | None:
        view = memory
        for key in before.path:
            children = self._comparer.children(view) if self._comparer.shape(view) == "dict" else []
            child = next((child for name, child in children if name == key), None)
            if child is None:
                return None
            view = child
        if before.form == "list":
            return before._replace(view=view) if view.shape == "list" else None
        if view.shape not in ("str", "bytes"):
            return None
        # A damaged file is still the session that it was.
        return before._replace(view=view, form=self._form_of_text(view) or before.form)

    def _search(self, view: LazyValue, path: tuple[Any, ...]) -> Found | None:
        shape = self._comparer.shape(view)
        if shape in ("str", "bytes") and path == ("content",):
            form = self._form_of_text(view)
            return Found(path, form, view) if form else None
        if shape != "list" and (shape != "dict" or len(path) == _DEEPEST_SEARCH):
            return None
        # A list is judged by its start.
        pieces = self._comparer.pieces(view)[: 1 if shape == "list" else None]
        pieces = [piece for piece in pieces if (piece.id, path) not in self._searched]
        pairs = [pair for piece in pieces for pair in piece.children()]
        if shape == "list":
            is_conversation = _are_messages([child for _, child in pairs[:_SAMPLE]])
            found = Found(path, "list", view) if is_conversation else None
        else:
            pairs.sort(key=lambda pair: pair[0] not in LIST_KEYS)
            inside = (self._search(child, (*path, key)) for key, child in pairs[:_WIDEST_SEARCH])
            found = next(filter(None, inside), None)
        if found is None:
            self._searched.update((piece.id, path) for piece in pieces if piece.id)
        return found

    def _form_of_text(self, view: LazyValue) -> Form | None:
        text = self._comparer.text(view)
        first = _parsed(text[: text.find(b"\n") + 1 or len(text)])
        if isinstance(first, dict) and formats.recognise([first], None, None):
            return "lines"
        document = open_bytes(text)
        if document.recognise(None) is None:
            return None
        return "lines" if document.has_lines else "document"

    def _splices(self, old: LazyValue | None, new: Found) -> Iterator[Splice]:
        comparer = self._comparer
        if new.form == "list":
            for change in comparer.child_edits(old, new.view):
                yield change.start, len(change.old), [self._item(view) for _, view in change.new]
            return
        before, after = comparer.text(old) if old else b"", comparer.text(new.view)
        if new.form == "lines":
            edits = [edit for _, edit in line_edits(before, after)]
        else:
            edits = list(sequence_edits(_document_items(before), _document_items(after)))
        for edit in edits:
            yield edit.start, len(edit.old), [self._line(new.form, line) for line in edit.new]

    def _item(self, view: LazyValue) -> int:
        number = self._known.setdefault(("list", view.fingerprint), len(self.records))
        if number == len(self.records):
            value = _message_value(view)
            self.records.append(Record(value, scrubbed(value) is value, show_record(value)))
        return number

    def _line(self, form: Form, line: bytes) -> int:
        number = self._known.setdefault((form, line), len(self.records))
        if number == len(self.records):
            value = _parsed(line)
            shown = show_unreadable(line) if value is None else show_record(value)
            self.records.append(Record(line if form == "lines" else value, False, shown))
        return number


def _message_value(view: LazyValue) -> Any:
    return view.value(plain=True, unknown=as_message)


def _are_messages(views: list[LazyValue]) -> bool:
    if not any(view.shape in ("dict", "list") for view in views):
        return False
    return formats.recognise([_message_value(view) for view in views], None, None) is not None


def _document_items(text: bytes) -> Sequence[bytes]:
    document = open_bytes(text)
    if document.has_lines:
        return lines_of(text)
    return [json.dumps(entry.value, default=str).encode() for entry in document.entries]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
