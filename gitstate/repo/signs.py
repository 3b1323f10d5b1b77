"""A sure sign of change in a repository, at a small part of the cost of opening it.

A save changes neither a folder's `stat` nor the journal's size, and an mtime may miss it. But the
header of the journal's last record identifies every record before it, and the next record starts
where that one ends. Stock git can change an agent only by moving `main`.
"""

import os
from typing import NamedTuple

from gitstate.repo import journal, refs
from gitstate.repo.disk import SAFE_FLAGS, read_some
from gitstate.repo.repository import ReadView, Repository

_HEADER_BYTES = 12
_MAX_BYTES_AT_ONCE = 8192


class Sign(NamedTuple):
    start: int
    end: int
    """The offsets of the journal's last record."""
    has_mtime: bool
    """Whether the journal's mtime is part of it, since that stands in for a recorded time."""
    value: bytes
    """What `read` gives for the fields above, until the agent changes."""


def of_view(repository: Repository, view: ReadView, main: bytes) -> Sign | None:
    """None unless the journal alone gave the view. No other thread may use the repository.

    `main` is what `of_main` gave before the view was taken.
    """
    log = repository.journal
    if view.is_from_files or log.is_torn:
        return None
    (start, header), has_mtime = log.last_record, log.written == log.modified
    return Sign(start, log.end, has_mtime, b"%s %d %s" % (header, log.modified * has_mtime, main))


def read(root: str, start: int, end: int, has_mtime: bool) -> bytes:
    """The sign's value now. It is empty after a write, and where the files can't be read."""
    try:
        descriptor = os.open(f"{root}/{journal.FILE}", SAFE_FLAGS)
        try:
            if 0 < end - start < _MAX_BYTES_AT_ONCE:
                data = read_some(descriptor, start, end - start + _HEADER_BYTES)
                header, after = data[:_HEADER_BYTES], data[end - start :]
            else:
                header, after = (read_some(descriptor, at, _HEADER_BYTES) for at in (start, end))
            modified = os.fstat(descriptor).st_mtime_ns // 1000 if has_mtime else 0
        finally:
            os.close(descriptor)
        return b"" if any(after) else b"%s %d %s" % (header, modified, of_main(root))
    except (OSError, OverflowError):
        return b""


def of_main(root: str) -> bytes:
    """The loose ref's content, or else which file `packed-refs` is: git only ever replaces that."""
    try:
        if not os.access(loose := f"{root}/{refs.MAIN}", os.F_OK):
            packed = os.stat(f"{root}/{refs.PACKED}")
            return b"%d %d %d" % (packed.st_ino, packed.st_size, packed.st_mtime_ns)
        descriptor = os.open(loose, SAFE_FLAGS)
    except FileNotFoundError:
        return b""
    try:
        return os.read(descriptor, 64)
    finally:
        os.close(descriptor)
