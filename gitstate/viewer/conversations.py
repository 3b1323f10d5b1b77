"""The versions of a run's conversation, as edits to a list of records."""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache

from gitstate._util.paths import format_path
from gitstate.core import conversation
from gitstate.core.conversation import ConversationFinder, Form, Location
from gitstate.core.parts import MEMORY, Keys
from gitstate.encoding import LazyValue
from gitstate.transcripts.display import Shown, show_record, show_unreadable
from gitstate.transcripts.documents import open_bytes
from gitstate.transcripts.values import scrubbed
from gitstate.viewer.edits import Comparer, line_edits, lines_of, sequence_edits

Splice = tuple[int, int, list[int]]

_SNAPSHOT_EVERY = 64
_MAX_LIST_DEPTH, _MAX_KEYS_SEARCHED, _MAX_VERDICTS_KEPT = 3, 64, 8192


class StoredMessage(NamedTuple):
    value: Any
    """In a file of lines, the line's bytes."""
    is_unicode: bool
    shown: Shown


class Tracked(NamedTuple):
    """A list of messages in one state, and its index in `Conversations.versions`."""

    location: Location
    version: int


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
        self.records: list[StoredMessage] = []
        self.versions: list[Version] = []
        self._comparer = comparer
        self._known: dict[tuple[Form, bytes], int] = {}
        self._finder = ConversationFinder()
        self._holds_messages: LRUCache[Hashable, bool] = LRUCache(_MAX_VERDICTS_KEPT)

    def add(self, memory: LazyValue, before: Sequence[Tracked]) -> list[Tracked]:
        """Records a memory's lists of messages, given those before. The conversation is first."""
        old = before[0].location if before else None
        new = self._at_same_path(memory, old) if old else None
        if new is None:
            new = self._finder.find(memory)
        elif new.is_guess and (found := self._finder.find(memory)) and not found.is_guess:
            new = found  # A list of examples may be saved before the conversation starts.
        known = {tracked.location[:2]: tracked for tracked in before}
        lists = self._message_lists(memory, ())
        locations = {each[:2]: each for each in ([new] if new else []) + lists}
        return [self._track(each, known.get(place)) for place, each in locations.items()]

    def _message_lists(self, value: LazyValue, path: Keys) -> list[Location]:
        """Every list of messages in a value. It looks again only at what has changed."""
        comparer = self._comparer
        shape = comparer.shape(value)
        if shape == "list":
            # A list is judged by its first item, so that one which grows is judged once.
            first = [hash(item.fingerprint) for _, item in comparer.first_children(value, 1)]
            if (key := (path, shape, *first)) not in self._holds_messages:
                self._holds_messages[key] = bool(self._finder.find(value, path))
            return [Location(path, "list", value)] if self._holds_messages[key] else []
        if shape != "dict" or len(path) == _MAX_LIST_DEPTH:
            return []
        if (key := (path, hash(value.fingerprint))) in self._holds_messages:
            return []
        children = comparer.first_children(value, _MAX_KEYS_SEARCHED)
        lists = [each for name, at in children for each in self._message_lists(at, (*path, name))]
        if not lists:
            self._holds_messages[key] = False
        return lists

    def _track(self, new: Location, before: Tracked | None) -> Tracked:
        old = before.location if before else None
        if before and before.location.value.fingerprint == new.value.fingerprint:
            return before
        base = before.version if before else None
        depth = 0 if base is None else self.versions[base].depth + 1
        splices = list(self._splices(old.value if old else None, new))
        version = Version(base, splices, format_path((MEMORY, *new.path)), new.form, depth)
        self.versions.append(version)
        if depth % _SNAPSHOT_EVERY == 0:
            version.snapshot = self.record_ids(len(self.versions) - 1)
        return Tracked(new, len(self.versions) - 1)

    def lineages(self) -> list[list[int]]:
        """The versions, grouped by the list that they are versions of."""
        groups: list[list[int]] = []
        for number, version in enumerate(self.versions):
            groups.append([] if version.base is None else groups[version.base])
            groups[-1].append(number)
        return [group for number, group in enumerate(groups) if group[0] == number]

    def record_ids(self, number: int) -> list[int]:
        version = self.versions[number]
        if version.snapshot is not None:
            return list(version.snapshot)
        ids = [] if version.base is None else self.record_ids(version.base)
        for start, count, new in reversed(version.splices):
            ids[start : start + count] = new
        return ids

    def _at_same_path(self, memory: LazyValue, old: Location) -> Location | None:
        """A list that was emptied, or a file that was damaged, is still the conversation."""
        value = memory
        for key in old.path:
            is_dict = self._comparer.shape(value) == "dict"
            children = self._comparer.children(value) if is_dict else []
            if value is memory and (preferred := conversation.preferred_child(children)):
                children = [preferred]
            child = next((child for name, child in children if name == key), None)
            if child is None:
                return None
            value = child
        if old.form == "list":
            return old._replace(value=value) if value.shape == "list" else None
        if value.shape not in ("str", "bytes"):
            return None
        form = conversation.form_of_text(self._comparer.text(value))
        return Location(old.path, form or old.form, value)

    def _splices(self, old: LazyValue | None, new: Location) -> Iterator[Splice]:
        comparer = self._comparer
        if new.form == "list":
            for change in comparer.child_edits(old, new.value):
                yield change.start, len(change.old), [self._item(view) for _, view in change.new]
            return
        before, after = comparer.text(old) if old else b"", comparer.text(new.value)
        if new.form == "lines":
            edits = [edit for _, edit in line_edits(before, after)]
        else:
            edits = list(sequence_edits(_document_items(before), _document_items(after)))
        for edit in edits:
            yield edit.start, len(edit.old), [self._line(new.form, line) for line in edit.new]

    def _item(self, view: LazyValue) -> int:
        number = self._known.setdefault(("list", view.fingerprint), len(self.records))
        if number == len(self.records):
            value = view.value(plain=True, unknown=conversation.as_message, opaque=True)
            self.records.append(StoredMessage(value, scrubbed(value) is value, show_record(value)))
        return number

    def _line(self, form: Form, line: bytes) -> int:
        number = self._known.setdefault((form, line), len(self.records))
        if number == len(self.records):
            value = conversation.parse_line(line)
            shown = show_unreadable(line) if value is None else show_record(value)
            self.records.append(StoredMessage(line if form == "lines" else value, False, shown))
        return number


def _document_items(text: bytes) -> Sequence[bytes]:
    document = open_bytes(text)
    if document.has_lines:
        return lines_of(text)
    return [json.dumps(entry.value, default=str).encode() for entry in document.entries]
