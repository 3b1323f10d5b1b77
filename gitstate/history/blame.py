"""Which checkpoints changed a value, and which one last wrote each of its entries."""

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from gitstate._util.paths import format_path, is_file_path
from gitstate.core import delta_channels, reading
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.handle import Handle
from gitstate.core.parts import Keys
from gitstate.encoding import LazyValue
from gitstate.errors import InvalidInputError, NotFoundError
from gitstate.history.file_blame import line_writers, lines_of
from gitstate.history.files import Side, is_binary
from gitstate.history.log import walk
from gitstate.history.readers import PathReader, is_inside_channel, reader_in_detail
from gitstate.history.shallow_diff import are_equal, differing_items, differing_keys
from gitstate.history.sources import Sources
from gitstate.history.steps import parent_of
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

MAX_EAGER_BYTES = 1024


class Revision:
    """A checkpoint that changed a value. `old` is None for an addition, `new` for a removal.

    A large `old` or `new` is read when it is first used: all of them may not fit in memory.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        path: Keys,
        old: Callable[[], Any] | None,
        new: Callable[[], Any] | None,
        is_large: bool,
        via: Checkpoint | None = None,
        is_guess: bool = False,
    ) -> None:
        self.via = via
        """With `details`: the step of a subgraph that wrote the value, and handed it up."""
        self.is_guess = is_guess
        """With `details`: it rests on a guess at a `DeltaChannel`'s reducer."""
        self.is_large = is_large
        """Whether using `old` or `new` reads from the store."""
        self.checkpoint = checkpoint
        self.path = path
        self.op: Literal["add", "remove", "change"] = (
            "add" if old is None else "remove" if new is None else "change"
        )
        self._old, self._new = old, new

    @cached_property
    def old(self) -> Any:
        return self._old() if self._old else None

    @cached_property
    def new(self) -> Any:
        return self._new() if self._new else None

    def __repr__(self) -> str:
        sides = [
            "..." if self.is_large else _brief(read()) for read in (self._old, self._new) if read
        ]
        where = f"@{self.checkpoint.number} {self.checkpoint.step!r}"
        return f"<Revision {where} {self.op} {format_path(self.path)}: {' -> '.join(sides)}>"


@dataclass(frozen=True)
class Origin:
    """An entry of a dict or a list, or a line of a file, and the checkpoint that last wrote it."""

    path: Keys
    value: Any
    checkpoint: Checkpoint
    line: int | None = None
    """Its number in a file, from 1."""
    via: Checkpoint | None = None
    """With `details`: the step of a subgraph that wrote the value, and handed it up."""
    is_guess: bool = False
    """With `details`: it rests on a guess at a `DeltaChannel`'s reducer."""

    def __repr__(self) -> str:
        where = f"@{self.checkpoint.number} {self.checkpoint.step!r}"
        return f"<Origin {where} wrote {format_path(self.path)}: {_brief(self.value)}>"


def revisions(handle: Handle, path: Keys, ref: Ref | None, details: bool) -> list[Revision]:
    reader = handle.read(lambda repository, view: _reader(repository, view, path, ref, details))
    sources = Sources(path)

    def load(checkpoint: Checkpoint, repository: Repository, view: ReadView) -> Any:
        value = reader.at(view.objects, find(repository, view, checkpoint))
        return value.value() if value else None

    def getter(value: LazyValue | None, commit: Commit | None) -> Callable[[], Any] | None:
        if value is None or commit is None:
            return None
        if not _is_large(value):
            small = value.value()
            return lambda: small
        # By checkpoint, not by commit id, which a prune may change before the value is used.
        return lambda: handle.read(partial(load, describe(commit)))

    def visit(view: ReadView, commit: Commit) -> Revision | None:
        source, parent = view.objects, parent_of(view, commit)
        old, new = reader.before_and_after(source, commit, parent)
        if are_equal(old, new):
            return None
        previous = reader.previous(source, commit, parent)
        return Revision(
            describe(commit),
            path,
            getter(old, previous),
            getter(new, commit),
            _is_large(old) or _is_large(new),
            sources.of_value(source, commit, new) if details and new else None,
            any(reader.is_guess_at(source, side) for side in (commit, previous)),
        )

    def visit_file(view: ReadView, commit: Commit) -> Revision | None:
        commits = parent_of(view, commit), commit
        entries = [Side.of(view.objects, side).at(path[1]) for side in commits]
        if entries[0] == entries[1]:
            return None
        old, new = (
            partial(reading.get, handle, path, describe(side)) if entry and side else None
            for entry, side in zip(entries, commits, strict=True)
        )
        return Revision(describe(commit), path, old, new, is_large=True)

    found = list(walk(handle, ref, visit_file if is_file_path(path) else visit))
    if not (found or details) and is_inside_channel(path):
        return revisions(handle, path, ref, details=True)  # No checkpoint stores it by its key.
    if not found:
        show = "show AGENT --path files:" if is_file_path(path) else "show"
        raise NotFoundError(
            f"No checkpoint of {handle.name!r} on this line has anything at "
            f"{format_path(path)}. `gitstate {show}` prints what one holds."
        )
    return found


def origins(
    repository: Repository, view: ReadView, path: Keys, ref: Ref | None, details: bool
) -> list[Origin]:
    tip = find(repository, view, ref)
    if is_file_path(path):
        return _line_origins(repository.name, view, tip, path)
    source, reader = view.objects, _reader(repository, view, path, ref, details)
    value = reader.at(source, tip)
    where = f"Checkpoint @{tip.number} of {repository.name!r}"
    if value is None:
        raise NotFoundError(f"{where} has nothing at {format_path(path)}. Try blame().")
    if value.shape not in ("list", "dict"):
        raise InvalidInputError(f"{where} has no dict or list at {format_path(path)}. Try blame().")
    children = value.children()
    unexplained = _ListBlame(len(children)) if value.shape == "list" else _DictBlame(children)
    writers: dict[int, Commit] = {}
    for commit in view.objects.ancestry(tip.id):
        if len(writers) == len(children):
            break
        old, new = reader.before_and_after(view.objects, commit, parent_of(view, commit))
        if old is new and reader.previous(source, commit, None) is commit:
            continue  # Another graph's step.
        if old is None or new is None or old.shape != new.shape:
            written = [position for position in range(len(children)) if position not in writers]
        else:
            written = [] if are_equal(old, new) else unexplained.step_back(old, new)
        writers.update(dict.fromkeys(written, commit))
    described, sources = _described(writers.values()), Sources(path)
    is_guess = reader.is_guess_at(source, tip)
    return [
        Origin(
            (*path, key),
            child.value(),
            described[writers[at].id],
            via=sources.of_entry(source, writers[at], key, child) if details else None,
            is_guess=is_guess or delta_channels.is_guess(child),
        )
        for at, (key, child) in enumerate(children)
    ]


def _reader(
    repository: Repository, view: ReadView, path: Keys, ref: Ref | None, details: bool
) -> PathReader:
    if not details:
        return PathReader(path)
    return reader_in_detail(view.objects, find(repository, view, ref), path, ref is not None)


def _described(commits: Iterable[Commit]) -> dict[bytes, Checkpoint]:
    return {id: describe(commit) for id, commit in {each.id: each for each in commits}.items()}


def _line_origins(agent: str, view: ReadView, tip: Commit, path: Keys) -> list[Origin]:
    content = reading.file_at(agent, view, tip, path)
    if not isinstance(content, bytes) or is_binary(content):
        raise InvalidInputError(f"{format_path(path)} is not a text file. Try blame().")
    lines = lines_of(content)
    writers = line_writers(view, tip, path, lines)
    described = _described(writers)
    return [Origin(path, line, described[writers[at].id], at + 1) for at, line in enumerate(lines)]


class _ListBlame:
    """Follows the items of the newest list back through older ones."""

    def __init__(self, count: int) -> None:
        # For each item of the current list: its position in the newest, or None once explained.
        self._positions: list[int | None] = list(range(count))

    def step_back(self, old: LazyValue, new: LazyValue) -> list[int]:
        """The positions of the items that this step wrote."""
        found = differing_items(old, new)
        taken = {index: self._positions.pop(index) for index, _ in reversed(found.added)}
        carried = {origin: taken.pop(index) for index, origin in found.moved.items()}
        for index, _ in found.removed:
            self._positions.insert(index, carried.get(index))
        return [position for position in taken.values() if position is not None]


class _DictBlame:
    """The same for the keys of a dict."""

    def __init__(self, children: list[tuple[Any, LazyValue]]) -> None:
        self._positions = {
            child.key_fingerprint: position for position, (_, child) in enumerate(children)
        }

    def step_back(self, old: LazyValue, new: LazyValue) -> list[int]:
        keys = [after.key_fingerprint for _, _, after in differing_keys(old, new) if after]
        return [self._positions.pop(key) for key in keys if key in self._positions]


def _is_large(value: LazyValue | None) -> bool:
    return value is not None and (value.is_large or len(value.fingerprint) > MAX_EAGER_BYTES)


def _brief(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:
        return "..."
