"""The names in a large value's folder, and the groups that keep each folder small."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from gitstate._util.objects import Sink, TreeEntry
from gitstate.encoding.chunking import ends_folder
from gitstate.encoding.limits import malformed, unsupported

Kind = Literal["list", "dict", "str", "bytes"]
# What an entry is: a file with a segment or chunk; a large item's folder; a folder with a large
# item and its key; or a subfolder of further entries.
Role = Literal["file", "item", "pair", "group"]

TYPE_FILE, KEY_FILE, VALUE_FOLDER = "type.json", "key.json", "value"
SUFFIXES: dict[tuple[Kind, Role], str] = {
    ("list", "file"): ".json",
    ("list", "item"): ".item",
    ("list", "group"): ".items",
    ("dict", "file"): ".keys.json",
    ("dict", "pair"): ".pair",
    ("dict", "group"): ".keys",
    ("str", "file"): ".txt",
    ("str", "group"): ".text",
    ("bytes", "file"): ".bin",
    ("bytes", "group"): ".bytes",
}
_MEANINGS = {suffix: meaning for meaning, suffix in SUFFIXES.items()}
# Keys that are safe in a file name. The number before one keeps `a` and `A` from colliding.
_KEY = "[A-Za-z0-9_-]{1,64}"
_NAME = re.compile(rf"([0-9]{{3,12}})(?:-({_KEY})|(\.[a-z.]+))")
_KEY_IN_NAME = re.compile(_KEY)


class Name(NamedTuple):
    """An entry's name, parsed. `position` counts items in a list, and entries elsewhere."""

    position: int
    kind: Kind
    role: Role
    key: str | None


Link = tuple[Name, TreeEntry]


def key_suffix(key: Any) -> str | None:
    """How the name of a large value ends, if its key can be part of it."""
    return f"-{key}" if type(key) is str and _KEY_IN_NAME.fullmatch(key) else None


@lru_cache(maxsize=4096)
def parse_name(name: str) -> Name:
    match = _NAME.fullmatch(name)
    if match is None or not (match[2] or match[3] in _MEANINGS):
        raise unsupported(f"an entry named {name!r:.80}")
    if match[2]:
        return Name(int(match[1]), "dict", "item", match[2])
    return Name(int(match[1]), *_MEANINGS[match[3]], None)


def links_of(entries: Mapping[str, TreeEntry], kind: Kind | None = None) -> list[Link]:
    """A folder's entries in order, checked to be of one kind."""
    links = [(parse_name(name), entry) for name, entry in entries.items()]
    links.sort(key=lambda link: link[0].position)
    if not links or links[0][0].position != 0:
        raise malformed("a folder lacks its first entry")
    kind, previous = kind or links[0][0].kind, -1
    for name, entry in links:
        in_order = name.position > previous if kind == "list" else name.position == previous + 1
        if name.kind != kind or entry.is_folder == (name.role == "file") or not in_order:
            raise malformed("a folder's entries don't belong together")
        previous = name.position
    return links


@dataclass
class OpenFolder:
    entries: dict[str, TreeEntry] = field(default_factory=dict)
    next_position: int = 0
    full: bool = False


class FolderWriter:
    """Takes a value's pieces in order, and nests them in groups as the folders fill up.

    `open_folders` are the last folder of each level, from the pieces up to the value's own.
    """

    def __init__(self, kind: Kind, sink: Sink, open_folders: list[OpenFolder] | None = None):
        self._kind = kind
        self._sink = sink
        self._levels = open_folders or [OpenFolder()]

    def add(self, suffix: str, entry: TreeEntry, count: int = 1, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append(OpenFolder())
        if self._levels[level].full:
            self._close(level)
        folder = self._levels[level]
        if self._kind == "list":
            folder.entries[f"{folder.next_position:06}{suffix}"] = entry
            folder.next_position += count
        else:
            folder.entries[f"{folder.next_position:03}{suffix}"] = entry
            folder.next_position += 1
        folder.full = ends_folder(len(folder.entries), entry.id)

    def add_group(self, entry: TreeEntry, level: int, is_followed: bool) -> bool:
        """Takes a stored group whole, if its pieces one by one would make the same group."""
        self._levels += [OpenFolder() for _ in range(len(self._levels), level)]
        for below in range(level):
            if self._levels[below].full:
                self._close(below)
            elif self._levels[below].entries:
                return False
        if not (is_followed or any(folder.entries for folder in self._levels)):
            return False  # All by itself it may need fewer levels.
        self.add(SUFFIXES[self._kind, "group"], entry, level=level)
        return True

    def finish(self) -> TreeEntry:
        while len(self._levels) > 1 and not self._levels[-1].entries:
            self._levels.pop()
        *lower, top = self._levels
        if lower and len(top.entries) == 1 and not any(folder.entries for folder in lower):
            return next(iter(top.entries.values()))  # A group that was taken whole is all there is.
        level = 0
        while level < len(self._levels) - 1:
            if self._levels[level].entries:
                self._close(level)
            level += 1
        return self._sink.add_folder(self._levels[-1].entries)

    def _close(self, level: int) -> None:
        folder, self._levels[level] = self._levels[level], OpenFolder()
        group = self._sink.add_folder(folder.entries)
        self.add(SUFFIXES[self._kind, "group"], group, folder.next_position, level + 1)
