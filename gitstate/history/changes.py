"""What a diff is made of."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from gitstate._util.paths import format_path, is_file_path
from gitstate.core.stops import ENCRYPTED, Stop
from gitstate.encoding import arrays
from gitstate.errors import PrunedError
from gitstate.history.arrays import ArrayChange

MAX_SHOWN_CHANGES = 20
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60
_brief.maxlevel = 3
_roomy = reprlib.Repr()
_roomy.maxstring = _roomy.maxother = 400
_roomy.maxdict = _roomy.maxlist = 12
_roomy.maxlevel = 4


@dataclass(frozen=True, repr=False)
class Change:
    """One difference between two states. `old` is None for an addition, `new` for a removal.

    Indexes in a path count in the new state, except the last step of a removal's `path` and of a
    move's `from_path`, which count in the old list. A set's members count in their stored order.

    A list item that moved is both `old` and `new`. A dict key that moved has the same `path` and
    `from_path`; `old` and `new` are then its positions among the keys that both dicts have.
    """

    op: Literal["add", "remove", "change", "move"]
    path: tuple[Any, ...]
    old: Any = None
    new: Any = None
    from_path: tuple[Any, ...] | None = None
    subgraph: tuple[str, ...] = ()
    """In `Diff.details`: the nodes that lead to the subgraph whose state `memory` stands for."""
    is_guess: bool = False
    """In `Diff.details`: it rests on a guess at a `DeltaChannel`'s reducer."""

    def __str__(self) -> str:
        path = format_path(self.path)
        if self.op == "change":
            if inside := ArrayChange.between(self.old, self.new):
                return f"change {path}: {inside}"
            return f"change {path}: {_show(self.old)} -> {_show(self.new)}"
        if self.op != "move":
            return f"{self.op} {path}: {_show(self.new if self.op == 'add' else self.old)}"
        if self.from_path == self.path and self.old is not self.new:
            return f"move {path}: position {self.old} -> {self.new}"
        return f"move {format_path(self.from_path or ())} -> {path}"

    def __repr__(self) -> str:
        return f"<Change {self}>"


class Diff(Sequence[Change]):
    """The changes between two states, in the order of the state. False when there are none."""

    __slots__ = ("_changes", "_details", "stops")

    def __init__(
        self,
        changes: Iterable[Change] = (),
        details: Iterable[Change] | Callable[[], Iterable[Change]] | None = None,
        stops: Iterable[Stop] = (),
    ) -> None:
        self._changes = tuple(changes)
        self._details = self._changes if details is None else details
        self.stops = tuple(stops)
        """The errors and the questions that the second state has stopped at, and the first not."""

    @property
    def details(self) -> tuple[Change, ...]:
        """The changes as people read them: in a LangGraph thread by key, and with subgraphs'.

        For a thread they are read from the store when first used.
        """
        self._details = tuple(self._details() if callable(self._details) else self._details)
        return self._details

    def __reduce__(self) -> tuple[Any, ...]:
        return Diff, (self._changes, self._shown(), self.stops)

    def _shown(self) -> tuple[Change, ...]:
        try:
            return self.details
        except PrunedError:
            return self._changes

    @overload
    def __getitem__(self, index: int) -> Change: ...

    @overload
    def __getitem__(self, index: slice) -> "Diff": ...

    def __getitem__(self, index: int | slice) -> "Change | Diff":
        return Diff(self._changes[index]) if isinstance(index, slice) else self._changes[index]

    def __len__(self) -> int:
        return len(self._changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self._changes)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Diff | list | tuple):
            return self._changes == tuple(other)
        return NotImplemented

    def __repr__(self) -> str:
        count = len(self._shown())
        lines = [f"<Diff: {count or 'no'} change{'s' * (count != 1)}", *map(str, self.stops)]
        lines += (f"{change}{_notes(change)}" for change in self._shown()[:MAX_SHOWN_CHANGES])
        if count > MAX_SHOWN_CHANGES:
            lines.append(f"... and {count - MAX_SHOWN_CHANGES} more")
        return "\n  ".join(lines) + ">"

    def _repr_html_(self) -> str:
        from gitstate.history.notebook import MAX_ROWS, table

        rows = [[stop.kind, stop.where, "", stop.text or ENCRYPTED] for stop in self.stops]
        rows += (
            [change.op, format_path(change.path) + _notes(change), *_sides(change)]
            for change in self._shown()[:MAX_ROWS]
        )
        more = len(self._shown()) - MAX_ROWS
        note = f"… and {more:,} more." if more > 0 else "" if self._shown() else "No changes."
        return table(["", "Path", "Old", "New"], rows, note)


def _notes(change: Change) -> str:
    place = f" (in {':'.join(change.subgraph)})" if change.subgraph else ""
    return place + " (guessed)" * change.is_guess


def _sides(change: Change) -> list[str]:
    if change.op == "move":
        return [f"at {format_path(change.from_path or ())}", ""]
    if is_file_path(change.path):  # Its contents are in the store, and may be large.
        return ["", ""]
    old = "" if change.op == "add" else _show(change.old, _roomy)
    return [old, "" if change.op == "remove" else _show(change.new, _roomy)]


def _show(value: Any, form: reprlib.Repr = _brief) -> str:
    try:
        return (
            arrays.describe(value)[: form.maxother] if arrays.is_numpy(value) else form.repr(value)
        )
    except ValueError:
        return "<an integer too long to print>"
