"""Reaching what is in a working folder, without ever following a link."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gitstate._util.files import flush
from gitstate.errors import InvalidInputError, StorageError
from gitstate.workdir.limits import LARGEST_FILE, Limits
from gitstate.workdir.names import ALWAYS_LEFT_OUT
from gitstate.workdir.trees import EXECUTABLE, LINK, PLAIN

HAS_DESCRIPTORS = sys.platform != "win32"
"""Whether a folder can be held open, so that a link put in its place later misleads nothing."""
HAS_MODES = sys.platform != "win32"

_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))
_FOLDER_FLAGS = _FLAGS | getattr(os, "O_DIRECTORY", 0)
_STORES_OWN = (".work", "hooks", "logs")


class Folder:
    """An open folder. Close it."""

    __slots__ = ("descriptor", "path")

    def __init__(self, path: bytes, descriptor: int | None) -> None:
        self.path = path
        """Absolute, with a separator at its end."""
        self.descriptor = descriptor

    def at(self, name: bytes) -> bytes:
        """What to give a system call, beside `dir_fd=descriptor`."""
        return name if HAS_DESCRIPTORS else self.path + name

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)

    def enter(self, name: bytes) -> "Folder":
        """Raises NotADirectoryError for anything but a real folder."""
        path = self.path + name + b"/"
        if HAS_DESCRIPTORS:
            try:
                return Folder(path, os.open(name, _FOLDER_FLAGS, dir_fd=self.descriptor))
            except OSError as error:
                if error.errno not in (errno.ELOOP, errno.EMLINK):
                    raise
        elif is_folder(os.lstat(self.at(name))):
            return Folder(path, None)
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))

    def names(self) -> list[bytes]:
        found = os.listdir(os.fsdecode(self.path) if self.descriptor is None else self.descriptor)
        return os.fsencode("/".join(found)).split(b"/") if found else []

    def status(self, name: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self.at(name), dir_fd=self.descriptor)
        except FileNotFoundError:
            return None

    def open(self, name: bytes, flags: int, mode: int = 0o666) -> int:
        return os.open(self.at(name), flags | _FLAGS, mode, dir_fd=self.descriptor)

    def read(self, name: bytes) -> tuple[bytes, bytes] | None:
        """Git's mode and the content. None unless a file or a link is there."""
        status = self.status(name)
        with suppress(FileNotFoundError):
            if status and stat.S_ISLNK(status.st_mode):
                return LINK, os.readlink(self.at(name), dir_fd=self.descriptor)
            if status and stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                with open(self.open(name, os.O_RDONLY), "rb", buffering=0) as file:
                    is_executable = HAS_MODES and status.st_mode & stat.S_IXUSR
                    return EXECUTABLE if is_executable else PLAIN, file.readall() or b""
        return None

    def sync(self) -> None:
        if self.descriptor is not None:
            flush(self.descriptor, folder=True)


class Root:
    """A working folder, which need not exist yet. Refuses a place that can't be one."""

    def __init__(self, path: str, store: str) -> None:
        self.path = os.path.realpath(path)
        self.limits = Limits.from_environment()
        links = [part for part in (Path(store), *Path(store).parents) if os.path.islink(part)]
        found = map(_status, [os.path.realpath(store), *map(str, links)])
        self.store = sorted({identity(status) for status in found if status})
        """The store's folder, and any link on the way to it."""
        if what := _unfit(Path(self.path), Path(os.path.realpath(store))):
            raise InvalidInputError(
                f"{path} is {what}, so it can't hold an agent's files. Nothing was changed. "
                "Give the folder of one project."
            )

    def require(self) -> None:
        if not os.path.isdir(self.path):
            what = "is not a folder" if os.path.lexists(self.path) else "does not exist"
            raise InvalidInputError(
                f"The working folder {self.path} {what}. Nothing was changed. Check the path, or "
                "make the folder."
            )

    @property
    def ignores_case(self) -> bool:
        """Judged without writing: by the nearest name above that has a case to swap."""
        for place in (Path(self.path), *Path(self.path).parents):
            if place.name != place.name.swapcase() and (status := _status(str(place))):
                other = _status(str(place.with_name(place.name.swapcase())))
                return other is not None and identity(other) == identity(status)
        return sys.platform in ("win32", "darwin")

    @contextmanager
    def opened(self, path: bytes = b"", *, create: bool = False) -> Iterator[Folder]:
        """The folder at a path below this one."""
        top = os.path.join(os.fsencode(self.path), b"")
        folder = Folder(top, os.open(top, _FOLDER_FLAGS) if HAS_DESCRIPTORS else None)
        try:
            for name in filter(None, path.split(b"/")):
                if create and not folder.status(name):
                    os.mkdir(folder.at(name), dir_fd=folder.descriptor)
                above, folder = folder, folder.enter(name)
                above.close()
            yield folder
        finally:
            folder.close()

    @contextmanager
    def naming(self, path: bytes) -> Iterator[None]:
        """Gives the system's errors the whole path, of which a call was told only the end."""
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            error.filename = os.path.join(self.path, path.decode(errors="backslashreplace"))
            raise


def is_folder(status: os.stat_result) -> bool:
    """Not for a junction on Windows, which leads elsewhere as a link does."""
    is_junction = getattr(status, "st_reparse_tag", 0) & 0x20000000
    return stat.S_ISDIR(status.st_mode) and not is_junction


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _unfit(path: Path, store: Path) -> str | None:
    if path == path.parent:
        return "the root of a disk"
    home = Path(os.path.realpath(os.path.expanduser("~")))
    if any(_is_same(path, place) for place in (home, *home.parents)):
        return "your home folder" if _is_same(path, home) else "above your home folder"
    if _is_same(path, store):
        return "the store"
    for place in (path, *path.parents):
        is_the_stores = place.name.endswith(".git") or place.name in _STORES_OWN
        if is_the_stores and _is_same(place.parent, store):
            return "part of the store"
        if os.fsencode(place.name).lower() == ALWAYS_LEFT_OUT[0]:
            return "part of a git repository's own files"
    return None


def _is_same(one: Path, other: Path) -> bool:
    first, second = _status(str(one)), _status(str(other))
    return identity(first) == identity(second) if first and second else one == other
