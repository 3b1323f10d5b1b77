"""Whether a state contains some text. Each stored file or folder is searched only once."""

import json
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from gitstate import encoding
from gitstate._util.objects import Source, TreeEntry
from gitstate._util.paths import file_path, is_file_path
from gitstate.core.delta_channels import Assembled
from gitstate.core.parts import STATE_PARTS, Keys, state_parts_of, value_at
from gitstate.encoding import LazyValue, Record, arrays, raw_text
from gitstate.encoding.deserializing import has_tags, reporting_damage
from gitstate.encoding.layout import TYPE_FILE, links_of, parse_name
from gitstate.encoding.scalars import as_bytes
from gitstate.errors import InvalidInputError
from gitstate.history.files import Side
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.workdir import trees
from gitstate.workdir.trees import FOLDER, File

MAX_CACHE_ENTRIES = 100_000


class SearchText:
    """Text to look for in keys and values: as it is, or escaped as in a string of JSON."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not text:
            raise InvalidInputError(f"Give some text to look for, not {text!r}.")
        self.text = text
        escaped = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (False, True))
        self.spellings = {text, *escaped}
        self.encoded = {as_bytes(spelling) for spelling in self.spellings}

    def is_in_bytes(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self.encoded)

    def is_in(self, value: Any) -> bool:
        stack = [value]
        while stack:
            value = stack.pop()
            if isinstance(value, str):
                if any(spelling in value for spelling in self.spellings):
                    return True
            elif isinstance(value, bytes | bytearray):
                if self.is_in_bytes(bytes(value)):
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
    if array := arrays.as_array(value):
        return [array.texts()]
    if type(value) is int and value.bit_length() < 64:
        return [str(value)]
    stored = encoding.dumps(value, root="value").decode()
    if not stored.startswith("{"):
        return [stored]
    tagged = json.loads(stored)
    return [encoding.loads(stored.encode(), plain=True) if "class" in tagged else tagged["value"]]


class _Span(NamedTuple):
    """The result for some chunks of a long text, and their ends, for a match across chunks."""

    contains: bool
    head: bytes
    tail: bytes


class Search:
    """Looks for one text in many checkpoints, in the whole state and its files, or under a path."""

    def __init__(self, text: SearchText, path: Keys = ()) -> None:
        self._text, self._path = text, path
        self._overlap = max(map(len, text.encoded))
        self._in_files = {as_bytes(json.dumps(s, ensure_ascii=False)[1:-1]) for s in text.spellings}
        self._cache = FIFOCache[TreeEntry, bool](MAX_CACHE_ENTRIES)
        self._spans = FIFOCache[TreeEntry, _Span](MAX_CACHE_ENTRIES)
        self._files = FIFOCache[File, bool](MAX_CACHE_ENTRIES)
        self._parts = WeakKeyDictionary[LazyValue, bool]()
        self._last: tuple[bytes, bool] = (b"", False)

    def contains(self, source: ObjectStore, commit: Commit | None) -> bool:
        if commit is None:
            return False
        if self._last[0] != commit.tree:
            with reporting_damage():
                found = not is_file_path(self._path) and self._in_state(source, commit)
                if not found and (not self._path or is_file_path(self._path)):
                    file = Side.of(source, commit).at(self._path[1] if self._path else "")
                    found = file is not None and self._in_file(source, file)
                self._last = (commit.tree, found)
        return self._last[1]

    def _in_file(self, source: ObjectStore, file: File) -> bool:
        """In a user's file, or in any file of a folder."""
        known = self._files.get(file)
        if known is None:
            if file.mode == FOLDER:
                inside = [File(mode, id) for mode, _, id in source.read_rows(file.id)]
                known = any(self._in_file(source, child) for child in inside)
            else:
                known = self._text.is_in_bytes(source.read_file(file.id))
            self._files[file] = known
        return known

    def _in_state(self, source: Source, commit: Commit) -> bool:
        if not self._path:
            return any(self._in(source, part) for part in state_parts_of(source, commit).values())
        value = value_at(source, commit, self._path)
        if value is None:
            return False
        return self.is_in(source, value)

    def is_in(self, source: Source, value: LazyValue) -> bool:
        if value.entry:
            return self._in(source, value.entry)
        if isinstance(value, Assembled):
            keys = [key for key, _ in value.children()] if value.shape == "dict" else []
            return self._text.is_in(keys) or any(
                self._in_part(source, part) for _, part in value.children()
            )
        return self._may_be_in(value.fingerprint) and self._text.is_in(value.value(plain=True))

    def path_in(self, source: ObjectStore, commit: Commit) -> Keys:
        """The first place in a checkpoint that holds the text. Empty if none does."""
        if is_file_path(self._path):
            return self._path
        for keys in [self._path] if self._path else [(part,) for part in STATE_PARTS]:
            if (value := value_at(source, commit, keys)) and self.is_in(source, value):
                return *keys, *self.keys_in(source, value)
        for name, _, file in trees.changes(source, None, Side.of(source, commit).files.tree):
            if file and self._in_file(source, file):
                return file_path(name)
        return ()

    def keys_in(self, source: Source, value: LazyValue) -> Keys:
        """The way down to the text, in a value that holds it."""
        keys = []
        while True:
            for key, child in value.children():
                if self.is_in(source, child) or (value.shape == "dict" and self._text.is_in(key)):
                    keys.append(key)
                    value = child
                    break
            else:
                return tuple(keys)

    def _in_part(self, source: Source, part: LazyValue) -> bool:
        """The steps of a subgraph share the objects that their states are made of."""
        known = self._parts.get(part)
        if known is None:
            known = self._parts[part] = self.is_in(source, part)
        return known

    def _may_be_in(self, stored: bytes) -> bool:
        return has_tags(stored) or any(spelling in stored for spelling in self._in_files)

    def _in(self, source: Source, entry: TreeEntry) -> bool:
        known = self._cache.get(entry)
        if known is None:
            if entry.is_folder:
                known = self._in_folder(source, entry)
            else:
                stored = source.read_file(entry.id)
                known = self._may_be_in(stored) and self._text.is_in(
                    encoding.loads(stored, plain=True)
                )
            self._cache[entry] = known
        return known

    def _in_folder(self, source: Source, folder: TreeEntry) -> bool:
        entries = source.read_folder(folder.id)
        first = next(iter(entries), "")
        if first == TYPE_FILE and raw_text.is_array(source, folder):
            array = raw_text.array_of_text(source, folder)
            return array is not None and self._text.is_in_bytes(array.texts())
        if not first[:1].isdigit():
            return any(self._in(source, entries[name]) for name in entries if name != TYPE_FILE)
        kind = parse_name(first).kind
        if kind in ("str", "bytes"):
            return self._span(source, folder).contains
        if kind == "dict" and self._text.is_in([parse_name(name).key or "" for name in entries]):
            return True
        answers = list(map(self._cache.get, entries.values()))
        return True in answers or any(
            self._in(source, entry)
            for entry, answer in zip(entries.values(), answers, strict=True)
            if answer is None
        )

    def _span(self, source: Source, entry: TreeEntry) -> _Span:
        if entry not in self._spans:
            overlap = self._overlap
            if entry.is_folder:
                contains, head, tail = False, b"", b""
                for _, child in links_of(source.read_folder(entry.id)):
                    span = self._span(source, child)
                    contains = contains or span.contains or self._text.is_in_bytes(tail + span.head)
                    head, tail = (head + span.head)[:overlap], (tail + span.tail)[-overlap:]
            else:
                data = source.read_file(entry.id)
                contains, head, tail = self._text.is_in_bytes(data), data[:overlap], data[-overlap:]
            self._spans[entry] = _Span(contains, head, tail)
        return self._spans[entry]
