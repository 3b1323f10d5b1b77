"""Git's objects as plain bytes. An id is the 20 bytes of a SHA-1."""

import hashlib
import re
import struct
from collections.abc import Iterable, Mapping
from typing import cast

from zlib_ng import zlib_ng

from gitstate._util.objects import TreeEntry, TreeRow
from gitstate.errors import CorruptedStoreError

COMMIT, TREE, BLOB, TAG = 1, 2, 3, 4
KIND_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}

# Far above any file that gitstate writes; it stops a stranger's object from filling memory.
MAX_OBJECT_BYTES = 1 << 30

InflateError = cast(type[Exception], zlib_ng.error)  # Its stub has the wrong type.

GitObject = tuple[int, bytes]
"""An object's type number and its content."""

_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)


def header(kind: int, data: bytes) -> bytes:
    return b"%s %d\0" % (KIND_NAMES[kind], len(data))


def object_id(kind: int, data: bytes) -> bytes:
    digest = hashlib.sha1(header(kind, data), usedforsecurity=False)
    digest.update(data)
    return digest.digest()


def uncompressed_zlib(data: bytes) -> bytes:
    """A zlib stream that only wraps the data. Starting a compressor costs more than this."""
    if len(data) > 0xFFFF:
        return zlib_ng.compress(data, 0)
    lengths = struct.pack("<HH", len(data), len(data) ^ 0xFFFF)
    return b"".join((b"\x78\x01\x01", lengths, data, zlib_ng.adler32(data).to_bytes(4)))


def serialise_tree(entries: Mapping[str, TreeEntry]) -> bytes:
    rows = sorted(
        [(name + "/" if entry.is_folder else name, name, entry) for name, entry in entries.items()]
    )
    return b"".join(
        [
            (b"40000 %s\0%s" if entry.is_folder else b"100644 %s\0%s") % (name.encode(), entry.id)
            for _, name, entry in rows
        ]
    )


def serialise_rows(rows: Iterable[TreeRow]) -> bytes:
    ordered = sorted(rows, key=lambda row: row[1] + b"/" if row[0] == b"40000" else row[1])
    return b"".join([b"%s %s\0%s" % row for row in ordered])


def tree_rows(data: bytes) -> list[TreeRow]:
    """The mode, name and id of each entry."""
    return _TREE_ENTRY.findall(data)


def parse_rows(data: bytes) -> list[TreeRow]:
    """`tree_rows`, but it refuses anything else in the data."""
    rows = tree_rows(data)
    if sum(len(mode) + len(name) + 22 for mode, name, _ in rows) != len(data):
        raise CorruptedStoreError("A stored folder is not a git tree. Run `gitstate verify`.")
    return rows


def parse_tree(data: bytes) -> dict[str, TreeEntry]:
    return {
        name.decode(errors="replace"): TreeEntry(id, mode == b"40000")
        for mode, name, id in parse_rows(data)
    }


class Batch:
    """New objects, held in memory until a transaction commits them."""

    def __init__(self) -> None:
        self.objects: dict[bytes, GitObject] = {}

    def add(self, kind: int, data: bytes) -> bytes:
        id = object_id(kind, data)
        self.objects[id] = (kind, data)
        return id

    def add_file(self, data: bytes) -> TreeEntry:
        return TreeEntry(self.add(BLOB, data), False)

    def add_folder(self, entries: Mapping[str, TreeEntry]) -> TreeEntry:
        return TreeEntry(self.add(TREE, serialise_tree(entries)), True)
