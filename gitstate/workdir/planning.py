"""Working out all that a restore will do to a folder, before it does any of it. Only reads.

A file is overwritten or removed only if its very bytes can be read from the old tree. That is
checked against the disk, so it holds whatever the ignore rules and the stat cache say.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import NamedTuple

from gitstate._util.objects import FileSource, TreeRow
from gitstate.errors import InvalidInputError, StorageError
from gitstate.workdir import names, trees
from gitstate.workdir.folders import HAS_MODES, Folder, Root, identity, is_folder
from gitstate.workdir.trees import EXECUTABLE, FOLDER, LINK, PLAIN, File, FileChange, to_bytes

WAS_SKIPPED = "the checkpoint skipped it"
NOT_HELD = "no checkpoint holds what is there now"

_MAX_LINK_BYTES = 4095

Stamp = tuple[int, int, int, int]


class Plan(NamedTuple):
    changes: list[FileChange]
    left_alone: dict[str, str]
    """Why each of these paths will not match the checkpoint."""
    stamps: dict[str, Stamp]
    """How each file that is to go looked when it was checked."""
    vacated: list[str]
    """The paths whose folders may be left empty."""


def stamp(status: os.stat_result) -> Stamp:
    """Without the time of the last change, which the removal of another hard link moves."""
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


def plan(
    root: Root, source: FileSource, old: bytes | None, new: bytes | None, skipped: Collection[str]
) -> Plan:
    """From the tree `old` to `new`, which left out the `skipped` paths. Refuses an unsafe tree.

    What is already as in `new` is passed over, so a plan also finishes one that was cut short.
    """
    planner = _Planner(root, source)
    wanted = list(trees.changes(source, old, new, planner.check_folder))
    planner.check_contents(wanted)
    # Removals first: they may clear the way for the rest.
    for change in sorted(wanted, key=lambda change: change.new is not None):
        if change.new is None and _is_covered(change.path, skipped):
            planner.left_alone[change.path] = WAS_SKIPPED
        else:
            with root.naming(to_bytes(change.path)):
                planner.consider(change)
    return Plan(
        [change for change in wanted if change.path in planner.changing],
        planner.left_alone,
        planner.stamps,
        [c.path for c in wanted if c.new is None and c.path not in planner.left_alone],
    )


def folders_above(path: str) -> Iterator[str]:
    """The nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _is_covered(path: str, skipped: Collection[str]) -> bool:
    return path in skipped or any(f"{folder}/" in skipped for folder in folders_above(path))


class _Planner:
    def __init__(self, root: Root, source: FileSource) -> None:
        self._root, self._source = root, source
        self._fold = names.folded if root.ignores_case else str
        self._files = self._folders = 0
        self._removed: set[str] = set()
        self.changing: set[str] = set()
        self.left_alone: dict[str, str] = {}
        self.stamps: dict[str, Stamp] = {}

    def check_folder(self, path: bytes, rows: list[TreeRow]) -> None:
        """A few trees can name each other so as to hold billions of files, so it also counts."""
        self._folders += sum(mode == FOLDER for mode, _, _ in rows)
        self._files += sum(mode != FOLDER for mode, _, _ in rows)
        if excess := self._root.limits.excess(max(self._files, self._folders), 0):
            raise _refusal(f"They are {excess}", "If you trust them, raise the limit.")
        if path.count(b"/") > names.MAX_DEPTH:
            raise _refusal(f"They are more than {names.MAX_DEPTH} folders deep")
        taken: set[str] = set()
        for mode, name, _ in rows:
            fault, folded = names.fault(name, mode), self._fold(trees.to_text(name))
            if mode not in (PLAIN, EXECUTABLE, LINK, FOLDER):
                fault = "is not a file, a link or a folder"
            elif folded in taken:
                fault = "is there twice, as this disk compares names"
            if fault:
                raise _refusal(f"{trees.to_text(path + name)!a} {fault}")
            taken.add(folded)

    def check_contents(self, wanted: list[FileChange]) -> None:
        """Reads all that is to be written, so that damage stops a restore before it starts."""
        size = 0
        for path, _, new in wanted:
            content = self._source.read_file(new.id) if new else b""
            size += len(content)
            if excess := self._root.limits.excess(0, size):
                raise _refusal(f"They are {excess}", "If you trust them, raise the limit.")
            is_a_path = 0 < len(content) <= _MAX_LINK_BYTES and b"\0" not in content
            if new and new.mode == LINK and not is_a_path:
                raise _refusal(f"{path!a} is a link to no possible path")

    def consider(self, change: FileChange) -> None:
        if not os.path.lexists(self._root.path):
            self.changing.add(change.path)
            return
        *above, name = to_bytes(change.path).split(b"/")
        with self._root.opened() as top:
            if self._can_change(top, "", above, name, change):
                self.changing.add(change.path)
                if change.new is None:
                    self._removed.add(self._fold(change.path))

    def _can_change(
        self, folder: Folder, at: str, above: list[bytes], name: bytes, change: FileChange
    ) -> bool:
        """Goes down through the folders `above` the file, from `folder`, whose path is `at`."""
        path, old, new = change
        next_name = above[0] if above else name
        at, status = at + trees.to_text(next_name), folder.status(next_name)
        if status is None or self._fold(at) in self._removed:
            return new is not None and _require_writable(folder)
        if identity(status) in self._root.store:
            raise _refusal(f"{path!a} would be in the store", "Restore into another folder.")
        if is_folder(status):
            with closing(folder.enter(next_name)) as below:
                if above:
                    return self._can_change(below, f"{at}/", above[1:], name, change)
                if new and self._will_be_empty(below, at):
                    return _require_writable(folder)
        elif not above:
            found = folder.read(name)
            if self._is(found, new):
                return False
            if self._is(found, old):
                self.stamps[path] = stamp(status)
                return _require_writable(folder)
        if new or not (above or is_folder(status)):
            self.left_alone[path] = NOT_HELD
        return False

    def _is(self, found: tuple[bytes, bytes] | None, file: File | None) -> bool:
        if not (found and file):
            return False
        mode = file.mode if HAS_MODES or file.mode == LINK else PLAIN
        return found[0] == mode and found[1] == self._source.read_file(file.id)

    def _will_be_empty(self, folder: Folder, at: str) -> bool:
        for name in folder.names():
            path, status = f"{at}/{trees.to_text(name)}", folder.status(name)
            if status and is_folder(status) and name not in names.ALWAYS_LEFT_OUT:
                with closing(folder.enter(name)) as below:
                    if not self._will_be_empty(below, path):
                        return False
            elif self._fold(path) not in self._removed:
                return False
        return True


def _require_writable(folder: Folder) -> bool:
    if not os.access(folder.at(b"."), os.W_OK, dir_fd=folder.descriptor):
        raise StorageError(
            f"{os.fsdecode(folder.path)} is not writable, so nothing was changed. Check its owner "
            "and permissions."
        )
    return True


def _refusal(cause: str, next_step: str = "Choose another checkpoint.") -> InvalidInputError:
    return InvalidInputError(
        f"That checkpoint's files can't be written safely. {cause}. Nothing was changed. "
        + next_step
    )
