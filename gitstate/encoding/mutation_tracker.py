"""Tells whether any object in a group has changed, without serializing the group again.

Immutable objects can't change, so it is enough that every mutable one still holds the very same
objects. Identity is stricter than equality: `1` is not `True`. The tracker keeps alive all that it
has seen, so no id is reused. It may report a change that made no difference, but misses none.

Containers are read with `gc.get_referents`, which in CPython lists all their members in one call.
Iterating over them is as exact, but makes saving a long conversation about a quarter slower.
"""

from collections.abc import Callable, Iterable
from gc import get_referents
from itertools import chain, repeat
from operator import is_
from typing import Any, TypeVar

from gitstate.encoding.limits import Unstorable

Savepoint = tuple[int, ...]
_MISSING = object()
T = TypeVar("T")


class MutationTracker:
    """Watch each object before reading it, so that a change by another thread is seen too."""

    __slots__ = ("_columns", "is_incomplete")

    def __init__(self) -> None:
        # Flat lists, so that a check runs no Python code for each object. `unchanged` names them.
        self._columns: tuple[list[Any], ...] = ([], [], [], [], [], [], [], [], [], [])
        self.is_incomplete = False
        """Set this for a value that can't be watched. The group then always counts as changed."""

    def watch(self, container: Any) -> None:
        empties, containers, lengths, members, dicts, keys = self._columns[:6]
        if not container:
            empties.append(container)
            return
        containers.append(container)
        lengths.append(len(container))
        members += get_referents(container)
        if isinstance(container, dict):
            dicts.append(container)
            keys += container

    def watch_attributes(self, instance: Any, watched: Iterable[str]) -> None:
        instances, names, attributes = self._columns[6:9]
        for name in watched:
            instances.append(instance)
            names.append(name)
            attributes.append(getattr(instance, name, _MISSING))

    def watch_content(self, buffer: Any, read: Callable[[Any], T]) -> T:
        """For what holds bytes and not objects. Returns what `read` copies out of it."""
        content = read(buffer)
        self._columns[9].append((buffer, read, content))
        return content

    def unchanged(self) -> bool:
        empties, containers, lengths, members, dicts, keys = self._columns[:6]
        instances, names, attributes, buffers = self._columns[6:]
        if self.is_incomplete or any(empties):
            return False
        now = get_referents(*containers)
        return (
            len(now) == len(members)
            and all(map(is_, now, members))
            and list(map(len, containers)) == lengths
            # A dict leaves its keys out of its referents only while all are exactly `str`,
            # and for those equality is exact.
            and list(chain.from_iterable(dicts)) == keys
            and all(map(is_, map(getattr, instances, names, repeat(_MISSING)), attributes))
            and (not buffers or _hold_the_same(buffers))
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


def _hold_the_same(buffers: list[Any]) -> bool:
    try:
        return all(read(buffer) == content for buffer, read, content in buffers)
    except Unstorable:
        return False
