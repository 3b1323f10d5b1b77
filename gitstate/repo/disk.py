"""Every change to a repository's files, in one place, so that fault tests can intercept them.

No descriptor outlives a call: a process may use any number of agents, and another program may
replace any file between two calls.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from gitstate._util.files import flush, replace

# A stranger's repository may hold links that lead out of it, and pipes that block forever.
SAFE_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))

TEMPORARY = "gitstate/tmp"
DAMAGED = "gitstate/damaged"
_SMALL_FILE = 32 << 10
_NEW_FOLDER = "tmp-folder"


def read_at(descriptor: int, offset: int, length: int) -> bytes:
    data = more = read_some(descriptor, offset, length)
    while more and len(data) < length:
        data += (more := read_some(descriptor, offset + len(data), length - len(data)))
    return data


def read_some(descriptor: int, offset: int, length: int) -> bytes:
    if sys.platform == "win32":
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)
    return os.pread(descriptor, length, offset)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


class Disk:
    """The files below one folder, by relative name. Only `sync` methods promise durability."""

    def __init__(self, root: str, *, shared: bool | None = None) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._shared = shared
        self.durable_packs: set[str] = set()
        """The packs whose folder entries this process knows to be synced."""

    @property
    def shared(self) -> bool:
        """Whether the folder is open to its group, so that new files must be too."""
        if self._shared is None:
            wanted = stat.S_ISGID | stat.S_IWGRP
            self._shared = os.stat(self.root).st_mode & wanted == wanted
        return self._shared

    def path(self, name: str) -> str:
        return self._prefix + name

    def exists(self, name: str) -> bool:
        return self.size(name) is not None

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(self._prefix + name)

    def size(self, name: str) -> int | None:
        try:
            return os.lstat(self._prefix + name).st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def modified(self, name: str) -> int:
        """In microseconds since 1970."""
        return os.lstat(self._prefix + name).st_mtime_ns // 1000

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._prefix + folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def own_files(self) -> list[str]:
        """The names in `gitstate/`, among which are the side logs."""
        return self.names("gitstate")

    def files_below(self, folder: str) -> Iterator[str]:
        try:
            with os.scandir(self._prefix + folder) as found:
                entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in found]
        except (FileNotFoundError, NotADirectoryError):
            return
        for name, is_folder in entries:
            path = f"{folder}/{name}" if folder else name
            yield from self.files_below(path) if is_folder else [path]

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        return os.open(self._prefix + name, flags | SAFE_FLAGS)

    @contextmanager
    def opened(self, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        descriptor = self.open(name, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, name: str) -> bytes | None:
        """The content, or None for a missing file. An unreadable file is an error."""
        try:
            descriptor = self.open(name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            if len(start := os.read(descriptor, _SMALL_FILE)) < _SMALL_FILE:
                return start
            return read_at(descriptor, 0, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def open_new(self, name: str) -> int:
        """Creates a file that must not exist yet, and the folders above it."""
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | SAFE_FLAGS
        try:
            descriptor = os.open(self._prefix + name, flags, 0o600)
        except FileNotFoundError:
            self.make_folder(name.rpartition("/")[0])
            descriptor = os.open(self._prefix + name, flags, 0o600)
        if self.shared:
            os.chmod(self._prefix + name, 0o660)
        return descriptor

    def make_folder(self, name: str) -> None:
        """Never makes the root, so that a late writer can't revive a deleted agent."""
        if not name:
            return
        if name.startswith(("objects/", "refs/", "gitstate/")) and self.shared:
            self._make_shared_folder(name)
            return
        try:
            os.mkdir(self._prefix + name, 0o700)
        except FileExistsError:
            return
        except FileNotFoundError:
            self.make_folder(name.rpartition("/")[0])
            os.mkdir(self._prefix + name, 0o700)
        if self.shared:
            os.chmod(self._prefix + name, 0o2770)

    def _make_shared_folder(self, name: str) -> None:
        """Uses a temporary name, or a kill before the chmod would lock the group out."""
        if not self.exists(name):
            self.make_folder(name.rpartition("/")[0])
            self.remove_folder_if_empty(_NEW_FOLDER)
            self.make_folder(_NEW_FOLDER)
            replace(self._prefix + _NEW_FOLDER, self._prefix + name)

    def create(self, name: str, chunks: Iterable[bytes], *, sync: bool = False) -> None:
        """Writes a file in place of any old one. Readers may see it half written."""
        try:
            descriptor = self.open_new(name)
        except FileExistsError:
            self.remove(name)
            descriptor = self.open_new(name)
        try:
            for chunk in chunks:
                write_all(descriptor, chunk)
            if sync:
                self._flush(descriptor)
        finally:
            os.close(descriptor)

    def publish(
        self, name: str, data: bytes, *, sync: bool = False, temporary: str = TEMPORARY
    ) -> None:
        """Replaces a file atomically."""
        self.create(temporary, [data], sync=sync)
        self.move(temporary, name)
        if sync:
            self.sync_folder(name.rpartition("/")[0])

    def overwrite(self, name: str, offset: int, data: bytes, *, sync: bool = False) -> None:
        with self.opened(name, os.O_WRONLY) as descriptor:
            if offset:
                os.lseek(descriptor, offset, os.SEEK_SET)
            write_all(descriptor, data)
            if sync:
                self._flush(descriptor)

    def truncate(self, name: str, length: int) -> None:
        with self.opened(name, os.O_WRONLY) as descriptor:
            os.ftruncate(descriptor, length)

    def move(self, source: str, target: str) -> None:
        try:
            replace(self._prefix + source, self._prefix + target)
        except FileNotFoundError:
            self.make_folder(target.rpartition("/")[0])
            replace(self._prefix + source, self._prefix + target)

    def remove(self, name: str) -> None:
        try:
            os.unlink(self._prefix + name)
        except FileNotFoundError:
            pass
        except PermissionError:
            if sys.platform != "win32":
                raise
            # Stock git makes its objects read-only, which there forbids removal.
            os.chmod(self._prefix + name, stat.S_IWRITE)
            os.unlink(self._prefix + name)

    def remove_tree(self, name: str) -> None:
        try:
            is_folder = stat.S_ISDIR(os.lstat(self._prefix + name).st_mode)
        except FileNotFoundError:
            return
        if not is_folder:
            self.remove(name)
            return
        for child in self.names(name):
            self.remove_tree(f"{name}/{child}")
        os.rmdir(self._prefix + name)

    def remove_folder_if_empty(self, name: str) -> None:
        with suppress(OSError):
            os.rmdir(self._prefix + name)

    def sync_file(self, name: str) -> None:
        with self.opened(name, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY) as descriptor:
            self._flush(descriptor)

    def sync_folder(self, name: str = "") -> None:
        if sys.platform == "win32":
            return  # A folder can't be opened there.
        descriptor = os.open(self._prefix + name, os.O_RDONLY)
        try:
            flush(descriptor, folder=True)
        finally:
            os.close(descriptor)

    def set_aside(self, name: str) -> None:
        """Moves an unreadable file into `DAMAGED`, where neither gitstate nor git reads it."""
        if self.exists(name):
            self.move(name, self._damaged_path(name))
            self.sync_folder(DAMAGED)
            self.sync_folder(name.rpartition("/")[0])

    def keep_damaged(self, name: str, content: bytes) -> None:
        """Durably saves a copy of damaged content in `DAMAGED`."""
        self.publish(self._damaged_path(name), content, sync=True)

    def _flush(self, descriptor: int) -> None:
        flush(descriptor)

    def _damaged_path(self, name: str) -> str:
        self.make_folder(DAMAGED)
        self.sync_folder("gitstate")
        return f"{DAMAGED}/{os.urandom(4).hex()}-{name.replace('/', '-')[-120:]}"


class CacheDisk(Disk):
    """Files that are private, and can be fetched again. Nothing waits for the disk."""

    def __init__(self, root: str) -> None:
        super().__init__(root, shared=False)

    def sync_file(self, name: str) -> None:
        pass

    def sync_folder(self, name: str = "") -> None:
        pass

    def _flush(self, descriptor: int) -> None:
        pass
