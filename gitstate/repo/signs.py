"""A sure sign of change in a repository, at a small part of the cost of opening it.

A save changes neither a folder's `stat` nor the journal's size, and an mtime may miss it. But the
header of the journal's last record identifies every record before it, and the next record starts
where that one ends. Stock git can change an agent only by moving `main`.
"""

import os
import sys
from typing import NamedTuple

from gitstate.repo import journal, refs
from gitstate.repo.disk import Disk, read_at
from gitstate.repo.repository import ReadView, Repository

_HEADER_BYTES = 12
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))


class Sign(NamedTuple):
    start: int
    end: int
    """The offsets of the journal's last record."""
    value: bytes
    """What `read` gives for these offsets until the agent changes."""


def of_view(repository: Repository, view: ReadView) -> Sign | None:
    """None unless the journal alone gave the view. No other thread may use the repository."""
    log = repository.journal
    if view.is_from_files or log.is_torn:
        return None
    start, header = log.last_record
    main = (view.main_file or b"").hex().encode()
    return Sign(start, log.end, b"%s %d %s" % (header, log.modified, main))


def read(root: str, start: int, end: int) -> bytes:
    """The sign's value now. It is empty after a write, and where the files can't be read."""
    try:
        descriptor = os.open(f"{root}/{journal.FILE}", _FLAGS)
        try:
            if any(_read(descriptor, _HEADER_BYTES, end)):
                return b""
            header = _read(descriptor, _HEADER_BYTES, start)
            modified = os.fstat(descriptor).st_mtime_ns // 1000
        finally:
            os.close(descriptor)
        return b"%s %d %s" % (header, modified, _main(root))
    except (OSError, OverflowError):
        return b""


def _main(root: str) -> bytes:
    try:
        descriptor = os.open(f"{root}/{refs.MAIN}", _FLAGS)
    except FileNotFoundError:
        return (refs.read(Disk(root), refs.MAIN) or b"").hex().encode()
    try:
        return os.read(descriptor, 64).removesuffix(b"\n")
    finally:
        os.close(descriptor)


if sys.platform == "win32":

    def _read(descriptor: int, length: int, offset: int, /) -> bytes:
        return read_at(descriptor, offset, length)

else:
    _read = os.pread
