"""Which files the user's own repository tracks, since git never ignores those.

It reads the names in the index, and runs nothing. dulwich's reader takes longer than a whole save.
"""

import hashlib
import os
import struct
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_HEADER = struct.Struct(">4sII")  # magic, version, number of entries
_STAT_BYTES, _ID_BYTES = 40, (20, 32)
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF


class Tracked(NamedTuple):
    paths: tuple[bytes, ...] = ()
    """Sorted, and starting from the working folder."""
    key: bytes = b""
    """Equal for equal paths."""

    def holds(self, path: bytes) -> bool:
        """Whether it is a tracked file, or a folder with one."""
        folder = path + b"/"
        return self._first_from(path) == path or self._first_from(folder).startswith(folder)

    def _first_from(self, path: bytes) -> bytes:
        index = bisect_left(self.paths, path)
        return self.paths[index] if index < len(self.paths) else b""


def tracked_at(root: bytes, folder: bytes) -> Tracked:
    """By the repository that a folder in the working folder belongs to. Both end in a separator.

    Nothing is tracked if there is none, or if its index can't be read.
    """
    top = os.path.dirname(root + folder)
    while not os.path.lexists(git := os.path.join(top, b".git")):
        if top == os.path.dirname(top):
            return Tracked()
        top = os.path.dirname(top)
    with suppress(OSError, ValueError):
        if os.path.isfile(git):  # A submodule or a linked work tree, which says where the rest is.
            with open(git, "rb") as file:
                git = os.path.join(top, file.readline(8192).removeprefix(b"gitdir: ").rstrip())
        if os.path.isfile(index := os.path.join(git, b"index")):
            status = os.stat(index)
            inside = (root + folder)[len(os.path.join(top, b"")) :].replace(os.sep.encode(), b"/")
            return _read(index, (status.st_ino, status.st_mtime_ns, status.st_size), inside, folder)
    return Tracked()


@lru_cache(maxsize=16)
def _read(index: bytes, stamp: object, inside: bytes, folder: bytes) -> Tracked:
    """`inside` is the folder's path in the repository. `stamp` only keeps the cache fresh."""
    with open(index, "rb") as file:
        data = file.read()
    for id_bytes in _ID_BYTES:  # The index does not say which hash the repository uses.
        with suppress(ValueError, IndexError, struct.error):
            paths = _paths(data, id_bytes)
            paths = sorted(folder + p.removeprefix(inside) for p in paths if p.startswith(inside))
            return Tracked(tuple(paths), hashlib.sha1(b"\0".join(paths)).digest())
    return Tracked()


def _paths(data: bytes, id_bytes: int) -> list[bytes]:
    """See gitformat-index(5)."""
    magic, version, count = _HEADER.unpack_from(data)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    paths, path, entry = [], b"", _HEADER.size
    for _ in range(count):
        at = entry + _STAT_BYTES + id_bytes
        flags = data[at] << 8 | data[at + 1]
        at += 4 if flags & _EXTENDED else 2
        if version == 4:  # It says how much to drop from the path before, and then what to add.
            dropped = data[at] & 0x7F
            while data[at] & 0x80:
                at += 1
                dropped = (dropped + 1) << 7 | data[at] & 0x7F
            entry = data.index(0, at + 1) + 1
            path = path[: len(path) - dropped] + data[at + 1 : entry - 1]
        else:
            end = data.index(0, at)
            path, entry = data[at:end], entry + ((end - entry) | 7) + 1
        if flags & _NAME_LENGTH not in (len(path), _NAME_LENGTH):
            raise ValueError("not an entry")
        paths.append(path)
    return paths
