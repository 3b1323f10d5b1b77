"""Finds what a search of each file would miss: text in chunks, lines or base64, and split dicts."""

import re
from collections.abc import Iterator
from contextlib import suppress

import orjson

from gitstate._util.objects import Source, TreeEntry
from gitstate.encoding import arrays, npy
from gitstate.encoding.deserializing import PLAIN, has_tags, pairs_of, parse, reporting_damage
from gitstate.encoding.layout import KEY_FILE, SUFFIXES, TYPE_FILE, Kind, Name, links_of, parse_name
from gitstate.encoding.lazy import LazyValue
from gitstate.encoding.scalars import SCALAR_DESERIALIZERS, TAG, Tagged, as_bytes

_CHUNKED: dict[str, Kind] = {
    suffix: kind for (kind, _), suffix in SUFFIXES.items() if kind in ("str", "bytes")
}
_HIDING_TAG = re.compile(rb'"\$type":\s*"(?:bytes|str)"')


def chunked_kind(name: str) -> Kind | None:
    """Whether an entry of this name is part of a long "str", of long "bytes", or neither."""
    return _CHUNKED.get("." + name.partition(".")[2])


def chunks(source: Source, folder: TreeEntry) -> Iterator[bytes]:
    """The ids of a long value's chunks, in order."""
    for _, entry in links_of(source.read_folder(folder.id)):
        yield from chunks(source, entry) if entry.is_folder else [entry.id]


def hidden_values(json: bytes) -> Iterator[bytes]:
    """A JSON file's bytes as lines or base64, and its text in arrays or cut at a surrogate."""
    stack = [parse(json)] if has_tags(json) and _HIDING_TAG.search(json) else []
    while stack:
        data = stack.pop()
        if type(data) is list:
            stack += data
        elif type(data) is dict and data.get(TAG) in ("bytes", "str"):
            with suppress(ValueError, TypeError, LookupError):  # Loading it says what is wrong.
                yield as_bytes(SCALAR_DESERIALIZERS[data[TAG]](data))
        elif type(data) is dict:
            stack += data.values()
            if arrays.holds_file(data):
                yield small_array(data).texts()


def small_array(tagged: Tagged) -> npy.Array:
    with reporting_damage():
        return npy.Array(PLAIN.deserialize(tagged["value"]))


def array_of_text(source: Source, folder: TreeEntry) -> npy.Array | None:
    """The array that a folder is, if it has text, which numpy keeps as UTF-32."""
    if not is_array(source, folder):
        return None
    value = LazyValue.of(folder, source)
    header = value.array_header()
    return value.array() if header and header.type.has_text else None


def is_array(source: Source, folder: TreeEntry) -> bool:
    label = source.read_folder(folder.id).get(TYPE_FILE)
    return label is not None and arrays.holds_file(parse(source.read_file(label.id)))


class DictKeys:
    """Compares the keys of a large dict across its pieces, if they hold a mark."""

    def __init__(self, source: Source, mark: bytes) -> None:
        self._source, self._mark = source, mark
        self._known: dict[tuple[str, TreeEntry], list[bytes]] = {}

    def repeats(self, folder: TreeEntry) -> int:
        """How many such keys repeat an earlier one. None do in a folder that is no dict."""
        keys = self._in_folder(folder)
        return len(keys) - len(set(keys))

    def has_repeats_below(self, root: TreeEntry) -> bool:
        """Whether any dict in a value has one."""
        seen, stack = set(), [root]
        while stack:
            if (entry := stack.pop()).is_folder and entry not in seen:
                seen.add(entry)
                if self.repeats(entry):
                    return True
                stack += self._source.read_folder(entry.id).values()
        return False

    def _in_folder(self, folder: TreeEntry) -> list[bytes]:
        keys = []
        for name, entry in self._source.read_folder(folder.id).items():
            if name[:1].isdigit() and (parsed := parse_name(name)).kind == "dict":
                piece = parsed.key or f".{parsed.role}", entry
                if piece not in self._known:
                    self._known[piece] = list(filter(self._is_marked, self._in(parsed, entry)))
                keys += self._known[piece]
        return keys

    def _in(self, name: Name, entry: TreeEntry) -> list[bytes]:
        if name.role == "group":
            return self._in_folder(entry)
        if name.role == "item":
            return [orjson.dumps(name.key)]
        if name.role == "pair":
            label = self._source.read_folder(entry.id)[KEY_FILE]
            return [orjson.dumps(parse(self._source.read_file(label.id)))]
        content = self._source.read_file(entry.id)
        pairs = pairs_of(parse(content)) if self._is_marked(content) else ()
        return [orjson.dumps(key) for key, _ in pairs]

    def _is_marked(self, json: bytes) -> bool:
        return self._mark in json or any(self._mark in value for value in hidden_values(json))
