"""One machine's cached repositories: private, bounded, and rid of what was removed."""

import os
import random
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gitstate.core.postgres.schema import BUCKET_BYTES
from gitstate.core.postgres.server import Server
from gitstate.errors import GitStateError, InvalidInputError, LockTimeoutError, StorageError
from gitstate.repo import journal, layout, quarantine, updates
from gitstate.repo.disk import CacheDisk, Disk
from gitstate.repo.lock import NO_WAIT, locked

_DEFAULT_MEGABYTES = 1024
_FOLDER = re.compile(r"[0-9a-f]{32}\.git")
_SWEPT = ".work/swept"
_BLOCK = 4096

_CURRENT = """
SELECT key FROM unnest(%(keys)s::bytea[], %(numbers)s::bigint[], %(tokens)s::bigint[])
    AS cached (key, number, token)
WHERE EXISTS (
    SELECT FROM {s}.updates
    WHERE agent = key AND updates.number >= cached.number AND token = ANY(tokens)
)"""

_random = random.SystemRandom()


class Cache:
    def __init__(self, server: Server, root: str) -> None:
        self._server, self.disk = server, CacheDisk(root)
        megabytes = os.environ.get("GITSTATE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not (megabytes.isascii() and megabytes.isdigit()):
            raise InvalidInputError(f"GITSTATE_CACHE_MB is {megabytes!r}. Give a whole number.")
        self._limit = int(megabytes) << 20
        self.in_use: list[str] = []
        """The folders that this process does not evict."""
        self.is_read_by_git = False
        self._swept: int | None = None
        self._sweeping = threading.Lock()
        self._require_private()

    def folder_of(self, key: bytes) -> str:
        return self.disk.path(key.hex() + layout.SUFFIX)

    def make(self) -> Disk:
        if not self._require_private():
            os.makedirs(self.disk.root, 0o700, exist_ok=True)
            self._require_private()
            self.disk.create(".gitignore", [b"*\n"])
        return self.disk

    @contextmanager
    def locked(self, disk: Disk, timeout: float) -> Iterator[None]:
        """Holds the lock of a cached repository's folder, which it makes if need be."""
        with ExitStack() as stack:
            for attempts_left in range(20, -1, -1):
                try:
                    stack.enter_context(locked(disk, layout.LOCK, timeout))
                    break
                except FileNotFoundError:
                    if not attempts_left:
                        raise
                with suppress(FileNotFoundError):
                    self.make().make_folder(os.path.basename(disk.root))
            yield

    def sweep(self, removals: int) -> None:
        """Drops what was pruned, purged or deleted since the last sweep. Give the store's count."""
        if removals == self._swept or not self._sweeping.acquire(blocking=False):
            return
        try:
            if self._swept is None:
                recorded = self.disk.read(_SWEPT) or b""
                self._swept = int(recorded) if recorded.isdigit() and len(recorded) < 19 else 0
            if removals != self._swept and self._drop_removed(self._swept, removals):
                self._swept = removals
                with suppress(OSError):
                    self.disk.create(_SWEPT, [b"%d" % removals])
        finally:
            self._sweeping.release()

    def note_added(self, size: int, added_to: Disk) -> None:
        """Measures the cache about once for each sixteenth of its limit that anyone adds."""
        if size < _random.random() * self._limit / 16:
            return
        found = [
            (*_usage(disk), disk) for disk in map(CacheDisk, map(self.disk.path, self._folders()))
        ]
        excess = sum(size for _, size, _ in found) - self._limit * 7 // 8
        for _, size, disk in sorted(found, key=lambda each: each[0]):
            if excess > 0 and disk.root not in (added_to.root, *self.in_use) and drop(disk):
                excess -= size

    def _drop_removed(self, since: int, removals: int) -> bool:
        """False if some of it is in use, and must wait for the next sweep."""
        folders = self._folders()
        if folders and removals > since:  # Otherwise the database was put back, or replaced.
            query = "SELECT bucket FROM {s}.removals WHERE number > %(since)s"
            buckets = {bucket.hex() for (bucket,) in self._server.run(query, {"since": since})}
            folders = [folder for folder in folders if folder[: 2 * BUCKET_BYTES] in buckets]
        disks = {bytes.fromhex(name[:32]): CacheDisk(self.disk.path(name)) for name in folders}
        if disks:
            numbers, tokens = map(list, zip(*map(_revision, disks.values()), strict=True))
            values = {"keys": list(disks), "numbers": numbers, "tokens": tokens}
            for (key,) in self._server.run(_CURRENT, values, prepare=False):
                del disks[key]
        quarantine.sweep(self.disk.root)
        dropped = [drop(disk) for disk in disks.values()]
        return all(dropped)

    def _folders(self) -> list[str]:
        return list(filter(_FOLDER.fullmatch, self.disk.names("")))

    def _require_private(self) -> bool:
        """False if the folder is missing."""
        try:
            status = os.lstat(self.disk.root)
        except FileNotFoundError:
            return False
        if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            raise StorageError(
                f"The cache {self.disk.root} is open to other users, or is not yours. Remove it, "
                "or choose another folder with $GITSTATE_CACHE."
            )
        return True


def drop(disk: Disk, timeout: float = NO_WAIT) -> bool:
    """Removes a cached repository. False if a writer has it."""
    try:
        with locked(disk, layout.LOCK, timeout):
            updates.remove(disk)
    except LockTimeoutError:
        return False
    except OSError:  # Its lock is gone or damaged.
        shutil.rmtree(disk.root, ignore_errors=True)
    return True


def _revision(disk: Disk) -> journal.Revision:
    with suppress(OSError, GitStateError):
        return journal.Journal().refreshed(disk).revision
    return journal.NO_REVISION


def _usage(disk: Disk) -> tuple[int, int]:
    """When it last changed, and its bytes on the disk."""
    with suppress(OSError):
        sizes = [disk.size(name) or 0 for name in disk.files_below("")]
        # A file takes whole blocks, and so does its folder.
        return disk.modified(journal.FILE), sum(sizes) + _BLOCK * (len(sizes) + 6)
    return 0, _BLOCK
