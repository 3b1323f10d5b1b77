"""What a diff is made of."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from gitstate._util.paths import format_path

MAX_SHOWN_CHANGES = 20
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60
_brief.maxlevel = 3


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

    def __str__(self) -> str:
        path = format_path(self.path)
        if self.op == "change":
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

    __slots__ = ("_changes",)

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self._changes = tuple(changes)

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
        if not self:
            return "<Diff: no changes>"
        lines = [f"<Diff: {len(self)} change{'s' * (len(self) != 1)}"]
        lines += map(str, self._changes[:MAX_SHOWN_CHANGES])
        if len(self) > MAX_SHOWN_CHANGES:
            lines.append(f"... and {len(self) - MAX_SHOWN_CHANGES} more")
        return "\n  ".join(lines) + ">"


def _show(value: Any) -> str:
    try:
        return _brief.repr(value)
    except ValueError:
        return "<an integer too long to print>"
