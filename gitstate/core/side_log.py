"""Durable records that belong to an agent, but are no part of its history.

Each is a line with a checksum. A line that a crash tore was never acknowledged, and is skipped.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from gitstate import encoding
from gitstate._util.files import explaining_failures
from gitstate.core.backend import again_if_stale
from gitstate.core.handle import Handle
from gitstate.encoding.deserializing import Deserializer, has_newer_tags, reporting_damage
from gitstate.errors import InvalidInputError
from gitstate.repo import layout, upgrading, writer
from gitstate.repo.disk import Disk
from gitstate.repo.side_files import NAME, overwrite, parse, serialize

_MAX_ZEROS = 32 << 10


class SideLog:
    """An append-only list of records. Get it from `Agent.side_log`.

    Purge and delete reach it. Restore, prune, fork and push leave it alone.
    """

    def __init__(self, handle: Handle, name: str) -> None:
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise InvalidInputError(
                f"{name!r} can't name a side log. Use up to 60 lower-case letters, digits and "
                "dashes."
            )
        self._handle = handle
        self._file = f"gitstate/{name}-writes"
        self._mutex = threading.RLock()
        self._is_locked = False
        self._cached: bytes | None = None
        """The file's content, while the lock keeps others from changing it."""
        self._seen: bytes | None = None
        """The content that this object has read or written itself, for `changed`."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers of this log out. Take it before saving, never inside a save."""
        with self._mutex:
            if self._is_locked:
                yield
                return
            with ExitStack() as stack:
                with explaining_failures(f"save {self._handle.name!r}"):
                    self._lock(stack)
                try:
                    self._is_locked = True
                    yield
                finally:
                    self._is_locked, self._cached = False, None

    def read(self) -> list[Any]:
        """The records, oldest first. An instance of a class comes back as its `Record`."""
        content, deserializer = self._content(), Deserializer(True, lambda record: record)
        with reporting_damage():
            records = [deserializer.loads(text) for text in parse(content)]
        self._seen = content
        return records

    def changed(self) -> bool:
        """Whether someone else has changed it since this object's last `read`. True before one."""
        return self._seen is None or self._content() != self._seen

    def append(self, record: Any, *, sync: bool = True) -> int:
        """Adds a record, which may be any storable value. Returns the log's size in bytes."""
        line = serialize([encoding.dumps(record, root="record")])
        with self.locked():
            self._raise_format_for(line)
            old = self._content()
            if old and not old.endswith(b"\n"):
                line = b"\n" + line
            with self._writing(old + line, is_known=old == self._seen):
                try:
                    sync = sync and self._handle.location.durable
                    self._disk.overwrite(self._file, len(old), line, sync=sync)
                except FileNotFoundError:
                    overwrite(self._disk, self._file, line, self._handle.location.durable)
            return len(old) + len(line)

    def replace(self, records: Iterable[Any]) -> int:
        """Replaces all the records in one step. Returns the log's size in bytes."""
        if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
            raise InvalidInputError(
                f"replace takes a list of records, not {type(records).__name__}. Wrap it in one."
            )
        content = serialize(encoding.dumps(record, root="record") for record in records)
        with self.locked():
            self._raise_format_for(content)
            with self._writing(content):
                overwrite(self._disk, self._file, content, self._handle.location.durable)
        return len(content)

    def clear(self) -> None:
        """Like `replace([])`, and much quicker. After a crash, records may come back."""
        with self.locked():
            size = len(self._content())
            with self._writing(b""):
                if size > _MAX_ZEROS:
                    self._disk.truncate(self._file, 0)
                elif size:
                    # A file that keeps its blocks is quicker to empty, and to sync next time.
                    self._disk.overwrite(self._file, 0, bytes(size))

    @property
    def _disk(self) -> Disk:
        return self._handle.repository.disk

    @again_if_stale
    def _lock(self, held: ExitStack) -> None:
        handle, repository, name = self._handle, self._handle.repository, f"{self._file}-lock"
        is_first = not repository.disk.exists(name)
        is_old = is_first and (repository.seems_to_exist() or not handle.create())
        if is_old and not repository.recovered:
            layout.require_no_links(repository.disk)
        held.enter_context(repository.locked(name, handle.location.lock_timeout))

    @again_if_stale
    def _raise_format_for(self, records: bytes) -> None:
        handle, version = self._handle, upgrading.FORMAT_WITH_NEWER_TAGS
        if has_newer_tags(records) and (repository := handle.repository).journal.version < version:
            timeout = handle.location.lock_timeout
            with handle.explaining("save"), writer.writing(repository, timeout) as view:
                upgrading.raise_format(repository, view, version)

    def _content(self) -> bytes:
        with self._mutex, explaining_failures(f"read {self._handle.name!r}"):
            content = self._cached
            if content is None:
                content = (self._disk.read(self._file) or b"").rstrip(b"\0")
                self._cached = content if self._is_locked else None
            return content

    @contextmanager
    def _writing(self, content: bytes, *, is_known: bool = True) -> Iterator[None]:
        """Wraps a write that leaves `content` in the file. After a failure it is read again."""
        self._cached = self._seen = None
        with explaining_failures(f"save {self._handle.name!r}"):
            try:
                yield
            except FileNotFoundError:
                writer.require_not_deleted(self._handle.repository)
                raise
        self._cached, self._seen = content, content if is_known else None
