"""The types that `encoding/` and `repo/` share, so that neither imports the other."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class TreeEntry(NamedTuple):
    """A file or a folder, by content: equal entries hold equal bytes."""

    id: bytes
    is_folder: bool


class Source(Protocol):
    """Reads stored content, checked against its id, or raises `CorruptedStoreError`."""

    def read_file(self, id: bytes) -> bytes: ...

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        """The entries in git's order: by name, as if a folder's name ended in a slash."""


class Sink(Protocol):
    """Collects new content in memory, children before their folder."""

    def add_file(self, data: bytes) -> TreeEntry: ...

    def add_folder(self, entries: Mapping[str, TreeEntry]) -> TreeEntry: ...
