"""Rewriting a text out of stored states, file by file, so that each file is visited once."""

from typing import Any, NamedTuple

import orjson

from gitstate._util.objects import Source, TreeEntry
from gitstate.core.parts import Keys
from gitstate.encoding import Encoder, arrays, raw_text
from gitstate.encoding.deserializing import PLAIN, pairs_of, parse, reporting_damage
from gitstate.encoding.layout import (
    KEY_FILE,
    SUFFIXES,
    TYPE_FILE,
    VALUE_FOLDER,
    Kind,
    Name,
    key_suffix,
    parse_name,
)
from gitstate.encoding.scalars import SCALAR_DESERIALIZERS, TAG, serialize_text
from gitstate.encoding.serializing import serialize
from gitstate.errors import InvalidInputError
from gitstate.redaction import fragile
from gitstate.redaction.long_values import LongValues, Overlay
from gitstate.redaction.purged_text import PurgedText
from gitstate.repo.gitobjects import Batch

_FILE_OPTIONS = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE


class Scrubbed(NamedTuple):
    entry: TreeEntry
    growth: int = 0
    """The bytes that the purge added."""
    left: tuple[Keys, ...] = ()
    """The paths, from this entry, of fragile values that still hold the text."""


class Scrubber:
    """Maps each tree entry to its purged version. `is_declared` is `fragile.is_declared`'s."""

    def __init__(self, text: PurgedText, source: Source, batch: Batch) -> None:
        self._text, self._batch = text, batch
        self.source = Overlay(source, batch)
        self._long = LongValues(text, source, batch)
        self.chunks = self._long.chunks
        self._keys = raw_text.DictKeys(self.source, text.replacement.encode())
        self._done: dict[tuple[TreeEntry, bool], Scrubbed] = {}

    def entry(self, old: TreeEntry, is_declared: bool = False) -> Scrubbed:
        if (old, is_declared) not in self._done:
            scrub = self._folder if old.is_folder else self._file
            self._done[old, is_declared] = scrub(old, is_declared)
        return self._done[old, is_declared]

    def json(
        self, old: bytes, options: int = 0, is_declared: bool = False
    ) -> tuple[bytes, tuple[Keys, ...]]:
        """A JSON document without the text, and the paths at which it had to stay."""
        if not any(map(self._text.is_in, (old, *raw_text.hidden_values(old)))):
            return old, ()
        data, document = parse(old), _Document(self._text)
        with reporting_damage():
            new = orjson.dumps(document.value(data, (), is_declared), option=options)
        new = old if new == orjson.dumps(data, option=options) else new
        return new if document.left else self._text.require_gone(new), tuple(document.left)

    def _file(self, old: TreeEntry, is_declared: bool) -> Scrubbed:
        content = self.source.read_file(old.id)
        new, left = self.json(content, _FILE_OPTIONS, is_declared)
        entry = old if new == content else self._batch.add_file(new)
        return Scrubbed(entry, len(new) - len(content), left)

    def _folder(self, old: TreeEntry, is_declared: bool) -> Scrubbed:
        entries = self.source.read_folder(old.id)
        if kind := raw_text.chunked_kind(next(iter(entries), "")):
            return self._chunked(old, kind, is_declared)
        array = raw_text.array_of_text(self.source, old)
        if array and self._text.is_in(array.texts()):
            file = array.with_texts(self._text.redact_in_place)
            content = Encoder(VALUE_FOLDER).encode(file, self._batch).entry
            folder = self._batch.add_folder({**entries, VALUE_FOLDER: content})
            return Scrubbed(folder, 0, ((),) if self._text.is_in(file) else ())
        if TYPE_FILE in entries:
            tag = parse(self.source.read_file(entries[TYPE_FILE].id))
            is_declared = is_declared or (type(tag) is dict and fragile.is_declared(tag))
        new, growth, left = {}, 0, list[Keys]()
        for name, child in entries.items():
            name, scrubbed = self._renamed(name, self.entry(child, is_declared))
            new[name], growth = scrubbed.entry, growth + scrubbed.growth
            left += [self._path(name, scrubbed.entry, path) for path in scrubbed.left]
        if new == entries:
            return Scrubbed(old, 0, tuple(left))
        folder = self._batch.add_folder(new)
        if (repeats := self._keys.repeats(folder)) and repeats > self._keys.repeats(old):
            raise _collision()
        return Scrubbed(folder, growth, tuple(left))

    def _renamed(self, name: str, child: Scrubbed) -> tuple[str, Scrubbed]:
        """A large value's key is in its name, unless the marker makes it too long for that."""
        if not self._text.is_in(name.encode()):
            return name, child
        index, _, key = name.partition("-")
        if key != (purged := self._text.redact(key)):
            name = index + (key_suffix(purged) or SUFFIXES["dict", "pair"])
            if not key_suffix(purged):
                label = orjson.dumps(purged, option=_FILE_OPTIONS)
                pair = {KEY_FILE: self._batch.add_file(label), VALUE_FOLDER: child.entry}
                child = Scrubbed(
                    self._batch.add_folder(pair), child.growth + len(label), child.left
                )
        self._text.require_gone(name.encode())
        return name, child

    def _path(self, name: str, entry: TreeEntry, path: Keys) -> Keys:
        """Turns a path from one of a folder's entries into a path from the folder."""
        match parse_name(name) if name[0].isdigit() else None:
            case Name(position, "list", "item", _):
                return position, *path
            case Name(position, "list", _, _):
                return position + path[0], *path[1:]
            case Name(_, "dict", "item", key):
                return key, *path
            case Name(_, "dict", "pair", _):
                label = self.source.read_folder(entry.id)[KEY_FILE]
                return _step(self._text, parse(self.source.read_file(label.id))), *path
        return path

    def _chunked(self, old: TreeEntry, kind: Kind, is_declared: bool) -> Scrubbed:
        if kind == "bytes":
            ids = self.chunks.ids(old)
            if is_declared or fragile.has_signature(self.chunks.read(ids[0])):
                if not self._long.holds(old):
                    return Scrubbed(old)
                if not (is_declared and fragile.is_json(self.chunks.join(ids))):
                    return Scrubbed(old, 0, ((),))
        return Scrubbed(*self._long.purged(old, kind))


class _Document:
    """Purges the data of one JSON file."""

    def __init__(self, text: PurgedText) -> None:
        self._text = text
        self.left: list[Keys] = []

    def value(self, data: Any, path: Keys, is_declared: bool) -> Any:
        if type(data) is str:
            return self._text.redact(data)
        if type(data) is list:
            return [self.value(item, (*path, i), is_declared) for i, item in enumerate(data)]
        if type(data) is not dict:
            return self._as_text(data, orjson.dumps(data).decode())
        if TAG not in data:
            return dict(self._pairs(data, path, is_declared))
        if data[TAG] == "dict":
            return {**data, "value": self._pairs(data, path, is_declared)}
        if data[TAG] in SCALAR_DESERIALIZERS:
            return self._scalar(data, path, is_declared)
        if arrays.holds_file(data):
            file = raw_text.small_array(data).with_texts(self._text.redact_in_place)
            data = {**data, "value": serialize(file)}
        is_declared = is_declared or fragile.is_declared(data)
        return {
            key: item if key in (TAG, "dtype") else self.value(item, path, is_declared)
            for key, item in data.items()
        }

    def _pairs(self, data: Any, path: Keys, is_declared: bool) -> list[tuple[Any, Any]]:
        old, new = pairs_of(data), []
        for key, item in old:
            key = self.value(key, path, is_declared)
            new.append((key, self.value(item, (*path, _step(self._text, key)), is_declared)))
        before, after = ({orjson.dumps(pair[0]) for pair in pairs} for pairs in (old, new))
        if len(after) < len(before):
            raise _collision()
        return new

    def _scalar(self, tagged: dict[str, Any], path: Keys, is_declared: bool) -> Any:
        tag = tagged[TAG]
        if tag == "str":
            return serialize_text(self._text.redact(SCALAR_DESERIALIZERS[tag](tagged)))
        if tag == "bytes":
            data = SCALAR_DESERIALIZERS[tag](tagged)
            if not self._text.is_in(data):
                return tagged
            if fragile.has_signature(data) or (is_declared and not fragile.is_json(data)):
                self.left.append(path)
                return tagged
            return serialize(self._text.redact_bytes(data))
        if tag.endswith("Path"):
            return {**tagged, "value": self.value(tagged["value"], path, is_declared)}
        return self._as_text(tagged, str(tagged["value"]))

    def _as_text(self, data: Any, spelled: str) -> Any:
        """A number, a UUID or a date with a piece taken out is no longer one, so it is text."""
        purged = self._text.redact(spelled)
        return data if purged == spelled else purged


def _step(text: PurgedText, key: Any) -> Any:
    """A purged key as a step of a path. One that is itself fragile must not show the text."""
    if type(key) is str:
        return key
    if any(map(text.is_in, raw_text.hidden_values(orjson.dumps(key)))):
        return text.replacement
    return PLAIN.deserialize_keys([key])[0]


def _collision() -> InvalidInputError:
    return InvalidInputError(
        "Purging that text would make two keys of one dict equal, and lose a value. "
        "Nothing was changed. Give more of the secret, or less."
    )
