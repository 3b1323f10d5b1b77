"""Tells, at C speed, that nothing in a group of objects has changed since they were read.

Immutable objects can't change, so it is enough that every mutable one still refers to the very
same objects. Identity is stricter than equality: `1` is not `True`. The witness keeps all that it
saw alive, so no identity is reused. It may report a change that made no difference, never the
other way round.
"""

from gc import get_referents
from itertools import chain
from operator import is_
from typing import Any

Mark = tuple[int, ...]


class Witness:
    """Show it each object before reading that object, so that a racing change is seen too."""

    __slots__ = ("_lists", "blind")

    def __init__(self) -> None:
        # What is watched and what was seen in it; `unchanged` names them.
        self._lists: tuple[list[Any], ...] = ([], [], [], [], [], [], [])
        self.blind = False

    def watch_object(self, value: Any) -> None:
        """Watches the slots of an instance. Its `__dict__` needs watching too."""
        objects, referents = self._lists[:2]
        objects.append(value)
        referents += get_referents(value)

    def watch(self, container: Any) -> None:
        objects, referents, containers, lengths, dicts, keys, empties = self._lists
        if not container:
            empties.append(container)
            return
        objects.append(container)
        referents += get_referents(container)
        containers.append(container)
        lengths.append(len(container))
        if isinstance(container, dict):
            dicts.append(container)
            keys += container

    def unchanged(self) -> bool:
        objects, referents, containers, lengths, dicts, keys, empties = self._lists
        if self.blind or any(empties):
            return False
        now = get_referents(*objects)
        return (
            len(now) == len(referents)
            and all(map(is_, now, referents))
            and list(map(len, containers)) == lengths
            # A dict leaves its keys out of its referents only while all are exactly `str`,
            # and for those equality is exact.
            and list(chain.from_iterable(dicts)) == keys
        )

    def absorb(self, other: "Witness") -> None:
        for mine, theirs in zip(self._lists, other._lists, strict=True):
            mine += theirs
        self.blind |= other.blind

    def mark(self) -> Mark:
        return tuple(map(len, self._lists))

    def forget_since(self, mark: Mark) -> None:
        for seen, length in zip(self._lists, mark, strict=True):
            del seen[length:]
