"""What a purge must reach outside an agent's history: waiting writes, events and logs."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from gitstate.core import events
from gitstate.redaction.scrubbing import Scrubber
from gitstate.repo import layout
from gitstate.repo.disk import Disk
from gitstate.repo.lock import locked

# A LangGraph thread's writes that no commit has taken yet: a checksum and JSON on each line.
_WRITES = "gitstate/langgraph-writes"


@contextmanager
def holding_writes(disk: Disk, timeout: float) -> Iterator[None]:
    """Comes before the writers' lock, as it does for a thread, or the two could deadlock."""
    if disk.exists(_WRITES + "-lock") or disk.exists(_WRITES):
        layout.require_no_links(disk)
        with locked(disk, _WRITES + "-lock", timeout):
            yield
    else:
        yield


def purged_writes(disk: Disk, scrubber: Scrubber) -> bytes | None:
    """The file's new content, without any torn line: that one was never acknowledged."""
    if (content := disk.read(_WRITES)) is None:
        return None
    rows = [row.partition(b" ") for row in content.rstrip(b"\0").split(b"\n")]
    bodies = [scrubber.json(body) for sum, _, body in rows if body and sum == _checksum(body)]
    return b"".join(b"%s %s\n" % (_checksum(body), body) for body in bodies)


def replace_writes(disk: Disk, content: bytes | None) -> None:
    disk.remove(_WRITES + "-new")
    if content is not None:
        disk.publish(_WRITES, content, sync=True)


def logs(store: Disk) -> list[str]:
    """The events, the backup hook's log, and what revived agents printed."""
    revived = () if os.path.islink(store.path("logs")) else store.names("logs")
    names = [*events.FILES, "push.log", *(f"logs/{n}" for n in revived if n.endswith(".log"))]
    return [n for n in names if os.path.isfile(store.path(n)) and not os.path.islink(store.path(n))]


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
