"""Reads a stored value on demand, one piece at a time."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import islice
from typing import Any, Literal

import orjson

from gitstate._util.objects import Source, TreeEntry
from gitstate._util.paths import KeyText, format_path, step_matches
from gitstate.encoding import arrays, npy
from gitstate.encoding.chunking import MIN_PIECE
from gitstate.encoding.classes import registry
from gitstate.encoding.deserializing import (
    INDIVISIBLE,
    PLAIN,
    WRAPPERS,
    Deserializer,
    Unknown,
    pairs_of,
    parse,
    reporting_damage,
    tag_of,
)
from gitstate.encoding.layout import Name, links_of
from gitstate.encoding.limits import Unstorable, malformed
from gitstate.encoding.reading import Reader, segment_items
from gitstate.encoding.scalars import TAG, Tagged, as_bytes
from gitstate.encoding.serializing import serialize
from gitstate.errors import NotFoundError

Shape = Literal["list", "dict", "str", "bytes", "scalar"]
# By the type of untagged JSON data, or by tag.
_SHAPES: dict[type | str, Shape] = {
    list: "list",
    dict: "dict",
    str: "str",
    "dict": "dict",
    "str": "str",
    "bytes": "bytes",
}
_UNREAD: Any = object()


def decode(
    entry: TreeEntry, source: Source, *, plain: bool = False, unknown: Unknown | None = None
) -> Any:
    """The stored value, as fresh objects.

    An instance comes back as its class if that is registered and `plain` is off; failing that, as
    what `unknown` makes of its `Record`; failing that, as its fields.
    """
    return LazyValue.of(entry, source).value(plain=plain, unknown=unknown)


def plain_key(key: Any) -> Any:
    """A caller's key in the form that `LazyValue.children` gives: an enum as its value, say."""
    if type(key) in (str, int, KeyText):
        return key
    try:
        return PLAIN.deserialize_keys([serialize(key)])[0]
    except Unstorable:
        return key


def _compact(data: Any) -> bytes:
    try:
        # A copy, since orjson's own buffer is far larger than a small value.
        return bytes(memoryview(orjson.dumps(data)))
    except orjson.JSONEncodeError:
        raise malformed("it is nested too deeply") from None


class LazyValue:
    """A value with a file or folder of its own (`entry`), or a small one inside a file.

    `shape` and `children` ignore tags: a tuple is like a list, and an instance like its fields.
    """

    def __init__(
        self, reader: Reader, entry: TreeEntry | None, data: Any = _UNREAD, key: Any = None
    ) -> None:
        self._reader = reader
        self.entry = entry
        self._key = key
        self._data = data
        self._content: tuple[list[Tagged], LazyValue] | None = None

    @classmethod
    def of(cls, entry: TreeEntry, source: Source) -> "LazyValue":
        return cls(Reader(entry, source), entry)

    @property
    def is_large(self) -> bool:
        return self.entry is not None and self.entry.is_folder

    @property
    def data(self) -> Any:
        """A small value as stored, tags and all. Not to be changed."""
        if self._data is _UNREAD and self.entry is not None:
            self._data = parse(self._reader.file(self.entry))
        return self._data

    @property
    def fingerprint(self) -> bytes:
        """Equal for two values exactly when they are, in types and key order too."""
        if self.entry is not None and self.entry.is_folder:
            return b"/" + self.entry.id
        return _compact(self.data)

    @property
    def key_fingerprint(self) -> str | bytes:
        """The same for the key of a value in a dict: it tells `1` from `True`."""
        return self._key if type(self._key) is str else _compact(self._key)

    def under(self, key: str) -> "LazyValue":
        """The same value, as a dict's value for this key."""
        keyed = copy(self)
        keyed._key = key
        return keyed

    @property
    def tags(self) -> list[Tagged]:
        """The types around the content, outermost first: each a tag without its value."""
        return [
            {name: tag[name] for name in (TAG, "class", "maxlen") if name in tag}
            for tag in self._unwrapped[0]
        ]

    @property
    def shape(self) -> Shape:
        tags, content = self._unwrapped
        if tags and tags[-1][TAG] in INDIVISIBLE:
            return "scalar"
        if content.entry is not None and content.entry.is_folder:
            return links_of(self._reader.folder(content.entry))[0][0].kind
        tag = tag_of(content.data)
        return _SHAPES.get(tag or type(content.data), "scalar")

    def value(
        self, *, plain: bool = False, unknown: Unknown | None = None, opaque: bool = False
    ) -> Any:
        """With `opaque`, arrays are safe in code that tests any value with `==` or for truth."""
        deserializer = Deserializer(plain, unknown, opaque)
        with reporting_damage():
            if self.entry is None:
                return deserializer.deserialize(self._data)
            return self._reader.value(self.entry, deserializer)

    def array_header(self) -> npy.Header | None:
        """The type and shape of what is stored as an array. Its items stay unread."""
        tags, content = self._unwrapped
        if not (tags and arrays.holds_file(tags[-1])):
            return None
        pieces = content.pieces()[: npy.MAX_HEADER // MIN_PIECE + 1]
        with reporting_damage():
            return npy.read_header(b"".join(piece.text() for piece in pieces))

    def array(self) -> npy.Array | None:
        """The whole of what is stored as an array, read without numpy."""
        tags, content = self._unwrapped
        with reporting_damage():
            is_array = tags and arrays.holds_file(tags[-1])
            return npy.Array(content.value(plain=True)) if is_array else None

    def number(self) -> Any:
        """A number, also from numpy, as Python's own. For other values, no number."""
        tags, content = self._unwrapped
        is_bare = [tag[TAG] for tag in tags] in ([], [arrays.SCALAR])
        return content.value(plain=True) if is_bare and content.shape == "scalar" else None

    def pieces(self) -> list["Piece"]:
        """The stored pieces of a list, dict, str or bytes in order. A small value is one piece."""
        content = self._unwrapped[1]
        if content.entry is not None and content.entry.is_folder:
            with reporting_damage():
                return [Piece(self._reader, *link) for link in self._reader.links(content.entry)]
        shape = self.shape
        if shape == "scalar":
            return []
        return [Piece(self._reader, Name(0, shape, "file", None), None, content.data)]

    def unshared_pieces(self, other: "LazyValue") -> tuple[list["Piece"], list["Piece"]]:
        """The pieces of two lists, without their common prefix."""
        ours, theirs = self._unwrapped[1].entry, other._unwrapped[1].entry
        if not (ours and theirs and ours.is_folder and theirs.is_folder):
            return self.pieces(), other.pieces()
        with reporting_damage():
            links, other_links = self._reader.unshared_links(ours, other._reader, theirs)
        return (
            [Piece(self._reader, *link) for link in links],
            [Piece(other._reader, *link) for link in other_links],
        )

    def children(self) -> list[tuple[Any, "LazyValue"]]:
        """Each index or key with its value. Keys are plain: they hold no registered classes."""
        return [child for piece in self.pieces() for child in piece.children()]

    def last_items(self, count: int) -> list["LazyValue"]:
        """The end of a list. Only the segments that hold it are read."""
        entry = self._unwrapped[1].entry
        with reporting_damage():
            pieces: Iterable[Piece]
            if entry is not None and entry.is_folder:
                pieces = (Piece(self._reader, *at) for at in self._reader.links_backwards(entry))
            else:
                pieces = self.pieces()
            backwards = (item for piece in pieces for _, item in piece.children()[::-1])
            return list(islice(backwards, min(count, sys.maxsize)))[::-1]

    def at(self, path: Sequence[Any]) -> "LazyValue":
        value = self
        for depth, step in enumerate(path):
            child = value.child(step)
            if child is None:
                raise NotFoundError(f"The state has nothing at {format_path(path[: depth + 1])}.")
            value = child[1]
        return value

    def child(self, step: Any) -> tuple[Any, "LazyValue"] | None:
        """The key or index that a step of a path names, and the value there."""
        shape = self.shape
        if shape == "list":
            return self._item(step) if type(step) is int else None
        if shape != "dict":
            return None
        step = plain_key(step)
        # A large value's key is in its name, so those are tried before any file is read.
        for piece in sorted(self.pieces(), key=lambda piece: not piece.is_large_item):
            for key, value in piece.children():
                if key == step if type(step) is str else step_matches(step, key):
                    return key, value
        return None

    def _item(self, index: int) -> tuple[int, "LazyValue"] | None:
        pieces = self.pieces()
        if index < 0:
            index += pieces[-1].start + len(pieces[-1].children())
        if index < 0:
            return None
        piece = pieces[bisect_right(pieces, index, key=lambda piece: piece.start) - 1]
        children = piece.children()
        return children[index - piece.start] if index - piece.start < len(children) else None

    @property
    def _unwrapped(self) -> tuple[list[Tagged], "LazyValue"]:
        if self.entry is None and not (type(self._data) is dict and TAG in self._data):
            return [], self
        self._content = self._content or self._unwrap()
        return self._content

    def _unwrap(self) -> tuple[list[Tagged], "LazyValue"]:
        tags, entry = [], self.entry
        if entry is not None and entry.is_folder:
            with reporting_damage():
                while typed := self._reader.typed(entry):
                    tags.append(typed[0])
                    entry = typed[1]
            return tags, LazyValue(self._reader, entry)
        data = self.data
        while tag_of(data) in WRAPPERS:
            tags.append(data)
            data = data["value"]
        return tags, LazyValue(self._reader, None, data)

    @property
    def class_name(self) -> str | None:
        """For an instance of a dataclass, a model or the like."""
        tags = self._unwrapped[0]
        return str(tags[0]["class"]) if tags and "class" in tags[0] else None

    def as_loaded(self) -> "LazyValue":
        """The value as a load returns it: an instance of an unregistered class is its fields."""
        if self.class_name is None or self.class_name in registry.by_name:
            return self
        with reporting_damage():
            if self.entry and self.entry.is_folder and (typed := self._reader.typed(self.entry)):
                return LazyValue(self._reader, typed[1], key=self._key)
            return LazyValue(self._reader, None, self.data["value"], self._key)

    @property
    def is_set(self) -> bool:
        return bool(self.tags) and self.tags[-1][TAG] in ("set", "frozenset")


class Piece:
    """A segment, a chunk or one large item. Pieces with equal `id`s have equal content."""

    def __init__(
        self, reader: Reader, name: Name, entry: TreeEntry | None, data: Any = None
    ) -> None:
        self._reader = reader
        self._name = name
        self._entry = entry
        self._data = data

    @property
    def id(self) -> tuple[TreeEntry, str | None] | None:
        """None for the one piece of a small value."""
        return self._entry and (self._entry, self._name.key)

    @property
    def start(self) -> int:
        """In a list, the index of the first item."""
        return self._name.position

    @property
    def is_large_item(self) -> bool:
        return self._name.role != "file"

    def text(self) -> bytes:
        """The bytes of a piece of str (as UTF-8) or of bytes."""
        if self._entry is not None:
            return self._reader.file(self._entry)
        return as_bytes(LazyValue(self._reader, None, self._data).value())

    def children(self) -> list[tuple[Any, LazyValue]]:
        reader, name, entry = self._reader, self._name, self._entry
        if name.kind not in ("list", "dict"):
            return []
        if type(self._data) is dict and TAG not in self._data:
            return [(key, LazyValue(reader, None, item, key)) for key, item in self._data.items()]
        with reporting_damage():
            if entry is not None and entry.is_folder:
                if name.kind == "list":
                    return [(name.position, LazyValue(reader, entry))]
                key, folder = reader.large_pair(name, entry)
                return [(PLAIN.deserialize_keys([key])[0], LazyValue(reader, folder, key=key))]
            data = self._data if entry is None else parse(reader.file(entry))
            if name.kind == "list":
                items = enumerate(data if entry is None else segment_items(data), name.position)
                return [(index, LazyValue(reader, None, item)) for index, item in items]
            pairs = pairs_of(data)
            keys = PLAIN.deserialize_keys([key for key, _ in pairs]) if TAG in data else data
            return [
                (key, LazyValue(reader, None, pair[1], pair[0]))
                for key, pair in zip(keys, pairs, strict=True)
            ]
