"""A repository that is a cache of an agent in the database.

Its journal says which revision it has. A read asks for the present one, and fetches what it lacks.
A write commits to the database first, so the cache is never ahead. Whatever else is wrong with it
is mended in one way: it is fetched afresh.
"""

import errno
import logging
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TypeVar

from gitstate.core.backend import StaleCacheError, UnreachableError
from gitstate.core.postgres import history, leases
from gitstate.core.postgres.cache import Cache
from gitstate.core.postgres.history import History
from gitstate.core.postgres.leases import Lease, Row
from gitstate.core.postgres.server import Server
from gitstate.core.postgres.side_files import AgentDisk
from gitstate.errors import (
    ConflictError,
    CorruptedStoreError,
    GitStateError,
    LockTimeoutError,
    StorageError,
)
from gitstate.repo import layout, packs, refs, updates, writer
from gitstate.repo.journal import NO_REVISION, Revision
from gitstate.repo.lock import NO_WAIT, timed_out
from gitstate.repo.repository import ReadView, Repository, Write
from gitstate.repo.updates import Update

T = TypeVar("T")

_WAIT_FOR_FOLDER = 60.0
_MAX_FETCHES = 4
_NEW_FOLDER_BYTES = 64 << 10
_EMPTY = Update(Write({}, {}, 0, 0), 1)

_logger = logging.getLogger("gitstate")


class _DamagedError(StaleCacheError, CorruptedStoreError):
    """If the cache is fetched afresh and this comes again, the damage is in the database."""


class Replica(Repository):
    is_cache = True

    def __init__(self, server: Server, folder: Cache, key: bytes, name: str) -> None:
        self.key, self.lease = key, Lease(server, key, name, folder.sweep)
        self._server, self._cache, self._history = server, folder, History(server, key, self.lease)
        super().__init__(folder.folder_of(key), name)
        self.disk = self._disk = AgentDisk(self.disk.root, server, key, self.lease)
        self.forget()
        self._turns = defaultdict[str, threading.Lock](threading.Lock)
        self._holder: int | None = None
        """The thread that holds the folder's lock, to write or to read undisturbed."""
        self._has_replaced = False
        """Whether its last write replaced the agent's rows."""
        self._may_repeat = True
        """Whether it has written nothing yet that a second attempt would do twice."""
        self._added = 0

    @property
    def weight(self) -> int:
        return super().weight + self._disk.weight

    @property
    def is_read_by_git(self) -> bool:
        return self._cache.is_read_by_git

    def exists(self) -> bool:
        return self._sync() is not None

    def seems_to_exist(self) -> bool:
        return (self.lease.last_seen or self.lease.row()) is not None

    def view(self) -> ReadView:
        """Only the journal counts: git's own files are never ahead of the database."""
        view, log = super().view(), self.journal
        if not (view.is_from_files or (log.refs and log.revision == NO_REVISION)):
            return view
        if view.generation or ((row := self.lease.last_seen) and row.number):
            raise CorruptedStoreError(f"The cache {self.disk.root} is damaged. Try again.")
        return ReadView(self.objects)

    def reading(self, read: Callable[[ReadView], T]) -> T:
        if self._holder == threading.get_ident():
            return read(self.view())
        with suppress(CorruptedStoreError, FileNotFoundError):
            self._sync()
            return read(self.view())
        # It was evicted, pruned or damaged. Under its lock, only damage can stop the read again.
        for attempt in range(_MAX_FETCHES - 1):
            with suppress(CorruptedStoreError, FileNotFoundError), self.fetched(afresh=attempt > 0):
                return read(self.view())
        with self.fetched(afresh=True):
            return read(self.view())

    @contextmanager
    def fetched(self, *, afresh: bool = False) -> Iterator[None]:
        self._cache.is_read_by_git = True
        is_held = self._holder == threading.get_ident()
        with nullcontext() if is_held else self._holding(_WAIT_FOR_FOLDER):
            if not is_held:
                self._fetch(self.lease.row(), afresh=afresh, to_write=True)
            writer.catch_up(self)
            yield
        self._count_added()

    def keep_for(self, owner: object) -> None:
        self._cache.in_use.append(self.disk.root)
        weakref.finalize(owner, self._cache.in_use.remove, self.disk.root)

    @contextmanager
    def locked(self, name: str, timeout: float, *, is_packer: bool = False) -> Iterator[None]:
        if is_packer:  # It changes only how the cache is laid out.
            with super().locked(name, timeout, is_packer=True):
                yield
            return
        with (
            self.turn(name, timeout),
            self._writing(timeout) if name == layout.LOCK else nullcontext(),
        ):
            yield
        self._count_added()

    @contextmanager
    def turn(self, name: str, timeout: float) -> Iterator[None]:
        """Keeps out other processes, and the threads that want the lock of this name."""
        # Threads wait here and not under the lease, or they would keep it from other machines.
        if not (lock := self._turns[name]).acquire(
            timeout=min(timeout + 0.05, threading.TIMEOUT_MAX)
        ):
            raise timed_out(repr(self.name), "another thread", timeout)
        try:
            with self.lease.held(timeout):
                yield
        finally:
            lock.release()

    def publish(self, write: Write, *, sync: bool, is_upkeep: bool) -> Revision:
        row, log = self.lease.row(), self.journal
        if row and log.revision[0] > row.number:  # From a writer that shares the cache.
            raise ConflictError(f"Another writer took over {self.name!r}. Load it and try again.")
        if not row or log.revision != row.revision:
            raise CorruptedStoreError(f"The cache {self.disk.root} changed. Try again.")
        if replaces := is_upkeep or refs.REMOVALS in write.changes:
            revision, size = self._history.replace(self, log, write)
        else:
            revision, size = self._history.add(self, log, write, sync=sync)
        self._has_replaced, self._added = replaces, self._added + size
        self._may_repeat &= is_upkeep and refs.REMOVALS not in write.changes
        return revision

    def republish(self) -> None:
        if not self._has_replaced:
            writer.commit(self, {}, {}, self.journal.highest, is_upkeep=True)

    def calling(self, id: str) -> AbstractContextManager[int]:
        return leases.calling(self._server, self.key, id)

    def is_calling(self, number: int, id: str) -> bool:
        return leases.is_calling(self._server, self.key, id)

    @contextmanager
    def _holding(self, timeout: float) -> Iterator[None]:
        with self._cache.locked(self.disk, timeout):
            try:
                self._holder = threading.get_ident()
                yield
            finally:
                self._holder = None

    @contextmanager
    def _writing(self, timeout: float) -> Iterator[None]:
        self._has_replaced, self._may_repeat = False, True
        with self._holding(max(timeout, 1)):
            try:
                self._fetch(self.lease.row(), to_write=True)
                yield
            except (CorruptedStoreError, OSError) as error:
                if isinstance(error, OSError) and error.errno != errno.ENOENT:
                    raise
                with suppress(OSError):
                    updates.clear(self.disk)
                self.forget()
                if self._may_repeat:
                    raise _DamagedError(str(error)) from error
                raise StorageError(
                    f"A write to {self.name!r} is in the database, but what follows it on this "
                    f"machine failed. Run it again to finish. {error}"
                ) from error
            try:
                if (row := self.lease.row()) and row.unpacked >= history.MAX_UNPACKED:
                    self._history.fold(self)
            except (GitStateError, OSError) as error:
                _logger.info("%r was left for the next write to pack: %s", self.name, error)

    def _sync(self) -> Row | None:
        """Brings the cache up to date. It waits for a writer only until that has done so."""
        if self._holder == threading.get_ident():
            return self.lease.row()
        deadline, first = time.monotonic() + _WAIT_FOR_FOLDER, self._revision()
        while True:
            row = self.lease.row()
            wanted, had = row.revision if row else NO_REVISION, first
            if had != wanted:
                had = self._revision()
            # Whoever moved the cache on since we began had that from the database.
            is_later = had and first and had != first and had[0] >= wanted[0] >= first[0] and row
            if had == wanted or is_later:
                return row
            try:
                with self._cache.locked(self.disk, NO_WAIT):
                    self._fetch(row)
            except LockTimeoutError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)
                continue
            self._count_added()
            return row

    def _fetch(self, row: Row | None, *, afresh: bool = False, to_write: bool = False) -> None:
        """Hold the folder's lock. `to_write` also makes git's own files match the journal."""
        for attempts_left in range(_MAX_FETCHES - 1, -1, -1):
            try:
                had = None if afresh else self._revision()
                if not (row and had == row.revision and self.journal.generation):
                    self._take_in(had, row)
                if to_write and self.journal.generation:
                    writer.recover_if_needed(self, self.view())
                return
            except (CorruptedStoreError, ConflictError, OSError) as error:
                self.forget()
                if not attempts_left or isinstance(error, UnreachableError):
                    raise
                afresh = True
                with suppress(OSError):
                    self._cache.make().make_folder(os.path.basename(self.disk.root))

    def _take_in(self, had: Revision | None, row: Row | None) -> None:
        news = self._history.since(had) if had and had != NO_REVISION else None
        if afresh := news is None:
            is_empty = row is not None and not row.number and self._holder is not None
            news = (None, NO_REVISION) if is_empty else self._history.since(NO_REVISION)
            self._added += _NEW_FOLDER_BYTES
        assert news
        update, revision = news
        if not (update or row):
            updates.remove(self.disk)
            self.forget()
        elif update or afresh:
            if not afresh:
                writer.recover_if_needed(self, self.view())
            update = update or _EMPTY
            updates.take_in(self, update, revision, self._history.blocks, afresh=afresh)
            self._added += sum(len(data) for _, data in update.write.objects.values())
            self._added += sum(pack.blocks for pack in update.packs) * packs.BLOCK_BYTES // 2

    def _revision(self) -> Revision | None:
        """That of the folder. None if it is damaged."""
        try:
            log = self.refresh()
        except (OSError, GitStateError):
            return None
        is_lost = log.revision == NO_REVISION and (log.refs or log.is_torn)
        return None if is_lost else log.revision

    def _count_added(self) -> None:
        added, self._added = self._added, 0
        if added:
            with suppress(OSError):
                self._cache.note_added(added, self.disk)
