"""Which files differ between two checkpoints. It reads only the folders that differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gitstate._util.objects import FileSource, TreeEntry, TreeRow
from gitstate._util.paths import file_path, format_path, is_file_path, step_matches
from gitstate.core.files import Files
from gitstate.core.parts import FILES, Keys
from gitstate.errors import CorruptedStoreError, InvalidInputError, NotFoundError, PrunedError
from gitstate.history.changes import Change
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.workdir import trees
from gitstate.workdir.limits import Limits
from gitstate.workdir.trees import FOLDER, LINK, File

_SNIFFED_BYTES = 8000


class Side(NamedTuple):
    """The files on one side of a comparison, and where they are stored."""

    source: FileSource
    files: Files

    @classmethod
    def of(cls, objects: ObjectStore, commit: Commit | None) -> "Side":
        if not (commit and FILES in commit.sizes):
            return cls(objects, Files())

        def require_current() -> None:
            if not objects.find(commit.id):
                raise PrunedError(
                    f"Checkpoint @{commit.number} was pruned or rewritten after it was compared. "
                    "Compare again."
                )

        files = Files(objects, commit)
        files.require_current = require_current
        return cls(objects, files)

    def at(self, name: str) -> File | None:
        """The file or the folder of that name. The whole folder's name is empty."""
        tree = self.files.tree
        if not tree:
            return None
        return trees.find(self.source, tree, name) if name else File(FOLDER, tree)


class FileChange(Change):
    """A change to a file. `old` and `new` are its bytes, read from the store at each use."""

    before: File | None
    after: File | None
    skipped: str | None
    """Why the side that lacks the file left it out, if it was there all the same."""
    _sides: tuple[Side, Side]

    def __init__(self, old: Side, new: Side, found: trees.FileChange, origin: str | None) -> None:
        name, before, after = found
        op = "move" if origin else "add" if not before else "change" if after else "remove"
        vars(self).update(
            op=op,
            path=file_path(name),
            from_path=file_path(origin) if origin else None,
            before=before,
            after=after,
            skipped=None if before and after else (new if before else old).files.why_skipped(name),
            _sides=(old, new),
        )

    @property
    def old(self) -> bytes | None:
        return self._sides[0].files.read(self.before) if self.before else None

    @property
    def new(self) -> bytes | None:
        return self._sides[1].files.read(self.after) if self.after else None

    @property
    def is_skipped(self) -> bool:
        """Whether the file is still there, and only no longer saved."""
        return bool(self.skipped and self.before)

    @property
    def is_edit(self) -> bool:
        """Whether there are contents to compare."""
        is_same = self.before and self.after and self.before.id == self.after.id
        return not (is_same or self.is_skipped)

    @property
    def verb(self) -> str:
        verbs = {"add": "added", "remove": "removed", "change": "changed", "move": "renamed"}
        return "skipped" if self.is_skipped else verbs[self.op]

    def notes(self) -> Iterator[str]:
        """What its contents don't show."""
        if self.from_path:
            yield f"renamed from {format_path(self.from_path)}"
        if self.skipped:
            yield f"{'skipped, not removed' if self.before else 'was skipped'}: {self.skipped}"
        kinds = [_KINDS.get(file.mode, "file") for file in (self.before, self.after) if file]
        if kinds[0] != kinds[-1]:
            yield " → ".join(kinds)
        elif kinds[0] == "link" or (kinds[0] != "file" and self.op == "add"):
            yield kinds[0]

    def __str__(self) -> str:
        notes = "; ".join(self.notes())
        return f"{self.op} {format_path(self.path)}" + (f" ({notes})" if notes else "")

    def __eq__(self, other: object) -> bool:
        return _fields(self) == _fields(other) if isinstance(other, Change) else NotImplemented

    __hash__ = Change.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain change, which needs no store."""
        return Change, _fields(self)


_KINDS = {trees.EXECUTABLE: "executable", LINK: "link"}


def is_binary(content: bytes | bytearray) -> bool:
    """By git's rule."""
    return b"\0" in content[:_SNIFFED_BYTES]


def diff_files(
    old: Side, new: Side, path: Keys = (), ignore: Sequence[Keys] = ()
) -> list[FileChange]:
    """In git's order, under `path` if given. A file that moved with equal bytes is one change."""
    if (path and not is_file_path(path)) or not (old.files.tree or new.files.tree):
        return []
    patterns = [pattern[1] for pattern in ignore if is_file_path(pattern)]
    found = [
        change
        for change in _differing(old, new, path[1] if path else "")
        if not any(step_matches(p, at) for p in patterns for at in ("", *_and_above(change.path)))
    ]
    origins = _origins(found, old, new)
    moved = {origin.path for origin in origins.values()}
    return [
        FileChange(old, new, change._replace(old=origin.old), origin.path)
        if (origin := origins.get(change.path))
        else FileChange(old, new, change, None)
        for change in found
        if change.path not in moved
    ]


def require_either(old: Side, new: Side, path: Keys) -> None:
    if not (old.at(path[1]) or new.at(path[1])):
        why = new.files.why_skipped(path[1]) or new.files.why_skipped(f"{path[1]}/")
        advice = "`gitstate show AGENT --path files:` lists a checkpoint's files."
        raise NotFoundError(
            f"Neither side has anything at {format_path(path)}. "
            + (
                f"It was skipped ({why}). Choose what is taken in .gitstateignore."
                if why
                else advice
            )
        )


def _differing(old: Side, new: Side, name: str) -> Iterator[trees.FileChange]:
    entries = old.at(name), new.at(name)
    before, after = (entry if entry and entry.mode != FOLDER else None for entry in entries)
    if before != after:
        yield trees.FileChange(name, before, after)
    was, now = (entry.id if entry and entry.mode == FOLDER else None for entry in entries)
    for change in trees.changes(_Both(old.source, new.source), was, now):
        yield change._replace(path=f"{name}/{change.path}") if name else change


def _origins(found: list[trees.FileChange], old: Side, new: Side) -> dict[str, trees.FileChange]:
    """The removal that explains each added file. Among copies, one of the same name is chosen."""
    origins: dict[str, trees.FileChange] = {}
    gone = {c.path: c for c in found if not c.new and not new.files.why_skipped(c.path)}
    added = [c for c in found if gone and not c.old and not old.files.why_skipped(c.path)]
    for by_name in (True, False):
        waiting = defaultdict(list)
        for change in reversed(gone.values()):
            waiting[_identity(change, by_name)].append(change.path)
        for change in added:
            if change.path not in origins and (names := waiting[_identity(change, by_name)]):
                origins[change.path] = gone.pop(names.pop())
    return origins


def _identity(change: trees.FileChange, by_name: bool) -> tuple[bytes, bool, str]:
    file = change.old or change.new
    assert file
    return file.id, file.mode == LINK, change.path.rpartition("/")[2] if by_name else ""


def _and_above(name: str) -> list[str]:
    steps = name.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps), 0, -1)]


def _fields(change: Change) -> tuple[Any, ...]:
    return change.op, change.path, change.old, change.new, change.from_path


class _Both:
    """Reads folders from either of two agents.

    A stranger's few trees can name each other so as to hold billions of files, so it also counts.
    """

    def __init__(self, old: FileSource, new: FileSource) -> None:
        self._old, self._new, self._rows = old, new, 0
        self._limits = Limits.from_environment()

    def read_file(self, id: bytes) -> bytes:
        return self._new.read_file(id)

    def read_folder(self, id: bytes) -> Mapping[str, TreeEntry]:
        return self._new.read_folder(id)

    def read_rows(self, id: bytes) -> list[TreeRow]:
        try:
            rows = self._new.read_rows(id)
        except CorruptedStoreError:
            rows = self._old.read_rows(id)
        self._rows += len(rows)
        # Each of two sides may have as many files, and as many folders, as the limit.
        if excess := self._limits.excess(self._rows // 4, 0):
            raise InvalidInputError(f"A checkpoint holds {excess}. To compare it, raise the limit.")
        return rows
