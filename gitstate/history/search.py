"""Whether a state holds some text. A stored file or folder is looked at only once."""

import json
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from gitstate import encoding
from gitstate._util.objects import Source, TreeEntry
from gitstate.core.parts import Keys, state_parts_of, value_at
from gitstate.encoding import LazyValue, Record
from gitstate.encoding.deserializing import has_tags, reporting_damage
from gitstate.encoding.layout import TYPE_FILE, links_of, parse_name
from gitstate.errors import InvalidInputError
from gitstate.repo.commits import Commit

_MOST_REMEMBERED = 200_000


class SearchText:
    """Text to look for in keys and values: as it is, or as JSON inside a string would spell it."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not text:
            raise InvalidInputError(f"Give some text to look for, not {text!r}.")
        self.text = text
        escaped = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (False, True))
        self.spellings = {text, *escaped}
        self.encoded = {_utf8(spelling) for spelling in self.spellings}

    def is_in_bytes(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self.encoded)

    def is_in(self, value: Any) -> bool:
        stack = [value]
        while stack:
            value = stack.pop()
            if isinstance(value, str):
                if any(spelling in value for spelling in self.spellings):
                    return True
            elif isinstance(value, bytes):
                if self.is_in_bytes(value):
                    return True
            else:
                stack += _contents(value)
        return False


def _contents(value: Any) -> list[Any]:
    """What is inside a container, or how any other value is stored."""
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, Record):
        return [value.fields]
    if type(value) is int and value.bit_length() < 64:
        return [str(value)]
    stored = encoding.dumps(value, root="value").decode()
    if not stored.startswith("{"):
        return [stored]
    tagged = json.loads(stored)
    return [encoding.loads(stored.encode(), plain=True) if "class" in tagged else tagged["value"]]


class _Span(NamedTuple):
    """Some chunks of a long text, with enough of each end to find what lies across a cut."""

    holds: bool
    head: bytes
    tail: bytes


class Search:
    """Looks for one text in many checkpoints, in the whole state or under a path."""

    def __init__(self, text: SearchText, path: Keys = ()) -> None:
        self._text, self._path = text, path
        self._overlap = max(map(len, text.encoded))
        self._in_files = {_utf8(json.dumps(s, ensure_ascii=False)[1:-1]) for s in text.spellings}
        self._known: dict[TreeEntry, bool] = {}
        self._spans: dict[TreeEntry, _Span] = {}
        self._last: tuple[bytes, bool] = (b"", False)

    def holds(self, source: Source, commit: Commit | None) -> bool:
        if commit is None:
            return False
        if self._last[0] != commit.tree:
            if len(self._known) + len(self._spans) > _MOST_REMEMBERED:
                self._known, self._spans = {}, {}
            with reporting_damage():
                self._last = (commit.tree, self._in_state(source, commit))
        return self._last[1]

    def _in_state(self, source: Source, commit: Commit) -> bool:
        if not self._path:
            return any(self._in(source, part) for part in state_parts_of(source, commit).values())
        view = value_at(source, commit, self._path)
        if view is None:
            return False
        return self._in(source, view.entry) if view.entry else self._in_small(view)

    def _in_small(self, view: LazyValue) -> bool:
        return self._may_be_in(view.fingerprint) and self._text.is_in(view.value(plain=True))

    def _may_be_in(self, stored: bytes) -> bool:
        return has_tags(stored) or any(spelling in stored for spelling in self._in_files)

    def _in(self, source: Source, entry: TreeEntry) -> bool:
        known = self._known.get(entry)
        if known is None:
            if entry.is_folder:
                known = self._in_folder(source, entry)
            else:
                stored = source.read_file(entry.id)
                known = self._may_be_in(stored) and self._text.is_in(
                    encoding.loads(stored, plain=True)
                )
            self._known[entry] = known
        return known

    def _in_folder(self, source: Source, folder: TreeEntry) -> bool:
        entries = source.read_folder(folder.id)
        first = next(iter(entries), "")
        if not first[:1].isdigit():
            return any(self._in(source, entries[name]) for name in entries if name != TYPE_FILE)
        kind = parse_name(first).kind
        if kind in ("str", "bytes"):
            return self._span(source, folder).holds
        if kind == "dict" and self._text.is_in([parse_name(name).key or "" for name in entries]):
            return True
        answers = list(map(self._known.get, entries.values()))
        return True in answers or any(
            self._in(source, entry)
            for entry, answer in zip(entries.values(), answers, strict=True)
            if answer is None
        )

    def _span(self, source: Source, entry: TreeEntry) -> _Span:
        if entry not in self._spans:
            overlap = self._overlap
            if entry.is_folder:
                holds, head, tail = False, b"", b""
                for _, child in links_of(source.read_folder(entry.id)):
                    span = self._span(source, child)
                    holds = holds or span.holds or self._text.is_in_bytes(tail + span.head)
                    head, tail = (head + span.head)[:overlap], (tail + span.tail)[-overlap:]
            else:
                data = source.read_file(entry.id)
                holds, head, tail = self._text.is_in_bytes(data), data[:overlap], data[-overlap:]
            self._spans[entry] = _Span(holds, head, tail)
        return self._spans[entry]


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
