"""Deciding what a snapshot takes, from names and `lstat` alone. It reads only the rules."""

import os
import stat
import time
from array import array
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

from gitstate.errors import InvalidInputError, StorageError
from gitstate.workdir import ignoring, names
from gitstate.workdir.folders import HAS_DESCRIPTORS, Folder, Root, identity, is_folder
from gitstate.workdir.ignoring import Rules
from gitstate.workdir.limits import LARGEST_FILE
from gitstate.workdir.stat_cache import Seen, StatCache
from gitstate.workdir.tracked import tracked_at
from gitstate.workdir.trees import LINK, PLAIN, to_text

FILE, _FOLDER, _WANTED_FOLDER, _TRACKED_FOLDER, _LEFT_OUT = range(5)
_FOLDERS = {
    ignoring.USUAL: _FOLDER,
    ignoring.ASKED_FOR: _WANTED_FOLDER,
    ignoring.TRACKED: _TRACKED_FOLDER,
}
_LARGE, _SPECIAL, _UNSAFE = "too large", "not a file", "unsafe name"
_REASONS = (ignoring.IGNORED, ignoring.SECRET, ignoring.DEPENDENCIES, _LARGE, _SPECIAL, _UNSAFE)
_SKIPPED = {reason: kind for kind, reason in enumerate(_REASONS, _LEFT_OUT + 1)}
"""An entry's kind is one byte. A skipped folder's has `_IS_FOLDER` added."""
_IS_FOLDER = 64
_IS_FILE = bytes(kind == FILE for kind in range(256))

# A second write in the same tick of a file system's clock leaves the times as they were.
_TICK_NS, _COARSE_TICK_NS = 50_000_000, 3_000_000_000

_stamped = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
_size = attrgetter("st_size")


class Listing(NamedTuple):
    """One folder, and those below it."""

    path: bytes
    """Empty, or ending in a slash."""
    now: Seen
    """Its `tree` is still the last snapshot's."""
    before: Seen | None
    children: dict[bytes, "Listing"]


class Scan(NamedTuple):
    root: Root
    top: Listing
    skipped: dict[str, str]
    """Why each path was left out. A folder's ends in a slash, and stands for all below it."""
    files: int
    size: int


def scan(root: Root, cache: StatCache) -> Scan:
    """Raises as soon as the folder is seen to be past the limits."""
    root.require()
    scanner = _Scanner(root, cache)
    with root.opened() as folder:
        rules = Rules.at_root((root.limits.file_bytes, root.store))
        top = scanner.listing(folder, b"", rules, is_wanted=True)
    return Scan(root, top, dict(sorted(scanner.skipped.items())), scanner.files, scanner.size)


def unreadable(root: Root, path: bytes, cause: OSError) -> StorageError:
    """A snapshot that passed over it would look complete, and not be."""
    error = StorageError(
        f"Could not read {os.path.join(root.path, path.decode(errors='backslashreplace'))}: "
        f"{cause.strerror}. Nothing was saved. Make it readable, or list it in .gitstateignore."
    )
    error.errno = cause.errno
    return error


class _Scanner:
    def __init__(self, root: Root, cache: StatCache) -> None:
        self._root, self._cache = root, cache
        self._started = time.time_ns()
        self._folders = 0
        self.files = self.size = 0
        self.skipped: dict[str, str] = {}

    def listing(self, folder: Folder, path: bytes, rules: Rules, is_wanted: bool) -> Listing:
        try:
            found = folder.names()
            if not is_wanted and (b"pyvenv.cfg" in found or b"conda-meta" in found):
                self.skipped[to_text(path)], found = ignoring.DEPENDENCIES, []
            found, statuses = _statuses(folder, found)
        except OSError as cause:
            raise unreadable(self._root, path, cause) from cause
        rules = self._rules(folder, path, found, rules)
        stamps = array("q", map(hash, map(_stamped, statuses)))
        now = before = self._cache.get(path)
        key = (rules.key, b"/".join(found), stamps.tobytes())
        if now is None or now[:3] != key or len(now.kinds) != len(found):
            kinds = bytes(map(lambda *entry: self._kind(path, rules, *entry), found, statuses))
            for index, status in enumerate(statuses):
                if kinds[index] == FILE and self._is_too_recent(status):
                    stamps[index] = 0
            now = Seen(*key[:2], stamps.tobytes(), kinds, before.tree if before else b"")
        self._count(path, now.kinds, statuses)

        children = {}
        for name, kind in compress(zip(found, now.kinds, strict=True), now.kinds):
            if kind > _LEFT_OUT:
                shown = to_text(path + name) + "/" * (kind > _IS_FOLDER)
                self.skipped[shown] = _REASONS[(kind % _IS_FOLDER - _LEFT_OUT - 1) % len(_REASONS)]
            elif kind != _LEFT_OUT:
                children[name] = self._child(folder, path, name, rules, kind)
        return Listing(path, now, before, children)

    def _child(self, above: Folder, path: bytes, name: bytes, rules: Rules, kind: int) -> Listing:
        path += name + b"/"
        rules = rules.ignoring_the_rest() if kind == _TRACKED_FOLDER else rules
        try:
            folder = above.enter(name)
        except (FileNotFoundError, NotADirectoryError):  # It went just now.
            return Listing(path, Seen(b"", b"", b"", b"", b""), self._cache.get(path), {})
        except OSError as cause:
            raise unreadable(self._root, path, cause) from cause
        try:
            return self.listing(folder, path, rules, is_wanted=kind == _WANTED_FOLDER)
        finally:
            folder.close()

    def _rules(self, folder: Folder, path: bytes, found: list[bytes], rules: Rules) -> Rules:
        if not path or b".git" in found:
            top = os.path.join(os.fsencode(self._root.path), b"")
            rules = rules.tracking(tracked_at(top, path))
        for file in (ignoring.GITIGNORE, ignoring.OWN_IGNORE):
            try:
                read = folder.read(file) if file in found else None
            except OSError as cause:
                raise unreadable(self._root, path + file, cause) from cause
            if read and read[0] != LINK:  # Git does not follow a link to one either.
                rules = rules.adding(path, file, read[1])
        return rules

    def _kind(self, path: bytes, rules: Rules, name: bytes, status: os.stat_result) -> int:
        is_link, holds_more = stat.S_ISLNK(status.st_mode), is_folder(status)
        if name in names.ALWAYS_LEFT_OUT or identity(status) in self._root.store:
            return _LEFT_OUT
        verdict = rules.judge(path + name, name, holds_more)
        largest = LARGEST_FILE if verdict == ignoring.ASKED_FOR else self._root.limits.file_bytes
        if verdict in _SKIPPED:
            reason = verdict
        elif names.fault(name, LINK if is_link else PLAIN):
            reason = _UNSAFE
        elif holds_more:
            return _FOLDERS[verdict]
        elif not (is_link or stat.S_ISREG(status.st_mode)):
            reason = _SPECIAL
        elif status.st_size > largest:
            reason = _LARGE
        else:
            return FILE
        return _SKIPPED[reason] + _IS_FOLDER * holds_more

    def _is_too_recent(self, status: os.stat_result) -> bool:
        is_coarse = status.st_mtime_ns % 1_000_000_000 == status.st_ctime_ns % 10_000_000 == 0
        tick = _COARSE_TICK_NS if is_coarse else _TICK_NS
        return max(status.st_mtime_ns, status.st_ctime_ns) > self._started - tick

    def _count(self, path: bytes, kinds: bytes, statuses: list[os.stat_result]) -> None:
        self.files += kinds.count(FILE)
        self.size += sum(map(_size, compress(statuses, kinds.translate(_IS_FILE))))
        self._folders += 1
        excess = self._root.limits.excess(max(self.files, self._folders), self.size)
        if excess or path.count(b"/") > names.MAX_DEPTH:
            raise InvalidInputError(
                f"{self._root.path} holds {excess or f'folders {names.MAX_DEPTH} deep'}, so "
                f"nothing was saved. The count ran out in {to_text(path) or './'!a}. List what "
                "need not be kept in .gitstateignore, or raise the limit."
            )


def _statuses(folder: Folder, found: list[bytes]) -> tuple[list[bytes], list[os.stat_result]]:
    """Without any entry that went just now."""
    lstat, descriptor = os.lstat, folder.descriptor
    try:
        places = found if HAS_DESCRIPTORS else map(folder.at, found)
        return found, [lstat(place, dir_fd=descriptor) for place in places]
    except FileNotFoundError:
        present = {name: status for name in found if (status := folder.status(name))}
        return list(present), list(present.values())
