"""A checkpoint's files, read on demand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from gitstate import encoding
from gitstate._util.objects import FileSource
from gitstate.core.parts import ALL_PARTS, FILES, SKIPPED, parts_of
from gitstate.errors import CorruptedStoreError
from gitstate.repo.commits import Commit
from gitstate.workdir import trees
from gitstate.workdir.trees import File, FileChange


class Files(Mapping[str, bytes]):
    """Each file's bytes by its path, such as `src/a.py`. A link gives its target."""

    def __init__(self, source: FileSource | None = None, commit: Commit | None = None) -> None:
        self.source = source
        self._parts = parts_of(source, commit, ALL_PARTS) if source else {}
        entry = self._parts.get(FILES)
        self.tree = entry.id if entry and entry.is_folder else None
        """Git's id for the folder. None if the checkpoint has no files part, even an empty one."""
        self.require_current: Callable[[], None] = lambda: None
        """Raises if the checkpoint was pruned or purged after it was loaded."""

    @cached_property
    def skipped(self) -> dict[str, str]:
        """Why each path that was there was left out. A folder's path ends in a slash."""
        entry = self._parts.get(SKIPPED)
        with self._reading():
            found = entry and self.source and encoding.decode(entry, self.source, plain=True)
        pairs = found.items() if isinstance(found, dict) else ()
        return {path: why for path, why in pairs if type(path) is type(why) is str}

    def why_skipped(self, path: str) -> str | None:
        """Why a file was left out, by itself or with a folder above it."""
        folders = (path[: at + 1] for at, letter in enumerate(path) if letter == "/")
        return next(filter(None, map(self.skipped.get, (path, *folders))), None)

    @cached_property
    def entries(self) -> dict[str, File]:
        """Each file's mode and blob id, in git's order."""
        with self._reading():
            return {path: new for path, _, new in self.changes_since(Files()) if new}

    def changes_since(self, old: "Files") -> Iterator[FileChange]:
        """Both must be of one agent. It reads only the folders that differ."""
        source = self.source or old.source
        return trees.changes(source, old.tree, self.tree) if source else iter(())

    def read(self, file: File) -> bytes:
        assert self.source
        with self._reading():
            return self.source.read_file(file.id)

    def find(self, path: object) -> File | None:
        """The entry of the file at a path, without listing the rest."""
        if not (isinstance(path, str) and self.source):
            return None
        if "entries" in vars(self):
            return self.entries.get(path)
        try:
            with self._reading():
                found = trees.find(self.source, self.tree, path)
        except UnicodeEncodeError:  # No name is spelled so.
            return None
        return found if found and found.mode != trees.FOLDER else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except CorruptedStoreError:
            self.require_current()
            raise

    def __getitem__(self, path: str) -> bytes:
        if not (file := self.find(path)):
            raise KeyError(path)
        return self.read(file)

    def __contains__(self, path: object) -> bool:
        return self.find(path) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict, which needs no store."""
        return dict, (list(self.items()),)

    def __repr__(self) -> str:
        return f"<Files {self.tree.hex()[:7] if self.tree else 'none'}>"
