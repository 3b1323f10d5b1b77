"""Which checkpoints changed a value, and which one last wrote each of its entries."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from gitstate import encoding
from gitstate._util.paths import format_path
from gitstate.core.checkpoint import Checkpoint, Ref, describe, find
from gitstate.core.parts import Keys, value_at
from gitstate.errors import InvalidInputError, NotFoundError
from gitstate.history.differing import differing_items, differing_keys
from gitstate.history.log import parent_of, walk
from gitstate.history.steps import PathReader, are_equal
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository

_ALWAYS_READ = 1024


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
    ) -> None:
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
    """An entry of a dict or a list, and the checkpoint that last wrote it."""

    path: Keys
    value: Any
    checkpoint: Checkpoint

    def __repr__(self) -> str:
        where = f"@{self.checkpoint.number} {self.checkpoint.step!r}"
        return f"<Origin {where} wrote {format_path(self.path)}: {_brief(self.value)}>"


def revisions(
    repository: Repository, path: Keys, ref: Ref | None, get: Callable[[Keys, Checkpoint], Any]
) -> list[Revision]:
    """`get` reads a value later, by a checkpoint, which a prune does not change."""
    reader = PathReader(path)

    def later(value: encoding.LazyValue | None, commit: Commit | None) -> Callable[[], Any] | None:
        if value is None or commit is None:
            return None
        if not _is_large(value):
            small = value.value()
            return lambda: small
        return lambda: get(path, describe(commit))

    def look(view: ReadView, commit: Commit) -> Revision | None:
        parent = parent_of(view, commit)
        old, new = reader.around(view.objects, commit, parent)
        if are_equal(old, new):
            return None
        is_large = _is_large(old) or _is_large(new)
        return Revision(describe(commit), path, later(old, parent), later(new, commit), is_large)

    found = list(walk(repository, ref, look))
    if not found:
        raise NotFoundError(
            f"No checkpoint of {repository.name!r} on this line has anything at "
            f"{format_path(path)}. `gitstate show` prints what one holds."
        )
    return found


def origins(repository: Repository, view: ReadView, path: Keys, ref: Ref | None) -> list[Origin]:
    tip = find(repository, view, ref)
    value = value_at(view.objects, tip, path)
    where = f"Checkpoint @{tip.number} of {repository.name!r}"
    if value is None:
        raise NotFoundError(f"{where} has nothing at {format_path(path)}. Try blame().")
    if value.shape not in ("list", "dict"):
        raise InvalidInputError(f"{where} has no dict or list at {format_path(path)}. Try blame().")
    children = value.children()
    unexplained = _Items(len(children)) if value.shape == "list" else _Keys(children)
    reader, writers = PathReader(path), dict[int, Checkpoint]()
    for commit in view.objects.ancestry(tip.id):
        if len(writers) == len(children):
            break
        old, new = reader.around(view.objects, commit, parent_of(view, commit))
        if old is None or new is None or old.shape != new.shape:
            written = [place for place in range(len(children)) if place not in writers]
        else:
            written = [] if are_equal(old, new) else unexplained.step_back(old, new)
        if written:
            writers.update(dict.fromkeys(written, describe(commit)))
    return [
        Origin((*path, key), child.value(), writers[place])
        for place, (key, child) in enumerate(children)
    ]


class _Items:
    """Follows the items of the newest list back through older ones."""

    def __init__(self, count: int) -> None:
        # For each item of the list at hand: its place in the newest, until its writer is found.
        self._places: list[int | None] = list(range(count))

    def step_back(self, old: encoding.LazyValue, new: encoding.LazyValue) -> list[int]:
        """The places of the items that this step wrote."""
        found = differing_items(old, new)
        taken = {index: self._places.pop(index) for index, _ in reversed(found.come)}
        carried = {origin: taken.pop(index) for index, origin in found.moved.items()}
        for index, _ in found.gone:
            self._places.insert(index, carried.get(index))
        return [place for place in taken.values() if place is not None]


class _Keys:
    """The same for the keys of a dict."""

    def __init__(self, children: list[tuple[Any, encoding.LazyValue]]) -> None:
        self._places = {child.key_fingerprint: place for place, (_, child) in enumerate(children)}

    def step_back(self, old: encoding.LazyValue, new: encoding.LazyValue) -> list[int]:
        keys = [after.key_fingerprint for _, _, after in differing_keys(old, new) if after]
        return [self._places.pop(key) for key in keys if key in self._places]


def _is_large(value: encoding.LazyValue | None) -> bool:
    return value is not None and (value.is_large or len(value.fingerprint) > _ALWAYS_READ)


def _brief(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:
        return "..."
