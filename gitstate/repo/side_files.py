"""The files of side logs: their names, their lines and their locks."""

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from gitstate.errors import LockTimeoutError
from gitstate.repo import layout
from gitstate.repo.disk import Disk
from gitstate.repo.lock import NO_WAIT, locked
from gitstate.repo.repository import Repository

NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,59}")
FILES = re.compile(rf"gitstate/{NAME.pattern}-writes")
_FILE = re.compile(rf"({NAME.pattern}-writes)(?:-lock|-new)?")


def files(disk: Disk) -> list[str]:
    matches = map(_FILE.fullmatch, disk.own_files())
    return sorted({f"gitstate/{match[1]}" for match in matches if match})


@contextmanager
def lock_all(repository: Repository, timeout: float) -> Iterator[list[str]]:
    """Locks each of an agent's side logs, and gives their files. Take it before the write lock."""
    found = files(repository.disk)
    with ExitStack() as stack:
        if found:
            layout.require_no_links(repository.disk)
        for file in found:
            stack.enter_context(repository.locked(f"{file}-lock", timeout))
        yield found


def parse(content: bytes) -> list[bytes]:
    """The JSON of each record that is intact."""
    lines = [line.partition(b" ") for line in content.rstrip(b"\0").split(b"\n")]
    return [text for checksum, _, text in lines if text and checksum == b"%08x" % zlib.crc32(text)]


def serialize(texts: Iterable[bytes]) -> bytes:
    return b"".join([b"%08x %s\n" % (zlib.crc32(text), text) for text in texts])


def overwrite(disk: Disk, file: str, content: bytes, sync: bool = True) -> None:
    """Replaces a log's file in one step. The caller holds its lock."""
    disk.publish(file, content, sync=sync, temporary=f"{file}-new")


def trim(disk: Disk) -> None:
    """Gives back the zeros at the end of each log that nobody is writing."""
    for file in files(disk):
        with suppress(LockTimeoutError), locked(disk, f"{file}-lock", NO_WAIT, is_packer=True):
            content = disk.read(file) or b""
            if content.endswith(b"\0"):
                disk.truncate(file, len(content.rstrip(b"\0")))
