"""Tells whether any object in a group has changed, without serializing the group again.

Immutable objects can't change, so it is enough that every mutable one still holds the very same
objects. Identity is stricter than equality: `1` is not `True`. The tracker keeps alive all that it
has seen, so no id is reused. It may report a change that made no difference, but misses none.
"""

from collections.abc import Iterable
from itertools import chain, repeat
from operator import is_
from typing import Any

Savepoint = tuple[int, ...]
_MISSING = object()


class MutationTracker:
    """Watch each object before reading it, so that a change by another thread is seen too."""

    __slots__ = ("_columns", "is_incomplete")

    def __init__(self) -> None:
        # Flat lists, so that a check runs no Python code for each object. `unchanged` names them.
        self._columns: tuple[list[Any], ...] = ([], [], [], [], [], [], [])
        self.is_incomplete = False
        """Set this for a value that can't be watched. The group then always counts as changed."""

    def watch(self, container: Any) -> None:
        containers, lengths, iterables, members, _, _, _ = self._columns
        containers.append(container)
        lengths.append(len(container))
        if container:
            iterables.append(container)
            members += container
            if isinstance(container, dict):
                iterables.append(values := container.values())
                members += values

    def watch_attributes(self, instance: Any, watched: Iterable[str]) -> None:
        _, _, _, _, instances, names, attributes = self._columns
        for name in watched:
            instances.append(instance)
            names.append(name)
            attributes.append(getattr(instance, name, _MISSING))

    def unchanged(self) -> bool:
        containers, lengths, iterables, members, instances, names, attributes = self._columns
        return (
            not self.is_incomplete
            and list(map(len, containers)) == lengths
            and all(map(is_, chain.from_iterable(iterables), members))
            and all(map(is_, map(getattr, instances, names, repeat(_MISSING)), attributes))
        )

    def update(self, other: "MutationTracker") -> None:
        for ours, theirs in zip(self._columns, other._columns, strict=True):
            ours += theirs
        self.is_incomplete |= other.is_incomplete

    def savepoint(self) -> Savepoint:
        return tuple(map(len, self._columns))

    def roll_back(self, savepoint: Savepoint) -> None:
        for column, length in zip(self._columns, savepoint, strict=True):
            del column[length:]
