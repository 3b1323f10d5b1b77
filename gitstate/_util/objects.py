"""The types that `encoding/`, `workdir/` and `repo/` share, so that none imports another."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

TreeRow = tuple[bytes, bytes, bytes]
"""An entry of a tree exactly as git stores it: mode, name and id."""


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


class FileSource(Source, Protocol):
    """Also reads a user's folders, whose modes and names a `TreeEntry` would lose."""

    def read_rows(self, id: bytes) -> list[TreeRow]: ...


class FileSink(Protocol):
    """Takes a user's files and folders, children first, and returns their ids."""

    def add_blob(self, data: bytes) -> bytes: ...

    def add_rows(self, rows: Iterable[TreeRow]) -> bytes: ...
